"""Locate the list of articles in a feed, an API response or an export."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ...errors import ShapeError
from ...fields import (
    SUMMARY_ALIASES,
    Record,
    extract_common_fields,
    get_field_for_name,
    get_path_values,
    has_any_field,
    normalize_name,
    resolve_first_key,
)
from ..feeds import FeedItem
from .envelopes import MAX_SEARCH_DEPTH, can_contain_stories, find_story_layers, has_text_field

# In priority order. A list under any other key is used only if no story is found elsewhere.
_LIST_KEYS = ("posts", "articles", "stories", "items", "entries", "results", "documents", "docs")
_LIST_KEYS += ("hits", "records", "data", "item", "article", "story", "contentelements")
_SAMPLE_SIZE = 5

KeyPath = tuple[str, ...]


class Listing(NamedTuple):
    path: KeyPath
    items: list[Any]


def find_listing(
    record: Record, paths: Mapping[str, str], records_path: str | None
) -> Listing | None:
    """Return the list of articles in `record`, or None if it is a single article.

    `paths` comes from `--field`, and `records_path` from `--records`.
    """
    if records_path and (listing := _find_list_on_path(record, records_path)):
        remaining_path = ".".join(records_path.split(".")[len(listing.path) :])
        return (
            listing._replace(items=_flatten(get_path_values(listing.items, remaining_path)))
            if remaining_path
            else listing
        )
    if feed := _parse_feed(record):
        return feed
    text_paths = [paths[field] for field in ("title", "body") if paths.get(field)]
    if matching_paths := [path for path in text_paths if get_path_values(record, path)]:
        return _find_mapped_listing(record, matching_paths, paths)
    return _search_listing(record, text_paths, MAX_SEARCH_DEPTH)


def _parse_feed(record: Record) -> Listing | None:
    """Return the items of a JSON Feed or of RSS converted to JSON, or None."""
    if "items" in record and "//jsonfeed.org" in str(record.get("version")):
        path, feed = ("items",), record
    elif "rss" in record and isinstance(
        feed := next(iter(get_path_values(record, "rss.channel")), 0), dict
    ):
        path = ("rss", "channel", "item")
    else:
        return None
    items = _flatten([feed.get(path[-1]) or []])
    language = {"language": feed.get("language")}
    return Listing(
        path, [FeedItem(language | item) if isinstance(item, dict) else item for item in items]
    )


def _find_mapped_listing(
    record: Record, matching_paths: list[str], paths: Mapping[str, str]
) -> Listing | None:
    """Return the list on the first of `matching_paths` if it contains articles, not paragraphs."""
    listing = _find_list_on_path(record, matching_paths[0])
    remaining_segments = matching_paths[0].split(".")[len(listing.path) :] if listing else []
    if not (listing and remaining_segments) or remaining_segments[0].isdecimal():
        return None
    if matching_paths[0] == paths.get("title"):
        return listing
    first_item = next(iter(listing.items), None)
    has_fields = has_any_field(first_item, "title", "id", "label", "url") or (
        isinstance(first_item, dict)
        and _find_mapped_listing(first_item, [".".join(remaining_segments)], {})
    )
    has_title = has_any_field(record, "title") and not has_any_field(first_item, "url")
    return listing if has_fields and not has_title else None


def _find_list_on_path(value: Any, path: str) -> Listing | None:
    """Return the first list encountered along the dotted `path`."""
    keys = []
    while isinstance(value, Mapping) and path:
        key, path = resolve_first_key(value, path)
        if key is None:
            return None
        keys.append(key)
        value = value[key]
    return Listing(tuple(keys), value) if isinstance(value, list) else None


def _search_listing(record: Record, text_paths: list[str], depth: int) -> Listing | None:
    if table := _parse_columnar(record):
        return table
    if _has_body(record):
        return None
    known_listings, other_listings = [], []
    for listing in _find_candidate_lists(record, (), text_paths, depth):
        (
            known_listings if normalize_name(listing.path[-1]) in _LIST_KEYS else other_listings
        ).append(listing)
    if story_listings := [
        listing for listing in known_listings if _contains_stories(listing.items, text_paths, depth)
    ]:
        return min(
            story_listings, key=lambda listing: _LIST_KEYS.index(normalize_name(listing.path[-1]))
        )
    if layers := find_story_layers(record):
        return _parse_stories_by_id(record) if len(layers) > 1 else None
    if len(other_listings) > 1:
        names = " and ".join(".".join(listing.path)[:100] for listing in other_listings[:2])
        raise ShapeError(f"both {names} list articles: choose with --records PATH")
    return next(iter(other_listings + known_listings), None)


def _find_candidate_lists(
    record: Record, path: KeyPath, text_paths: list[str], depth: int
) -> Iterator[Listing]:
    """Yield each list of stories, and each list of objects under one of `_LIST_KEYS`."""
    if _has_body(record):
        return
    # A titled object may be a story with a list of images, or a container of stories.
    has_title = has_text_field(record)
    for key in record:
        is_known = normalize_name(key) in _LIST_KEYS
        if not depth or not (is_known or (not has_title and can_contain_stories(key))):
            continue
        value = record[key]
        if isinstance(value, dict):
            yield from _find_candidate_lists(value, (*path, key), text_paths, depth - 1)
        elif isinstance(value, list) and all(isinstance(item, dict) for item in value[:1]):
            is_candidate = (is_known and not has_title) or _contains_stories(
                value, text_paths, depth - 1
            )
            yield from [Listing((*path, key), value)] if is_candidate else ()


def _has_body(record: Record) -> bool:
    """Return whether `record` has a body. A description does not count: containers have one too."""
    keys = [
        key
        for key in record
        if get_field_for_name(key) == "body" and normalize_name(key) not in SUMMARY_ALIASES
    ]
    if len(keys) == 1 and isinstance(text := record[keys[0]], str):
        return bool(text)
    return bool(keys and extract_common_fields(record).get("body"))


def _contains_stories(items: list[Any], text_paths: list[str], depth: int) -> bool:
    """Return whether one of the first `items` is a story or has a nested list of stories."""
    return depth > 0 and any(
        find_story_layers(item)
        or any(get_path_values(item, path) for path in text_paths)
        or any(nested.items for nested in _find_candidate_lists(item, (), text_paths, depth - 1))
        for item in items[:_SAMPLE_SIZE]
        if isinstance(item, dict)
    )


def _parse_stories_by_id(record: Record) -> Listing | None:
    """Return the values of `record` if it maps ids to stories, or None."""
    is_story = (
        has_any_field(record[key], "title", "body") and can_contain_stories(key) for key in record
    )
    if len(record) < 2 or not all(is_story):
        return None
    return Listing(
        (),
        [item if has_any_field(item, "id") else {"id": key} | item for key, item in record.items()],
    )


def _parse_columnar(record: Record) -> Listing | None:
    """Return the rows of a data frame saved by columns (lists or dicts by row index), or None."""
    if "columns" in record and record.keys() - {"index"} == {"columns", "data"}:
        names, rows = list(map(str, _flatten([record["columns"]]))), _flatten([record["data"]])
        return Listing((), [dict(zip(names, _flatten([row]), strict=False)) for row in rows])
    text_keys = [
        key for key in record if get_field_for_name(key) == "title" or key in ("text", "body")
    ]
    if (
        not text_keys
        or not isinstance(text_column := record[text_keys[0]], list | dict)
        or len(record) < 2
    ):
        return None
    if isinstance(text_column, dict) and not all(map(str.isdecimal, text_column)):
        return None
    # Paragraph and label lists may have equal lengths by chance, but then an id or title is scalar.
    keys = sorted(record, key=lambda key: get_field_for_name(key) is None)
    is_column = (
        isinstance(record[key], list | dict) and len(record[key]) == len(text_column)
        for key in keys
    )
    if not text_column or not all(is_column) or record.keys() == {text_keys[0], "labels"}:
        return None
    columns = (cells.values() if isinstance(cells, dict) else cells for cells in record.values())
    return Listing((), [dict(zip(record, row, strict=True)) for row in zip(*columns, strict=True)])


def _flatten(values: list[Any]) -> list[Any]:
    return [item for value in values for item in (value if isinstance(value, list) else [value])]
