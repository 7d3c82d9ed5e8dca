"""The learner on Kafka: first with records that a test writes, then with the real services."""

import json
import threading

import httpx
import msgspec
import pytest
from msgspec.structs import replace

from benchmarks.corpora import compute_accuracy
from benchmarks.learning.through_kafka import measure_stream, run_deployment
from newsdesk.articles.errors import NewsdeskError
from newsdesk.articles.messages import Parser, encode_article
from newsdesk.articles.stories import REPLAY_HEADER, STATE_HEADER, DecisionState, StoryState
from newsdesk.learner.service import final_topic
from newsdesk.learner.service.article_cache import ArticleCache
from newsdesk.learner.service.final_topic import FinalTopicReader, Progress
from newsdesk.learner.service.ingestion import Ingester
from newsdesk.learner.service.process import LearnerService
from newsdesk.learner.settings import LearningSettings, ServiceSettings
from newsdesk.serving.project import Project
from tests.clusters import (
    create_topic,
    find_free_port,
    make_unique_name,
    read_messages,
    send_messages,
    wait_until,
)
from tests.learner.harness import decide, generate_stories

NEW_LABEL = "culture/opera"


@pytest.fixture(scope="module")
def records(any_cluster, model, unseen):
    """The model's records of the first unseen articles, which are in a topic."""
    topic, articles = create_topic(any_cluster, 1), [replace(a, labels=()) for a in unseen[:5]]
    send_messages(any_cluster, topic, [(b"key", encode_article(article)) for article in articles])
    sources = [
        {"topic": topic, "partition": m.partition, "offset": m.offset, "timestamp": m.timestamp}
        for m in read_messages(any_cluster, topic, len(articles))
    ]
    return [r | {"source": s} for r, s in zip(model.classify(articles), sources, strict=True)]


def encode_record(record, *headers):
    return f"key-{record['id']}".encode(), json.dumps(record).encode(), headers


@pytest.fixture
def ingester(any_cluster, harness):
    with ArticleCache(any_cluster) as articles:
        yield Ingester(harness.engine, harness.database, articles, Parser(), ())


@pytest.fixture
def ingest(any_cluster, harness, ingester):
    def send_and_ingest(*messages):
        send_messages(any_cluster, topic := create_topic(any_cluster, 1), messages)
        ingester.ingest_messages(read_messages(any_cluster, topic, len(messages)))
        harness.advance()

    return send_and_ingest


def test_a_decision_that_a_rollback_renames_is_not_new_feedback(harness, ingest, records, unseen):
    def ingest_decision(label, timestamp_ms):
        state = StoryState(decisions={"": DecisionState(timestamp_ms, None)})
        ingest(encode_record(decide(records[0], label), (STATE_HEADER, msgspec.json.encode(state))))

    ingest_decision(NEW_LABEL, 1)
    ingest_decision("culture/music", 1)
    assert (harness.get_label(unseen[0]), harness.learner.state.change_count) == (
        "culture/music",
        1,
    )
    harness.store.rollback(harness.facet)
    harness.advance()
    ingest_decision(NEW_LABEL, 1)
    assert (harness.read_update(), harness.learner.state.change_count) == (b"", 0)
    harness.restart()
    assert harness.read_update() == b""


@pytest.mark.parametrize(("delay_ms", "is_learned"), [(-1, False), (1, True)])
def test_a_rollback_drops_an_earlier_decision_that_is_read_after_it(
    harness, ingest, records, unseen, delay_ms, is_learned
):
    harness.correct_article(unseen[1], "culture/music")
    rollback = harness.store.rollback(harness.facet)
    harness.advance()
    decision = DecisionState(round(rollback.time.timestamp() * 1000) + delay_ms, None)
    state = msgspec.json.encode(StoryState(decisions={"": decision}))
    ingest(encode_record(decide(records[0], NEW_LABEL), (STATE_HEADER, state)))
    assert (harness.get_label(unseen[0]) == NEW_LABEL) == is_learned


@pytest.mark.parametrize("is_same_batch", [False, True])
@pytest.mark.parametrize("fields", [None, {"status": "canceled"}, {"embargoed": "2999-01-01"}])
def test_a_deleted_or_hidden_story_teaches_nothing(harness, ingest, records, fields, is_same_batch):
    decision = encode_record(decide(records[0], NEW_LABEL))
    withdrawal = (
        encode_record(decide(records[0], NEW_LABEL) | fields) if fields else (decision[0], None)
    )
    if not is_same_batch:
        ingest(decision)
        assert harness.read_update()
    ingest(*[decision] * is_same_batch, withdrawal)
    assert (harness.read_update(), harness.engine.stories) == (b"", {})


