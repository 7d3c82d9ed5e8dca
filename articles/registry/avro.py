"""Transcode Avro messages to JSON."""

import base64
import json
from collections.abc import Callable, Mapping
from io import BytesIO
from typing import Any, cast

import orjson
from fastavro import parse_schema, schemaless_reader

from ..limits import MAX_RECORD_ELEMENTS, make_count_error
from .client import Schema


def create_transcoder(schema: Schema, references: Mapping[str, Schema]) -> Callable[[bytes], bytes]:
    named_schemas: dict[str, Any] = {}
    for reference in references.values():
        parse_schema(_load_schema(reference), named_schemas)
    value_type = _load_schema(schema)
    if value_type in ("bytes", {"type": "bytes"}):
        return bytes  # Confluent's serializers write the bytes without a length.
    # fastavro keeps named types only with a record, whose encoding is that of its one field.
    fields = [{"name": "value", "type": value_type}]
    wrapper = {"type": "record", "name": "NewsdeskMessage", "fields": fields}
    parsed_schema = parse_schema(wrapper, named_schemas)

    def to_json(content: bytes) -> bytes:
        payload = (BytesIO if len(content) <= MAX_RECORD_ELEMENTS else _ReadLimitedBuffer)(content)
        value = cast(dict[str, Any], schemaless_reader(payload, parsed_schema))["value"]
        if payload.read(1):
            raise ValueError("trailing bytes after the value")
        # With a string schema, the value is the article itself, as JSON, XML or text.
        return value.encode() if type(value) is str else orjson.dumps(value, _to_text)

    return to_json


def _load_schema(schema: Schema) -> Any:
    """Omit defaults. Decoding with the writer's schema needs none, and old ones may be invalid."""
    return json.loads(
        schema.text,
        object_hook=lambda node: {key: node[key] for key in node if key != "default"},
    )


class _ReadLimitedBuffer(BytesIO):
    """Limits the number of values by counting reads: a one-byte value can decode to hundreds."""

    _read_count = 0

    def read(self, size: int | None = -1, /) -> bytes:
        self._read_count += 1
        if self._read_count > MAX_RECORD_ELEMENTS:
            raise make_count_error("Avro values")
        return super().read(size)


def _to_text(value: object) -> str:
    """Convert Avro bytes and decimals, which JSON lacks, to str. Bodies are often typed bytes."""
    if not isinstance(value, bytes):
        return str(value)
    try:
        return value.decode()
    except UnicodeDecodeError:
        return base64.b64encode(value).decode()
