import csv
import io

import jsonschema
import orjson
import pytest
from referencing import Registry, Resource

from newsdesk.articles import files
from newsdesk.articles.errors import ArticleError, NewsdeskError
from newsdesk.articles.messages import Parser
from newsdesk.articles.output import arrow
from newsdesk.articles.output.codecs import Codecs, encode_ninjs, read_label
from newsdesk.articles.output.csv import CsvFormatter
from newsdesk.articles.records import Article, LabelRecord
from newsdesk.articles.settings import DEFAULT_PARSER_SETTINGS, ParserSettings
from newsdesk.broker.messages import Message

MEDTOP = "http://cv.iptc.org/newscodes/mediatopic/"
NAMES = {"medtop:15000000": "sport"}
RECORD = {
    "id": "a 1",
    "title": "T",
    "label": "medtop:15000000",
    "confidence": 0.934,
    "alternatives": [{"label": "local/city hall", "confidence": 0.4}],
    "labels": ["medtop:15000000", "local/city hall"],
    "model": "3f9c",
    "version": 3,
    "status": "usable",
    "embargoed": True,
    "source": {"topic": "articles", "partition": 0, "offset": 17},
}
ITEMS = {
    "1.0": {"uri": "urn:a", "headline": "T"},
    "1.4": {"uri": "urn:a", "headline": "T", "$standard": {"version": "1.4"}},
    "1.6": {"uri": "urn:a", "headline": "T", "$standard": {"version": "1.6"}},
    "2.0": {"uri": "urn:a", "headlines": [{"value": "T"}], "standard": {"version": "2.0"}},
    "2.1": {"uri": "urn:a", "headlines": [{"value": "T"}], "pubstatus": "usable"},
    "3.0": {"uri": "urn:a", "headlines": [{"value": "T"}], "pubStatus": "usable"},
    "3.1": {"id": "a 1", "title": "T", "version": 3, "embargoed": True, "date": "2024-01-31"},
}


def label_as_ninjs(item, record=RECORD):
    message = item if isinstance(item, bytes) else orjson.dumps(item)
    return encode_ninjs(record, Parser().parse(message), message, NAMES)


@pytest.fixture(scope="module")
def validate(samples):
    directory = samples / "ninjs/schemas"
    geojson = Resource.from_contents(orjson.loads((directory / "GeoJSON-schema.json").read_bytes()))
    registry = Registry(retrieve=lambda uri: geojson)

    def validate_item(item, version):
        schema = orjson.loads((directory / f"ninjs-schema_{version}.json").read_bytes())
        validator = jsonschema.validators.validator_for(schema)
        validator(schema, registry=registry).validate(orjson.loads(item))

    return validate_item


@pytest.mark.parametrize("version", ITEMS)
def test_label_record_round_trips_in_every_ninjs_version(version):
    assert read_label(label_as_ninjs(ITEMS[version])) == read_label(orjson.dumps(RECORD)) == RECORD


@pytest.mark.parametrize("version", ITEMS)
def test_predicted_subjects_are_not_true_labels_and_relabelling_is_idempotent(version):
    first_output = label_as_ninjs(ITEMS[version])
    reparsed = Parser(ParserSettings(subject_scheme="medtop")).parse(first_output)
    assert (reparsed.title, reparsed.body, reparsed.labels) == ("T", "", ())
    assert label_as_ninjs(first_output) == first_output


@pytest.mark.parametrize("version", ITEMS)
def test_output_matches_the_schema_of_its_ninjs_version(version, validate):
    validate(label_as_ninjs(ITEMS[version]), version)


def test_real_items_stay_valid_and_keep_all_fields(samples, validate):
    paths = list(samples.glob("ninjs/examples/*/*.json"))
    assert paths
    for path in paths:
        before, output = orjson.loads(path.read_bytes()), label_as_ninjs(path.read_bytes())
        validate(output, path.parent.name)
        for key, value in before.items():
            after = orjson.loads(output)[key]
            if isinstance(value, dict):
                assert value.items() <= after.items()
            else:
                assert value == (after[: len(value)] if isinstance(value, list) else after)


def test_subjects_have_code_name_uri_and_creator():
    provenance = {"rel": "classifies", "creator": "newsdesk"}
    assert orjson.loads(label_as_ninjs(ITEMS["3.0"]))["subjects"] == [
        {"name": "sport", "uri": f"{MEDTOP}15000000", "literal": "medtop:15000000"}
        | provenance
        | {"confidence": 93},
        {"name": "local/city hall", "uri": "urn:newsdesk:label:local/city%20hall"}
        | provenance
        | {"literal": "local/city hall", "confidence": 40},
    ]
    assert orjson.loads(label_as_ninjs(ITEMS["1.4"]))["subject"][0] == {
        "name": "sport",
        "scheme": MEDTOP,
        "code": "15000000",
        "rel": "classified-by-machine",
    }


def test_new_item_with_an_open_ended_embargo_is_withheld():
    item = orjson.loads(label_as_ninjs(ITEMS["3.1"]))
    assert (item["uri"], item["pubStatus"]) == ("urn:newsdesk:article:a%201", "withheld")


def test_item_without_text_passes_through_with_a_readable_status():
    kill = b'{ "uri": "urn:a", "version": "4", "pubstatus": "canceled" }'
    assert label_as_ninjs(kill) == kill
    record = read_label(kill)
    assert (record["id"], record["label"], record["status"]) == ("urn:a", None, "canceled")


@pytest.mark.parametrize(
    "value", [b"", b"[]", b'{"id": "a"}', orjson.dumps(RECORD | {"confidence": "high"}), b"\xff"]
)
def test_invalid_label_record_is_rejected(value):
    with pytest.raises(ArticleError, match="not a label record"):
        read_label(value)


