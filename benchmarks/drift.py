"""Test the accuracy estimate and the alerts through Kafka, a worker and Prometheus.

python -m benchmarks.drift TRAIN_CORPUS TEST_CORPUS SECTION

The model is trained without SECTION. The first stream excludes SECTION, the second includes it.
"""

import random
import tempfile
import time
from pathlib import Path

import click
import msgspec

from newsdesk.articles.files import read
from newsdesk.articles.messages import encode_article
from newsdesk.articles.records import Article
from newsdesk.broker.cluster import Cluster
from newsdesk.broker.connection import Connection
from newsdesk.broker.local.kafka import start_local_kafka
from newsdesk.models import Model, train
from newsdesk.models.evaluation.summary import evaluate
from tests.clusters import send_messages, wait_until
from tests.deploy.stack import run_stack

from .tables import format_table

RECORDING_RULES = {
    "Estimated accuracy": "job:newsdesk_estimated_accuracy:ratio_3h",
    "Known stories": "job:newsdesk_known_stories:ratio_3h",
    "Drift": "job:newsdesk_label_drift:ratio_3h",
}


def measure_stream(connection: Connection, model: Model, articles: list[Article]) -> list[str]:
    """Send `articles` without labels. Return a table row of the resulting metrics and alerts."""
    messages = [encode_article(msgspec.structs.replace(article, labels=())) for article in articles]
    with tempfile.TemporaryDirectory() as directory, Cluster(connection) as cluster:
        model.save(model_file := Path(directory, "model"))
        with run_stack(connection, model_file, Path(directory)) as stack:
            send_messages(cluster, stack.topics["articles"], messages)
            wait_until(lambda: stack.query("sum(newsdesk_articles_total)") == [len(articles)])
            time.sleep(3)  # Recording rules and their alerts are evaluated once per second.
            values = [
                stack.query(f'{name}{{traffic="live"}}')[0] for name in RECORDING_RULES.values()
            ]
            alerts = ", ".join(sorted(stack.get_firing_alerts())) or "none"
    values.insert(0, evaluate(model, articles).accuracy)
    return [f"{len(articles):,}", *(f"{value:.3f}" for value in values), alerts]


@click.command(help=__doc__)
@click.argument("train_corpus")
@click.argument("test_corpus")
@click.argument("section")
def main(train_corpus: str, test_corpus: str, section: str) -> None:
    model = train(article for article in read([train_corpus]) if section not in article.labels)
    all_articles = list(read([test_corpus]))
    random.Random(0).shuffle(all_articles)
    known_articles = [article for article in all_articles if section not in article.labels]
    with start_local_kafka() as kafka:
        rows = [
            (name, *measure_stream(kafka.get_connection("confluent"), model, articles))
            for name, articles in (
                (f"Without {section}", known_articles),
                ("With it", all_articles),
            )
        ]
    print(format_table(("Stream", "Articles", "Real accuracy", *RECORDING_RULES, "Alerts"), rows))


if __name__ == "__main__":
    main()
