"""The most frequent and the most confident mistakes. Field names are keys of `evaluate --json`."""

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from ...articles.records import Evidence
from ..labels.verdict import Verdict
from .predictions import Prediction

_MAX_MISTAKES = 25


@dataclass(frozen=True)
class Confusion:
    """A missed true label, and the label predicted instead (`given`). Either may be None."""

    truth: str | None
    given: str | None
    articles: int


@dataclass(frozen=True)
class Mistake:
    id: str
    title: str
    truth: tuple[str, ...]
    given: tuple[str, ...]
    confidence: float
    evidence: Sequence[Evidence]


def count_confusions(verdicts: list[Verdict]) -> list[Confusion]:
    """Each missed or extra label counts once: they are paired in order of confidence."""
    pairs: Counter[tuple[str | None, str | None]] = Counter()
    for verdict in verdicts:
        if not verdict.correct:
            missed = [label for label in verdict.truth if label not in verdict.predicted]
            extra = [label for label in verdict.predicted if label not in verdict.truth]
            pairs.update(zip_longest(missed, extra))
    return [Confusion(*pair, count) for pair, count in pairs.most_common()]


def count_ancestor_predictions(verdicts: list[Verdict]) -> list[Confusion]:
    """Count the predictions that are correct, but only as an ancestor of the true label."""
    pairs = Counter((v.truth[0], v.predicted[0]) for v in verdicts if is_ancestor_prediction(v))
    return [Confusion(*pair, count) for pair, count in pairs.most_common()]


def is_ancestor_prediction(verdict: Verdict) -> bool:
    return verdict.correct and not all(verdict.levels)


def find_confident_mistakes(predictions: list[Prediction]) -> list[Mistake]:
    wrong = (
        prediction
        for prediction in predictions
        if prediction.verdict.predicted and not prediction.verdict.correct
    )
    return [
        Mistake(a.id, a.title, a.verdict.truth, a.verdict.predicted, a.confidence, a.evidence)
        for a in heapq.nlargest(_MAX_MISTAKES, wrong, key=lambda prediction: prediction.confidence)
    ]
