"""An inverted index that computes cosines with all its articles, for kNN and the RBF kernel.

A few hundred common terms fill most of the postings. They are stored as dense 16-bit rows, which
SIMD instructions add many times faster, with an error of about 1e-6.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..native.jit import Array, Matrix, jit, jit_internal, prefetch
from ..native.simd import LANES, allocate_aligned_rows, load_row, multiply_add, store_row
from ..storage.parts import Part

COMMON_TERM_RATIO = 16
"""A term is common if it occurs in more than one of this many articles."""
TILE_BLOCKS = 4
"""The number of blocks of `LANES` articles that are summed independently, to hide the latency of
each addition. `_add_tile` has one accumulator per block."""
_MAX_PREFETCHED_ENTRIES, _ENTRIES_PER_CACHE_LINE = 4096, 16

PostingArrays = tuple[Array, Array, Array]
DenseTables = tuple[Array, Array, Array]


@dataclass(eq=False)
class Postings(Part, tag="Postings"):
    """A CSR matrix: for each term, the columns that contain it and their values."""

    starts: Array
    columns: Array
    """The columns of term `t` are `columns[starts[t] : starts[t + 1]]`, in ascending order."""
    values: Array
    width: int

    @classmethod
    def from_matrix(cls, matrix: Matrix) -> Self:
        """Convert a sparse `matrix` of shape (terms, columns)."""
        matrix = matrix.tocsr()
        matrix.sort_indices()
        starts, columns = matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32)
        return cls(starts, columns, matrix.data.astype(np.float32), int(matrix.shape[1]))

    def __post_init__(self) -> None:
        self.validate_array("columns", np.uint32, None)
        self.validate_array("values", np.float32, len(self.columns))
        self.validate_offsets("starts", len(self.columns))
        self.validate_field("width", self.width < 2**27, "be below 2**27")
        max_column = self.columns.max(initial=0)
        constraint = f"be below width ({self.width})"
        self.validate_field("columns", max_column < self.width, constraint, max_column)
        self.arrays = self.starts, self.columns, self.values
        self.term_count = len(self.starts) - 1


@dataclass(eq=False)
class InvertedIndex(Part, tag="Stored"):
    postings: Postings
    """Shape (terms, stored articles)."""

    def __post_init__(self) -> None:
        postings, self.count = self.postings, self.postings.width
        common = np.flatnonzero(np.diff(postings.starts) * COMMON_TERM_RATIO > self.count)
        dense_rows = np.full(postings.term_count, -1, np.int32)
        dense_rows[common] = np.arange(len(common))
        dense = allocate_aligned_rows(
            _count_tiles(self.count) * len(common) * TILE_BLOCKS, np.int16
        )
        tables = dense_rows, _fill_dense_rows(postings.arrays, common, dense), dense
        self.cosine_arguments = postings.arrays, tables, self.count
        """The last three arguments of `compute_cosines`."""


@jit_internal
def add_products(postings: PostingArrays, terms: Array, values: Array, output: Array) -> None:
    """Add to `output` the dot product of one sparse vector with every column."""
    starts, columns, weights = postings
    for position, term in enumerate(terms):
        _prefetch_postings(postings, terms[min(position + 1, len(terms) - 1)])
        value = values[position]
        for index in range(np.uint64(starts[term]), np.uint64(starts[term + 1])):
            output[columns[index]] += value * weights[index]


@jit_internal
def _prefetch_postings(postings: PostingArrays, term: int) -> None:
    """Most postings lists end before the hardware prefetcher would start."""
    starts, columns, weights = postings
    for index in range(
        starts[term],
        min(starts[term + 1], starts[term] + _MAX_PREFETCHED_ENTRIES),
        _ENTRIES_PER_CACHE_LINE,
    ):
        prefetch(columns, index)
        prefetch(weights, index)


@jit
def compute_cosines(
    rows: Array,
    terms: Array,
    values: Array,
    postings: PostingArrays,
    tables: DenseTables,
    count: int,
) -> Array:
    """Return shape (articles, stored articles), zero-padded. Each tile is read once per call."""
    dense_rows, units, dense = tables
    sums = allocate_aligned_rows((len(rows) - 1) * _count_tiles(count) * TILE_BLOCKS, np.float32)
    by_article = sums.reshape(len(rows) - 1, _count_tiles(count) * TILE_BLOCKS * LANES)
    ends, capacity = np.zeros(len(rows), np.uint64), rows[-1] - rows[0]
    common, factors = np.empty(capacity, np.uint32), np.empty(capacity, np.float32)
    rare, rare_values = np.empty(capacity, np.uint32), np.empty(capacity, np.float32)
    for article, row in enumerate(by_article):
        common_count, rare_count = np.int64(ends[article]), np.int64(0)
        for index in range(rows[article], rows[article + 1]):
            dense_row = dense_rows[terms[index]]
            if dense_row < 0:
                rare[rare_count], rare_values[rare_count] = terms[index], values[index]
                rare_count += 1
            else:
                common[common_count] = dense_row * TILE_BLOCKS
                factors[common_count] = values[index] * units[dense_row]
                common_count += 1
        ends[article + 1] = common_count
        add_products(postings, rare[:rare_count], rare_values, row)
    size = len(units) * TILE_BLOCKS
    for tile in range(_count_tiles(count)):
        _add_tile(sums, tile, dense[tile * size :], size, ends, common, factors)
    return by_article


@jit_internal
def _add_tile(
    sums: Array, tile: int, dense: Array, size: int, ends: Array, common: Array, factors: Array
) -> None:
    """Add the `size` dense rows of one tile to `sums`, for the common terms of each article."""
    prefetch_row = size  # The next tile is prefetched while this one is summed.
    for article in range(len(ends) - 1):
        output_row = article * (len(sums) // (len(ends) - 1)) + tile * TILE_BLOCKS
        a, b = load_row(sums, output_row), load_row(sums, output_row + 1)
        c, d = load_row(sums, output_row + 2), load_row(sums, output_row + 3)
        for index in range(ends[article], ends[article + 1]):
            row, factor = np.int64(common[index]), factors[index]
            a = multiply_add(a, load_row(dense, row), factor)
            b = multiply_add(b, load_row(dense, row + 1), factor)
            c = multiply_add(c, load_row(dense, row + 2), factor)
            d = multiply_add(d, load_row(dense, row + 3), factor)
            prefetch(dense, prefetch_row)
            prefetch_row += prefetch_row < 2 * size
        for block, total in enumerate((a, b, c, d)):
            store_row(sums, output_row + block, total)


@jit
def _count_tiles(count: int) -> int:
    return -(-count // (TILE_BLOCKS * LANES))


@jit
def _fill_dense_rows(postings: PostingArrays, common: Array, dense: Array) -> Array:
    """Fill `dense`, ordered by tile and then by term. Return each term's quantisation unit."""
    starts, columns, weights = postings
    units = np.empty(len(common), np.float32)
    tiles = dense.reshape(-1, TILE_BLOCKS * LANES)
    for dense_row, term in enumerate(common):
        units[dense_row] = max(weights[starts[term] : starts[term + 1]].max(), 1e-9) / 32767
        for index in range(starts[term], starts[term + 1]):
            tile, lane = divmod(columns[index], TILE_BLOCKS * LANES)
            tiles[tile * len(common) + dense_row, lane] = np.rint(weights[index] / units[dense_row])
    return units
