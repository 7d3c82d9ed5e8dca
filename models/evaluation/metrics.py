"""Evaluation metrics: precision and recall, hierarchical scores, and calibration.

The field names of the dataclasses are keys of `evaluate --json`.
"""

from collections import Counter
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ..labels.hierarchy import Hierarchy
from ..labels.verdict import Verdict

_RESAMPLE_COUNT = 1000
_BIN_EDGES = np.arange(1, 10) / 10
_THRESHOLDS = (0.0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_WORD_COUNT_LIMITS = 15, 60, 200


@dataclass(frozen=True)
class ClassScore:
    label: str
    articles: int
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class LevelScore:
    level: int
    articles: int
    accuracy: float


@dataclass(frozen=True)
class ConfidenceBin:
    """The predictions in one of ten equal-width confidence intervals."""

    articles: int
    confidence: float
    accuracy: float


@dataclass(frozen=True)
class CoveragePoint:
    """The predictions that have a label and at least `min_confidence`."""

    min_confidence: float
    coverage: float
    precision: float


@dataclass(frozen=True)
class LengthScore:
    """The articles whose title and body total `least_words` to `most_words` words."""

    least_words: int
    most_words: int | None
    articles: int
    accuracy: float
    mean_confidence: float
    calibration_error: float


def safe_divide(numerator: Any, denominator: Any) -> Any:
    """Divide, defining 0 / 0 as 0, as scikit-learn does."""
    return numerator / np.where(denominator == 0, 1, denominator)


def compute_harmonic_mean(precision: Any, recall: Any) -> Any:
    return safe_divide(2 * precision * recall, precision + recall)


def find_ancestors(hierarchy: Hierarchy) -> set[str]:
    """Return the nodes that are no class. A model predicts them only for lack of confidence."""
    return hierarchy.classes_under.keys() - hierarchy.class_indices.keys()


class ContingencyTable:
    """Counts by label. Equal verdicts share a column, so a resample is just a weight vector."""

    def __init__(self, verdicts: Iterable[Verdict], ancestors: Container[str] = ()) -> None:
        """A predicted label in `ancestors` counts as no label, unless it is the true one."""
        counts = Counter(
            v._replace(
                predicted=tuple(p for p in v.predicted if p in v.truth or p not in ancestors)
            )
            for v in verdicts
        )
        self._weights = np.array(list(counts.values()))
        self._is_correct = np.array([verdict.correct for verdict in counts])
        self._labels = sorted({label for v in counts for label in (*v.truth, *v.predicted)})
        self._true = self._build_incidence_matrix([verdict.truth for verdict in counts])
        self._predicted = self._build_incidence_matrix([verdict.predicted for verdict in counts])
        self._true_positives = self._true.multiply(self._predicted)

    def compute_class_scores(self) -> list[ClassScore]:
        """Return the score of each class, most frequent first."""
        true_positives, true, predicted = self._count_by_label(self._weights)
        columns = (
            true,
            safe_divide(true_positives, predicted),
            safe_divide(true_positives, true),
            safe_divide(2 * true_positives, true + predicted),
        )
        rows = zip(self._labels, *(column.tolist() for column in columns), strict=True)
        return sorted((ClassScore(*row) for row in rows), key=lambda score: -score.articles)

    def compute_averages(self) -> dict[str, float]:
        return self._compute_weighted_averages(self._weights)

    def compute_intervals(self) -> dict[str, tuple[float, float]]:
        """Return 95% intervals: each average plus or minus 1.96 bootstrap standard errors.

        Percentile intervals would be biased: resamples omit rare classes, shifting macro averages.
        """
        total = self._weights.sum()
        rng = np.random.default_rng(0)
        resamples = [
            self._compute_weighted_averages(rng.multinomial(total, self._weights / total))
            for _ in range(_RESAMPLE_COUNT)
        ]
        intervals = {}
        for name, value in self.compute_averages().items():
            margin = 1.96 * float(np.std([resample[name] for resample in resamples]))
            intervals[name] = (max(0.0, value - margin), min(1.0, value + margin))
        return intervals

    def _build_incidence_matrix(self, label_sets: list[tuple[str, ...]]) -> sparse.csr_array:
        row_by_label = {label: index for index, label in enumerate(self._labels)}
        cells = [
            (row_by_label[label], n) for n, labels in enumerate(label_sets) for label in labels
        ]
        rows, columns = np.array(cells, dtype=int).reshape(-1, 2).T
        shape = len(self._labels), len(label_sets)
        return sparse.csr_array((np.ones_like(rows), (rows, columns)), shape=shape)

    def _count_by_label(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._true_positives @ weights, self._true @ weights, self._predicted @ weights

    def _compute_weighted_averages(self, weights: np.ndarray) -> dict[str, float]:
        """Macro averages cover the labels that are true or predicted at least once."""
        true_positives, true, predicted = self._count_by_label(weights)
        label_count = np.count_nonzero(true + predicted)
        macro_precision = safe_divide(true_positives, predicted).sum() / label_count
        macro_recall = safe_divide(true_positives, true).sum() / label_count
        averages = {
            "accuracy": weights[self._is_correct].sum() / weights.sum(),
            "micro_precision": safe_divide(true_positives.sum(), predicted.sum()),
            "micro_recall": true_positives.sum() / true.sum(),
            "micro_f1": 2 * true_positives.sum() / (true + predicted).sum(),
            "macro_precision": macro_precision,
            "macro_recall": macro_recall,
            "macro_f1": safe_divide(2 * true_positives, true + predicted).sum() / label_count,
            "thesis_f1": compute_harmonic_mean(macro_precision, macro_recall),
        }
        return {name: float(value) for name, value in averages.items()}


def compute_hierarchical_scores(
    verdicts: list[Verdict], get_lineage: Callable[[str], tuple[str, ...]]
) -> dict[str, float]:
    """Compare the true and predicted ancestor sets, including the labels and excluding the root.

    Each node represents the edge to its parent, so the symmetric difference is the tree distance.
    """
    shared = true = predicted = 0
    for verdict, count in Counter(verdicts).items():
        true_nodes = {node for label in verdict.truth for node in get_lineage(label)}
        predicted_nodes = {node for label in verdict.predicted for node in get_lineage(label)}
        shared += count * len(true_nodes & predicted_nodes)
        true += count * len(true_nodes)
        predicted += count * len(predicted_nodes)
    precision, recall = float(safe_divide(shared, predicted)), shared / true
    return {
        "hierarchical_precision": precision,
        "hierarchical_recall": recall,
        "hierarchical_f1": float(compute_harmonic_mean(precision, recall)),
        "tree_distance": (true + predicted - 2 * shared) / len(verdicts),
    }


def score_by_level(verdicts: list[Verdict]) -> list[LevelScore]:
    counts = Counter(pair for verdict in verdicts for pair in enumerate(verdict.levels, 1))
    articles = {level: counts[level, True] + counts[level, False] for level, _ in sorted(counts)}
    return [LevelScore(level, n, counts[level, True] / n) for level, n in articles.items()]


def compute_reliability_bins(confidence: np.ndarray, is_correct: np.ndarray) -> list[ConfidenceBin]:
    bin_indices = np.digitize(confidence, _BIN_EDGES)
    return [
        ConfidenceBin(
            int(mask.sum()), float(confidence[mask].mean()), float(is_correct[mask].mean())
        )
        for mask in (bin_indices == index for index in np.unique(bin_indices))
    ]


def compute_calibration_error(bins: list[ConfidenceBin]) -> float:
    """Return the mean of |accuracy - confidence| over `bins`, weighted by article count."""
    gaps = [abs(confidence_bin.accuracy - confidence_bin.confidence) for confidence_bin in bins]
    return float(np.average(gaps, weights=[confidence_bin.articles for confidence_bin in bins]))


def compute_coverage(
    confidence: np.ndarray, is_correct: np.ndarray, has_label: np.ndarray
) -> list[CoveragePoint]:
    return [
        CoveragePoint(threshold, float(mask.mean()), float(is_correct[mask].mean()))
        for threshold in _THRESHOLDS
        if (mask := has_label & (confidence >= threshold)).any()
    ]


def score_by_length(
    word_counts: np.ndarray, confidence: np.ndarray, is_correct: np.ndarray
) -> list[LengthScore]:
    scores = []
    for previous_limit, max_words in zip(
        (-1, *_WORD_COUNT_LIMITS), (*_WORD_COUNT_LIMITS, None), strict=True
    ):
        if (mask := (word_counts > previous_limit) & (word_counts <= (max_words or np.inf))).any():
            means = float(is_correct[mask].mean()), float(confidence[mask].mean())
            error = compute_calibration_error(
                compute_reliability_bins(confidence[mask], is_correct[mask])
            )
            scores.append(
                LengthScore(previous_limit + 1, max_words, int(mask.sum()), *means, error)
            )
    return scores
