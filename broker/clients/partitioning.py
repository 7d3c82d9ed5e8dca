"""Key partitioning that matches Kafka's Java client."""

import struct

_MULTIPLIER = 0x5BD1E995
_UINT32_MASK = 0xFFFFFFFF


def compute_partition(key: bytes, partition_count: int) -> int:
    """Hash `key` with Kafka's MurmurHash2, by 32-bit words. kafka-python's is bytewise."""
    word_count, tail_length = divmod(len(key), 4)
    state = 0x9747B28C ^ len(key)
    for word in struct.unpack_from(f"<{word_count}I", key):
        word = word * _MULTIPLIER & _UINT32_MASK
        state = (state * _MULTIPLIER ^ (word ^ word >> 24) * _MULTIPLIER) & _UINT32_MASK
    if tail_length:
        state = (state ^ int.from_bytes(key[-tail_length:], "little")) * _MULTIPLIER & _UINT32_MASK
    state = (state ^ state >> 13) * _MULTIPLIER & _UINT32_MASK
    return ((state ^ state >> 15) & 0x7FFFFFFF) % partition_count
