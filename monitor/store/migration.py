"""Migrate formats 1 and 2 in the caller's transaction, by copying their rows into new tables.

Corrections stay in force, except that those of a story without a label are held.
"""

import logging
from collections.abc import Iterator
from typing import Any

import orjson

from ...articles.stories import MessagePosition
from . import models, offsets, revisions
from .label_writer import ALL_STORIES, LabelWriter
from .revisions import LabelRow
from .sql import Sql, create_tables, get_metadata, get_time_ms

log = logging.getLogger(__name__)

_BATCH_SIZE = 10_000
_OLD_TABLES = {
    "cards", "classes", "comparisons", "corrections", "labels", "latencies", "models", "notes",
    "offsets", "outbox", "queued", "texts", "throughput", "unreadable", "verdicts", "volumes",
}  # fmt: skip


def migrate_database(sql: Sql, version: int) -> None:
    log.info("migrating the database from format %d", version)
    objects = sql.execute("SELECT type, name FROM sqlite_schema WHERE name NOT GLOB 'sqlite_*'")
    tables = []
    for kind, name in objects.fetchall():
        if kind == "index":
            sql.execute(f'DROP INDEX "{name}"')
        elif name in _OLD_TABLES:
            sql.execute(f"ALTER TABLE {name} RENAME TO old_{name}")
            tables.append(name)
    create_tables(sql)
    (_copy_format_1 if version == 1 else _copy_format_2)(sql)
    for statement in (
        "INSERT INTO classes SELECT '', label, name FROM old_classes",
        "INSERT INTO queued SELECT * FROM old_queued",
        """UPDATE corrections SET held = 'story' WHERE story NOT IN (
               SELECT story FROM labels WHERE role != 'candidate')""",
        # The page specifies a revision, and it asked before it created a label.
        """INSERT OR IGNORE INTO approved_labels
           SELECT '', value FROM corrections, json_each(labels)
           WHERE revision IS NOT NULL AND value NOT IN (SELECT label FROM classes)""",
        *(f"DROP TABLE old_{name}" for name in tables),
    ):
        sql.execute(statement)


def read_public_statuses(sql: Sql, version: int) -> list[str]:
    """Return the --public-status values that a file in an older format has stored."""
    query = "SELECT value FROM notes WHERE name = 'public'"
    return orjson.loads(sql.execute(query).fetchone()[0]) if version == 2 else []


def _copy_format_2(sql: Sql) -> None:
    for table in ("offsets", "unreadable", "texts", "outbox", "throughput", "latencies"):
        sql.execute(f"INSERT INTO {table} SELECT * FROM old_{table}")
    for statement in (
        "INSERT INTO metadata SELECT * FROM old_notes",
        """INSERT INTO labels SELECT seq, story, key, topic,
               iif(role != 'marker', role,
                   iif(coalesce(status, embargoed) IS NULL, 'tombstone', 'expired')),
               traffic, at, take, generation, live, state, model, label, labels, confidence,
               typicality, NULL, NULL, version, status, embargoed, title, record, NULL, NULL, NULL
           FROM old_labels""",
        "INSERT INTO models SELECT model, topic, traffic, '', first_at, last_at FROM old_models",
        """INSERT INTO corrections SELECT seq, story, '', at, labels, model, audit, take, editor,
               partition, NULL, judged FROM old_corrections""",
        "INSERT INTO volumes SELECT traffic, '', hour * 4, label, stories FROM old_volumes",
        f"""INSERT OR REPLACE INTO volumes SELECT traffic, '', hour * 4, '{ALL_STORIES}',
                sum(stories) FROM old_volumes GROUP BY traffic, hour""",
    ):
        sql.execute(statement)
    served_topics = {*sql.execute("SELECT DISTINCT topic FROM labels WHERE role = 'served'")}
    for topic, *columns in sql.execute("SELECT topic, at, card FROM old_cards ORDER BY seq"):
        models.add_card(sql, topic, (topic,) in served_topics, *columns)
    # Format 2 numbered the generations of a topic consecutively.
    for topic, (topic_id, number) in (get_metadata(sql, "inputs") or {}).items():
        sql.execute(
            "UPDATE labels SET generation = NULL WHERE generation != ? AND instr(revision, ?) = 1",
            (number, f"{topic}:"),
        )
        offsets.replace_generation(sql, topic, number, offsets.compute_generation(None))
        offsets.set_input_generation(sql, topic, offsets.compute_generation(topic_id))
    sql.execute("DELETE FROM metadata WHERE name = 'inputs'")


