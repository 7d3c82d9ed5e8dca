"""Headlines, teasers and unknown sections, on a synthetic corpus where longer texts are easier."""

import random
from datetime import date, timedelta
from statistics import mean

import numpy as np
import pytest
from msgspec.structs import replace

from newsdesk.articles.records import Article
from newsdesk.models import train
from newsdesk.models.evaluation import evaluate
from newsdesk.models.out_of_domain import Typicality


def generate_corpus(count, classes, seed):
    """One word in eight indicates the article's class, and one in eight a random class."""
    rng = random.Random(seed)

    def generate_text(label, word_count):
        topics = rng.choices([label, "", None], [1, 1, 6], k=word_count)
        return " ".join(
            f"w{rng.randrange(300)}"
            if topic is None
            else f"{topic or rng.choice('abcd')}{rng.randrange(40)}"
            for topic in topics
        )

    labels = [classes[n % len(classes)] for n in range(count)]
    return [Article("", generate_text(c, 8), generate_text(c, 200), labels=(c,)) for c in labels]


def truncate_bodies(articles, word_count):
    return [replace(a, body=" ".join(a.body.split()[:word_count])) for a in articles]


@pytest.fixture(scope="module")
def model():
    return train(generate_corpus(1200, "abcd", 0))


@pytest.fixture(scope="module")
def unseen():
    return generate_corpus(1200, "abcd", 1)


@pytest.mark.parametrize(("word_count", "min_accuracy"), [(0, 0.5), (30, 0.85), (200, 0.99)])
def test_confidence_and_estimated_accuracy_are_calibrated_at_every_length(
    model, unseen, word_count, min_accuracy
):
    result = evaluate(model, truncate_bodies(unseen, word_count))
    assert result.accuracy > min_accuracy
    assert result.calibration_error < 0.05
    assert result.estimated_accuracy == pytest.approx(result.accuracy, abs=0.06)


def test_only_short_texts_use_short_weights(model, unseen):
    texts, short = [*truncate_bodies(unseen[:4], 0), *unseen[:4]], model.classifier.short.weights
    before = model.classify(texts, explain=True)
    short *= -1
    after = model.classify(texts, explain=True)
    short *= -1
    assert [a["evidence"] == b["evidence"] for a, b in zip(before, after, strict=True)] == [
        *[False] * 4,
        *[True] * 4,
    ]


def test_estimated_accuracy_accounts_for_unknown_section(unseen):
    result = evaluate(train(generate_corpus(900, "abc", 0)), unseen)
    assert result.mean_confidence > result.accuracy + 0.1
    assert result.estimated_accuracy < result.accuracy + 0.06


def test_model_trained_on_teasers_is_calibrated_on_full_texts(unseen):
    model = train(truncate_bodies(generate_corpus(1200, "abcd", 0), 30))
    teasers, full_texts = evaluate(model, truncate_bodies(unseen, 30)), evaluate(model, unseen)
    assert full_texts.accuracy > teasers.accuracy
    assert full_texts.calibration_error < 0.06


def test_typicality_requires_title_and_known_words(model, unseen):
    records = model.classify([unseen[0], replace(unseen[0], title=""), Article(title="zzz")])
    assert ["typicality" in record for record in records] == [True, False, False]


def compute_mean_typicality(model, articles):
    return mean(record["typicality"] for record in model.classify(articles))


def test_typicality_is_unbiased_although_folds_train_on_fewer_articles():
    """With dates, the folds train on only 60% and 80% of the articles."""
    articles = [
        replace(article, date=str(date(2000, 1, 1) + timedelta(days=index)))
        for index, article in enumerate(truncate_bodies(generate_corpus(6000, "abcd", 0), 30))
    ]
    models = (train(articles[start : start + 600]) for start in range(0, 4800, 600))
    typicality = mean(compute_mean_typicality(model, articles[4800:]) for model in models)
    assert typicality == pytest.approx(0.5, abs=0.02)


def test_typicality_does_not_depend_on_the_class_fractions():
    def generate_with_easy_class(seed):
        return [
            replace(article, title=f"{article.title} easy plain obvious")
            if article.labels == ("a",)
            else article
            for article in truncate_bodies(generate_corpus(1200, "abcd", seed), 30)
        ]

    model, articles = train(generate_with_easy_class(0)), generate_with_easy_class(1)
    easy, hard = (compute_mean_typicality(model, articles[first::4]) for first in (0, 1))
    assert easy == pytest.approx(hard, abs=0.1)


def test_typicality_of_an_older_file_ranks_the_margin_over_the_second_class():
    typicality = Typicality(np.empty(0), np.array([[1, 2, 3, 4]], np.float32), has_titles=False)
    columns = {"title": [""], "label": ["a"], "alternatives": [[]]}
    scores = np.array([[9, 7.5, 0]], np.float32)
    assert typicality.build_column(columns, scores, np.array([0, 5])) == [0.25]
