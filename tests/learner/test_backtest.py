import json

import pytest
from msgspec.structs import replace

from newsdesk.articles.errors import NewsdeskError
from newsdesk.articles.messages import encode_article
from newsdesk.learner.backtest import select_stream
from tests.learner.harness import generate_stories


def add_dates(articles):
    """Give each 50 articles a later day, in two months."""
    return [
        replace(article, date=f"2024-{1 + index // 1000:02}-{1 + index % 1000 // 50:02}")
        for index, article in enumerate(articles)
    ]


def test_the_command_reports_the_gain_by_month(newsdesk, tmp_path, articles, unseen):
    corpus = add_dates(generate_stories(articles[:160], 300) + generate_stories(unseen, 900))
    (path := tmp_path / "corpus.jsonl").write_bytes(b"\n".join(map(encode_article, corpus[::-1])))
    output = newsdesk(
        "learn", "--backtest", path, "--review-rate", 0.5, "--json", "--no-retrain", cwd=tmp_path
    )
    result = json.loads(output.stdout)
    assert (result["training_articles"], result["articles"]) == (300, 900)
    assert [month["month"] for month in result["months"]] == ["2024-01", "2024-02"]
    assert result["accuracy"] > result["frozen_accuracy"] + 0.02


def test_the_stream_starts_after_the_models_training_articles(model, articles, unseen):
    corpus = add_dates(articles[100:])
    assert select_stream(corpus, model) == ([], corpus[60:])


def test_a_model_that_has_seen_the_corpus_is_not_used(model, articles):
    corpus = add_dates(articles[:160])
    assert select_stream(corpus, model) == (corpus[:40], corpus[40:])


def test_undated_articles_are_refused(model, unseen):
    with pytest.raises(NewsdeskError, match="needs dates, but 160 of 160"):
        select_stream(unseen, model)
