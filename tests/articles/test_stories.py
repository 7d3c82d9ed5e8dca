"""Which revision of a story is current, and what a hidden story's record keeps."""

import pytest

from newsdesk.articles.records import Article, Deletion
from newsdesk.articles.stories import (
    REPLAY_HEADER,
    RETRY_HEADER,
    SOURCE_HEADER,
    TIMESTAMP_HEADER,
    MessagePosition,
    StoryRevision,
    build_revision,
    redact_record,
)
from newsdesk.broker.messages import Message

FACET = {"label": "sport", "confidence": 0.9, "model": "m", "alternatives": []}
RECORD = FACET | {"id": "a", "title": "Secret"}


def make_revision(partition, offset, timestamp_ms, **fields):
    position = MessagePosition("articles", partition, offset)
    return StoryRevision(position, timestamp_ms=timestamp_ms, **fields)


@pytest.mark.parametrize(
    ("winner", "loser"),
    [
        (make_revision(5, 0, 2), make_revision(1, 9, 1)),
        (make_revision(5, 0, 2), make_revision(1, 9, 1, hidden=True)),
        (make_revision(5, 0, 1, hidden=True), make_revision(1, 9, 1)),
        (make_revision(5, 0, 1, deleted=True), make_revision(1, 9, 1)),
        (make_revision(1, 9, 1), make_revision(1, 8, 2, hidden=True)),
        (make_revision(5, 0, 1, version=3), make_revision(1, 9, 2, version=2)),
        (make_revision(1, 9, 2, hidden=True), make_revision(1, 9, 1, hidden=True)),
    ],
)
def test_current_revision_does_not_depend_on_arrival_order(winner, loser):
    assert winner.supersedes(loser)
    assert not loser.supersedes(winner)


def test_arrival_order_decides_without_a_timestamp():
    assert make_revision(5, 0, 1).supersedes(make_revision(1, 9, None))
    assert make_revision(1, 9, None).supersedes(make_revision(5, 0, 1))


@pytest.mark.parametrize(
    "headers", [[], [(REPLAY_HEADER, b"1")], [(RETRY_HEADER, b"articles:0:3")]]
)
def test_article_and_its_label_have_the_same_revision(headers):
    article_message = Message("articles", 2, 7, 1000, b"a", b"", headers)
    label_message = Message("labels", 0, 1, 5000, b"a", b"", headers)
    source = {"topic": "articles", "partition": 2, "offset": 7, "timestamp": 1000}
    fields = {"version": 2, "status": "canceled"}
    assert build_revision(article_message, Article("a", **fields)) == build_revision(
        label_message, RECORD | fields | {"source": source}
    )
    label_message.headers = [
        *headers,
        (SOURCE_HEADER, b"articles:2:7"),
        (TIMESTAMP_HEADER, b"1000"),
    ]
    assert build_revision(article_message, Deletion("a")) == build_revision(label_message, None)


def test_public_record_is_not_redacted():
    record = RECORD | {"status": "online"}
    assert redact_record(record, ["online"]) is record


def test_hidden_record_keeps_its_section_and_no_text_in_any_facet():
    rule = {"id": "r", "when": "Secret", "action": "always", "label": "sport"}
    quotations = {"evidence": [{"word": "Secret", "weight": 1.0}], "rules": [rule]}
    tags = FACET | {
        "label": "Secret Person",
        "name": "Secret Person",
        "labels": ["Secret Person", "football"],
        "confidences": [0.9, 0.6],
        "ancestors": ["Secret Club"],
        "alternatives": [{"label": "Secret Rival", "confidence": 0.1}],
        "entities": [{"label": "Secret Person", "name": "Secret Person", "text": "Secret"}],
    }
    record = RECORD | quotations | {"embargoed": True, "url": "https://example.org/Secret"}
    redacted = redact_record(record | {"facets": {"tags": tags | quotations}})
    remaining_tags = {"label": "football", "confidence": 0.6}
    remaining_tags |= {"labels": ["football"], "confidences": [0.6]}
    assert redacted == RECORD | {
        "title": "",
        "embargoed": True,
        "facets": {"tags": FACET | remaining_tags},
    }


@pytest.mark.parametrize(
    "decision", [{"decided_by": "editor"}, {"decided_by": "rule", "rules": [{"label": "Secret"}]}]
)
def test_name_that_a_rule_or_an_editor_added_is_redacted(decision):
    fields = {"status": "draft", "label": "Secret", "labels": ["Secret"], "entities": []}
    redacted = redact_record(RECORD | fields | decision)
    assert (redacted["label"], redacted["labels"]) == (None, [])
