"""Base learners on the teacher's embeddings, folded into one row of weights per term."""

import numpy as np
from scipy.sparse import csr_array, hstack

from ...native.jit import Array
from ..examples import Examples
from .solver import solve

JOINT_COST, JOINT_BALANCE = 0.3, 0.35
JOINT_NORM = np.float32(0.7)
"""The RMS norm of the embeddings in the joint SVM, where a term vector has the norm 1."""
SHRINKAGE = 0.85
"""The weight of the identity matrix in the discriminant's within-class covariance."""
PRIOR_ARTICLES, NAME_NORM = 3.0, 0.5
"""A class's mean includes its name's embedding, at `NAME_NORM`, as this many articles."""


class _EmbeddingSpace:
    """The embeddings of `examples`, at unit RMS norm and without their mean direction.

    The mean direction encodes the language and the length of a text, not its subject.
    """

    def __init__(self, examples: Examples) -> None:
        assert examples.embeddings
        self._selector, self._table, names = examples.embeddings
        raw = (examples.vectors @ self._selector) @ self._table
        direction = raw.mean(axis=0) / max(np.linalg.norm(raw.mean(axis=0)), 1e-9)
        self._projection = np.eye(len(direction), dtype=np.float32) - np.outer(direction, direction)
        self.articles = raw @ self._projection
        rms_norm = np.float32(np.linalg.norm(self.articles) / np.sqrt(len(raw)) or 1)
        self.articles /= rms_norm
        self._projection /= rms_norm
        names = names @ self._projection
        self.class_names = names / np.maximum(np.linalg.norm(names, axis=1, keepdims=True), 1e-9)

    def fold_weights(self, weights: Array) -> Array:
        """Convert weights per dimension to weights per term. Both have the intercepts last."""
        weights = weights.astype(np.float32)
        by_term = self._selector @ (self._table @ (self._projection @ weights[:-1]))
        return np.vstack([by_term, weights[-1]])


def fit_joint_svm(examples: Examples, cost: float) -> Array:
    """Fit one SVM to the concatenation of each article's term vector and embedding."""
    space = _EmbeddingSpace(examples)
    inputs = hstack([examples.vectors, csr_array(JOINT_NORM * space.articles)], "csr")
    costs = JOINT_COST * cost * examples.weights
    by_term, by_dimension = np.split(
        solve(inputs, examples.targets, costs, JOINT_BALANCE), [examples.vectors.shape[1]]
    )
    by_dimension[:-1] *= JOINT_NORM
    weights = space.fold_weights(by_dimension)
    weights[:-1] += by_term
    return weights


def fit_discriminant(examples: Examples) -> Array:
    """Fit a shrunken linear discriminant with equal priors, which suits small classes."""
    space, targets = _EmbeddingSpace(examples), examples.targets * examples.weights[:, None]
    sizes, sums = targets.sum(axis=0)[:, None], targets.T @ space.articles
    means = (sums + PRIOR_ARTICLES * NAME_NORM * space.class_names) / (sizes + PRIOR_ARTICLES)
    scatter = (space.articles.T * targets.sum(axis=1)) @ space.articles
    covariance = (scatter - sums.T @ (sums / np.maximum(sizes, 1e-9))) / sizes.sum()
    identity = np.eye(len(covariance)) / len(covariance)
    weights = np.linalg.solve((1 - SHRINKAGE) * covariance + SHRINKAGE * identity, means.T)
    return space.fold_weights(np.vstack([weights, -(weights * means.T).sum(axis=0) / 2]))


def fit_class_names(examples: Examples) -> Array:
    """Score each class by the dot product of the text's embedding with its name's."""
    space = _EmbeddingSpace(examples)
    return space.fold_weights(np.pad(space.class_names.T, [(0, 1), (0, 0)]))
