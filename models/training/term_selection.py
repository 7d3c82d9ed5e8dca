"""Feature selection by document frequency, information gain or chi-square.

The measures follow Yang and Pedersen (1997), and use term presence rather than term counts.
"""

import numpy as np
from scipy.sparse import csr_array

from ..classifiers.base import load_classifier_types
from ..features.terms import PAIRS, WORDS, get_kinds
from ..native.jit import Array, Matrix
from ..native.simd import LANES
from ..settings import TrainingSettings

MAX_TERMS = 400_000
MAX_WEIGHTS = 64_000_000
"""The limit on terms times classes, 128 MB in the worker. `max_terms` overrides it."""


def select_terms(
    keys: Array,
    frequencies: Array,
    counts: Matrix,
    targets: Matrix,
    settings: TrainingSettings,
    common_terms: Array,
) -> Array:
    """Return the indices of the selected terms, sorted by kind and then descending frequency.

    Those of `common_terms` that no article has are added up to the limit on terms.
    """
    kinds = get_kinds(keys)
    terms = np.flatnonzero(frequencies >= np.where(kinds == PAIRS, 2, 1))
    max_terms = MAX_TERMS
    if load_classifier_types()[settings.method].is_dense:
        max_terms = min(max_terms, MAX_WEIGHTS // max(targets.shape[1], LANES))
    max_terms = settings.max_terms or max_terms
    if len(terms) > max_terms:
        scores = frequencies
        if settings.select != "df":
            measure = compute_information_gain if settings.select == "ig" else compute_chi_square
            scores = measure(compute_class_frequencies(counts, targets), frequencies, targets)
        # Break ties in favour of words, then by hash, which is independent of corpus order.
        terms = terms[np.lexsort((keys[terms], kinds[terms] != WORDS, -scores[terms]))[:max_terms]]
    terms = np.r_[terms, common_terms[frequencies[common_terms] == 0]][:max_terms]
    return terms[np.lexsort((-frequencies[terms], kinds[terms]))]


def compute_class_frequencies(counts: Matrix, targets: Matrix) -> Matrix:
    """Return document frequencies of shape (terms, classes)."""
    present = csr_array((np.ones_like(counts.data), counts.indices, counts.indptr), counts.shape)
    return csr_array((targets.T.tocsr() @ present).T)


def compute_information_gain(
    class_frequencies: Matrix, frequencies: Array, targets: Matrix
) -> Array:
    """Return H(class) - H(class | term presence) for each term."""
    class_sizes = targets.sum(axis=0).astype(float)
    total, term_totals = class_sizes.sum(), class_frequencies.sum(axis=1, dtype=float)
    joint_counts = class_frequencies.data.astype(float)
    cell_class_sizes = class_sizes[class_frequencies.indices]
    cells = (
        _compute_x_log_x(joint_counts)
        + _compute_x_log_x(cell_class_sizes - joint_counts)
        - _compute_x_log_x(cell_class_sizes)
    )
    by_term = csr_array(
        (cells, class_frequencies.indices, class_frequencies.indptr), class_frequencies.shape
    ).sum(axis=1)
    return (
        by_term
        - _compute_x_log_x(term_totals)
        - _compute_x_log_x(total - term_totals)
        + _compute_x_log_x(total)
    ) / total


def compute_chi_square(class_frequencies: Matrix, frequencies: Array, targets: Matrix) -> Array:
    """Return each term's maximum chi-square over the classes in which it occurs."""
    total = targets.shape[0]
    cell_class_sizes = targets.sum(axis=0)[class_frequencies.indices].astype(float)
    term_totals = np.repeat(frequencies, np.diff(class_frequencies.indptr)).astype(float)
    denominator = np.maximum(
        term_totals * (total - term_totals) * cell_class_sizes * (total - cell_class_sizes), 1
    )
    cells = (
        total
        * (total * class_frequencies.data.astype(float) - term_totals * cell_class_sizes) ** 2
        / denominator
    )
    return (
        csr_array(
            (cells, class_frequencies.indices, class_frequencies.indptr), class_frequencies.shape
        )
        .max(axis=1)
        .toarray()
    )


def _compute_x_log_x(x: Array) -> Array:
    return x * np.log(np.maximum(x, 1))
