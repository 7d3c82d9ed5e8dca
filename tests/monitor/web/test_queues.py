import random
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from newsdesk.articles.messages import Parser
from newsdesk.models import load
from newsdesk.monitor.store.review import indexing, queues
from newsdesk.monitor.store.sql import DAY_MS, get_time_ms
from newsdesk.monitor.web import headlines
from newsdesk.monitor.web.page import update_index
from tests.monitor.harness import StoreHarness

AN_HOUR_AGO = datetime.now(UTC) - timedelta(hours=1)


def list_displayed_stories(store):
    """Return the story ids in the headlines, the audit queue and the unsure queue."""
    return store.list_visible_stories(), store.refill_queue("audit"), store.refill_queue("unsure")


@pytest.mark.parametrize(
    "fields",
    [
        {"status": "withheld"},
        {"status": "canceled"},
        {"status": "Cancelled"},
        {"status": "stat:canceled"},
        {"status": "a status that nobody has heard of"},
        {"embargoed": True},
        {"embargoed": "2999-01-01T00:00:00Z"},
        {"embargoed": "until the minister has spoken"},
        {"embargoed": f"{AN_HOUR_AGO:%Y-%m-%dT%H:%M}"},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_non_public_revision_hides_its_story(store, fields):
    store.add_label("a", confidence=0.3)
    assert list_displayed_stories(store) == (["a"],) * 3
    store.add_label("a", confidence=0.3, **fields)
    store.call(indexing.create_tables)
    update_index(store.database)
    assert (
        store.call(queues.list_pending, "audit") == store.call(headlines.search_stories, "a") == []
    )
    assert [count for _, count in store.get_overview()["hidden"]] == [1]
    assert list_displayed_stories(store) == ([],) * 3
    assert store.query_rows("SELECT * FROM texts") == []


def test_story_is_visible_after_its_embargo_expires_or_is_lifted(store):
    store.add_label("passed", embargoed=AN_HOUR_AGO.isoformat())
    store.add_label("lifted", embargoed=True)
    store.add_label("lifted", embargoed=False, status="ARTICLE_STATUS_PUBLISHED")
    assert sorted(store.refill_queue("audit")) == ["lifted", "passed"]


@pytest.mark.parametrize("late", [{"version": "9"}, {"replay": True}])
def test_older_version_or_replay_does_not_restore_a_cancelled_story(store, late):
    store.add_label("a", status="canceled", version="10")
    store.add_label("a", **late)
    assert list_displayed_stories(store) == ([],) * 3
    assert store.list_visible_stories("replay") == []


def test_replay_and_candidate_labels_are_excluded_from_queues_and_live_statistics(store):
    store.add_label("archived", "history", confidence=0.1, replay=True)
    store.add_label("trial", "other", confidence=0.1, topic="candidate")
    store.add_label("live", "sport", confidence=0.5)
    assert list_displayed_stories(store) == (["live"],) * 3
    page = store.get_overview()
    assert (page["mix"]["labels"], page["estimated"]["ratio"]) == ([("sport", 1)], 0.5)
    assert store.get_overview("replay")["mix"]["labels"] == [("history", 1)]


def test_unsure_queue_is_sorted_by_margin_and_drops_corrected_stories(store):
    for story, confidence in {"a": 0.5, "b": 0.95, "c": 0.2, "d": 0.4}.items():
        runner_up = [{"label": "culture", "confidence": 0.15}]
        store.add_label(story, title=story, confidence=confidence, alternatives=runner_up)
    assert store.refill_queue("unsure") == ["c", "d", "a"]
    store.add_correction("d", "culture")
    assert store.refill_queue("unsure") == ["c", "a"]


def test_only_an_audit_review_removes_a_story_from_the_audit_queue(store):
    store.add_label("a")
    store.add_correction("a", "culture")
    assert store.refill_queue("audit") == ["a"]
    store.add_correction("a", "culture", audit=True)
    assert store.refill_queue("audit") == []


def test_audit_accuracy_is_unbiased_when_corrections_are_biased(store):
    random.seed(1)
    truth = {f"s{n}": "culture" if n < 400 else "sport" for n in range(2000)}
    mislabelled = [story for story in truth if truth[story] == "culture"]
    # The errors come first, with many revisions and low confidence. Editors corrected half.
    store.ingest(*(store.make_label(story, confidence=0.3) for story in mislabelled * 5))
    store.ingest(*map(store.make_label, truth))
    store.ingest(*(store.make_correction(story, "culture") for story in mislabelled[::2]))
    for _ in range(20):
        sampled = store.refill_queue("audit")
        assert len(sampled) == queues.QUEUE_LENGTH
        store.ingest(*(store.make_correction(story, truth[story], audit=True) for story in sampled))
    page = store.get_overview()
    low, high = page["audit"]["interval"]
    assert page["audit"]["total"] == 400
    assert page["all"]["ratio"] < low < 0.8 < high


def test_every_non_public_test_case_is_hidden(store, shared, model_file):
    lines = (shared / "cases/not-public.jsonl").read_bytes().splitlines()
    records = load(model_file).classify(list(map(Parser().parse, lines)))
    store.ingest(*(store.make_message("labels", record, record["id"]) for record in records))
    assert list_displayed_stories(store) == ([],) * 3
    assert sum(count for _, count in store.get_overview()["hidden"]) == len(lines)


def test_public_status_setting_adds_public_statuses(tmp_path):
    store = StoreHarness(tmp_path / "monitor.db", public_status=("Online",))
    with closing(store.database):
        store.ingest(store.make_label("a", status="online"), store.make_label("b", status="future"))
        assert (store.list_visible_stories(), store.get_overview()["hidden"]) == (
            ["a"],
            [("future", 1)],
        )


def test_future_timestamp_does_not_empty_the_queue(store):
    store.ingest(
        store.make_label("a"),
        store.make_label("ahead", timestamp_ms=get_time_ms() + 3 * DAY_MS),
        store.make_label("b"),
    )
    assert sorted(store.refill_queue("audit")) == ["a", "ahead", "b"]
    assert store.list_visible_stories()[0] == "b"


def test_audit_moves_to_the_stories_of_a_new_model(store):
    store.ingest(*(store.make_label(f"old {index}") for index in range(30)))
    assert len(store.refill_queue("audit")) == queues.QUEUE_LENGTH
    store.add_model_card("new", ["sport"])
    assert store.refill_queue("audit") == []
    store.add_label("a", model="new")
    assert store.refill_queue("audit") == ["a"]


def test_audit_prefers_the_stories_of_a_candidate_until_it_stops(store):
    store.ingest(*map(store.make_label, "abc"))
    store.refill_queue("audit")
    store.add_label("c", topic="candidate", model="new")
    assert store.refill_queue("audit") == ["c"]
    store.add_label("d", timestamp_ms=store.clock + 600_000)
    assert sorted(store.refill_queue("audit")) == ["a", "b", "c", "d"]


@pytest.mark.parametrize("queue", queues.QUEUES)
def test_story_stays_queued_until_each_facet_is_reviewed(store, queue):
    tags = {"label": "oil", "confidence": 0.4, "alternatives": [], "model": "tagger"}
    store.add_label("a", facets={"tags": tags})
    store.add_correction("a", "sport", audit=True)
    assert store.refill_queue(queue) == ["a"]
    store.add_correction("a", "oil", audit=True, facet="tags")
    assert store.refill_queue(queue) == []
