"""Fetches the article messages that label records refer to."""

from collections import OrderedDict, defaultdict
from collections.abc import Collection, Iterable
from typing import Self

from ...articles.stories import MessagePosition
from ...broker.cluster import Cluster
from ...broker.errors import BrokerError
from ...broker.messages import Message, Offsets
from ...broker.reader import Reader, fetch_messages
from ...broker.timing import Deadline

_MAX_CACHED_BYTES = 32 << 20
_MESSAGE_OVERHEAD_BYTES = 400
_MAX_OFFSET_GAP = 20_000
_POLL_TIMEOUT_SECONDS = 2


class ArticleCache:
    """Records arrive in roughly the order of their articles, so one reader follows each topic."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._readers: dict[str, Reader] = {}
        self._messages = OrderedDict[MessagePosition, Message]()
        self._byte_count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for reader in self._readers.values():
            reader.close()

    def fetch_messages(
        self, positions: Collection[MessagePosition], is_sequential: bool
    ) -> dict[MessagePosition, Message]:
        """Omit the positions that have expired. Only a sequential request moves the readers."""
        messages = {p: self._messages[p] for p in positions if p in self._messages}
        for topic in {position.topic for position in positions if position not in messages}:
            missing = {p for p in positions if p.topic == topic and p not in messages}
            try:
                if is_sequential:
                    messages |= self._read_ahead(topic, missing)
                for partition, offsets in _group_offsets(missing - messages.keys()).items():
                    fetched = fetch_messages(self._cluster, *partition, offsets)
                    messages |= {MessagePosition.from_message(m): m for m in fetched}
            except BrokerError:
                if self._cluster.has_topic(topic):
                    raise
                self._close_reader(topic)
        return messages

    def _read_ahead(
        self, topic: str, positions: set[MessagePosition]
    ) -> dict[MessagePosition, Message]:
        offsets, messages = _group_offsets(positions), {}
        reader = self._get_reader(topic, {key: min(values) for key, values in offsets.items()})
        last_offsets = {
            partition: last_offset
            for partition, values in offsets.items()
            if (last_offset := max(values)) < reader.positions.get(partition, 0) + _MAX_OFFSET_GAP
        }
        topic_ids, deadline = dict(reader.topic_ids), Deadline(_POLL_TIMEOUT_SECONDS)
        while not deadline.is_expired and any(
            reader.positions.get(partition, 0) <= last for partition, last in last_offsets.items()
        ):
            batch = reader.poll(timeout=0.1)
            if reader.topic_ids != topic_ids:
                topic_ids, self._byte_count = dict(reader.topic_ids), 0
                self._messages.clear()
            for message in batch:
                self._add_message(position := MessagePosition.from_message(message), message)
                if position in positions:
                    messages[position] = message
        return messages

    def _get_reader(self, topic: str, first_offsets: Offsets) -> Reader:
        """Return a reader that is not far before any of `first_offsets`."""
        reader = self._readers.get(topic)
        positions = reader.positions if reader else self._cluster.get_end_offsets(topic)
        jumps = {
            partition: offset
            for partition, offset in first_offsets.items()
            if partition in positions
            and (not reader or abs(offset - positions[partition]) > _MAX_OFFSET_GAP)
        }
        if not reader or jumps:
            self._close_reader(topic)
            reader = self._readers[topic] = Reader(self._cluster, positions | jumps)
        return reader

    def _close_reader(self, topic: str) -> None:
        if reader := self._readers.pop(topic, None):
            reader.close()

    def _add_message(self, position: MessagePosition, message: Message) -> None:
        if position not in self._messages:
            self._messages[position] = message
            self._byte_count += _get_size(message)
        while self._byte_count > _MAX_CACHED_BYTES:
            self._byte_count -= _get_size(self._messages.popitem(last=False)[1])


def _group_offsets(positions: Iterable[MessagePosition]) -> dict[tuple[str, int], list[int]]:
    offsets = defaultdict(list)
    for topic, partition, offset in positions:
        offsets[topic, partition].append(offset)
    return offsets


def _get_size(message: Message) -> int:
    return len(message.value or b"") + _MESSAGE_OVERHEAD_BYTES
