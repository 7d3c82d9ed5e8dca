"""Label counts and accuracy counts, with a bounded number of metric series."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping

from ...models.labels.verdict import Verdict
from ...models.prediction import Predictor

MAX_LABEL_SERIES = 50
OTHER_SERIES = "(other)"

Prediction = str | None | tuple[str, str | None, tuple[str, ...]]
"""A record's `label` or, with several models or labels, its (`model`, `label`, `labels`).

There are few distinct predictions, so the loop only counts them, and a scrape resolves each once.
"""
CheckedPrediction = tuple[Prediction, tuple[str, ...]]
"""A prediction and the article's true labels."""


class LabelSeriesIndex:
    """The active models, and which of their labels have their own metric series."""

    def __init__(self, models: Mapping[str, Predictor]) -> None:
        self.models = models
        self.is_label_sufficient = len(models) == 1 and not any(
            model.multi_label for model in models.values()
        )
        """Whether a record's `label` alone identifies its model and all of its labels."""
        self.calibrated_ids = {model_id for model_id, model in models.items() if model.calibrated}
        fractions: defaultdict[str, float] = defaultdict(float)
        for model in models.values():
            for label, fraction in model.label_fractions.items():
                fractions[label] += fraction
        ranked_labels = sorted(fractions, key=lambda label: (-fractions[label], label))
        self._labels_with_series = frozenset(ranked_labels[:MAX_LABEL_SERIES])
        self.series = [*sorted(self._labels_with_series), OTHER_SERIES]
        self.depth = max(
            (max(map(len, model.scheme.hierarchy.lineages)) for model in models.values()),
            default=0,
        )
        self.training_distributions = {
            model_id: self._compute_distribution(model.label_fractions)
            for model_id, model in models.items()
        }

    def resolve_prediction(self, prediction: Prediction) -> tuple[Predictor, tuple[str, ...]]:
        """Return the model that made `prediction`, and the labels that it assigned."""
        model_id, label, labels = (
            prediction if isinstance(prediction, tuple) else (*self.models, prediction, ())
        )
        return self.models[model_id], labels or ((label,) if label else ())

    def get_series(self, label: str) -> str:
        return label if label in self._labels_with_series else OTHER_SERIES

    def _compute_distribution(self, fractions: Mapping[str, float]) -> dict[str, float]:
        distribution: defaultdict[str, float] = defaultdict(float)
        total = sum(fractions.values())
        for label, fraction in fractions.items():
            distribution[self.get_series(label)] += fraction / total
        return distribution


class LabelCounts:
    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()
        self.labels: Counter[str] = Counter()
        self.expected: defaultdict[str, float] = defaultdict(float)
        """The expected `labels` if the stream had the training label distribution."""
        self.results: Counter[str] = Counter()
        self.classes: Counter[tuple[object, bool]] = Counter()
        self.levels: Counter[tuple[object, bool]] = Counter()

    def add_predictions(
        self, series_index: LabelSeriesIndex, predictions: Mapping[Prediction, int]
    ) -> LabelCounts:
        counts_by_model: Counter[str] = Counter()
        for prediction, count in predictions.items():
            model, assigned = series_index.resolve_prediction(prediction)
            self.outcomes["labelled" if assigned else "unlabelled"] += count
            for label in assigned:
                self.labels[series_index.get_series(label)] += count
                if label in model.label_fractions:
                    counts_by_model[model.id] += count
                else:
                    # A low-confidence fallback to an ancestor is no evidence of drift.
                    self.expected[series_index.get_series(label)] += count
        for model_id, count in counts_by_model.items():
            for series, fraction in series_index.training_distributions[model_id].items():
                self.expected[series] += fraction * count
        return self

    def add_checked(
        self, series_index: LabelSeriesIndex, checked: Mapping[CheckedPrediction, int]
    ) -> LabelCounts:
        for (prediction, true_labels), count in checked.items():
            model, assigned = series_index.resolve_prediction(prediction)
            if verdict := model.scheme.score_prediction(true_labels, assigned):
                self._add_verdict(series_index, verdict, count)
        return self

    def _add_verdict(self, series_index: LabelSeriesIndex, verdict: Verdict, count: int) -> None:
        self.results[verdict.result] += count
        for label in verdict.truth:
            self.classes[series_index.get_series(label), label in verdict.predicted] += count
        for level, is_correct in enumerate(verdict.levels[: series_index.depth], 1):
            self.levels[level, is_correct] += count

    def compute_excess_count(self) -> float:
        """Sum each label's count in excess of its expectation plus two standard deviations.

        deploy/prometheus/recording.yml applies the same formula across all workers.
        """
        pairs = ((observed, self.expected[series]) for series, observed in self.labels.items())
        return sum(
            max(0, observed - expected - 2 * math.sqrt(expected + 1))
            for observed, expected in pairs
        )
