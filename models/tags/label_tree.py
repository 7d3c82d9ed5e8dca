"""A learned hierarchy of tags with a sparse SVM for each node, searched with a beam.

Every node has up to `LANES` children, so the shape follows from the number of leaves: child `c` of
a level's node `n` is node `n * LANES + c` of the next level. The children of a leaf are tags. As in
Parabel (Prabhu et al., 2018), a margin `m` has the probability `exp(-max(0, 1 - m)²)`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..features.weighting import Vectors
from ..native.jit import Array, jit, jit_internal, prefetch, select_top_k
from ..native.simd import LANES
from ..storage.parts import Part
from .sparse_rows import Suggestions, compute_max_length

LANE_BITS = LANES.bit_length() - 1
WEIGHT_UNIT = 1 / 128
NO_TAG = -1
PROBABILITY, CLOSENESS, MARGIN, PARENT_PROBABILITY, RELATIVE_CLOSENESS, RANK_WEIGHT = range(6)
"""The columns of a search result. Closeness is `1 / (1 - log probability)`: it never underflows."""
COLUMN_COUNT = 6
_MAX_SCANNED_ROWS = 200
"""A term's nodes are scanned if there are at most this many, and otherwise bisected."""


class _Weights(NamedTuple):
    term_offsets: Array
    nodes: Array
    entry_offsets: Array
    entries: Array
    positions: Array
    """Scratch space with an element for every possible node. It is -1 between calls."""


@dataclass(eq=False)
class LabelTree(Part, tag="LabelTree"):
    leaf_tags: Array
    """Shape (leaves, LANES), padded with `NO_TAG`."""
    intercepts: Array
    """Shape (nodes, LANES). Nodes are numbered level by level."""
    term_offsets: Array
    """Term `t` has weights in `nodes[term_offsets[t] : term_offsets[t + 1]]`, which ascend."""
    nodes: Array
    entry_offsets: Array
    """For each item of `nodes`, its range of `entries`."""
    entries: Array
    """A weight in `WEIGHT_UNIT`s, shifted left by `LANE_BITS`, plus the child's index."""
    beam_width: int

    def __post_init__(self) -> None:
        self.validate_array("leaf_tags", np.int32, None, LANES)
        leaf_count = len(self.leaf_tags)
        self.validate_field(
            "leaf_tags",
            leaf_count.bit_count() == 1 and leaf_count < 2**16,
            "have 2**n rows, n < 16",
            leaf_count,
        )
        self._level_starts = np.cumsum([0, *compute_level_sizes(leaf_count)])
        self.validate_array("intercepts", np.float32, int(self._level_starts[-1]), LANES)
        self.validate_array("nodes", np.uint16, None)
        self.validate_array("entries", np.int16, None)
        self.validate_offsets("term_offsets", len(self.nodes), np.uint32)
        self.validate_offsets("entry_offsets", len(self.entries), np.uint32)
        self.validate_array("entry_offsets", np.uint32, len(self.nodes) + 1)
        self.validate_field("beam_width", 0 < self.beam_width <= 1000, "be from 1 to 1000")
        self.shape = len(self.term_offsets) - 1, int(self.leaf_tags.max()) + 1
        self._weights = _Weights(
            self.term_offsets,
            self.nodes,
            self.entry_offsets,
            self.entries,
            np.full(2**16, -1, np.int16),
        )

    def search(self, vectors: Vectors, count: int) -> Suggestions:
        """Return each article's `count` most probable tags, in descending order."""
        tables = self._weights, self.intercepts, self._level_starts, self.leaf_tags
        return Suggestions(*_search(*vectors, *tables, self.beam_width, count))

    def compute_contributions(self, vectors: Vectors, tags: Array) -> Array:
        """Return each term's contribution to the margin of its article's entry in `tags`."""
        slots = np.flatnonzero(self.leaf_tags.ravel() >= 0)
        slot_by_tag = np.full(self.shape[1] + 1, -1)
        slot_by_tag[self.leaf_tags.ravel()[slots]] = slots
        return _compute_contributions(
            *vectors, self._weights, self._level_starts, slot_by_tag.take(tags, mode="clip")
        )


