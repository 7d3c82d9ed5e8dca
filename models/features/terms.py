"""Converts words to terms. A term's key is a 64-bit hash whose low 4 bits hold its kind.

Model files store these keys, so a change to how they are computed needs a new format version.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..native.jit import Array, jit, jit_internal
from ..settings import FEATURES
from .unicode import BASE, HANGUL, LETTER, UPPER, extend_hash, mix_bits

WORDS, TITLE, LEAD, CASED, PREFIXES, LINKS, PAIRS, OPENING, LENGTH = range(len(FEATURES))
KIND_MASK = np.uint64(15)
_ONE = np.uint64(1)


class TermRules(NamedTuple):
    """A bit mask of the kinds of term to generate, and the lengths that those kinds use."""

    kinds: int
    lead_words: int = 30
    opening_words: int = 4
    prefix_letters: int = 5


def encode_kinds(names: Iterable[str]) -> int:
    return sum(1 << FEATURES.index(name) for name in names)


def decode_kinds(bits: int) -> list[str]:
    return [name for kind, name in enumerate(FEATURES) if bits >> kind & 1]


def get_kinds(keys: Array) -> Array:
    return (keys & KIND_MASK).astype(np.intp)


@jit
def compute_term_keys(
    codes: Array,
    hashes: Array,
    spans: Array,
    word_offsets: Array,
    hash_steps: Array,
    character_flags: Array,
    rules: TermRules,
) -> tuple[Array, Array, Array]:
    """Return the key and source word of each term occurrence, and each article's offset.

    An article's keys are ordered by kind.
    """
    article_count = len(word_offsets) // 3
    keys = np.empty(6 * len(hashes) + article_count + 1, np.uint64)
    origins = np.empty(len(keys), np.uint32)
    rows = np.zeros(article_count + 1, np.int64)
    count = np.uint64(0)
    for article in range(article_count):
        title, body = word_offsets[3 * article], word_offsets[3 * article + 1]
        links, end = word_offsets[3 * article + 2], word_offsets[3 * article + 3]
        for kind in range(LENGTH + 1):
            if not rules.kinds >> kind & 1:
                continue
            first, last = _get_word_range(kind, title, body, links, end, rules)
            start = count
            if kind == CASED:
                count = _append_capitalised(
                    codes, hashes, spans, character_flags, first, last, keys, origins, count
                )
            elif kind == PREFIXES:
                text = codes, spans, hash_steps, character_flags
                count = _append_prefixes(
                    *text, first, last, keys, origins, count, rules.prefix_letters
                )
            elif kind == PAIRS:
                for word in range(first + _ONE, last):
                    keys[count] = mix_bits(hashes[word - _ONE]) + hashes[word]
                    origins[count] = word - _ONE
                    count += _ONE
            elif kind == LENGTH:
                keys[count], origins[count] = int(2 * np.log2(links - body + 1)), title
                count += np.uint64(links > title)
            else:
                for offset in range(last - first):
                    keys[count + offset] = hashes[first + offset]
                    origins[count + offset] = first + offset
                count += last - first
            for index in range(start, count):
                keys[index] = _convert_to_key(keys[index], np.uint64(kind))
        rows[article + 1] = count
    return keys[: rows[-1]], origins[: rows[-1]], rows


@jit_internal
def _get_word_range(
    kind: int, title: int, body: int, links: int, end: int, rules: TermRules
) -> tuple[np.uint64, np.uint64]:
    """Return the words that terms of `kind` come from, given the first word of each part."""
    first, last = title, links
    if kind == TITLE:
        last = body
    elif kind == LEAD:
        first, last = body, min(body + rules.lead_words, links)
    elif kind == OPENING:
        first, last = body, min(body + rules.opening_words, links)
    elif kind == LINKS:
        first, last = links, end
    return np.uint64(first), np.uint64(last)


@jit_internal
def _convert_to_key(term_hash: np.uint64, kind: np.uint64) -> np.uint64:
    return mix_bits(term_hash + kind * BASE) & ~KIND_MASK | kind


@jit_internal
def _append_capitalised(
    codes: Array,
    hashes: Array,
    spans: Array,
    character_flags: Array,
    first: np.uint64,
    last: np.uint64,
    output: Array,
    origins: Array,
    count: np.uint64,
) -> np.uint64:
    """Select capitalised words without a branch: write every word, but count only those."""
    end = count
    for word in range(first, last):
        origins[end] = word
        end += np.uint64(character_flags[codes[spans[word, 0]]] & UPPER != 0)
    for index in range(count, end):
        output[index] = hashes[origins[index]]
    return end


@jit_internal
def _append_prefixes(
    codes: Array,
    spans: Array,
    hash_steps: Array,
    character_flags: Array,
    first: np.uint64,
    last: np.uint64,
    output: Array,
    origins: Array,
    count: np.uint64,
    length: int,
) -> np.uint64:
    """Hash the first `length` letters of long words, with marks: language-independent stemming."""
    start = long_end = count
    for word in range(first, last):
        is_hangul = character_flags[codes[spans[word, 0]]] & HANGUL != 0
        origins[long_end] = word
        long_end += np.uint64(is_hangul | (spans[word, 1] - spans[word, 0] >= length))
    for index in range(start, long_end):
        word = origins[index]
        prefix, letter_count = _hash_prefix(
            codes, spans[word, 0], spans[word, 1], hash_steps, character_flags, length
        )
        output[count], origins[count] = prefix, word
        count += np.uint64(letter_count >= length)
    return count


@jit_internal
def _hash_prefix(
    codes: Array, start: int, end: int, hash_steps: Array, character_flags: Array, length: int
) -> tuple[np.uint64, int]:
    prefix, letter_count = np.uint64(0), 0
    for index in range(np.uint64(start), np.uint64(end) + np.uint64(1)):
        code = codes[index]
        flags = character_flags[code]
        # A single exit test, true at the same step for nearly every word, is well predicted.
        if (index == np.uint64(end)) | ((letter_count >= length) & (flags & LETTER != 0)):
            break
        prefix = extend_hash(prefix, hash_steps, code)
        letter_count += (flags & LETTER) + 2 * (flags & HANGUL != 0)
    return prefix, letter_count
