"""Export reviewed articles as a corpus: the text that each editor saw, with the editor's labels."""

from collections import Counter
from contextlib import suppress
from datetime import UTC, date, datetime
from itertools import batched
from typing import IO

import msgspec

from ..articles.errors import NewsdeskError
from ..articles.messages import encode_article
from ..articles.records import Article
from ..articles.stories import get_hidden_reason
from .policy.final_labels import FinalLabelResolver
from .settings import ExportSettings
from .store import decisions, models, revisions, texts
from .store.database import DatabaseReader
from .store.revisions import LabelRow
from .store.sql import Sql

WRITTEN = "written"
_NOT_SELECTED = "not selected"
_HIDDEN = "embargoed, withheld or cancelled"
_BATCH_SIZE = 100


def export_corpus(
    database: DatabaseReader, corpus: IO[bytes], settings: ExportSettings | None = None
) -> Counter[str]:
    """Write one JSON line per story. Return story counts by outcome: WRITTEN or a skip reason."""
    settings = settings or ExportSettings()
    with database.read_transaction() as sql:
        facet = find_facet(sql, settings.facet)
        stories = decisions.list_corrected_stories(sql)
    outcomes: Counter[str] = Counter()
    for batch in batched(stories, _BATCH_SIZE, strict=False):
        # Short transactions, so that a slow pipe never keeps erased text in the write-ahead log.
        with database.read_transaction() as sql:
            resolver = FinalLabelResolver(sql)
            lines = [_export_story(sql, resolver, settings, story, facet) for story in batch]
        corpus.writelines(line for _, line in lines)
        outcomes.update(outcome for outcome, _ in lines if outcome != _NOT_SELECTED)
    return outcomes


def find_facet(sql: Sql, name: str | None) -> str:
    """Return the key of the facet `name`. Raise NewsdeskError if there is none."""
    facets = models.list_facets(sql)
    if (facet := models.get_facet_key(sql, name)) not in facets:
        known_names = ", ".join(filter(None, facets.values())) or "no named facets"
        raise NewsdeskError(f"unknown --facet {name!r}: the monitor has {known_names}")
    return facet


def _export_story(
    sql: Sql, resolver: FinalLabelResolver, settings: ExportSettings, story: str, facet: str
) -> tuple[str, bytes]:
    if not (decision := decisions.get_latest(sql, story, facet)):
        is_held = any(correction.facet == facet for correction in decisions.list_held(sql, story))
        return "with a held correction" if is_held else _NOT_SELECTED, b""
    is_audited = decisions.is_audited(sql, decision)
    if settings.audit and not is_audited:
        return _NOT_SELECTED, b""
    history = revisions.load_histories(sql, [story]).get(story, [])
    current = revisions.find_current(history)
    if current and current.record and not revisions.get_visible(sql, story):
        return _HIDDEN, b""
    if not (labels := resolver.resolve_decision(decision)):
        return "without a label", b""
    row = next((row for row in history[::-1] if row.revision == decision.judged_revision), None)
    article, is_due = texts.load_article(sql, story, row.text_revision if row else "")
    if is_due:
        return "with text that the monitor has yet to fetch", b""
    if not (row and article) or article.no_text:
        return "without text", b""
    if get_hidden_reason(article, resolver.public_statuses):
        return _HIDDEN, b""
    first_day, last_day = settings.days
    if not first_day <= _get_day(article, row) <= last_day:
        return _NOT_SELECTED, b""
    review = "audit" if is_audited else "selected"
    article = msgspec.structs.replace(article, labels=tuple(labels), review=review)
    return WRITTEN, encode_article(article) + b"\n"


def _get_day(article: Article, row: LabelRow) -> date:
    """Return the day in the article's own date, or else the UTC day on which it was labelled."""
    with suppress(ValueError):
        return date.fromisoformat((article.date or "")[:10])
    return datetime.fromtimestamp(row.timestamp_ms / 1000, UTC).date()
