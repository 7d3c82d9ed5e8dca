"""The server's classifier. It batches small requests, and swaps models without blocking any."""

import asyncio
from collections.abc import Sequence
from itertools import islice

from ..articles.records import Article, LabelRecord
from ..serving.metrics.collector import LabelMetrics
from ..serving.metrics.summary import PredictionSummary
from ..serving.reloader import PipelineReloader
from ..serving.sources import ModelSource

_POLL_INTERVAL_SECONDS = 0.1

Records = Sequence[LabelRecord]


class BatchingClassifier:
    """Only the event loop sets `pipeline` and records labels, so metrics match the model in use."""

    def __init__(self, source: ModelSource, metrics: LabelMetrics) -> None:
        self._metrics = metrics
        self._pending: list[tuple[list[Article], asyncio.Future[Records]]] = []
        self.reloader = PipelineReloader(source, metrics)
        self.pipeline = self.reloader.get_pipeline()

    async def watch_models(self) -> None:
        """Activate each new pipeline on the event loop."""
        with self.reloader:
            while True:
                await asyncio.sleep(_POLL_INTERVAL_SECONDS)
                self.pipeline = self.reloader.get_pipeline()

    def classify_batched(self, articles: list[Article]) -> asyncio.Future[Records]:
        """Classify in one batch with the other requests of this event loop iteration."""
        loop = asyncio.get_running_loop()
        if not self._pending:
            loop.call_soon(self._classify_pending)
        future = loop.create_future()
        self._pending.append((articles, future))
        return future

    async def classify_in_thread(self, articles: list[Article]) -> Records:
        """Classify without blocking the event loop. Repeat if the model was swapped meanwhile."""
        while True:
            pipeline = self.pipeline
            predictions = await asyncio.to_thread(pipeline.predict, articles)
            if pipeline.models.keys() == self.pipeline.models.keys():
                self._metrics.record_predictions(
                    "live", PredictionSummary.create(articles, predictions)
                )
                return predictions.records

    def _classify_pending(self) -> None:
        pending = [
            (request_articles, future)
            for request_articles, future in self._pending
            if not future.cancelled()
        ]
        self._pending = []
        articles = [article for request_articles, _ in pending for article in request_articles]
        try:
            predictions = self.pipeline.predict(articles)
            self._metrics.record_predictions(
                "live", PredictionSummary.create(articles, predictions)
            )
        except Exception as error:
            for _, future in pending:
                future.set_exception(error)
            return
        records = iter(predictions.records)
        for request_articles, future in pending:
            future.set_result(list(islice(records, len(request_articles))))
