"""Concurrent review: story leases, and optimistic concurrency control for corrections."""

import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from starlette.exceptions import HTTPException

from ...broker.errors import BrokerError, BrokerUnavailableError
from ...broker.timing import Deadline
from ..corrections import Correction
from ..ingest import TopicIngester
from ..kafka_requests import TIMEOUT_SECONDS, KafkaRequests
from ..store import decisions, models, revisions
from ..store.database import Database
from ..store.sql import Sql

LEASE_SECONDS = 60


class Leases:
    """The story leased by each open page. A lease expires unless renewed within LEASE_SECONDS."""

    def __init__(self, stories_by_page: Mapping[str, str]) -> None:
        self._lock = threading.RLock()
        self._leases: dict[str, tuple[str, Deadline]] = {}
        for page_id, story in stories_by_page.items():
            self.acquire(page_id, story)

    def acquire(self, page_id: str, story: str | None) -> None:
        """Replace the lease of `page_id`. A `story` of None only releases it."""
        with self._lock:
            self._leases.pop(page_id, None)
            if story and page_id:
                self._leases[page_id] = story, Deadline(LEASE_SECONDS)

    def renew(self, page_id: str, story: str) -> None:
        """Renew or restore the lease on `story`, unless the page has since leased another."""
        with self._lock:
            if self.get_stories_by_page().get(page_id, story) == story:
                self.acquire(page_id, story)

    def acquire_first_available(self, page_id: str, stories: Iterable[str]) -> str | None:
        with self._lock:
            leased_stories = self.get_leased_by_others(page_id)
            story = next((story for story in stories if story not in leased_stories), None)
            self.acquire(page_id, story)
            return story

    def get_leased_by_others(self, page_id: str) -> set[str]:
        return {story for holder, story in self.get_stories_by_page().items() if holder != page_id}

    def get_stories_by_page(self) -> dict[str, str]:
        with self._lock:
            self._leases = {
                holder: lease for holder, lease in self._leases.items() if not lease[1].is_expired
            }
            return {holder: story for holder, (story, _) in self._leases.items()}


class CorrectionPublisher:
    """Publishes corrections that are based on the latest decisions. May raise BrokerError."""

    def __init__(self, database: Database, kafka: KafkaRequests, ingester: TopicIngester) -> None:
        self._database, self._kafka, self._ingester = database, kafka, ingester
        self._lock = threading.Lock()

    def publish_correction(self, correction: Correction, expected_seq: object) -> None:
        """`expected_seq` identifies the decision that the editor saw."""
        self.publish_batch(
            lambda sql: [correction] if _validate_correction(sql, correction, expected_seq) else []
        )

    def publish_batch(self, build_corrections: Callable[[Sql], list[Correction]]) -> None:
        """Publish the result of `build_corrections`, and wait until the database has it."""
        if not self._lock.acquire(timeout=TIMEOUT_SECONDS):
            raise BrokerUnavailableError("an earlier save is still waiting for Kafka")
        try:
            self._wait_for_ingestion()
            with self._database.read_transaction() as sql:
                corrections = build_corrections(sql)
            for correction in corrections:
                self._kafka.publish_correction(correction)
            with suppress(BrokerError):  # Kafka has the corrections, so the save has succeeded.
                self._wait_for_ingestion()
        finally:
            self._lock.release()

    def _wait_for_ingestion(self) -> None:
        end_offsets = self._kafka.get_correction_end_offsets()
        if not self._ingester.wait_for_offsets(end_offsets, TIMEOUT_SECONDS):
            raise BrokerUnavailableError("the monitor is still reading the corrections")


def _validate_correction(sql: Sql, correction: Correction, expected_seq: object) -> bool:
    """Return False if an earlier attempt saved `correction`. Raise HTTPException on a conflict."""
    if revisions.get_current(sql, correction.id) and not revisions.get_visible(sql, correction.id):
        raise HTTPException(410, "This story was withdrawn.")
    decision = decisions.get_latest(sql, correction.id, models.get_facet_key(sql, correction.facet))
    if not decision or decision.seq == expected_seq:
        return True
    if {*decision.labels} != {*correction.labels}:
        raise HTTPException(409, f"{decision.editor or 'Someone'} has decided meanwhile.")
    return (decision.editor, decision.audit) != (correction.editor, correction.audit)
