import json
import re
import shutil
import signal
import socket
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import pytest
from confluent_kafka import Producer

from benchmarks.faults.network import ProxiedKafka
from benchmarks.faults.worker_process import WorkerProcess
from newsdesk.broker.cluster import Cluster
from newsdesk.broker.timing import Deadline
from newsdesk.models import load, train
from tests.broker.operators import delete_topic, get_topic_settings, produce_messages
from tests.clusters import (
    CLIENTS,
    build_connection_flags,
    find_free_port,
    make_unique_name,
    read_messages,
    send_messages,
    wait_until,
)

STORY = b'{"id": "a1", "title": "Striker scores twice in the cup final"}'
INVALID_MESSAGES = {
    b"invalid JSON": b'{"title": "cut',
    b"invalid UTF-8": b'{"title": "caf\xe9"}',
    b"invalid XML": b"<nitf><body>",
    b"wrong type": b'{"title": {"a": [1]}, "body": true}',
    b"no text": b'{"id": "a2"}',
    b"empty": b"",
    b"deep nesting": b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}",
    b"NULs": b"\0" * 3,
    b"lone surrogate": b'{"title": "\\ud800"}',
    b"huge id": b'{"title": "Cup final", "id": "%b"}' % (b"i" * 100_000),
}
EDGE_CASE_MESSAGES = {
    b"NUL in the text": b'{"title": "Cup\\u0000final"}',
    b"one endless word": b'{"body": "%b"}' % (b"w" * 200_000),
    b"huge version": b'{"title": "Cup final", "version": %d}' % 2**70,
}


class Deployment:
    """The topics, the group and the command line of one test's workers."""

    def __init__(self, cluster, model_file, directory):
        self.cluster, self.directory = cluster, directory
        self.input, self.output, self.dead_letter_topic, self.group = (
            make_unique_name() for _ in range(4)
        )
        self.model = shutil.copy(model_file, directory / "model")

    def start(self, *arguments, models=None):
        topics = [
            "--input",
            self.input,
            "--output",
            self.output,
            "--dead-letters",
            self.dead_letter_topic,
        ]
        models = [f"--model={model}" for model in models or [self.model]]
        options = [
            *build_connection_flags(self.cluster.connection),
            *topics,
            *models,
            "--group",
            self.group,
        ]
        return WorkerProcess([*options, *arguments], self.directory / "log")

    def drain(self, *arguments, status=0, **options):
        with self.start("--drain", *arguments, **options) as worker:
            assert worker.wait(120) == status, worker.log
        assert "Traceback" not in worker.log
        return worker.log

    def send(self, *messages):
        send_messages(self.cluster, self.input, messages)

    def read_labels(self, min_count=0):
        messages = sorted(
            read_messages(self.cluster, self.output, min_count),
            key=lambda message: message.timestamp,
        )
        return [json.loads(message.value) for message in messages if message.value]


@pytest.fixture
def deployment(any_cluster, model_file, tmp_path):
    return Deployment(any_cluster, model_file, tmp_path)


@pytest.fixture
def client_deployment(cluster, model_file, tmp_path):
    return Deployment(cluster, model_file, tmp_path)


def test_every_message_ends_as_a_label_a_tombstone_or_a_dead_letter(client_deployment, sample):
    deployment, lines = client_deployment, sample.read_bytes().splitlines()
    deployment.send(
        *INVALID_MESSAGES.items(), *EDGE_CASE_MESSAGES.items(), *lines, (b"withdrawn", None)
    )
    producer = Producer({"bootstrap.servers": deployment.cluster.connection.brokers})
    producer.produce(deployment.input, None, None, headers=[("null", None)])
    producer.produce(deployment.input, STORY, headers=[("traceparent", None)])
    assert producer.flush(30) == 0

    log = [json.loads(line) for line in deployment.drain("--log-format=json").splitlines()]

    published = {
        message.key: message.value
        for message in read_messages(deployment.cluster, deployment.output)
    }
    dead_letters = {
        message.key: message
        for message in read_messages(deployment.cluster, deployment.dead_letter_topic)
    }
    assert len(published) + len(dead_letters) == len(
        read_messages(deployment.cluster, deployment.input)
    )
    assert published[b"withdrawn"] is None
    assert {key: dead_letters[key].value for key in INVALID_MESSAGES} == INVALID_MESSAGES
    assert b"tombstone without a key" in dict(dead_letters[None].headers)["newsdesk.error"]
    assert {b"a1", b"NUL in the text", b"one endless word"} <= published.keys()
    for record in load(deployment.model).classify(map(json.loads, lines)):
        assert json.loads(published[record["id"].encode()]).items() >= record.items()
    warnings = [entry for entry in log if entry["message"].startswith("dead letter")]
    assert warnings
    assert all(entry["topic"] == deployment.input and entry["offset"] >= 0 for entry in warnings)


