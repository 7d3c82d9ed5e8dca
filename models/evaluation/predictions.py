"""A model's predictions on labelled articles, stored without the article bodies."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ...articles.records import Article, Evidence, LabelRecord, get_confidence, normalize_label
from ...articles.stories import get_hidden_reason
from ..labels.estimate import EXPECTED_TYPICALITY
from ..labels.verdict import Verdict
from ..prediction import PredictionSettings

if TYPE_CHECKING:
    from ..model import Model

_MAX_TITLE_CHARACTERS = 120


class Prediction(NamedTuple):
    id: str
    title: str
    verdict: Verdict
    confidence: float
    typicality: float
    word_count: int
    trained_on: bool
    evidence: Sequence[Evidence]


class PredictionCollector:
    def __init__(self, model: Model, settings: PredictionSettings) -> None:
        self.model = model
        self.predictions: list[Prediction | None] = []
        """One per article, so that two models' lists align. None if it has no true label."""
        self.seconds = 0.0
        self._settings = settings
        self._spellings: dict[str, str] = {}
        # Warm up: the first call loads the compiled code, which must not count in `seconds`.
        model.predict([Article(title="news")], settings)

    def add(self, articles: Sequence[Article]) -> None:
        start = time.perf_counter()
        batch = self.model.predict(self.model.languages.mark_unsupported(articles), self._settings)
        self.seconds += time.perf_counter() - start
        is_trained_on = self.model.was_trained_on(articles).tolist()
        self.predictions += map(
            self._build_prediction, articles, batch.records, is_trained_on, strict=True
        )

    def _build_prediction(
        self, article: Article, record: LabelRecord, is_trained_on: bool
    ) -> Prediction | None:
        verdict = self.model.compute_verdict(article, record)
        if verdict is None:
            return None
        # The model normalises only the labels that it knows. Others keep their first spelling.
        truth = (
            self._spellings.setdefault(normalize_label(label), label) for label in verdict.truth
        )
        # Evidence consists of words of the text, so it is as confidential as the title.
        hidden_reason = get_hidden_reason(article)
        title = f"[{hidden_reason}]" if hidden_reason else article.title or article.body
        return Prediction(
            id=article.id,
            title=title[:_MAX_TITLE_CHARACTERS],
            verdict=verdict._replace(truth=tuple(dict.fromkeys(truth))),
            confidence=get_confidence(record),
            typicality=record.get("typicality", EXPECTED_TYPICALITY),
            word_count=len(article.title.split()) + len(article.body.split()),
            trained_on=is_trained_on,
            evidence=() if verdict.correct or hidden_reason else record.get("evidence", ()),
        )
