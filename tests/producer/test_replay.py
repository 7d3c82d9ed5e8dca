import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from confluent_kafka.admin import AclBinding

from newsdesk.articles.errors import NewsdeskError
from newsdesk.articles.settings import ParserSettings
from newsdesk.broker.cluster import Cluster
from newsdesk.broker.connection import Connection
from newsdesk.broker.errors import BrokerError
from newsdesk.broker.local.kafka import ApacheKafka
from newsdesk.producer import replay
from newsdesk.producer.settings import ReplaySettings
from tests.broker.operators import call_admin_api, delete_records_before, recreate_topic
from tests.clusters import (
    CLIENTS,
    create_topic,
    make_unique_name,
    needs_one_partition,
    read_messages,
    send_messages,
    wait_until,
)

RELEASED_DIRECTORY = Path(__file__).with_name("released")


class ReplayHarness:
    def __init__(self, cluster, directory):
        self.cluster, self.topic = cluster, create_topic(cluster, 1)
        self.file, self.state, self.errors = directory / "archive.jsonl", directory / "state", []
        self.write_archive("abcde")

    def write_archive(self, ids, **bodies):
        lines = (
            json.dumps({"id": story_id, "body": bodies.get(story_id, "text")}) + "\n"
            for story_id in ids
        )
        self.file.write_text("".join(lines))

    def run(self, on_progress=lambda _: None, **options):
        settings = ReplaySettings(self.topic, self.state, **options)
        run = replay.Replay(
            self.cluster, [self.file], settings, ParserSettings(), self.errors.append
        )
        return run.run(on_progress)

    def interrupt_after(self, count):
        def on_progress(article_count):
            if article_count == count:
                raise KeyboardInterrupt("simulated")

        with (
            pytest.MonkeyPatch.context() as patch,
            pytest.raises(KeyboardInterrupt, match="simulated"),
        ):
            patch.setattr(replay, "_CHECKPOINT_INTERVAL_SECONDS", -1)
            self.run(on_progress)

    def read_sent_keys(self):
        return "".join(message.key.decode() for message in read_messages(self.cluster, self.topic))


@pytest.fixture
def harness(any_cluster, tmp_path):
    return ReplayHarness(any_cluster, tmp_path)


@needs_one_partition
def test_interrupted_replay_resumes_and_finished_replay_restarts(harness):
    harness.interrupt_after(2)
    assert harness.run() == 3
    assert harness.run() == 5
    assert harness.read_sent_keys() == "abcde" * 2


@needs_one_partition
def test_restart_sends_all_articles(harness):
    harness.interrupt_after(2)
    harness.run(restart=True)
    assert harness.read_sent_keys() == "ab" + "abcde"


@pytest.mark.parametrize(("ids", "remaining_ids"), [("xabc", "xabc"), ("a", "a"), ("abxy", "xy")])
@needs_one_partition
def test_resume_skips_articles_only_if_the_file_prefix_is_unchanged(harness, ids, remaining_ids):
    harness.interrupt_after(2)
    harness.write_archive(ids)
    harness.run()
    assert harness.read_sent_keys() == "ab" + remaining_ids


def test_recreated_topic_receives_all_articles_regardless_of_end_offset(harness, java):
    harness.interrupt_after(2)
    recreate_topic(harness.cluster, harness.topic)
    send_messages(harness.cluster, harness.topic, [(b"x", b"text")] * 3)
    harness.run()
    assert harness.read_sent_keys() == "xxx" + "abcde"


def test_topic_recreation_during_replay_raises_an_error(harness, java, monkeypatch):
    monkeypatch.setattr(replay, "_CHECKPOINT_INTERVAL_SECONDS", -1)
    ids = iter(["old"] * 3)
    monkeypatch.setattr(harness.cluster, "get_topic_id", lambda _: next(ids, "new"))
    with pytest.raises(NewsdeskError, match="recreated during the replay"):
        harness.run()
    assert harness.run() == 5


@pytest.mark.parametrize("file_name", ["replay.json", "v2-replay.json"])
def test_released_checkpoint_is_resumed(harness, file_name, monkeypatch):
    monkeypatch.setattr(harness.cluster, "get_topic_id", lambda _: "")
    harness.file = RELEASED_DIRECTORY / "archive.csv"
    send_messages(harness.cluster, harness.topic, [(b"a", b"text"), (b"b", b"text")])
    settings = ReplaySettings(harness.topic, harness.state)
    path = settings.get_state_path(
        "replay-{}.json", harness.cluster.connection, harness.file.absolute()
    )
    harness.state.mkdir()
    shutil.copy(RELEASED_DIRECTORY / file_name, path)
    harness.interrupt_after(3)
    assert harness.run() == 1
    assert sorted(harness.read_sent_keys()) == list("abcd")
    name = ReplaySettings().get_state_path(
        "replay-{}.json", Connection("kafka:9092"), "/data/archive.csv"
    )
    assert name.name == "replay-ed81ac7f2c97185a.json"


def make_revision(story_id, key=None, headers=(), **fields):
    return (key or story_id).encode(), json.dumps({"id": story_id, **fields}).encode(), headers


