"""`serve` compared with FastAPI and fastText: one process each, one article per request."""

import re
import select
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import numpy as np
import orjson

from newsdesk.broker.local.kafka import find_free_ports

from ..corpora import ROOT, compute_accuracy
from ..peers import libraries
from .context import NEWSDESK, BenchmarkContext
from .rounds import ACCURACY, P50, P99, Measurement, Metric, Row, run_interleaved
from .workloads import Workload, build_workload

REQUESTS = Metric("requests a second", "/s", higher_is_better=True)
FASTAPI = "FastAPI + fastText"
_REQUEST_HEAD = (
    b"POST /classify HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    b"Content-Length: %d\r\n\r\n"
)
_RESPONSE_HEAD = re.compile(rb"HTTP/1.1 (\d+).*?content-length: (\d+).*?\r\n\r\n", re.DOTALL)
_TIMEOUT_SECONDS = 120


def measure_serve(context: BenchmarkContext) -> Iterator[Row]:
    """HTTP requests from 16 concurrent clients, and from one."""
    from ..peers.fast_text import FastText

    libraries.install("fastapi")
    corpus, (our_port, their_port) = context.get_corpus(), find_free_ports(2)
    model_file, peer_file = corpus.get_model_file(), corpus.get_peer_file(FastText)
    newsdesk = [*NEWSDESK, "serve", "--model", model_file, "--listen", f"127.0.0.1:{our_port}"]
    fastapi = [sys.executable, "-m", "benchmarks.peers.api", peer_file, their_port]
    with _run_server(newsdesk, our_port), _run_server(fastapi, their_port):
        for client_count, count in (16, 10_000), (1, 3000):
            workload = build_workload(corpus.test, context.scale_count(count))
            ports = {"serve": our_port, FASTAPI: their_port}
            trials = {
                name: partial(_measure_requests, port, workload, client_count)
                for name, port in ports.items()
            }
            for port in ports.values():
                _measure_requests(port, workload.truncate(500), client_count)
            results = run_interleaved(trials, context.rounds)
            targets = {REQUESTS: 2, P99: 1} if client_count > 1 else {P50: None, P99: 1}
            scenario = f"serve, {client_count} clients" if client_count > 1 else "serve, one client"
            for metric, target in targets.items():
                yield results.compare(scenario, metric, "serve", FASTAPI, target)


@contextmanager
def _run_server(command: Sequence[object], port: int) -> Iterator[None]:
    with subprocess.Popen(list(map(str, command)), cwd=ROOT) as process:
        try:
            deadline = time.monotonic() + _TIMEOUT_SECONDS
            while not _is_listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command} exited or timed out before listening on {port}")
                time.sleep(0.1)
            yield
        finally:
            process.kill()


def _is_listening(port: int) -> bool:
    with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def _measure_requests(port: int, workload: Workload, client_count: int) -> Measurement:
    """Send `workload` in a closed loop: each client has one request in flight.

    Raw sockets are used because an HTTP client library would be slower than the servers.
    """
    requests = enumerate([_REQUEST_HEAD % len(value) + value for value in workload.values])
    bodies, latencies = [b""] * len(workload.values), []
    in_flight: dict[socket.socket, tuple[int, float, bytearray]] = {}

    def send_next(connection: socket.socket) -> None:
        if request := next(requests, None):
            in_flight[connection] = request[0], time.perf_counter(), bytearray()
            connection.sendall(request[1])

    with ExitStack() as stack:
        connect = partial(socket.create_connection, ("127.0.0.1", port))
        connections = [stack.enter_context(connect()) for _ in range(client_count)]
        start_time = time.perf_counter()
        for connection in connections:
            send_next(connection)
        while in_flight:
            for connection in select.select(in_flight, (), ())[0]:
                index, send_time, response = in_flight[connection]
                response += (data := connection.recv(65536))
                head = _RESPONSE_HEAD.match(response)
                if not data or (head and head[1] != b"200"):
                    raise RuntimeError(f"unexpected response on port {port}: {response!r}")
                if head and len(response) == head.end() + int(head[2]):
                    latencies.append(time.perf_counter() - send_time)
                    bodies[index] = response[head.end() :]
                    del in_flight[connection]
                    send_next(connection)
        seconds = time.perf_counter() - start_time
    p50, p99 = np.percentile(latencies, [50, 99]) * 1000
    accuracy = compute_accuracy(workload.true_labels, list(map(orjson.loads, bodies)))
    return {REQUESTS: len(bodies) / seconds, P50: p50, P99: p99, ACCURACY: accuracy}
