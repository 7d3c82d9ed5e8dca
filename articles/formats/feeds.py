"""Read an item of RSS, Atom, JSON Feed or a WordPress export."""

import re
from typing import Any

from ..fields import extract_common_fields
from ..raw_articles import hash_text
from ..records import Article
from .publication import extract_publication_fields
from .subjects import extract_true_labels

_MARKUP_WITHOUT_TEXT = re.compile(r"(?:<[^<>]*+>|&nbsp;|&#160;|\s)++")


class FeedItem(dict[str, Any]):
    """A feed item, keyed by its element names or JSON keys."""


class IdDeduplicator:
    """Replaces an id that a feed reuses for different stories with the URL or a text hash."""

    def __init__(self) -> None:
        self._content_hash_by_id_hash: dict[int, int] = {}

    def assign(self, article: Article) -> Article:
        content_hash = hash((article.url, article.title or article.body))
        for candidate_id in filter(None, (article.id, article.url)):
            if (
                self._content_hash_by_id_hash.setdefault(hash(candidate_id), content_hash)
                == content_hash
            ):
                article.id = candidate_id
                return article
        article.id = hash_text(article.title, article.body)
        return article


def extract_feed_fields(item: FeedItem, scheme: str | None) -> dict[str, Any]:
    """Return the `RawArticle` fields of `item`. Only categories in `scheme` become labels."""
    fields = extract_common_fields(item) | extract_publication_fields(item)
    if isinstance(body := fields.get("body"), str) and _MARKUP_WITHOUT_TEXT.fullmatch(body):
        other_values = {key: value for key, value in item.items() if value != body}
        fields |= extract_common_fields(other_values)
    fields["body"] = fields.pop("teaser", None) or fields.get("body")
    fields["id"] = fields.get("id") or item.get("link") or item.get("url")
    fields["url"] = fields.get("url") or (fields["id"] if isinstance(fields["id"], str) else None)
    if "post_type" not in item:  # In a WordPress export, the categories are the site's sections.
        fields["labels"] = extract_true_labels(_extract_subjects(item), scheme) if scheme else ()
    if not any(str(fields.get(field) or "").strip() for field in ("title", "body")):
        fields["no_text"] = "the feed's item has no title or text"
    return fields


def _extract_subjects(item: FeedItem) -> list[dict[str, Any]]:
    categories = item.get("category") or item.get("tags")
    categories = categories if isinstance(categories, list) else [categories]
    objects = [
        category if isinstance(category, dict) else {"value": category} for category in categories
    ]
    return [
        {"scheme": category.get("scheme"), "code": category.get("value")} for category in objects
    ]
