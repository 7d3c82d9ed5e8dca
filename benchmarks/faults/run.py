"""Inject seeded faults into workers, a monitor and a learner, and audit the outcome."""

import itertools
import json
import logging
import random
import signal
import sqlite3
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import click
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, OffsetSpec

from benchmarks.faults.audit import (
    CORRECTED_LABEL,
    SAMPLE,
    AuditResult,
    FinalAuditResult,
    TopicArchive,
    audit_final_topic,
    audit_learner,
    audit_monitor,
    audit_workers,
    generate_messages,
)
from benchmarks.faults.network import ProxiedKafka, set_quota
from benchmarks.faults.worker_process import NEWSDESK, LearnerProcess, MonitorProcess, WorkerProcess
from newsdesk.broker.cluster import Cluster
from newsdesk.broker.sender import Sender
from newsdesk.cli.options import add_settings_options
from newsdesk.serving.sources import load_model
from newsdesk.serving.store import ModelStore

log = logging.getLogger(__name__)

SESSION_SECONDS = 3
MAX_WORKERS = 3
PARTITION_COUNT = 6
# Short timeouts let the consumer group recover quickly between faults.
SHORT_TIMEOUT_OPTIONS = (
    f"session.timeout.ms={SESSION_SECONDS * 1000}",
    "heartbeat.interval.ms=500",
    "transaction.timeout.ms=4000",
    "metadata.max.age.ms=3000",
)
# The number of faults of each kind in one round. The seed determines their order.
FAULTS_PER_ROUND = Counter(
    kill=3, pause=3, add=2, remove=2, broker=1, cut=4, silence=3, quota=3, monitor=4,
    partitions=1, expiry=2, database=1, learner=2,
)  # fmt: skip
FLUSHES_PER_BURST = 10
"""Each flush is followed by one correction."""
THROTTLED_QUOTA = {"producer_byte_rate": 10_000, "consumer_byte_rate": 50_000}


@dataclass(frozen=True)
class FaultSettings:
    client: Annotated[Literal["kafka-python", "confluent"], "Kafka client to test."] = "confluent"
    exactly_once: Annotated[bool, "Use transactions, and fail on duplicates too."] = False
    articles: Annotated[int, "Total number of messages."] = 25_000
    faults: Annotated[int, "Total number of faults."] = 250
    nodes: Annotated[int, "Number of brokers. A broker fault kills a partition leader."] = 1
    delay_ms: Annotated[int, "Delay each response, so that acknowledgements overlap."] = 0
    mutant: Annotated[bool, "Commit before publishing, to verify that the audit fails."] = False
    seed: Annotated[int, "Random seed for the messages, the faults and their timing."] = 1


class Audits(NamedTuple):
    workers: AuditResult
    monitor: AuditResult
    final: FinalAuditResult
    learner: AuditResult


