"""Run a worker, the monitor and the learner on Apache Kafka, with simulated editors.

Prints the accuracy over a stream, during which the learner is killed, and the time from a
correction to the first near-copy that gets its label.
"""

import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import batched, count
from pathlib import Path
from time import sleep

import click
from msgspec.structs import replace

from newsdesk.articles.messages import encode_article
from newsdesk.articles.output.codecs import read_label
from newsdesk.articles.records import Article, LabelRecord
from newsdesk.broker.cluster import Cluster
from newsdesk.broker.connection import Connection
from newsdesk.broker.local.kafka import start_local_kafka
from newsdesk.broker.reader import Reader
from newsdesk.broker.sender import Sender
from newsdesk.broker.timing import Deadline, Stopwatch
from newsdesk.models.model import Model
from newsdesk.serving.store import ModelStore

from ..corpora import DATA_DIRECTORY, Corpus, compute_accuracy
from ..tables import format_range, format_table
from .streams import REVIEW_RATE, Stream

FACET = "section"
_TIMEOUT_SECONDS = 120


class Deployment:
    """The services of a project in `directory`, whose topics start with `prefix`."""

    def __init__(self, cluster: Cluster, directory: Path, prefix: str, stack: ExitStack) -> None:
        self.directory, self.store = directory, ModelStore(directory / "store")
        self.topics = {
            name: f"{prefix}.{name}" for name in ("articles", "labels", "corrections", "final")
        }
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._stack, self._copy_numbers = stack, count()
        for topic in self.topics.values():
            cluster.create_topic(topic)
        self.articles = stack.enter_context(Sender(cluster, self.topics["articles"]))
        self.corrections = stack.enter_context(Sender(cluster, self.topics["corrections"]))
        self._labels = stack.enter_context(
            Reader(cluster, cluster.get_start_offsets(self.topics["labels"]))
        )

    def start_service(self, name: str) -> None:
        command = [sys.executable, "-m", "newsdesk.cli", name]
        process = self._stack.enter_context(subprocess.Popen(command, cwd=self.directory))
        self._stack.callback(process.terminate)
        self.processes[name] = process

    def kill_learner(self) -> None:
        """Send SIGKILL, and start it again."""
        self.processes["learn"].kill()
        self.processes["learn"].wait()
        self.start_service("learn")

    def label_articles(self, articles: Sequence[Article]) -> list[LabelRecord]:
        """Send `articles` without their labels, and return the worker's records."""
        for article in articles:
            self.articles.send(article.id.encode(), encode_article(replace(article, labels=())))
        self.articles.flush()
        records, deadline = {}, Deadline(_TIMEOUT_SECONDS)
        while any(article.id not in records for article in articles):
            if deadline.is_expired:
                raise TimeoutError(f"articles are unlabelled after {_TIMEOUT_SECONDS} s")
            values = (message.value for message in self._labels.poll(timeout=0.05))
            records |= {record["id"]: record for record in map(read_label, filter(None, values))}
        return [records[article.id] for article in articles]

    def send_corrections(self, labels_by_id: dict[str, str | None]) -> None:
        """A label of None takes the story's corrections back."""
        for story_id, label in labels_by_id.items():
            value = json.dumps({"id": story_id, "label": label}).encode() if label else None
            self.corrections.send(story_id.encode(), value)
        self.corrections.flush()

    def wait_for_label(self, article: Article, label: str) -> LabelRecord:
        """Send near-copies of `article` until one gets `label`."""
        deadline = Deadline(_TIMEOUT_SECONDS)
        while not deadline.is_expired:
            copy_id = f"copy-{next(self._copy_numbers)}"
            [record] = self.label_articles(
                [replace(article, id=copy_id, title=f"Update: {article.title}")]
            )
            if record["label"] == label:
                return record
            sleep(0.1)
        raise TimeoutError(f"no near-copy got the label {label} within {_TIMEOUT_SECONDS} s")


