"""uvicorn's httptools protocol, plus limits on headers and read time, and h2c."""

import asyncio
import re
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ..broker.timing import Deadline

MAX_HEADER_BYTES = 64 * 1024
"""Maximum combined size of the request line and the headers."""
IDLE_TIMEOUT_SECONDS = 10
"""The longest pause within a request, or before a connection's first request."""
REQUEST_TIMEOUT_SECONDS = 120
"""The longest time to receive one request."""

_H2C_UPGRADE_HEADER = re.compile(rb"\r\nupgrade: *h2c(?=\r\n)", re.IGNORECASE)


class HttpProtocol(HttpToolsProtocol):
    _header_bytes = 0
    _is_reading_body = False
    _read_timer: asyncio.TimerHandle | None = None
    _request_deadline: Deadline | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._restart_read_timer(True)

    def connection_lost(self, exc: Exception | None) -> None:
        self._restart_read_timer(False)
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        data = bytes(data)  # No copy if it is already bytes.
        # Java's HTTP client sends `Upgrade: h2c` by default, which makes httptools drop the body.
        if not (self.cycle and self.cycle.more_body):
            headers_end = data.find(b"\r\n\r\n")
            if data.find(b"h2c", 0, headers_end) > 0:
                data = _H2C_UPGRADE_HEADER.sub(b"", data, 1)
        super().data_received(data)
        is_reading_headers = self.cycle is None or self.cycle.scope is not self.scope
        self._header_bytes = self._header_bytes + len(data) if is_reading_headers else 0
        if self._header_bytes > MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are larger than {MAX_HEADER_BYTES // 1024} KiB.")
        self._restart_read_timer(is_reading_headers or self._is_reading_body)

    def on_headers_complete(self) -> None:
        self._is_reading_body = True
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._is_reading_body, self._request_deadline = False, None
        super().on_message_complete()

    def _restart_read_timer(self, is_request_incomplete: bool) -> None:
        """uvicorn times out only between requests. A request in one packet needs no timer."""
        if self._read_timer:
            self._read_timer.cancel()
            self._read_timer = None
        if is_request_incomplete:
            self._request_deadline = self._request_deadline or Deadline(REQUEST_TIMEOUT_SECONDS)
            timeout = min(IDLE_TIMEOUT_SECONDS, self._request_deadline.remaining_seconds)
            self._read_timer = self.loop.call_later(timeout, self._close_stalled_connection)

    def _close_stalled_connection(self) -> None:
        if self.flow.read_paused:  # The server is not reading, so the client is not at fault.
            self._request_deadline = None
            self._restart_read_timer(True)
        else:
            self.transport.close()
