"""A rule, its validation, and the table that holds rules."""

import difflib
import hashlib
import math
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from ...articles.dates import parse_date
from ...articles.errors import ArticleError, NewsdeskError
from ...articles.formats.tables import read_rows
from ...models.features.queries import Phrase
from ...models.features.tokeniser import split_words
from ...models.labels.verdict import LabelScheme
from .query import parse_query

MAX_RULES = 100_000
_REQUIRED_COLUMNS = "when", "action", "label"
_TIME_OF_DAY = re.compile(r"\d:\d\d")

FacetSchemes = Mapping[str, Sequence[LabelScheme]]
"""The label schemes of each facet's models, in the order of the facets."""


class RuleError(NewsdeskError):
    """A rule is invalid."""


RuleErrorHandler = Callable[[RuleError], None]


class Rule(msgspec.Struct, frozen=True, omit_defaults=True):
    when: str
    action: Literal["always", "never"]
    label: str
    facet: str = ""
    """Empty for the first facet."""
    until: str = ""
    """The last day or the time of expiry, in UTC unless it names a time zone."""
    note: str = ""
    editor: str = ""

    @property
    def id(self) -> str:
        content = msgspec.json.encode([self.when, self.action, self.label, self.facet])
        return hashlib.sha256(content).hexdigest()[:8]

    @property
    def expiry_timestamp(self) -> float:
        if not self.until:
            return math.inf
        is_whole_day = not _TIME_OF_DAY.search(self.until)
        return parse_date(self.until).timestamp() + is_whole_day * timedelta(days=1).total_seconds()


def validate_rule(rule: Rule) -> None:
    """Raise RuleError unless `when`, `action` and `until` are valid and `label` is not empty."""
    if rule.action not in ("always", "never"):
        raise RuleError(f"action must be always or never, got {rule.action[:80]!r}")
    if not rule.label.strip():
        raise RuleError("label is empty")
    try:
        phrases = [item.text for item in parse_query(rule.when) if isinstance(item, Phrase)]
    except ValueError as error:
        raise RuleError(f"invalid when {rule.when[:80]!r}: {error}") from None
    if not (word_counts := np.diff(split_words(phrases).word_offsets)).all():
        phrase = phrases[word_counts.argmin()]
        raise RuleError(f"invalid when {rule.when[:80]!r}: {phrase[:80]!r} contains no word")
    try:
        _ = rule.expiry_timestamp
    except ValueError as error:
        raise RuleError(f"invalid until: {error}") from None


def find_facet(name: str, schemes: FacetSchemes) -> str | None:
    """Return the facet that `name` spells in any letter case; the first one if it is empty."""
    return next((facet for facet in schemes if name.casefold() in ("", facet.casefold())), None)


def find_label(label: str, schemes: Sequence[LabelScheme]) -> str | None:
    """Return the class or ancestor that `label` names, after the label map."""
    for scheme in schemes:
        for resolved in scheme.normalise_labels([label]):
            if resolved in scheme.hierarchy.classes_under or resolved in scheme.hierarchy.names:
                return resolved
    return None


def is_label_dropped(label: str, schemes: Sequence[LabelScheme]) -> bool:
    return not any(scheme.label_map.apply(label) for scheme in schemes)


def read_rule_file(
    path: Path,
    schemes: FacetSchemes,
    default_facet: str = "",
    on_unknown_label: RuleErrorHandler | None = None,
) -> list[Rule]:
    """Raise RuleError with the line of the first invalid row.

    With `on_unknown_label`, skip the rows whose label no model has, and report the first of them.
    """
    rules: list[Rule] = []
    skipped: list[tuple[int, Rule, Sequence[LabelScheme]]] = []
    try:
        for line_number, cells in read_rows(path, _REQUIRED_COLUMNS):
            try:
                if len(rules) + len(skipped) == MAX_RULES:
                    raise RuleError(f"the file has more than {MAX_RULES:,} rules")
                rule, facet = _parse_row(cells, schemes, default_facet)
            except RuleError as error:
                raise RuleError(f"{path}:{line_number}: {error}") from None
            if find_label(rule.label, schemes[facet]) or is_label_dropped(
                rule.label, schemes[facet]
            ):
                rules.append(rule)
            else:
                skipped.append((line_number, rule, schemes[facet]))
    except ArticleError as error:
        raise RuleError(str(error)) from None
    if skipped:
        line_number, rule, facet_schemes = skipped[0]
        message = f"{path}:{line_number}: {_describe_unknown_label(rule.label, facet_schemes)}"
        if not on_unknown_label:
            raise RuleError(message)
        on_unknown_label(RuleError(f"skipping {len(skipped):,} of the rules; {message}"))
    return rules


def _describe_unknown_label(label: str, schemes: Sequence[LabelScheme]) -> str:
    labels = {known for scheme in schemes for known in scheme.hierarchy.classes_under}
    nearest = ", ".join(difflib.get_close_matches(label, labels, cutoff=0.4))
    return f"unknown label {label[:80]!r}; the nearest are: {nearest or 'none'}"


def _parse_row(
    cells: Mapping[str, str], schemes: FacetSchemes, default_facet: str
) -> tuple[Rule, str]:
    """Return the rule and the name of its facet."""
    if missing := [name for name in _REQUIRED_COLUMNS if name not in cells]:
        raise RuleError(f"the table has no column {' or '.join(missing)}")
    action = cells["action"].lower()
    rule = Rule(
        cells["when"],
        action,  # pyright: ignore[reportArgumentType]
        cells["label"],
        cells.get("facet") or default_facet,
        cells.get("until", ""),
        cells.get("note", ""),
    )
    validate_rule(rule)
    if (facet := find_facet(rule.facet, schemes)) is None:
        names = ", ".join(filter(None, schemes)) or "none without a project file"
        raise RuleError(f"unknown facet {rule.facet[:80]!r}; the facets are: {names}")
    return rule, facet
