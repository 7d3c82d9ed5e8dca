"""Reads the final topic in order and, during a backlog, its newest decisions ahead of that."""

from typing import Self

import msgspec

from ...broker.cluster import Cluster
from ...broker.messages import Message, Offsets
from ...broker.reader import Reader
from ...broker.timing import Deadline, Interval

BATCH_SIZE = 2_000
_BACKLOG_SIZE = 2 * BATCH_SIZE
_MAX_LOOK_BACK = 100_000
"""How far before the end of the topic the search for decisions starts."""
_LOOK_AHEAD_SECONDS = 0.3
_LAG_INTERVAL_SECONDS = 0.5


class Progress(msgspec.Struct):
    topic: str = ""
    topic_id: str = ""
    offsets: dict[int, int] = {}


class FinalTopicReader:
    def __init__(self, cluster: Cluster, topic: str, progress: Progress) -> None:
        self._cluster, self._topic = cluster, topic
        saved = progress if progress.topic == topic else Progress()
        offsets = {
            partition: saved.offsets.get(partition[1], start)
            for partition, start in cluster.get_start_offsets(topic).items()
        }
        self._reader = Reader(cluster, offsets, topic_ids={topic: saved.topic_id})
        self._head_reader: Reader | None = None
        self._early_messages: dict[bytes | None, Message] = {}
        """By key, the latest message that `poll_ahead` has returned and `poll` has not reached."""
        self._end_offsets: Offsets = {}
        self._lag_interval = Interval(_LAG_INTERVAL_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.close()
        self._close_head_reader()

    @property
    def progress(self) -> Progress:
        offsets = {partition: offset for (_, partition), offset in self._reader.positions.items()}
        return Progress(self._topic, self._reader.topic_ids[self._topic], offsets)

    @property
    def lag(self) -> int:
        positions = self._reader.positions
        return sum(max(end - positions.get(key, 0), 0) for key, end in self._end_offsets.items())

    def poll(self, timeout_seconds: float) -> list[Message]:
        """A message that is older than one from `poll_ahead` is followed by that one again."""
        messages = []
        for message in self._reader.poll(BATCH_SIZE, timeout_seconds):
            messages.append(message)
            if early := self._early_messages.get(message.key):
                if early.partition == message.partition and early.offset <= message.offset:
                    del self._early_messages[message.key]
                else:
                    messages.append(early)
        if self._lag_interval.reset_if_due():
            self._end_offsets = self._cluster.get_end_offsets(self._topic)
        return messages

    def poll_ahead(self) -> list[Message]:
        """Return editors' decisions beyond a backlog, and later messages of their stories."""
        if not self.lag:
            self._close_head_reader()
        elif self.lag > _BACKLOG_SIZE and not self._head_reader:
            look_back = _MAX_LOOK_BACK // len(self._end_offsets)
            offsets = {
                partition: max(self._reader.positions.get(partition, 0), end - look_back)
                for partition, end in self._end_offsets.items()
            }
            self._head_reader = Reader(self._cluster, offsets)
        messages, deadline = [], Deadline(_LOOK_AHEAD_SECONDS)
        while self._head_reader and not deadline.is_expired:
            if not (batch := self._head_reader.poll(timeout=0.02)):
                break
            for message in batch:
                if b'"editor"' in (message.value or b"") or message.key in self._early_messages:
                    position = self._reader.positions.get((message.topic, message.partition), 0)
                    if message.offset >= position:
                        messages.append(message)
                        self._early_messages[message.key] = message
        return messages

    def _close_head_reader(self) -> None:
        if self._head_reader:
            self._head_reader.close()
        self._head_reader = None
        if not self.lag and self._early_messages:
            positions = self._reader.positions
            self._early_messages = {
                key: message
                for key, message in self._early_messages.items()
                if message.offset >= positions.get((message.topic, message.partition), 0)
            }
