"""Parse a request body into articles, or raise a `RequestError` with the cause."""

import dataclasses
import functools
import re
from email.message import Message as MimeHeaders
from typing import NamedTuple
from urllib.parse import parse_qsl

import msgspec
from starlette.types import Receive
from w3lib.encoding import resolve_encoding

from ..articles.errors import ArticleError, MalformedInputError, RetriableError, SizeLimitError
from ..articles.formats.signatures import detect_syntax, strip_bom_and_whitespace
from ..articles.formats.streams import is_utf8, transcode_message
from ..articles.limits import MAX_RECORD_BYTES, check_json, make_size_error
from ..articles.messages import MultipleArticlesError, Parser
from ..articles.records import Article
from ..articles.registry.framing import is_framed
from ..articles.settings import DEFAULT_PARSER_SETTINGS, ParserSettings
from .settings import MAX_ARTICLES_PER_REQUEST

MAX_SMALL_BODY_BYTES = 64 << 10
"""A larger body could block the event loop for more than about a millisecond."""
MAX_BUFFERED_BYTES = 4 * MAX_RECORD_BYTES
MAX_TAGS_PER_REQUEST = 1_000_000

# An end tag is cheap, since it cannot deepen the tree. JSON or HTML may escape the `<`.
_TAG_STARTS = b"<", b"\\u003c", b"\\u003C", b"&lt;"
_STATUS_BY_CAUSE = {MalformedInputError.cause: 400, SizeLimitError.cause: 413}
_FORM_TYPE = "application/x-www-form-urlencoded"
_FORM_PATTERN = re.compile(rb"[\w.%\[\]-]++=[^\r\n]*+\s*+")
_MAX_FORM_FIELDS = 1000
_split_json_array = msgspec.json.Decoder(list[msgspec.Raw]).decode


class RequestError(Exception):
    """An HTTP error response. `item_number` is the 1-based position in a JSON array."""

    def __init__(self, status: int, cause: object, item_number: int | None = None) -> None:
        self.status = status
        self.payload = (
            {"error": f"item {item_number}: {cause}", "item": item_number}
            if item_number
            else {"error": f"{cause}"}
        )

    @classmethod
    def from_error(
        cls, error: ArticleError | RetriableError, item_number: int | None = None
    ) -> RequestError:
        if isinstance(error, RetriableError):
            return cls(503, error)
        return cls(_STATUS_BY_CAUSE.get(error.cause, 422), error, item_number)


class ParsedBody(NamedTuple):
    articles: list[Article]
    messages: list[bytes]
    """The original message of each article, in UTF-8."""
    is_array: bool


class BodyReader:
    """Bounds the memory of all large bodies together. A small request is never refused."""

    def __init__(self) -> None:
        self._buffered_bytes = 0

    async def read(self, headers: dict[bytes, bytes], receive: Receive) -> bytes:
        """Pass the result to `release` once the request is answered."""
        if headers.get(b"content-encoding", b"identity").lower() != b"identity":
            raise RequestError(415, "the body is compressed: send it without a Content-Encoding")
        if int(headers.get(b"content-length", 0)) > MAX_RECORD_BYTES:
            raise RequestError.from_error(make_size_error())
        chunks, size = [], 0
        try:
            while (event := await receive())["type"] == "http.request":
                chunks.append(event["body"])
                size += len(event["body"])
                self._buffered_bytes += len(event["body"])
                if size > MAX_RECORD_BYTES:
                    raise RequestError.from_error(make_size_error())
                if size > MAX_SMALL_BODY_BYTES and self._buffered_bytes > MAX_BUFFERED_BYTES:
                    limit = f"{MAX_BUFFERED_BYTES >> 20} MiB"
                    raise RequestError(503, f"requests in progress exceed {limit}: retry later")
                if not event["more_body"]:
                    return b"".join(chunks)
            raise RequestError(400, "the client disconnected")
        except BaseException:
            self._buffered_bytes -= size
            raise

    def release(self, body: bytes) -> None:
        self._buffered_bytes -= len(body)


