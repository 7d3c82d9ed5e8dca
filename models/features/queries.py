"""Evaluates many Boolean queries on tokenised text.

Only the queries with a phrase in an article are evaluated for it, and those that match empty text.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from ..native.jit import Array, jit, jit_internal
from .phrases import FIRST_WORD, NODE, PhraseIndex
from .tokeniser import Words

Operator = Literal["AND", "OR", "NOT"]
_AND, _OR, _NOT = -1, -2, -3
_OPCODES = {"AND": _AND, "OR": _OR, "NOT": _NOT}


class Phrase(NamedTuple):
    text: str
    """It must contain a word."""
    is_title_only: bool


Query = Sequence[Phrase | Operator]
"""In postfix order."""


class _Programs(NamedTuple):
    codes: Array
    """An opcode, or an operand: 2 * node for a phrase anywhere, plus 1 for one in the title."""
    offsets: Array
    candidates: Array
    """The queries that contain each node. Those that match empty text follow the last node's."""
    candidate_offsets: Array


class QueryIndex:
    def __init__(self, queries: Sequence[Query]) -> None:
        items = [item for query in queries for item in query]
        self._phrases = PhraseIndex([item.text for item in items if isinstance(item, Phrase)])
        nodes, node_count = iter(self._phrases.nodes.tolist()), self._phrases.node_count
        codes = np.array(
            [
                2 * next(nodes) + item.is_title_only if isinstance(item, Phrase) else _OPCODES[item]
                for item in items
            ]
        )
        lengths = [len(query) for query in queries]
        offsets = np.cumsum([0, *lengths])
        unconditional = _find_empty_text_matches(codes, offsets, node_count)
        keys = np.r_[codes[codes >= 0] // 2, np.full(len(unconditional), node_count)]
        owners = np.r_[np.repeat(np.arange(len(queries)), lengths)[codes >= 0], unconditional]
        candidate_offsets = np.r_[0, np.bincount(keys, minlength=node_count + 1).cumsum()]
        self._programs = _Programs(codes, offsets, owners[keys.argsort()], candidate_offsets)

    def search(self, words: Words, is_enabled: Array) -> tuple[Array, Array]:
        """Return the article and the query of each match, sorted by both."""
        keys = _search(*self._phrases.find(words), words.word_offsets, is_enabled, self._programs)
        return np.divmod(np.sort(keys), len(is_enabled))


@jit_internal
def _evaluate(codes: Array, last_articles: Array, article: int) -> bool:
    """The stack is the bits of an integer, which holds the deepest query that can be parsed."""
    stack = 0
    for code in codes:
        if code == _NOT:
            stack ^= 1
        elif code == _AND:
            stack = (stack >> 1) & (stack | ~1)
        elif code == _OR:
            stack = (stack >> 1) | (stack & 1)
        else:
            stack = stack << 1 | (last_articles[code] == article)
    return stack & 1 == 1


@jit
def _find_empty_text_matches(codes: Array, offsets: Array, node_count: int) -> Array:
    last_articles = np.full(2 * node_count, -1)
    is_match = np.zeros(len(offsets) - 1, np.bool_)
    for query in range(len(is_match)):
        is_match[query] = _evaluate(codes[offsets[query] : offsets[query + 1]], last_articles, 0)
    return np.nonzero(is_match)[0]


@jit
def _search(
    match_offsets: Array,
    matches: Array,
    word_offsets: Array,
    is_enabled: Array,
    programs: _Programs,
) -> Array:
    """Return `article * query_count + query` for each match."""
    codes, offsets, candidates, candidate_offsets = programs
    node_count = len(candidate_offsets) - 2
    # The last article in which each operand occurred, and for which each query was evaluated.
    last_articles, last_evaluated = np.full(2 * node_count, -1), np.full(len(is_enabled), -1)
    keys = [0] * 0
    for article in range(len(match_offsets) - 1):
        start, end = match_offsets[article], match_offsets[article + 1]
        for index in range(start, end):
            is_in_title = matches[index, FIRST_WORD] < word_offsets[3 * article + 1]
            last_articles[2 * matches[index, NODE]] = article
            last_articles[2 * matches[index, NODE] + is_in_title] = article
        for index in range(start, end + 1):
            node = matches[index, NODE] if index < end else node_count
            for query in candidates[candidate_offsets[node] : candidate_offsets[node + 1]]:
                if is_enabled[query] and last_evaluated[query] != article:
                    last_evaluated[query] = article
                    if _evaluate(
                        codes[offsets[query] : offsets[query + 1]], last_articles, article
                    ):
                        keys.append(article * len(is_enabled) + query)
    return np.array(keys)
