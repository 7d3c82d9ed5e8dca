"""Parse items from XML. External entities and DTDs are never loaded; libxml2 limits expansion."""

import re
from collections.abc import Sequence
from html import unescape
from html.entities import html5
from typing import Any

import turbohtml
from lxml import etree

from ...errors import MalformedInputError
from ...limits import check_html, check_xml
from ...markup import trees
from ...raw_articles import ExtractedFields
from ..streams import decode_utf8
from .feed_items import Element, convert_element, get_local_name, is_post, parse_feed_item
from .newsml_1 import extract_newsml_1_fields, is_text
from .newsml_g2 import extract_g2_fields, get_code
from .nitf import extract_nitf_fields

# Keep the default collect_ids: disabling it makes libxml2 load external DTDs despite load_dtd.
PARSER_OPTIONS: dict[str, Any] = {
    "resolve_entities": "internal",
    "load_dtd": False,
    "no_network": True,
    "remove_comments": True,
    "remove_pis": True,
}
_G2_ITEMS = ("newsItem", "packageItem", "conceptItem", "planningItem", "knowledgeItem")
_WIRE_EXTRACTORS = {"NewsItem": extract_newsml_1_fields, "nitf": extract_nitf_fields}
_WIRE_EXTRACTORS.update(dict.fromkeys(_G2_ITEMS, extract_g2_fields))
_FEED_ITEMS = ("item", "entry")
ITEM_NAMES = (*_WIRE_EXTRACTORS, *_FEED_ITEMS)
ITEM_TAGS = [f"{{*}}{name}" for name in ITEM_NAMES]
Item = Element | turbohtml.Element

_MAX_FAST_PATH_BYTES = 2**17  # Larger messages use lxml, which limits nesting depth.
_PARSER = etree.XMLParser(**PARSER_OPTIONS)
_RECOVERING_PARSER = etree.XMLParser(**PARSER_OPTIONS, recover=True)
_DOCTYPE = re.compile(rb"\A(?:[^<]++|<\?|<!--.*?-->)*+<!DOCTYPE[^\[>]*+\[.*?\]\s*>", re.DOTALL)
_PARAMETER_ENTITY = re.compile(rb"%[\w.-]++;")
_CONTROLS = bytes(set(range(32)) - set(b"\t\n\r"))
_CONTROLS_TO_SPACES = bytes.maketrans(_CONTROLS, b" " * len(_CONTROLS))
_REPAIRABLE = re.compile(
    rb"""<!\[CDATA\[.*?(?:\]\]>|\Z)
    | &(?!(?:amp|lt|gt|quot|apos);)(?P<entity>\#[0-9]{1,7};|\#x[0-9a-fA-F]{1,6};|\w{1,31};)?
    | <(?![A-Za-z_/!?\x80-\xff])
    | (?P<open><(?P<void>br|hr|img)(?:\s[^<>]*+)?)(?<!/)>""",
    re.DOTALL | re.VERBOSE,
)


def parse_message_items(value: bytes, recover: bool = False) -> Sequence[Item]:
    """Return the items in the UTF-8 `value`. With `recover`, read what precedes a syntax error."""
    check_xml(value)
    if wire_items := _try_parse_wire_items(value):
        return wire_items
    try:
        root = etree.fromstring(value, _PARSER)
    except etree.XMLSyntaxError:
        try:
            root = etree.fromstring(repair_xml(value), _RECOVERING_PARSER if recover else _PARSER)
        except etree.XMLSyntaxError as error:
            decode_utf8(value)  # Its error names the remedy.
            raise make_syntax_error(error) from None
    if root is None:
        raise MalformedInputError("invalid XML: it has no root element")
    return [_convert_wire_item(item) for item in root.iter(ITEM_TAGS) if is_outermost(item)] or [
        root
    ]


