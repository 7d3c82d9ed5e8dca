"""Read the rows of one table file, and convert each to a record with the parser's field names."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...errors import ArticleError, IncompleteFileError
from ...fields import Record, coerce_value, get_field_for_name, normalize_name
from .. import sheets
from ..json import exports
from ..json.envelopes import load_json
from ..ninjs import is_ninjs
from ..tables import (
    Header,
    detect_header,
    find_header,
    guess_header,
    parse_rows,
    read_sheets_as_csv,
)
from .columns import Columns, choose_columns, validate_columns

RELABELLING = "the row only relabels an article"
"""The `no_text` of a row of a file that gives new labels to the articles of another."""

_SAMPLE_ROWS = 200
_PARQUET_SAMPLE_ROWS = 20
_DETECTION_LINES = 8

Rows = Iterator[tuple[int | str, Header, list[Any] | ArticleError]]
"""For each row, its location, its table's header, and its values or an error."""


class RowReader:
    def __init__(
        self, paths: Mapping[str, str], is_archive: bool, should_infer_label: bool
    ) -> None:
        """`paths` comes from `--field`.

        If `is_archive`, a table of ids and labels is read as a relabelling. If
        `should_infer_label`, a column may be chosen as the label by its content.
        """
        self.columns: Columns | None = None
        """Those of the table that is being read."""
        self._paths, self._is_archive = paths, is_archive
        self._should_infer_label = should_infer_label
        self._has_text_mapping = bool(paths.get("title") or paths.get("body"))
        self._column_numbers = [path for path in paths.values() if path.isdecimal()]
        self._has_tasks = False

    def is_table(self, head: bytes) -> bool:
        """Return whether a file without a table's suffix starts like a table."""
        if not head or head.startswith(b"<"):
            return False
        if self._has_text_mapping or self._column_numbers:
            return True
        lines = head.splitlines(True)[:_DETECTION_LINES]
        # As plain text, a file that needs a label column would be one unlabelled article.
        if self._should_infer_label and len(lines) == _DETECTION_LINES:
            guessed = guess_header(lines)
            if guessed and (guessed.separator != "," or guessed.line == 1):
                return True
        header, _ = find_header(lines, self._is_known_column)
        if header is None:
            return False
        is_first_row_header = (
            header.line == 1 and len(header.names) > 1 and self._has_text_column(header)
        )
        return header.known_column_count > 1 or is_first_row_header

    def read_table(self, lines: Iterator[bytes], first_lines: list[bytes]) -> Rows:
        """Choose the columns from `first_lines`, or raise ArticleError, and then parse `lines`."""
        header = detect_header(first_lines, self._is_known_column)
        sample = [[""] * len(header.names)]
        with suppress(IncompleteFileError):
            records = parse_rows(header, first_lines[header.line :])
            for _, cells in itertools.islice(records, _SAMPLE_ROWS):
                sample += [cells] if isinstance(cells, list) else []
        columns = self._choose_columns([self.build_row(header, cells) for cells in sample])
        if not self._is_relabelling:
            validate_columns(columns, header, self._paths)
        data_lines = itertools.islice(lines, header.line, None)
        return ((line, header, cells) for line, cells in parse_rows(header, data_lines))

    def read_workbook(self, path: str | Path, chunks: Iterator[bytes]) -> Rows:
        """Read every sheet that has articles. Skip other sheets, such as notes."""
        all_sheets, named_sheets, errors = [], [], []
        for name, lines in read_sheets_as_csv(path, chunks):
            first_lines = list(itertools.islice(lines, _SAMPLE_ROWS))
            all_sheets.append((name, itertools.chain(first_lines, lines), first_lines))
            header, _ = find_header(first_lines, self._is_known_column)
            named_sheets += all_sheets[-1:] if header and self._has_text_column(header) else []
        for name, lines, first_lines in (candidates := named_sheets or all_sheets):
            try:
                rows = self.read_table(lines, first_lines)
            except ArticleError as error:
                errors.append(error)
                continue
            yield from ((f"{name}!{line}", header, cells) for line, header, cells in rows)
        if errors and len(errors) == len(candidates):
            raise errors[0]

    def read_parquet(self, path: str | Path, chunks: Iterator[bytes]) -> Rows:
        rows = sheets.read_parquet_rows(path, chunks)
        sample = list(itertools.islice(rows, _PARQUET_SAMPLE_ROWS))
        header = Header(1, ",", list(sample[0]) if sample else [], 0)
        self._choose_columns([self.build_row(header, list(row.values())) for row in sample])
        for row_number, row in enumerate(itertools.chain(sample, rows), 1):
            if any(map(sheets.format_cell, row.values())):
                yield row_number, header, list(row.values())

    def sample_json(self, records: Iterable[tuple[int, bytes]]) -> bool:
        """Choose the columns of flat JSON `records`. Return whether they need `convert`."""
        rows: list[Record] = []
        with suppress(IncompleteFileError):
            for _, record in itertools.islice(records, _SAMPLE_ROWS):
                with suppress(ArticleError):
                    rows += [row] if isinstance(row := load_json(record), dict) else []
        self._has_tasks = any(map(exports.is_task, rows))
        # Label Studio's JSON-MIN is flat, except for the answers.
        is_annotated = self._has_tasks or any("annotation_id" in row for row in rows)
        if any(map(is_ninjs, rows)) or (not is_annotated and any(map(_has_nested_object, rows))):
            return False
        self._should_infer_label |= is_annotated
        columns = self._choose_columns(
            list(map(exports.flatten_task, rows)) if self._has_tasks else rows
        )
        self.columns = columns if columns.names else None
        return bool(is_annotated or columns.inferred or columns.ignored or self._is_relabelling)

    def build_row(self, header: Header, values: list[Any]) -> Record:
        """Key `values` by column name, and by number for the columns that `--field` numbers."""
        values = [value.strip() if isinstance(value, str) else value for value in values]
        row = dict(zip(header.names, values, strict=True))
        for number in self._column_numbers:
            if 0 < int(number) <= len(values):
                row.setdefault(number, values[int(number) - 1])
        return row

    def convert(self, row: Record) -> Record:
        """Return `row` with the chosen columns under names that the parser knows."""
        row = exports.flatten_task(row) if self._has_tasks else row
        if self.columns is None:
            return row
        if not self._is_relabelling:
            return self.columns.apply(row)
        names = self.columns.names
        if coerce_value("id", row.get(names["id"])) in (None, ""):
            raise ArticleError(f"the row has no {names['id']!r}")
        return {"id": row[names["id"]], "label": row.get(names["label"]), "no_text": RELABELLING}

    @property
    def _is_relabelling(self) -> bool:
        return self._is_archive and bool(self.columns and self.columns.is_relabelling)

    def _choose_columns(self, sample: list[Record]) -> Columns:
        self.columns = choose_columns(sample, self._paths, self._should_infer_label)
        return self.columns

    def _is_known_column(self, name: str) -> bool:
        mapped = (
            normalize_name(name) == normalize_name(path)
            for path in self._paths.values()
            if path and not path.isdecimal()
        )
        return get_field_for_name(name) is not None or any(mapped)

    def _has_text_column(self, header: Header) -> bool:
        return self._has_text_mapping or any(
            get_field_for_name(name) in ("title", "body", "teaser") for name in header.names
        )


def _has_nested_object(record: Record) -> bool:
    return any(
        isinstance(item, dict)
        for value in record.values()
        for item in (value[:1] if isinstance(value, list) else [value])
    )
