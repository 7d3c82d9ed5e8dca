"""What the final topic says of a story."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from newsdesk.articles.records import BODY_OMITTED
from newsdesk.monitor.maintenance import fetch_due_texts
from newsdesk.monitor.store import retention
from tests.clusters import wait_until
from tests.monitor.harness import StoreHarness, fetch_fake_articles, make_source

SECRETS = {
    "title": "Secret headline",
    "url": "https://example.org/secret",
    "evidence": [{"word": "secret", "weight": 1.0}],
}
RULE = {"id": "r1", "when": "cup", "action": "always", "label": "sport"}
OMITTED_BODY = {"label": None, "confidence": 0.0, "reason": BODY_OMITTED, "title": "New title"}


def make_facet(labels, model="tagger", **fields):
    defaults = {"label": labels[0], "labels": labels, "confidence": 0.8, "alternatives": []}
    return defaults | {"model": model} | fields


def read_published_bytes(store):
    return b"".join(
        (message.value or b"") + b"".join(value for _, value in message.headers)
        for message in store.final_messages
    ).lower()


@pytest.fixture
def faceted_store(store):
    names = {"facets": ("section", "tags")}
    store.add_model_card("old", ["sport", "money"], facet="section", **names)
    store.add_model_card("tagger", ["oil", "gas", "ada"], multi_label=True, facet="tags", **names)
    store.add_label("a", facets={"tags": make_facet(["oil"])})
    return store


@pytest.mark.parametrize(
    "fields", [{"status": "draft"}, {"status": "canceled"}, {"embargoed": "2999-01-01T00:00:00Z"}]
)
@pytest.mark.parametrize("is_corrected", [False, True])
def test_hidden_story_has_only_its_status_and_section(store, fields, is_corrected):
    store.add_label("a", **SECRETS, **fields)
    if is_corrected:
        store.add_correction("a", "sport")
    assert store.drain_outbox()["a"].items() >= {"label": "sport", "title": "", **fields}.items()
    assert b"secret" not in read_published_bytes(store)


def test_full_record_follows_when_the_embargo_ends_even_after_keep_days(store):
    end = datetime.now(UTC) + timedelta(seconds=0.5)
    store.add_label("a", **SECRETS, embargoed=end.isoformat())
    final = store.drain_outbox()
    if time.time() < end.timestamp():
        store.call(retention.drop_expired, 0)
    wait_until(lambda: store.drain_outbox(final)["a"]["title"], 10)
    assert final["a"].items() >= SECRETS.items()
    assert store.drain_outbox() == {}


def test_change_of_public_statuses_republishes_the_affected_stories(store):
    store.ingest(store.make_label("a", status="online"), store.make_label("b"))
    store.drain_outbox()
    store.database.close()
    restarted = StoreHarness(store.settings.db, public_status=("online",))
    store.database = restarted.database
    assert {key: r["title"] for key, r in restarted.drain_outbox().items()} == {"a": "Story a"}


def test_kill_in_a_new_partition_wins_although_it_arrives_first(store):
    store.add_label("a", status="canceled", source=make_source(0, partition=5, timestamp=200))
    store.add_label("a", source=make_source(9, partition=1, timestamp=100))
    assert store.drain_outbox()["a"]["status"] == "canceled"


def test_kill_with_another_key_is_published_under_every_key_of_the_story(store):
    store.ingest(store.make_label("a", key="first"), store.make_label("a", key="second"))
    final = store.drain_outbox()
    store.call(retention.drop_expired, 0)
    store.add_label("a", key="notice", status="canceled")
    statuses = {key: record["status"] for key, record in store.drain_outbox(final).items()}
    assert statuses == dict.fromkeys(["first", "second", "notice"], "canceled")


def test_confirming_several_labels_keeps_the_main_label(store):
    store.add_label("a", "wheat", labels=["wheat", "corn", "grain"])
    store.add_correction("a", labels=["corn", "grain", "wheat"])
    record = store.drain_outbox()["a"]
    assert (record["label"], record["labels"]) == ("wheat", ["wheat", "corn", "grain"])


def test_replaced_and_retracted_corrections_are_published_with_their_audit_flag(store):
    def get_decision():
        record = store.drain_outbox()["a"]
        return record["label"], record["decided_by"], record.get("audit")

    store.add_label("a")
    store.add_correction("a", "money")
    assert get_decision() == ("money", "editor", False)
    store.add_correction("a", "culture", audit=True)
    assert get_decision() == ("culture", "editor", True)
    store.ingest(store.make_message("corrections", None, "a"))
    assert get_decision() == ("sport", "model", None)


def test_editor_overrules_a_rule_whose_decision_is_not_scored(store):
    store.add_label("a", decided_by="rule", rules=[RULE])
    assert store.drain_outbox()["a"]["decided_by"] == "rule"
    store.add_correction("a", "money")
    record = store.drain_outbox()["a"]
    assert (record["label"], record["decided_by"], record["rules"]) == ("money", "editor", [RULE])
    assert store.get_accuracy() == (0, 0)


@pytest.mark.parametrize("order", ["in order", "update first", "after expiry"])
def test_update_that_omits_its_body_keeps_the_labels(store, order):
    facets = {"tags": make_facet(["oil"])}
    text = store.make_label("a", source=make_source(1, timestamp=1), facets=facets)
    update = store.make_label("a", source=make_source(2, 1, timestamp=2), **OMITTED_BODY)
    for message in (update, text) if order == "update first" else (text, update):
        store.ingest(message)
        record = store.drain_outbox()["a"]
        if order == "after expiry":
            store.call(retention.drop_expired, 0)
    assert (record["title"], record["label"], record["confidence"]) == ("New title", "sport", 0.9)
    assert record["facets"]["tags"]["labels"] == ["oil"] and "reason" not in record


def test_correction_of_an_update_that_omits_its_body_exports_the_earlier_text(store):
    store.add_label("a", source=make_source(1))
    store.add_label("a", source=make_source(2), **OMITTED_BODY)
    store.add_correction("a", "money")
    fetch_due_texts(store.database, fetch_fake_articles)
    assert store.export_articles()[0][0]["body"] == "Secret text articles:0:1"


@pytest.fixture
def renamed_store(store):
    """The new model renames `tech`, merges `golf` into `sport`, and drops `misc`."""
    store.add_model_card("old", ["tech", "golf", "sport", "misc"])
    for label in ("tech", "golf", "sport", "misc"):
        store.add_label(label, label)
        store.add_label(f"decided {label}", "sport")
        store.add_correction(f"decided {label}", label)
    store.drain_outbox()
    renames = {"tech": "science", "golf": "sport", "misc": ""}
    store.add_model_card("new", ["science", "sport"], renames)
    return store


def test_label_map_republishes_only_the_records_that_it_changes(renamed_store):
    changes = {
        story: (record["label"], record.get("previous_label"), record["decided_by"])
        for story, record in renamed_store.drain_outbox().items()
    }
    assert changes == {
        "tech": ("science", "tech", "model"),
        "golf": ("sport", "golf", "model"),
        "misc": (None, "misc", "model"),
        "decided tech": ("science", "tech", "editor"),
        "decided golf": ("sport", "golf", "editor"),
        "decided misc": ("sport", None, "model"),
    }


def test_renaming_outlasts_a_later_model_without_the_label_map(renamed_store):
    renamed_store.drain_outbox()
    renamed_store.add_model_card("newer", ["science", "sport"])
    assert renamed_store.drain_outbox() == {}
    renamed_store.add_correction("sport", "tech")
    assert renamed_store.drain_outbox()["sport"]["label"] == "science"


def test_rollback_restores_the_renamed_labels(renamed_store):
    final = renamed_store.drain_outbox()
    renamed_store.add_model_card("old", ["tech", "golf", "sport", "misc"])
    renamed_store.drain_outbox(final)
    assert all(record["label"] == story.split()[-1] for story, record in final.items())


def test_label_map_of_a_candidate_renames_nothing(store):
    store.add_label("a")
    store.drain_outbox()
    store.add_model_card("new", ["games"], {"sport": "games"}, topic="candidate")
    assert store.drain_outbox() == {}


def test_each_facet_has_its_own_decision_verdict_and_export(faceted_store):
    store = faceted_store
    store.add_correction("a", labels=["gas", "oil"], facet="tags", editor="night desk")
    record = store.drain_outbox()["a"]
    assert (record["label"], record["decided_by"]) == ("sport", "model")
    tags = record["facets"]["tags"]
    assert (tags["labels"], tags["decided_by"]) == (["oil", "gas"], "editor")
    assert store.get_accuracy("old") == (0, 0)
    assert store.get_accuracy("tagger", facet="tags") == (0, 1)
    store.add_correction("a", "money")
    fetch_due_texts(store.database, fetch_fake_articles)
    assert store.export_articles()[0][0]["label"] == "money"
    assert store.export_articles(facet="tags")[0][0]["labels"] == ["gas", "oil"]


def test_first_facet_may_be_named_or_not(faceted_store):
    faceted_store.add_correction("a", "sport")
    faceted_store.add_correction("a", "money", facet="Section")
    assert faceted_store.drain_outbox()["a"]["label"] == "money"


def test_reordering_the_facets_keeps_each_decision_in_its_facet(faceted_store):
    store, names = faceted_store, {"facets": ("tags", "section")}
    store.add_correction("a", "money")
    store.drain_outbox()
    store.add_model_card("tagger", ["oil", "gas"], multi_label=True, facet="tags", **names)
    store.add_model_card("old", ["sport", "money"], facet="section", **names)
    record = store.drain_outbox()["a"]
    assert (record["labels"], record["decided_by"]) == (["oil"], "model")
    assert record["facets"]["section"]["label"] == "money"
    assert store.get_accuracy("old", facet="section") == (0, 1)


@pytest.mark.parametrize(
    "kill", [{"facets": {"tags": make_facet(["oil"])}}, {"label": None, "title": ""}]
)
def test_tag_that_an_editor_added_is_removed_when_the_story_is_killed(faceted_store, kill):
    faceted_store.add_correction("a", labels=["ada"], facet="tags")
    faceted_store.add_label("a", status="canceled", **kill)
    assert faceted_store.drain_outbox()["a"]["facets"]["tags"]["decided_by"] == "editor"
    assert b'"ada"' not in read_published_bytes(faceted_store)
