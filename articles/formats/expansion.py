"""Reject a small spreadsheet or Parquet file that would expand to gigabytes, before it is loaded.

These formats store a repeated value once, and their libraries allocate every repetition.
"""

import functools
import re
import zipfile
from collections.abc import Iterator
from typing import IO, Any
from xml.parsers import expat

from ..errors import ArticleError, SizeLimitError
from ..limits import MAX_RECORD_BYTES, make_size_error

_MAX_EXPANDED_BYTES = 256 * 2**20
_MAX_CELLS = 20_000_000
"""The limit on rows times columns, over all sheets. An empty cell also uses 32 bytes."""
_MAX_PARQUET_EXPANSION = 100
_LONG_VALUE_BYTES = 2**16
_BATCH_BYTES = 2**25
_MAX_BATCH_ROWS = 512
_FILLED_CELL = re.compile(
    rb"""<(?:\w+:)?c(?:\s++[^\s<>]++)*?\s++r=["']([A-Z]{1,3})(\d{1,7})["']"""
    rb"[^<>]*+(?<!/)>(?!</|<v ?/>|<v></)"
)
_SHARED_STRING = re.compile(rb"<(?:\w+:)?si[\s/>]")
_SHARED_STRING_CELL = re.compile(rb"""\st=["']s["'][^<>]*+>\s*+<(?:\w+:)?v>(\d{1,9})<""")


def check_workbook(archive: zipfile.ZipFile) -> None:
    """Raise ArticleError unless `archive` is an xlsx or ods file within the limits."""
    names = archive.namelist()
    if not any(name.startswith("xl/") or name == "content.xml" for name in names):
        raise ArticleError("this is a zip file or a document: unpack it, or extract its text")
    if "xl/workbook.bin" in names:
        raise ArticleError("this is an xlsb workbook, which is not read: save it as xlsx")
    parts = (part for part in archive.infolist() if part.filename.endswith((".xml", ".bin")))
    _check_expanded_size(sum(part.file_size for part in parts))
    if "content.xml" in names:
        with archive.open("content.xml") as content:
            _OdsChecker().check(content)
    else:
        _check_xlsx(archive)


