"""The web server and status routes shared by the monitor and `serve`."""

from collections.abc import Mapping

import uvicorn
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from .access import AuthMiddleware
from .http_protocol import HttpProtocol
from .probes import Probe

_SHUTDOWN_TIMEOUT_SECONDS = 5
# Must exceed a load balancer's idle timeout, or it would reuse connections that are closing.
_KEEP_ALIVE_SECONDS = 75


def create_web_server(app: ASGIApp) -> uvicorn.Server:
    """Start the server with `.run([listener])`, and stop it with `.should_exit = True`."""
    config = uvicorn.Config(
        app,
        http=HttpProtocol,
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
    )
    return uvicorn.Server(config)


def build_status_routes(
    metrics: CollectorRegistry, probes: Mapping[str, Probe], token: str | None
) -> list[Route]:
    """Return routes for /metrics, which requires `token`, and for `probes`, which do not."""

    def get_metrics(request: Request) -> Response:
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(metrics), headers={"Content-Type": content_type})

    def build_probe_route(path: str, probe: Probe) -> Route:
        async def run_probe(_: Request) -> Response:
            failure = probe()
            return PlainTextResponse(f"{failure or 'ok'}\n", 503 if failure else 200)

        return Route(path, run_probe)

    metrics_route = Route("/metrics", get_metrics, middleware=[Middleware(AuthMiddleware, token)])
    return [metrics_route, *(build_probe_route(path, probe) for path, probe in probes.items())]
