"""Learns the reranker and the decision rule from the candidates of held-out articles."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

from ..native.jit import Array
from ..native.simd import LANES
from .candidates import compute_probabilities
from .model import DecisionRule, pad_candidates
from .reranker import Reranker

MIN_EXAMPLES = 100
"""A reranker needs this many correct candidates, and as many wrong ones."""
THRESHOLDS = np.arange(0.1, 0.501, 0.02)
"""For calibrated probabilities the best threshold is half of the F1, so at most 0.5."""
_SCORED_FRACTION = 4
_BATCH_SIZE = 512
_SCHEDULE = (0.02, 300), (0.01, 1200), (0.002, 600), (0.001, 600)
"""The learning rate and the number of updates of each phase. The last one sees all articles."""
_EASY_PROBABILITY = 0.05
"""A wrong candidate below this is sampled in proportion to its probability, and weighted up."""


class HeldOutCandidates(NamedTuple):
    offsets: Array
    values: Array
    is_correct: Array
    true_counts: Array
    """Each article's number of true tags, including those that are no candidate."""


class Calibration(NamedTuple):
    reranker: Reranker | None
    decision_rule: DecisionRule
    micro_f1: float
    accuracy: float
    article_count: int


def calibrate(held_out: HeldOutCandidates, top_ratio: float) -> Calibration:
    """`top_ratio` is `min_top_probability` as a fraction of the threshold.

    The reported scores are those of every fourth article, which the reranker has not yet seen.
    """
    is_scored = np.arange(len(held_out.true_counts)) % _SCORED_FRACTION == 0
    is_unseen = np.repeat(is_scored, np.diff(held_out.offsets))
    values, is_correct = held_out.values, held_out.is_correct
    trainer = reranker = None
    if np.bincount(is_correct[~is_unseen], minlength=2).min() >= MIN_EXAMPLES:
        trainer = _Trainer(values, is_correct)
        for phase in _SCHEDULE[:-1]:
            reranker = trainer.fit(~is_unseen, *phase)
    rule, results = _choose_rule(held_out, reranker, top_ratio)
    micro_f1, accuracy = _compute_f1(results[is_scored]), _is_exact(results[is_scored]).mean()
    if trainer:
        reranker = trainer.fit(np.ones_like(is_unseen), *_SCHEDULE[-1])
        rule, _ = _choose_rule(held_out, reranker, top_ratio)
    return Calibration(reranker, rule, micro_f1, float(accuracy), int(is_scored.sum()))


class _Trainer:
    def __init__(self, values: Array, is_correct: Array) -> None:
        self._values, self._is_correct = values, is_correct
        self._sampling_rates, self._random = np.ones(len(values)), np.random.default_rng(0)
        self._bounds = np.column_stack([values.min(axis=0), values.max(axis=0)])
        self._means = values.mean(axis=0, dtype=float).astype(np.float32)
        # A feature that is constant here must not be amplified in serving.
        self._scales = 1 / np.maximum(values.std(axis=0), np.float32(0.1))
        self._network: Any = MLPClassifier(
            (LANES, LANES), alpha=0.1, tol=0, random_state=0, warm_start=True
        )

    def fit(self, is_included: Array, rate: float, steps: int) -> Reranker:
        """Continue training for about `steps` updates."""
        rows = np.flatnonzero(
            is_included & (self._random.random(len(is_included)) < self._sampling_rates)
        )
        inputs = self._values[rows] - self._means
        inputs *= self._scales
        batch_size, network = min(_BATCH_SIZE, len(inputs)), self._network
        epochs = int(np.clip(round(steps * batch_size / len(inputs)), 1, 20))
        network.set_params(batch_size=batch_size, learning_rate_init=rate, max_iter=epochs)
        with (
            threadpool_limits(1),
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ):
            network.fit(
                inputs, self._is_correct[rows], 1 / self._sampling_rates[rows].astype(np.float32)
            )
        first, second, output = map(
            np.vstack, zip(network.coefs_, network.intercepts_, strict=True)
        )
        first[:-1] *= self._scales[:, None]
        first[-1] -= self._means @ first[:-1]
        reranker = Reranker(self._bounds, first, second, output.ravel())
        probabilities = np.maximum(reranker.compute_probabilities(self._values), self._is_correct)
        self._sampling_rates = np.clip(probabilities / _EASY_PROBABILITY, 0.1, 1)
        return reranker


def _choose_rule(
    held_out: HeldOutCandidates, reranker: Reranker | None, top_ratio: float
) -> tuple[DecisionRule, Array]:
    """Return the rule with the best micro-F1, and (correct, assigned, true) counts per article."""
    is_correct, probabilities = pad_candidates(
        held_out.offsets,
        held_out.is_correct.astype(np.uint32),
        compute_probabilities(held_out.values, reranker),
        np.ones(2, bool),
    )

    def count_results(rule: DecisionRule) -> Array:
        assigned = rule.assign_labels(probabilities, 0.0)[0] & (
            probabilities > rule.min_top_probability
        )
        return np.column_stack(
            [(assigned * is_correct).sum(1), assigned.sum(1), held_out.true_counts]
        )

    rules = [
        DecisionRule(threshold, top_ratio * threshold) for threshold in THRESHOLDS.round(2).tolist()
    ]
    scores = np.array([_compute_f1(count_results(rule)) for rule in rules])
    ties = np.flatnonzero(scores == scores.max())
    results = count_results(rule := rules[ties[len(ties) // 2]])
    if np.bincount(is_exact := _is_exact(results), minlength=2).min() >= 5:
        log_odds = logit(rule.assign_labels(probabilities, 0.0)[1].clip(1e-4, 1 - 1e-4))
        platt: Any = LogisticRegression().fit(log_odds[:, None], is_exact)
        rule.slope, rule.shift = float(platt.coef_[0, 0]), float(platt.intercept_[0])
    return rule, results


def _compute_f1(results: Array) -> float:
    correct, assigned, true = results.sum(axis=0)
    return float(2 * correct / (assigned + true))


def _is_exact(results: Array) -> Array:
    return (results[:, 0] == results[:, 1]) & (results[:, 0] == results[:, 2])
