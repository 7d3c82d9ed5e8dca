"""Convert an RSS, Atom or WordPress item, or custom XML, to a dict of fields."""

import re
from html import escape
from typing import Any
from urllib.parse import urljoin

from lxml import etree

from ...errors import ArticleError
from ...fields import get_field_for_name
from ...markup.fragments import HTML_TAGS, decode_entities
from ...markup.trees import collapse_whitespace
from ..feeds import FeedItem

Element = etree._Element

_ATOM = ("{http://www.w3.org/2005/Atom}", "{http://purl.org/atom/ns#}")
# Extensions that reuse RSS and Atom element names for other data, such as an image's title.
_IGNORED_EXTENSIONS = re.compile(
    r"search\.yahoo\.com/mrss|itunes\.com|/excerpt/|^(?:media|itunes):"
)
# WordPress exports every stored object as an item.
_NON_POST_TYPES = re.compile(
    r"attachment|page|revision|nav_menu_item|custom_css|customize_changeset|oembed_cache|"
    r"user_request|feedback|wp_.*|acf-.*|wpcf7_.*|elementor_.*"
)
_SHORTCODE = re.compile(r"\[(?:/[a-z][\w-]*+|[a-z][\w-]*+ ++[\w-]++=[^\[\]]*+)\]")
_HTML_TAG = re.compile(HTML_TAGS)
_URL_LISTS = {
    "opml": "OPML, a list of feeds without articles: give their URLs to `newsdesk feed`",
    "sitemapindex": "a sitemap index, which has no articles: give the news sitemaps that it lists",
    "urlset": "a sitemap without news entries, so it has URLs but no text: give the pages",
}


def get_local_name(element: Element) -> str:
    """Return the tag of `element` without its namespace or undeclared prefix."""
    return str(element.tag).rpartition("}")[2].rpartition(":")[2]


def parse_feed_item(item: Element) -> FeedItem:
    fields = FeedItem(category=[], language=_get_language(item))
    namespace = str(item.tag).removesuffix(get_local_name(item))
    extensions = []
    for child in item.iterchildren("*"):
        name = get_local_name(child)
        if name in ("category", "subject"):
            scheme = child.get("scheme") or child.get("domain")
            fields["category"].append({"scheme": scheme, "value": child.get("term") or child.text})
        elif name == "link":
            if child.get("rel", "alternate") == "alternate" and not fields.get("link"):
                fields["link"] = _resolve_link(child)
        elif name == "control":  # From the Atom Publishing Protocol.
            fields["draft"] = child.findtext("{*}draft")
        elif child.tag == namespace + name:
            fields[name] = fields.get(name) or _get_content(child)
        elif not _IGNORED_EXTENSIONS.search(str(child.tag)):
            extensions.append((name, _get_content(child)))
    core_fields = {get_field_for_name(name): value for name, value in fields.items() if value}
    for name, value in extensions:
        # An extension overrides a core id, title or body only to provide a longer body.
        field = get_field_for_name(name)
        is_better_body = field == "body" and (
            name == "encoded" or len(value) > len(core_fields.get(field, ""))
        )
        if not fields.get(name) and (
            is_better_body or field not in ("id", "title", "body") or field not in core_fields
        ):
            fields[name] = value
    # Video and podcast feeds may describe an item only in an extension.
    for child in item.iter("{*}description", "{*}summary"):
        fields["description"] = fields.get("description") or _get_content(child)
    return _normalize_wordpress_post(item, fields) if "post_type" in fields else fields


def is_post(item: Element) -> bool:
    """Return False for a WordPress item that is not a post, such as an attachment."""
    post_type = item.findtext("{*}post_type")
    if post_type is None:
        return True
    if _NON_POST_TYPES.fullmatch(post_type.strip()) or _get_text(item.find("{*}status")) in (
        "trash",
        "auto-draft",
    ):
        return False
    return post_type.strip() == "post" or any(map(_get_text, item.iterchildren("{*}encoded")))


