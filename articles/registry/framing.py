"""The registry's wire format: a prefix that identifies the schema, then the payload.

The prefix is a zero byte and a four-byte id. In a header, it may also be a one and a GUID.
"""

from collections.abc import Sequence

PREFIX_BYTES = 5
GUID_PREFIX_BYTES = 17
KEY_HEADER, VALUE_HEADER = "__key_schema_id", "__value_schema_id"


def is_framed(message: bytes) -> bool:
    return message[:1] == b"\0" and len(message) > PREFIX_BYTES


def build_prefix(schema_id: int) -> bytes:
    return b"\0" + schema_id.to_bytes(4)


def get_schema_id(message: bytes) -> int:
    """Schema ids are signed 32-bit integers, so a negative result is no schema's id."""
    return int.from_bytes(message[1:PREFIX_BYTES], signed=True)


def find_header_prefix(headers: Sequence[tuple[str, bytes | None]], name: str) -> bytes:
    """Return the schema prefix in the last header called `name`, or b"" if there is none."""
    return next((value or b"" for key, value in reversed(headers) if key == name), b"")


def read_long(message: bytes, offset: int) -> tuple[int, int]:
    """Read the zigzag varint at `offset`. Return its value and the offset after it."""
    number = 0
    for index, byte in enumerate(message[offset : offset + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return (number >> 1) ^ -(number & 1), offset + index + 1
    raise ValueError("a varint is truncated")
