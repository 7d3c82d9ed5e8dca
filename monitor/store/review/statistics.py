"""Accuracy and comparison statistics of one facet. Live and replay traffic are never mixed."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import orjson

from ....articles.records import normalize_label
from ....models.labels.estimate import EXPECTED_TYPICALITY, estimate_accuracy
from ....models.labels.verdict import LabelScheme
from .. import models
from ..revisions import CURRENT, build_facet_table, decode_labels
from ..sql import FIRST_FACET, Sql, to_json

Sample = Literal["audit", "all"]
SAMPLES: tuple[Sample, ...] = ("audit", "all")

WINDOW_SIZE = 5_000
"""How many of the latest labels the estimated accuracy and the label distribution use."""
_COMPARISON_WINDOW_SIZE = 10_000
_IN_JSON_ARRAY = "IN (SELECT value FROM json_each(?))"
_FROM_VERDICTS = f"FROM verdicts WHERE model {_IN_JSON_ARRAY} AND traffic = ? AND facet = ?"


@dataclass(frozen=True)
class Proportion:
    """`hits` out of `total` stories. `ratio` and `interval` require `total` > 0."""

    hits: int
    total: int

    @property
    def ratio(self) -> float:
        return self.hits / self.total

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval: (k + z²/2 ± z √(k (n - k) / n + z²/4)) / (n + z²)."""
        k, n, z = self.hits, self.total, 1.959964
        centre, half_width = k + z * z / 2, z * math.sqrt(k * (n - k) / n + z * z / 4)
        return max(0.0, (centre - half_width) / (n + z * z)), min(
            1.0, (centre + half_width) / (n + z * z)
        )


def compute_accuracy(
    sql: Sql, traffic: str, model_ids: Collection[str], sample: Sample, facet: str = FIRST_FACET
) -> Proportion:
    """Return the proportion of reviewed stories that `model_ids` got correct, on any topic."""
    counts = sql.execute(
        f"SELECT coalesce(sum(result = 'correct'), 0), count(*) {_FROM_VERDICTS} AND audit >= ?",
        (to_json(list(model_ids)), traffic, facet, sample == "audit"),
    )
    return Proportion(*counts.fetchone())


def compute_audit_micro_f1(
    sql: Sql, traffic: str, model_ids: Collection[str], facet: str
) -> float | None:
    """Return 2 |predicted ∩ true| / (|predicted| + |true|), summed over the audited stories."""
    shared_count = label_count = 0
    for *columns, count in sql.execute(
        f"SELECT predicted, truth, count(*) {_FROM_VERDICTS} AND audit GROUP BY 1, 2",
        (to_json(list(model_ids)), traffic, facet),
    ):
        predicted, truth = ({*orjson.loads(column)} for column in columns)
        shared_count += count * len(predicted & truth)
        label_count += count * (len(predicted) + len(truth))
    return 2 * shared_count / label_count if label_count else None


def _build_window_query(facet: str) -> str:
    """Return a subquery of the latest labels, with the parameters role and traffic."""
    return f"""(SELECT model, label, labels, confidence, typicality, decided_by, state
                FROM {build_facet_table(facet)} WHERE role = ? AND traffic = ?
                ORDER BY timestamp_ms DESC LIMIT {WINDOW_SIZE})"""


def estimate_recent_accuracy(
    sql: Sql, role: str, traffic: str, model_ids: Collection[str], facet: str = FIRST_FACET
) -> tuple[float, int] | None:
    """Return (expected accuracy, label count), or None without labels or without calibration."""
    confidence, typicality, total = sql.execute(
        f"""SELECT avg(confidence), avg(coalesce(typicality, {EXPECTED_TYPICALITY})), count(*)
            FROM {_build_window_query(facet)}
            WHERE model {_IN_JSON_ARRAY} AND decided_by IS NULL""",
        (role, traffic, to_json(list(model_ids))),
    ).fetchone()
    if total and all(models.is_calibrated(sql, model) for model in model_ids):
        return estimate_accuracy(confidence, typicality), total
    return None


