"""Synchronous Kafka requests, which time out if the cluster is unavailable."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from ..articles.errors import ArticleError, RetriableError
from ..articles.messages import Parser
from ..articles.records import Article
from ..articles.settings import ParserSettings
from ..articles.stories import MessagePosition
from ..broker.cluster import Cluster
from ..broker.connection import Connection
from ..broker.errors import BrokerError, BrokerUnavailableError, ShutdownRequestedError
from ..broker.messages import Offsets, Partition
from ..broker.reader import fetch_messages
from ..broker.sender import Sender
from ..broker.timing import Deadline
from .corrections import Correction

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 10

RevisionKey = tuple[str, str]
"""(story id, revision)."""


class KafkaRequests:
    """Runs one request at a time. Every request may raise BrokerError."""

    def __init__(
        self,
        connection: Connection,
        parser_settings: ParserSettings,
        corrections_topic: str,
        stop: threading.Event,
    ) -> None:
        self._parser, self._topic = Parser(parser_settings), corrections_topic
        self._lock = threading.Lock()
        self._deadline = Deadline(0)
        self._cluster = Cluster(connection, lambda: stop.is_set() or self._deadline.is_expired)
        self._sender: Sender | None = None

    def publish_correction(self, correction: Correction) -> None:
        """Send `correction` and wait for the brokers' acknowledgement."""
        self._publish_message(*correction.to_message())

    def retract_corrections(self, story: str) -> None:
        """Take back every correction of `story`, in all facets."""
        self._publish_message(story.encode(), None)

    def _publish_message(self, key: bytes, value: bytes | None) -> None:
        with self._limit_request():
            self._sender = self._sender or Sender(self._cluster, self._topic)
            try:
                self._sender.send(key, value)
                self._sender.flush()
            except BrokerError:
                self._close_sender()  # Otherwise it would resend this message with the next one.
                raise

    def get_correction_end_offsets(self) -> Offsets:
        with self._limit_request():
            return self._cluster.get_end_offsets(self._topic)

    def fetch_articles(self, keys: Iterable[RevisionKey]) -> Iterator[tuple[RevisionKey, Article]]:
        return fetch_articles(self._cluster, self._parser, keys, self._limit_request)

    def close(self) -> None:
        with self._lock, self._cluster:
            self._close_sender()

    def _close_sender(self) -> None:
        if self._sender:
            self._sender.close()
        self._sender = None

    @contextmanager
    def _limit_request(self) -> Iterator[None]:
        with self._lock:
            self._deadline = Deadline(TIMEOUT_SECONDS)
            try:
                yield
            except ShutdownRequestedError as error:
                raise BrokerUnavailableError(
                    f"Kafka request timed out after {TIMEOUT_SECONDS} s"
                ) from error


def fetch_articles(
    cluster: Cluster,
    parser: Parser,
    keys: Iterable[RevisionKey],
    limit_request: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> Iterator[tuple[RevisionKey, Article]]:
    """Yield (key, article) for each of `keys` whose message is still in its topic."""
    requested: dict[Partition, dict[int, list[RevisionKey]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for key in keys:
        if position := MessagePosition.parse(key[1]):
            requested[position.topic, position.partition][position.offset].append(key)
    last_error = None
    for partition, keys_by_offset in requested.items():
        try:
            with limit_request():
                yield from _fetch_from_partition(cluster, parser, partition, keys_by_offset)
        except BrokerUnavailableError:
            raise
        except BrokerError as error:
            last_error = error  # An unauthorized topic must not block the other topics.
    if last_error:
        raise last_error


def _fetch_from_partition(
    cluster: Cluster, parser: Parser, partition: Partition, keys: dict[int, list[RevisionKey]]
) -> Iterator[tuple[RevisionKey, Article]]:
    for message in fetch_messages(cluster, *partition, keys):
        try:
            article = parser.parse_message(message)
        except ArticleError as error:
            log.warning("%s: %s", message.position_text, error)
            continue
        except RetriableError as error:
            raise BrokerUnavailableError(str(error)) from error
        # Compare ids, because a recreated topic has different articles at the same offsets.
        yield from ((key, article) for key in keys[message.offset] if key[0] == article.id)
