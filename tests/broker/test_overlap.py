"""A batch that awaits its acknowledgement while the next one is polled."""

import threading
import time

import pytest

from newsdesk.broker.clients.confluent.producer import Producer
from newsdesk.broker.cluster import Cluster
from newsdesk.broker.errors import BrokerUnavailableError
from newsdesk.broker.group.checks import BackgroundCheck
from newsdesk.broker.sender import Sender
from tests.broker.copying import CopyHarness, wait_for_batch
from tests.broker.operators import recreate_topic
from tests.clusters import wait_until

NUMBERS = [0, 1]
"""Keys of different partitions."""

_flush = Producer.flush


@pytest.fixture
def harness(kafka, java, monkeypatch):
    """As with a distant broker, no acknowledgement arrives within a short flush."""
    monkeypatch.setattr(Producer, "flush", lambda self, timeout: timeout > 1 and _flush(self, 10))
    with Cluster(kafka.get_connection("confluent")) as cluster:
        yield CopyHarness(cluster, partition_count=2)


def fail_next_delivery(monkeypatch):
    flush = Producer.flush

    def raise_once(producer, timeout):
        monkeypatch.setattr(Producer, "flush", flush)
        raise BrokerUnavailableError("the delivery failed")

    monkeypatch.setattr(Producer, "flush", raise_once)


@pytest.fixture
def consumer(harness, monkeypatch):
    """A consumer whose batch of one partition is pending. The other partition has one message."""
    with harness.create_consumer() as consumer:
        wait_until(lambda: consumer.poll(1, 0.05) or len(consumer.tracker.processed_offsets) == 2)
        monkeypatch.setattr(BackgroundCheck, "is_due", False)
        consumer.commit()
        harness.send(NUMBERS[:1])
        harness.start_publishing(consumer, wait_for_batch(consumer))
        harness.send(NUMBERS[1:])
        time.sleep(0.7)  # The message is fetched, and a commit is due.
        yield consumer


def process_remaining_messages(harness, consumer):
    wait_until(lambda: harness.process_batch(consumer) or harness.sum_committed_offsets() == 2)


def test_pending_batch_is_not_committed_until_it_is_acknowledged(harness, consumer):
    assert consumer.poll(1, 0)
    consumer.commit()
    assert harness.sum_committed_offsets() == 0
    consumer.close()
    assert harness.sum_committed_offsets() == 1


def test_failed_delivery_rewinds_the_next_batch_too(harness, consumer, monkeypatch):
    deliveries, batch = [], consumer.poll(1, 0)
    fail_next_delivery(monkeypatch)
    harness.start_publishing(consumer, batch, [lambda: deliveries.append(True)])
    process_remaining_messages(harness, consumer)
    assert not deliveries
    assert sorted(harness.read_output()) == [NUMBERS[0], *NUMBERS]


def test_pending_batch_is_not_discarded_with_the_producer_of_a_recreated_topic(
    harness, consumer, monkeypatch
):
    recreate_topic(harness.cluster, harness.output)
    monkeypatch.setattr(BackgroundCheck, "is_due", True)
    fail_next_delivery(monkeypatch)
    process_remaining_messages(harness, consumer)
    assert set(harness.read_output()) == set(NUMBERS)


def test_revoked_partition_is_committed_with_its_pending_batch(consumer):
    assert sum(consumer.on_revoke(consumer.tracker.assigned_partitions).values()) == 1


def test_busy_consumer_commits_and_checks_its_topics_without_blocking(harness, monkeypatch):
    harness.send(range(2000))
    query, querying_threads = Cluster._query_once, set()

    def record_query(*arguments):
        querying_threads.add(threading.current_thread())
        return query(*arguments)

    with harness.create_consumer() as consumer:
        wait_until(
            lambda: (
                harness.process_batch(consumer, 1) or len(consumer.tracker.processed_offsets) == 2
            )
        )
        with monkeypatch.context() as patch:
            patch.setattr(Cluster, "_query_once", record_query)
            patch.setattr(BackgroundCheck, "is_due", False)
            for _ in range(150):
                harness.process_batch(consumer, 1)
                time.sleep(0.01)
        assert harness.sum_committed_offsets() > 2
    assert querying_threads and threading.current_thread() not in querying_threads


def test_sender_resends_a_pending_batch_that_failed_before_the_next(harness, monkeypatch):
    values = [b"%100000d" % number for number in range(12)]
    with Sender(harness.cluster, harness.output) as sender:
        for value in values[:4]:
            sender.send(None, value)
        fail_next_delivery(monkeypatch)
        for value in values[4:]:
            sender.send(None, value)
    assert harness.read_output()[-12:] == list(range(12))
