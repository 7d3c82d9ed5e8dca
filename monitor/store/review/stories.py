"""Select the stories that the page lists, and find those that it must take down."""

from collections.abc import Iterable

from .. import revisions
from ..revisions import IS_VISIBLE, STALE, LabelRow
from ..sql import TRAFFIC_TYPES, Sql, to_json
from .queues import IS_RECENT


def list_traffic_types(sql: Sql) -> list[str]:
    """Return the traffic types that have at least one served label."""
    query = "SELECT 1 FROM labels WHERE role = 'served' AND traffic = ? LIMIT 1"
    return [traffic for traffic in TRAFFIC_TYPES if sql.execute(query, (traffic,)).fetchone()]


def list_latest(sql: Sql, traffic: str, max_count: int) -> list[LabelRow]:
    return revisions.select_rows(
        sql,
        f"""seq IN (SELECT seq FROM labels WHERE role = 'served' AND traffic = ?
                    ORDER BY timestamp_ms DESC LIMIT 1000)
            AND model != '' AND {IS_VISIBLE} ORDER BY timestamp_ms DESC, seq DESC LIMIT ?""",
        traffic,
        max_count,
    )


def list_recent(sql: Sql, max_count: int) -> list[LabelRow]:
    """Return the latest of the live stories that the queues draw from."""
    condition = f"{IS_RECENT} ORDER BY timestamp_ms DESC, seq DESC LIMIT ?"
    return revisions.select_rows(sql, condition, max_count)


def find_stories(sql: Sql, seqs: Iterable[int]) -> set[str]:
    query = "SELECT story FROM labels WHERE seq IN (SELECT value FROM json_each(?))"
    return {story for (story,) in sql.execute(query, (to_json(list(seqs)),))}


def find_withdrawn(sql: Sql, seqs: Iterable[int]) -> list[int]:
    """Return the rows in `seqs` whose story was deleted or hidden since, even if it is back."""
    rows = sql.execute(
        f"""SELECT value FROM json_each(?) WHERE NOT EXISTS (
                SELECT 1 FROM labels AS shown WHERE seq = json_each.value AND record IS NOT NULL
                AND EXISTS (SELECT 1 FROM labels WHERE story = shown.story AND {IS_VISIBLE})
                AND NOT EXISTS (SELECT 1 FROM labels WHERE story = shown.story AND seq > shown.seq
                                AND state != {STALE} AND hidden(status, embargoed) IS NOT NULL))""",
        (to_json(list(seqs)),),
    )
    return [seq for (seq,) in rows]


def get_label_version(sql: Sql, facet: str, include_observed: bool) -> list[int | None]:
    """Return a value that changes with the cards, approved and observed labels of `facet`."""
    row = sql.execute(
        """SELECT (SELECT max(seq) FROM cards WHERE facet = ?1),
                  (SELECT count(*) FROM approved_labels WHERE facet = ?1),
                  count(*), count(name) FROM classes WHERE ?2 AND facet = ?1""",
        (facet, include_observed),
    )
    return list(row.fetchone())


def list_visible_rows(sql: Sql, seqs: Iterable[int]) -> list[LabelRow]:
    condition = f"seq IN (SELECT value FROM json_each(?)) AND {IS_VISIBLE}"
    return revisions.select_rows(sql, condition, to_json(list(seqs)))
