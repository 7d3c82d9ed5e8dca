"""Publish model cards to the topic `OUTPUT.models`, from which the monitor reads them."""

import logging
import threading
from queue import SimpleQueue
from typing import Self

from ..broker.cluster import Cluster
from ..broker.connection import Connection
from ..broker.errors import BrokerError, ShutdownRequestedError
from ..broker.sender import Sender
from ..models.labels.card import ModelCard, get_model_card_topic
from ..models.tags.model import TagModel
from ..serving.pipeline import Pipeline

log = logging.getLogger(__name__)

_JOIN_TIMEOUT_SECONDS = 2


def build_cards(pipeline: Pipeline) -> list[ModelCard]:
    return [
        ModelCard(
            model_id,
            model.scheme,
            model.calibrated,
            tuple(facet.router.models),
            facet.name,
            tuple(other.name for other in pipeline.facets),
            min_confidence=facet.settings.min_confidence,
            entities=model.entity_fields if isinstance(model, TagModel) else {},
        )
        for facet in pipeline.facets
        for model_id, model in facet.router.models.items()
    ]


class ModelCardPublisher:
    """Publishes from a background thread. A failure is logged and does not stop the worker."""

    def __init__(self, connection: Connection, label_topic: str) -> None:
        self._topic = get_model_card_topic(label_topic)
        self._is_closed = False
        self._cluster = Cluster(connection, lambda: self._is_closed)
        self._queue: SimpleQueue[list[ModelCard] | None] = SimpleQueue()
        self._pipeline: Pipeline | None = None
        self._cards: list[ModelCard] = []
        self._thread = threading.Thread(target=self._run_publish_loop, daemon=True)

    def enqueue_cards(self, pipeline: Pipeline) -> None:
        """Queue the cards of `pipeline` without blocking, unless they are unchanged."""
        if pipeline is self._pipeline:
            return
        cards = build_cards(pipeline)
        if cards != self._cards:
            self._queue.put(cards)
        self._pipeline, self._cards = pipeline, cards

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._queue.put(None)
        self._is_closed = True
        self._thread.join(_JOIN_TIMEOUT_SECONDS)

    def _run_publish_loop(self) -> None:
        for cards in iter(self._queue.get, None):
            try:
                self._publish_cards(cards)
            except ShutdownRequestedError:
                return
            except BrokerError as error:
                log.warning(
                    "the monitor will not know the model's classes, names and label map: "
                    "cannot write topic %s: %s",
                    self._topic,
                    error,
                )

    def _publish_cards(self, cards: list[ModelCard]) -> None:
        with self._cluster as cluster:
            cluster.create_topic(self._topic, 1, {"cleanup.policy": "compact"})
            with Sender(cluster, self._topic) as sender:
                for card in cards:
                    sender.send(card.model.encode(), card.encode())
