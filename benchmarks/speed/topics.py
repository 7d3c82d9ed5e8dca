"""Topic-to-topic speed of newsdesk's worker and the peers' workers on Apache Kafka."""

import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

from ..peers import libraries
from ..peers.peer import Peer
from . import workloads
from .context import CLIENTS, NEWSDESK, BenchmarkContext
from .harness import IDLE, WorkerHarness
from .rounds import CPU, MEMORY, P50, P99, RATE, Results, Row, run_interleaved
from .workloads import Workload, build_workload

FASTTEXT = "confluent-kafka + fastText"
QUIX = "Quix Streams + scikit-learn"
SCRIPT = "kafka-python + scikit-learn"
PEERS = (FASTTEXT, QUIX, SCRIPT)
BASELINES = {client: f"{client}, no classifier" for client in CLIENTS}
BACKLOG_SIZE = 20_000


def create_newsdesk_harness(
    context: BenchmarkContext, client: str | None = None, *options: str, workers: int = 1
) -> WorkerHarness:
    model_options = ["--model", context.get_corpus().get_model_file(), "--metrics", "127.0.0.1:0"]
    command = [
        *NEWSDESK,
        "worker",
        *model_options,
        *(["--client", client] if client else []),
        *options,
    ]
    return WorkerHarness(context.brokers, command, workers)


def create_peer_harness(
    context: BenchmarkContext, client: str, peer_class: type[Peer] | None, *options: str
) -> WorkerHarness:
    command = [sys.executable, "-m", "benchmarks.peers.worker", "--client", client, *options]
    if peer_class:
        command += [
            "--peer",
            f"{peer_class.__module__}:{peer_class.__name__}",
            context.get_corpus().get_peer_file(peer_class),
        ]
    return WorkerHarness(context.brokers, command)


def create_fasttext_harness(context: BenchmarkContext, *options: str) -> WorkerHarness:
    from ..peers.fast_text import FastText

    return create_peer_harness(context, "confluent", FastText, *options)


def create_all_harnesses(context: BenchmarkContext) -> dict[str, WorkerHarness]:
    from ..peers.scikit import LinearSvm

    libraries.install("quix")
    return {
        **{client: create_newsdesk_harness(context, client) for client in CLIENTS},
        FASTTEXT: create_fasttext_harness(context),
        QUIX: create_peer_harness(context, "quix", LinearSvm),
        SCRIPT: create_peer_harness(context, "kafka-python", LinearSvm),
        **{BASELINES[client]: create_peer_harness(context, client, None) for client in CLIENTS},
    }


@contextmanager
def run_harnesses(harnesses: Mapping[str, WorkerHarness], workload: Workload) -> Iterator[None]:
    with ExitStack() as stack:
        for harness in harnesses.values():
            stack.enter_context(harness).start(workload)
            harness.warm_up(workload)
        yield


def measure_backlogs(
    context: BenchmarkContext,
    harnesses: Mapping[str, WorkerHarness],
    messages: Workload,
    unbatched: bool = False,
    compression: str = "none",
) -> Results:
    trials = {
        name: partial(harness.measure_backlog, messages, unbatched, compression)
        for name, harness in harnesses.items()
    }
    return run_interleaved(trials, context.rounds)


def measure_throughput(context: BenchmarkContext) -> Iterator[Row]:
    """CPU per article, wall-clock throughput and memory on a backlog."""
    messages = build_workload(context.get_corpus().test, context.scale_count(BACKLOG_SIZE))
    harnesses = create_all_harnesses(context)
    with run_harnesses(harnesses, messages):
        results = measure_backlogs(context, harnesses, messages)
    fastest = results.find_lowest(CPU, PEERS)
    targets = {"kafka-python": {BASELINES["kafka-python"]: 1 / 1.15}, "confluent": {fastest: 3}}
    for client in CLIENTS:
        scenario = f"Worker, {client}"
        for peer in (*PEERS, BASELINES[client]):
            yield results.compare(scenario, CPU, client, peer, targets[client].get(peer))
        yield results.compare(scenario, RATE, client, fastest)
        yield results.compare(scenario, MEMORY, client, fastest)
        yield results.summarise(scenario, MEMORY, client, 250)


def measure_variants(context: BenchmarkContext) -> Iterator[Row]:
    """--exactly-once and two workers, each compared with one default worker."""
    messages = build_workload(context.get_corpus().test, context.scale_count(2 * BACKLOG_SIZE))
    for client in CLIENTS:
        harnesses = {
            "one default worker": create_newsdesk_harness(context, client),
            "--exactly-once": create_newsdesk_harness(context, client, "--exactly-once"),
            "two workers": create_newsdesk_harness(context, client, workers=2),
        }
        with run_harnesses(harnesses, messages):
            results = measure_backlogs(context, harnesses, messages)
        default, exactly_once, two_workers = harnesses
        for metric in CPU, RATE:
            yield results.compare(f"--exactly-once, {client}", metric, exactly_once, default, 0.85)
        yield results.compare(
            f"Two workers, {client}, on the broker's cores", RATE, two_workers, default
        )


