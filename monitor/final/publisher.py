"""Publish each story's final record. Outbox entries are removed after the brokers acknowledge."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence

from ...articles.errors import RetriableError
from ...articles.output.codecs import Codecs
from ...articles.stories import is_embargo_active
from ...broker.cluster import Cluster
from ...broker.errors import BrokerError, MessageTooLargeError, ShutdownRequestedError
from ...broker.messages import Message, Offsets, count_offsets
from ...broker.reader import Reader
from ...broker.sender import Sender
from ...broker.timing import Interval, Stopwatch
from ...broker.topic_watcher import TopicWatcher
from ..settings import MonitorSettings
from ..store import offsets, outbox, revisions
from ..store.database import Database
from . import recovery
from .messages import FinalMessage, build_messages

log = logging.getLogger(__name__)

_BATCH_SIZE = 5_000
_POLL_INTERVAL_SECONDS = 0.05
_CHECK_INTERVAL_SECONDS = 1
# Tombstones are kept, so that a new database learns which stories were deleted.
_TOPIC_SETTINGS = {"cleanup.policy": "compact", "delete.retention.ms": str(100 * 365 * 86_400_000)}


def release_embargoes(database: Database) -> None:
    """Enqueue the stories whose embargo has ended."""
    with database.read_transaction() as sql:
        ended = [end for end in revisions.list_embargoes(sql) if not is_embargo_active(end)]
    for embargo in ended:
        with database.write_transaction() as sql:
            outbox.enqueue_stories(sql, revisions.clear_embargo(sql, embargo), urgent=True)


def publish_batch(database: Database, send: Callable[[Sequence[FinalMessage]], None]) -> bool:
    """Pass the first messages of the outbox to `send`. Return whether it had any entries."""
    with database.read_transaction() as sql:
        entries = outbox.list_entries(sql, _BATCH_SIZE)
        messages, expired_stories = build_messages(sql, dict.fromkeys(entries.values()))
    if entries:
        send(messages)
        with database.write_transaction() as sql:
            outbox.remove_entries(sql, entries)
            outbox.add_lookups(sql, expired_stories)
    return bool(entries)


class FinalLabelPublisher:
    def __init__(
        self, database: Database, cluster: Cluster, settings: MonitorSettings, codecs: Codecs
    ) -> None:
        self._database, self._cluster, self._settings = database, cluster, settings
        self._topic, self._codecs = settings.final or "", codecs
        self._watcher = TopicWatcher(cluster, self._topic, topic_id="")
        self._end_offsets: Offsets = {}
        """The database reflects every message before these, so a restart need not read them."""

    def open_topic(self) -> None:
        """Create the topic, enable the outbox, and read back what the database has not seen.

        A recreated topic receives every story again.
        """
        self._cluster.create_topic(self._topic, settings=_TOPIC_SETTINGS)
        self._watcher.refresh()
        with self._database.write_transaction() as sql:
            outbox.set_destination(sql, [self._topic, self._watcher.topic_id])
            saved_offsets, topic_id = offsets.load_offsets(sql, self._topic)
        end_offsets = self._cluster.get_end_offsets(self._topic)
        messages = self._read_topic(
            saved_offsets if topic_id == self._watcher.topic_id else {}, end_offsets
        )
        if removals := recovery.restore_stories(self._database, self._settings, messages):
            with Sender(self._cluster, self._topic) as sender:
                self._send_messages(sender, removals)
        self._save_end_offsets(end_offsets)

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                with Sender(self._cluster, self._topic) as sender:
                    self._publish_outbox(sender, stop)
            except ShutdownRequestedError:
                raise
            except BrokerError:
                if not self._watcher.was_deleted_or_recreated():
                    raise
            while not (stop.is_set() or self._cluster.has_topic(self._topic)):
                log.warning("topic %s was deleted; waiting for it", self._topic)
                stop.wait(2 * _CHECK_INTERVAL_SECONDS)
            if not stop.is_set():
                self.open_topic()

    def run_lookups(self, stop: threading.Event) -> None:
        """Each lookup reads the whole topic, so lookups are combined, and take half of the time."""
        delay_seconds = 0.0
        while not stop.wait(max(delay_seconds, 0.2)):
            stopwatch = Stopwatch()
            with self._database.read_transaction() as sql:
                has_lookups = bool(outbox.list_lookups(sql))
            try:
                if has_lookups:
                    messages = self._read_topic({}, self._cluster.get_end_offsets(self._topic))
                    recovery.look_up_stories(self._database, self._settings, messages)
            except ShutdownRequestedError:
                raise
            except BrokerError as error:
                log.warning("cannot read %s back: %s", self._topic, error)
            delay_seconds = stopwatch.elapsed_seconds

    def _read_topic(self, saved_offsets: Offsets, end_offsets: Offsets) -> Iterator[Message]:
        start_offsets = {
            partition: max(start, saved_offsets.get(partition, 0))
            for partition, start in self._cluster.get_start_offsets(self._topic).items()
        }
        with Reader(self._cluster, start_offsets) as reader:
            for message in reader.read_until(end_offsets):
                self._cluster.raise_if_stopping(f"reading {self._topic} back")
                yield message

    def _check_new_messages(self, sent_count: int) -> None:
        """Read the new messages back if the topic has grown by more than `sent_count`.

        A broker may apply a request of a killed monitor, or of a replaced producer, after later
        ones: for example, at the end of a quota's delay. That could undo a kill or a correction.
        """
        end_offsets = self._cluster.get_end_offsets(self._topic)
        if count_offsets(self._end_offsets, end_offsets) > sent_count:
            messages = self._read_topic(self._end_offsets, end_offsets)
            recovery.repair_stories(self._database, self._settings, messages)
        if end_offsets != self._end_offsets:
            self._save_end_offsets(end_offsets)

    def _save_end_offsets(self, end_offsets: Offsets) -> None:
        self._end_offsets = end_offsets
        with self._database.write_transaction() as sql:
            offsets.save_offsets(sql, self._topic, end_offsets, self._watcher.topic_id)

    def _publish_outbox(self, sender: Sender, stop: threading.Event) -> None:
        """Publish until `stop` is set, or the topic is deleted or recreated."""

        def send_and_check(messages: Sequence[FinalMessage]) -> None:
            self._send_messages(sender, messages)
            self._check_new_messages(len(messages))

        change_count, check = None, Interval(_CHECK_INTERVAL_SECONDS)
        while not stop.is_set():
            if check.reset_if_due():
                if self._watcher.was_deleted_or_recreated():
                    return
                self._check_new_messages(0)
                release_embargoes(self._database)
                change_count = None  # Another process may have retagged stories.
            if change_count == self._database.change_count:
                stop.wait(_POLL_INTERVAL_SECONDS)
                continue
            change_count = self._database.change_count
            try:
                publish_batch(self._database, send_and_check)
            except RetriableError as error:
                log.warning("cannot publish final labels yet: %s", error)
                stop.wait(2 * _CHECK_INTERVAL_SECONDS)

    def _send_messages(self, sender: Sender, messages: Sequence[FinalMessage]) -> None:
        if self._codecs.key_registrar:
            self._codecs.key_registrar.register_schemas(message.key for message in messages)
        values = iter(self._codecs.encode([m.record for m in messages if m.record], (), (), {}))
        for key, record, headers in messages:
            try:
                sender.send(key, next(values) if record else None, headers)
            except MessageTooLargeError as error:
                raise BrokerError(f"{error}: raise its max.message.bytes") from None
        sender.flush()
