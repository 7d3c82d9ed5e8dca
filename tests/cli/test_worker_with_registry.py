"""The worker with Avro change events as input and Avro output, during a Schema Registry outage."""

import json

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from benchmarks.faults.worker_process import WorkerProcess
from newsdesk.models import load
from tests.clusters import (
    build_connection_flags,
    create_topic,
    make_unique_name,
    read_messages,
    send_messages,
    wait_until,
)
from tests.registries import FakeRegistry, build_avro_schema, create_avro_serializer

ROW = {"id": 7, "title": "Harbour club wins the cup final", "body": "The striker scored twice."}
ENVELOPE = build_avro_schema(
    "Envelope",
    before=[
        "null",
        json.loads(build_avro_schema("Value", id="long", title="string", body="string")),
    ],
    after=["null", "Value"],
    source=json.loads(build_avro_schema("Source", connector="string", table="string")),
    op="string",
)
SOURCE = {"connector": "postgresql", "table": "articles"}


def test_worker_waits_for_the_registry_then_publishes_a_label_and_a_tombstone(
    any_cluster, model_file, newsdesk, tmp_path
):
    cluster, dead_letter_topic = any_cluster, make_unique_name()
    articles, labels = create_topic(cluster, 1), create_topic(cluster, 1)
    with FakeRegistry() as registry:
        serialize_event = create_avro_serializer(registry.url, ENVELOPE)
        key_context = SerializationContext(articles, MessageField.KEY)
        key = create_avro_serializer(
            registry.url, build_avro_schema("Key", id="long"), key_context
        )({"id": 7})
        created = serialize_event({"before": None, "after": ROW, "source": SOURCE, "op": "c"})
        deleted = serialize_event({"before": ROW, "after": None, "source": SOURCE, "op": "d"})
        send_messages(cluster, articles, [(key, created), (key, deleted), (key, created[:-9])])
        registry.status = 503
        connection = build_connection_flags(cluster.connection)
        options = [*connection, f"--model={model_file}", f"--schema-registry={registry.url}"]
        options += ["--input", articles, "--output", labels, "--dead-letters", dead_letter_topic]
        options += ["--group", make_unique_name(), "--output-format=avro", "--drain"]
        with WorkerProcess(options, tmp_path / "log") as worker:
            wait_until(lambda: "waiting: the Schema Registry" in worker.log)
            assert read_messages(cluster, dead_letter_topic) == read_messages(cluster, labels) == []
            registry.status = None
            assert worker.wait(120) == 0, worker.log

        label, tombstone = read_messages(cluster, labels)
        deserialize = AvroDeserializer(SchemaRegistryClient({"url": registry.url}))
        row = deserialize(label.value, SerializationContext(labels, MessageField.VALUE))
    [expected] = load(model_file).classify([ROW])
    assert (label.key, row["id"], row["label"]) == (key, "7", expected["label"])
    assert dict(label.headers)["newsdesk.label"].decode() == expected["label"]
    assert (tombstone.key, tombstone.value) == (key, None)
    [dead_letter] = read_messages(cluster, dead_letter_topic)
    assert b"does not match its schema" in dict(dead_letter.headers)["newsdesk.error"]
    output = newsdesk("tail", *connection, "--topic", labels, "--count=1", "--json").stdout
    assert json.loads(output)["alternatives"] == expected["alternatives"]
