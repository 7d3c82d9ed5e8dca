"""Runs workers between two temporary topics, and measures them from outside the process."""

import ctypes
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np
import orjson
import psutil
from confluent_kafka import OFFSET_BEGINNING, Consumer, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from ..corpora import ROOT, compute_accuracy
from .rounds import ACCURACY, CPU, MEMORY, P50, P99, RATE, Measurement, Metric
from .workloads import Workload

IDLE = Metric("share of a core", "%")
_PARTITION_COUNT = 4
_TIMEOUT_SECONDS = 120


@contextmanager
def create_temporary_topic(brokers: str) -> Iterator[str]:
    name = f"bench-{uuid.uuid4().hex[:12]}"
    admin = AdminClient({"bootstrap.servers": brokers, "log_level": 3})
    admin.create_topics([NewTopic(name, _PARTITION_COUNT, 1)])[name].result()
    try:
        yield name
    finally:
        admin.delete_topics([name])[name].result()


@cache
def create_producer(brokers: str, unbatched: bool = False, compression: str = "none") -> Producer:
    batching = {"linger.ms": 0, "batch.num.messages": 1} if unbatched else {"linger.ms": 20}
    # A cached producer outlives the broker, and would log each failed connection.
    options = {"bootstrap.servers": brokers, "socket.nagle.disable": True, "log_level": 2}
    return Producer(options | batching | {"compression.type": compression})


