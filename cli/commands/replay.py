"""`newsdesk replay`: send an archive to a topic."""

from typing import TYPE_CHECKING

import click

from ...articles.settings import ParserSettings
from ...broker.connection import Connection
from ...producer.settings import ReplaySettings
from ..logs import LogSettings, log_to_stderr
from ..options import add_settings_options
from ..terminal import ErrorReporter, show_progress

if TYPE_CHECKING:
    from ...producer.scoring import Score


@click.command("replay")
@click.argument(
    "paths", metavar="FILE...", nargs=-1, required=True, type=click.Path(True, allow_dash=True)
)
@add_settings_options("settings", ReplaySettings)
@add_settings_options("parser_settings", ParserSettings)
@add_settings_options("connection", Connection)
def command(
    paths: tuple[str, ...],
    settings: ReplaySettings,
    parser_settings: ParserSettings,
    connection: Connection,
) -> None:
    """Send the articles in files, directories or stdin (-) to a topic, as replay traffic.

    After an interruption, the same command resumes from its checkpoint. An invalid record is
    reported on stderr and skipped, and the exit status is 1.
    """
    from ...broker.cluster import Cluster
    from ...producer.replay import Replay
    from ...producer.scoring import Scorer

    error_reporter = ErrorReporter()
    with log_to_stderr(LogSettings()), Cluster(connection) as cluster:
        scorer = Scorer(cluster, settings.labels) if settings.score else None
        replay = Replay(cluster, paths, settings, parser_settings, error_reporter)
        with show_progress("Sending") as update:
            sent_count = replay.run(lambda count: update(completed=count), scorer)
        click.echo(f"Articles delivered to {settings.topic}: {sent_count:,}", err=True)
        if scorer:
            with show_progress("Waiting for labels", sent_count) as update:
                score = scorer.wait_for_labels(sent_count, lambda count: update(completed=count))
            _print_score(score)
            if score.label_count < sent_count:
                raise click.ClickException(
                    f"{sent_count - score.label_count:,} articles got no label: check that a "
                    f"worker reads {settings.topic} and writes {settings.labels}, and list its "
                    "dead letters"
                )
    error_reporter.raise_if_errors()


def _print_score(score: Score) -> None:
    click.echo(f"Labels    {score.label_count:,}")
    if checked_count := score.results.total():
        correct_count = score.results["correct"]
        detail = f"{correct_count:,} of {checked_count:,} with a true label"
        click.echo(f"Accuracy  {correct_count / checked_count:.4f} ({detail})")
    elif score.label_count:
        click.echo("Accuracy  unknown: no article has a true label")
    if score.label_count:
        p50, p99 = score.get_latency_quantile(0.5), score.get_latency_quantile(0.99)
        click.echo(f"Latency   p50 {p50:,} ms, p99 {p99:,} ms")
    if unknown_count := score.results["unknown_label"]:
        click.echo(
            f"Articles whose true label is no class of the model: {unknown_count:,}", err=True
        )
