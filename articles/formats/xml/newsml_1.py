"""Read NewsML 1.0 to 1.2."""

import re
from typing import Any

from turbohtml import Element

from ...markup.trees import (
    find_children,
    get_attribute,
    get_children,
    get_local_name,
    get_text,
    iter_descendants,
)
from ..ninjs import get_no_text_reason
from ..subjects import extract_true_labels
from .nitf import extract_content

_REVISION = re.compile(r"(urn:newsml:[^:]+:[^:]+:.+):\d+[A-Z]?", re.IGNORECASE)
_MIN_UNIQUE_DUID_LENGTH = 16
_TITLE_ROLES = ("title", "headline")
_SECONDARY_ROLE = re.compile(
    r"caption|credit|thumbnail|preview|quicklook|picture|photo|image", re.I
)
_SUBJECT_TAGS = ("Subject", "SubjectMatter", "SubjectDetail")


def extract_newsml_1_fields(item: Element, scheme: str | None) -> dict[str, Any]:
    """Return the `RawArticle` fields of a NewsItem."""
    parts = get_children(item)
    identifier = get_children(get_children(parts.get("Identification")).get("NewsIdentifier"))
    management = get_children(parts.get("NewsManagement"))
    headline = next((line for line in iter_descendants(item, "HeadLine") if get_text(line)), None)
    title, body, links = _extract_story_content(item, headline)
    subjects = map(_get_formal_name, iter_descendants(item, *_SUBJECT_TAGS) if scheme else ())
    # IPTC Subject Codes have eight digits. `--subject-scheme subject` selects provider codes.
    codes = [
        f"subj:{code}" if re.fullmatch(r"\d{8}", code) else f"subject:{code}"
        for code in subjects
        if code
    ]
    status = _get_formal_name(management.get("Status")).lower()
    xml_languages = (
        node.attr("xml:lang") for node in (item, *iter_descendants(item, "NewsComponent"))
    )
    language = _get_formal_name(next(iter_descendants(item, "Language"), None))
    return {
        "id": _get_story_id(item, identifier),
        "title": title,
        "body": body,
        "links": links,
        "labels": extract_true_labels(({"qcode": code} for code in codes), scheme)
        if scheme
        else (),
        "language": language or next(filter(None, xml_languages), None),
        "date": get_text(management.get("ThisRevisionCreated"))
        or get_text(management.get("FirstCreated")),
        "version": get_text(identifier.get("RevisionId")),
        "status": status,
        "embargoed": _get_embargo_end(parts["NewsManagement"]) if status == "embargoed" else None,
        "no_text": get_no_text_reason("text" if is_text(item) else "media", title, body),
    }


def is_text(item: Element) -> bool:
    media_types = {
        _get_formal_name(media_type).lower() for media_type in iter_descendants(item, "MediaType")
    }
    return not media_types or not media_types <= {"photo", "graphic", "video", "audio", "animation"}


def _get_story_id(item: Element, identifier: dict[str, Element]) -> str | None:
    """Return the item's URN without its revision. NewsItemId is unique per provider and day."""
    if match := _REVISION.fullmatch(get_text(identifier.get("PublicIdentifier"))):
        return match[1]
    parts = [get_text(identifier.get(name)) for name in ("ProviderId", "DateId", "NewsItemId")]
    if parts[2]:
        return ":".join(["urn:newsml", *parts])
    # A Duid is only guaranteed unique in its document. Assume that a long one is globally unique.
    duids = (get_attribute(element, "Duid") for element in item.iter_elements(include_self=True))
    return next((duid for duid in duids if len(duid) >= _MIN_UNIQUE_DUID_LENGTH), None)


def _extract_story_content(
    item: Element, headline: Element | None
) -> tuple[str, str, tuple[str, ...]]:
    """Return the title, body and links of the NewsComponent that contains `headline`.

    Other components are translations or sidebars.
    """
    story = (
        item if headline is None else next(iter(_find_ancestors(headline, "NewsComponent")), item)
    )
    containers = [*iter_descendants(story, "DataContent")] or [
        *iter_descendants(item, "DataContent")
    ]
    title, texts, captions, links = get_text(headline), {}, {}, []
    roles = {
        component: get_children(component).get("Role")
        for component in iter_descendants(item, "NewsComponent")
    }
    used_equivalents: set[Element] = set()
    for container in containers:
        components = _find_ancestors(container, "NewsComponent")
        equivalents = {
            component for component in components if component.attr("EquivalentsList") == "yes"
        }
        if used_equivalents & equivalents or _find_ancestors(container, "Encoding"):
            continue
        role = _get_formal_name(roles.get(components[0]) if components else None).lower()
        title, text, content_links = extract_content(container, title)
        if role in _TITLE_ROLES:
            title = title or text
        elif _SECONDARY_ROLE.search(role):
            captions[text] = None
        elif text:
            texts[text] = None
            links += content_links
            used_equivalents |= equivalents
    body = "\n".join(texts or captions) or get_text(
        next(iter_descendants(story, "SubHeadLine"), None)
    )
    return title, body, tuple(links)


def _get_embargo_end(management: Element) -> str | bool:
    for change in map(get_children, find_children(management, "StatusWillChange")):
        if _get_formal_name(change.get("FutureStatus")).lower() == "usable":
            return get_text(change.get("DateAndTime")) or True
    return True


def _find_ancestors(element: Element, name: str) -> list[Element]:
    return [
        node
        for node in element.ancestors
        if isinstance(node, Element) and get_local_name(node) == name
    ]


def _get_formal_name(element: Element | None) -> str:
    return get_attribute(element, "FormalName") or get_text(element)
