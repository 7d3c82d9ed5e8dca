"""Read spreadsheets (xlsx, xls, ods) and Parquet files."""

import itertools
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import date, time
from pathlib import Path
from typing import IO, Any

import orjson

from ..errors import ArticleError, NewsdeskError, require_extra
from .expansion import check_workbook, choose_batch_size
from .signatures import PARQUET_SIGNATURE, WORKBOOK_SIGNATURES

SIGNATURES = (*WORKBOOK_SIGNATURES, PARQUET_SIGNATURE)
_MAX_PADDED_COLUMNS = 256

Sheet = tuple[str, Iterator[list[str]]]
"""A sheet's name and all its rows, including leading empty ones."""


def read_sheets(path: str | Path, chunks: Iterable[bytes]) -> Iterator[Sheet]:
    """Yield each visible sheet. A Parquet file is one sheet whose first row is the column names."""
    chunks = iter(chunks)
    head = next(chunks)
    chunks = itertools.chain([head], chunks)
    if head.startswith(PARQUET_SIGNATURE):
        rows = read_parquet_rows(path, chunks)
        first_row = next(rows, {})
        cells = (list(map(format_cell, row.values())) for row in itertools.chain([first_row], rows))
        yield "", itertools.chain([list(first_row)], cells)
        return
    with _open_seekable(path, chunks, "spreadsheet") as file:
        from python_calamine import CalamineWorkbook, SheetVisibleEnum

        if zipfile.is_zipfile(file):
            check_workbook(zipfile.ZipFile(file))
        file.seek(0)
        workbook = CalamineWorkbook.from_filelike(file)
        for sheet in workbook.sheets_metadata:
            content = workbook.get_sheet_by_name(sheet.name, load_merged_cells=False)
            if sheet.visible == SheetVisibleEnum.Visible and content.start:
                yield sheet.name, map(_format_row, content.iter_rows())


def read_parquet_rows(path: str | Path, chunks: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    with _open_seekable(path, chunks, "Parquet file") as file:
        from pyarrow.parquet import ParquetFile

        table = ParquetFile(file, buffer_size=2**20)
        for group_index in range(table.num_row_groups):
            batch_size = choose_batch_size(file, table.metadata, group_index)
            for batch in table.iter_batches(batch_size, [group_index], use_threads=False):
                yield from (
                    {name: _to_json_compatible(value) for name, value in row.items()}
                    for row in batch.to_pylist(maps_as_pydicts="lossy")
                )


def format_cell(cell: Any) -> str:
    """Format `cell` as a spreadsheet's CSV export does, but with ISO 8601 dates."""
    if isinstance(cell, float) and (cell.is_integer() or cell != cell):
        return "" if cell != cell else str(int(cell))
    if isinstance(cell, date | time):
        return cell.isoformat()
    if isinstance(cell, list | dict):
        return orjson.dumps(cell, default=str, option=orjson.OPT_NON_STR_KEYS).decode()
    return "" if cell is None else str(cell)


def _format_row(cells: list[Any]) -> list[str]:
    # One stray cell far to the right pads every row with thousands of empty ones.
    if cells[_MAX_PADDED_COLUMNS:].count("") == len(cells) - _MAX_PADDED_COLUMNS:
        cells = cells[:_MAX_PADDED_COLUMNS]
    return list(map(format_cell, cells))


def _to_json_compatible(value: Any) -> Any:
    """Convert bytes (text from older writers), decimals and UUIDs (database ids) to str."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")  # Binary ids must stay distinct.
    return value if isinstance(value, str | int | float | date | list | dict | None) else str(value)


@contextmanager
def _open_seekable(
    path: str | Path, chunks: Iterable[bytes], file_type: str
) -> Iterator[IO[bytes]]:
    """Open `path`, or a temporary copy of piped or compressed input: these formats need seeking."""
    require_extra("tables", f"reading a {file_type}")
    with Path(path).open("rb") if _can_read_directly(path) else tempfile.TemporaryFile() as file:
        if file.writable():
            file.writelines(chunks)
        try:
            yield file
        except NewsdeskError:
            raise
        except Exception as error:  # Each library raises its own exception types.
            raise ArticleError(f"cannot be read as a {file_type}: {error}") from None


def _can_read_directly(path: str | Path) -> bool:
    if path == "-" or not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        return file.read(8).startswith(SIGNATURES)
