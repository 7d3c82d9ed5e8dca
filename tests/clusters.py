"""Kafka fixtures, and helpers that write and read topics."""

import os
import time
import uuid

import pytest

from newsdesk.broker.cluster import Cluster
from newsdesk.broker.local.jars import KafkaSetupError, build_java_command
from newsdesk.broker.local.kafka import find_free_ports, start_local_kafka
from newsdesk.broker.reader import Reader
from newsdesk.broker.sender import Sender
from newsdesk.broker.timing import Deadline

CLIENTS = ["kafka-python", "confluent"]
# The in-memory cluster gives every topic four partitions, so keys are not ordered.
needs_one_partition = pytest.mark.usefixtures("java")


@pytest.fixture(scope="session")
def java():
    """Require Apache Kafka rather than the in-memory cluster."""
    try:
        return build_java_command()
    except KafkaSetupError as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))


@pytest.fixture(scope="session")
def kafka(request):
    """One broker per session: Apache Kafka, with an in-memory fallback outside CI."""
    if os.environ.get("CI") == "true":
        request.getfixturevalue("java")
    with start_local_kafka() as broker:
        yield broker


@pytest.fixture(params=CLIENTS)
def connection(kafka, request):
    """The test runs once for each client."""
    return kafka.get_connection(request.param)


@pytest.fixture
def cluster(connection):
    """The test runs once for each client."""
    with Cluster(connection) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def any_cluster(kafka):
    """For tests that do not depend on the client."""
    with Cluster(kafka.get_connection("confluent")) as cluster:
        yield cluster


def make_unique_name(prefix="topic"):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


def find_free_port():
    return find_free_ports(1)[0]


def build_connection_flags(connection):
    """Return the command-line arguments for a local `connection`."""
    options = [f"--client-option={option}" for option in connection.client_option]
    return ["--brokers", connection.brokers, "--client", connection.client, *options]


def create_topic(cluster, partition_count=-1, **settings):
    topic = make_unique_name()
    settings = {setting.replace("_", "."): str(value) for setting, value in settings.items()}
    cluster.create_topic(topic, partition_count, settings)
    return topic


def send_messages(cluster, topic, messages):
    """Create `topic` and send `messages`: values, or tuples of key, value and optional headers."""
    cluster.create_topic(topic)
    with Sender(cluster, topic) as sender:
        for message in messages:
            sender.send(*(message if isinstance(message, tuple) else (None, message)))


def read_messages(cluster, topic, min_count=0):
    """Return all messages of `topic`, waiting until there are at least `min_count`."""
    with Reader(cluster, cluster.get_start_offsets(topic)) as reader:
        messages = list(reader.read_until(end_offsets := cluster.get_end_offsets(topic)))
    if len(messages) < min_count:
        with Reader(cluster, end_offsets) as reader:
            wait_until(lambda: messages.extend(reader.poll()) or len(messages) >= min_count)
    return messages


def wait_until(condition, timeout=60):
    """Poll `condition` until it is truthy, and return its result. Fail after `timeout` s."""
    deadline = Deadline(timeout)
    while not (result := condition()):
        assert not deadline.is_expired, f"the condition was not met within {timeout} s"
        time.sleep(0.05)
    return result
