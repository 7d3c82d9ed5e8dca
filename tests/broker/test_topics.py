"""Creating, writing and reading topics outside a group."""

import time
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from confluent_kafka import Producer

from newsdesk.broker.clients.partitioning import compute_partition
from newsdesk.broker.cluster import Cluster
from newsdesk.broker.errors import BrokerError, BrokerUnavailableError, MessageTooLargeError
from newsdesk.broker.messages import compute_message_size
from newsdesk.broker.publisher import Publisher
from newsdesk.broker.reader import Reader, fetch_messages
from newsdesk.broker.sender import Sender
from tests.broker.operators import (
    add_partitions,
    delete_records_before,
    delete_topic,
    produce_in_transaction,
    recreate_topic,
)
from tests.clusters import create_topic, make_unique_name, read_messages, send_messages, wait_until


def test_messages_round_trip_with_java_compatible_partitioning(cluster):
    sent = {b"key-%d" % n: (b"\xff\0%d" % n if n else None, [("h", b"1")] * n) for n in range(20)}
    send_messages(
        cluster, topic := make_unique_name(), [(key, *rest) for key, rest in sent.items()]
    )
    messages = read_messages(cluster, topic)
    assert {m.key: (m.value, list(m.headers)) for m in messages} == sent
    count = len(cluster.list_partitions(topic))
    assert all(m.partition == compute_partition(m.key, count) for m in messages)


def test_missing_topic_raises_and_is_not_created(cluster, java):
    with pytest.raises(BrokerError, match=f"topic {(topic := make_unique_name())} does not exist"):
        Sender(cluster, topic)
    assert not cluster.has_topic(topic)


def test_create_topic_does_not_change_an_existing_topic(cluster, java):
    topic = create_topic(cluster, 2, max_message_bytes=5000)
    cluster.create_topic(topic, 7)
    assert (len(cluster.list_partitions(topic)), cluster.get_size_limit(topic)) == (2, 5000)


@pytest.mark.parametrize("limit", [3000, 6_000_000])
def test_sender_accepts_the_size_limit_and_rejects_one_more_byte(cluster, java, limit):
    topic = create_topic(cluster, 1, max_message_bytes=limit)
    largest = b"x" * (limit - compute_message_size(b"key", None, [("h", b"v")]))
    with Sender(cluster, topic) as sender:
        for _ in range(2):
            sender.send(b"key", largest, [("h", b"v")])
            with pytest.raises(MessageTooLargeError, match=topic):
                sender.send(b"key", largest + b"x", [("h", b"v")])
    assert [message.value for message in read_messages(cluster, topic)] == [largest] * 2


def test_sender_flushes_when_its_buffer_is_full(cluster, java):
    topic = create_topic(cluster, 1)
    with Sender(cluster, topic) as sender:
        for _ in range(100):
            sender.send(None, b"x" * 100_000)
        # The last full batch may still be on its way.
        wait_until(lambda: cluster.get_end_offsets(topic)[topic, 0] > 50)


def test_sender_reduces_the_batch_size_after_failures(any_cluster, java, monkeypatch):
    def send_throttled(publisher, outputs, send=Publisher.send):
        if len(outputs) > 10:
            raise BrokerUnavailableError("timed out under a quota")
        return send(publisher, outputs)

    monkeypatch.setattr(Publisher, "send", send_throttled)
    values = [b"%03d" % number for number in range(50)]
    send_messages(any_cluster, topic := create_topic(any_cluster, 1), values)
    assert [message.value for message in read_messages(any_cluster, topic)] == values


@pytest.mark.parametrize("option", ["message.max.bytes=2000000", "fetch.max.bytes=2097152"])
def test_confluent_accepts_custom_size_options(kafka, option):
    connection = kafka.get_connection("confluent")
    with Cluster(replace(connection, client_option=(*connection.client_option, option))) as cluster:
        send_messages(cluster, topic := make_unique_name(), [b"news"])
        assert [message.value for message in read_messages(cluster, topic)] == [b"news"]


def test_rejected_delivery_raises(cluster, java):
    topic = create_topic(cluster, 1, cleanup_policy="compact")
    with pytest.raises(BrokerError, match=f"cannot write to {topic}"):
        send_messages(cluster, topic, [b"a compacted topic needs keys"])


def test_sender_raises_if_its_topic_is_deleted(cluster, java):
    topic = create_topic(cluster, 1)
    with pytest.raises(BrokerError, match="does not exist"), Sender(cluster, topic) as sender:
        delete_topic(cluster, topic)
        sender.send(None, b"too late")
    assert not cluster.has_topic(topic)


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_compressed_input_is_read(cluster, codec):
    topic = create_topic(cluster, 1)
    producer = Producer(
        {"bootstrap.servers": cluster.connection.brokers, "compression.type": codec}
    )
    producer.list_topics(topic)
    producer.produce(topic, b"news " * 1000)
    assert producer.flush(30) == 0
    assert [message.value for message in read_messages(cluster, topic)] == [b"news " * 1000]


