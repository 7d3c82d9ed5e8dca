"""Prometheus metrics of the `feed` command."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.registry import Collector

from ..broker.cluster import Cluster
from ..endpoints import probes
from .download import Feed


@dataclass
class FeedHealth:
    """The metric values of one feed. Field names are part of the metric names; times are Unix."""

    last_success: float = 0
    newest_item: float | None = None
    items: int = 0
    failures: int = 0


_METRICS = {
    "last_success": (Gauge, "_timestamp_seconds", "Time of the last successful poll, or 0."),
    "newest_item": (Gauge, "_timestamp_seconds", "Time of the feed's newest item."),
    "items": (Counter, "_total", "Items sent, new or changed."),
    "failures": (Counter, "_total", "Polls that could not read the feed."),
}


class FeedMetrics(Collector):
    def __init__(self, feeds: Iterable[Feed]) -> None:
        self.health = {feed.key: FeedHealth() for feed in feeds}

    def collect(self) -> Iterator[Metric]:
        for field, (family_type, suffix, description) in _METRICS.items():
            family = family_type(f"newsdesk_feed_{field}{suffix}", description, labels=["feed"])
            for key, health in self.health.items():
                if (value := getattr(health, field)) is not None:
                    family.add_metric([key], value)
            yield family


def serve_metrics(address: str, metrics: FeedMetrics, cluster: Cluster) -> None:
    def check_readiness() -> str | None:
        return "waiting for the broker" if cluster.is_unavailable else None

    registry = CollectorRegistry()
    registry.register(metrics)
    ProcessCollector(registry=registry)
    probes.start_probe_server(
        address, registry, {"/healthz": lambda: None, "/readyz": check_readiness}
    )
