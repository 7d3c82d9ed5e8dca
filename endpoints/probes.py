"""/metrics, /healthz and /readyz for a process that serves nothing else.

It uses the standard library's HTTP server, which prometheus-client already imports. The server in
`web.py` would add 9 MB and 130 modules to each worker.
"""

import logging
import sys
import threading
from collections.abc import Callable, Mapping
from socketserver import ThreadingTCPServer
from typing import Any

from prometheus_client import CollectorRegistry, MetricsHandler

from .listening import get_listener_url, open_listener

log = logging.getLogger(__name__)

Probe = Callable[[], str | None]
"""Returns the reason for a failure, or None if the check passes."""


def start_probe_server(
    address: str, metrics: CollectorRegistry, probes: Mapping[str, Probe]
) -> None:
    """Serve `metrics` and `probes` from a daemon thread until the process exits."""

    class Handler(MetricsHandler):
        registry = metrics
        timeout = 10

        def do_GET(self) -> None:  # noqa: N802 (http.server's name)
            path = self.path.partition("?")[0]
            if path == "/metrics":
                super().do_GET()
            elif path in probes:
                failure = probes[path]()
                self._send_text(503 if failure else 200, failure or "ok")
            else:
                self._send_text(404, f"try /metrics, {', '.join(probes)}")

        def _send_text(self, status: int, text: str) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.end_headers()
            self.wfile.write(f"{text}\n".encode())

    class Server(ThreadingTCPServer):
        daemon_threads = True

        def handle_error(self, request: Any, client_address: Any) -> None:
            if not isinstance(error := sys.exception(), OSError):  # A client may disconnect.
                log.error("cannot handle a metrics or probe request", exc_info=error)

    server = Server(("", 0), Handler, bind_and_activate=False)
    server.socket.close()
    server.socket = open_listener(address, "--metrics")
    threading.Thread(target=server.serve_forever, args=(3600,), daemon=True).start()
    log.info("metrics at %s/metrics", get_listener_url(address, server.socket))
