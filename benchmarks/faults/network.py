"""Network delays, faults and quotas between Kafka clients and their brokers."""

import socket
import socketserver
import threading
import time
from contextlib import closing, suppress
from queue import SimpleQueue
from typing import Any, Self

from kafka import KafkaAdminClient
from kafka.protocol.admin.client_quotas import AlterClientQuotasRequest

from newsdesk.broker.local.kafka import HOST, ApacheKafka, find_free_ports


class KafkaProxy(socketserver.ThreadingTCPServer):
    """Forwards Kafka requests and responses, frame by frame, to a broker on a local `port`."""

    daemon_threads = True
    request_queue_size = 64
    delay_seconds = 0.0
    """Added to each response."""

    def __init__(self, port: int) -> None:
        super().__init__((HOST, 0), socketserver.BaseRequestHandler)
        self.port = port
        self._outage_deadline = 0.0
        self._is_silent = False
        self._client_sockets: set[socket.socket] = set()

    def disconnect(self, seconds: float, silent: bool) -> None:
        """Simulate an outage of `seconds`: reset all connections and reject new ones.

        If `silent`, forward requests but drop responses, and reset only when the outage ends.
        The client then cannot know which requests the broker has applied.
        """
        self._outage_deadline, self._is_silent = time.monotonic() + seconds, silent
        threading.Timer(seconds if silent else 0, self._reset_connections).start()

    def should_forward(self, request: bytes) -> bool:
        """Return whether to forward `request`. If False, the connection is closed."""
        return True

    def rewrite_response(self, response: bytes, request: bytes) -> bytes:
        return response

    def finish_request(self, request: Any, client_address: Any) -> None:
        if self._is_in_outage() and not self._is_silent:
            return
        with suppress(OSError), socket.create_connection((HOST, self.port)) as broker:
            for connection in (request, broker):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            request_headers: dict[bytes, bytes] = {}
            self._client_sockets.add(request)
            threading.Thread(
                target=self._forward_responses, args=(broker, request, request_headers), daemon=True
            ).start()
            try:
                while (frame := _read_frame(request)) and self.should_forward(frame):
                    request_headers[frame[8:12]] = frame[:12]
                    broker.sendall(frame)
            finally:
                self._client_sockets.discard(request)
                broker.shutdown(socket.SHUT_RDWR)

    def _forward_responses(
        self, broker: socket.socket, client: socket.socket, request_headers: dict
    ) -> None:
        """Responses wait in a queue, so that pipelined requests overlap as on a real network."""
        responses: SimpleQueue[tuple[float, bytes] | None] = SimpleQueue()
        threading.Thread(target=_send_when_due, args=(responses, client), daemon=True).start()
        with suppress(OSError):
            while frame := _read_frame(broker):
                if not self._is_in_outage():
                    response = self.rewrite_response(frame, request_headers.pop(frame[4:8]))
                    responses.put((time.monotonic() + self.delay_seconds, response))
        responses.put(None)

    def _is_in_outage(self) -> bool:
        return time.monotonic() < self._outage_deadline

    def _reset_connections(self) -> None:
        for client in list(self._client_sockets):
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)


def _send_when_due(
    responses: SimpleQueue[tuple[float, bytes] | None], client: socket.socket
) -> None:
    with suppress(OSError):
        for due_time, response in iter(responses.get, None):
            if (remaining_seconds := due_time - time.monotonic()) > 0:
                time.sleep(remaining_seconds)
            client.sendall(response)
    with suppress(OSError):
        client.shutdown(socket.SHUT_RDWR)


def _read_frame(source: socket.socket) -> bytes:
    """Return one frame including its length prefix, or b"" at the end of the stream."""
    prefix = source.recv(4, socket.MSG_WAITALL)
    length = int.from_bytes(prefix) if len(prefix) == 4 else 0
    body = source.recv(length, socket.MSG_WAITALL) if length else b""
    return prefix + body if body and len(body) == length else b""


class ProxiedKafka(ApacheKafka):
    """Apache Kafka with a proxy in front of each node, used by clients of `proxy_address`."""

    def __init__(self, node_count: int = 1, proxy_class: type[KafkaProxy] = KafkaProxy) -> None:
        super().__init__(node_count=node_count)
        self.proxies = [proxy_class(port) for port in find_free_ports(node_count)]
        self.proxy_address = ",".join(f"{HOST}:{proxy.server_address[1]}" for proxy in self.proxies)

    def __enter__(self) -> Self:
        for proxy in self.proxies:
            threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        return super().__enter__()

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        for proxy in self.proxies:
            proxy.shutdown()
            proxy.server_close()

    def _build_properties(self, node: int) -> dict[str, object]:
        properties = super()._build_properties(node)
        direct, proxied = (
            addresses.split(",")[node] for addresses in (self.address, self.proxy_address)
        )
        protocols = (f"{name}:PLAINTEXT" for name in ("PLAINTEXT", "CONTROLLER", "PROXIED"))
        return properties | {
            "listeners": f"{properties['listeners']},PROXIED://{HOST}:{self.proxies[node].port}",
            "advertised.listeners": f"PLAINTEXT://{direct},PROXIED://{proxied}",
            "listener.security.protocol.map": ",".join(protocols),
        }


def set_quota(brokers: str, client_id: str, **rates: int | None) -> None:
    """Set quotas such as `producer_byte_rate`, or remove them with None.

    Neither client library has a public API for it.
    """
    entry = AlterClientQuotasRequest.EntryData
    entity = entry.EntityData(entity_type="client-id", entity_name=client_id)
    operations = [
        entry.OpData(key=name, value=float(rate or 0), remove=rate is None)
        for name, rate in rates.items()
    ]
    request = AlterClientQuotasRequest(
        entries=[entry(entity=[entity], ops=operations)], validate_only=False
    )
    with closing(KafkaAdminClient(bootstrap_servers=brokers.split(","))) as admin:

        async def send() -> Any:
            return await admin._manager.send(request)

        [result] = admin._manager.run(send).entries
    if result.error_code:
        raise RuntimeError(f"cannot set quota for client {client_id}: {result.error_message}")
