"""Joins the messages of the final topic to their articles, and passes them to the engine."""

import logging
import time
from collections import Counter
from collections.abc import Collection, Sequence

from ...articles.errors import ArticleError
from ...articles.messages import Parser
from ...articles.output.codecs import read_label
from ...articles.records import Article, LabelRecord
from ...articles.stories import (
    REPLAY_HEADER,
    MessagePosition,
    StoryState,
    get_hidden_reason,
    read_state,
)
from ...broker.messages import Message
from ..engine import Engine, Revision
from ..state import StateDatabase
from .article_cache import ArticleCache

log = logging.getLogger(__name__)


class Ingester:
    def __init__(
        self,
        engine: Engine,
        database: StateDatabase,
        articles: ArticleCache,
        parser: Parser,
        public_statuses: Collection[str],
    ) -> None:
        self._engine, self._database, self._articles = engine, database, articles
        self._parser, self._public_statuses = parser, public_statuses
        self._early_ids: set[str] = set()
        """The stories that were first seen ahead of a backlog."""
        self.skipped_counts = Counter(unreadable=0, replayed=0, hidden=0, no_text=0)

    def ingest_messages(self, messages: Sequence[Message], is_early: bool = False) -> None:
        """It may be repeated after a `RetriableError`."""
        records, engine = self._apply_withdrawals(messages), self._engine
        story_ids = {record["id"] for _, record in records}
        if is_early:
            self._early_ids |= {i for i in story_ids if i not in engine.stories}
        else:
            # Start these again, so that they have their served labels and their order of arrival.
            for story_id in story_ids & self._early_ids:
                engine.remove_story(story_id)
            self._early_ids -= story_ids
        positions = [_get_position(record) for _, record in records]
        needed = {
            (record["id"], position)
            for (_, record), position in zip(records, positions, strict=True)
            if position and engine.needs_text(record, str(position))
        }
        fetched = self._articles.fetch_messages({p for _, p in needed}, is_sequential=not is_early)
        revisions, now = [], time.time()
        for (message, record), position in zip(records, positions, strict=True):
            article = None
            if position and (record["id"], position) in needed:
                needed.remove((record["id"], position))
                article = self._parse_article(fetched.get(position), record)
                self.skipped_counts["no_text"] += article is None
            seconds = message.timestamp / 1000 if 0 < message.timestamp < now * 1000 else now
            key, decisions = message.key or b"", (read_state(message) or StoryState()).decisions
            revisions.append(Revision(key, seconds, record, str(position), article, decisions))
        engine.add_revisions(revisions)

    def _apply_withdrawals(self, messages: Sequence[Message]) -> list[tuple[Message, LabelRecord]]:
        """Remove deleted and hidden stories, and return the live records that follow that."""
        records, deleted_keys, hidden_ids = [], set(), set()
        for message in reversed(messages):
            if message.value is None:
                deleted_keys.add(message.key)
                for story_id in self._database.find_story_ids(message.key or b""):
                    self._engine.remove_story(story_id)
                continue
            try:
                record = read_label(message.value)
            except ArticleError as error:
                log.warning("skipped the message at %s: %s", message.position_text, error)
                self.skipped_counts["unreadable"] += 1
                continue
            if get_hidden_reason(record, self._public_statuses):
                hidden_ids.add(record["id"])
                self._engine.remove_story(record["id"])
                self.skipped_counts["hidden"] += 1
            elif any(name == REPLAY_HEADER for name, _ in message.headers):
                self.skipped_counts["replayed"] += 1
            elif message.key not in deleted_keys and record["id"] not in hidden_ids:
                records.append((message, record))
        return records[::-1]

    def _parse_article(self, message: Message | None, record: LabelRecord) -> Article | None:
        """In a recreated topic, the position of `record` holds a message of another time."""
        source = record.get("source")
        if not (message and source):
            return None
        try:
            article = self._parser.parse_message(message)
        except ArticleError as error:
            log.warning("skipped the article at %s: %s", message.position_text, error)
            return None
        is_same = (
            source["timestamp"] == message.timestamp
            if "timestamp" in source
            else article.title == record["title"]
        )
        return article if is_same and not article.no_text else None


def _get_position(record: LabelRecord) -> MessagePosition | None:
    return MessagePosition.from_source(source) if (source := record.get("source")) else None
