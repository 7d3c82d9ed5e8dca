"""`newsdesk monitor`, with its commands `correct`, `export`, `retag` and `backup`."""

import threading
from contextlib import closing
from functools import partial
from pathlib import Path

import click

from ...articles.settings import ParserSettings
from ...broker.connection import Connection
from ...monitor.settings import (
    BackupSettings,
    CorrectionImportSettings,
    ExportSettings,
    MonitorSettings,
    RetagSettings,
)
from ...serving.settings import FacetSettings
from ..logs import LogSettings, log_to_stderr
from ..options import add_settings_options, open_model_source, require_project, validate_output_path
from ..signals import stop_on_signals
from ..terminal import escape_controls

_MAX_REPORTED_LINES = 50


@click.group("monitor", invoke_without_command=True, subcommand_metavar="[COMMAND]")
@add_settings_options("settings", MonitorSettings)
@add_settings_options("connection", Connection)
@add_settings_options("parser_settings", ParserSettings)
@add_settings_options("log_settings", LogSettings)
def command(
    settings: MonitorSettings,
    connection: Connection,
    parser_settings: ParserSettings,
    log_settings: LogSettings,
) -> None:
    """Join editors' corrections to labels, and serve the live page and its metrics.

    It reads articles from the worker's input topic, so give it the worker's --field options.
    """
    context = click.get_current_context()
    if context.invoked_subcommand:
        # `monitor --db FILE export` means the same as `monitor export --db FILE`.
        context.default_map = {context.invoked_subcommand: context.params}
        return
    try:
        token = settings.load_token()
    except ValueError as error:
        raise click.UsageError(str(error)) from None

    from ...monitor.service import run_monitor

    stop_event = threading.Event()
    stop_on_signals(stop_event.set)
    with log_to_stderr(log_settings):
        run_monitor(settings, connection, parser_settings, token, stop_event)


@command.command()
@click.argument(
    "files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, allow_dash=True)
)
@add_settings_options("settings", CorrectionImportSettings)
@add_settings_options("connection", Connection)
def correct(
    files: tuple[str, ...], settings: CorrectionImportSettings, connection: Connection
) -> None:
    """Send the corrections in spreadsheets.

    FILES are CSV, TSV, xlsx or Parquet with the columns id and label, and optionally facet,
    model and editor. Nothing is sent unless every row is valid. A correction with an unknown label
    or story is sent, but held until an editor approves it on the page or the story arrives.
    """
    from ...broker.cluster import Cluster
    from ...monitor.corrections import read_corrections, send_corrections
    from ...monitor.preflight import find_holds

    rows = [row for file in files for row in read_corrections(file, settings)]
    corrections = [(location, correction) for location, correction in rows if correction]
    with Cluster(connection) as cluster:
        hold_messages = find_holds(cluster, settings, corrections)
        send_corrections(cluster, settings.corrections, [c for _, c in corrections])
    click.echo(f"Corrections sent to {settings.corrections}: {len(corrections):,}", err=True)
    if blank_count := len(rows) - len(corrections):
        click.echo(f"Rows left out, with a blank label: {blank_count:,}", err=True)
    if hold_messages:
        click.echo(
            "Held until approved or fixed on the page, or until the story arrives:", err=True
        )
        _print_lines(hold_messages, err=True)


def _print_lines(lines: list[str], *, err: bool = False) -> None:
    for line in lines[:_MAX_REPORTED_LINES]:
        click.echo(f"  {escape_controls(line)}", err=err)
    if len(lines) > _MAX_REPORTED_LINES:
        click.echo(f"  and {len(lines) - _MAX_REPORTED_LINES:,} more", err=err)


@command.command("export")
@add_settings_options("settings", ExportSettings)
def export_command(settings: ExportSettings) -> None:
    """Write the reviewed articles as a corpus for train."""
    from xopen import xopen

    from ...monitor.export import WRITTEN, export_corpus, find_facet
    from ...monitor.policy.scoring import score_all_stories
    from ...monitor.store.database import open_read_only

    with open_read_only(settings.db, score_all_stories) as database:
        if Path(settings.out).exists() and settings.db.samefile(settings.out):
            raise click.UsageError("--out would overwrite the database")
        with database.read_transaction() as sql:
            find_facet(sql, settings.facet)  # Fail before --out is truncated.
        with xopen(settings.out, "wb") as corpus:
            outcomes = export_corpus(database, corpus, settings)
    click.echo(f"Articles written: {outcomes.pop(WRITTEN, 0):,}", err=True)
    for outcome, count in outcomes.items():
        click.echo(f"Stories left out, {outcome}: {count:,}", err=True)


@command.command()
@click.argument("archives", nargs=-1, type=click.Path(exists=True))
@add_settings_options("settings", RetagSettings)
@add_settings_options("facet_settings", FacetSettings)
@add_settings_options("connection", Connection)
@add_settings_options("parser_settings", ParserSettings)
def retag(
    archives: tuple[str, ...],
    settings: RetagSettings,
    facet_settings: FacetSettings,
    connection: Connection,
    parser_settings: ParserSettings,
) -> None:
    """Label the kept stories again with the current models and rules.

    It shows what would change, and publishes that with --apply. Editors' decisions stay. Texts come
    from the worker's input topic or, for stories that have left it, from ARCHIVES by id.
    """
    from ...articles.files import read
    from ...articles.messages import Parser
    from ...broker.cluster import Cluster
    from ...monitor.kafka_requests import fetch_articles
    from ...monitor.retag import CHANGED, apply_retag, create_archive_fetcher, plan_retag
    from ...monitor.store.database import open_writer
    from ...serving.loader import PipelineLoader

    specifications = settings.model or (str(require_project().path),)
    with closing(open_writer(settings.db)) as database, Cluster(connection) as cluster:
        pipeline = PipelineLoader(open_model_source(specifications, facet_settings)).pipeline
        fetch = create_archive_fetcher(
            partial(fetch_articles, cluster, Parser(parser_settings)),
            read(archives, parser_settings),
        )
        plan = plan_retag(database, pipeline.classify, fetch, settings.since_ms)
        for outcome in dict.fromkeys((CHANGED, *plan.outcomes)):
            click.echo(f"Stories {outcome}: {plan.outcomes[outcome]:,}")
        _print_lines(plan.summarize_changes())
        if settings.apply:
            click.echo(f"Stories retagged: {apply_retag(database, plan):,}")
        elif plan.changes:
            click.echo("Nothing was published. To publish these changes, add --apply.")


@command.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@add_settings_options("settings", BackupSettings)
def backup(file: Path, settings: BackupSettings) -> None:
    """Write a consistent copy of the database to FILE, even while the monitor runs."""
    from ...monitor.store.database import backup_database

    validate_output_path("FILE", file, [settings.db])
    backup_database(settings.db, file.resolve())
    click.echo(f"Backup written: {file}", err=True)
