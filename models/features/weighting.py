"""Converts term occurrences to unit vectors: count, weight and normalise."""

from typing import NamedTuple

import numpy as np

from ..native.jit import (
    PREFETCH_DISTANCE,
    Array,
    find_lower_bound,
    get_ahead,
    jit,
    jit_internal,
    prefetch,
)

BOOSTS = (1.0, 0.4, 0.35, 0.5, 0.6, 0.6, 0.7, 0.2, 0.15)
"""For new models, the L2 norm of each kind's sub-vector before the whole vector is normalised."""

_LOG_WEIGHTS = (1 + np.log(np.maximum(np.arange(256), 1))).astype(np.float32)

# The columns of `word_statistics`, which measure how much of a text is in the vocabulary.
ALL_WORDS, KNOWN_WORDS, SURPRISAL = range(3)


class Vectors(NamedTuple):
    """CSR rows: article `a` has `terms[rows[a] : rows[a + 1]]`, with the matching `values`."""

    rows: Array
    terms: Array
    values: Array


class Weighting(NamedTuple):
    """Terms are numbered by kind: those of the `k`-th kind in use end at `kind_ends[k]`."""

    idf: Array
    kind_ends: Array
    boosts: Array
    is_logarithmic: bool


@jit
def count_occurrences(
    occurrences: Array, offsets: Array, count_buffer: Array, origins: Array | None = None
) -> tuple[Array, Array, Array]:
    """Return CSR rows of each article's known terms, in order of first occurrence, with counts.

    `count_buffer` is scratch space of (terms + 1) zeros, and is zero again on return. `origins` has
    one value per occurrence, and is compacted in place to that of each term's first occurrence.
    """
    terms = np.empty(len(occurrences), np.uint32)
    counts = np.empty(len(terms), np.float32)
    rows = np.zeros(len(offsets), np.int64)
    size = np.uint64(0)
    for article in range(len(offsets) - 1):
        start, end = np.uint64(offsets[article]), np.uint64(offsets[article + 1])
        for index in range(start, end):
            count_buffer[occurrences[index]] += 1
        count_buffer[-1] = 0  # The unknown term does not count.
        # Every occurrence is written, but only a term's first one has a count and is kept.
        for index in range(start, end):
            prefetch(count_buffer, get_ahead(occurrences, index, end - start))  # The next article.
            term = occurrences[index]
            count, count_buffer[term] = count_buffer[term], 0
            terms[size], counts[size] = term, np.int32(count)
            if origins is not None:
                origins[size] = origins[index]
            size += np.uint64(count != 0)
        rows[article + 1] = size
    return rows, terms[:size], counts[:size]


@jit
def count_document_frequencies(terms: Array, size: int) -> Array:
    """Return the number of rows with each term. `np.bincount` would copy `terms` to int64 first."""
    frequencies = np.zeros(size, np.int64)
    for term in terms:
        frequencies[term] += 1
    return frequencies


@jit
def compute_word_statistics(
    rows: Array, terms: Array, counts: Array, word_counts: Array, surprisals: Array
) -> Array:
    """Return each article's word count, known word count and total surprisal, log(N/df)."""
    word_statistics = np.empty((len(word_counts), 3))
    for article in range(len(word_counts)):
        known = surprisal = np.float32(0)
        start, end = np.uint64(rows[article]), np.uint64(rows[article + 1])
        words_end = find_lower_bound(terms, start, end, len(surprisals))  # `WORDS` comes first.
        for index in range(start, words_end):
            known += counts[index]
            surprisal += counts[index] * surprisals[terms[index]]
        word_statistics[article, ALL_WORDS] = word_counts[article]
        word_statistics[article, KNOWN_WORDS] = known
        word_statistics[article, SURPRISAL] = surprisal
    return word_statistics


@jit
def compute_weights(rows: Array, terms: Array, counts: Array, weighting: Weighting) -> Array:
    """Return `(1 + log count) * idf`, or `count * idf`, L2-normalised per article.

    Each kind of term is first scaled to its boost, so that a long body cannot outweigh the title.
    An article's terms must be ordered by kind.
    """
    idf, kind_ends, boosts, is_logarithmic = weighting
    values = np.empty(len(terms), np.float32)
    for index in range(np.uint64(len(terms))):
        prefetch(idf, get_ahead(terms, index, PREFETCH_DISTANCE))
        values[index] = (
            _compute_log_weight(counts[index]) if is_logarithmic else counts[index]
        ) * idf[terms[index]]
    kind_count = len(kind_ends)
    edges, norms = np.empty(kind_count + 1, np.uint64), np.empty(kind_count, np.float32)
    for article in range(len(rows) - 1):
        edges[0], end, total_boost = rows[article], np.uint64(rows[article + 1]), np.float32(0)
        for kind in range(kind_count):
            edges[kind + 1] = find_lower_bound(terms, edges[kind], end, kind_ends[kind])
            squared_norm = np.float32(0)
            for index in range(edges[kind], edges[kind + 1]):
                squared_norm += values[index] * values[index]
            norms[kind] = np.sqrt(squared_norm)
            total_boost += boosts[kind] ** 2 if squared_norm else np.float32(0)
        for kind in range(kind_count):
            if norms[kind]:
                scale = boosts[kind] / (norms[kind] * np.sqrt(total_boost))
                for index in range(edges[kind], edges[kind + 1]):
                    values[index] *= scale
    return values


@jit_internal
def _compute_log_weight(count: np.float32) -> np.float32:
    if count < len(_LOG_WEIGHTS):
        return _LOG_WEIGHTS[np.uint32(count)]
    return np.float32(1) + np.log(count)
