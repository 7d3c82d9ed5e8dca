"""article -> for each facet: features -> scores -> rules -> labels -> one record."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec import UNSET

from ..articles.frames import convert_to_articles
from ..articles.output.columns import RecordColumns
from ..articles.records import Article, LabelRecord
from ..models.features.texts import Texts, iter_chunks
from ..models.prediction import PredictionBatch
from ..models.router import Router
from .rules.actions import apply_rules
from .rules.matcher import RuleMatcher
from .settings import FacetSettings


@dataclass(frozen=True)
class Facet:
    """One question about an article, and the models that answer it."""

    name: str
    """Empty for models that were loaded from files instead of a project."""
    router: Router
    settings: FacetSettings


class Predictions(NamedTuple):
    records: RecordColumns
    """The records to publish: all facets, after the rules."""
    model_batches: Sequence[PredictionBatch]
    """For each facet, what its models predicted before the rules. Metrics are based on these."""
    rule_decision_counts: Sequence[int]

    def select_rows(self, row_indices: Sequence[int]) -> Predictions:
        batches = [
            b._replace(records=b.records.select_rows(row_indices)) for b in self.model_batches
        ]
        return self._replace(records=self.records.select_rows(row_indices), model_batches=batches)


class Pipeline:
    """Immutable: a new model, update or rule makes a new pipeline."""

    def __init__(self, facets: Sequence[Facet], rules: RuleMatcher | None = None) -> None:
        self.facets, self._rules = facets, rules
        self.models = {key: model for f in facets for key, model in f.router.models.items()}
        self.names = {key: name for f in reversed(facets) for key, name in f.router.names.items()}
        self.chunk_characters = min(model.chunk_characters for model in self.models.values())

    def classify(self, articles: Iterable[Article | Mapping[str, Any] | str]) -> list[LabelRecord]:
        """Return one label record per article, in order. Takes what `Model.classify` takes."""
        return self.predict(convert_to_articles(articles)).records.to_dicts()

    def predict(self, articles: Sequence[Article]) -> Predictions:
        chunks = [Texts(chunk) for chunk in iter_chunks(articles, self.chunk_characters)]
        chunk_batches: list[list[PredictionBatch]] = [[] for _ in self.facets]
        chunk_records: list[list[RecordColumns]] = [[] for _ in self.facets]
        while chunks:  # Each chunk's words are freed before the next chunk is tokenised.
            texts = chunks.pop(0)
            matches = self._rules.match(texts) if self._rules else {}
            for index, facet in enumerate(self.facets):
                batch = facet.router.predict(texts, facet.settings)
                chunk_batches[index].append(batch)
                chunk_records[index].append(
                    apply_rules(batch.records, matches[index], texts, facet.router, facet.settings)
                    if index in matches
                    else batch.records
                )
        batches = [*map(PredictionBatch.concatenate, chunk_batches)]
        records = (
            [*map(RecordColumns.concatenate, chunk_records)]
            if self._rules
            else [batch.records for batch in batches]
        )
        counts = [r.columns.get("decided_by", []).count("rule") for r in records]
        return Predictions(self._merge_facets(records), batches, counts)

    def _merge_facets(self, records: Sequence[RecordColumns]) -> RecordColumns:
        first, *others = map(_add_ancestors, records, self.facets, strict=True)
        names = [facet.name for facet in self.facets[1:]]
        return first.with_facets(dict(zip(names, others, strict=True))) if others else first


def _add_ancestors(records: RecordColumns, facet: Facet) -> RecordColumns:
    if not facet.settings.ancestors:
        return records
    columns, models = records.columns, facet.router.models
    label_sets = columns.get("labels") or [UNSET] * len(records)
    ancestors = []
    for model_id, label, labels in zip(columns["model"], columns["label"], label_sets, strict=True):
        assigned = labels or ([label] if label else [])
        nodes = (
            node
            for label in assigned
            for node in models[model_id].scheme.hierarchy.get_lineage(label)
        )
        ancestors.append([node for node in dict.fromkeys(nodes) if node not in assigned])
    return RecordColumns(columns | {"ancestors": ancestors})
