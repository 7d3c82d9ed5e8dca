"""Stacking: weight the base learners by their held-out performance, per length bucket.

The result is still linear, so prediction costs no more than with a single SVM.
"""

from collections.abc import Callable, Iterable
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from ...features.weighting import count_document_frequencies
from ...native.jit import Array
from ...native.simd import LANES
from ..examples import Examples, Fold, HeldOut, Validation
from .base_learners import Learner

ROBUSTNESS = 0.6
"""Stacking maximises the mean of p(true class) to this power. The limit at 0 is log loss, in which
a few badly misclassified articles dominate, although accuracy ignores the size of an error."""
CLASS_BALANCE, EXCERPT_CLASS_BALANCE = 0.3, 0.15
"""A text's weight is `class size ** -balance`: 0 optimises accuracy, and 1 macro recall."""
L2 = 0.3
"""The penalty, in articles, for deviating from the prior weights. It matters in small corpora."""
DRIFT_L2 = 2.0
"""A further penalty per held-out text, times the square of the label drift in nats. Weights that
are fitted across a large change of the class fractions do not carry over to the next period."""
PRIOR_TOTAL_WEIGHT = 4.5
MIXING_L2 = 20.0, 3.0, 0.5
MAX_MIXING_CLASSES = 150
MIN_MIXING_ARTICLES = 1000
MAX_SHORT_WEIGHTS = 3_200_000
"""The limit on terms times classes per shorter bucket. At least a quarter of the terms is kept."""

Loss = Callable[[Array], tuple[float, Array]]


class StackingResult(NamedTuple):
    weights: list[Array]
    """Per bucket, one row per term and one of intercepts. Only the last bucket has every term."""
    short_terms: Array
    """The terms of the other buckets."""
    scores: Array
    """The scores of the held-out texts."""
    stacking_weights: dict[str, float]
    """The weight of each learner in the last bucket."""
    margin_exponents: Array


def stack_learners(
    learners: dict[str, Learner],
    prior_weights: dict[str, float],
    examples: Examples,
    validation: Validation,
) -> StackingResult:
    """Stack `learners`. Their weights are regularised towards the ratios in `prior_weights`."""
    prior = np.array([*(prior_weights.get(name, 0.0) for name in learners), 0.0])
    prior *= PRIOR_TOTAL_WEIGHT / prior.sum()
    buckets = validation.held_out.group_by_bucket()
    fold_scores = (
        _score_fold(learners.values(), fold, len(buckets) - 1) for fold in validation.iter_folds()
    )
    scores = np.concatenate(list(fold_scores), axis=1)
    stacked, factors, mixings, stacking_weights = np.empty_like(scores[0]), [], [], np.empty(0)
    for rows in buckets:
        bucket_scores, held_out = scores[:, rows], validation.held_out.select_rows(rows)
        deviations = np.maximum(
            [np.sqrt(learner.var(axis=1).mean()) for learner in bucket_scores], 1e-6
        )
        bucket_scores /= deviations[:, None, None]
        stacking_weights = _fit_stacking_weights(bucket_scores, held_out, prior).astype(np.float32)
        mixing, stacked[rows] = _select_mixing(
            np.tensordot(stacking_weights, bucket_scores, 1), held_out
        )
        factors.append(stacking_weights / deviations)
        mixings.append(mixing)
    exponents = _measure_margin_exponents(learners.values(), np.array(factors), scores, validation)
    short_terms = _select_short_terms(examples)
    rows = [np.r_[short_terms, -1]] * (len(buckets) - 1) + [slice(None)]
    weights = _sum_learner_weights(learners.values(), examples, np.array(factors), rows)
    for bucket, mixing in zip(weights, mixings, strict=True):
        if mixing is not None:
            bucket += bucket @ mixing[:-1]
            bucket[-1] += mixing[-1]
    fractions = (stacking_weights[:-1] / stacking_weights[:-1].sum()).tolist()
    used = {
        name: round(fraction, 2)
        for name, fraction in zip(learners, fractions, strict=True)
        if fraction > 0.005
    }
    return StackingResult(weights, short_terms, stacked, used, exponents)


