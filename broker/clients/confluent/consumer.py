"""The consumer on confluent-kafka."""

from bisect import bisect_left
from collections.abc import Iterable
from contextlib import closing, suppress
from itertools import compress
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from ... import client
from ...connection import Connection
from ...errors import BrokerError, BrokerUnavailableError
from ...messages import (
    MAX_DECOMPRESSED_BYTES,
    Headers,
    Message,
    Messages,
    Offsets,
    Partition,
    build_unread_headers,
    format_position,
)
from ...timing import Deadline
from .fetch_size import MIN_FETCH_BYTES, FetchSize
from .setup import READER_GROUP, ClientHandle, from_client_offsets, to_client_offsets

# `byte_limit` counts only values. This timeout cheaply bounds the size of keys and headers.
_DRAIN_TIMEOUT_SECONDS = 0.05
_CORRUPTION_ERRORS = {KafkaError._BAD_MSG, KafkaError._NOT_IMPLEMENTED, KafkaError.INVALID_MSG}
_EXPECTED_PROBE_ERRORS = {KafkaError._BAD_COMPRESSION, KafkaError._PARTITION_EOF}
_JOIN_POLL_SECONDS = 0.01
_LARGE_MESSAGE_BYTES = 64 << 10
_SMALL_MESSAGE_CHUNK_SIZE = 128
_Event: Any = confluent_kafka.Message


