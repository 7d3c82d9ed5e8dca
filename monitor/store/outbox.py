"""The stories to publish to the final topic, and those to read back from it first."""

from collections.abc import Collection, Iterable

from .revisions import CURRENT
from .sql import Sql, get_metadata, insert_rows, set_metadata


def get_destination(sql: Sql) -> list[str] | None:
    """Return [name, id] of the final topic, or None if publishing is disabled."""
    return get_metadata(sql, "final")


def set_destination(sql: Sql, topic: list[str] | None) -> None:
    """Set the final topic's [name, id]. If it changed, enqueue every story that has a record."""
    if topic != get_destination(sql):
        set_metadata(sql, "final", topic)
        sql.execute("DELETE FROM outbox")
        sql.execute("DELETE FROM lookups")
        _enqueue_where(
            sql,
            """role != 'expired' OR coalesce(status, embargoed) IS NOT NULL
               OR story IN (SELECT story FROM corrections)""",
        )


def enqueue_stories_with_status(sql: Sql) -> None:
    """Enqueue the stories whose visibility depends on --public-status."""
    _enqueue_where(sql, "status IS NOT NULL")


def _enqueue_where(sql: Sql, condition: str) -> None:
    if get_destination(sql):
        sql.execute(
            f"""INSERT INTO outbox (story)
                SELECT story FROM labels WHERE state = {CURRENT} AND ({condition})"""
        )


def enqueue_stories(sql: Sql, stories: Collection[str], *, urgent: bool = False) -> None:
    if stories and get_destination(sql):
        first_seq, last_seq = sql.execute(
            """SELECT min(0, coalesce((SELECT min(seq) FROM outbox), 0)),
                      max(0, coalesce((SELECT max(seq) FROM outbox), 0))"""
        ).fetchone()
        start = first_seq - len(stories) if urgent else last_seq + 1
        insert_rows(sql, "outbox", list(enumerate(stories, start)))


def count_entries(sql: Sql) -> int:
    query = "SELECT (SELECT count(*) FROM outbox) + (SELECT count(*) FROM lookups)"
    return sql.execute(query).fetchone()[0]


def list_entries(sql: Sql, max_count: int = -1) -> dict[int, str]:
    """Map the first entries to their stories. Remove them after the brokers acknowledge."""
    return dict(sql.execute("SELECT seq, story FROM outbox ORDER BY seq LIMIT ?", (max_count,)))


def remove_entries(sql: Sql, entries: Collection[int]) -> None:
    sql.execute(
        "DELETE FROM outbox WHERE seq IN (SELECT value FROM json_each(?))", (f"{[*entries]}",)
    )


def add_lookups(sql: Sql, stories: Iterable[str]) -> None:
    if get_destination(sql):
        sql.executemany("INSERT OR IGNORE INTO lookups VALUES (?)", [(story,) for story in stories])


def list_lookups(sql: Sql) -> list[str]:
    return [story for (story,) in sql.execute("SELECT story FROM lookups")]


def remove_lookups(sql: Sql, stories: Iterable[str]) -> None:
    sql.executemany("DELETE FROM lookups WHERE story = ?", [(story,) for story in stories])
