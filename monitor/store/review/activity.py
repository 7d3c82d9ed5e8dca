"""Throughput and latency over the last five minutes, from the label topic's timestamps."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

from ..sql import Sql, get_metadata, get_time_ms, set_metadata

STEP_MS = 5_000
STEP_COUNT = 60
_MAX_LATENCY_SAMPLES = 5_000


def record_labels(
    sql: Sql, traffic: str, timestamps: Sequence[int], latencies: Sequence[tuple[int, int]]
) -> None:
    """Record labels by `timestamps`. `latencies` has (timestamp, latency in ms) for a sample."""
    oldest_step = get_time_ms() // STEP_MS - STEP_COUNT
    counts_by_step = Counter([timestamp_ms // STEP_MS for timestamp_ms in timestamps])
    sql.executemany(
        """INSERT INTO throughput VALUES (?, ?, ?) ON CONFLICT (traffic, step)
           DO UPDATE SET labels = labels + excluded.labels""",
        [(traffic, step, label_count) for step, label_count in counts_by_step.items()],
    )
    sql.execute("DELETE FROM throughput WHERE step < ?", (oldest_step,))
    untimed_count = len(timestamps) + (get_metadata(sql, f"untimed {traffic}") or 0)
    set_metadata(sql, f"untimed {traffic}", 0 if latencies else untimed_count)
    sql.executemany(
        "INSERT INTO latencies VALUES (NULL, ?, ?, ?, ?)",
        [
            (traffic, timestamp_ms, latency_ms, untimed_count // len(latencies))
            for timestamp_ms, latency_ms in latencies
        ],
    )
    sql.execute(
        "DELETE FROM latencies WHERE seq < (SELECT max(seq) - ? FROM latencies)",
        (_MAX_LATENCY_SAMPLES,),
    )


def compute_rates(sql: Sql, traffic: str) -> list[float]:
    """Return labels per second in each step, oldest first. The last step is incomplete."""
    counts = dict(sql.execute("SELECT step, labels FROM throughput WHERE traffic = ?", (traffic,)))
    latest_step = get_time_ms() // STEP_MS
    return [
        counts.get(step, 0) * 1000 / STEP_MS
        for step in range(latest_step - STEP_COUNT, latest_step + 1)
    ]


def compute_latency(sql: Sql, traffic: str) -> dict[str, int] | None:
    """Return the median and p99 article-to-label latency in ms, or None without samples."""
    samples = sql.execute(
        """SELECT milliseconds, labels FROM latencies
           WHERE traffic = ? AND timestamp_ms >= ? ORDER BY 1""",
        (traffic, get_time_ms() - STEP_MS * STEP_COUNT),
    ).fetchall()
    if not samples:
        return None
    cumulative_counts = list(accumulate(label_count for _, label_count in samples))
    return {
        name: samples[bisect_left(cumulative_counts, cumulative_counts[-1] * quantile)][0]
        for name, quantile in (("median", 0.5), ("p99", 0.99))
    }
