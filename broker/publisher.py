"""Write a batch, and check that every message is acknowledged."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from . import client
from .cluster import Cluster
from .errors import BrokerError, BrokerUnavailableError, MessageTooLargeError
from .messages import Output, compute_message_size
from .topic_watcher import TopicWatcher

_KAFKA_DEFAULT_SIZE_LIMIT = 1_048_588
_MIN_SIZE_LIMIT = 1024
_FLUSH_TIMEOUT_SECONDS = 2
# Long enough for the client's thread to start sending, and for a nearby broker to respond.
_SEND_TIMEOUT_SECONDS = 0.002


class Publisher:
    """Writes batches to `topics`, and replaces its producer after any error."""

    def __init__(
        self,
        cluster: Cluster,
        topics: Iterable[str],
        transactional_id: str | None = None,
        compress: bool = False,
    ) -> None:
        self._cluster = cluster
        self._transactional_id, self._compress = transactional_id, compress
        self._producer: client.Producer | None = None
        self._unacknowledged: Iterable[Output] | None = None
        self.size_limits = {
            topic: self._fetch_size_limit(topic) or client.MAX_REQUEST_BYTES for topic in topics
        }
        self.watchers = [TopicWatcher(cluster, topic, "") for topic in self.size_limits]

    def open(self) -> client.Producer:
        """Create a producer if there is none. That aborts a failed producer's open transaction."""

        def create_producer() -> client.Producer:
            for watcher in self.watchers:
                watcher.refresh()
            cluster = self._cluster
            return cluster.client.Producer(
                cluster.connection, self.size_limits, self._transactional_id, self._compress
            )

        self._producer = self._producer or self._cluster.retry_while_unavailable(create_producer)
        return self._producer

    def send(self, outputs: Iterable[Output]) -> bool:
        """Start to write `outputs`, and return whether they are already acknowledged.

        If not, the next call must be `await_delivery`, or else they may be discarded. After
        `BrokerUnavailableError` from either call, any subset may have been written.
        """
        producer, self._unacknowledged = self.open(), outputs
        with self._handle_errors(producer):
            producer.send(outputs)
            if producer.flush(_SEND_TIMEOUT_SECONDS):
                self._unacknowledged = None
        return self._unacknowledged is None

    def await_delivery(self) -> None:
        if self._unacknowledged is not None and (producer := self._producer):
            with self._handle_errors(producer):
                self._flush(producer)

    def transact(
        self, outputs: Iterable[Output], offsets: client.TransactionOffsets | None = None
    ) -> None:
        """Write `outputs` and commit `offsets` atomically.

        After `BrokerUnavailableError`, the transaction is either committed or aborted.
        """
        producer, self._unacknowledged = self.open(), outputs
        with self._handle_errors(producer):
            producer.begin_transaction()
            producer.send(outputs)
            self._flush(producer)
            producer.commit_transaction(offsets)

    def check_topics(self) -> bool:
        """Close the producer and return False if a topic was recreated. Raise if one was deleted.

        The clients retry a deleted topic indefinitely. For a recreated topic, they reuse the old
        topic's partitions and sequence numbers.
        """
        recreated = [watcher for watcher in self.watchers if watcher.was_recreated()]
        if recreated:
            self.close()
        return not recreated

    def close(self) -> None:
        if self._producer:
            self._producer.close()
        self._producer, self._unacknowledged = None, None

    @contextmanager
    def _handle_errors(self, producer: client.Producer) -> Iterator[None]:
        try:
            yield
        except BrokerError as error:
            outputs = self._unacknowledged or ()
            self.close()
            topic = producer.failed_topic
            is_too_large = isinstance(error, MessageTooLargeError)
            if is_too_large and topic and self._reduce_size_limit(topic, outputs):
                raise BrokerUnavailableError(str(error)) from error
            raise

    def _flush(self, producer: client.Producer) -> None:
        timeout_seconds = 2 * client.DELIVERY_TIMEOUT_SECONDS
        for _ in range(timeout_seconds // _FLUSH_TIMEOUT_SECONDS):
            if producer.flush(_FLUSH_TIMEOUT_SECONDS):
                self._unacknowledged = None
                return
            if not self.check_topics():
                raise BrokerUnavailableError("a topic was recreated while it was being written")
            self._cluster.raise_if_stopping("a batch is not yet acknowledged")
        raise BrokerUnavailableError(f"a batch was not acknowledged within {timeout_seconds} s")

    def _fetch_size_limit(self, topic: str) -> int | None:
        """Cap the limit, because a cluster that reports Kafka's default may accept less."""
        limit = self._cluster.get_size_limit(topic)
        if limit and limit <= _KAFKA_DEFAULT_SIZE_LIMIT:
            return min(limit, client.MAX_REQUEST_BYTES)
        return limit

    def _reduce_size_limit(self, topic: str, rejected: Iterable[Output]) -> bool:
        """Reload `max.message.bytes` for `topic`, and return whether the limit decreased.

        If it is unreadable, use 75% of the smaller of the current limit and the rejected size.
        """
        previous_limit = self.size_limits[topic]
        rejected_bytes = sum(
            compute_message_size(*output[1:]) for output in rejected if output[0] == topic
        )
        estimate = max(min(previous_limit, rejected_bytes) * 3 // 4, _MIN_SIZE_LIMIT)
        self.size_limits[topic] = self._fetch_size_limit(topic) or estimate
        return self.size_limits[topic] < previous_limit
