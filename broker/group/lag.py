"""Consumer lag, read from a thread other than the consumer's."""

import threading
from contextlib import suppress

from ..cluster import Cluster
from ..errors import BrokerError
from ..messages import Offsets
from .consumer import GroupConsumer


class LagReader:
    def __init__(self, consumer: GroupConsumer) -> None:
        self._consumer = consumer
        # A separate connection that never retries.
        self._cluster = Cluster(consumer.cluster.connection, should_stop=lambda: True)
        self._query_lock = threading.Lock()
        self._end_offsets: Offsets = {}

    def read(self) -> Offsets:
        """Return each assigned partition's lag. During an outage, use the last end offsets."""
        consumer = self._consumer
        if (
            consumer.tracker.processed_offsets
            and not consumer.cluster.is_unavailable
            and self._query_lock.acquire(blocking=False)
        ):
            try:
                with suppress(BrokerError):
                    self._end_offsets = self._cluster.get_end_offsets(consumer.topic)
            finally:
                self._query_lock.release()
        end_offsets = self._end_offsets
        return {
            partition: max(0, end_offsets[partition] - offset)
            for partition, offset in sorted(consumer.tracker.processed_offsets.items())
            if partition in end_offsets
        }