def _copy_format_1(sql: Sql) -> None:
    _copy_format_1_labels(sql)
    for statement in (
        "INSERT INTO offsets SELECT *, NULL FROM old_offsets",
        f"""INSERT INTO corrections (seq, story, facet, timestamp_ms, labels, model, audit)
            SELECT seq, story, '', min(at, {get_time_ms()}), labels, model, audit
            FROM old_corrections""",
        """INSERT INTO models SELECT model, topic, traffic, '', min(timestamp_ms), max(timestamp_ms)
           FROM labels WHERE model != '' GROUP BY 1, 2, 3""",
        # Keep the first timestamp even if those labels expired: it bounds the training data.
        """UPDATE models SET first_seen_ms = min(first_seen_ms, coalesce(
               (SELECT min(first_at) FROM old_models WHERE model = models.model),
               first_seen_ms))""",
    ):
        sql.execute(statement)
    _copy_format_1_texts(sql)


def _copy_format_1_labels(sql: Sql) -> None:
    """Format 1 stored no traffic type for candidates: use replay if the story was never live."""
    sql.execute("CREATE INDEX old_labels_by_story ON old_labels (story)")
    old_rows = sql.execute(
        """SELECT seq, story, key, topic, traffic = 'candidate',
                  iif(traffic != 'candidate', traffic, coalesce(
                      (SELECT min(traffic) FROM old_labels
                       WHERE story = this.story AND +traffic != 'candidate'), 'live')),
                  min(at, ?), model, label, labels, confidence, record
           FROM old_labels AS this ORDER BY seq""",
        (get_time_ms(),),
    )
    while batch := old_rows.fetchmany(_BATCH_SIZE):
        LabelWriter(sql).insert_rows([row for columns in batch for row in _convert_row(*columns)])


def _convert_row(
    seq: int, story: str, key: bytes | None, topic: str, is_candidate: bool, traffic: str,
    timestamp_ms: int, *prediction_columns: Any,
) -> Iterator[LabelRow]:  # fmt: skip
    role, label_position = (
        "candidate" if is_candidate else "served",
        str(MessagePosition(topic, 0, seq)),
    )
    row = LabelRow(
        0, story, key, topic, role, traffic, timestamp_ms, label_position, live=traffic == "live"
    )
    if prediction_columns[-1]:
        record = orjson.loads(prediction_columns[-1])
        if source := record.get("source"):
            row.revision = str(MessagePosition.from_source(source))
            row.generation = offsets.compute_generation(None)
        yield row.populate(record)
        return
    row.model, row.label, row.labels, row.confidence, _ = prediction_columns
    yield row
    if not is_candidate:  # A tombstone erased its record.
        yield revisions.build_tombstone(story.encode(), topic, "live", timestamp_ms, label_position)


def _copy_format_1_texts(sql: Sql) -> None:
    """Format 1 stored one text per story: the current revision's, or an earlier one if `due`."""
    for story, is_due, article in sql.execute("SELECT * FROM old_texts WHERE article IS NOT NULL"):
        title = orjson.loads(article).get("title", "")
        rows = revisions.select_rows(
            sql, "story = ? AND record IS NOT NULL ORDER BY state, seq", story
        )
        if is_due:
            rows = [row for row in rows[:-1] if row.title == title] or rows
        if rows:
            sql.execute(
                "INSERT INTO texts VALUES (?, ?, NULL, ?)", (story, rows[-1].revision, article)
            )
