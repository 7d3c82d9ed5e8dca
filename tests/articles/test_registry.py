"""Parsing of messages from Confluent's serializers, with schemas from a Schema Registry."""

import contextlib
import datetime
import decimal
import json
import ssl
import subprocess
import sys

import pytest
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from hypothesis import given, settings
from hypothesis import strategies as st

from newsdesk.articles import errors
from newsdesk.articles.errors import ArticleError, NewsdeskError, RetriableError, SizeLimitError
from newsdesk.articles.limits import MAX_RECORD_ELEMENTS
from newsdesk.articles.messages import Parser
from newsdesk.articles.output.avro import SCHEMA
from newsdesk.articles.output.codecs import Codecs, create_encoder, read_label
from newsdesk.articles.registry import decoder
from newsdesk.articles.registry.framing import build_prefix
from newsdesk.articles.settings import ParserSettings
from newsdesk.broker.messages import Message
from tests.clusters import find_free_port, make_unique_name
from tests.registries import (
    VALUE_CONTEXT,
    FakeRegistry,
    build_avro_schema,
    create_avro_serializer,
    run_apicurio,
)

STORY = {"id": "a1", "title": "Cup final", "body": "The striker scored twice: olé."}
FIELDS = dict.fromkeys(STORY, "string")
LABEL = {"id": "a1", "title": "T", "label": "sport", "confidence": 0.9, "model": "m"}
LABEL |= {"alternatives": [{"label": "x", "confidence": 0.1}], "version": 3, "embargoed": True}
TEXT_PROTO = 'syntax = "proto3"; package shared; message Text { string value = 1; }'
STORY_PROTO = """syntax = "proto3"; package news;
import "shared/text.proto";
import "google/protobuf/timestamp.proto";
message Other { int32 number = 1; }
message Desk {
  message Story {
    enum Status { DRAFT = 0; PUBLISHED = 1; }
    string id = 1; string title = 2; shared.Text body = 3; Status status = 4;
    google.protobuf.Timestamp published_at = 5;
  }
}"""


@pytest.fixture(autouse=True)
def clear_schema_cache():
    """Decoders are cached by URL, and a new registry can reuse an earlier one's port."""
    decoder._get_cached_decoder.cache_clear()


@pytest.fixture
def fake_registry():
    with FakeRegistry() as registry:
        yield registry


@pytest.fixture(scope="module")
def apicurio_url(java):
    with run_apicurio() as url:
        yield url


@pytest.fixture(params=["fake_registry", pytest.param("apicurio_url", marks=pytest.mark.heavy)])
def url(request):
    registry = request.getfixturevalue(request.param)
    return getattr(registry, "url", registry)


def create_parser(url, **options):
    return Parser(ParserSettings(schema_registry=url, **options))


def create_context(field=MessageField.VALUE):
    return SerializationContext(make_unique_name(), field)


def register_schema(url, subject, *schema):
    return SchemaRegistryClient({"url": url}).register_schema(subject, Schema(*schema))


@pytest.fixture(scope="module")
def story_type(tmp_path_factory):
    directory = tmp_path_factory.mktemp("protos")
    (directory / "shared").mkdir()
    (directory / "shared/text.proto").write_text(TEXT_PROTO)
    (directory / "story.proto").write_text(STORY_PROTO)
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--include_imports", "-oset"]
    subprocess.run([*protoc, "story.proto"], cwd=directory, check=True)
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString((directory / "set").read_bytes()).file:
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("news.Desk.Story"))


