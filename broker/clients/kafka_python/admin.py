"""Topics and offsets through kafka-python."""

# pyright bundles the stubs of kafka-python 2.
# pyright: reportAttributeAccessIssue=false

from collections.abc import Collection
from contextlib import closing, suppress
from typing import Any
from uuid import UUID

from kafka import (
    IsolationLevel,
    KafkaAdminClient,
    KafkaProducer,
    TopicPartition,
    errors,
)
from kafka.admin import ConfigResource, ConfigResourceType

from ... import client
from ...connection import Connection
from ...messages import Commits, Offsets, Partition
from .patches import get_cluster_id
from .setup import connect, from_client_offsets, translate_errors


class Admin(client.Admin):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._admin = connect(KafkaAdminClient, connection)

    def list_partitions(self, topic: str) -> list[Partition]:
        response = self._describe_topic(topic)
        return sorted((topic, partition["partition_index"]) for partition in response["partitions"])

    def get_topic_id(self, topic: str) -> UUID | None:
        response = self._describe_topic(topic)
        if not response["partitions"]:
            return None
        return UUID(str(response["topic_id"])) if response.get("topic_id") else UUID(int=0)

    def create_topic(self, topic: str, partition_count: int, settings: dict[str, str]) -> None:
        with translate_errors(f"create topic {topic}"), suppress(errors.TopicAlreadyExistsError):
            if self._is_mock_cluster():
                # The mock cluster creates a topic on a metadata request.
                with closing(connect(KafkaProducer, self._connection)) as producer:
                    producer.partitions_for(topic)
                return
            self._admin.create_topics(
                {topic: {"num_partitions": partition_count, "configs": settings}}
            )

    def get_size_limit(self, topic: str) -> int | None:
        resource = ConfigResource(ConfigResourceType.TOPIC, topic, {"max.message.bytes": ""})
        with translate_errors(f"read the settings of topic {topic}"), suppress(KeyError):
            if self._is_mock_cluster():
                return None
            response = self._admin.describe_configs([resource], config_filter="all")
            return int(response["topic"][topic]["max.message.bytes"]["value"])

    def list_offsets(self, partitions: Collection[Partition], timestamp_ms: int) -> Offsets:
        requested = {TopicPartition(*partition): timestamp_ms for partition in partitions}
        with translate_errors("list offsets"):
            response = self._admin.list_partition_offsets(
                requested, IsolationLevel.READ_COMMITTED, client.CONNECT_TIMEOUT_SECONDS * 1000
            )
        return from_client_offsets(response)

    def get_commits(self, group: str, partitions: Collection[Partition]) -> Commits:
        requested = [TopicPartition(*partition) for partition in partitions]
        with translate_errors(f"read the offsets of group {group}"):
            response = self._admin.list_group_offsets({group: requested})[group]
        return {
            partition: (offset, response[partition].metadata or "")
            for partition, offset in from_client_offsets(response).items()
        }

    def close(self) -> None:
        self._admin.close()

    def _describe_topic(self, topic: str) -> dict[str, Any]:
        with translate_errors(f"look up topic {topic}"):
            [response] = self._admin.describe_topics([topic])
            error_class = errors.for_code(response["error_code"])
            if error_class not in (errors.NoError, errors.UnknownTopicOrPartitionError):
                raise error_class()
        return response

    def _is_mock_cluster(self) -> bool:
        return get_cluster_id(self._admin).startswith(client.MOCK_CLUSTER_ID_PREFIX)
