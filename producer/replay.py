"""Send an archive to a topic, resuming an interrupted run."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from crc32c import crc32c
from msgspec.structs import replace

from ..articles import files
from ..articles.errors import ArticleError, NewsdeskError
from ..articles.messages import encode_article
from ..articles.settings import ParserSettings
from ..articles.stories import REPLAY_HEADER
from ..broker.cluster import Cluster
from ..broker.errors import MessageTooLargeError
from ..broker.sender import Sender
from ..broker.timing import Interval
from ..broker.topic_watcher import TopicWatcher, was_topic_recreated
from .checkpoint import ReplayCheckpoint, ReplayProgress
from .scoring import Scorer
from .settings import ReplaySettings
from .withdrawals import WithdrawalTracker

log = logging.getLogger(__name__)

REPLAY_HEADERS = ((REPLAY_HEADER, b"1"),)
_CHECKPOINT_INTERVAL_SECONDS = 0.25


class Replay:
    """Passes invalid records and oversized articles to `on_error`, and sends all others."""

    def __init__(
        self,
        cluster: Cluster,
        paths: Sequence[str | Path],
        settings: ReplaySettings,
        parser_settings: ParserSettings,
        on_error: files.ErrorHandler,
    ) -> None:
        self._cluster, self._settings, self._on_error = cluster, settings, on_error
        self._paths, self._parser_settings = paths, parser_settings
        # A pipe is not resumable: it could not be reread if its checksum turned out to differ.
        is_resumable = all(
            str(path) != "-" and (Path(path).is_file() or Path(path).is_dir()) for path in paths
        )
        absolute_paths = (Path(path).absolute() for path in paths)
        state_path = settings.get_state_path("replay-{}.json", cluster.connection, *absolute_paths)
        self._checkpoint = ReplayCheckpoint(state_path if is_resumable else None)
        self._withdrawals: WithdrawalTracker | None = None
        self._sent_count = self._sent_count_at_checkpoint = self._skipped_count = 0

    def run(self, on_progress: Callable[[int], None], scorer: Scorer | None = None) -> int:
        """Return the number of articles that this run sent."""
        cluster, topic = self._cluster, self._settings.topic
        cluster.create_topic(topic)
        with Sender(cluster, topic) as sender:
            entries, progress = self._load_remaining_entries(sender)
            if not self._settings.revive:
                self._withdrawals = WithdrawalTracker(cluster, topic)
                self._withdrawals.scan_label_topics(self._settings.labels, self._settings.final)
            if rate := self._settings.rate:
                entries = _limit_rate(entries, rate, sender.flush)
            checkpoint_interval = Interval(_CHECKPOINT_INTERVAL_SECONDS)
            for entry in entries:
                if checkpoint_interval.is_due:
                    self._save_checkpoint(sender, progress)
                    on_progress(progress.article_count)
                    checkpoint_interval.reset()
                self._send_entry(sender, entry, progress, scorer)
        self._validate_topic_id(progress)
        self._checkpoint.remove()
        if self._skipped_count:
            log.warning(
                f"skipped {self._skipped_count:,} articles whose stories are deleted or "
                "withdrawn; --revive would send them"
            )
        return self._sent_count

    def _send_entry(
        self, sender: Sender, entry: files.Entry, progress: ReplayProgress, scorer: Scorer | None
    ) -> None:
        article, message = entry.article, entry.message
        if self._withdrawals and self._withdrawals.would_revive(article):
            self._skipped_count += 1
        else:
            headers = (
                (*REPLAY_HEADERS, scorer.create_correlation_header()) if scorer else REPLAY_HEADERS
            )
            try:
                sender.send(article.id.encode(), message, headers)
                self._sent_count += 1
            except MessageTooLargeError as error:
                progress.rejected_count += 1
                self._on_error(ArticleError(f"article {article.id}: {error}"))
        progress.article_count += 1
        progress.checksum = crc32c(message, progress.checksum)

    def _save_checkpoint(self, sender: Sender, progress: ReplayProgress) -> None:
        """Flush, save `progress`, and scan the topic for new withdrawals by other producers."""
        sender.flush()
        self._validate_topic_id(progress)
        end_offsets = self._cluster.get_end_offsets(self._settings.topic)
        progress.topic_end = sum(end_offsets.values())
        if progress.article_count:
            self._checkpoint.save(progress)
        if self._withdrawals:
            sent_count = self._sent_count - self._sent_count_at_checkpoint
            self._withdrawals.scan_to(end_offsets, sent_count)
        self._sent_count_at_checkpoint = self._sent_count

    def _validate_topic_id(self, progress: ReplayProgress) -> None:
        topic = self._settings.topic
        if TopicWatcher(self._cluster, topic, progress.topic_id).was_recreated():
            raise NewsdeskError(f"topic {topic} was recreated during the replay: run it again")

    def _load_remaining_entries(
        self, sender: Sender
    ) -> tuple[Iterator[files.Entry], ReplayProgress]:
        """Return the unsent entries and the progress. Without a valid checkpoint, start over."""

        def read_entries() -> Iterator[files.Entry]:
            return files.read_entries(
                self._paths, self._parser_settings, self._on_error, sender.flush
            )

        topic_id = self._cluster.get_topic_id(self._settings.topic)
        topic_end = sum(self._cluster.get_end_offsets(self._settings.topic).values())
        saved = None if self._settings.restart else self._checkpoint.load()
        if saved and (was_topic_recreated(saved.topic_id, topic_id) or saved.topic_end > topic_end):
            log.info("the topic was recreated since the interrupted run: sending all articles")
        elif saved:
            log.info(f"resuming after article {saved.article_count:,}; --restart would send all")
            entries, checksum, comparable_checksum = read_entries(), 0, 0
            for entry in islice(entries, saved.article_count):
                checksum = crc32c(message := entry.message, checksum)
                if saved.format == 1:
                    message = _encode_without_url(entry)
                comparable_checksum = crc32c(message, comparable_checksum)
            if comparable_checksum == saved.checksum:
                if count := saved.rejected_count:
                    self._on_error(ArticleError(f"{count:,} earlier articles were too large"))
                return entries, ReplayProgress(
                    article_count=saved.article_count,
                    rejected_count=saved.rejected_count,
                    checksum=checksum,
                    topic_id=topic_id,
                )
            log.info("the files have changed since the interrupted run: sending all articles")
        self._checkpoint.remove()
        return read_entries(), ReplayProgress(topic_id=topic_id)


def _encode_without_url(entry: files.Entry) -> bytes:
    """Return the message as checkpoints of format 1 checksummed it, without `url`."""
    return entry.message if entry.verbatim else encode_article(replace(entry.article, url=None))


def _limit_rate(
    entries: Iterator[files.Entry], rate: float, flush: Callable[[], None]
) -> Iterator[files.Entry]:
    """Yield at most `rate` entries per second, calling `flush` before each sleep."""
    next_send_time = time.monotonic()
    for entry in entries:
        if time.monotonic() < next_send_time:
            flush()
            time.sleep(max(0, next_send_time - time.monotonic()))
        yield entry
        # Catch up by at most 0.1 s, so that a stall does not cause a burst.
        next_send_time = max(next_send_time, time.monotonic() - 0.1) + 1 / rate