def test_avro_parses_like_json_across_schema_versions(url):
    context, parse = create_context(), create_parser(url).parse
    serialize_old = create_avro_serializer(url, build_avro_schema("Story", **FIELDS), context)
    timestamp_type = {"type": "long", "logicalType": "timestamp-millis"}
    decimal_type = {"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2}
    schema = build_avro_schema(
        "Story", date=["null", timestamp_type], price=["null", decimal_type], **FIELDS
    )
    date = datetime.datetime(2026, 3, 1, 12, tzinfo=datetime.UTC)
    new_message = create_avro_serializer(url, schema, context)(
        STORY | {"date": date, "price": decimal.Decimal(2)}
    )
    assert parse(serialize_old(STORY)) == parse(json.dumps(STORY).encode())
    assert parse(new_message) == parse(json.dumps(STORY | {"date": date.isoformat()}).encode())
    assert parse(serialize_old(STORY)).date is None


def test_nested_avro_references_are_resolved(url):
    inner, middle = make_unique_name("a/b"), make_unique_name()
    register_schema(url, inner, build_avro_schema("news.Text", value="bytes"), "AVRO")
    references = [SchemaReference("news.Text", inner, 1)]
    register_schema(
        url, middle, build_avro_schema("news.Content", text="news.Text"), "AVRO", references
    )
    references = [SchemaReference("news.Content", middle, 1)]
    schema = Schema(
        build_avro_schema("Story", id="string", content="news.Content"), "AVRO", references
    )
    value = {"id": "a", "content": {"text": {"value": "Olé".encode()}}}
    message = create_avro_serializer(url, schema, create_context())(value)
    assert create_parser(url, field=("body=content.text",)).parse(message).body == "Olé"


@pytest.mark.parametrize(
    ("schema", "key"), [('"string"', "7"), (build_avro_schema("K", n="long"), {"n": 7})]
)
def test_avro_key_is_the_fallback_article_id(fake_registry, schema, key):
    value = create_avro_serializer(fake_registry.url, build_avro_schema("Story", title="string"))(
        {"title": "Cup final"}
    )
    key = create_avro_serializer(fake_registry.url, schema, create_context(MessageField.KEY))(key)
    assert create_parser(fake_registry.url).parse(value, key).id == "7"


def test_json_schema_messages_are_read(url):
    schema = json.dumps({"$schema": "http://json-schema.org/draft-07/schema#", "title": "Story"})
    message = JSONSerializer(schema, SchemaRegistryClient({"url": url}))(STORY, create_context())
    assert create_parser(url).parse(message) == Parser().parse_object(STORY)


def test_protobuf_text_and_descriptor_schemas_support_defaults_and_imports(
    fake_registry, url, story_type
):
    story = story_type(**STORY | {"body": {"value": "Olé"}}, published_at={"seconds": 86400})
    message = ProtobufSerializer(story_type, SchemaRegistryClient({"url": fake_registry.url}))(
        story, VALUE_CONTEXT
    )
    register_schema(url, subject := make_unique_name(), TEXT_PROTO, "PROTOBUF")
    references = [SchemaReference("shared/text.proto", subject, 1)]
    text_schema_message = (
        build_prefix(register_schema(url, make_unique_name(), STORY_PROTO, "PROTOBUF", references))
        + message[5:]
    )
    for article in (
        create_parser(fake_registry.url).parse(message),
        create_parser(url).parse(text_schema_message),
    ):
        assert (article.id, article.body, article.status) == ("a1", "Olé", "DRAFT")
        assert article.date.startswith("1970-01-02T00:00:00")


def test_protobuf_can_import_confluent_builtin_schemas(fake_registry):
    text = """syntax = "proto3"; import "confluent/meta.proto"; import "google/type/date.proto";
    import "confluent/type/decimal.proto";
    message Story { string title = 1 [(confluent.field_meta) = {params: [{key: "a", value: "b"}]}];
                    google.type.Date day = 2; confluent.type.Decimal price = 3; }"""
    schema_id = register_schema(fake_registry.url, "s", text, "PROTOBUF")
    assert (
        create_parser(fake_registry.url).parse(build_prefix(schema_id) + b"\0\x0a\x03Cup").title
        == "Cup"
    )


def test_avro_labels_are_flat_and_readable_by_confluent_and_newsdesk(url):
    encode = create_encoder("avro", ParserSettings(schema_registry=url), name := make_unique_name())
    [message] = encode([LABEL], (), (), {})
    context = SerializationContext(name, MessageField.VALUE)
    row = AvroDeserializer(SchemaRegistryClient({"url": url}))(message, context)
    assert [row[key] for key in ("label", "version", "embargoed", "url")] == [
        "sport",
        "3",
        "true",
        None,
    ]
    assert all(
        field["type"] in ("string", "double", ["null", "string"]) for field in SCHEMA["fields"]
    )
    assert read_label(message) == LABEL
    assert create_encoder("avro", ParserSettings(schema_registry=url), name)(
        [LABEL], (), (), {}
    ) == [message]


def test_unknown_schema_id_raises_article_error(url):
    with pytest.raises(ArticleError, match="schema, 987654, cannot be used"):
        create_parser(url).parse(build_prefix(987654) + b"\2a")


def test_schema_lookups_are_cached_including_misses(fake_registry):
    message = create_avro_serializer(fake_registry.url, build_avro_schema("Story", **FIELDS))(STORY)
    initial_count = fake_registry.request_count
    for _ in range(3):
        create_parser(fake_registry.url).parse(message)
        with pytest.raises(ArticleError, match="schema, 99, cannot be used"):
            create_parser(fake_registry.url).parse(build_prefix(99) + b"\2a")
    assert fake_registry.request_count - initial_count == 2


@pytest.mark.parametrize("status", [401, 403, 404, 429, 500, 503])
def test_registry_http_errors_are_retriable(fake_registry, status):
    message = create_avro_serializer(fake_registry.url, build_avro_schema("Story", **FIELDS))(STORY)
    parse, fake_registry.status = create_parser(fake_registry.url).parse, status
    with pytest.raises(RetriableError, match=str(status)):
        parse(message)
    fake_registry.status = None
    assert parse(message).id == "a1"


def test_unreachable_registry_is_retriable_and_does_not_affect_plain_json():
    parse = create_parser(f"http://127.0.0.1:{find_free_port()}").parse
    assert parse(json.dumps(STORY).encode()).id == "a1"
    with pytest.raises(RetriableError, match="cannot be reached"):
        parse(build_prefix(1) + b"\2a")


def test_rejected_output_schema_is_a_fatal_error(fake_registry):
    fake_registry.status = 409
    with pytest.raises(
        NewsdeskError, match="rejected the schema for subjects/labels-value"
    ) as error:
        create_encoder("avro", ParserSettings(schema_registry=fake_registry.url), "labels")(
            [LABEL], (), (), {}
        )
    assert error.type is NewsdeskError


def test_corrupt_message_parses_or_raises_article_error(fake_registry, story_type):
    avro = create_avro_serializer(
        fake_registry.url,
        build_avro_schema("Story", tags={"type": "array", "items": "string"}, **FIELDS),
    )
    protobuf = ProtobufSerializer(story_type, SchemaRegistryClient({"url": fake_registry.url}))
    messages = avro(STORY | {"tags": ["a"]}), protobuf(story_type(title="Cup"), create_context())
    parse = create_parser(fake_registry.url).parse
    assert [parse(message).title for message in messages] == ["Cup final", "Cup"]
    for corrupted in messages[0][:-1], messages[0] + b"\0":
        with pytest.raises(ArticleError, match="does not match its schema"):
            parse(corrupted)

    @settings(max_examples=200)
    @given(st.sampled_from(messages), st.integers(5, 20), st.binary(max_size=12))
    def check_message(message, offset, noise):
        with contextlib.suppress(ArticleError):
            assert parse(message[:offset] + noise + message[offset + 1 :]).id

    check_message()


def test_tls_with_private_ca_client_certificate_and_basic_auth(tmp_path, monkeypatch):
    pem, key = tmp_path / "both.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", pem]
    subprocess.run([*command.split(), *options], check=True, capture_output=True)
    pem.write_text(pem.read_text() + key.read_text())
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pem)
    tls.load_cert_chain(pem)
    tls.verify_mode, tls.verify_flags = ssl.CERT_REQUIRED, ssl.VERIFY_DEFAULT
    with FakeRegistry(tls, "desk:pass:word") as registry:
        registry.register_schema("s", {"schema": build_avro_schema("Story", title="string")})

        def parse_title(**options):
            decoder._get_cached_decoder.cache_clear()
            return create_parser(registry.url, **options).parse(build_prefix(1) + b"\6Cup").title

        tls_options = {"schema_registry_ca": pem, "schema_registry_cert": pem}
        with pytest.raises(RetriableError, match="CERTIFICATE_VERIFY_FAILED"):
            parse_title(schema_registry_cert=pem)
        with pytest.raises(RetriableError, match="check NEWSDESK_SCHEMA_REGISTRY_LOGIN"):
            parse_title(**tls_options)
        monkeypatch.setenv("NEWSDESK_SCHEMA_REGISTRY_LOGIN", "desk:pass:word")
        assert parse_title(**tls_options) == "Cup"


