"""Maintain the tables of schema.sql in small batches, apart from the ingestion of labels."""

from pathlib import Path

from ..sql import Sql, get_metadata, set_metadata
from . import rule_hits
from .search import normalize_text

_INSERT_BATCH_SIZE = 1_000
_DELETE_BATCH_SIZE = 100
_INDEXED_SEQ = "indexed seq"


def create_tables(sql: Sql) -> None:
    sql.executescript(Path(__file__).with_name("schema.sql").read_text())


def has_new_rows(sql: Sql) -> bool:
    query = "SELECT 1 FROM labels WHERE seq > ? LIMIT 1"
    return bool(sql.execute(query, (get_metadata(sql, _INDEXED_SEQ) or 0,)).fetchone())


def index_new_rows(sql: Sql) -> None:
    """Index the next batch of rows. Hidden stories are included, because an embargo may end."""
    rows = sql.execute(
        "SELECT seq, title, traffic FROM labels WHERE seq > ? ORDER BY seq LIMIT ?",
        (get_metadata(sql, _INDEXED_SEQ) or 0, _INSERT_BATCH_SIZE),
    ).fetchall()
    if rows:
        sql.executemany(
            "INSERT INTO search (rowid, title, traffic) VALUES (?, ?, ?)",
            [(seq, normalize_text(title), traffic) for seq, title, traffic in rows if title],
        )
        rule_hits.record_hits(sql, rows[0][0], rows[-1][0])
        set_metadata(sql, _INDEXED_SEQ, rows[-1][0])


def has_erased_rows(sql: Sql, include_expired: bool) -> bool:
    query = "SELECT 1 FROM erased_labels WHERE is_expired <= ? LIMIT 1"
    return bool(sql.execute(query, (include_expired,)).fetchone())


def remove_erased_rows(sql: Sql) -> bool:
    """Remove a batch, deleted stories before expired ones. Return whether one was deleted."""
    rows = sql.execute(
        "SELECT seq, is_expired FROM erased_labels ORDER BY is_expired, seq LIMIT ?",
        (_DELETE_BATCH_SIZE,),
    ).fetchall()
    seqs = sorted((seq,) for seq, _ in rows)
    sql.executemany("DELETE FROM search WHERE rowid = ?", seqs)
    sql.executemany("DELETE FROM rule_hits WHERE seq = ?", seqs)
    sql.executemany("DELETE FROM erased_labels WHERE seq = ?", seqs)
    return not all(is_expired for _, is_expired in rows)
