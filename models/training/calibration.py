"""Fit the mapping from scores to probabilities on held-out predictions."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize, minimize_scalar

from ..classifiers.examples import HeldOut
from ..confidence import MulticlassCalibrator, MultilabelCalibrator
from ..native.jit import Array
from ..out_of_domain import Typicality
from .corpus import Corpus

DEFAULT_INVERSE_TEMPERATURE = 2.2
"""Default log odds per standard deviation of an article's scores."""
MAX_MARGIN, MIN_TOP_PROBABILITY, MAX_RUNNER_UP_RATIO = 20.0, 0.002, 0.999


class Calibration(NamedTuple):
    calibrator: MulticlassCalibrator | MultilabelCalibrator
    accuracy: float | None = None
    """Accuracy on the held-out articles, excluding their excerpts."""
    article_count: int = 0
    micro_f1: float | None = None
    """For a multi-label model, on the same articles."""


def calibrate(scores: Array, held_out: HeldOut, class_sizes: Array, corpus: Corpus) -> Calibration:
    bucket_rows, is_full_text = held_out.group_by_bucket(), held_out.is_full_text
    if corpus.multi_label:
        calibrator, assigned = _calibrate_multilabel(scores, held_out, class_sizes)
        is_correct = (assigned == held_out.targets).all(axis=1)
        f1_scores = _compute_f1_scores(assigned[is_full_text], held_out.targets[is_full_text])
        micro_f1 = round(f1_scores[0], 4)
    else:
        is_correct = held_out.targets[np.arange(len(scores)), scores.argmax(axis=1)]
        curves = [
            _fit_multiclass_curve(scores[rows], is_correct[rows], held_out.select_rows(rows))
            for rows in bucket_rows
        ]
        calibrator, micro_f1 = _build_multiclass_calibrator(curves), None
    accuracy = round(
        float(np.average(is_correct[is_full_text], weights=held_out.weights[is_full_text])), 4
    )
    return Calibration(calibrator, accuracy, int(is_full_text.sum()), micro_f1)


def fit_typicality(
    scores: Array, held_out: HeldOut, margin_exponents: Array, corpus: Corpus
) -> Typicality:
    """Fit to the held-out `scores`, extrapolated to the training size of the final model.

    A fold has fewer articles, so its unscaled margins would make every story look typical. A
    class that has grown since the fold's period is extrapolated further.
    """
    scales = held_out.size_ratios ** margin_exponents[held_out.length_buckets]
    scores = scores * scales.astype(np.float32)[:, None]
    has_titles = bool(np.mean([bool(article.title) for article in corpus.articles]) > 0.8)
    return Typicality.fit(
        scores, held_out.weights, held_out.term_counts, held_out.length_buckets, has_titles
    )


def estimate_calibration(
    scores: Array, buckets: Array, class_sizes: Array, multi_label: bool
) -> Calibration:
    """Estimate a calibration without true labels, from the spread of `scores`."""
    bucket_scores = [scores[buckets == bucket] for bucket in range(buckets.max() + 1)]
    inverse_temperatures = [
        DEFAULT_INVERSE_TEMPERATURE / _compute_spread(subset) for subset in bucket_scores
    ]
    if not multi_label:
        curves = [[value, 1.0, 0.0, 0.0] for value in inverse_temperatures]
        return Calibration(_build_multiclass_calibrator(curves))
    midpoints = [(subset.max(axis=1).mean() + subset.mean()) / 2 for subset in bucket_scores]
    bucket_offsets = -np.multiply(inverse_temperatures, midpoints)
    offsets = np.repeat(bucket_offsets, len(class_sizes)).astype(np.float32)
    thresholds = np.full(len(class_sizes), 0.5, np.float32)
    margin_weights = [0.0] * len(bucket_scores)
    return Calibration(
        MultilabelCalibrator(inverse_temperatures, margin_weights, offsets, thresholds, 1.0, 0.0)
    )


def _build_multiclass_calibrator(curves: list[list[float]]) -> MulticlassCalibrator:
    inverse_temperatures, slopes, margin_weights, intercepts = map(list, zip(*curves, strict=True))
    bounds = MAX_MARGIN, MIN_TOP_PROBABILITY, MAX_RUNNER_UP_RATIO
    return MulticlassCalibrator(inverse_temperatures, slopes, margin_weights, intercepts, *bounds)


def _fit_multiclass_curve(scores: Array, is_correct: Array, held_out: HeldOut) -> list[float]:
    """Fit the inverse temperature, slope, margin weight and intercept of one length bucket."""
    margins = scores - scores.max(axis=1, keepdims=True)
    true_margins = margins.max(axis=1, where=held_out.targets, initial=-np.inf)
    log_default = np.log(DEFAULT_INVERSE_TEMPERATURE / _compute_spread(scores))

    def compute_loss(log_inverse_temperature: float) -> float:
        inverse_temperature = np.float32(np.exp(log_inverse_temperature))
        totals = np.exp(np.maximum(inverse_temperature * margins, -30)).sum(axis=1)
        log_losses = np.minimum(np.log(totals) - inverse_temperature * true_margins, 12)
        return float(held_out.weights @ log_losses + (log_inverse_temperature - log_default) ** 2)

    result = minimize_scalar(
        compute_loss, bounds=(log_default - 3, log_default + 3), options={"xatol": 0.01}
    )
    inverse_temperature, buckets = float(np.exp(result.x)), np.zeros(len(scores), np.int64)
    softmax = _build_multiclass_calibrator([[inverse_temperature, 1.0, 0.0, 0.0]])
    probabilities = softmax.compute_probabilities(scores, buckets, np.ones(len(scores)))
    top_probabilities = probabilities.max(axis=1)
    log_margins = np.log1p(
        np.minimum(-inverse_temperature * np.partition(margins, -2)[:, -2], MAX_MARGIN)
    )
    return [
        inverse_temperature,
        *_fit_platt_scaling(top_probabilities, is_correct, held_out.weights, log_margins),
    ]


