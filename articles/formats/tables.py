"""Read delimited tables, tolerating any common separator, title rows and empty rows."""

import csv
import io
import itertools
import re
import statistics
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import ArticleError, IncompleteFileError
from ..limits import MAX_RECORD_BYTES, MAX_RECORD_ELEMENTS, make_count_error, make_size_error
from .sheets import SIGNATURES, read_sheets
from .signatures import BOM, make_encoding_error, reject_binary
from .streams import decode_utf8, read_chunks, split_lines, transcode_stream

_MAX_HEADER_SEARCH_LINES = 30
_SEPARATORS = ",;\t|"
_UNQUOTED_CHECK_LINES = 50
_MAX_DIALECT_LINES = 500
_MAX_TITLE_ROWS = 5
_MAX_COLUMN_NAME_CHARACTERS = 80
_COLUMN_NAME = re.compile(r"(?=.{1,40}\Z)(?!-?[\d.]+\Z)\S+(?: \S+){0,2}")

csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))


class Header(NamedTuple):
    line: int
    """0 if the table has no header. `names` are then the column numbers, from 1."""
    separator: str
    names: list[str]
    known_column_count: int
    """The number of `names` that the caller recognizes."""
    quote: str = '"'


def read_rows(
    path: str | Path, expected_columns: Collection[str], encoding: str | None = None
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row's line number and trimmed cells, keyed by lower-case column name.

    The header is the first row with one of `expected_columns`, or a row soon after it with more.
    In a spreadsheet, only the sheets with the most `expected_columns` are read. Raise ArticleError
    for an invalid row.
    """
    location = str(path)
    try:
        chunks = _read_utf8_chunks(path, encoding)
        sheets = (
            read_sheets_as_csv(path, chunks)
            if _is_spreadsheet(path)
            else [("", split_lines(chunks))]
        )
        tables = [
            find_header(data_lines, lambda name: name.lower() in expected_columns)
            for _, data_lines in sheets
        ]
        max_known_count = max(
            (header.known_column_count for header, _ in tables if header), default=0
        )
        if not max_known_count:
            expected = ", ".join(map(repr, sorted(expected_columns)))
            raise ArticleError(f"found no header row: expected column names such as {expected}")
        for header, data_lines in tables:
            if header is None or header.known_column_count < max_known_count:
                continue
            names = [name.lower() for name in header.names]
            for line, row in parse_rows(header, data_lines):
                if isinstance(row, ArticleError):
                    location = f"{path}:{line}"
                    raise row
                yield line, {name: _clean_cell(cell) for name, cell in zip(names, row, strict=True)}
    except ArticleError as error:
        raise ArticleError(f"{location}: {error}") from None


def read_lines(path: str | Path) -> Iterator[tuple[int, str]]:
    """Yield the line number and text of each non-blank line, preserving indentation.

    For a spreadsheet, each row of the first sheet becomes a line of tab-separated cells.
    """
    location = str(path)
    try:
        raw_lines = split_lines(_read_utf8_chunks(path))
        if _is_spreadsheet(path):
            sheets = read_sheets(path, _read_utf8_chunks(path))
            raw_lines = ("\t".join(row).encode() for row in next(sheets, ("", []))[1])
        for line_number, line in enumerate(raw_lines, 1):
            location = f"{path}:{line_number}"
            reject_binary(line)
            if text := unicodedata.normalize("NFC", decode_utf8(line.removeprefix(BOM))).rstrip():
                yield line_number, text
    except ArticleError as error:
        raise ArticleError(f"{location}: {error}") from None


def _is_spreadsheet(path: str | Path) -> bool:
    """Return whether `path` is a spreadsheet or Parquet. Peeking would consume a pipe: skip it."""
    return Path(path).is_file() and next(read_chunks(path), b"").startswith(SIGNATURES)


def read_sheets_as_csv(
    path: str | Path, chunks: Iterable[bytes]
) -> Iterator[tuple[str, Iterator[bytes]]]:
    """Return each sheet's name and its rows as CSV lines, so that the CSV parser applies."""

    def format_line(row: list[str]) -> bytes:
        line = io.StringIO()
        csv.writer(line, quoting=csv.QUOTE_ALL).writerow(row)
        return line.getvalue().encode()

    return ((name, map(format_line, sheet)) for name, sheet in read_sheets(path, chunks))


def find_header(
    lines: Iterable[bytes], is_known_column: Callable[[str], bool]
) -> tuple[Header | None, Iterator[bytes]]:
    """Return the header, or None, and the lines after it.

    A title row may match one known column name, so the search continues until a row matches two.
    """
    lines, scanned_lines, best = iter(lines), [], None
    for line_number, line in enumerate(itertools.islice(lines, _MAX_HEADER_SEARCH_LINES), 1):
        if line_number == 1:
            reject_binary(line)
        scanned_lines.append(line)
        text = line.removeprefix(BOM)[: 2**16].decode(errors="replace").rstrip("\r\n")
        for separator in _SEPARATORS:
            row = csv.reader(io.StringIO(text, None), delimiter=separator, skipinitialspace=True)
            names = [_clean_cell(cell) for cell in next(row, [])]
            header = Header(
                line_number, separator, names, sum(map(is_known_column, filter(None, names)))
            )
            if header.known_column_count and (best is None or _is_better_header(header, best)):
                best = header
        if best and best.known_column_count > 1:
            break
    if best is None:
        return None, iter(())
    if "\ufffd" in "".join(best.names):
        raise make_encoding_error()
    known_names = [name.lower() for name in best.names if name and is_known_column(name)]
    if duplicates := [name for name in known_names if known_names.count(name) > 1]:
        raise ArticleError(f"the header in line {best.line} has two columns {duplicates[0]!r}")
    return best, itertools.chain(scanned_lines[best.line :], lines)


def detect_header(lines: list[bytes], is_known_column: Callable[[str], bool]) -> Header:
    """Return the header of the table that starts with `lines`, or else its column numbers."""
    header, _ = find_header(lines, is_known_column)
    # A data row may also have one known name, such as `story`, but then it has prose too.
    if header and (
        header.known_column_count > 1
        or _are_column_names(header.names)
        or (header.line == 1 and max(map(len, header.names)) < _MAX_COLUMN_NAME_CHARACTERS)
    ):
        return header
    return guess_header(lines[:_MAX_DIALECT_LINES]) or header or Header(0, "\t", ["1"], 0)


def guess_header(lines: list[bytes]) -> Header | None:
    """Return the header of the table that starts with `lines`, whatever its names.

    The dialect is the one that splits the most rows into the same number of cells. Return None if
    there is none.
    """
    texts = [line.removeprefix(BOM).decode(errors="replace") for line in lines]
    best, best_score = None, (0.5, False, 0)
    for separator, quote in itertools.product(_SEPARATORS, "\"'"):
        quoted_count = sum(separator + quote in text for text in texts)
        if quote == "'" and not quoted_count:
            continue
        reader = csv.reader(texts, delimiter=separator, quotechar=quote, skipinitialspace=True)
        rows = [(reader.line_num, row) for row in reader if any(map(str.strip, row))]
        width = statistics.mode(len(row) for _, row in rows) if rows else 0
        full_row_count = sum(len(row) == width for _, row in rows)
        # Prose has more commas than any other separator, so they lose a tie.
        score = (round(full_row_count / max(len(rows), 1), 2), separator != ",", quoted_count)
        if width > 1 and score > best_score:
            best_score, numbers = score, [str(number) for number in range(1, width + 1)]
            best = _find_names(rows, Header(0, separator, numbers, 0, quote))
    return best


def _find_names(rows: list[tuple[int, list[str]]], numbered_header: Header) -> Header:
    """Return the header among `rows`, which have line numbers, or else `numbered_header`."""
    full_rows = [(line, row) for line, row in rows if len(row) == len(numbered_header.names)]
    # A title above the header fills one cell.
    line, cells = next((item for item in full_rows if sum(map(bool, item[1])) > 1), full_rows[0])
    names = list(map(_clean_cell, cells))
    # A label recurs in its column, and a name does not.
    has_recurring_cell = any(
        cell and cell == other and not cell.isdecimal()
        for _, row in full_rows
        if row != cells
        for cell, other in zip(cells, row, strict=True)
    )
    is_near_top = sum(row_line < line for row_line, _ in rows) < _MAX_TITLE_ROWS
    if is_near_top and not has_recurring_cell and _are_column_names(names):
        return numbered_header._replace(line=line, names=names)
    return numbered_header


def _are_column_names(cells: list[str]) -> bool:
    """Return whether `cells` are short and textual, or are a data frame's default names."""
    if list(filter(None, cells)) == [str(index) for index in range(sum(map(bool, cells)))]:
        return True
    return all(_COLUMN_NAME.fullmatch(cell) for cell in cells if cell)


def parse_rows(
    header: Header, lines: Iterable[bytes]
) -> Iterator[tuple[int, list[str] | ArticleError]]:
    """Yield each non-empty row's first line number, and one cell per column or an error."""
    width = len(header.names)
    for line, cells in _parse_csv_records(header, lines):
        if isinstance(cells, ArticleError):
            yield line, cells
        elif any(cell.strip() for cell in cells[width:]):
            problem = f"the row has {len(cells)} cells and the header {width}"
            yield line, ArticleError(f"{problem}: quote a cell that holds {header.separator!r}")
        elif any(cell.strip() for cell in cells) and not _is_repeated_header(header, cells):
            yield line, cells[:width] + [""] * (width - len(cells))


def _parse_csv_records(
    header: Header, lines: Iterable[bytes]
) -> Iterator[tuple[int, list[str] | ArticleError]]:
    lines, line_number = iter(lines), header.line + 1
    record_lines: list[bytes] = []
    size = element_count = 0

    def read_next_line() -> str | None:
        nonlocal size, element_count
        if len(record_lines) == _UNQUOTED_CHECK_LINES and _split_unquoted_tsv(header, record_lines):
            raise csv.Error
        if (line := next(lines, None)) is None:
            return None
        size, element_count = size + len(line), element_count + 1
        element_count += line.count(header.separator.encode()) if size > MAX_RECORD_ELEMENTS else 0
        if size > MAX_RECORD_BYTES or element_count > MAX_RECORD_ELEMENTS:
            cause = (
                make_size_error()
                if size > MAX_RECORD_BYTES
                else make_count_error("separators and lines")
            )
            raise IncompleteFileError(f"from line {line_number} on, {cause}")
        record_lines.append(line)
        return line.decode(errors="replace")

    texts: Iterator[Any] = iter(read_next_line, None)
    reader = csv.reader(
        texts,
        delimiter=header.separator,
        quotechar=header.quote,
        skipinitialspace=True,
        strict=True,
    )
    while True:
        try:
            if (row := next(reader, None)) is None:
                return
        except csv.Error as error:
            row = _make_quote_error(len(record_lines), is_eof="end of data" in str(error))
        is_complete_row = (
            len(record_lines) == 1 and isinstance(row, list) and len(row) == len(header.names)
        )
        try:
            b"".join(record_lines).decode()
            yield from enumerate(
                (not is_complete_row and _split_unquoted_tsv(header, record_lines)) or [row],
                line_number,
            )
        except UnicodeDecodeError:
            yield line_number, make_encoding_error()
        line_number, size, element_count = line_number + len(record_lines), 0, 0
        record_lines.clear()


def _split_unquoted_tsv(header: Header, lines: list[bytes]) -> list[list[str]]:
    """Split `lines` as TSV with literal quotes, or return [] if they do not look like rows."""
    if header.separator != "\t":
        return []
    split_rows = [line.decode(errors="replace").rstrip("\r\n").split("\t") for line in lines]
    rows = [row for row in split_rows if row != [""]]
    # A quoted multi-line cell may also contain tabs, but usually as indentation.
    are_rows = len(rows) == 1 or all(len(row) > 1 and row[0] for row in rows)
    complete_row_count = sum(len(row) >= len(header.names) for row in rows)
    return split_rows if are_rows and complete_row_count > len(rows) / 2 else []


def _make_quote_error(line_count: int, is_eof: bool) -> ArticleError:
    suffix = f", which invalidates {line_count} lines" if line_count > 1 else ""
    error_type = IncompleteFileError if is_eof else ArticleError
    return error_type(f'a quote is not closed, or one inside a cell is not doubled (""){suffix}')


def _read_utf8_chunks(path: str | Path, encoding: str | None = None) -> Iterator[bytes]:
    return transcode_stream(read_chunks(path), encoding)


def _is_better_header(header: Header, best: Header) -> bool:
    if header.line == best.line or len(best.names) == 1:
        return (header.known_column_count, len(header.names)) > (
            best.known_column_count,
            len(best.names),
        )
    return header.known_column_count > best.known_column_count


def _is_repeated_header(header: Header, cells: list[str]) -> bool:
    """Return whether `cells` repeats the header, as in concatenated files."""
    return (
        _clean_cell(cells[0]) == header.names[0] and list(map(_clean_cell, cells)) == header.names
    )


def _clean_cell(cell: str) -> str:
    return unicodedata.normalize("NFC", cell).removeprefix("\ufeff").strip()
