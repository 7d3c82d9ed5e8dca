import hashlib
from collections import Counter
from datetime import date

import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from newsdesk.articles.errors import ArticleError, SizeLimitError
from newsdesk.articles.limits import MAX_RECORD_BYTES, MAX_RECORD_ELEMENTS
from newsdesk.articles.messages import Parser, encode_article, to_article
from newsdesk.articles.output.codecs import encode_ninjs, read_label
from newsdesk.articles.records import Article, Deletion, split_levels
from newsdesk.articles.settings import ParserSettings
from newsdesk.articles.stories import get_hidden_reason

STORY = {"id": "a1", "title": "Vasco vence", "body": "O clássico acabou.", "label": "sport"}
ARTICLE = Article("a1", "Vasco vence", "O clássico acabou.", labels=("sport",))
PROSE = "word " * 40


def parse_message(value, key=None, **settings):
    value = value if isinstance(value, bytes) else orjson.dumps(value)
    return Parser(ParserSettings(**settings)).parse(value, key)


@pytest.mark.parametrize(
    "message",
    [
        STORY,
        STORY | {"author": "Ana", "links": {"self": "/a1"}, "published": True, "url": {}},
        STORY | {"title": {"pt": STORY["title"]}, "body": {"pt": STORY["body"]}},
        {"ID": "a1", "Headline": "Vasco vence", "TEXT": STORY["body"], "Category": " sport "},
        {"_id": {"$oid": "a1"}, "title": {"rendered": "Vasco vence"}}
        | {"content": [STORY["body"]], "section": [{"name": "sport"}]},
        {"id": "a1", "Título": "Vasco vence", "Conteúdo": STORY["body"], "Editoria": "sport"},
        STORY | {"body": "<p>O <b>clá</b>ssico acabou.</p><script>track()</script>"},
        STORY | {"title": "<i>Vasco</i> vence", "body": "O cl&aacute;ssico acabou."},
        {"schema": {"type": "struct"}, "payload": STORY},
        {"schema": {"type": "string"}, "payload": orjson.dumps(STORY).decode()},
        {"before": STORY | {"title": "Old"}, "after": STORY, "source": {"name": "db"}, "op": "u"},
        {"after": orjson.dumps(STORY).decode(), "op": "c"},
        {"status": "ok", "data": {"item": STORY}, "newsdesk": {"title": "T"}},
        b"\0\0\0\0\x07" + orjson.dumps(STORY),
        b"\xef\xbb\xbf\n" + orjson.dumps(STORY),
    ],
)
def test_equivalent_messages_parse_to_the_same_article(message):
    assert parse_message(message) == ARTICLE


def test_id_falls_back_to_message_key_then_text_hash():
    assert parse_message({"id": 7, "body": "b"}, b"k").id == "7"
    assert parse_message({"body": "b"}, b"k").id == parse_message(b"plain text", b"k").id == "k"
    assert parse_message({"body": "b"}, b"\xff\x00").id == "\\xff\x00"
    assert parse_message({"title": "t", "body": "b"}).id == hashlib.sha256(b"t\nb").hexdigest()[:16]


def test_optional_fields_are_kept():
    extra_fields = {"language": "pt", "version": 3, "status": "usable", "embargoed": True}
    article = parse_message(STORY | extra_fields | {"date": "31 Jan 2024"})
    assert article == replace(ARTICLE, date="2024-01-31", **extra_fields)


def test_labels_are_split_trimmed_nfc_normalised_and_non_empty():
    labels = [" a | b", "", "a", "sau\u0301de", 7, "7.0"]
    assert parse_message({"body": "b", "labels": labels}, label_separator="|").labels == (
        "a",
        "b",
        "saúde",
        "7",
    )
    assert parse_message({"body": "b", "label": " ", "section": "home"}).labels == ()


@pytest.mark.parametrize(
    ("label", "labels"),
    [
        ([0, 1, 1], ("1", "2")),
        ([False, True, False], ("1",)),
        ("[0. 1. 0.]", ("1",)),
        ([1, 7], ("1", "7")),
        ("['a, b', \"c's\"]", ("a, b", "c's")),
        ("['a' 'b']", ("a", "b")),
        ('["sa\\u00fade"]', ("saúde",)),
        ("[a, b]", ("a", "b")),
        ("[]", ()),
    ],
)
def test_one_hot_and_stringified_lists_parse_to_labels(label, labels):
    assert parse_message({"body": "b", "label": label}).labels == labels


