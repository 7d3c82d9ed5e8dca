import json
import random

import pytest

from newsdesk.articles.errors import RetriableError
from newsdesk.articles.messages import Parser
from newsdesk.articles.output.codecs import Codecs, read_label
from newsdesk.articles.records import COPIED_FIELDS
from newsdesk.articles.stories import build_revision, keeps_previous_label
from newsdesk.broker.messages import Message, Messages, compute_message_size
from newsdesk.serving import load
from newsdesk.worker.dead_letters import DeadLetter
from newsdesk.worker.processor import Processor
from newsdesk.worker.settings import WorkerSettings

STORY = b'{"id": "a1", "title": "Striker scores twice in the cup final"}'
SIZE_LIMITS = {"labels": 2000, "articles.dead": 3000}


@pytest.fixture(scope="module")
def process_messages(model_file):
    pipeline = load(model_file)

    def process_messages(*messages, codecs=None, **settings):
        processor = Processor(
            WorkerSettings(("model",), **settings), codecs or Codecs.create(), SIZE_LIMITS
        )
        batches = processor.parse_messages(
            Messages.from_rows(
                Message("articles", 2, offset, 1234, *message)
                for offset, message in enumerate(messages)
            ),
            pipeline.chunk_characters,
        )
        encoded = [
            processor.build_outputs(b, pipeline.predict(b.articles), pipeline) for b in batches
        ]
        outputs = [output for batch in encoded for output in batch.outputs]
        batches = [batch.batch for batch in encoded]
        rejects = [reject for batch in batches for reject in batch.rejects]
        return [*outputs, *processor.build_dead_letters(rejects)], batches

    return process_messages


def test_label_has_the_message_key_or_article_id_and_a_source(process_messages):
    outputs, _ = process_messages((b"wire/7", STORY, ()), (None, STORY, ()))
    assert [(topic, key) for topic, key, *_ in outputs] == [
        ("labels", b"wire/7"),
        ("labels", b"a1"),
    ]
    assert json.loads(outputs[1][2])["source"] == {
        "topic": "articles",
        "partition": 2,
        "offset": 1,
        "timestamp": 1234,
    }


@pytest.mark.parametrize("seed", range(3))
def test_label_bytes_do_not_depend_on_the_batch(process_messages, seed):
    values = [
        STORY,
        b'{"id": 7, "title": "Rates rise", "body": "<p>The <b>bank</b> said</p>", "version": 0}',
        b'{"id": "b", "title": "qqq zzz", "language": "en", "embargoed": false}',
        b'{"id": "c", "status": "canceled"}',
        b'{"id": "d"}',
        b'{"id": "e", "headline": "Cup final", "text": "The striker scored"}',
        b"Rain delays the final",
        b"{broken",
        None,
    ]

    def get_label_values(*values):
        outputs, _ = process_messages(*((b"k", value, ()) for value in values))
        return [
            value and value.partition(b',"source"')[0]
            for topic, _, value, _ in outputs
            if topic == "labels"
        ]

    batch = random.Random(seed).choices(values, [20, *[1] * 8], k=600)
    labels_by_value = {value: get_label_values(value) for value in values}
    assert sum(map(len, labels_by_value.values())) == 7
    assert get_label_values(*batch) == [
        label for value in batch for label in labels_by_value[value]
    ]


def test_label_copies_only_tracing_and_newsdesk_headers(process_messages):
    kept = [("traceparent", b"00-1"), ("X-B3-TraceId", b"2"), ("newsdesk.run", b"3")]
    dropped = [("authorization", b"secret"), ("newsdesk.label", b"of an earlier worker")]
    [(_, _, value, headers)], _ = process_messages((None, STORY, [*dropped, *kept]))
    label = ("newsdesk.label", json.loads(value)["label"].encode())
    assert headers == (*kept, label, ("newsdesk.timestamp", b"1234"))


def test_keep_header_patterns_apply_to_labels_and_tombstones(process_messages):
    headers = [("Tenant", b"north"), ("ce_id", b"1"), ("cookie", b"secret")]
    messages = (b"k", STORY, headers), (b"k", None, headers)
    outputs, _ = process_messages(*messages, keep_header=("tenant", "ce_*"))
    for *_, kept in outputs:
        assert [header for header in kept if "newsdesk" not in header[0]] == headers[:2]
    assert dict(outputs[1][3])["newsdesk.source"] == b"articles:2:1"


