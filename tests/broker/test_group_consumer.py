import dataclasses
import threading
import time
from collections import Counter
from contextlib import closing
from copy import copy as shallow_copy
from datetime import UTC, datetime

import pytest
from confluent_kafka.admin import AdminClient

from newsdesk.broker.cluster import Cluster
from newsdesk.broker.errors import BrokerError, BrokerUnavailableError
from newsdesk.broker.group.consumer import GroupConsumer
from newsdesk.broker.group.lag import LagReader
from newsdesk.broker.messages import UNREAD_HEADER
from newsdesk.broker.publisher import Publisher
from tests.broker.copying import CopyHarness, publish_and_wait, wait_for_batch
from tests.broker.operators import (
    commit_offset,
    delete_records_before,
    delete_topic,
    produce_in_transaction,
    produce_messages,
    recreate_topic,
    set_size_limit,
)
from tests.clusters import (
    CLIENTS,
    create_topic,
    make_unique_name,
    read_messages,
    send_messages,
    wait_until,
)

both_guarantees = pytest.mark.parametrize("exactly_once", [False, True])


@pytest.fixture
def harness(cluster, java):
    return CopyHarness(cluster)


@both_guarantees
def test_new_group_starts_at_the_beginning_and_resumes_from_its_commits(harness, exactly_once):
    for numbers in (range(5), range(5, 9)):
        harness.send(numbers)
        harness.drain(exactly_once=exactly_once)
    assert harness.read_output() == list(range(9))


def test_unpublished_batch_is_not_committed(harness):
    harness.send(range(5))
    with harness.create_consumer() as consumer:
        assert harness.publish(consumer, wait_for_batch(consumer, limit=1))
        assert wait_for_batch(consumer)
    assert harness.sum_committed_offsets() == len(harness.read_output()) == 1


def test_commits_advance_past_transaction_markers(harness):
    produce_in_transaction(harness.cluster, harness.input, b"1", commit=True)
    produce_in_transaction(harness.cluster, harness.input, b"2", commit=False)
    wait_until(lambda: harness.cluster.get_end_offsets(harness.input) == {(harness.input, 0): 4})
    harness.drain()
    assert (harness.read_output(), harness.sum_committed_offsets()) == ([1], 4)


def test_messages_past_end_offsets_are_not_consumed(harness):
    harness.send([1])
    end_offsets = harness.cluster.get_end_offsets(harness.input)
    harness.send([2, 3])
    with harness.create_consumer(end_offsets=end_offsets) as consumer:
        wait_until(lambda: harness.process_batch(consumer) or consumer.is_drained())
        harness.process_batch(consumer)
    assert (harness.read_output(), harness.sum_committed_offsets()) == ([1], 1)


def test_since_applies_only_to_partitions_without_a_commit(harness):
    harness.send([1])
    time.sleep(0.01)
    harness.drain(since=datetime.now(UTC))
    harness.send([2])
    time.sleep(0.01)
    harness.drain(since=datetime.now(UTC))
    assert harness.read_output() == [2]


def test_commit_past_the_end_offset_resets_to_the_start_offset(harness, caplog):
    harness.send([0])
    commit_offset(harness.cluster, harness.group, harness.input, 50)
    with harness.create_consumer() as consumer:
        assert harness.publish(consumer, wait_for_batch(consumer))
    assert (harness.read_output(), harness.sum_committed_offsets()) == ([0], 1)
    assert "offset 50: the partition was truncated" in caplog.text


def test_offsets_deleted_by_retention_are_logged(harness, caplog):
    harness.send([0])
    harness.drain()
    harness.send(range(1, 6))
    delete_records_before(harness.cluster, harness.input, 4)
    harness.drain()
    assert harness.read_output() == [0, 4, 5]
    assert f"topic {harness.input}, partition 0, offset 1: retention removed 3" in caplog.text


