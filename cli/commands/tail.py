"""`newsdesk tail`: show labels as they arrive."""

import json
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from typing import TYPE_CHECKING, Annotated

import click

from ...articles.errors import ArticleError
from ...articles.records import LabelRecord
from ...articles.stories import StoryRevision, build_revision, get_hidden_reason, redact_fields
from ...broker.connection import Connection, check_topic_name
from ...monitor.settings import PublicStatuses
from ..label_display import print_label
from ..logs import LogSettings, log_to_stderr
from ..options import add_settings_options
from ..terminal import escape_controls

if TYPE_CHECKING:
    from ...broker.cluster import Cluster
    from ...broker.messages import Offsets
    from ...broker.reader import Reader

_TRACKED_STORY_COUNT = 100_000
_TOPIC_POLL_INTERVAL_SECONDS = 0.5


@dataclass(frozen=True)
class TailSettings:
    topic: Annotated[str, "The topic of labels, in any output format.", "TOPIC"] = "labels"
    last: Annotated[int, "Start with the last N messages of each partition.", "N"] = 3
    count: Annotated[int | None, "Exit after N labels.", "N"] = None
    json: Annotated[bool, "Print full label records as JSON Lines."] = False
    public_status: PublicStatuses = ()

    def __post_init__(self) -> None:
        check_topic_name(self.topic)
        if not all(0 <= number < 2**63 for number in (self.last, self.count or 0)):
            raise ValueError(
                f"--last and --count must be from 0 to 2**63 - 1, got {self.last} and {self.count}"
            )


@click.command("tail")
@add_settings_options("settings", TailSettings)
@add_settings_options("connection", Connection)
def command(settings: TailSettings, connection: Connection) -> None:
    """Show labels as they arrive, until interrupted. It joins no group and commits nothing."""
    from ...broker.cluster import Cluster
    from ...broker.reader import Reader

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with log_to_stderr(LogSettings()), suppress(KeyboardInterrupt), Cluster(connection) as cluster:
        start_offsets = _find_start_offsets(cluster, settings)
        with Reader(cluster, start_offsets) as reader:
            for record, hidden_reason in islice(
                _iter_records(reader, settings.public_status), settings.count
            ):
                if hidden_reason:
                    record = redact_fields(record)
                if not settings.json:
                    print_label(record, hidden_reason=hidden_reason)
                    continue
                if hidden_reason:
                    record["title"] = f"[{hidden_reason}]"
                # json.dumps escapes non-ASCII text, so no control character reaches the terminal.
                click.echo(json.dumps(record))


def _find_start_offsets(cluster: Cluster, settings: TailSettings) -> Offsets:
    """Wait for a topic that does not exist yet, and then start at its beginning."""
    topic = settings.topic
    if not cluster.has_topic(topic):
        click.echo(f"waiting for topic {topic}, which does not exist yet", err=True)
        while not cluster.has_topic(topic):
            time.sleep(_TOPIC_POLL_INTERVAL_SECONDS)
        return cluster.get_start_offsets(topic)
    first_offsets, end_offsets = cluster.get_start_offsets(topic), cluster.get_end_offsets(topic)
    return {
        partition: max(first_offset, end_offsets[partition] - settings.last)
        for partition, first_offset in first_offsets.items()
    }


def _iter_records(
    reader: Reader, public_statuses: tuple[str, ...]
) -> Iterator[tuple[LabelRecord, str | None]]:
    """Yield each label record with its hidden reason, or None if its story is public.

    A record is also hidden if the latest revision of its story read so far is hidden.
    """
    from ...articles.output.codecs import read_label

    latest: dict[bytes, tuple[StoryRevision, str | None]] = {}
    while True:
        records = []
        for message in reader.poll():
            try:
                record = None if message.value is None else read_label(message.value)
            except ArticleError as error:
                click.echo(escape_controls(f"{message.position_text}: {error}"), err=True)
                continue
            story_key = message.key or (record["id"].encode() if record else b"")
            hidden_reason = get_hidden_reason(record, public_statuses) if record else "deleted"
            revision = build_revision(message, record, public_statuses)
            previous = latest.pop(story_key, None)
            latest[story_key] = (
                previous
                if previous and not revision.supersedes(previous[0])
                else (revision, hidden_reason)
            )
            if record:
                records.append((message.timestamp, story_key, record, hidden_reason))
        for _, story_key, record, hidden_reason in sorted(records, key=itemgetter(0)):
            yield record, hidden_reason or latest[story_key][1]
        if len(latest) > 2 * _TRACKED_STORY_COUNT:
            latest = dict(islice(latest.items(), _TRACKED_STORY_COUNT, None))
