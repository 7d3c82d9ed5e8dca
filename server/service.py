"""The `serve` process: startup, signal handling and shutdown."""

import asyncio
import gc
import logging
import signal
import socket

import uvicorn
from prometheus_client import CollectorRegistry

from ..articles.settings import ParserSettings
from ..endpoints.listening import get_listener_url, open_listener
from ..endpoints.web import create_web_server
from ..serving.metrics.collector import LabelMetrics
from ..serving.sources import ModelSource
from .app import Application
from .classifier import BatchingClassifier
from .settings import ServerSettings

log = logging.getLogger(__name__)


def serve(
    settings: ServerSettings,
    source: ModelSource,
    parser_settings: ParserSettings,
    token: str | None,
) -> None:
    """Serve until SIGTERM or SIGINT, then finish the requests in progress."""
    registry = CollectorRegistry()
    classifier = BatchingClassifier(source, LabelMetrics(registry))
    server = create_web_server(
        Application(classifier, parser_settings, settings.output_format, registry, token)
    )
    signal.signal(signal.SIGHUP, lambda *_: classifier.reloader.request_reload())
    # uvicorn handles these signals while it runs, and re-raises them to these handlers on exit.
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, server.handle_exit)
    with open_listener(settings.listen) as listener:
        log.info("POST articles to %s/classify", get_listener_url(settings.listen, listener))
        gc.freeze()
        with asyncio.Runner(loop_factory=server.config.get_loop_factory()) as runner:
            runner.run(_run_server(server, listener, classifier))
    log.info("stopped")


async def _run_server(
    server: uvicorn.Server, listener: socket.socket, classifier: BatchingClassifier
) -> None:
    watch_task = asyncio.create_task(classifier.watch_models())
    await server.serve([listener])
    watch_task.cancel()
