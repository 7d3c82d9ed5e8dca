"""`newsdesk broker`."""

import signal
from contextlib import suppress
from pathlib import Path

import click

from ..logs import LogSettings, log_to_stderr
from ..options import add_option


@click.command("broker")
@add_option("--port", type=click.IntRange(1, 65535), default=9092, help="Listen here, on loopback.")
@add_option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    help="Store the topics in this directory. Otherwise they are deleted on exit.",
)
def command(port: int, data: Path | None) -> None:
    """Run a single-node Apache Kafka until interrupted, and print its address when it is ready.

    Needs Java 25 or newer and, the first time, Maven.
    """
    from ...broker.local.kafka import ApacheKafka

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        log_to_stderr(LogSettings()),
        suppress(KeyboardInterrupt),
        ApacheKafka(port, data_directory=data) as kafka,
    ):
        click.echo(kafka.address)
        kafka.wait()
