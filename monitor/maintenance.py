"""Background tasks: refresh the review queues, fetch article texts, and enforce retention."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence

from ..articles.records import Article
from ..broker.errors import BrokerError
from ..broker.timing import Interval
from .kafka_requests import RevisionKey
from .settings import MonitorSettings
from .store import retention, texts
from .store.database import Database
from .store.review import queues
from .store.sql import Sql

log = logging.getLogger(__name__)

ArticleFetcher = Callable[[Iterable[RevisionKey]], Iterator[tuple[RevisionKey, Article]]]
"""Yields (key, article) for each key whose message is still in Kafka. May raise BrokerError."""

_FETCH_BATCH_SIZE = 1_000
# Refresh even without database changes, because embargoes expire.
_REFRESH_INTERVAL_SECONDS = 10
_EXPIRY_INTERVAL_SECONDS = 60


def refresh_queues(database: Database, stop: threading.Event) -> None:
    change_count, interval = -1, Interval(_REFRESH_INTERVAL_SECONDS)
    while not stop.wait(0.5):
        if database.change_count != change_count or interval.is_due:
            change_count = database.change_count
            interval.reset()
            refill_queues(database)
        if database.has_erased_text:
            database.truncate_wal()


def refill_queues(database: Database) -> None:
    for queue in queues.QUEUES:
        with database.read_transaction() as sql:
            stories = queues.select_stories(sql, queue)
        with database.write_transaction() as sql:
            queues.replace_queue(sql, queue, stories)


def fetch_texts(database: Database, fetch: ArticleFetcher, stop: threading.Event) -> None:
    while not stop.wait(0 if fetch_due_texts(database, fetch) else 0.5):
        pass


def fetch_due_texts(database: Database, fetch: ArticleFetcher) -> bool:
    """Fetch one batch of the texts that are due. Return whether any were due."""
    with database.read_transaction() as sql:
        keys = texts.list_due(sql, _FETCH_BATCH_SIZE)
    if keys:
        articles, has_failed = fetch_available_articles(fetch, keys)
        with database.write_transaction() as sql:
            for key in keys:
                texts.save_fetch_result(sql, *key, articles.get(key), should_retry=has_failed)
    return bool(keys)


def fetch_available_articles(
    fetch: ArticleFetcher, keys: Sequence[RevisionKey]
) -> tuple[dict[RevisionKey, Article], bool]:
    """Return (the fetched articles, whether a BrokerError interrupted the fetch)."""
    articles = {}
    try:
        for key, article in fetch(keys):
            articles[key] = article
    except BrokerError as error:
        log.warning("cannot fetch articles: %s", error)
        return articles, True
    return articles, False


def enforce_retention(database: Database, settings: MonitorSettings, stop: threading.Event) -> None:
    """Start this only after the corrections are ingested: they determine which labels to keep."""

    def drop_repeatedly(drop: Callable[[Sql, float], bool], limit: float) -> bool:
        """Call `drop` until it deletes nothing. Return whether the file is still too large."""
        while not stop.is_set():
            with database.write_transaction() as sql:
                if not drop(sql, limit):
                    return retention.get_used_bytes(sql) > settings.max_megabytes * 1e6
        return False

    expiry = Interval(_EXPIRY_INTERVAL_SECONDS)
    while not stop.wait(0.5):
        is_full = drop_repeatedly(retention.drop_excess, settings.max_megabytes)
        if expiry.reset_if_due():
            drop_repeatedly(retention.drop_expired, settings.keep_days)
            if is_full:
                log.warning(
                    "corrected or unpublished stories exceed --max-megabytes (%g): increase it",
                    settings.max_megabytes,
                )
