"""SVMs, one per class against the rest, by dual coordinate descent (Hsieh et al., 2008).

Each minimises `|w|²/2 + Σ cost · max(0, 1 - y·(w·x + b))²`, as scikit-learn's LinearSVC does.
LinearSVC reads the corpus once per class and epoch. Here one pass updates `LANES` classes, which
makes cross-validation affordable.
"""

from collections.abc import Callable

import numpy as np

from ...native.jit import Array, Matrix, jit, jit_internal, prefetch
from ...native.simd import (
    LANES,
    add_to_row,
    allocate_aligned_rows,
    load_row,
    multiply_add,
    store_row,
)
from ..examples import convert_to_vectors
from ..inverted_index import DenseTables, InvertedIndex, PostingArrays, Postings, compute_cosines
from ..rbf import convert_to_similarities

MAX_EPOCHS = 100
TOLERANCE = 0.02
"""Descent stops when an epoch changes the duals by less than this fraction of their sum."""


def solve(vectors: Matrix, targets: Matrix, cost: float | Array, balance: float = 1.0) -> Array:
    """Return weights of shape (terms + 1, classes), with the intercepts in the last row.

    `cost` is a scalar, or one value per article. For a class's positive examples it is multiplied
    by `(mean class size / class size) ** balance`. A `balance` of 1 is scikit-learn's "balanced".
    """
    rows = convert_to_vectors(vectors)
    return _solve_in_blocks(
        lambda costs, weights: _run_descent(*rows, costs, weights),
        vectors.shape[1],
        targets,
        cost,
        balance,
    )


def solve_rbf(vectors: Matrix, targets: Matrix, cost: float | Array, gamma: float) -> Array:
    """Like `solve`, with the RBF kernel: return shape (articles + 1, classes)."""
    rows, supports = convert_to_vectors(vectors), InvertedIndex(Postings.from_matrix(vectors.T))
    return _solve_in_blocks(
        lambda costs, weights: _run_rbf_descent(
            *rows, *supports.cosine_arguments[:2], gamma, costs, weights
        ),
        targets.shape[0],
        targets,
        cost,
        1.0,
    )


def _solve_in_blocks(
    run_descent: Callable[[Array, Array], None],
    row_count: int,
    targets: Matrix,
    cost: float | Array,
    balance: float,
) -> Array:
    sizes, by_class = targets.sum(axis=0), targets.tocsc()
    positive_costs = (sizes.mean() / np.maximum(sizes, 1)) ** balance
    weights = np.empty((row_count + 1, len(sizes)), np.float32)
    for first in range(0, len(sizes), LANES):
        block = slice(first, first + LANES)
        width = len(sizes[block])
        costs = np.zeros((targets.shape[0], LANES), np.float32)  # Signed; zero in unused lanes.
        costs[:, :width] = np.where(by_class[:, block].toarray(), positive_costs[block], -1)
        costs *= np.reshape(cost, (-1, 1))
        block_weights = allocate_aligned_rows(row_count + 1, np.float32)
        run_descent(costs, block_weights)
        weights[:, block] = block_weights[:, :width]
    return weights


@jit
def _run_descent(rows: Array, terms: Array, values: Array, costs: Array, weights: Array) -> None:
    duals = np.zeros_like(costs)
    margins, steps = allocate_aligned_rows(1, np.float32), allocate_aligned_rows(1, np.float32)
    order, intercept = np.arange(len(costs)), len(weights) - 1
    np.random.seed(0)
    for _ in range(MAX_EPOCHS):
        np.random.shuffle(order)
        total_change = 0.0
        for article in order:
            start, end = np.uint64(rows[article]), np.uint64(rows[article + 1])
            total, squared_norm = load_row(weights, intercept), np.float32(1)
            for index in range(start, end):
                prefetch(weights, terms[min(index + np.uint64(16), end - np.uint64(1))])
                total = multiply_add(total, load_row(weights, terms[index]), values[index])
                squared_norm += values[index] * values[index]
            store_row(margins, 0, total)
            change = _update_duals(
                margins[0], squared_norm, costs[article], duals[article], steps[0]
            )
            if change:
                total_change += change
                step = load_row(steps, 0)
                add_to_row(weights, intercept, step, 1.0)
                for index in range(start, end):
                    add_to_row(weights, terms[index], step, values[index])
        if total_change <= TOLERANCE * duals.sum():
            break


@jit
def _run_rbf_descent(
    rows: Array,
    terms: Array,
    values: Array,
    postings: PostingArrays,
    tables: DenseTables,
    gamma: float,
    costs: Array,
    weights: Array,
) -> None:
    """Cache every article's margins, so that a kernel row is computed only if its dual changes."""
    duals, margins = np.zeros_like(costs), allocate_aligned_rows(len(costs), np.float32)
    steps = allocate_aligned_rows(1, np.float32)
    order, squared_norm = np.arange(len(costs)), np.float32(2 - np.exp(-2 * gamma))
    np.random.seed(0)
    for _ in range(MAX_EPOCHS):
        np.random.shuffle(order)
        total_change = 0.0
        for article in order:
            change = _update_duals(
                margins[article], squared_norm, costs[article], duals[article], steps[0]
            )
            if change:
                total_change += change
                row_range = rows[article : article + 2]
                similarities = compute_cosines(
                    row_range, terms, values, postings, tables, len(costs)
                )[0, : len(costs)]
                convert_to_similarities(similarities, gamma)
                step = load_row(steps, 0)
                for other, similarity in enumerate(similarities):
                    add_to_row(margins, other, step, similarity + np.float32(1))
                add_to_row(weights, article, step, 1.0)
                add_to_row(weights, len(costs), step, 1.0)
        if total_change <= TOLERANCE * duals.sum():
            break


@jit_internal
def _update_duals(
    margins: Array, squared_norm: np.float32, costs: Array, duals: Array, steps: Array
) -> np.float32:
    """Set one article's dual for each class to its optimum. Return the total absolute change."""
    total_change = np.float32(0)
    for lane, cost in enumerate(costs):
        sign = np.float32(cost > 0) - np.float32(cost < 0)
        slack = np.float32(0.5) / max(abs(cost), np.float32(1e-30))
        gradient = sign * margins[lane] - abs(sign) + slack * duals[lane]
        step = max(-gradient / (squared_norm + slack), -duals[lane])
        duals[lane] += step
        steps[lane] = sign * step
        total_change += abs(step)
    return total_change
