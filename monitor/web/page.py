"""The page's operations and its background tasks, apart from HTTP."""

import threading
from collections.abc import Callable, Collection, Hashable, Mapping

from ...articles.stories import get_hidden_reason
from ...broker.cluster import Cluster
from ...broker.timing import Deadline, Stopwatch
from ...serving.store import ModelStore
from ..ingest import TopicIngester
from ..kafka_requests import KafkaRequests
from ..maintenance import fetch_available_articles
from ..settings import MonitorSettings
from ..store import models, revisions, texts
from ..store.database import Database
from ..store.review import indexing, queues, stories
from ..store.sql import Sql, get_metadata, set_metadata
from . import headlines, labels, learning, overview
from .headlines import StoryPresenter
from .overview import Json
from .reviewing import CorrectionPublisher, Leases

_MIN_CACHE_SECONDS = 0.8
_CACHE_SECONDS_PER_QUERY_SECOND = 10
_IDLE_SECONDS = 0.2
_ALERT_INTERVAL_SECONDS = 2
_MAX_LAG_WHILE_INDEXING = 2_000
_LEASES = "leases"


class Page:
    """The parameter `page_id` is the random id of one open browser tab."""

    def __init__(
        self,
        database: Database,
        settings: MonitorSettings,
        cluster: Cluster,
        ingesters: Mapping[str, TopicIngester],
        kafka: KafkaRequests,
    ) -> None:
        self.database, self.settings, self.kafka = database, settings, kafka
        self.ingesters, self._cluster = list(ingesters.values()), cluster
        self.model_store = ModelStore(settings.store) if settings.store else None
        self.publisher = CorrectionPublisher(database, kafka, ingesters[settings.corrections])
        with database.write_transaction() as sql:
            indexing.create_tables(sql)
            self.leases = Leases(get_metadata(sql, _LEASES) or {})
        self._alerts: list[str] = []
        self._cache: dict[Hashable, tuple[Deadline, Json]] = {}
        self._cache_lock = threading.Lock()

    def check_liveness(self) -> str | None:
        """Return the failure, if any. A broker outage is not one: a restart would not fix it."""
        is_stalled = any(ingester.is_stalled for ingester in self.ingesters)
        return (
            "the ingestion loop has stalled"
            if is_stalled and not self._cluster.is_unavailable
            else None
        )

    def check_readiness(self) -> str | None:
        return "waiting for Kafka" if self.total_lag is None else None

    @property
    def total_lag(self) -> int | None:
        """The consumer lag over all topics, or None while Kafka is unavailable."""
        lags = [ingester.lag for ingester in self.ingesters]
        return None if self._cluster.is_unavailable or None in lags else sum(filter(None, lags))

    def run(self, stop: threading.Event) -> None:
        """Maintain the search index and the alerts, and save the leases for the next start."""
        threading.Thread(target=self._poll_alerts, args=[stop], daemon=True).start()
        saved_leases, delay_seconds = self.leases.get_stories_by_page(), 0.0
        while True:
            is_stopping = stop.wait(delay_seconds)
            if (leases := self.leases.get_stories_by_page()) != saved_leases:
                with self.database.write_transaction() as sql:
                    set_metadata(sql, _LEASES, saved_leases := leases)
            if is_stopping:
                return
            stopwatch, is_lagging = Stopwatch(), (self.total_lag or 0) > _MAX_LAG_WHILE_INDEXING
            # Waiting as long as the batch took leaves the write lock free half of the time.
            has_worked = update_index(self.database, is_lagging)
            delay_seconds = stopwatch.elapsed_seconds if has_worked else _IDLE_SECONDS

    def _poll_alerts(self, stop: threading.Event) -> None:
        """This runs in its own thread, because a remote store can take seconds to answer."""
        while not stop.is_set():
            self._alerts = learning.list_alerts(self.model_store) if self.model_store else []
            stop.wait(_ALERT_INTERVAL_SECONDS)

    def get_state(
        self, sql: Sql, page_id: str, traffic: str, facet: str, open_id: str, seqs: list[int]
    ) -> Json:
        """Return all that the page polls for. It displays the story `open_id` and rows `seqs`."""
        if open_row := revisions.get_visible(sql, open_id):
            self.leases.renew(page_id, open_id)
        leased_stories, names = self.leases.get_leased_by_others(page_id), models.list_facets(sql)
        pending = {queue: {*queues.list_pending(sql, queue)} for queue in queues.QUEUES}
        return {
            **self._get_cached(
                (traffic, facet), lambda: overview.build_overview(sql, traffic, facet)
            ),
            **self._get_cached(traffic, lambda: {"held": labels.list_held_labels(sql, traffic)}),
            "traffic": traffic,
            "traffics": stories.list_traffic_types(sql),
            "facet": names[facet],
            "facets": list(names.values()),
            "vocabularies": labels.get_label_versions(sql, traffic),
            "behind": self.total_lag,
            "alerts": self._alerts,
            "headlines": headlines.list_latest(sql, traffic),
            # Behind a full queue there are more stories, however many are leased.
            "queues": {
                queue: len(ids if len(ids) == queues.QUEUE_LENGTH else ids - leased_stories)
                for queue, ids in pending.items()
            },
            "open": open_row
            and StoryPresenter(sql).summarize([open_row])[0]
            | {"shared": open_id in leased_stories},
            "withdrawn": stories.find_withdrawn(sql, seqs),
        }

    def clear_cache(self) -> None:
        with self._cache_lock:
            self._cache.clear()

    def open_next_story(
        self, page_id: str, queue: queues.Queue, skipped_seqs: Collection[int]
    ) -> Json | None:
        """Lease a story of `queue` that the editor has not skipped and no other page has open."""
        with self.database.read_transaction() as sql:
            excluded = stories.find_stories(sql, skipped_seqs)
            excluded |= self.leases.get_leased_by_others(page_id)
            candidates = [
                story for story in queues.list_pending(sql, queue) if story not in excluded
            ] or queues.select_stories(sql, queue, excluded)
        while story_id := self.leases.acquire_first_available(page_id, candidates):
            if story := self.load_story(story_id):
                return story
            candidates.remove(story_id)
        return None

    def load_story(self, story_id: str) -> Json | None:
        """Return the visible revision with its text, from the database or else from Kafka."""
        with self.database.read_transaction() as sql:
            if not (row := revisions.get_visible(sql, story_id)):
                return None
            article, _ = texts.load_article(sql, story_id, row.text_revision)
        if not article and row.has_source:
            key = story_id, row.text_revision
            article = fetch_available_articles(self.kafka.fetch_articles, [key])[0].get(key)
        with self.database.read_transaction() as sql:
            # Check again: the fetch takes time, and the article may have a status its label lacks.
            is_own_text = row.text_revision == row.revision
            if stories.find_withdrawn(sql, [row.seq]) or (
                article
                and is_own_text
                and get_hidden_reason(article, self.database.public_statuses)
            ):
                return None
            return StoryPresenter(sql).describe(row, article and article.body)

    def _get_cached(self, key: Hashable, compute: Callable[[], Json]) -> Json:
        """Every open page polls once per second. A slower result is kept for longer."""
        with self._cache_lock:
            deadline, result = self._cache.get(key, (Deadline(0), {}))
            if deadline.is_expired:
                stopwatch, result = Stopwatch(), compute()
                seconds = _CACHE_SECONDS_PER_QUERY_SECOND * stopwatch.elapsed_seconds
                self._cache[key] = Deadline(max(_MIN_CACHE_SECONDS, seconds)), result
            return result


def update_index(database: Database, is_lagging: bool = False) -> bool:
    """Process one batch, and return whether there was any. While `is_lagging`, only erase text."""
    with database.read_transaction() as sql:
        has_new_rows = not is_lagging and indexing.has_new_rows(sql)
        has_erased_rows = indexing.has_erased_rows(sql, include_expired=not is_lagging)
    if not (has_new_rows or has_erased_rows):
        return False
    with database.write_transaction() as sql:
        has_erased_text = indexing.remove_erased_rows(sql)
        if has_new_rows:
            indexing.index_new_rows(sql)
    if has_erased_text:
        database.has_erased_text = True
    return True
