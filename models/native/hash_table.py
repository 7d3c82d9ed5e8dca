"""The vocabulary: an open-addressing hash table from 64-bit keys to term indices.

A slot holds the upper bits of a key and the term's index plus one; an empty slot is zero. The load
factor is at most 0.5, so every probe sequence ends. The key's lower bits select the home slot, and
a false match occurs about once in 10¹¹ lookups.
"""

import numpy as np
from numba.extending import register_jitable

from .jit import Array, jit, jit_internal, prefetch

_TERM_MASK = np.uint64((1 << 28) - 1)
_PREFETCH_DISTANCE = 64


class Vocabulary:
    """Terms are numbered in the order of `keys`. An unknown key gets `len(vocabulary)`."""

    def __init__(self, keys: Array) -> None:
        self._keys, self._size = keys, len(keys)
        self.slots = _build_table(keys, self._size)

    def __len__(self) -> int:
        return self._size

    @property
    def keys(self) -> Array:
        return self._keys[: self._size]

    def find(self, keys: Array) -> Array:
        return find_keys(self.slots, self._size, keys)

    def add(self, keys: Array) -> Array:
        """Like `find`, but assign the next free indices to new keys."""
        if (capacity := self._size + len(keys)) > len(self._keys):
            self.slots = _build_table(self.keys, 2 * capacity)
            self._keys = np.resize(self.keys, len(self.slots) // 2)
        terms, self._size = _add_keys(self.slots, self._keys, self._size, keys)
        return terms


@jit
def find_keys(slots: Array, size: int, keys: Array) -> Array:
    terms = np.empty(len(keys), np.uint32)
    count, distance = np.uint64(len(keys)), np.uint64(_PREFETCH_DISTANCE)
    for index in range(min(count, distance)):
        prefetch(slots, _get_home_slot(slots, keys[index]))
    last_prefetch = count - min(count, distance)
    for index in range(last_prefetch):
        prefetch(slots, _get_home_slot(slots, keys[index + distance]))
        terms[index] = find_key(slots, size, keys[index])
    for index in range(last_prefetch, count):
        terms[index] = find_key(slots, size, keys[index])
    return terms


@jit_internal
def find_key(slots: Array, size: int, key: np.uint64) -> np.uint64:
    """Return the index of `key`, or `size` if it is absent."""
    return min((slots[_find_slot(slots, key)] & _TERM_MASK) - np.uint64(1), np.uint64(size))


@jit_internal
def _get_home_slot(slots: Array, key: np.uint64) -> np.uint64:
    return (key >> np.uint64(4)) & np.uint64(len(slots) - 1)


@jit_internal
def _find_slot(slots: Array, key: np.uint64) -> np.uint64:
    """Return the slot that holds `key`, or the empty slot where it would be inserted."""
    slot = _get_home_slot(slots, key)
    while (slots[slot] != 0) & (slots[slot] ^ key > _TERM_MASK):
        slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
    return slot


def _build_table(keys: Array, capacity: int) -> Array:
    # Allocate with numpy, which requests huge pages: they avoid a TLB miss in most lookups.
    return _fill_slots(np.zeros(compute_slot_count(capacity), np.uint64), keys)


@register_jitable
def compute_slot_count(capacity: int) -> int:
    size = 2
    while size < 2 * capacity:
        size *= 2
    return size


@jit
def _fill_slots(slots: Array, keys: Array) -> Array:
    """Insert `keys` in order. Frequent terms come first, so they get their home slots."""
    for term, key in enumerate(keys):
        slots[_find_slot(slots, key)] = key & ~_TERM_MASK | np.uint64(term + 1)
    return slots


@jit
def _add_keys(slots: Array, known_keys: Array, size: int, keys: Array) -> tuple[Array, int]:
    terms = np.empty(len(keys), np.uint32)
    for index, key in enumerate(keys):
        prefetch(slots, _get_home_slot(slots, keys[min(index + _PREFETCH_DISTANCE, len(keys) - 1)]))
        slot = _find_slot(slots, key)
        if not slots[slot]:
            known_keys[size] = key
            size += 1
            slots[slot] = key & ~_TERM_MASK | np.uint64(size)
        terms[index] = (slots[slot] & _TERM_MASK) - np.uint64(1)
    return terms, size
