"""The Prometheus collector of a service that labels. It only counts; a scrape aggregates."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime

import numpy as np
from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.registry import Collector

from ..pipeline import Facet
from .histogram import Histogram
from .label_counts import LabelSeriesIndex
from .series import Sample, build_families
from .summary import PredictionSummary
from .traffic import TrafficMetrics

DEAD_LETTER_CAUSES = ("malformed", "no_article", "too_large", "internal")
"""Each `ArticleError.cause`, and `internal` for any other exception."""

_TRAFFIC_TYPES = "live", "replay"
_STAGE_BOUNDS = (0.00001, 0.0001, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30)
_LATENCY_BOUNDS = (
    *(0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.015, 0.025, 0.05, 0.1, 0.25, 0.5),
    *(1, 2.5, 5, 10, 30, 60, 300, 1800),
)


class _FacetMetrics:
    def __init__(self) -> None:
        self._series_index = LabelSeriesIndex({})
        self.traffic = {name: TrafficMetrics(self._series_index) for name in _TRAFFIC_TYPES}

    def set_facet(self, facet: Facet) -> None:
        # An online update seldom changes the classes, and indexing thousands of them is slow.
        if facet.router.schemes != [m.scheme for m in self._series_index.models.values()]:
            self._series_index = LabelSeriesIndex(facet.router.models)
            for traffic in self.traffic.values():
                traffic.set_series_index(self._series_index)

    def collect_samples(self) -> Iterator[Sample]:
        for name, traffic in self.traffic.items():
            for metric, key, value in traffic.collect_samples():
                yield metric, (name, *key), value
        for model_id, model in self._series_index.models.items():
            yield "model_info", (model_id, model.method), 1
            if trained := model.history.trained:
                seconds = datetime.fromisoformat(trained).timestamp()
                yield "model_trained_timestamp_seconds", (model_id,), seconds


class LabelMetrics(Collector):
    """Metrics by facet and traffic type. Locked, since scrapes run in another thread."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self._lock = threading.Lock()
        self._facets = {"": _FacetMetrics()}
        """By the value of the label `facet`, which is empty for the first facet."""
        self._latencies = {name: Histogram(_LATENCY_BOUNDS) for name in _TRAFFIC_TYPES}
        self._dead_letters = {name: Counter[str]() for name in _TRAFFIC_TYPES}
        self._tombstones = Counter[str]()
        self._stages = {name: Histogram(_STAGE_BOUNDS) for name in ("parse", "classify", "publish")}
        self._swap_failure_count = 0
        self._read_lag: Callable[[], dict[tuple[str, int], int]] = dict
        registry.register(self)
        ProcessCollector(registry=registry)

    def set_facets(self, facets: Sequence[Facet]) -> None:
        """Call before recording the first batch that `facets` classified."""
        with self._lock:
            names = ["", *(facet.name for facet in facets[1:])]
            self._facets = {name: self._facets.get(name) or _FacetMetrics() for name in names}
            for metrics, facet in zip(self._facets.values(), facets, strict=True):
                metrics.set_facet(facet)

    def record_swap_failure(self) -> None:
        self._swap_failure_count += 1

    def record_predictions(self, traffic: str, summary: PredictionSummary) -> None:
        with self._lock:
            for facet, batch, rule_decisions in zip(
                self._facets.values(),
                summary.model_batches,
                summary.rule_decision_counts,
                strict=True,
            ):
                facet.traffic[traffic].record_predictions(summary, batch)
                facet.traffic[traffic].rule_decision_count += rule_decisions

    def record_messages(
        self,
        traffic: str,
        timestamps_ms: Sequence[int],
        tombstone_count: int,
        errors: Iterable[Exception],
    ) -> None:
        """Call after the brokers have acknowledged the labels, tombstones and dead letters."""
        timestamps = np.fromiter(timestamps_ms, np.int64, len(timestamps_ms))
        latencies = time.time() - timestamps[timestamps > 0] / 1000  # -1 is no timestamp.
        with self._lock:
            self._latencies[traffic].observe(latencies)
            self._tombstones[traffic] += tombstone_count
            for error in errors:
                self._dead_letters[traffic][getattr(error, "cause", "internal")] += 1

    def record_stage_duration(self, name: str, seconds: float) -> None:
        with self._lock:
            self._stages[name].observe((seconds,))

    def set_lag_reader(self, read_lag: Callable[[], dict[tuple[str, int], int]]) -> None:
        """`read_lag` is called on each scrape, so that lag is current while the loop is stalled."""
        self._read_lag = read_lag

    def collect(self) -> Iterator[Metric]:
        lags = [("consumer_lag", key, lag) for key, lag in self._read_lag().items()]
        with self._lock:
            samples = {name: [*facet.collect_samples()] for name, facet in self._facets.items()}
            samples[""] += [*self._collect_message_samples(), *lags]
        return build_families(samples)

    def _collect_message_samples(self) -> Iterator[Sample]:
        """The first facet determines whether a message counts as labelled."""
        for name, traffic in self._facets[""].traffic.items():
            for outcome in "labelled", "unlabelled":
                yield "articles_total", (name, outcome), traffic.total.outcomes[outcome]
            yield "articles_total", (name, "dead_letter"), self._dead_letters[name].total()
            yield "articles_total", (name, "tombstone"), self._tombstones[name]
            for cause in DEAD_LETTER_CAUSES:
                yield "dead_letters_total", (name, cause), self._dead_letters[name][cause]
            yield "latency_seconds", (name,), self._latencies[name].get_buckets_and_sum()
        for name, histogram in self._stages.items():
            yield "batch_seconds", (name,), histogram.get_buckets_and_sum()
        yield "model_swap_failures_total", (), self._swap_failure_count
