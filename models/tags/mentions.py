"""Finds the tags that an article mentions by name, and describes how prominently.

Of overlapping names the leftmost, then the longest, wins. A name that several tags share goes to
the one that the rest of the article supports best.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..features.phrases import FIRST_WORD, LAST_WORD, NODE, PhraseIndex
from ..features.tokeniser import Words
from ..features.unicode import UPPER, get_character_tables
from ..native.jit import Array, jit, jit_internal
from .sparse_rows import Suggestions
from .tag_table import Spelling, TagTable

FEATURES = (
    "present",
    "count",
    "title",
    "position",
    "lower_case",
    "phrase",
    "embedded",
    "tied",
    "homograph",
    "shortened",
)
PRESENT, COUNT, TITLE, POSITION, LOWER_CASE, PHRASE, EMBEDDED, TIED, HOMOGRAPH, SHORTENED = range(
    10
)
"""The columns of `Mentions.suggestions.values`. `_describe_occurrence` defines them."""

# The flags of a spelling.
_CAPITALISED, _PROPER, _ACRONYM, _PUNCTUATED, _SHORTENED, _SINGULAR, _PLURAL = (
    1 << bit for bit in range(7)
)
_FLAGS_BY_KIND = {"listed": 0, "shortened": _SHORTENED, "singular": _SINGULAR}
# The columns of an occurrence: those of a phrase match, and these.
_TAG, _END, _IS_LOWER_CASE, _FLAGS = range(3, 7)

_COMMON_NOUN_TYPES = {
    "topic",
    "subject",
    "keyword",
    "concept",
    "category",
    "section",
    "tag",
    "theme",
}
_PUNCTUATION = ".,;:!?\n。、，"
_PUNCTUATION_CODES = tuple(map(ord, _PUNCTUATION))
_has_punctuation = re.compile(f"[{_PUNCTUATION}]").search
_SPACE = ord(" ")
_FIRST_KATAKANA, _LAST_KATAKANA, _LONG_VOWEL = 0x30A1, 0x30FA, 0x30FC


class Mentions(NamedTuple):
    suggestions: Suggestions
    keys: Array
    """For each suggestion, the hash of the words of its first mention."""
    spans: Array
    """For each suggestion, the start and end of its first mention in the text."""


class _Spellings(NamedTuple):
    """Phrase node `n` has the spellings `offsets[n] : offsets[n + 1]`."""

    offsets: Array
    tags: Array
    flags: Array
    suffixes: Array
    """The code of a final symbol that is no part of a word, as in `Disney+`, or 0."""


class MentionFinder:
    def __init__(self, table: TagTable) -> None:
        spellings = list(table.iter_spellings())
        self._index = PhraseIndex([spelling.text for spelling in spellings])
        suffixes = np.array(
            [ord(s.text[-1]) if s.text.endswith(("+", "#")) else 0 for s in spellings], np.int64
        )
        order = np.lexsort((suffixes == 0, self._index.nodes))
        self._spellings = _Spellings(
            np.searchsorted(self._index.nodes[order], np.arange(self._index.node_count + 1)),
            np.array([spelling.tag for spelling in spellings], np.int64)[order],
            np.array([*map(_compute_flags, spellings)], np.int64)[order],
            suffixes[order],
        )
        self._parents, self.scratch = table.parents, np.zeros(len(table.parents) + 1, np.int64)

    def find(self, words: Words, score_context: Callable[[Array, Array], Array] | None) -> Mentions:
        """`score_context(offsets, tags)` returns how well each tag fits its article, in [0, 1]."""
        text = words.codes, words.spans, words.word_offsets, get_character_tables()[1]
        offsets, occurrences, contested = _select_occurrences(
            *self._index.find(words), self._spellings, *text
        )
        context = (
            score_context(offsets, contested)
            if score_context
            else np.zeros(len(contested), np.float32)
        )
        _add_support(offsets, occurrences, self._parents, self.scratch, context)
        *suggestions, nodes, spans = _aggregate(offsets, occurrences, context, self.scratch, *text)
        return Mentions(Suggestions(*suggestions), self._index.node_keys[nodes], spans)


def _compute_flags(spelling: Spelling) -> int:
    text, tag_type = spelling.text, spelling.type.casefold()
    flags = _FLAGS_BY_KIND[spelling.kind] | (_PUNCTUATED if _has_punctuation(text) else 0)
    flags |= _PLURAL if text.endswith("s") else 0
    if len(text) <= 3 and text.isupper() and sum(map(str.isupper, text)) > 1:
        flags |= _ACRONYM
    if text[:1].isupper() and tag_type not in _COMMON_NOUN_TYPES:
        flags |= _CAPITALISED | (_PROPER if tag_type else 0)
    return flags


@jit
def _select_occurrences(
    match_offsets: Array,
    matches: Array,
    spellings: _Spellings,
    codes: Array,
    spans: Array,
    word_offsets: Array,
    character_flags: Array,
) -> tuple[Array, Array, Array]:
    """Return each article's offset, one row per mention and possible tag, and the contested tags.

    The last has a row's tag if its mention has other rows, and otherwise the largest uint32.
    """
    nodes = matches[:, NODE]
    capacity = (spellings.offsets[nodes + 1] - spellings.offsets[nodes]).sum()
    occurrences, contested = (
        np.empty((capacity, _FLAGS + 1), np.int64),
        np.empty(capacity, np.uint32),
    )
    offsets, size = np.zeros(len(match_offsets), np.int64), 0
    for article in range(len(offsets) - 1):
        index, end, next_word = match_offsets[article], match_offsets[article + 1], 0
        starts = spans[word_offsets[3 * article] : word_offsets[3 * article + 2], 0]
        has_case = _has_upper(codes, starts, character_flags)
        while index < end:
            start = index
            while index < end and matches[index, FIRST_WORD] == matches[start, FIRST_WORD]:
                index += 1
            for longest in range(index - 1, start - 1, -1):
                if matches[longest, FIRST_WORD] < next_word:
                    break
                count = _append_spellings(
                    matches[longest],
                    spellings,
                    codes,
                    spans,
                    character_flags,
                    has_case,
                    occurrences[size:],
                )
                for row in range(size, size + count):
                    contested[row] = occurrences[row, _TAG] if count > 1 else 2**32 - 1
                size += count
                next_word = matches[longest, LAST_WORD] + 1 if count else next_word
        offsets[article + 1] = size
    return offsets, occurrences[:size], contested[:size]


@jit_internal
def _is_upper(code: Any, character_flags: Array) -> bool:
    return character_flags[code] & UPPER != 0


@jit_internal
def _has_upper(codes: Array, indices: Array, character_flags: Array) -> bool:
    for index in indices:  # noqa: SIM110
        if _is_upper(codes[index], character_flags):
            return True
    return False


@jit_internal
def _is_katakana(code: int) -> bool:
    return _FIRST_KATAKANA <= code <= _LAST_KATAKANA or code == _LONG_VOWEL


@jit_internal
def _append_spellings(
    match: Array,
    spellings: _Spellings,
    codes: Array,
    spans: Array,
    character_flags: Array,
    has_case: bool,
    occurrences: Array,
) -> int:
    """Write a row for each tag with a spelling that fits the text of `match`. Return their count.

    The text ends with a separator, so `codes[end]` and `codes[start - 1]` exist.
    """
    start, end = np.int64(spans[match[FIRST_WORD], 0]), np.int64(spans[match[LAST_WORD], 1])
    for edge in start, end:  # A run of katakana is one word.
        if _is_katakana(codes[edge - 1]) and _is_katakana(codes[edge]):
            return 0
    capital_count, has_punctuation, count, has_suffix = 0, False, 0, False
    for code in codes[start:end]:
        capital_count += _is_upper(code, character_flags)
        has_punctuation |= code in _PUNCTUATION_CODES
    for index in range(spellings.offsets[match[NODE]], spellings.offsets[match[NODE] + 1]):
        flags, suffix, tag = (
            spellings.flags[index],
            spellings.suffixes[index],
            spellings.tags[index],
        )
        is_lower_case = flags & _CAPITALISED != 0 and has_case and not capital_count
        if (
            (codes[end] != suffix if suffix else has_suffix)
            or (has_punctuation and not flags & _PUNCTUATED)
            or (is_lower_case and flags & _PROPER)
            or (flags & _ACRONYM and capital_count < 2)
            or (
                flags & _SINGULAR and flags & _CAPITALISED and not is_lower_case
            )  # Williams, William
            or _has_tag(occurrences[:count], tag)
        ):
            continue
        has_suffix, row = suffix != 0, occurrences[count]
        row[NODE], row[FIRST_WORD], row[LAST_WORD] = (
            match[NODE],
            match[FIRST_WORD],
            match[LAST_WORD],
        )
        row[_TAG], row[_END], row[_IS_LOWER_CASE] = tag, end + has_suffix, is_lower_case
        row[_FLAGS] = flags
        count += 1
    return count


@jit_internal
def _has_tag(occurrences: Array, tag: int) -> bool:
    for index in range(len(occurrences)):  # noqa: SIM110
        if occurrences[index, _TAG] == tag:
            return True
    return False


@jit_internal
def _find_mention_end(occurrences: Array, start: int, end: int) -> int:
    """Return the end of the rows of the mention that begins at row `start`."""
    index = start
    while index < end and occurrences[index, FIRST_WORD] == occurrences[start, FIRST_WORD]:
        index += 1
    return index


@jit
def _add_support(
    offsets: Array, occurrences: Array, parents: Array, marks: Array, context: Array
) -> None:
    """Add to `context` 4 for a tag with an uncontested mention, and 1 for its parent's or child's.

    `marks` is zero on entry and on return. Its last element stands for "no parent".
    """
    is_mentioned, has_mentioned_child = 1, 2
    for article in range(len(offsets) - 1):
        index, end = offsets[article], offsets[article + 1]
        while index < end:
            tag, mention_end = occurrences[index, _TAG], _find_mention_end(occurrences, index, end)
            if mention_end == index + 1:
                marks[tag] |= is_mentioned
                marks[parents[tag]] |= has_mentioned_child
            index = mention_end
        for index in range(offsets[article], end):
            tag = occurrences[index, _TAG]
            context[index] += 4 * (marks[tag] & is_mentioned) + (marks[parents[tag]] & is_mentioned)
            context[index] += marks[tag] & has_mentioned_child != 0
            context[index] -= 0.5 * occurrences[index, _IS_LOWER_CASE]
        for tag in occurrences[offsets[article] : end, _TAG]:
            marks[tag] = marks[parents[tag]] = 0


@jit
def _aggregate(
    offsets: Array,
    occurrences: Array,
    context: Array,
    positions: Array,
    codes: Array,
    spans: Array,
    word_offsets: Array,
    character_flags: Array,
) -> tuple[Array, Array, Array, Array, Array]:
    """Give each mention to its best tag, and return one row per article and tag.

    `positions` is zero on entry and on return. In between, it holds row indices plus one.
    """
    tag_offsets, tags = np.zeros(len(offsets), np.int64), np.empty(len(context), np.uint32)
    values, current = (
        np.empty((len(tags), len(FEATURES)), np.float32),
        np.empty(len(FEATURES), np.float32),
    )
    nodes, text_spans, size = np.empty(len(tags), np.int64), np.empty((len(tags), 2), np.int64), 0
    for article in range(len(offsets) - 1):
        index, end = offsets[article], offsets[article + 1]
        while index < end:
            best, tie_count, mention_end = index, 1, _find_mention_end(occurrences, index, end)
            for other in range(index + 1, mention_end):
                if context[other] >= context[best]:
                    tie_count = tie_count + 1 if context[other] == context[best] else 1
                    best = best if tie_count > 1 else other
            row, tag, index = occurrences[best], occurrences[best, _TAG], mention_end
            _describe_occurrence(
                row, word_offsets[3 * article :], codes, spans, character_flags, current
            )
            current[TIED] = np.log2(tie_count)
            if positions[tag]:
                _merge_features(values[positions[tag] - 1], current)
                continue
            tags[size], nodes[size], positions[tag] = tag, row[NODE], size + 1
            text_spans[size, 0], text_spans[size, 1] = spans[row[FIRST_WORD], 0], row[_END]
            for column in range(len(FEATURES)):
                values[size, column] = current[column]
            size += 1
        for position in range(tag_offsets[article], size):
            positions[tags[position]] = 0
            values[position, COUNT] = np.log(values[position, COUNT])
        tag_offsets[article + 1] = size
    return tag_offsets, tags[:size], values[:size], nodes[:size], text_spans[:size]


@jit_internal
def _describe_occurrence(
    row: Array,
    part_offsets: Array,
    codes: Array,
    spans: Array,
    character_flags: Array,
    values: Array,
) -> None:
    first, last, end = row[FIRST_WORD], row[LAST_WORD], row[_END]
    values[PRESENT] = values[COUNT] = 1
    values[TITLE] = is_in_title = first < part_offsets[1]
    values[POSITION] = np.log1p(max(first - part_offsets[1], 0) / 20)
    values[LOWER_CASE], values[PHRASE] = row[_IS_LOWER_CASE], last > first
    # Probably an ordinary word, such as turkey for Turkey. A plural name is more often a topic.
    is_one_word = last == first and not row[_FLAGS] & (_SINGULAR | _PLURAL)
    values[HOMOGRAPH] = row[_IS_LOWER_CASE] * is_one_word
    values[SHORTENED] = row[_FLAGS] & _SHORTENED != 0
    # The start of a longer name, such as Paris in Paris Hilton. A title may capitalise every word.
    values[EMBEDDED] = (
        not is_in_title and codes[end] == _SPACE and _is_upper(codes[end + 1], character_flags)
    )


@jit_internal
def _merge_features(values: Array, later: Array) -> None:
    """A doubt remains only if it applies to every mention."""
    values[COUNT] += 1
    values[PHRASE] = max(values[PHRASE], later[PHRASE])
    for column in LOWER_CASE, EMBEDDED, TIED, HOMOGRAPH, SHORTENED:
        values[column] = min(values[column], later[column])