class FaultInjector:
    """Injects each fault while the workers are processing a burst of articles."""

    def __init__(
        self, fault_settings: FaultSettings, kafka: ProxiedKafka, model: Path, directory: Path
    ) -> None:
        self.fault_settings, self.kafka = fault_settings, kafka
        self.directory, self.project = directory, create_project(directory, model)
        self.name = f"faults-{time.time_ns()}"
        self.topics = [
            f"{self.name}.{role}" for role in ("articles", "labels", "dead", "corrections", "final")
        ]
        self.database, self.archive = directory / "monitor.db", TopicArchive(kafka.address)
        self.rng = random.Random(fault_settings.seed)
        self.workers: list[WorkerProcess] = []
        self.resume_timers: dict[WorkerProcess, threading.Timer] = {}
        self.stopping_workers: list[WorkerProcess] = []
        self.started_count = 0
        self.quota_timer: threading.Timer | None = None
        self.connection_options = [
            *("--brokers", kafka.proxy_address, "--client", fault_settings.client),
            f"--client-option=client.id={self.name}",
        ]
        self.admin = self._create_admin_client()
        self.cleanup = ExitStack()

    def run(self, faults: list[str]) -> Audits:
        """Inject `faults` in order, and audit the outcome."""
        injectors = {
            "kill": self.kill_worker,
            "pause": self.pause_worker,
            "add": self.add_worker,
            "remove": self.stop_worker,
            "broker": self.restart_broker,
            "cut": self.reset_connections,
            "silence": self.drop_responses,
            "quota": self.throttle_clients,
            "monitor": self.restart_monitor,
            "partitions": self.add_partitions,
            "expiry": self.expire_labels,
            "database": self.delete_database,
            "learner": self.restart_learner,
        }
        messages = generate_messages(self.fault_settings.seed)
        message_count = self.fault_settings.articles
        with self.cleanup, Cluster(self.kafka.get_connection("confluent")) as cluster:
            for topic in self.topics[:4]:
                cluster.create_topic(topic, PARTITION_COUNT)
            correction_sender = self.cleanup.enter_context(Sender(cluster, self.topics[3]))

            def send_burst(index: int) -> None:
                start, end = (message_count * n // len(faults) for n in (index, index + 1))
                burst_size = end - start
                sender = Sender(cluster, self.topics[0])  # A new one uses every partition at once.
                for sent_count, message in enumerate(itertools.islice(messages, burst_size), 1):
                    sender.send(*message)
                    if sent_count % max(1, burst_size // FLUSHES_PER_BURST) == 0:
                        sender.flush()
                        if (key := message[0]).startswith(b"story"):
                            correction = {"id": key.decode(), "label": CORRECTED_LABEL}
                            correction_sender.send(key, json.dumps(correction).encode())
                            correction_sender.flush()
                        time.sleep(0.01)
                sender.flush()
                sender.close()

            self.add_worker()
            self.add_worker()
            self._start_monitor()
            self._start_learner()
            for index, fault in enumerate(faults):
                self._wait_until(
                    lambda: any(worker.is_ready() for worker in self._list_unpaused_workers()),
                    "no worker is ready",
                )
                previous_count = self._count_labels()
                (sender_thread := threading.Thread(target=send_burst, args=(index,))).start()
                self._wait_until(
                    lambda count=previous_count: self._count_labels() > count, "no new labels", 0.01
                )
                time.sleep(self.rng.uniform(0, 0.03))
                injectors[fault]()
                log.info("fault %d of %d: %s", index + 1, len(faults), fault)
                sender_thread.join()
            self._wait_for_quota_removal()
            end_offsets = cluster.get_end_offsets(self.topics[0])
            self._wait_until(
                lambda: cluster.get_committed_offsets(self.name, end_offsets) == end_offsets,
                "the consumer group has not committed the end offsets",
            )
            self._stop_workers()
            return Audits(audit_workers(self.archive, *self.topics[:3]), *self._audit_consumers())

    def kill_worker(self) -> None:
        (worker := self._choose_worker()).kill()
        self.workers.remove(worker)
        self.add_worker()

    def pause_worker(self) -> None:
        (worker := self._choose_worker()).send_signal(signal.SIGSTOP)
        timer = threading.Timer(SESSION_SECONDS + 2, worker.send_signal, [signal.SIGCONT])
        self.resume_timers[worker] = timer
        timer.start()

    def add_worker(self) -> None:
        if len(self.workers) == MAX_WORKERS:
            self.stop_worker()
        self.started_count += 1
        arguments = [
            *("--config", self.project, "--group", self.name, *self.connection_options),
            *("--input", self.topics[0], "--output", self.topics[1]),
            *("--dead-letters", self.topics[2]),
            *(f"--client-option={option}" for option in SHORT_TIMEOUT_OPTIONS),
            *(["--exactly-once"] if self.fault_settings.exactly_once else []),
        ]
        program = ("-m", "benchmarks.faults.mutant") if self.fault_settings.mutant else NEWSDESK
        worker = WorkerProcess(
            arguments, self.directory / f"worker-{self.started_count}.log", program
        )
        self.workers.append(self.cleanup.enter_context(worker))

    def stop_worker(self) -> None:
        (worker := self._choose_worker()).terminate()
        self.workers.remove(worker)
        self.stopping_workers.append(worker)
        if not self.workers:
            self.add_worker()

    def restart_broker(self) -> None:
        """Kill a partition leader and restart it, after a new leader is elected if nodes > 1."""
        topic, partition_id = self.rng.choice(self.topics[:2]), self.rng.randrange(PARTITION_COUNT)

        def get_partitions() -> dict:
            return self.admin.list_topics(topic, 60).topics[topic].partitions

        def is_in_sync() -> bool:
            in_sync_counts = {len(partition.isrs) for partition in get_partitions().values()}
            return in_sync_counts == {self.fault_settings.nodes}

        self._wait_for_quota_removal()
        leader = get_partitions()[partition_id].leader
        self.kafka.kill(leader)
        if self.fault_settings.nodes > 1:
            self._wait_until(
                lambda: get_partitions()[partition_id].leader not in (leader, -1), "no new leader"
            )
        self.kafka.start(leader)
        self.admin = self._create_admin_client()
        self._wait_until(is_in_sync, "the restarted broker is not in sync")

    def reset_connections(self) -> None:
        """Reset one node's connections, and reject new ones for up to 0.5 s."""
        self.rng.choice(self.kafka.proxies).disconnect(self.rng.uniform(0, 0.5), silent=False)

    def drop_responses(self) -> None:
        """Drop one node's responses for 0.2 to 1.5 s."""
        self.rng.choice(self.kafka.proxies).disconnect(self.rng.uniform(0.2, 1.5), silent=True)

    def throttle_clients(self) -> None:
        """Remove the quota afterwards instead of raising it.

        Under any quota the broker records the traffic, and would delay the clients for minutes
        for what they read just before the next fault.
        """
        self._wait_for_quota_removal()
        set_quota(self.kafka.address, self.name, **THROTTLED_QUOTA)
        arguments = (self.kafka.address, self.name), dict.fromkeys(THROTTLED_QUOTA)
        self.quota_timer = threading.Timer(self.rng.uniform(1, 3), set_quota, *arguments)
        self.quota_timer.start()

    def restart_monitor(self) -> None:
        self._kill_monitor()
        self._start_monitor()

    def restart_learner(self) -> None:
        self._wait_until(self.learner_process.is_ready, "the learner is not ready")
        self.learner_process.kill()
        self.learner_process.wait()
        self._start_learner()

    def add_partitions(self) -> None:
        """Add a partition to the input and the label topic, which moves most keys."""
        for topic in self.topics[:2]:
            count = len(self.admin.list_topics(topic, 60).topics[topic].partitions) + 1
            self.admin.create_partitions([NewPartitions(topic, count)])[topic].result(60)

    def expire_labels(self) -> None:
        """Delete the published labels from their topic, and let --keep-days pass for them."""
        offsets: list[TopicPartition] = []

        def read_published_offsets() -> bool:
            query = """SELECT topic, partition, next_offset FROM offsets
                       WHERE topic = ? AND NOT EXISTS (SELECT 1 FROM outbox)"""
            with closing(sqlite3.connect(self.database)) as connection:
                offsets.extend(
                    TopicPartition(*row) for row in connection.execute(query, self.topics[1:2])
                )
            return bool(offsets)

        self._wait_until(self.monitor_process.is_ready, "the monitor is not ready")
        self._wait_until(read_published_offsets, "the monitor has not published its labels")
        self.archive.read_topic(self.topics[1])
        for future in self.admin.delete_records(offsets).values():
            future.result(60)
        self._kill_monitor()
        self._start_monitor("--keep-days", "1e-6")

    def delete_database(self) -> None:
        self._kill_monitor()
        for path in self.directory.glob(f"{self.database.name}*"):
            path.unlink()
        self._start_monitor()

    def _create_admin_client(self) -> AdminClient:
        return AdminClient({"bootstrap.servers": self.kafka.address, "log_level": 0})

    def _start_monitor(self, *options: str) -> None:
        arguments = ["--labels", self.topics[1], "--corrections", self.topics[3], *options]
        arguments += ["--final", self.topics[4], *self.connection_options, "--db", self.database]
        process = MonitorProcess(arguments, self.directory / "monitor.log")
        self.monitor_process = self.cleanup.enter_context(process)

    def _start_learner(self) -> None:
        arguments = ["--config", self.project, "--final", self.topics[4], *self.connection_options]
        process = LearnerProcess(arguments, self.directory / "learner.log")
        self.learner_process = self.cleanup.enter_context(process)

    def _kill_monitor(self) -> None:
        self._wait_until(
            lambda: self.monitor_process.get("/healthz")[0], "the monitor has not started"
        )
        self.monitor_process.kill()
        self.monitor_process.wait()

    def _audit_consumers(self) -> tuple[AuditResult, FinalAuditResult, AuditResult]:
        """Audit the monitor, the final topic and the learner, retrying for 60 s while they lag."""
        deadline = time.monotonic() + 60
        articles, labels, _, corrections, final = self.topics
        while True:
            self._wait_until(self.monitor_process.is_ready, "the monitor is not ready")
            self._wait_until(self.learner_process.is_ready, "the learner is not ready")
            monitor_audit = audit_monitor(self.archive, labels, corrections, self.database)
            final_audit = audit_final_topic(self.archive, articles, corrections, final)
            learner_audit = audit_learner(
                self.archive, articles, corrections, self.directory / "learner.db"
            )
            is_lagging = monitor_audit.lost or final_audit.wrong or any(learner_audit[1:])
            if not is_lagging or time.monotonic() > deadline:
                return monitor_audit, final_audit, learner_audit

    def _wait_for_quota_removal(self) -> None:
        if self.quota_timer:
            self.quota_timer.join()

    def _count_labels(self) -> int:
        """Sum the end offsets of the reachable label partitions, including open transactions."""
        self.admin.list_topics(self.topics[1], 60)
        offset_specs = {
            TopicPartition(self.topics[1], n): OffsetSpec.latest() for n in range(PARTITION_COUNT)
        }
        responses = self.admin.list_offsets(offset_specs, request_timeout=10).values()
        return sum(response.result().offset for response in responses if not response.exception())

    def _list_unpaused_workers(self) -> list[WorkerProcess]:
        paused = {worker for worker, timer in self.resume_timers.items() if timer.is_alive()}
        return [worker for worker in self.workers if worker not in paused]

    def _choose_worker(self) -> WorkerProcess:
        """Choose a random unpaused worker, preferring those that are ready."""
        random_value = self.rng.random()
        statuses = {worker: worker.get("/readyz")[0] for worker in self._list_unpaused_workers()}
        candidates = [worker for worker, status in statuses.items() if status == 200]
        candidates = candidates or [worker for worker, status in statuses.items() if status]
        return candidates[int(random_value * len(candidates))]

    def _stop_workers(self) -> None:
        self._wait_until(
            lambda: self._list_unpaused_workers() == self.workers, "a worker is still paused"
        )
        self._wait_until(
            lambda: all(worker.is_ready() for worker in self.workers), "a worker is not ready"
        )
        for worker in self.workers:
            worker.terminate()
        for worker in self.stopping_workers + self.workers:
            if worker.wait(60) or "Traceback" in worker.log:
                raise RuntimeError(f"a worker did not stop cleanly:\n{worker.log}")

    def _wait_until(
        self, condition: Callable[[], object], message: str, interval_seconds: float = 0.1
    ) -> None:
        deadline = time.monotonic() + 120
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"{message}; the logs are in {self.directory}")
            time.sleep(interval_seconds)


def create_project(directory: Path, model: Path) -> Path:
    """Write a project file with `model` in service, so that the workers apply online updates."""
    store = ModelStore(directory / "store")
    store.promote("section", store.add_model(load_model(model)), "the start of a fault run")
    path = directory / "newsdesk.toml"
    path.write_text(f'store = "store"\n[facets.section]\narchive = [{json.dumps(str(SAMPLE))}]\n')
    return path


def schedule_faults(fault_settings: FaultSettings) -> list[str]:
    rng = random.Random(fault_settings.seed)
    rounds = (
        rng.sample([*FAULTS_PER_ROUND.elements()], FAULTS_PER_ROUND.total())
        for _ in itertools.count()
    )
    return list(itertools.islice(itertools.chain.from_iterable(rounds), fault_settings.faults))


@click.command()
@add_settings_options("fault_settings", FaultSettings)
def main(fault_settings: FaultSettings) -> None:
    """Exit with status 1 on a loss, a wrong final record or, with --exactly-once, a duplicate."""
    from newsdesk.models import train

    logging.basicConfig(format="%(asctime)s %(message)s")
    log.setLevel(logging.INFO)
    directory = Path(tempfile.mkdtemp(prefix="newsdesk-faults-"))
    train(str(SAMPLE)).save(model := directory / "sample.model")
    faults = schedule_faults(fault_settings)
    with ProxiedKafka(fault_settings.nodes) as kafka:
        for proxy in kafka.proxies:
            proxy.delay_seconds = fault_settings.delay_ms / 1000
        injector = FaultInjector(fault_settings, kafka, model, directory)
        audits = injector.run(faults)
    click.echo(f"{fault_settings}\nfaults: {dict(Counter(faults))}\nlogs: {directory}")
    for name, audit in audits._asdict().items():
        click.echo(f"{name}: {audit}")
    workers, *consumers = audits
    has_failures = workers.lost or any(any(audit[1:]) for audit in consumers)
    sys.exit(bool(has_failures or (fault_settings.exactly_once and workers.duplicates)))
