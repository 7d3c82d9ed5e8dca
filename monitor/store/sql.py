"""Shared by the store's modules: the connection type, timestamps, SQL fragments and metadata."""

import sqlite3
import time
from collections.abc import Iterator, Sequence, Sized
from itertools import chain
from pathlib import Path
from typing import Any

import orjson

HOUR_MS = 3_600_000
QUARTER_HOUR_MS = HOUR_MS // 4
DAY_MS = 24 * HOUR_MS
TRAFFIC_TYPES = ("live", "replay")
FIRST_FACET = ""
"""The key of the first facet, whatever its name."""

_MAX_CHUNK_SIZE = 1024

Sql = sqlite3.Connection


def get_time_ms() -> int:
    """Return the Unix time in milliseconds, the unit of Kafka and of the database."""
    return time.time_ns() // 1_000_000


def to_json(value: object) -> str:
    return orjson.dumps(value).decode()


def build_in_clause(values: Sized) -> str:
    """Return `IN (?, ...)` for up to 32,766 values. `json_each` would truncate ids at a NUL."""
    return f"IN ({', '.join('?' * len(values))})"


def split_into_chunks[T](items: Sequence[T]) -> Iterator[Sequence[T]]:
    """Yield chunks whose sizes are powers of two, so that their statements are compiled once."""
    start = 0
    while remaining_count := len(items) - start:
        size = min(_MAX_CHUNK_SIZE, 1 << (remaining_count.bit_length() - 1))
        yield items[start : start + size]
        start += size


def insert_rows(sql: Sql, table: str, rows: Sequence[tuple[Any, ...]]) -> None:
    """Insert `rows` with few statements, and bind a column once if all rows have the same value.

    Binding a value costs more than storing it, and most columns of a batch are constant.
    """
    for chunk in split_into_chunks(rows):
        cells, width = [*chain.from_iterable(chunk)], len(chunk[0])
        expressions, constants, variable_columns = [], [], []
        for column in (cells[index::width] for index in range(width)):
            first = column[0]
            if variable_columns and first == column[-1] and column.count(first) == len(column):
                constants.append(first)
                expressions.append("?")
            else:
                variable_columns.append(column)
                expressions.append(f"column{len(variable_columns)}")
        variables = [None] * (len(variable_columns) * len(chunk))
        for index, column in enumerate(variable_columns):
            variables[index :: len(variable_columns)] = column
        values = ", ".join([f"({', '.join('?' * len(variable_columns))})"] * len(chunk))
        # FAIL needs no statement journal. The caller rolls the transaction back on an error.
        sql.execute(
            f"INSERT OR FAIL INTO {table} SELECT {', '.join(expressions)} FROM (VALUES {values})",
            constants + variables,
        )


def get_metadata(sql: Sql, name: str) -> Any:
    row = sql.execute("SELECT value FROM metadata WHERE name = ?", (name,)).fetchone()
    return row and orjson.loads(row[0])


def set_metadata(sql: Sql, name: str, value: object) -> None:
    sql.execute("INSERT OR REPLACE INTO metadata VALUES (?, ?)", (name, to_json(value)))


def get_public_statuses(sql: Sql) -> list[str]:
    """Return the monitor's --public-status values."""
    return get_metadata(sql, "public") or []


def create_tables(sql: Sql) -> None:
    """Run schema.sql statement by statement: `executescript` would commit the open transaction."""
    for statement in Path(__file__).with_name("schema.sql").read_text().split(";\n"):
        sql.execute(statement)
