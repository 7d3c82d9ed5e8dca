"""Adaptive batch sizes that keep each publish within a target duration."""

# Well below the request timeout (10 s) and the transaction timeout (15 s).
TARGET_PUBLISH_SECONDS = 3.0

_INITIAL_GROWTH_FACTOR = 8.0
_STEADY_GROWTH_FACTOR = 1.5
_FAILURE_DIVISOR = 4


class BatchLimit:
    """A batch size limit, in messages or bytes, that adapts to the last batch's duration.

    Like TCP's congestion window, `value` grows fast until a batch exceeds `target_seconds`, then
    slowly. A broker quota allows a burst and throttles later, so one fast batch proves little.
    """

    def __init__(self, initial_value: int, max_value: int, target_seconds: float) -> None:
        self.value = initial_value
        self._max_value, self._target_seconds = max_value, target_seconds
        self._growth_factor = _INITIAL_GROWTH_FACTOR

    def adapt(self, batch_size: int, elapsed_seconds: float) -> None:
        """Update `value`, unless the batch was both below the limit and within the target."""
        if is_late := elapsed_seconds > self._target_seconds:
            self._growth_factor = _STEADY_GROWTH_FACTOR
        if is_late or batch_size >= self.value:
            target_size = int(batch_size * self._target_seconds / max(elapsed_seconds, 1e-6))
            growth_limit = int(self.value * self._growth_factor) + 1
            self.value = max(1, min(target_size, growth_limit, self._max_value))

    def record_failure(self, batch_size: int) -> None:
        """Reduce `value`, because a batch of the same size could fail on every retry."""
        self.adapt(min(batch_size, self.value), self._target_seconds * _FAILURE_DIVISOR)
