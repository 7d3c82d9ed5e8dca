"""Workarounds for bugs in kafka-python 3.0 that would stall or crash a worker.

No setting avoids them. These are the only uses of the library's private names, and each has a test
on Apache Kafka.
"""

# pyright bundles the stubs of kafka-python 2.
# pyright: reportMissingImports=false

import gzip
import io
from collections.abc import Callable
from compression import zstd
from functools import partial
from typing import Any

import lz4.frame
from kafka.net.transport import KafkaSSLTransport, KafkaTCPTransport
from kafka.record import default_records
from kafka.record.default_records import DefaultRecord, DefaultRecordBatch

from ...client import POLL_CHUNK_SIZE
from ...messages import MAX_DECOMPRESSED_BYTES, build_unread_headers

Method = Callable[[Any], Any]


def apply_patches() -> None:
    for owner, name, wrap in (
        (KafkaTCPTransport, "_sock_recv", _keep_data_before_disconnect),
        (KafkaSSLTransport, "_sock_recv", _keep_data_before_disconnect),
        (DefaultRecordBatch, "_read_msg", _accept_invalid_header_names),
        (DefaultRecordBatch, "__iter__", _skip_oversized_batches),
    ):
        if method := vars(owner).get(name):
            setattr(owner, name, wrap(method))
    # Snappy needs no limit: its maximum compression ratio is about 20.
    for name, open_stream in (
        ("gzip_decode", gzip.open),
        ("lz4_decode", lz4.frame.open),
        ("zstd_decode", zstd.open),
    ):
        setattr(default_records, name, partial(_decompress, open_stream))


def get_cluster_id(admin: Any) -> str:
    """The client's own `describe_cluster` raises KeyError on brokers before 3.7."""
    return admin._manager.cluster.cluster_id or ""


class PollByteLimiter:
    """Ends a consumer's poll at `limit` bytes. The client limits only the message count."""

    limit = byte_count = 0

    def __init__(self, consumer: Any) -> None:
        self._append = consumer._fetcher._append
        consumer._fetcher._append = self._append_chunk

    def _append_chunk(self, drained: Any, part: Any, capacity: int, update_offsets: bool) -> int:
        """The client calls this until the returned counts add up to its capacity."""
        previous_bytes = part.bytes_read
        count = self._append(
            drained, part, min(capacity, POLL_CHUNK_SIZE if drained else 1), update_offsets
        )
        self.byte_count += part.bytes_read - previous_bytes
        return capacity if drained and self.byte_count >= self.limit else count


class _DecompressionLimitError(Exception):
    pass


def _decompress(open_stream: Callable[[io.BytesIO], Any], compressed: bytes) -> bytearray:
    decompressed = bytearray()
    with open_stream(io.BytesIO(compressed)) as stream:
        while chunk := stream.read(1 << 16):
            decompressed += chunk
            if len(decompressed) > MAX_DECOMPRESSED_BYTES:
                raise _DecompressionLimitError
    return decompressed


def _skip_oversized_batches(iterate: Method) -> Method:
    """Replace an oversized batch with a placeholder. The client has no decompression limit."""

    def wrapper(batch: Any) -> Any:
        try:
            return iterate(batch)
        except _DecompressionLimitError:
            headers = build_unread_headers(batch.base_offset, batch.last_offset)
            return iter([DefaultRecord(0, batch.last_offset, -1, 0, None, b"", headers)])

    return wrapper


def _keep_data_before_disconnect(receive: Method) -> Method:
    """Keep data that arrives together with a disconnect, which the client would drop.

    A broker disconnects right after it rejects a login, so a wrong password would otherwise look
    like an outage.
    """

    def wrapper(transport: Any) -> tuple[bytes, Exception | None]:
        received, error = receive(transport)
        # The next read reports the disconnect.
        return received, None if received else error

    return wrapper


def _accept_invalid_header_names(read: Method) -> Method:
    """Accept a header name that is not UTF-8. The client reports the whole batch as corrupt."""

    def wrapper(batch: Any) -> Any:
        try:
            return read(batch)
        except UnicodeDecodeError:
            batch._buffer = _LenientBuffer(batch._buffer)
            return read(batch)

    return wrapper


class _LenientBuffer(bytearray):
    """A buffer whose slices decode invalid UTF-8 to U+FFFD, as Kafka's Java client does."""

    def __getitem__(self, index: Any) -> Any:
        item: Any = super().__getitem__(index)
        return _LenientBuffer(item) if isinstance(index, slice) else item

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)
