"""How particular systems mark drafts, embargoes, deletions and versions, as one table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...fields import Record, coerce_value

_MISSING = object()
_DRAFT_ID_PREFIX = "drafts."


@dataclass(frozen=True)
class _Prefix:
    """A condition: the value is a string that starts with one of `prefixes`."""

    prefixes: tuple[str, ...]

    def __call__(self, value: Any) -> bool:
        return isinstance(value, str) and value.startswith(self.prefixes)


class _Paths(tuple[str, ...]):
    """A field value that is read from the record. Several non-null values are joined by colons."""


class _VendorRule(NamedTuple):
    vendor: str
    conditions: Mapping[str, Any]
    """By dotted path, the expected value or a predicate. A missing value is `_MISSING`."""
    fields: Mapping[str, Any]
    """`RawArticle` fields, and two flags: `deleted`, and `working_copy` for a draft that exists
    beside its published story, and must not replace it."""


def _read(*paths: str) -> _Paths:
    return _Paths(paths)


def _is_present(value: Any) -> bool:
    return value is not _MISSING


def _is_set(value: Any) -> bool:
    return value is not _MISSING and bool(value)


def _is_true(value: Any) -> bool:
    return str(value).lower() == "true"


def _is_empty_object(value: Any) -> bool:
    return isinstance(value, dict) and not len(value)


def _has_unpublished_changes(system: Any) -> bool:
    """Publishing increments Contentful's `version` once, and each later edit again."""
    if not isinstance(system, dict):
        return False
    version, published = system.get("version"), system.get("publishedVersion")
    return isinstance(version, int) and isinstance(published, int) and version > published + 1


_DELETED = {"deleted": True}
_DRAFT = {"status": "draft"}
_WORKING_COPY = {"status": "draft", "working_copy": True}
_UNPUBLISHED = {"status": "unpublished", "working_copy": False}
_PROTECTED = {"status": "protected"}
_ARC_EMBARGO = "content_restrictions.embargo"

# Every matching rule applies, and a later rule overrides an earlier one.
# fmt: off
_RULES = tuple(map(_VendorRule._make, [
    # An ANS document's `version` is the version of the ANS schema.
    ("Arc XP", {"content_elements": _is_present}, {"version": None}),
    ("Arc XP", {"headlines.basic": _is_present}, {"version": None}),
    ("Arc XP", {"_id": _is_present, "type": "story"}, {"version": None}),
    ("Arc XP", {f"{_ARC_EMBARGO}.active": _is_true}, {"embargoed": True}),
    ("Arc XP", {f"{_ARC_EMBARGO}.active": _is_true, f"{_ARC_EMBARGO}.end_time": _is_set},
        {"embargoed": _read(f"{_ARC_EMBARGO}.end_time")}),
    ("Arc XP", {"operation": "insert-story", "published": False}, _WORKING_COPY),
    ("Arc XP", {"operation": "delete-story"}, _DELETED),
    ("Arc XP", {"type": "story_operation"}, {"id": _read("story_id"), "version": None}),
    ("Arc XP", {"type": "story_operation", "operation": "unpublish_edition"}, _UNPUBLISHED),
    ("Arc XP", {"type": "story_operation", "operation": "delete"}, _DELETED),

    # Only the Management API has `sys.version`. The Preview API gives a draft revision 0.
    ("Contentful", {"sys.type": "Entry", "sys.version": _is_set, "sys.publishedVersion": _MISSING},
        _DRAFT),
    ("Contentful", {"sys.type": "Entry", "sys.revision": 0}, _DRAFT),
    ("Contentful", {"sys": _has_unpublished_changes}, _WORKING_COPY),
    ("Contentful", {"sys.archivedVersion": _is_set}, {"status": "archived", "working_copy": False}),
    ("Contentful", {"sys.type": "DeletedEntry"}, _DELETED | {"id": _read("sys.id")}),

    # `unwrap_change_event` gives every delete event this flattened form.
    ("Debezium", {"__deleted": _is_true}, _DELETED),

    ("Ghost", {"post.current": _is_empty_object}, _DELETED | {"id": _read("post.previous.id")}),
    ("Ghost", {"page.current": _is_empty_object}, _DELETED | {"id": _read("page.previous.id")}),

    ("Sanity", {"_id": _Prefix((_DRAFT_ID_PREFIX, "versions."))}, _DRAFT),
    ("Sanity", {"_id": _is_set, "operation": "delete"}, _DELETED),
    ("Sanity", {"transition": "disappear", "documentId": _is_set},
        _DELETED | {"id": _read("documentId")}),

    ("Strapi", {"attributes.publishedAt": None}, _DRAFT),
    ("Strapi", {"publishedAt": None, "createdAt": _is_set, "updatedAt": _is_set}, _DRAFT),
    ("Strapi", {"entry.publishedAt": None}, _DRAFT),
    ("Strapi", {"entry.published_at": None}, _DRAFT),
    ("Strapi", {"event": _Prefix(("entry.",))}, {"id": _read("entry.id")}),
    # In Strapi 5, each publication creates a row with a new `id`.
    ("Strapi", {"documentId": _is_set, "publishedAt": _is_present},
        {"id": _read("documentId", "locale")}),
    ("Strapi", {"entry.documentId": _is_set}, {"id": _read("entry.documentId", "entry.locale")}),
    ("Strapi", {"documentId": _is_set, "publishedAt": None}, _WORKING_COPY),
    ("Strapi", {"event": "entry.unpublish"}, _UNPUBLISHED),
    ("Strapi", {"event": "entry.delete"}, _DELETED),

    ("WordPress", {"password": _is_set}, _PROTECTED),
    ("WordPress", {"post_password": _is_set}, _PROTECTED),
    ("WordPress", {"content.protected": True}, _PROTECTED),
    ("WordPress", {"deleted": True, "previous.id": _is_set},
        _DELETED | {"id": _read("previous.id")}),
]))
# fmt: on

