"""What a new model card changes: verdicts, held corrections and renamed labels."""

import functools
from collections.abc import Iterator

from ...models.labels.card import ModelCard
from ..store import decisions, models, outbox, revisions
from ..store.sql import Sql
from . import holds, scoring
from .final_labels import FinalLabelResolver


def apply_card(sql: Sql, topic: str, is_served: bool, timestamp_ms: int, content: bytes) -> None:
    card = ModelCard.decode(content)
    facet, is_new = models.get_card_facet(card), models.get_card(sql, card.model) is None
    if is_served and card.facets:
        models.set_facet_names(sql, list(card.facets))
    before = FinalLabelResolver(sql)
    has_other_map = before.vocabularies[facet].serving_renames != card.scheme.label_map.renames
    models.add_card(sql, topic, is_served, timestamp_ms, content)
    if is_new:
        scoring.score_stories(sql, decisions.list_stories_labelled_by(sql, card.model))
    if is_served:
        holds.review_held_labels(sql)
        after = FinalLabelResolver(sql)
        stories: set[str] = set()
        if is_new or has_other_map:
            stories.update(_find_changed_decisions(sql, facet, before, after))
        if has_other_map:
            stories.update(_find_changed_predictions(sql, facet, before, after))
        outbox.enqueue_stories(sql, stories)


def _find_changed_decisions(
    sql: Sql, facet: str, before: FinalLabelResolver, after: FinalLabelResolver
) -> Iterator[str]:
    for decision in decisions.list_facet_decisions(sql, facet):
        if before.resolve_decision(decision) != after.resolve_decision(decision):
            yield decision.story


def _find_changed_predictions(
    sql: Sql, facet: str, before: FinalLabelResolver, after: FinalLabelResolver
) -> Iterator[str]:
    @functools.cache
    def is_changed(label: str, model: str) -> bool:
        return len({r.vocabularies[facet].rename_label(label, model) for r in (before, after)}) > 1

    for story, model, labels in revisions.iter_current_predictions(sql, facet):
        if any(is_changed(label, model) for label in labels):
            decision = decisions.get_latest(sql, story, facet)
            if not decision or after.resolve_decision(decision) is None:
                yield story
