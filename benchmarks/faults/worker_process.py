"""Worker, monitor and learner subprocesses for the fault and memory benchmarks, and tests."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Self
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

from newsdesk.broker.local.kafka import find_free_ports

NEWSDESK = ("-m", "newsdesk.cli")


class WorkerProcess(subprocess.Popen):
    COMMAND = ("worker", "--metrics")

    def __init__(
        self, arguments: Sequence[object], log_file: Path, program: Sequence[str] = NEWSDESK
    ) -> None:
        self.address = f"127.0.0.1:{find_free_ports(1)[0]}"
        self._log_file = log_file
        command = [sys.executable, *program, *self.COMMAND, self.address, *arguments]
        with log_file.open("ab") as output:
            super().__init__(list(map(str, command)), stderr=output, cwd=Path(__file__).parents[2])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self.wait()

    @property
    def log(self) -> str:
        return self._log_file.read_text()

    def get(self, path: str) -> tuple[int, str]:
        """GET `path`. Return the HTTP status and body, or (0, "") if the connection fails."""
        if self.poll() is not None:
            raise RuntimeError(
                f"{self.COMMAND[0]} exited with status {self.returncode}:\n{self.log}"
            )
        try:
            with build_opener(ProxyHandler({})).open(
                f"http://{self.address}{path}", None, 30
            ) as response:
                return response.status, response.read().decode()
        except HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return 0, ""

    def is_ready(self) -> bool:
        return self.get("/readyz")[0] == 200

    def get_metric(self, name: str, **labels: str) -> float:
        """Return the sum of the samples of metric `name` that match `labels`."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )


class MonitorProcess(WorkerProcess):
    COMMAND = ("monitor", "--listen")


class LearnerProcess(WorkerProcess):
    COMMAND = ("learn", "--metrics")
