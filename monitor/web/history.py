"""The table of the "By day" view: story counts by final label, and accuracy."""

import functools
from bisect import bisect_right
from collections import Counter
from datetime import date, datetime, time, timedelta, tzinfo
from itertools import pairwise

from ..policy.vocabulary import Vocabularies
from ..store.label_writer import ALL_STORIES
from ..store.review import days
from ..store.review.statistics import SAMPLES, Proportion
from ..store.sql import FIRST_FACET, QUARTER_HOUR_MS, Sql
from .overview import Json, describe_proportion, sort_by_count

_MAX_DAYS = 366
_QUARTER_HOUR_SECONDS = QUARTER_HOUR_MS // 1000


def build_history(
    sql: Sql, traffic: str, zone: tzinfo, facet: str = FIRST_FACET, max_labels: int | None = None
) -> Json:
    """Return the figures of each day in `zone`, with the `max_labels` most frequent labels."""
    dates = _list_dates(days.get_range(sql, traffic, facet), zone)
    boundaries = [
        int(datetime.combine(day, time(), zone).timestamp()) // _QUARTER_HOUR_SECONDS
        for day in dates
    ]
    dates = dates[:-1]
    counts = [days.count_labels(sql, traffic, facet, *limits) for limits in pairwise(boundaries)]
    totals = [day_counts.pop(ALL_STORIES, 0) for day_counts in counts]
    for quarter_hour, predicted, decided in days.iter_changes(sql, traffic, facet):
        if 0 <= (index := bisect_right(boundaries, quarter_hour) - 1) < len(dates):
            counts[index].subtract(predicted or [""])
            counts[index].update(decided or [""])
    counts = _rename_labels(sql, facet, counts)
    label_totals = Counter[str]()
    for day_counts in counts:
        label_totals.update(day_counts)
    labels = [label for label, _ in sort_by_count(label_totals)[:max_labels]]
    return {
        "days": [day.isoformat() for day in dates],
        "totals": totals,
        "sections": [{"label": label, "stories": [c[label] for c in counts]} for label in labels],
        "omitted": len(label_totals) - len(labels),
        **_compute_accuracies(days.count_verdicts(sql, traffic, facet), boundaries),
    }


def _list_dates(quarter_hours: tuple[int, int] | None, zone: tzinfo) -> list[date]:
    """Return the dates that the range `quarter_hours` spans, and the date after them."""
    if not quarter_hours:
        return []
    first, last = (
        datetime.fromtimestamp(quarter_hour * _QUARTER_HOUR_SECONDS, zone).date()
        for quarter_hour in quarter_hours
    )
    day_count = min((last - first).days + 1, _MAX_DAYS)
    return [last + timedelta(days=offset) for offset in range(1 - day_count, 2)]


def _rename_labels(sql: Sql, facet: str, counts: list[Counter[str]]) -> list[Counter[str]]:
    """The counts name no model, so apply every label map to a label that is no longer known."""
    vocabulary = Vocabularies(sql)[facet]

    @functools.cache
    def rename_label(label: str) -> str:
        return label and (vocabulary.find_label(label) or vocabulary.rename_label(label, ""))

    renamed = [Counter[str]() for _ in counts]
    for day_counts, renamed_counts in zip(counts, renamed, strict=True):
        for label, count in day_counts.items():
            renamed_counts[rename_label(label)] += count
    return [+day_counts for day_counts in renamed]


def _compute_accuracies(verdicts: list[tuple[int, bool, int, int]], boundaries: list[int]) -> Json:
    hits, totals = Counter[tuple[str, int]](), Counter[tuple[str, int]]()
    for quarter_hour, is_audit, hit_count, total in verdicts:
        index = bisect_right(boundaries, quarter_hour) - 1
        for sample in SAMPLES if is_audit else ["all"]:
            hits[sample, index] += hit_count
            totals[sample, index] += total
    return {
        sample: [
            describe_proportion(Proportion(hits[sample, index], totals[sample, index]))
            for index in range(len(boundaries) - 1)
        ]
        for sample in SAMPLES
    }
