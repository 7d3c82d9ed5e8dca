"""The name, type, labels and description of each label metric."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import HistogramMetricFamily as Histogram

Sample = tuple[str, tuple[object, ...], Any]
"""A metric, its label values, and a number or a histogram's buckets and sum."""

METRICS = {
    "articles_total": (Counter, "traffic outcome", "Messages, by outcome."),
    "dead_letters_total": (Counter, "traffic cause", "Dead letters, by cause."),
    "labels_total": (Counter, "traffic label", "Labels assigned."),
    "expected_labels_total": (Counter, "traffic label", "Labels expected from the training data."),
    "label_drift_ratio": (Gauge, "traffic", "Fraction of recent labels above the expected counts."),
    "latency_seconds": (Histogram, "traffic", "From a message's timestamp to its label's ack."),
    "batch_seconds": (Histogram, "stage", "Time that a batch spends in each stage."),
    "consumer_lag": (Gauge, "topic partition", "Messages behind, for owned partitions."),
    "checked_total": (Counter, "traffic result", "Articles with a true label."),
    "accuracy_ratio": (Gauge, "traffic", "Accuracy over recent articles with a true label."),
    "class_checked_total": (Counter, "traffic label result", "True labels, predicted or missed."),
    "class_accuracy_ratio": (Gauge, "traffic label", "Fraction of recent true labels predicted."),
    "level_checked_total": (Counter, "traffic level result", "Articles checked at each level."),
    "level_accuracy_ratio": (Gauge, "traffic level", "Recent accuracy at each level."),
    "confidence": (Histogram, "traffic", "Probability that an article's labelling is correct."),
    "estimated_accuracy_ratio": (Gauge, "traffic", "Recent accuracy, without true labels."),
    "typicality_total": (Counter, "traffic", "Sum of typicality over articles with a confidence."),
    "known_stories_ratio": (Gauge, "traffic", "Fraction of recent articles that fit a class."),
    "words_total": (Counter, "traffic", "Words read."),
    "unknown_words_total": (Counter, "traffic", "Words read that are outside the vocabulary."),
    "unknown_words_ratio": (Gauge, "traffic", "Fraction of recent words outside the vocabulary."),
    "rule_decisions_total": (Counter, "traffic", "Articles whose labels a rule decided."),
    "model_info": (Gauge, "model method", "The models in use."),
    "model_trained_timestamp_seconds": (Gauge, "model", "Training time of each model in use."),
    "model_swap_failures_total": (Counter, "", "New models or rules that could not be loaded."),
}


def build_families(samples: Mapping[str, Iterable[Sample]]) -> Iterator[Metric]:
    """Group each facet's `samples` by metric. Those of the facet "" get no label `facet`."""
    families: dict[str, Any] = {
        name: family_type(f"newsdesk_{name}", description, labels=[*labels.split(), "facet"])
        for name, (family_type, labels, description) in METRICS.items()
    }
    for facet, facet_samples in samples.items():
        for name, key, value in facet_samples:
            values = value if METRICS[name][0] is Histogram else (value,)
            families[name].add_metric([*map(str, key), *filter(None, [facet])], *values)
    return (family for family in families.values() if family.samples)