def choose_batch_size(file: IO[bytes], metadata: Any, group_index: int) -> int:
    """Return how many rows of a Parquet row group can be loaded at once in bounded memory."""
    group = metadata.row_group(group_index)
    row_count, row_bytes = max(group.num_rows, 1), 1.0
    if group.total_byte_size / row_count > 2 * MAX_RECORD_BYTES:
        raise make_size_error()
    for column in map(group.column, range(group.num_columns)):
        stored_bytes, expanded_bytes = column.total_uncompressed_size, 8 * column.num_values
        is_list = column.num_values > row_count
        max_bytes = max(_MAX_EXPANDED_BYTES, _MAX_PARQUET_EXPANSION * stored_bytes)
        max_length = 0
        read_column = functools.partial(_read_column, file, metadata, group_index, column)
        if "DELTA_BYTE_ARRAY" in column.encodings:
            # A value repeats a prefix of the previous one, so it has at most `stored_bytes`.
            for batch in read_column(max(_BATCH_BYTES // max(stored_bytes, 1), 1), False):
                max_length = max(max_length, batch.nbytes // batch.num_rows)
                expanded_bytes += batch.nbytes
                if expanded_bytes > max_bytes and (is_list or max_length > _LONG_VALUE_BYTES):
                    break
        elif column.physical_type == "BYTE_ARRAY" and column.has_dictionary_page:
            dictionaries = _read_dictionaries(read_column(1, True))
            max_length = next((lengths.max(initial=0) for lengths, _ in dictionaries), 0)
            is_suspect = is_list or max_length > _LONG_VALUE_BYTES
            if is_suspect and int(max_length) * column.num_values > _MAX_EXPANDED_BYTES:
                batches = _read_dictionaries(read_column(2**16, True))
                expanded_bytes += sum(int(lengths[indices].sum()) for lengths, indices in batches)
        if expanded_bytes > max_bytes and (is_list or max_length > _LONG_VALUE_BYTES):
            raise SizeLimitError(
                f"the column {column.path_in_schema[:80]!r} repeats its values to "
                f"{expanded_bytes >> 20:,} MiB, over {_MAX_PARQUET_EXPANSION} times its stored size"
            )
        row_bytes += max(stored_bytes, expanded_bytes) / row_count + max_length
    return min(max(int(_BATCH_BYTES / row_bytes), 1), _MAX_BATCH_ROWS)


def _read_column(
    file: IO[bytes],
    metadata: Any,
    group_index: int,
    column: Any,
    batch_size: int,
    keep_dictionary: bool,
) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile

    paths = [column.path_in_schema]
    dictionary_paths = paths if keep_dictionary else None
    table = ParquetFile(
        file, metadata=metadata, read_dictionary=dictionary_paths, buffer_size=2**20
    )
    return table.iter_batches(batch_size, [group_index], paths, use_threads=False)


def _read_dictionaries(batches: Iterator[Any]) -> Iterator[tuple[Any, Any]]:
    """Yield each batch of a column as the lengths of its dictionary's values, and its indices."""
    import numpy as np
    import pyarrow as pa

    for batch in batches:
        arrays = list(batch.columns)
        for array in arrays:
            if isinstance(array, pa.DictionaryArray):
                offsets = array.dictionary.cast(pa.large_binary()).buffers()[1]
                lengths = np.diff(np.frombuffer(offsets, np.int64, len(array.dictionary) + 1))
                yield lengths, array.indices.drop_null().to_numpy()
            elif isinstance(array, pa.StructArray):
                arrays += array.flatten()
            elif pa.types.is_nested(array.type):
                arrays.append(array.values)


def _check_xlsx(archive: zipfile.ZipFile) -> None:
    names = archive.namelist()
    strings = b"".join(archive.read(name) for name in names if "sharedstrings" in name.lower())
    starts = [match.start() for match in _SHARED_STRING.finditer(strings)] + [len(strings)]
    cell_count = text_bytes = 0
    for name in names:
        if not (name.startswith("xl/") and name.endswith(".xml")):
            continue
        sheet, width, height = archive.read(name), 0, 0
        for cell in _FILLED_CELL.finditer(sheet):
            width, height = max(width, _parse_column_letters(cell[1])), max(height, int(cell[2]))
            if cell_count + width * height > _MAX_CELLS:
                raise _make_extent_error(f"its cell {(cell[1] + cell[2]).decode()}", height, width)
        cell_count += width * height
        indices = (int(cell[1]) for cell in _SHARED_STRING_CELL.finditer(sheet))
        text_bytes += sum(
            starts[index + 1] - starts[index] for index in indices if index + 1 < len(starts)
        )
    _check_expanded_size(text_bytes)


class _OdsChecker:
    """Measures the sheets of an ods file, whose rows, cells and spaces have repeat counts."""

    def __init__(self) -> None:
        self._cell_count = self._text_bytes = self._width = self._height = 0
        self._row = self._row_repeats = self._column = self._cell_repeats = 0

    def check(self, content: IO[bytes]) -> None:
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler = self._start_element
        parser.CharacterDataHandler = lambda text: self._add_text(len(text))
        parser.ParseFile(content)

    def _start_element(self, tag: str, attributes: dict[str, str]) -> None:
        def get_count(name: str) -> int:
            return max(int(attributes.get(name, 1)), 1)

        if tag == "table:table":
            self._cell_count += self._width * self._height
            self._width = self._height = self._row = 0
        elif tag == "table:table-row":
            self._row_repeats, self._column = get_count("table:number-rows-repeated"), 0
            self._row += self._row_repeats
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            self._cell_repeats = get_count("table:number-columns-repeated")
            self._column += self._cell_repeats
            if not any(name.startswith(("office:", "table:formula")) for name in attributes):
                self._cell_repeats = 0  # Without a value, neither it nor its text is loaded.
            else:
                self._width, self._height = max(self._width, self._column), self._row
                if self._cell_count + self._width * self._height > _MAX_CELLS:
                    cell = f"its cell in row {self._row:,} and column {self._column:,}"
                    raise _make_extent_error(cell, self._height, self._width)
                self._add_text(sum(map(len, attributes.values())))
        elif tag == "text:s":
            self._add_text(get_count("text:c"))

    def _add_text(self, length: int) -> None:
        self._text_bytes += length * self._row_repeats * self._cell_repeats
        _check_expanded_size(self._text_bytes)


def _check_expanded_size(size: int) -> None:
    if size > _MAX_EXPANDED_BYTES:
        raise SizeLimitError(
            f"the spreadsheet unpacks to more than {_MAX_EXPANDED_BYTES >> 20} MiB: save it as CSV"
        )


def _make_extent_error(cell: str, height: int, width: int) -> SizeLimitError:
    return SizeLimitError(
        f"by {cell}, a sheet has {height:,} rows of {width:,} columns, and the file over "
        f"{_MAX_CELLS:,} cells: clear any stray cell outside the table, or save it as CSV"
    )


@functools.cache
def _parse_column_letters(letters: bytes) -> int:
    return functools.reduce(lambda number, letter: 26 * number + letter - ord("@"), letters, 0)