@pytest.mark.parametrize(
    ("history", "is_skipped"),
    [
        ([make_revision("a", title="Up")], False),
        ([(b"a", None)], True),
        ([make_revision("a", "row 7", title="Up"), (b"row 7", None)], True),
        ([make_revision("a", status="canceled")], True),
        ([(b"a", b'{"id": "a", "status": "canceled", ')], True),
        ([make_revision("a", title="Soon", embargoed="2300-01-01")], True),
        ([make_revision("a", title="Out", embargoed="2001-01-01")], False),
        ([(b"a", None), make_revision("a", title="Back")], False),
        (
            [
                make_revision("a", status="canceled", version=3),
                make_revision("a", title="Late", version=2),
            ],
            True,
        ),
        ([(b"a", None), make_revision("a", headers=replay.REPLAY_HEADERS, title="Old")], True),
        ([make_revision("a", headers=replay.REPLAY_HEADERS, status="withheld")], False),
        ([b'[{"id": "other", "killed": true}, {"id": "a", "killed": true}]'], True),
    ],
)
def test_withdrawn_story_is_skipped(harness, history, is_skipped, caplog):
    send_messages(harness.cluster, harness.topic, [b"{broken", *history])
    assert harness.run() == 5 - is_skipped
    assert ("--revive" in caplog.text) == is_skipped


def make_label(story_id, **fields):
    record = {"title": "", "label": None, "confidence": 0.0, "alternatives": [], "model": ""}
    source = {"topic": "articles", "partition": 0, "offset": 0, "timestamp": 1}
    return make_revision(story_id, **record, source=source, **fields)


@pytest.mark.parametrize("option", ["final", "labels"])
def test_withdrawal_that_expired_from_the_input_is_read_from_a_label_topic(harness, java, option):
    send_messages(harness.cluster, harness.topic, [make_revision("a", status="canceled")])
    delete_records_before(harness.cluster, harness.topic, 1)
    topic = create_topic(harness.cluster, 1)
    labels = [make_label("a", status="canceled"), (b"b", None), make_label("c")]
    send_messages(harness.cluster, topic, [*labels, make_label("d", status="draft")])
    send_messages(harness.cluster, harness.topic, [make_revision("d", title="Published")])
    harness.run(**{"final": make_unique_name(), option: topic})
    assert harness.read_sent_keys() == "d" + "cde"


@needs_one_partition
def test_story_deleted_during_replay_is_skipped_without_revive(harness, monkeypatch):
    monkeypatch.setattr(replay, "_CHECKPOINT_INTERVAL_SECONDS", -1)
    harness.run(
        lambda article_count: (
            article_count == 1 and send_messages(harness.cluster, harness.topic, [(b"d", None)])
        )
    )
    assert harness.read_sent_keys() == "adbce"
    assert harness.run(revive=True) == 5


@pytest.mark.heavy
def test_replay_without_read_permission_sends_nothing_without_revive(java, tmp_path):
    acl_settings = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found": "true",
    }
    with ApacheKafka(settings=acl_settings) as kafka:
        for client in CLIENTS:
            with Cluster(kafka.get_connection(client)) as cluster:
                harness = ReplayHarness(cluster, tmp_path)
                grant = AclBinding(
                    "topic", harness.topic, "literal", "User:*", "*", "write", "allow"
                )
                call_admin_api(kafka.address, "create_acls", [grant])
                send_messages(cluster, harness.topic, [b"text"])
                with pytest.raises(BrokerError, match=r"cannot scan topic .* pass --revive"):
                    # The ACL takes effect asynchronously.
                    wait_until(lambda harness=harness: not harness.run())
                initial_count = sum(cluster.get_end_offsets(harness.topic).values())
                with pytest.raises(BrokerError, match="cannot scan topic"):
                    harness.run()
                assert harness.run(revive=True) == 5
                assert sum(cluster.get_end_offsets(harness.topic).values()) == initial_count + 5


@needs_one_partition
def test_oversized_article_is_reported_again_after_resume(harness):
    harness.write_archive("abcde", b="word " * 300_000)
    harness.interrupt_after(3)
    assert harness.run() == 2
    assert harness.read_sent_keys() == "acde"
    make_size_error, summary = map(str, harness.errors)
    assert make_size_error.startswith("article b:")
    assert summary == "1 earlier articles were too large"


def test_newer_checkpoint_is_rejected_and_corrupt_checkpoint_is_ignored(harness):
    harness.interrupt_after(2)
    [checkpoint_path] = harness.state.iterdir()
    checkpoint_path.write_text('{"format": 99}')
    with pytest.raises(NewsdeskError, match="from a newer newsdesk"):
        harness.run()
    checkpoint_path.write_text("")
    assert harness.run() == 5


def test_replay_succeeds_without_a_writable_state_directory(harness, monkeypatch, caplog):
    monkeypatch.setattr(replay, "_CHECKPOINT_INTERVAL_SECONDS", -1)
    harness.state.write_text("a file")
    assert harness.run() == 5
    assert caplog.text.count("cannot be resumed") == 1


def test_rate_limit_allows_no_burst_after_a_stall(monkeypatch):
    now, flushes = [0.0], []
    monkeypatch.setattr(replay, "time", clock := SimpleNamespace())
    clock.monotonic, clock.sleep = lambda: now[0], lambda s: now.__setitem__(0, now[0] + s)
    times = []
    for number in replay._limit_rate(iter(range(5)), 2, lambda: flushes.append(now[0])):
        times.append(now[0])
        clock.sleep(10 * (number == 2))
    assert times == pytest.approx([0, 0.5, 1, 11.4, 11.9])
    assert flushes == pytest.approx([0, 0.5, 11, 11.4])
