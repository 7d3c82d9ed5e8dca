"""Read the pages of a WARC archive, or the texts of Common Crawl's WET files."""

import io
from collections.abc import Buffer, Iterator
from email.message import Message
from typing import Any, NamedTuple

from ...errors import ArticleError, IncompleteFileError
from ...limits import MAX_RECORD_BYTES

_PAGE_TYPES = ("text/html", "application/xhtml+xml")


class ArchivedPage(NamedTuple):
    url: str
    content: bytes
    """Truncated to just over `MAX_RECORD_BYTES`."""
    charset: str | None


def read_pages(chunks: Iterator[bytes]) -> Iterator[ArchivedPage]:
    """Skip requests, metadata, redirects, error pages and other media types."""
    from warcio.archiveiterator import ArchiveIterator

    try:
        for record in ArchiveIterator(_ChunkFile(chunks)):
            page = _read_page(record)
            while record.raw_stream.read(2**16):
                pass
            if getattr(record.raw_stream, "limit", 0):
                raise IncompleteFileError("the WARC archive ends inside a record")
            if page:
                yield page
    except ArticleError:
        raise
    except Exception as error:  # warcio raises several unrelated types.
        raise IncompleteFileError(f"invalid WARC archive: {str(error)[:200]}") from None


def _read_page(record: Any) -> ArchivedPage | None:
    headers = Message()
    headers["Content-Type"] = (record.http_headers or record.rec_headers).get_header(
        "Content-Type", "text/html"
    )
    is_success = not record.http_headers or record.http_headers.get_statuscode() == "200"
    is_page = record.rec_type in ("response", "resource") and (
        headers.get_content_type() in _PAGE_TYPES
    )
    if not (record.rec_type == "conversion" or (is_page and is_success)):
        return None
    return ArchivedPage(
        record.rec_headers.get_header("WARC-Target-URI", ""),
        record.content_stream().read(MAX_RECORD_BYTES + 1),
        headers.get_content_charset(),
    )


class _ChunkFile(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._chunk, self._offset = chunks, io.BytesIO(), 0

    def readinto(self, buffer: Buffer) -> int:
        if not (size := self._chunk.readinto(buffer)):
            self._chunk = io.BytesIO(next(self._chunks, b""))
            size = self._chunk.readinto(buffer)
        self._offset += size
        return size

    def tell(self) -> int:
        return self._offset
