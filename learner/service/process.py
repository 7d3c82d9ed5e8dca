"""The learner's process: startup, the main loop, probes and shutdown."""

import fcntl
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from prometheus_client import CollectorRegistry

from ...articles.errors import NewsdeskError, RetriableError
from ...articles.messages import Parser
from ...broker.cluster import Cluster
from ...broker.connection import Connection
from ...broker.errors import BrokerError, ShutdownRequestedError
from ...broker.messages import Message
from ...broker.timing import Deadline, Interval
from ...endpoints.probes import start_probe_server
from ...models.online.fitting import compile_kernels
from ...models.online.update import is_updatable
from ...serving.project import Project
from ..engine import Engine
from ..retraining import start_child_process
from ..settings import DEFAULT_RETRAIN_SECONDS, LearningSettings, ServiceSettings
from ..state import StateDatabase
from .article_cache import ArticleCache
from .final_topic import BATCH_SIZE, FinalTopicReader, Progress
from .ingestion import Ingester
from .status import StatusReporter

log = logging.getLogger(__name__)

_MIN_ITERATION_SECONDS = 0.1
_STATUS_INTERVAL_SECONDS = 1
_STALL_TIMEOUT_SECONDS = 120


class LearnerService:
    def __init__(self, project: Project, settings: ServiceSettings, connection: Connection) -> None:
        self._project, self._settings = project, settings
        self._stop = threading.Event()
        self._cluster = Cluster(connection, self._should_stop)
        self._reporter = StatusReporter(project.store)
        self._stall_deadline = Deadline(_STALL_TIMEOUT_SECONDS)
        self._wait_reason: str | None = "starting"
        self._errors: dict[str, str] = {}

    def stop(self) -> None:
        self._stop.set()

    def run(self, learning_settings: LearningSettings, parser: Parser) -> None:
        project, settings = self._project, self._settings
        retrain_seconds = learning_settings.retrain_every or DEFAULT_RETRAIN_SECONDS
        learning_settings = replace(learning_settings, retrain_every=retrain_seconds)
        with _lock_state(settings.state), StateDatabase(settings.state) as database:
            (registry := CollectorRegistry()).register(self._reporter)
            probes = {"/healthz": self._check_liveness, "/readyz": self._check_readiness}
            start_probe_server(settings.metrics, registry, probes)
            engine = Engine(
                project.facets,
                project.store,
                database,
                learning_settings,
                start_child_process,
                True,
            )
            try:
                with self._cluster, ArticleCache(self._cluster) as articles:
                    ingester = Ingester(engine, database, articles, parser, settings.public_status)
                    self._wait_for_models(engine)
                    self._follow_topic(engine, database, ingester)
            except ShutdownRequestedError as error:
                log.info("%s", error)
        log.info("stopped")

    def _wait_for_models(self, engine: Engine) -> None:
        def has_models() -> bool:
            with self._report_errors("load the models"):
                engine.load_promotions()
            return bool(engine.learners)

        self._wait_until(has_models, f"a promoted model in {self._project.store.location}")
        for learner in engine.learners.values():
            if is_updatable(learner.model):
                compile_kernels(learner.model)

    def _follow_topic(self, engine: Engine, database: StateDatabase, ingester: Ingester) -> None:
        cluster, topic = self._cluster, self._settings.final
        while self._wait_until(lambda: cluster.has_topic(topic), f"the monitor's topic {topic}"):
            try:
                progress = database.read_value("progress", Progress)
                with FinalTopicReader(cluster, topic, progress) as reader:
                    self._run_loop(engine, database, ingester, reader)
            except BrokerError:
                if cluster.has_topic(topic):
                    raise

    def _run_loop(
        self, engine: Engine, database: StateDatabase, ingester: Ingester, reader: FinalTopicReader
    ) -> None:
        status_interval, now = Interval(_STATUS_INTERVAL_SECONDS), 0.0
        while not self._should_stop():
            iteration = Deadline(_MIN_ITERATION_SECONDS)
            with self._report_errors("load the models"):
                engine.load_promotions()
            messages = reader.poll(_MIN_ITERATION_SECONDS)
            self._ingest_with_retry(ingester, messages, is_early=False)
            self._ingest_with_retry(ingester, reader.poll_ahead(), is_early=True)
            database.write_value("progress", reader.progress)
            # In a backlog, a correction may be unread although its review window has ended.
            has_backlog = reader.lag > BATCH_SIZE
            timestamps = (message.timestamp / 1000 for message in messages[:1])
            now = min(next(timestamps, now), time.time()) if has_backlog else time.time()
            with self._report_errors("write to the store"):
                engine.advance(now)
            if status_interval.reset_if_due():
                with self._report_errors("write the status"):
                    self._reporter.refresh(engine, reader.lag, ingester.skipped_counts)
            if not has_backlog:
                self._stop.wait(iteration.remaining_seconds)

    def _ingest_with_retry(
        self, ingester: Ingester, messages: list[Message], is_early: bool
    ) -> None:
        while messages:
            with self._report_errors("read an article", RetriableError):
                return ingester.ingest_messages(messages, is_early)
            if self._should_stop() or self._stop.wait(1):
                raise ShutdownRequestedError("stopped while waiting for the schema registry")

    @contextmanager
    def _report_errors(
        self, action: str, error_type: type[Exception] = NewsdeskError
    ) -> Iterator[None]:
        """Log an error once, and fail the readiness probe until `action` succeeds."""
        try:
            yield
        except error_type as error:
            if self._errors.get(action) != (message := f"cannot {action}: {error}"):
                log.error("%s", message)
            self._errors[action] = message
        else:
            self._errors.pop(action, None)

    def _wait_until(self, condition: Callable[[], bool], subject: str) -> bool:
        """Return False if a stop was requested first."""
        reason = f"waiting for {subject}"
        while not self._should_stop():
            if condition():
                self._wait_reason = None
                return True
            if self._wait_reason != reason:
                log.info("%s", reason)
            self._wait_reason = reason
            self._stop.wait(0.5)
        return False

    def _should_stop(self) -> bool:
        """Also resets the stall timeout: every loop iteration and every broker retry calls it."""
        self._stall_deadline.reset()
        return self._stop.is_set()

    def _check_liveness(self) -> str | None:
        is_stalled = self._stall_deadline.is_expired
        return f"no loop iteration for {_STALL_TIMEOUT_SECONDS} s" if is_stalled else None

    def _check_readiness(self) -> str | None:
        if self._cluster.is_unavailable:
            return "waiting for the broker"
        return self._wait_reason or "; ".join([*self._errors.values()]) or None


@contextmanager
def _lock_state(path: Path) -> Iterator[None]:
    """Lock a separate file, since closing the database's file would release SQLite's locks."""
    with path.with_name(f"{path.name}.lock").open("wb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise NewsdeskError(f"another learner is using {path}") from None
        yield