def _calibrate_multilabel(
    scores: Array, held_out: HeldOut, class_sizes: Array
) -> tuple[MultilabelCalibrator, Array]:
    """Return the calibrator, and a mask of the classes that it assigns to each text.

    Thresholds are lower for rare classes, and are chosen to maximise micro and macro F1.
    """
    log_sizes = np.log(class_sizes / class_sizes.max())
    targets = held_out.targets
    is_full_text = held_out.is_full_text
    curves = [
        _fit_multilabel_curve(scores[rows], targets[rows], log_sizes)
        for rows in held_out.group_by_bucket()
    ]
    inverse_temperatures, margin_weights, offsets = map(list, zip(*curves, strict=True))

    def build_calibrator(threshold: float, size_exponent: float) -> MultilabelCalibrator:
        thresholds = (threshold * np.exp(size_exponent * log_sizes)).astype(np.float32)
        return MultilabelCalibrator(
            inverse_temperatures, margin_weights, np.concatenate(offsets), thresholds, 1.0, 0.0
        )

    candidates = [
        build_calibrator(*c)
        for c in product([0.5, 0.45, 0.4, 0.35], [0, 0.05, 0.1, 0.15, 0.2, 0.3])
    ]
    probabilities = candidates[0].compute_probabilities(
        scores, held_out.length_buckets, np.ones(len(scores))
    )
    best = max(
        candidates,
        key=lambda c: _score_assignment(
            c.assign_labels(probabilities[is_full_text], 0.0)[0], targets[is_full_text]
        ),
    )
    assigned, set_probabilities = best.assign_labels(probabilities, 0.0)
    is_correct = (assigned == targets).all(axis=1)
    best.slope, best.shift = _fit_platt_scaling(set_probabilities, is_correct, held_out.weights)
    return best, assigned


def _fit_multilabel_curve(
    scores: Array, targets: Array, log_sizes: Array
) -> tuple[float, float, Array]:
    """Fit the inverse temperature, margin weight and class offsets of one length bucket."""
    spread = _compute_spread(scores)
    columns = scores / spread, (scores - scores.max(axis=1, keepdims=True)) / spread, log_sizes, 1.0
    inputs = np.stack([np.broadcast_to(c, scores.shape).ravel() for c in columns], axis=1)
    score_weight, margin_weight, size_weight, intercept = _fit_logistic_regression(
        inputs, targets.ravel(), 1.0, [1, 0, 0, 0], 2
    )
    return (
        score_weight / spread,
        margin_weight / spread,
        (size_weight * log_sizes + intercept).astype(np.float32),
    )


def _score_assignment(assigned: Array, targets: Array) -> float:
    """Return micro F1 + macro F1 / 3. Macro F1 varies about three times as much."""
    micro_f1, macro_f1 = _compute_f1_scores(assigned, targets)
    return micro_f1 + macro_f1 / 3


def _compute_f1_scores(assigned: Array, targets: Array) -> tuple[float, float]:
    """Return micro F1 and macro F1."""
    numerators = 2 * (assigned & targets).sum(axis=0)
    totals = assigned.sum(axis=0) + targets.sum(axis=0)
    macro_f1 = np.mean(numerators[totals > 0] / totals[totals > 0])
    return float(numerators.sum() / totals.sum()), float(macro_f1)


def _compute_spread(scores: Array) -> float:
    return max(float(scores.std(axis=1).mean()), 1e-6)


def _fit_platt_scaling(
    probabilities: Array, is_correct: Array, weights: Array, *covariates: Array
) -> list[float]:
    """Return the coefficients of the log odds and of each of `covariates`, then the intercept.

    Targets are smoothed away from 0 and 1, so that a small sample cannot produce certainty.
    """
    clipped = np.clip(probabilities.astype(float), 1e-6, 1 - 1e-6)
    inputs = np.column_stack(
        [np.log(clipped / (1 - clipped)), *covariates, np.ones(len(is_correct))]
    )
    targets = np.where(
        is_correct, (is_correct.sum() + 1) / (is_correct.sum() + 2), 1 / (np.sum(~is_correct) + 2)
    )
    return _fit_logistic_regression(
        inputs, targets, weights, [1.0] + [0.0] * (len(covariates) + 1), 1 + len(covariates)
    )


def _fit_logistic_regression(
    inputs: Array, targets: Array, weights: Array | float, prior: list[float], positive_count: int
) -> list[float]:
    """Fit with an L2 penalty towards `prior`. The first `positive_count` coefficients are > 0."""

    def compute_loss(coefficients: Array) -> tuple[float, Array]:
        log_odds, deviation = inputs @ coefficients, coefficients - prior
        softplus = np.logaddexp(0, log_odds)
        value = np.sum(weights * (softplus - targets * log_odds)) + deviation @ deviation / 2
        return float(value), (
            weights * (np.exp(log_odds - softplus) - targets)
        ) @ inputs + deviation

    bounds = [(0.01, None)] * positive_count + [(None, None)] * (len(prior) - positive_count)
    return minimize(compute_loss, prior, jac=True, bounds=bounds).x.tolist()
