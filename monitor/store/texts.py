"""Article texts of queued and corrected revisions, copied before the input topic expires them."""

from ...articles.messages import Parser, encode_article
from ...articles.records import Article
from .revisions import LabelRow
from .sql import Sql, get_time_ms

_RETRY_DELAY_MS = 60_000


def schedule_fetch(sql: Sql, row: LabelRow) -> None:
    if row.has_source:
        sql.execute(
            "INSERT OR IGNORE INTO texts VALUES (?, ?, ?, NULL)",
            (row.story, row.text_revision, get_time_ms()),
        )


def delete_unreferenced(sql: Sql, story: str) -> None:
    """Delete the texts of `story`, unless it is queued or corrected."""
    sql.execute(
        """DELETE FROM texts WHERE story = :story
           AND NOT EXISTS (SELECT 1 FROM queued WHERE story = :story)
           AND NOT EXISTS (SELECT 1 FROM corrections WHERE story = :story)""",
        {"story": story},
    )


def list_due(sql: Sql, max_count: int) -> list[tuple[str, str]]:
    """Return up to `max_count` (story, revision) pairs whose fetch is due."""
    return sql.execute(
        "SELECT story, revision FROM texts WHERE due_ms <= ? ORDER BY due_ms LIMIT ?",
        (get_time_ms(), max_count),
    ).fetchall()


def save_fetch_result(
    sql: Sql, story: str, revision: str, article: Article | None, should_retry: bool
) -> None:
    """Store `article`, or reschedule if `should_retry`. A no-op if a tombstone deleted the row."""
    sql.execute(
        "UPDATE texts SET due_ms = ?, article = ? WHERE story = ? AND revision = ?",
        (
            get_time_ms() + _RETRY_DELAY_MS if should_retry and not article else None,
            article and encode_article(article),
            story,
            revision,
        ),
    )


def load_article(sql: Sql, story: str, revision: str) -> tuple[Article | None, bool]:
    """Return (the revision's stored article or None, whether its fetch is pending)."""
    row = sql.execute(
        "SELECT article, due_ms IS NOT NULL FROM texts WHERE story = ? AND revision = ?",
        (story, revision),
    ).fetchone()
    article, is_due = row or (None, False)
    return Parser().parse(article) if article else None, bool(is_due)
