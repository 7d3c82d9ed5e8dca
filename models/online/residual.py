"""Applies a linear residual to a frozen model's probabilities: logits = log p + xW + b.

x is the start of an article's feature vector, scaled to unit length. Term `t` uses row
`t % len(W)`, which bounds the size of W for any vocabulary.
"""

import numpy as np

from ..native.jit import Array, jit, jit_internal, prefetch
from ..native.simd import (
    LANES,
    allocate_aligned_rows,
    load_row,
    make_zero_lanes,
    multiply_add,
    store_row,
)

MAX_TERMS = 128
"""Only an article's first terms are used, which bounds the cost of a long article."""
MAX_WEIGHTS = 1 << 23
WEIGHT_UNIT = 1 / 16
"""The served weights are 8-bit multiples of this."""
_MIN_PROBABILITY = np.float32(1e-4)
"""The frozen probability is raised to this, so that the residual can reach every class."""
_MAX_LOGIT = np.float32(30)


def count_blocks(class_count: int) -> int:
    return -(-class_count // LANES)


def compute_row_count(term_count: int, class_count: int) -> int:
    """Return the number of rows of W: a power of two, so that the modulo is a bit mask."""
    max_rows = max(MAX_WEIGHTS // (count_blocks(class_count) * LANES), 1)
    return 1 << min((term_count - 1).bit_length(), max_rows.bit_length() - 1)


@jit
def expand_weights(indices: Array, weights: Array, row_count: int) -> Array:
    """Return W in blocks of `LANES` classes, with `weights` in the rows `indices`."""
    blocks = -(-weights.shape[1] // LANES)
    lanes = allocate_aligned_rows(row_count * blocks, np.int8)
    table = lanes.reshape(row_count, blocks * LANES)
    for source, target in enumerate(indices):
        for label in range(weights.shape[1]):
            table[target, label] = weights[source, label]
    return lanes


@jit
def apply_residual(
    rows: Array,
    terms: Array,
    values: Array,
    probabilities: Array,
    lanes: Array,
    intercepts: Array,
    confidence_shift: float,
    is_multi_label: bool,
) -> None:
    """Update `probabilities` in place. `intercepts` is padded to whole blocks."""
    sums = allocate_aligned_rows(len(intercepts) // LANES, np.float32)
    odds_factor = np.float32(np.exp(confidence_shift))
    tables = lanes, intercepts, sums, sums.reshape(-1)
    _apply_to_rows(rows, terms, values, probabilities, tables, odds_factor, is_multi_label)


@jit_internal
def _apply_to_rows(
    rows: Array,
    terms: Array,
    values: Array,
    probabilities: Array,
    tables: tuple[Array, Array, Array, Array],
    odds_factor: np.float32,
    is_multi_label: bool,
) -> None:
    lanes, intercepts, sums, logits = tables  # `logits` is a flat view of `sums`.
    for article in range(len(probabilities)):
        start = rows[article]
        end = min(rows[article + 1], start + MAX_TERMS)
        # The next article's rows load into the cache while this one's are summed.
        ahead = min(rows[article + 1] - start, len(terms) - end)
        _sum_hashed_rows(sums, lanes, terms[start:end], values[start:end], terms[start + ahead :])
        scale = np.float32(WEIGHT_UNIT) * compute_inverse_norm(values[start:end])
        for label in range(len(logits)):
            logits[label] = logits[label] * scale + intercepts[label]
        row = probabilities[article]
        total = combine_probabilities(row, logits, is_multi_label)
        if not is_multi_label:
            _shift_confidence(row, odds_factor, min(total, np.float32(1)))


@jit_internal
def _sum_hashed_rows(
    sums: Array, lanes: Array, terms: Array, values: Array, next_terms: Array
) -> None:
    """`next_terms`, whose rows are prefetched, must be at least as long as `terms`."""
    blocks = np.uint64(len(sums))
    mask = np.uint64(len(lanes)) // blocks - np.uint64(1)
    for block in range(blocks):
        total = make_zero_lanes()
        for index in range(np.uint64(len(terms))):
            prefetch(lanes, (next_terms[index] & mask) * blocks + block)
            row = load_row(lanes, (terms[index] & mask) * blocks + block)
            total = multiply_add(total, row, values[index])
        store_row(sums, block, total)


@jit_internal
def compute_inverse_norm(values: Array) -> np.float32:
    squared_norm = np.float32(1e-12)
    for index in range(len(values)):
        squared_norm += values[index] * values[index]
    return np.float32(1) / np.sqrt(squared_norm)


@jit_internal
def combine_probabilities(row: Array, logits: Array, is_multi_label: bool) -> np.float32:
    """Multiply the odds in `row` by exp(`logits`), and return the original sum of `row`.

    `logits` is overwritten. A row of zeros, for a text with no known word, is unchanged.
    """
    one, frozen_total, total = np.float32(1), np.float32(0), np.float32(0)
    for label in range(len(row)):
        frozen_total += row[label]
    if not frozen_total:
        return frozen_total
    for label in range(len(logits)):
        logits[label] = _approximate_exp(logits[label])
    if is_multi_label:
        for label in range(len(row)):
            probability = min(max(row[label], _MIN_PROBABILITY), one - _MIN_PROBABILITY)
            odds = probability * logits[label]
            row[label] = odds / (odds + (one - probability))
        return frozen_total
    for label in range(len(row)):
        row[label] = max(row[label], _MIN_PROBABILITY * frozen_total) * logits[label]
        total += row[label]
    scale = one / total
    for label in range(len(row)):
        row[label] *= scale
    return frozen_total


@jit_internal
def _approximate_exp(logit: np.float32) -> np.float32:
    """Return exp(logit / 32) ** 32 from a cubic, which vectorises. Within 1% for |logit| < 9."""
    one = np.float32(1)
    x = min(max(logit, -_MAX_LOGIT), _MAX_LOGIT) * np.float32(1 / 32)
    power = one + x * (one + x * (np.float32(1 / 2) + x * np.float32(1 / 6)))
    for _ in range(5):
        power *= power
    return power


@jit_internal
def _shift_confidence(row: Array, odds_factor: np.float32, total: np.float32) -> None:
    """Multiply the top class's odds by `odds_factor`, and scale the sum of `row` to `total`.

    The ranking is preserved: if the top probability falls, the others fall in proportion.
    """
    one, bits, top_bits = np.float32(1), row.view(np.int32), np.int32(0)
    # Non-negative floats are ordered like their bits, and an integer maximum vectorises.
    for label in range(len(row)):
        top_bits = max(top_bits, bits[label])
    top = np.int32(top_bits).view(np.float32)
    top_scale = total * odds_factor / (one - top + top * odds_factor)
    scale = top_scale / max(odds_factor, one)
    for label in range(len(row)):
        row[label] *= top_scale if row[label] == top else scale


@jit
def add_contributions(
    rows: Array,
    terms: Array,
    values: Array,
    classes: Array,
    scales: Array,
    weights: Array,
    contributions: Array,
) -> None:
    """Add each term's contribution to the logit of its article's class, times its `scales`."""
    for article, label in enumerate(classes):
        start = rows[article]
        end = min(rows[article + 1], start + MAX_TERMS)
        scale = scales[article] * WEIGHT_UNIT * compute_inverse_norm(values[start:end])
        for index in range(start, end):
            weight = weights[terms[index] & (len(weights) - 1), label]
            contributions[index] += scale * values[index] * weight
