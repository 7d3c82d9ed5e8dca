"""Splits text into words, each with a span and a hash.

A batch is one array of code points, none above `LAST_CODE_POINT`. Each article has three parts
(title, body, links), and a separator ends each part. A word's span is its (start, end) in that
array. The words of part `p` are `word_offsets[p] : word_offsets[p + 1]`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..native.jit import Array, jit, jit_internal
from ..native.strings import concatenate_code_points
from .unicode import (
    IDEOGRAPH,
    LAST_CODE_POINT,
    MARK,
    UNSPACED,
    extend_hash,
    get_character_tables,
    get_code_points,
    has_unspaced_script,
)
from .word_edges import scan_spaced_script


class Words(NamedTuple):
    parts: list[str]
    codes: Array
    hashes: Array
    spans: Array
    word_offsets: Array

    @property
    def text(self) -> str:
        """The text that `spans` index. It is joined on each access."""
        return "\n".join(self.parts)


def split_words(parts: Sequence[str]) -> Words:
    parts = list(parts)
    codes, ends = concatenate_code_points(parts, LAST_CODE_POINT)
    hash_steps, character_flags = get_character_tables()
    # The slow path is selected here, so that it is compiled only for text that needs it.
    if has_unspaced_script(codes, character_flags):
        return Words(parts, codes, *_scan_any_script(codes, ends, hash_steps, character_flags))
    return Words(parts, codes, *scan_spaced_script(codes, ends, hash_steps))


def hash_words(spellings: Sequence[str]) -> Array:
    """Return the hash of each spelling as a single word, ignoring separators."""
    ends = np.cumsum([len(spelling) for spelling in spellings], dtype=np.int64)
    return _hash_spellings(get_code_points("".join(spellings)), ends, get_character_tables()[0])


@jit
def _hash_spellings(codes: Array, ends: Array, hash_steps: Array) -> Array:
    hashes = np.zeros(len(ends), np.uint64)
    for word, end in enumerate(ends):
        for index in range(ends[word - 1] if word else 0, end):
            code = min(codes[index], LAST_CODE_POINT)
            if hash_steps[code]["multiplier"]:
                hashes[word] = extend_hash(hashes[word], hash_steps, code)
    return hashes


@jit
def _scan_any_script(
    codes: Array, ends: Array, hash_steps: Array, character_flags: Array
) -> tuple[Array, Array, Array]:
    """The slow path, for scripts without spaces, in which character n-grams replace words."""
    hashes = np.empty(3 * len(codes), np.uint64)
    spans = np.empty((len(hashes), 2), np.uint32)
    word_offsets = np.zeros(len(ends) + 1, np.int64)
    index = count = 0
    for part, end in enumerate(ends):
        while index < end:
            if character_flags[codes[index]] & UNSPACED:
                count = _append_ngrams(
                    codes, index, hash_steps, character_flags, hashes, spans, count
                )
                index += 1
                continue
            start, word_hash = index, np.uint64(0)
            while True:
                code = codes[index]
                if character_flags[code] & UNSPACED or not hash_steps[code]["multiplier"]:
                    break
                word_hash = extend_hash(word_hash, hash_steps, code)
                index += 1
                if not word_hash:
                    break
            hashes[count], spans[count, 0], spans[count, 1] = word_hash, start, index
            count += word_hash != 0
            index = max(index, start + 1)
        word_offsets[part + 1] = count
    return hashes[:count], spans[:count], word_offsets


@jit_internal
def _append_ngrams(
    codes: Array,
    start: int,
    hash_steps: Array,
    character_flags: Array,
    hashes: Array,
    spans: Array,
    count: int,
) -> int:
    """Append the n-grams at `start`: up to 2 ideographs or 3 other letters. Return the count."""
    index, ngram_hash = start, np.uint64(0)
    for _ in range(2 if character_flags[codes[start]] & IDEOGRAPH else 3):
        code = codes[index]
        if not character_flags[code] & UNSPACED or character_flags[code] & MARK:
            break
        while True:  # Consume the letter and its combining marks.
            ngram_hash = extend_hash(ngram_hash, hash_steps, code)
            index += 1
            code = codes[index]
            if not character_flags[code] & MARK or not character_flags[code] & UNSPACED:
                break
        hashes[count], spans[count, 0], spans[count, 1] = ngram_hash, start, index
        count += 1
    return count
