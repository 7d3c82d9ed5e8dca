"""Extract the text and links of an HTML fragment, such as a CMS body field.

Also distinguish HTML from plain text containing `<`, such as `<ann@example.org>` or `<IBM>`.
"""

import functools
import re
from html import unescape

from turbohtml import Element, parse_fragment

from ..limits import MAX_RECORD_ELEMENTS, check_html, make_count_error
from .trees import read_tree

HTML_TAGS = (
    "a|abbr|address|article|aside|b|big|blockquote|body|br|center|cite|code|dd|div|dl|dt|em|"
    "figure|font|footer|form|frameset|h[1-6]|head|header|hr|html|i|iframe|img|li|link|main|meta|"
    "nav|noscript|ol|p|pre|script|section|small|span|strong|style|sub|sup|svg|table|td|title|tr|"
    "tt|u|ul|video"
)
# A bare <B> or <HR> may be a stock ticker, so upper-case tags need an end tag or an attribute.
_HTML = re.compile(
    rf"""<(?:
        (?:p|br|li|hr|div|h[1-6])> | (?i:
        /(?:{HTML_TAGS})\s*+> | (?:{HTML_TAGS})\s++[a-z-]++\s*+=[^<>]*+> | (?:br|hr|p)\s*+/> |
        (?:html|body|head|script|style)> | !doctype\ html
    ))""",
    re.VERBOSE | re.ASCII,
)
_STARTS_WITH_BLOCK = re.compile(r"\s*+<(?:P|H[1-6]|PRE|UL|DL|TITLE|CENTER)>", re.IGNORECASE)
_PAGE = re.compile(r"<(?i:!doctype|html|head|body|title)\b")
_PAGE_DETECTION_CHARACTERS = 2000
_ENTITY = re.compile(r"&(?:[a-zA-Z][a-zA-Z0-9]{1,30}|#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6});")
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
"""Comments are removed before parsing, since a comment node would split the surrounding word."""
_RAW_TEXT = ("iframe", "script", "style")
_EMPTY_RAW_TEXT = re.compile(rf"<(?:{'|'.join(_RAW_TEXT)})\b[^<>]*+(?<=/)>", re.IGNORECASE)
"""Feeds use the XHTML form `<iframe/>`, which in HTML would enclose the rest of the document."""
_unescape_cached = functools.lru_cache(4096)(unescape)


def is_html(text: str) -> bool:
    return "<" in text and bool(_HTML.search(text) or _STARTS_WITH_BLOCK.match(text))


def is_page(text: str) -> bool:
    """Return whether `text` is a complete HTML page rather than a fragment."""
    return _PAGE.search(text, 0, _PAGE_DETECTION_CHARACTERS) is not None and is_html(text)


def decode_entities(text: str) -> str:
    """Decode only entities that end in `;`. `html.unescape` would also alter `?a=1&copy=2`."""
    return _ENTITY.sub(_decode_entity, _check_entity_count(text))


def close_comments(html: str) -> str:
    """End unterminated comments at the next `>`, as old pages expect, not at the end of `html`."""
    last_start = html.rfind("<!--")
    if last_start < 0 or html.find("-->", last_start) >= 0:
        return html
    closed, terminator, unclosed = html.rpartition("-->")
    return closed + terminator + unclosed.replace("<!--", "<!")


def read_markup(text: str, title: str = "") -> tuple[str, str, tuple[str, ...]]:
    """Return the title, text and links of `text`, which is HTML, escaped HTML or plain text."""
    if not is_html(text):
        text = decode_entities(text)
        if not is_html(text):
            return title, text, ()
    return read_fragment(text, title)


def read_fragment(html: str, title: str = "") -> tuple[str, str, tuple[str, ...]]:
    """Return the title (`title`, or else the first heading), the text and the link targets."""
    check_html(html)
    html = _check_entity_count(html).replace("\0", " ")
    if "!" in html:  # Searching for one character is ten times faster than for `<!--`.
        html = _COMMENT.sub("", close_comments(html))
    root = _parse_html(html)
    if next(root.iter_elements(_RAW_TEXT), None) is not None and _EMPTY_RAW_TEXT.search(html):
        root = _parse_html(_EMPTY_RAW_TEXT.sub("<br>", html))
    return read_tree(root, title)


def _parse_html(html: str) -> Element:
    # <template> is the only context element that accepts both table cells and other content.
    return parse_fragment(html, "template", positions=False)


def _check_entity_count(text: str) -> str:
    if len(text) > MAX_RECORD_ELEMENTS and text.count("&") > MAX_RECORD_ELEMENTS:
        raise make_count_error("entities")
    return text


def _decode_entity(entity: re.Match[str]) -> str:
    return _unescape_cached(entity[0])
