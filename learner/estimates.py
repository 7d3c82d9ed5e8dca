"""Estimates from partial feedback: editors correct only some mistakes, and confirm few labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..models.native.jit import Array
from .stories import Feedback, Labels

REVIEW_RATE_RADIUS = 150
"""A story's review rate is estimated from this many stories before it, and as many after it."""
_MAX_MISTAKE_ODDS = 4


class Gain(NamedTuple):
    """A difference between two predictors, in correctly labelled stories."""

    value: float
    variance: float


def estimate_review_rates(feedbacks: Sequence[Feedback]) -> Array:
    """Return the fraction of mistakes that editors corrected around each of `feedbacks`.

    It is the corrections divided by the expected mistakes, the sum of 1 - confidence. Corrections
    from a review queue say nothing about the stories that nobody opened, so they are subtracted:
    a queue yields (1 - confidence) / confidence corrections for each confirmation.
    """
    confidences = np.array([feedback.confidence for feedback in feedbacks])
    is_reviewed = np.array([feedback.decision is not None for feedback in feedbacks], bool)
    is_corrected = np.array([feedback.is_mistake for feedback in feedbacks], bool)
    odds = np.minimum((1 - confidences) / np.maximum(confidences, 1e-3), _MAX_MISTAKE_ODDS)
    corrections = _sum_neighbours(np.where(is_corrected, 1, -odds * is_reviewed))
    return np.clip(corrections / np.maximum(_sum_neighbours(1 - confidences), 1), 0, 1)


def _sum_neighbours(values: Array) -> Array:
    sums, indices = np.r_[0, np.cumsum(values)], np.arange(len(values))
    ends = np.minimum(indices + REVIEW_RATE_RADIUS + 1, len(values))
    return (sums[ends] - sums[np.maximum(indices - REVIEW_RATE_RADIUS, 0)]).round(6)


def score_labels(predicted: Labels, correct: Labels, is_multi_label: bool) -> float:
    """Return 0 or 1, or for a multi-label model the Jaccard similarity of the two sets."""
    if predicted == correct:
        return 1.0
    shared_count = len({*predicted} & {*correct})
    return shared_count / len({*predicted, *correct}) if is_multi_label else min(shared_count, 1)


def compare_predictions(
    feedbacks: Sequence[Feedback],
    new: Sequence[Labels],
    old: Sequence[Labels],
    is_multi_label: bool,
) -> Gain:
    """Return the gain of `new` over `old`: exact on fair stories, and estimated on the others."""
    differences, unfair_new, unfair_old = [], [], []
    for feedback, new_labels, old_labels in zip(feedbacks, new, old, strict=True):
        if {*new_labels} == {*old_labels}:
            continue
        if feedback.is_fair:
            correct = feedback.labels or ()
            differences.append(
                score_labels(new_labels, correct, is_multi_label)
                - score_labels(old_labels, correct, is_multi_label)
            )
        elif feedback.served:
            unfair_new.append((feedback, new_labels))
            unfair_old.append((feedback, old_labels))
    new_gain, old_gain = (_estimate_gain(p, is_multi_label) for p in (unfair_new, unfair_old))
    return Gain(
        sum(differences) + new_gain.value - old_gain.value,
        sum(value**2 for value in differences) + new_gain.variance + old_gain.variance,
    )


def _estimate_gain(pairs: Sequence[tuple[Feedback, Labels]], is_multi_label: bool) -> Gain:
    """Return the gain of other labels over the served ones.

    The confidences give the number of served mistakes. The corrections are a sample of those
    mistakes, and show how often the other labels fix one.
    """
    pairs = [(feedback, labels) for feedback, labels in pairs if {*labels} != {*feedback.served}]
    if not pairs:
        return Gain(0, 0)
    improvements = [
        score_labels(labels, feedback.labels or (), is_multi_label)
        - score_labels(feedback.served, feedback.labels or (), is_multi_label)
        for feedback, labels in pairs
        if feedback.is_mistake
    ]
    loss = 1 - sum(score_labels(p, f.served, is_multi_label) for f, p in pairs) / len(pairs)
    mistake_count = estimate_mistake_count([feedback for feedback, _ in pairs])
    sample_size = len(improvements) + 1
    improvement = (sum(improvements) + loss / 2) / sample_size
    return Gain(
        mistake_count * improvement - (len(pairs) - mistake_count) * loss,
        (mistake_count**2 / sample_size + len(pairs)) * loss**2 / 4,
    )


def estimate_mistake_count(feedbacks: Sequence[Feedback]) -> float:
    expected_count = sum(1 - feedback.confidence for feedback in feedbacks)
    return max(expected_count, sum(feedback.is_mistake for feedback in feedbacks))
