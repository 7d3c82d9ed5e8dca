"""Parse the items of an XML file incrementally. An error in one item does not affect others."""

import itertools
import re
from collections.abc import Iterable, Iterator

from lxml import etree

from ...errors import ArticleError, IncompleteFileError
from ...limits import MAX_RECORD_BYTES, check_xml, make_size_error
from ..signatures import is_xml_feed
from ..streams import decode_utf8
from .feed_items import Element, get_local_name, is_post
from .items import (
    ITEM_NAMES,
    ITEM_TAGS,
    PARSER_OPTIONS,
    is_outermost,
    make_syntax_error,
    repair_xml,
)

_ITEM_START = re.compile(rb"<(?:[\w.-]{1,30}:)?(?:%b)(?=[\s>])" % "|".join(ITEM_NAMES).encode())
# A WordPress export lists all of the site's tags, possibly 100,000, before its posts.
_WORDPRESS_TERMS = re.compile(rb"<wp:(tag|term)>(?:[^<]++|<(?!/?wp:\1>))*+</wp:\1>")
_MAX_START_TAG_BYTES = 50
_FEED_CHUNK_BYTES = 2**20
_TRAILING_CONTENT_ERRORS = (
    etree.ErrorTypes.ERR_DOCUMENT_END,
    etree.ErrorTypes.ERR_RESERVED_XML_NAME,
)
_MAX_ERRORS = 100


def parse_stream_items(chunks: Iterable[bytes]) -> Iterator[tuple[int, Element | ArticleError]]:
    """Yield each item or error with its line number. An item is cleared when iteration resumes.

    If the document has no known item element, yield its root.
    """
    segments = _split_at_items(chunks)
    raw_head = next(segments)
    # XML allows nothing before the declaration, but templates often emit blank lines there.
    head = _sanitize_segment(_WORDPRESS_TERMS.sub(b"", raw_head.lstrip()))
    line = 1 + raw_head.count(b"\n") - head.count(b"\n")
    parser, error_count, has_items, is_parser_closed = _create_parser(), 0, False, False
    for index, segment in enumerate(itertools.chain([head], segments)):
        start_line, line = line, line + segment.count(b"\n")
        if is_parser_closed:  # Resume with a new parser. Blank lines preserve the line numbers.
            parser = _create_parser()
            _send_to_parser(
                parser, head + b"\n" * (start_line - 1 - head.count(b"\n")) * bool(error_count)
            )
        item_error, is_parser_closed = None, False
        try:
            _send_to_parser(parser, _sanitize_segment(segment) if index else segment)
        except (etree.XMLSyntaxError, ArticleError) as error:
            item_error, is_parser_closed = error, True
        for item in filter(is_outermost, (item for _, item in parser.read_events())):
            # Ignore content after the root: another document, or a server's diagnostics.
            item_error = (
                None
                if getattr(item_error, "code", None) in _TRAILING_CONTENT_ERRORS
                else item_error
            )
            if item.getparent() is None and not is_parser_closed:
                item_error, is_parser_closed = _close_parser(parser), True
            has_items = True
            if is_post(item):
                yield start_line, item
            _release_item(item)
        if item_error:
            item_error = (
                item_error
                if isinstance(item_error, ArticleError)
                else make_syntax_error(item_error)
            )
            if not index or (error_count := error_count + 1) > _MAX_ERRORS:
                raise IncompleteFileError(str(item_error))
            yield start_line, item_error
    if is_parser_closed or has_items or is_xml_feed(head):
        if not is_parser_closed and (item_error := _close_parser(parser)):
            raise IncompleteFileError(str(item_error))
        return
    try:
        yield 1, parser.close()
    except etree.XMLSyntaxError as error:
        raise make_syntax_error(error) from None


def _close_parser(parser: etree.XMLPullParser[Element]) -> ArticleError | None:
    """Close `parser` and return its syntax error, if any."""
    try:
        parser.close()
    except etree.XMLSyntaxError as error:
        # An undeclared namespace prefix does not prevent reading the items.
        log = parser.feed_error_log.filter_from_errors()
        if not log or any(entry.domain_name != "NAMESPACE" for entry in log):
            return make_syntax_error(error)
    return None


def _create_parser() -> etree.XMLPullParser[Element]:
    return etree.XMLPullParser(["end"], tag=ITEM_TAGS, **PARSER_OPTIONS)


def _send_to_parser(parser: etree.XMLPullParser[Element], xml: bytes) -> None:
    """Feed `xml` to `parser` in chunks, since libxml2 accepts at most 10 MB per call."""
    for start in range(0, len(xml), _FEED_CHUNK_BYTES):
        parser.feed(xml[start : start + _FEED_CHUNK_BYTES])


def _split_at_items(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the bytes before the first item, then those from each item's start to the next."""
    buffer, start_pattern, search_offset = bytearray(), _ITEM_START, 0
    for chunk in chunks:
        buffer += chunk
        yielded_offset = 0
        while match := start_pattern.search(buffer, search_offset):
            yield bytes(buffer[yielded_offset : match.start()])
            yielded_offset, search_offset = match.start(), match.end()
            # Match only the first item's tag from now on, since NITF may be nested in an item.
            # The NewsML-G2 item types are siblings, so any of them matches.
            if start_pattern is _ITEM_START:
                name = re.sub(rb"\b[a-z]+Item$", rb"[a-z]+Item", re.escape(bytes(match[0])))
                start_pattern = re.compile(name + rb"(?=[\s>])")
        del buffer[:yielded_offset]
        search_offset = max(search_offset - yielded_offset, len(buffer) - _MAX_START_TAG_BYTES)
        if len(buffer) > MAX_RECORD_BYTES:
            raise make_size_error()
    yield bytes(buffer)


def _sanitize_segment(segment: bytes) -> bytes:
    check_xml(segment)
    decode_utf8(segment)
    return repair_xml(segment)


def _release_item(item: Element) -> None:
    """Free `item` and all preceding elements, except the <language> that later items inherit."""
    item.clear()
    for ancestor in (item, *item.iterancestors()):
        siblings = list(ancestor.itersiblings(preceding=True))
        language = next(
            (element for element in siblings if get_local_name(element) == "language"), None
        )
        for element in siblings:
            if element is not language and (parent := element.getparent()) is not None:
                parent.remove(element)
