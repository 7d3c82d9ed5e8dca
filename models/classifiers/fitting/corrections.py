"""Adjust a linear classifier so that it reproduces the editors' labels of reviewed articles.

A regularised model treats a correction as an outlier, so training on it does not guarantee its
label. Each violated margin is therefore a constraint, solved by diagonally relaxed orthogonal
projection (Censor et al., 2008). A term's step is inversely proportional to its document frequency,
so near-duplicates get the editor's label and unrelated articles keep theirs.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array, diags_array

from ...confidence import Calibrator, MultilabelCalibrator
from ...features.weighting import count_document_frequencies
from ...native.jit import Array, Matrix
from ..examples import Examples
from ..linear import Linear

MARGIN = 1.5
"""The log odds by which a reviewed label must lead the other classes, or clear its threshold."""
TOLERANCE = 0.5
"""A constraint is satisfied if its deficit is below these log odds."""
MAX_ITERATIONS = 30
"""Duplicates with conflicting labels cannot all be satisfied."""


def enforce_reviewed_labels[T: Linear](
    classifier: T, calibrator: Calibrator, examples: Examples
) -> T:
    """Return `classifier`, adjusted in every length bucket, since a revision may change length."""
    rows = np.flatnonzero(examples.is_reviewed)
    vectors, targets = examples.vectors[rows], examples.targets[rows].astype(bool).toarray()
    frequencies = count_document_frequencies(examples.vectors.indices, vectors.shape[1])
    step_sizes = (1 / np.maximum(frequencies, 1)).astype(np.float32)
    bucket_weights, short_terms = classifier.to_bucket_weights()
    for bucket, weights in enumerate(bucket_weights):
        terms = short_terms if bucket < len(bucket_weights) - 1 else slice(None)
        _project_weights(
            weights,
            vectors[:, terms],
            step_sizes[terms],
            lambda scores, bucket=bucket: _compute_deficits(scores, targets, calibrator, bucket),
        )
    return classifier.from_bucket_weights(bucket_weights, short_terms)


def _project_weights(
    weights: Array, vectors: Matrix, step_sizes: Array, compute_deficits: Callable[[Array], Array]
) -> None:
    """Change `weights` in place until no score of `vectors` has a deficit."""
    directions = vectors @ diags_array(step_sizes)
    norms = np.maximum((directions * vectors).sum(axis=1), 1e-9)
    scores = vectors @ weights[:-1] + weights[-1]
    for _ in range(MAX_ITERATIONS):
        deficits = compute_deficits(scores)
        if not len(rows := np.flatnonzero(deficits.any(axis=1))):
            break
        violated = directions[rows]
        overlaps = count_document_frequencies(violated.indices, len(step_sizes))
        steps = (violated.T @ csr_array(deficits[rows] / norms[rows, None])).tocoo()
        steps.data /= overlaps[steps.row]
        weights[steps.row, steps.col] += steps.data
        scores += (vectors @ steps).toarray()


def _compute_deficits(scores: Array, targets: Array, calibrator: Calibrator, bucket: int) -> Array:
    """Return the signed change of each score that would satisfy its constraint."""
    slope = calibrator.inverse_temperature[bucket]
    if isinstance(calibrator, MultilabelCalibrator):
        thresholds, trailing = calibrator.thresholds, calibrator.trailing[bucket]
        log_odds = slope * scores + trailing * (scores - scores.max(axis=1, keepdims=True))
        log_odds += calibrator.offsets.reshape(-1, len(thresholds))[bucket]
        log_odds -= np.log(thresholds / (1 - thresholds))
        signs = np.where(targets, 1, -1)
        deficits = MARGIN - signs * log_odds
        return np.where(deficits > TOLERANCE, signs * deficits / (slope + trailing), 0)
    true_scores = np.where(targets, scores, -np.inf)
    runner_up_scores = scores.max(axis=1, where=~targets, initial=-np.inf)
    deficits = MARGIN - slope * (true_scores.max(axis=1) - runner_up_scores)
    changes = np.zeros_like(scores)
    changes[np.arange(len(scores)), true_scores.argmax(axis=1)] = np.where(
        deficits > TOLERANCE, deficits / slope, 0
    )
    return changes
