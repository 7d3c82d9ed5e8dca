"""Hold a correction whose story, facet or label is unknown, until it becomes known."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from ...articles.records import Source, normalize_label
from ...articles.stories import MessagePosition
from ..corrections import Correction
from ..store import decisions, models, outbox, revisions, texts
from ..store.decisions import Decision, HoldReason
from ..store.sql import Sql, get_time_ms
from .scoring import score_stories
from .vocabulary import Vocabularies


class HeldCorrection(NamedTuple):
    story: str
    facet: str
    labels: list[str]
    editor: str | None
    timestamp_ms: int
    reason: HoldReason
    unknown: dict[str, list[str]]
    """Maps each unknown label to the nearest known ones."""


def review_stories(sql: Sql, stories: Collection[str]) -> None:
    """Accept the held corrections of `stories` that are now valid, and update their verdicts."""
    validator, accepted_stories = CorrectionValidator(sql), {}
    for story in stories:
        for correction in decisions.list_held(sql, story):
            if (reason := validator.find_hold_reason(correction)) != correction.held:
                decisions.set_hold(sql, correction.seq, reason)
            if reason is None:
                accepted_stories[story] = None
            elif (row := revisions.get_current(sql, story)) and row.record:
                texts.schedule_fetch(sql, row)  # The input may expire before the approval.
    score_stories(sql, stories)
    outbox.enqueue_stories(sql, accepted_stories, urgent=True)


def review_held_labels(sql: Sql) -> None:
    """Call this after the set of known labels or facets has changed."""
    review_stories(sql, decisions.list_stories_held_for_labels(sql))


class CorrectionValidator:
    def __init__(self, sql: Sql, *, checks_stories: bool = True) -> None:
        self._sql, self._vocabularies, self._checks_stories = sql, Vocabularies(sql), checks_stories
        self.facets = models.list_facets(sql)
        self._suggestions: dict[tuple[str, str], list[str]] = {}

    def find_hold_reason(self, correction: Decision) -> HoldReason | None:
        if self._checks_stories and not revisions.get_current(self._sql, correction.story):
            return "story"
        if correction.facet not in self.facets:
            return "facet"
        return "label" if self._list_unknown_labels(correction) else None

    def check_correction(self, correction: Correction, facet: str) -> HeldCorrection | None:
        """Return why `correction` would be held if it arrived now, or None if it is valid."""
        labels = [label for label in correction.labels if label not in correction.new_labels]
        return self.describe_hold(
            Decision(
                0, correction.id, facet, get_time_ms(), labels, correction.model, correction.audit,
                None, correction.editor, None, None, None,
            )
        )  # fmt: skip

    def describe_hold(self, correction: Decision) -> HeldCorrection | None:
        """Return why `correction` is held, or None if it is valid."""
        if not (reason := self.find_hold_reason(correction)):
            return None
        facet, unknown = correction.facet, {}
        for label in self._list_unknown_labels(correction) if facet in self.facets else ():
            if (facet, label) not in self._suggestions:
                self._suggestions[facet, label] = self._vocabularies[facet].suggest_labels(label)
            unknown[label] = self._suggestions[facet, label]
        return HeldCorrection(
            correction.story, facet, correction.labels, correction.editor,
            correction.timestamp_ms, reason, unknown,
        )  # fmt: skip

    def _list_unknown_labels(self, correction: Decision) -> list[str]:
        """A label that the story has or had is known, even if no model in service has it."""
        story, facet = correction.story, correction.facet
        row = revisions.get_current(self._sql, story)
        own_labels = row.select_facet(facet).assigned_labels if row else []
        for accepted in decisions.list_accepted(self._sql, story):
            own_labels += accepted.labels if accepted.facet == facet else []
        own_keys = {*map(normalize_label, own_labels)}
        return [
            label
            for label in correction.labels
            if normalize_label(label) not in own_keys
            and self._vocabularies[facet].is_unknown(label, correction)
        ]


def list_held(sql: Sql, max_count: int | None = None) -> list[HeldCorrection]:
    """Return the held corrections that no later one has replaced, newest first."""
    descriptions = map(
        CorrectionValidator(sql).describe_hold, decisions.list_latest_held(sql)[:max_count]
    )
    return [correction for correction in descriptions if correction]


def build_approvals(sql: Sql, facet: str, label: str) -> list[Correction]:
    """Return the corrections to publish so that `label`, and all that it holds, is accepted."""
    latest = next(_iter_held_with_label(sql, facet, label), None)
    return [_repeat_correction(sql, latest, latest.labels, [label])] if latest else []


def build_fixes(sql: Sql, facet: str, label: str, replacement: str) -> list[Correction]:
    """Return the corrections to publish to replace `label` in every held correction."""
    fixes, key = [], normalize_label(label)
    for correction in _iter_held_with_label(sql, facet, label):
        labels = (replacement if normalize_label(x) == key else x for x in correction.labels)
        fixes.append(_repeat_correction(sql, correction, list(dict.fromkeys(labels))))
    return fixes


def _iter_held_with_label(sql: Sql, facet: str, label: str) -> Iterator[Decision]:
    for correction in decisions.list_latest_held(sql):
        keys = map(normalize_label, correction.labels)
        if correction.facet == facet and normalize_label(label) in keys:
            yield correction


def _repeat_correction(
    sql: Sql, original: Decision, labels: list[str], new_labels: Sequence[str] = ()
) -> Correction:
    position = MessagePosition.parse(original.revision)
    return Correction(
        original.story, labels, original.model, bool(original.audit),
        position and Source(**position._asdict()), original.editor,
        models.list_facets(sql).get(original.facet, original.facet) or None, list(new_labels),
    )  # fmt: skip
