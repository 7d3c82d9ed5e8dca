"""Broker outages and disk corruption."""

import logging
import threading
import time

import psutil
import pytest

from newsdesk.broker.client import load_client
from newsdesk.broker.cluster import Cluster
from newsdesk.broker.connection import Connection
from newsdesk.broker.errors import BrokerError, ShutdownRequestedError
from newsdesk.broker.group.consumer import GroupConsumer
from newsdesk.broker.local.kafka import ApacheKafka
from newsdesk.broker.sender import Sender
from tests.clusters import (
    CLIENTS,
    create_topic,
    find_free_port,
    make_unique_name,
    read_messages,
    send_messages,
    wait_until,
)

both_clients = pytest.mark.parametrize("client", CLIENTS)


@pytest.fixture(scope="module")
def faulty_kafka(java):
    with ApacheKafka() as kafka:
        yield kafka


@both_clients
def test_connection_timeout_raises_and_leaks_no_threads(client):
    address = f"127.0.0.1:{find_free_port()}"
    process = psutil.Process()
    threads = process.num_threads()
    with pytest.raises(BrokerError, match=f"cannot connect to {address}"):
        Cluster(Connection(address, client)).has_topic("articles")
    wait_until(lambda: process.num_threads() <= threads, timeout=10)


@both_clients
def test_corrupt_batch_raises_with_its_position(faulty_kafka, client):
    with Cluster(faulty_kafka.get_connection(client)) as cluster:
        source, group = create_topic(cluster, 1), make_unique_name("group")
        for value in (b"intact", b"flipped"):
            send_messages(cluster, source, [value])
        [segment] = faulty_kafka.directory.glob(f"*/{source}-0/*.log")
        with segment.open("r+b") as file:
            file.seek(segment.read_bytes().index(b"flipped"))
            file.write(b"F")
        with (
            pytest.raises(BrokerError, match=rf"corrupt.*{source}.*offset 1"),
            GroupConsumer(cluster, source, group, [create_topic(cluster, 1)]) as consumer,
        ):
            wait_until(lambda: consumer.poll(10, 0.1) and consumer.publish([]))
        assert cluster.get_committed_offsets(group, [(source, 0)]).get((source, 0), 0) <= 1


def test_closed_producer_discards_unsent_messages(faulty_kafka):
    """A late delivery would put an old label after a newer one, or after a tombstone."""
    with Cluster(faulty_kafka.get_connection("confluent")) as cluster:
        topic = create_topic(cluster, 1)
    producers = [
        load_client(name).Producer(faulty_kafka.get_connection(name), {topic: 100_000}, None)
        for name in CLIENTS
    ]
    for producer in producers:
        producer.send([(topic, None, b"in time", ())])
        assert producer.flush(30)
    faulty_kafka.kill()
    for producer in producers:
        producer.send([(topic, None, b"stale", ())])
        assert not producer.flush(0.1)
        producer.close()
    faulty_kafka.start(0)
    with Cluster(faulty_kafka.get_connection("confluent"), lambda: False) as cluster:
        send_messages(cluster, topic, [b"new"])
        time.sleep(3)  # Three times the clients' maximum reconnect backoff.
        assert [m.value for m in read_messages(cluster, topic)] == [b"in time", b"in time", b"new"]


def test_senders_retry_and_log_during_a_broker_outage(faulty_kafka, caplog):
    caplog.set_level(logging.INFO, "newsdesk")
    clusters = [Cluster(faulty_kafka.get_connection(client)) for client in CLIENTS]
    topic = create_topic(clusters[0], 1)
    senders = [Sender(cluster, topic) for cluster in clusters]
    flushes = [threading.Thread(target=sender.flush) for sender in senders]
    faulty_kafka.kill()
    for client, sender, flush in zip(CLIENTS, senders, flushes, strict=True):
        sender.send(None, client.encode())
        flush.start()
    with pytest.raises(ShutdownRequestedError, match="stopped while waiting for the broker"):
        Cluster(faulty_kafka.get_connection(), should_stop=lambda: True).has_topic(topic)
    wait_until(lambda: all(cluster.is_unavailable for cluster in clusters))
    faulty_kafka.start(0)
    for sender, flush in zip(senders, flushes, strict=True):
        flush.join()
        sender.close()
    assert {message.value.decode() for message in read_messages(clusters[0], topic)} == set(CLIENTS)
    assert (
        caplog.text.count("waiting for the broker") >= caplog.text.count("is available again") >= 2
    )
    for cluster in clusters:
        cluster.close()