def convert_element(element: Element) -> Any:
    """Convert custom XML to JSON-like values, so that JSON field extraction applies."""
    if element.getparent() is None and get_local_name(element) in _URL_LISTS:
        return _convert_url_list(element)
    names = [get_local_name(child) for child in element.iterchildren("*")]
    record: dict[str, Any] = {str(key).rpartition("}")[2]: value for key, value in element.items()}
    is_text = get_field_for_name(get_local_name(element)) in ("title", "body", "teaser")
    is_record = any(get_field_for_name(name) in ("id", "title", "body") for name in names)
    if not names or (not is_record and (is_text or all(map(_HTML_TAG.fullmatch, names)))):
        return _get_content(element) or ("" if is_text or "nil" in record else record or "")
    values: dict[str, list[Any]] = {}
    for name, child in zip(names, element.iterchildren("*"), strict=True):
        values.setdefault(name, []).append(convert_element(child))
    if get_field_for_name(get_local_name(element)) == "label" and len(values) == 1:
        return values.popitem()[1]  # A wrapper, such as <categories> around each <category>.
    if "p" in values:
        values.setdefault("paragraphs", values.pop("p"))
    return record | {name: items[0] if len(items) == 1 else items for name, items in values.items()}


def _convert_url_list(root: Element) -> dict[str, Any]:
    """Return the headlines of a news sitemap. Reject the lists of URLs that have none."""
    items = [
        {
            "id": _get_text(url.find("{*}loc")),
            "url": _get_text(url.find("{*}loc")),
            "title": _get_text(news.find("{*}title")),
            "date": _get_text(news.find("{*}publication_date")),
            "language": _get_text(news.find("{*}publication/{*}language")),
        }
        for url in root.iterchildren("{*}url")
        for news in url.iterchildren("{*}news")
    ]
    if not items:
        raise ArticleError(f"this is {_URL_LISTS[get_local_name(root)]}")
    return {"items": items}


def _normalize_wordpress_post(item: Element, fields: FeedItem) -> FeedItem:
    fields["category"] = [
        category.text
        for category in item.iterchildren("category")
        if category.get("domain", "category") == "category"
        and "uncategorized" not in (category.get("nicename"), _get_text(category).lower())
    ]
    fields["encoded"] = _SHORTCODE.sub(" ", fields.get("encoded") or "")
    fields["private"] = bool(fields.get("post_password"))
    if "-0001" in fields.get("pubDate", ""):  # WordPress's placeholder year for drafts.
        del fields["pubDate"]
    return fields


def _get_content(element: Element) -> str:
    """Return the text of `element`, or its inner HTML if it has children."""
    if len(element) == 0:
        text = (element.text or "").strip()
        return _convert_atom_text(element, text) if str(element.tag).startswith(_ATOM) else text
    # Serialize Atom's XHTML, or unescaped HTML in RSS, as an HTML body.
    for part in element.iter("*"):
        part.tag = get_local_name(part)
    markup = etree.tostring(element, encoding="unicode", with_tail=False, method="html")
    return f"<div>{markup[markup.index('>') + 1 : markup.rindex('<')]}</div>"


def _convert_atom_text(element: Element, text: str) -> str:
    content_type = element.get("type", "").lower()
    if element.get("mode") == "base64" or (
        "/" in content_type and not re.search(r"^text/|xml$", content_type)
    ):
        return ""  # Binary content, such as an image.
    # Atom's default type is text, but many feeds omit the type for HTML or HTML entities.
    is_text = content_type in ("text", "text/plain")
    if not content_type and get_local_name(element) == "title" and "</" not in text:
        is_text, text = True, decode_entities(text)
    return f"<p>{escape(text)}</p>" if is_text and ("<" in text or "&" in text) else text


def _resolve_link(link: Element) -> str:
    target = link.get("href") or _get_text(link)
    try:
        return target and urljoin(link.base or "", target)
    except ValueError:
        return target


def _get_language(item: Element) -> str | None:
    for element in (item, *item.iterancestors()):
        if language := element.get("{http://www.w3.org/XML/1998/namespace}lang"):
            return language
    return _get_text(next(item.itersiblings("{*}language", preceding=True), None))


def _get_text(element: Element | None) -> str:
    return "" if element is None else collapse_whitespace(element.text or "")