def count_predictions(sql: Sql, traffic: str, facet: str) -> Iterator[tuple[str, list[str], int]]:
    """Yield (model, labels, record count) for the current ones of the latest records."""
    for model, label, labels, count in sql.execute(
        f"""SELECT model, label, labels, count(*) FROM {_build_window_query(facet)}
            WHERE model != '' AND state = {CURRENT} GROUP BY 1, 2, 3""",
        ("served", traffic),
    ):
        yield model, decode_labels(label, labels), count


def count_confusions(
    sql: Sql, traffic: str, model_ids: Collection[str], facet: str = FIRST_FACET
) -> list[tuple[list[str], list[str], int]]:
    """Return the most frequent errors as (predicted labels, true labels, count)."""
    rows = sql.execute(
        f"""SELECT predicted, truth, count(*) {_FROM_VERDICTS} AND result != 'correct'
            GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT 6""",
        (to_json(list(model_ids)), traffic, facet),
    )
    return [
        (orjson.loads(predicted), orjson.loads(truth), count) for predicted, truth, count in rows
    ]


class PairedCounts(NamedTuple):
    """Counts over the reviewed revisions that both a model and a baseline model labelled.

    `gained` counts those where only the model is correct, `lost` where only the baseline is.
    """

    stories: int
    gained: int
    lost: int


def count_paired_results(
    sql: Sql,
    traffic: str,
    model: str,
    baseline_model: str,
    sample: Sample,
    facet: str = FIRST_FACET,
) -> PairedCounts:
    counts = sql.execute(
        """SELECT count(*), total(tested.result = 'correct' AND baseline.result != 'correct'),
                  total(tested.result != 'correct' AND baseline.result = 'correct')
           FROM verdicts AS tested
           CROSS JOIN verdicts AS baseline USING (story, facet, traffic, revision)
           WHERE tested.model = ? AND baseline.model = ?
             AND tested.traffic = ? AND tested.facet = ? AND tested.audit >= ?""",
        (model, baseline_model, traffic, facet, sample == "audit"),
    )
    return PairedCounts(*map(int, counts.fetchone()))


def compute_agreements(
    sql: Sql, traffic: str, facet: str = FIRST_FACET
) -> dict[tuple[str, str, str], Proportion]:
    """Return the agreement on the latest stories, by (topic, candidate model, served model)."""
    table = build_facet_table(facet)
    rows = sql.execute(
        f"""SELECT candidate.topic, candidate.model, served.model,
                   candidate.label, candidate.labels, served.label, served.labels, count(*)
            FROM (SELECT story, topic, model, revision, label, labels, max(seq) FROM (
                      SELECT * FROM {table} WHERE role = 'candidate' AND traffic = :traffic
                      ORDER BY timestamp_ms DESC LIMIT {_COMPARISON_WINDOW_SIZE})
                  WHERE model != '' AND decided_by IS NULL
                  GROUP BY story, topic, model) AS candidate
            CROSS JOIN {table} AS served USING (story)
            WHERE served.state = {CURRENT} AND +served.traffic = :traffic AND served.model != ''
              AND served.decided_by IS NULL
              AND (served.revision = candidate.revision
                   OR instr(candidate.revision, candidate.topic || ':') = 1)
            GROUP BY 1, 2, 3, 4, 5, 6, 7""",
        {"traffic": traffic},
    )
    schemes = models.SchemeCache(sql)
    agreement_counts, total = Counter[tuple[str, str, str]](), Counter[tuple[str, str, str]]()
    for topic, model, baseline_model, *columns, count in rows:
        labels, baseline_labels = decode_labels(*columns[:2]), decode_labels(*columns[2:])
        # Either model may be the one whose label map renames the other's classes.
        agreement_counts[topic, model, baseline_model] += count * (
            _is_same_prediction(labels, baseline_labels, schemes.get_scheme(model, False, facet))
            or _is_same_prediction(
                baseline_labels, labels, schemes.get_scheme(baseline_model, False, facet)
            )
        )
        total[topic, model, baseline_model] += count
    return {pair: Proportion(agreement_counts[pair], count) for pair, count in total.items()}


