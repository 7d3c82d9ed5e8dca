"""The learner's SQLite database: stories, their texts, and small named values."""

import sqlite3
from collections.abc import Iterable, Sequence
from itertools import batched
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from ..articles.errors import NewsdeskError
from ..articles.records import Article
from .stories import Story

_APPLICATION_ID = 0x4E444C52
_VERSION = 1
_MAX_BODY_CHARACTERS = 20_000
_MAX_TITLE_CHARACTERS = 1_000
_MAX_LINKS = 50
_SCHEMA = f"""
BEGIN;
CREATE TABLE stories (sequence INTEGER PRIMARY KEY, story BLOB NOT NULL);
CREATE TABLE texts (sequence INTEGER PRIMARY KEY, key BLOB NOT NULL, article BLOB NOT NULL);
CREATE INDEX texts_by_key ON texts (key);
CREATE TABLE named_values (name TEXT PRIMARY KEY, value BLOB NOT NULL);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {_VERSION};
COMMIT;
"""
_encode = msgspec.msgpack.Encoder().encode


class StateDatabase:
    """Writes become durable together, at `commit`.

    With `secure_delete` and a rollback journal, a deleted text is in no file after the commit.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            path.touch(0o600)
            self._sql = sql = sqlite3.connect(path, timeout=30)
            sql.execute("PRAGMA secure_delete = ON")
            if not sql.execute("SELECT 1 FROM sqlite_master").fetchone():
                sql.executescript(_SCHEMA)
            header = "SELECT * FROM pragma_application_id, pragma_user_version"
            application_id, version = sql.execute(header).fetchone()
        except (OSError, sqlite3.Error) as error:
            raise NewsdeskError(f"cannot open the learner's database {path}: {error}") from None
        if (application_id, version) != (_APPLICATION_ID, _VERSION):
            sql.close()
            raise NewsdeskError(f"{path} is not a learner's database of version {_VERSION}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._sql.close()

    def commit(self) -> None:
        self._sql.commit()

    def read_stories(self) -> list[Story]:
        decode = msgspec.msgpack.Decoder(Story).decode
        rows = self._sql.execute("SELECT story FROM stories ORDER BY sequence")
        return [decode(content) for (content,) in rows]

    def write_stories(self, stories: Iterable[Story]) -> None:
        rows = [(story.sequence, _encode(story)) for story in stories]
        self._sql.executemany("INSERT OR REPLACE INTO stories VALUES (?, ?)", rows)

    def delete_stories(self, stories: Iterable[Story]) -> None:
        rows = [(story.sequence,) for story in stories]
        for table in "stories", "texts":
            self._sql.executemany(f"DELETE FROM {table} WHERE sequence = ?", rows)

    def write_text(self, sequence: int, key: bytes, article: Article) -> None:
        text = replace(
            article,
            title=article.title[:_MAX_TITLE_CHARACTERS],
            body=article.body[:_MAX_BODY_CHARACTERS],
            links=article.links[:_MAX_LINKS],
            labels=(),
        )
        row = sequence, key, _encode(text)
        self._sql.execute("INSERT OR REPLACE INTO texts VALUES (?, ?, ?)", row)

    def read_texts(self, sequences: Sequence[int]) -> dict[int, Article]:
        decode, texts = msgspec.msgpack.Decoder(Article).decode, {}
        for batch in batched(sequences, 500, strict=False):
            placeholders = ",".join("?" * len(batch))
            query = f"SELECT sequence, article FROM texts WHERE sequence IN ({placeholders})"
            rows = self._sql.execute(query, batch).fetchall()
            texts |= {sequence: decode(content) for sequence, content in rows}
        return texts

    def find_story_ids(self, key: bytes) -> list[str]:
        """Return the ids of the stories that were published with the message key `key`."""
        rows = self._sql.execute("SELECT article FROM texts WHERE key = ?", (key,))
        return [msgspec.msgpack.decode(content, type=Article).id for (content,) in rows]

    def read_value[T](self, name: str, value_type: type[T]) -> T:
        """Return the value `name`, or `value_type()` if there is none."""
        row = self._sql.execute("SELECT value FROM named_values WHERE name = ?", (name,)).fetchone()
        return msgspec.msgpack.decode(row[0], type=value_type) if row else value_type()

    def write_value(self, name: str, value: Any) -> None:
        self._sql.execute(
            """INSERT INTO named_values VALUES (?1, ?2)
               ON CONFLICT (name) DO UPDATE SET value = ?2 WHERE value != ?2""",
            (name, _encode(value)),
        )
