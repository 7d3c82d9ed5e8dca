"""Find an article's fields in a decoded record: JSON, a feed item or a table row."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, get_args

from ..errors import ArticleError
from ..fields import (
    Record,
    extract_common_fields,
    extract_mapped_fields,
    has_any_field,
    reject_unmapped_text,
)
from ..raw_articles import ExtractedFields
from ..records import Review
from .feeds import FeedItem, extract_feed_fields
from .json.envelopes import find_story_layers, unwrap_change_event, unwrap_connect_payload
from .json.listings import Listing, find_listing
from .json.vendors import apply_vendor_fields, extract_vendor_fields
from .ninjs import extract_ninjs_fields, is_ninjs
from .publication import extract_publication_fields


class MultipleArticlesError(ArticleError):
    """The record is a feed or a list of articles, which is valid in a file but not in a message."""

    def __init__(self, listing: Listing) -> None:
        super().__init__("the message holds a list of articles: send one article per message")
        self.listing = listing


@dataclass(frozen=True)
class FieldExtractor:
    paths: Mapping[str, str]
    """The `--field` paths, by field name."""
    records_path: str | None
    scheme: str | None

    def extract_fields(self, document: Record) -> dict[str, Any]:
        """Return the `RawArticle` fields. For a delete event, they include `deleted`."""
        if isinstance(document, ExtractedFields):
            return document
        record = unwrap_change_event(unwrap_connect_payload(document))
        if isinstance(record, FeedItem):
            fields = extract_feed_fields(record, self.scheme)
            fields = apply_vendor_fields(fields, extract_vendor_fields([record]))
            return self._apply_field_mappings(fields, record)
        story, *wrappers = layers = find_story_layers(record) or [record]
        if "deleted" in (vendor_fields := extract_vendor_fields(layers)):
            return self._extract_layer_metadata(layers, vendor_fields, document)
        if listing := self.find_listing(record):
            if len(listing.items) == 1 and isinstance(only_item := listing.items[0], dict):
                with suppress(MultipleArticlesError):
                    return self.create_item_extractor(listing).extract_fields(only_item)
            raise MultipleArticlesError(listing)
        if is_ninjs(story):
            fields = extract_ninjs_fields(story, self.scheme)
        else:
            fields = extract_common_fields(story) | _extract_native_fields(story)
        for wrapper_fields in map(extract_common_fields, wrappers):
            # With `--field`, paths start at the outer record, so its fields take precedence.
            fields |= {
                name: value
                for name, value in wrapper_fields.items()
                if self.paths or not fields.get(name)
            }
        fields |= extract_publication_fields(story, wrappers)
        if vendor_fields:
            fields = apply_vendor_fields(fields, vendor_fields)
        teaser = fields.pop("teaser", None) or ""
        fields = self._apply_field_mappings(fields, document, record, story)
        if "body" not in fields:
            reject_unmapped_text(story, str(teaser))
        if teaser and not fields.get("body") and "body" not in self.paths:
            fields["body"] = teaser
        return fields

    def extract_metadata(self, document: Record) -> dict[str, Any]:
        """Return what can be read of a `document` that `extract_fields` rejects. Never raise."""
        with suppress(ArticleError, RecursionError):
            record = unwrap_change_event(unwrap_connect_payload(document))
            layers = (
                find_story_layers(record)
                or find_story_layers(record, lambda layer: has_any_field(layer, "id"))
                or [record]
            )
            return self._extract_layer_metadata(layers, extract_vendor_fields(layers), document)
        return {}

    def find_listing(self, record: Record) -> Listing | None:
        """Return the list of articles in `record`, or None if it is a single article."""
        return None if is_ninjs(record) else find_listing(record, self.paths, self.records_path)

    def create_item_extractor(self, listing: Listing) -> FieldExtractor:
        """Return an extractor whose paths are relative to an item of `listing`."""
        prefix = ".".join([*listing.path, ""]).lower()
        paths = {
            field: path[len(prefix) :] if path.lower().startswith(prefix) else path
            for field, path in self.paths.items()
        }
        return FieldExtractor(paths, None, self.scheme)

    def _extract_layer_metadata(
        self, layers: Sequence[Record], vendor_fields: dict[str, Any], document: Record
    ) -> dict[str, Any]:
        """Return the fields without checking the text, which a withdrawal does not need."""
        story, *wrappers = layers
        fields = {}
        for layer in reversed(layers):
            fields |= {name: value for name, value in extract_common_fields(layer).items() if value}
        if is_ninjs(story):
            fields["id"] = story.get("uri") or fields.get("id")
        fields |= extract_publication_fields(story, wrappers)
        fields = apply_vendor_fields(fields, vendor_fields)
        return self._apply_field_mappings(fields, document, layers[-1], story)

    def _apply_field_mappings(self, fields: dict[str, Any], *records: Record) -> dict[str, Any]:
        mapped = extract_mapped_fields(self.paths, *records) if self.paths else {}
        return fields | mapped | ({"no_text": None} if mapped.get("body") else {})


def _extract_native_fields(record: Record) -> dict[str, Any]:
    """Return `no_text`, `plain`, `review` and `links`, unless they are another system's."""
    fields: dict[str, Any] = {
        "no_text": record.get("no_text"),
        "plain": record.get("plain") is True,
    }
    if (review := record.get("review")) in get_args(Review):
        fields["review"] = review
    links = record.get("links")
    if isinstance(links, list | tuple) and all(isinstance(link, str) for link in links):
        fields["links"] = links
    return fields
