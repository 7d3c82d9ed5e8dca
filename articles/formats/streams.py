"""Read a file or stdin incrementally, and convert any input to UTF-8."""

import codecs
import io
import itertools
import os
import re
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

from ..errors import IncompleteFileError, MalformedInputError
from ..limits import MAX_RECORD_BYTES
from .signatures import (
    CONTAINER_SIGNATURES,
    detect_syntax,
    make_encoding_error,
    strip_bom_and_whitespace,
)

_CHUNK_BYTES = 2**18
_UTF16_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_XML_ENCODING = re.compile(r"""\A([^<]{0,999}<\?xml[^>]*?)\sencoding\s*=\s*["'][^"']*["']""")
_NON_UTF8_XML = re.compile(rb"""[\s\xef\xbb\xbf]*+<\?xml[^>]*?encoding\s*=\s*["'](?!(?i:utf-8))""")


def read_chunks(path: str | Path, before_wait: Callable[[], None] | None = None) -> Iterator[bytes]:
    """Yield decompressed chunks. Call `before_wait` before each read from a pipe or terminal."""
    from xopen import xopen

    with ExitStack() as stack:
        try:
            file = sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
            may_block = not stat.S_ISREG(os.fstat(file.fileno()).st_mode)
        except OSError as error:
            raise IncompleteFileError(f"cannot be opened: {error.strerror}") from None
        stream = None
        while True:
            if may_block and before_wait:
                before_wait()
            try:
                stream = stream or xopen(file, "rb", threads=0)
                chunk = stream.read1(_CHUNK_BYTES)  # pyright: ignore[reportAttributeAccessIssue]
            except Exception as error:  # Each codec raises its own exception types.
                raise IncompleteFileError(f"cannot be read to its end: {error}") from None
            if not chunk:
                return
            yield chunk


def is_utf8(encoding: str | None) -> bool:
    """Return whether `encoding` is UTF-8 or unset."""
    return not encoding or codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def transcode_stream(
    chunks: Iterable[bytes], encoding: str | None = None, charset: str | None = None
) -> Iterator[bytes]:
    """Yield a file's `chunks` as UTF-8, which every parser takes. `charset` is from HTTP."""
    from w3lib.encoding import html_body_declared_encoding, read_bom, resolve_encoding

    chunks = iter(chunks)
    head = next(chunks, b"")
    chunks, content = itertools.chain([head], chunks), strip_bom_and_whitespace(head)
    declared_encoding = read_bom(head)[0]
    if detect_syntax(content) == "xml":
        declared_encoding = (
            declared_encoding
            or resolve_encoding(charset or "")
            or html_body_declared_encoding(content.partition(b"?>")[0] + b"?>")
        )
    elif declared_encoding == "utf-8":
        declared_encoding = None  # It needs no conversion.
    is_binary = head.startswith(CONTAINER_SIGNATURES)
    yield from chunks if is_binary else _transcode(chunks, encoding or declared_encoding)


def transcode_message(
    value: bytes, encoding: str | None = None, charset: str | None = None
) -> bytes:
    """Return a complete message or page as UTF-8, which every parser takes."""
    if not is_utf8(encoding) or starts_with_other_encoding(value):
        return b"".join(transcode_stream([value], encoding, charset))
    # Valid UTF-8 overrides <meta charset>: crawlers transcode a page and leave its tag.
    if detect_syntax(strip_bom_and_whitespace(value)) != "text" or _is_valid_utf8(value):
        return value
    from w3lib.encoding import html_body_declared_encoding, resolve_encoding

    declared_encoding = resolve_encoding(charset or "") or html_body_declared_encoding(value)
    return b"".join(_transcode([value], encoding or declared_encoding))


def starts_with_other_encoding(value: bytes) -> bool:
    """Return whether a byte-order mark or an XML declaration names an encoding other than UTF-8."""
    return value.startswith(_UTF16_BOMS) or _NON_UTF8_XML.match(value) is not None


def decode_text(value: bytes) -> str:
    """Decode plain text or a page, from UTF-8 or else from the page's <meta charset>."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return decode_utf8(transcode_message(value))


def decode_utf8(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        raise make_encoding_error() from None


def _transcode(chunks: Iterable[bytes], encoding: str | None) -> Iterator[bytes]:
    """Invalid UTF-8 passes through, so that it is an error of its own record only."""
    if encoding is None:
        yield from chunks
        return
    errors = "surrogateescape" if is_utf8(encoding) else "strict"
    try:
        for text in codecs.iterdecode(chunks, encoding, errors):
            yield _XML_ENCODING.sub(r"\1", text).encode(errors=errors)
    except UnicodeError as error:
        raise MalformedInputError(
            f"the text is not {encoding} ({error}): give its encoding with --encoding"
        ) from None


def _is_valid_utf8(value: bytes) -> bool:
    try:
        value.decode()
    except UnicodeDecodeError:
        return False
    return True


def split_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield lines with their terminators. An oversized line is truncated to just over the limit."""
    pending: list[bytes] = []
    pending_size = 0
    for chunk in chunks:
        if b"\n" in chunk or b"\r" in chunk:
            block = b"".join([*pending, chunk])
            # readlines is much faster, but does not split at a lone carriage return.
            lines = block.splitlines(True) if b"\r" in block else io.BytesIO(block).readlines()
            pending = [] if block.endswith(b"\n") else [lines.pop()]
            pending_size = sum(map(len, pending))
            yield from lines
        elif pending_size <= MAX_RECORD_BYTES:
            pending.append(chunk)
            pending_size += len(chunk)
    yield from b"".join(pending).splitlines(True)
