"""Measure the accuracy and latency of a replay from its labels.

Each article has a correlation id in a header. The worker copies it to the label and adds the
evaluation result, so the scorer only needs one bit per article, to detect duplicates.
"""

import secrets
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import orjson

from ..broker.cluster import Cluster
from ..broker.messages import CORRELATION_ID_HEADER, RESULT_HEADER, Message
from ..broker.reader import Reader
from ..broker.timing import Deadline


@dataclass
class Score:
    label_count: int = 0
    results: Counter[str] = field(default_factory=Counter)
    """Counts of `correct`, `wrong` and `unknown_label`, over articles with a true label."""
    latencies: Counter[int] = field(default_factory=Counter)
    """Counts by latency in milliseconds, rounded to three significant digits."""

    def get_latency_quantile(self, quantile: float) -> int:
        """Return the latency in milliseconds at `quantile`, which is between 0 and 1."""
        remaining = quantile * self.label_count
        for milliseconds, count in sorted(self.latencies.items()):
            remaining -= count
            if remaining <= 0:
                return milliseconds
        raise ValueError(f"no latency at quantile {quantile}: label_count is {self.label_count}")


class Scorer:
    """Create it before the replay starts: it reads only labels published after its creation."""

    def __init__(self, cluster: Cluster, topic: str) -> None:
        self._cluster = cluster
        self._start_offsets = cluster.get_end_offsets(topic)
        self._run_id = secrets.token_hex(4).encode()
        self._last_sequence_number = 0

    def create_correlation_header(self) -> tuple[str, bytes]:
        self._last_sequence_number += 1
        now_ms = int(time.time() * 1000)
        return CORRELATION_ID_HEADER, self._run_id + orjson.dumps(
            (self._last_sequence_number, now_ms)
        )

    def wait_for_labels(
        self, expected_count: int, on_progress: Callable[[int], None], timeout_seconds: float = 30
    ) -> Score:
        """Read until `expected_count` labels arrive, or none arrives for `timeout_seconds`."""
        score, seen_bitmap = Score(), bytearray(self._last_sequence_number // 8 + 1)
        deadline = Deadline(timeout_seconds)
        with Reader(self._cluster, self._start_offsets) as reader:
            while score.label_count < expected_count and not deadline.is_expired:
                previous_count = score.label_count
                for message in reader.poll():
                    self._record_label(message, score, seen_bitmap)
                if score.label_count > previous_count:
                    on_progress(score.label_count)
                    deadline.reset()
        return score

    def _record_label(self, message: Message, score: Score, seen_bitmap: bytearray) -> None:
        headers = dict(message.headers)
        correlation_id = headers.get(CORRELATION_ID_HEADER) or b""
        if not correlation_id.startswith(self._run_id):
            return
        sequence_number, sent_ms = orjson.loads(correlation_id.removeprefix(self._run_id))
        byte, bit = divmod(sequence_number, 8)
        if seen_bitmap[byte] >> bit & 1:
            return  # At-least-once delivery may duplicate a label.
        seen_bitmap[byte] |= 1 << bit
        score.label_count += 1
        latency = max(message.timestamp - sent_ms, 0)
        score.latencies[round(latency, 3 - len(str(latency)))] += 1
        if result := headers.get(RESULT_HEADER):
            score.results[result.decode()] += 1
