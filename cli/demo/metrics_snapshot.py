"""A parsed /metrics response, with summaries for display."""

import math
import time

from prometheus_client.parser import text_string_to_metric_families

from ...models.labels.estimate import estimate_accuracy


class MetricsSnapshot:
    def __init__(self, exposition: str) -> None:
        self._time = time.monotonic()
        families = text_string_to_metric_families(exposition)
        # Only the first facet's series, which have no label `facet`.
        self._samples = [
            s for family in families for s in family.samples if "facet" not in s.labels
        ]
        self.article_count = self.sum_samples("newsdesk_articles_total")

    def sum_samples(self, name: str, **labels: str) -> float:
        return sum(
            sample.value
            for sample in self._samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def format_throughput(self, previous: MetricsSnapshot) -> str:
        article_count = self.article_count - previous.article_count
        cpu_seconds = self.sum_samples("process_cpu_seconds_total") - previous.sum_samples(
            "process_cpu_seconds_total"
        )
        rate = f"{article_count / (self._time - previous._time):,.0f} articles a second"
        # process_cpu_seconds_total is exported only on Linux.
        return (
            f"{rate}, at {cpu_seconds / article_count * 1e6:,.0f} µs of the worker's CPU each"
            if cpu_seconds
            else rate
        )

    def format_latency(self, traffic: str) -> str:
        count = self.sum_samples("newsdesk_latency_seconds_count", traffic=traffic)
        mean = self.sum_samples("newsdesk_latency_seconds_sum", traffic=traffic) / count
        p95_bound = min(
            float(sample.labels["le"])
            for sample in self._samples
            if sample.name == "newsdesk_latency_seconds_bucket"
            and sample.labels["traffic"] == traffic
            and sample.value >= 0.95 * count
        )
        p95_suffix = f", and 95% within {p95_bound * 1000:g} ms" if math.isfinite(p95_bound) else ""
        return f"{mean * 1000:.1f} ms on average{p95_suffix}"

    def format_accuracy(self, traffic: str) -> str:
        correct = self.sum_samples("newsdesk_checked_total", traffic=traffic, result="correct")
        measured = correct / self.sum_samples("newsdesk_checked_total", traffic=traffic)
        if not (count := self.sum_samples("newsdesk_confidence_count", traffic=traffic)):
            return f"{measured:.1%} measured; the model has too few labels to estimate it"
        estimated = estimate_accuracy(
            self.sum_samples("newsdesk_confidence_sum", traffic=traffic) / count,
            self.sum_samples("newsdesk_typicality_total", traffic=traffic) / count,
        )
        return f"{measured:.1%} measured, and {estimated:.1%} estimated without the true labels"
