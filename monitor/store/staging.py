"""Compact a topic into a temporary file, which may be larger than the available memory."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import product

import msgspec

from ...broker.messages import Message

_decoder = msgspec.msgpack.Decoder(Message)


def compact_messages(messages: Iterable[Message], batch_size: int) -> Iterator[list[Message]]:
    """Yield the last message of each key in batches, with the tombstones after the values.

    A key is in two partitions after the topic has grown. Timestamps decide between those.
    A message that is older than its predecessor may be a delayed write of a killed process, so it
    does not replace the key's last other message, and is yielded after all of those.
    """
    with closing(sqlite3.connect("")) as sql:
        sql.execute(
            """CREATE TABLE latest (
                   key, partition, timestamp, deleted, message, delayed, PRIMARY KEY (key, delayed)
               )"""
        )
        sql.executemany(
            """INSERT INTO latest VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE
               SET partition = ?2, timestamp = ?3, deleted = ?4, message = ?5
               WHERE partition = ?2 OR (timestamp, deleted) <= (?3, ?4)""",
            _iter_rows(messages),
        )
        for flags in product((False, True), repeat=2):
            rows = sql.execute(
                "SELECT message FROM latest WHERE delayed = ? AND deleted = ?", flags
            )
            while batch := rows.fetchmany(batch_size):
                yield [_decoder.decode(message) for (message,) in batch]


def _iter_rows(messages: Iterable[Message]) -> Iterator[tuple[object, ...]]:
    max_timestamps: dict[int, int] = {}
    for m in messages:
        max_timestamps[m.partition] = max(m.timestamp, max_timestamps.get(m.partition, -1))
        if m.key:
            content = msgspec.msgpack.encode(m)
            is_delayed = m.timestamp < max_timestamps[m.partition]
            yield m.key, m.partition, m.timestamp, m.value is None, content, is_delayed
