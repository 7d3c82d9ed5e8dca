"""The metrics of one facet and one traffic type, live or replay."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import compress, repeat
from operator import add
from typing import NamedTuple

import numpy as np
from msgspec import UNSET

from ...articles.output.columns import RecordColumns
from ...models.labels.estimate import (
    EXPECTED_TYPICALITY,
    estimate_accuracy,
    estimate_known_fraction,
)
from ...models.prediction import PredictionBatch
from .histogram import Histogram
from .label_counts import CheckedPrediction, LabelCounts, LabelSeriesIndex, Prediction
from .series import Sample
from .summary import PredictionSummary

WINDOW_SIZE = 2000
"""Number of recent articles that the ratio gauges cover."""

_MAX_PENDING_KEYS = 5000
_CONFIDENCE_BOUNDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_RESULTS = {True: "correct", False: "wrong"}


class _BatchSums(NamedTuple):
    """The sums of one batch, for the gauges."""

    article_count: int
    word_count: int
    unknown_word_count: int
    estimated_count: int
    """Number of articles in `confidence_sum` and `typicality_sum`."""
    confidence_sum: float
    typicality_sum: float


class TrafficMetrics:
    def __init__(self, series_index: LabelSeriesIndex) -> None:
        self.total = LabelCounts()
        self.rule_decision_count = 0
        self._confidence = Histogram(_CONFIDENCE_BOUNDS)
        self._typicality_sum = 0.0
        self._word_count = self._unknown_word_count = 0
        self._series_index = series_index
        self._pending_predictions: Counter[Prediction] = Counter()
        self._pending_checked: Counter[CheckedPrediction] = Counter()
        self._recent_predictions: deque[Prediction] = deque(maxlen=WINDOW_SIZE)
        self._recent_checked: deque[CheckedPrediction] = deque(maxlen=WINDOW_SIZE)
        self._recent_batches: deque[_BatchSums] = deque(maxlen=WINDOW_SIZE)

    def record_predictions(self, summary: PredictionSummary, predictions: PredictionBatch) -> None:
        """Hot path: with one single-label model, no Python function is called per article."""
        records, series_index = predictions.records, self._series_index
        keys: Sequence[Prediction] = (labels := records.columns["label"])
        if not series_index.is_label_sufficient:
            label_sets = records.columns.get("labels") or repeat((), len(labels))
            keys = [
                (model_id, label, tuple(label_set or ()))
                for model_id, label, label_set in zip(
                    records.columns["model"], labels, label_sets, strict=True
                )
            ]
        self._add_predictions(keys, summary.true_labels)

        if not all(labels) or len(series_index.calibrated_ids) < len(series_index.models):
            # Exclude items without text, such as uncaptioned pictures: no label is correct.
            models, calibrated_ids = records.columns["model"], series_index.calibrated_ids
            rows = [
                index
                for index, no_text in enumerate(summary.no_text)
                if not no_text and models[index] in calibrated_ids
            ]
            records = records if len(rows) == len(labels) else records.select_rows(rows)
        estimate_sums = self._add_confidence(records)
        self._word_count += predictions.words
        self._unknown_word_count += predictions.unknown_words
        self._recent_batches.append(
            _BatchSums(
                len(labels),
                predictions.words,
                predictions.unknown_words,
                len(records),
                *estimate_sums,
            )
        )

    def _add_predictions(
        self, predictions: Sequence[Prediction], true_labels: Sequence[tuple[str, ...]]
    ) -> None:
        self._pending_predictions.update(predictions)
        self._recent_predictions += predictions[-WINDOW_SIZE:]
        if any(true_labels):
            checked = list(compress(zip(predictions, true_labels, strict=True), true_labels))
            self._pending_checked.update(checked)
            self._recent_checked += checked[-WINDOW_SIZE:]
        if len(self._pending_predictions) + len(self._pending_checked) > _MAX_PENDING_KEYS:
            self._flush_pending()

    def _add_confidence(self, records: RecordColumns) -> tuple[float, float]:
        """Return the sums of confidence and of typicality over `records`."""
        values = records.columns["confidence"]
        if set_confidences := records.columns.get("labels_confidence"):
            pairs = zip(values, set_confidences, strict=True)
            values = [single if whole_set is UNSET else whole_set for single, whole_set in pairs]
        confidence = np.fromiter(values, np.float64, len(records))
        self._confidence.observe(confidence)
        typicalities = [
            value for value in records.columns.get("typicality", ()) if value is not UNSET
        ]
        typicality = sum(typicalities) + EXPECTED_TYPICALITY * (len(records) - len(typicalities))
        self._typicality_sum += typicality
        return float(confidence.sum()), typicality

    def set_series_index(self, series_index: LabelSeriesIndex) -> None:
        """Keep the counters. The gauges describe only the active models, so a swap resets them."""
        self._flush_pending()
        if series_index.models.keys() != self._series_index.models.keys():
            self._recent_predictions.clear()
            self._recent_checked.clear()
            self._recent_batches.clear()
        self._series_index = series_index

    def collect_samples(self) -> Iterator[Sample]:
        yield from self._collect_counters()
        yield "rule_decisions_total", (), self.rule_decision_count
        if self._series_index.calibrated_ids:
            yield "confidence", (), self._confidence.get_buckets_and_sum()
            yield "typicality_total", (), self._typicality_sum
        for metric, key, numerator, denominator in self._collect_ratios():
            if denominator:
                yield metric, key, numerator / denominator

    def _flush_pending(self) -> None:
        self.total.add_predictions(self._series_index, self._pending_predictions)
        self.total.add_checked(self._series_index, self._pending_checked)
        self._pending_predictions.clear()
        self._pending_checked.clear()

    def _collect_counters(self) -> Iterator[Sample]:
        self._flush_pending()
        total = self.total
        for result in ("correct", "wrong", "unknown_label"):
            yield "checked_total", (result,), total.results[result]
        for label in self._series_index.series:
            yield "labels_total", (label,), total.labels[label]
            yield "expected_labels_total", (label,), total.expected[label]
        for is_correct, result in _RESULTS.items():
            for label in self._series_index.series:
                yield "class_checked_total", (label, result), total.classes[label, is_correct]
            for level in range(1, self._series_index.depth + 1):
                yield "level_checked_total", (level, result), total.levels[level, is_correct]
        yield "words_total", (), self._word_count
        yield "unknown_words_total", (), self._unknown_word_count

    def _collect_ratios(self) -> Iterator[tuple[str, tuple[object, ...], float, float]]:
        checked = LabelCounts().add_checked(self._series_index, Counter(self._recent_checked))
        yield "accuracy_ratio", (), checked.results["correct"], checked.results.total()
        for metric, counts in (
            ("class_accuracy_ratio", checked.classes),
            ("level_accuracy_ratio", checked.levels),
        ):
            for key in {key for key, _ in counts}:
                yield metric, (key,), counts[key, True], counts[key, True] + counts[key, False]
        window = LabelCounts().add_predictions(
            self._series_index, Counter(self._recent_predictions)
        )
        yield "label_drift_ratio", (), window.compute_excess_count(), window.labels.total()
        recent = self._sum_recent_batches()
        if count := recent.estimated_count:
            confidence, typicality = recent.confidence_sum / count, recent.typicality_sum / count
            yield "estimated_accuracy_ratio", (), estimate_accuracy(confidence, typicality), 1
            yield "known_stories_ratio", (), estimate_known_fraction(typicality), 1
        yield "unknown_words_ratio", (), recent.unknown_word_count, recent.word_count

    def _sum_recent_batches(self) -> _BatchSums:
        """Sum the latest batches until they cover at least `WINDOW_SIZE` articles."""
        sums = _BatchSums(0, 0, 0, 0, 0, 0)
        for batch in reversed(self._recent_batches):
            sums = _BatchSums._make(map(add, sums, batch, strict=True))
            if sums.article_count >= WINDOW_SIZE:
                break
        return sums
