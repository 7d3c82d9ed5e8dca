"""Drafts, embargoes, deletions and malformed withdrawals, in each vendor's form."""

import orjson
import pytest

from newsdesk.articles.errors import MAX_MESSAGE_CHARACTERS, ArticleError
from newsdesk.articles.messages import Parser, encode_article, to_article
from newsdesk.articles.records import BODY_OMITTED, Deletion
from newsdesk.articles.settings import ParserSettings
from newsdesk.articles.stories import get_hidden_reason
from newsdesk.broker.messages import Message

TEXT = {"title": "Harbour closes", "body": "The storm sank two ferries."}
PAST, FUTURE = "2020-03-01T00:00:00Z", "2999-03-01T00:00:00Z"
ANS = {"_id": "s", "type": "story", "version": "0.10.9", "headlines": {"basic": "Harbour closes"}}
STRAPI_5 = TEXT | {"id": 8, "documentId": "s", "publishedAt": PAST}
POST = {"id": "s", "status": "publish", "title": {"rendered": "Harbour closes"}}
NITF = '<nitf><head><docdata {}><doc-id id-string="{}"/></docdata><title>Harbour</title></head>'
DELETION = "deletion"


def parse_message(message, key=None, **settings):
    value = message.encode() if isinstance(message, str) else orjson.dumps(message)
    return Parser(ParserSettings(**settings)).parse(value, key)


def get_state(article):
    return article.id, DELETION if isinstance(article, Deletion) else get_hidden_reason(article)


def build_arc_embargo(**embargo):
    return ANS | {"content_restrictions": {"embargo": embargo}}


def build_contentful_entry(**system):
    return {"sys": {"id": "s", "type": "Entry"} | system, "fields": {"title": {"en": "Harbour"}}}


def build_cloud_event(operation, **data):
    return {"id": "lsn:1", "specversion": "1.0", "iodebeziumop": operation, "data": data}


def build_change_event(**row):
    return {"op": "c", "before": None, "after": {"id": "s"} | TEXT | row}


ROW = TEXT | {"id": "s", "status": "published"}
VENDOR_CASES = [
    (build_arc_embargo(active=True, end_time=FUTURE), "s", "embargoed"),
    (build_arc_embargo(active=True), "s", "embargoed"),
    (build_arc_embargo(active=True, end_time=PAST), "s", None),
    (build_arc_embargo(active=False, end_time=FUTURE), "s", None),
    ({"operation": "insert-story", "id": "s", "published": True, "body": ANS}, "s", None),
    ({"operation": "insert-story", "published": False, "body": ANS}, "drafts.s", "draft"),
    ({"operation": "delete-story", "id": "s", "published": True}, "s", DELETION),
    ({"type": "story_operation", "operation": "delete", "story_id": "s"}, "s", DELETION),
    (
        {"type": "story_operation", "operation": "unpublish_edition", "story_id": "s"},
        "s",
        "unpublished",
    ),
    (build_contentful_entry(revision=2), "s", None),
    (build_contentful_entry(revision=0), "s", "draft"),
    (build_contentful_entry(version=3), "s", "draft"),
    (build_contentful_entry(version=4, publishedVersion=3), "s", None),
    (build_contentful_entry(version=5, publishedVersion=3), "drafts.s", "draft"),
    (build_contentful_entry(version=5, archivedVersion=4), "s", "archived"),
    ({"sys": {"id": "s", "type": "DeletedEntry"}}, "s", DELETION),
    (build_cloud_event("u", before=ROW, after=ROW | {"status": "killed"}), "s", "killed"),
    (build_cloud_event("u", before=ROW | {"status": "draft"}, after=ROW), "s", None),
    (build_cloud_event("c", schema={}, payload={"after": ROW}), "s", None),
    (build_cloud_event("d", before=ROW, after=None), "s", DELETION),
    ({"id": "e", "specversion": "1.0", "data": {"id": "s", "status": "killed"}}, "s", "killed"),
    ({"post": {"current": ROW, "previous": {"status": "draft"}}}, "s", None),
    ({"post": {"current": {}, "previous": ROW}}, "s", DELETION),
    (TEXT | {"_id": "s", "_type": "post"}, "s", None),
    (TEXT | {"_id": "drafts.s", "_type": "post"}, "drafts.s", "draft"),
    ({"result": TEXT | {"_id": "versions.r1.s"}}, "versions.r1.s", "draft"),
    (TEXT | {"_id": "s", "operation": "delete"}, "s", DELETION),
    ({"transition": "disappear", "documentId": "s"}, "s", DELETION),
    ({"data": {"id": 8, "attributes": TEXT | {"publishedAt": None}}}, "8", "draft"),
    ({"data": {"id": 8, "attributes": TEXT | {"publishedAt": PAST}}}, "8", None),
    ({"event": "entry.update", "entry": TEXT | {"id": 8, "publishedAt": None}}, "8", "draft"),
    ({"event": "entry.delete", "entry": {"id": 8}}, "8", DELETION),
    ({"data": STRAPI_5}, "s", None),
    ({"data": STRAPI_5 | {"locale": "fr"}}, "s:fr", None),
    ({"data": STRAPI_5 | {"publishedAt": None}}, "drafts.s", "draft"),
    ({"event": "entry.unpublish", "entry": STRAPI_5 | {"publishedAt": None}}, "s", "unpublished"),
    ({"event": "entry.delete", "entry": STRAPI_5 | {"publishedAt": None}}, "s", DELETION),
    (TEXT | {"id": "s", "publishedAt": None}, "s", None),
    (POST | {"password": "", "content": {"rendered": "Text", "protected": False}}, "s", None),
    (POST | {"password": "secret"}, "s", "protected"),
    (POST | {"content": {"rendered": "", "protected": True}}, "s", "protected"),
    (
        "<item><guid>s</guid><title>T</title><post_password>secret</post_password></item>",
        "s",
        "protected",
    ),
    ({"deleted": True, "previous": POST}, "s", DELETION),
    (
        NITF.format('management-doc-idref="s" management-idref-status="canceled"', "k") + "</nitf>",
        "s",
        "canceled",
    ),
    (
        NITF.format('management-doc-idref="k" management-idref-status="usable"', "s") + "</nitf>",
        "s",
        None,
    ),
]


