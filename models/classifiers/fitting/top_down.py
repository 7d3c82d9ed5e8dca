"""Train the top-down hierarchy: at each node, one SVM per child against its siblings."""

from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ...native.jit import Array, Matrix
from ...native.simd import LANES
from ...settings import TrainingSettings
from ..beam_search import FIRST_CHILD, FIRST_CLASS, LAST_CHILD, compute_panel_keys
from ..examples import Examples
from ..inverted_index import InvertedIndex, Postings
from ..rbf import Rbf
from .solver import solve, solve_rbf

MAX_WEIGHT_ROWS = 1_500_000
"""The limit for all panels together, which take 96 MB in the worker."""
MAX_CHILDREN = 256
"""Each child costs a pass over its node's articles, so a wider node is split into groups."""
REVIEWED_COST = 30.0
"""Multiplies the cost of reviewed articles, which makes their margins nearly hard constraints."""


class Panel(NamedTuple):
    """The weights of up to `LANES` siblings, for the terms or support vectors in `inputs`."""

    first_child: int
    inputs: Array
    weights: Array


def fit_tree(
    examples: Examples, settings: TrainingSettings
) -> tuple[Array, Array, Array, Array, Rbf | None]:
    """Return the nodes, the keys and rows of their weights, their intercepts, and the kernel."""
    vectors, by_class = examples.vectors, examples.targets.tocsc()
    rows_by_class = np.split(by_class.indices, by_class.indptr[1:-1])
    nodes = build_nodes(examples.hierarchy.lineages)
    costs = settings.cost * examples.weights * np.where(examples.is_reviewed, REVIEWED_COST, 1)
    intercepts, panels = np.zeros(len(nodes), np.float32), []
    for node in np.flatnonzero(nodes[:, FIRST_CHILD] < nodes[:, LAST_CHILD]).tolist():
        children = _get_children(nodes, node)
        rows = select_training_rows(nodes, node, rows_by_class, settings.sample)
        first, last = nodes[node, FIRST_CLASS:]
        sizes = np.diff(nodes[children, FIRST_CLASS], append=last)
        child = np.repeat(np.arange(len(children)), sizes)
        membership = csr_array((np.ones(len(child), np.float32), child, np.arange(len(child) + 1)))
        targets = (examples.targets[rows][:, first:last] @ membership).sign()
        inputs, local_vectors = _compact_terms(vectors[rows])
        if settings.kernel == "rbf":
            inputs, weights = rows, solve_rbf(local_vectors, targets, costs[rows], settings.gamma)
        else:
            weights = solve(local_vectors, targets, costs[rows])
        intercepts[children] = weights[-1]
        used = np.flatnonzero(weights[:-1].any(axis=1))
        for lane in range(0, len(children), LANES):
            panels.append(Panel(children[lane], inputs[used], weights[used, lane : lane + LANES]))
    _prune_panels(panels)
    rbf = None
    if settings.kernel == "rbf":
        supports = np.unique(np.concatenate([panel.inputs for panel in panels]))
        panels = [
            panel._replace(inputs=np.searchsorted(supports, panel.inputs)) for panel in panels
        ]
        rbf = Rbf(InvertedIndex(Postings.from_matrix(vectors[supports].T)), settings.gamma)
    return nodes, *_concatenate_panels(panels), intercepts, rbf


def _prune_panels(panels: list[Panel]) -> None:
    """Keep the `MAX_WEIGHT_ROWS` rows with the largest absolute weights."""
    magnitudes = [np.abs(panel.weights).max(axis=1) for panel in panels]
    if sum(map(len, magnitudes)) > MAX_WEIGHT_ROWS:
        threshold = np.partition(np.concatenate(magnitudes), -MAX_WEIGHT_ROWS)[-MAX_WEIGHT_ROWS]
        for index, ((first, inputs, weights), magnitude) in enumerate(
            zip(panels, magnitudes, strict=True)
        ):
            panels[index] = Panel(
                first, inputs[magnitude >= threshold], weights[magnitude >= threshold]
            )


def _concatenate_panels(panels: list[Panel]) -> tuple[Array, Array]:
    keys = np.concatenate(
        [compute_panel_keys(panel.inputs.astype(np.uint32), panel.first_child) for panel in panels]
    )
    # Two extra rows: zeros for unknown keys, and unused intercepts (the tree stores its own).
    rows = np.zeros((len(keys) + 2, max(panel.weights.shape[1] for panel in panels)), np.float32)
    start = 0
    for _, inputs, weights in panels:
        rows[start : start + len(inputs), : weights.shape[1]] = weights
        start += len(inputs)
    return keys, rows


def build_nodes(lineages: list[list[str]]) -> Array:
    """Return the nodes in breadth-first order.

    An inner node that is also a class gets an extra leaf. An only child replaces its parent.
    """
    ranges, nodes = [(0, len(lineages))], []
    for first, last in ranges:
        first_child = len(ranges)
        if last - first > 1:
            ranges += pairwise(_find_boundaries(lineages, first, last))
        nodes.append((first_child, len(ranges), first, last))
    return np.array(nodes, np.int64)


def _find_boundaries(lineages: list[list[str]], first: int, last: int) -> list[int]:
    """Return the boundaries that split classes `first:last` at the first level that differs."""
    depth = 0
    while lineages[first][depth : depth + 1] == lineages[last - 1][depth : depth + 1]:
        depth += 1
    runs = groupby(range(first, last), lambda index: lineages[index][depth : depth + 1])
    boundaries = [next(run) for _, run in runs]
    step = -(-len(boundaries) // LANES) if len(boundaries) > MAX_CHILDREN else 1
    return [*boundaries[::step], last]


def select_training_rows(
    nodes: Array, node: int, rows_by_class: list[Array], sample: str | None
) -> Array:
    """Return the training rows of `node`. A `sample` takes the first rows in corpus order.

    `naive:N` takes N for each child. `refined:N` divides N equally among the children, and so on
    down, with at least one for each leaf.
    """

    def get_subtree_rows(node: int) -> Array:
        return np.unique(np.concatenate(rows_by_class[slice(*nodes[node, FIRST_CLASS:])]))

    def sample_refined(node: int, quota: float) -> Array:
        if not len(children := _get_children(nodes, node)):
            return get_subtree_rows(node)[: max(int(quota), 1)]
        return np.concatenate([sample_refined(child, quota / len(children)) for child in children])

    if not sample:
        return get_subtree_rows(node)
    strategy, _, size = sample.partition(":")
    if strategy == "refined":
        return np.unique(sample_refined(node, int(size)))
    return np.unique(
        np.concatenate(
            [get_subtree_rows(child)[: int(size)] for child in _get_children(nodes, node)]
        )
    )


def _get_children(nodes: Array, node: int) -> Array:
    return np.arange(nodes[node, FIRST_CHILD], nodes[node, LAST_CHILD])


def _compact_terms(vectors: Matrix) -> tuple[Array, Matrix]:
    """Return the terms that occur in `vectors`, and `vectors` with only those columns."""
    is_present = np.zeros(vectors.shape[1], bool)
    is_present[vectors.indices] = True
    terms, local_indices = np.flatnonzero(is_present), np.empty(len(is_present), np.int32)
    local_indices[terms] = np.arange(len(terms))
    shape = vectors.shape[0], len(terms)
    return terms, csr_array((vectors.data, local_indices[vectors.indices], vectors.indptr), shape)
