"""Transcode Schema Registry messages to JSON, so that one parser handles every serialization."""

import functools
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from uuid import UUID

import orjson

from ..errors import (
    ArticleError,
    MalformedInputError,
    RetriableError,
    SchemaRefusedError,
    SizeLimitError,
    require_extra,
)
from ..limits import MAX_RECORD_BYTES, make_size_error
from .framing import (
    GUID_PREFIX_BYTES,
    KEY_HEADER,
    PREFIX_BYTES,
    VALUE_HEADER,
    find_header_prefix,
    get_schema_id,
    is_framed,
)
from .settings import RegistrySettings

Transcoder = Callable[[bytes], bytes]
"""Converts a payload, without its prefix, to JSON."""

_FAILED_SCHEMA_RETRY_SECONDS = 10
_MAX_FAILED_SCHEMAS = 1000
_MAX_REFUSALS = 10
"""How often a working registry may refuse one schema before its messages are rejected."""


class Decoder:
    """Decodes each message with its writer schema, so schemas may evolve freely.

    Raises ArticleError for a bad message, and RetriableError while the registry is unavailable.
    """

    def __init__(self, settings: RegistrySettings) -> None:
        from .client import RegistryClient

        require_extra("registry", "--schema-registry")
        self.client = RegistryClient(settings)
        self._transcoders: dict[tuple[bytes, str], Transcoder] = {}
        self._failed_schemas: dict[tuple[bytes, str], tuple[float, str]] = {}
        self._refusal_counts: Counter[bytes] = Counter()

    def decode_value(self, message: Any) -> bytes | None:
        """Return the value of the Kafka `message`, as JSON if a prefix or header names a schema."""
        value = message.value
        if value is None:
            return None
        if message.headers and (prefix := find_header_prefix(message.headers, VALUE_HEADER)):
            return self.to_json(prefix + value, f"{message.topic}-value")
        return self.to_json(value, f"{message.topic}-value") if is_framed(value) else value

    def decode_message_key(self, message: Any) -> bytes | None:
        """Return `decode_key` of the Kafka `message`, whose schema may be named in a header."""
        prefix = find_header_prefix(message.headers, KEY_HEADER) if message.headers else b""
        return self.decode_key(message.key, f"{message.topic}-key", prefix)

    def to_json(self, message: bytes, subject: str = "") -> bytes:
        """Transcode `message`, which starts with a schema prefix. `subject` selects the context."""
        if len(message) > MAX_RECORD_BYTES:
            raise make_size_error()
        prefix = message[: GUID_PREFIX_BYTES if message[0] else PREFIX_BYTES]
        transcode = self._transcoders.get((prefix, subject)) or self._load_transcoder(
            prefix, subject
        )
        try:
            return transcode(message[len(prefix) :])
        except SizeLimitError:
            raise
        except Exception as error:  # The libraries raise many exception types for corrupt input.
            cause = "it is truncated" if isinstance(error, EOFError | IndexError) else error
            raise MalformedInputError(
                f"the message does not match its schema, {_parse_prefix(prefix)}: {cause}"
            ) from None

    def decode_key(self, key: bytes | None, subject: str = "", prefix: bytes = b"") -> bytes | None:
        """Decode `key` for use as an id: a single-field record's value, or else the whole key.

        An integer or a binary UUID can also start with a zero byte, and is returned unchanged.
        """
        if not key or not (prefix or is_framed(key)):
            return key
        try:
            text = self.to_json(prefix + key, subject)
        except ArticleError, SchemaRefusedError:
            return key
        with suppress(ValueError, AttributeError):
            [value] = orjson.loads(text).values()
            return value.encode() if isinstance(value, str) else orjson.dumps(value)
        return text

    def _load_transcoder(self, prefix: bytes, subject: str) -> Transcoder:
        schema_id, cache_key = _parse_prefix(prefix), (prefix, subject)
        # Cache failures, so that messages with a bad schema id do not each cause a request.
        retry_time, cause = self._failed_schemas.get(cache_key, (0, ""))
        if time.monotonic() >= retry_time:
            if len(self._failed_schemas) + len(self._refusal_counts) > _MAX_FAILED_SCHEMAS:
                self._failed_schemas.clear()
                self._refusal_counts.clear()
            try:
                transcode = self._transcoders[cache_key] = self._compile_schema(schema_id, subject)
                return transcode
            except SchemaRefusedError as error:
                self._refusal_counts[prefix] += 1
                if self._refusal_counts[prefix] < _MAX_REFUSALS:
                    raise
                cause = str(error)
            except RetriableError:
                raise
            except (OSError, ImportError) as error:  # Caused by the host, not by the message.
                raise RetriableError(
                    f"schema {schema_id} cannot be compiled here: {error}"
                ) from None
            except Exception as error:
                cause = str(error) if isinstance(error, ArticleError) else repr(error)
            self._failed_schemas[cache_key] = time.monotonic() + _FAILED_SCHEMA_RETRY_SECONDS, cause
        raise MalformedInputError(f"the message's schema, {schema_id}, cannot be used: {cause}")

    def _compile_schema(self, schema_id: int | UUID, subject: str) -> Transcoder:
        schema = self.client.fetch_schema(schema_id, subject)
        if schema.kind == "JSON":
            return bytes
        if schema.kind == "PROTOBUF":
            from .protobuf import create_transcoder
        else:
            from .avro import create_transcoder
        return create_transcoder(schema, self.client.fetch_references(schema))


def _parse_prefix(prefix: bytes) -> int | UUID:
    if prefix[0] == 1 and len(prefix) == GUID_PREFIX_BYTES:
        return UUID(bytes=prefix[1:])
    if prefix[0] == 0 and len(prefix) == PREFIX_BYTES and get_schema_id(prefix) > 0:
        return get_schema_id(prefix)
    raise MalformedInputError(f"the message's schema prefix, {prefix.hex()}, is no valid id")


@functools.cache
def _get_cached_decoder(settings: RegistrySettings) -> Decoder:
    return Decoder(settings)


def get_decoder(settings: RegistrySettings) -> Decoder | None:
    """Return the process-wide decoder, so each schema is fetched once; None without a registry."""
    if not settings.schema_registry:
        return None
    registry_fields = {
        name: getattr(settings, name) for name in RegistrySettings.__dataclass_fields__
    }
    return _get_cached_decoder(RegistrySettings(**registry_fields))
