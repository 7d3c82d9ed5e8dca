"""Access control: require the bearer token or, without one, a same-origin loopback request.

The token is sent in a header and never in a cookie, which rules out cross-site request forgery.
"""

import functools
import hmac
import re

from starlette.datastructures import MutableHeaders
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .listening import is_loopback

SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_HOST_PATTERN = re.compile(r"(\[[^\]]*\]|[^:]*)(?::\d*)?")


class AuthMiddleware:
    """Rejects unauthorized requests. Wrap every route that reads or writes data in it."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app, self._token = app, (token or "").encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self.get_error_response(dict(scope["headers"])) or self.app)(scope, receive, send)

    def get_error_response(self, headers: dict[bytes, bytes]) -> Response | None:
        """Return a 401 or 403 response, or None if the request is authorized."""
        if self._token:
            scheme, _, client_token = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() == b"bearer" and hmac.compare_digest(client_token, self._token):
                return None
            return PlainTextResponse(
                "The access token is missing or invalid.", 401, {"WWW-Authenticate": "Bearer"}
            )
        # Prevents DNS rebinding: a site whose name resolves to 127.0.0.1 would be same-origin.
        host = headers.get(b"host", b"localhost")
        if not _is_loopback_host(host):
            return PlainTextResponse("Without an access token, use localhost as the host.", 403)
        server_origin, fetch_site = b"http://" + host, headers.get(b"sec-fetch-site", b"none")
        if headers.get(b"origin", server_origin) != server_origin or fetch_site not in (
            b"none",
            b"same-origin",
        ):
            return PlainTextResponse("Cross-site requests are not allowed.", 403)
        return None


@functools.lru_cache(maxsize=16)
def _is_loopback_host(host_header: bytes) -> bool:
    match = _HOST_PATTERN.fullmatch(host_header.decode("latin-1"))
    return bool(match) and is_loopback(match[1].strip("[]"))


class SecurityHeadersMiddleware:
    """Adds `SECURITY_HEADERS`, which forbid cross-origin resources and embedding by other sites."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SECURITY_HEADERS)
            await send(message)

        await self.app(scope, receive, send_with_headers)
