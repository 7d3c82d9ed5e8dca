"""Other cluster types: an old Kafka release, the limits of Event Hubs, and a quota."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from unittest.mock import patch

import pytest

from benchmarks.faults.network import KafkaProxy, ProxiedKafka, set_quota
from newsdesk.broker.cluster import Cluster
from newsdesk.broker.connection import Connection
from newsdesk.broker.errors import MessageTooLargeError
from newsdesk.broker.group.consumer import GroupConsumer
from newsdesk.broker.local.kafka import HOST, ApacheKafka
from newsdesk.broker.sender import Sender
from tests.broker.operators import recreate_topic
from tests.clusters import (
    CLIENTS,
    build_connection_flags,
    create_topic,
    find_free_port,
    make_unique_name,
    read_messages,
    send_messages,
    wait_until,
)

both_clients = pytest.mark.parametrize("client", CLIENTS)

LIST_OFFSETS, API_VERSIONS, DESCRIBE_CONFIGS = b"\0\x02", b"\0\x12", b"\0\x20"


class OldKafka(ApacheKafka):
    """The oldest release that newsdesk supports, with ZooKeeper."""

    _VERSION = "2.8.2"
    _STARTED = "[KafkaServer id=0] started"

    def _format_storage(self, node):
        self._java += ["-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaServer=info"]
        zookeeper = [
            "org.apache.zookeeper.server.ZooKeeperServerMain",
            str(self._controller_ports[0]),
        ]
        self._launch(
            "zookeeper", "-Dzookeeper.admin.enableServer=false", *zookeeper, "zookeeper.data"
        )
        prefixes = ("log.dirs", "offsets.", "transaction.", "group.")
        settings = {
            n: v for n, v in self._build_properties(node).items() if n.startswith(prefixes)
        } | {
            "broker.id": node,
            "listeners": f"PLAINTEXT://{self.address}",
            "zookeeper.connect": f"{HOST}:{self._controller_ports[0]}",
            "zookeeper.connection.timeout.ms": 60_000,
        }
        lines = (f"{name}={value}\n" for name, value in settings.items())
        self._get_path(node, "properties").write_text("".join(lines))


class EventHubsProxy(KafkaProxy):
    """Disconnects on a large request. DescribeConfigs is `unlisted`, `disconnects` or `works`."""

    describe_configs = "unlisted"
    offset_requests_to_drop = 0

    def should_forward(self, request):
        if request[4:6] == LIST_OFFSETS and self.offset_requests_to_drop:
            self.offset_requests_to_drop -= 1
            return False
        is_config_request = request[4:6] == DESCRIBE_CONFIGS and self.describe_configs != "works"
        return len(request) <= 1_046_528 and not is_config_request

    def rewrite_response(self, response, request):
        flexible = int.from_bytes(request[6:8]) >= 3
        if request[4:6] == API_VERSIONS and flexible and self.describe_configs == "unlisted":
            # Seven-byte entries follow the count. Overwrite this entry with the previous one.
            for index in range(11, 11 + 7 * (response[10] - 1), 7):
                if response[index : index + 2] == DESCRIBE_CONFIGS:
                    return response[:index] + response[index - 7 : index] + response[index + 7 :]
        return response


@pytest.fixture(scope="module")
def old_kafka(java):
    with OldKafka() as kafka:
        yield kafka


@pytest.fixture(scope="module")
def event_hubs(java):
    with ProxiedKafka(proxy_class=EventHubsProxy) as kafka:
        yield kafka


@pytest.mark.heavy
@both_clients
def test_worker_runs_on_the_oldest_supported_kafka(old_kafka, client, newsdesk, model_file):
    source, labels, dead_letter_topic, group = (make_unique_name() for _ in range(4))
    connection_flags = [
        *build_connection_flags(old_kafka.get_connection(client)),
        "--dead-letters",
        dead_letter_topic,
    ]
    worker = [
        "worker",
        "--model",
        model_file,
        "--input",
        source,
        "--output",
        labels,
        *connection_flags,
    ]
    worker += [
        "--group",
        group,
        f"--metrics=127.0.0.1:{find_free_port()}",
        "--drain",
        "--exactly-once",
    ]
    with Cluster(old_kafka.get_connection(client)) as cluster:
        assert cluster.get_size_limit(create_topic(cluster, 1, max_message_bytes=5000)) == 5000
        send_messages(cluster, source, [b"Cup final tonight", b"{"])
        newsdesk(*worker)
        [label] = read_messages(cluster, labels, min_count=1)
        assert json.loads(label.value)["source"]["topic"] == source
        assert "1 sent back" in newsdesk("dead-letters", "--retry", *connection_flags).stderr
        before = cluster.get_topic_id(source)
        recreate_topic(cluster, source)
        assert "" != before != cluster.get_topic_id(source)


@pytest.mark.parametrize("describe_configs", ["unlisted", "disconnects", "works"])
@both_clients
def test_sender_works_within_event_hubs_limits(event_hubs, client, describe_configs):
    event_hubs.proxies[0].describe_configs = describe_configs
    with Cluster(Connection(event_hubs.proxy_address, client)) as cluster:
        topic = create_topic(cluster, 8)
        assert (cluster.get_size_limit(topic) is None) == (describe_configs != "works")
        sizes = [1_040_000] + [10_000] * 600
        with Sender(cluster, topic) as sender:
            with pytest.raises(MessageTooLargeError, match="exceeds the limit"):
                sender.send(None, b"x" * 1_047_000)
            for number, size in enumerate(sizes):
                sender.send(b"%d" % number, b"x" * size)
        assert sorted(len(message.value) for message in read_messages(cluster, topic)) == sorted(
            sizes
        )


@both_clients
def test_list_offsets_is_retried_after_a_disconnect(event_hubs, client):
    with Cluster(Connection(event_hubs.proxy_address, client), lambda: False) as cluster:
        send_messages(cluster, topic := create_topic(cluster, 1), [b"news"])
        early = datetime(2001, 1, 1, tzinfo=UTC)
        for since in (None, early):
            with patch.object(cluster, "get_end_offsets", return_value={(topic, 0): 1}):
                event_hubs.proxies[0].offset_requests_to_drop = 1
                assert cluster.get_start_offsets(topic, since) == {(topic, 0): 0}
                assert not event_hubs.proxies[0].offset_requests_to_drop


@pytest.mark.heavy
def test_transactions_complete_under_a_producer_quota(kafka, java):
    with ThreadPoolExecutor() as executor:
        list(executor.map(partial(copy_under_a_quota, kafka), CLIENTS))


def copy_under_a_quota(kafka, client):
    """The input fits in one batch, whose outputs would take 30 s at the quota's rate."""
    name, count = make_unique_name("client"), 2000
    with Cluster(kafka.get_connection("confluent")) as operator:
        source, target = create_topic(operator, 1), create_topic(operator, 1)
        send_messages(operator, source, [b"%d" % number for number in range(count)])
        set_quota(kafka.address, name, producer_byte_rate=100_000)
        connection = replace(kafka.get_connection(client), client_option=(f"client.id={name}",))
        end_offsets = operator.get_end_offsets(source)
        with (
            Cluster(connection, lambda: False) as cluster,
            GroupConsumer(
                cluster, source, name, [target], exactly_once=True, end_offsets=end_offsets
            ) as consumer,
        ):

            def process_batch():
                if batch := consumer.poll(count, 0.1):
                    consumer.publish([(target, m.value, b"x" * 1500, ()) for m in batch])
                return consumer.is_drained()

            wait_until(process_batch, 200)
        assert [int(m.key) for m in read_messages(operator, target, count)] == list(range(count))