@pytest.mark.parametrize(
    "url", ["registry:8081", "https://me:secret@registry", "http://a,http://b"]
)
def test_invalid_url_is_rejected_without_revealing_the_password(url):
    with pytest.raises(ValueError, match="--schema-registry takes") as error:
        ParserSettings(schema_registry=url)
    assert "secret" not in str(error.value)


def test_missing_extra_or_registry_url_is_reported(monkeypatch):
    with pytest.raises(NewsdeskError, match="avro needs a --schema-registry"):
        create_encoder("avro")
    monkeypatch.setattr(errors, "find_spec", lambda _: None)
    with pytest.raises(NewsdeskError, match=r"newsdesk\[registry\]"):
        create_parser("http://127.0.0.1:1")


def test_message_with_too_many_values_is_rejected(fake_registry):
    schema = build_avro_schema("Story", marks={"type": "array", "items": "boolean"})
    avro = create_avro_serializer(fake_registry.url, schema)(
        {"marks": [True] * (MAX_RECORD_ELEMENTS + 1)}
    )
    text = 'syntax = "proto3"; message Story { repeated Story parts = 1; }'
    protobuf = (
        build_prefix(register_schema(fake_registry.url, "s", text, "PROTOBUF"))
        + b"\0"
        + b"\x0a\0" * MAX_RECORD_ELEMENTS
    )
    for message in avro, protobuf:
        with pytest.raises(SizeLimitError, match="more than 500,000"):
            create_parser(fake_registry.url).parse(message)


