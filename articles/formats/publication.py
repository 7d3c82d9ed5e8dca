"""Extract publication status and embargo. Any one of several keys can make a story non-public."""

import re
from collections.abc import Iterable
from typing import Any

from ..fields import Record, cache_by_name, coerce_value, expand_groups, normalize_name
from ..raw_articles import BOOLEAN_STRINGS
from ..records import DELETED
from ..stories import is_public

_STATUS_KEYS = ("pubstatus", "status", "poststatus", "publishstatus", "publicationstatus")
_STATUS_KEYS += ("workflowstatus", "workflowstate", "moderationstate")
# These keys have other meanings, such as a US state, so only `_HIDDEN_STATUSES` values count.
_AMBIGUOUS_STATUS_KEYS = ("state", "visibility")
_HIDDEN_STATUSES = frozenset(
    {"draft", "private", "hidden", "unpublished", "scheduled", "pending", "killed", "spiked"}
    | {"recalled", "in_progress", "submitted", "trash", DELETED}
)
_HIDDEN_FLAG_KEYS = ("draft", "private", "hidden", "unpublished", "killed", "retracted", DELETED)
# The values that stand for "never" in a time column that cannot be null.
_NEVER = re.compile(r"0|False|(?:0000-00-00|0001-01-01|1970-01-01)(?:[T ]00:00:00.*)?")
_API_RESPONSE_STATUSES = ("ok", "success", "200", "true")


def extract_publication_fields(record: Record, wrappers: Iterable[Record] = ()) -> dict[str, Any]:
    """Return the `status` and `embargoed` fields. A non-public status takes precedence."""
    statuses, embargoes = [], []
    for part in (group for layer in (record, *wrappers) for group in expand_groups(layer)):
        for key in filter(is_publication_key, part):
            name, value = normalize_name(key), coerce_value("status", part[key])
            if value is None or value == "":
                continue
            if "embargo" in name:
                embargoes.append(value if isinstance(value, str | bool) else bool(value))
            elif (
                part is record
                or name != "status"
                or str(value).lower() not in _API_RESPONSE_STATUSES
            ):
                statuses.append((name != "pubstatus", _derive_status(name, value)))
    if not (statuses or embargoes):
        return {}
    ranked = [status for _, status in sorted(statuses, key=lambda pair: pair[0]) if status]
    hidden = [status for status in ranked if not is_public(status)] if len(ranked) > 1 else []
    # Precedence: an end time, then a true flag, then a false flag.
    embargo = max(
        embargoes,
        key=lambda value: (_parse_boolean(value) is None, _parse_boolean(value), str(value)),
        default=None,
    )
    return {"status": next(iter(hidden + ranked), None), "embargoed": embargo}


@cache_by_name
def is_publication_key(key: str) -> bool:
    name = normalize_name(key)
    return (
        ("embargo" in name and not name.endswith(("note", "reason", "lifted")))
        or name in (*_STATUS_KEYS, *_AMBIGUOUS_STATUS_KEYS, "deletedat")
        or name.removeprefix("is") in (*_HIDDEN_FLAG_KEYS, "published", "public")
    )


def _derive_status(name: str, value: Any) -> str | None:
    if name == "deletedat":
        return None if _NEVER.fullmatch(str(value)) else DELETED
    if name in _AMBIGUOUS_STATUS_KEYS:
        return value if str(value).lower() in _HIDDEN_STATUSES else None
    if name in _STATUS_KEYS and not isinstance(value, bool):
        return value if isinstance(value, str) else "unknown"
    if name.removeprefix("is") in _HIDDEN_FLAG_KEYS:
        return name.removeprefix("is") if _parse_boolean(value) else None
    return "unpublished" if _parse_boolean(value) is False else None


def _parse_boolean(value: Any) -> bool | None:
    return BOOLEAN_STRINGS.get(str(value).strip().lower())
