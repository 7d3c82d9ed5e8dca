import gzip
import io
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import orjson
import pytest

from newsdesk.articles.errors import NewsdeskError
from newsdesk.monitor.export import export_corpus
from newsdesk.monitor.policy import holds
from newsdesk.monitor.policy.scoring import score_all_stories
from newsdesk.monitor.store import offsets, retention, revisions
from newsdesk.monitor.store.database import (
    FORMAT_VERSION,
    Database,
    backup_database,
    open_read_only,
)
from newsdesk.monitor.store.review import statistics
from newsdesk.monitor.store.sql import DAY_MS, get_time_ms
from tests.monitor.harness import StoreHarness, make_source

RELEASED_DIRECTORY = Path(__file__).with_name("released")


def unpack_database(version, directory):
    """Return a database that an earlier release wrote for the model-written sample."""
    path = directory / "monitor.db"
    path.write_bytes(gzip.decompress((RELEASED_DIRECTORY / f"v{version}.db.gz").read_bytes()))
    return path


@pytest.fixture
def v1_database(tmp_path):
    return unpack_database(1, tmp_path)


def query_file(path, query):
    with closing(sqlite3.connect(path)) as sql:
        return sql.execute(query).fetchall()


def test_format_1_migration_preserves_all_data(v1_database):
    queries = [
        "SELECT story, topic, model, label, confidence FROM labels WHERE model != '' ORDER BY seq",
        "SELECT story, labels, model, audit FROM corrections ORDER BY seq",
        "SELECT story, article FROM texts WHERE article IS NOT NULL ORDER BY 1",
        "SELECT * FROM queued",
    ]
    before = [query_file(v1_database, query) for query in queries]
    old_offsets = query_file(v1_database, "SELECT * FROM offsets")
    store = StoreHarness(v1_database)
    store.restart()
    with closing(store.database):
        assert all(before) and [store.query_rows(query) for query in queries] == before
        assert store.query_rows("SELECT topic, partition, next_offset FROM offsets") == old_offsets
        for model, samples in orjson.loads(
            (RELEASED_DIRECTORY / "v1-accuracy.json").read_bytes()
        ).items():
            assert {
                sample: list(store.get_accuracy(model, sample)) for sample in samples
            } == samples
        # Two were deleted, one is embargoed, and one was cancelled before an older version arrived.
        store.add_label("s002", replay=True)
        stories = "s001", "s002", "s021", "s036", "s037"
        visible_stories = {story for story in stories if store.call(revisions.get_visible, story)}
        assert visible_stories == {"s001"}
        assert store.drain_outbox({})["wire-key-30"]["decided_by"] == "editor"


def test_format_2_migration_preserves_all_data(tmp_path):
    path = unpack_database(2, tmp_path)
    queries = [
        "SELECT seq, story, key, state, model, label, status, title, record FROM labels",
        "SELECT seq, story, labels, model, audit, editor FROM corrections",
        "SELECT story, model, audit, result, truth FROM verdicts ORDER BY 1",
        "SELECT model, topic, card FROM cards",
        *(f"SELECT * FROM {table}" for table in ("texts", "offsets", "queued", "outbox")),
    ]
    before = [query_file(path, query) for query in queries]
    with closing((store := StoreHarness(path)).database):
        assert all(before) and [store.query_rows(query) for query in queries] == before
        assert [(hold.story, hold.reason) for hold in store.call(holds.list_held)] == [
            ("ghost", "story")
        ]
        final = store.drain_outbox()
    assert (final["s012"]["label"], final["s004"]["audit"]) == ("poltics", True)
    assert "ghost" not in final
    hidden = [r for r in final.values() if r and {"status", "embargoed"} & r.keys()]
    assert [record["title"] for record in hidden] == [""] * 3


def test_offsets_of_format_2_rows_remain_comparable(tmp_path):
    with closing((store := StoreHarness(unpack_database(2, tmp_path))).database):
        store.generation = store.call(offsets.get_input_generation, "articles")
        store.add_label("s012", title="Older", source=make_source(2, partition=3))
        assert store.call(revisions.get_current, "s012").revision == "articles:3:3"


@pytest.mark.parametrize("version", [1, 2])
def test_migrated_schema_equals_a_new_one(version, tmp_path):
    paths = unpack_database(version, tmp_path), tmp_path / "new.db"
    for path in paths:
        Database(path).close()
    migrated, new = (query_file(p, "SELECT name, sql FROM sqlite_schema ORDER BY 1") for p in paths)
    assert migrated == new


@pytest.mark.parametrize("version", [1, 2])
def test_export_of_an_older_format_is_unchanged_and_leaves_the_file(version, tmp_path):
    path = unpack_database(version, tmp_path)
    before, corpus = path.read_bytes(), io.BytesIO()
    with open_read_only(path, score_all_stories) as database:
        export_corpus(database, corpus)
    assert path.read_bytes() == before
    articles = list(map(orjson.loads, corpus.getvalue().splitlines()))
    assert {article.pop("review") for article in articles} == {"audit", "selected"}
    lines = (RELEASED_DIRECTORY / f"v{version}-export.jsonl").read_bytes().splitlines()
    # Release 0.1.0 wrongly paired the audit of s003 with the text of a later revision.
    assert articles == [orjson.loads(line) for line in lines if b"s003" not in line]


