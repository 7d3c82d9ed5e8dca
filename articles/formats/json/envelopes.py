"""Unwrap a record from a Kafka Connect envelope, a change event or an API response."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson

from ...errors import ArticleError, MalformedInputError
from ...fields import Record, extract_common_fields, has_any_field, normalize_name
from ...limits import check_json
from ..signatures import make_encoding_error

# Keys whose values are not stories, although they may have a title or a description.
_NON_STORY_KEYS = frozenset(
    {"author", "authors", "user", "users", "image", "images", "media", "multimedia", "source"}
    | {"site", "feed", "error", "errors", "meta", "links", "params", "schema", "previous", "tags"}
    | {"categories", "category", "section", "comments", "related", "included", "includes"}
    | {"associations", "renditions", "highlight", "settings", "newsdesk", "before"}
)
_CONNECT_KEYS = frozenset({"schema", "payload", "newsdesk"})
_DELETION_FLAG = {"__deleted": "true"}
MAX_SEARCH_DEPTH = 5


def load_json(value: bytes) -> Any:
    """Decode `value`. NaN and Infinity, which Python writes for missing values, become None."""
    check_json(value)
    try:
        return orjson.loads(value)
    except orjson.JSONDecodeError as error:
        if b"NaN" in value or b"Infinity" in value:
            # orjson then rejects what only the json module allows, such as a lone surrogate.
            with suppress(ValueError, TypeError, RecursionError):
                return orjson.loads(orjson.dumps(json.loads(value, parse_constant=lambda _: None)))
        if value.decode(errors="ignore").encode() != value:
            raise make_encoding_error() from None
        raise MalformedInputError(
            f"invalid JSON: {error.msg} at character {error.pos + 1}"
        ) from None


def unwrap_connect_payload(document: Record) -> Record:
    """Return the payload if `document` is a Kafka Connect envelope, or else `document`."""
    if "payload" not in document or not document.keys() <= _CONNECT_KEYS:
        return document
    if document["payload"] is None:  # Connect's JSON converter encodes a tombstone this way.
        return _DELETION_FLAG
    return _require_object(document["payload"], "the payload of the Kafka Connect envelope")


def unwrap_change_event(event: Record) -> Record:
    """Return the row of a Debezium change event or the data of a CloudEvent, or else `event`.

    For a delete event, return the old row with `__deleted` set, as Debezium's flattening does.
    """
    if "specversion" in event and isinstance(data := event.get("data"), dict):
        data = unwrap_connect_payload(data)
        if "iodebeziumop" in event and ("after" in data or "before" in data):
            return _get_changed_row(data, event["iodebeziumop"])
        # A CloudEvent's own `id` identifies the event, so it is only a fallback.
        event = data if has_any_field(data, "id") or "op" in data else event
    if "op" in event and ("after" in event or "before" in event):
        return _get_changed_row(event, event["op"])
    return event


def has_text_field(record: Record) -> bool:
    if has_any_field(record, "title"):
        return True
    return has_any_field(record, "body", "teaser") and _count_text_fields(record) > 0


def find_story_layers(
    record: Record,
    is_story: Callable[[Record], bool] = has_text_field,
    depth: int = MAX_SEARCH_DEPTH,
) -> list[Record]:
    """Return the object that satisfies `is_story`, then its enclosing objects; or else []."""
    if is_story(record):
        return [record]
    children = (record[key] for key in record if depth and can_contain_stories(key))
    candidates = [
        find_story_layers(child, is_story, depth - 1)
        for child in children
        if isinstance(child, dict)
    ]
    best = max(
        candidates, key=lambda layers: _count_text_fields(layers[0]) if layers else -1, default=[]
    )
    return best and [*best, record]


def can_contain_stories(key: str) -> bool:
    return key == "_source" or normalize_name(key) not in _NON_STORY_KEYS


def _count_text_fields(record: Record) -> int:
    return len(extract_common_fields(record).keys() & {"title", "body", "teaser"})


def _require_object(value: Any, description: str) -> Record:
    if isinstance(value, str):  # Connect's file sources and Debezium for MongoDB send a string.
        value = load_json(value.encode()) if value.startswith("{") else {"body": value}
    if not isinstance(value, dict):
        raise ArticleError(f"{description} is not an object")
    return value


def _get_changed_row(event: Record, operation: Any) -> Record:
    if operation == "d":
        row = _require_object(event.get("before") or {}, "the event's `before`")
        return {**row, **_DELETION_FLAG}
    return _require_object(
        event.get("after"), f"`after` of the change event {str(operation)[:9]!r}"
    )