@both_guarantees
def test_batch_is_polled_again_after_a_delivery_failure(harness, exactly_once, monkeypatch):
    def lose_acknowledgement(producer, _):
        monkeypatch.undo()
        producer.flush(10)
        raise BrokerUnavailableError("the acknowledgement was lost")

    harness.send(range(3))
    with harness.create_consumer(exactly_once=exactly_once) as consumer:
        monkeypatch.setattr(harness.cluster.client.Producer, "flush", lose_acknowledgement)
        assert not harness.publish(consumer, wait_for_batch(consumer))
        # A commit is now due. It must not use the position after the failed batch.
        time.sleep(0.6)
        assert wait_for_batch(consumer)[0].offset == 0
    assert harness.sum_committed_offsets() == 0
    assert harness.read_output() == ([] if exactly_once else [0, 1, 2])


def test_transaction_is_not_repeated_after_a_lost_commit_response(harness, monkeypatch):
    def lose_commit_response(self, *arguments):
        monkeypatch.undo()
        self.transact(*arguments)
        self.close()
        raise BrokerUnavailableError("no response")

    monkeypatch.setattr(Publisher, "transact", lose_commit_response)
    harness.send(range(3))
    harness.drain(exactly_once=True)
    assert harness.read_output() == [0, 1, 2]


def test_fenced_producer_raises_a_retriable_error(cluster, java):
    topic, name = create_topic(cluster, 1), make_unique_name()
    with (
        closing(Publisher(cluster, [topic], name)) as old,
        closing(Publisher(cluster, [topic], name)) as new,
    ):
        old.open()
        new.open()
        with pytest.raises(BrokerUnavailableError, match=r"(?i)fenced|epoch"):
            old.transact([(topic, None, b"fenced", ())] * 50)
        old.transact([(topic, None, b"again", ())])
    assert [message.value for message in read_messages(cluster, topic, min_count=1)] == [b"again"]


def test_member_is_fenced_after_its_session_expires(harness):
    short_timeouts = (
        "max.poll.interval.ms=2000",
        "session.timeout.ms=2000",
        "heartbeat.interval.ms=200",
    )
    harness.send(range(3))
    with (
        Cluster(
            dataclasses.replace(harness.cluster.connection, client_option=short_timeouts)
        ) as cluster,
        harness.create_consumer(cluster, exactly_once=True) as paused,
    ):
        batch = wait_for_batch(paused, limit=2)
        harness.drain(exactly_once=True)
        assert not harness.publish(paused, batch)
        harness.send([3])
        wait_until(lambda: harness.process_batch(paused) or harness.sum_committed_offsets() == 4)
    assert harness.read_output() == [0, 1, 2, 3]


def test_rebalance_between_clients_is_cooperative_and_creates_no_duplicates(kafka, cluster, java):
    """Simulates a rolling upgrade. The first member is the group leader."""
    [other] = set(CLIENTS) - {cluster.connection.client}
    harness, stop, assignment_sizes = CopyHarness(cluster, partition_count=4), threading.Event(), []

    def run_first_member():
        with harness.create_consumer() as consumer:
            while not stop.is_set():
                harness.process_batch(consumer, limit=5)
                assignment_sizes.append(len(consumer.tracker.assigned_partitions))
                time.sleep(0.01)

    harness.send(range(3000))
    (first := threading.Thread(target=run_first_member)).start()
    try:
        wait_until(lambda: 4 in assignment_sizes)
        with (
            Cluster(kafka.get_connection(other)) as other_cluster,
            harness.create_consumer(other_cluster) as second,
        ):
            assert harness.publish(second, wait_for_batch(second, limit=5))
        wait_until(lambda: 2 in assignment_sizes and assignment_sizes[-1] == 4)
    finally:
        stop.set()
        first.join()
    harness.drain()
    assert min(assignment_sizes[assignment_sizes.index(4) :]) == 2
    assert Counter(harness.read_output()) == Counter(range(3000))


@both_guarantees
def test_deleted_output_raises_and_commits_nothing(harness, exactly_once):
    harness.send([1])
    with harness.create_consumer(exactly_once=exactly_once) as consumer:
        batch = wait_for_batch(consumer)
        delete_topic(harness.cluster, harness.output)
        with pytest.raises(BrokerError, match=f"topic {harness.output} does not exist"):
            harness.publish(consumer, batch)
    assert harness.sum_committed_offsets() == 0
    assert not harness.cluster.has_topic(harness.output)


