"""Calibrators that convert scores to probabilities, for multiclass and multilabel models.

Texts are assigned to length buckets by their number of terms. Each bucket is calibrated
separately, so every list of coefficients has one entry per bucket.
"""

from dataclasses import dataclass, field

import numpy as np

from .native.jit import Array, jit, jit_internal
from .storage.parts import Part, stored_as


@dataclass(eq=False)
class MulticlassCalibrator(Part, tag="OneLabel"):
    """A softmax whose top probability is corrected by Platt scaling.

    The corrected log odds are `slope * log_odds + lead * log(1 + gap to the runner-up) + shift`.
    """

    inverse_temperature: list[float] = field(metadata=stored_as("sharpness"))
    slope: list[float]
    lead: list[float]
    shift: list[float]
    max_gap: float = field(metadata=stored_as("largest_gap"))
    """A class that trails the top class by more log odds than this gets probability 0."""
    min_top_probability: float = field(metadata=stored_as("least_top"))
    max_runner_up_ratio: float = field(metadata=stored_as("most_rival"))
    """Every other class gets at most this fraction of the top probability."""

    def __post_init__(self) -> None:
        self._coefficients = _stack_coefficients(self, "slope", "lead", "shift")
        self._bounds = self.max_gap, self.min_top_probability, self.max_runner_up_ratio
        self.validate_field("max_gap", 0 < self.max_gap < 80, "be in (0, 80)")
        self.validate_field("min_top_probability", 0 < self.min_top_probability < 1, "be in (0, 1)")
        self.validate_field(
            "max_runner_up_ratio", 0 < self.max_runner_up_ratio <= 1, "be in (0, 1]"
        )

    def validate_shape(self, bucket_count: int, class_count: int) -> None:
        _validate_bucket_count(self, "inverse_temperature", bucket_count)

    def compute_probabilities(
        self, scores: Array, buckets: Array, confidence_weights: Array
    ) -> Array:
        return _compute_softmax(
            scores, buckets, confidence_weights, self._coefficients, *self._bounds
        )


@dataclass(eq=False)
class MultilabelCalibrator(Part, tag="ManyLabels"):
    """One logistic function per class.

    Its log odds are `inverse_temperature * score + trailing * (score - top score) + offset`.
    """

    inverse_temperature: list[float] = field(metadata=stored_as("sharpness"))
    trailing: list[float]
    offsets: Array
    """Shape (buckets, classes), flattened."""
    thresholds: Array
    slope: float
    shift: float

    def __post_init__(self) -> None:
        self._coefficients = _stack_coefficients(self, "trailing")
        self.validate_array("thresholds", np.float32, None)
        self.validate_array("offsets", np.float32, len(self._coefficients) * len(self.thresholds))

    def validate_shape(self, bucket_count: int, class_count: int) -> None:
        _validate_bucket_count(self, "inverse_temperature", bucket_count)
        self.validate_array("thresholds", np.float32, class_count)

    def compute_probabilities(
        self, scores: Array, buckets: Array, confidence_weights: Array
    ) -> Array:
        return _compute_logistic(
            scores, buckets, confidence_weights, self._coefficients, self.offsets
        )

    def assign_labels(self, probabilities: Array, min_confidence: float) -> tuple[Array, Array]:
        """Return a mask of each article's classes, and the probability that the set is correct."""
        return assign_label_sets(
            probabilities, self.thresholds, min_confidence, self.slope, self.shift
        )


Calibrator = MulticlassCalibrator | MultilabelCalibrator


def _stack_coefficients(calibrator: Calibrator, *names: str) -> Array:
    """Return one row per bucket, with `inverse_temperature` and then the fields in `names`."""
    columns = []
    for name in ("inverse_temperature", *names):
        columns.append(getattr(calibrator, name))
        _validate_bucket_count(calibrator, name, len(columns[0]))
        is_bounded = np.all(np.abs(columns[-1]) < 1e12)
        calibrator.validate_field(name, is_bounded, "have magnitudes below 1e12")
    return np.column_stack(columns).astype(float)