def test_backup_of_an_open_database_contains_every_correction(store, tmp_path):
    store.ingest(*(store.make_correction(f"{n}", "sport") for n in range(50)))
    backup_database(store.database.path, tmp_path / "backup.db")
    assert [path.stat().st_mode & 0o777 for path in tmp_path.glob("backup*")] == [0o600]
    assert query_file(tmp_path / "backup.db", "SELECT count(*) FROM corrections") == [(50,)]


def test_second_monitor_is_rejected_even_through_a_symlink(store, tmp_path):
    (tmp_path / "link.db").symlink_to(store.database.path)
    with pytest.raises(NewsdeskError, match="another monitor is running"):
        Database(tmp_path / "link.db")


def test_external_write_lock_delays_writers_but_not_readers(store):
    with closing(sqlite3.connect(store.database.path, check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        threading.Timer(1, other.commit).start()
        with store.database.read_transaction() as sql:
            assert statistics.count_unscored(sql) == 0
        store.add_label("a")
    assert store.list_visible_stories() == ["a"]


def test_newer_format_version_is_rejected(tmp_path):
    with closing(Database(tmp_path / "db")) as database, database.write_transaction() as sql:
        sql.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    with pytest.raises(NewsdeskError, match="db: a newer newsdesk wrote"):
        Database(tmp_path / "db")


def test_unrelated_file_is_rejected_and_not_modified(tmp_path):
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE recipes (name)")
    (tmp_path / "notes.txt").write_text("Not a database at all, but long enough to be one. " * 9)
    for path in list(tmp_path.iterdir()):
        before = path.read_bytes()
        with pytest.raises(NewsdeskError, match=f"{path.name}: .*not a database"):
            Database(path)
        assert path.read_bytes() == before


def test_database_files_have_mode_0600(store):
    store.add_label("a")
    assert {path.stat().st_mode & 0o777 for path in store.database.path.parent.iterdir()} == {0o600}


def test_rows_and_offsets_are_committed_atomically(store):
    ingester = store.ingesters["labels"]
    batch = ingester.parse_batch([store.make_label("a")])
    with pytest.raises(NewsdeskError, match=r"NOT NULL constraint failed: offsets\.next_offset"):
        ingester.store_batch(batch, {("labels", 0): None}, "id", {})
    assert store.query_rows("SELECT story FROM labels") == []
    batch = ingester.parse_batch([store.make_label("a")])
    ingester.store_batch(batch, {("labels", 0): 1}, "id", {})
    assert store.query_rows("SELECT story, next_offset FROM labels, offsets") == [("a", 1)]


def test_retention_deletes_expired_labels_except_of_corrected_stories(store):
    for story in ("old", "corrected"):
        store.add_label(story, timestamp_ms=get_time_ms() - 40 * DAY_MS)
    store.add_correction("corrected", "culture", timestamp_ms=get_time_ms() - 35 * DAY_MS)
    store.add_correction("never labelled", "culture", timestamp_ms=get_time_ms() - 35 * DAY_MS)
    store.add_label("recent", timestamp_ms=get_time_ms() - 20 * DAY_MS)
    assert store.call(retention.drop_expired, 30)
    assert store.query_rows("SELECT story FROM labels ORDER BY 1") == [("corrected",), ("recent",)]
    assert store.call(statistics.count_unscored) == 1
    store.add_correction("corrected", "sport")
    assert store.get_accuracy() == (1, 1)


def test_kills_and_tombstones_survive_retention_and_block_replays(store):
    store.clock -= 40 * DAY_MS
    store.ingest(store.make_label("killed", status="canceled"), store.make_label("deleted"))
    store.delete_story("deleted")
    assert store.call(retention.drop_expired, 30) and not store.call(retention.drop_expired, 30)
    store.ingest(store.make_label("killed", replay=True), store.make_label("deleted", replay=True))
    assert store.list_visible_stories("replay") == []


def test_retention_skips_labels_that_are_still_in_the_outbox(store):
    final = store.drain_outbox({})
    store.add_label("a", timestamp_ms=get_time_ms() - 40 * DAY_MS)
    assert not store.call(retention.drop_expired, 30)
    assert store.drain_outbox(final)["a"]["label"] == "sport"
    assert store.call(retention.drop_expired, 30)


@pytest.mark.parametrize("replay", [False, True])
def test_size_limit_is_enforced_and_evicts_replayed_labels_first(store, replay):
    store.ingest(store.make_label("early"), store.make_label("corrected"))
    store.add_correction("corrected", "sport")
    for batch in range(20):
        store.ingest(*(store.make_label(f"{batch}-{n}", replay=replay) for n in range(500)))
        while store.call(retention.drop_excess, 1):
            pass
    store.database.truncate_wal()
    assert 0.9e6 < store.database.path.stat().st_size < 1.25e6
    remaining_stories = {story for (story,) in store.query_rows("SELECT story FROM labels")}
    assert {"corrected", "19-499"} <= remaining_stories and "0-0" not in remaining_stories
    assert ("early" in remaining_stories) == replay