def test_deleted_input_raises_in_an_idle_consumer(harness):
    with harness.create_consumer() as consumer:
        wait_until(lambda: harness.process_batch(consumer) or consumer.has_joined)
        delete_topic(harness.cluster, harness.input)
        with pytest.raises(BrokerError, match=f"topic {harness.input} does not exist"):
            wait_until(lambda: harness.process_batch(consumer))


@both_guarantees
def test_reduced_size_limit_is_reloaded(harness, exactly_once):
    send_messages(harness.cluster, harness.input, [b"1" * 4000])
    with harness.create_consumer(exactly_once=exactly_once) as consumer:
        batch = wait_for_batch(consumer)
        set_size_limit(harness.cluster, harness.output, 2000)
        assert not harness.publish(consumer, batch)
        assert consumer.size_limits[harness.output] == 2000


def test_unreadable_size_limit_is_estimated_per_topic(harness, monkeypatch):
    small_topic = create_topic(harness.cluster, 1, max_message_bytes=2000)
    monkeypatch.setattr(Cluster, "get_size_limit", lambda *_: None)
    harness.send([1])
    with GroupConsumer(
        harness.cluster, harness.input, harness.group, [harness.output, small_topic]
    ) as consumer:
        default_limit = consumer.size_limits[harness.output]
        while consumer.size_limits[small_topic] > 2000:
            wait_for_batch(consumer)
            value = b"1" * min(3000, consumer.size_limits[small_topic] - 100)
            assert not publish_and_wait(
                consumer, [(harness.output, None, b"1", ()), (small_topic, None, value, ())]
            )
        assert consumer.size_limits[harness.output] == default_limit


@both_guarantees
def test_running_consumer_reads_a_recreated_input_from_the_beginning(harness, exactly_once, caplog):
    harness.send(range(5))
    with harness.create_consumer(exactly_once=exactly_once) as consumer:
        wait_until(lambda: harness.process_batch(consumer) or harness.sum_committed_offsets() == 5)
        recreate_topic(harness.cluster, harness.input)
        harness.send(range(5, 20))
        wait_until(
            lambda: harness.process_batch(consumer) or set(harness.read_output()) == set(range(20))
        )
    if exactly_once:
        assert harness.read_output() == list(range(20))
    assert f"topic {harness.input} was recreated" in caplog.text


def test_commit_for_a_deleted_topic_id_is_ignored(harness):
    harness.send(range(5))
    with harness.create_consumer() as consumer:
        assert harness.publish(consumer, wait_for_batch(consumer))
        recreate_topic(harness.cluster, harness.input)
        harness.send(range(5, 20))
    assert harness.sum_committed_offsets() > 0, "the member committed as it left"
    harness.drain()
    assert harness.read_output()[-15:] == list(range(5, 20))


def test_recreated_output_gets_a_new_producer(harness):
    with harness.create_consumer() as consumer:
        for numbers in ([1], [2]):
            recreate_topic(harness.cluster, harness.output)
            harness.send(numbers)
            wait_until(
                lambda numbers=numbers: (
                    harness.process_batch(consumer) or harness.read_output() == numbers
                )
            )


@both_guarantees
def test_group_rejects_another_output_without_moved_from(harness, exactly_once):
    harness.send([1])
    harness.drain(exactly_once=exactly_once)
    first, harness.output = harness.output, create_topic(harness.cluster, 1)
    with pytest.raises(BrokerError, match=f"separate --group.*--moved-from {first}"):
        harness.create_consumer()
    with harness.create_consumer(moved_from=first) as consumer:
        partition = (harness.input, 0)
        wait_until(
            lambda: (
                harness.process_batch(consumer)
                or harness.output
                in harness.cluster.get_commits(harness.group, [partition])[partition][1]
            )
        )
    harness.send([2])
    harness.drain()
    assert harness.read_output() == [2]


def test_only_one_of_two_concurrent_outputs_keeps_the_group(any_cluster, java):
    first_harness = CopyHarness(any_cluster, partition_count=2)
    second_harness = shallow_copy(first_harness)
    second_harness.output = create_topic(any_cluster, 1)
    first_harness.send(range(20))
    with first_harness.create_consumer() as early, second_harness.create_consumer() as late:
        wait_until(
            lambda: (
                first_harness.process_batch(early, limit=1) or first_harness.sum_committed_offsets()
            )
        )
        with pytest.raises(BrokerError, match="a separate --group"):
            wait_until(
                lambda: (
                    second_harness.process_batch(late, limit=1)
                    or first_harness.process_batch(early, limit=1)
                )
            )
        late.close()
        wait_until(
            lambda: (
                first_harness.process_batch(early)
                or set(first_harness.read_output()) == set(range(20))
            )
        )


