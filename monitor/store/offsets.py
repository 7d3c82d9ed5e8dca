"""How far each topic was read, and which generation of each input topic the labels refer to."""

import zlib

from ...broker.messages import Offsets
from .sql import Sql, get_metadata, set_metadata


def load_offsets(sql: Sql, topic: str) -> tuple[Offsets, str | None]:
    """Return the next offset of each partition, and the id of the topic that they are valid for."""
    rows = sql.execute(
        "SELECT partition, next_offset, topic_id FROM offsets WHERE topic = ?", (topic,)
    ).fetchall()
    topic_id = rows[0][2] if rows else None
    return {(topic, partition): offset for partition, offset, _ in rows}, topic_id


def save_offsets(sql: Sql, topic: str, offsets: Offsets, topic_id: str | None) -> None:
    sql.execute("DELETE FROM offsets WHERE topic = ?", (topic,))
    sql.executemany(
        "INSERT INTO offsets VALUES (?, ?, ?, ?)",
        [(*partition, offset, topic_id) for partition, offset in offsets.items()],
    )


def compute_generation(topic_id: str | None) -> int:
    """Return the number that identifies one lifetime of a topic, also in another database.

    It is 0 if the topic's id is unknown.
    """
    return zlib.crc32((topic_id or "").encode())


def get_input_generation(sql: Sql, topic: str) -> int | None:
    return get_metadata(sql, f"generation {topic}")


def set_input_generation(sql: Sql, topic: str, generation: int) -> None:
    """Rows that were stored while the id of `topic` was unknown take the first known one."""
    if not get_input_generation(sql, topic):
        replace_generation(sql, topic, compute_generation(None), generation)
    set_metadata(sql, f"generation {topic}", generation)


def replace_generation(sql: Sql, topic: str, old: int, new: int) -> None:
    sql.execute(
        "UPDATE labels SET generation = ? WHERE generation = ? AND instr(revision, ?) = 1",
        (new, old, f"{topic}:"),
    )


def find_other_generation(sql: Sql, topic: str, generation: int) -> int | None:
    """Return a generation of `topic`, other than `generation`, that a stored label refers to."""
    row = sql.execute(
        """SELECT generation FROM labels
           WHERE generation NOT IN (0, ?) AND instr(revision, ?) = 1 LIMIT 1""",
        (generation, f"{topic}:"),
    ).fetchone()
    return row and row[0]
