"""Parse a message in any supported format to an article, and encode an article as native JSON."""

import copy
import functools
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any, Self

import msgspec
import orjson

from .errors import ArticleError, MalformedInputError, ShapeError
from .fields import (
    Record,
    get_field_for_name,
)
from .formats.extraction import FieldExtractor, MultipleArticlesError
from .formats.json.envelopes import (
    load_json,
    unwrap_connect_payload,
)
from .formats.json.listings import Listing
from .formats.json.recovery import recover_json_object
from .formats.json.shapes import ShapeDecoder, infer_decoder
from .formats.signatures import detect_syntax, reject_binary, strip_bom_and_whitespace
from .formats.streams import decode_text, is_utf8, starts_with_other_encoding, transcode_message
from .formats.web import markdown
from .limits import MAX_RECORD_BYTES, MAX_RECORD_ELEMENTS, make_size_error
from .raw_articles import (
    NO_TEXT_MESSAGE,
    RawArticle,
    build_article,
    build_deletion,
    build_notice,
    is_markup,
    validate_fields,
)
from .records import Article
from .registry.decoder import get_decoder
from .registry.framing import (
    PREFIX_BYTES,
    VALUE_HEADER,
    find_header_prefix,
    get_schema_id,
    is_framed,
)
from .settings import DEFAULT_PARSER_SETTINGS, ParserSettings
from .stories import CANCELED_STATUSES, get_hidden_reason

_decode_native_json = msgspec.json.Decoder(RawArticle).decode
_encode = msgspec.json.Encoder(enc_hook=str).encode  # The hook is for subclasses of str.
_JSON_TYPES = {list: "a list", str: "a string", bool: "true or false", type(None): "null"}
_COMPLETE_WITHOUT_TEXT = CANCELED_STATUSES | {"withheld"}
_MAX_CACHED_SHAPES = 4
_SCHEMA_INFERENCE_INTERVAL = 256
"""The number of slow-path messages between inferences, each of which costs dozens of parses."""


