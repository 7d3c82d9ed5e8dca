"""A fetch size that follows the observed compression ratio.

librdkafka decompresses a whole fetch at once, so memory is the fetch size times the ratio, which
can reach 32,768 with zstd. A small fetch bounds that, but costs a round trip per few messages.
"""

import msgspec

MIN_FETCH_BYTES = 16 << 10
"""At most 512 MiB once decompressed. A larger record batch is still fetched, on its own."""

_DECOMPRESSED_BUDGET_BYTES = 128 << 20
_FIRST_WINDOW_BYTES = 128 << 10
# A resize replaces a client, so the size grows only by at least this factor.
_MIN_GROWTH_FACTOR = 4
_SLOW_START_INTERVAL_MS = 50
_STEADY_INTERVAL_MS = 1000


class _Statistics(msgspec.Struct):
    """librdkafka's totals for one client."""

    received_bytes: int = msgspec.field(name="rx_bytes", default=0)
    message_bytes: int = msgspec.field(name="rxmsg_bytes", default=0)


_decode_statistics = msgspec.json.Decoder(_Statistics).decode


class FetchSize:
    """Starts at `MIN_FETCH_BYTES`, so that a process that ran out of memory passes that point."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._ratio = 1.0
        self._window_start = _Statistics()
        self._value = self._target = MIN_FETCH_BYTES

    @property
    def is_resize_due(self) -> bool:
        return not self._value / 2 < self._target < self._value * _MIN_GROWTH_FACTOR

    def build_client_settings(self) -> dict[str, object]:
        """Adopt the target size, and return the settings for a new client that fetches it."""
        self._value, self._window_start = self._target, _Statistics()
        is_small = self._value == MIN_FETCH_BYTES
        return {
            "fetch.max.bytes": self._value,
            "statistics.interval.ms": _SLOW_START_INTERVAL_MS if is_small else _STEADY_INTERVAL_MS,
            "stats_cb": self.record_statistics,
        }

    def record_statistics(self, report: str) -> None:
        """A window spans several fetches, since a report may count a fetch on one side only."""
        totals, start = _decode_statistics(report), self._window_start
        message_bytes = totals.message_bytes - start.message_bytes
        is_small = self._value == MIN_FETCH_BYTES
        if message_bytes < (_FIRST_WINDOW_BYTES if is_small else _DECOMPRESSED_BUDGET_BYTES):
            return
        ratio = message_bytes / max(totals.received_bytes - start.received_bytes, 1)
        # A high ratio is forgotten gradually, since such messages tend to recur.
        self._ratio, self._window_start = max(ratio, self._ratio / 2), totals
        safe_bytes = int(_DECOMPRESSED_BUDGET_BYTES / self._ratio)
        self._target = max(MIN_FETCH_BYTES, min(safe_bytes, self._max_bytes))
