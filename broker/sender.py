"""Send messages to a topic with bounded memory, and check every delivery."""

from bisect import bisect_left
from itertools import accumulate
from typing import Self

from .cluster import Cluster
from .errors import BrokerError, MessageTooLargeError
from .messages import Headers, Output, compute_message_size
from .pacing import TARGET_PUBLISH_SECONDS, BatchLimit
from .publisher import Publisher
from .timing import Stopwatch

_INITIAL_BATCH_BYTES = 256 << 10
_MAX_BATCH_BYTES = 4 << 20


class Sender:
    """Buffers messages until `flush` or until the adaptive batch size is reached.

    A full batch awaits its acknowledgement while the next one fills. While a broker is
    unavailable, it waits and resends the unacknowledged messages.
    """

    def __init__(self, cluster: Cluster, topic: str) -> None:
        self._cluster = cluster
        self._topic = topic
        self._publisher = Publisher(cluster, [topic])
        self._publisher.open()
        self._limit = BatchLimit(_INITIAL_BATCH_BYTES, _MAX_BATCH_BYTES, TARGET_PUBLISH_SECONDS)
        self._buffer: list[Output] = []
        self._sizes: list[int] = []
        self._buffered_bytes = 0
        # The start of the buffer that has been sent, but not acknowledged.
        self._sent_count = self._sent_bytes = 0
        self._send_stopwatch = Stopwatch()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type | None, *_: object) -> None:
        try:
            if exception_type is None:
                self.flush()
        finally:
            self.close()

    def close(self) -> None:
        """Close the producer without flushing the buffer."""
        self._publisher.close()
        self._sent_count = self._sent_bytes = 0

    def send(self, key: bytes | None, value: bytes | None, headers: Headers = ()) -> None:
        """Buffer a message. The sender remains usable after `MessageTooLargeError`."""
        message_size, limit = (
            compute_message_size(key, value, headers),
            self._publisher.size_limits[self._topic],
        )
        if message_size > limit:
            raise MessageTooLargeError(
                f"message size of {message_size:,} bytes exceeds the limit of topic {self._topic} "
                f"({limit:,})"
            )
        self._buffer.append((self._topic, key, value, headers))
        self._sizes.append(message_size)
        self._buffered_bytes += message_size
        while self._buffered_bytes - self._sent_bytes >= self._limit.value:
            self._cluster.retry_while_unavailable(self._publish_batch)

    def flush(self) -> None:
        """Return once the brokers have acknowledged every buffered message."""
        while self._buffer:
            self._cluster.retry_while_unavailable(self._publish_batch)

    def _publish_batch(self) -> None:
        """Remove the sent batch from the buffer once it is acknowledged, and send the next."""
        try:
            if self._sent_count:
                self._publisher.await_delivery()
                self._limit.adapt(self._sent_bytes, self._send_stopwatch.elapsed_seconds)
                del self._buffer[: self._sent_count], self._sizes[: self._sent_count]
                self._buffered_bytes -= self._sent_bytes
            count = bisect_left(list(accumulate(self._sizes)), self._limit.value) + 1
            batch = self._buffer[:count]
            self._sent_count, self._sent_bytes = len(batch), sum(self._sizes[:count])
            if batch:
                self._send_stopwatch.reset()
                self._publisher.send(batch)
        except BrokerError:
            self._limit.record_failure(self._sent_bytes)
            self._sent_count = self._sent_bytes = 0
            raise