class WorkerHarness(ExitStack):
    """Runs `command` with --brokers, --input, --output and --group appended."""

    def __init__(self, brokers: str, command: Sequence[object], workers: int = 1) -> None:
        super().__init__()
        self._brokers, self._command, self._worker_count = brokers, command, workers
        self.worker_brokers = brokers
        """The address that the workers get. The harness itself always connects directly."""

    def start(self, workload: Workload) -> float:
        """Start the workers with one message queued. Return the seconds until its label arrives."""
        self._input_topic = self.enter_context(create_temporary_topic(self._brokers))
        output_topic = self.enter_context(create_temporary_topic(self._brokers))
        self._create_clients(output_topic)
        self._produce_values(workload.values[:1], create_producer(self._brokers))
        self._log_file = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        command = [*map(str, self._command), "--brokers", self.worker_brokers]
        command += ["--input", self._input_topic, "--output", output_topic]
        command += ["--group", self._input_topic]
        start_time = time.perf_counter()
        self._workers = [self._start_worker(command) for _ in range(self._worker_count)]
        self._receive_labels(1)
        return time.perf_counter() - start_time

    def warm_up(self, workload: Workload) -> None:
        self._wait_for_assignment()
        self.measure_backlog(workload.truncate(len(workload.values) // 10 + 1))

    def measure_backlog(
        self, workload: Workload, unbatched: bool = False, compression: str = "none"
    ) -> Measurement:
        """Suspend the workers, produce `workload`, then time its processing, excluding start-up.

        If `unbatched`, each message gets its own record batch, as under low traffic.
        """
        for worker in self._workers:
            worker.suspend()
        self._produce_values(
            workload.values, create_producer(self._brokers, unbatched, compression)
        )
        cpu_seconds, start_time = self._read_cpu_seconds(), time.perf_counter()
        for worker in self._workers:
            worker.resume()
        labels = self._receive_labels(len(workload.values))
        seconds = time.perf_counter() - start_time
        cpu_seconds = self._read_cpu_seconds() - cpu_seconds
        return {
            CPU: cpu_seconds / len(labels) * 1e6,
            RATE: len(labels) / seconds,
            MEMORY: sum(worker.memory_info().rss for worker in self._workers) / 1e6,
            ACCURACY: _compute_label_accuracy(workload, labels),
        }

    def measure_latency(
        self, workload: Workload, rate: float, delay_seconds: float = 0
    ) -> Measurement:
        """Send `rate` messages per second, and time each until its label is consumed."""

        def send_messages(start_time: float) -> list[float]:
            send_times = []
            for index, value in enumerate(workload.values):
                time.sleep(max(0, start_time + index / rate - time.perf_counter()))
                send_times.append(time.perf_counter())
                self._low_latency_producer.produce(self._input_topic, value, b"%d" % index)
            self._low_latency_producer.flush()
            return send_times

        cpu_seconds = self._read_cpu_seconds()
        with ThreadPoolExecutor() as pool:
            send_future = pool.submit(send_messages, time.perf_counter() + delay_seconds)
            arrivals = [(self._receive_labels(1)[0], time.perf_counter()) for _ in workload.values]
        cpu_seconds, send_times = self._read_cpu_seconds() - cpu_seconds, send_future.result()
        latencies_ms = [
            (arrival - send_times[int(label.key())]) * 1000 for label, arrival in arrivals
        ]
        p50, p99 = np.percentile(latencies_ms, [50, 99])
        accuracy = _compute_label_accuracy(workload, [label for label, _ in arrivals])
        return {P50: p50, P99: p99, CPU: cpu_seconds / len(latencies_ms) * 1e6, ACCURACY: accuracy}

    def measure_idle(self, seconds: float) -> Measurement:
        cpu_seconds = self._read_cpu_seconds()
        time.sleep(seconds)
        return {IDLE: (self._read_cpu_seconds() - cpu_seconds) / seconds * 100}

    def _create_clients(self, output_topic: str) -> None:
        client_options = {
            "bootstrap.servers": self._brokers,
            "socket.nagle.disable": True,
            "log_level": 3,
        }
        # Without `max.in.flight`, messages would queue at a busy broker as one request each.
        self._low_latency_producer = Producer(
            {**client_options, "linger.ms": 0, "max.in.flight": 2}
        )
        # The first fetch from a new topic can fail, and the default backoff would inflate start-up.
        consumer_options = {
            "group.id": output_topic,
            "enable.auto.commit": False,
            "fetch.error.backoff.ms": 10,
        }
        self._label_consumer = Consumer({**client_options, **consumer_options})
        self.callback(self._label_consumer.close)
        partitions = [
            TopicPartition(output_topic, n, OFFSET_BEGINNING) for n in range(_PARTITION_COUNT)
        ]
        # Fetch metadata now: the consumer's next automatic refresh is a second later.
        self._label_consumer.list_topics(output_topic)
        self._label_consumer.assign(partitions)
        self._low_latency_producer.list_topics(self._input_topic)

    def _start_worker(self, command: list[str]) -> psutil.Popen:
        worker = psutil.Popen(command, cwd=ROOT, stdout=self._log_file, stderr=subprocess.STDOUT)
        self.callback(worker.wait)
        self.callback(lambda: worker.poll() is None and worker.kill())
        return worker

    def _wait_for_assignment(self) -> None:
        admin = AdminClient({"bootstrap.servers": self._brokers, "log_level": 3})
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while True:
            [future] = admin.describe_consumer_groups([self._input_topic]).values()
            assignments = [member.assignment.topic_partitions for member in future.result().members]
            if sum(map(bool, assignments)) == self._worker_count:
                return
            self._check_workers(deadline)
            time.sleep(0.2)

    def _produce_values(self, values: list[bytes], producer: Producer) -> None:
        for index, value in enumerate(values):
            producer.produce(self._input_topic, value, b"%d" % index)
        producer.flush()

    def _receive_labels(self, count: int) -> list[Message]:
        labels: list[Message] = []
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while len(labels) < count:
            if not (messages := self._label_consumer.consume(count - len(labels), 0.5)):
                self._check_workers(deadline)
            labels += messages
        return labels

    def _check_workers(self, deadline: float) -> None:
        if time.monotonic() > deadline or any(w.poll() is not None for w in self._workers):
            self._log_file.seek(0)
            raise RuntimeError(
                f"{self._command} timed out or exited:\n{self._log_file.read().decode()}"
            )

    def _read_cpu_seconds(self) -> float:
        """Sum the workers' CPU-time clocks. psutil's resolution of 10 ms is too coarse."""
        seconds, clock = 0.0, ctypes.c_int()
        for worker in self._workers:
            ctypes.CDLL(None).clock_getcpuclockid(worker.pid, ctypes.byref(clock))
            seconds += time.clock_gettime(clock.value)
        return seconds


def _compute_label_accuracy(workload: Workload, labels: list[Message]) -> float:
    """Raise KeyError if a label is missing, so that dropping messages cannot improve a result."""
    records = {int(label.key()): orjson.loads(label.value()) for label in labels}
    return compute_accuracy(
        workload.true_labels, [records[index] for index in range(len(workload.true_labels))]
    )