def compute_level_sizes(leaf_count: int) -> list[int]:
    sizes = [leaf_count]
    while sizes[0] > 1:
        sizes.insert(0, max(sizes[0] // LANES, 1))
    return sizes


@jit
def _search(
    offsets: Array,
    terms: Array,
    values: Array,
    weights: _Weights,
    intercepts: Array,
    level_starts: Array,
    leaf_tags: Array,
    beam_width: int,
    count: int,
) -> tuple[Array, Array, Array]:
    result_offsets, size = np.zeros(len(offsets), np.int64), 0
    tags = np.empty(count * (len(offsets) - 1), np.uint32)
    results = np.empty((len(tags), COLUMN_COUNT), np.float32)
    beam, next_beam = np.empty(beam_width, np.int64), np.empty(beam_width, np.int64)
    nodes, losses = np.empty_like(beam), np.empty(beam_width, np.float32)
    margins = np.empty(beam_width * LANES, np.float32)
    closeness = np.empty_like(margins)
    hits = np.empty((beam_width * compute_max_length(offsets) + 1, 3), np.uint32)
    top_indices = np.empty(max(beam_width, count), np.int64)
    top_values = np.empty(len(top_indices), np.float32)
    for article in range(len(offsets) - 1):
        span = slice(offsets[article], offsets[article + 1])
        beam[0], losses[0], width = 0, 0, 1
        for level in range(len(level_starts) - 1):
            is_last = level == len(level_starts) - 2
            child_count = 0 if is_last else level_starts[level + 2] - level_starts[level + 1]
            for position in range(width):
                nodes[position] = level_starts[level] + beam[position]
                for lane in range(LANES):
                    margins[position * LANES + lane] = intercepts[nodes[position], lane]
            hit_count = _find_rows(terms[span], weights, nodes[:width], hits)
            _add_weights(hits[:hit_count], values[span], weights, margins)
            _compute_closeness(margins, losses, beam[:width], child_count, leaf_tags, closeness)
            top_values[:] = 0
            limit = count if is_last else beam_width
            select_top_k(closeness[: width * LANES], top_indices[:limit], top_values[:limit])
            if not is_last:
                width = _advance_beam(top_indices, top_values[:limit], beam, next_beam, losses)
        for rank in range(count if span.stop > span.start else 0):
            if top_values[rank]:
                index, row = top_indices[rank], results[size]
                tags[size] = leaf_tags[beam[index // LANES], index % LANES]
                row[PROBABILITY], row[CLOSENESS] = (
                    np.exp(1 - 1 / top_values[rank]),
                    top_values[rank],
                )
                row[MARGIN], row[PARENT_PROBABILITY] = (
                    margins[index],
                    np.exp(-losses[index // LANES]),
                )
                row[RELATIVE_CLOSENESS] = top_values[rank] / top_values[0]
                row[RANK_WEIGHT] = 1 / (1 + rank)
                size += 1
        result_offsets[article + 1] = size
    return result_offsets, tags[:size], results[:size]


@jit_internal
def _find_rows(terms: Array, weights: _Weights, nodes: Array, hits: Array) -> int:
    """Write (row, index in `terms`, index in `nodes`) for each pair with weights. Return the count.

    `hits` has room for one more than all pairs. Nothing branches on whether a pair has weights.
    """
    positions = weights.positions
    count, capacity, last_node = np.uint64(0), np.uint64(len(hits) - 1), 0
    for position, node in enumerate(nodes):
        positions[node], last_node = position, max(last_node, node)
    for term in terms:
        prefetch(weights.nodes, weights.term_offsets[term])
        prefetch(weights.entry_offsets, weights.term_offsets[term])
    for index, term in enumerate(terms):
        start = np.uint64(weights.term_offsets[term])
        end = min(np.uint64(weights.term_offsets[term + 1]), start + np.uint64(last_node + 1))
        if end - start <= _MAX_SCANNED_ROWS:
            for row in range(start, end):
                position = positions[weights.nodes[row]]
                hits[count, 0], hits[count, 1], hits[count, 2] = row, index, position
                count = min(count + np.uint64(position >= 0), capacity)
            continue
        for position, node in enumerate(nodes):
            row = _bisect(weights.nodes, start, end, node)
            hits[count, 0], hits[count, 1], hits[count, 2] = row, index, position
            count = min(count + np.uint64(weights.nodes[row] == node), capacity)
    for position in range(len(nodes)):
        positions[nodes[position]] = -1
    return int(np.int64(count))


@jit_internal
def _bisect(nodes: Array, start: np.uint64, end: np.uint64, node: int) -> np.uint64:
    """Return the row of `node` if it is in the non-empty `start:end`, or else another of those."""
    row, length = start, end - start
    while length > 1:
        half = length >> np.uint64(1)
        row += half * np.uint64(nodes[row + half] <= node)
        length -= half
    return row


@jit_internal
def _add_weights(hits: Array, values: Array, weights: _Weights, margins: Array) -> None:
    for hit in range(len(hits)):
        prefetch(weights.entries, weights.entry_offsets[hits[min(hit + 12, len(hits) - 1), 0]])
        row, first = hits[hit, 0], np.uint64(hits[hit, 2] * LANES)
        factor = values[hits[hit, 1]] * np.float32(WEIGHT_UNIT)
        start, end = weights.entry_offsets[row], weights.entry_offsets[row + 1]
        for index in range(np.uint64(start), np.uint64(end)):
            entry = weights.entries[index]
            margins[first + np.uint64(entry & (LANES - 1))] += factor * np.float32(
                entry >> LANE_BITS
            )


@jit_internal
def _compute_closeness(
    margins: Array, losses: Array, beam: Array, child_count: int, leaf_tags: Array, closeness: Array
) -> None:
    """A child that does not exist gets 0. `child_count` is 0 if `beam` holds leaves."""
    one = np.float32(1)
    for position, node in enumerate(beam):
        for lane in range(LANES):
            exists = lane < child_count if child_count else leaf_tags[node, lane] >= 0
            shortfall = max(one - margins[position * LANES + lane], np.float32(0))
            value = np.float32(exists) / (one + losses[position] + shortfall * shortfall)
            closeness[position * LANES + lane] = value


@jit_internal
def _advance_beam(
    top_indices: Array, top_closeness: Array, beam: Array, next_beam: Array, losses: Array
) -> int:
    """Replace `beam` and its negative log probabilities by the top children. Return their count."""
    width = 0
    while width < len(top_closeness) and top_closeness[width]:
        next_beam[width] = beam[top_indices[width] // LANES] * LANES + top_indices[width] % LANES
        losses[width] = 1 / top_closeness[width] - 1
        width += 1
    for position in range(width):
        beam[position] = next_beam[position]
    return width


@jit
def _compute_contributions(
    offsets: Array,
    terms: Array,
    values: Array,
    weights: _Weights,
    level_starts: Array,
    slots: Array,
) -> Array:
    """A slot is `leaf * LANES + child`, or negative for a tag that is not in the tree."""
    contributions, leaf = np.zeros(len(terms), np.float32), np.empty(1, np.int64)
    hits = np.empty((compute_max_length(offsets) + 1, 3), np.uint32)
    for article, slot in enumerate(slots):
        start, end = offsets[article], offsets[article + 1] if slot >= 0 else 0
        leaf[0] = level_starts[-2] + max(slot, 0) // LANES
        for hit in range(_find_rows(terms[start:end], weights, leaf, hits)):
            row, index = hits[hit, 0], start + hits[hit, 1]
            for entry in weights.entries[
                weights.entry_offsets[row] : weights.entry_offsets[row + 1]
            ]:
                if entry & (LANES - 1) == slot % LANES:
                    contributions[index] = values[index] * WEIGHT_UNIT * (entry >> LANE_BITS)
    return contributions
