"""Finds the words that contributed most to a predicted label."""

from itertools import pairwise
from typing import Any

import numpy as np

from ..articles.output.columns import define_struct
from .features.featuriser import Features
from .native.hash_table import compute_slot_count
from .native.jit import Array, jit, jit_internal, select_top_k

MAX_EVIDENCE_ITEMS = 5
MAX_WORD_CHARACTERS = 80
_EvidenceWord = define_struct("word", "weight")


def find_evidence_words(features: Features, contributions: Array) -> list[list[Any]]:
    """Return each article's top words. `contributions` has one value per term of the vectors."""
    words, origins = features.words, features.origins
    top_words = _find_top_words(
        features.vectors.rows, origins, contributions, words.hashes, words.spans
    )
    starts, ends, weights, offsets = (column.tolist() for column in top_words)
    text = words.text
    spellings = [text[start:end] for start, end in zip(starts, ends, strict=True)]
    evidence = [*map(_EvidenceWord, spellings, weights, strict=True)]
    return [evidence[start:end] for start, end in pairwise(offsets)]


@jit
def _find_top_words(
    rows: Array, origins: Array, contributions: Array, hashes: Array, spans: Array
) -> tuple[Array, Array, Array, Array]:
    """Return the start, end and weight of the top words, and each article's offset into them."""
    starts, ends = np.empty((2, MAX_EVIDENCE_ITEMS * len(rows)), np.int64)
    weights, offsets = np.empty(len(starts)), np.zeros(len(rows), np.int64)
    table = np.zeros(compute_slot_count(2 * np.diff(rows).max()), np.uint32)
    top_indices = np.empty(MAX_EVIDENCE_ITEMS, np.int64)
    top_weights = np.empty(MAX_EVIDENCE_ITEMS, contributions.dtype)
    count = 0
    for article in range(len(rows) - 1):
        span = slice(rows[article], rows[article + 1])
        _sum_equal_words(origins[span], contributions[span], hashes, table)
        top_weights[:] = 0
        select_top_k(contributions[span], top_indices, top_weights)
        for rank in range(MAX_EVIDENCE_ITEMS):
            weight = np.rint(top_weights[rank] * 1e4) / 1e4
            if weight > 0:
                start, end = spans[origins[span][top_indices[rank]]]
                starts[count] = start
                ends[count] = min(end, start + MAX_WORD_CHARACTERS)
                weights[count] = weight
                count += 1
        offsets[article + 1] = count
    return starts[:count], ends[:count], weights[:count], offsets


@jit_internal
def _sum_equal_words(origins: Array, contributions: Array, hashes: Array, table: Array) -> None:
    """Sum the contributions of each word into its first term. `table` is a scratch hash table."""
    mask = np.uint64(compute_slot_count(2 * len(origins)) - 1)
    for slot in range(mask + np.uint64(1)):
        table[slot] = 0
    for index, origin in enumerate(origins):
        word, contribution = hashes[origin], contributions[index]
        slot = word >> np.uint64(32) & mask
        while table[slot] and hashes[origins[table[slot] - 1]] != word:
            slot = slot + np.uint64(1) & mask
        table[slot] = table[slot] or index + 1
        contributions[index] = 0
        contributions[table[slot] - 1] += contribution
