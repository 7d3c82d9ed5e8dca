"""Speed of `classify` in Python, without Kafka."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from newsdesk.articles.records import Article

from ..corpora import Corpus, compute_accuracy
from ..peers.peer import get_texts
from ..peers.scikit import Centroids, LemmaSvm, LinearSvm, Neighbours, RbfSvm
from .context import BenchmarkContext
from .rounds import ACCURACY, CPU, Measurement, Results, Row, run_interleaved

Classify = Callable[[Sequence[Article]], list[Any]]
SCIKIT, FASTTEXT = "scikit-learn", "fastText"


def measure_classification(
    classify: Classify, articles: Sequence[Article], batch_size: int = 1000
) -> Measurement:
    batches = [
        articles[index : index + batch_size] for index in range(0, len(articles), batch_size)
    ]
    start_time = time.process_time()
    records = [record for batch in batches for record in classify(batch)]
    seconds = time.process_time() - start_time
    accuracy = compute_accuracy([article.labels for article in articles], records)
    return {CPU: seconds / len(articles) * 1e6, ACCURACY: accuracy}


def compare_classifiers(
    context: BenchmarkContext,
    classifiers: Mapping[str, Classify],
    articles: Sequence[Article],
    batch_size: int = 1000,
) -> Results:
    for classify in classifiers.values():
        classify(articles[:100])
    trials = {
        name: partial(measure_classification, classify, articles, batch_size)
        for name, classify in classifiers.items()
    }
    return run_interleaved(trials, context.rounds)


def _load_default_classifiers(corpus: Corpus) -> dict[str, Classify]:
    from ..peers.fast_text import FastText

    return {
        "svm": corpus.load_model().classify,
        SCIKIT: corpus.load_peer(LinearSvm).classify,
        FASTTEXT: corpus.load_peer(FastText).classify,
    }


def measure_text(context: BenchmarkContext) -> Iterator[Row]:
    """The svm and centroid methods, in batches and with one article per call."""
    corpus = context.get_corpus()
    centroids = "scikit-learn's centroids"
    classifiers = _load_default_classifiers(corpus) | {
        "centroid": corpus.load_model(method="centroid").classify,
        centroids: corpus.load_peer(Centroids).classify,
    }
    for scenario, results, targets in (
        ("in batches", compare_classifiers(context, classifiers, corpus.test), (12, 4)),
        (
            "one article a call",
            compare_classifiers(context, classifiers, corpus.test[:1500], 1),
            (20, 2),
        ),
    ):
        for method, scikit in ("svm", SCIKIT), ("centroid", centroids):
            for peer, target in zip((scikit, FASTTEXT), targets, strict=True):
                yield results.compare(f"{method}, {scenario}", CPU, method, peer, target)


def measure_knn(context: BenchmarkContext) -> Iterator[Row]:
    """Exact kNN, with the same term weights as the peer."""
    corpus = context.get_corpus()
    articles = corpus.test[:1000]
    model = corpus.load_model(method="knn", features="words", k=Neighbours.K)
    peer: Any = corpus.load_peer(Neighbours)
    results = compare_classifiers(context, {"knn": model.classify, SCIKIT: peer.classify}, articles)
    explained = model.classify(articles, explain=True)
    is_shared = [
        neighbour["article"] in nearest
        for record, nearest in zip(
            explained, peer.find_neighbours(get_texts(articles)), strict=True
        )
        for neighbour in record.get("evidence", [])
    ]
    scenario = f"knn, with {sum(is_shared) / len(is_shared):.1%} of its neighbours among the peer's"
    yield results.compare(scenario, CPU, "knn", SCIKIT, 10)


def measure_options(context: BenchmarkContext) -> Iterator[Row]:
    """Lemmas, --explain and the RBF kernel."""
    corpus, small_corpus = context.get_corpus(), context.get_corpus("agnews-small")
    model = corpus.load_model()
    classifiers = {
        "lemmas": corpus.load_model(language="pt", normalise="lemma").classify,
        "scikit-learn + simplemma": corpus.load_peer(LemmaSvm, language="pt").classify,
        "--explain": partial(model.classify, explain=True),
        "no --explain": model.classify,
    }
    results = compare_classifiers(context, classifiers, corpus.test[:3000])
    yield results.compare("Lemmas", CPU, "lemmas", "scikit-learn + simplemma")
    yield results.compare("--explain", CPU, "--explain", "no --explain", 1 / 1.5)
    classifiers = {
        "rbf": small_corpus.load_model(kernel="rbf").classify,
        SCIKIT: small_corpus.load_peer(RbfSvm).classify,
    }
    results = compare_classifiers(context, classifiers, small_corpus.test)
    yield results.compare("RBF, on agnews-small", CPU, "rbf", SCIKIT)


def measure_class_counts(context: BenchmarkContext) -> Iterator[Row]:
    """4 classes, 1,139 classes, and multi-label classification."""
    for scenario, name in (
        ("4 classes", "agnews-small"),
        ("1,139 classes", "lshtc"),
        ("Multi-label", "reuters"),
    ):
        corpus = context.get_corpus(name)
        results = compare_classifiers(context, _load_default_classifiers(corpus), corpus.test)
        for peer in SCIKIT, FASTTEXT:
            yield results.compare(f"{scenario}, on {name}", CPU, "svm", peer)
