"""Per-character tables for hashing words and classifying characters.

A word's hash is a polynomial over its folded letters: `hash = hash * BASE + mix_bits(letter)`.
A character that folds to several letters (é, ß, ﬁ, 한) applies them in one step,
`hash * multiplier + addend`. Composed and decomposed accents, and upper and lower case, therefore
hash equally without a normalisation pass. A separator is (0, 0), which resets the hash. An
invisible character is (1, 0), which leaves it unchanged.

Model files store these hashes, so a change here needs a new format version.
"""

import functools
import unicodedata

import numpy as np

from ..native.jit import Array, jit, jit_internal

BASE = np.uint64(0x9E3779B97F4A7C15)
LAST_CODE_POINT = 0x323AF
"""The last ideograph. Characters beyond it are separators."""

# Character flags.
LETTER = 1  # Counts towards the length of a word, unlike a mark.
MARK = 2
UPPER = 4
UNSPACED = 8  # Belongs to a script without spaces between words.
IDEOGRAPH = 16
HANGUL = 32  # Starts a Korean syllable, which counts as three letters.

_IDEOGRAPHS = [(0x3005, 0x3007), (0x3400, 0x9FFF), (0xF900, 0xFAFF), (0x20000, LAST_CODE_POINT - 1)]
# Thai, Lao and Tibetan; Myanmar; Khmer; kana.
_SYLLABLES = [(0x0E00, 0x109F), (0x1780, 0x17FF), (0x3040, 0x30FF), (0xFF66, 0xFF9F)]
_FIRST_SYLLABLE, _FIRST_IDEOGRAPH = np.uint32(_SYLLABLES[0][0]), np.uint32(_IDEOGRAPHS[0][0])
_FIRST_PUNCTUATION = np.uint32(0x2000)
"""No unspaced script lies between this and `_FIRST_IDEOGRAPH`."""
# Korean vowels and finals complete a syllable, and half-width voicing signs a kana, as marks do.
_MARKS = [(0x1160, 0x11FF), (0xFF9E, 0xFF9F)]
# Soft hyphen, the dot of the Turkish İ, Arabic tatweel, joiners and direction marks, word joiner,
# variation selectors, byte-order mark.
_INVISIBLE = [0xAD, 0x307, 0x640, *range(0x200C, 0x2010), 0x2060, *range(0xFE00, 0xFE10), 0xFEFF]
_FLAGS_BY_CATEGORY = {"Lu": LETTER | UPPER, "Lt": LETTER | UPPER, "Mn": MARK, "Mc": MARK}
_FLAGS_BY_CATEGORY |= dict.fromkeys(["Ll", "Lm", "Lo", "Nd", "Nl"], LETTER)


def get_code_points(text: str) -> Array:
    """Convert `text` to UTF-32. numpy is three times as fast as the codec."""
    return np.frombuffer(np.array(text), np.uint32, len(text))


def fold_text(text: str) -> str:
    """Decompose and casefold `text`, remove invisible characters, and map the Turkish ı to i."""
    folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    for invisible in _INVISIBLE:
        folded = folded.replace(chr(invisible), "")
    return folded.replace("ı", "i")


@functools.cache
def get_character_tables() -> tuple[Array, Array]:
    """Return the (multiplier, addend) and the flags of each code point up to the last ideograph."""
    character_flags = np.full(LAST_CODE_POINT + 1, LETTER, np.uint8)
    # Planes 2 and 3 hold nothing but ideographs, so only the first two need looking up.
    categories = map(unicodedata.category, map(chr, range(0x20000)))
    character_flags[:0x20000] = [_FLAGS_BY_CATEGORY.get(category, 0) for category in categories]
    character_flags[LAST_CODE_POINT] = 0
    for first, last in _MARKS:
        character_flags[first : last + 1] = MARK
    for ranges, flag in (_SYLLABLES, UNSPACED), (_IDEOGRAPHS, UNSPACED | IDEOGRAPH):
        for first, last in ranges:
            script = character_flags[first : last + 1]
            script[script != 0] |= flag
    character_flags[0x1100:0x1160] = character_flags[0xAC00:0xD7A4] = LETTER | HANGUL
    character_flags[_INVISIBLE] = 0
    characters = np.flatnonzero(character_flags)
    delimited = np.stack([characters, np.zeros_like(characters)], axis=1).astype("<u4")
    hash_steps = np.zeros(LAST_CODE_POINT + 1, [("multiplier", np.uint64), ("addend", np.uint64)])
    _fill_hash_steps(
        hash_steps, characters, get_code_points(fold_text(delimited.tobytes().decode("utf-32-le")))
    )
    hash_steps[_INVISIBLE] = (1, 0)
    return hash_steps, character_flags


@jit
def _fill_hash_steps(hash_steps: Array, characters: Array, letters: Array) -> None:
    """`letters` holds the folded form of each of `characters`, terminated by a zero."""
    index = 0
    for character in characters:
        multiplier, addend = np.uint64(1), np.uint64(0)
        while letters[index]:
            multiplier *= BASE
            addend = addend * BASE + mix_bits(np.uint64(letters[index]))
            index += 1
        hash_steps[character]["multiplier"], hash_steps[character]["addend"] = multiplier, addend
        index += 1


@jit
def has_unspaced_script(codes: Array, character_flags: Array) -> bool:
    """Scan the flags only if a vectorised test finds a code point in a range of such scripts."""
    is_possible = False
    for index in range(len(codes)):
        is_possible |= (codes[index] >= _FIRST_IDEOGRAPH) | (
            np.uint32(codes[index] - _FIRST_SYLLABLE) < _FIRST_PUNCTUATION - _FIRST_SYLLABLE
        )
    flags = 0
    for index in range(len(codes) if is_possible else 0):
        flags |= character_flags[codes[index]]
    return flags & UNSPACED != 0


@jit_internal
def extend_hash(word_hash: np.uint64, hash_steps: Array, code: int) -> np.uint64:
    """Return `word_hash` extended by the character `code`."""
    return word_hash * hash_steps[code]["multiplier"] + hash_steps[code]["addend"]


@jit_internal
def mix_bits(number: np.uint64) -> np.uint64:
    """Mix `number` so that every input bit affects every output bit."""
    number *= BASE
    number = (number ^ (number >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return number ^ (number >> np.uint64(32))