def test_uri_is_a_single_label_level():
    assert split_levels("http://a.org/1/http://a.org/1/2") == ["http://a.org/1", "http://a.org/1/2"]
    assert split_levels(" a / b//c") == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("extra_fields", "expected_reason"),
    [
        ({"draft": True}, "draft"),
        ({"status": "published", "isDraft": "yes"}, "draft"),
        ({"status": "draft", "pubstatus": "usable"}, "draft"),
        ({"status": "ok", "pubstatus": "withheld"}, "withheld"),
        ({"revision": {"published": False}}, "unpublished"),
        ({"visibility": "private"}, "private"),
        ({"is_embargoed": 1, "embargo": False}, "embargoed"),
        ({"embargoed": False, "embargoDate": "2099-01-01"}, "embargoed"),
        ({"status": "embargoed", "embargo_until": "2020-01-01"}, None),
        ({"draft": False, "state": "Texas", "published": True, "meta": {"status": 200}}, None),
    ],
)
def test_any_non_public_field_hides_the_story(extra_fields, expected_reason):
    for story in (
        STORY | extra_fields,
        {"uri": "u", "headline": "T"} | extra_fields,
        {"data": STORY} | extra_fields,
    ):
        assert get_hidden_reason(parse_message(story)) == expected_reason


def test_only_http_urls_are_kept():
    assert parse_message(STORY | {"permalink": "https://a.org/1"}).url == "https://a.org/1"
    assert parse_message(STORY | {"url": "javascript:alert(1)"}).url is None


@pytest.mark.parametrize(
    ("event", "story_id"),
    [
        ({"before": {"id": 7}, "after": None, "op": "d"}, "7"),
        ({"schema": {}, "payload": {"before": None, "after": None, "op": "d"}}, None),
        (STORY | {"__deleted": "true"}, "a1"),
        ({"schema": None, "payload": None}, None),
    ],
)
def test_delete_event_deletes_the_story(event, story_id, read):
    assert parse_message(event) == Deletion(story_id or "")
    notices, errors = read(orjson.dumps(event))
    assert ([a.id for a in notices if a.id], errors) == ([story_id] * bool(story_id), [])


def test_debezium_placeholder_is_not_used_as_body():
    row = {"title": "T", "body": "__debezium_unavailable_value"}
    assert parse_message({"after": row, "op": "u"}).body == parse_message(row).body == ""


def test_field_option_maps_paths_and_other_fields_use_aliases():
    story = {"Text": ["One.", "Two."], "tags": [{"code": "a"}, {"code": "b"}]}
    message = {"schema": None, "payload": {"headline": "T", "story": story, "ids": ["x", "y"]}}
    fields = ("body=payload.story.text", "labels=story.tags.code", "id=ids.1")
    assert parse_message(message, field=fields) == Article(
        "y", "T", "One.\nTwo.", labels=("a", "b")
    )


def test_text_in_an_unmapped_field_is_rejected():
    message = {"title": "T", "doc": {"matter": PROSE}}
    for fields in [(), ("body=doc.mater",)]:
        with pytest.raises(ArticleError, match=r"'doc\.matter' holds text.*--field body="):
            parse_message(message, field=fields)
    assert parse_message(message, field=("body=",)).title == "T"


@pytest.mark.parametrize(
    "settings", [{"field": ("bdy=x",)}, {"field": ("body",)}, {"encoding": "x"}]
)
def test_invalid_settings_are_rejected(settings):
    with pytest.raises(ValueError, match=r"--field|--encoding"):
        ParserSettings(**settings)


@pytest.mark.parametrize(
    "text",
    [
        "<nitf><body><p>Ação é já</p></body></nitf>",
        '<?xml version="1.0" encoding="gb2312"?><nitf><body><p>Ação é já</p></body></nitf>',
        '<html><meta charset="utf-8"><p>Ação é já</p></html>',
    ],
)
def test_markup_that_is_invalid_in_its_encoding_requires_the_encoding_option(text):
    assert parse_message(text.encode("cp1252"), encoding="cp1252").body == "Ação é já"
    with pytest.raises(ArticleError, match="--encoding"):
        parse_message(text.encode("cp1252"))


def test_non_utf8_message_requires_the_encoding_option():
    message = orjson.dumps(STORY).decode().encode("cp1252")
    assert parse_message(message, encoding="cp1252") == ARTICLE
    with pytest.raises(ArticleError, match=r"not UTF-8.*--encoding"):
        parse_message(message)


