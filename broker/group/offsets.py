"""A group member's assigned partitions and its progress in each."""

import logging
import math
from collections.abc import Collection
from itertools import compress, repeat
from operator import le

from ..messages import Messages, Offsets, Partition

log = logging.getLogger(__name__)


class OffsetTracker:
    """Tracks `processed_offsets`, which never pass a message whose output is unacknowledged.

    That dictionary is replaced, never mutated, because another thread reads it for the lag.
    """

    def __init__(self, end_offsets: Offsets | None) -> None:
        self.assigned_partitions: frozenset[Partition] = frozenset()
        self.processed_offsets: Offsets = {}
        self._committed_offsets: Offsets = {}
        self._end_offsets = end_offsets
        # The first offset that was polled but dropped for being at or past `end_offsets`.
        self._dropped_offsets: Offsets = {}
        self._pending_resets: Offsets = {}

    def assign(self, partitions: Collection[Partition]) -> None:
        self.assigned_partitions = self.assigned_partitions.union(partitions)
        if partitions:
            numbers = (str(number) for _, number in sorted(self.assigned_partitions))
            log.info("reading partitions %s", ", ".join(numbers))

    def revoke(self, partitions: Collection[Partition]) -> Offsets:
        """Return the offsets that were uncommitted, including those of `partitions`."""
        uncommitted = self.get_uncommitted_offsets()
        self.assigned_partitions = self.assigned_partitions.difference(partitions)
        self.processed_offsets = self._select_assigned(self.processed_offsets)
        self._committed_offsets = self._select_assigned(self._committed_offsets)
        self._dropped_offsets = self._select_assigned(self._dropped_offsets)
        self._pending_resets = self._select_assigned(self._pending_resets)
        return uncommitted

    def filter_messages(self, messages: Messages) -> Messages:
        """Return the unprocessed `messages` of assigned partitions that precede `end_offsets`.

        Around a rebalance, librdkafka may return duplicates and messages of revoked partitions.
        """
        if self._end_offsets is not None:
            ends = {number: end for (_, number), end in self._end_offsets.items()}
            if dropped := [
                (number, offset)
                for number, offset in zip(messages.partitions, messages.offsets, strict=True)
                if offset >= ends.get(number, 0)
            ]:
                topic = messages.topics[0]
                first_offsets = {(topic, number): offset for number, offset in reversed(dropped)}
                self._dropped_offsets = self._select_assigned(first_offsets) | self._dropped_offsets
                messages = Messages.from_rows(
                    m for m in messages if m.offset < ends.get(m.partition, 0)
                )
        processed = {p[1]: self.processed_offsets.get(p, 0) for p in self.assigned_partitions}
        starts = map(processed.get, messages.partitions, repeat(math.inf))
        is_new = [*map(le, starts, messages.offsets, strict=True)]
        return messages if all(is_new) else Messages.from_rows(compress(messages, is_new))

    def advance(self, offsets: Offsets) -> None:
        self.processed_offsets = self.processed_offsets | self._select_assigned(offsets)

    def record_commit(self, offsets: Offsets) -> None:
        self.advance(offsets)
        self._committed_offsets |= offsets

    def schedule_reset(self, offsets: Offsets) -> None:
        """Defer a reset: the poll that detects a gap may return messages from before the gap."""
        self._pending_resets |= offsets

    @property
    def has_pending_resets(self) -> bool:
        return bool(self._pending_resets)

    def apply_resets(self) -> None:
        self.advance(self._pending_resets)
        self._pending_resets = {}

    def sync_positions(self, positions: Offsets) -> None:
        """Advance past transaction markers, which yield no message. No batch may be pending."""
        reached, processed = positions | self._dropped_offsets, self.processed_offsets
        self.advance({p: offset for p, offset in reached.items() if offset > processed.get(p, -1)})

    def get_uncommitted_offsets(self) -> Offsets:
        return dict(self.processed_offsets.items() - self._committed_offsets.items())

    def _select_assigned(self, offsets: Offsets) -> Offsets:
        return {p: offset for p, offset in offsets.items() if p in self.assigned_partitions}
