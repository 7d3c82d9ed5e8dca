"""The items that each feed has sent, stored in SQLite across restarts."""

import logging
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import orjson

from ..articles.errors import NewsdeskError
from ..broker.topic_watcher import was_topic_recreated

log = logging.getLogger(__name__)

_RETENTION_SECONDS = 90 * 24 * 3600
# A database with user_version N has had the first N migrations applied.
_MIGRATIONS = (
    """
    CREATE TABLE IF NOT EXISTS feeds (feed TEXT PRIMARY KEY, conditions BLOB);
    CREATE TABLE IF NOT EXISTS items (
        feed TEXT, id TEXT, digest BLOB, listed INTEGER, PRIMARY KEY (feed, id)
    ) WITHOUT ROWID;
    """,
    """
    CREATE TABLE topic (id TEXT);
    INSERT INTO topic VALUES (NULL);
    ALTER TABLE feeds ADD COLUMN newest REAL;
    ALTER TABLE items ADD COLUMN guid TEXT;
    ALTER TABLE items ADD COLUMN url BLOB;
    ALTER TABLE items ADD COLUMN title BLOB;
    UPDATE items SET guid = id;
    CREATE INDEX items_by_guid ON items (feed, guid);
    """,
)


class SentItem(NamedTuple):
    """An item as it was sent. `digest`, `url` and `title` are SHA-256 hashes."""

    id: str
    guid: str
    """The feed's own identifier, which several items may share."""
    digest: bytes
    url: bytes | None
    title: bytes | None


class SentItemStore:
    """Not thread-safe: use it from one thread at a time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._wrap_sqlite_errors():
            self._db = sqlite3.connect(path, check_same_thread=False)
            [schema_version] = self._db.execute("PRAGMA user_version").fetchone()
            if schema_version > len(_MIGRATIONS):
                raise NewsdeskError(f"{path} is from a newer newsdesk")
            for version, script in enumerate(_MIGRATIONS[schema_version:], schema_version + 1):
                self._db.executescript(f"BEGIN; {script} PRAGMA user_version = {version}; COMMIT")

    def close(self) -> None:
        self._db.close()

    def bind_topic(self, topic_id: str) -> None:
        """Store `topic_id`. If the topic was recreated, mark all items as unsent but keep ids."""
        with self._wrap_sqlite_errors(), self._db as db:
            [stored_topic_id] = db.execute("SELECT id FROM topic").fetchone()
            if was_topic_recreated(stored_topic_id, topic_id):
                log.warning("the topic was recreated: resending all items in the feeds")
                db.execute("UPDATE feeds SET conditions = '{}'")
                db.execute("UPDATE items SET digest = x''")
            if topic_id and topic_id != stored_topic_id:
                db.execute("UPDATE topic SET id = ?", [topic_id])

    def get_conditional_headers(self, feed_key: str) -> dict[str, str]:
        with self._wrap_sqlite_errors():
            row = self._db.execute(
                "SELECT conditions FROM feeds WHERE feed = ?", [feed_key]
            ).fetchone()
        return orjson.loads(row[0]) if row else {}

    def get_newest_timestamp(self, feed_key: str) -> float | None:
        """Return the Unix timestamp of the feed's newest item, or None if there is none."""
        with self._wrap_sqlite_errors():
            row = self._db.execute("SELECT newest FROM feeds WHERE feed = ?", [feed_key]).fetchone()
        return row and row[0]

    def find_by_guid(self, feed_key: str, guid: str) -> list[SentItem]:
        query = "SELECT id, guid, digest, url, title FROM items WHERE feed = ? AND guid = ?"
        with self._wrap_sqlite_errors():
            return list(map(SentItem._make, self._db.execute(query, [feed_key, guid])))

    def record_poll(
        self,
        feed_key: str,
        items: Iterable[SentItem],
        conditional_headers: dict[str, str],
        newest_timestamp: float | None,
    ) -> None:
        """Store the feed's current `items`, and delete those unlisted for `_RETENTION_SECONDS`."""
        now = int(time.time())
        with self._wrap_sqlite_errors(), self._db as db:
            db.execute(
                "REPLACE INTO feeds VALUES (?, ?, ?)",
                [feed_key, orjson.dumps(conditional_headers), newest_timestamp],
            )
            db.executemany(
                "REPLACE INTO items (feed, listed, id, guid, digest, url, title)"
                " VALUES (?, ?, ?, ?, ?, ?, ?)",
                ((feed_key, now, *item) for item in items),
            )
            db.execute(
                "DELETE FROM items WHERE feed = ? AND listed < ?",
                [feed_key, now - _RETENTION_SECONDS],
            )

    @contextmanager
    def _wrap_sqlite_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise NewsdeskError(f"cannot store the feed state in {self._path}: {error}") from None
