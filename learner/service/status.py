"""Each facet's status, as a document in the store and as Prometheus series."""

import time
from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import Literal

import msgspec
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ...serving.store import ModelStore
from ..engine import Engine
from ..facet import RetrainingResult
from ..validation import Point

_MAX_PROMOTIONS = 100
_RECENT_POINT_COUNT = 5
_PREFIX = "newsdesk_learner_"


class PromotionMark(msgspec.Struct):
    time: float
    model: str
    reason: str


class FacetStatus(msgspec.Struct):
    facet: str
    time: float
    model: str
    update: str | None
    state: Literal["learning", "suspended", "retraining_only"]
    is_retraining: bool
    review_rate: float
    example_count: int
    new_classes: list[str]
    points: list[Point]
    promotions: list[PromotionMark]
    last_retraining: RetrainingResult | None


def build_status(engine: Engine, name: str) -> FacetStatus:
    learner = engine.learners[name]
    examples, state = learner.examples, "suspended" if learner.is_suspended else "learning"
    return FacetStatus(
        facet=name,
        time=0,
        model=learner.model.id,
        update=learner.published_id,
        state="retraining_only" if examples is None else state,
        is_retraining=engine.retrainers[name].is_running,
        review_rate=round(examples.review_rate, 3) if examples else 0,
        example_count=len(examples or ()),
        new_classes=examples.new_labels if examples is not None else [],
        points=list(learner.state.points),
        promotions=[
            PromotionMark(entry.time.timestamp(), entry.model_id, entry.reason or entry.action)
            for entry in learner.promotions[-_MAX_PROMOTIONS:]
        ],
        last_retraining=learner.state.last_retraining,
    )


class StatusReporter(Collector):
    """`refresh` runs in the learner's loop, so that a scrape reads no changing state."""

    def __init__(self, store: ModelStore) -> None:
        self._store = store
        self._written: dict[str, FacetStatus] = {}
        self._metrics: list[Metric] = []

    def collect(self) -> list[Metric]:
        return self._metrics

    def refresh(self, engine: Engine, lag: int, skipped_counts: Mapping[str, int]) -> None:
        statuses = [build_status(engine, name) for name in engine.learners]
        self._metrics = [
            GaugeMetricFamily(f"{_PREFIX}lag_messages", "Unread final labels.", lag),
            _build_family(
                "skipped_total",
                "Final labels that teach nothing.",
                ["reason"],
                {(reason,): count for reason, count in skipped_counts.items()},
            ),
            *_build_facet_metrics(engine, statuses),
        ]
        for status in statuses:
            if status != self._written.get(status.facet):
                content = msgspec.json.encode(msgspec.structs.replace(status, time=time.time()))
                self._store.write_document(f"learning/{status.facet}.json", content)
                self._written[status.facet] = status


def _build_facet_metrics(engine: Engine, statuses: list[FacetStatus]) -> Iterator[Metric]:
    for name, description, get_value in (
        ("suspended", "1 while harmful updates are withheld.", lambda s: s.state == "suspended"),
        ("retraining", "1 while a candidate is being trained.", lambda s: s.is_retraining),
        ("review_ratio", "The estimated fraction of mistakes corrected.", lambda s: s.review_rate),
        ("examples", "The stories that the update is fitted to.", lambda s: s.example_count),
        (
            "promotion_timestamp_seconds",
            "The time of the last promotion or rollback.",
            lambda s: s.promotions[-1].time,
        ),
    ):
        values = {(status.facet,): get_value(status) for status in statuses}
        yield _build_family(name, description, ["facet"], values)
    accuracies = {}
    for status in statuses:
        for sample, is_estimate in ("fair", False), ("estimate", True):
            points = [p for p in status.points if p.is_estimate == is_estimate]
            if points := points[-_RECENT_POINT_COUNT:]:
                counts = [point.story_count for point in points]
                accuracies[status.facet, sample, "on"] = fmean([p.accuracy for p in points], counts)
                frozen = [point.frozen_accuracy for point in points]
                accuracies[status.facet, sample, "off"] = fmean(frozen, counts)
    yield _build_family(
        "accuracy_ratio", "Accuracy on recent stories.", ["facet", "sample", "learning"], accuracies
    )
    yield _build_family(
        "feedback_total", "Examples, by their kind.", ["facet", "kind"], engine.feedback_counts
    )
    outcomes = {
        (name, outcome): count
        for name, retrainer in engine.retrainers.items()
        for outcome, count in retrainer.outcomes.items()
    }
    yield _build_family("retrainings_total", "Retraining runs.", ["facet", "outcome"], outcomes)


def _build_family[Key: tuple[str, ...]](
    name: str, description: str, label_names: list[str], values: Mapping[Key, float]
) -> Metric:
    family_type = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = family_type(_PREFIX + name, description, labels=label_names)
    for label_values, value in values.items():
        family.add_metric(label_values, float(value))
    return family
