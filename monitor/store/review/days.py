"""Story counts and accuracy by quarter hour, the unit of every time zone's offset.

Both assign a story to the time of its current revision, so that a day's figures agree.
"""

from collections import Counter
from collections.abc import Iterator

import orjson

from ..revisions import CURRENT, build_facet_table, decode_labels
from ..sql import QUARTER_HOUR_MS, Sql


def get_range(sql: Sql, traffic: str, facet: str) -> tuple[int, int] | None:
    """Return the first and last quarter hours that have a story."""
    query = """SELECT quarter_hour FROM volumes WHERE traffic = ? AND facet = ? AND stories > 0
               ORDER BY quarter_hour {} LIMIT 1"""
    first, last = (
        sql.execute(query.format(order), (traffic, facet)).fetchone() for order in ("ASC", "DESC")
    )
    return first and (first[0], last[0])


def count_labels(sql: Sql, traffic: str, facet: str, start: int, end: int) -> Counter[str]:
    """Count the predicted labels, and ALL_STORIES, from the quarter hour `start` until `end`."""
    rows = sql.execute(
        """SELECT label, sum(stories) FROM volumes
           WHERE traffic = ? AND facet = ? AND quarter_hour >= ? AND quarter_hour < ? GROUP BY 1""",
        (traffic, facet, start, end),
    )
    return Counter(dict(rows))


def iter_changes(sql: Sql, traffic: str, facet: str) -> Iterator[tuple[int, list[str], list[str]]]:
    """Yield (quarter hour, predicted labels, decided labels) for each decided story."""
    for quarter_hour, label, labels, decided_labels in sql.execute(
        f"""SELECT current.timestamp_ms / {QUARTER_HOUR_MS}, label, current.labels, decisions.labels
            FROM decisions CROSS JOIN {build_facet_table(facet)} AS current USING (story)
            WHERE facet = ? AND state = {CURRENT} AND +traffic = ? AND current.model != ''""",
        (facet, traffic),
    ):
        yield quarter_hour, decode_labels(label, labels), orjson.loads(decided_labels)


def count_verdicts(sql: Sql, traffic: str, facet: str) -> list[tuple[int, bool, int, int]]:
    """Return (quarter hour, is audit, correct count, total) for the verdicts of served labels."""
    return sql.execute(
        f"""SELECT timestamp_ms / {QUARTER_HOUR_MS}, audit, sum(result = 'correct'), count(*) FROM (
                SELECT story, audit, result, min(timestamp_ms) FROM verdicts
                WHERE role = 'served' AND traffic = :traffic AND facet = :facet GROUP BY story)
            CROSS JOIN {build_facet_table(facet)} USING (story)
            WHERE state = {CURRENT} AND +traffic = :traffic AND model != '' GROUP BY 1, 2""",
        {"traffic": traffic, "facet": facet},
    ).fetchall()
