"""Gives a near-copy of a reviewed story the labels of that story.

A signature is a one-permutation MinHash of an article's first words: each word's hash selects a
bin, and each bin keeps its minimum. Unlike the sketches in `fingerprints.py` it takes one step per
word, which is cheap enough for every served article. Updates store signatures, so a change to the
algorithm needs a new update version.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe import numbers

from ..features.unicode import mix_bits
from ..native.jit import Array, jit, jit_internal

_count_trailing_zeros: Any = numbers.trailing_zeros
SIGNATURE_LENGTH = 32
MAX_SIGNATURES = 8192
_MAX_WORDS = 96
_EMPTY_BIN = 0xFFFF
_MIN_SIMILARITY = 0.4
_MIN_EQUAL_BINS = 5
"""A text with fewer words matches only texts with the same words."""
_MAX_KEYS = 12
_AMBIGUOUS = 0xFFFF
"""Replaces the index of a key that unrelated signatures share, such as a pair of stopwords."""
_MIN_WEIGHT, _WEIGHT_SLOPE, _MAX_WEIGHT = 0.35, 3.0, 0.95
"""The probability that is moved to the matched story's labels grows with the similarity."""


@jit
def compute_signatures(hashes: Array, word_offsets: Array) -> Array:
    """Return the signature of each article's title and body."""
    signatures = np.full((len(word_offsets) // 3, SIGNATURE_LENGTH), _EMPTY_BIN, np.uint16)
    for article in range(len(signatures)):
        start = word_offsets[3 * article]
        end = min(word_offsets[3 * article + 2], start + _MAX_WORDS)
        for index in range(np.uint64(start), np.uint64(end)):
            word = mix_bits(hashes[index])
            bin_index, value = word % np.uint64(SIGNATURE_LENGTH), np.uint16(word >> np.uint64(48))
            signatures[article, bin_index] = min(signatures[article, bin_index], value)
    return signatures


@jit
def build_index(signatures: Array) -> Array:
    """Return a hash table of the keys of `signatures`, in which a later key replaces an earlier.

    A slot has the key's high half, and in its low half 1 + the index of the signature.
    """
    slot_count = 64
    while slot_count < 2 * _MAX_KEYS * len(signatures):
        slot_count *= 2
    slots, keys = np.zeros(slot_count, np.uint32), np.empty(_MAX_KEYS, np.uint32)
    for index, signature in enumerate(signatures):
        for key in keys[: _write_keys(signature, keys)]:
            slot, entry = slots[key & slot_count - 1], index + 1
            if slot and (slot ^ key) >> 16 == 0:
                previous = slot & 0xFFFF
                if previous == _AMBIGUOUS or not _compare(signature, signatures[previous - 1]):
                    entry = _AMBIGUOUS
            slots[key & slot_count - 1] = key & 0xFFFF0000 | entry
    return slots


@jit
def apply_near_copies(
    queries: Array,
    probabilities: Array,
    signatures: Array,
    slots: Array,
    class_offsets: Array,
    classes: Array,
    is_multi_label: bool,
) -> None:
    """Move each row of `probabilities`, in place, to the classes of its most similar signature."""
    reviewed, keys = (signatures, slots, class_offsets, classes), np.empty(_MAX_KEYS, np.uint32)
    _apply_to_rows(queries, probabilities, reviewed, keys, is_multi_label)


@jit_internal
def _apply_to_rows(
    queries: Array,
    probabilities: Array,
    reviewed: tuple[Array, Array, Array, Array],
    keys: Array,
    is_multi_label: bool,
) -> None:
    signatures, slots, class_offsets, classes = reviewed
    for article in range(len(queries)):
        match, similarity = _find_match(queries[article], signatures, slots, keys)
        if match >= 0:
            row = probabilities[article]
            weight = min(_WEIGHT_SLOPE * (similarity - _MIN_SIMILARITY) + _MIN_WEIGHT, _MAX_WEIGHT)
            for label in range(len(row)):
                row[label] *= 1 - weight
            match_classes = classes[class_offsets[match] : class_offsets[match + 1]]
            for label in match_classes if is_multi_label else match_classes[:1]:
                row[label] += weight


@jit_internal
def _write_keys(signature: Array, keys: Array) -> int:
    """Write the hashes of the first pairs of consecutive non-empty bins, and return their count."""
    bin_mask = 0
    for index in range(len(signature)):
        bin_mask |= (signature[index] != _EMPTY_BIN) << index
    key_count = 0
    while key_count < _MAX_KEYS and bin_mask & bin_mask - 1:
        first = np.uint64(signature[_count_trailing_zeros(bin_mask)])
        bin_mask &= bin_mask - 1
        pair = first << np.uint64(16) | np.uint64(signature[_count_trailing_zeros(bin_mask)])
        keys[key_count] = pair * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
        key_count += 1
    return key_count


@jit_internal
def _find_match(query: Array, signatures: Array, slots: Array, keys: Array) -> tuple[int, float]:
    """Return the index of the most similar signature, the last among equals, or -1."""
    mask, entries = np.uint64(len(slots) - 1), keys[: _write_keys(query, keys)]
    # Without a branch, the cache misses of all look-ups overlap.
    for index in range(len(entries)):
        slot = slots[keys[index] & mask]
        is_found = ((slot ^ keys[index]) >> 16 == 0) & (slot & 0xFFFF != _AMBIGUOUS)
        entries[index] = (slot & 0xFFFF) * is_found
    match, max_similarity = -1, _MIN_SIMILARITY
    for entry in entries:
        candidate = np.int64(entry) - 1
        if entry and candidate != match:
            similarity = _compare(query, signatures[candidate])
            if similarity > max_similarity or (similarity == max_similarity and candidate > match):
                match, max_similarity = candidate, similarity
    return int(match), max_similarity


@jit_internal
def _compare(left: Array, right: Array) -> float:
    """Return the estimated Jaccard similarity of two near-copies, or 0 for other texts."""
    equal_count = both_empty_count = 0
    # With a constant length, LLVM would unroll the loop instead of vectorising it.
    for index in range(len(left)):
        equal_count += left[index] == right[index]
        both_empty_count += min(left[index], right[index]) == _EMPTY_BIN
    shared_count, union_count = equal_count - both_empty_count, len(left) - both_empty_count
    similarity = shared_count / union_count
    has_enough_words = shared_count >= min(_MIN_EQUAL_BINS, union_count)
    return similarity if has_enough_words and similarity >= _MIN_SIMILARITY else 0.0
