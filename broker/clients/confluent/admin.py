"""Topics and offsets through confluent-kafka."""

# pyright: reportPrivateImportUsage=false

import struct
from collections.abc import Callable, Collection
from typing import Any
from uuid import UUID

import confluent_kafka
from confluent_kafka import (
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
    admin,
)

from ... import client
from ...connection import Connection
from ...errors import BrokerUnavailableError
from ...messages import Commits, Offsets, Partition
from .setup import (
    READER_GROUP,
    ClientHandle,
    filter_valid_offsets,
    from_client_offsets,
    to_client_offsets,
)


class Admin(client.Admin):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._handle = ClientHandle(admin.AdminClient, connection, {})
        self._admin = self._handle.client
        self._group_consumers: dict[str, ClientHandle] = {}

    def list_partitions(self, topic: str) -> list[Partition]:
        with self._handle.translate_errors(f"look up topic {topic}"):
            metadata = self._fetch_metadata(topic).topics[topic]
            if metadata.error and metadata.error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise KafkaException(metadata.error)
        return [(topic, number) for number in sorted(metadata.partitions)]

    def get_topic_id(self, topic: str) -> UUID | None:
        with self._handle.translate_errors(f"look up topic {topic}"):
            if self._is_mock_cluster(topic):
                return UUID(int=0)
            request, unknown_topic = TopicCollection([topic]), KafkaError.UNKNOWN_TOPIC_OR_PART
            response = self._send_request(
                self._admin.describe_topics, request, ignored_error=unknown_topic
            )
        if not response:
            return None
        topic_id = response[topic].topic_id
        high, low = topic_id.get_most_significant_bits(), topic_id.get_least_significant_bits()
        return UUID(bytes=struct.pack(">qq", high, low))

    def create_topic(self, topic: str, partition_count: int, settings: dict[str, str]) -> None:
        with self._handle.translate_errors(f"create topic {topic}"):
            if self._is_mock_cluster(topic):
                # The mock cluster creates a topic on a metadata request.
                auto_create = {"allow.auto.create.topics": True}
                producer = ClientHandle(
                    confluent_kafka.Producer, self._connection, auto_create
                ).client
                producer.list_topics(topic, client.CONNECT_TIMEOUT_SECONDS)
                return
            new_topic = admin.NewTopic(topic, partition_count, config=settings)
            self._send_request(
                self._admin.create_topics,
                [new_topic],
                ignored_error=KafkaError.TOPIC_ALREADY_EXISTS,
            )

    def get_size_limit(self, topic: str) -> int | None:
        resource = admin.ConfigResource(admin.ResourceType.TOPIC, topic)
        with self._handle.translate_errors(f"read the settings of topic {topic}"):
            if self._is_mock_cluster(topic):
                return None
            response = self._send_request(self._admin.describe_configs, [resource])
        setting = response[resource].get("max.message.bytes")
        return int(setting.value) if setting and setting.value else None

    def list_offsets(self, partitions: Collection[Partition], timestamp_ms: int) -> Offsets:
        """If a broker disconnects, the admin client returns a negative offset and no error."""
        offset_specs = {
            client.EARLIEST: admin.OffsetSpec.earliest(),
            client.LATEST: admin.OffsetSpec.latest(),
        }
        if timestamp_ms not in offset_specs:
            # For a real timestamp a negative offset is a valid result, so use a consumer.
            handle, timestamps = (
                self._get_consumer(READER_GROUP),
                dict.fromkeys(partitions, timestamp_ms),
            )
            with handle.translate_errors("list offsets"):
                response = handle.client.offsets_for_times(
                    to_client_offsets(timestamps), client.REQUEST_TIMEOUT_SECONDS
                )
                return from_client_offsets(response)
        requested = {
            TopicPartition(*partition): offset_specs[timestamp_ms] for partition in partitions
        }
        with self._handle.translate_errors("list offsets"):
            level = IsolationLevel.READ_COMMITTED
            response = self._send_request(
                self._admin.list_offsets, requested, isolation_level=level
            )
        if any(info.offset < 0 for info in response.values()):
            raise BrokerUnavailableError("cannot list offsets: a broker did not respond")
        return {(p.topic, p.partition): info.offset for p, info in response.items()}

    def get_commits(self, group: str, partitions: Collection[Partition]) -> Commits:
        requested = [TopicPartition(*partition) for partition in partitions]
        # The admin client's own call crashes the process when the group's coordinator has moved
        # (librdkafka issue 5040).
        handle = self._get_consumer(group)
        with handle.translate_errors(f"read the offsets of group {group}"):
            try:
                response = handle.client.committed(requested, client.CONNECT_TIMEOUT_SECONDS)
            except KafkaException:
                # A denied coordinator lookup raises a timeout. The cause is in an event.
                event = handle.client.poll(0)
                if event is not None and event.error():
                    raise KafkaException(event.error()) from None
                raise
            return {
                (p.topic, p.partition): (p.offset, _read_commit_metadata(p))
                for p in filter_valid_offsets(response)
            }

    def close(self) -> None:
        for handle in self._group_consumers.values():
            handle.client.close()
        # The client closes when its last reference goes, and a traceback may hold the handle.
        del self._admin, self._handle.client

    def _get_consumer(self, group: str) -> ClientHandle:
        """Return a consumer for `group` that never joins it."""
        if group not in self._group_consumers:
            settings = {
                "group.id": group,
                "isolation.level": "read_uncommitted",
                "enable.auto.commit": False,
            }
            self._group_consumers[group] = ClientHandle(
                confluent_kafka.Consumer, self._connection, settings
            )
        return self._group_consumers[group]

    def _fetch_metadata(self, topic: str) -> Any:
        try:
            return self._admin.list_topics(topic, client.CONNECT_TIMEOUT_SECONDS)
        finally:
            self._admin.poll(0)  # Runs the error callback for a failed connection.

    def _is_mock_cluster(self, topic: str) -> bool:
        """Not cached: after a disconnect, the next call would time out without this request."""
        return (self._fetch_metadata(topic).cluster_id or "").startswith(
            client.MOCK_CLUSTER_ID_PREFIX
        )

    def _send_request(
        self,
        method: Callable[..., Any],
        request: Any,
        ignored_error: int | None = None,
        **options: Any,
    ) -> dict[Any, Any]:
        futures = method(request, request_timeout=client.REQUEST_TIMEOUT_SECONDS, **options)
        try:
            return {key: future.result() for key, future in futures.items()}
        except KafkaException as error:
            if error.args[0].code() != ignored_error:
                raise
            return {}


def _read_commit_metadata(partition: TopicPartition) -> str:
    """The client expects a C string, and reads past the end of another client's metadata."""
    try:
        return partition.metadata or ""
    except UnicodeDecodeError as error:
        return error.object.decode(errors="replace")
