"""Input size limits, each far above the size of real articles."""

import re

from .errors import SizeLimitError

MAX_RECORD_BYTES = 32 * 2**20
MAX_RECORD_ELEMENTS = 500_000
"""JSON values, XML tags or cells per record. Each can use 100 times its size in memory."""
MAX_HTML_TAGS = 100_000
MAX_PAGE_CHARACTERS = 8_000_000
MAX_TEXT_CHARACTERS = 2_000_000
"""Body plus links, without markup. Classification uses up to 100 bytes per character."""
MAX_LABELS = 20_000
MAX_NAME_CHARACTERS = 2000
"""Applies to an id, a label and each field copied to the label record."""

_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


def make_size_error(limit: int = MAX_RECORD_BYTES) -> SizeLimitError:
    return SizeLimitError(f"the record is larger than {limit // 2**20} MiB")


def make_count_error(element_name: str, limit: int = MAX_RECORD_ELEMENTS) -> SizeLimitError:
    return SizeLimitError(f"the record has more than {limit:,} {element_name}")


def check_json(record: bytes) -> None:
    """Raise SizeLimitError if the JSON `record` exceeds a limit, without decoding it."""
    if len(record) > MAX_RECORD_BYTES:
        raise make_size_error()
    if len(record) > MAX_RECORD_ELEMENTS and _count_bytes(record, b",[{") > MAX_RECORD_ELEMENTS:
        # Each element has at most two strings: its key and its value.
        without_strings = _JSON_STRING.sub(b"", record, 2 * MAX_RECORD_ELEMENTS)
        if _count_bytes(without_strings, b',[{"') > MAX_RECORD_ELEMENTS:
            raise make_count_error("JSON values")


def check_html(html: str) -> None:
    if len(html) > MAX_HTML_TAGS and html.count("<") > MAX_HTML_TAGS:
        raise make_count_error("tags", MAX_HTML_TAGS)


def check_xml(record: bytes) -> None:
    if len(record) > MAX_RECORD_BYTES:
        raise make_size_error()
    if len(record) > MAX_RECORD_ELEMENTS and _count_bytes(record, b"<=&") > MAX_RECORD_ELEMENTS:
        raise make_count_error("tags, attributes and entities")


def _count_bytes(record: bytes, byte_values: bytes) -> int:
    return sum(map(record.count, byte_values))
