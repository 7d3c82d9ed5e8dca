import pytest

from newsdesk.articles.records import Article
from newsdesk.monitor import retag
from tests.monitor.harness import fetch_fake_articles, make_label_record


def classify_as_money(articles):
    return [make_label_record(article.id, "money", model="new") for article in articles]


@pytest.fixture
def store(store):
    store.labels = [store.make_label("changed"), store.make_label("same", "money")]
    store.ingest(*store.labels, store.make_label("decided"), store.make_label("expired"))
    store.add_correction("decided", "culture")
    store.drain_outbox()
    return store


def fetch_unexpired_articles(keys):
    return fetch_fake_articles(key for key in keys if key[0] != "expired")


@pytest.fixture
def plan(store):
    return retag.plan_retag(store.database, classify_as_money, fetch_unexpired_articles)


def test_plan_counts_the_outcomes_and_publishes_nothing(store, plan):
    outcomes = retag.CHANGED, retag.UNCHANGED, retag.DECIDED, retag.WITHOUT_TEXT
    assert plan.outcomes == dict.fromkeys(outcomes, 1)
    assert (plan.summarize_changes(), store.drain_outbox()) == (["1  sport -> money"], {})


def test_only_changed_records_are_published_with_their_previous_label(store, plan):
    assert retag.apply_retag(store.database, plan) == 1
    (record,) = store.drain_outbox().values()
    expected = {"title": "Story changed", "label": "money", "previous_label": "sport"}
    assert record.items() >= (expected | {"model": "new", "decided_by": "model"}).items()


def test_story_killed_after_the_plan_stays_killed(store, plan):
    store.add_label("changed", status="canceled")
    assert retag.apply_retag(store.database, plan) == 0
    assert store.drain_outbox()["changed"]["status"] == "canceled"


def test_retag_survives_a_lost_database(store, plan):
    retag.apply_retag(store.database, plan)
    final = store.drain_outbox()
    store.replace_database()
    store.read_final_topic_back()
    store.ingest(*store.labels)
    assert store.drain_outbox(final)["changed"]["label"] == "money"


def test_archive_supplies_the_texts_that_left_the_input_topic(store):
    fetch = retag.create_archive_fetcher(fetch_unexpired_articles, [Article("expired", "Title")])
    plan = retag.plan_retag(store.database, classify_as_money, fetch)
    assert [change.story for change in plan.changes] == ["changed", "expired"]