def _validate_bucket_count(calibrator: Calibrator, name: str, bucket_count: int) -> None:
    is_valid = len(getattr(calibrator, name)) == bucket_count
    calibrator.validate_field(name, is_valid, f"have one value per length bucket ({bucket_count})")


@jit
def assign_length_buckets(rows: Array, limits: Array) -> Array:
    """Return, for each vector, the index of the first limit that its term count does not exceed."""
    buckets = np.zeros(len(rows) - 1, np.int64)
    for article in range(len(buckets)):
        for limit in limits:
            buckets[article] += rows[article + 1] - rows[article] > limit
    return buckets


@jit_internal
def _apply_platt_scaling(probability: float, slope: float, shift: float) -> float:
    probability = min(max(probability, 1e-6), 1 - 1e-6)
    return 1 / (1 + np.exp(-slope * np.log(probability / (1 - probability)) - shift))


@jit
def _compute_softmax(
    scores: Array,
    buckets: Array,
    confidence_weights: Array,
    coefficients: Array,
    max_gap: float,
    min_top_probability: float,
    max_runner_up_ratio: float,
) -> Array:
    probabilities = np.empty(scores.shape, np.float32)
    for article, row in enumerate(probabilities):
        inverse_temperature, slope, lead, shift = coefficients[buckets[article]]
        best = scores[article].argmax()
        other_odds, runner_up_gap = 1e-12, np.float32(-max_gap)
        previous_gap, odds = np.float32(np.inf), np.float32(0)
        for label, score in enumerate(scores[article]):
            gap = np.float32(inverse_temperature) * (score - scores[article, best])
            if gap != previous_gap:  # A tree or kNN gives most classes the same score.
                previous_gap, odds = gap, np.exp(gap) if gap > -max_gap else np.float32(0)
            if label != best:
                row[label] = odds
                other_odds += odds
                runner_up_gap = max(runner_up_gap, gap)
        row[best] = 0
        top = _apply_platt_scaling(
            float(1 / (1 + other_odds)), slope, shift + lead * np.log1p(-runner_up_gap)
        )
        top = min(max(top, min_top_probability), 1 - 1e-6)
        # The other classes divide the remaining probability, capped below the top class's.
        scale = confidence_weights[article] * (1 - top) / other_odds
        cap = confidence_weights[article] * max_runner_up_ratio * top
        for label in range(len(row)):
            row[label] = min(row[label] * np.float32(scale), np.float32(cap))
        row[best] = confidence_weights[article] * top
    return probabilities


@jit
def _compute_logistic(
    scores: Array, buckets: Array, confidence_weights: Array, coefficients: Array, offsets: Array
) -> Array:
    probabilities = np.empty(scores.shape, np.float32)
    for article, row in enumerate(scores):
        inverse_temperature, trailing = coefficients[buckets[article]]
        best, bucket_offsets = row.max(), offsets[buckets[article] * len(row) :]
        for label, score in enumerate(row):
            odds = inverse_temperature * score + trailing * (score - best) + bucket_offsets[label]
            probabilities[article, label] = confidence_weights[article] / (
                1 + np.exp(np.float32(min(-odds, 50)))
            )
    return probabilities


@jit
def assign_label_sets(
    probabilities: Array, thresholds: Array, min_confidence: float, slope: float, shift: float
) -> tuple[Array, Array]:
    """The top class ignores `thresholds`, since every training article had at least one label."""
    assigned = np.empty(probabilities.shape, np.bool_)
    set_probabilities = np.empty(len(probabilities))
    for article, row in enumerate(probabilities):
        best, product = row.argmax(), 1.0
        for label, probability in enumerate(row):
            is_assigned = probability >= min_confidence and (
                label == best or probability >= thresholds[label]
            )
            assigned[article, label] = is_assigned
            product *= probability if is_assigned else 1 - probability
        set_probabilities[article] = (
            np.rint(min(_apply_platt_scaling(product, slope, shift), row[best]) * 1e4) / 1e4
        )
    return assigned, set_probabilities
