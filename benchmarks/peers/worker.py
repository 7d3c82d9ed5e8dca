"""A peer's worker: classify a batch, publish it, check every delivery, then commit.

This matches newsdesk's default guarantee: at least once, `read_committed`, idempotent writes.
"""

import argparse
import gc
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from . import libraries
from .formats import READER_FACTORIES
from .peer import ConstantClassifier

BATCH_SIZE = 2000
LIBRDKAFKA_CONSUMER = {
    "isolation.level": "read_committed",
    "max.partition.fetch.bytes": 4 << 20,
    "queued.max.messages.kbytes": 16 << 10,
    # By default, a full queue stops fetching for a second.
    "fetch.queue.backoff.ms": 5,
    "socket.nagle.disable": True,
}
# Flushing overrides `linger.ms`, so a batch is one request and a single label is sent immediately.
LIBRDKAFKA_PRODUCER = {"enable.idempotence": True, "linger.ms": 100, "socket.nagle.disable": True}

Classify = Callable[[list[tuple[bytes, int, int]]], list[bytes]]
"""Maps (value, partition, offset) tuples to encoded label records."""


def run_confluent(arguments: argparse.Namespace, classify: Classify) -> None:
    from confluent_kafka import Consumer

    group_options = {
        "group.id": arguments.group,
        "enable.auto.commit": False,
        "auto.offset.reset": "earliest",
    }
    consumer = Consumer(
        {"bootstrap.servers": arguments.brokers, **group_options, **LIBRDKAFKA_CONSUMER}
    )
    consumer.subscribe([arguments.input])
    publish = _create_confluent_publisher(arguments)
    while True:
        # Without this `poll`, `consume` would delay a single article until its timeout.
        if (first := consumer.poll(1)) is not None:
            batch = [first, *consumer.consume(BATCH_SIZE, 0)]
            if errors := [message.error() for message in batch if message.error()]:
                raise RuntimeError(errors[0])
            records = classify([(m.value(), m.partition(), m.offset()) for m in batch])
            publish([message.key() for message in batch], records)
            consumer.commit(asynchronous=True)


def run_quix(arguments: argparse.Namespace, classify: Classify) -> None:
    libraries.add_to_path("quix")
    from quixstreams import Application
    from quixstreams.sinks import BatchingSink, SinkBatch

    publish = _create_confluent_publisher(arguments)

    class LabelSink(BatchingSink):
        """Classifies in batches: row-by-row processing costs scikit-learn five times the CPU."""

        def write(self, batch: SinkBatch) -> None:
            records = classify([(item.value, batch.partition, item.offset) for item in batch])
            publish([item.key for item in batch], records)

    # A batch spans one commit interval, so the interval also sets the latency.
    commit_interval_seconds = 0.01
    app = Application(
        arguments.brokers,
        consumer_group=arguments.group,
        auto_offset_reset="earliest",
        commit_interval=commit_interval_seconds,
        commit_every=BATCH_SIZE,
        consumer_poll_timeout=commit_interval_seconds,
        consumer_extra_config=LIBRDKAFKA_CONSUMER,
        loglevel="WARNING",
    )
    app.dataframe(app.topic(arguments.input, value_deserializer="bytes")).sink(LabelSink())
    app.run()


def run_kafka_python(arguments: argparse.Namespace, classify: Classify) -> None:
    from kafka import KafkaConsumer, KafkaProducer

    client_options = {"bootstrap_servers": arguments.brokers, "metrics_enabled": False}
    consumer = KafkaConsumer(
        arguments.input,
        group_id=arguments.group,
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        max_partition_fetch_bytes=4 << 20,
        **client_options,
    )
    producer = KafkaProducer(batch_size=512 << 10, linger_ms=100, **client_options)
    while True:
        if batch := [m for part in consumer.poll(1000, BATCH_SIZE).values() for m in part]:
            records = classify([(m.value, m.partition, m.offset) for m in batch])
            deliveries = [
                producer.send(arguments.output, record, message.key)
                for message, record in zip(batch, records, strict=True)
            ]
            producer.flush()
            if failures := [delivery.exception for delivery in deliveries if delivery.failed()]:
                raise failures[0]
            consumer.commit_async()


def _create_confluent_publisher(
    arguments: argparse.Namespace,
) -> Callable[[list[Any], list[bytes]], None]:
    from confluent_kafka import Producer

    failures = []
    delivery_options = {
        "delivery.report.only.error": True,
        "on_delivery": lambda e, _: failures.append(e),
    }
    producer = Producer(
        {"bootstrap.servers": arguments.brokers, **delivery_options, **LIBRDKAFKA_PRODUCER}
    )

    def publish(keys: list[Any], records: list[bytes]) -> None:
        for key, record in zip(keys, records, strict=True):
            producer.produce(arguments.output, record, key)
        producer.flush()
        if failures:
            raise RuntimeError(failures[0])

    return publish


def main() -> None:
    loops = {"confluent": run_confluent, "quix": run_quix, "kafka-python": run_kafka_python}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--client", choices=loops, required=True)
    parser.add_argument("--format", choices=READER_FACTORIES, default="json")
    parser.add_argument("--peer", nargs=2, metavar=("CLASS", "FILE"))
    for name in "brokers", "input", "output", "group":
        parser.add_argument(f"--{name}", required=True)
    arguments = parser.parse_args()
    read = READER_FACTORIES[arguments.format]()
    peer = (
        pkgutil.resolve_name(arguments.peer[0]).load(Path(arguments.peer[1]))
        if arguments.peer
        else ConstantClassifier()
    )
    encode = msgspec.json.Encoder().encode
    gc.freeze()

    def classify(messages: list[tuple[bytes, int, int]]) -> list[bytes]:
        records = peer.classify([read(message[0]) for message in messages])
        for record, (_, partition, offset) in zip(records, messages, strict=True):
            record["source"] = {"topic": arguments.input, "partition": partition, "offset": offset}
        return list(map(encode, records))

    loops[arguments.client](arguments, classify)


if __name__ == "__main__":
    main()
