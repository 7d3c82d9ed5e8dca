"""A Kafka cluster on the loopback interface, for the demo, the tests and `newsdesk broker`."""

import logging
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path
from typing import Any, Self

from ..connection import Connection
from ..errors import BrokerError
from ..timing import Deadline
from .jars import VERSION, KafkaSetupError, build_java_command

log = logging.getLogger(__name__)

HOST = "127.0.0.1"
_CLUSTER_ID = "bmV3c2Rlc2stbG9jYWwtMQ"
_START_TIMEOUT_SECONDS = 120
_WATCHDOG_SCRIPT = Path(__file__).with_name("watchdog.py")
# Below the ephemeral range, so that no outgoing connection takes a port before it is bound.
_PORT_RANGE = range(20_000, 32_000)
_port_cycle = cycle(random.Random().sample(_PORT_RANGE, len(_PORT_RANGE)))


def is_port_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


def find_free_ports(count: int) -> list[int]:
    """Return distinct free ports. They are not repeated until the whole range has been used."""
    ports = list(islice(filter(is_port_free, islice(_port_cycle, len(_PORT_RANGE))), count))
    if len(ports) < count:
        raise BrokerError(f"no free port from {_PORT_RANGE[0]} to {_PORT_RANGE[-1]}")
    return ports


