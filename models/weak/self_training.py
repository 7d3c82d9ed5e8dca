"""Self-training: refine prior class probabilities with a few true labels, or with none.

Scores are log odds of shape (articles, classes).
"""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from scipy.stats import rankdata

from ..native.jit import Array
from .embeddings import DocumentEmbeddings
from .zero_shot import standardise_scores

ROUNDS = 5
MIN_SECONDARY_Z_SCORE = 2.0
MAX_ASSIGNED_CLASSES = 4
"""Only this many of an article's highest z-scores can add a class."""
MAX_SELF_TRAINING_WEIGHT = 0.85
L2_PENALTY = 1.0
PRIOR_WEIGHTS = 0.0, 0.15, 0.3, 0.5, 0.75
DEFAULT_INVERSE_TEMPERATURE = 1.8
"""Log odds per standard deviation of a score, before fitting to true labels."""
LOW_MARGIN_FRACTION = 0.25
"""The fraction of an archive assumed to resemble the stories in the Unsure queue."""
DESCRIPTION_NOISE = 0.15
"""The relative variance of a class fraction estimated from descriptions alone."""


def predict_from_descriptions(documents: DocumentEmbeddings, scores: Array) -> Array:
    scores = DEFAULT_INVERSE_TEMPERATURE * standardise_scores(
        documents.smooth(scores) + scores.mean(axis=0)
    )
    uniform = np.full(scores.shape[1], 1 / scores.shape[1], np.float32)
    fractions, _ = _shrink(_estimate_class_fractions(scores), uniform, DESCRIPTION_NOISE)
    return _self_train(
        documents, scores, fractions, blend_weight=MAX_SELF_TRAINING_WEIGHT, max_shift=2.0
    )


def predict_from_labels(
    documents: DocumentEmbeddings, priors: Array, rows: Array, classes: Array
) -> Array:
    """Update the probabilities `priors` with the true `classes` of the articles in `rows`."""
    class_count = priors.shape[1]
    scores = _fit_residuals(documents, priors, rows, classes)
    labels_per_class = len(rows) / class_count
    error_rate = (int(np.sum(scores[rows].argmax(axis=1) != classes)) + 1) / (len(rows) + 1)
    implied_sizes = softmax(scores[rows], axis=1).sum(axis=0) + 2
    estimate = _estimate_class_fractions(scores - np.log(implied_sizes))
    expected = _smooth_class_fractions(
        np.bincount(classes, minlength=class_count), priors.mean(axis=0)
    )
    fractions, imbalance = _shrink(
        estimate, expected, min(0.3 + 3 * error_rate, 1.5) / labels_per_class
    )
    fractions = correct_sampling_bias(fractions, priors, rows, classes)
    # Self-training favours equal-sized clusters, so imbalance and many labels reduce its weight.
    blend_weight = (1 - 0.5 * imbalance) * min(
        40 / (40 + labels_per_class), MAX_SELF_TRAINING_WEIGHT
    )
    return _self_train(documents, scores, fractions, blend_weight, 2 * error_rate, rows, classes)


def assign_classes(
    documents: DocumentEmbeddings, probabilities: Array, secondary_scores: Array | None
) -> Array:
    """Return a mask of each article's top class, and of those with outlying `secondary_scores`.

    Self-training makes `probabilities` nearly one-hot, so they cannot rank the secondary classes.
    """
    assigned = np.eye(probabilities.shape[1], dtype=bool)[probabilities.argmax(axis=1)]
    if secondary_scores is not None:
        smoothed = documents.smooth(secondary_scores)
        z_scores = (smoothed - smoothed.mean(axis=0)) / np.maximum(smoothed.std(axis=0), 1e-9)
        thresholds = np.sort(z_scores, axis=1)[:, -MAX_ASSIGNED_CLASSES:][:, :1]
        assigned |= z_scores >= np.maximum(thresholds, MIN_SECONDARY_Z_SCORE)
    return assigned


def correct_sampling_bias(fractions: Array, priors: Array, rows: Array, classes: Array) -> Array:
    """Correct the class `fractions` for labels that were sampled near the decision boundaries.

    The Unsure queue selects low-margin stories. The lower the margins of `rows` relative to a
    random sample, the more weight goes to the fractions in `priors`, in which the labels correct
    only the low-margin part of the archive.
    """
    margins, prior_fractions = np.ptp(np.partition(priors, -2)[:, -2:], axis=1), priors.mean(axis=0)
    mean_rank = rankdata(margins)[rows].mean() / len(margins)
    randomness = min(2 * mean_rank + len(rows) ** -0.5, 1)
    surplus = np.bincount(classes, minlength=len(fractions)) / len(rows) - priors[rows].mean(axis=0)
    corrected = np.maximum(prior_fractions + LOW_MARGIN_FRACTION * surplus, prior_fractions / 5)
    return (randomness * fractions + (1 - randomness) * corrected / corrected.sum()).astype(
        np.float32
    )


