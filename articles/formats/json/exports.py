"""Join the labels of an export that stores them apart from the text: Ghost's or Label Studio's."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec
import orjson

from ...fields import Record, get_field_for_name

_GHOST_EXPORT = re.compile(rb'\{\s*+(?:"db"\s*+:\s*+\[\s*+\{\s*+)?"(?:meta|data)"\s*+:\s*+\{')
_GHOST_KEYS = re.compile(rb'"(?:db|exported_on|posts_tags)"\s*+:')

_RowId = str | int | None


class _Tag(msgspec.Struct):
    name: str
    id: _RowId = None


class _PostTag(msgspec.Struct):
    post_id: _RowId
    tag_id: _RowId
    sort_order: float | None = None


class _Tables(msgspec.Struct):
    posts: list[msgspec.Raw]
    tags: list[_Tag] = []
    posts_tags: list[_PostTag] = []


class _Database(msgspec.Struct):
    data: _Tables | None = None
    db: list[_Database] = []


def is_ghost_export(head: bytes) -> bool:
    return bool(_GHOST_EXPORT.match(head) and _GHOST_KEYS.search(head))


def split_ghost_export(content: bytes) -> Iterator[tuple[bytes, dict[str, list[str]]]]:
    """Yield each post's JSON, and the tag names by post id. Yield nothing for another schema."""
    try:
        export = msgspec.json.decode(content, type=_Database, strict=False)
    except ValueError, RecursionError:
        return
    for tables in filter(None, (database.data for database in (export, *export.db))):
        # A name that starts with # marks an internal tag.
        names = {tag.id: tag.name for tag in tables.tags if not tag.name.startswith("#")}
        tags_by_post_id = defaultdict(list)
        for link in sorted(tables.posts_tags, key=lambda link: link.sort_order or 0):
            if link.tag_id in names:
                tags_by_post_id[str(link.post_id)].append(names[link.tag_id])
        yield from ((bytes(post), tags_by_post_id) for post in tables.posts)


def is_task(record: Record) -> bool:
    """Return whether `record` is a task of a Label Studio export."""
    annotations = record.get("annotations", record.get("completions"))
    if not (isinstance(annotations, list) and isinstance(record.get("data"), dict)):
        return False
    has_result = any(isinstance(item, dict) and "result" in item for item in annotations)
    return has_result or "predictions" in record


def flatten_task(task: Record) -> Record:
    """Convert a Label Studio task to a row: its data, and a column for each question answered.

    The answers are those of the last annotation, and replace any label among the data. Return any
    other record unchanged.
    """
    annotations, data = task.get("annotations", task.get("completions")), task.get("data")
    if not (isinstance(annotations, list) and isinstance(data, dict)):
        return task
    valid = [
        item for item in annotations if isinstance(item, dict) and not item.get("was_cancelled")
    ]
    annotation = max(reversed(valid), key=lambda item: bool(item.get("ground_truth")), default={})
    results = results if isinstance(results := annotation.get("result"), list) else []
    answers = {
        str(result.get("from_name")): {"choices": labels}
        for result in results
        if isinstance(result, dict) and (labels := extract_choices(result.get("value")))
    }
    if results and not answers:  # A project of another kind, such as named entities.
        return task
    row = {key: value for key, value in data.items() if get_field_for_name(key) != "label"}
    return {"id": task.get("id")} | row | answers | {"annotation_id": annotation.get("id")}


def extract_choices(value: Any) -> list[str] | None:
    """Return the labels of a Label Studio answer, which may be JSON text, or else None."""
    if isinstance(value, str) and value.startswith(('{"choices"', '[{"taxonomy"', '{"taxonomy"')):
        try:
            value = orjson.loads(value)
        except orjson.JSONDecodeError:
            return None
    answer = value[0] if isinstance(value, list) and len(value) == 1 else value
    choices = answer.get("choices", answer.get("taxonomy")) if isinstance(answer, dict) else None
    if not isinstance(choices, list):
        return None
    return ["/".join(map(str, path)) if isinstance(path, list) else str(path) for path in choices]
