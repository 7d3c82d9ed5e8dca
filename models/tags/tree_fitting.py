"""Learns a `LabelTree`: clusters the tags, then trains the levels from the top.

A node is trained on the articles that have a tag under it, and on those that the levels above
send to it by mistake, which are the negatives that it meets in serving.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ..classifiers.examples import convert_to_vectors
from ..classifiers.fitting.solver import solve
from ..features.weighting import count_document_frequencies
from ..native.jit import Array, Matrix, jit, jit_internal
from ..native.simd import LANES
from .label_tree import LANE_BITS, NO_TAG, WEIGHT_UNIT, LabelTree, compute_level_sizes

BEAM_WIDTH = 6
NEGATIVE_BEAM_WIDTH = 1
MIN_WEIGHT = 0.15
"""A weight is dropped if it contributes less than this would for a term of average value."""

_CLUSTERING_ITERATIONS = 8


class _NodeWeights(NamedTuple):
    terms: Array
    entries: Array
    intercepts: Array


def fit_label_tree(vectors: Matrix, targets: Matrix, centroids: Matrix, costs: Array) -> LabelTree:
    """`centroids` has a unit vector per tag, and `costs` the SVM's C per article.

    Tags without an article are left out.
    """
    tags = np.flatnonzero(targets.sum(axis=0))
    leaf_tags = _cluster_tags(tags, centroids)
    slots = np.flatnonzero(leaf_tags.ravel() != NO_TAG)
    slot_by_tag = np.zeros(targets.shape[1], np.int64)
    slot_by_tag[leaf_tags.ravel()[slots]] = slots
    article_count, term_count = vectors.shape
    label_rows, label_slots = targets.tocoo().row, slot_by_tag[targets.indices]
    sizes, nodes = compute_level_sizes(len(leaf_tags)), []
    mean_values = vectors.sum(axis=0) / count_document_frequencies(
        convert_to_vectors(vectors).terms, term_count
    ).clip(1)
    min_weights = MIN_WEIGHT * vectors.data.mean() / mean_values.clip(1e-6)
    routed = np.empty(0, np.int64), np.empty(0, np.int64)
    for level, size in enumerate(sizes):
        children = label_slots >> LANE_BITS * (len(sizes) - 1 - level)
        child_targets = _build_indicator(children, label_rows, (size * LANES, article_count))
        members = _build_indicator(
            np.r_[children // LANES, routed[0]], np.r_[label_rows, routed[1]], (size, article_count)
        )
        for node in range(size):
            rows = members.indices[members.indptr[node] : members.indptr[node + 1]]
            node_targets = child_targets[node * LANES : (node + 1) * LANES][:, rows].T
            nodes.append(_fit_node(vectors[rows], node_targets, costs[rows], min_weights))
        if level < len(sizes) - 1:
            # The levels so far are a tree whose tags are the nodes of the next level.
            indices = np.arange(size * LANES, dtype=np.int32).reshape(size, LANES)
            upper = _build_tree(
                np.where(indices < sizes[level + 1], indices, NO_TAG), nodes, term_count
            )
            beams = upper.search(convert_to_vectors(vectors), NEGATIVE_BEAM_WIDTH)
            routed = beams.tags, np.repeat(np.arange(article_count), np.diff(beams.offsets))
    return _build_tree(leaf_tags, nodes, term_count)


def _build_indicator(rows: Array, columns: Array, shape: tuple[int, int]) -> Matrix:
    counts: Matrix = csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)
    return counts.sign()


def _fit_node(vectors: Matrix, targets: Matrix, costs: Array, min_weights: Array) -> _NodeWeights:
    """Solve over only the terms that occur in `vectors`."""
    is_used = np.zeros(vectors.shape[1], bool)
    is_used[vectors.indices] = True
    terms = np.flatnonzero(is_used).astype(np.int32)
    positions = np.empty(len(is_used), np.int32)
    positions[terms] = np.arange(len(terms))
    shape = vectors.shape[0], len(terms)
    compact = csr_array((vectors.data, positions[vectors.indices], vectors.indptr), shape)
    weights = solve(compact, targets, costs, balance=0)
    kept = np.flatnonzero(np.abs(weights[:-1]) >= min_weights[terms, None])
    limit = (1 << 15 - LANE_BITS) - 1
    units = np.clip(np.rint(weights.ravel()[kept] / WEIGHT_UNIT), -limit, limit).astype(np.int16)
    entries = units << LANE_BITS | (kept % LANES).astype(np.int16)
    return _NodeWeights(terms[kept // LANES], entries, weights[-1].copy())


def _build_tree(leaf_tags: Array, nodes: list[_NodeWeights], term_count: int) -> LabelTree:
    terms = np.concatenate([node.terms for node in nodes])
    node_indices = np.repeat(np.arange(len(nodes), dtype=np.uint16), [len(n.terms) for n in nodes])
    order = np.argsort(terms, kind="stable")
    terms, node_indices = terms[order], node_indices[order]
    starts = np.flatnonzero(np.diff(terms, prepend=-1) | np.diff(node_indices, prepend=0))
    return LabelTree(
        leaf_tags=leaf_tags,
        intercepts=np.stack([node.intercepts for node in nodes]),
        term_offsets=np.searchsorted(terms[starts], np.arange(term_count + 1)).astype(np.uint32),
        nodes=node_indices[starts],
        entry_offsets=np.r_[starts, len(terms)].astype(np.uint32),
        entries=np.concatenate([node.entries for node in nodes])[order],
        beam_width=BEAM_WIDTH,
    )


def _cluster_tags(tags: Array, centroids: Matrix) -> Array:
    """Halve `tags` by balanced spherical 2-means until each cluster fits in a leaf."""
    clusters, random = [tags], np.random.default_rng(0)
    rows, direction = convert_to_vectors(centroids), np.zeros(centroids.shape[1], np.float32)
    while max(map(len, clusters)) > LANES:
        halves = []
        for cluster in clusters:
            cluster = random.permutation(cluster)
            for _ in range(_CLUSTERING_ITERATIONS):
                cluster = cluster[
                    np.argsort(_compare_halves(cluster, *rows, direction), stable=True)
                ]
            halves += cluster[: len(cluster) // 2], cluster[len(cluster) // 2 :]
        clusters = halves
    leaf_tags = np.full((len(clusters), LANES), NO_TAG, np.int32)
    for leaf, cluster in zip(leaf_tags, clusters, strict=True):
        leaf[: len(cluster)] = cluster
    return leaf_tags


@jit
def _compare_halves(
    tags: Array, offsets: Array, terms: Array, values: Array, direction: Array
) -> Array:
    """Return each tag's similarity to the second half of `tags`, minus that to the first half.

    A tag's similarity to itself is left out, or no tag would ever leave its half. `direction` is
    zero on entry and on return.
    """
    differences, middle = np.zeros(len(tags), np.float32), len(tags) // 2
    for first, last, sign in (0, middle, -1), (middle, len(tags), 1):
        for tag in tags[first:last]:
            for index in range(offsets[tag], offsets[tag + 1]):
                direction[terms[index]] += values[index]
        products = np.empty(len(tags), np.float32)
        for position, tag in enumerate(tags):
            products[position] = _multiply_row(tag, offsets, terms, values, direction)
        norm = np.sqrt(products[first:last].sum())
        for position in range(len(tags)):
            differences[position] += sign * (products[position] - (first <= position < last)) / norm
        for tag in tags[first:last]:
            for index in range(offsets[tag], offsets[tag + 1]):
                direction[terms[index]] = 0
    return differences


@jit_internal
def _multiply_row(
    row: int, offsets: Array, terms: Array, values: Array, dense: Array
) -> np.float32:
    total = np.float32(0)
    for index in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
        total += dense[terms[index]] * values[index]
    return total
