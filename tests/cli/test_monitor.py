import gzip
import os
import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from datetime import UTC, datetime, timedelta

import orjson
import psutil
import pytest
from confluent_kafka.admin import AdminClient

from newsdesk.articles.settings import ParserSettings
from newsdesk.broker.cluster import Cluster
from newsdesk.broker.connection import Connection
from newsdesk.broker.errors import BrokerUnavailableError
from newsdesk.broker.local.kafka import ApacheKafka
from newsdesk.monitor import kafka_requests
from newsdesk.monitor.corrections import Correction
from tests.broker.operators import recreate_topic
from tests.clusters import (
    build_connection_flags,
    create_topic,
    find_free_port,
    read_messages,
    send_messages,
    wait_until,
)
from tests.monitor.harness import MonitorHarness, make_label_record

GET_PATHS = [
    *(f"/api/{name}" for name in ("state", "story?id=a", "labels", "search", "history")),
    "/metrics",
]
TOKEN = "a token that is long enough"


def build_labels(start, stop):
    return [make_label_record(f"s{n}", body=f"Text {n}.") for n in range(start, stop)]


def test_restart_after_sigkill_neither_loses_nor_duplicates_messages(cluster, tmp_path, newsdesk):
    monitor = MonitorHarness(cluster, tmp_path)
    sheet = tmp_path / "week 12.csv"
    sheet.write_text("Corrections\nID;Label\ns1;sport\ns2;culture\ns3;\ns5999;Sport\n")
    monitor.publish(*build_labels(0, 3000))
    kafka_options = [
        "--corrections",
        monitor.corrections,
        *build_connection_flags(cluster.connection),
    ]
    report = newsdesk("monitor", "correct", sheet, *kafka_options).stderr
    assert report.splitlines() == [
        f"Corrections sent to {monitor.corrections}: 3",
        "Rows left out, with a blank label: 1",
    ]
    with monitor.run_process("--final", monitor.final) as process:
        wait_until(lambda: monitor.get_metric("reviewed_stories", sample="all") == 2)
        wait_until(lambda: monitor.get_metric("messages_total", topic=monitor.labels) == 3000)
        assert monitor.get_metric("unscored_stories") == 1
        process.kill()

    monitor.publish(*build_labels(3000, 6000))
    with monitor.run_process("--final", monitor.final) as process:
        wait_until(lambda: monitor.get_metric("accuracy_ratio", sample="all") == 2 / 3)
        wait_until(lambda: monitor.get_metric("consumer_lag") == 0)
        assert monitor.get_metric("messages_total") == 3000
        assert monitor.get_metric("accuracy_ratio", sample="audit") is None
        corpus = tmp_path / "reviewed.jsonl.gz"
        export_arguments = ["monitor", "--db", monitor.db, "export", "-o", corpus]
        wait_until(lambda: newsdesk(*export_arguments).stderr == "Articles written: 3\n")
        wait_until(lambda: monitor.get_metric("unpublished_stories") == 0)
        newsdesk("monitor", "backup", tmp_path / "backup.db", "--db", monitor.db)
    final = {
        story_id: (label_record["label"], label_record["decided_by"])
        for story_id, label_record in monitor.read_final_labels().items()
    }
    corrected = {"s1": "sport", "s2": "culture", "s5999": "sport"}
    assert final == {f"s{n}": ("sport", "model") for n in range(6000)} | {
        story: (label, "editor") for story, label in corrected.items()
    }
    assert (tmp_path / "backup.db").stat().st_size > 1e6
    assert process.returncode == 0
    assert list(map(orjson.loads, sorted(gzip.decompress(corpus.read_bytes()).splitlines()))) == [
        {
            "id": f"s{n}",
            "title": f"Story s{n}",
            "body": f"Text {n}.",
            "label": label,
            "review": "selected",
        }
        for n, label in [(1, "sport"), (2, "culture"), (5999, "sport")]
    ]


def test_topics_recreated_while_running_or_stopped_are_read_from_the_start(
    java, any_cluster, tmp_path
):
    monitor = MonitorHarness(any_cluster, tmp_path)

    def recreate_and_fill_topics(name, count, **fields):
        for topic in (monitor.articles, monitor.labels, monitor.corrections):
            recreate_topic(any_cluster, topic)
        stories = [make_label_record(f"{name} {n}") for n in range(count)]
        # The story "shared" gets a lower offset in each round.
        stories.insert(40 - count, make_label_record("shared", **fields))
        monitor.publish(*stories)
        send_messages(any_cluster, monitor.corrections, [orjson.dumps(story) for story in stories])

    def is_shared_story_visible():
        return monitor.http.get("/api/story?id=shared").is_success

    recreate_and_fill_topics("first", 20)
    with monitor.run_process("--final", monitor.final):
        wait_until(lambda: monitor.get_metric("reviewed_stories", sample="all") == 21)
        recreate_and_fill_topics("second", 30, status="canceled")
        wait_until(lambda: monitor.get_metric("reviewed_stories", sample="all") == 51)
        assert not is_shared_story_visible()
    recreate_and_fill_topics("third", 40)
    recreate_topic(any_cluster, monitor.final)
    with monitor.run_process("--final", monitor.final):
        wait_until(lambda: monitor.get_metric("reviewed_stories", sample="all") == 91)
        assert is_shared_story_visible()
        wait_until(lambda: len(monitor.read_final_labels()) == 91)


