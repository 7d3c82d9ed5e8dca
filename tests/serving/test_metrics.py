import random
import re
import time
import tracemalloc
from pathlib import Path

import prometheus_client
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry

from newsdesk.articles.errors import ArticleError, MalformedInputError, SizeLimitError
from newsdesk.articles.output.columns import RecordColumns
from newsdesk.articles.records import Article
from newsdesk.models import load, train
from newsdesk.models.prediction import PredictionBatch
from newsdesk.models.router import Router
from newsdesk.serving.metrics.collector import DEAD_LETTER_CAUSES, LabelMetrics
from newsdesk.serving.metrics.histogram import Histogram
from newsdesk.serving.metrics.label_counts import MAX_LABEL_SERIES
from newsdesk.serving.metrics.summary import PredictionSummary
from newsdesk.serving.metrics.traffic import WINDOW_SIZE
from newsdesk.serving.pipeline import Facet, Predictions
from newsdesk.serving.settings import FacetSettings

CLASS_COUNTS = {"sport/football": 4, "sport/tennis": 2, "politics": 2}


def train_test_model(counts, calibrated=True):
    words = {
        label: f"word{'abcdefghij'[index % 10] * (index // 10 + 1)}"
        for index, label in enumerate(counts)
    }
    model = train(
        Article(id=f"{label}{index}", body=f"{words[label]} story{'x' * index}", labels=(label,))
        for label, count in counts.items()
        for index in range(count)
    )
    model.calibrated = calibrated
    return model


class MetricsHarness:
    """Records chosen predictions, so that each expected metric value is easy to derive."""

    def __init__(self, model):
        self.registry = CollectorRegistry()
        self.metrics = LabelMetrics(self.registry)
        self.set_model(model)

    def set_model(self, model):
        self.model = model
        self.metrics.set_facets([Facet("", Router.from_model(model), FacetSettings())])

    def record_label(
        self,
        label,
        *true_labels,
        repeat_count=1,
        traffic="live",
        unknown_words=0,
        no_text=None,
        **fields,
    ):
        record = {"model": self.model.id, "label": label, "confidence": 0.8 if label else 0}
        columns = {
            name: [value] * repeat_count for name, value in (record | fields | {"id": ""}).items()
        }
        predictions = PredictionBatch(
            RecordColumns(columns), 10 * repeat_count, unknown_words * repeat_count
        )
        self.metrics.record_predictions(
            traffic,
            PredictionSummary.create(
                [Article(labels=true_labels, no_text=no_text)] * repeat_count,
                Predictions(predictions.records, [predictions], [0]),
            ),
        )

    def record_batch(self, traffic="live", timestamps=(), tombstones=(), rejects=()):
        errors = [error for _, error in rejects]
        self.metrics.record_messages(traffic, timestamps, len(tombstones), errors)

    def get_value(self, name, traffic="live", **labels):
        labels |= {"traffic": traffic} if traffic else {}
        return self.registry.get_sample_value(f"newsdesk_{name}", labels)

    def get_samples(self):
        families = [
            family for family in self.registry.collect() if family.name.startswith("newsdesk")
        ]
        return [sample for family in families for sample in family.samples]


@pytest.fixture(scope="module")
def model():
    return train_test_model(CLASS_COUNTS)


@pytest.fixture
def harness(model):
    return MetricsHarness(model)


def test_counters_start_at_zero_and_ratios_are_absent(harness):
    assert harness.get_value("articles_total", outcome="dead_letter", traffic="replay") == 0
    assert harness.get_value("labels_total", label="politics") == 0
    assert all(
        sample.name.startswith("newsdesk_model_")
        for sample in harness.get_samples()
        if sample.value
    )
    assert not [sample for sample in harness.get_samples() if sample.name.endswith("_ratio")]


def test_replay_traffic_does_not_change_live_series(harness):
    def get_live_samples():
        return [
            sample for sample in harness.get_samples() if sample.labels.get("traffic") == "live"
        ]

    before = get_live_samples()
    harness.record_label("politics", "politics", traffic="replay", unknown_words=1)
    harness.record_batch("replay", [1], tombstones=[None] * 2, rejects=[(None, ArticleError())])
    assert get_live_samples() == before
    assert harness.get_value("accuracy_ratio", traffic="replay") == 1
    assert harness.get_value("articles_total", outcome="tombstone", traffic="replay") == 2


