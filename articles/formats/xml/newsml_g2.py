"""Read NewsML-G2."""

from collections.abc import Iterator
from typing import Any

from turbohtml import Element

from ...markup.trees import find_children, get_attribute, get_children, get_text
from ..ninjs import get_no_text_reason, select_main_headline
from ..subjects import extract_true_labels
from .nitf import extract_content


def extract_g2_fields(item: Element, scheme: str | None) -> dict[str, Any]:
    """Return the `RawArticle` fields of a newsItem or another G2 item."""
    parts = get_children(item)
    meta = get_children(parts.get("itemMeta")) | get_children(parts.get("contentMeta"))
    title, body, links = _extract_headline(parts.get("contentMeta")), "", ()
    content = get_children(parts.get("contentSet"))
    inline = content.get("inlineXML", content.get("inlineData"))
    if inline is not None and "base64" not in get_attribute(inline, "encoding"):
        title, body, links = extract_content(inline, title)
    title = title or get_text(meta.get("title"))
    body = body or get_text(meta.get("description"))
    embargo, item_type = meta.get("embargoed"), get_code(meta.get("itemClass")) or "text"
    return {
        "id": item.attr("guid"),
        "title": title,
        "body": body,
        "links": links,
        "labels": extract_true_labels(_extract_subjects(parts), scheme) if scheme else (),
        "language": get_attribute(meta.get("language"), "tag") or item.attr("xml:lang"),
        "date": get_text(meta.get("versionCreated")),
        "version": item.attr("version"),
        "status": get_code(meta.get("pubStatus")),
        # An empty <embargoed> element means an embargo with no end time yet.
        "embargoed": None if embargo is None else get_text(embargo) or True,
        "no_text": get_no_text_reason(item_type, title, body),
    }


def get_code(element: Element | None) -> str:
    """Return the last part of the `qcode` or `uri` attribute: `usable` for `stat:usable`."""
    if element is None:
        return ""
    name = element.attr("qcode") or element.attr("uri") or ""
    return name.replace("/", ":").rpartition(":")[2]


def _extract_headline(content_meta: Element | None) -> str:
    headlines = find_children(content_meta, "headline")
    if len(headlines) == 1:
        return get_text(headlines[0])
    texts = (
        (get_attribute(headline, "role") or get_attribute(headline, "roleuri"), get_text(headline))
        for headline in headlines
    )
    return select_main_headline((role, text) for role, text in texts if text) or ""


def _extract_subjects(parts: dict[str, Element]) -> Iterator[dict[str, Any]]:
    """Yield each subject's attributes, with its scheme URI resolved from the item's catalog."""
    schemes = find_children(parts.get("catalog"), "scheme")
    catalog = {scheme.attr("alias"): scheme.attr("uri") for scheme in schemes}
    for element in find_children(parts.get("contentMeta"), "subject"):
        subject: dict[str, Any] = dict(element.attrs)
        for concept in find_children(element, "mainConcept"):
            subject.update(concept.attrs)
        alias, _, code = subject.get("qcode", "").partition(":")
        yield subject | {"scheme": catalog.get(alias), "code": code}
