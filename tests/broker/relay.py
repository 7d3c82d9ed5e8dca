"""A TCP relay that delivers the broker's last response together with the disconnect."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from select import select

_BUFFER_SECONDS = 0.1


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        client, buffer = self.request, b""
        with socket.create_connection(self.server.broker) as broker, suppress(ConnectionError):
            while True:
                ready = select([client, broker], [], [], _BUFFER_SECONDS if buffer else None)[0]
                if not ready:
                    client.sendall(buffer)
                    buffer = b""
                elif not (received := ready[0].recv(1 << 16)):
                    break
                elif ready[0] is client:
                    broker.sendall(received)
                else:
                    buffer += received
            # On Linux, MSG_MORE defers these bytes to the packet that closes the connection.
            client.sendall(buffer, getattr(socket, "MSG_MORE", 0))


@contextmanager
def start_coalescing_relay(address):
    """Yield a relay address for the broker at `address`. Only bootstrap connections use it."""
    host, port = address.split(":")
    with socketserver.ThreadingTCPServer((host, 0), _Relay) as server:
        server.broker, server.daemon_threads = (host, int(port)), True
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"{host}:{server.server_address[1]}"
        finally:
            server.shutdown()
