"""`newsdesk dead-letters`."""

import json
import sys
from dataclasses import dataclass
from typing import Annotated, Literal

import click

from ...articles.settings import ParserSettings
from ...broker.connection import Connection
from ...monitor.settings import PublicStatuses
from ...worker.settings import DEAD_LETTER_TOPIC
from ..logs import LogSettings, log_to_stderr
from ..options import add_settings_options
from ..terminal import escape_controls


@dataclass(frozen=True)
class DeadLetterSettings:
    topic: Annotated[str, "The dead-letter topic.", "--dead-letters", "--topic", "TOPIC"] = (
        DEAD_LETTER_TOPIC
    )
    json: Annotated[bool, "List as JSON Lines, with whole values."] = False
    show_hidden: Annotated[bool, "Also print values that may be unpublished."] = False
    retry: Annotated[bool, "Resend each to its source topic, unless it is superseded."] = False
    unverified: Annotated[
        Literal["keep", "send", "drop"],
        "With --retry: what to do if the source topic cannot show whether a message is superseded.",
    ] = "keep"
    public_status: PublicStatuses = ()


@click.command("dead-letters")
@add_settings_options("settings", DeadLetterSettings)
@add_settings_options("parser_settings", ParserSettings)
@add_settings_options("connection", Connection)
def command(
    settings: DeadLetterSettings, parser_settings: ParserSettings, connection: Connection
) -> None:
    """List the messages that could not be labelled, with their errors, or retry them.

    Pass the worker's parser options, such as --field, so that it finds each story's id and status.
    """
    from ...articles.messages import Parser
    from ...broker.cluster import Cluster
    from ...worker.retry.listing import format_preview, list_dead_letters
    from ...worker.retry.resend import DeadLetterRetry
    from ...worker.retry.states import RETRIED

    with log_to_stderr(LogSettings()), Cluster(connection) as cluster:
        if settings.retry:
            retry = DeadLetterRetry(
                cluster, settings.topic, Parser(parser_settings), settings.unverified
            )
            state_counts = retry.run()
            for cause in retry.unsent_reasons.values():
                click.echo(f"not sent: {escape_controls(cause)}", err=True)
            sent_text = f"{state_counts.pop(RETRIED, 0):,} sent back"
            other_texts = (f"{count:,} {state}" for state, count in sorted(state_counts.items()))
            click.echo(", ".join([sent_text, *other_texts]), err=True)
            sys.exit(1 if retry.unsent_reasons else 0)
        count = 0
        for entry in list_dead_letters(
            cluster, settings.topic, parser_settings, settings.public_status, settings.show_hidden
        ):
            count += 1
            position = "{topic}:{partition}:{offset}".format_map(entry)
            columns = (
                position,
                entry["state"],
                entry["key"] or "",
                entry["error"],
                format_preview(entry),
            )
            click.echo(
                json.dumps(entry) if settings.json else "\t".join(map(escape_controls, columns))
            )
        click.echo(f"{count:,} in {settings.topic}", err=True)
