import orjson
import pytest

from newsdesk.articles.messages import Parser
from newsdesk.articles.output.codecs import encode_ninjs
from newsdesk.monitor.store.review import activity
from newsdesk.monitor.store.sql import get_time_ms
from tests.monitor.harness import make_label_record


@pytest.mark.parametrize(
    ("topic", "value"),
    [
        ("labels", b"\xff not JSON"),
        ("labels", {"id": "a"}),
        ("labels", make_label_record("a", confidence="high")),
        ("labels", make_label_record("a", version=orjson.Fragment(b"9" * 30))),
        (
            "labels",
            make_label_record("a", source={"topic": "articles", "partition": 0, "offset": "x"}),
        ),
        ("corrections", b"[]"),
        ("corrections", {"id": "a"}),
        ("corrections", {"id": "a", "label": " "}),
        ("corrections", {"id": "a", "label": "/"}),
        ("corrections", {"id": "a", "label": None}),
        ("corrections", {"label": "sport"}),
        ("corrections", {"id": ["a"], "label": "sport"}),
        ("corrections", {"id": "a", "label": "x" * 3000}),
    ],
    ids=range(13),
)
def test_unreadable_message_is_counted_logged_and_skipped(store, caplog, topic, value):
    store.ingest(
        store.make_label("b"), store.make_message(topic, value), store.make_correction("b", "sport")
    )
    assert store.ingesters[topic].outcomes["unreadable"] == 1
    assert f"topic {topic}, partition 0, offset 2" in caplog.text
    assert len(store.get_overview()["unusable"]) == (topic == "corrections")
    assert store.get_accuracy() == (1, 1)


def test_ninjs_labels_are_scored_and_a_kill_without_text_hides_the_story(store):
    def ingest_item(**item):
        message = orjson.dumps({"uri": "urn:a", "type": "text"} | item)
        label = encode_ninjs(make_label_record("urn:a"), Parser().parse(message), message, {})
        store.ingest(store.make_message("labels", label, key="urn:a"))

    ingest_item(headline="Cup final", body_text="The match went to penalties.")
    assert store.refill_queue("audit") == ["urn:a"]
    ingest_item(pubstatus="canceled")
    assert (store.refill_queue("audit"), store.list_visible_stories()) == ([], [])
    store.add_correction("urn:a", "sport")
    assert store.get_accuracy() == (1, 1)
    assert [model["model"] for model in store.get_overview()["models"]] == ["old"]


def test_throughput_and_latency_use_label_timestamps_and_survive_a_restart(store, monkeypatch):
    now_ms = get_time_ms()
    monkeypatch.setattr(activity, "get_time_ms", lambda: now_ms)
    timestamp_ms = now_ms - activity.STEP_MS
    # One label per batch has a latency: 980 labels took 20 ms, and 20 labels took 900 ms.
    for batch_size, latency in [(980, 20), (10, 900), (10, 900)]:
        messages = [store.make_label("a", timestamp_ms=timestamp_ms) for _ in range(batch_size)]
        messages[0].headers = [("newsdesk.timestamp", b"%d" % (timestamp_ms - latency))]
        store.ingest(*messages)
    store.add_label("archived", timestamp_ms=timestamp_ms, replay=True)
    store.restart()
    assert store.get_overview()["rates"] == [0] * 59 + [200, 0]
    assert store.get_overview()["latency"] == {"median": 20, "p99": 900}