class BodyParser:
    def __init__(self, parser_settings: ParserSettings) -> None:
        self._encoding = parser_settings.encoding
        self.parser_settings = dataclasses.replace(
            parser_settings, encoding=DEFAULT_PARSER_SETTINGS.encoding
        )
        self._parser = Parser(self.parser_settings)

    def parse(self, body: bytes, content_type: bytes) -> ParsedBody:
        """Parse any supported message format, a URL-encoded form, or a JSON array of articles."""
        media_type, charset = _parse_content_type(content_type)
        encoding = charset or self._encoding or "utf-8"
        try:
            # `curl -d` sends this media type for any body, so also check the body's syntax.
            if media_type == _FORM_TYPE and _FORM_PATTERN.fullmatch(body):
                body = _convert_form_to_json(body, encoding)
                encoding = "utf-8"
            if not is_utf8(encoding) and not is_framed(body):
                body = transcode_message(body, encoding)
            stripped_body = body if body[:1] == b"{" else strip_bom_and_whitespace(body)
            if stripped_body[:1] == b"[" and detect_syntax(stripped_body) == "json":
                return self._parse_array(stripped_body)
            is_json = media_type.endswith("json") and not is_framed(body)
            parse = self._parser.parse_json if is_json else self._parser.parse
            return ParsedBody([parse(body)], [body], False)
        except MultipleArticlesError:
            raise RequestError(422, "send several articles as a JSON array") from None
        except (ArticleError, RetriableError) as error:
            raise RequestError.from_error(error) from None

    def _parse_array(self, body: bytes) -> ParsedBody:
        check_json(body)
        if len(body) > MAX_TAGS_PER_REQUEST and _count_start_tags(body) > MAX_TAGS_PER_REQUEST:
            limit = MAX_TAGS_PER_REQUEST
            raise RequestError(413, f"the array has more than {limit:,} HTML elements: split it")
        try:
            items = _split_json_array(body)
        except (msgspec.DecodeError, RecursionError) as error:
            raise RequestError(400, f"malformed JSON array: {error}") from None
        if len(items) > MAX_ARTICLES_PER_REQUEST:
            limit = MAX_ARTICLES_PER_REQUEST
            raise RequestError(413, f"the array has {len(items):,} items; the maximum is {limit:,}")
        articles, messages = [], list(map(bytes, items))
        try:
            for message in messages:
                articles.append(self._parser.parse_json(message))
        except ArticleError as error:
            raise RequestError.from_error(error, len(articles) + 1) from None
        return ParsedBody(articles, messages, True)


def _count_start_tags(body: bytes) -> int:
    return sum(body.count(start) - body.count(start + b"/") for start in _TAG_STARTS)


def _convert_form_to_json(body: bytes, encoding: str) -> bytes:
    try:
        fields = parse_qsl(
            body.decode(encoding).strip(), True, False, encoding, "strict", _MAX_FORM_FIELDS
        )
    except ValueError as error:
        raise MalformedInputError(f"malformed form data: {error}") from None
    return msgspec.json.encode(dict(fields))


@functools.lru_cache(maxsize=64)
def _parse_content_type(content_type: bytes) -> tuple[str, str | None]:
    """Return the media type and the encoding. The charset of JSON is ignored: it is UTF-8."""
    headers = MimeHeaders()
    headers["Content-Type"] = content_type.decode("latin-1")
    if headers.get_content_maintype() == "multipart":
        raise RequestError(415, "the body is a multipart form: send the article itself")
    media_type, charset = headers.get_content_type(), headers.get_content_charset()
    if not charset or media_type.endswith("json"):
        return media_type, None
    if not (encoding := resolve_encoding(charset)):
        raise RequestError(415, f"the charset {charset[:40]!r} is unknown")
    return media_type, encoding