def read_item(item: Item, scheme: str | None) -> dict[str, Any]:
    """Return `ExtractedFields` for a wire item, or else a record for JSON field extraction."""
    item = _convert_wire_item(item)
    if isinstance(item, turbohtml.Element):
        fields = _WIRE_EXTRACTORS[trees.get_local_name(item)](item, scheme)
        return ExtractedFields(fields, plain=True)
    if is_feed_item(item):
        return parse_feed_item(item)
    record = convert_element(item)
    return record if isinstance(record, dict) else {get_local_name(item): record}


def is_feed_item(item: Element) -> bool:
    return get_local_name(item) in _FEED_ITEMS


def is_story(item: Item) -> bool:
    if not isinstance(item, turbohtml.Element):
        return is_post(item)
    item_class = trees.get_children(trees.get_children(item).get("itemMeta")).get("itemClass")
    return is_text(item) if item_class is None else get_code(item_class) == "text"


def _try_parse_wire_items(value: bytes) -> list[turbohtml.Element]:
    """Parse wire items without lxml. Return [] if `value` needs DTD entities, CDATA or repair."""
    # Searching for one byte is faster than for nine, and most messages have no bracket.
    if len(value) > _MAX_FAST_PATH_BYTES or (b"[" in value and b"<![CDATA[" in value):
        return []
    try:
        root = turbohtml.parse_xml(value.decode()).root
    except turbohtml.HTMLParseError, UnicodeDecodeError:
        return []
    if root is None or trees.get_local_name(root) in _FEED_ITEMS:
        return []
    if trees.get_local_name(root) in _WIRE_EXTRACTORS:
        return [root]
    container = trees.get_children(root).get("itemSet", root)
    elements = (node for node in container if isinstance(node, turbohtml.Element))
    return [element for element in elements if trees.get_local_name(element) in _WIRE_EXTRACTORS]


def _convert_wire_item(item: Item) -> Item:
    """Convert an lxml wire item to a turbohtml tree. Return any other `item` unchanged."""
    if isinstance(item, turbohtml.Element) or get_local_name(item) not in _WIRE_EXTRACTORS:
        return item
    check_html(xml := etree.tostring(item, encoding="unicode", with_tail=False))
    try:
        return turbohtml.parse_xml(xml).root  # pyright: ignore[reportReturnType]
    except turbohtml.HTMLParseError as error:  # Such as an undeclared prefix.
        raise make_syntax_error(error) from None


def is_outermost(item: Element) -> bool:
    return next(item.iterancestors(ITEM_TAGS), None) is None


def repair_xml(xml: bytes) -> bytes:
    """Repair control characters, HTML entities, unclosed <br>, <hr> and <img>, and bare & or <.

    Also remove parameter entities from the DOCTYPE, since external DTDs are never loaded.
    """
    xml = _DOCTYPE.sub(lambda doctype: _PARAMETER_ENTITY.sub(b"", doctype[0]), xml)
    closed_tags = {name for name in (b"br", b"hr", b"img") if b"</%b" % name in xml}
    return _REPAIRABLE.sub(
        lambda match: _repair_match(match, closed_tags), xml.translate(_CONTROLS_TO_SPACES)
    )


def make_syntax_error(error: Exception) -> MalformedInputError:
    return MalformedInputError(f"invalid XML: {getattr(error, 'msg', error)}"[:300])


def _repair_match(match: re.Match[bytes], closed_tags: set[bytes]) -> bytes:
    if match["void"]:
        return match[0] if match["void"] in closed_tags else match["open"] + b"/>"
    if not (entity := match["entity"]):
        return {b"&": b"&amp;", b"<": b"&lt;"}.get(match[0], match[0])
    name = entity.decode()
    # `unescape` returns "" for a character reference that XML forbids, such as &#11;.
    characters = (unescape(f"&{name}") or " ") if name[0] == "#" else html5.get(name, "")
    codes = (max(code, 32) if code not in (9, 10, 13) else code for code in map(ord, characters))
    return b"".join(b"&#%d;" % code for code in codes) or match[0]
