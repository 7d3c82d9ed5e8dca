"""Message types, header names and message sizes."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Self

import msgspec
from msgspec.structs import astuple

Headers = Sequence[tuple[str, bytes | None]]
Partition = tuple[str, int]
Offsets = dict[Partition, int]
Commits = dict[Partition, tuple[int, str]]
"""A group's committed offset and commit metadata for each partition."""
Output = tuple[str, bytes | None, bytes | None, Headers]
"""Topic, key, value and headers."""

LABEL_HEADER = "newsdesk.label"
"""A record's label, for routing."""
CORRELATION_ID_HEADER = "newsdesk.ticket"
"""On an article whose sender waits for the label, to learn whether it is correct."""
RESULT_HEADER = "newsdesk.result"
"""The response, if the article has a true label: `correct`, `wrong` or `unknown_label`."""
UNREAD_HEADER = "newsdesk.unread"
"""On the placeholder message for a batch that is too large to decompress: the cause."""

MAX_DECOMPRESSED_BYTES = 128 << 20
"""The maximum decompressed size of one record batch."""

# The maximum overhead of Kafka's record format, per single-message batch and per header.
_MESSAGE_OVERHEAD_BYTES = 100
_HEADER_OVERHEAD_BYTES = 10


class Message(msgspec.Struct, gc=False):
    topic: str
    partition: int
    offset: int
    timestamp: int
    """Milliseconds since the Unix epoch, or -1."""
    key: bytes | None
    value: bytes | None
    headers: Headers

    @property
    def position_text(self) -> str:
        return format_position(self.topic, self.partition, self.offset)


class Messages(msgspec.Struct):
    """One list for each field of `Message`. A `Message` is created only on request."""

    topics: list[str] = []
    partitions: list[int] = []
    offsets: list[int] = []
    timestamps: list[int] = []
    keys: list[bytes | None] = []
    values: list[bytes | None] = []
    headers: list[Headers] = []

    @classmethod
    def from_rows(cls, messages: Iterable[Message]) -> Self:
        return cls(*map(list, zip(*map(astuple, messages), strict=True)))

    def __len__(self) -> int:
        return len(self.offsets)

    def __iter__(self) -> Iterator[Message]:
        return map(Message, *astuple(self), strict=True)

    def __getitem__(self, index: int) -> Message:
        return Message(*[column[index] for column in astuple(self)])

    def get_slice(self, start: int, end: int) -> Self:
        if end - start == len(self.offsets):
            return self
        return type(self)(*[column[start:end] for column in astuple(self)])

    def select_rows(self, indices: Sequence[int]) -> Self:
        return type(self)(*[[column[index] for index in indices] for column in astuple(self)])


class Outputs(msgspec.Struct):
    """One list for each field of `Output`. Iteration reuses one tuple."""

    topics: list[str] = []
    keys: list[bytes | None] = []
    values: list[bytes | None] = []
    headers: list[Headers] = []

    @classmethod
    def from_rows(cls, outputs: Iterable[Output]) -> Self:
        return cls(*map(list, zip(*outputs, strict=True)))

    def __iter__(self) -> Iterator[Output]:
        return zip(self.topics, self.keys, self.values, self.headers, strict=True)

    def extend(self, other: Outputs) -> None:
        self.topics += other.topics
        self.keys += other.keys
        self.values += other.values
        self.headers += other.headers


def format_position(topic: str, partition: int, offset: int) -> str:
    return f"topic {topic}, partition {partition}, offset {offset}"


def compute_message_size(key: bytes | None, value: bytes | None, headers: Headers) -> int:
    """Return an upper bound on the size that counts towards `max.message.bytes`."""
    total = _MESSAGE_OVERHEAD_BYTES + len(key or b"") + len(value or b"")
    for name, header_value in headers:
        total += _HEADER_OVERHEAD_BYTES + len(name.encode()) + len(header_value or b"")
    return total


def build_unread_headers(first_offset: int, last_offset: int) -> Headers:
    """Return the headers of the placeholder message at an oversized batch's `last_offset`."""
    cause = (
        f"offsets {first_offset} to {last_offset} are one compressed batch, too large to decompress"
    )
    return [(UNREAD_HEADER, f"{cause} (the limit is {MAX_DECOMPRESSED_BYTES >> 20} MiB)".encode())]


def get_next_offsets(messages: Iterable[Message]) -> Offsets:
    """Return, for each partition, the offset that follows its last message in `messages`."""
    return {(message.topic, message.partition): message.offset + 1 for message in messages}


def count_offsets(start_offsets: Offsets, end_offsets: Offsets) -> int:
    """Return the number of offsets from `start_offsets` to `end_offsets`, over all partitions."""
    return sum(end_offsets.values()) - sum(start_offsets.values())
