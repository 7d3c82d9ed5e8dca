"""Measure a worker's resident memory over a million articles: `python -m benchmarks.memory`."""

import itertools
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import click

from benchmarks.faults.audit import SAMPLE, generate_messages
from benchmarks.faults.worker_process import WorkerProcess
from newsdesk.broker.cluster import Cluster
from newsdesk.broker.local.kafka import ApacheKafka
from newsdesk.broker.sender import Sender
from newsdesk.models import train

ARTICLES_PER_STEP = 100_000
WARM_UP_STEPS = 2


@click.command()
@click.option("--client", type=click.Choice(["kafka-python", "confluent"]), default="kafka-python")
@click.option("--articles", default=1_000_000, help="Number of articles after the warm-up.")
def main(client: Any, articles: int) -> None:
    """Exit with status 1 if resident memory grows by 5% or more after the warm-up."""
    rss_megabytes, messages = [], generate_messages(seed=1)
    with (
        tempfile.TemporaryDirectory() as directory,
        ApacheKafka() as kafka,
        Cluster(kafka.get_connection("confluent")) as cluster,
    ):
        train(str(SAMPLE)).save(model := Path(directory, "sample.model"))
        cluster.create_topic("articles")
        arguments = ["--model", model, "--brokers", kafka.address, "--client", client]
        with WorkerProcess(arguments, Path(directory, "log")) as worker:
            for sent_count in range(
                ARTICLES_PER_STEP,
                WARM_UP_STEPS * ARTICLES_PER_STEP + articles + 1,
                ARTICLES_PER_STEP,
            ):
                with Sender(cluster, "articles") as sender:
                    for message in itertools.islice(messages, ARTICLES_PER_STEP):
                        sender.send(*message)
                while worker.get_metric("newsdesk_articles_total") < sent_count:
                    time.sleep(0.5)
                rss_megabytes.append(worker.get_metric("process_resident_memory_bytes") / 1e6)
                click.echo(f"{sent_count:>9,} articles {rss_megabytes[-1]:6.1f} MB")
    growth = max(rss_megabytes[WARM_UP_STEPS:]) / max(rss_megabytes[:WARM_UP_STEPS]) - 1
    click.echo(f"{client}: peak resident memory changed by {growth:+.1%} after the warm-up")
    sys.exit(growth >= 0.05)


if __name__ == "__main__":
    main()
