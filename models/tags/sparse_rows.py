"""A stored sparse matrix, and the two products that candidate tags are computed with."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..classifiers.inverted_index import PostingArrays, Postings
from ..features.weighting import Vectors
from ..native.jit import Array, jit, jit_internal, prefetch, select_top_k


class Suggestions(NamedTuple):
    """Article `a` has `tags[offsets[a] : offsets[a + 1]]`, each with a row of `values`."""

    offsets: Array
    tags: Array
    values: Array

    def to_vectors(self, weights: Array) -> Vectors:
        return Vectors(self.offsets, self.tags, np.ascontiguousarray(weights, np.float32))


@dataclass(eq=False)
class SparseRows(Postings, tag="SparseRows"):
    """A CSR matrix of positive values. A row past the last one counts as empty."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.shape = self.term_count, self.width
        self._scratch = np.zeros(self.width, np.float32)

    def suggest_columns(self, vectors: Vectors, count: int) -> Suggestions:
        """Return the `count` highest columns of `vectors @ self`, with sum and largest addend."""
        return Suggestions(*_suggest_columns(*vectors, self.arrays, self._scratch, count))

    def compute_products(self, vectors: Vectors, offsets: Array, rows: Array) -> Array:
        """Return the dot product of vector `a` with each of `rows[offsets[a] : offsets[a + 1]]`."""
        return _compute_products(*vectors, offsets, rows, self.arrays, self._scratch)


@jit_internal
def compute_max_length(offsets: Array) -> int:
    length = 0
    for row in range(len(offsets) - 1):
        length = max(length, offsets[row + 1] - offsets[row])
    return length


@jit
def _suggest_columns(
    offsets: Array,
    rows: Array,
    weights: Array,
    matrix: PostingArrays,
    positions: Array,
    count: int,
) -> tuple[Array, Array, Array]:
    """`positions` is zero on entry and on return. In between, it holds indices plus one."""
    row_offsets, columns, values = matrix
    result_offsets = np.zeros(len(offsets), np.int64)
    tags = np.empty(count * (len(offsets) - 1), np.uint32)
    results = np.empty((len(tags), 2), np.float32)
    touched = np.empty(len(positions), np.uint32)
    sums, maxima = np.empty(len(positions), np.float32), np.empty(len(positions), np.float32)
    top_indices, top_sums, size = np.empty(count, np.int64), np.empty(count, np.float32), 0
    for article in range(len(offsets) - 1):
        touched_count = 0
        for row in rows[offsets[article] : offsets[article + 1]]:
            first_entry = row_offsets[min(row, len(row_offsets) - 1)]
            prefetch(columns, first_entry)
            prefetch(values, first_entry)
        for index in range(offsets[article], offsets[article + 1]):
            row = np.int64(rows[index])
            if row >= len(row_offsets) - 1:
                continue
            for entry in range(row_offsets[row], row_offsets[row + 1]):
                column, addend = columns[entry], weights[index] * values[entry]
                if not positions[column]:
                    touched[touched_count], sums[touched_count], maxima[touched_count] = (
                        column,
                        0,
                        0,
                    )
                    touched_count += 1
                    positions[column] = touched_count
                position = int(positions[column]) - 1
                sums[position] += addend
                maxima[position] = max(maxima[position], addend)
        for column in touched[:touched_count]:
            positions[column] = 0
        top_sums[:] = 0
        select_top_k(sums[:touched_count], top_indices, top_sums)
        for rank in range(count):
            if top_sums[rank]:
                tags[size] = touched[top_indices[rank]]
                results[size, 0], results[size, 1] = top_sums[rank], maxima[top_indices[rank]]
                size += 1
        result_offsets[article + 1] = size
    return result_offsets, tags[:size], results[:size]


@jit
def _compute_products(
    vector_offsets: Array,
    terms: Array,
    weights: Array,
    offsets: Array,
    rows: Array,
    matrix: PostingArrays,
    dense_vector: Array,
) -> Array:
    """`dense_vector` is zero on entry and on return."""
    row_offsets, columns, values = matrix
    products, row_count = np.zeros(len(rows), np.float32), len(row_offsets) - 1
    for article in range(len(offsets) - 1):
        start, end = vector_offsets[article], vector_offsets[article + 1]
        for index in range(start, end):
            dense_vector[terms[index]] = weights[index]
        for index in range(offsets[article], offsets[article + 1]):
            upcoming = row_offsets[min(rows[min(index + 2, len(rows) - 1)], row_count)]
            prefetch(columns, upcoming)
            prefetch(values, upcoming)
            row = np.int64(rows[index])
            if row < row_count:
                total = np.float32(0)
                for entry in range(np.uint64(row_offsets[row]), np.uint64(row_offsets[row + 1])):
                    total += dense_vector[columns[entry]] * values[entry]
                products[index] = total
        for index in range(start, end):
            dense_vector[terms[index]] = 0
    return products
