import json
from contextlib import closing

from newsdesk.broker.clients.confluent.fetch_size import MIN_FETCH_BYTES, FetchSize
from newsdesk.broker.cluster import Cluster
from newsdesk.broker.publisher import Publisher
from tests.clusters import create_topic, make_unique_name, wait_until

MAX_BYTES = 4 << 20


def resize_after(fetch_size, received_bytes, message_bytes):
    fetch_size.record_statistics(
        json.dumps({"rx_bytes": received_bytes, "rxmsg_bytes": message_bytes})
    )
    return fetch_size.is_resize_due and fetch_size.build_client_settings()["fetch.max.bytes"]


def test_size_grows_after_ordinary_messages_and_shrinks_after_compressible_ones():
    fetch_size = FetchSize(MAX_BYTES)
    assert not resize_after(fetch_size, 10_000, 30_000)
    assert resize_after(fetch_size, 100_000, 300_000) == MAX_BYTES
    assert resize_after(fetch_size, 20_000, 200 << 20) == MIN_FETCH_BYTES
    assert not resize_after(fetch_size, 100_000, 300_000)


def test_size_stays_small_on_highly_compressible_messages():
    assert not resize_after(FetchSize(MAX_BYTES), 16_000, 130_000_000)


def test_position_past_a_transaction_marker_survives_a_resize(kafka, java, monkeypatch):
    with Cluster(kafka.get_connection("confluent")) as cluster:
        topic = create_topic(cluster, 1)
        with closing(Publisher(cluster, [topic], make_unique_name())) as publisher:
            publisher.transact([(topic, None, b"news", ())])
        with closing(cluster.client.Consumer(cluster.connection, None, MAX_BYTES, dict)) as reader:
            reader.assign({(topic, 0): 0})
            wait_until(
                lambda: not reader.poll(10, 1000, 0.1) and reader.get_positions() == {(topic, 0): 2}
            )
            monkeypatch.setattr(FetchSize, "is_resize_due", True)
            assert not reader.poll(10, 1000, 0.1)
            assert reader.get_positions() == {(topic, 0): 2}
