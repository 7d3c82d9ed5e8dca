"""Detect a format from its leading bytes, and identify unsupported formats in errors."""

import re
from typing import Literal

from ..errors import MalformedInputError
from ..markup.fragments import HTML_TAGS

BOM = b"\xef\xbb\xbf"
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
PARQUET_SIGNATURE = b"PAR1"
WARC_SIGNATURE = b"WARC/"
CONTAINER_SIGNATURES = (*WORKBOOK_SIGNATURES, PARQUET_SIGNATURE, WARC_SIGNATURE)

_JSON = re.compile(rb'\{|\[[\s\d.,-]*+(?:[\[{"]|\]?\s*+\Z)|"\w++"\s*+:')
_JSON_FEED = re.compile(rb'jsonfeed\.org|"rss"\s*+:')
_ROOT = re.compile(
    rb"(?:<\?.*?\?>\s*+|<!--.*?-->\s*+|<!DOCTYPE(?:[^\[>]++|\[.*?\])*+>\s*+)*+"
    rb"<(?:[\w.-]++:)?([A-Za-z_][\w.-]*+)(?=[\s/>]|\Z)",
    re.DOTALL | re.IGNORECASE,
)
_HTML_ROOT = re.compile(HTML_TAGS.encode(), re.IGNORECASE)
_XML_ROOT = re.compile(rb"news(?:Item|Message)|NewsML|nitf|rss|feed|RDF")
_MORE_TAGS = re.compile(rb"</|>\s*+<|\A[^>]*+\Z")
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f].", re.DOTALL)
# Teletype formats start with SOH, a service identifier and a message number.
_TELETYPE = re.compile(rb"[\0\x16\s]*+\x01\s*+(?:([A-Za-z]\d{4}(?! \d ))|[A-Za-z]{1,4} ?\d{3})")
_UNSUPPORTED_SIGNATURES = {
    (b"\xff\xfe", b"\xfe\xff"): "UTF-16 text: send UTF-8, or give --encoding utf-16",
    (b"Obj\x01", b"\xc3\x01"): "Avro: convert it to JSON",
    WORKBOOK_SIGNATURES: "an office or zip file: send each article as a message",
    (PARQUET_SIGNATURE,): "Parquet: send each article as a message",
    (WARC_SIGNATURE,): "a WARC archive: send each page as a message",
    (b"%PDF-",): "a PDF: extract its text",
    (b"\x1f\x8b", b"\x28\xb5\x2f\xfd"): "compressed: unpack it, or let Kafka do the compressing",
}


def strip_bom_and_whitespace(value: bytes) -> bytes:
    """Remove a leading byte-order mark and whitespace from `value`."""
    return value.removeprefix(BOM).lstrip()


def detect_syntax(head: bytes) -> Literal["json", "xml", "text"]:
    """Return the syntax of `head`. HTML is reported as "text", since any body may contain HTML."""
    if _JSON.match(head):
        return "json"
    if not head.startswith(b"<"):
        return "text"
    root, has_declaration = get_root_name(head), head.startswith(b"<?xml")
    if root.lower() == b"html" or (not has_declaration and _HTML_ROOT.fullmatch(root)):
        return "text"
    if has_declaration or _XML_ROOT.fullmatch(root) or (root and _MORE_TAGS.search(head)):
        return "xml"
    return "text"


def get_root_name(head: bytes) -> bytes:
    """Return the root element's name without its namespace prefix, or b"" if there is none."""
    match = _ROOT.match(head)
    return match[1] if match else b""


def is_xml_feed(head: bytes) -> bool:
    return get_root_name(head) in (b"rss", b"feed", b"RDF")


def is_json_feed(document: bytes) -> bool:
    return document.startswith(b"{") and _JSON_FEED.search(document) is not None


def reject_binary(head: bytes) -> None:
    for signatures, description in _UNSUPPORTED_SIGNATURES.items():
        if head.startswith(signatures):
            raise MalformedInputError(f"this is {description}")
    if head[257:262] == b"ustar":
        raise MalformedInputError("this is a tar archive: unpack it, and give the directory")
    if teletype_match := _TELETYPE.match(head):
        name = "ANPA 1312" if teletype_match[1] else "IPTC 7901"
        raise MalformedInputError(
            f"this is {name}, which is not read: ask for NITF, NewsML or ninjs"
        )
    if _CONTROL.search(head, 0, 64):
        raise MalformedInputError(
            "this is binary data, such as Avro or Protobuf, or UTF-16 text without --encoding"
        )


def make_encoding_error() -> MalformedInputError:
    return MalformedInputError(
        "the text is not UTF-8: save it as UTF-8; articles take an --encoding, such as cp1252"
    )