class Parser:
    """Parses messages and records to articles. Raises ArticleError for invalid input."""

    def __init__(self, parser_settings: ParserSettings = DEFAULT_PARSER_SETTINGS) -> None:
        self._extractor = FieldExtractor(
            parser_settings.paths, parser_settings.records, parser_settings.subject_scheme
        )
        self._registry = get_decoder(parser_settings)
        self._separator = parser_settings.label_separator
        self._encoding = None if is_utf8(parser_settings.encoding) else parser_settings.encoding
        # Decoders for native JSON and recently inferred shapes, most recently used first.
        self._decoders: list[ShapeDecoder] = [] if parser_settings.paths else [_decode_native_json]
        self._slow_path_count = 0

    def parse(self, value: bytes | None, key: bytes | None = None) -> Article:
        """Parse a message. A tombstone or a delete event gives a `Deletion`."""
        if value and self._registry and is_framed(value):
            value, key = self._registry.to_json(value), self._registry.decode_key(key)
        elif value and self._encoding:
            value = transcode_message(value, self._encoding)
        return self._parse_decoded(value, key)

    def parse_message(self, message: Any) -> Article:
        """Like `parse`, for a Kafka `message`, whose topic and headers may select its schema."""
        return self._parse_decoded(*self._decode_message(message))

    def decode_value(self, message: Any) -> bytes | None:
        """Return the value of the Kafka `message` as UTF-8: JSON if it has a registered schema."""
        return self._decode_message(message)[0]

    def parse_metadata(self, message: Any) -> list[Article]:
        """Return the id, version, status and embargo of each story in a rejected `message`.

        Whatever cannot be read is empty. It never raises ArticleError or returns an empty list.
        """
        record: Any = {}
        items, item_parser, key = [], self, message.key
        with suppress(ArticleError, RecursionError):
            value, key = self._decode_message(message)
            content = _strip_prefix((value or b"")[:MAX_RECORD_BYTES])
            with suppress(ArticleError):
                content = transcode_message(content)
            if content.startswith(b"{"):
                record = extract_json_object(content) or recover_json_object(content)
                if listing := self.find_listing(record):
                    items, item_parser = listing.items, self.create_item_parser(listing)
            elif content.startswith(b"["):
                items = load_json(content)
            elif detect_syntax(content) == "xml":
                for element in self._select_xml_items(content, recover=True):
                    with suppress(ArticleError):
                        items.append(self._xml_items.read_item(element, None))
        notices = [
            item_parser._build_notice(item, key if len(items) == 1 else None)
            for item in items
            if isinstance(item, Mapping)
        ]
        # The status beside a list is usually that of an API response, so only a kill counts.
        notice = self._build_notice(record, key)
        if not notices or get_hidden_reason(notice) in CANCELED_STATUSES:
            notices.append(notice)
        return notices

    def parse_leniently(self, message: Any) -> list[Article]:
        """Return the result of `parse_message`, or of `parse_metadata` if `message` is invalid."""
        try:
            return [self.parse_message(message)]
        except ArticleError:
            return self.parse_metadata(message)

    def parse_uniform_batch(
        self, values: Sequence[Any], keys: Iterable[bytes | None]
    ) -> list[Article]:
        """Parse `values` with the most recently used decoder, stopping at the first failure."""
        articles: list[Article] = []
        max_size = max(map(len, filter(None, values)), default=0)
        if self._decoders and not self._encoding and max_size <= MAX_RECORD_ELEMENTS:
            raw_articles = map(self._decoders[0], values)
            with suppress(Exception):  # The caller passes the failed value to `parse`.
                articles += map(build_article, raw_articles, keys, repeat(self._separator))
        return articles

    def parse_json(self, value: bytes) -> Article:
        """Parse a record from a JSON file, without falling back to plain text."""
        if value.startswith(b"{"):
            return self.parse(value)
        return self.parse_object(load_json(strip_bom_and_whitespace(value)))

    def parse_object(self, document: Any, key: bytes | None = None) -> Article:
        """Parse decoded JSON, a feed item or a table row.

        A kill with a readable id is never rejected, whatever else is wrong with it.
        """
        if not isinstance(document, Mapping):
            type_name = _JSON_TYPES.get(type(document), "a number")
            raise ArticleError(f"expected a JSON object, but found {type_name}")
        try:
            return self._parse_record(document, key)
        except MultipleArticlesError:
            raise
        except ArticleError:
            notice = self._build_notice(document, key)
            if notice.id and get_hidden_reason(notice) in _COMPLETE_WITHOUT_TEXT:
                return notice
            raise

    def parse_element(self, item: Any, key: bytes | None = None) -> Article:
        return self.parse_object(self._xml_items.read_item(item, self._extractor.scheme), key)

    def parse_text(self, value: bytes, key: bytes | None = None) -> Article:
        """Parse plain text, HTML, or Markdown with front matter."""
        reject_binary(value)
        content = strip_bom_and_whitespace(value)
        if markdown.has_front_matter(content):
            return self.parse_object(markdown.parse_post(decode_text(content)), key)
        return build_article(RawArticle(body=decode_text(content)), key, None)

    def find_listing(self, record: Record) -> Listing | None:
        """Return the list of articles in `record`, or None if it is a single article."""
        return self._extractor.find_listing(record)

    def create_item_parser(self, listing: Listing) -> Self:
        """Return a parser for the items of `listing`, with `--field` paths relative to an item."""
        parser = copy.copy(self)
        parser._extractor = self._extractor.create_item_extractor(listing)
        return parser

    @functools.cached_property
    def _xml_items(self) -> Any:
        """The `xml.items` module, imported on first use because lxml slows startup."""
        from .formats.xml import items

        return items

    def _decode_message(self, message: Any) -> tuple[bytes | None, bytes | None]:
        value = message.value
        if self._registry:
            # With a plain value, a key that starts with a zero byte is probably not a registry's.
            value = self._registry.decode_value(message)
            if value is None or value is not message.value:
                return value, self._registry.decode_message_key(message)
        elif value and value[:1] != b"{" and find_header_prefix(message.headers, VALUE_HEADER):
            raise MalformedInputError(
                f"the header {VALUE_HEADER} names a schema: give --schema-registry URL"
            )
        if value and self._encoding:
            value = transcode_message(value, self._encoding)
        return value, message.key

    def _parse_decoded(self, value: bytes | None, key: bytes | None) -> Article:
        if value is None:
            return build_deletion(None, key)
        if value[:1] == b"{" and len(value) <= MAX_RECORD_ELEMENTS:
            for decode in (decoders := self._decoders):
                try:
                    raw_article = decode(value)
                except ValueError, RecursionError:
                    continue  # The slow path parses it or raises a descriptive error.
                if decode is not decoders[0]:
                    self._promote_decoder(decode)
                try:
                    return build_article(raw_article, key, self._separator)
                except ArticleError:
                    break  # The slow path can still read a withdrawal.
        return self._parse_any(value, key)

    def _parse_record(self, document: Record, key: bytes | None) -> Article:
        try:
            fields = self._extractor.extract_fields(document)
            if "deleted" in fields:
                return build_deletion(fields.get("id"), key)
            return build_article(validate_fields(fields), key, self._separator)
        except RecursionError:
            raise ArticleError("the JSON is nested too deeply") from None
        except ArticleError as error:
            has_text_field = any(get_field_for_name(name) in ("title", "body") for name in document)
            if str(error) != NO_TEXT_MESSAGE or has_text_field:
                raise
        keys = ", ".join(list(document)[:20])[:300] or "none"
        raise ShapeError(
            f"{NO_TEXT_MESSAGE} among its keys ({keys}): name them with --field title=PATH and "
            "--field body=PATH, or a list of articles with --records PATH"
        )

    def _build_notice(self, document: Record, key: bytes | None) -> Article:
        """Read only the id, version, status and embargo of `document`."""
        fields = self._extractor.extract_metadata(document)
        if "deleted" in fields:
            return build_deletion(fields.get("id"), key)
        return build_notice(fields, key)

    def _parse_any(self, value: bytes, key: bytes | None) -> Article:
        if len(value) > MAX_RECORD_BYTES:
            raise make_size_error()
        if starts_with_other_encoding(value):
            value = transcode_message(value)
        content = _strip_prefix(value)
        syntax = detect_syntax(content)
        if syntax == "json":
            return self._parse_json(content, key)
        if syntax == "xml":
            items = self._select_xml_items(content)
            if len(items) > 1:
                raise MultipleArticlesError(Listing((), items))
            return self.parse_element(items[0], key)
        if not content.startswith(b"<"):
            with suppress(orjson.JSONDecodeError):
                return self.parse_object(orjson.loads(content))  # Rejects a JSON scalar.
        return self.parse_text(value, key)

    def _parse_json(self, value: bytes, key: bytes | None) -> Article:
        document = load_json(value)
        article = self.parse_object(document, key)
        self._slow_path_count = count = self._slow_path_count + 1
        should_infer = count % _SCHEMA_INFERENCE_INTERVAL == 0 or (
            count < _SCHEMA_INFERENCE_INTERVAL and count.bit_count() == 1
        )
        if (
            should_infer
            and count > 1
            and (decode := infer_decoder(document, self._extractor.extract_fields))
        ):
            self._promote_decoder(decode)
        return article

    def _promote_decoder(self, decode: ShapeDecoder) -> None:
        others = [other for other in self._decoders if other is not decode]
        evicted = [other for other in others if other is not _decode_native_json][
            _MAX_CACHED_SHAPES - 1 :
        ]
        self._decoders = [decode, *(other for other in others if other not in evicted)]

    def _select_xml_items(self, value: bytes, recover: bool = False) -> list[Any]:
        items = self._xml_items.parse_message_items(value, recover)
        if len(items) == 1:
            return items
        # A newsMessage often contains one story and its pictures.
        return [item for item in items if self._xml_items.is_story(item)] or items[:1]


