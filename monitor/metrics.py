"""Prometheus metrics of live traffic, read from the database on each scrape."""

from collections.abc import Iterator, Sequence
from typing import get_args

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.registry import Collector

from .ingest import TopicIngester
from .settings import MonitorSettings
from .store import decisions, models, outbox
from .store.database import Database
from .store.retention import get_used_bytes
from .store.review import queues, statistics
from .store.sql import Sql

# Story counts are gauges, because a second correction can reverse a verdict.
METRICS = {
    "reviewed_stories": ("topic facet model sample result", "Reviewed stories, by verdict."),
    "accuracy_ratio": (
        "topic facet model sample",
        "Fraction of reviewed stories labelled correctly.",
    ),
    "accuracy_bound_ratio": (
        "topic facet model sample bound",
        "95% confidence interval of accuracy.",
    ),
    "estimated_accuracy_ratio": ("topic facet model", "Expected accuracy of the latest labels."),
    "compared_stories": ("topic facet model against result", "Recent stories that both labelled."),
    "agreement_ratio": (
        "topic facet model against",
        "Fraction of compared stories with equal labels.",
    ),
    "unscored_stories": ("", "Corrected stories with no label to score."),
    "held_corrections": ("reason", "Corrections of an unknown story, facet or label."),
    "queued_stories": ("queue", "Stories waiting for review."),
    "hidden_stories": ("status", "Stories that are not public."),
    "unpublished_stories": ("", "Changes not yet published to the final topic."),
    "database_bytes": ("", "Size of the data in the database."),
    "messages_total": ("topic outcome", "Messages consumed, by outcome."),
    "consumer_lag": ("topic", "Messages not yet consumed."),
}
_MAX_STATUS_SERIES = 20

Sample = tuple[str, tuple[str, ...], float]


class MonitorCollector(Collector):
    def __init__(
        self, database: Database, settings: MonitorSettings, ingesters: Sequence[TopicIngester]
    ) -> None:
        self._database, self._settings, self._ingesters = database, settings, ingesters

    def collect(self) -> Iterator[Metric]:
        families = {
            name: (Counter if name.endswith("_total") else Gauge)(
                f"newsdesk_monitor_{name}", description, labels=labels.split()
            )
            for name, (labels, description) in METRICS.items()
        }
        # Read the counters before the snapshot, so that it includes every counted message.
        message_samples = list(self._collect_messages())
        with self._database.read_transaction() as sql:
            samples = [*message_samples, *self._collect_stories(sql)]
            for facet, facet_name in models.list_facets(sql).items():
                samples += _collect_accuracies(sql, facet, facet_name)
                samples += self._collect_serving_models(sql, facet, facet_name)
        for name, labels, value in samples:
            families[name].add_metric(labels, value)
        return (family for family in families.values() if family.samples)

    def _collect_messages(self) -> Iterator[Sample]:
        for ingester in self._ingesters:
            if (lag := ingester.lag) is not None:
                yield "consumer_lag", (ingester.topic,), lag
            for outcome, count in ingester.outcomes.items():
                yield "messages_total", (ingester.topic, outcome), count

    def _collect_serving_models(self, sql: Sql, facet: str, facet_name: str) -> Iterator[Sample]:
        serving = models.get_serving_models(sql, self._settings.labels, "live", facet)
        for topic, serving_models in serving.items():
            role = "served" if topic == self._settings.labels[0] else "candidate"
            for model in serving_models:
                if estimate := statistics.estimate_recent_accuracy(
                    sql, role, "live", [model], facet
                ):
                    yield "estimated_accuracy_ratio", (topic, facet_name, model), estimate[0]
        for (topic, model, against), proportion in statistics.compute_agreements(
            sql, "live", facet
        ).items():
            pair = topic, facet_name, model, against
            if model in serving.get(topic, ()) and against in serving[self._settings.labels[0]]:
                yield "compared_stories", (*pair, "same"), proportion.hits
                yield "compared_stories", (*pair, "different"), proportion.total - proportion.hits
                yield "agreement_ratio", pair, proportion.ratio

    def _collect_stories(self, sql: Sql) -> Iterator[Sample]:
        yield "unscored_stories", (), statistics.count_unscored(sql)
        held_counts = decisions.count_held(sql)
        for reason in get_args(decisions.HoldReason):
            yield "held_corrections", (reason,), held_counts.get(reason, 0)
        for queue in queues.QUEUES:
            yield "queued_stories", (queue,), len(queues.list_pending(sql, queue))
        for status, count in statistics.count_hidden(sql, "live").most_common(_MAX_STATUS_SERIES):
            yield "hidden_stories", (status,), count
        if self._settings.final:
            yield "unpublished_stories", (), outbox.count_entries(sql)
        yield "database_bytes", (), get_used_bytes(sql)


def _collect_accuracies(sql: Sql, facet: str, facet_name: str) -> Iterator[Sample]:
    for model, topic in models.get_recent_models(sql, "live", facet).items():
        for sample in statistics.SAMPLES:
            proportion, labels = (
                statistics.compute_accuracy(sql, "live", [model], sample, facet),
                (topic, facet_name, model, sample),
            )
            yield "reviewed_stories", (*labels, "correct"), proportion.hits
            yield "reviewed_stories", (*labels, "wrong"), proportion.total - proportion.hits
            if proportion.total:
                yield "accuracy_ratio", labels, proportion.ratio
                for bound, value in zip(("lower", "upper"), proportion.interval, strict=True):
                    yield "accuracy_bound_ratio", (*labels, bound), value
