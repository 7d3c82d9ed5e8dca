"""The monitor process: one thread per topic, per background task, and for the web server."""

import logging
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial

from ..articles.output.codecs import Codecs
from ..articles.settings import ParserSettings
from ..broker.allocation import tune_for_batches
from ..broker.cluster import Cluster
from ..broker.connection import Connection
from ..broker.errors import BrokerError, ShutdownRequestedError
from ..endpoints.listening import get_listener_url, open_listener
from ..endpoints.web import create_web_server
from . import api, corrections, maintenance
from .final.publisher import FinalLabelPublisher
from .ingest import TopicIngester, create_card_ingesters, create_ingesters
from .kafka_requests import KafkaRequests
from .policy.scoring import score_all_stories
from .settings import MonitorSettings
from .store import outbox
from .store.database import Database
from .web.page import Page
from .web.routes import create_app

log = logging.getLogger(__name__)

_MAX_THREADS = 200
_GC_THRESHOLD = 200_000
_SWITCH_INTERVAL_SECONDS = 0.0001
_RETRY_DELAY_SECONDS = 60


def run_monitor(
    settings: MonitorSettings,
    connection: Connection,
    parser_settings: ParserSettings,
    token: str | None,
    stop: threading.Event,
) -> None:
    """Run until `stop` is set or a task fails."""
    with ExitStack() as stack:
        listener = stack.enter_context(open_listener(settings.listen))
        database = Database(
            settings.db, settings.public_status, stop.is_set, after_migration=score_all_stories
        )
        stack.enter_context(closing(database))
        cluster = stack.enter_context(Cluster(connection, stop.is_set))
        # Separate clients, so that editors' requests never wait behind background fetches.
        editor_requests, background_requests = (
            stack.enter_context(
                closing(KafkaRequests(connection, parser_settings, settings.corrections, stop))
            )
            for _ in range(2)
        )
        ingesters = create_ingesters(database, settings, parser_settings)
        page = Page(database, settings, cluster, ingesters, editor_requests)
        api_routes = api.build_routes(database, settings, editor_requests, ingesters, token)
        server = create_web_server(create_app(page, token, api_routes))
        log.info("the page is at %s/", get_listener_url(settings.listen, listener))
        final = settings.final and FinalLabelPublisher(
            database,
            cluster,
            settings,
            Codecs.create(parser_settings, settings.final_format, settings.final),
        )

        def iter_tasks() -> Iterator[Callable[[], None]]:
            yield partial(server.run, [listener])
            yield partial(maintenance.refresh_queues, database, stop)
            yield from _iter_kafka_tasks(
                database, settings, cluster, ingesters, final or None, stop
            )
            yield partial(
                maintenance.fetch_texts, database, background_requests.fetch_articles, stop
            )
            yield partial(page.run, stop)

        tune_for_batches(_GC_THRESHOLD)
        # The thread that runs SQL needs the GIL back after each statement, while another parses.
        sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
        _run_tasks(iter_tasks(), stop, lambda: setattr(server, "should_exit", True))


def _iter_kafka_tasks(
    database: Database,
    settings: MonitorSettings,
    cluster: Cluster,
    ingesters: dict[str, TopicIngester],
    final: FinalLabelPublisher | None,
    stop: threading.Event,
) -> Iterator[Callable[[], None]]:
    corrections.create_topic(cluster, settings.corrections)
    for topic in settings.labels:
        cluster.create_topic(topic)
    # Cards come first: they decide which corrections are held, and which labels are renamed.
    card_ingesters = create_card_ingesters(database, settings.labels)
    for ingester in card_ingesters:
        yield partial(_ingest_cards, ingester, cluster, stop)
    _wait_until_caught_up(card_ingesters[:1], stop)
    if final:
        final.open_topic()
        # Publishing from partly ingested topics would briefly undo corrections and deletions.
        sources = ingesters[settings.labels[0]], ingesters[settings.corrections]
        for task in (final.run, final.run_lookups):
            yield partial(_run_when_caught_up, sources, partial(task, stop), stop)
    else:
        with database.write_transaction() as sql:
            outbox.set_destination(sql, None)
    for ingester in ingesters.values():
        yield partial(ingester.run, cluster, stop)
    enforce_retention = partial(maintenance.enforce_retention, database, settings, stop)
    yield partial(_run_when_caught_up, [ingesters[settings.corrections]], enforce_retention, stop)


def _run_tasks(
    tasks: Iterable[Callable[[], None]], stop: threading.Event, on_stop: Callable[[], None]
) -> None:
    """Run each task in a thread until any of them ends, then re-raise the first task error."""
    futures = []
    with ThreadPoolExecutor(_MAX_THREADS) as executor:
        try:
            with suppress(ShutdownRequestedError):
                for task in tasks:
                    futures.append(executor.submit(task))
                    futures[-1].add_done_callback(lambda _: stop.set())
                while not stop.wait(0.2):
                    pass
        finally:
            stop.set()
            on_stop()
    for future in futures:
        with suppress(ShutdownRequestedError):
            future.result()


def _run_when_caught_up(
    ingesters: Iterable[TopicIngester], task: Callable[[], None], stop: threading.Event
) -> None:
    _wait_until_caught_up(ingesters, stop)
    task()


def _wait_until_caught_up(ingesters: Iterable[TopicIngester], stop: threading.Event) -> None:
    while not all(ingester.is_caught_up for ingester in ingesters):
        if stop.wait(0.02):
            raise ShutdownRequestedError("stopped before the topics were read")


def _ingest_cards(ingester: TopicIngester, cluster: Cluster, stop: threading.Event) -> None:
    """Retry on errors such as missing authorization. Meanwhile, classes come from the labels."""
    has_logged = False
    while not stop.is_set():
        try:
            ingester.run(cluster, stop)
        except ShutdownRequestedError:
            return
        except BrokerError as error:
            ingester.is_caught_up = True
            if not has_logged:
                log.warning("cannot read model cards from %s: %s", ingester.topic, error)
            has_logged = True
            stop.wait(_RETRY_DELAY_SECONDS)