def select_withdrawals(message: Any, notices: list[Article]) -> list[tuple[Any, Article]]:
    """Return each of the `notices` of a rejected `message` that hides a story, with its message.

    An invalid message can withdraw a story, but not restore one. The key of a message with several
    stories identifies none of them, so it is removed.
    """
    if len(notices) > 1:
        message = msgspec.structs.replace(message, key=None)
    return [(message, notice) for notice in notices if notice.id and get_hidden_reason(notice)]


def to_article(
    item: Article | Record | str, parser_settings: ParserSettings = DEFAULT_PARSER_SETTINGS
) -> Article:
    """Convert a Python caller's `item` (a record, or a text or HTML body) to an article."""
    if isinstance(item, Article):
        return item
    try:
        article = _parse_python_record(
            {"body": item} if isinstance(item, str) else item, parser_settings
        )
        _encode(article)  # Unlike decoded bytes, a caller's strings can contain lone surrogates.
    except UnicodeEncodeError:
        raise ArticleError(
            "the article holds a lone surrogate, which is not valid Unicode"
        ) from None
    return article


def _parse_python_record(record: Record, parser_settings: ParserSettings) -> Article:
    if not parser_settings.field:
        # `parse_object` handles other fields and types, and reports errors.
        with suppress(msgspec.ValidationError, ArticleError):
            return build_article(
                msgspec.convert(record, RawArticle), None, parser_settings.label_separator
            )
    if not isinstance(record, Mapping):
        raise ArticleError(f"an article is a dict or a str, not {type(record).__name__}")
    return _get_cached_parser(parser_settings).parse_object(
        {str(name): _to_builtin(value) for name, value in record.items()}
    )


def _to_builtin(value: Any) -> Any:
    """Convert a NumPy scalar or array, as found in data frame rows, to built-in types."""
    return value.tolist() if hasattr(value, "tolist") else value


def encode_article(article: Article) -> bytes:
    """Encode `article` as native JSON, which parses back to an equal article."""
    raw_article = RawArticle(*msgspec.structs.astuple(article))
    raw_article.plain = is_markup(article.title) or is_markup(article.body)
    if len(article.labels) == 1:
        raw_article.label, raw_article.labels = article.labels[0], ()
    return _encode(raw_article)


def extract_json_object(value: bytes) -> Record | None:
    """Return the JSON object in `value`, without its prefix or Connect envelope, or None."""
    try:
        document = load_json(_strip_prefix(value))
        return unwrap_connect_payload(document) if isinstance(document, dict) else None
    except ArticleError:
        return None


def _strip_prefix(value: bytes) -> bytes:
    """Remove a byte-order mark or the Schema Registry prefix from `value`."""
    if not is_framed(value):
        return strip_bom_and_whitespace(value)
    content = value[PREFIX_BYTES:].lstrip()
    if not content.startswith(b"{"):
        raise MalformedInputError(
            f"this is Avro or Protobuf from a registry (schema {get_schema_id(value)}): "
            "give --schema-registry URL"
        )
    return content


_get_cached_parser = functools.lru_cache(maxsize=16)(Parser)