@pytest.mark.parametrize(
    "text",
    [
        "[UPDATE] Markets fall",
        '"Not now," she said.',
        "<IBM> said that <B> and <HR> rose, and a<b.",
        "In <1993Apr5.1@host.edu> ann@host (Ann) writes: #include <stdio.h> <g>",
        "See example.org/?a=1&copy=2 from AT&T",
        "2024 was a long year",
    ],
)
def test_plain_text_is_preserved_verbatim(text):
    assert parse_message(text.encode()).body == parse_message({"body": text}).body == text


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (b"", "neither a title nor a body"),
        ({"id": "a", "title": " ", "body": "\n"}, "neither a title nor a body"),
        (b'{"title": "cut off', "invalid JSON"),
        (b'"title": "no start"}', "invalid JSON"),
        (b"[1, 2", "invalid JSON"),
        (b'{"body": "\\ud800"}', "invalid JSON"),
        (b'{"body": "a\x00b"}', "invalid JSON"),
        (b'{"body": ' + b"[" * 100_000, "invalid JSON"),
        (b"caf\xe9 au lait", "not UTF-8"),
        (b"null", "found null"),
        (b"42", "found a number"),
        ([STORY], "found a list"),
        ({"articles": [STORY, STORY]}, "a list of articles: send one"),
        ({"body": 5}, "`body` is invalid"),
        ({"title": ["a"]}, "`title` is invalid"),
        ({"body": "b", "label": {"a": 1}}, r"`labels\[0\]` is invalid"),
        ({"body": "b", "id": "x" * 2001}, "`id` is invalid.*2000"),
        (b'{"body": "b", "id": ' + b"9" * 5000 + b"}", "invalid JSON"),
        ({"uri": "u", "bodies": "text"}, "`bodies` is invalid"),
        ({"schema": None, "payload": 7}, "Kafka Connect"),
        (b"\0\0\0\0\x07\x04a1\x0aVasco", r"Avro or Protobuf.*schema 7"),
        (b"\n\x02a1\x12\x05Vasco", "Avro or Protobuf"),
        (b"Obj\x01\x04", "Avro"),
        ("text".encode("utf-16-le"), "UTF-16"),
        (b"<newsItem><headline>cut off", "invalid XML"),
        (b"<story><text>a</story>", "invalid XML"),
        (b"<?xml version='1.0'?><invoice/>", r"its keys \(invoice\)"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_message_is_rejected_with_its_cause(message, cause):
    with pytest.raises(ArticleError, match=cause):
        parse_message(message)


@pytest.mark.parametrize(
    ("start", "part", "count"),
    [
        (b"", b"a", MAX_RECORD_BYTES + 1),
        (b'{"body": "b", "x": [', b"[],", MAX_RECORD_ELEMENTS),
        (b"<nitf>", b"<p/>", MAX_RECORD_ELEMENTS),
        (b"<html>", b"<td>a", MAX_RECORD_ELEMENTS),
        (b"<html>", b"<p a b c d e f g h i>".center(100), 90_000),
        (b"", b"word ", 400_001),
        (b"<p>", b"&lt;", MAX_RECORD_ELEMENTS + 1),
    ],
)
def test_oversized_message_is_rejected_before_parsing(start, part, count):
    with pytest.raises(SizeLimitError, match=r"the record (is larger|has more) than"):
        parse_message(start + part * count)


def test_commas_in_strings_do_not_count_toward_the_element_limit():
    assert (
        len(parse_message({"body": "a," * MAX_RECORD_ELEMENTS * 2}).body) == MAX_RECORD_ELEMENTS * 4
    )


def test_nul_characters_and_very_long_words_are_accepted():
    assert parse_message({"body": "a\0b"}).body == "a\0b"
    assert parse_message({"body": "<p>a\0b &#xD800;</p>"}).body == "a b \ufffd"
    assert len(parse_message({"body": "x" * 900_000}).body) == 900_000


def test_overlong_title_overflows_into_the_body():
    article = parse_message({"title": "word " * 1000, "body": "end"})
    assert len(article.title) <= 2000
    assert f"{article.title} {article.body}".split() == ["word"] * 1000 + ["end"]


def test_text_containing_html_round_trips_through_encoding():
    article = parse_message(
        {"body": "<p>Write &lt;b&gt;x&lt;/b&gt; or &amp;amp;. <a href='/a'>A</a></p>"}
    )
    assert article.body == "Write <b>x</b> or &amp;. A"
    assert (
        parse_message(encode_article(article))
        == parse_message(encode_article(article), field=("id=id",))
        == article
    )


def test_to_article_accepts_text_html_and_mappings():
    assert to_article(STORY) == to_article(ARTICLE) == ARTICLE
    assert to_article("<h1>T</h1><p>b</p>").title == "T"
    row = {"id": 3.0, "title": float("nan"), "text": "b", "date": date(2024, 1, 31), 0: "index"}
    assert to_article(row) == Article("3", "", "b", date="2024-01-31")
    texts = np.array(["a", "b"])
    assert [to_article(text).body for text in texts] == ["a", "b"]
    row = {"id": np.int64(3), "body": texts[0], "labels": texts}
    assert to_article(row) == Article("3", "", "a", labels=("a", "b"))


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("a\ud800", "not valid Unicode"),
        ({"id": "a", "body": "\ud800"}, "not valid Unicode"),
        ("<p>\ud800</p>", "not valid Unicode"),
        (b"bytes", "a dict or a str, not bytes"),
        (None, "a dict or a str, not NoneType"),
    ],
    ids=["text", "mapping", "html", "bytes", "none"],
)
def test_to_article_rejects_surrogates_and_unsupported_types(value, cause):
    with pytest.raises(ArticleError, match=cause):
        to_article(value)


