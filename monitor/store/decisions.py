"""Stored corrections and their verdicts. A decision is the latest accepted correction."""

from collections.abc import Collection, Iterable, Iterator
from typing import Literal, NamedTuple

import orjson

from ...articles.stories import MessagePosition
from ..corrections import Correction
from .sql import FIRST_FACET, Sql, build_in_clause, split_into_chunks, to_json

HoldReason = Literal["story", "facet", "label"]
"""The part of a held correction that is unknown."""

RESTORED_PARTITION = -1
"""The partition of a correction that was read back from the final topic."""

_MAX_UNREADABLE_ROWS = 100


class Decision(NamedTuple):
    """A row of the table `corrections`."""

    seq: int
    story: str
    facet: str
    timestamp_ms: int
    labels: list[str]
    model: str | None
    audit: bool
    revision: str | None
    """The revision that the correction specifies, if any."""
    editor: str | None
    partition: int | None
    held: HoldReason | None
    judged_revision: str | None
    """The revision that the correction was scored against, if known."""


class VerdictRow(NamedTuple):
    story: str
    facet: str
    model: str
    traffic: str
    revision: str
    role: str
    timestamp_ms: int
    audit: bool
    result: str
    predicted: str
    truth: str


def insert_correction(
    sql: Sql, correction: Correction, facet: str, timestamp_ms: int, partition: int
) -> None:
    """Insert `correction` as held, unless it was read back from the final topic.

    `timestamp_ms` is clamped so that a story's corrections in one partition stay in offset order.
    """
    (previous_timestamp_ms,) = sql.execute(
        """SELECT max(timestamp_ms) FROM corrections
           WHERE story = ? AND facet = ? AND coalesce(partition, ?3) = ?3""",
        (correction.id, facet, partition),
    ).fetchone()
    timestamp_ms = max(timestamp_ms, previous_timestamp_ms or 0)
    # A restored decision is only a copy, so the corrections topic takes precedence.
    sql.execute(
        f"""UPDATE corrections SET timestamp_ms = min(timestamp_ms, ?)
            WHERE story = ? AND facet = ? AND partition = {RESTORED_PARTITION}""",
        (timestamp_ms, correction.id, facet),
    )
    revision = correction.take and str(MessagePosition.from_source(correction.take))
    sql.execute(
        "INSERT INTO corrections VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL)",
        (
            correction.id, facet, timestamp_ms,
            to_json(correction.labels), correction.model, correction.audit, revision,
            correction.editor, partition, None if partition == RESTORED_PARTITION else "story",
        ),
    )  # fmt: skip


def delete_corrections(sql: Sql, story: str) -> bool:
    """Delete the corrections of `story` in every facet. Return whether it had any."""
    return sql.execute("DELETE FROM corrections WHERE story = ?", (story,)).rowcount > 0


def _select(sql: Sql, source: str, *parameters: object) -> Iterator[Decision]:
    for row in sql.execute(f"SELECT * FROM {source}", parameters):
        yield Decision(*row[:4], orjson.loads(row[4]), *row[5:])  # pyright: ignore[reportCallIssue]


def list_accepted(sql: Sql, story: str) -> list[Decision]:
    """Return the accepted corrections of `story` in all facets, oldest first."""
    source = "corrections WHERE story = ? AND held IS NULL ORDER BY timestamp_ms, seq"
    return list(_select(sql, source, story))


def get_latest(sql: Sql, story: str, facet: str = FIRST_FACET) -> Decision | None:
    return next(_select(sql, "decisions WHERE story = ? AND facet = ?", story, facet), None)


def load_decisions(sql: Sql, stories: Collection[str]) -> dict[str, dict[str, Decision]]:
    """Map each of `stories` that has decisions to its decision in each facet."""
    result: dict[str, dict[str, Decision]] = {}
    for chunk in split_into_chunks(list(stories)):
        for decision in _select(sql, f"decisions WHERE story {build_in_clause(chunk)}", *chunk):
            result.setdefault(decision.story, {})[decision.facet] = decision
    return result


def list_facet_decisions(sql: Sql, facet: str) -> list[Decision]:
    return list(_select(sql, "decisions WHERE facet = ?", facet))


