"""Read IPTC ninjs 1.x, 2.x and 3.x."""

import re
from collections.abc import Iterable
from typing import Any

from ..errors import ArticleError
from ..fields import Record
from .subjects import extract_true_labels

RECORD_ROLE = "newsdesk"
"""The role of the entry that embeds the label record in an output item."""

_NINJS_KEY = re.compile(
    r"(?:body|headline|description)_.*|type|headline|\$?standard|(?:version|first)created|"
    r"pubstatus|descriptions|subjects?|renditions|associations|embargoed.*|by|byline|slugline"
)
_NON_NINJS_KEYS = frozenset(
    {"body", "text", "content", "description", "abstract", "label", "labels", "category", "section"}
)
_EXCERPT_ROLES = frozenset({"lead", "intro", "teaser", "summary", "abstract", "short", "sms"})
_NON_STORY_ROLES = frozenset({"creditline", "credit", "writer", "byline", "copyright", RECORD_ROLE})
_MAIN_ROLE = re.compile(r"(?:.*[:/])?(?:main\w*|headline|)", re.IGNORECASE)
_SECONDARY_ROLE = re.compile(r"kicker|sub|over|super|strap|dach|eyebrow|label|slug", re.IGNORECASE)


def is_ninjs(item: Record) -> bool:
    if "bodies" in item or ("headlines" in item and not isinstance(item["headlines"], dict)):
        return True
    if "uri" not in item or isinstance(item.get("headline"), dict):
        return False
    keys = set(map(str.lower, item))
    return _NON_NINJS_KEYS.isdisjoint(keys) and any(map(_NINJS_KEY.fullmatch, keys))


def extract_ninjs_fields(item: Record, scheme: str | None) -> dict[str, Any]:
    """Return the `RawArticle` fields of `item`, except `status` and `embargoed`."""
    keys = {key.lower(): key for key in item}  # Keys are camel case in 3.x, lower case in 2.x.

    def get_value(name: str) -> Any:
        return item[keys[name]] if name in keys else None

    def get_texts(singular: str, plural: str) -> list[tuple[str, str]]:
        """Return (role, text) pairs, as from `bodies` in 2.x and 3.x or `body_text` in 1.x."""
        if plural in keys:
            pairs = [
                (str(entry.get("role", "")), entry.get("value")) for entry in get_objects(plural)
            ]
        else:
            names = [name for name in keys if name.partition("_")[0] == singular]
            pairs = [(name.partition("_")[2], get_value(name)) for name in names]
        if any(not isinstance(text, str | None) for _, text in pairs):
            raise ArticleError(f"the item has a {singular} that is not a string")
        return [
            (role, text)
            for role, text in pairs
            if text and not text.isspace() and role not in _NON_STORY_ROLES
        ]

    def get_objects(name: str) -> list[dict[str, Any]]:
        values = get_value(name) or []
        if not isinstance(values, list) or not all(isinstance(value, dict) for value in values):
            raise ArticleError(f"the field `{name}` is invalid: ninjs requires a list of objects")
        return values

    title = select_main_headline(get_texts("headline", "headlines")) or get_value("title")
    body = _select_body(get_texts("body", "bodies")) or _select_body(
        get_texts("description", "descriptions")
    )
    return {
        "id": get_value("uri") or get_value("guid"),
        "title": title,
        "body": body,
        "labels": extract_true_labels(get_objects("subject") + get_objects("subjects"), scheme)
        if scheme
        else (),
        "language": get_value("language"),
        "date": get_value("versioncreated") or get_value("firstcreated"),
        "version": get_value("version"),
        "url": url
        if isinstance(url := get_value("url") or _get_web_url(get_value("renditions")), str)
        else None,
        "no_text": get_no_text_reason(str(get_value("type") or "text"), title, body),
    }


def get_no_text_reason(item_type: str, title: Any, body: str) -> str | None:
    """Return why an item cannot be classified, or None.

    A title alone suffices for a text item, such as a flash, but not for a picture or an event.
    """
    if body or (title and item_type in ("text", "composite")):
        return None
    missing = "headline or body" if item_type == "text" else "caption or body"
    return f"the {item_type[:40]} item has no {missing}"


def select_main_headline[T](headlines: Iterable[tuple[str, T]]) -> T | None:
    """From (role, headline) pairs, select the main one, or the first without a secondary role."""

    def rank_headline(headline: tuple[str, T]) -> tuple[bool, bool]:
        return not _MAIN_ROLE.fullmatch(headline[0]), bool(_SECONDARY_ROLE.search(headline[0]))

    return min(headlines, key=rank_headline, default=("", None))[1]


def _get_web_url(renditions: Any) -> Any:
    candidates = renditions if isinstance(renditions, list) else []
    pages = (
        rendition
        for rendition in candidates
        if isinstance(rendition, dict) and rendition.get("name") == "web"
    )
    return next(pages, {}).get("href")


def _select_body(texts: list[tuple[str, str]]) -> str:
    """Select the longest full rendition, preferring plain text over markup that has no links."""

    def score_rendition(rendition: tuple[str, str]) -> tuple[bool, bool, int]:
        role, text = rendition
        return role not in _EXCERPT_ROLES, "</" not in text or "href=" in text, len(text)

    return texts[0][1] if len(texts) == 1 else max(texts, key=score_rendition, default=("", ""))[1]