def _is_same_prediction(labels: list[str], other_labels: list[str], scheme: LabelScheme) -> bool:
    """Return whether `other_labels` equal `labels`, as they are or after `scheme`'s label map."""
    return any(
        {*map(normalize_label, labels)} == {*map(normalize_label, spelling)}
        for spelling in (other_labels, scheme.normalise_labels(other_labels))
    )


def count_hidden(sql: Sql, traffic: str) -> Counter[str]:
    """Count the stories that are not public, by status."""
    counts = Counter[str]()
    for status, count in sql.execute(
        f"""SELECT hidden(status, embargoed), count(*) FROM labels INDEXED BY labels_hidden
            WHERE state = {CURRENT} AND role = 'served'
              AND (status IS NOT NULL OR embargoed IS NOT NULL) AND traffic = ?
            GROUP BY status, embargoed""",
        (traffic,),
    ):
        if status:
            counts[status] += count
    return counts


def _build_unscored_query(facet: str) -> str:
    """Return the FROM clause of the corrections without a verdict. Held labels are listed apart."""
    return f"""FROM corrections AS this
        WHERE (facet = :facet OR held = 'facet') AND held IS NOT 'label'
          AND NOT EXISTS (SELECT 1 FROM verdicts WHERE story = this.story AND facet = this.facet)
          AND NOT EXISTS (SELECT 1 FROM {build_facet_table(facet)} WHERE story = this.story
                          AND revision = this.judged_revision AND decided_by = 'rule')
          AND :traffic = coalesce((SELECT traffic FROM labels
                                   WHERE story = this.story AND state = {CURRENT}), 'live')"""


def count_unscored(sql: Sql, traffic: str = "live", facet: str = FIRST_FACET) -> int:
    """Count the corrected stories that have no verdict, although no rule decided them."""
    query = f"SELECT count(DISTINCT story) {_build_unscored_query(facet)}"
    return sql.execute(query, {"traffic": traffic, "facet": facet}).fetchone()[0]


def list_unusable(sql: Sql, traffic: str, facet: str, max_count: int) -> list[tuple[str, str]]:
    """Return (identifier, reason) for the latest unreadable and unscored corrections."""
    unreadable = sql.execute(
        "SELECT position, cause FROM unreadable WHERE ? = 'live' ORDER BY seq DESC", (traffic,)
    )
    without_verdict = sql.execute(
        f"""SELECT 'story ' || story, CASE
                WHEN held = 'story' THEN 'held until a story with this id arrives'
                WHEN held = 'facet' THEN 'held, because there is no facet ' || facet
                WHEN judged_revision IS NOT NULL
                THEN 'the label map drops its label, or the model came after the correction'
                WHEN revision IS NOT NULL THEN 'the monitor holds no label of revision ' || revision
                ELSE 'the monitor holds no label of this story' END, max(seq)
            {_build_unscored_query(facet)} GROUP BY story ORDER BY 3 DESC""",
        {"traffic": traffic, "facet": facet},
    )
    return [row[:2] for rows in (unreadable, without_verdict) for row in rows.fetchmany(max_count)]


def count_unknown_labels(
    sql: Sql, traffic: str, model_ids: Collection[str], facet: str
) -> list[tuple[list[str], int]]:
    """Return (labels, story count) for accepted corrections that name no class of `model_ids`."""
    models_with_card = [model for model in model_ids if models.get_card(sql, model)]
    rows = sql.execute(
        f"""SELECT truth, count(DISTINCT story) {_FROM_VERDICTS} AND result = 'unknown_label'
            GROUP BY 1 ORDER BY 2 DESC LIMIT 10""",
        (to_json(models_with_card), traffic, facet),
    )
    return [(orjson.loads(truth), count) for truth, count in rows]
