"""Topic and offset queries, and the retry loop for unavailable brokers."""

import logging
import threading
import time
from base64 import urlsafe_b64encode
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Self
from uuid import UUID

from . import client
from .connection import Connection, check_topic_name
from .errors import BrokerError, BrokerUnavailableError, ShutdownRequestedError
from .messages import Commits, Offsets, Partition, format_position
from .timing import Deadline, Interval, Stopwatch

log = logging.getLogger(__name__)

# Without `should_stop`: how long to retry before the first response, and after it.
_INITIAL_TIMEOUT_SECONDS = 3
_RETRY_TIMEOUT_SECONDS = 120
# A reconnect or a leader change takes less than this, and needs no warning.
_WARNING_DELAY_SECONDS = 2
_WARNING_INTERVAL_SECONDS = 30
# The time allowed for a topic's metadata to reach every broker.
_PROPAGATION_SECONDS = 1


class Cluster:
    """A thread-safe admin connection that retries while the brokers are unavailable.

    With `should_stop`, it retries until that returns True, then raises `ShutdownRequestedError`.
    Without it, it raises `BrokerError` after a timeout.
    """

    def __init__(
        self, connection: Connection, should_stop: Callable[[], bool] | None = None
    ) -> None:
        self.connection = connection
        self.client = client.load_client(connection.client)
        self.is_unavailable = False
        self._should_stop = should_stop
        self._timeout_seconds = _INITIAL_TIMEOUT_SECONDS
        self._admin: client.Admin | None = None
        self._topic_id_history: defaultdict[str, list[UUID]] = defaultdict(list)
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            if self._admin:
                self._admin.close()
            self._admin = None

    def create_topic(
        self, topic: str, partition_count: int = -1, settings: Mapping[str, str] | None = None
    ) -> None:
        """Create `topic` unless it exists. A `partition_count` of -1 is the cluster's default."""

        def try_create() -> list[Partition]:
            # Repeated, because the deletion of an earlier topic of this name may be in progress.
            self._query(
                lambda admin: admin.create_topic(topic, partition_count, {**(settings or {})})
            )
            return self._query_partitions(topic)

        if not self.has_topic(topic):
            self._wait_for_topic(topic, try_create, client.REQUEST_TIMEOUT_SECONDS)

    def has_topic(self, topic: str) -> bool:
        return bool(self._query_partitions(topic))

    def list_partitions(self, topic: str) -> list[Partition]:
        """Raise `BrokerError` if `topic` does not exist."""
        return self._wait_for_topic(topic, lambda: self._query_partitions(topic))

    def get_topic_id(self, topic: str) -> str:
        """Return the id of `topic` as Kafka's tools print it, or "" on a cluster without ids.

        A recreated topic has a new id, and an offset is valid for one id only.
        """
        _validate_topic_name(topic)
        known_ids = self._topic_id_history[topic]

        def query_id() -> UUID | None:
            topic_id = self._query(lambda admin: admin.get_topic_id(topic))
            # A broker with stale metadata still returns the id of the deleted topic.
            return None if topic_id in known_ids[:-1] else topic_id

        topic_id = self._wait_for_topic(topic, query_id)
        if topic_id not in known_ids:
            known_ids.append(topic_id)
        return urlsafe_b64encode(topic_id.bytes).decode().rstrip("=") if topic_id.int else ""

    def get_start_offsets(self, topic: str, since: datetime | None = None) -> Offsets:
        """Return each partition's earliest offset, or its first offset at or after `since`."""
        if since is None:
            return self._list_offsets(topic, client.EARLIEST)
        timestamp_ms = max(0, int(since.timestamp() * 1000))
        return self.get_end_offsets(topic) | self._list_offsets(topic, timestamp_ms)

    def get_end_offsets(self, topic: str) -> Offsets:
        """Return each partition's end offset under `read_committed` isolation."""
        return self._list_offsets(topic, client.LATEST)

    def get_committed_offsets(self, group: str, partitions: Collection[Partition]) -> Offsets:
        commits = self.get_commits(group, partitions)
        return {partition: offset for partition, (offset, _) in commits.items()}

    def get_commits(self, group: str, partitions: Collection[Partition]) -> Commits:
        return self._query(lambda admin: admin.get_commits(group, partitions))

    def get_size_limit(self, topic: str) -> int | None:
        """Return `max.message.bytes`, or None if a reachable cluster denies or drops the query."""
        for _ in range(2):
            self.list_partitions(topic)
            with suppress(BrokerError):
                return self._query_once(lambda admin: admin.get_size_limit(topic))
        return None

    def reset_out_of_range_offsets(self, offsets: Mapping[Partition, int]) -> Offsets:
        """Replace each offset outside its partition's range by the start offset, and log why."""
        valid_offsets = dict(offsets)
        for (topic, partition), offset in offsets.items():
            start_offset = self.get_start_offsets(topic).get((topic, partition), 0)
            if offset < start_offset:
                cause = f"retention removed {start_offset - offset} offsets before they were read"
            elif offset > self.get_end_offsets(topic).get((topic, partition), 0):
                cause = "the partition was truncated or recreated"
            else:
                continue
            valid_offsets[topic, partition] = start_offset
            position = format_position(topic, partition, offset)
            log.warning(
                f"{position}: {cause}; resuming from offset {start_offset}",
                extra={"topic": topic, "partition": partition, "offset": offset},
            )
        return valid_offsets

    def retry_while_unavailable[T](self, operation: Callable[[], T]) -> T:
        """Call `operation` until it does not raise `BrokerUnavailableError`."""
        stopwatch = Stopwatch()
        warning = Interval(_WARNING_INTERVAL_SECONDS, initial_delay_seconds=_WARNING_DELAY_SECONDS)
        has_logged = False
        while True:
            try:
                result = operation()
            except BrokerUnavailableError as error:
                if not self._should_stop and stopwatch.elapsed_seconds > self._timeout_seconds:
                    raise BrokerError(str(error)) from error
                self.raise_if_stopping(error)
                if warning.reset_if_due():
                    log.warning("waiting for the broker: %s", error)
                    self.is_unavailable = has_logged = True
                time.sleep(0.2)
                continue
            if has_logged:
                log.info("the broker is available again after %.0f s", stopwatch.elapsed_seconds)
            self.is_unavailable = False
            self._timeout_seconds = _RETRY_TIMEOUT_SECONDS
            return result

    def raise_if_stopping(self, cause: object) -> None:
        if self._should_stop and self._should_stop():
            raise ShutdownRequestedError(f"stopped while waiting for the broker: {cause}")

    def _query_partitions(self, topic: str) -> list[Partition]:
        _validate_topic_name(topic)
        return self._query(lambda admin: admin.list_partitions(topic))

    def _wait_for_topic[T](
        self,
        topic: str,
        query: Callable[[], T | None],
        timeout_seconds: float = _PROPAGATION_SECONDS,
    ) -> T:
        """Repeat `query` until it has a result. The timeout starts at its first empty result."""
        deadline = None
        while not (result := query()):
            deadline = deadline or Deadline(timeout_seconds)
            if deadline.is_expired:
                raise BrokerError(f"topic {topic} does not exist on {self.connection.brokers}")
            time.sleep(0.05)
        return result

    def _list_offsets(self, topic: str, timestamp_ms: int) -> Offsets:
        def query_offsets() -> Offsets:
            partitions = self.list_partitions(topic)
            return self._query_once(lambda admin: admin.list_offsets(partitions, timestamp_ms))

        return self.retry_while_unavailable(query_offsets)

    def _query[T](self, request: Callable[[client.Admin], T]) -> T:
        return self.retry_while_unavailable(lambda: self._query_once(request))

    def _query_once[T](self, request: Callable[[client.Admin], T]) -> T:
        with self._lock:
            self._admin = self._admin or self.client.Admin(self.connection)
            try:
                return request(self._admin)
            except BrokerUnavailableError:
                self.close()
                raise


def _validate_topic_name(topic: str) -> None:
    try:
        check_topic_name(topic)
    except ValueError as error:
        raise BrokerError(str(error)) from None