TESTED_PREFIXES = {
    path: condition.prefixes
    for rule in _RULES
    for path, condition in rule.conditions.items()
    if isinstance(condition, _Prefix)
}
"""By key, the prefixes that change how a record is read. `shapes` must not ignore them."""

_FIRST_KEYS = [next(iter(rule.conditions)).partition(".")[0] for rule in _RULES]
_FIRST_KEY_SET = frozenset(_FIRST_KEYS)


def extract_vendor_fields(layers: Sequence[Record]) -> dict[str, Any]:
    """Return the fields that the rules set, for a story and its enclosing objects."""
    fields: dict[str, Any] = {}
    if not (layers := [layer for layer in layers if not _FIRST_KEY_SET.isdisjoint(layer)]):
        return fields
    for first_key, rule in zip(_FIRST_KEYS, _RULES, strict=True):
        for layer in layers:
            if first_key in layer and _matches_conditions(layer, rule.conditions):
                for name, value in rule.fields.items():
                    if not isinstance(value, _Paths):
                        fields[name] = value
                    elif text := _join_values(layer, name, value):
                        fields[name] = text
    return fields


def apply_vendor_fields(fields: dict[str, Any], vendor_fields: dict[str, Any]) -> dict[str, Any]:
    """Return `fields` with the result of `extract_vendor_fields` applied."""
    fields = fields | vendor_fields
    if fields.pop("working_copy", False) and fields.get("id") and not fields.get("deleted"):
        fields["id"] = f"{_DRAFT_ID_PREFIX}{fields['id']}"
    return fields


def _matches_conditions(record: Record, conditions: Mapping[str, Any]) -> bool:
    for path, expected in conditions.items():
        value = _get_value(record, path)
        if not (expected(value) if callable(expected) else value == expected):
            return False
    return True


def _get_value(value: Any, path: str) -> Any:
    for key in path.split("."):
        if not isinstance(value, Mapping) or key not in value:
            return _MISSING
        value = value[key]
    return value


def _join_values(record: Record, field: str, paths: _Paths) -> str:
    values = (_get_value(record, path) for path in paths)
    return ":".join(str(coerce_value(field, value)) for value in values if _is_set(value))