@pytest.mark.parametrize(("message", "story_id", "state"), VENDOR_CASES)
def test_vendor_message_has_the_expected_id_and_state(message, story_id, state):
    assert get_state(parse_message(message)) == (story_id, state)


def test_inferred_decoder_never_changes_the_state_of_a_later_message():
    values = [orjson.dumps(case[0]) for case in VENDOR_CASES if isinstance(case[0], dict)]
    expected = [Parser().parse(value) for value in values]
    for first_value in values:
        parser = Parser()
        parser.parse(first_value), parser.parse(first_value)
        decoders = parser._decoders
        for value, article in zip(values, expected, strict=True):
            parser._decoders, parser._slow_path_count = decoders, 0
            assert parser.parse(value) == article


def test_arc_schema_version_is_not_a_story_version():
    assert parse_message(ANS).version is None


def test_field_option_selects_the_id_of_a_deleted_row():
    event = {"op": "d", "before": {"id": 1, "slug": "s"}}
    assert parse_message(event, field=("id=slug",)) == Deletion("s")


KILL = {"id": "s", "status": "canceled", "version": 4}


@pytest.mark.parametrize(
    "message",
    [
        KILL | {"title": "T", "ednote": "word " * 60},
        KILL | {"language": {"code": "en"}},
        KILL | {"title": ["T"], "labels": [{}]},
        KILL | {"body": "word " * 400_001},
        {"story": KILL},
        {"op": "u", "after": KILL | {"date": []}},
        {"uri": "s", "pubstatus": "canceled", "version": 4, "bodies": "text"},
        f'<newsItem guid="s" version="4" xml:lang="{"x" * 3000}">'
        '<itemMeta><pubStatus qcode="stat:canceled"/></itemMeta></newsItem>',
    ],
    ids=lambda message: str(message)[:70],
)
def test_malformed_kill_withdraws_its_story(message):
    article = parse_message(message)
    assert (*get_state(article), str(article.version)) == ("s", "canceled", "4")


def test_malformed_kill_from_python_withdraws_its_story():
    assert get_state(to_article(KILL | {"language": ["en"]})) == ("s", "canceled")


