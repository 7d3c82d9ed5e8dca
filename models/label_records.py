"""Converts class probabilities to the columns of label records."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import compress, pairwise
from operator import attrgetter
from typing import Protocol

import numpy as np
from msgspec import UNSET

from ..articles.output.columns import Columns, define_struct
from ..articles.records import COPIED_FIELDS, Alternative, Article
from .labels.hierarchy import Hierarchy
from .native.jit import Array, jit, select_top_k

_NO_KNOWN_WORD = "no word of the article is in the model's vocabulary"
_Alternative = define_struct(*Alternative.__annotations__)
_get_copied_fields = attrgetter(*COPIED_FIELDS)


class LabelSetRule(Protocol):
    def assign_labels(self, probabilities: Array, min_confidence: float) -> tuple[Array, Array]:
        """Return a mask of each article's classes, and the probability that the set is correct."""
        ...


class RecordBuilder:
    def __init__(
        self,
        model_id: str,
        hierarchy: Hierarchy,
        multilabel: LabelSetRule | None,
        min_top_probability: float = 0.0,
        no_label_reason: str = _NO_KNOWN_WORD,
    ) -> None:
        """An article gets `no_label_reason` unless a class exceeds `min_top_probability`."""
        self._min_top_probability, self._no_label_reason = min_top_probability, no_label_reason
        self._id, self._hierarchy, self._multilabel = model_id, hierarchy, multilabel
        self._labels, self._names = hierarchy.labels, hierarchy.names
        self._label_array = np.array(self._labels, object)

    def build_columns(
        self,
        articles: Sequence[Article],
        probabilities: Array,
        min_confidence: float,
        top: int,
        classes: Array | None = None,
    ) -> Columns:
        """Return each article's `top` classes. No label below `min_confidence` is assigned.

        `classes` has the class of each of `probabilities`, if these cover only some classes.
        """
        count, rows = len(articles), range(len(articles))
        columns: Columns = defaultdict(
            lambda: [UNSET] * count, self._build_ranked_columns(probabilities, classes, top)
        )
        columns["id"], columns["title"] = [a.id for a in articles], [a.title for a in articles]
        columns["model"] = [self._id] * count
        labels, confidences = columns["label"], columns["confidence"]
        if min(confidences, default=1) <= self._min_top_probability:
            for row in rows:
                if confidences[row] <= self._min_top_probability:
                    if confidences[row]:
                        _demote_label(columns, row)
                    _withhold_label(columns, row, self._no_label_reason)
        for row in compress(rows, reasons := [article.no_text for article in articles]):
            columns["alternatives"][row] = []
            _withhold_label(columns, row, reasons[row] or "")
        for row in rows if min_confidence else ():
            if labels[row] and confidences[row] < min_confidence:
                row_classes = None if classes is None else classes[row]
                self._fall_back_to_ancestor(
                    columns, row, probabilities[row], row_classes, min_confidence
                )
        if self._names:
            columns["name"] = [self._names.get(label) or UNSET for label in labels]
        if self._multilabel:
            columns |= self._build_label_set_columns(
                labels,
                confidences,
                probabilities,
                classes,
                *self._multilabel.assign_labels(probabilities, min_confidence),
            )
        return {**columns, **_build_copied_columns(articles)}

    def _build_ranked_columns(
        self, probabilities: Array, classes: Array | None, top: int
    ) -> Columns:
        indices, confidences, ends = _rank_classes(probabilities, classes, top)
        labels, confidences = self._label_array.take(indices).tolist(), confidences.tolist()
        count = len(probabilities)
        runners_up = [*map(_Alternative, labels[count:], confidences[count:], strict=True)]
        return {
            "label": labels[:count],
            "confidence": confidences[:count],
            "alternatives": [runners_up[start:end] for start, end in pairwise(ends.tolist())],
        }

    def _fall_back_to_ancestor(
        self,
        columns: Columns,
        row: int,
        probabilities: Array,
        classes: Array | None,
        min_confidence: float,
    ) -> None:
        """Assign the deepest ancestor that reaches `min_confidence`, or no label if none does.

        The original label becomes the first alternative.
        """
        label, confidence = columns["label"][row], columns["confidence"][row]
        _demote_label(columns, row)
        for node in reversed(self._hierarchy.get_lineage(label)):
            is_under = (
                self._hierarchy.classes_under[node]
                if classes is None
                else [node in self._hierarchy.lineages[index] for index in classes.tolist()]
            )
            descendants = probabilities[is_under].astype(float)
            probability = round(
                float(1 - np.prod(1 - descendants) if self._multilabel else descendants.sum()), 4
            )
            if probability >= min_confidence:
                columns["label"][row], columns["confidence"][row] = node, min(probability, 1.0)
                return
        _withhold_label(
            columns, row, f"confidence {confidence} is below the minimum of {min_confidence}"
        )

    def _build_label_set_columns(
        self,
        top_labels: list[str | None],
        top: list[float],
        probabilities: Array,
        classes: Array | None,
        assigned: Array,
        set_probabilities: Array,
    ) -> Columns:
        """Return each article's labels, most probable first, and the probability of that set."""
        label_sets = [[label] if label else [] for label in top_labels]
        label_confidences = [[p] if label else [] for label, p in zip(top_labels, top, strict=True)]
        rows, indices = np.nonzero(assigned)
        order = np.argsort(-probabilities[rows, indices], kind="stable")
        rows, indices = rows[order], indices[order]
        values = np.minimum(probabilities[rows, indices].astype(float).round(4), 0.9999).tolist()
        indices = indices if classes is None else classes[rows, indices]
        for row, class_index, value in zip(rows.tolist(), indices.tolist(), values, strict=True):
            if label_sets[row] and self._labels[class_index] != label_sets[row][0]:
                label_sets[row].append(self._labels[class_index])
                label_confidences[row].append(value)
        confidences = [
            p if label else 0.0
            for label, p in zip(top_labels, set_probabilities.tolist(), strict=True)
        ]
        return {
            "labels": label_sets,
            "confidences": label_confidences,
            "labels_confidence": confidences,
        }