class ApacheKafka:
    """Apache Kafka in KRaft mode. It exits with its parent process, even one that is killed.

    Without `data_directory`, topics are stored in a temporary directory. `settings` apply to every
    node. `listeners` (NAME://HOST:PORT) are additional listeners for a single-node cluster.
    """

    in_memory = False
    _VERSION = VERSION
    _STARTED = "Kafka Server started"

    def __init__(
        self,
        port: int | None = None,
        *,
        node_count: int = 1,
        data_directory: Path | None = None,
        settings: Mapping[str, object] | None = None,
        listeners: tuple[str, ...] = (),
    ) -> None:
        self._java = build_java_command(self._VERSION)
        ports = find_free_ports(2 * node_count)
        self._ports, self._controller_ports = ports[:node_count], ports[node_count:]
        self._ports[0] = port or self._ports[0]
        self._data_directory, self._settings, self._listeners = (
            data_directory,
            dict(settings or {}),
            listeners,
        )
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self.address = ",".join(f"{HOST}:{port}" for port in self._ports)

    def get_connection(self, client: Any = "kafka-python") -> Connection:
        return Connection(self.address, client)

    def __enter__(self) -> Self:
        self._check_port()
        self.directory = (
            self._data_directory or Path(tempfile.mkdtemp(prefix="newsdesk-kafka-"))
        ).absolute()
        try:
            nodes = range(len(self._ports))
            for node in nodes:
                self._format_storage(node)
            self.start(*nodes)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for node in list(self._processes):
            if self._data_directory:  # A clean shutdown spares the next start its log recovery.
                self._processes.pop(node).communicate()
            else:
                self.kill(node)
        if not self._data_directory:
            shutil.rmtree(self.directory, ignore_errors=True)

    def start(self, *nodes: int) -> None:
        """Start `nodes` (zero-based indices) and wait until they accept requests."""
        for node in nodes:
            self._launch(node, "-Xmx512m", "kafka.Kafka", self._get_path(node, "properties"))
        deadline = Deadline(_START_TIMEOUT_SECONDS)
        for node in nodes:
            while self._STARTED not in self._get_path(node, "log").read_text(errors="replace"):
                if self._processes[node].poll() is not None or deadline.is_expired:
                    raise self._build_error(node, "did not start")
                time.sleep(0.05)

    def kill(self, node: int = 0) -> None:
        """Kill `node` with SIGKILL. `start` restarts it with its data."""
        self._processes.pop(node).communicate(b"x")

    def wait(self) -> None:
        """Block until node 0 exits, then raise `BrokerError`."""
        self._processes[0].wait()
        raise self._build_error(0, "stopped")

    def _check_port(self) -> None:
        try:
            socket.create_server((HOST, self._ports[0])).close()
        except OSError as error:
            raise BrokerError(f"cannot listen on port {self._ports[0]}: {error.strerror}") from None

    def _format_storage(self, node: int) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        properties = self._get_path(node, "properties")
        lines = (f"{name}={value}\n" for name, value in self._build_properties(node).items())
        properties.write_text("".join(lines))
        tool = ["kafka.tools.StorageTool", "format", "--ignore-formatted", "-t", _CLUSTER_ID]
        self._launch(node, "-XX:TieredStopAtLevel=1", *tool, "-c", properties)
        if self._processes[node].wait():
            raise self._build_error(node, "could not format its storage")
        self.kill(node)

    def _build_properties(self, node: int) -> dict[str, object]:
        replica_count = min(len(self._ports), 3)
        voters = (f"{number}@{HOST}:{port}" for number, port in enumerate(self._controller_ports))
        listeners = [f"PLAINTEXT://{HOST}:{self._ports[node]}", *self._listeners]
        # Kafka relies on replicas for durability. A single persistent node must sync each write.
        durability = {"log.flush.interval.messages": 1} if self._data_directory else {}
        return (
            durability
            | {
                "process.roles": "broker,controller",
                "node.id": node,
                "controller.quorum.voters": ",".join(voters),
                "controller.listener.names": "CONTROLLER",
                "listeners": ",".join(
                    [*listeners, f"CONTROLLER://{HOST}:{self._controller_ports[node]}"]
                ),
                "log.dirs": f"node-{node}.data",
                "num.partitions": 4,
                "default.replication.factor": replica_count,
                "min.insync.replicas": replica_count // 2 + 1,
                "offsets.topic.replication.factor": replica_count,
                "offsets.topic.num.partitions": replica_count,
                "transaction.state.log.replication.factor": replica_count,
                "transaction.state.log.min.isr": replica_count // 2 + 1,
                "transaction.state.log.num.partitions": replica_count,
                "group.initial.rebalance.delay.ms": 0,
                "group.min.session.timeout.ms": 1000,
                # A killed node cannot register again until its previous session expires.
                "broker.session.timeout.ms": 4000,
                "broker.heartbeat.interval.ms": 500,
            }
            | self._settings
        )

    def _launch(self, node: int, *arguments: str | Path) -> None:
        cleanup_directory = "" if self._data_directory else self.directory
        log_options = [
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
        ]
        with self._get_path(node, "log").open("wb") as output:
            self._processes[node] = subprocess.Popen(
                [
                    sys.executable,
                    "-I",
                    _WATCHDOG_SCRIPT,
                    cleanup_directory,
                    *self._java,
                    *log_options,
                    *arguments,
                ],
                cwd=self.directory,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def _get_path(self, node: int, suffix: str) -> Path:
        return self.directory / f"node-{node}.{suffix}"

    def _build_error(self, node: int, problem: str) -> BrokerError:
        lines = self._get_path(node, "log").read_text(errors="replace").splitlines()
        causes = [line for line in lines if "Exception" in line] or lines or ["its log is empty"]
        return BrokerError(f"Apache Kafka {problem}: {causes[-1].strip()}")


class InMemoryKafka:
    """librdkafka's mock cluster: about 5 MB per partition, no topic settings, no exactly-once."""

    in_memory = True

    def __enter__(self) -> Self:
        from confluent_kafka import Producer

        self._owner_client = Producer({"test.mock.num.brokers": 1, "log_level": 0})
        [broker] = self._owner_client.list_topics(timeout=10).brokers.values()
        self.address = f"{broker.host}:{broker.port}"
        return self

    def __exit__(self, *_: object) -> None:
        del self._owner_client

    def get_connection(self, client: Any = "confluent") -> Connection:
        # The mock cluster delays each new group member by most of the session timeout.
        options = ("session.timeout.ms=3000", "heartbeat.interval.ms=500")
        # It also does not complete a pending fetch when a message arrives.
        if client == "kafka-python":
            options += ("fetch.max.wait.ms=10", "api.version=2.3")
        else:
            options += ("fetch.wait.max.ms=10",)
        return Connection(self.address, client, client_option=options)


@contextmanager
def start_local_kafka() -> Iterator[ApacheKafka | InMemoryKafka]:
    """Start Apache Kafka on a free port or, if it cannot run, the in-memory cluster."""
    try:
        kafka = ApacheKafka()
    except KafkaSetupError as error:
        if not find_spec("confluent_kafka"):
            raise KafkaSetupError(
                f"{error}; for an in-memory mock cluster, run: pip install 'newsdesk[fast]'"
            ) from None
        log.warning("%s; using an in-memory mock cluster", error)
        kafka = InMemoryKafka()
    with kafka:
        yield kafka
