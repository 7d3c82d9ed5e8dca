"""The demo's Kafka traffic: sends articles and a correction, and reads the resulting labels."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

from msgspec.structs import replace

from ...articles.errors import NewsdeskError
from ...articles.messages import encode_article
from ...articles.output.codecs import read_label
from ...articles.records import Article, LabelRecord
from ...broker.cluster import Cluster
from ...broker.reader import Reader
from ...broker.sender import Sender
from ...broker.timing import Deadline
from ...monitor import corrections
from ...producer.replay import REPLAY_HEADERS
from ..config import FINAL_TOPIC
from ..desk.supervisor import Supervisor
from .metrics_snapshot import MetricsSnapshot

ARTICLES_TOPIC = "articles"
LABELS_TOPIC = "labels"
CORRECTIONS_TOPIC = "corrections"
# The in-memory cluster keeps only about 5 MB per partition, so two bursts must fit in that.
_BURST_BYTES = 1_500_000
_HEADER_BYTES = 100
_TIMEOUT_SECONDS = 120


class TrafficGenerator(ExitStack):
    def __init__(self, cluster: Cluster, supervisor: Supervisor) -> None:
        super().__init__()
        self._cluster, self._supervisor = cluster, supervisor
        self._sender = self.enter_context(Sender(cluster, ARTICLES_TOPIC))
        self._pass_numbers = itertools.count(1)

    def replay(
        self,
        articles: Sequence[Article],
        duration_seconds: float,
        on_progress: Callable[[int], None],
    ) -> None:
        """Send `articles` repeatedly at full speed, at most two bursts ahead of the worker."""
        messages = [(article.id.encode(), encode_article(article)) for article in articles]
        deadline = Deadline(duration_seconds)
        initial_count = self._count_labels()
        sent_count = previous_sent_count = burst_bytes = 0
        while not sent_count or not deadline.is_expired:
            for key, value in messages:
                self._sender.send(key, value, REPLAY_HEADERS)
                sent_count, burst_bytes = sent_count + 1, burst_bytes + len(value) + _HEADER_BYTES
                if burst_bytes > _BURST_BYTES:
                    self._sender.flush()
                    self._wait_for_labels(initial_count + previous_sent_count)
                    on_progress(previous_sent_count)
                    previous_sent_count, burst_bytes = sent_count, 0
        self._sender.flush()
        self._wait_for_labels(initial_count + sent_count)

    def send_live(self, articles: Sequence[Article]) -> Iterator[tuple[Article, LabelRecord]]:
        """Send `articles` one at a time in an endless loop, and yield each with its record."""
        reader = self.enter_context(
            Reader(self._cluster, self._cluster.get_end_offsets(LABELS_TOPIC))
        )
        for pass_number in self._pass_numbers:
            for article in articles:
                # The monitor counts each id once, so every pass needs new ids.
                article = replace(article, id=f"{article.id[:200]}.{pass_number}")
                # Live news has no true labels, from which the learner would learn as well.
                self._sender.send(article.id.encode(), encode_article(replace(article, labels=())))
                self._sender.flush()
                deadline = Deadline(_TIMEOUT_SECONDS)
                while not (labels := reader.poll()):
                    self.check_progress(deadline)
                yield article, read_label(labels[-1].value or b"")

    def send_correction(self, story: Article) -> LabelRecord:
        """Send the true labels of `story` as a correction, and return its final record."""
        correction = corrections.Correction(story.id, list(story.labels))
        corrections.send_corrections(self._cluster, CORRECTIONS_TOPIC, [correction])
        deadline = Deadline(_TIMEOUT_SECONDS)
        with Reader(self._cluster, self._cluster.get_start_offsets(FINAL_TOPIC)) as reader:
            while True:
                for message in reader.poll():
                    record = read_label(message.value or b"")
                    if record.get("decided_by") == "editor":
                        return record
                self.check_progress(deadline)

    def scrape_metrics(self) -> MetricsSnapshot:
        """Poll /metrics until it counts every published label: counters update after publishing."""
        label_count, deadline = self._count_labels(), Deadline(_TIMEOUT_SECONDS)
        url = f"{self._supervisor.services['worker'].url}/metrics"
        while True:
            snapshot = MetricsSnapshot(self._supervisor.http.get(url).text)
            if snapshot.article_count >= label_count:
                return snapshot
            self.check_progress(deadline)

    def send_copies_until_updated(self, story: Article) -> LabelRecord:
        """Send copies of `story` under new ids, and return the first record of an updated model."""
        copies, deadline = self.send_live([story]), Deadline(_TIMEOUT_SECONDS)
        while "update" not in (record := next(copies)[1]):
            self.check_progress(deadline)
            time.sleep(0.3)
        return record

    def wait_until(self, condition: Callable[[], object]) -> None:
        deadline = Deadline(_TIMEOUT_SECONDS)
        while not condition():
            self.check_progress(deadline)
            time.sleep(0.01)

    def check_progress(self, deadline: Deadline) -> None:
        """Raise if a service has exited, or if `deadline` has expired."""
        self._supervisor.check_running()
        if deadline.is_expired:
            raise NewsdeskError(f"the services did not respond within {_TIMEOUT_SECONDS} s")

    def _count_labels(self) -> int:
        return sum(self._cluster.get_end_offsets(LABELS_TOPIC).values())

    def _wait_for_labels(self, count: int) -> None:
        self.wait_until(lambda: self._count_labels() >= count)
