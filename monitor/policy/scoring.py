"""Score predictions against corrections: one verdict per story, facet, model and traffic type."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from ...models.labels.label_map import LabelMap
from ..store import decisions, models, revisions, texts
from ..store.decisions import Decision, VerdictRow
from ..store.models import NO_LABEL, SchemeCache
from ..store.revisions import STALE, LabelRow
from ..store.sql import DAY_MS, Sql, to_json


class Review(NamedTuple):
    """The combined corrections of one revision."""

    row: LabelRow
    latest_decision: Decision
    audit: bool


def score_stories(sql: Sql, stories: Iterable[str]) -> None:
    """Recompute the verdicts of `stories` from scratch, so that arrival order does not matter."""
    schemes = SchemeCache(sql)
    for story in stories:
        corrections, verdicts = decisions.list_accepted(sql, story), []
        rows = revisions.list_story_rows(sql, story) if corrections else []
        for facet in dict.fromkeys(correction.facet for correction in corrections):
            facet_rows = [r for row in rows if (r := row.select_facet(facet)).model]
            history = [correction for correction in corrections if correction.facet == facet]
            verdicts += _score_facet(sql, schemes, facet_rows, history)
        decisions.replace_verdicts(sql, story, verdicts)


def score_all_stories(sql: Sql) -> None:
    score_stories(sql, decisions.list_corrected_stories(sql))


def list_stories_to_rescore(sql: Sql, model: str, first_ms: int) -> list[str]:
    """Return the stories on which `model` may become eligible if it was in use at `first_ms`."""
    first_seen_ms = models.get_first_seen(sql, model)
    if first_seen_ms is None or first_seen_ms <= first_ms:
        return []
    return decisions.list_stories_corrected_between(sql, first_ms - DAY_MS, first_seen_ms)


def _score_facet(
    sql: Sql, schemes: SchemeCache, rows: list[LabelRow], history: list[Decision]
) -> Iterator[VerdictRow]:
    served_rows = [row for row in rows if row.role != "candidate"]
    reviews: dict[tuple[str, str], Review] = {}
    for correction in history:
        row = _find_judged_row(served_rows, correction)
        if (judged_revision := row and row.revision) != correction.judged_revision:
            decisions.set_judged_revision(sql, correction.seq, judged_revision)
        if row:
            if any(other.record for other in served_rows if other.revision == row.revision):
                texts.schedule_fetch(sql, row)
            earlier_review = reviews.pop((row.revision, row.traffic), None)
            audit = correction.audit or bool(earlier_review and earlier_review.audit)
            reviews[row.revision, row.traffic] = Review(row, correction, audit)
    if not reviews:
        return
    # Exclude models first seen after the first correction: they may have been trained on it.
    # If the correction precedes the story's first label, move it forward by up to one day.
    first_correction = history[0]
    cutoff_ms = max(
        first_correction.timestamp_ms,
        min(min(row.timestamp_ms for row in served_rows), first_correction.timestamp_ms + DAY_MS),
    )
    reviewed_model = first_correction.model if first_correction.revision else None
    eligible_rows = [
        row
        for row in rows
        if row.model == reviewed_model or (models.get_first_seen(sql, row.model) or 0) <= cutoff_ms
    ]
    # Later verdicts replace earlier ones, so an audited revision wins, then the last reviewed.
    for review in sorted(reviews.values(), key=lambda review: review.audit):
        for row in _find_predictions(review, eligible_rows):
            # A label that a rule decided says nothing about the model.
            if not row.decided_by and (verdict := _build_verdict(schemes, review, row)):
                yield verdict


def _find_judged_row(served_rows: list[LabelRow], correction: Decision) -> LabelRow | None:
    """Return the row that the editor saw: the specified revision, or the one current then."""
    if correction.revision:
        matches = [row for row in served_rows if row.revision == correction.revision]
    else:
        matches = [row for row in served_rows if row.state != STALE]
    matches = [row for row in matches if row.model == correction.model] or matches
    earlier_rows = [row for row in matches if row.timestamp_ms <= correction.timestamp_ms]
    if earlier_rows:
        return earlier_rows[-1]
    return min(matches, key=lambda row: row.traffic != "live", default=None)


def _find_predictions(review: Review, rows: list[LabelRow]) -> Iterator[LabelRow]:
    """Yield each model's row for the revision. Candidate rows without a source match by time."""
    reviewed_row = review.row
    rows = [row for row in rows if row.traffic == reviewed_row.traffic]
    for model in dict.fromkeys(row.model for row in rows):
        model_rows = [row for row in rows if row.model == model]
        same_revision = [row for row in model_rows if row.revision == reviewed_row.revision]
        without_source = [
            row for row in model_rows if row.role == "candidate" and not row.has_source
        ]
        if reviewed_row in model_rows:
            yield reviewed_row
        elif matches := same_revision or without_source:
            review_ms = review.latest_decision.timestamp_ms
            earlier_rows = [row for row in matches if row.timestamp_ms <= review_ms]
            yield earlier_rows[-1] if earlier_rows else matches[0]


def _build_verdict(schemes: SchemeCache, review: Review, row: LabelRow) -> VerdictRow | None:
    decision = review.latest_decision
    truth, predicted = decision.labels, row.assigned_labels
    scheme = schemes.get_scheme(row.model, row.labels is not None, decision.facet)
    if row.model == decision.model and scheme.hierarchy.classes_under.keys() >= {*truth}:
        scheme = replace(scheme, label_map=LabelMap())  # The editor picked from its classes.
    # An empty `truth` means that no label applies, and is scored as the class NO_LABEL.
    verdict = (
        scheme.score_prediction(truth, predicted)
        if truth
        else scheme.score_prediction([NO_LABEL], predicted or [NO_LABEL])
    )
    return verdict and VerdictRow(
        row.story, decision.facet, row.model, row.traffic, review.row.revision,
        "candidate" if row.role == "candidate" else "served", row.timestamp_ms, review.audit,
        verdict.result if truth or verdict.correct else "wrong", to_json(predicted),
        to_json(sorted(verdict.truth if truth else ())),
    )  # fmt: skip
