"""Starts child processes, restarts them with backoff, and stops them in order.

Each service runs under a watchdog, which terminates it at EOF on a pipe. The supervisor holds the
write end of every pipe, and each watchdog holds those of the services that stop after its own. If
the supervisor is killed, the services therefore still stop one by one, in the same order.
"""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

import httpx

from ...articles.errors import NewsdeskError
from ...broker.local import watchdog
from ...broker.timing import Deadline, Stopwatch

log = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 0.1
_MIN_BACKOFF_SECONDS = 1
_MAX_BACKOFF_SECONDS = 60

type OutputHandler = Callable[[str, str], None]
"""Receives a service's name and one line of its output."""


@dataclass(frozen=True)
class Service:
    name: str
    """The newsdesk command."""
    arguments: Sequence[str]
    url: str = ""
    """The root of its HTTP server, if it has one."""
    probe_path: str = "/healthz"
    ready_line: str = ""
    """Without `url`, the service is ready once it has printed this line."""


def build_command(name: str, arguments: Sequence[str], cleanup_directory: str = "") -> list[str]:
    """Return the command line that runs a newsdesk command under a watchdog."""
    # -P: the working directory must not shadow installed packages.
    newsdesk_command = [sys.executable, "-P", "-m", "newsdesk.cli", name, *arguments]
    return [sys.executable, "-I", "-S", watchdog.__file__, cleanup_directory, *newsdesk_command]


class _Child:
    """The successive processes of one service."""

    def __init__(self, service: Service, on_output: OutputHandler) -> None:
        self.service, self._on_output = service, on_output
        self.read_descriptor, self.write_descriptor = os.pipe()
        self.process: subprocess.Popen[bytes] | None = None
        self.restart_deadline: Deadline | None = None
        self.last_line, self.is_ready = "it printed nothing", False
        self._backoff_seconds = 0.0

    def start(self, held_descriptors: Sequence[int], cleanup_directory: str) -> None:
        self.process = subprocess.Popen(
            build_command(self.service.name, self.service.arguments, cleanup_directory),
            stdin=self.read_descriptor,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=held_descriptors,
            process_group=0,  # Ctrl-C must reach only the supervisor.
        )
        self.restart_deadline, self.is_ready, self._uptime = None, False, Stopwatch()
        self._reader = threading.Thread(
            target=self._read_output, args=(self.process.stdout,), daemon=True
        )
        self._reader.start()

    def stop(self) -> None:
        """Terminate the process if it is running, and wait for the end of its output."""
        process, self.process, self.restart_deadline = self.process, None, None
        if process:
            process.terminate()
            process.wait()
            # If the watchdog was killed, the service is still running in its process group.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            self._reader.join()

    def schedule_restart(self) -> float:
        """Return the delay. It doubles, unless the process ran longer than the maximum delay."""
        is_stable = self._uptime.elapsed_seconds > _MAX_BACKOFF_SECONDS
        doubled = 0 if is_stable else 2 * self._backoff_seconds
        self._backoff_seconds = min(max(doubled, _MIN_BACKOFF_SECONDS), _MAX_BACKOFF_SECONDS)
        self.restart_deadline = Deadline(self._backoff_seconds)
        return self._backoff_seconds

    def _read_output(self, output: IO[bytes]) -> None:
        with output:
            for raw_line in output:
                if not (line := raw_line.decode(errors="replace").rstrip()):
                    continue
                if line == self.service.ready_line:
                    self.is_ready = True
                    continue
                self.last_line = line
                with suppress(OSError):  # A closed terminal must not block the service's writes.
                    self._on_output(self.service.name, line)


class Supervisor:
    """`services` are in dependency order: the last one stops first.

    If the supervisor is killed, `held_descriptors` stay open until every service has exited, and
    `cleanup_directory` is removed.
    """

    def __init__(
        self,
        services: Sequence[Service],
        on_output: OutputHandler,
        held_descriptors: Sequence[int] = (),
        cleanup_directory: Path | None = None,
    ) -> None:
        self.services = {service.name: service for service in services}
        self._children = {service.name: _Child(service, on_output) for service in services}
        self._held_descriptors, self._cleanup_directory = held_descriptors, cleanup_directory
        self.http = httpx.Client(trust_env=False, timeout=30)  # No proxy for local addresses.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(*self._children)
        for child in self._children.values():
            os.close(child.read_descriptor)
            os.close(child.write_descriptor)
        self.http.close()

    def start(self, *names: str) -> None:
        """Start the services `names` that are not running."""
        descriptors, cleanup_directory = [*self._held_descriptors], self._cleanup_directory
        for name, child in self._children.items():
            if name in names and not child.process:
                child.start(descriptors, str(cleanup_directory or ""))
            descriptors, cleanup_directory = [*descriptors, child.write_descriptor], None

    def stop(self, *names: str) -> None:
        for name, child in reversed(self._children.items()):
            if name in names:
                child.stop()

    def wait_until_ready(self, should_stop: Callable[[], bool] = bool) -> None:
        """Wait for the started services. Raise NewsdeskError if one of them exits."""
        for child in self._children.values():
            while child.process and not (child.is_ready or self._probe(child.service)):
                if should_stop():
                    return
                self.check_running()
                time.sleep(POLL_INTERVAL_SECONDS)
            child.is_ready = True

    def check_running(self) -> None:
        """Raise NewsdeskError if a service has exited."""
        for name, child in self._children.items():
            if child.process and (status := child.process.poll()) is not None:
                child.stop()
                cause = child.last_line.removeprefix("Error: ")
                raise NewsdeskError(f"{name} exited with status {status}: {cause}")

    def restart_exited(self) -> None:
        """Schedule a restart of each service that has exited, and start those that are due."""
        for name, child in self._children.items():
            if child.process and (status := child.process.poll()) is not None:
                child.stop()
                delay = child.schedule_restart()
                log.error("%s exited with status %d; restarting it in %d s", name, status, delay)
            elif child.restart_deadline and child.restart_deadline.is_expired:
                self.start(name)

    def _probe(self, service: Service) -> bool:
        if service.url:
            with suppress(httpx.TransportError):
                return self.http.get(service.url + service.probe_path, timeout=2).is_success
        return False