def _measure_margin_exponents(
    learners: Iterable[Learner], factors: Array, scores: Array, validation: Validation
) -> Array:
    """Compare the stack of the first fold with that of the reduced fold, both without mixing."""
    fold, is_used = validation.build_reduced_fold(), np.r_[factors.any(axis=0)[:-1], True]
    reduced_scores = _score_fold(compress(learners, is_used), fold, len(factors) - 1)
    text_factors = factors[fold.length_buckets]
    return validation.compute_margin_exponents(
        np.einsum("tl,ltc->tc", text_factors, scores[:, : len(text_factors)]),
        np.einsum("tl,ltc->tc", text_factors[:, is_used], reduced_scores),
    )


def _sum_learner_weights(
    learners: Iterable[Learner], examples: Examples, factors: Array, rows: list[Array | slice]
) -> list[Array]:
    """Return, per bucket, its `rows` of the learners' weights, summed with its `factors`."""
    all_rows, classes = np.arange(examples.vectors.shape[1] + 1), examples.targets.shape[1]
    sums = [np.zeros((len(all_rows[bucket_rows]), classes), np.float32) for bucket_rows in rows]
    for learner, bucket_factors in zip(learners, factors.T[:-1], strict=True):
        if bucket_factors.any():
            weights = learner(examples)
            for total, factor, bucket_rows in zip(sums, bucket_factors, rows, strict=True):
                total += factor * weights[bucket_rows]
    for total, size_factor in zip(sums, factors[:, -1], strict=True):
        total[-1] += size_factor * _compute_log_sizes(examples)
    return sums


