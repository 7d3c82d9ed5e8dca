"""`newsdesk demo`: run the whole system end to end."""

import signal
from pathlib import Path

import click

from ...articles.settings import ParserSettings
from ...broker.connection import Connection
from ..logs import LogSettings, log_to_stderr
from ..options import add_option, add_settings_options


@click.command("demo")
@click.argument("corpus", required=False, type=click.Path(exists=True, path_type=Path))
@add_option("--serve", is_flag=True, help="Then keep serving the editors' page, with live traffic.")
@add_option(
    "--client",
    type=click.Choice(["kafka-python", "confluent"]),
    help="The Kafka client. [default: confluent, where it is installed]",
)
@add_settings_options("parser_settings", ParserSettings)
def command(
    corpus: Path | None, serve: bool, client: str | None, parser_settings: ParserSettings
) -> None:
    """Train on part of a corpus, label the rest through a local Kafka, and correct one label.

    Without CORPUS, it uses a bundled sample of model-written articles. It listens on free ports,
    and removes its processes and topics on exit.
    """
    from ..demo.scenario import run_demo

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with log_to_stderr(LogSettings()):
        run_demo(corpus, parser_settings, client or Connection().client, serve)
