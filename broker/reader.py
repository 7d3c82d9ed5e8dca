"""Read topics from given offsets, without a consumer group."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Self

from . import client
from .cluster import Cluster
from .errors import BrokerError, BrokerUnavailableError
from .messages import Message, Offsets, Partition, get_next_offsets
from .timing import Interval
from .topic_watcher import TopicWatcher

log = logging.getLogger(__name__)

_FETCH_BYTES = 4 << 20
_MAX_POLL_BYTES = 16 << 20
_METADATA_INTERVAL_SECONDS = 2
# Reading through a gap of up to this many offsets is faster than opening a new reader.
_MAX_OFFSET_GAP = 2000


class Reader:
    """Reads every partition of the topics in `start_offsets`.

    A partition that `start_offsets` omits is read from its beginning, or not at all with
    `fixed_partitions`. To resume later, store `positions` and `topic_ids` together and pass both
    to a new reader. A recreated topic is read from its beginning.
    """

    def __init__(
        self,
        cluster: Cluster,
        start_offsets: Offsets,
        *,
        topic_ids: Mapping[str, str] | None = None,
        fixed_partitions: bool = False,
    ) -> None:
        self._cluster = cluster
        self._fixed_partitions = fixed_partitions
        self._consumer: client.Consumer | None = None
        self._metadata_interval = Interval(_METADATA_INTERVAL_SECONDS)
        self.positions = dict(start_offsets)
        self.topic_ids = dict(topic_ids or {})
        self._topics = {topic for topic, _ in start_offsets}
        self._restart_recreated_topics(self._topics)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._consumer:
            self._consumer.close()
        self._consumer = None

    def poll(self, limit: int = 10_000, timeout: float = 0.5) -> list[Message]:
        """Return up to `limit` messages as soon as there is one, or none after `timeout`."""
        if self._metadata_interval.is_due:
            self._restart_recreated_topics(self._topics)
            self._add_new_partitions()
            self._metadata_interval.reset()
        previous_positions = dict(self.positions)
        messages = self._cluster.retry_while_unavailable(lambda: self._poll_once(limit, timeout))
        # The clients reuse their offsets for a recreated topic, so check each topic that advanced.
        advanced = {topic for (topic, _), _ in self.positions.items() - previous_positions.items()}
        if restarted := self._restart_recreated_topics(advanced):
            return [message for message in messages if message.topic not in restarted]
        return messages

    def read_until(self, end_offsets: Offsets) -> Iterator[Message]:
        """Yield the messages before `end_offsets`. `positions` may advance past them."""
        topic_ids = dict(self.topic_ids)
        while any(self.positions.get(partition, 0) < end for partition, end in end_offsets.items()):
            messages = self.poll(timeout=0.1)
            if changed := self.topic_ids.items() - topic_ids.items():
                raise BrokerError(f"topic {min(changed)[0]} was recreated while it was being read")
            for message in messages:
                if message.offset < end_offsets.get((message.topic, message.partition), 0):
                    yield message

    def _poll_once(self, limit: int, timeout: float) -> list[Message]:
        cluster = self._cluster
        if not self._consumer:
            self._consumer = cluster.client.Consumer(
                cluster.connection, None, _FETCH_BYTES, self._resolve_offsets
            )
            self._consumer.assign(self.positions)
        try:
            messages = [*self._consumer.poll(limit, _MAX_POLL_BYTES, timeout)]
            # Transaction markers occupy offsets, so positions can advance without a message.
            self.positions |= get_next_offsets(messages) or self._consumer.get_positions()
        except BrokerUnavailableError:
            self.close()
            raise
        return messages

    def _resolve_offsets(self, invalid_offsets: Mapping[Partition, int | None]) -> Offsets:
        positions = {partition: self.positions[partition] for partition in invalid_offsets}
        offsets = self._cluster.reset_out_of_range_offsets(positions)
        self.positions |= offsets
        return offsets

    def _restart_recreated_topics(self, topics: Iterable[str]) -> set[str]:
        """Move to the beginning of those `topics` that were recreated, and return them."""
        restarted = set()
        for topic in topics:
            watcher = TopicWatcher(self._cluster, topic, self.topic_ids.get(topic) or "")
            if watcher.refresh():
                log.warning("topic %s was recreated; reading it from its beginning", topic)
                other_positions = {
                    partition: offset
                    for partition, offset in self.positions.items()
                    if partition[0] != topic
                }
                self.positions = other_positions | self._cluster.get_start_offsets(topic)
                self.close()
                restarted.add(topic)
            # Updated last, so that an error cannot pair the new id with the old positions.
            self.topic_ids[topic] = watcher.topic_id
        return restarted

    def _add_new_partitions(self) -> None:
        for topic in self._topics:
            new_partitions = set(self._cluster.list_partitions(topic)) - self.positions.keys()
            if new_partitions and not self._fixed_partitions:
                self.positions = self._cluster.get_start_offsets(topic) | self.positions
                self.close()


def fetch_messages(
    cluster: Cluster, topic: str, partition: int, offsets: Iterable[int]
) -> Iterator[Message]:
    """Yield the messages at `offsets` in offset order, skipping offsets that have no message."""
    if not cluster.has_topic(topic):
        return
    topic_partition = (topic, partition)
    start_offset = cluster.get_start_offsets(topic).get(topic_partition, 0)
    end_offset = cluster.get_end_offsets(topic).get(topic_partition, 0)
    requested = {offset for offset in offsets if start_offset <= offset < end_offset}
    pending = sorted(requested, reverse=True)
    while pending:
        first_offset = last_offset = pending.pop()
        while pending and pending[-1] - last_offset <= _MAX_OFFSET_GAP:
            last_offset = pending.pop()
        with Reader(cluster, {topic_partition: first_offset}, fixed_partitions=True) as reader:
            messages = reader.read_until({topic_partition: last_offset + 1})
            yield from (message for message in messages if message.offset in requested)