def test_worker_labels_exports_metrics_reloads_its_model_and_commits_on_sigterm(
    client_deployment, sample
):
    deployment = client_deployment
    newer = train(sample, method="centroid")
    with deployment.start() as worker:
        wait_until(worker.is_ready)
        assert worker.get("/healthz") == (200, "ok\n")
        deployment.send(b'{"title": "Striker scores in the cup final", "label": "sport/football"}')
        [first] = deployment.read_labels(min_count=1)
        deployment.send((b"a1", b"{", [("newsdesk.replay", b"1")]))
        wait_until(lambda: worker.get_metric("newsdesk_articles_total") == 2)
        assert (
            worker.get_metric("newsdesk_articles_total", traffic="replay", outcome="dead_letter")
            == 1
        )
        assert worker.get_metric("newsdesk_checked_total", traffic="live") == 1
        assert worker.get_metric("newsdesk_latency_seconds_count") == 1
        assert f'partition="0",topic="{deployment.input}"}} 0.0' in worker.get("/metrics")[1]

        newer.save(deployment.directory / "newer")
        shutil.copyfile(deployment.directory / "newer", deployment.model)
        worker.send_signal(signal.SIGHUP)
        wait_until(lambda: worker.get_metric("newsdesk_model_info", model=newer.id))
        deployment.send(STORY)
        assert [label["model"] for label in deployment.read_labels(2)] == [first["model"], newer.id]

        worker.terminate()
        assert worker.wait(60) == 0
    end_offsets = {
        partition: end
        for partition, end in deployment.cluster.get_end_offsets(deployment.input).items()
        if end
    }
    assert deployment.cluster.get_committed_offsets(deployment.group, end_offsets) == end_offsets


def test_from_option_reclassifies_history_as_replay_traffic(deployment, java):
    deployment.send(b"Too old")
    time.sleep(0.01)
    since = datetime.now(UTC).isoformat()
    deployment.send(STORY)
    deployment.drain("--from", since, "--exactly-once")
    [label] = read_messages(deployment.cluster, deployment.output)
    assert (label.key, dict(label.headers)["newsdesk.replay"]) == (b"a1", b"1")


def test_parser_routing_and_prediction_options_are_applied(deployment):
    stories = [("gol do time", "futebol"), ("voto no senado", "politica")] * 5
    corpus = [{"title": f"{title} {n}", "label": label} for n, (title, label) in enumerate(stories)]
    (portuguese_model := train(corpus)).save(deployment.directory / "pt")
    deployment.send(b'{"id": "p", "language": "pt", "data": {"words": "gol do time"}}')
    models = [f"en={deployment.model}", f"pt={deployment.directory / 'pt'}"]
    deployment.drain("--field=body=data.words", "--explain", models=models)
    [label] = deployment.read_labels()
    assert (label["label"], label["model"]) == ("futebol", portuguese_model.id)
    assert label["evidence"]


def test_ninjs_output_preserves_the_item_and_adds_subjects(deployment):
    item = {
        "uri": "urn:a1",
        "type": "text",
        "headline": "Striker scores in the cup",
        "by": "Desk",
    }
    deployment.send(json.dumps(item).encode())
    deployment.drain("--output-format=ninjs")
    [labelled_item] = deployment.read_labels()
    assert labelled_item.items() >= item.items()
    assert "football" in json.dumps(labelled_item["subject"])


def test_a_drain_does_not_create_its_input(deployment, java):
    assert f"topic {deployment.input} does not exist" in deployment.drain(status=1)
    assert not deployment.cluster.has_topic(deployment.input)


