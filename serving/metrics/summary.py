"""The part of a batch's articles and predictions that the metrics read."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from ...articles.records import Article
from ...models.prediction import PredictionBatch
from ..pipeline import Predictions

_COLUMNS = frozenset({"model", "label", "labels", "confidence", "labels_confidence", "typicality"})


class PredictionSummary(NamedTuple):
    """It retains no text, so that a batch's memory is freed before its delivery is confirmed."""

    true_labels: list[tuple[str, ...]]
    no_text: list[str | None]
    model_batches: Sequence[PredictionBatch]
    rule_decision_counts: Sequence[int]

    @classmethod
    def create(cls, articles: Sequence[Article], predictions: Predictions) -> Self:
        return cls(
            [article.labels for article in articles],
            [article.no_text for article in articles],
            [
                PredictionBatch(records.select_columns(_COLUMNS), words, unknown_words)
                for records, words, unknown_words in predictions.model_batches
            ],
            predictions.rule_decision_counts,
        )
