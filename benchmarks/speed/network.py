"""Throughput when a proxy delays each of the broker's responses."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import cycle, product
from pathlib import Path

from msgspec.structs import replace
from prometheus_client.samples import Sample

from newsdesk.serving.project import read_project

from .commands import measure_wall_seconds
from .context import NEWSDESK, BenchmarkContext
from .harness import create_producer, create_temporary_topic
from .monitor import measure_ingest_rate, produce_labels
from .progress import measure_backlog_rate
from .rounds import RATE, Measurement, Results, Row, run_interleaved
from .topics import FASTTEXT, create_fasttext_harness, create_newsdesk_harness, run_harnesses
from .workloads import build_workload, encode_json

_DELAYS_MS = 0, 1, 5, 30
_ARTICLE_COUNT = 15_000
_LABEL_COUNT = 100_000


def measure_worker(context: BenchmarkContext) -> Iterator[Row]:
    """The worker's throughput at round trips of 0, 1, 5 and 30 ms, by batching and compression."""
    workload = build_workload(context.get_corpus().test, context.scale_count(_ARTICLE_COUNT))
    harnesses = {
        "newsdesk": create_newsdesk_harness(context),
        FASTTEXT: create_fasttext_harness(context),
    }
    for harness in harnesses.values():
        harness.worker_brokers = context.kafka.proxy_address
    with run_harnesses(harnesses, workload):
        for unbatched, compression in product((True, False), ("none", "lz4")):
            scenario = f"{'Sent singly' if unbatched else 'Batched'}, compression {compression}"
            trials = {
                name: partial(harness.measure_backlog, workload, unbatched, compression)
                for name, harness in harnesses.items()
            }
            results = _measure_with_delays(context, trials)
            for delay in _DELAYS_MS:
                ours, theirs = (f"{name} at {delay} ms" for name in harnesses)
                yield results.compare(f"{scenario}, {delay} ms", RATE, ours, theirs, 1)
            yield results.compare(scenario, RATE, "newsdesk at 5 ms", "newsdesk at 0 ms", 1 / 1.5)


def measure_other_commands(context: BenchmarkContext) -> Iterator[Row]:
    """The throughput of the monitor, `replay` and `learn` at the same round trips."""
    corpus, address = context.get_corpus(), context.kafka.proxy_address
    label_count = context.scale_count(_LABEL_COUNT)
    articles = build_workload(corpus.test, context.scale_count(4 * _ARTICLE_COUNT)).values
    with (
        create_temporary_topic(context.brokers) as label_topic,
        _prepare_learner(context) as measure_learner,
        tempfile.TemporaryDirectory() as directory,
    ):
        records = corpus.load_model().classify(corpus.test)
        produce_labels(context.brokers, label_topic, records, label_count)
        (archive := Path(directory, "archive.jsonl")).write_bytes(b"\n".join(articles))

        def measure_replay() -> Measurement:
            with create_temporary_topic(context.brokers) as topic:
                options = "--brokers", address, "--topic", topic, "--state", directory
                seconds = measure_wall_seconds([*NEWSDESK, "replay", archive, *options])
            return {RATE: len(articles) / seconds}

        trials = {
            "monitor": partial(measure_ingest_rate, address, "confluent", label_topic, label_count),
            "replay, with its start,": measure_replay,
            "learn": measure_learner,
        }
        results = _measure_with_delays(context, trials)
    for name in results.rounds:
        yield results.summarise(name, RATE, name)


@contextmanager
def _prepare_learner(context: BenchmarkContext) -> Iterator[Callable[[], Measurement]]:
    """Label a backlog of distinct stories, and yield a trial in which `learn` reads all of it."""
    corpus, count = context.get_corpus(), context.scale_count(2 * _ARTICLE_COUNT)
    articles = zip(range(count), cycle(corpus.test), strict=False)
    with (
        create_temporary_topic(context.brokers) as article_topic,
        create_temporary_topic(context.brokers) as final_topic,
        tempfile.TemporaryDirectory() as directory,
    ):
        producer = create_producer(context.brokers)
        for index, article in articles:
            producer.produce(article_topic, encode_json(replace(article, id=str(index))))
        producer.flush()
        (project_file := Path(directory, "newsdesk.toml")).write_text("[facets.section]")
        store = read_project(project_file).store
        store.promote("section", store.add_model(corpus.load_model()), "benchmark")
        options = ["--config", project_file, "--brokers", context.kafka.proxy_address]
        topics = "--input", article_topic, "--output", final_topic, "--group", final_topic
        measure_wall_seconds(
            [*NEWSDESK, "worker", "--drain", "--metrics", "127.0.0.1:0", *options, *topics]
        )

        def count_processed(samples: list[Sample]) -> float:
            return sum(count - s.value for s in samples if s.name.endswith("_lag_messages"))

        yield lambda: measure_backlog_rate(
            ["learn", *options, "--final", final_topic, "--metrics"], count_processed, count
        )


def _measure_with_delays(
    context: BenchmarkContext, trials: dict[str, Callable[[], Measurement]]
) -> Results:
    [proxy] = context.kafka.proxies

    def run_trial(trial: Callable[[], Measurement], delay_ms: int) -> Measurement:
        proxy.delay_seconds = delay_ms / 1000
        return trial()

    delayed = {
        f"{name} at {delay} ms": partial(run_trial, trial, delay)
        for name, trial in trials.items()
        for delay in _DELAYS_MS
    }
    return run_interleaved(delayed, context.rounds)