def test_malformed_kill_without_an_id_is_rejected():
    with pytest.raises(ArticleError, match="`language` is invalid"):
        parse_message({"status": "canceled", "language": []})


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (b'{"id": "s", "status": "draft", "body": 5}', ("s", "draft")),
        (b'{"id": "s", "killed": true, "body": "cut', ("s", "killed")),
        (b'{"id": "s", "note": "caf\xe9\n", "state": "scheduled",}', ("s", "scheduled")),
        (b'{"author": {"id": 1}, "tags": [{"id": 2}], "id": 3, "draft": true, ', ("3", "draft")),
        (b'{"status": "killed", "id": 12', ("", "killed")),
        (b'{"id": "s", "status": "publi', ("s", None)),
        (NITF.format('management-status="canceled"', "s").encode(), ("s", "canceled")),
        (
            b'<newsItem guid="s"><contentMeta><headline>caf\xe9</headline></contentMeta>'
            b'<itemMeta><pubStatus qcode="stat:canceled"/></itemMeta></newsItem>',
            ("s", "canceled"),
        ),
        (b"\x00\x01\x02", ("", None)),
        (b"<?xml version='1.0'?>", ("", None)),
    ],
)
def test_metadata_is_read_from_a_rejected_message(value, expected):
    with pytest.raises(ArticleError):
        Parser().parse(value)
    [notice] = Parser().parse_metadata(Message("articles", 0, 0, 0, None, value, ()))
    assert get_state(notice) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (1_700_000_000_000, "2023-11-14T22:13:20+00:00"),
        (1_700_000_000_000_000, "2023-11-14T22:13:20+00:00"),
        (1_700_000_000_000_000_000, "2023-11-14T22:13:20+00:00"),
        (19_000, "2022-01-08"),
    ],
)
def test_debezium_dates_are_converted_and_their_embargoes_end(value, expected):
    article = parse_message(build_change_event(published_at=value, embargo_until=value))
    assert (article.date, article.embargoed) == (expected, expected)
    assert get_hidden_reason(article) is None


def test_mongodb_extended_json_gives_the_id_and_date():
    row = TEXT | {"_id": {"$numberLong": "77"}, "date": {"$date": {"$numberLong": "1700000000000"}}}
    article = parse_message({"op": "c", "after": orjson.dumps(row).decode()})
    assert (article.id, article.date) == ("77", "2023-11-14T22:13:20+00:00")


def test_json_column_gives_the_text_of_its_blocks():
    body = '[{"type": "paragraph", "children": [{"type": "text", "text": "Storm"}]}]'
    assert parse_message(build_change_event(body=body)).body == "Storm"
    assert parse_message({"id": "s", "body": body}).body == "Storm"


def test_text_that_resembles_json_survives_encoding():
    article = parse_message({"body": '{"text": "Storm"}', "plain": True})
    assert Parser().parse(encode_article(article)).body == '{"text": "Storm"}'


def test_update_without_its_unchanged_body_is_not_classified_by_its_title():
    article = parse_message(build_change_event(body="__debezium_unavailable_value"))
    assert (article.title, article.no_text) == (TEXT["title"], BODY_OMITTED)


def test_nan_is_read_as_a_missing_value():
    article = parse_message('{"id": "s", "title": NaN, "body": "NaN bread", "score": -Infinity}')
    assert (article.title, article.body) == ("", "NaN bread")


def test_error_message_is_bounded_and_keeps_both_ends():
    message = str(ArticleError(f"cause {'x' * 300_000} remedy"))
    assert len(message) <= MAX_MESSAGE_CHARACTERS
    assert (message[:5], message[-6:]) == ("cause", "remedy")


def test_shared_publication_cases(shared):
    directory = shared / "cases/publication"
    expected = {
        "ans_embargo.json": ("A1", "embargoed"),
        "sanity_draft.json": ("drafts.abc", "draft"),
        "strapi5_draft.json": ("drafts.hgv1:en", "draft"),
        "strapi5_pub.json": ("hgv1:en", None),
        "strapi_delete.json": ("3", DELETION),
        "contentful_draft.json": ("e1", "draft"),
        "contentful_deleted.json": ("e1", DELETION),
        "wp_pw.json": ("1", "protected"),
        "wp_deleted.json": ("1", DELETION),
        "ghost_hook_del.json": ("g1", DELETION),
        "nitf_idref.xml": ("A1", "canceled"),
        "cloudevents_u.json": ("1", "killed"),
        "dbz_micro.json": ("1", None),
        "dbz_days.json": ("1", None),
        "dbz_jsonb.json": ("1", None),
        "mongo_long.json": ("1004", None),
        "kill_with_note.json": ("k1", "canceled"),
        "kill_with_wrong_type.json": ("k2", "canceled"),
    }
    states = {name: get_state(parse_message((directory / name).read_text())) for name in expected}
    assert states == expected
