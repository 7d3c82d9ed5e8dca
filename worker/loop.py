"""The worker loop: consume articles, classify them and publish the labels."""

import logging
import time
from collections.abc import Callable
from functools import partial

from ..articles.errors import RetriableError
from ..broker.group.batches import MAX_BATCH_MESSAGES
from ..broker.group.consumer import GroupConsumer
from ..broker.messages import Messages, Outputs
from ..broker.pacing import BatchLimit
from ..broker.timing import Interval, StageTimer
from ..serving.metrics.collector import LabelMetrics
from ..serving.metrics.summary import PredictionSummary
from ..serving.pipeline import Pipeline
from .processor import EncodedBatch, Processor

log = logging.getLogger(__name__)

_POLL_TIMEOUT_SECONDS = 0.5
# Batches are limited, so that a slow model still polls often enough to keep its partitions.
_INITIAL_BATCH_SIZE = 8
_TARGET_BATCH_SECONDS = 1.0
_WARNING_INTERVAL_SECONDS = 30


class Worker:
    def __init__(
        self,
        consumer: GroupConsumer,
        processor: Processor,
        get_pipeline: Callable[[Callable[[], None]], Pipeline],
        metrics: LabelMetrics,
    ) -> None:
        self._consumer, self._processor = consumer, processor
        self._get_pipeline, self._metrics = get_pipeline, metrics
        self._batch_limit = BatchLimit(
            _INITIAL_BATCH_SIZE, MAX_BATCH_MESSAGES, _TARGET_BATCH_SECONDS
        )
        self._warning_interval = Interval(_WARNING_INTERVAL_SECONDS)
        self.wait_reason: str | None = None
        """The error that blocks the next batch while a dependency is unavailable."""

    def run(self, is_finished: Callable[[], bool]) -> None:
        while not is_finished():
            messages = self._consumer.poll(self._batch_limit.value, _POLL_TIMEOUT_SECONDS)
            pipeline = self._get_pipeline(self._consumer.await_delivery)
            try:
                if messages:
                    self._process_messages(messages, pipeline)
            except RetriableError as error:
                self._back_off(error)
            else:
                if messages or self._warning_interval.is_due:
                    self.wait_reason = None
        self._consumer.await_delivery()

    def _process_messages(self, messages: Messages, pipeline: Pipeline) -> None:
        processor, timer = self._processor, StageTimer()
        outputs, rejects, recorders = Outputs(), [], []
        for batch in processor.parse_messages(messages, pipeline.chunk_characters):
            timer.end_stage("parse")
            predictions = pipeline.predict(batch.articles)
            timer.end_stage("classify")
            encoded = processor.build_outputs(batch, predictions, pipeline)
            outputs.extend(encoded.outputs)
            rejects += encoded.batch.rejects
            recorders += self._defer_metrics(encoded)
            timer.end_stage("publish")
        if rejects:
            outputs.extend(processor.build_dead_letters(rejects))
        self._consumer.publish(outputs, recorders)
        timer.end_stage("publish")
        for stage, seconds in timer.seconds.items():
            self._metrics.record_stage_duration(stage, seconds)
        self._batch_limit.adapt(len(messages), timer.seconds["parse"] + timer.seconds["classify"])

    def _defer_metrics(self, encoded: EncodedBatch) -> list[Callable[[], None]]:
        """Return the calls that count `encoded` after its delivery."""
        traffic, messages, articles, tombstones, rejects = encoded.batch
        metrics, errors = self._metrics, [error for _, error in rejects]
        summary = PredictionSummary.create(articles, encoded.predictions)
        return [
            partial(metrics.record_predictions, traffic, summary),
            partial(metrics.record_messages, traffic, messages.timestamps, len(tombstones), errors),
        ]

    def _back_off(self, error: RetriableError) -> None:
        """Requeue the batch and sleep. The loop keeps polling, which keeps its group membership."""
        if not self.wait_reason or self._warning_interval.is_due:
            log.warning("waiting: %s", error)
            self._warning_interval.reset()
        self.wait_reason = str(error)
        self._consumer.rewind_batch()
        time.sleep(_POLL_TIMEOUT_SECONDS)
