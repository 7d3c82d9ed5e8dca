"""Response times of the review page's API on a large database."""

import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from statistics import median

import httpx
import orjson
from confluent_kafka import Producer

from newsdesk.articles.records import LabelRecord
from newsdesk.broker.local.kafka import find_free_ports
from newsdesk.broker.timing import Deadline, Stopwatch

from .context import NEWSDESK, BenchmarkContext
from .harness import create_temporary_topic
from .monitor import produce_labels
from .rounds import P50, Measurement, Row, run_interleaved

_LABEL_COUNT = 1_000_000
_LABELS_PER_CORRECTION = 100
_REQUESTS_PER_ROUND = 7
_SEARCH_TARGET_MS = 50
_TIMEOUT_SECONDS = 600
_LAST_TITLE = "Lastheadline"


def measure_page(context: BenchmarkContext) -> Iterator[Row]:
    """The review page's requests, with a million labels and 10,000 corrections."""
    corpus, count = context.get_corpus("huffpost"), context.scale_count(_LABEL_COUNT)
    records = corpus.load_model().classify(corpus.test)
    address = f"127.0.0.1:{find_free_ports(1)[0]}"
    with (
        create_temporary_topic(context.brokers) as label_topic,
        create_temporary_topic(context.brokers) as correction_topic,
        tempfile.TemporaryDirectory() as directory,
        httpx.Client(base_url=f"http://{address}/api/", trust_env=False, timeout=60) as client,
    ):
        produce_labels(context.brokers, label_topic, records, count)
        command = [*NEWSDESK, "monitor", "--brokers", context.brokers, "--listen", address]
        command += ["--labels", label_topic, "--corrections", correction_topic]
        with subprocess.Popen(command, cwd=directory) as process:
            try:
                _wait_until_ingested(client)
                _produce_corrections(context.brokers, correction_topic, records, count)
                produce_labels(
                    context.brokers,
                    label_topic,
                    [records[0] | {"id": "last", "title": _LAST_TITLE}],
                    1,
                )
                _wait_until_ingested(client, f"search?text={_LAST_TITLE}")
                paths = _list_requests(records)
                trials = {
                    name: partial(_time_request, client, path) for name, path in paths.items()
                }
                results = run_interleaved(trials, context.rounds)
            finally:
                process.kill()
    for name in paths:
        target = _SEARCH_TARGET_MS if name.startswith("search") else None
        yield results.summarise(f"page, {count:,} labels, {name}", P50, name, target)


def _list_requests(records: list[LabelRecord]) -> dict[str, str]:
    """Map each request's name to its path. The searches are for the most frequent words."""
    counts = Counter(word for r in records for word in r["title"].lower().split() if word.isalpha())
    words = [word for word, _ in counts.most_common()]
    prefix = next(word[:3] for word in words if len(word) > 3 and word[:3] not in counts)
    return {
        "search for a common word": f"search?text={words[0]}",
        "search for a prefix": f"search?text={prefix}",
        "search for a headline": f"search?{httpx.QueryParams(text=records[0]['title'])}",
        "search for six common words": f"search?text={'+'.join(words[:6])}",
        "state": "state",
        "a story": f"story?id={records[0]['id']}-0",
        "by day": "history",
        "rules": "rules",
    }


def _produce_corrections(brokers: str, topic: str, records: list[LabelRecord], count: int) -> None:
    producer = Producer({"bootstrap.servers": brokers})
    for index in range(0, count, _LABELS_PER_CORRECTION):
        label = records[(index + 1) % len(records)]["label"] or "other"
        story_id = f"{records[index % len(records)]['id']}-{index}"
        producer.produce(topic, orjson.dumps({"label": label, "audit": True}), story_id)
    producer.flush()


def _wait_until_ingested(client: httpx.Client, probe_path: str = "labels") -> None:
    """Wait until the consumer lag is 0, and `probe_path` returns a list that is not empty."""
    deadline = Deadline(_TIMEOUT_SECONDS)
    while not deadline.is_expired:
        with suppress(httpx.ConnectError):
            if client.get("state").json()["behind"] == 0 and client.get(probe_path).json():
                return
        time.sleep(1)
    raise RuntimeError(f"the monitor did not catch up in {_TIMEOUT_SECONDS} s")


def _time_request(client: httpx.Client, path: str) -> Measurement:
    durations_ms = []
    for _ in range(_REQUESTS_PER_ROUND):
        stopwatch = Stopwatch()
        client.get(path).raise_for_status()
        durations_ms.append(1000 * stopwatch.elapsed_seconds)
    return {P50: median(durations_ms)}
