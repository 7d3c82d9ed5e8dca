"""The demo: train, label a stream, correct a label, learn from it, and read the metrics."""

import os
import random
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path

import click

from ...articles import files
from ...articles.errors import NewsdeskError
from ...articles.messages import encode_article
from ...articles.records import Article, LabelRecord, format_rule, get_labels
from ...articles.settings import ParserSettings
from ...broker.cluster import Cluster
from ...broker.local.kafka import HOST, start_local_kafka
from ...models.model import Model
from ...models.online.update import is_updatable
from ...models.settings import TrainingSettings
from ...models.training.corpus import build_corpus
from ...models.training.pipeline import train_model
from ...models.training.splits import split_holdout
from ...serving.project import Project
from ...serving.sources import get_required_promotion
from ..config import FINAL_TOPIC
from ..desk.services import plan_services
from ..desk.supervisor import Supervisor
from ..label_display import print_label
from ..terminal import ErrorReporter, escape_controls, show_progress
from .project import NAMES_FACET, RULE_ARTICLE, SECTION_FACET, create_project
from .traffic import TrafficGenerator

SAMPLE_PATH = Path(__file__).with_name("sample.jsonl")
_HOLDOUT_FRACTION = 0.25
_MAX_MESSAGE_BYTES = 1_000_000
_REPLAY_SECONDS = 2
_LIVE_ARTICLE_COUNT = 20

type LabelledArticles = Iterator[tuple[Article, LabelRecord]]


def run_demo(
    corpus: Path | None, parser_settings: ParserSettings, client: str, serve: bool
) -> None:
    # The user's NEWSDESK_* variables configure their own cluster and store, not the demo's.
    for name in [name for name in os.environ if name.startswith("NEWSDESK_")]:
        del os.environ[name]
    error_reporter = ErrorReporter()
    model, archive, held_out = _train_model(corpus, parser_settings, error_reporter)
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="newsdesk-demo-")))
        _print_heading("Starting Kafka, and the services of `newsdesk run`")
        kafka = stack.enter_context(start_local_kafka())
        connection = kafka.get_connection(client)
        project = create_project(directory, connection, model, archive, is_sample=not corpus)
        services = plan_services(project, {"listen": f"{HOST}:0"}, learn=True)
        supervisor = stack.enter_context(
            Supervisor(services, lambda *_: None, cleanup_directory=directory)
        )
        supervisor.start(*supervisor.services)
        supervisor.wait_until_ready()
        broker_name = "An in-memory mock cluster" if kafka.in_memory else "Apache Kafka"
        click.echo(
            f"{broker_name} is at {kafka.address}, and the worker reads it through {client}."
        )
        cluster = stack.enter_context(Cluster(connection))
        traffic = stack.enter_context(TrafficGenerator(cluster, supervisor))

        story, record = _send_live_traffic(traffic, held_out, model)
        final = _correct_label(traffic, story, record)
        if is_updatable(model) and get_labels(final) != get_labels(record):
            _show_learning(traffic, story, project)
        if not corpus:
            _show_rule_and_names(traffic)
        supervisor.stop("monitor", "learn")  # They would compete with the worker for the CPU.
        throughput = _replay_articles(traffic, held_out)

        _print_heading(f"From the worker's {supervisor.services['worker'].url}/metrics")
        metrics = traffic.scrape_metrics()
        click.echo(f"Throughput  {throughput}")
        click.echo(f"Latency     {metrics.format_latency('live')}")
        click.echo(f"Accuracy    {metrics.format_accuracy('replay')}")
        if kafka.in_memory:
            click.echo("The mock cluster's speed is not representative of Apache Kafka.")
        if serve:
            _serve_page(supervisor, traffic.send_live(held_out))
    error_reporter.raise_if_errors()


def _train_model(
    corpus: Path | None, parser_settings: ParserSettings, error_reporter: ErrorReporter
) -> tuple[Model, list[Article], list[Article]]:
    """Return the model, its training articles and the held-out articles."""
    _print_heading(f"Training on {corpus or 'the bundled sample of model-written articles'}")
    with show_progress("Reading") as update:
        full_corpus = build_corpus(
            files.read([corpus or SAMPLE_PATH], parser_settings, error_reporter), TrainingSettings()
        )
        train_rows, held_out = split_holdout(full_corpus, _HOLDOUT_FRACTION)
        train_corpus = full_corpus.select_rows(train_rows)
        model = train_model(train_corpus, TrainingSettings(), lambda step: update(description=step))
    held_out = [
        article for article in held_out if len(encode_article(article)) < _MAX_MESSAGE_BYTES
    ]
    if not held_out:
        raise NewsdeskError("no held-out article is small enough for a Kafka message")
    random.Random(0).shuffle(held_out)
    click.echo(
        f"Model {model.id} learned {len(model.labels):,} labels from "
        f"{model.history.articles:,} articles, and has not seen the other {len(held_out):,}."
    )
    return model, list(train_corpus.articles), held_out