KEYS = (
    "id title body text label labels links date version status embargoed plain no_text uri type "
    "bodies headlines body_html value role subjects subject code scheme standard altids payload "
    "items rss channel item category"
)
FRAGMENTS = (
    '<p>|</p>|<h1>|</h1>|<html>|<title>|<!--|-->|<a href="x">|&amp;|&#0;|&#xd800;|\0| |word|é|1|'
    "/|-|:|2024|Jan|+9999|<nitf>|</nitf>|<newsItem>|</newsItem>|"
    "<rss><item>|</item></rss>|{|[|medtop"
)
texts = st.lists(st.sampled_from(FRAGMENTS.split("|")), max_size=8).map("".join)
objects = st.recursive(
    texts | st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats(),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner)
    ),
    max_leaves=8,
)
records = st.dictionaries(st.sampled_from(KEYS.split()), texts | objects, max_size=4)
stories = records.map(lambda record: {"title": "T"} | record)


def assert_round_trips(article, message):
    """Assert that `article` survives re-encoding, and its label record survives ninjs output."""
    assert parse_message(encode_article(article)) == article
    record = {"id": article.id, "title": article.title, "label": "a", "confidence": 0.5}
    record |= {"alternatives": [], "model": "m"}
    if article.version:
        record["version"] = article.version
    output = encode_ninjs(record, article, message, {})
    if output == message:  # Only ninjs items without text pass through unlabelled.
        assert article.no_text
    else:
        assert read_label(output) == record


words = st.text("abcxyzçé", min_size=1, max_size=8)
sentences = st.lists(words, min_size=1, max_size=8).map(" ".join)


@settings(max_examples=200)
@given(st.data(), words, sentences, sentences, objects)
def test_valid_message_is_accepted_and_round_trips(data, story_id, title, body, metadata):
    story = {"id": story_id, "title": title, "body": body}
    encodings = [
        story,
        story | {"custom": {"metadata": metadata}},
        {"schema": None, "payload": story},
        {"uri": story_id, "headlines": [{"value": title}], "bodies": [{"value": body}]},
    ]
    message = orjson.dumps(data.draw(st.sampled_from(encodings)))
    article = parse_message(message, subject_scheme="medtop")
    assert (article.id, article.title, article.body) == (story_id, title, body)
    assert_round_trips(article, message)


def test_arbitrary_message_raises_article_error_or_round_trips():
    outcomes = Counter()

    @settings(max_examples=500)
    @given((records | stories).map(orjson.dumps) | texts.map(str.encode) | st.binary(max_size=20))
    def check_message(message):
        try:
            article = parse_message(message, subject_scheme="medtop")
        except ArticleError:
            outcomes["rejected"] += 1
        else:
            outcomes["accepted"] += 1
            assert_round_trips(article, message)

    check_message()
    # Without this check, a parser that rejects (or accepts) every message would pass.
    assert min(outcomes["accepted"], outcomes["rejected"]) >= 50, outcomes


@pytest.mark.parametrize("start", [b"<html><body>", b"<p>", b"Text "])
def test_binary_data_is_rejected_whatever_it_starts_with(start):
    with pytest.raises(ArticleError, match="binary data"):
        Parser().parse(start + b"\x02\x03\x04 Cup final")
