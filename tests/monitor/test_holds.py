"""Corrections with an unknown label, story or facet."""

import random

import pytest

from newsdesk.models.labels.card import ModelCard
from newsdesk.models.labels.hierarchy import Hierarchy
from newsdesk.monitor.maintenance import fetch_due_texts
from newsdesk.monitor.policy import holds
from newsdesk.monitor.policy.vocabulary import Vocabularies
from tests.monitor.harness import encode_model_card, fetch_fake_articles


@pytest.fixture
def store(store):
    store.add_model_card("old", ["politics", "sport/tennis", "sport/golf"])
    store.ingest(*(store.make_label(story, "sport/golf") for story in "ab"))
    store.drain_outbox()
    return store


def send_corrections(store, corrections):
    for key, value in (correction.to_message() for correction in corrections):
        store.ingest(store.make_message("corrections", value, key.decode()))


def get_published_labels(store):
    return {story: record["label"] for story, record in store.drain_outbox().items()}


def test_unknown_label_is_listed_but_not_published_scored_or_exported(store):
    store.add_correction("a", "poltics")
    fetch_due_texts(store.database, fetch_fake_articles)
    (hold,) = store.call(holds.list_held)
    assert (hold.story, hold.reason, hold.unknown) == ("a", "label", {"poltics": ["politics"]})
    assert (store.drain_outbox(), store.get_accuracy()) == ({}, (0, 0))
    assert store.export_articles() == ([], {"with a held correction": 1})


def test_last_level_of_a_label_suggests_its_path(store):
    store.add_correction("a", "Tennis")
    assert store.call(holds.list_held)[0].unknown["Tennis"][0] == "sport/tennis"


def test_label_without_an_alias_is_suggested(store):
    store.add_model_card("tags", Hierarchy([["Romania"], ["Brazil"]], {"t9": "Romania"}))
    store.add_correction("a", "Romnia")
    assert store.call(holds.list_held)[0].unknown == {"Romnia": ["Romania"]}


def test_held_correction_leaves_the_earlier_decision_in_force(store):
    store.ingest(store.make_correction("a", "Politics"), store.make_correction("a", "poltics"))
    assert get_published_labels(store) == {"a": "politics"}


def test_approval_accepts_every_correction_with_the_label(store):
    store.ingest(store.make_correction("a", "weather"), store.make_correction("b", "Weather"))
    send_corrections(store, store.call(holds.build_approvals, "", "weather"))
    assert get_published_labels(store) == {"a": "weather", "b": "weather"}
    assert store.call(holds.list_held) == []


def test_text_of_a_held_correction_is_kept_for_its_approval(store):
    store.add_correction("a", "weather")
    fetch_due_texts(store.database, fetch_fake_articles)
    send_corrections(store, store.call(holds.build_approvals, "", "weather"))
    assert store.export_articles()[1] == {"written": 1}


def test_fix_replaces_the_label_and_keeps_the_editor(store):
    store.add_correction("a", "poltics", editor="night desk")
    send_corrections(store, store.call(holds.build_fixes, "", "poltics", "politics"))
    record = store.drain_outbox()["a"]
    assert (record["label"], record["editor"]) == ("politics", "night desk")
    assert store.call(holds.list_held) == []


def test_label_created_on_purpose_counts_at_once(store):
    store.add_correction("a", "weather", new_labels=["weather"])
    assert get_published_labels(store) == {"a": "weather"}


def test_model_with_the_label_releases_the_correction(store):
    store.add_correction("a", "weather")
    store.add_model_card("new", ["weather", "sport/golf"])
    assert get_published_labels(store) == {"a": "weather"}


def test_correction_of_an_unknown_story_is_held_until_the_story_arrives(store):
    store.add_correction("c", "politics")
    assert (store.drain_outbox(), store.call(holds.list_held)[0].reason) == ({}, "story")
    store.add_label("c", "sport/golf", key="key of c")
    assert get_published_labels(store) == {"key of c": "politics"}


def test_correction_of_an_unknown_facet_is_held(store):
    store.add_correction("a", "politics", facet="people")
    assert (store.drain_outbox(), store.call(holds.list_held)[0].reason) == ({}, "facet")


def test_card_of_a_large_model_fits_a_message_and_holds_only_near_misses(store):
    rng = random.Random(0)
    names = ["politics", *(f"z{rng.getrandbits(400):x}" for _ in range(12_000))]
    card = encode_model_card("large", names)
    assert len(card) < 1_000_000 and not ModelCard.decode(card).has_all_classes
    store.ingest(store.make_message("labels.models", card))
    store.ingest(store.make_correction("a", "Ada Lovelace"), store.make_correction("b", "poltics"))
    assert get_published_labels(store) == {"a": "Ada Lovelace"}


def test_tag_id_is_a_known_label_on_a_card_without_aliases(store):
    entities = {"Oslo": ("o1", "place", "")}
    store.add_model_card("old", ["Oslo", "Bergen"], has_all_classes=False, entities=entities)
    assert store.call(lambda sql: Vocabularies(sql)[""].find_label("o1")) == "Oslo"