def test_empty_output_with_existing_commits_logs_a_warning(harness, caplog):
    harness.send([1, 2])
    commit_offset(harness.cluster, harness.group, harness.input, 1)
    harness.drain()
    assert harness.read_output() == [2]
    assert f"but {harness.output} is empty" in caplog.text


@both_guarantees
def test_consumer_group_protocol_is_supported(kafka, java, exactly_once):
    options = ("group.protocol=consumer",)
    with Cluster(
        dataclasses.replace(kafka.get_connection("confluent"), client_option=options)
    ) as newer:
        harness = CopyHarness(newer, partition_count=2)
        for numbers in (range(5), range(5, 9)):
            harness.send(numbers)
            harness.drain(exactly_once=exactly_once)
        assert sorted(harness.read_output()) == list(range(9))


def test_oversized_compressed_batch_becomes_one_placeholder_message(harness):
    harness.send([1])
    oversized = [(None, b"0" * 15_000_000)] * 10
    produce_messages(
        harness.cluster,
        harness.input,
        oversized,
        compression_type="zstd",
        batch_size=10**9,
        linger_ms=9999,
    )
    harness.send([2])
    polled = []
    with harness.create_consumer() as consumer:
        while len(polled) < 3:
            polled += wait_for_batch(consumer)
            assert publish_and_wait(consumer, [])
    assert [(m.offset, m.value) for m in polled] == [(0, b"1"), (10, b""), (11, b"2")]
    assert b"offsets 1 to 10" in dict(polled[1].headers)[UNREAD_HEADER]


def test_lag_is_updated_between_polls(harness):
    harness.send(range(3))
    with harness.create_consumer() as consumer:
        lag = LagReader(consumer)
        assert lag.read() == {}
        batch = wait_for_batch(consumer)
        harness.send(range(4))
        assert lag.read() == {(harness.input, 0): 7}
        harness.publish(consumer, batch)
        assert lag.read() == {(harness.input, 0): 4}


@both_guarantees
def test_fetch_size_grows_without_a_rebalance_a_gap_or_a_duplicate(
    any_cluster, java, exactly_once, caplog
):
    caplog.set_level("INFO")
    harness = CopyHarness(any_cluster, partition_count=3)
    values = [(b"%d" % n, b"%4000d" % n) for n in range(200)]
    produce_messages(any_cluster, harness.input, values[:100], batch_size=5000)
    with harness.create_consumer(exactly_once=exactly_once) as consumer:
        wait_until(lambda: harness.process_batch(consumer) or consumer.has_joined)
        fetch_size = consumer._consumer._fetch_size
        wait_until(lambda: harness.process_batch(consumer, 7) or fetch_size._value > 1 << 20)
        produce_messages(any_cluster, harness.input, values[100:])
        wait_until(
            lambda: harness.process_batch(consumer) or harness.sum_committed_offsets() == 200
        )
    assert sorted(harness.read_output()) == list(range(200))
    assert caplog.text.count("reading partitions") == 1


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_member_leaves_its_group_when_closed_during_a_rebalance(kafka, java, protocol):
    """The client's own `close` sometimes deadlocks there, so it must not be what leaves."""
    options = (f"group.protocol={protocol}",)
    connection = dataclasses.replace(kafka.get_connection("confluent"), client_option=options)
    with Cluster(connection) as cluster:
        harness, admin = CopyHarness(cluster, 2), AdminClient({"bootstrap.servers": kafka.address})

        def count_members():
            return len(
                admin.describe_consumer_groups([harness.group])[harness.group].result().members
            )

        with harness.create_consumer() as first, harness.create_consumer() as second:
            wait_until(lambda: first.poll(1, 0.05) or first.tracker.assigned_partitions)
            wait_until(lambda: second.poll(1, 0.05) or count_members() == 2)
            first.close()
        wait_until(lambda: not count_members(), timeout=10)
