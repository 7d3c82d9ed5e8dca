"""The labels of one facet today: which ones are known, and what earlier ones were renamed to."""

import difflib
import functools
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from ...articles.records import Entity, normalize_label, split_levels
from ...models.labels.hierarchy import Hierarchy
from ...models.labels.label_map import LabelMap
from ..store import models
from ..store.decisions import Decision
from ..store.models import NO_LABEL, SchemeCache
from ..store.sql import Sql

_MAX_SUGGESTIONS = 3
_MIN_SUGGESTION_SIMILARITY = 0.6
_MIN_TYPO_SIMILARITY = 0.85


class Renaming(NamedTuple):
    """The rows that a model's label map has in addition to those of the model before it."""

    model_index: int
    timestamp_ms: int
    label_map: LabelMap


class Vocabulary:
    """The classes of the models in service, and the labels that editors approved."""

    def __init__(self, sql: Sql, schemes: SchemeCache, facet: str) -> None:
        self._schemes, self._facet = schemes, facet
        announcements = models.list_announcements(sql, facet)
        self._model_indices = {item.model: index for index, item in enumerate(announcements)}
        self.serving_renames = announcements[-1].renames if announcements else {}
        """The rows of the label map of the model in service."""
        self._renamings = [
            Renaming(index, announcements[index].timestamp_ms, LabelMap(dict(added_rows)))
            for index, (old, new) in enumerate(pairwise([{}, *(a.renames for a in announcements)]))
            if (added_rows := new.items() - old.items())
        ]
        last_card = schemes.get_card(announcements[-1].model) if announcements else None
        self._serving_models = (last_card.serving or (last_card.model,)) if last_card else ()
        self.is_multi_label = bool(last_card and last_card.scheme.multi_label)
        self._approved = {normalize_label(x): x for x in models.list_approved_labels(sql, facet)}

    @functools.cached_property
    def _is_complete(self) -> bool:
        """Whether cards list every class. If not, the observed labels stand in for the rest."""
        cards = [self._schemes.get_card(model) for model in self._serving_models]
        return bool(cards) and all(card and card.has_all_classes for card in cards)

    @functools.cached_property
    def _hierarchies(self) -> list[Hierarchy]:
        cards = filter(None, map(self._schemes.get_card, self._serving_models))
        observed = [] if self._is_complete else [self._schemes.get_observed_hierarchy(self._facet)]
        return [card.scheme.hierarchy for card in cards] + observed

    def find_label(self, label: str) -> str | None:
        """Return the known label that `label` is a spelling or a name of, or None."""
        for hierarchy in self._hierarchies:
            node = hierarchy.resolve_label(label)
            if node in hierarchy.classes_under or node in hierarchy.names:
                return node
        return self._approved.get(normalize_label(label))

    def get_name(self, label: str) -> str | None:
        return next((h.names[label] for h in self._hierarchies if label in h.names), None)

    def build_entity(self, label: str) -> Entity:
        cards = filter(None, map(self._schemes.get_card, self._serving_models))
        listed = next(filter(None, (card.build_entity(label) for card in cards)), None)
        return listed or Entity(label=label, name=self.get_name(label) or label)

    def list_ancestors(self, labels: list[str]) -> list[str]:
        nodes = (node for label in labels for node in self._hierarchies[0].get_lineage(label))
        return [node for node in dict.fromkeys(nodes) if node not in labels]

    def is_unknown(self, label: str, correction: Decision) -> bool:
        """If the classes are not all known, only a near miss of a known label is unknown."""
        if not (current_label := self.rename_decided_label(label, correction)):
            return True
        if self.find_label(current_label):
            return False
        return self._is_complete or bool(self.suggest_labels(label, _MIN_TYPO_SIMILARITY))

    def suggest_labels(
        self, label: str, min_similarity: float = _MIN_SUGGESTION_SIMILARITY
    ) -> list[str]:
        """Return the known labels whose spelling is nearest to `label`, best first."""
        keys = difflib.get_close_matches(
            normalize_label(label), self._spellings, 2 * _MAX_SUGGESTIONS, min_similarity
        )
        return list(dict.fromkeys(self._spellings[key] for key in keys))[:_MAX_SUGGESTIONS]

    @functools.cached_property
    def _spellings(self) -> dict[str, str]:
        spellings = dict(self._approved)
        for hierarchy in self._hierarchies:
            # A tag model's aliases omit the labels themselves.
            nodes = {normalize_label(node): node for node in hierarchy.classes_under}
            nodes |= hierarchy.aliases
            last_levels = {key.rpartition("/")[2]: node for key, node in nodes.items()}
            spellings = last_levels | spellings | nodes
        return {key: label for key, label in spellings.items() if label != NO_LABEL}

    def has_renamings(self, model: str) -> bool:
        """Return whether a label map was introduced since `model` was in service."""
        return bool(
            self._renamings
            and model not in self._serving_models
            and self._renamings[-1].model_index > self._model_indices.get(model, -1)
        )

    def rename_label(self, label: str, model: str) -> str:
        """Return what `model`'s class `label` is called today, or "" if it was dropped."""
        if not self.has_renamings(model):
            return label
        model_index = self._model_indices.get(model, -1)
        return self._apply(label, (r for r in self._renamings if r.model_index > model_index))

    def rename_decided_label(
        self, label: str, decision: Decision, until_ms: float = float("inf")
    ) -> str:
        """Return an editor's `label` after the renamings up to `until_ms`, or "" if dropped."""
        renamings: Iterable[Renaming] = [r for r in self._renamings if r.timestamp_ms <= until_ms]
        card = self._schemes.get_card(decision.model or "") if renamings else None
        if card and label in card.scheme.hierarchy.classes_under:  # It was picked from these.
            model_index = self._model_indices.get(card.model, -1)
            renamings = (r for r in renamings if r.model_index > model_index)
        elif self.find_label(label):  # The editor may have meant today's class of that name.
            renamings = (r for r in renamings if r.timestamp_ms > decision.timestamp_ms)
        renamed = self._apply(label, renamings)
        return renamed and (self.find_label(renamed) or "/".join(split_levels(renamed)))

    def _apply(self, label: str, renamings: Iterable[Renaming]) -> str:
        renamed = label
        for renaming in renamings:
            renamed = renamed and renaming.label_map.apply(renamed)
        if renamed == label:
            return label
        # After a rollback, the model in service has the old label again.
        if LabelMap(self.serving_renames).apply(label) == label:
            renamed = self.find_label(label) or renamed
        return renamed and (self.find_label(renamed) or renamed)


class Vocabularies(dict[str, Vocabulary]):
    """The vocabulary of each facet, loaded on first use within one transaction."""

    def __init__(self, sql: Sql) -> None:
        super().__init__()
        self._sql, self._schemes = sql, SchemeCache(sql)

    def __missing__(self, facet: str) -> Vocabulary:
        self[facet] = Vocabulary(self._sql, self._schemes, facet)
        return self[facet]
