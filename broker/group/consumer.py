"""A consumer group member: poll a batch, publish its outputs, commit its offsets."""

import logging
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Self

from .. import client
from ..cluster import Cluster
from ..errors import BrokerError, BrokerUnavailableError
from ..messages import Messages, Offsets, Output, Partition, format_position
from ..publisher import Publisher
from ..timing import Interval
from ..topic_watcher import TopicWatcher
from .batches import Batch, BatchPublisher
from .checks import BackgroundCheck
from .commits import GroupCommits
from .offsets import OffsetTracker

log = logging.getLogger(__name__)

# The fetch size bounds the batch size. A transaction costs five round trips, so it fetches more.
_FETCH_BYTES = 4 << 20
_TRANSACTION_FETCH_BYTES = 8 << 20
_COMMIT_INTERVAL_SECONDS = 0.5


class GroupConsumer:
    """Consumes `topic` as a member of `group`, and publishes to `outputs`.

    After a `poll` that returns messages, call `publish` or `rewind_batch` before the next one.
    A partition without a commit starts at `since`, or at its beginning. Messages at or past
    `end_offsets` are not returned. The group's commits must be for `outputs[0]` or `moved_from`.

    One batch may await its acknowledgement while the next is polled and processed. Whatever moves
    offsets or partitions, or replaces the producer, first waits for that batch.
    """

    def __init__(
        self,
        cluster: Cluster,
        topic: str,
        group: str,
        outputs: Sequence[str],
        *,
        exactly_once: bool = False,
        since: datetime | None = None,
        end_offsets: Offsets | None = None,
        moved_from: str | None = None,
    ) -> None:
        self.cluster, self.topic, self._group = cluster, topic, group
        self.tracker = OffsetTracker(end_offsets)
        self._exactly_once = exactly_once
        self._since, self._end_offsets = since, end_offsets
        self._input_watcher = TopicWatcher(cluster, topic)
        self._build_commits = partial(GroupCommits, topic, group, outputs[0], moved_from)
        self._commits = self._build_commits(cluster, self.topic_id)
        self._commits.check_at_startup()
        transactional_id = f"{group}-{uuid.uuid4().hex}" if exactly_once else None
        self._publisher = Publisher(cluster, outputs, transactional_id)
        self._consumer: client.Consumer | None = None
        self._polled_batch: Batch | None = None
        self._batches = BatchPublisher(self._publisher, self._advance_offsets)
        self._commit_interval = Interval(_COMMIT_INTERVAL_SECONDS)
        self._topic_check = BackgroundCheck(cluster.connection, self._are_topics_unchanged)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def has_joined(self) -> bool:
        consumer = self._consumer
        return consumer is not None and consumer.has_joined and not self.cluster.is_unavailable

    @property
    def topic_id(self) -> str:
        """The input topic's id as of the last batch."""
        return self._input_watcher.topic_id

    @property
    def size_limits(self) -> Mapping[str, int]:
        """The maximum message size of each output topic, in bytes."""
        return self._publisher.size_limits

    def poll(self, limit: int, timeout: float) -> Messages:
        """Return up to `limit` messages as soon as there is one, or none within `timeout`."""
        consumer = self._consumer or self.cluster.retry_while_unavailable(self._join_group)
        try:
            self._run_periodic_tasks(consumer)
            batches, is_waiting = self._batches, not self._batches.pending
            limits = min(limit, batches.count_limit.value), batches.byte_limit.value
            messages = consumer.poll(*limits, timeout if is_waiting else 0)
            if self._exactly_once and messages:
                self._check_input()
            tracker = self.tracker
            if new_partitions := tracker.assigned_partitions - tracker.processed_offsets.keys():
                self._initialize_partitions(consumer, new_partitions)
            if messages := tracker.filter_messages(messages):
                self._polled_batch = Batch(messages, consumer.polled_bytes)
            elif is_waiting:
                tracker.sync_positions(consumer.get_positions())
                self.commit()
            else:
                self.await_delivery()
        except BrokerUnavailableError as error:
            self._leave_group(error)
            return Messages()
        return messages

    def publish(
        self, outputs: Iterable[Output], on_delivery: Iterable[Callable[[], None]] = ()
    ) -> None:
        """Send the last batch's `outputs`, possibly without waiting for their acknowledgement.

        If they are delivered, this or a later call runs the callbacks in `on_delivery`. If not,
        the batch is polled again.
        """
        self.await_delivery()
        if batch := self._polled_batch:
            self._polled_batch, batch.on_delivery = None, on_delivery
            try:
                self._send_batch(batch, outputs)
            except BrokerUnavailableError as error:
                self._recover_batch(batch, error)

    def await_delivery(self) -> None:
        """Wait until the published batch is delivered, or else rewind it and any later batch."""
        batch = self._batches.pending
        try:
            self._batches.complete_delivery()
        except BrokerUnavailableError as error:
            assert batch
            self._recover_batch(batch, error)

    def rewind_batch(self) -> None:
        """Seek to the start of the last batch, so that the next poll returns it again."""
        self._rewind({})

    def on_assign(self, partitions: Collection[Partition]) -> None:
        self._batches.complete_delivery()
        self.tracker.assign(partitions)

    def on_revoke(self, partitions: Collection[Partition]) -> Offsets:
        self._batches.complete_delivery()
        return self.tracker.revoke(partitions)

    def commit(self) -> None:
        """Commit the processed offsets. After a rebalance or an outage, the next call retries."""
        if self._consumer and (offsets := self.tracker.get_uncommitted_offsets()):
            with suppress(BrokerUnavailableError):
                self._consumer.commit(offsets)
                self.tracker.record_commit(offsets)

    def is_drained(self) -> bool:
        """Return whether the whole group's commits have reached `end_offsets`."""
        end_offsets, processed = self._end_offsets, self.tracker.processed_offsets
        if not end_offsets or any(
            offset < end_offsets.get(partition, 0) for partition, offset in processed.items()
        ):
            return False
        self.await_delivery()
        self.commit()
        committed = self._commits.read_offsets()
        return all(committed.get(partition, 0) >= end for partition, end in end_offsets.items())

    def close(self) -> None:
        if not self.cluster.is_unavailable:
            with suppress(BrokerError):
                self._batches.complete_delivery()
            with suppress(BrokerError):
                self.commit()
        self._topic_check.close()
        self._close_consumer()
        self._publisher.close()

    def _run_periodic_tasks(self, consumer: client.Consumer) -> None:
        is_check_due, is_resize_due = self._topic_check.is_due, consumer.is_resize_due
        if is_check_due or is_resize_due or self.tracker.has_pending_resets:
            self._batches.complete_delivery()
            self.tracker.apply_resets()
        if is_resize_due or self._commit_interval.reset_if_due():
            if not self._batches.pending:
                self.tracker.sync_positions(consumer.get_positions())
            # If a larger fetch exhausts the memory, a restart must not repeat the same attempt. A
            # retried asynchronous commit could overwrite a transaction's, or the last of a drain.
            if is_resize_due or self._exactly_once or self._end_offsets:
                self.commit()
            elif offsets := self.tracker.get_uncommitted_offsets():
                consumer.commit_async(offsets)
        if is_check_due:
            self._publisher.check_topics()
            self._commits.read()
            self._check_input()
            self._topic_check.record_success()

    def _send_batch(self, batch: Batch, outputs: Iterable[Output]) -> None:
        assert self._consumer
        if not self._exactly_once:
            self._batches.send(batch, outputs)
            if not self._consumer.can_block_in_rebalance:
                self._batches.complete_delivery()
        elif (member := self._consumer.get_group_metadata()) is None:
            raise BrokerUnavailableError(f"group {self._group} evicted this member")
        else:
            commit = client.TransactionOffsets(batch.next_offsets, self._commits.metadata, member)
            self._batches.transact(batch, outputs, commit)

    def _advance_offsets(self, offsets: Offsets) -> None:
        (self.tracker.record_commit if self._exactly_once else self.tracker.advance)(offsets)

    def _recover_batch(self, batch: Batch, cause: BrokerUnavailableError) -> None:
        """Rewind `batch`, unless its transaction was committed despite the error."""
        partition, offset = min(batch.start_offsets.items())
        log.warning("%s; rewinding to %s", cause, format_position(*partition, offset))
        self._batches.record_failure(batch)
        self._publisher.open()
        if (
            self._exactly_once
            and self._commits.read_offsets().items() >= batch.next_offsets.items()
        ):
            self._batches.record_delivery(batch)
        else:
            self._rewind(batch.start_offsets)

    def _rewind(self, offsets: Offsets) -> None:
        """Seek to `offsets`, and in the other partitions to the start of the polled batch."""
        batch, self._polled_batch = self._polled_batch, None
        try:
            if self._consumer:
                self._consumer.seek(batch.start_offsets | offsets if batch else offsets)
        except BrokerUnavailableError as error:
            self._leave_group(error)

    def _join_group(self) -> client.Consumer:
        cluster = self.cluster
        if self._input_watcher.refresh():
            if self._end_offsets is not None:
                raise BrokerError(f"topic {self.topic} was recreated while it was being drained")
            log.warning("topic %s was recreated; reading it from its beginning", self.topic)
        self._commits = self._build_commits(cluster, self.topic_id)
        fetch_bytes = _TRANSACTION_FETCH_BYTES if self._exactly_once else _FETCH_BYTES
        self._publisher.open()
        consumer = cluster.client.Consumer(
            cluster.connection, self._group, fetch_bytes, self._resolve_offsets
        )
        try:
            consumer.subscribe(self.topic, self, self._commits.metadata)
        except BrokerError:
            consumer.close()
            raise
        self._consumer = consumer
        return consumer

    def _leave_group(self, cause: BrokerUnavailableError) -> None:
        """Discard all local state. Rejoining from the group's commits is always safe."""
        log.warning("%s; rejoining group %s", cause, self._group)
        self._close_consumer()
        self.tracker = OffsetTracker(self._end_offsets)
        time.sleep(0.2)

    def _close_consumer(self) -> None:
        consumer, self._consumer = self._consumer, None
        self._polled_batch = None
        self._batches.discard_pending()
        # Closing revokes the partitions, and that must not block on a commit.
        self.tracker.processed_offsets = {}
        if consumer:
            consumer.close()

    def _initialize_partitions(
        self, consumer: client.Consumer, partitions: frozenset[Partition]
    ) -> None:
        """Load the commits of newly assigned `partitions`, and reset those that are invalid.

        The client itself starts from any commit, valid or not, or from a stale offset lookup.
        """
        commits, invalid_partitions = self._commits.read()
        if invalid_partitions := invalid_partitions & partitions:
            start_offsets = self.cluster.get_start_offsets(self.topic, self._since)
            consumer.commit({p: start_offsets.get(p, 0) for p in invalid_partitions})
            raise BrokerUnavailableError(
                f"the commits in topic {self.topic} are from before it was recreated, or for "
                "another output, so they are reset to its beginning"
            )
        offsets = {p: commits[p][0] for p in partitions & commits.keys()}
        # A fully consumed partition needs an extra commit to get the current metadata. In any
        # other partition, that commit could overwrite the previous owner's transaction.
        if outdated := [p for p in offsets if commits[p][1] != self._commits.metadata]:
            end_offsets = self.cluster.get_end_offsets(self.topic)
            consumed = [p for p in outdated if offsets[p] == end_offsets.get(p)]
            self.tracker.advance({p: offsets.pop(p) for p in consumed})
        self.tracker.record_commit(offsets)

    def _check_input(self) -> None:
        """Raise if the input was recreated, because the clients would reuse their offsets."""
        if self._input_watcher.was_recreated():
            raise BrokerUnavailableError(f"topic {self.topic} has a new id")

    def _are_topics_unchanged(self, cluster: Cluster) -> bool:
        """Runs in another thread. Raises if the group now belongs to another output."""
        self._build_commits(cluster, self.topic_id).read()
        return not any(
            TopicWatcher(cluster, watcher.topic, watcher.topic_id).was_recreated()
            for watcher in (self._input_watcher, *self._publisher.watchers)
        )

    def _resolve_offsets(self, invalid_offsets: Mapping[Partition, int | None]) -> Offsets:
        offsets = self.cluster.reset_out_of_range_offsets(
            {p: offset for p, offset in invalid_offsets.items() if offset is not None}
        )
        if len(offsets) < len(invalid_offsets):
            start_offsets = self.cluster.get_start_offsets(self.topic, self._since)
            start_offsets |= self._commits.read_offsets()
            offsets = {p: start_offsets.get(p, 0) for p in invalid_offsets} | offsets
        self.tracker.schedule_reset(offsets)
        return offsets
