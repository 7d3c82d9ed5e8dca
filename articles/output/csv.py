"""Format label records as CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable

from ..errors import NewsdeskError
from ..file_formats import Entry
from ..formats.tables import Header
from ..records import Entity, FacetRecord, LabelRecord, format_rule, iter_facets
from .terminal import escape_controls

# The prefix prevents a predicted label column from being read back as the true label.
_PREFIX = "newsdesk_"
_LABEL_COLUMNS = ("label", "confidence", "name", "labels", "reason", "evidence", "model")
_LABEL_COLUMNS += ("update", "confidences", "ancestors", "entities", "rules")
_OUTPUT_COLUMN = re.compile(rf"{_PREFIX}(?:.+_)?(?:{'|'.join(_LABEL_COLUMNS)})")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(?:[.,]\d+)?", re.ASCII)
_DEFAULT_HEADER = Header(0, ",", ["id", "title"], 2)

Column = tuple[str, int]
"""A column name and the number of preceding columns with the same name."""


class CsvFormatter:
    """Emits the first input's columns (id and title if not a table), then each facet's."""

    def __init__(self, is_terminal: bool = False) -> None:
        self._is_terminal = is_terminal
        self._columns: list[Column] | None = None
        self._separator = ","

    def format_rows(self, entries: Iterable[Entry], records: Iterable[LabelRecord]) -> bytes:
        rows, bom = [], ""
        for entry, record in zip(entries, records, strict=True):
            header = entry.header or _DEFAULT_HEADER
            if self._columns is None:
                # In locales that export with semicolons, spreadsheets also expect them on import.
                self._separator = ";" if header.separator == ";" else ","
                names = _index_cells(header, header.names)
                self._columns = list(names)
                prefixes = (_PREFIX + (name and f"{name}_") for name, _ in iter_facets(record))
                label_names = (prefix + name for prefix in prefixes for name in _LABEL_COLUMNS)
                rows.append([*names.values(), *label_names])
                bom = "\ufeff"  # Excel needs the byte-order mark to detect UTF-8.
            cells = _index_cells(header, entry.cells or [record["id"], record["title"]])
            input_cells = [cells.pop(column, "") for column in self._columns]
            if unknown_columns := [name for (name, _), cell in cells.items() if cell]:
                raise NewsdeskError(
                    f"the first file has no column {unknown_columns[0]!r}: "
                    "classify such files one by one"
                )
            for _, facet in iter_facets(record):
                input_cells += self._format_label_cells(facet)
            rows.append(input_cells)
        if self._is_terminal:
            rows = [map(escape_controls, row) for row in rows]
        text = io.StringIO()
        csv.writer(text, delimiter=self._separator).writerows(
            map(escape_formula, row) for row in rows
        )
        return (bom + text.getvalue()).encode()

    def _format_label_cells(self, record: FacetRecord | LabelRecord) -> list[str]:
        evidence = (
            item.get("word") or item.get("article", "") for item in record.get("evidence", ())
        )
        return [
            record["label"] or "",
            self._format_number(record["confidence"]),
            record.get("name", ""),
            "|".join(record.get("labels", ())),
            record.get("reason", ""),
            " ".join(evidence),
            record["model"],
            record.get("update", ""),
            "|".join(map(self._format_number, record.get("confidences", ()))),
            "|".join(record.get("ancestors", ())),
            "|".join(map(_format_entity, record.get("entities", ()))),
            "|".join(map(format_rule, record.get("rules", ()))),
        ]

    def _format_number(self, number: float) -> str:
        text = f"{number:.4f}"
        return text.replace(".", ",") if self._separator == ";" else text


def _format_entity(entity: Entity) -> str:
    details = ", ".join(
        filter(None, (entity.get("type"), entity.get("id"), entity.get("wikidata")))
    )
    return f"{entity['name']} ({details})" if details else entity["name"]


def _index_cells(header: Header, cells: list[str]) -> dict[Column, str]:
    """Map each column to its cell, omitting label columns written by an earlier run."""
    name_counts: Counter[str] = Counter()
    columns = {}
    for name, cell in zip(map(str.lower, header.names), cells, strict=True):
        if not _OUTPUT_COLUMN.fullmatch(name):
            columns[name, name_counts[name]] = cell
            name_counts[name] += 1
    return columns


def escape_formula(cell: str) -> str:
    """Prefix an apostrophe to a `cell` that a spreadsheet would evaluate as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
