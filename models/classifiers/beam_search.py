"""The beam search of the top-down hierarchy.

A node has weights only for the terms of its own articles. A panel is a group of up to `LANES`
children. There is one row of weights per term and panel, looked up by a hash of both.
"""

import numpy as np

from ..features.unicode import mix_bits
from ..native.hash_table import find_keys
from ..native.jit import Array, jit, jit_internal
from ..native.simd import LANES, allocate_aligned_rows
from .linear import sum_rows

# The columns of a node: the half-open ranges of its children's indices and of its classes.
FIRST_CHILD, LAST_CHILD, FIRST_CLASS, LAST_CLASS = range(4)

Panels = tuple[Array, Array, float]


@jit
def compute_panel_keys(terms: Array, first_child: int) -> Array:
    keys = np.empty(len(terms), np.uint64)
    for index, term in enumerate(terms):
        keys[index] = mix_bits(np.uint64(first_child) << np.uint64(32) | np.uint64(term))
    return keys


@jit
def search_tree(
    rows: Array,
    terms: Array,
    values: Array,
    nodes: Array,
    panels: Panels,
    intercepts: Array,
    beam_width: int,
    is_exclusive: bool,
    inverse_temperature: float,
    min_lead: float,
) -> Array:
    """Return class scores. The children of all beam nodes compete until only leaves remain."""
    scores = np.zeros((len(rows) - 1, nodes[0, LAST_CLASS]), np.float32)
    path_scores: Array = np.zeros(len(nodes), np.float32)
    beam, candidates = np.empty(len(nodes), np.int64), np.empty(len(nodes), np.int64)
    for article, row in enumerate(scores):
        span = slice(rows[article], rows[article + 1])
        beam[0], size, is_descending = 0, 1, True
        while is_descending:
            count, is_descending = 0, False
            for node in beam[:size]:
                first, last = nodes[node, FIRST_CHILD], nodes[node, LAST_CHILD]
                if first == last:
                    first, last = node, node + 1
                else:
                    is_descending = True
                    _compute_margins(
                        terms[span],
                        values[span],
                        panels,
                        intercepts,
                        first,
                        path_scores[first:last],
                    )
                    _convert_to_log_probabilities(
                        path_scores[first:last],
                        float(path_scores[node]),
                        is_exclusive,
                        inverse_temperature,
                    )
                for candidate in range(first, last):
                    _insert_candidate(candidates, count, candidate, path_scores)
                    count += 1
            size = min(beam_width, count)
            beam, candidates = candidates, beam
            for node in beam[size if is_descending else 0 : count]:
                _distribute_probability(row, nodes[node], float(path_scores[node]))
        _enforce_min_lead(row, nodes[beam[0], FIRST_CLASS], min_lead)
    return scores


@jit
def _compute_margins(
    terms: Array, values: Array, panels: Panels, intercepts: Array, first: int, output: Array
) -> None:
    """Write to `output` the margins of the siblings that start at node `first`."""
    slots, lanes, unit = panels
    for panel in range(0, len(output), LANES):
        sums = allocate_aligned_rows(1, np.float32)
        sum_rows(
            sums,
            lanes,
            find_keys(slots, len(lanes) - 1, compute_panel_keys(terms, first + panel)),
            values,
        )
        for child in range(panel, min(panel + LANES, len(output))):
            output[child] = sums[0, child - panel] * unit + intercepts[first + child]


@jit_internal
def _convert_to_log_probabilities(
    margins: Array, parent_score: float, is_exclusive: bool, inverse_temperature: float
) -> None:
    """Replace the `margins` of siblings with the log probabilities of their paths from the root."""
    best, total = margins[0], 0.0
    for margin in margins:
        best = max(best, margin)
    for margin in margins:
        total += np.exp(np.float32(inverse_temperature) * (margin - best))
    log_normaliser = inverse_temperature * best + np.log(total)
    for child, margin in enumerate(margins):
        log_odds = inverse_temperature * margin
        margins[child] = (
            parent_score
            + log_odds
            - (log_normaliser if is_exclusive else np.logaddexp(0, log_odds))
        )


@jit_internal
def _insert_candidate(candidates: Array, count: int, node: int, path_scores: Array) -> None:
    """Insert `node` into the first `count` `candidates`, which are sorted by descending score."""
    while count and path_scores[node] > path_scores[candidates[count - 1]]:
        candidates[count] = candidates[count - 1]
        count -= 1
    candidates[count] = node


@jit_internal
def _distribute_probability(scores: Array, node: Array, path_score: float) -> None:
    """Divide the probability of `node`, where the search stops, equally among its classes."""
    class_scores = scores[node[FIRST_CLASS] : node[LAST_CLASS]]
    log_probability = path_score - np.log(len(class_scores))
    for label in range(len(class_scores)):
        class_scores[label] = log_probability


@jit_internal
def _enforce_min_lead(scores: Array, winner: int, min_lead: float) -> None:
    """Cap the other scores at `min_lead` below that of `winner`, so no pruned class outranks it."""
    best = scores[winner]
    for label in range(len(scores)):
        scores[label] = min(scores[label], best - np.float32(min_lead))
    scores[winner] = best


@jit
def compute_path_contributions(
    rows: Array, terms: Array, values: Array, nodes: Array, panels: Panels, classes: Array
) -> Array:
    """Return each term's value times the sum of its weights on the path to the article's class."""
    slots, lanes, unit = panels
    contributions = np.zeros_like(values)
    for article, label in enumerate(classes):
        start, end = rows[article], rows[article + 1]
        first, last = nodes[0, FIRST_CHILD], nodes[0, LAST_CHILD]
        while first < last:
            child = first
            while child < last - 1 and nodes[child, LAST_CLASS] <= label:
                child += 1
            lane = (child - first) % LANES
            weight_rows = find_keys(
                slots, len(lanes) - 1, compute_panel_keys(terms[start:end], child - lane)
            )
            for index in range(start, end):
                contributions[index] += (
                    values[index] * lanes[weight_rows[index - start], lane] * unit
                )
            first, last = nodes[child, FIRST_CHILD], nodes[child, LAST_CHILD]
    return contributions