def test_accuracy_is_counted_overall_by_class_and_by_level(harness):
    harness.record_label("sport/football", "Sport / Football", repeat_count=5)
    harness.record_label("sport/tennis", "sport/football", repeat_count=2)
    harness.record_label(None, "politics")
    harness.record_label("sport/tennis", "sport/chess", repeat_count=2)
    harness.record_label("politics", repeat_count=7)
    results = [
        harness.get_value("checked_total", result=result)
        for result in ("correct", "wrong", "unknown_label")
    ]
    assert results == [5, 3, 2]
    assert harness.get_value("accuracy_ratio") == 0.5
    assert harness.get_value("class_accuracy_ratio", label="sport/football") == 5 / 7
    assert harness.get_value("class_checked_total", label="(other)", result="wrong") == 2
    assert harness.get_value("level_accuracy_ratio", level="1") == 9 / 10
    assert harness.get_value("level_accuracy_ratio", level="2") == 5 / 9
    assert harness.get_value("articles_total", outcome="labelled") == 16
    assert harness.get_value("articles_total", outcome="unlabelled") == 1


def test_several_labels_are_each_counted_and_checked_as_a_set():
    label_sets = [("oil",), ("gas",), ("oil", "gas")] * 10
    harness = MetricsHarness(
        train(
            Article(str(index), body=" ".join(labels), labels=labels)
            for index, labels in enumerate(label_sets)
        )
    )
    harness.record_label("oil", "gas", "oil", labels=["oil", "gas"], labels_confidence=0.5)
    harness.record_label("oil", "gas", "oil", labels=["oil"], labels_confidence=0.3)
    assert [harness.get_value("labels_total", label=label) for label in ("oil", "gas")] == [2, 1]
    assert harness.get_value("expected_labels_total", label="gas") == 1.5
    assert harness.get_value("accuracy_ratio") == 0.5
    assert harness.get_value("class_accuracy_ratio", label="oil") == 1
    assert harness.get_value("estimated_accuracy_ratio") == 0.4


def test_estimate_includes_unlabelled_articles_and_excludes_items_without_text(harness):
    harness.record_label("politics", repeat_count=3)
    harness.record_label(None)
    harness.record_label(None, repeat_count=50, no_text="a picture")
    assert harness.get_value("estimated_accuracy_ratio") == pytest.approx(0.6)
    assert harness.get_value("confidence_count") == 4


def test_low_typicality_lowers_the_estimate(harness):
    harness.record_label("politics", repeat_count=3, typicality=0.5)
    harness.record_label("politics", typicality=0.02)
    assert harness.get_value("typicality_total") == 1.52
    assert harness.get_value("known_stories_ratio") == pytest.approx(0.64)
    assert harness.get_value("estimated_accuracy_ratio") == pytest.approx(0.8 * 0.64)


def test_uncalibrated_model_is_excluded_from_the_estimate(harness, model):
    harness.record_label("politics")
    harness.set_model(
        uncalibrated_model := train_test_model({"politics": 3, "arts": 3}, calibrated=False)
    )
    harness.record_label("politics", "politics")
    assert harness.get_value("accuracy_ratio") == 1
    assert not [
        sample
        for sample in harness.get_samples()
        if re.search("confid|estim|typical|_known", sample.name)
    ]
    harness.metrics.set_facets(
        [Facet("", Router({"en": model, "pt": uncalibrated_model}), FacetSettings())]
    )
    harness.record_label("arts", confidence=0.99)
    harness.record_label("politics", model=model.id, confidence=0.6)
    assert harness.get_value("estimated_accuracy_ratio") == 0.6
    assert harness.get_value("confidence_count") == 2


def test_dead_letters_are_counted_under_a_bounded_set_of_causes(harness):
    errors = [
        MalformedInputError(),
        ArticleError("one"),
        ArticleError("two"),
        SizeLimitError(),
        KeyError(),
    ]
    harness.record_batch(rejects=[(None, error) for error in errors])
    counts = [harness.get_value("dead_letters_total", cause=cause) for cause in DEAD_LETTER_CAUSES]
    assert counts == [1, 2, 1, 1]
    assert harness.get_value("articles_total", outcome="dead_letter") == 5
    assert {error_type.cause for error_type in ArticleError.__subclasses__()} <= set(
        DEAD_LETTER_CAUSES
    )


def test_training_timestamp_is_exported_only_if_the_model_file_has_one(harness, model):
    trained = harness.get_value("model_trained_timestamp_seconds", None, model=model.id)
    assert 0 <= time.time() - trained < 3600
    harness.set_model(load(Path(__file__).parents[1] / "models/released/v1-svm.model"))
    assert not [sample for sample in harness.get_samples() if "trained" in sample.name]


