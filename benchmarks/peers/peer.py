"""The interface of peer classifiers, which return label records in newsdesk's format."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

Ranking = list[tuple[str, float]]
TOP_K = 3
"""A label and two alternatives."""


class Story(Protocol):
    id: str
    title: str
    body: str


class LabelledStory(Story, Protocol):
    labels: tuple[str, ...]


def get_texts(articles: Sequence[Story]) -> list[str]:
    return [f"{article.title} {article.body}" for article in articles]


def is_multi_label(articles: Sequence[LabelledStory]) -> bool:
    return any(len(article.labels) > 1 for article in articles)


class Peer(ABC):
    multi_label = False

    @abstractmethod
    def rank_labels(self, texts: list[str]) -> list[Ranking]:
        """Return each text's top labels with scores in [0, 1]; if multi-label, all above 0.5."""

    def classify(self, articles: Sequence[Story]) -> list[dict[str, Any]]:
        rankings = self.rank_labels(get_texts(articles))
        records = [
            {
                "id": article.id,
                "title": article.title,
                "label": ranking[0][0],
                "confidence": ranking[0][1],
                "alternatives": [{"label": x, "confidence": p} for x, p in ranking[1:TOP_K]],
                "model": type(self).__name__,
            }
            for article, ranking in zip(articles, rankings, strict=True)
        ]
        if self.multi_label:
            for record, (best, *others) in zip(records, rankings, strict=True):
                record["labels"] = [best[0], *(label for label, score in others if score > 0.5)]
        return records

    def save(self, path: Path) -> None:
        path.write_bytes(pickle.dumps(self))

    @classmethod
    def load(cls, path: Path) -> Peer:
        return pickle.loads(path.read_bytes())


class ConstantClassifier:
    """Returns a constant label, so that a worker measures only its Kafka client's overhead."""

    def classify(self, articles: Sequence[Story]) -> list[dict[str, Any]]:
        others = [{"label": "none", "confidence": 0.0}] * (TOP_K - 1)
        prediction = {"label": "none", "confidence": 0.0, "alternatives": others, "model": "none"}
        return [{"id": article.id, "title": article.title, **prediction} for article in articles]
