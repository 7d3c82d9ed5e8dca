"""Elapsed time, deadlines and periodic tasks, on the monotonic clock."""

import time
from collections import defaultdict


class Stopwatch:
    """Measures the time since its creation or the last `reset`."""

    def __init__(self) -> None:
        self._start_time = time.monotonic()

    @property
    def elapsed_seconds(self) -> float:
        return time.monotonic() - self._start_time

    def reset(self) -> None:
        self._start_time = time.monotonic()


class Deadline:
    """Expires `timeout_seconds` after its creation or the last `reset`."""

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self.reset()

    @property
    def is_expired(self) -> bool:
        return time.monotonic() >= self._expiry_time

    @property
    def remaining_seconds(self) -> float:
        """The time until expiry, or 0 after it."""
        return max(0.0, self._expiry_time - time.monotonic())

    def reset(self) -> None:
        self._expiry_time = time.monotonic() + self._timeout_seconds


class Interval:
    """Limits a task in a loop to one run per `period_seconds`.

    The first run is due after `initial_delay_seconds`. Missed periods do not accumulate.
    """

    def __init__(self, period_seconds: float, *, initial_delay_seconds: float = 0) -> None:
        self._period_seconds = period_seconds
        self._deadline = Deadline(initial_delay_seconds)

    @property
    def is_due(self) -> bool:
        return self._deadline.is_expired

    def reset(self) -> None:
        """Start a new period. Call it after the task, so that a failed task remains due."""
        self._deadline = Deadline(self._period_seconds)

    def reset_if_due(self) -> bool:
        """Return whether the task is due and, if so, start a new period."""
        if is_due := self.is_due:
            self.reset()
        return is_due


class StageTimer:
    """Sums the durations of stages that follow each other without a gap."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._start_time = time.perf_counter()

    def end_stage(self, name: str) -> None:
        end_time = time.perf_counter()
        self.seconds[name] += end_time - self._start_time
        self._start_time = end_time
