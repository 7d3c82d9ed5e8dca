"""Decode messages to articles, encode label records as messages, and decode those again."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import msgspec
import orjson

from ..errors import ArticleError, NewsdeskError
from ..formats.ninjs import is_ninjs
from ..formats.streams import transcode_message
from ..messages import Parser, extract_json_object, to_article
from ..raw_articles import MALFORMED_NOTICE
from ..records import COPIED_FIELDS, Article, LabelRecord
from ..registry.decoder import get_decoder
from ..registry.framing import is_framed
from ..settings import DEFAULT_PARSER_SETTINGS, ParserSettings
from . import avro, enriched
from .columns import encode_json
from .ninjs import add_subjects, apply_status, create_item, extract_embedded_record
from .settings import MessageFormat

Encoder = Callable[
    [Sequence[LabelRecord], Sequence[Article], Iterable[bytes | None], Mapping[str, str]],
    list[bytes],
]
"""Takes a batch's records, articles, input messages and label display names, and returns one
output message per record."""


@dataclass(frozen=True)
class Codecs:
    """An input parser, and an output encoder that takes the results of `parser.decode_value`.

    Both raise ArticleError for a bad message, and RetriableError if the registry is unavailable.
    """

    parser: Parser
    encode: Encoder
    key_registrar: avro.KeyRegistrar | None = None

    @classmethod
    def create(
        cls,
        parser_settings: ParserSettings = DEFAULT_PARSER_SETTINGS,
        output_format: MessageFormat = "json",
        topic: str = "",
    ) -> Self:
        """`topic` is the output topic, which determines the subject of the Avro schema."""
        encode = create_encoder(output_format, replace(parser_settings, encoding="utf-8"), topic)
        registry = get_decoder(parser_settings) if output_format == "avro" else None
        return cls(Parser(parser_settings), encode, registry and avro.KeyRegistrar(registry, topic))


def create_encoder(
    output_format: MessageFormat,
    parser_settings: ParserSettings = DEFAULT_PARSER_SETTINGS,
    topic: str = "",
) -> Encoder:
    registry = get_decoder(parser_settings)

    def decode_message(message: bytes | None) -> bytes:
        if registry and message and is_framed(message):
            return registry.to_json(message)
        return transcode_message(message or b"", parser_settings.encoding)

    match output_format:
        case "json":
            return lambda records, *_: encode_json(records)
        case "ninjs":
            return lambda records, articles, messages, names: [
                encode_ninjs(
                    record, article, decode_message(message), names, parser_settings.subject_scheme
                )
                for record, article, message in zip(records, articles, messages, strict=True)
            ]
        case "enriched":
            return lambda records, articles, messages, _: list(
                map(
                    enriched.encode_enriched,
                    records,
                    articles,
                    map(decode_message, messages),
                    strict=True,
                )
            )
        case "avro":
            if not registry:
                raise NewsdeskError("--output-format avro needs a --schema-registry")
            writer = avro.AvroWriter(registry.client, topic)
            return lambda records, *_: writer.encode_records(records)


def encode_ninjs(
    record: LabelRecord,
    article: Article,
    message: bytes | None,
    names: Mapping[str, str],
    scheme: str | None = None,
) -> bytes:
    """Encode the ninjs item in `message`, or a new one, with the labels of `record` as subjects."""
    if message and (item := extract_json_object(message)) and is_ninjs(item):
        if article.no_text not in (None, MALFORMED_NOTICE) and enriched.KEY not in item:
            return message
        item = apply_status(item, article)
        item.pop(enriched.KEY, None)  # A stale record would be read instead of the new one.
        # orjson's depth limit is lower for writing than for reading: fall back to a new item.
        with contextlib.suppress(orjson.JSONEncodeError, RecursionError):
            return orjson.dumps(add_subjects(item, record, names, scheme))
    return orjson.dumps(add_subjects(create_item(article), record, names, scheme))


def read_label(value: bytes) -> LabelRecord:
    """Decode the label record in `value`, in any output format. Raise ArticleError if invalid."""
    document = _load_document(value)
    if isinstance(document, dict):
        if isinstance(document.get(enriched.KEY), dict):
            document = document[enriched.KEY]
        elif (
            "alternatives" not in document
            and (item := extract_json_object(value))
            and is_ninjs(item)
        ):
            document = _extract_ninjs_record(item)
    try:
        msgspec.convert(document, LabelRecord)
    except msgspec.ValidationError as error:
        raise ArticleError(f"not a label record: {error}") from None
    return cast(LabelRecord, document)


def _load_document(value: bytes) -> Any:
    try:
        return orjson.loads(avro.extract_record_json(value) if is_framed(value) else value)
    except ValueError:
        return extract_json_object(value)  # An item forwarded unchanged may have a registry prefix.


def _extract_ninjs_record(item: Mapping[str, object]) -> Mapping[str, object]:
    if record := extract_embedded_record(item):
        return record
    # An item without text was forwarded unchanged, so it has no embedded record.
    article = to_article(item)
    return {
        "id": article.id,
        "title": article.title,
        "label": None,
        "confidence": 0.0,
        "alternatives": [],
        "model": "",
        "reason": article.no_text or "the item carries no label",
    } | {name: value for name in COPIED_FIELDS if (value := getattr(article, name)) is not None}
