"""Convert label records to Arrow, for Parquet files and Spark."""

from collections.abc import Sequence

import pyarrow as pa

from ..records import COPIED_FIELDS, AppliedRule, Entity, LabelRecord
from .rows import to_row

_TEXT, _NUMBER = pa.string(), pa.float64()
_FIRST_FIELDS = {
    "label": _TEXT,
    "confidence": _NUMBER,
    "name": _TEXT,
    "alternatives": pa.list_(pa.struct({"label": _TEXT, "confidence": _NUMBER})),
    "labels": pa.list_(_TEXT),
    "labels_confidence": _NUMBER,
    "typicality": _NUMBER,
    "reason": _TEXT,
    "evidence": pa.list_(
        pa.struct({"word": _TEXT, "article": _TEXT, "label": _TEXT, "weight": _NUMBER})
    ),
    "model": _TEXT,
}
_LAST_FIELDS = {
    "update": _TEXT,
    "confidences": pa.list_(_NUMBER),
    "ancestors": pa.list_(_TEXT),
    "entities": pa.list_(pa.struct(dict.fromkeys(Entity.__annotations__, _TEXT))),
    "decided_by": _TEXT,
    "rules": pa.list_(pa.struct(dict.fromkeys(AppliedRule.__annotations__, _TEXT))),
}
# `facets` is a map, so that the schema does not depend on the project.
SCHEMA = pa.schema(
    {"id": _TEXT, "title": _TEXT}
    | _FIRST_FIELDS
    | dict.fromkeys(COPIED_FIELDS, _TEXT)
    | _LAST_FIELDS
    | {"facets": pa.map_(_TEXT, pa.struct(_FIRST_FIELDS | _LAST_FIELDS))}
)


def to_record_batch(records: Sequence[LabelRecord]) -> pa.RecordBatch:
    rows = pa.array(list(map(to_row, records)), pa.struct(SCHEMA))
    return pa.RecordBatch.from_struct_array(rows)
