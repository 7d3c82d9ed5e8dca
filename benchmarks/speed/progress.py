"""The rate at which a service works through a backlog, read from its metrics."""

import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import httpx
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from newsdesk.broker.local.kafka import find_free_ports
from newsdesk.broker.timing import Deadline

from .context import NEWSDESK
from .rounds import RATE, Measurement

_SCRAPE_INTERVAL_SECONDS = 0.25
_TIMEOUT_SECONDS = 300


def measure_backlog_rate(
    arguments: Sequence[object], count_processed: Callable[[list[Sample]], float], total: int
) -> Measurement:
    """Run `newsdesk *arguments ADDRESS` in a new directory, until it has processed `total` items.

    The time starts at the first progress, to exclude start-up.
    """
    address = f"127.0.0.1:{find_free_ports(1)[0]}"
    first_times, deadline = dict[float, float](), Deadline(_TIMEOUT_SECONDS)
    with (
        tempfile.TemporaryDirectory() as directory,
        httpx.Client(trust_env=False, timeout=_TIMEOUT_SECONDS) as http_client,
        subprocess.Popen([*NEWSDESK, *map(str, arguments), address], cwd=directory) as process,
    ):
        start_time = time.perf_counter()
        try:
            while max(first_times, default=0) < total:
                if deadline.is_expired or process.poll() is not None:
                    raise RuntimeError(f"{arguments[0]} did not process {total:,} items")
                with suppress(httpx.ConnectError):
                    text = http_client.get(f"http://{address}/metrics").text
                    samples = [s for f in text_string_to_metric_families(text) for s in f.samples]
                    if count := count_processed(samples):
                        first_times.setdefault(count, time.perf_counter())
                time.sleep(_SCRAPE_INTERVAL_SECONDS)
        finally:
            process.kill()
    # The last count may be reported late. A small backlog has too few others, so it needs it.
    points = [*first_times.items()]
    points = points[:-1] if len(points) > 2 else [(0, start_time), *points]
    (first_count, first_time), (last_count, last_time) = points[0], points[-1]
    return {RATE: (last_count - first_count) / (last_time - first_time)}
