"""The worker process: startup, signal handling, probes and shutdown."""

import logging
import signal
from collections.abc import Callable

from prometheus_client import CollectorRegistry

from ..articles.errors import NewsdeskError
from ..articles.output.codecs import Codecs
from ..broker.allocation import tune_for_batches
from ..broker.cluster import Cluster
from ..broker.connection import Connection
from ..broker.errors import ShutdownRequestedError
from ..broker.group.consumer import GroupConsumer
from ..broker.group.lag import LagReader
from ..broker.timing import Stopwatch
from ..endpoints import probes
from ..serving.metrics.collector import LabelMetrics
from ..serving.pipeline import Pipeline
from ..serving.reloader import PipelineReloader
from ..serving.sources import ModelSource
from .loop import Worker
from .model_topic import ModelCardPublisher
from .processor import Processor
from .settings import WorkerSettings

log = logging.getLogger(__name__)

_STALL_TIMEOUT_SECONDS = 120


class WorkerService:
    def __init__(self, settings: WorkerSettings, connection: Connection) -> None:
        self._settings = settings
        self._cluster = Cluster(connection, self._should_stop)
        self._consumer: GroupConsumer | None = None
        self._worker: Worker | None = None
        self._is_stop_requested = self._is_drained = False
        self._idle_stopwatch = Stopwatch()

    def run(self, codecs: Codecs, source: ModelSource) -> None:
        settings = self._settings
        registry = CollectorRegistry()
        metrics = LabelMetrics(registry)
        probes.start_probe_server(
            settings.metrics,
            registry,
            {"/healthz": self._check_liveness, "/readyz": self._check_readiness},
        )
        card_publisher = ModelCardPublisher(self._cluster.connection, settings.output)
        reloader = PipelineReloader(source, metrics)

        def get_pipeline(before_swap: Callable[[], None]) -> Pipeline:
            card_publisher.enqueue_cards(pipeline := reloader.get_pipeline(before_swap))
            return pipeline

        card_publisher.enqueue_cards(reloader.get_pipeline())
        signal.signal(signal.SIGHUP, lambda *_: reloader.request_reload())
        try:
            with self._cluster, self._open_consumer() as consumer, card_publisher, reloader:
                self._consumer = consumer
                metrics.set_lag_reader(LagReader(consumer).read)
                processor = Processor(
                    settings, codecs, consumer.size_limits, lambda: consumer.topic_id
                )
                tune_for_batches()
                self._worker = Worker(consumer, processor, get_pipeline, metrics)
                self._worker.run(self._is_finished)
        except ShutdownRequestedError as error:
            log.info("%s", error)
        if settings.drain and not self._is_drained:
            raise NewsdeskError(f"stopped before topic {settings.input} was drained")
        log.info("drained" if self._is_drained else "stopped")

    def stop(self) -> None:
        """Request a stop after the current batch is committed. Signal-safe."""
        self._is_stop_requested = True

    def _open_consumer(self) -> GroupConsumer:
        settings, cluster = self._settings, self._cluster
        end_offsets = cluster.get_end_offsets(settings.input) if settings.drain else None
        cluster.create_topic(settings.input)
        cluster.create_topic(settings.output)
        cluster.create_topic(settings.dead_letters, settings={"retention.ms": "-1"})
        return GroupConsumer(
            cluster,
            settings.input,
            settings.group,
            [settings.output, settings.dead_letters],
            exactly_once=settings.exactly_once,
            since=settings.start_time,
            end_offsets=end_offsets,
            moved_from=settings.moved_from,
        )

    def _should_stop(self) -> bool:
        """Also resets the idle time: every loop iteration and every broker retry calls it."""
        self._idle_stopwatch.reset()
        return self._is_stop_requested

    def _is_finished(self) -> bool:
        self._is_drained = self._consumer is not None and self._consumer.is_drained()
        return self._should_stop() or self._is_drained

    def _check_liveness(self) -> str | None:
        idle_seconds = self._idle_stopwatch.elapsed_seconds
        if idle_seconds <= _STALL_TIMEOUT_SECONDS:
            return None
        return (
            f"worker loop stalled: no iteration for {idle_seconds:.0f} s "
            f"(timeout: {_STALL_TIMEOUT_SECONDS} s)"
        )

    def _check_readiness(self) -> str | None:
        if self._cluster.is_unavailable:
            return "waiting for the broker"
        if self._worker and (reason := self._worker.wait_reason):
            return f"waiting: {reason}"
        if not (self._consumer and self._consumer.has_joined):
            return f"not yet in group {self._settings.group}"
        return "stopping" if self._is_stop_requested else None
