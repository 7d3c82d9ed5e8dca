"""Ingest rate of `newsdesk monitor`."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice

import orjson
from confluent_kafka import Producer

from newsdesk.articles.records import LabelRecord
from newsdesk.broker.messages import LABEL_HEADER

from .context import CLIENTS, BenchmarkContext
from .harness import create_temporary_topic
from .progress import measure_backlog_rate
from .rounds import RATE, Measurement, Row, run_interleaved
from .topics import BACKLOG_SIZE, create_newsdesk_harness, run_harnesses
from .workloads import build_teasers, build_workload

_LABEL_COUNT = 300_000


def measure_monitor(context: BenchmarkContext) -> Iterator[Row]:
    """The monitor's ingest rate with a new database, compared with one worker's on teasers."""
    corpus, count = context.get_corpus(), context.scale_count(_LABEL_COUNT)
    teasers = build_workload(build_teasers(corpus.test), context.scale_count(3 * BACKLOG_SIZE))
    workers = {f"a worker, {c}": create_newsdesk_harness(context, c) for c in CLIENTS}
    with create_temporary_topic(context.brokers) as topic, run_harnesses(workers, teasers):
        produce_labels(context.brokers, topic, corpus.load_model().classify(corpus.test), count)
        trials = {
            client: partial(measure_ingest_rate, context.brokers, client, topic, count)
            for client in CLIENTS
        } | {name: partial(worker.measure_backlog, teasers) for name, worker in workers.items()}
        results = run_interleaved(trials, context.rounds)
    for client, worker in zip(CLIENTS, workers, strict=True):
        yield results.compare(f"monitor, {client}", RATE, client, worker, 1)


def produce_labels(brokers: str, label_topic: str, records: list[LabelRecord], count: int) -> None:
    """Produce `count` labels of distinct stories, with the source and header that a worker adds."""
    producer = Producer({"bootstrap.servers": brokers, "queue.buffering.max.messages": count})
    source = {"topic": "articles", "partition": 0, "timestamp": time.time_ns() // 1_000_000}
    for index, record in enumerate(islice(cycle(records), count)):
        story_id = f"{record['id']}-{index}"
        value = orjson.dumps({**record, "id": story_id, "source": source | {"offset": index}})
        producer.produce(label_topic, value, story_id, headers={LABEL_HEADER: record["label"]})
    producer.flush()


def measure_ingest_rate(brokers: str, client: str, label_topic: str, count: int) -> Measurement:
    return measure_backlog_rate(
        ["monitor", "--brokers", brokers, "--client", client, "--labels", label_topic, "--listen"],
        lambda samples: sum(s.value for s in samples if s.labels.get("outcome") == "stored"),
        count,
    )
