"""The Kafka client interface, implemented by `kafka_python` and `confluent`.

Every call has a timeout. A retriable failure raises `BrokerUnavailableError`, and any other failure
raises `BrokerError`.
"""

import importlib
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple, Protocol, cast
from uuid import UUID

from .connection import Connection
from .errors import BrokerError
from .messages import Commits, Messages, Offsets, Output, Partition

# Kafka's sentinel timestamps in a ListOffsets request.
EARLIEST = -2
LATEST = -1

REQUEST_TIMEOUT_SECONDS = 10
CONNECT_TIMEOUT_SECONDS = 4
DELIVERY_TIMEOUT_SECONDS = 30
# Bounds how long a dead worker's open transaction blocks the readers of its output.
TRANSACTION_TIMEOUT_SECONDS = 15

# Azure Event Hubs disconnects on a request over 1,046,528 bytes. 2,048 are reserved for framing.
MAX_REQUEST_BYTES = 1_046_528 - 2048
POLL_CHUNK_SIZE = 8
"""A poll checks `byte_limit` after this many messages, which bounds how far it can exceed it."""

GROUP_SETTINGS = {"session.timeout.ms": 15_000, "heartbeat.interval.ms": 1_000}
MOCK_CLUSTER_ID_PREFIX = "mockCluster"
"""The prefix of the cluster id of librdkafka's mock cluster."""

OffsetResolver = Callable[[Mapping[Partition, int | None]], Offsets]
"""Returns start offsets for partitions whose offset is unknown (None) or out of range."""


class TransactionOffsets(NamedTuple):
    """The consumer offsets that a group member commits within a transaction."""

    offsets: Offsets
    metadata: str
    group_metadata: Any


class Admin(Protocol):
    def __init__(self, connection: Connection) -> None: ...

    def list_partitions(self, topic: str) -> list[Partition]:
        """Return the current partitions, or an empty list if `topic` does not exist."""
        ...

    def get_topic_id(self, topic: str) -> UUID | None:
        """Return None if `topic` does not exist, and a zero UUID on a cluster without ids."""

    def create_topic(self, topic: str, partition_count: int, settings: dict[str, str]) -> None:
        """Create `topic` unless it exists. A `partition_count` of -1 is the cluster's default."""

    def get_size_limit(self, topic: str) -> int | None:
        """Return the topic's `max.message.bytes`, or None if it is unreadable."""

    def list_offsets(self, partitions: Collection[Partition], timestamp_ms: int) -> Offsets:
        """Return the first offsets at or after `timestamp_ms`, omitting partitions with none."""
        ...

    def get_commits(self, group: str, partitions: Collection[Partition]) -> Commits: ...

    def close(self) -> None: ...


class RebalanceListener(Protocol):
    """Rebalance callbacks, called only during a poll."""

    def on_assign(self, partitions: Collection[Partition]) -> None: ...

    def on_revoke(self, partitions: Collection[Partition]) -> Offsets:
        """Release `partitions`, and return the offsets to commit before the next owner starts."""
        ...


class Consumer(Protocol):
    @property
    def is_resize_due(self) -> bool:
        """Whether the next poll changes the fetch size, and with it the peak memory."""
        return False

    can_block_in_rebalance: bool = False
    """Whether a `RebalanceListener` may block without stopping the member's heartbeats."""
    polled_bytes: int = 0
    """The total size of the values that the last poll returned."""

    def __init__(
        self,
        connection: Connection,
        group: str | None,
        fetch_bytes: int,
        resolve_offsets: OffsetResolver,
    ) -> None: ...

    @property
    def has_joined(self) -> bool: ...

    def subscribe(self, topic: str, listener: RebalanceListener, metadata: str) -> None:
        """Join the group. `metadata` is attached to each commit."""

    def assign(self, offsets: Offsets) -> None: ...

    def poll(self, limit: int, byte_limit: int, timeout: float) -> Messages:
        """Return as soon as there is a message. Replace the consumer after a retriable error.

        A batch that decompresses to more than `MAX_DECOMPRESSED_BYTES` is returned as one empty
        message with `UNREAD_HEADER`.
        """
        ...

    def get_positions(self) -> Offsets: ...

    def seek(self, offsets: Offsets) -> None: ...

    def commit(self, offsets: Offsets) -> None: ...

    def commit_async(self, offsets: Offsets) -> None:
        """Send a commit, and ignore its result."""

    def get_group_metadata(self) -> Any:
        """Return None after eviction: the brokers would accept blank metadata without fencing."""

    def close(self) -> None: ...


class Producer(Protocol):
    """Must be replaced after any error."""

    failed_topic: str | None = None
    """The topic of the delivery whose failure made `flush` raise."""

    def __init__(
        self,
        connection: Connection,
        size_limits: Mapping[str, int],
        transactional_id: str | None,
        compress: bool = False,
    ) -> None:
        """With `compress`, a message's uncompressed size may exceed its topic's limit."""

    def send(self, outputs: Iterable[Output]) -> None: ...

    def flush(self, timeout: float) -> bool:
        """Return whether all sent messages are acknowledged. Raise if a delivery failed."""
        ...

    def begin_transaction(self) -> None: ...

    def commit_transaction(self, transaction_offsets: TransactionOffsets | None) -> None: ...

    def close(self) -> None:
        """Discard unsent messages, because a late delivery could overwrite a newer label."""


class Client(Protocol):
    Admin: type[Admin]
    Consumer: type[Consumer]
    Producer: type[Producer]


def load_client(name: str) -> Client:
    try:
        return cast(
            Client,
            importlib.import_module(f".clients.{name.replace('-', '_')}.client", __package__),
        )
    except ModuleNotFoundError as error:
        if error.name != "confluent_kafka":
            raise
        raise BrokerError("--client confluent needs: pip install 'newsdesk[fast]'") from None
