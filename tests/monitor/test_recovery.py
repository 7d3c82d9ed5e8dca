"""The final topic wins over a database that knows less."""

import orjson
import pytest

from newsdesk.articles.stories import SOURCE_HEADER
from newsdesk.broker.messages import Message
from newsdesk.monitor.final import recovery
from newsdesk.monitor.store import retention, revisions
from newsdesk.monitor.store.database import backup_database
from tests.monitor.harness import make_label_record, make_source


def lose_database(store, backup=None):
    store.replace_database(backup)
    store.read_final_topic_back()


def add_earlier_release_message(store, key, record):
    value, offset = record and orjson.dumps(record), len(store.final_messages)
    store.final_messages.append(Message("final", 0, offset, store.clock, key.encode(), value, []))


@pytest.mark.parametrize("has_backup", [False, True])
def test_lost_database_revives_no_story_and_blanks_no_title(store, tmp_path, has_backup):
    store.drain_outbox()
    store.ingest(*(store.make_label(s, key=f"key {s}") for s in ("killed", "deleted", "corrected")))
    backup_database(store.database.path, tmp_path / "backup.db")
    corrections = [store.make_correction(s, "money") for s in ("killed", "deleted", "corrected")]
    store.ingest(*corrections)
    store.add_label("killed", key="key killed", status="canceled")
    store.delete_story("key deleted")
    expected = store.drain_outbox()
    lose_database(store, tmp_path / "backup.db" if has_backup else None)
    store.ingest(*corrections)
    store.ingest(*(store.make_label(s, key=f"key {s}", replay=True) for s in ("killed", "deleted")))
    assert store.drain_outbox(dict(expected)) == expected
    assert expected["key corrected"]["title"] == "Story corrected"


def test_reading_the_labels_again_republishes_nothing(store):
    labels = [store.make_label(story) for story in "aab"]
    store.ingest(*labels)
    store.drain_outbox()
    lose_database(store)
    store.ingest(*labels)
    assert store.drain_outbox() == {}


def test_decision_and_prediction_are_restored_without_the_other_topics(store):
    store.ingest(store.make_label("a"), store.make_correction("a", "money", audit=True))
    store.drain_outbox()
    lose_database(store)
    assert (store.drain_outbox(), store.get_accuracy(sample="audit")) == ({}, (0, 1))
    store.ingest(store.make_message("corrections", None, "a"))
    assert store.drain_outbox()["a"]["label"] == "sport"


def test_label_topic_completes_a_record_that_was_restored_redacted(store):
    label = store.make_label("a", embargoed="2999-01-01T00:00:00Z")
    store.ingest(label)
    store.drain_outbox()
    lose_database(store)
    store.ingest(label)
    assert store.call(revisions.get_current, "a").title == "Story a"


def test_unpublished_retraction_survives_a_crash(store):
    store.ingest(store.make_label("a"), store.make_correction("a", "money"))
    store.drain_outbox()
    store.ingest(store.make_message("corrections", None, "a"))
    store.restart()
    store.read_final_topic_back()
    assert store.drain_outbox()["a"]["decided_by"] == "model"


def test_newer_message_wins_if_a_key_is_in_two_partitions_of_the_final_topic(store):
    for fields in ({}, {"status": "canceled"}):
        store.add_label("a", **fields)
        store.drain_outbox()
    store.final_messages[1].partition = 1
    store.final_messages.reverse()
    lose_database(store)
    assert store.call(revisions.get_current, "a").status == "canceled"


@pytest.mark.parametrize("state", ["kept", "expired", "lost"])
@pytest.mark.parametrize("is_deleted", [False, True])
def test_delayed_write_does_not_undo_a_withdrawal(store, state, is_deleted):
    store.add_label("a")
    store.drain_outbox()
    tombstone = store.make_message("labels", None, "a", headers=[(SOURCE_HEADER, b"articles:0:99")])
    store.ingest(tombstone if is_deleted else store.make_label("a", status="canceled"))
    expected = store.drain_outbox()
    store.final_messages.reverse()
    if state == "expired":
        store.call(retention.drop_expired, 0)
    if state == "lost":
        lose_database(store)
    else:
        recovery.repair_stories(store.database, store.settings, store.final_messages[1:])
    assert store.drain_outbox() == expected


@pytest.mark.parametrize("key", ["a", "key of a"])
@pytest.mark.parametrize("is_forgotten", [False, True])
def test_correction_of_an_expired_story_updates_its_full_record(store, key, is_forgotten):
    store.add_label("a", key=key, url="https://example.org/a")
    original = store.drain_outbox()[key]
    assert store.call(retention.drop_expired, 0)
    if is_forgotten:
        assert store.call(retention.drop_excess, 0)
    store.add_correction("a", "money")
    decided = {"label": "money", "confidence": 1.0, "decided_by": "editor", "audit": False}
    assert store.drain_outbox() == {key: original | decided}


def test_replay_does_not_replace_an_expired_story(store):
    store.add_label("a")
    store.drain_outbox()
    store.call(retention.drop_expired, 0)
    store.add_label("a", "money", replay=True)
    assert store.drain_outbox() == {}


def test_records_of_an_earlier_release_are_repaired(store):
    placeholder = {"title": "", "model": "", "reason": "the monitor holds no label of this story"}
    for story, fields in [
        ("public", {}),
        ("draft", {"status": "draft"}),
        ("blanked", {}),
        ("blanked", placeholder),
        ("unknown", placeholder),
    ]:
        record = make_label_record(story, source=make_source(1), decided_by="model") | fields
        add_earlier_release_message(store, story, record)
    add_earlier_release_message(store, "deleted", None)
    lose_database(store)
    store.add_label("deleted", replay=True)
    store.drain_outbox()
    titles = {m.key: m.value and orjson.loads(m.value)["title"] for m in store.final_messages[6:]}
    assert titles == {b"draft": "", b"blanked": "Story blanked", b"unknown": None}


def test_older_tombstone_of_an_earlier_release_does_not_delete_a_newer_story(store):
    add_earlier_release_message(store, "a", None)
    store.add_label("a")
    store.read_final_topic_back()
    assert store.list_visible_stories() == ["a"]
