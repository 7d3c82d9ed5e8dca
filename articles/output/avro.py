"""Encode label records as Schema Registry Avro. The schema is flat, as JDBC sinks require."""

import logging
from collections.abc import Iterable, Sequence
from io import BytesIO
from typing import TYPE_CHECKING

import orjson

from ..errors import NewsdeskError
from ..records import LabelRecord
from ..registry.framing import PREFIX_BYTES, build_prefix, get_schema_id, is_framed, read_long
from .rows import to_row

if TYPE_CHECKING:
    from ..registry.client import RegistryClient
    from ..registry.decoder import Decoder

log = logging.getLogger(__name__)

_OPTIONAL_FIELDS = (
    "label",
    "name",
    "reason",
    "url",
    "language",
    "date",
    "version",
    "status",
    "embargoed",
)
SCHEMA = {
    "type": "record",
    "name": "Label",
    "namespace": "newsdesk",
    "fields": [
        # This field must stay first, so that a label can be decoded without the registry.
        {"name": "record", "type": "string", "doc": "The whole label record, as JSON."},
        *({"name": name, "type": "string"} for name in ("id", "title", "model")),
        {"name": "confidence", "type": "double"},
        *({"name": name, "type": ["null", "string"], "default": None} for name in _OPTIONAL_FIELDS),
    ],
}


class AvroWriter:
    """Encodes label records, registering `SCHEMA` under the topic's subject on first use."""

    def __init__(self, registry: RegistryClient, topic: str) -> None:
        from fastavro import parse_schema, schemaless_writer

        self._registry, self._subject = registry, f"{topic}-value"
        self._schema, self._write = parse_schema(SCHEMA), schemaless_writer
        self._prefix = b""

    def encode_records(self, records: Sequence[LabelRecord]) -> list[bytes]:
        if records and not self._prefix:
            from ..registry.client import Schema

            schema = Schema(orjson.dumps(SCHEMA).decode())
            self._prefix = build_prefix(self._registry.register(self._subject, schema))
        return list(map(self._encode_record, records))

    def _encode_record(self, record: LabelRecord) -> bytes:
        row = {**to_row(record), "record": orjson.dumps(record).decode()}
        payload = BytesIO()
        self._write(payload, self._schema, row)
        return self._prefix + payload.getvalue()


class KeyRegistrar:
    """Registers the schemas of copied keys under `topic`, where Connect's converter seeks them."""

    def __init__(self, decoder: Decoder, topic: str) -> None:
        self._decoder, self._subject = decoder, f"{topic}-key"
        self._registered_prefixes: set[bytes] = set()

    def register_schemas(self, keys: Iterable[bytes | None], input_topic: str = "") -> None:
        """A failed registration is only logged: most consumers need the id alone."""
        decoder, input_subject = self._decoder, input_topic and f"{input_topic}-key"
        for key in keys:
            if not (key and is_framed(key)) or key[:PREFIX_BYTES] in self._registered_prefixes:
                continue
            if decoder.decode_key(key, input_subject) is key:
                continue  # It only resembles a registry's key.
            schema = decoder.client.fetch_schema(get_schema_id(key), input_subject)
            try:
                decoder.client.register(self._subject, schema)
            except NewsdeskError as error:
                log.warning("cannot register the key's schema as %s: %s", self._subject, error)
            self._registered_prefixes.add(key[:PREFIX_BYTES])


def extract_record_json(message: bytes) -> bytes:
    """Return the `record` field of the framed `message`. Raise ValueError if it is truncated."""
    length, start = read_long(message, PREFIX_BYTES)
    return message[start : start + length]
