"""A histogram that observes an array of values per call."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from prometheus_client.utils import floatToGoString

_MAX_PENDING_VALUES = 2048


class Histogram:
    """Replaces prometheus-client's histogram, which locks and scans its buckets for every value.

    Values are buffered up to `_MAX_PENDING_VALUES`, so that a small batch costs one append.
    """

    def __init__(self, bounds: Sequence[float]) -> None:
        self._bounds = np.array([*bounds, np.inf])
        self._cumulative_counts = np.zeros(len(self._bounds), dtype=np.int64)
        self._sum = 0.0
        self._pending: list[Sequence[float] | NDArray[np.float64]] = []
        self._pending_count = 0

    def observe(self, values: Sequence[float] | NDArray[np.float64]) -> None:
        self._pending.append(values)
        self._pending_count += len(values) + 1
        if self._pending_count > _MAX_PENDING_VALUES:
            self._flush_pending()

    def get_buckets_and_sum(self) -> tuple[list[tuple[str, float]], float]:
        """Return the (upper bound, cumulative count) pairs and the sum of all values."""
        self._flush_pending()
        bounds = map(floatToGoString, self._bounds)
        return list(zip(bounds, self._cumulative_counts.tolist(), strict=True)), self._sum

    def _flush_pending(self) -> None:
        # Clock skew can make a latency negative, but the sum is a counter and must not decrease.
        values = np.concatenate([(), *self._pending]).clip(min=0)
        values.sort()
        self._cumulative_counts += values.searchsorted(self._bounds, side="right")
        self._sum += float(values.sum())
        self._pending, self._pending_count = [], 0