def is_audited(sql: Sql, decision: Decision) -> bool:
    """Return whether `decision`, or an earlier one on the same revision, was part of the audit."""
    query = """SELECT 1 FROM corrections
               WHERE story = ? AND facet = ? AND judged_revision IS ? AND audit AND held IS NULL"""
    parameters = decision.story, decision.facet, decision.judged_revision
    return sql.execute(query, parameters).fetchone() is not None


def list_held(sql: Sql, story: str) -> list[Decision]:
    return list(_select(sql, "corrections WHERE story = ? AND +held IS NOT NULL", story))


_LATEST_HELD = """corrections AS this WHERE held IS NOT NULL AND NOT EXISTS (
                      SELECT 1 FROM corrections WHERE story = this.story AND facet = this.facet
                      AND (timestamp_ms, seq) > (this.timestamp_ms, this.seq))"""


def list_latest_held(sql: Sql) -> list[Decision]:
    """Return the held corrections that no later correction has replaced, newest first."""
    return list(_select(sql, f"{_LATEST_HELD} ORDER BY timestamp_ms DESC, seq DESC"))


def count_held(sql: Sql) -> dict[HoldReason, int]:
    return dict(sql.execute(f"SELECT held, count(*) FROM {_LATEST_HELD} GROUP BY held"))


def set_hold(sql: Sql, seq: int, reason: HoldReason | None) -> None:
    sql.execute("UPDATE corrections SET held = ? WHERE seq = ?", (reason, seq))


def set_judged_revision(sql: Sql, seq: int, revision: str | None) -> None:
    sql.execute("UPDATE corrections SET judged_revision = ? WHERE seq = ?", (revision, seq))


def _select_stories(sql: Sql, source: str, *parameters: object) -> list[str]:
    return [story for (story,) in sql.execute(f"SELECT DISTINCT story FROM {source}", parameters)]


def list_corrected_stories(sql: Sql) -> list[str]:
    """Return the stories that have a correction, in the order of their first one."""
    return _select_stories(sql, "corrections GROUP BY story ORDER BY min(seq)")


def list_stories_held_for_labels(sql: Sql) -> list[str]:
    return _select_stories(sql, "corrections WHERE held IN ('facet', 'label')")


def list_stories_labelled_since(sql: Sql, first_seq: int) -> list[str]:
    """Return the corrected stories that have a label row from `first_seq` on."""
    source = """labels AS this NOT INDEXED WHERE seq >= ?
                AND EXISTS (SELECT 1 FROM corrections WHERE story = this.story)"""
    return _select_stories(sql, source, first_seq)


def list_stories_corrected_between(sql: Sql, start_ms: int, end_ms: int) -> list[str]:
    return _select_stories(sql, "corrections WHERE timestamp_ms BETWEEN ? AND ?", start_ms, end_ms)


def list_stories_labelled_by(sql: Sql, model: str) -> list[str]:
    """Return the corrected stories that `model` labelled, in any facet."""
    source = """corrections AS this WHERE EXISTS (
                    SELECT 1 FROM labels WHERE story = this.story
                    AND (model = ?1 OR instr(facets, json_quote(?1))))"""
    return _select_stories(sql, source, model)


def replace_verdicts(sql: Sql, story: str, verdicts: Iterable[VerdictRow]) -> None:
    """Of several `verdicts` for one facet, model and traffic type, the last is kept."""
    sql.execute("DELETE FROM verdicts WHERE story = ?", (story,))
    sql.executemany(f"REPLACE INTO verdicts VALUES ({', '.join('?' * 11)})", verdicts)


def add_unreadable(sql: Sql, messages: Iterable[tuple[str, str]]) -> None:
    """Store the (position, error message) of corrections that failed to parse."""
    sql.executemany("INSERT INTO unreadable VALUES (NULL, ?, ?)", messages)
    delete_oldest = "DELETE FROM unreadable WHERE seq <= (SELECT max(seq) FROM unreadable) - ?"
    sql.execute(delete_oldest, (_MAX_UNREADABLE_ROWS,))
