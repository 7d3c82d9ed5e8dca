"""Consume a topic, and store its messages together with their offsets."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from ..articles.errors import RetriableError
from ..articles.settings import ParserSettings
from ..broker.cluster import Cluster
from ..broker.errors import BrokerError, ShutdownRequestedError
from ..broker.messages import Message, Offsets
from ..broker.reader import Reader
from ..broker.timing import Deadline, Interval
from ..broker.topic_watcher import TopicWatcher
from ..models.labels.card import get_model_card_topic
from .batches import Batch, CorrectionBatch, Generations, LabelBatch, ModelCardBatch
from .settings import MonitorSettings
from .store import offsets
from .store.database import Database

log = logging.getLogger(__name__)

BATCH_SIZE = 20_000
_STALL_TIMEOUT_SECONDS = 120
_RETRY_DELAY_SECONDS = 60


class TopicIngester:
    """Ingests one topic. Each runs in its own thread, so corrections never wait behind labels."""

    def __init__(
        self, database: Database, topic: str, parse_batch: Callable[[Sequence[Message]], Batch]
    ) -> None:
        self.topic, self.parse_batch = topic, parse_batch
        self.outcomes = Counter(stored=0, tombstone=0, unreadable=0)
        self.lag: int | None = None
        """The consumer lag at the last check, or None if it is unknown."""
        self.is_caught_up = False
        """Whether it has stored every message that the topic contained at startup."""
        self._database = database
        self._positions: Offsets = {}
        self._positions_changed = threading.Condition()
        self._stall_deadline = Deadline(_STALL_TIMEOUT_SECONDS)
        self._has_started = False

    @property
    def is_stalled(self) -> bool:
        """False while it waits to start, since reading the final topic back may take minutes."""
        return self._has_started and self._stall_deadline.is_expired

    def wait_for_offsets(self, end_offsets: Offsets, timeout_seconds: float) -> bool:
        """Wait until all messages before `end_offsets` are stored. Return False on timeout."""
        with self._positions_changed:
            return self._positions_changed.wait_for(
                lambda: not _compute_lag(self._positions, end_offsets), timeout_seconds
            )

    def store_batch(
        self, batch: Batch, positions: Offsets, topic_id: str | None, generations: Generations
    ) -> None:
        """Commit rows and offsets in one transaction, so a restart neither skips nor repeats."""
        with self._database.write_transaction() as sql:
            batch.store(sql, generations)
            self._database.has_erased_text |= batch.has_erased_text
            offsets.save_offsets(sql, self.topic, positions, topic_id)
        self.outcomes.update(batch.outcomes)
        with self._positions_changed:
            self._positions = positions
            self._positions_changed.notify_all()
        if batch.unreadable:
            log.warning(
                "skipped %d unreadable messages; first: %s: %s",
                len(batch.unreadable),
                *batch.unreadable[0],
            )

    def run(self, cluster: Cluster, stop: threading.Event) -> None:
        """Ingest until `stop` is set. If the topic is deleted, wait for it and start over."""
        while not stop.is_set():
            self._stall_deadline.reset()
            self.lag, self._has_started = None, True
            if not cluster.has_topic(self.topic):
                self.is_caught_up = True
                stop.wait(1)
                continue
            watcher = None
            try:
                watcher = TopicWatcher(cluster, self.topic)
                self._consume_topic(cluster, stop)
            except ShutdownRequestedError:
                raise
            except BrokerError:
                if watcher and not watcher.was_deleted_or_recreated():
                    raise
                if not watcher and cluster.has_topic(self.topic):
                    cluster.get_topic_id(self.topic)  # Raises again unless a deletion caused it.
                log.warning("topic %s was deleted; waiting for it", self.topic)

    def _consume_topic(self, cluster: Cluster, stop: threading.Event) -> None:
        """Fetch and parse each batch while a second thread stores the batch before it."""
        with self._database.read_transaction() as sql:
            saved_offsets, topic_id = offsets.load_offsets(sql, self.topic)
        start_offsets = {
            partition: saved_offsets.get(partition, start)
            for partition, start in cluster.get_start_offsets(self.topic).items()
        }
        topic_ids = {self.topic: topic_id} if topic_id else {}
        tracker = GenerationTracker(self._database, cluster, self.topic)
        initial_end_offsets = cluster.get_end_offsets(self.topic)
        with (
            Reader(cluster, start_offsets, topic_ids=topic_ids) as reader,
            ThreadPoolExecutor(1) as executor,
        ):
            positions, topic_id, lag_check = dict(reader.positions), None, Interval(1)
            messages: list[Message] = []
            write: Future[None] | None = None
            while not stop.is_set():
                next_write = None
                if (reader.positions, reader.topic_ids[self.topic]) != (positions, topic_id):
                    if not (batch := self._parse_with_retry(messages, stop)):
                        break
                    generations = tracker.get_generations(batch.input_topics, positions)
                    positions, topic_id = dict(reader.positions), reader.topic_ids[self.topic]
                    generations[self.topic] = offsets.compute_generation(topic_id)
                    next_write = partial(self.store_batch, batch, positions, topic_id, generations)
                if write:
                    write.result()
                self._stall_deadline.reset()
                if not next_write or self._positions:
                    if lag_check.reset_if_due():
                        self.lag = _compute_lag(
                            self._positions, cluster.get_end_offsets(self.topic)
                        )
                    if self.lag == 0 or not _compute_lag(self._positions, initial_end_offsets):
                        self.is_caught_up = True
                write = next_write and executor.submit(next_write)
                messages = reader.poll(BATCH_SIZE, timeout=0.05 if write else 0.5)
            if write:
                write.result()

    def _parse_with_retry(self, messages: list[Message], stop: threading.Event) -> Batch | None:
        """Retry while the schema registry is unavailable. Return None if `stop` is set first."""
        has_logged = False
        while True:
            try:
                return self.parse_batch(messages)
            except RetriableError as error:
                if not has_logged:
                    log.warning("waiting: %s", error)
                has_logged = True
                self._stall_deadline.reset()
                if stop.wait(1):
                    return None


def create_ingesters(
    database: Database, settings: MonitorSettings, parser_settings: ParserSettings
) -> dict[str, TopicIngester]:
    """Return an ingester for each label topic and for the corrections topic, keyed by topic."""
    parsers = {
        topic: partial(
            LabelBatch,
            is_served=topic == settings.labels[0],
            public_statuses=settings.public_status,
        )
        for topic in settings.labels
    } | {settings.corrections: partial(CorrectionBatch, parser_settings=parser_settings)}
    return {
        topic: TopicIngester(database, topic, parse_batch) for topic, parse_batch in parsers.items()
    }


def create_card_ingesters(database: Database, label_topics: Sequence[str]) -> list[TopicIngester]:
    """Return an ingester for the model cards of each label topic. The first topic is served."""
    return [
        TopicIngester(
            database,
            get_model_card_topic(topic),
            partial(ModelCardBatch, label_topic=topic, is_served=topic == label_topics[0]),
        )
        for topic in label_topics
    ]


class GenerationTracker:
    """Detects that an input topic was recreated, because that resets its offsets."""

    def __init__(self, database: Database, cluster: Cluster, label_topic: str) -> None:
        self._database, self._cluster, self._label_topic = database, cluster, label_topic
        self._generations: dict[str, int | None] = {}
        self._existing_topics: set[str] = set()
        self._ambiguous_until: dict[str, Offsets] = {}
        self._retry_deadlines: dict[str, Deadline] = {}

    def get_generations(self, topics: set[str], positions: Offsets) -> dict[str, int | None]:
        """Return the generation of each input topic, for the labels from `positions` onwards."""
        return {topic: self._get_generation(topic, positions) for topic in topics}

    def _get_generation(self, topic: str, positions: Offsets) -> int | None:
        topic_id = self._query_topic_id(topic)
        generation = offsets.compute_generation(topic_id)
        if topic not in self._generations:
            with self._database.read_transaction() as sql:
                known = offsets.get_input_generation(sql, topic)
                # Rows from the final topic or from format 1 may precede the first label.
                self._generations[topic] = known or offsets.find_other_generation(
                    sql, topic, generation
                )
        known = self._generations[topic]
        if not topic_id or generation == known:
            return known or generation
        if known:
            # Labels that are already in the label topic may refer to either generation.
            if topic not in self._ambiguous_until:
                self._ambiguous_until[topic] = self._cluster.get_end_offsets(self._label_topic)
            if _compute_lag(positions, self._ambiguous_until[topic]):
                return None
            del self._ambiguous_until[topic]
        self._generations[topic] = generation
        with self._database.write_transaction() as sql:
            offsets.set_input_generation(sql, topic, generation)
        return generation

    def _query_topic_id(self, topic: str) -> str:
        """Return "" if `topic` is missing or the query fails. It normally takes one request."""
        deadline = self._retry_deadlines.get(topic)
        if deadline is None or deadline.is_expired:
            try:
                if topic in self._existing_topics or self._cluster.has_topic(topic):
                    topic_id = self._cluster.get_topic_id(topic)
                    self._existing_topics.add(topic)
                    return topic_id
            except ShutdownRequestedError:
                raise
            except BrokerError:
                if topic not in self._existing_topics:
                    self._retry_deadlines[topic] = Deadline(_RETRY_DELAY_SECONDS)
                self._existing_topics.discard(topic)
        return ""


def _compute_lag(positions: Offsets, end_offsets: Offsets) -> int:
    return sum(max(0, end - positions.get(partition, 0)) for partition, end in end_offsets.items())