def test_final_topic_outlives_the_database_and_the_label_topic(java, any_cluster, tmp_path):
    monitor = MonitorHarness(any_cluster, tmp_path)
    embargo = (datetime.now(UTC) + timedelta(seconds=5)).isoformat()
    monitor.publish(
        make_label_record("old"),
        make_label_record("killed", status="canceled"),
        make_label_record("deleted"),
        make_label_record("embargoed", embargoed=embargo),
    )
    send_messages(any_cluster, monitor.labels, [(b"deleted", None)])
    with monitor.run_process("--final", monitor.final):
        wait_until(lambda: monitor.read_final_labels().get("embargoed", {}).get("title"))
    expected = monitor.read_final_labels()
    assert (expected["killed"]["title"], expected["deleted"]) == ("", None)
    recreate_topic(any_cluster, monitor.labels)
    monitor.db = tmp_path / "new.db"
    replayed = [
        (story.encode(), orjson.dumps(make_label_record(story)), [("newsdesk.replay", b"1")])
        for story in expected
    ]
    send_messages(any_cluster, monitor.labels, replayed)
    with monitor.run_process("--final", monitor.final, "--keep-days", "1e-9"):
        send_messages(any_cluster, monitor.corrections, [b'{"id": "old", "label": "culture"}'])
        wait_until(lambda: monitor.read_final_labels()["old"]["label"] == "culture")
    expected["old"] |= {"label": "culture", "confidence": 1, "decided_by": "editor", "audit": False}
    assert monitor.read_final_labels() == expected


@pytest.mark.heavy
def test_correction_is_saved_despite_partition_leader_failure(java, tmp_path):
    with ApacheKafka(node_count=3) as kafka, Cluster(kafka.get_connection("confluent")) as cluster:
        monitor = MonitorHarness(cluster, tmp_path)
        monitor.corrections = create_topic(cluster, 1)
        monitor.publish(make_label_record("a"), make_label_record("b"))

        def save_correction(story):
            """Retry while the monitor reports that Kafka is unavailable, as the page does."""
            correction = {"id": story, "label": "culture"}
            wait_until(
                lambda: monitor.http.post("/api/corrections", json=correction).is_success, 120
            )

        with monitor.run_process("--final", monitor.final), ThreadPoolExecutor() as threads:
            save_correction("a")
            admin = AdminClient({"bootstrap.servers": kafka.address})
            leader = admin.list_topics(timeout=30).topics[monitor.corrections].partitions[0].leader
            # Suspend the leader first, so that the request is in flight when it is killed.
            (process,) = (
                child
                for child in psutil.Process().children(recursive=True)
                if child.name() == "java"
                and str(kafka.directory / f"node-{leader}.properties") in child.cmdline()
            )
            process.suspend()
            save_future = threads.submit(save_correction, "b")
            assert not wait([save_future], 1).done
            kafka.kill(leader)
            save_future.result()
            assert {sent["id"] for sent in monitor.read_corrections(2)} == {"a", "b"}
            wait_until(
                lambda: monitor.get_metric("reviewed_stories", sample="all", result="wrong") == 2
            )
            wait_until(lambda: monitor.read_final_labels().get("b", {}).get("label") == "culture")


@pytest.fixture(scope="module")
def monitor(any_cluster, tmp_path_factory):
    """A running monitor with a candidate model, and one story labelled by both models."""
    monitor = MonitorHarness(any_cluster, tmp_path_factory.mktemp("monitor"))
    candidate = create_topic(any_cluster, 1)
    monitor.publish(make_label_record("a", body="Text."))
    send_messages(
        any_cluster, candidate, [orjson.dumps(make_label_record("a", "culture", model="new"))]
    )
    with monitor.run_process("--labels", candidate):
        wait_until(lambda: monitor.get_metric("compared_stories"))
        yield monitor