def _smooth_class_fractions(class_sizes: Array, prior_fractions: Array) -> Array:
    """Smooth the labels' class fractions towards `prior_fractions`, more if the two agree."""
    total, class_count = class_sizes.sum(), len(class_sizes)
    overdispersion = (
        np.sum((class_sizes - total * prior_fractions) ** 2 / (total * prior_fractions + 0.5))
        / (class_count - 1)
        - 1
    )
    pooled = (
        class_sizes
        + prior_fractions
        * np.clip(total / max(overdispersion, 1e-9), 2 * class_count, 32 * class_count)
        + 0.1
    )
    return (pooled / pooled.sum()).astype(np.float32)


def _shrink(estimate: Array, expected: Array, noise: float) -> tuple[Array, float]:
    """Shrink `estimate` towards `expected`, more if their difference is small relative to `noise`.

    Return the class fractions, and the step from `expected` (0) towards `estimate` (1).
    """
    ratios = estimate / expected
    step = max(0.0, 1 - float(noise / max(expected @ (ratios - 1) ** 2, 1e-9)) ** 2)
    fractions = expected * ratios**step
    return fractions / fractions.sum(), step


def _fit_residuals(
    documents: DocumentEmbeddings, priors: Array, rows: Array, classes: Array
) -> Array:
    """Fit kernel ridge regression to the residuals of `priors`, and return the scores.

    The closed-form leave-one-out scores select the prior weight and the inverse temperature.
    """
    kernel, truth = (
        documents.compute_kernel(rows),
        np.eye(priors.shape[1], dtype=np.float32)[classes],
    )
    inverse = np.linalg.inv(kernel[rows] + L2_PENALTY * np.eye(len(rows), dtype=np.float32))
    # A class without a labelled article can only come from the priors, so skip the weight 0.
    needs_priors = len(np.unique(classes)) < priors.shape[1]

    def fit(weight: float) -> tuple[float, Array]:
        residuals = truth - weight * priors[rows]
        intercept = residuals.sum(axis=0) / (len(rows) + 10)
        duals = inverse @ (residuals - intercept)
        scores = weight * priors + intercept + kernel @ duals
        scores[rows] = truth - duals / np.diag(inverse)[:, None]
        scores = standardise_scores(scores)
        loss, inverse_temperature = _fit_inverse_temperature(scores[rows], classes)
        return loss + 8 * (weight - 0.5) ** 2, inverse_temperature * scores

    return min(map(fit, PRIOR_WEIGHTS[needs_priors:]), key=lambda candidate: candidate[0])[1]


def _fit_inverse_temperature(scores: Array, classes: Array) -> tuple[float, float]:
    """Return the minimum log loss and its inverse temperature, regularised towards the default."""

    def compute_loss(inverse_temperature: float) -> float:
        probabilities = softmax(inverse_temperature * scores, axis=1)[
            np.arange(len(scores)), classes
        ]
        return float(
            5 * np.log(inverse_temperature / DEFAULT_INVERSE_TEMPERATURE) ** 2
            - np.log(probabilities + 1e-3).sum()
        )

    best = minimize_scalar(compute_loss, bounds=(0.5, 6), options={"xatol": 0.02})
    return float(best.fun), float(best.x)


def _estimate_class_fractions(scores: Array) -> Array:
    """Estimate each class's fraction by expectation-maximisation (Saerens et al.)."""
    odds = softmax(scores, axis=1) + 1e-12
    fractions = np.full(scores.shape[1], 1 / scores.shape[1], np.float32)
    for _ in range(20):
        fractions = fractions * ((1 / (odds @ fractions)) @ odds) / len(odds) + 0.002 / len(
            fractions
        )
    return fractions / fractions.sum()


def _match_class_fractions(scores: Array, fractions: Array, max_shift: float) -> Array:
    """Return probabilities whose mean is near `fractions` (Sinkhorn), to prevent class collapse.

    `fractions` is only an estimate, so a class's log odds shift by at most `max_shift` beyond its
    log fraction. Confident scores therefore keep their class.
    """
    odds, weights = softmax(scores, axis=1) + 1e-12, np.ones(len(fractions), np.float32)
    for _ in range(15):
        weights = fractions / ((1 / (odds @ weights)) @ odds / len(odds))
        shifts = np.log(weights / fractions)
        weights = fractions * np.exp(np.clip(shifts - fractions @ shifts, -max_shift, max_shift))
    odds *= weights
    return odds / odds.sum(axis=1, keepdims=True)


def _self_train(
    documents: DocumentEmbeddings,
    scores: Array,
    fractions: Array,
    blend_weight: float,
    max_shift: float,
    rows: Array | None = None,
    classes: Array | None = None,
) -> Array:
    """Repeatedly fit the sharpened probabilities, and blend the fit into `scores`."""
    probabilities = _match_class_fractions(scores, fractions, max_shift)
    spread = float(scores.std(axis=1).mean())
    for _ in range(ROUNDS):
        targets = _match_class_fractions(1.5 * np.log(probabilities + 1e-9), fractions, max_shift)
        if rows is not None:
            targets[rows] = 0
            targets[rows, classes] = 1
        fitted = documents.smooth(targets / (targets.mean(axis=0) + 0.2 / len(fractions)))
        blended = (1 - blend_weight) * scores + blend_weight * 1.2 * spread * standardise_scores(
            fitted
        )
        probabilities = _match_class_fractions(blended, fractions, max_shift)
    return probabilities
