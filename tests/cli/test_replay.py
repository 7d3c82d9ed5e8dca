import json
import subprocess
import sys

import pytest

from benchmarks.resume import kill_and_resume
from newsdesk.articles.messages import Parser
from newsdesk.models import train
from tests.clusters import (
    build_connection_flags,
    create_topic,
    find_free_port,
    make_unique_name,
    read_messages,
)

NEWSDESK = [sys.executable, "-m", "newsdesk.cli"]


@pytest.fixture(autouse=True)
def state_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("NEWSDESK_STATE", str(tmp_path))


def test_lines_are_sent_unchanged_with_id_key_and_replay_header(newsdesk, cluster, sample):
    result = newsdesk(
        "replay",
        sample,
        "--topic",
        topic := make_unique_name(),
        *build_connection_flags(cluster.connection),
    )
    assert (result.stdout, result.stderr) == ("", f"Articles delivered to {topic}: 320\n")
    messages = read_messages(cluster, topic)
    lines = sample.read_bytes().splitlines()
    assert {message.key.decode(): message.value for message in messages} == {
        json.loads(line)["id"]: line for line in lines
    }
    assert all(dict(message.headers) == {"newsdesk.replay": b"1"} for message in messages)


def test_spreadsheet_rows_are_sent_and_an_invalid_row_is_reported(newsdesk, any_cluster, tmp_path):
    (table := tmp_path / "desk.csv").write_text("ID;Story;Section\n1;Rates held;money\n2;;sport\n")
    options = "--field", "body=Story", "--topic", (topic := make_unique_name())
    result = newsdesk(
        "replay", table, *options, *build_connection_flags(any_cluster.connection), status=1
    )
    assert "desk.csv:3: the article has neither a title nor a body" in result.stderr
    [article] = [Parser().parse(message.value) for message in read_messages(any_cluster, topic)]
    assert (article.id, article.body, article.labels) == ("1", "Rates held", ("money",))


def test_an_article_from_a_pipe_is_sent_without_waiting_for_more(any_cluster):
    topic = create_topic(any_cluster)
    command = [
        *NEWSDESK,
        "replay",
        "-",
        "--topic",
        topic,
        *build_connection_flags(any_cluster.connection),
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as replay:
        replay.stdin.write(b'{"id": "a", "title": "Rates held"}\n')
        assert [message.key for message in read_messages(any_cluster, topic, min_count=1)] == [b"a"]
    assert replay.returncode == 0


def test_a_replay_that_is_killed_and_resumed_delivers_every_article(any_cluster, java, tmp_path):
    outcome = kill_and_resume(any_cluster, make_unique_name(), 6000, tmp_path, "--rate", "2000")
    assert outcome.lost == 0
    assert outcome.duplicates < outcome.killed_after < outcome.articles


def test_score_agrees_with_evaluate(newsdesk, any_cluster, sample, tmp_path):
    records = [json.loads(line) for line in sample.read_text().splitlines()[:40]]
    (label_map := tmp_path / "map.csv").write_text(f"from,to\n{records[1]['label']},renamed\n")
    train(sample, label_map=label_map).save(model_file := tmp_path / "model")
    for record in records[::4]:
        record["label"] = "no such class"
    for record in records[2::4]:
        record["labels"] = [record.pop("label"), "a second label"]
    (archive := tmp_path / "a.json").write_text(json.dumps(records))
    accuracy = json.loads(newsdesk("evaluate", model_file, archive, "--json").stdout)["accuracy"]

    articles, labels = create_topic(any_cluster), create_topic(any_cluster)
    kafka = build_connection_flags(any_cluster.connection)
    worker_options = [
        "--input",
        articles,
        "--output",
        labels,
        "--group",
        make_unique_name(),
        "--metrics",
        "127.0.0.1:0",
    ]
    with subprocess.Popen(
        [*NEWSDESK, "worker", "--model", model_file, *worker_options, *kafka]
    ) as worker:
        try:
            result = newsdesk(
                "replay", archive, "--score", "--topic", articles, "--labels", labels, *kafka
            )
        finally:
            worker.kill()
    assert accuracy == 0.75
    assert "Accuracy  0.7500 (30 of 40 " in result.stdout
    assert "no class of the model: 10" in result.stderr
    assert "Latency   p50 " in result.stdout


def test_score_with_a_missing_labels_topic_sends_nothing(newsdesk, any_cluster, java, sample):
    topics = "--topic", (topic := make_unique_name()), "--labels", "absent"
    result = newsdesk(
        "replay",
        sample,
        "--score",
        *topics,
        *build_connection_flags(any_cluster.connection),
        status=1,
    )
    assert "topic absent does not exist" in result.stderr
    assert not any_cluster.has_topic(topic)


@pytest.mark.parametrize(
    "arguments", [("--rate", "0"), ("--rate", "nan"), ("--topic", "a b"), ("no.csv",)]
)
def test_invalid_arguments_are_reported(newsdesk, sample, arguments):
    unreachable = "--brokers", f"127.0.0.1:{find_free_port()}"
    assert arguments[-1] in newsdesk("replay", sample, *arguments, *unreachable, status=2).stderr
