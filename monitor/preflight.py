"""Tell the sender of corrections which of them the monitor will hold, and why."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import batched
from pathlib import Path

from ..articles.settings import ParserSettings
from ..broker.cluster import Cluster
from ..broker.errors import BrokerError
from ..broker.reader import Reader
from .corrections import Correction
from .ingest import BATCH_SIZE, create_card_ingesters, create_ingesters
from .policy.holds import CorrectionValidator, HeldCorrection
from .policy.scoring import score_all_stories
from .settings import CorrectionImportSettings, MonitorSettings
from .store import models
from .store.database import Database, DatabaseReader, open_read_only


def find_holds(
    cluster: Cluster, settings: CorrectionImportSettings, rows: Sequence[tuple[str, Correction]]
) -> list[str]:
    """Return a message for each (location, correction) in `rows` that will be held.

    Without the monitor's database, only facets and labels are checked.
    """
    messages, has_database = [], settings.db.is_file()
    with (
        open_read_only(settings.db, score_all_stories)
        if has_database
        else _read_vocabulary(cluster, settings) as database,
        database.read_transaction() as sql,
    ):
        validator = CorrectionValidator(sql, checks_stories=has_database)
        for location, correction in rows:
            facet = models.get_facet_key(sql, correction.facet)
            if hold := validator.check_correction(correction, facet):
                messages += [f"{location}: {cause}" for cause in _list_causes(hold, validator)]
    return messages


def _list_causes(hold: HeldCorrection, validator: CorrectionValidator) -> Iterator[str]:
    if hold.reason == "story":
        yield f"unknown story {hold.story!r}"
    if hold.facet not in validator.facets:
        names = ", ".join(filter(None, validator.facets.values()))
        yield f"unknown facet {hold.facet!r}" + (f"; expected one of {names}" if names else "")
    for label, nearest in hold.unknown.items():
        yield f"unknown label {label!r}" + (f"; nearest: {', '.join(nearest)}" if nearest else "")


@contextmanager
def _read_vocabulary(
    cluster: Cluster, settings: CorrectionImportSettings
) -> Iterator[DatabaseReader]:
    """Yield a temporary database of the model cards, and of the approvals among the corrections."""
    with (
        tempfile.TemporaryDirectory() as directory,
        closing(Database(Path(directory, "monitor.db"))) as database,
    ):
        topics = MonitorSettings(labels=settings.labels[:1], corrections=settings.corrections)
        corrections = create_ingesters(database, topics, ParserSettings())[settings.corrections]
        for ingester in (*create_card_ingesters(database, topics.labels), corrections):
            # A sender may lack the permission to read. The monitor checks its corrections anyway.
            with suppress(BrokerError):
                end_offsets = cluster.get_end_offsets(ingester.topic)
                with Reader(cluster, cluster.get_start_offsets(ingester.topic)) as reader:
                    messages = reader.read_until(end_offsets)
                    if ingester is corrections:
                        messages = (m for m in messages if b"new_labels" in (m.value or b""))
                    for batch in batched(messages, BATCH_SIZE, strict=False):
                        ingester.store_batch(ingester.parse_batch(batch), {}, None, {})
        yield database
