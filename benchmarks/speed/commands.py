"""Speed of `classify` and `replay` on a large file, and the start-up time of each command."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from .context import CLIENTS, NEWSDESK, BenchmarkContext
from .harness import WorkerHarness, create_temporary_topic
from .rounds import CPU, RATE, SECONDS, Measurement, Metric, Row, run_interleaved
from .topics import (
    BACKLOG_SIZE,
    FASTTEXT,
    create_fasttext_harness,
    create_newsdesk_harness,
    run_harnesses,
)
from .workloads import build_workload

_FILE_COPIES = 30
_STEADY_STATE_RATE = Metric("articles a second, after the start", "/s", higher_is_better=True)


def measure_files(context: BenchmarkContext) -> Iterator[Row]:
    """CPU per article of `classify` and `replay`, compared with the worker."""
    messages = build_workload(context.get_corpus().test, context.scale_count(BACKLOG_SIZE))
    archive = messages.values * 3
    harnesses = {
        f"the worker, {client}": create_newsdesk_harness(context, client) for client in CLIENTS
    }
    with tempfile.TemporaryDirectory() as directory, run_harnesses(harnesses, messages):
        small_file, large_file = Path(directory, "small.jsonl"), Path(directory, "large.jsonl")
        small_file.write_bytes(archive[0])
        large_file.write_bytes(b"\n".join(archive))

        def measure_per_article(*command: object) -> Measurement:
            """Subtract the CPU time of a one-article run, to exclude start-up."""
            extra_seconds = _measure_cpu_seconds([*command, large_file])
            extra_seconds -= _measure_cpu_seconds([*command, small_file])
            return {CPU: extra_seconds / (len(archive) - 1) * 1e6}

        def measure_replay(client: str) -> Measurement:
            with create_temporary_topic(context.brokers) as name:
                options = "--brokers", context.brokers, "--topic", name
                return measure_per_article("replay", "--client", client, *options)

        trials = {
            name: partial(harness.measure_backlog, messages) for name, harness in harnesses.items()
        }
        trials |= {f"replay, {client}": partial(measure_replay, client) for client in CLIENTS}
        trials["classify"] = partial(
            measure_per_article, "classify", "--jobs=1", context.get_corpus().get_model_file()
        )
        results = run_interleaved(trials, context.rounds)
    yield results.compare("classify", CPU, "classify", results.find_lowest(CPU, harnesses), 1)
    for client in CLIENTS:
        scenario = f"replay, {client}"
        yield results.compare(scenario, CPU, scenario, f"the worker, {client}", 1)


def measure_jobs(context: BenchmarkContext) -> Iterator[Row]:
    """Wall-clock throughput of `classify --jobs 2`, compared with one job."""
    articles = build_workload(context.get_corpus().test, context.scale_count(BACKLOG_SIZE)).values
    with tempfile.TemporaryDirectory() as directory:
        small_file, large_file = Path(directory, "small.jsonl"), Path(directory, "large.jsonl")
        small_file.write_bytes(articles[0])
        large_file.write_bytes(b"\n".join(articles))
        classify = [*NEWSDESK, "classify", context.get_corpus().get_model_file()]

        def measure_rates(job_count: str) -> Measurement:
            """Pass one file repeatedly, so that the large input stays in the page cache."""
            total_seconds = measure_wall_seconds(
                [*classify, "--jobs", job_count, *[large_file] * _FILE_COPIES]
            )
            startup_seconds = measure_wall_seconds([*classify, small_file])
            article_count = len(articles) * _FILE_COPIES
            return {
                RATE: article_count / total_seconds,
                _STEADY_STATE_RATE: article_count / (total_seconds - startup_seconds),
            }

        measure_wall_seconds([*classify, small_file])
        trials = {f"--jobs {job_count}": partial(measure_rates, job_count) for job_count in "21"}
        results = run_interleaved(trials, context.rounds)
    for metric in RATE, _STEADY_STATE_RATE:
        yield results.compare("classify --jobs 2", metric, *trials, 1.7)


def measure_startup(context: BenchmarkContext) -> Iterator[Row]:
    """Time from a warm start to the first label, and the time of --help."""
    from newsdesk.cli.main import COMMANDS

    message = build_workload(context.get_corpus().test, 1)

    def measure_first_label(harness: WorkerHarness) -> Measurement:
        with harness:
            return {SECONDS: harness.start(message)}

    harnesses = {
        **{client: create_newsdesk_harness(context, client) for client in CLIENTS},
        FASTTEXT: create_fasttext_harness(context),
    }
    trials = {name: partial(measure_first_label, harness) for name, harness in harnesses.items()}
    run_interleaved(trials, 1)  # Warm up the caches.
    results = run_interleaved(trials, context.rounds)
    for client in CLIENTS:
        yield results.summarise(f"Start to first label, {client}", SECONDS, client, 1.5)
        yield results.compare(f"Start to first label, {client}", SECONDS, client, FASTTEXT)
    results = run_interleaved(
        {name: partial(_measure_help, name) for name in COMMANDS}, context.rounds
    )
    slowest = max(COMMANDS, key=lambda name: sum(results.get_values(name, SECONDS)))
    yield results.summarise(f"The slowest --help, {slowest}'s", SECONDS, slowest, 0.3)


def _measure_help(command: str) -> Measurement:
    return {SECONDS: measure_wall_seconds([*NEWSDESK, command, "--help"])}


def measure_wall_seconds(command: Sequence[object]) -> float:
    start_time = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start_time


def _measure_cpu_seconds(arguments: Sequence[object]) -> float:
    before = os.times()
    subprocess.run([*NEWSDESK, *map(str, arguments)], check=True, capture_output=True)
    after = os.times()
    return after.children_user + after.children_system - sum(before[2:4])