@contextmanager
def run_deployment(
    connection: Connection,
    directory: Path,
    model: Model,
    archive: Path,
    review_window_seconds: float,
    prefix: str = "learning",
) -> Iterator[Deployment]:
    with Cluster(connection) as cluster, ExitStack() as stack:
        deployment = Deployment(cluster, directory, prefix, stack)
        topics = deployment.topics
        (directory / "newsdesk.toml").write_text(
            f"""
            brokers = "{connection.brokers}"
            client_option = {json.dumps(connection.client_option)}
            metrics = "127.0.0.1:0"
            facets.{FACET}.archive = [{json.dumps(str(archive))}]
            learn.review_window = {review_window_seconds}
            [worker]
            input = "{topics["articles"]}"
            output = "{topics["labels"]}"
            group = "{prefix}"
            [monitor]
            listen = "127.0.0.1:0"
            corrections = "{topics["corrections"]}"
            final = "{topics["final"]}"
            """
        )
        deployment.store.promote(FACET, deployment.store.add_model(model), "the frozen model")
        for name in "worker", "monitor", "learn":
            deployment.start_service(name)
        yield deployment


def measure_stream(
    deployment: Deployment, articles: Sequence[Article], rate: float, kill_count: int
) -> float:
    """Send `rate` articles a second, correct `REVIEW_RATE` of the mistakes, and return accuracy."""
    generator, records = random.Random(0), []
    batches = list(batched(articles, max(round(rate / 4), 1), strict=False))
    kill_indices = {len(batches) * (k + 1) // (kill_count + 1) for k in range(kill_count)}
    for index, batch in enumerate(batches):
        deadline = Deadline(len(batch) / rate)
        records += (batch_records := deployment.label_articles(batch))
        deployment.send_corrections(
            {
                article.id: article.labels[0]
                for article, record in zip(batch, batch_records, strict=True)
                if generator.random() < REVIEW_RATE and record["label"] not in article.labels
            }
        )
        if index in kill_indices:
            deployment.kill_learner()
        sleep(deadline.remaining_seconds)
    return compute_accuracy([article.labels for article in articles], records)


def measure_delay(deployment: Deployment, article: Article, classes: Sequence[str]) -> float:
    [record] = deployment.label_articles([article])
    label = next(label for label in classes if label != record["label"])
    stopwatch = Stopwatch()
    deployment.send_corrections({article.id: label})
    deployment.wait_for_label(article, label)
    return stopwatch.elapsed_seconds


@click.command(help=__doc__)
@click.option("--corpus", "name", default="spiegel", show_default=True)
@click.option("--rate", default=500.0, show_default=True, help="Articles a second.")
@click.option("--limit", type=int, help="Send only this many articles.")
@click.option("--kills", default=2, show_default=True, help="How often to kill the learner.")
@click.option("--corrections", default=10, show_default=True, help="How many to time.")
@click.option("--data", default=DATA_DIRECTORY, type=click.Path(exists=True, path_type=Path))
def main(
    name: str, rate: float, limit: int | None, kills: int, corrections: int, data: Path
) -> None:
    stream = Stream(Corpus(data, name, keep_models=True))
    articles, model = stream.articles[:limit], stream.model
    probes = [replace(a, id=f"probe-{a.id}") for a in stream.archive[: corrections + 1]]
    with (
        tempfile.TemporaryDirectory() as directory,
        start_local_kafka() as broker,
        run_deployment(
            broker.get_connection("confluent"),
            Path(directory),
            model,
            stream.corpus.train_file.resolve(),
            2,
        ) as deployment,
    ):
        measure_delay(deployment, probes.pop(), model.labels)  # Waits until all services are up.
        accuracy = measure_stream(deployment, articles, rate, kills)
        delays = [measure_delay(deployment, probe, model.labels) for probe in probes]
        promotion_count = len(deployment.store.read_log(FACET)) - 1
    frozen_accuracy = compute_accuracy([a.labels for a in articles], model.classify(articles))
    header = (
        "Corpus",
        "Frozen",
        "Learning",
        "Kills",
        "Promotions",
        "From a correction to its effect",
    )
    row = (
        name,
        f"{frozen_accuracy:.3f}",
        f"{accuracy:.3f}",
        kills,
        promotion_count,
        format_range(delays, " s"),
    )
    click.echo(format_table(header, [row]))


if __name__ == "__main__":
    main()
