"""Track deleted, killed and embargoed stories, which a replay must not publish again."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..articles.errors import ArticleError
from ..articles.messages import Parser, select_withdrawals
from ..articles.output.codecs import read_label
from ..articles.records import Article, LabelRecord
from ..articles.stories import REPLAY_HEADER, StoryRevision, build_revision, get_hidden_reason
from ..broker.cluster import Cluster
from ..broker.errors import BrokerError
from ..broker.messages import Message, Offsets, count_offsets
from ..broker.reader import Reader

log = logging.getLogger(__name__)
_MIN_MESSAGES_TO_LOG = 100_000


class WithdrawalTracker:
    """Reads live messages, and keeps only the revisions that withdraw a story."""

    def __init__(self, cluster: Cluster, topic: str) -> None:
        self._cluster, self._topic = cluster, topic
        self._parser = Parser()
        self._offsets = cluster.get_start_offsets(topic)
        self._revisions: dict[str, StoryRevision] = {}
        self._ids_by_key: dict[str, str] = {}
        """Story ids by message key, where the two differ. A tombstone has only the key."""

    def would_revive(self, article: Article) -> bool:
        revision = self._revisions.get(article.id)
        return revision is not None and (revision.deleted or not get_hidden_reason(article))

    def scan_label_topics(self, label_topic: str, final_topic: str) -> None:
        """Read the final topic, or without one the labels. Call before `scan_to`.

        They have withdrawals that expired from the input, or that need the worker's parser options.
        """
        cluster = self._cluster
        with _explain_failure(final_topic):
            topic = final_topic if cluster.has_topic(final_topic) else label_topic
        with _explain_failure(topic):
            if cluster.has_topic(topic):
                offsets = cluster.get_start_offsets(topic), cluster.get_end_offsets(topic)
                for message in self._read_live_messages(*offsets):
                    with suppress(ArticleError):
                        record = None if message.value is None else read_label(message.value)
                        self._add_revision(message, record, record["id"] if record else "")

    def scan_to(self, end_offsets: Offsets, sent_count: int = 0) -> None:
        """Read up to `end_offsets`. Skip it if all new messages are the caller's `sent_count`."""
        if count_offsets(self._offsets, end_offsets) != sent_count:
            with _explain_failure(self._topic):
                for message in self._read_live_messages(self._offsets, end_offsets):
                    self._add_article(message)
        self._offsets = end_offsets

    def _read_live_messages(
        self, start_offsets: Offsets, end_offsets: Offsets
    ) -> Iterator[Message]:
        if (count := count_offsets(start_offsets, end_offsets)) > _MIN_MESSAGES_TO_LOG:
            log.info(f"scanning {count:,} messages for withdrawn stories; --revive skips it")
        with Reader(self._cluster, start_offsets) as reader:
            for message in reader.read_until(end_offsets):
                if REPLAY_HEADER not in dict(message.headers):
                    yield message

    def _add_article(self, message: Message) -> None:
        try:
            parsed = [(message, self._parser.parse_message(message))]
        except ArticleError:
            parsed = select_withdrawals(message, self._parser.parse_metadata(message))
        for source, article in parsed:
            self._add_revision(source, article, article.id)

    def _add_revision(
        self, message: Message, content: Article | LabelRecord | None, story_id: str
    ) -> None:
        revision = build_revision(message, content)
        key = (message.key or b"").decode(errors="backslashreplace")
        if revision.deleted and story_id in ("", key):
            story_id = self._ids_by_key.get(key, key)
        elif key not in ("", story_id):
            self._ids_by_key[key] = story_id
        current = self._revisions.get(story_id)
        if current is None or revision.supersedes(current):
            if revision.is_withdrawal:
                self._revisions[story_id] = revision
            else:
                self._revisions.pop(story_id, None)


@contextmanager
def _explain_failure(topic: str) -> Iterator[None]:
    try:
        yield
    except BrokerError as error:
        raise BrokerError(
            f"cannot scan topic {topic} for withdrawn stories: {error}. Allow replay to read it, "
            "or pass --revive to send all stories"
        ) from error