def _replay_articles(traffic: TrafficGenerator, articles: list[Article]) -> str:
    """Replay `articles` for `_REPLAY_SECONDS` and return the throughput as text.

    They are sent repeatedly, because one pass over a small corpus is too short to time.
    """
    _print_heading("Replaying the unseen articles at full speed")
    before = traffic.scrape_metrics()
    with show_progress("Labelling") as update:
        traffic.replay(articles, _REPLAY_SECONDS, lambda count: update(completed=count))
    after = traffic.scrape_metrics()
    count = after.article_count - before.article_count
    repetition_count = count / len(articles)
    repetition_suffix = (
        f": the same {len(articles):,}, {repetition_count:,.0f} times over"
        if repetition_count > 1
        else ""
    )
    click.echo(f"{count:,.0f} articles went through{repetition_suffix}.")
    return after.format_throughput(before)


def _send_live_traffic(
    traffic: TrafficGenerator, articles: list[Article], model: Model
) -> tuple[Article, LabelRecord]:
    """Send and print articles one at a time, and return the last with its record.

    The last is a misclassified article or, if there is none, the one with the lowest confidence.
    """

    def is_correct(article: Article, record: LabelRecord) -> bool:
        return bool((verdict := model.compute_verdict(article, record)) and verdict.correct)

    _print_heading("Sending unseen articles one by one, as live traffic")
    labelled = zip(articles, model.classify(articles), strict=True)
    worst, _ = min(labelled, key=lambda pair: (is_correct(*pair), pair[1]["confidence"]))
    others = [article for article in articles if article is not worst]
    selected = others[: _LIVE_ARTICLE_COUNT - 1]
    results = []
    for article, record in islice(traffic.send_live([*selected, worst]), len(selected) + 1):
        remark = "" if is_correct(article, record) else f"should be {', '.join(article.labels)}"
        print_label(record, remark)
        results.append((article, record))
        time.sleep(0.1)
    return results[-1]


def _correct_label(traffic: TrafficGenerator, story: Article, record: LabelRecord) -> LabelRecord:
    _print_heading(f"An editor reviews the last one, and the topic {FINAL_TOPIC} follows")
    final = traffic.send_correction(story)
    _print_field("The model said", get_labels(record))
    _print_field("The final label", get_labels(final))
    _print_field("Decided by", [final.get("decided_by", "")])
    return final


def _show_learning(traffic: TrafficGenerator, story: Article, project: Project) -> None:
    _print_heading("The learner applies that correction, and a copy of the story arrives")
    promotion = get_required_promotion(project, SECTION_FACET)
    traffic.wait_until(lambda: project.store.read_update(promotion))
    record = traffic.send_copies_until_updated(story)
    _print_field("The model says", get_labels(record))
    _print_field("Online update", [record.get("update", "")])


def _show_rule_and_names(traffic: TrafficGenerator) -> None:
    _print_heading("An editors' rule beats the model, and a second facet finds names")
    _, record = next(traffic.send_live([RULE_ARTICLE]))
    _print_field("Article", [record["title"]])
    _print_field("Rule", map(format_rule, record.get("rules", ())))
    _print_field("Label", get_labels(record))
    _print_field("Names", get_labels(record.get("facets", {})[NAMES_FACET]))


def _serve_page(supervisor: Supervisor, live_traffic: LabelledArticles) -> None:
    with suppress(KeyboardInterrupt):
        supervisor.start(*supervisor.services)
        supervisor.wait_until_ready()
        _print_heading(f"The editors' page is at {supervisor.services['monitor'].url}/")
        click.echo("Articles keep coming. Ctrl-C ends the demo.")
        for _ in live_traffic:
            supervisor.check_running()
            time.sleep(random.uniform(0.1, 0.7))


def _print_field(caption: str, values: Iterable[str]) -> None:
    click.echo(f"{caption:<17}{escape_controls(', '.join(values) or 'nothing')}")


def _print_heading(heading: str) -> None:
    click.secho(f"\n{escape_controls(heading)}", bold=True)
