"""Convert a label record to a row of a typed table."""

from collections.abc import Mapping
from typing import Any

import orjson

from ..records import LabelRecord

_UNION_TYPED_FIELDS = ("version", "embargoed")


def to_row(record: LabelRecord) -> Mapping[str, Any]:
    """Return `record` with `version` and `embargoed` as strings, since a column has one type."""
    row: Mapping[str, Any] = record
    for name in _UNION_TYPED_FIELDS:
        if not isinstance(row.get(name), str | None):
            row = {**row, name: orjson.dumps(row.get(name)).decode()}
    return row
