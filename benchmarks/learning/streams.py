"""A dated corpus as a frozen model and a stream, and the editors who are simulated on it."""

import math
import random
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean

from newsdesk.articles.records import Article
from newsdesk.learner.backtest import (
    MistakeReviewer,
    Outcome,
    Reviewer,
    run_backtest,
    write_archive,
)
from newsdesk.learner.settings import LearningSettings
from newsdesk.models.model import Model
from newsdesk.models.weak.active_learning import Candidate, select_for_review
from newsdesk.serving.project import FacetDefinition

from ..corpora import Corpus

REVIEW_RATE = 0.3
_TUNING_ARCHIVE_FRACTION = 0.3
_UNSURE_THRESHOLD = 0.6


@dataclass(frozen=True)
class Stream:
    corpus: Corpus
    is_tuning: bool = False
    """Split the training part by date, and leave the test part unread."""

    @cached_property
    def archive(self) -> list[Article]:
        articles = sorted(self.corpus.train, key=lambda article: article.date or "")
        return articles[
            : round(len(articles) * (_TUNING_ARCHIVE_FRACTION if self.is_tuning else 1))
        ]

    @cached_property
    def articles(self) -> list[Article]:
        articles = self.corpus.train if self.is_tuning else self.corpus.test
        start = len(self.archive) if self.is_tuning else 0
        return sorted(articles, key=lambda article: article.date or "")[start:]

    @cached_property
    def model(self) -> Model:
        if self.is_tuning:
            return FacetDefinition("section").train(self.archive).model
        return self.corpus.load_model()

    def measure_accuracy(
        self, review: Reviewer, has_true_labels: bool = False, retrain: bool = True
    ) -> float:
        settings = LearningSettings(retrain=retrain)
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "archive.jsonl")
            facet = write_archive(FacetDefinition("section"), self.archive, path)
            result = run_backtest(
                facet, self.model, self.articles, settings, review, has_true_labels
            )
        return fmean(outcome.is_correct for outcome in result.outcomes)


def stop_reviews_after(story_count: int) -> Reviewer:
    reviewer, seen_count = MistakeReviewer(REVIEW_RATE), 0

    def review(outcomes: Sequence[Outcome]) -> dict[int, tuple[str, ...]]:
        nonlocal seen_count
        seen_count += len(outcomes)
        return reviewer(outcomes) if seen_count <= story_count else {}

    return review


def corrupt_corrections(fraction: float, classes: Sequence[str]) -> Reviewer:
    """Replace `fraction` of the corrections by another class at random."""
    reviewer, generator = MistakeReviewer(REVIEW_RATE), random.Random(1)
    return lambda outcomes: {
        index: (generator.choice([label for label in classes if label not in labels]),)
        if generator.random() < fraction
        else labels
        for index, labels in reviewer(outcomes).items()
    }


def review_queue(queue: str, fraction: float, seed: int) -> Reviewer:
    """Decide on `fraction` of each day's stories, from the queue `random` or `unsure`."""
    generator = random.Random(seed)

    def review(outcomes: Sequence[Outcome]) -> dict[int, tuple[str, ...]]:
        count = math.floor(fraction * len(outcomes) + generator.random())
        if queue == "random":
            indices = generator.sample(range(len(outcomes)), count)
        else:
            pool = [i for i, o in enumerate(outcomes) if o.record["confidence"] < _UNSURE_THRESHOLD]
            candidates = [_build_candidate(outcomes[index]) for index in pool]
            indices = [pool[index] for index in select_for_review(candidates, count)]
        return {index: outcomes[index].article.labels for index in indices}

    return review


def _build_candidate(outcome: Outcome) -> Candidate:
    record = outcome.record
    runner_up = [value for item in record["alternatives"][:1] for value in item.values()]
    return Candidate(record["title"], record["label"], record["confidence"], *runner_up)