def make_message(value, key=None, headers=(), topic="articles"):
    return Message(topic, 0, 0, 0, key, value, headers)


def serialize_story(url):
    return create_avro_serializer(url, build_avro_schema("Story", **FIELDS))(STORY)


def parse_protobuf(url, fields, payload, imports=""):
    text = f'syntax = "proto3"; {imports} message Story {{ {fields} }}'
    schema_id = register_schema(url, make_unique_name(), text, "PROTOBUF")
    return create_parser(url).parse(build_prefix(schema_id) + b"\0" + payload, b"key")


def test_id_outside_the_signed_range_is_rejected_without_a_request(fake_registry):
    parser, value = create_parser(fake_registry.url), serialize_story(fake_registry.url)
    parser.parse(value)
    fake_registry.status = 404
    with pytest.raises(ArticleError, match="0080000000, is no valid id"):
        parser.parse(build_prefix(2**31) + b"\2a")
    assert parser.parse(value, key=b"\0" + b"\xf7" * 15).id == "a1"


@pytest.mark.parametrize("status", [400, 403, 404, 500])
def test_error_for_one_schema_does_not_stall_its_partition(fake_registry, status):
    fake_registry.statuses_by_path["/schemas/ids/7"] = status
    parse = create_parser(fake_registry.url).parse
    for _ in range(decoder._MAX_REFUSALS - 1 if status in (403, 500) else 0):
        with pytest.raises(RetriableError):
            parse(build_prefix(7) + b"\2a")
    with pytest.raises(ArticleError, match=f"schema, 7, cannot be used.*{status}"):
        parse(build_prefix(7) + b"\2a")


def test_key_that_resembles_a_forbidden_schema_is_an_ordinary_key(fake_registry):
    fake_registry.statuses_by_path["/schemas/ids/7"] = 403
    value = serialize_story(fake_registry.url)
    assert create_parser(fake_registry.url).parse(value, build_prefix(7) + b"k").id == "a1"


def test_avro_union_of_references_is_decoded(fake_registry):
    url = fake_registry.url
    register_schema(url, "kill", build_avro_schema("news.Kill", id="string"), "AVRO")
    register_schema(url, "story", build_avro_schema("news.Story", title="string"), "AVRO")
    references = [
        SchemaReference("news.Kill", "kill", 1),
        SchemaReference("news.Story", "story", 1),
    ]
    schema_id = register_schema(url, "all", '["news.Kill", "news.Story"]', "AVRO", references)
    assert create_parser(url).parse(build_prefix(schema_id) + b"\2\6Cup").title == "Cup"


