"""Cluster operations by administrators and other programs, through a separate client."""

from confluent_kafka import ConsumerGroupTopicPartitions, Producer, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
)

from tests.clusters import make_unique_name, wait_until


def call_admin_api(brokers, action, request):
    admin = AdminClient({"bootstrap.servers": brokers})
    return [future.result(60) for future in getattr(admin, action)(request).values()]


def delete_topic(cluster, topic):
    call_admin_api(cluster.connection.brokers, "delete_topics", [topic])
    wait_until(lambda: not cluster.has_topic(topic))


def recreate_topic(cluster, topic, partition_count=1):
    """Delete `topic` and create it again immediately."""
    delete_topic(cluster, topic)
    cluster.create_topic(topic, partition_count)


def delete_records_before(cluster, topic, offset):
    call_admin_api(cluster.connection.brokers, "delete_records", [TopicPartition(topic, 0, offset)])


def add_partitions(cluster, topic, partition_count):
    call_admin_api(
        cluster.connection.brokers, "create_partitions", [NewPartitions(topic, partition_count)]
    )
    wait_until(lambda: len(cluster.list_partitions(topic)) == partition_count)


def set_size_limit(cluster, topic, limit):
    entry = ConfigEntry(
        "max.message.bytes", str(limit), incremental_operation=AlterConfigOpType.SET
    )
    resource = ConfigResource("topic", topic, incremental_configs=[entry])
    call_admin_api(cluster.connection.brokers, "incremental_alter_configs", [resource])
    wait_until(lambda: cluster.get_size_limit(topic) == limit)


def produce_messages(cluster, topic, messages, **settings):
    """Produce (key, value) pairs with a producer that has `settings`."""
    settings = {name.replace("_", "."): value for name, value in settings.items()}
    failures = []
    settings |= {"message.max.bytes": 10**9, "on_delivery": lambda error, _: failures.append(error)}
    producer = Producer({"bootstrap.servers": cluster.connection.brokers} | settings)
    producer.list_topics(topic)
    for count, (key, value) in enumerate(messages, 1):
        producer.produce(topic, value, key)
        if count % 200 == 0:
            producer.flush(120)
    assert producer.flush(120) == 0
    assert not any(failures), failures


def commit_offset(cluster, group, topic, offset):
    offsets = ConsumerGroupTopicPartitions(group, [TopicPartition(topic, 0, offset)])
    call_admin_api(cluster.connection.brokers, "alter_consumer_group_offsets", [offsets])


def produce_in_transaction(cluster, topic, value, commit):
    producer = Producer(
        {"bootstrap.servers": cluster.connection.brokers, "transactional.id": make_unique_name()}
    )
    producer.list_topics(topic)
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(topic, value)
    producer.flush()
    producer.commit_transaction(60) if commit else producer.abort_transaction(60)


def get_topic_settings(cluster, topic):
    resource = ConfigResource("topic", topic)
    return call_admin_api(cluster.connection.brokers, "describe_configs", [resource])[0]