def test_dead_letters_never_expire_and_a_deleted_output_stops_an_idle_worker(deployment, java):
    with deployment.start("--log-format=json") as worker:
        wait_until(worker.is_ready)
        delete_topic(deployment.cluster, deployment.output)
        assert worker.wait(60) == 1
    assert (
        f"{deployment.output} does not exist" in json.loads(worker.log.splitlines()[-1])["message"]
    )
    assert (
        get_topic_settings(deployment.cluster, deployment.dead_letter_topic)["retention.ms"].value
        == "-1"
    )


def test_without_a_broker_worker_is_live_but_not_ready_and_handles_sigterm(deployment):
    with deployment.start("--drain", f"--brokers=127.0.0.1:{find_free_port()}") as worker:
        wait_until(lambda: worker.get("/readyz") == (503, "waiting for the broker\n"))
        assert worker.get("/healthz")[0] == worker.get("/metrics")[0] == 200
        worker.terminate()
        assert worker.wait(60) == 1
    assert "waiting for the broker: cannot connect to 127.0.0.1" in worker.log
    assert f"stopped before topic {deployment.input} was drained" in worker.log


@pytest.mark.heavy
@pytest.mark.parametrize("client", CLIENTS)
def test_memory_is_bounded_on_a_topic_that_decompresses_to_gigabytes(deployment, java, client):
    """The large text is in a field that the parser ignores, which keeps the test fast."""
    story = b'{"body": "Cup final", "layout": "%b"}' % (b"goal " * 170_000)
    deployment.cluster.create_topic(deployment.input, 1)
    produce_messages(
        deployment.cluster, deployment.input, [(b"k", story)] * 1500, compression_type="zstd"
    )
    bulk = {"batch_size": 10**9, "linger_ms": 9999, "compression_type": "zstd"}
    produce_messages(deployment.cluster, deployment.input, [(b"k", story)] * 170, **bulk)
    with deployment.start(f"--client={client}") as worker:
        wait_until(lambda: worker.get_metric("newsdesk_articles_total") == 1501, timeout=200)
        status = Path(f"/proc/{worker.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) < 700 << 10
    [dead_letter] = read_messages(deployment.cluster, deployment.dead_letter_topic)
    assert b"offsets 1500 to 1669" in dict(dead_letter.headers)["newsdesk.error"]


def test_reusing_a_group_with_another_output_topic_is_rejected(deployment, java):
    deployment.send(STORY)
    deployment.drain()
    assert f"--moved-from {deployment.output}" in deployment.drain(
        "--output", make_unique_name(), status=1
    )


@pytest.mark.heavy
def test_workers_stop_within_ten_seconds_while_the_broker_hangs(java, model_file, tmp_path):
    with (
        ProxiedKafka() as kafka,
        Cluster(kafka.get_connection()) as cluster,
        ExitStack() as exit_stack,
    ):
        workers = []
        for client in CLIENTS:
            deployment = Deployment(cluster, model_file, tmp_path)
            broker_options = (f"--client={client}", f"--brokers={kafka.proxy_address}")
            workers.append(exit_stack.enter_context(deployment.start(*broker_options)))
            wait_until(workers[-1].is_ready)
        kafka.proxies[0].disconnect(12, silent=True)
        deadline = Deadline(10)
        for worker in workers:
            worker.terminate()
        assert [worker.wait(deadline.remaining_seconds) for worker in workers] == [0, 0]


def test_metrics_port_in_use_is_reported(deployment):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        assert f"cannot listen on {address}" in deployment.drain("--metrics", address, status=1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--output=articles"], "--output is also the --input"),
        (["--dead-letters=labels"], "--dead-letters is also the --output"),
        (["--input=the news"], "not a valid topic name"),
        (["--metrics=9108"], "HOST:PORT"),
        (["--from=earliest", "--output=old"], "--group of its own"),
        (["--from=earliest", "--group=old"], "needs an --output"),
        (["--from=01/02/2024", "--group=old", "--output=old"], "more than one date"),
    ],
)
def test_invalid_arguments_are_reported(newsdesk, arguments, cause):
    ports = [f"--{name}=127.0.0.1:{find_free_port()}" for name in ("brokers", "metrics")]
    assert cause in newsdesk("worker", "--model=any", *ports, *arguments, status=2).stderr