def format_csv(tmp_path, *tables):
    for index, text in enumerate(tables):
        (tmp_path / f"{index}.csv").write_text(text)
    entries = list(files.read_entries([tmp_path]))
    return CsvFormatter().format_rows(entries, [RECORD] * len(entries)).decode()


def test_csv_appends_label_columns_and_escapes_formulas(tmp_path):
    output = format_csv(tmp_path, "Text,label,n,newsdesk_label,,\n=1+1,@a,-5,old,x, +y\n")
    assert output.startswith("\ufeff")
    header, row = csv.reader(io.StringIO(output[1:]))
    assert header[:7] == ["Text", "label", "n", "", "", "newsdesk_label", "newsdesk_confidence"]
    assert row[:7] == ["'=1+1", "'@a", "-5", "x", "'+y", "medtop:15000000", "0.9340"]


def test_csv_aligns_columns_by_name_and_rejects_new_columns(tmp_path):
    output = format_csv(tmp_path, "id;text\n1;a\n", "Text,ID\nb,2\n")
    assert [line[:4] for line in output.splitlines()[1:]] == ["1;a;", "2;b;"]
    with pytest.raises(NewsdeskError, match="no column 'note'"):
        format_csv(tmp_path, "id,text\n1,a\n", "text,note\nb,c\n")


def test_subject_scheme_sets_the_uri_of_predicted_subjects():
    record = RECORD | {"labels": ["sport"]}
    item = orjson.loads(
        encode_ninjs(record, Article("a", "T"), None, {}, "http://example.org/desk/")
    )
    assert item["subjects"][0]["uri"] == "http://example.org/desk/sport"


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({}, None),
        ({"status": "Publish"}, "usable"),
        ({"status": "stat:canceled"}, "canceled"),
        ({"status": "future"}, "withheld"),
        ({"status": "under legal review"}, "withheld"),
        ({"status": "publish", "embargoed": "2999-01-01"}, "withheld"),
        ({"status": "publish", "embargoed": "until the speech"}, "withheld"),
        ({"status": "publish", "embargoed": "2001-01-01"}, "usable"),
    ],
)
def test_new_item_is_usable_only_if_the_article_is_public(fields, status):
    assert orjson.loads(label_as_ninjs({"title": "T"} | fields)).get("pubStatus") == status


def test_new_item_keeps_the_url(validate):
    item = encode_ninjs(RECORD, Article("a", "T", url="https://a.org/é?q=1"), None, {})
    validate(item, "3.1")
    assert orjson.loads(item)["renditions"][0]["href"] == "https://a.org/%C3%A9?q=1"


def label_as_enriched(message, record=RECORD, parser_settings=DEFAULT_PARSER_SETTINGS):
    codecs = Codecs.create(parser_settings, "enriched")
    value = codecs.parser.decode_value(Message("articles", 0, 0, 0, None, message, ()))
    return codecs.encode([record], [codecs.parser.parse(message)], [value], {})[0]


def test_enriched_output_preserves_input_bytes_and_relabelling_replaces_the_record():
    message = b'{"title": "T\\u00e9", "price": 1.10, "n": 123456789012345678901234567890 }\n'
    first_output = label_as_enriched(message)
    assert first_output.startswith(message[:-2])
    assert read_label(first_output) == RECORD
    second_output = label_as_enriched(first_output, RECORD | {"model": "newer"})
    assert second_output.count(b'"newsdesk"') == 1
    assert b"1.10" in second_output
    assert read_label(second_output)["model"] == "newer"


@pytest.mark.parametrize(
    ("message", "parser_settings"),
    [
        ("Olé".encode(), DEFAULT_PARSER_SETTINGS),
        ("<nitf><body><p>Olé</p></body></nitf>".encode(), DEFAULT_PARSER_SETTINGS),
        ('\ufeff{"body": "Olé"}'.encode(), DEFAULT_PARSER_SETTINGS),
        ('\0\0\0\0\1{"body": "Olé"}'.encode(), DEFAULT_PARSER_SETTINGS),
        ('{"body": "Olé"}'.encode("cp1252"), ParserSettings(encoding="cp1252")),
    ],
)
def test_enriched_output_is_plain_json_for_any_input_format(message, parser_settings):
    document = orjson.loads(label_as_enriched(message, parser_settings=parser_settings))
    assert (document["body"].strip(), document["newsdesk"]) == ("Olé", RECORD)


def test_arrow_schema_has_a_column_per_record_field():
    kafka_only_fields = {"source", "editor", "audit", "previous_label"}
    assert set(arrow.SCHEMA.names) == set(LabelRecord.__annotations__) - kafka_only_fields
    [row] = arrow.to_record_batch([RECORD]).to_pylist()
    assert (row["version"], row["embargoed"], row["labels"]) == ("3", "true", RECORD["labels"])


def test_item_with_a_non_public_mapped_status_is_withheld():
    codecs = Codecs.create(ParserSettings(field=("status=workflow",)), "ninjs")
    message = orjson.dumps(ITEMS["3.0"] | {"workflow": "draft"})
    [item] = codecs.encode([RECORD], [codecs.parser.parse(message)], [message], {})
    assert orjson.loads(item)["pubStatus"] == "withheld"


def test_latest_record_is_read_after_relabelling_in_another_format():
    item, newer = orjson.dumps(ITEMS["3.0"]), RECORD | {"model": "newer"}
    assert read_label(label_as_ninjs(label_as_enriched(item), newer)) == newer
    assert read_label(label_as_enriched(label_as_ninjs(item), newer)) == newer