def _demote_label(columns: Columns, row: int) -> None:
    label, confidence = columns["label"][row], columns["confidence"][row]
    columns["alternatives"][row].insert(0, _Alternative(label, confidence))


def _withhold_label(columns: Columns, row: int, reason: str) -> None:
    columns["label"][row], columns["confidence"][row], columns["reason"][row] = None, 0.0, reason


def _build_copied_columns(articles: Sequence[Article]) -> Columns:
    """Return the `COPIED_FIELDS` that any of `articles` has."""
    for a in articles:
        if not (a.language is a.date is a.version is a.status is a.embargoed is a.url is None):
            break
    else:
        return {}
    columns = zip(*map(_get_copied_fields, articles), strict=True)
    return {
        name: [UNSET if value is None else value for value in column]
        for name, column in zip(COPIED_FIELDS, columns, strict=True)
        if column.count(None) < len(articles)
    }


@jit
def _rank_classes(
    probabilities: Array, classes: Array | None, top: int
) -> tuple[Array, Array, Array]:
    """Return classes, their probabilities to four decimals, and offsets among the runners-up.

    Each article's best class comes first. Then follow, by article, those of its other `top` classes
    whose probability is not 0.
    """
    count, top = len(probabilities), min(top, probabilities.shape[1])
    indices, confidences = np.empty(count * top, np.int64), np.empty(count * top)
    columns, values = np.empty(top, np.int64), np.empty(top)
    offsets, end = np.zeros(count + 1, np.int64), count
    for article in range(count):
        for rank in range(top):
            columns[rank] = values[rank] = 0
        select_top_k(probabilities[article], columns, values)
        for rank in range(top):
            target, column = end if rank else article, columns[rank]
            indices[target] = column if classes is None else classes[article, column]
            confidences[target] = min(np.rint(values[rank] * 1e4) / 1e4, 0.9999)
            end += (rank > 0) & (confidences[target] > 0)
        offsets[article + 1] = end - count
    return indices[:end], confidences[:end], offsets
