"""The linear scorer of centroids and of flat or stacked SVMs: one row of weights per term."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ..features.texts import CHUNK_CHARACTERS
from ..features.weighting import Vectors
from ..native.jit import PREFETCH_DISTANCE, Array, get_ahead, jit, jit_internal, prefetch
from ..native.simd import (
    LANES,
    allocate_aligned_rows,
    load_row,
    make_zero_lanes,
    multiply_add,
    store_row,
)
from ..storage.parts import Part
from .base import Classifier

_MAX_CLASSES_FOR_LARGE_CHUNKS = 500
"""A larger chunk reuses more cached rows of each table, but holds more scores."""


class _Tables(NamedTuple):
    """The arguments of the kernels. `units` and `intercepts` are per bucket, the longest last."""

    lanes: Array
    short_lanes: Array
    short_rows: Array
    """Each term's row within a shorter bucket."""
    units: Array
    intercepts: Array


@dataclass(eq=False)
class ShortWeights(Part, tag="ShortWeights"):
    """Weights for the shorter length buckets. To save memory, they cover only frequent terms."""

    terms: Array
    weights: Array
    """Per bucket, one row for each of `terms`, and one row of zeros for all other terms."""
    units: Array
    intercepts: Array

    @classmethod
    def from_weights(cls, terms: Array, buckets: list[Array]) -> ShortWeights:
        """Each array in `buckets` has one row for each of `terms`, and a last row of intercepts."""
        rows, units = zip(*(_quantise(weights[:-1]) for weights in buckets), strict=True)
        weights = np.concatenate([np.pad(bucket, [(0, 1), (0, 0)]) for bucket in rows])
        intercepts = np.stack([bucket[-1] for bucket in buckets])
        return cls(terms.astype(np.uint32), weights, np.array(units, np.float32), intercepts)

    def __post_init__(self) -> None:
        self.validate_array("terms", np.uint32, None)
        self.validate_array("intercepts", np.float32, None, None)
        bucket_count, class_count = self.intercepts.shape
        self.validate_field("intercepts", bucket_count, "not be empty")
        self.validate_array("units", np.float32, bucket_count)
        self.validate_array("weights", np.int16, bucket_count * (len(self.terms) + 1), class_count)
        self.lanes, self.weights = _pad_to_lanes(self.weights)

    def prepend_to(self, long: _Tables, term_count: int) -> _Tables:
        """Return the tables of these buckets, followed by the longest bucket's from `long`."""
        max_term = self.terms.max(initial=0)
        self.validate_field("terms", max_term < term_count, f"be below {term_count}", max_term)
        self.validate_array("weights", np.int16, None, long.intercepts.shape[1])
        rows = np.full(term_count, len(self.terms), np.uint32)
        rows[self.terms] = np.arange(len(self.terms))
        units, intercepts = np.r_[self.units, long.units], np.r_[self.intercepts, long.intercepts]
        return _Tables(long.lanes, self.lanes, rows, units, intercepts)


@dataclass(eq=False)
class Linear(Classifier, tag="Linear"):
    weights: Array
    """Shape (terms, classes), as 16-bit multiples of `unit`."""
    unit: float
    intercepts: Array
    short: ShortWeights | None = None

    is_dense = True

    @classmethod
    def from_weights(cls, weights: Array, short: ShortWeights | None = None) -> Self:
        """Quantise `weights`, which has one row per term and a last row of intercepts."""
        return cls(*_quantise(weights[:-1]), weights[-1].copy(), short)

    @classmethod
    def from_bucket_weights(cls, weights: list[Array], short_terms: Array) -> Self:
        """`weights` has one array per bucket. All except the last cover only `short_terms`."""
        *shorter, longest = weights
        return cls.from_weights(
            longest, ShortWeights.from_weights(short_terms, shorter) if shorter else None
        )

    def to_bucket_weights(self) -> tuple[list[Array], Array]:
        """Return the arguments of `from_bucket_weights`, as new arrays."""
        longest = np.vstack([self.weights * np.float32(self.unit), self.intercepts])
        if not (short := self.short):
            return [longest], np.empty(0, np.uint32)
        buckets = np.split(short.weights, len(short.units))
        shorter = [
            np.vstack([weights[:-1] * unit, intercepts])
            for weights, unit, intercepts in zip(
                buckets, short.units, short.intercepts, strict=True
            )
        ]
        return [*shorter, longest], short.terms

    def __post_init__(self) -> None:
        self.validate_array("weights", np.int16, None, None)
        self.validate_array("intercepts", np.float32, self.shape[1])
        self.lanes, self.weights = _pad_to_lanes(self.weights)
        if self.shape[1] <= _MAX_CLASSES_FOR_LARGE_CHUNKS:
            self.chunk_characters = 3 * CHUNK_CHARACTERS
        self.validate_field("unit", abs(self.unit) < 1e30, "have a magnitude below 1e30")
        units, no_rows = np.array([self.unit], np.float32), np.empty(0, np.uint32)
        long = _Tables(self.lanes, self.lanes, no_rows, units, self.intercepts[None])
        self._tables = self.short.prepend_to(long, self.shape[0]) if self.short else long

    @property
    def shape(self) -> tuple[int, int]:
        return self.weights.shape[0], self.weights.shape[1]

    def compute_scores(self, vectors: Vectors, buckets: Array) -> Array:
        return _compute_scores(*vectors, buckets, self._tables)

    def compute_contributions(self, vectors: Vectors, buckets: Array, classes: Array) -> Array:
        return _compute_contributions(*vectors, buckets, classes, self._tables, *self._row_means)

    @cached_property
    def _row_means(self) -> tuple[Array, Array]:
        """Each row's mean weight, for the longest bucket and for the shorter ones."""
        long = self.weights.mean(axis=1, dtype=np.float32)
        return long, self.short.weights.mean(axis=1, dtype=np.float32) if self.short else long