def test_avro_bytes_schema_holds_the_article(fake_registry):
    value = create_avro_serializer(fake_registry.url, '"bytes"')(json.dumps(STORY).encode())
    assert create_parser(fake_registry.url).parse(value).title == STORY["title"]


def test_invalid_avro_default_is_ignored(fake_registry):
    fields = [{"name": "title", "type": "string", "default": None}]
    schema = json.dumps({"type": "record", "name": "Story", "fields": fields})
    prefix = build_prefix(register_schema(fake_registry.url, "s", schema, "AVRO"))
    assert create_parser(fake_registry.url).parse(prefix + b"\6Cup").title == "Cup"


def test_protobuf_map_with_an_explicit_entry_type_is_a_map(fake_registry):
    fields = """repeated TitleEntry title = 1;
    message TitleEntry { option map_entry = true; string key = 1; string value = 2; }"""
    assert parse_protobuf(fake_registry.url, fields, b"\x0a\x09\x0a\2en\x12\3Cup").title == "Cup"


def test_protobuf_can_use_confluent_rules_and_variants(fake_registry):
    imports = 'import "confluent/meta.proto"; import "confluent/type/variant.proto";'
    fields = """string title = 1 [(confluent.field_meta) = {rules: [{name: "a", expr: "true"}]}];
    confluent.type.Variant extra = 2;"""
    assert parse_protobuf(fake_registry.url, fields, b"\x0a\3Cup", imports).title == "Cup"


def test_unset_protobuf_numbers_and_enums_are_not_values(fake_registry):
    fields = """enum Status { STATUS_UNSPECIFIED = 0; STATUS_DRAFT = 1; }
    string title = 1; int64 id = 2; int64 deleted_at = 3; Status status = 4; int32 version = 5;"""
    article = parse_protobuf(fake_registry.url, fields, b"\x0a\3Cup")
    assert (article.id, article.status, article.version) == ("key", None, None)
    assert parse_protobuf(fake_registry.url, fields, b"\x0a\3Cup\x18\7").status == "deleted"


def test_subject_selects_the_context_of_a_schema_id(fake_registry):
    fake_registry.register_schema("s", {"schema": build_avro_schema("Story", title="string")})
    other_schema = {"schema": build_avro_schema("Story", body="string")}
    fake_registry.context_schemas["wire-value"] = other_schema
    parse, value = create_parser(fake_registry.url).parse_message, build_prefix(1) + b"\6Cup"
    assert (
        parse(make_message(value)).title == parse(make_message(value, topic="wire")).body == "Cup"
    )


@pytest.mark.parametrize("serializer_type", [AvroSerializer, ProtobufSerializer])
def test_schema_id_in_a_header_is_used(fake_registry, serializer_type, story_type):
    client, context = SchemaRegistryClient({"url": fake_registry.url}), create_context()
    options, context.headers = {"schema.id.serializer": header_schema_id_serializer}, []
    if serializer_type is AvroSerializer:
        schema = build_avro_schema("Story", **FIELDS)
        value = AvroSerializer(client, schema, conf=options)(STORY, context)
    else:
        value = ProtobufSerializer(story_type, client, options)(story_type(title="Cup"), context)
    message = make_message(value, headers=context.headers)
    assert create_parser(fake_registry.url).parse_message(message).title.startswith("Cup")
    with pytest.raises(ArticleError, match="give --schema-registry"):
        Parser().parse_message(message)


def test_encoding_option_does_not_affect_a_registry_message(fake_registry):
    parser = create_parser(fake_registry.url, encoding="cp1252")
    assert (
        parser.parse_message(make_message(serialize_story(fake_registry.url))).body == STORY["body"]
    )


def test_copied_key_is_registered_under_the_output_topic(url):
    context, output = create_context(MessageField.KEY), make_unique_name()
    key = create_avro_serializer(url, build_avro_schema("Key", id="long"), context)({"id": 7})
    codecs = Codecs.create(ParserSettings(schema_registry=url), "avro", output)
    codecs.key_registrar.register_schemas([b"plain", bytes(8), key], context.topic)
    registered = SchemaRegistryClient({"url": url}).get_latest_version(f"{output}-key")
    assert json.loads(registered.schema.schema_str)["name"] == "Key"
