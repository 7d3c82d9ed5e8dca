"""Split the input into tasks, classify each, and write the results in input order.

JSON Lines is split into blocks, each parsed by the process that classifies it. Other formats must
be read sequentially, so the parent process parses them, and a task is a batch of entries.
"""

import select
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ...articles import files
from ...articles.errors import ArticleError
from ...articles.file_formats import Entry, FileReader
from ...articles.formats.streams import split_lines
from ...articles.limits import MAX_RECORD_BYTES
from ...articles.output.writers import Writer
from ...articles.settings import ParserSettings
from ...broker.allocation import tune_for_batches
from ...serving.pipeline import Pipeline
from .process_pool import SLOT_BYTES, OrderedProcessPool

_BATCH_SIZE = 512
_MAX_TASK_BYTES = SLOT_BYTES // 2
# A smaller input is classified in less time than the process pool takes to start.
_MIN_PARALLEL_BYTES = 2**21
_STDIN_IDLE_SECONDS = 0.002


class _BlockPosition(NamedTuple):
    """The file and line number at which a block of JSON Lines starts."""

    file: str
    first_line: int


class _TaskResult(NamedTuple):
    position: _BlockPosition | None
    formatted: list[Any]
    errors: list[tuple[int | str | None, ArticleError]]


class FileClassifier:
    def __init__(
        self,
        pipeline: Pipeline,
        parser_settings: ParserSettings,
        writer: Writer,
        on_error: files.ErrorHandler,
        job_count: int | None,
    ) -> None:
        """`job_count` is the number of processes; None means one per CPU core."""
        self._pipeline, self._parser_settings, self._writer = pipeline, parser_settings, writer
        self._on_error, self._job_count = on_error, job_count
        self._reporter = files.ErrorReporter("", on_error)
        self._pool: OrderedProcessPool | None = None
        self._entries: list[Entry] = []
        self._line_chunks: list[bytearray] = []
        self._position = _BlockPosition("", 1)
        self._buffered_bytes = self._classified_bytes = 0

    def run(self, paths: Sequence[str]) -> None:
        tune_for_batches()
        before_wait = self._flush_if_stdin_idle if list(paths) == ["-"] else self._flush
        try:
            for entry in files.read_entries(
                paths, self._parser_settings, self._on_error, before_wait, self._submit_json_lines
            ):
                self._entries.append(entry)
                self._buffered_bytes += len(entry.json or entry.article.body)
                if len(self._entries) == _BATCH_SIZE or self._buffered_bytes > _MAX_TASK_BYTES:
                    self._submit_buffer()
            self._flush()
            self._reporter.finish()
            self._writer.finish()
        finally:
            if self._pool:
                self._pool.close()

    def _submit_json_lines(self, file: str, chunks: Iterator[bytes]) -> None:
        self._submit_buffer()
        self._position = _BlockPosition(file, 1)
        try:
            for chunk in _align_chunks_to_lines(chunks):
                self._line_chunks.append(chunk)
                self._buffered_bytes += len(chunk)
                if self._buffered_bytes > _MAX_TASK_BYTES:
                    self._submit_buffer()
        except ArticleError:  # Classify the lines that were read before the file's corrupt part.
            self._submit_buffer()
            raise
        self._submit_buffer()

    def _flush_if_stdin_idle(self) -> None:
        if not select.select([sys.stdin], [], [], _STDIN_IDLE_SECONDS)[0]:
            self._flush()

    def _flush(self) -> None:
        """Write all pending results: the sender may wait for a label before it sends more."""
        self._submit_buffer()
        if self._pool:
            self._pool.drain()

    def _submit_buffer(self) -> None:
        if not (self._line_chunks or self._entries):
            return
        task = self._entries or self._position
        block = b"".join(self._line_chunks)
        size = self._buffered_bytes
        self._entries, self._line_chunks, self._buffered_bytes = [], [], 0
        self._position = _BlockPosition(
            self._position.file, self._position.first_line + _count_lines(block)
        )
        if not self._pool and self._classified_bytes >= _MIN_PARALLEL_BYTES:
            self._start_pool()
        if self._pool:
            return self._pool.submit(task, block)
        result = self._classify_task(task, block)
        self._write_result(result)
        # The pool must fork after the first record, which determines the columns of table output.
        self._classified_bytes += size if result.formatted else 0

    def _start_pool(self) -> None:
        if self._job_count is None:
            from joblib import cpu_count

            self._job_count = cpu_count()
        if self._job_count > 1:
            self._pool = OrderedProcessPool(
                self._job_count, self._classify_task, self._write_result
            )

    def _classify_task(self, task: list[Entry] | _BlockPosition, block: bytes) -> _TaskResult:
        result = _TaskResult(task if isinstance(task, _BlockPosition) else None, [], [])
        entries = (
            self._parse_block(task, block, result)
            if isinstance(task, _BlockPosition)
            else iter(task)
        )
        while batch := list(islice(entries, _BATCH_SIZE)):
            records = self._pipeline.predict([entry.article for entry in batch]).records
            result.formatted.append(self._writer.format(batch, records))
        return result

    def _parse_block(
        self, position: _BlockPosition, block: bytes, result: _TaskResult
    ) -> Iterator[Entry]:
        reader = FileReader(self._parser_settings, "-")
        for location, parsed in reader.read_json_lines(split_lines([block]), position.first_line):
            if isinstance(parsed, Entry):
                yield parsed
            else:
                result.errors.append((location, parsed))

    def _write_result(self, result: _TaskResult) -> None:
        if result.position and result.position.first_line == 1:
            self._reporter.finish()
            self._reporter = files.ErrorReporter(result.position.file, self._on_error)
        for location, error in result.errors:
            self._reporter.report(location, error)
        for formatted in result.formatted:
            self._writer.write(formatted)


def _align_chunks_to_lines(chunks: Iterable[bytes]) -> Iterator[bytearray]:
    """Yield chunks that end at a line ending.

    A line longer than `MAX_RECORD_BYTES` is truncated but stays over the limit, so it is rejected.
    """
    partial_line = bytearray()
    for chunk in chunks:
        # A carriage return at the end of a chunk may be the first byte of CRLF.
        if end := chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1:
            yield partial_line + memoryview(chunk)[:end]
            partial_line = bytearray(chunk[end:])
        elif len(partial_line) <= MAX_RECORD_BYTES:
            partial_line += chunk
    if partial_line:
        yield partial_line


def _count_lines(block: bytes) -> int:
    """Count with numpy, which is much faster than `bytes.count`: this step is not parallel."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n"))) or block.count(b"\r")
