"""Poll each feed on its own schedule, so that a slow or failing feed delays no other."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import httpx

from ..articles.errors import ArticleError
from ..articles.settings import ParserSettings
from ..broker.cluster import Cluster
from ..broker.sender import Sender
from .download import Feed, FeedError, FeedGoneError, create_http_client, download_feed
from .items import send_changed_items
from .metrics import FeedMetrics
from .sent_items import SentItemStore
from .settings import FeedSettings

log = logging.getLogger(__name__)

_MAX_BACKOFF_SECONDS = 3600
_MAX_RETRY_AFTER_SECONDS = 24 * 3600


def poll_feeds(
    cluster: Cluster,
    feeds: Sequence[Feed],
    settings: FeedSettings,
    parser_settings: ParserSettings,
    should_stop: Callable[[], bool],
    metrics: FeedMetrics,
) -> int:
    """Poll until `should_stop()`, or once with `settings.once`.

    Return the number of feeds whose last poll had an error.
    """
    path = settings.get_state_path("feeds-{}.db", cluster.connection)
    if not settings.once:
        log.info("polling %s", ", ".join(feed.name for feed in feeds))
    with closing(SentItemStore(path)) as store:
        cluster.create_topic(settings.topic)
        with Sender(cluster, settings.topic) as sender, ThreadPoolExecutor(1) as executor:
            poller = _Poller(settings, parser_settings, cluster, sender, store, metrics, executor)
            return asyncio.run(poller.run({feed.key: feed for feed in feeds}, should_stop))


def compute_poll_delay(interval: float, failure_count: int, retry_after: float = 0) -> float:
    """Return the seconds until the next poll: `interval`, doubled per consecutive failure."""
    backoff = min(interval * 2 ** min(failure_count, 20), _MAX_BACKOFF_SECONDS)
    return max(interval, backoff, min(retry_after, _MAX_RETRY_AFTER_SECONDS))


@dataclass
class _Poller:
    settings: FeedSettings
    parser_settings: ParserSettings
    cluster: Cluster
    sender: Sender
    store: SentItemStore
    metrics: FeedMetrics
    executor: ThreadPoolExecutor
    """A single thread for all Kafka and SQLite calls, which block."""
    errors: dict[str, set[str]] = field(default_factory=dict)

    async def run(self, feeds: dict[str, Feed], should_stop: Callable[[], bool]) -> int:
        async with create_http_client() as client:
            tasks = [
                asyncio.create_task(self._run_poll_loop(client, feed)) for feed in feeds.values()
            ]
            all_tasks = asyncio.gather(*tasks)
            try:
                while not (all_tasks.done() or should_stop()):
                    await asyncio.wait([all_tasks], timeout=0.2)
                if all_tasks.done():
                    all_tasks.result()
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(all_tasks, *tasks, return_exceptions=True)
        return sum(map(bool, self.errors.values()))

    async def _run_poll_loop(self, client: httpx.AsyncClient, feed: Feed) -> None:
        failure_count = 0
        while True:
            try:
                await self._poll_feed(client, feed)
                failure_count, delay_seconds = 0, self.settings.interval
            except (FeedError, ArticleError) as error:
                failure_count += 1
                self.metrics.health[feed.key].failures += 1
                delay_seconds = compute_poll_delay(
                    self.settings.interval, failure_count, getattr(error, "retry_after", 0)
                )
                self.errors[feed.key] = {str(error)}
                suffix = "" if self.settings.once else f"; retrying in {delay_seconds:g} s"
                if isinstance(error, FeedGoneError) and not self.settings.once:
                    # The task stays, so that a supervisor does not restart the command.
                    suffix, delay_seconds = "; it is not polled again: remove its URL", math.inf
                log.error("%s%s", error, suffix)
            if self.settings.once:
                return
            await asyncio.sleep(delay_seconds)

    async def _poll_feed(self, client: httpx.AsyncClient, feed: Feed) -> None:
        health = self.metrics.health[feed.key]
        health.newest_item = await self._run_in_executor(self.store.get_newest_timestamp, feed.key)
        conditional_headers = await self._run_in_executor(self._get_conditional_headers, feed)
        errors = []
        download = await download_feed(client, feed, conditional_headers, self.settings.timeout)
        if download:
            dependencies = self.parser_settings, self.sender, self.store
            result = await self._run_in_executor(send_changed_items, feed, download, *dependencies)
            errors = list(map(str, result.errors))
            health.items += result.sent_count
            health.newest_item = await self._run_in_executor(
                self.store.get_newest_timestamp, feed.key
            )
        health.last_success = time.time()
        # An invalid item may stay in its feed for days, so log each error only once.
        for error in errors:
            if error not in self.errors.get(feed.key, ()):
                log.error("%s", error)
        self.errors[feed.key] = set(errors)

    def _get_conditional_headers(self, feed: Feed) -> dict[str, str]:
        if self.cluster.has_topic(topic := self.settings.topic):
            self.store.bind_topic(self.cluster.get_topic_id(topic))
        return self.store.get_conditional_headers(feed.key)

    async def _run_in_executor[T](self, function: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.wrap_future(self.executor.submit(function, *arguments))
