"""`python -m benchmarks.resume`: check that killing and resuming a replay loses no articles."""

import subprocess
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import click
import psutil

from newsdesk.broker.cluster import Cluster
from newsdesk.broker.local.kafka import ApacheKafka
from newsdesk.broker.reader import Reader

from .speed.context import CLIENTS, NEWSDESK
from .tables import format_table


class ResumeResult(NamedTuple):
    articles: int
    killed_after: int
    lost: int
    duplicates: int
    peak_megabytes: int


def kill_and_resume(
    cluster: Cluster, topic: str, article_count: int, directory: Path, *options: str
) -> ResumeResult:
    archive = directory / "archive.jsonl"
    with archive.open("w") as file:
        line = '{"id": "%d", "title": "Rates held", "body": "' + "The bank waits. " * 12 + '"}\n'
        file.writelines(line % index for index in range(article_count))
    cluster.create_topic(topic)
    connection = cluster.connection
    command = [*NEWSDESK, "replay", archive, "--topic", topic, "--state", directory, *options]
    command += ["--brokers", connection.brokers, "--client", connection.client]

    def count_delivered() -> int:
        return sum(cluster.get_end_offsets(topic).values())

    peak_bytes = 0
    for kill_after in article_count // 2, None:
        with psutil.Popen(command, stderr=subprocess.PIPE) as replay:
            while replay.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    peak_bytes = max(peak_bytes, replay.memory_info().rss)
                if kill_after and (killed_after := count_delivered()) >= kill_after:
                    replay.kill()
                time.sleep(0.02)
            if replay.returncode != (-9 if kill_after else 0):
                raise RuntimeError(
                    f"replay exit status {replay.returncode}: {replay.stderr.read().decode()}"
                )
    with Reader(cluster, cluster.get_start_offsets(topic)) as reader:
        copy_counts = Counter(
            int(message.key) for message in reader.read_until(cluster.get_end_offsets(topic))
        )
    lost = sum(index not in copy_counts for index in range(article_count))
    return ResumeResult(
        article_count,
        killed_after,
        lost,
        copy_counts.total() - len(copy_counts),
        round(peak_bytes / 1e6),
    )


@click.command()
@click.option("--articles", default=500_000, show_default=True)
def main(articles: int) -> None:
    """Kill a replay with SIGKILL and resume it, with --articles and with a tenth as many."""
    results = []
    with ApacheKafka() as kafka, tempfile.TemporaryDirectory() as directory:
        for client in CLIENTS:
            with Cluster(kafka.get_connection(client)) as cluster:
                for article_count in articles // 10, articles:
                    result = kill_and_resume(
                        cluster, f"{client}-{article_count}", article_count, Path(directory)
                    )
                    results.append((client, result))
    header = "Client", "Articles", "Killed after", "Lost", "Sent twice", "Peak memory, MB"
    print(format_table(header, [(client, *(f"{n:,}" for n in row)) for client, row in results]))
    if any(result.lost for _, result in results):
        raise click.ClickException("articles were lost")


if __name__ == "__main__":
    main()
