"""Keeps the pipeline of a long-running service current."""

import logging
import threading
from collections.abc import Callable
from typing import Self

from .loader import PipelineLoader
from .metrics.collector import LabelMetrics
from .pipeline import Pipeline
from .sources import ModelSource

log = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 0.25


class PipelineReloader:
    """Inside `with`, a thread polls the source, so that a slow store never delays a batch."""

    def __init__(self, source: ModelSource, metrics: LabelMetrics) -> None:
        self._metrics = metrics
        # A rollback can remove a rule's label at any time, which must not prevent a restart.
        self._loader = PipelineLoader(source, on_unknown_label=self._report_error)
        self._is_reload_requested = False
        self._last_errors: list[str] = []
        self._stop = threading.Event()
        self._pipeline: Pipeline | None = None
        self.get_pipeline()

    def __enter__(self) -> Self:
        threading.Thread(target=self._run, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()

    def request_reload(self) -> None:
        """Reload even unchanged files at the next poll. Signal-safe."""
        self._is_reload_requested = True

    def get_pipeline(self, before_swap: Callable[[], None] = lambda: None) -> Pipeline:
        """Return the newest pipeline. Call it from the thread that records the metrics.

        `before_swap` must record any predictions of the previous pipeline that are still pending.
        """
        pipeline, previous = self._loader.pipeline, self._pipeline
        if pipeline is not previous:
            before_swap()
            self._pipeline = pipeline
            self._metrics.set_facets(pipeline.facets)
            if not previous or pipeline.models.keys() != previous.models.keys():
                log.info("serving model %s", ", ".join(pipeline.models))
        return pipeline

    def poll(self) -> None:
        is_forced, self._is_reload_requested = self._is_reload_requested, False
        errors = self._loader.refresh(is_forced)
        # An unreachable store fails at every poll: report it once.
        for error in errors:
            if error not in self._last_errors:
                self._report_error(error)
        self._last_errors = errors

    def _report_error(self, error: str | Exception) -> None:
        self._metrics.record_swap_failure()
        log.error("%s", error)

    def _run(self) -> None:
        while not self._stop.wait(_POLL_INTERVAL_SECONDS):
            self.poll()
