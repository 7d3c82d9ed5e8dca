"""Delete old labels to bound the database size. Rows of corrected stories are never deleted.

A story that is hidden, or on the final topic, keeps an expired row without title or record. It
prevents an older or replayed revision from replacing the story. So does each earlier key of the
story, which a kill must reach too.

Each `drop_*` call deletes a limited number of rows, so that other writers are not blocked for
long, and returns whether it deleted any.
"""

from . import outbox
from .revisions import CURRENT, STALE, SUPERSEDED
from .sql import DAY_MS, QUARTER_HOUR_MS, Sql, get_time_ms, to_json

_MAX_ROWS_PER_CALL = 20_000
_ROW_BYTES = 500
_MARKER_BYTES = 250
# Listing both traffic types lets SQLite use the indexes on (traffic, time).
_ANY_TRAFFIC = "traffic IN ('live', 'replay')"
_IS_LABEL = "role IN ('served', 'candidate')"
_IS_MARKER = "role IN ('tombstone', 'expired')"


def get_used_bytes(sql: Sql) -> int:
    """Return the file size excluding free pages, which SQLite reuses before it grows the file."""
    return sql.execute(
        """SELECT (page_count - freelist_count) * page_size
           FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
    ).fetchone()[0]


def drop_expired(sql: Sql, keep_days: float, first_seq: int = 0) -> bool:
    """Expire the rows from `first_seq` on that are older than `keep_days`."""
    cutoff_ms = get_time_ms() - keep_days * DAY_MS
    sql.execute(
        f"DELETE FROM volumes WHERE {_ANY_TRAFFIC} AND quarter_hour < ?",
        (cutoff_ms // QUARTER_HOUR_MS,),
    )
    condition = f"{_IS_LABEL} AND {_ANY_TRAFFIC} AND timestamp_ms < ? AND seq >= ?"
    return _drop_rows(sql, condition, "", cutoff_ms, first_seq, _MAX_ROWS_PER_CALL)


def drop_excess(sql: Sql, max_megabytes: float) -> bool:
    excess_bytes = get_used_bytes(sql) - max_megabytes * 1e6
    if excess_bytes <= 0:
        return False
    row_count = min(_MAX_ROWS_PER_CALL, int(excess_bytes / _ROW_BYTES) + 100)
    # Evict replayed labels first: editors may still correct the live ones.
    return (
        _drop_rows(sql, f"{_IS_LABEL} AND traffic = 'replay'", "", row_count)
        or _drop_markers(sql, max_megabytes, row_count)
        or _drop_rows(sql, f"+{_IS_LABEL}", "ORDER BY seq", row_count)
    )


def _drop_markers(sql: Sql, max_megabytes: float, row_count: int) -> bool:
    """If markers use over half of `max_megabytes`, drop the oldest, and withdrawals last."""
    (marker_count,) = sql.execute(f"SELECT count(*) FROM labels WHERE {_IS_MARKER}").fetchone()
    is_public = "+role = 'expired' AND coalesce(status, embargoed) IS NULL"
    return marker_count * _MARKER_BYTES > max_megabytes * 1e6 / 2 and any(
        _drop_rows(sql, condition, "ORDER BY seq", row_count)
        for condition in (is_public, f"+{_IS_MARKER}")
    )


def _drop_rows(sql: Sql, condition: str, order: str, *parameters: float) -> bool:
    """Delete or expire matching rows. A story keeps its record until its embargo has ended."""
    rows = sql.execute(
        f"""SELECT seq, role = 'served' AND state = {CURRENT}
                        AND (coalesce(status, embargoed) IS NOT NULL OR (live AND ?1))
                    OR role = 'served' AND state = {SUPERSEDED} AND ?1 AND NOT EXISTS (
                        SELECT 1 FROM labels INDEXED BY labels_by_story
                        WHERE story = this.story AND key IS this.key AND seq > this.seq
                          AND state != {STALE})
            FROM labels AS this WHERE {condition} AND story NOT IN (SELECT story FROM corrections)
                AND story NOT IN (SELECT story FROM outbox)
                AND NOT (role = 'served' AND state = {CURRENT} AND typeof(embargoed) = 'text')
            {order} LIMIT ?""",
        (bool(outbox.get_destination(sql)), *parameters),
    ).fetchall()
    seq_filter = "WHERE seq IN (SELECT value FROM json_each(?))"
    sql.execute(
        f"UPDATE labels SET role = 'expired', title = NULL, record = NULL {seq_filter}",
        (to_json([seq for seq, is_kept in rows if is_kept]),),
    )
    deleted_seqs = to_json([seq for seq, is_kept in rows if not is_kept])
    sql.execute(f"DELETE FROM labels {seq_filter}", (deleted_seqs,))
    return bool(rows)
