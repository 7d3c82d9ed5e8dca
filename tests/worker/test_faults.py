"""Short runs of the fault injection benchmark."""

import orjson
import pytest

from benchmarks.faults.audit import TopicArchive, audit_final_topic, audit_workers
from benchmarks.faults.network import ProxiedKafka
from benchmarks.faults.run import (
    FAULTS_PER_ROUND,
    SHORT_TIMEOUT_OPTIONS,
    FaultInjector,
    FaultSettings,
)
from benchmarks.faults.worker_process import WorkerProcess
from tests.clusters import (
    CLIENTS,
    build_connection_flags,
    create_topic,
    make_unique_name,
    send_messages,
)

PUBLIC = {"title": "Cup final", "label": "sport", "decided_by": "model"}
KILLED = PUBLIC | {"title": "", "status": "canceled"}

# Runs the command, and kills the process just before it publishes its first batch.
CRASH_SCRIPT = """
import os, signal
from newsdesk.broker.publisher import Publisher
from {module} import main
def send(self, outputs):
    if not next(iter(outputs))[0].endswith(".models"):
        os.kill(os.getpid(), signal.SIGKILL)
    return True
Publisher.send = send
main()
"""


@pytest.fixture(scope="module")
def faulty_kafka(java):
    with ProxiedKafka() as kafka:
        yield kafka


@pytest.mark.heavy
@pytest.mark.parametrize("client", CLIENTS)
def test_exactly_once_has_no_loss_or_duplicates_under_each_fault(
    faulty_kafka, client, model_file, tmp_path
):
    settings = FaultSettings(client, exactly_once=True, articles=2000)
    audits = FaultInjector(settings, faulty_kafka, model_file, tmp_path).run(list(FAULTS_PER_ROUND))
    assert audits.workers.messages >= settings.articles
    assert audits.monitor.messages > settings.articles * 0.9
    assert {name: audit for name, audit in audits._asdict().items() if any(audit[1:])} == {}


@pytest.mark.parametrize("client", CLIENTS)
def test_nothing_is_lost_when_the_broker_is_killed(faulty_kafka, client, model_file, tmp_path):
    settings = FaultSettings(client, articles=2000)
    workers, monitor, final, learner = FaultInjector(
        settings, faulty_kafka, model_file, tmp_path
    ).run(["broker"])
    assert workers.messages >= settings.articles
    assert workers.lost == monitor.lost == final.wrong == final.leaks == learner.lost == 0


@pytest.mark.parametrize(
    ("module", "loses_messages"), [("newsdesk.cli.main", False), ("benchmarks.faults.mutant", True)]
)
def test_audit_detects_loss_caused_by_commit_before_publish(
    any_cluster, java, model_file, tmp_path, module, loses_messages
):
    topics = [create_topic(any_cluster, 1) for _ in range(3)]
    send_messages(
        any_cluster, topics[0], [(b"story-%d" % index, b"Cup final tonight") for index in range(20)]
    )
    arguments = [
        *build_connection_flags(any_cluster.connection),
        "--model",
        model_file,
        "--group",
        make_unique_name(),
    ]
    arguments += ["--input", topics[0], "--output", topics[1], "--dead-letters", topics[2]]
    arguments += ["--drain", *(f"--client-option={option}" for option in SHORT_TIMEOUT_OPTIONS[:2])]
    with WorkerProcess(
        arguments, tmp_path / "log", ["-c", CRASH_SCRIPT.format(module=module)]
    ) as worker:
        assert worker.wait(120) == -9, worker.log
    with WorkerProcess(arguments, tmp_path / "log") as worker:
        assert worker.wait(120) == 0, worker.log
    assert (
        audit_workers(TopicArchive(any_cluster.connection.brokers), *topics).lost > 0
    ) == loses_messages


@pytest.mark.parametrize(
    ("final_records", "expected"),
    [
        ([PUBLIC, KILLED], (0, 0)),
        ([], (1, 0)),
        ([PUBLIC], (1, 0)),
        ([KILLED, PUBLIC, KILLED], (0, 1)),
        ([KILLED | {"title": "Withdrawn"}], (1, 1)),
    ],
)
def test_audit_detects_a_lost_kill_and_a_leak(any_cluster, final_records, expected):
    topics = [create_topic(any_cluster, 1) for _ in range(3)]
    for topic, records in zip(topics, ([PUBLIC, KILLED], [], final_records), strict=True):
        send_messages(any_cluster, topic, [(b"story-1", orjson.dumps(r)) for r in records])
    assert audit_final_topic(TopicArchive(any_cluster.connection.brokers), *topics)[1:] == expected