def test_gauges_cover_recent_articles_and_counters_cover_all(harness):
    harness.record_label(
        "politics", "sport/tennis", repeat_count=WINDOW_SIZE, unknown_words=9, confidence=0.1
    )
    harness.record_label("politics", "politics", repeat_count=WINDOW_SIZE, unknown_words=1)
    harness.record_label("politics", repeat_count=WINDOW_SIZE, unknown_words=1)
    assert harness.get_value("accuracy_ratio") == 1
    assert harness.get_value("estimated_accuracy_ratio") == pytest.approx(0.8)
    assert harness.get_value("unknown_words_ratio") == 0.1
    assert harness.get_value("checked_total", result="wrong") == WINDOW_SIZE
    assert harness.get_value("unknown_words_total") == 11 * WINDOW_SIZE


def test_model_swap_resets_gauges_but_not_counters(harness):
    harness.record_label("politics", "politics")
    harness.metrics.record_swap_failure()
    harness.set_model(train_test_model({"politics": 3, "arts": 3}))
    assert harness.get_value("labels_total", label="politics") == 1
    assert harness.get_value("labels_total", label="arts") == 0
    assert harness.get_value("model_swap_failures_total", traffic=None) == 1
    assert not [sample for sample in harness.get_samples() if sample.name.endswith("_ratio")]
    models = [
        sample.labels["model"]
        for sample in harness.get_samples()
        if sample.name == "newsdesk_model_info"
    ]
    assert models == [harness.model.id]


@pytest.mark.parametrize("articles", [10, 50, 500])
def test_sampling_noise_is_not_drift(model, articles):
    rng = random.Random(articles)
    for _ in range(20):
        harness = MetricsHarness(model)
        for label in rng.choices(list(CLASS_COUNTS), list(CLASS_COUNTS.values()), k=articles):
            harness.record_label(label)
        assert harness.get_value("label_drift_ratio") < 0.1


def test_changed_label_distribution_is_drift_but_ancestor_fallback_is_not(harness):
    harness.record_label("sport", repeat_count=WINDOW_SIZE)
    assert harness.get_value("label_drift_ratio") == 0
    harness.record_label("politics", repeat_count=WINDOW_SIZE)
    assert harness.get_value("label_drift_ratio") == pytest.approx(0.75, abs=0.03)


def test_series_and_memory_stay_bounded_with_a_thousand_classes_and_any_true_labels():
    labels = [f"section{index % 10}/topic{index}" for index in range(1000)]
    harness = MetricsHarness(train_test_model(dict.fromkeys(labels, 1)))
    series = len(harness.get_samples())
    assert series < 8 * MAX_LABEL_SERIES + 200

    def measure_memory_after(numbers):
        for index in numbers:
            harness.record_label(labels[index % 1000], f"new{index}/a/b/c")
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        first, second = measure_memory_after(range(6000)), measure_memory_after(range(6000, 16002))
    finally:
        tracemalloc.stop()
    assert second < 1.2 * first
    assert (
        len([sample for sample in harness.get_samples() if not sample.name.endswith("_ratio")])
        == series
    )
    assert (
        sum(
            sample.value
            for sample in harness.get_samples()
            if sample.name == "newsdesk_labels_total"
        )
        == 16002
    )


def test_latency_skips_missing_timestamps_and_clips_future_ones(harness):
    now = int(time.time() * 1000)
    harness.record_batch("live", [now - 400_000, -1, now + 3_600_000])
    assert harness.get_value("latency_seconds_count") == 2
    assert harness.get_value("latency_seconds_bucket", le="300.0") == 1
    assert harness.get_value("latency_seconds_sum") >= 400


def test_lag_is_read_at_each_scrape(harness):
    lag = {("articles", 3): 5}
    harness.metrics.set_lag_reader(lambda: lag)
    assert harness.get_value("consumer_lag", None, topic="articles", partition="3") == 5
    lag.clear()
    assert harness.get_value("consumer_lag", None, topic="articles", partition="3") is None


@given(st.lists(st.sampled_from([0, 0.1, 0.5, 1, 7]), max_size=20), st.integers(1, 300))
def test_histogram_matches_prometheus_client(batch, repeat_count):
    histogram = Histogram([0.1, 1])
    reference = prometheus_client.Histogram("h", "", buckets=[0.1, 1], registry=None)
    for _ in range(repeat_count):
        histogram.observe(batch)
        for value in batch:
            reference.observe(value)
    samples = reference.collect()[0].samples
    buckets, total = histogram.get_buckets_and_sum()
    assert buckets == [
        (sample.labels["le"], sample.value) for sample in samples if sample.name == "h_bucket"
    ]
    assert total == pytest.approx(sum(batch) * repeat_count)
