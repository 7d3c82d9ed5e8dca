"""Finds phrases in tokenised text, at a cost that does not depend on the number of phrases.

The phrases form a trie of words, stored as a hash table of the keys of all their prefixes. In an
unspaced script the tokeniser emits several n-grams at each character; only the first one counts.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..native.hash_table import Vocabulary, compute_slot_count, find_key
from ..native.jit import Array, jit, jit_internal
from .tokeniser import Words, split_words
from .unicode import mix_bits

NO_NODE = -1
_FILTER_BYTES_PER_PHRASE = 4
NODE, FIRST_WORD, LAST_WORD = range(3)
"""The columns of `PhraseMatches.matches`."""


class PhraseMatches(NamedTuple):
    offsets: Array
    """The matches of article `a` are `matches[offsets[a] : offsets[a + 1]]`."""
    matches: Array
    """One row per occurrence, ordered by first word and then by length. They may overlap."""


class PhraseIndex:
    def __init__(self, phrases: Sequence[str]) -> None:
        words = split_words(phrases)
        keys, offsets = _hash_prefixes(words.hashes, words.spans, words.word_offsets)
        self._trie = Vocabulary(np.empty(0, np.uint64))
        prefix_nodes, has_words = self._trie.add(keys), np.diff(offsets) > 0
        self.node_count, self.node_keys = len(self._trie), self._trie.keys
        self.nodes = np.full(len(phrases), NO_NODE, np.int64)
        """Each phrase's node. Phrases that tokenise alike share one; `NO_NODE` has no word."""
        self.nodes[has_words] = prefix_nodes[offsets[1:][has_words] - 1]
        self._is_phrase = np.zeros(self.node_count, np.bool_)
        self._is_phrase[self.nodes[has_words]] = True
        # A one-hash Bloom filter of first words spares most words the table lookup.
        size = compute_slot_count(_FILTER_BYTES_PER_PHRASE * len(phrases))
        self._filter = np.zeros(size, np.uint8)
        _fill_filter(self._filter, keys[offsets[:-1][has_words]])

    def find(self, words: Words) -> PhraseMatches:
        """Search the title and body of each article. No match spans the two."""
        tables = self._trie.slots, self._is_phrase, self._filter
        return PhraseMatches(*_find_phrases(words.hashes, words.spans, words.word_offsets, *tables))


@jit_internal
def _extend_key(key: np.uint64, word_hash: np.uint64) -> np.uint64:
    return mix_bits(key * np.uint64(3) + word_hash)


@jit_internal
def _is_overlapping_ngram(spans: Array, word: int) -> bool:
    return word > 0 and spans[word, 0] == spans[word - 1, 0]


@jit_internal
def _locate_bit(bloom_filter: Array, key: np.uint64) -> tuple[np.uint64, np.uint8]:
    byte_index = (key >> np.uint64(3)) & np.uint64(len(bloom_filter) - 1)
    return byte_index, np.uint8(1 << (key & np.uint64(7)))


@jit
def _fill_filter(bloom_filter: Array, keys: Array) -> None:
    for key in keys:
        byte_index, bit = _locate_bit(bloom_filter, key)
        bloom_filter[byte_index] |= bit


@jit
def _hash_prefixes(hashes: Array, spans: Array, word_offsets: Array) -> tuple[Array, Array]:
    """Return the key of each prefix of each phrase, and each phrase's offset into the keys."""
    keys, offsets = np.empty(len(hashes), np.uint64), np.zeros(len(word_offsets), np.int64)
    count = 0
    for phrase in range(len(offsets) - 1):
        key = np.uint64(0)
        for word in range(word_offsets[phrase], word_offsets[phrase + 1]):
            if not _is_overlapping_ngram(spans, word):
                key = keys[count] = _extend_key(key, hashes[word])
                count += 1
        offsets[phrase + 1] = count
    return keys[:count], offsets


@jit
def _find_phrases(
    hashes: Array,
    spans: Array,
    word_offsets: Array,
    slots: Array,
    is_phrase: Array,
    bloom_filter: Array,
) -> tuple[Array, Array]:
    offsets, capacity = np.zeros(len(word_offsets) // 3 + 1, np.int64), len(hashes) // 8 + 16
    while True:
        matches = np.empty((capacity, 3), np.int64)
        capacity = _scan(
            hashes, spans, word_offsets, slots, is_phrase, bloom_filter, offsets, matches
        )
        if capacity <= len(matches):
            return offsets, matches[:capacity]


@jit_internal
def _scan(
    hashes: Array,
    spans: Array,
    word_offsets: Array,
    slots: Array,
    is_phrase: Array,
    bloom_filter: Array,
    offsets: Array,
    matches: Array,
) -> int:
    """Return the number of matches. Only those that fit are written to `matches`."""
    count = 0
    for part in range(len(word_offsets) - 1):
        end = word_offsets[part + 1]
        for first in range(word_offsets[part], end if part % 3 < 2 else 0):
            byte_index, bit = _locate_bit(bloom_filter, _extend_key(np.uint64(0), hashes[first]))
            if not bloom_filter[byte_index] & bit or _is_overlapping_ngram(spans, first):
                continue
            key = np.uint64(0)
            for last in range(first, end):
                if _is_overlapping_ngram(spans, last):
                    continue
                key = _extend_key(key, hashes[last])
                node = np.int64(find_key(slots, len(is_phrase), key))
                if node == len(is_phrase):
                    break
                if is_phrase[node] and count < len(matches):
                    matches[count, NODE], matches[count, FIRST_WORD] = node, first
                    matches[count, LAST_WORD] = last
                count += is_phrase[node]
        offsets[part // 3 + 1] = count
    return count