def test_an_article_without_a_label_has_no_label_header(process_messages):
    [(*_, headers)], _ = process_messages((None, b'{"uri": "u", "type": "picture"}', ()))
    assert "newsdesk.label" not in dict(headers)


def test_only_the_article_that_a_codec_fails_on_becomes_a_dead_letter(process_messages):
    def encode(records, *_):
        return [b"%d" % (1 // record["source"]["offset"]) for record in records]

    outputs, [batch] = process_messages(*[(b"k", STORY, ())] * 3, codecs=Codecs(Parser(), encode))
    assert [value for _, _, value, _ in outputs] == [b"1", b"0", STORY]
    assert dict(outputs[2][3])["newsdesk.error"].startswith(b"ZeroDivisionError")
    assert [message.offset for message in batch.messages] == [1, 2]


def test_retriable_codec_error_is_raised_instead_of_dead_lettered(process_messages):
    def raise_unavailable(*_):
        raise RetriableError("unavailable")

    failing_parser = Parser()
    failing_parser.parse_message = raise_unavailable
    for codecs in Codecs(failing_parser, None), Codecs(Parser(), raise_unavailable):
        with pytest.raises(RetriableError, match="unavailable"):
            process_messages((b"k", STORY, ()), (b"k", b"Rain delays the final", ()), codecs=codecs)


def test_result_header_requires_a_correlation_id_and_a_true_label(process_messages):
    predicted = json.loads(process_messages((None, STORY, ()))[0][0][2])["label"]
    correlation_headers, replay_headers = [("newsdesk.ticket", b"7")], [("newsdesk.replay", b"1")]
    cases = [
        (predicted, correlation_headers),
        ("no such class", correlation_headers),
        (None, correlation_headers),
        (predicted, replay_headers),
    ]
    outputs, _ = process_messages(
        *(
            (None, json.dumps(json.loads(STORY) | {"label": true_label}).encode(), headers)
            for true_label, headers in cases
        )
    )
    results = [dict(headers).get("newsdesk.result") for *_, headers in outputs]
    assert results == [b"correct", b"unknown_label", None, None]


def test_tombstones_and_labels_keep_input_order_across_traffic_types(process_messages):
    replay = [("newsdesk.replay", b"1")]
    values = [(STORY, ()), (None, ()), (STORY, ()), (None, replay), (STORY, replay), (None, ())]
    outputs, batches = process_messages(*((b"a1", value, headers) for value, headers in values))
    assert [value is None for _, _, value, _ in outputs] == [False, True] * 3
    assert [(batch.traffic, len(batch.articles)) for batch in batches] == [
        ("live", 2),
        ("replay", 1),
        ("live", 0),
    ]


def test_reclassified_messages_are_replay_traffic(process_messages):
    outputs, [batch] = process_messages(
        (b"a1", STORY, ()), (b"a1", None, ()), group="retag", from_time="earliest"
    )
    assert batch.traffic == "replay"
    assert all("newsdesk.replay" in dict(headers) for *_, headers in outputs)


def test_dead_letter_is_the_original_message_with_cause_and_origin_headers(process_messages):
    [(topic, key, value, headers)], _ = process_messages((b"k", b'{"title": "cut', [("own", None)]))
    assert (topic, key, value, headers[0]) == (
        "articles.dead",
        b"k",
        b'{"title": "cut',
        ("own", None),
    )
    metadata = dict(headers[1:])
    assert metadata.pop("newsdesk.error").startswith(b"invalid JSON")
    assert metadata == {
        "newsdesk.topic": b"articles",
        "newsdesk.partition": b"2",
        "newsdesk.offset": b"0",
    }


@pytest.mark.parametrize(
    "message",
    [
        (b"k", b"{" * 5000, ()),
        (b"k" * 5000, STORY, ()),
        (b"k" * 5000, None, ()),
        (b"k", STORY, [("traceparent", b"t" * 5000)]),
    ],
    ids=["value", "key", "tombstone", "header"],
)
def test_oversized_output_becomes_a_pointer_and_is_counted_once(process_messages, message):
    [label, (topic, *dead_letter)], [batch] = process_messages(message, (None, STORY, ()))
    assert (label[0], topic) == ("labels", "articles.dead")
    assert compute_message_size(*dead_letter) <= SIZE_LIMITS[topic]
    parsed = DeadLetter.from_message(Message(topic, 0, 0, 0, *dead_letter))
    assert parsed.is_pointer
    assert parsed.origin == ("articles", 2, 0)
    counts = [
        len(part) for part in (batch.articles, batch.messages, batch.tombstones, batch.rejects)
    ]
    assert counts == [1, 1, 0, 1]


def test_invalid_message_with_a_hidden_status_withdraws_its_story_and_is_kept(process_messages):
    value = b'{"id": "a1", "status": "canceled", "body": "trunc'
    (label, dead_letter), _ = process_messages((None, value, ()))
    assert label[:2] == ("labels", b"a1")
    assert json.loads(label[2])["status"] == "canceled"
    assert (dead_letter[0], dead_letter[2]) == ("articles.dead", value)


@pytest.mark.parametrize("value", [None, b'{"uri": "a1", "pubstatus": "canceled"}'])
def test_withdrawal_without_a_record_has_its_source_in_headers(process_messages, value):
    codecs = Codecs.create(output_format="ninjs")
    outputs, _ = process_messages((b"a1", STORY, ()), (b"a1", value, ()), codecs=codecs)
    message = Message("labels", 0, 0, 9999, *outputs[1][1:])
    revision = build_revision(message, value and read_label(message.value))
    assert (revision.position, revision.timestamp_ms) == (("articles", 2, 1), 1234)


def test_update_without_its_body_has_a_record_that_keeps_the_previous_label(process_messages):
    row = {"id": 7, "title": "Cup final", "body": "__debezium_unavailable_value"}
    [label], _ = process_messages((None, json.dumps({"op": "u", "after": row}).encode(), ()))
    record = json.loads(label[2])
    assert (record["title"], record["label"]) == ("Cup final", None)
    assert keeps_previous_label(record)


def test_status_of_a_rejected_api_response_withdraws_no_story(process_messages):
    value = b'{"status": "ok", "articles": [%b, %b]}' % (STORY, STORY)
    outputs, _ = process_messages((b"a1", value, ()))
    assert [topic for topic, *_ in outputs] == ["articles.dead"]


URN = "urn:newsml:example.org:20240131:"
STATUSES = {
    f"{URN}a": "canceled",
    f"{URN}b": "usable",
    f"{URN}c": "withheld",
    f"{URN}d": "canceled",
}
G2_ITEMS = "".join(
    f"""<newsItem guid="{story_id}"><itemMeta><itemClass qcode="ninat:text"/>
    <pubStatus qcode="stat:{status}"/></itemMeta></newsItem>"""
    for story_id, status in STATUSES.items()
)
NEWSML_1_ITEMS = "".join(
    f"""<NewsItem><Identification><NewsIdentifier><PublicIdentifier>{story_id}:2</PublicIdentifier>
    </NewsIdentifier></Identification><NewsManagement><Status FormalName="{status}"/>
    </NewsManagement></NewsItem>"""
    for story_id, status in STATUSES.items()
)
JSON_ITEMS = [{"id": story_id, "status": status} for story_id, status in STATUSES.items()]


@pytest.mark.parametrize(
    "text",
    [
        f"<newsMessage><itemSet>{G2_ITEMS}</itemSet></newsMessage>",
        f"<newsMessage><itemSet>{G2_ITEMS}<newsItem",
        f"<NewsML>{NEWSML_1_ITEMS}</NewsML>",
        json.dumps(JSON_ITEMS),
        json.dumps({"status": "ok", "items": JSON_ITEMS}),
    ],
    ids=["g2", "truncated", "newsml-1", "array", "listing"],
)
def test_message_with_several_stories_withdraws_each_hidden_one_by_id(process_messages, text):
    (*labels, dead_letter), _ = process_messages((b"wire/7", text.encode(), ()))
    assert [(key.decode(), json.loads(value)["status"]) for _, key, value, _ in labels] == [
        (f"{URN}a", "canceled"),
        (f"{URN}c", "withheld"),
        (f"{URN}d", "canceled"),
    ]
    assert dead_letter[:3] == ("articles.dead", b"wire/7", text.encode())


@pytest.mark.parametrize("name", COPIED_FIELDS)
def test_a_copied_field_reaches_the_label_of_its_article_only(process_messages, name):
    value = {"date": "2024-01-31", "url": "https://example.org/a", "embargoed": False}.get(
        name, "en"
    )
    story = json.dumps(json.loads(STORY) | {name: value}).encode()
    outputs, _ = process_messages((None, STORY, ()), (None, story, ()))
    assert [json.loads(output[2]).get(name) for output in outputs] == [None, value]
