"""Finds the rules that match each article."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...articles.output.columns import define_struct
from ...articles.records import AppliedRule, Article
from ...models.features.queries import QueryIndex
from ...models.features.texts import Texts
from .query import parse_query
from .rule import FacetSchemes, Rule, find_facet, find_label, is_label_dropped

_AppliedRule = define_struct(*AppliedRule.__annotations__)

RowRules = dict[int, list[Any]]
"""For each row with a match, its rules as `AppliedRule` structs, in order of priority."""


class ResolvedRule(NamedTuple):
    rule: Rule
    facet_index: int
    label: str
    """`rule.label` as the facet's models spell it."""


def resolve_rules(rules: Iterable[Rule], schemes: FacetSchemes) -> list[ResolvedRule]:
    """Omit the rules of a facet that is not served, and of a label that the label map drops.

    Any other label that no model has stays as written.
    """
    names = list(schemes)
    return [
        ResolvedRule(rule, names.index(facet), find_label(rule.label, schemes[facet]) or rule.label)
        for rule in rules
        if (facet := find_facet(rule.facet, schemes)) is not None
        and not is_label_dropped(rule.label, schemes[facet])
    ]


class RuleMatcher:
    def __init__(self, rules: Sequence[ResolvedRule]) -> None:
        self.rules = rules
        self._queries = QueryIndex([parse_query(rule.when) for rule, _, _ in rules])
        self._expiry_timestamps = np.array([rule.expiry_timestamp for rule, _, _ in rules])
        self._applied = [
            (facet_index, _AppliedRule(rule.id, rule.when, rule.action, label))
            for rule, facet_index, label in rules
        ]
        self.match(Texts([Article(title="Loads the compiled code")]))

    def match(self, texts: Texts) -> dict[int, RowRules]:
        """Return the matches of unexpired rules, by the index of their facet."""
        rows, indices = self._queries.search(texts.words, self._expiry_timestamps > time.time())
        matches: dict[int, RowRules] = defaultdict(dict)
        for row, index in zip(rows.tolist(), indices.tolist(), strict=True):
            facet_index, applied = self._applied[index]
            matches[facet_index].setdefault(row, []).append(applied)
        return matches


def find_matching_rows(rule: Rule, articles: Sequence[Article]) -> list[int]:
    """Return the indices of the `articles` that the unexpired `rule` matches."""
    return list(RuleMatcher([ResolvedRule(rule, 0, rule.label)]).match(Texts(articles))[0])
