import pytest

from newsdesk.articles.records import Article
from newsdesk.broker.errors import BrokerError
from newsdesk.monitor.maintenance import fetch_due_texts
from newsdesk.monitor.store import texts
from tests.monitor.harness import fetch_fake_articles, make_source


def test_export_pairs_a_decision_with_the_reviewed_revision(store):
    store.ingest(
        store.make_label("a", "sport", source=make_source(1)), store.make_label("b", "Culture/Film")
    )
    store.add_correction("a", "SPORT")
    store.add_label("a", "business", source=make_source(2))
    fetch_due_texts(store.database, fetch_fake_articles)
    article = {"id": "a", "title": "Title", "body": "Secret text articles:0:1", "label": "sport"}
    article["review"] = "selected"
    assert store.export_articles() == ([article], {"written": 1})
    store.add_correction("a", "culture/film")
    fetch_due_texts(store.database, fetch_fake_articles)
    article |= {"body": "Secret text articles:0:2", "label": "Culture/Film"}
    assert store.export_articles() == ([article], {"written": 1})


def test_export_counts_skipped_stories_by_reason(store):
    store.ingest(store.make_label("held", embargoed=True), store.make_label("unreviewed"))
    store.ingest(store.make_correction("held", "sport"), store.make_correction("unknown", "sport"))
    store.refill_queue("audit")
    fetch_due_texts(store.database, fetch_fake_articles)
    assert store.export_articles() == (
        [],
        {"embargoed, withheld or cancelled": 1, "with a held correction": 1},
    )


def test_text_fetched_for_a_queue_is_reused_after_the_correction(store):
    store.add_label("a")
    store.refill_queue("audit")
    assert fetch_due_texts(store.database, fetch_fake_articles)
    store.add_correction("a", "sport", audit=True)
    store.refill_queue("audit")
    assert not fetch_due_texts(store.database, fetch_fake_articles)
    assert store.export_articles()[1] == {"written": 1}


def test_failed_fetch_is_retried_after_a_delay(store, monkeypatch):
    def raise_broker_error(_):
        raise BrokerError("unavailable")

    store.ingest(store.make_label("a"), store.make_correction("a", "sport"))
    fetch_due_texts(store.database, raise_broker_error)
    assert not fetch_due_texts(store.database, fetch_fake_articles)
    assert store.export_articles()[1] == {"with text that the monitor has yet to fetch": 1}
    later_ms = texts.get_time_ms() + 61_000
    monkeypatch.setattr(texts, "get_time_ms", lambda: later_ms)
    fetch_due_texts(store.database, fetch_fake_articles)
    assert store.export_articles()[1] == {"written": 1}


@pytest.mark.parametrize("key", ["a", "the wire's own key"])
def test_tombstone_erases_text_and_title_from_disk_but_keeps_the_verdict(store, key):
    def read_database_files():
        files = store.database.path.parent.iterdir()
        return b"".join(path.read_bytes() for path in files if path.suffix != ".db-lock")

    store.add_label("a", title="Secret headline", key=key)
    store.add_label("a", title="Secret headline", topic="candidate", key=key)
    store.add_correction("a", "sport")
    fetch_due_texts(store.database, fetch_fake_articles)
    assert b"Secret text" in read_database_files() and b"Secret headline" in read_database_files()
    store.delete_story(key)
    store.add_label("a", title="Secret headline", replay=True)
    store.add_correction("a", "sport")
    fetch_due_texts(store.database, fetch_fake_articles)
    store.database.truncate_wal()
    assert b"Secret" not in read_database_files()
    assert (
        store.list_visible_stories(),
        store.refill_queue("audit"),
        store.export_articles()[0],
    ) == ([], [], [])
    assert store.get_accuracy() == (1, 1)


def test_text_fetched_after_a_tombstone_is_not_stored(store):
    def fetch_after_tombstone(keys):
        store.ingest(
            store.make_message("labels", None, key="a"), store.make_correction("a", "sport")
        )
        return fetch_fake_articles(keys)

    store.ingest(store.make_label("a"), store.make_correction("a", "sport"))
    fetch_due_texts(store.database, fetch_after_tombstone)
    assert store.query_rows("SELECT article FROM texts") == []


def test_export_selects_the_audit_or_a_date_range(store):
    def fetch_dated_articles(keys):
        return ((key, Article(key[0], "Title", "Text", date=key[0])) for key in keys)

    days = ["2020-01-01", "2020-01-02T23:30:00-05:00", "2020-01-03"]
    for day in days:
        store.ingest(
            store.make_label(day), store.make_correction(day, "sport", audit=day == days[2])
        )
    fetch_due_texts(store.database, fetch_dated_articles)

    def export_ids(**settings):
        return [article["id"] for article in store.export_articles(**settings)[0]]

    assert export_ids(audit=True) == days[2:]
    assert export_ids(since="2020-01-02") == days[1:]
    assert export_ids(since="2020-01-02", until="2020-01-02") == days[1:2]
    assert [a["review"] for a in store.export_articles()[0]] == ["selected", "selected", "audit"]
