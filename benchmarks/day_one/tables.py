"""Accuracy on the test splits. The unlabelled archive is the start of each training split."""

import os
import random
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from statistics import mean
from typing import Any

from msgspec.structs import replace

from newsdesk.articles import files
from newsdesk.articles.records import Article
from newsdesk.models import Model, train
from newsdesk.models.weak.active_learning import Candidate, select_for_review

from ..accuracy.teacher import STATIC_TEACHER
from .media_topics import TOPICS

ENCODER = os.environ.get("NEWSDESK_TEACHER", STATIC_TEACHER)
ARCHIVE_SIZE = 5_000
REVIEW_COUNTS = 50, 100, 200, 400
"""The cumulative numbers of reviews at which the model is retrained."""

Row = list[str]


@dataclass(frozen=True)
class Corpus:
    data: Path
    name: str

    @cache  # noqa: B019
    def read_split(self, name: str) -> list[Article]:
        articles = files.read([self.data / self.name / f"{name}.jsonl.gz"])
        return list(islice(articles, ARCHIVE_SIZE if name == "train" else None))

    @property
    def unlabelled(self) -> list[Article]:
        return [replace(article, labels=()) for article in self.read_split("train")]

    def sample_per_class(self, labels_per_class: int, seed: int) -> list[Article]:
        """Sample up to `labels_per_class` training articles from each class."""
        by_class = defaultdict(list)
        archive = self.read_split("train")
        for article in random.Random(seed).sample(archive, len(archive)):
            by_class[article.labels].append(article)
        return [
            article for articles in by_class.values() for article in articles[:labels_per_class]
        ]

    def train_from_names(self, labelled: Sequence[Article] = (), **options: Any) -> Model:
        with tempfile.TemporaryDirectory() as directory:
            taxonomy_file = Path(directory) / "sections.txt"
            taxonomy_file.write_text(
                "\n".join(sorted({a.labels[0] for a in self.read_split("train")}))
            )
            options = {"unlabelled": self.unlabelled, "teacher": ENCODER} | options
            return train(labelled, taxonomy=taxonomy_file, **options)


def check_predictions(model: Model, articles: Sequence[Article]) -> list[bool]:
    pairs = zip(articles, model.classify(articles), strict=True)
    return [record["label"] in article.labels for article, record in pairs]


def compute_macro_recall(articles: Sequence[Article], is_correct: Sequence[bool]) -> float:
    by_class = defaultdict(list)
    for article, is_match in zip(articles, is_correct, strict=True):
        by_class[article.labels].append(is_match)
    return mean(map(mean, by_class.values()))


def evaluate_few_labels(corpora: Sequence[Corpus], draw_count: int) -> Iterator[Row]:
    yield ["Corpus", "Labels per class", "Alone", "--unlabelled", "And --teacher", "Minimum gain"]
    for corpus in corpora:
        archive = {"unlabelled": corpus.unlabelled}
        for labels_per_class in 8, 32:
            baseline, *with_archive = (
                [
                    mean(
                        check_predictions(
                            train(corpus.sample_per_class(labels_per_class, seed), **options),
                            corpus.read_split("test"),
                        )
                    )
                    for seed in range(draw_count)
                ]
                for options in ({}, archive, archive | {"teacher": ENCODER})
            )
            min_gain = min(
                a - b for column in with_archive for a, b in zip(column, baseline, strict=True)
            )
            means = [f"{mean(column):.3f}" for column in (baseline, *with_archive)]
            yield [corpus.name, str(labels_per_class), *means, f"{min_gain:+.3f}"]


def evaluate_no_labels(corpora: Sequence[Corpus]) -> Iterator[Row]:
    """Evaluate training without labels. It is deterministic, so each row is a single run."""
    yield ["Corpus", "Classes", "Teacher", "Accuracy", "Macro recall", "Mean confidence"]

    def build_row(
        corpus: Corpus, classes: str, teacher: Any, model: Model, test: list[Article]
    ) -> Row:
        is_correct = check_predictions(model, test)
        confidence = mean(record["confidence"] for record in model.classify(test))
        scores = [
            f"{x:.3f}"
            for x in (mean(is_correct), compute_macro_recall(test, is_correct), confidence)
        ]
        return [corpus.name, classes, "yes" if teacher else "no", *scores]

    for corpus in corpora:
        yield build_row(
            corpus, "its own names", ENCODER, corpus.train_from_names(), corpus.read_split("test")
        )
    for teacher in ENCODER, None:
        for corpus in (corpus for corpus in corpora if corpus.name in TOPICS):
            topics, test = TOPICS[corpus.name], corpus.read_split("test")
            mapped_articles = [
                replace(a, labels=(topics[a.labels[0]],)) for a in test if a.labels[0] in topics
            ]
            model = train(
                taxonomy=corpus.data.parent / "formats" / "mediatopics.xlsx",
                depth=1,
                language="pt" if corpus.name == "atribuna" else "en",
                unlabelled=corpus.unlabelled,
                teacher=teacher,
            )
            yield build_row(corpus, "IPTC's top 17", teacher, model, mapped_articles)


def simulate_reviews(corpus: Corpus, draw_count: int) -> Iterator[Row]:
    """Simulate an editor who assigns true labels to stories from a random half of the archive."""
    yield ["Corpus", "Reviews", "0", *map(str, REVIEW_COUNTS)]
    initial_model = corpus.train_from_names()
    for name, use_uncertainty in ("Unsure queue", True), ("Random", False):
        curves = [
            list(_iter_learning_curve(corpus, initial_model, use_uncertainty, seed))
            for seed in range(draw_count)
        ]
        yield [corpus.name, name, *(f"{mean(step):.3f}" for step in zip(*curves, strict=True))]


def _iter_learning_curve(
    corpus: Corpus, model: Model, use_uncertainty: bool, seed: int
) -> Iterator[float]:
    unreviewed = random.Random(seed).sample(corpus.read_split("train"), ARCHIVE_SIZE // 2)
    reviewed = []
    yield mean(check_predictions(model, corpus.read_split("test")))
    for total in REVIEW_COUNTS:
        selected_indices = range(total - len(reviewed))
        if use_uncertainty:
            candidates = [
                Candidate(
                    r["title"], r["label"], r["confidence"], *_get_runner_up(r["alternatives"])
                )
                for r in model.classify(unreviewed)
            ]
            selected_indices = select_for_review(
                candidates, len(selected_indices), [article.title for article in reviewed]
            )
        reviewed += [unreviewed.pop(index) for index in sorted(selected_indices, reverse=True)]
        model = corpus.train_from_names(reviewed)
        yield mean(check_predictions(model, corpus.read_split("test")))


def _get_runner_up(alternatives: Sequence[Any]) -> tuple[str | None, float]:
    return next(((other["label"], other["confidence"]) for other in alternatives), (None, 0.0))