def measure_latency(context: BenchmarkContext) -> Iterator[Row]:
    """Latency and CPU at 10 and 1,000 articles per second, and idle CPU."""
    slow_workload = build_workload(context.get_corpus().test, context.scale_count(150))
    fast_workload = build_workload(context.get_corpus().test, context.scale_count(2000))
    harnesses = create_all_harnesses(context)
    with run_harnesses(harnesses, fast_workload), ThreadPoolExecutor(len(harnesses)) as pool:
        for harness in harnesses.values():
            harness.measure_latency(fast_workload.truncate(len(fast_workload.values) // 4), 1000)
        trials = {
            name: partial(harness.measure_latency, fast_workload, 1000)
            for name, harness in harnesses.items()
        }
        fast_results = run_interleaved(trials, context.rounds)
        # At 10 articles/s the machine is mostly idle, so the workers run concurrently, staggered.
        slow_results, idle_results = (Results({name: [] for name in harnesses}) for _ in range(2))
        for _ in range(context.rounds):
            delays = [index / len(harnesses) / 10 for index in range(len(harnesses))]
            paced = pool.map(
                lambda harness, delay: harness.measure_latency(slow_workload, 10, delay),
                harnesses.values(),
                delays,
            )
            slow_results.add_round(list(paced))
            idle_results.add_round(
                list(pool.map(lambda harness: harness.measure_idle(2), harnesses.values()))
            )
    for client in CLIENTS:
        for rate, results in ("10", slow_results), ("1,000", fast_results):
            scenario = f"{rate} a second, {client}"
            for metric in P50, P99:
                yield results.compare(
                    scenario, metric, client, results.find_lowest(metric, PEERS), 1
                )
                yield results.compare(scenario, metric, client, BASELINES[client], 1 / 1.5)
            yield results.compare(scenario, CPU, client, results.find_lowest(CPU, PEERS))
        yield idle_results.summarise(f"Idle, {client}", IDLE, client, 1)


def measure_sizes(context: BenchmarkContext) -> Iterator[Row]:
    """100 KB articles, and messages produced without batching."""
    test = context.get_corpus().test
    default_workload = build_workload(test, context.scale_count(BACKLOG_SIZE // 2))
    cases = {
        "100 KB articles": (
            build_workload(workloads.build_long_articles(test, 100_000), context.scale_count(400)),
            False,
        ),
        "Messages sent singly": (default_workload, True),
    }
    harnesses = {
        **{client: create_newsdesk_harness(context, client) for client in CLIENTS},
        FASTTEXT: create_fasttext_harness(context),
    }
    with run_harnesses(harnesses, default_workload):
        for scenario, (messages, unbatched) in cases.items():
            results = measure_backlogs(context, harnesses, messages, unbatched)
            for client in CLIENTS:
                yield results.compare(f"{scenario}, {client}", CPU, client, FASTTEXT)


def measure_formats(context: BenchmarkContext) -> Iterator[Row]:
    """Teasers, HTML bodies, ninjs, NewsML-G2 and full pages, with format auto-detection."""
    test = context.get_corpus().test
    libraries.install("resiliparse")
    for scenario, messages, readers, target in (
        (
            "Headline and 30 words",
            build_workload(workloads.build_teasers(test), 3 * BACKLOG_SIZE),
            ["json"],
            2,
        ),
        (
            "JSON with an HTML body",
            build_workload(test, BACKLOG_SIZE, workloads.encode_post),
            ["post"],
            2,
        ),
        ("ninjs", build_workload(test, BACKLOG_SIZE, workloads.encode_ninjs), ["ninjs"], 2.5),
        (
            "NewsML-G2",
            build_workload(test, BACKLOG_SIZE // 2, workloads.encode_newsml),
            ["newsml"],
            2,
        ),
        (
            "Whole pages",
            build_workload(test, BACKLOG_SIZE // 4, workloads.encode_page),
            ["resiliparse", "turbohtml"],
            1.2,
        ),
    ):
        messages = messages.truncate(context.scale_count(len(messages.values)))
        peers = {
            FASTTEXT + f" + {reader}" * (len(readers) > 1): create_fasttext_harness(
                context, "--format", reader
            )
            for reader in readers
        }
        baseline = create_peer_harness(context, "confluent", None, "--format", readers[-1])
        harnesses = {
            scenario: create_newsdesk_harness(context),
            **peers,
            BASELINES["confluent"]: baseline,
        }
        with run_harnesses(harnesses, messages):
            results = measure_backlogs(context, harnesses, messages)
        for peer in peers:
            yield results.compare(scenario, CPU, scenario, peer, target)
        yield results.compare(scenario, CPU, scenario, BASELINES["confluent"])
