"""A map that renames, merges and drops labels. It is stored in the model."""

from dataclasses import dataclass, field
from pathlib import Path

from ...articles.formats import tables
from ...articles.records import normalize_label, split_levels
from ..errors import TrainingError
from ..storage.parts import Part

_COLUMNS = [("from", "to"), ("old", "new")]


@dataclass(eq=False)
class LabelMap(Part, tag="LabelMap"):
    renames: dict[str, str] = field(default_factory=dict)
    """Maps an old label, after `normalize_label`, to the new one. An empty new label drops it."""

    def apply(self, label: str) -> str:
        """Map `label` once. A row for `a` also applies to `a/b`, unless `a/b` has its own row."""
        if self.renames:
            parts = split_levels(label)
            for depth in range(len(parts), 0, -1):
                new = self.renames.get(normalize_label("/".join(parts[:depth])))
                if new is not None:
                    return new and "/".join([new, *parts[depth:]])
        return label


def read_label_map(path: Path) -> LabelMap:
    renames: dict[str, str] = {}
    for line_number, row in tables.read_rows(path, [name for pair in _COLUMNS for name in pair]):
        pair = next(((row[old], row[new]) for old, new in _COLUMNS if {old, new} <= set(row)), None)
        if not pair:
            raise TrainingError(
                f"{path}: a label map needs the columns from and to, or old and new"
            )
        old, new = pair
        if not normalize_label(old):
            raise TrainingError(f"{path}:{line_number}: the row has no old label")
        if normalize_label(
            earlier := renames.setdefault(normalize_label(old), new)
        ) != normalize_label(new):
            raise TrainingError(
                f"{path}:{line_number}: {old!r} becomes both {earlier!r} and {new!r}"
            )
    return LabelMap(renames)
