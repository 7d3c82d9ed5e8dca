"""Split a JSON stream into records, so that one invalid record does not affect the others."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator

from ...errors import IncompleteFileError
from ...limits import MAX_RECORD_BYTES, MAX_RECORD_ELEMENTS, make_count_error, make_size_error

# Matches up to the next bracket outside a string. A newline ends an unterminated string, since
# JSON strings cannot contain one.
_TO_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|"(?:[^"\\\n]++|\\.)*+["\n])*+([\[\]{}])?', re.DOTALL)
_SEPARATOR_BYTES = b", \t\r\n"
_TO_CLOSING_BRACKET = bytes.maketrans(b"[{", b"]}")
_LONG_STRING_BYTES = 2**20
_PAGE_BYTES = 2**20

ListDepthFinder = Callable[[bytes], int | None]
"""Returns the nesting depth of the article list at the end of a document, or None."""


def split_json_records(
    chunks: Iterable[bytes], find_list_depth: ListDepthFinder
) -> Iterator[tuple[int, bytes]]:
    """Yield the line number and bytes of each top-level object or top-level array element.

    A large object with an article list is yielded as pages: copies of it with part of the list.
    """
    buffer = bytearray()
    open_offsets: list[int] = []  # The buffer offset of each open bracket in the current record.
    line, paged_line_count, position, min_buffer_size, in_array = 1, 0, 0, 0, False
    bracket_count, next_page_size = 0, _PAGE_BYTES
    for chunk in itertools.chain(chunks, [b""]):
        buffer += chunk
        if chunk and len(buffer) < min_buffer_size:
            continue
        start = 0
        while (match := _TO_BRACKET.match(buffer, position)) and match[1]:
            position = match.end()
            if not open_offsets:
                gap = bytes(buffer[start : position - 1])
                yield from _iter_stray_text(line, gap)
                line, start = line + gap.count(b"\n"), position - 1
                if match[1] == b"[]"[in_array : in_array + 1]:
                    in_array, start = not in_array, position
                    continue
            if match[1] in b"[{":
                open_offsets.append(position - 1)
                bracket_count += 1
            elif open_offsets:
                open_offsets.pop()
            if not open_offsets:
                record = bytes(buffer[start:position])
                yield line, record
                line, start = line + paged_line_count + record.count(b"\n"), position
                bracket_count, paged_line_count, next_page_size = 0, 0, _PAGE_BYTES
        position = match.end() if match else position
        del buffer[:start]
        open_offsets = [offset - start for offset in open_offsets] if start else open_offsets
        position -= start
        if len(buffer) > next_page_size and open_offsets:
            size, line_count = len(buffer), buffer.count(b"\n")
            if page := _cut_page(buffer, open_offsets, find_list_depth):
                yield line, page
                position -= size - len(buffer)
                bracket_count, paged_line_count = (
                    0,
                    paged_line_count + line_count - buffer.count(b"\n"),
                )
            next_page_size = len(buffer) + max(_PAGE_BYTES if page else 0, len(buffer) // 4)
        # An incomplete string is rescanned from its start, so wait for a long one to double.
        unscanned_size = len(buffer) - position
        min_buffer_size = len(buffer) + unscanned_size if unscanned_size > _LONG_STRING_BYTES else 0
        if len(buffer) > MAX_RECORD_BYTES or bracket_count > MAX_RECORD_ELEMENTS:
            cause = (
                make_size_error()
                if len(buffer) > MAX_RECORD_BYTES
                else make_count_error("JSON values")
            )
            raise IncompleteFileError(f"from line {line} on, {cause}")
    if open_offsets:
        raise IncompleteFileError(f"invalid JSON: the file ends inside the record of line {line}")
    yield from _iter_stray_text(line, bytes(buffer))
    if in_array:
        raise IncompleteFileError("invalid JSON: the file ends before its array does")


def _cut_page(
    buffer: bytearray, open_offsets: list[int], find_list_depth: ListDepthFinder
) -> bytes | None:
    """Remove the complete items of the open article list from `buffer`; return them as a page."""

    def close_document(depth: int) -> bytes:
        """Return the bytes before the open bracket at `depth`, closed to form valid JSON."""
        closing = bytes(buffer[offset] for offset in reversed(open_offsets[:depth])).translate(
            _TO_CLOSING_BRACKET
        )
        prefix = bytes(buffer[: open_offsets[depth]]).rstrip(_SEPARATOR_BYTES)
        return prefix + b"null" * prefix.endswith(b":") + closing

    depth = find_list_depth(close_document(len(open_offsets) - 1))
    if depth is None or depth + 1 >= len(open_offsets):
        return None
    page = close_document(depth + 1)
    for level in reversed(range(depth + 1)):
        if buffer[open_offsets[level]] == ord("["):
            start, end = open_offsets[level] + 1, open_offsets[level + 1]
            del buffer[start:end]
            open_offsets[level + 1 :] = [
                offset - (end - start) for offset in open_offsets[level + 1 :]
            ]
    return page


def _iter_stray_text(line: int, text: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield any non-separator `text` between records, so that the parser reports it."""
    if record := text.lstrip(_SEPARATOR_BYTES):
        yield line + text.count(b"\n", 0, len(text) - len(record)), record.rstrip(_SEPARATOR_BYTES)
