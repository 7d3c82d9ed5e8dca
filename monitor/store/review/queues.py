"""The review queues: a random audit sample, and an active-learning selection of unsure stories."""

import random
from collections.abc import Collection, Iterator
from itertools import chain, zip_longest
from typing import Literal, get_args

from ....models.weak.active_learning import Candidate, select_for_review
from .. import models, revisions, texts
from ..revisions import IS_VISIBLE, build_facet_table
from ..sql import DAY_MS, Sql, build_in_clause, get_time_ms, to_json
from . import deployments

Queue = Literal["audit", "unsure"]
QUEUES: tuple[Queue, ...] = get_args(Queue)

QUEUE_LENGTH = 20
UNSURE_THRESHOLD = 0.6
_MAX_CANDIDATES = 2_000
_MAX_REVIEWED_TITLES = 300

IS_RECENT = f"""seq IN (
    SELECT seq FROM labels WHERE role = 'served' AND traffic = 'live' AND timestamp_ms > (
        SELECT max(timestamp_ms) FROM labels WHERE role = 'served' AND traffic = 'live'
    ) - {DAY_MS} ORDER BY timestamp_ms DESC LIMIT 5000) AND model != '' AND {IS_VISIBLE}"""
"""An SQL condition: a visible story among the latest 5,000 live labels, within one day."""

_HAS_UNREVIEWED_FACET = """(
    SELECT count(DISTINCT facet) FROM corrections WHERE story = this.story AND held IS NULL {}
) <= (SELECT count(*) FROM json_each(this.facets))"""
# Only a review from the audit queue completes an audit. Counting CMS corrections would bias the
# sample towards the errors that someone noticed.
_IS_UNREVIEWED = {
    "audit": _HAS_UNREVIEWED_FACET.format("AND audit"),
    "unsure": _HAS_UNREVIEWED_FACET.format(""),
}


def list_pending(sql: Sql, queue: Queue) -> list[str]:
    """Return the stories awaiting review in `queue`, in insertion order."""
    rows = sql.execute(
        f"""SELECT story FROM queued WHERE queue = ? AND timestamp_ms > ? AND EXISTS (
                SELECT 1 FROM labels AS this WHERE story = queued.story AND model != ''
                AND {IS_VISIBLE} AND {_IS_UNREVIEWED[queue]})
            ORDER BY seq""",
        (queue, get_time_ms() - DAY_MS),
    )
    return [story for (story,) in rows]


def select_stories(sql: Sql, queue: Queue, excluded: Collection[str] = ()) -> list[str]:
    """Return the pending stories of `queue`, then new ones, up to QUEUE_LENGTH."""
    pending = [story for story in list_pending(sql, queue) if story not in excluded]
    if queue == "audit":
        stories = _select_audit(sql, pending, excluded)
    elif len(stories := pending) < QUEUE_LENGTH:
        selections = [_select_unsure(sql, facet, excluded) for facet in models.list_facets(sql)]
        stories += filter(None, chain.from_iterable(zip_longest(*selections)))
    return list(dict.fromkeys(stories))[:QUEUE_LENGTH]


def replace_queue(sql: Sql, queue: Queue, stories: list[str]) -> None:
    """Set the contents of `queue` to `stories`, and schedule fetches of their current texts."""
    query = "SELECT story, timestamp_ms FROM queued WHERE queue = ?"
    queued_timestamps = dict(sql.execute(query, (queue,)))
    for story, timestamp_ms in queued_timestamps.items():
        if story not in stories or timestamp_ms <= get_time_ms() - DAY_MS:
            sql.execute("DELETE FROM queued WHERE queue = ? AND story = ?", (queue, story))
    for story in stories:
        if row := revisions.get_visible(sql, story):
            sql.execute(
                "INSERT OR IGNORE INTO queued VALUES (NULL, ?, ?, ?)", (queue, story, get_time_ms())
            )
            texts.schedule_fetch(sql, row)
    for story in queued_timestamps:
        texts.delete_unreferenced(sql, story)


def _select_audit(sql: Sql, pending: list[str], excluded: Collection[str]) -> list[str]:
    """Sample uniformly from the stories that satisfy the first condition that any satisfies."""
    for condition, parameters in _iter_audit_conditions(sql):
        query = f"SELECT story FROM labels AS this WHERE {condition}"
        still_valid = sql.execute(
            f"{query} AND {IS_VISIBLE} AND story {build_in_clause(pending)}", parameters + pending
        ).fetchall()
        stories = [story for story in pending if (story,) in still_valid]
        if len(stories) < QUEUE_LENGTH:
            rows = sql.execute(f"{query} AND {IS_RECENT} AND {_IS_UNREVIEWED['audit']}", parameters)
            pool = [story for (story,) in rows if story not in excluded]
            stories += random.sample(pool, min(len(pool), 2 * QUEUE_LENGTH))
        if stories:
            return stories
    return []


def _iter_audit_conditions(sql: Sql) -> Iterator[tuple[str, list[str]]]:
    """Yield (SQL condition, parameters): labelled by every running model, then by those in service.

    An audit scores only the models that labelled its story, so a new model would otherwise wait
    until the stories from before its start had all been audited.
    """
    served, served_ids, compared, candidate_ids = ["true"], [], [], []
    for facet in models.list_facets(sql):
        table, deployment = build_facet_table(facet), deployments.get_deployment(sql, "live", facet)
        if deployment.serving:
            served.append(
                f"(SELECT model FROM {table} WHERE seq = this.seq) "
                + build_in_clause(deployment.serving)
            )
            served_ids += deployment.serving
        for model_ids in deployment.candidates.values():
            compared.append(
                f"""EXISTS (SELECT 1 FROM {table} WHERE story = this.story AND +role = 'candidate'
                            AND model {build_in_clause(model_ids)})"""
            )
            candidate_ids += model_ids
    if compared:
        yield " AND ".join(served + compared), served_ids + candidate_ids
    yield " AND ".join(served), served_ids


def _select_unsure(sql: Sql, facet: str, excluded: Collection[str]) -> list[str]:
    """Select by active learning. UNSURE_THRESHOLD does not apply to uncalibrated models."""
    uncalibrated = [
        model
        for model in models.get_recent_models(sql, "live", facet)
        if not models.is_calibrated(sql, model)
    ]
    runner_up = f"$.facets.{to_json(facet)}.alternatives[0]" if facet else "$.alternatives[0]"
    rows = sql.execute(
        f"""SELECT story, title, label, confidence,
                   record ->> (? || '.label'), coalesce(record ->> (? || '.confidence'), 0.0)
            FROM {build_facet_table(facet)} AS this WHERE {IS_RECENT} AND decided_by IS NULL
              AND NOT EXISTS (SELECT 1 FROM corrections
                              WHERE story = this.story AND facet = ? AND held IS NULL)
              AND (confidence < {UNSURE_THRESHOLD} OR model {build_in_clause(uncalibrated)})
            ORDER BY confidence LIMIT {_MAX_CANDIDATES + len(excluded)}""",
        (runner_up, runner_up, facet, *uncalibrated),
    )
    pool = [row for row in rows if row[0] not in excluded]
    reviewed = sql.execute(
        f"""SELECT title FROM labels WHERE title IS NOT NULL AND story IN (
                SELECT story FROM corrections ORDER BY seq DESC LIMIT {_MAX_REVIEWED_TITLES})"""
    )
    candidates = [Candidate(*columns[1:]) for columns in pool]
    indices = select_for_review(candidates, 2 * QUEUE_LENGTH, {title for (title,) in reviewed})
    return [pool[index][0] for index in indices]
