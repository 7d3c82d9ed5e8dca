"""The client interface on kafka-python."""

# pyright bundles the stubs of kafka-python 2.
# pyright: reportAttributeAccessIssue=false

import random
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from kafka import (
    ConsumerRebalanceListener,
    KafkaConsumer,
    KafkaProducer,
    TopicPartition,
    errors,
)
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.partitioner import Partitioner
from kafka.structs import MemberState

from ... import client
from ...connection import Connection
from ...errors import BrokerError, BrokerUnavailableError
from ...messages import (
    MAX_DECOMPRESSED_BYTES,
    Headers,
    Message,
    Messages,
    Offsets,
    Output,
    Partition,
    format_position,
)
from ...timing import Deadline
from ..partitioning import compute_partition
from ..timeout import call_with_timeout
from .admin import Admin as Admin
from .patches import PollByteLimiter
from .setup import connect, to_client_offsets, translate_errors

_REBALANCE_TIMEOUT_SECONDS = 30


class Consumer(client.Consumer, ConsumerRebalanceListener):
    def __init__(
        self,
        connection: Connection,
        group: str | None,
        fetch_bytes: int,
        resolve_offsets: client.OffsetResolver,
    ) -> None:
        self._group = group
        self._resolve_offsets = resolve_offsets
        self._member_id = ""
        self._is_evicted = False
        self._rebalance_deadline = Deadline(_REBALANCE_TIMEOUT_SECONDS)
        self._consumer = connect(
            KafkaConsumer,
            connection,
            group_id=group,
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
            allow_auto_create_topics=False,
            partition_assignment_strategy=[CooperativeStickyAssignor],
            fetch_max_bytes=fetch_bytes,
            max_partition_fetch_bytes=fetch_bytes,
            metadata_max_age_ms=30_000,
            # Also how long a poll sleeps while the member has no partition.
            retry_backoff_ms=50,
            metrics_enabled=False,
            **{name.replace(".", "_"): value for name, value in client.GROUP_SETTINGS.items()},
        )
        self._byte_limiter = PollByteLimiter(self._consumer)

    @property
    def has_joined(self) -> bool:
        return self._consumer.group_metadata().generation_id > 0

    def subscribe(self, topic: str, listener: client.RebalanceListener, metadata: str) -> None:
        self._listener, self._metadata = listener, metadata
        self._consumer.subscribe([topic], listener=self)
        # Load the topic's metadata first, or the first assignment is often empty.
        with translate_errors(f"look up topic {topic}"):
            self._consumer.end_offsets([TopicPartition(topic, 0)])

    def on_partitions_assigned(self, assigned: Collection[Partition]) -> None:
        self._member_id = self._member_id or self._consumer.group_metadata().member_id
        self._listener.on_assign(assigned)

    def on_partitions_revoked(self, revoked: Collection[Partition]) -> None:
        # This is the IO thread, which must not block. The commit still precedes the next join.
        if offsets := self._listener.on_revoke(revoked):
            self.commit_async(offsets)

    def on_partitions_lost(self, lost: Collection[Partition]) -> None:
        self._is_evicted = True

    def assign(self, offsets: Offsets) -> None:
        self._consumer.assign(list(to_client_offsets(offsets)))
        self.seek(offsets)

    def poll(self, limit: int, byte_limit: int, timeout: float) -> Messages:
        fetched = {}
        self._byte_limiter.limit, self._byte_limiter.byte_count = byte_limit, 0
        with translate_errors(f"read as group {self._group}" if self._group else "read"):
            try:
                fetched = self._consumer.poll(timeout * 1000, limit)
            except errors.NoOffsetForPartitionError as error:
                self.seek(self._resolve_offsets(dict.fromkeys(error.args[0])))
            except errors.OffsetOutOfRangeError as error:
                self.seek(self._resolve_offsets(error.args[0]))
            except (errors.CorruptRecordError, errors.UnsupportedCodecError) as error:
                # Some of these errors do not include the partition and offset.
                positions = (
                    format_position(*partition, offset)
                    for partition, offset in sorted(self.get_positions().items())
                )
                raise BrokerError(
                    f"cannot read a corrupt batch: {error}; stopped at {'; '.join(positions)}"
                ) from error
        self.polled_bytes = self._byte_limiter.byte_count
        if self._group:
            self._check_membership()
        return Messages.from_rows(
            Message(r.topic, r.partition, r.offset, r.timestamp, r.key, r.value, r.headers)
            for records in fetched.values()
            for r in records
        )

    def _check_membership(self) -> None:
        member = self._consumer.group_metadata()
        # If it is evicted during a rebalance, the client keeps its stale positions.
        if self._is_evicted or self._member_id not in ("", member.member_id):
            raise BrokerUnavailableError(f"group {self._group} evicted this member")
        # The client never finishes a rebalance for new partitions if a poll times out during it.
        if member.state is MemberState.STABLE:
            self._rebalance_deadline.reset()
        elif self._rebalance_deadline.is_expired:
            raise BrokerUnavailableError(
                f"group {self._group} did not rebalance within {_REBALANCE_TIMEOUT_SECONDS} s"
            )

    def get_positions(self) -> Offsets:
        positions = {}
        for partition in self._consumer.assignment():
            # The next poll resolves a partition that has no position.
            with suppress(errors.KafkaError):
                positions[partition] = self._consumer.position(partition, timeout_ms=0)
        return {partition: offset for partition, offset in positions.items() if offset is not None}

    def seek(self, offsets: Offsets) -> None:
        for partition, offset in offsets.items():
            self._consumer.seek(TopicPartition(*partition), offset)

    def commit(self, offsets: Offsets) -> None:
        with translate_errors(f"commit as group {self._group}"):
            self._consumer.commit(
                to_client_offsets(offsets, self._metadata), client.CONNECT_TIMEOUT_SECONDS * 1000
            )

    def commit_async(self, offsets: Offsets) -> None:
        self._consumer.commit_async(to_client_offsets(offsets, self._metadata))

    def get_group_metadata(self) -> Any:
        member = self._consumer.group_metadata()
        return member if member.member_id == self._member_id and member.generation_id > 0 else None

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=1000)