def test_replayed_and_unreadable_records_teach_nothing(harness, ingest, ingester, records):
    ingest(encode_record(decide(records[0], NEW_LABEL), (REPLAY_HEADER, b"1")), (b"key", b"{"))
    assert harness.engine.stories == {}
    assert +ingester.skipped_counts == {"replayed": 1, "unreadable": 1}


def test_the_message_at_the_same_offset_of_a_recreated_topic_is_not_used(harness, ingest, records):
    ingest(encode_record(records[0] | {"source": records[0]["source"] | {"timestamp": 1}}))
    assert harness.engine.stories == {}


def test_a_correction_behind_a_backlog_is_learned_first_and_kept(
    any_cluster, harness, ingester, records, unseen, monkeypatch
):
    monkeypatch.setattr(final_topic, "BATCH_SIZE", 10)
    monkeypatch.setattr(final_topic, "_BACKLOG_SIZE", 20)
    backlog = [encode_record(records[1] | {"id": str(number)}) for number in range(100)]
    messages = [
        *backlog[:50],
        encode_record(records[0]),
        *backlog[50:],
        encode_record(decide(records[0], NEW_LABEL)),
    ]
    send_messages(any_cluster, topic := create_topic(any_cluster, 1), messages)
    with FinalTopicReader(any_cluster, topic, Progress()) as reader:
        ingester.ingest_messages(reader.poll(0.1))
        ingester.ingest_messages(wait_until(reader.poll_ahead), is_early=True)
        while reader.lag:
            harness.advance()
            assert harness.get_label(unseen[0]) == NEW_LABEL
            ingester.ingest_messages(reader.poll(0.1))
    assert len(harness.engine.stories) == 101


def test_the_service_waits_for_its_topic_learns_and_reports(
    any_cluster, harness, records, unseen, tmp_path
):
    project = Project(tmp_path / "newsdesk.toml", harness.store, harness.definitions, {})
    address = f"127.0.0.1:{find_free_port()}"
    settings = ServiceSettings(make_unique_name(), state=tmp_path / "service.db", metrics=address)
    service, second = (LearnerService(project, settings, any_cluster.connection) for _ in "12")
    (thread := threading.Thread(target=service.run, args=(LearningSettings(), Parser()))).start()

    def get_text(path):
        try:
            return httpx.get(f"http://{address}{path}", trust_env=False).text
        except httpx.TransportError:
            return ""

    try:
        wait_until(lambda: settings.final in get_text("/readyz"))
        with pytest.raises(NewsdeskError, match="another learner"):
            second.run(LearningSettings(), Parser())
        send_messages(any_cluster, settings.final, [encode_record(decide(records[0], NEW_LABEL))])
        wait_until(lambda: harness.get_label(unseen[0]) == NEW_LABEL)
        wait_until(
            lambda: 'feedback_total{facet="section",kind="correction"} 1' in get_text("/metrics")
        )
        wait_until(
            lambda: (
                NEW_LABEL.encode() in (harness.store.read_document("learning/section.json") or b"")
            )
        )
    finally:
        service.stop()
        thread.join()


@pytest.fixture(scope="module")
def deployment(any_cluster, definition, model, tmp_path_factory):
    directory, [archive] = tmp_path_factory.mktemp("project"), definition.archive
    with run_deployment(
        any_cluster.connection, directory, model, archive, 1, make_unique_name()
    ) as deployment:
        yield deployment


@pytest.mark.heavy
def test_a_correction_survives_a_killed_learner_and_can_be_retracted(deployment, unseen):
    [record] = deployment.label_articles([unseen[0]])
    deployment.send_corrections({unseen[0].id: "sport/tennis"})
    assert record["label"] != "sport/tennis"
    deployment.kill_learner()
    assert deployment.wait_for_label(unseen[0], "sport/tennis")["update"]
    deployment.send_corrections({unseen[0].id: None})
    deployment.wait_for_label(unseen[0], record["label"])


@pytest.mark.heavy
def test_corrections_raise_accuracy_through_kafka(deployment, model, unseen):
    stories = [replace(s, id=f"story-{n}") for n, s in enumerate(generate_stories(unseen, 2500))]
    measure_stream(deployment, stories[:2000], rate=500, kill_count=1)
    deployment.label_articles([unseen[1]])
    deployment.send_corrections({unseen[1].id: "sport/cycling"})
    deployment.wait_for_label(unseen[1], "sport/cycling")
    true_labels = [story.labels for story in stories[2000:]]
    accuracy = compute_accuracy(true_labels, deployment.label_articles(stories[2000:]))
    # The gain depends on when the learner is killed. Without learning it is exactly zero.
    assert accuracy > compute_accuracy(true_labels, model.classify(stories[2000:])) + 0.01
