"""Score a prediction against true labels. `evaluate`, the worker and the monitor share the rule."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from ...articles.records import normalize_label
from .hierarchy import Hierarchy
from .label_map import LabelMap


class Verdict(NamedTuple):
    result: Literal["correct", "wrong", "unknown_label"]
    truth: tuple[str, ...]
    predicted: tuple[str, ...]
    levels: tuple[bool, ...]
    """Whether the prediction is correct at each level of the true labels, from the top."""

    @property
    def correct(self) -> bool:
        return self.result == "correct"


@dataclass(eq=False)
class LabelScheme:
    """The data needed to score a model's labels. It has no arrays, so it serialises to JSON."""

    hierarchy: Hierarchy
    label_map: LabelMap
    multi_label: bool

    def iter_reduced(self) -> Iterator[LabelScheme]:
        """Yield this scheme, then the same without aliases, then with ever fewer of its classes."""
        yield self
        lineages, names = self.hierarchy.lineages, self.hierarchy.names
        while lineages:
            nodes = (node for lineage in lineages for node in lineage)
            kept_names = {node: names[node] for node in nodes if node in names}
            yield replace(self, hierarchy=Hierarchy(lineages, {}, kept_names))
            lineages = lineages[: len(lineages) * 3 // 4]

    def normalise_labels(self, labels: Sequence[str]) -> tuple[str, ...]:
        """Apply the label map to `labels`, and return them in the model's spelling."""
        normalised = map(self.hierarchy.resolve_label, map(self.label_map.apply, labels))
        return tuple(dict.fromkeys(filter(None, normalised)))

    def score_prediction(
        self, true_labels: Sequence[str], predicted: Sequence[str]
    ) -> Verdict | None:
        """Return a verdict, or None if `true_labels` is empty after applying the label map.

        A multi-label model must predict the exact set. A single-label model must predict one of the
        true labels, or an ancestor of one that is not itself a class (its low-confidence fallback).
        """
        if not (truth := self.normalise_labels(true_labels)):
            return None
        matches = operator.eq if self.multi_label else operator.and_
        is_correct = matches({*map(normalize_label, truth)}, {*map(normalize_label, predicted)})
        predicted_paths = [self.hierarchy.get_lineage(label) for label in predicted]
        true_paths = (
            predicted_paths
            if is_correct
            else [self.hierarchy.get_lineage(label) for label in truth]
        )
        if not (is_correct or self.multi_label or self.hierarchy.class_indices.keys() & predicted):
            is_correct = any(label in path for label in predicted for path in true_paths)
        levels = tuple(
            bool(
                matches(
                    _get_nodes_at_depth(depth, true_paths),
                    _get_nodes_at_depth(depth, predicted_paths),
                )
            )
            for depth in range(max(map(len, true_paths)))
        )
        is_unknown = self.hierarchy.class_indices.keys().isdisjoint(truth)
        result = "correct" if is_correct else "unknown_label" if is_unknown else "wrong"
        return Verdict(result, truth, tuple(predicted), levels)


def _get_nodes_at_depth(depth: int, paths: list[tuple[str, ...]]) -> set[str]:
    return {path[depth] for path in paths if depth < len(path)}
