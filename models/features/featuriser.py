"""Converts articles to vectors over a fixed vocabulary, identically in training and serving."""

from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
import numpy as np

from ..native.hash_table import Vocabulary, find_keys
from ..native.jit import Array, jit
from ..settings import FEATURES
from ..storage.parts import Part, stored_as
from .normaliser import Normaliser
from .terms import WORDS, TermRules, compute_term_keys, get_kinds
from .texts import Texts
from .tokeniser import Words
from .unicode import get_character_tables
from .weighting import (
    ALL_WORDS,
    KNOWN_WORDS,
    Vectors,
    Weighting,
    compute_weights,
    compute_word_statistics,
    count_occurrences,
)

_RawFeatures = tuple[Array, Array, Array, Array, int, int]


class _Tables(NamedTuple):
    """The featuriser's state, as the kernels take it."""

    hash_steps: Array
    character_flags: Array
    rules: TermRules
    slots: Array
    count_buffer: Array
    surprisals: Array
    weighting: Weighting


class Features(msgspec.Struct):
    vectors: Vectors
    word_statistics: Array
    word_count: int
    unknown_count: int
    words: Words
    origins: Array
    """For each term of `vectors`, the index in `words` of its first occurrence."""


@dataclass(eq=False)
class Featuriser(Part, tag="Featuriser"):
    keys: Array
    """The term keys, sorted by kind and then by descending frequency."""
    idf: Array
    """Each term's inverse document or class frequency."""
    surprisals: Array = field(metadata=stored_as("surprises"))
    """log(N/df) for each term of the kind `WORDS`."""
    is_logarithmic: bool = field(metadata=stored_as("logarithmic"))
    normaliser: Normaliser | None
    boosts: tuple[float, ...]
    lead_words: int
    opening_words: int
    prefix_letters: int

    def __post_init__(self) -> None:
        self.validate_array("keys", np.uint64, None)
        kinds = get_kinds(self.keys)
        is_valid = np.all(np.diff(kinds) >= 0) and np.all(kinds < len(FEATURES))
        self.validate_field("keys", is_valid, f"have ascending kinds below {len(FEATURES)}", kinds)
        self.kind_ends = compute_kind_ends(kinds)
        self.validate_array("idf", np.float32, len(self.keys))
        self.validate_array("surprisals", np.float32, self.kind_ends[WORDS])
        used_kinds = np.flatnonzero(np.bincount(kinds))
        self.kinds = sum(1 << kind for kind in used_kinds.tolist())
        self.vocabulary = Vocabulary(self.keys)
        self.count_buffer = np.zeros(len(self.keys) + 1, np.uint32)
        for name in "lead_words", "opening_words", "prefix_letters":
            self.validate_field(name, 0 < getattr(self, name) < 2**31, "be in (0, 2**31)")
        boosts, kind_count = np.array(self.boosts, np.float32), self.kinds.bit_length()
        is_valid = np.isfinite(boosts).all() and len(boosts) >= kind_count
        self.validate_field("boosts", is_valid, f"have at least {kind_count} finite values")
        self.rules = TermRules(self.kinds, self.lead_words, self.opening_words, self.prefix_letters)
        self.weighting = Weighting(
            self.idf, self.kind_ends[used_kinds], boosts[used_kinds], self.is_logarithmic
        )
        self._tables = _Tables(
            *get_character_tables(),
            self.rules,
            self.vocabulary.slots,
            self.count_buffer,
            self.surprisals,
            self.weighting,
        )

    def transform(self, texts: Texts) -> Features:
        words = self.normaliser.apply(texts.words) if self.normaliser else texts.words
        raw, origins = _transform_words(*words[1:], self._tables)
        return Features(Vectors(*raw[:3]), *raw[3:], words, origins)


def compute_kind_ends(kinds: Array) -> Array:
    return np.cumsum(np.bincount(kinds, minlength=len(FEATURES)))


@jit
def count_words(word_offsets: Array) -> Array:
    """Return the number of words in each article's title and body."""
    counts = np.empty(len(word_offsets) // 3, np.int64)
    for article in range(len(counts)):
        counts[article] = word_offsets[3 * article + 2] - word_offsets[3 * article]
    return counts


@jit
def _transform_words(
    codes: Array, hashes: Array, spans: Array, word_offsets: Array, tables: _Tables
) -> tuple[_RawFeatures, Array]:
    hash_steps, character_flags, rules, slots, count_buffer, surprisals, weighting = tables
    keys, origins, key_rows = compute_term_keys(
        codes, hashes, spans, word_offsets, hash_steps, character_flags, rules
    )
    rows, terms, counts = count_occurrences(
        find_keys(slots, len(weighting.idf), keys), key_rows, count_buffer, origins
    )
    values = compute_weights(rows, terms, counts, weighting)
    word_statistics = compute_word_statistics(
        rows, terms, counts, count_words(word_offsets), surprisals
    )
    words = known = 0.0
    for article in range(len(word_statistics)):
        words += word_statistics[article, ALL_WORDS]
        known += word_statistics[article, KNOWN_WORDS]
    return (rows, terms, values, word_statistics, int(words), int(words - known)), origins
