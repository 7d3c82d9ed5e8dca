"""Facets, names, rules and updates in every output format."""

import csv
import io
import pickle

import orjson
import pyarrow as pa
import pytest
from pyarrow import parquet

from newsdesk import serving
from newsdesk.articles.file_formats import Entry
from newsdesk.articles.output.codecs import create_encoder, read_label
from newsdesk.articles.output.writers import create_writer
from newsdesk.articles.records import Article
from newsdesk.articles.settings import ParserSettings
from newsdesk.models.integrations import spark
from tests.articles.test_output import ITEMS, label_as_ninjs, validate  # noqa: F401 (a fixture)
from tests.registries import FakeRegistry

RULE = {"id": "r1", "when": '"cup final"', "action": "always", "label": "sport/cup"}
ENTITIES = [
    {"label": "p7", "name": "Ada Lovelace", "id": "p7", "type": "Person", "wikidata": "Q7259"},
    {"label": "Porto", "name": "Porto", "type": "place", "text": "Oporto"},
    {"label": "Brexit", "name": "Brexit"},
]
TAGS = {"label": "p7", "confidence": 0.9, "alternatives": [], "model": "t", "entities": ENTITIES}
TAGS |= {"labels": ["p7", "Porto", "Brexit"], "confidences": [0.9, 0.8, 0.7]}
RECORD = {"id": "a", "title": "T", "label": "sport/cup", "confidence": 1.0, "alternatives": []}
RECORD |= {"model": "m", "update": "u1", "ancestors": ["sport"], "decided_by": "rule"}
RECORD |= {"rules": [RULE], "facets": {"my tags": TAGS}}


class Terminal(io.BytesIO):
    def isatty(self):
        return True


def write_record(output_format, record=RECORD, file_type=io.BytesIO):
    writer = create_writer(output_format, file := file_type(), {}, ParserSettings())
    writer.write(writer.format([Entry(Article("a", record["title"]))], [record]))
    writer.finish()
    return file.getvalue()


@pytest.mark.parametrize("output_format", ["json", "ninjs", "enriched", "avro"])
def test_record_round_trips(output_format):
    with FakeRegistry() as registry:
        settings = ParserSettings(schema_registry=registry.url)
        encode = create_encoder(output_format, settings, "labels")
        [value] = encode([RECORD], [Article("a", "T")], [b'{"title": "T"}'], {})
    assert read_label(value) == RECORD


def test_ninjs_has_names_in_their_own_properties_and_other_labels_as_subjects():
    item = orjson.loads(label_as_ninjs(ITEMS["3.0"], RECORD))
    assert item["people"] == [
        {
            "name": "Ada Lovelace",
            "uri": "http://www.wikidata.org/entity/Q7259",
            "literal": "p7",
            "rel": "classified-by-machine",
        }
    ]
    assert [place["name"] for place in item["places"]] == ["Porto"]
    assert [(subject["name"], subject.get("confidence")) for subject in item["subjects"]] == [
        ("sport/cup", 100),
        ("sport", None),
        ("Brexit", 70),
    ]


@pytest.mark.parametrize("version", ITEMS)
def test_ninjs_with_names_matches_its_schema(version, validate):  # noqa: F811
    validate(label_as_ninjs(ITEMS[version], RECORD), version)


def test_relabelled_ninjs_loses_earlier_names_and_keeps_the_publishers():
    first_output = label_as_ninjs(ITEMS["3.0"] | {"people": [{"name": "Author"}]}, RECORD)
    item = orjson.loads(label_as_ninjs(first_output, RECORD | {"facets": {}}))
    assert (item["people"], item["places"]) == ([{"name": "Author"}], [])


def test_csv_has_columns_for_each_facet():
    [row] = csv.DictReader(io.StringIO(write_record("csv").decode("utf-8-sig")))
    expected = {
        "newsdesk_update": "u1",
        "newsdesk_ancestors": "sport",
        "newsdesk_rules": 'always sport/cup when "cup final"',
        "newsdesk_my tags_labels": "p7|Porto|Brexit",
        "newsdesk_my tags_confidences": "0.9000|0.8000|0.7000",
        "newsdesk_my tags_entities": "Ada Lovelace (Person, p7, Q7259)|Porto (place)|Brexit",
    }
    assert expected.items() <= row.items()


def remove_nulls(value):
    if isinstance(value, dict):
        return {key: remove_nulls(item) for key, item in value.items() if item is not None}
    return [*map(remove_nulls, value)] if isinstance(value, list) else value


def test_parquet_has_the_whole_record():
    table = parquet.read_table(io.BytesIO(write_record("parquet")))
    assert remove_nulls(table.to_pylist(maps_as_pydicts="strict")) == [RECORD]


@pytest.mark.parametrize("output_format", ["json", "ninjs", "enriched", "csv"])
def test_control_characters_are_escaped_only_on_a_terminal(output_format):
    record = RECORD | {"title": "\x1b[2J\x9b\u202e"}
    assert "\x9b" in write_record(output_format, record).decode()
    output = write_record(output_format, record, Terminal)
    assert not {"\x1b", "\x9b", "\u202e"} & set(output.decode())
    assert output_format == "csv" or read_label(output) == record


def test_spark_labeller_accepts_a_pipeline_with_rules(model_file, tmp_path):
    rules = tmp_path / "rules.csv"
    rules.write_text("when,action,label\nzeppelin,always,sport/football\n")
    pipeline = serving.load(model_file, rules=rules, ancestors=True)
    rows = [{"id": "a", "title": "Zeppelin election"}, {"id": "b", "title": "Bank raises rates"}]
    label_batches = pickle.loads(pickle.dumps(spark.labeller(pipeline)))
    [batch] = label_batches([pa.RecordBatch.from_pylist(rows)])
    assert remove_nulls(batch.to_pylist()) == pipeline.classify(rows)
    assert batch["decided_by"].to_pylist() == ["rule", None]
