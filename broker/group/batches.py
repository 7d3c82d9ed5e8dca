"""Publish the outputs of polled batches, with at most one batch unacknowledged."""

from collections.abc import Callable, Iterable

from ..client import TransactionOffsets
from ..messages import Messages, Offsets, Output
from ..pacing import TARGET_PUBLISH_SECONDS, BatchLimit
from ..publisher import Publisher
from ..timing import Stopwatch

MAX_BATCH_MESSAGES = 5_000
_INITIAL_BATCH_BYTES = 256 << 10
_MAX_BATCH_BYTES = 16 << 20


class Batch:
    """The offsets and size of `messages`, which are of one topic. It does not retain them."""

    def __init__(self, messages: Messages, byte_count: int) -> None:
        topic, numbers, offsets = messages.topics[0], messages.partitions, messages.offsets
        first = dict(zip(reversed(numbers), reversed(offsets), strict=True))
        last = dict(zip(numbers, offsets, strict=True))
        self.start_offsets: Offsets = {(topic, number): first[number] for number in first}
        self.next_offsets: Offsets = {(topic, number): last[number] + 1 for number in last}
        self.message_count, self.byte_count = len(messages), byte_count
        self.stopwatch = Stopwatch()
        """Measures the time since the batch's outputs were sent."""
        self.on_delivery: Iterable[Callable[[], None]] = ()


class BatchPublisher:
    """Calls `advance` with the next offsets of each batch that is delivered.

    The limits adapt so that a delivery takes at most `TARGET_PUBLISH_SECONDS`.
    """

    def __init__(self, publisher: Publisher, advance: Callable[[Offsets], None]) -> None:
        self._publisher, self._advance = publisher, advance
        self.pending: Batch | None = None
        self.count_limit = BatchLimit(
            MAX_BATCH_MESSAGES, MAX_BATCH_MESSAGES, TARGET_PUBLISH_SECONDS
        )
        self.byte_limit = BatchLimit(_INITIAL_BATCH_BYTES, _MAX_BATCH_BYTES, TARGET_PUBLISH_SECONDS)

    def send(self, batch: Batch, outputs: Iterable[Output]) -> None:
        """Unless it is acknowledged at once, `batch` stays pending until `complete_delivery`."""
        batch.stopwatch.reset()
        if self._publisher.send(outputs):
            self.record_delivery(batch)
        else:
            self.pending = batch

    def transact(self, batch: Batch, outputs: Iterable[Output], commit: TransactionOffsets) -> None:
        batch.stopwatch.reset()
        self._publisher.transact(outputs, commit)
        self.record_delivery(batch)

    def complete_delivery(self) -> None:
        """Wait for the pending batch, if any. After an error, the caller must read it again."""
        batch, self.pending = self.pending, None
        if batch:
            self._publisher.await_delivery()
            self.record_delivery(batch)

    def discard_pending(self) -> None:
        if self.pending:
            self._publisher.close()
        self.pending = None

    def record_delivery(self, batch: Batch) -> None:
        self._advance(batch.next_offsets)
        self.count_limit.adapt(batch.message_count, batch.stopwatch.elapsed_seconds)
        self.byte_limit.adapt(batch.byte_count, batch.stopwatch.elapsed_seconds)
        for callback in batch.on_delivery:
            callback()

    def record_failure(self, batch: Batch) -> None:
        self.count_limit.record_failure(batch.message_count)
        self.byte_limit.record_failure(batch.byte_count)