def test_non_utf8_header_name_does_not_stop_the_reader(kafka, cluster):
    class InvalidUtf8(str):
        def encode(self, *_):
            return b"\xff"

    topic = create_topic(cluster, 1)
    with Cluster(kafka.get_connection("kafka-python")) as python_cluster:
        names = ["h", InvalidUtf8("h"), "é"]
        send_messages(
            python_cluster, topic, [(b"k", b"\xff%d" % n, [(h, b"v")]) for n, h in enumerate(names)]
        )
    broken = [] if cluster.connection.client == "confluent" else [("\ufffd", b"v")]
    assert [
        (message.value, list(message.headers)) for message in read_messages(cluster, topic)
    ] == [
        (b"\xff0", [("h", b"v")]),
        (b"\xff1", broken),
        (b"\xff2", [("é", b"v")]),
    ]


def test_only_committed_messages_are_read(cluster, java):
    topic = create_topic(cluster, 1)
    for value, commit in [(b"kept", True), (b"aborted", False)]:
        produce_in_transaction(cluster, topic, value, commit=commit)
    wait_until(lambda: cluster.get_end_offsets(topic) == {(topic, 0): 4})
    assert [message.value for message in read_messages(cluster, topic)] == [b"kept"]


def test_start_offsets_are_resolved_by_timestamp(cluster, java):
    send_messages(cluster, topic := create_topic(cluster, 1), [b"before"])
    time.sleep(0.01)
    between = datetime.now(UTC)
    assert cluster.get_start_offsets(topic, between) == {(topic, 0): 1}
    send_messages(cluster, topic, [b"after", b"later"])
    assert cluster.get_start_offsets(topic, between) == {(topic, 0): 1}
    assert cluster.get_start_offsets(topic, datetime(1900, 1, 1, tzinfo=UTC)) == {(topic, 0): 0}


def test_reader_logs_and_skips_offsets_deleted_by_retention(cluster, java, caplog):
    send_messages(cluster, topic := create_topic(cluster, 1), [b"%d" % n for n in range(5)])
    delete_records_before(cluster, topic, 3)
    with Reader(cluster, {(topic, 0): 1}) as reader:
        assert [message.value for message in reader.read_until({(topic, 0): 5})] == [b"3", b"4"]
    assert f"topic {topic}, partition 0, offset 1: retention removed 2" in caplog.text


def test_reader_discovers_new_partitions(cluster, java):
    start = cluster.get_start_offsets(topic := create_topic(cluster, 1))
    add_partitions(cluster, topic, 2)
    send_messages(cluster, topic, [(b"%d" % n, b"") for n in range(10)])
    with Reader(cluster, start) as reader:
        assert len(list(reader.read_until(cluster.get_end_offsets(topic)))) == 10


def test_running_and_resumed_readers_restart_a_recreated_topic(cluster, any_cluster, java, caplog):
    send_messages(cluster, topic := create_topic(cluster, 1), [b"old"] * 5)
    assert cluster.get_topic_id(topic) == any_cluster.get_topic_id(topic) != ""
    values = [b"%d" % n for n in range(15)]
    with Reader(cluster, cluster.get_start_offsets(topic)) as running:
        assert len(list(running.read_until({(topic, 0): 5}))) == 5
        positions, ids = dict(running.positions), dict(running.topic_ids)
        recreate_topic(any_cluster, topic)
        send_messages(any_cluster, topic, values)
        seen = []
        wait_until(lambda: seen.extend(running.poll()) or len(seen) >= len(values))
    with Reader(cluster, positions, topic_ids=ids) as later:
        assert list(later.read_until({(topic, 0): 15})) == seen
    assert [message.value for message in seen] == values
    assert later.topic_ids == running.topic_ids != ids
    assert f"topic {topic} was recreated" in caplog.text


def test_fetch_messages_skips_missing_offsets(cluster, java):
    send_messages(cluster, topic := create_topic(cluster, 1), [b"%d" % n for n in range(3000)])
    delete_records_before(cluster, topic, 2)
    messages = fetch_messages(cluster, topic, 0, [2999, 0, 7, 5, 3000])
    assert [message.value for message in messages] == [b"5", b"7", b"2999"]
    assert not [
        *fetch_messages(cluster, topic, 9, [0]),
        *fetch_messages(cluster, make_unique_name(), 0, [0]),
    ]