class Consumer(client.Consumer):
    """One client fetches, and another is the group's member.

    librdkafka fixes the fetch size at creation. Kept apart, the fetching client can be replaced
    with one of another size without a rebalance.
    """

    can_block_in_rebalance = True

    def __init__(
        self,
        connection: Connection,
        group: str | None,
        fetch_bytes: int,
        resolve_offsets: client.OffsetResolver,
    ) -> None:
        self._connection, self._group = connection, group
        self._resolve_offsets = resolve_offsets
        self._has_joined = self._is_evicted = False
        self._settings = {
            "group.id": group or READER_GROUP,
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "auto.offset.reset": "error",
            "isolation.level": "read_committed",
            "socket.timeout.ms": client.REQUEST_TIMEOUT_SECONDS * 1000,
            "check.crcs": True,
            "fetch.max.bytes": MIN_FETCH_BYTES,
            "receive.message.max.bytes": MAX_DECOMPRESSED_BYTES,
            "max.partition.fetch.bytes": fetch_bytes,
            "queued.max.messages.kbytes": 2 * fetch_bytes >> 10,
            "fetch.queue.backoff.ms": 5,
            "fetch.error.backoff.ms": 100,
            "topic.metadata.refresh.interval.ms": 30_000,
        }
        protocol = connection.options.get("group.protocol", "")
        self._is_classic_protocol = protocol.lower() != "consumer"
        if self._is_classic_protocol:  # Otherwise the brokers control these settings.
            self._settings |= client.GROUP_SETTINGS
            self._settings["partition.assignment.strategy"] = "cooperative-sticky"
        self._fetch_size = FetchSize(fetch_bytes)
        self._start_offsets: Offsets = {}
        """Where each assigned partition resumes if the fetcher has returned none of it yet."""
        self._member: ClientHandle | None = None
        self._create_fetcher()

    @property
    def has_joined(self) -> bool:
        return self._has_joined

    @property
    def is_resize_due(self) -> bool:
        return self._fetch_size.is_resize_due

    def subscribe(self, topic: str, listener: client.RebalanceListener, metadata: str) -> None:
        self._metadata = metadata

        def on_assign(member: Any, partitions: list[TopicPartition]) -> None:
            self._has_joined = True
            member.incremental_assign(partitions)
            member.pause(partitions)
            assigned = [(p.topic, p.partition) for p in partitions]
            self.assign(dict.fromkeys(assigned, confluent_kafka.OFFSET_STORED))
            listener.on_assign(assigned)

        def on_revoke(_: Any, partitions: list[TopicPartition]) -> None:
            revoked = [(p.topic, p.partition) for p in partitions]
            self._unassign(revoked)
            if offsets := listener.on_revoke(revoked):
                with suppress(BrokerError):
                    self.commit(offsets)

        def on_lost(*_: Any) -> None:
            self._is_evicted = True

        # The member fetches nothing, so the offset that it would start from does not matter.
        settings = self._settings | {"auto.offset.reset": "latest"}
        self._member = ClientHandle(confluent_kafka.Consumer, self._connection, settings)
        self._member.client.subscribe(
            [topic], on_assign=on_assign, on_revoke=on_revoke, on_lost=on_lost
        )
        # Unless it is connected when it gets its partitions, it waits a second for their offsets.
        with self._fetcher.translate_errors(f"look up topic {topic}"):
            self._fetcher.client.list_topics(topic, client.CONNECT_TIMEOUT_SECONDS)

    def assign(self, offsets: Offsets) -> None:
        self._start_offsets |= offsets
        self._fetcher.client.incremental_assign(to_client_offsets(offsets))

    def _unassign(self, partitions: Iterable[Partition]) -> None:
        offsets = {p: self._start_offsets.pop(p) for p in partitions if p in self._start_offsets}
        self._fetcher.client.incremental_unassign(to_client_offsets(offsets))

    def _create_fetcher(self) -> None:
        settings = self._settings | self._fetch_size.build_client_settings()
        self._fetcher = ClientHandle(confluent_kafka.Consumer, self._connection, settings)

    def _replace_fetcher(self) -> None:
        offsets, old_client = self._start_offsets | self.get_positions(), self._fetcher.client
        # Closing would deliver the old client's last statistics, so it precedes the new window.
        old_client.close()
        self._create_fetcher()
        self.assign(offsets)

    def poll(self, limit: int, byte_limit: int, timeout: float) -> Messages:
        action = f"read as group {self._group}" if self._group else "read"
        if self._member:
            self._poll_member(self._member, action, 0 if self._start_offsets else timeout)
        with self._fetcher.translate_errors(action):
            if self._fetch_size.is_resize_due:
                self._replace_fetcher()
            is_active = self._start_offsets or not self._member
            events = self._poll_events(limit, byte_limit, timeout if is_active else 0)
            failures = [*compress(events, map(_Event.error, events))]
            if failures:
                messages = _build_messages([event for event in events if not event.error()])
                messages = Messages.from_rows([*messages, *self._handle_errors(failures)])
            else:
                messages = _build_messages(events)
        self._fetcher.raise_connection_error()
        if self._member and messages:
            # The member may have been evicted while the process was paused in the fetch.
            self._poll_member(self._member, action, 0)
        return messages

    def _poll_member(self, member: ClientHandle, action: str, timeout: float) -> None:
        """Run the rebalance callbacks. Wait up to `timeout` for a first partition."""
        deadline = Deadline(timeout)
        with member.translate_errors(action):
            while True:
                event = member.client.poll(min(deadline.remaining_seconds, _JOIN_POLL_SECONDS))
                if event is not None and event.error():
                    raise KafkaException(event.error())
                if self._is_evicted:
                    raise BrokerUnavailableError(f"group {self._group} evicted this member")
                if self._start_offsets or deadline.is_expired:
                    break
        member.raise_connection_error()

    def _poll_events(self, limit: int, byte_limit: int, timeout: float) -> list[Any]:
        # `consume` alone would block until its batch is full.
        if (first := self._fetcher.client.poll(timeout)) is None:
            self.polled_bytes = 0
            return []
        events, byte_count, consume = [first], len(first), self._fetcher.client.consume
        deadline = Deadline(_DRAIN_TIMEOUT_SECONDS)
        while len(events) < limit and byte_count < byte_limit and not deadline.is_expired:
            is_small = len(events) > 1 and byte_count < _LARGE_MESSAGE_BYTES * len(events)
            chunk_size = _SMALL_MESSAGE_CHUNK_SIZE if is_small else client.POLL_CHUNK_SIZE
            if not (chunk := consume(min(limit - len(events), chunk_size), 0)):
                break
            events += chunk
            byte_count += sum(map(len, chunk))
        self.polled_bytes = byte_count
        return events

    def _handle_errors(self, failures: list[Any]) -> list[Message]:
        """Raise fatal errors and reset invalid offsets. Return oversized batches' placeholders."""
        invalid_offsets: dict[Partition, int | None] = {}
        oversized: Offsets = {}
        for event in failures:
            error, offset = event.error(), event.offset()
            if error.code() == KafkaError._AUTO_OFFSET_RESET:
                is_known = offset is not None and offset >= 0
                invalid_offsets[event.topic(), event.partition()] = offset if is_known else None
            elif error.code() == KafkaError._BAD_COMPRESSION:
                # The checksum and the broker's decompression passed, so the cause is the size.
                oversized[event.topic(), event.partition()] = offset
            elif error.code() in _CORRUPTION_ERRORS:
                position = format_position(event.topic(), event.partition(), offset)
                raise BrokerError(f"cannot read a corrupt batch at {position}: {error.str()}")
            elif self._group or error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
                raise KafkaException(error)
        assigned = set(self._start_offsets)
        if invalid_offsets := {
            partition: offset
            for partition, offset in invalid_offsets.items()
            if partition in assigned
        }:
            # The client has stopped fetching these partitions, and cannot seek in them.
            start_offsets = self._resolve_offsets(invalid_offsets)
            self._unassign(start_offsets)
            self.assign(start_offsets)
        return [
            self._skip_batch(partition, offset)
            for partition, offset in oversized.items()
            if partition in assigned
        ]

    def _skip_batch(self, partition: Partition, first: int) -> Message:
        """Seek past an oversized batch. The client reports only its start: bisect for its end."""
        settings = self._settings | {"enable.partition.eof": True}
        with closing(
            ClientHandle(confluent_kafka.Consumer, self._connection, settings).client
        ) as probe:

            def is_past_batch(offset: int) -> bool:
                probe.assign(to_client_offsets({partition: offset}))
                if (event := probe.poll(client.REQUEST_TIMEOUT_SECONDS)) is None:
                    raise BrokerUnavailableError(
                        f"cannot read {format_position(*partition, offset)}"
                    )
                if (error := event.error()) and error.code() not in _EXPECTED_PROBE_ERRORS:
                    raise KafkaException(error)
                return event.offset() > first

            _, end = probe.get_watermark_offsets(
                TopicPartition(*partition), client.REQUEST_TIMEOUT_SECONDS
            )
            next_offset = bisect_left(range(end), True, lo=first + 1, key=is_past_batch)
        self.seek({partition: next_offset})
        return Message(
            *partition, next_offset - 1, -1, None, b"", build_unread_headers(first, next_offset - 1)
        )

    def get_positions(self) -> Offsets:
        """A new fetcher has no position until it reads, but may start past transaction markers."""
        fetcher = self._fetcher.client
        start_offsets = {p: offset for p, offset in self._start_offsets.items() if offset >= 0}
        with self._fetcher.translate_errors("read positions"):
            return start_offsets | from_client_offsets(fetcher.position(fetcher.assignment()))

    def seek(self, offsets: Offsets) -> None:
        self._start_offsets |= {p: offsets[p] for p in offsets.keys() & self._start_offsets.keys()}
        with self._fetcher.translate_errors("seek"):
            for partition in to_client_offsets(offsets):
                self._fetcher.client.seek(partition)

    def commit(self, offsets: Offsets) -> None:
        assert self._member
        with self._member.translate_errors(f"commit as group {self._group}"):
            requested = to_client_offsets(offsets, self._metadata)
            from_client_offsets(self._member.client.commit(offsets=requested, asynchronous=False))

    def commit_async(self, offsets: Offsets) -> None:
        assert self._member
        with self._member.translate_errors(f"commit as group {self._group}"):
            self._member.client.commit(offsets=to_client_offsets(offsets, self._metadata))

    def get_group_metadata(self) -> Any:
        assert self._member
        metadata = self._member.client.consumer_group_metadata()
        return metadata if self._member.client.memberid() else None

    def close(self) -> None:
        if member := self._member:
            with suppress(KafkaException):
                self._leave_group(member.client)
            # `close` can deadlock, holding the GIL, if it overlaps a rebalance (librdkafka#4884).
            # Releasing the last reference destroys the client without running its callbacks.
            self._member = None
            del member.client
        with suppress(KafkaException):
            self._fetcher.client.close()

    def _leave_group(self, member: Any) -> None:
        """A static member stays in the group, so that its restart causes no rebalance."""
        if "group.instance.id" not in self._connection.options:
            member.unsubscribe()
            deadline = Deadline(client.CONNECT_TIMEOUT_SECONDS)
            # During a rebalance, the client leaves only at its end, and then clears its classic id.
            while not deadline.is_expired and (
                member.assignment() or (self._is_classic_protocol and member.memberid())
            ):
                member.poll(_JOIN_POLL_SECONDS)


def _build_messages(events: list[Any]) -> Messages:
    """Each field is read by `map`, so that no Python function runs per message."""
    return Messages(
        [*map(_Event.topic, events)],
        [*map(_Event.partition, events)],
        [*map(_Event.offset, events)],
        [timestamp for _, timestamp in map(_Event.timestamp, events)],
        [*map(_Event.key, events)],
        [*map(_Event.value, events)],
        [headers or () for headers in _read_headers(events)],
    )


def _read_headers(messages: list[Any]) -> list[Headers | None]:
    """Return each message's headers, or None if a header name is not UTF-8.

    For such a name the client sets an exception but still returns a result. `map` turns that into
    an immediate SystemError, whereas a plain call can leave it pending for unrelated code.
    """
    results, header_iterator = [], map(confluent_kafka.Message.headers, messages)
    while len(results) < len(messages):
        try:
            results += header_iterator
        except SystemError:
            results.append(None)  # A second call on that message would crash the process.
    return results
