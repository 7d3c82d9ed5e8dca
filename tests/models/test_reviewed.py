"""Training on editors' decisions: sampling, validation and recency."""

import random

import pytest
from msgspec.structs import replace

from newsdesk.articles.records import Article, get_labels
from newsdesk.models import TrainingSettings, train
from newsdesk.models.training.corpus import build_corpus
from newsdesk.models.training.splits import build_folds, split_holdout


def generate_articles(count, seed=0, year=2020):
    """Each article has words of its class, a, b or c, and words that all classes share."""
    rng, articles = random.Random(seed), []
    for index in range(count):
        label = "abc"[index % 3]
        words = [f"{label}{rng.randrange(30)}" for _ in range(8)]
        words += [f"w{rng.randrange(1500)}" for _ in range(8)]
        date = f"{year}-{1 + 12 * index // count:02}-01"
        articles.append(
            Article(f"{seed}-{index}", body=" ".join(words), labels=(label,), date=date)
        )
    return articles


ARCHIVE = generate_articles(450)
CORRECTIONS = [
    replace(article, labels=("bca"[index % 3],), review="selected")
    for index, article in enumerate(generate_articles(30, seed=1, year=2021))
]


def compute_accuracy(model, articles):
    pairs = zip(articles, model.classify(articles), strict=True)
    return sum(get_labels(record) == article.labels for article, record in pairs) / len(articles)


def test_max_articles_keeps_every_reviewed_article():
    corrected = [replace(article, review="audit") for article in ARCHIVE[:100]]
    corpus = build_corpus(
        [*CORRECTIONS, *ARCHIVE[:200], *corrected, *ARCHIVE[200:]],
        TrainingSettings(max_articles=50),
    )
    assert [article for article in corpus.articles if article.review] == CORRECTIONS + corrected
    assert len(corpus.articles) == 180


@pytest.mark.parametrize("date", [{}, {"date": None}])
def test_selected_articles_are_never_held_out(date):
    corpus = build_corpus([replace(a, **date) for a in ARCHIVE] + CORRECTIONS, TrainingSettings())
    held_out = [corpus.articles[row] for _, rows in build_folds(corpus) for row in rows]
    held_out += split_holdout(corpus, 0.2)[1]
    assert {article.review for article in held_out} == {None}


def test_audited_articles_are_held_out_as_the_newest():
    audited = [replace(article, review="audit") for article in CORRECTIONS]
    corpus = build_corpus(ARCHIVE + audited, TrainingSettings())
    assert set(range(450, 480)) <= set(build_folds(corpus)[0][1])


def test_validation_on_only_selected_articles_is_reported():
    model = train([replace(article, review="selected") for article in ARCHIVE])
    assert "underestimates accuracy" in model.history.notes[-1]


@pytest.mark.parametrize(
    "options",
    [{}, {"multi_label": True}, {"method": "centroid"}, {"method": "hierarchical"}],
    ids=str,
)
def test_model_reproduces_corrections_and_keeps_other_labels(options):
    model = train(ARCHIVE + CORRECTIONS, **options)
    assert compute_accuracy(model, CORRECTIONS) == 1
    assert compute_accuracy(model, generate_articles(150, seed=2)) > 0.9


@pytest.mark.parametrize("method", ["svm", "knn", "hierarchical"])
def test_half_life_prefers_the_recent_label(method):
    recent = [replace(a, labels=("c",)) for a in generate_articles(240, seed=3, year=2024)[::3]]
    archive, probes = ARCHIVE + recent, generate_articles(60, seed=4)[::3]
    probes = [replace(article, labels=("c",)) for article in probes]
    options = {"method": method, "validate": False}
    unweighted, weighted = (train(archive, half_life=days, **options) for days in (None, 365))
    assert compute_accuracy(weighted, probes) > compute_accuracy(unweighted, probes) + 0.2
