"""Parses the `when` of a rule: words, "quoted phrases", AND, OR, NOT, parentheses and `title:`.

NOT binds tightest, then AND, then OR. Adjacent terms are joined by AND.
"""

import re

from ...models.features.queries import Operator, Phrase

MAX_QUERY_CHARACTERS = 10_000
MAX_QUERY_DEPTH = 20
"""Each level adds at most two values to the evaluator's stack of 63."""

_QUOTES = '"“”„«»'
_TOKEN = re.compile(
    rf"[{_QUOTES}][^{_QUOTES}]*[{_QUOTES}]|[(){_QUOTES}]|(?i:title) ?:|[^\s(){_QUOTES}]+"
)
# Syntax of other query languages, which the tokeniser would drop without a trace.
_UNSUPPORTED = re.compile(r"[*?|&;]|,(?!\d)|^[-+!]|^\w+:|^'")


def parse_query(query: str) -> list[Phrase | Operator]:
    """Return `query` in postfix order. Raise ValueError if it is invalid."""
    if len(query) > MAX_QUERY_CHARACTERS:
        raise ValueError(f"it has {len(query):,} characters; the limit is {MAX_QUERY_CHARACTERS:,}")
    parser = _Parser(_TOKEN.findall(query))
    parser.parse_disjunction(False, 0)
    if parser.peek():
        raise ValueError("it has a ) without a (")
    return parser.output


class _Parser:
    def __init__(self, tokens: list[str]) -> None:
        self._tokens = tokens[::-1]
        self.output: list[Phrase | Operator] = []

    def peek(self) -> str:
        """Return the next token in upper case, or "" at the end."""
        return self._tokens[-1].upper().replace(" :", ":") if self._tokens else ""

    def parse_disjunction(self, is_title_only: bool, depth: int) -> None:
        self._parse_conjunction(is_title_only, depth)
        while self._accept("OR"):
            self._parse_conjunction(is_title_only, depth)
            self.output.append("OR")

    def _parse_conjunction(self, is_title_only: bool, depth: int) -> None:
        self._parse_operand(is_title_only, depth)
        while self._accept("AND") or self.peek() not in ("", "OR", ")"):
            self._parse_operand(is_title_only, depth)
            self.output.append("AND")

    def _parse_operand(self, is_title_only: bool, depth: int) -> None:
        if depth > MAX_QUERY_DEPTH:
            raise ValueError(f"it is nested more than {MAX_QUERY_DEPTH} levels deep")
        if self._accept("NOT"):
            self._parse_operand(is_title_only, depth + 1)
            self.output.append("NOT")
        elif self._accept("TITLE:"):
            self._parse_operand(True, depth + 1)
        elif self._accept("("):
            self.parse_disjunction(is_title_only, depth + 1)
            if not self._accept(")"):
                raise ValueError("it has a ( without a )")
        else:
            self.output.append(Phrase(self._parse_phrase(), is_title_only))

    def _parse_phrase(self) -> str:
        if (token := self.peek()) in ("", "AND", "OR", ")"):
            raise ValueError(f"expected a word or a quoted phrase, got {token or 'the end'}")
        token = self._tokens.pop()
        if token in _QUOTES:
            raise ValueError("it has a quotation mark that is not closed")
        if token[0] in _QUOTES:
            return token[1:-1]
        if _UNSUPPORTED.search(token):
            raise ValueError(
                f'{token[:80]} is not supported: use words, "quoted phrases", AND, OR, NOT, '
                "parentheses and title:"
            )
        return token

    def _accept(self, expected: str) -> bool:
        if is_accepted := self.peek() == expected:
            self._tokens.pop()
        return is_accepted
