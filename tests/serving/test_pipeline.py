import json

import pytest
from prometheus_client import CollectorRegistry

from newsdesk import serving
from newsdesk.articles.output.codecs import read_label
from newsdesk.articles.output.columns import encode_json
from newsdesk.articles.records import Article
from newsdesk.models import load, train
from newsdesk.models.features import texts
from newsdesk.models.router import Router
from newsdesk.serving.metrics.collector import LabelMetrics
from newsdesk.serving.metrics.summary import PredictionSummary
from newsdesk.serving.pipeline import Facet, Pipeline
from newsdesk.serving.settings import FacetSettings

ARTICLES = [
    Article("a1", "Striker scores twice in the cup final", url="https://example.org/a1"),
    Article("a2", "Voters queue for the election"),
]


@pytest.fixture(scope="module")
def models(model_file, sample):
    return {"section": load(model_file), "my topics": train(sample, label_separator="/")}


@pytest.fixture
def pipeline(models):
    return Pipeline([Facet(k, Router.from_model(m), FacetSettings()) for k, m in models.items()])


def test_further_facets_are_nested_under_their_names(pipeline, models):
    records = [*map(read_label, encode_json(pipeline.predict(ARTICLES).records))]
    nested = [record.pop("facets")["my topics"] for record in records]
    assert records == models["section"].classify(ARTICLES)
    assert nested == [
        {field: value for field, value in record.items() if field not in ("id", "title", "url")}
        for record in models["my topics"].classify(ARTICLES)
    ]


def test_facets_share_one_tokenisation(pipeline, monkeypatch):
    calls, split_words = [], texts.split_words
    monkeypatch.setattr(texts, "split_words", lambda p: calls.append(p) or split_words(p))
    pipeline.predict(ARTICLES)
    assert len(calls) == 1


def test_no_articles_give_no_records(pipeline):
    assert pipeline.classify([]) == []


def test_each_facet_has_its_own_series(pipeline):
    metrics = LabelMetrics(registry := CollectorRegistry())
    metrics.set_facets(pipeline.facets)
    metrics.record_predictions(
        "live", PredictionSummary.create(ARTICLES, pipeline.predict(ARTICLES))
    )
    counts = {
        json.dumps(sample.labels, sort_keys=True): sample.value
        for family in registry.collect()
        for sample in family.samples
        if sample.name == "newsdesk_labels_total" and "football" in sample.labels["label"]
        if sample.value
    }
    assert counts == {
        '{"label": "sport/football", "traffic": "live"}': 1,
        '{"facet": "my topics", "label": "football", "traffic": "live"}': 1,
    }


def test_ancestors_are_added_on_request(model_file):
    [record] = serving.load(model_file, ancestors=True).classify(ARTICLES[:1])
    assert (record["label"], record["ancestors"]) == ("sport/football", ["sport"])