class _KeyPartitioner(Partitioner):
    def partition(
        self,
        topic: str,
        key: Any,
        serialized_key: Any,
        value: Any,
        serialized_value: Any,
        cluster: Any,
    ) -> int:
        partition_count = len(cluster.partitions_for_topic(topic) or [0])
        return (
            random.randrange(partition_count)
            if key is None
            else compute_partition(key, partition_count)
        )


class _Producer(KafkaProducer):
    def flush(self, timeout: float | None = None) -> None:
        """Suppress errors: the client's `close` calls this, and keeps sending if it raises."""
        with suppress(errors.KafkaError):
            super().flush(timeout)

    def __del__(self) -> None:
        """Do nothing. The inherited finalizer prints a traceback for undelivered messages."""


class Producer(client.Producer):
    def __init__(
        self,
        connection: Connection,
        size_limits: Mapping[str, int],
        transactional_id: str | None,
        compress: bool = False,
    ) -> None:
        self._deliveries: list[tuple[str, Any]] = []
        self._write_action = f"write to {' and '.join(size_limits)}"
        request_bytes = max([*size_limits.values(), client.MAX_REQUEST_BYTES])
        self._producer = connect(
            _Producer,
            connection,
            acks="all",
            enable_idempotence=True,
            transactional_id=transactional_id,
            transaction_timeout_ms=client.TRANSACTION_TIMEOUT_SECONDS * 1000,
            delivery_timeout_ms=client.DELIVERY_TIMEOUT_SECONDS * 1000,
            max_block_ms=client.CONNECT_TIMEOUT_SECONDS * 1000,
            allow_auto_create_topics=False,
            partitioner=_KeyPartitioner(),
            # `flush` sends earlier. The delay only keeps a batch together until then.
            linger_ms=1000,
            batch_size=min([*size_limits.values(), 1 << 19]),
            max_request_size=MAX_DECOMPRESSED_BYTES if compress else request_bytes,
            compression_type="zstd" if compress else None,
            metrics_enabled=False,
        )
        try:
            with translate_errors(self._write_action):
                for topic in size_limits:
                    self._producer.partitions_for(topic)
                if transactional_id:
                    self._producer.init_transactions()
        except BrokerError:
            self.close()
            raise

    def send(self, outputs: Iterable[Output]) -> None:
        send = self._producer.send
        with translate_errors(self._write_action):
            # The client cannot write a null header value, or a null value with a null key, so those
            # values become empty.
            self._deliveries += [
                (
                    topic,
                    send(
                        topic,
                        b"" if value is key is None else value,
                        key,
                        _replace_null_headers(headers),
                    ),
                )
                for topic, key, value, headers in outputs
            ]

    def flush(self, timeout: float) -> bool:
        self._producer.flush(timeout)
        self._deliveries = [
            delivery for delivery in self._deliveries if not delivery[1].succeeded()
        ]
        for topic, delivery in self._deliveries:
            if delivery.failed():
                self.failed_topic = topic
                with translate_errors(f"write to {topic}"):
                    raise delivery.exception
        return not self._deliveries

    def begin_transaction(self) -> None:
        with translate_errors("begin a transaction"):
            self._producer.begin_transaction()

    def commit_transaction(self, transaction_offsets: client.TransactionOffsets | None) -> None:
        def commit() -> None:
            if transaction_offsets:
                offsets = to_client_offsets(
                    transaction_offsets.offsets, transaction_offsets.metadata
                )
                self._producer.send_offsets_to_transaction(
                    offsets, transaction_offsets.group_metadata
                )
            self._producer.commit_transaction()

        with translate_errors("commit a transaction"):
            call_with_timeout(client.REQUEST_TIMEOUT_SECONDS, "commit a transaction", commit)

    def close(self) -> None:
        self._producer.close(0)


def _replace_null_headers(headers: Headers) -> Headers | None:
    return [(name, content or b"") for name, content in headers] if headers else None