def _select_short_terms(examples: Examples) -> Array:
    """Return the terms with the highest document frequency in the articles and their excerpts,
    and the common words that a teacher added."""
    terms, texts = examples.vectors.shape[1], [examples.vectors, *examples.excerpts]
    frequencies = sum(count_document_frequencies(vectors.indices, terms) for vectors in texts)
    max_terms = max(MAX_SHORT_WEIGHTS // max(examples.targets.shape[1], LANES), terms // 4)
    return np.union1d(
        np.argsort(-frequencies, kind="stable")[:max_terms], np.flatnonzero(frequencies == 0)
    )


def _score_fold(learners: Iterable[Learner], fold: Fold, last_bucket: int) -> Array:
    """Return shape (learners + 1, held-out texts, classes). The extra learner is log class size."""
    texts = fold.held_out.copy()
    in_last_bucket = np.repeat(fold.length_buckets == last_bucket, np.diff(texts.indptr))
    texts.data *= in_last_bucket | np.isin(texts.indices, _select_short_terms(fold.examples))
    scores = [_apply_weights(learner(fold.examples), texts) for learner in learners]
    return np.stack([*scores, np.broadcast_to(_compute_log_sizes(fold.examples), scores[0].shape)])


def _apply_weights(weights: Array, inputs: Array) -> Array:
    return inputs @ weights[:-1] + weights[-1]


def _compute_log_sizes(examples: Examples) -> Array:
    logs = np.log(examples.weights @ examples.targets + 0.5).astype(np.float32)
    return logs - logs.mean()


def _fit_stacking_weights(scores: Array, held_out: HeldOut, prior: Array) -> Array:
    compute_score_loss = _build_loss(held_out)

    def compute_loss(stacking_weights: Array) -> tuple[float, Array]:
        value, gradient = compute_score_loss(np.tensordot(stacking_weights, scores, 1))
        return value, np.tensordot(scores, gradient, 2)

    drift = max(float(held_out.prior_offsets[held_out.targets].mean()), 0)
    l2 = L2 + DRIFT_L2 * len(held_out.targets) * drift**2
    bounds = [(0.01, None)] + [(0, None)] * (len(scores) - 2) + [(None, None)]
    return _minimise(compute_loss, prior, l2, bounds)


def _select_mixing(scores: Array, held_out: HeldOut) -> tuple[Array | None, Array]:
    """Fit a linear mixing of the class scores, if it lowers the cross-validated loss.

    The mixing must carry over from one validation fold to another. Within a period of a dated
    corpus it would also learn that period's drift, which the final model already has.

    Return the mixing matrix or None, and the out-of-fold scores.
    """
    if scores.shape[1] > MAX_MIXING_CLASSES or len(scores) < MIN_MIXING_ARTICLES:
        return None, scores
    compute_loss, folds = _build_loss(held_out), held_out.folds % 3
    if not np.ptp(folds):  # A large corpus has a single fold.
        folds = np.arange(len(scores)) % 3
    best_l2, best_scores = None, scores
    for l2 in MIXING_L2:
        mixed = scores.copy()
        for fold in np.unique(folds):
            mixing = _fit_mixing(scores[folds != fold], held_out.select_rows(folds != fold), l2)
            mixed[folds == fold] += _apply_weights(mixing, scores[folds == fold])
        if compute_loss(mixed)[0] > 0.995 * compute_loss(best_scores)[0]:
            break
        best_l2, best_scores = l2, mixed
    return (None if best_l2 is None else _fit_mixing(scores, held_out, best_l2)), best_scores


def _fit_mixing(scores: Array, held_out: HeldOut, l2: float) -> Array:
    """Return what each class's score adds to every class's score, with intercepts last."""
    class_count = scores.shape[1]
    centring = np.eye(class_count, dtype=np.float32) - np.float32(1 / class_count)
    centring /= max((scores @ centring).std(), 1e-6)
    inputs = np.c_[scores @ centring, np.ones(len(scores), np.float32)]
    compute_score_loss = _build_loss(held_out)

    def compute_loss(flat: Array) -> tuple[float, Array]:
        value, gradient = compute_score_loss(scores + inputs @ flat.reshape(-1, class_count))
        return value, (inputs.T @ gradient).ravel()

    solution = _minimise(
        compute_loss, np.zeros(class_count * class_count + class_count), l2
    ).reshape(-1, class_count)
    return np.r_[centring @ solution[:-1], solution[-1:]].astype(np.float32)


def _build_loss(held_out: HeldOut) -> Loss:
    """Return a function from scores to loss and gradient: each true class against all false.

    The scores are shifted by `prior_offsets`, so that nothing is fitted to a fold's label drift.
    """
    rows, classes = np.nonzero(held_out.targets)
    power = np.where(held_out.is_full_text[rows], CLASS_BALANCE, EXCERPT_CLASS_BALANCE)
    sizes = held_out.targets.sum(axis=0)[classes]
    weights = held_out.weights[rows] * (sizes / sizes.mean()) ** -power
    weights /= weights.mean()

    def compute_loss(scores: Array) -> tuple[float, Array]:
        odds = scores + held_out.prior_offsets
        odds -= odds.max(axis=1, keepdims=True)
        np.exp(np.maximum(odds, -50, out=odds), out=odds)
        true_odds = odds[rows, classes].astype(float)
        odds[rows, classes] = 0
        false_odds = odds.sum(axis=1)[rows]
        gains = weights * (true_odds / (true_odds + false_odds)) ** ROBUSTNESS
        coefficients = gains / (true_odds + false_odds)
        odds *= np.bincount(rows, coefficients, len(odds)).astype(np.float32)[:, None]
        odds[rows, classes] = -coefficients * false_odds
        return float(np.sum(weights - gains)) / ROBUSTNESS, odds

    return compute_loss


def _minimise(compute_loss: Loss, start: Array, l2: float, bounds: list | None = None) -> Array:
    def compute_regularised_loss(point: Array) -> tuple[float, Array]:
        (value, gradient), displacement = compute_loss(point.astype(np.float32)), point - start
        return float(value + l2 * displacement @ displacement / 2), gradient + l2 * displacement

    options = {"maxiter": 40, "ftol": 1e-5}
    return minimize(
        compute_regularised_loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    ).x
