"""Label kept stories again, with a new model or rule. Editors' decisions stay."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched
from typing import NamedTuple

import msgspec

from ..articles.records import Article, FacetRecord, LabelRecord, get_labels
from ..articles.stories import get_hidden_reason
from .kafka_requests import RevisionKey
from .maintenance import ArticleFetcher
from .policy import holds
from .policy.final_labels import FinalLabelResolver
from .store import decisions, models, outbox, revisions, texts
from .store.database import DatabaseReader, DatabaseWriter
from .store.label_writer import LabelWriter
from .store.revisions import LabelRow
from .store.sql import Sql

Classifier = Callable[[list[Article]], Sequence[LabelRecord]]

CHANGED = "changed"
UNCHANGED = "unchanged"
DECIDED = "decided by an editor"
WITHOUT_TEXT = "without text"

_BATCH_SIZE = 2_000


class Change(NamedTuple):
    story: str
    title: str
    """Empty if the story is hidden."""
    facet: str
    previous_labels: list[str]
    labels: list[str]


@dataclass
class RetagPlan:
    changes: list[Change] = field(default_factory=list)
    outcomes: Counter[str] = field(default_factory=Counter)
    """The number of stories with each outcome."""
    new_facets: dict[str, tuple[int, dict[str, FacetRecord]]] = field(default_factory=dict)
    """Maps each changed story to the `seq` of the row that was read, and its changed facets."""

    def summarize_changes(self) -> list[str]:
        """Return a line with the story count of each kind of change, most frequent first."""
        counts = Counter(
            f"{f'{c.facet}: ' if c.facet else ''}{_format_difference(c.previous_labels, c.labels)}"
            f" -> {_format_difference(c.labels, c.previous_labels)}"
            for c in self.changes
        )
        return [f"{count:,}  {change}" for change, count in counts.most_common()]


def _format_difference(labels: list[str], other_labels: list[str]) -> str:
    return ", ".join(sorted({*labels} - {*other_labels})) or "(none)"


def create_archive_fetcher(fetch: ArticleFetcher, archive: Iterable[Article]) -> ArticleFetcher:
    """Return a fetcher that takes from `archive`, by id, the articles that `fetch` lacks."""
    archived = {article.id: article for article in archive}

    def fetch_with_archive(keys: Iterable[RevisionKey]) -> Iterator[tuple[RevisionKey, Article]]:
        keys = list(keys)
        fetched = dict(fetch(keys))
        return ((key, a) for key in keys if (a := fetched.get(key) or archived.get(key[0])))

    return fetch_with_archive


def plan_retag(
    database: DatabaseReader,
    classify: Classifier,
    fetch: ArticleFetcher,
    since_ms: int = 0,
    stories: Collection[str] | None = None,
) -> RetagPlan:
    """Classify `stories`, or all those labelled from `since_ms` on. May raise BrokerError."""
    plan = RetagPlan()
    for rows in _iter_row_batches(database, since_ms, stories):
        with database.read_transaction() as sql:
            articles = {r.story: texts.load_article(sql, r.story, r.text_revision)[0] for r in rows}
        keys = [(r.story, r.text_revision) for r in rows if r.has_source and not articles[r.story]]
        articles |= {story: article for (story, _), article in fetch(keys)}
        pairs = [(row, a) for row in rows if (a := articles[row.story]) and not a.no_text]
        plan.outcomes[WITHOUT_TEXT] += len(rows) - len(pairs)
        records = classify([article for _, article in pairs]) if pairs else []
        with database.read_transaction() as sql:
            resolver = FinalLabelResolver(sql)
            for (row, _), record in zip(pairs, records, strict=True):
                plan.outcomes[_add_changes(sql, resolver, plan, row, record)] += 1
    plan.outcomes = +plan.outcomes
    return plan


def apply_retag(database: DatabaseWriter, plan: RetagPlan) -> int:
    """Store and enqueue the changes, unless their story was revised since. Return the count."""
    story_count = 0
    for stories in batched(plan.new_facets, _BATCH_SIZE, strict=False):
        with database.write_transaction() as sql:
            rows = []
            for story, history in revisions.load_histories(sql, stories).items():
                seq, facets = plan.new_facets[story]
                if (row := revisions.find_current(history)) and row.seq == seq and row.record:
                    record = row.to_label_record()
                    record = revisions.join_facets(record, revisions.split_facets(record) | facets)
                    rows.append(msgspec.structs.replace(row, origin="retag").populate(record))
            writer = LabelWriter(sql)
            writer.insert_rows(rows)
            outbox.enqueue_stories(sql, writer.changed_stories)
            holds.review_stories(sql, decisions.list_stories_labelled_since(sql, writer.first_seq))
            story_count += len(writer.changed_stories)
    return story_count


def _iter_row_batches(
    database: DatabaseReader, since_ms: int, stories: Collection[str] | None
) -> Iterator[list[LabelRow]]:
    if stories is not None:
        for batch in batched(stories, _BATCH_SIZE, strict=False):
            with database.read_transaction() as sql:
                histories = revisions.load_histories(sql, batch).values()
            yield [row for row in map(revisions.find_current, histories) if row and row.record]
        return
    last_seq = 0
    while True:
        with database.read_transaction() as sql:
            rows = revisions.list_current_rows(sql, last_seq, since_ms, _BATCH_SIZE)
        if not rows:
            return
        yield rows
        last_seq = rows[-1].seq


def _add_changes(
    sql: Sql, resolver: FinalLabelResolver, plan: RetagPlan, row: LabelRow, record: LabelRecord
) -> str:
    """Add the facets of `record` that change the story's final labels. Return its outcome."""
    old_record, new_facets, outcome = row.to_label_record(), {}, UNCHANGED
    published = revisions.split_facets(old_record)
    title = "" if get_hidden_reason(old_record, resolver.public_statuses) else old_record["title"]
    for name, fields in revisions.split_facets(record).items():
        facet = models.get_facet_key(sql, name)
        if decisions.get_latest(sql, row.story, facet):
            outcome = DECIDED
            continue
        old = published.get(facet)
        previous = resolver.rename_labels(list(get_labels(old)), old["model"], facet) if old else []
        labels = list(get_labels(fields))
        if {*resolver.rename_labels(labels, fields["model"], facet)} != {*previous}:
            new_facets[facet] = fields | {"previous_label": next(iter(previous), None)}
            plan.changes.append(Change(row.story, title, facet, previous, labels))
    if new_facets:
        plan.new_facets[row.story] = row.seq, new_facets
    return CHANGED if new_facets else outcome
