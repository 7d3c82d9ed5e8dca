"""Write label records to a file. Formatting a batch is separate from writing it in order."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO, Literal

from ..errors import require_extra
from ..file_formats import Entry
from ..records import LabelRecord
from ..settings import DEFAULT_PARSER_SETTINGS, ParserSettings
from .codecs import create_encoder
from .csv import CsvFormatter
from .settings import JsonFormat
from .terminal import escape_json_controls

_ROW_GROUP_ROWS = 65_536


class Writer:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def format(self, entries: Sequence[Entry], records: Sequence[LabelRecord]) -> Any:
        raise NotImplementedError

    def write(self, formatted: Any) -> None:
        self._file.write(formatted)
        self._file.flush()

    def finish(self) -> None:
        """Call after the last batch."""


class JsonLinesWriter(Writer):
    def __init__(
        self,
        file: BinaryIO,
        output_format: JsonFormat,
        names: Mapping[str, str],
        parser_settings: ParserSettings,
    ) -> None:
        super().__init__(file)
        # `Entry.json` is already UTF-8, regardless of the input file's encoding.
        parser_settings = dataclasses.replace(
            parser_settings, encoding=DEFAULT_PARSER_SETTINGS.encoding
        )
        self._encode, self._names = create_encoder(output_format, parser_settings), names
        self._includes_input, self._is_terminal = output_format != "json", file.isatty()

    def format(self, entries: Sequence[Entry], records: Sequence[LabelRecord]) -> bytes:
        articles, messages = [entry.article for entry in entries], (entry.json for entry in entries)
        lines = self._encode(records, articles, messages, self._names)
        if self._includes_input:  # The input may be multi-line JSON.
            lines = [line.translate(None, b"\r\n") for line in lines]
        text = b"\n".join([*lines, b""])
        return escape_json_controls(text) if self._is_terminal else text


class CsvWriter(Writer):
    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self._formatter = CsvFormatter(file.isatty())

    def format(self, entries: Sequence[Entry], records: Sequence[LabelRecord]) -> bytes:
        return self._formatter.format_rows(entries, records)


class ParquetWriter(Writer):
    def __init__(self, file: BinaryIO) -> None:
        require_extra("tables", "writing Parquet")
        from pyarrow import Table, parquet

        from . import arrow

        self._to_record_batch, self._to_table = arrow.to_record_batch, Table.from_batches
        self._parquet = parquet.ParquetWriter(file, arrow.SCHEMA, compression="zstd")
        self._pending_batches: list[Any] = []

    def format(self, entries: Sequence[Entry], records: Sequence[LabelRecord]) -> Any:
        return self._to_record_batch(records)

    def write(self, formatted: Any) -> None:
        self._pending_batches.append(formatted)
        if sum(map(len, self._pending_batches)) >= _ROW_GROUP_ROWS:
            self._write_row_group()

    def finish(self) -> None:
        self._write_row_group()
        self._parquet.close()

    def _write_row_group(self) -> None:
        if self._pending_batches:
            self._parquet.write_table(self._to_table(self._pending_batches))
        self._pending_batches = []


def create_writer(
    output_format: JsonFormat | Literal["csv", "parquet"],
    file: BinaryIO,
    names: Mapping[str, str],
    parser_settings: ParserSettings,
) -> Writer:
    match output_format:
        case "csv":
            return CsvWriter(file)
        case "parquet":
            return ParquetWriter(file)
        case _:
            return JsonLinesWriter(file, output_format, names, parser_settings)