def test_both_models_are_scored_in_metrics_that_promtool_accepts(monitor):
    correction = {"id": "a", "label": "culture", "audit": True}
    assert monitor.http.post("/api/corrections", json=correction).is_success
    wait_until(lambda: monitor.get_metric("accuracy_ratio", model="new", sample="audit") == 1)
    assert monitor.get_metric("accuracy_ratio", model="old", sample="audit") == 0
    assert monitor.get_metric("agreement_ratio") == 0
    if not shutil.which("promtool"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs promtool")
    exposition = monitor.http.get("/metrics").content
    subprocess.run(["promtool", "check", "metrics"], input=exposition, check=True)


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "127.0.0.1.rebound.example"},
        {"Origin": "https://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
    ids=lambda headers: next(iter(headers.values())),
)
def test_cross_site_requests_are_forbidden(monitor, headers):
    for path in GET_PATHS:
        assert monitor.http.get(path, headers=headers).status_code == 403
    correction = {"id": "a", "label": "spam"}
    assert (
        monitor.http.post("/api/corrections", json=correction, headers=headers).status_code == 403
    )


def test_invalid_correction_request_is_rejected(monitor):
    def post_correction(**request):
        return monitor.http.post("/api/corrections", **request).status_code

    assert (
        post_correction(
            content=b'{"id": "a", "label": "x"}', headers={"Content-Type": "text/plain"}
        )
        == 415
    )
    assert post_correction(json={"id": "a"}) == 400
    assert post_correction(json={"id": "a", "label": "x", "note": "x" * 100_000}) == 413


def test_body_is_omitted_if_the_source_offset_has_another_article(monitor):
    source = monitor.sources[b"a"]
    deleted_source = source | {"topic": "deleted"}
    labels = [make_label_record("b", source=source), make_label_record("c", source=deleted_source)]
    send_messages(monitor.cluster, monitor.labels, map(orjson.dumps, labels))
    wait_until(lambda: all(monitor.http.get(f"/api/story?id={story}").is_success for story in "bc"))
    bodies = [monitor.http.get(f"/api/story?id={story}").json()["body"] for story in "abc"]
    assert bodies == [["Text."], None, None]


def test_without_kafka_monitor_is_live_but_not_ready_and_requires_its_token(any_cluster, tmp_path):
    monitor = MonitorHarness(any_cluster, tmp_path)
    unreachable = Connection(f"127.0.0.1:{find_free_port()}")
    with monitor.run_process(token=TOKEN, connection=unreachable, probe_path="/healthz") as process:
        assert monitor.http.get("/readyz").status_code == 503
        for headers in ({}, {"Authorization": f"Bearer {TOKEN}x"}):
            for path in GET_PATHS:
                assert monitor.http.get(path, headers=headers).status_code == 401
            assert monitor.http.post("/api/corrections", headers=headers).status_code == 401
        headers = {"Authorization": f"Bearer {TOKEN}", "Host": "desk.example"}
        assert monitor.http.get("/api/state", headers=headers).json()["behind"] is None
    assert process.returncode == 0


def test_publishing_a_correction_times_out_if_kafka_is_unavailable(monkeypatch):
    monkeypatch.setattr(kafka_requests, "TIMEOUT_SECONDS", 0)
    unreachable = Connection(f"127.0.0.1:{find_free_port()}", "kafka-python")
    requests = kafka_requests.KafkaRequests(
        unreachable, ParserSettings(), "corrections", threading.Event()
    )
    with closing(requests), pytest.raises(BrokerUnavailableError, match="Kafka request timed out"):
        requests.publish_correction(Correction("a", ["sport"]))


def test_spreadsheet_with_an_invalid_row_sends_nothing(any_cluster, tmp_path, newsdesk):
    topic, sheet = create_topic(any_cluster, 1), tmp_path / "sheet.csv"
    sheet.write_text("id,label\na,sport\n,culture\n")
    kafka_options = ["--corrections", topic, *build_connection_flags(any_cluster.connection)]
    assert "sheet.csv:3" in newsdesk("monitor", "correct", sheet, *kafka_options, status=1).stderr
    assert read_messages(any_cluster, topic) == []


@pytest.mark.parametrize(
    ("options", "token", "status", "cause"),
    [
        (["--listen", "0.0.0.0:{port}"], "", 2, "give an access token"),
        (["--listen", "0.0.0.0:{port}"], "short", 2, "16 or more"),
        (["--labels", "corrections"], "", 2, "given twice"),
        (["--listen", "127.0.0.1:{port}"], "", 1, "cannot listen"),
        (["export"], "", 1, "monitor.db: no such database"),
    ],
)
def test_invalid_arguments_are_reported(newsdesk, tmp_path, options, token, status, cause):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        options = ["--brokers", f"127.0.0.1:{port}", *(part.format(port=port) for part in options)]
        environment = os.environ | {"NEWSDESK_TOKEN": token}
        result = newsdesk("monitor", *options, status=status, cwd=tmp_path, env=environment)
    assert cause in result.stderr
    assert not list(tmp_path.iterdir())