def _quantise(weights: Array) -> tuple[Array, float]:
    unit = float(max(weights.max(), -weights.min())) / 32767 or 1.0
    return np.rint(weights / unit).astype(np.int16), unit


def _pad_to_lanes(weights: Array) -> tuple[Array, Array]:
    """Return `weights` padded to whole lanes, and an unpadded view that replaces the original."""
    (term_count, class_count), block_count = weights.shape, -(-weights.shape[1] // LANES)
    lanes = allocate_aligned_rows(term_count * block_count, np.int16)
    view = lanes.reshape(term_count, block_count * LANES)[:, :class_count]
    view[:] = weights
    return lanes, view


@jit
def _compute_scores(
    rows: Array, terms: Array, values: Array, buckets: Array, tables: _Tables
) -> Array:
    lanes, short_lanes, _, units, intercepts = tables
    weight_rows, longest = _find_weight_rows(rows, terms, buckets, tables), len(units) - 1
    scores = np.empty((len(buckets), intercepts.shape[1]), np.float32)
    sums = allocate_aligned_rows(-(-intercepts.shape[1] // LANES), np.float32)
    flat = sums.reshape(-1)
    for article, row in enumerate(scores):
        start, end, bucket = rows[article], rows[article + 1], min(buckets[article], longest)
        if bucket == longest:
            sum_rows(sums, lanes, weight_rows[start:], values[start:end])
        else:
            sum_rows(sums, short_lanes, weight_rows[start:], values[start:end])
        for label in range(len(row)):
            row[label] = flat[label] * units[bucket] + intercepts[bucket, label]
    return scores


@jit
def _find_weight_rows(rows: Array, terms: Array, buckets: Array, tables: _Tables) -> Array:
    """Return each term's row in the weights of its article's length bucket."""
    weight_rows = terms.copy()
    short_rows = tables.short_rows
    short_bucket_count = len(tables.units) - 1
    blocks = -(-tables.intercepts.shape[1] // LANES)
    rows_per_bucket = len(tables.short_lanes) // blocks // max(short_bucket_count, 1)
    for article, bucket in enumerate(buckets):
        if bucket < short_bucket_count:
            for index in range(np.uint64(rows[article]), np.uint64(rows[article + 1])):
                prefetch(short_rows, get_ahead(terms, index, PREFETCH_DISTANCE))
                weight_rows[index] = bucket * rows_per_bucket + short_rows[terms[index]]
    return weight_rows


@jit_internal
def sum_rows(sums: Array, lanes: Array, terms: Array, values: Array) -> None:
    """Set `sums` to the rows of `terms` weighted by `values`. A row has `len(sums)` blocks.

    `terms` may continue past `values` with those of the next call, which are only prefetched.
    """
    blocks, count = np.uint64(len(sums)), np.uint64(len(values))
    for index in range(min(count, PREFETCH_DISTANCE)):
        prefetch(lanes, terms[index] * blocks)
    for block in range(blocks):
        total = make_zero_lanes()
        for index in range(count):
            prefetch(lanes, get_ahead(terms, index, PREFETCH_DISTANCE) * blocks + block)
            row = load_row(lanes, terms[index] * blocks + block)
            total = multiply_add(total, row, values[index])
        store_row(sums, block, total)


@jit
def _compute_contributions(
    rows: Array,
    terms: Array,
    values: Array,
    buckets: Array,
    classes: Array,
    tables: _Tables,
    long_means: Array,
    short_means: Array,
) -> Array:
    """Return each term's value times (its weight for the class - its mean weight)."""
    contributions = np.empty_like(values)
    weight_rows = _find_weight_rows(rows, terms, buckets, tables)
    width, longest = -(-tables.intercepts.shape[1] // LANES) * LANES, len(tables.units) - 1
    long, short = tables.lanes.reshape(-1, width), tables.short_lanes.reshape(-1, width)
    for article, label in enumerate(classes):
        bucket = min(buckets[article], longest)
        weights, means = (long, long_means) if bucket == longest else (short, short_means)
        column, unit = np.uint64(label), tables.units[bucket]
        for index in range(np.uint64(rows[article]), np.uint64(rows[article + 1])):
            excess = np.float32(weights[weight_rows[index], column]) - means[weight_rows[index]]
            contributions[index] = values[index] * excess * unit
    return contributions
