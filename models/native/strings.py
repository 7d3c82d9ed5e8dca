"""Copies a list of Python strings into one array, without joining or encoding them first."""

from typing import Any

import numpy as np
from numba.core import types
from numba.np.numpy_support import carray

from .jit import Array, jit, jit_internal

_SEPARATOR = ord("\n")
_OBJECT = types.uintp
# Functions of CPython's C API. Compiled code holds the GIL, as they require.
_get_list_item: Any = types.ExternalFunction("PyList_GetItem", _OBJECT(_OBJECT, types.intp))
_get_length: Any = types.ExternalFunction("PyUnicode_GetLength", types.intp(_OBJECT))
_get_item_size: Any = types.ExternalFunction("PyUnicode_KIND", types.intc(_OBJECT))
_get_data: Any = types.ExternalFunction("PyUnicode_DATA", types.voidptr(_OBJECT))


def concatenate_code_points(strings: list[str], max_code: int) -> tuple[Array, Array]:
    """Return the code points of `strings`, each followed by a newline, and where each part ends.

    A code point above `max_code` is replaced with `max_code`.
    """
    return _copy_strings(id(strings), len(strings), max_code)


@jit
def _copy_strings(list_address: int, count: int, max_code: int) -> tuple[Array, Array]:
    ends, size = np.empty(count, np.int64), 0
    for index in range(count):
        length = _get_length(_get_list_item(list_address, index))
        if length < 0:
            raise TypeError("a title, body or link must be a str")
        ends[index] = size = size + length + 1
    codes, start = np.empty(size, np.uint32), np.int64(0)  # A literal would compile calls twice.
    for index in range(count):
        string, length = _get_list_item(list_address, index), ends[index] - start - 1
        if length:
            data, item_size = _get_data(string), _get_item_size(string)
            if item_size == 1:
                _widen_codes(carray(data, length, np.uint8), codes, start, max_code)
            elif item_size == 2:
                _widen_codes(carray(data, length, np.uint16), codes, start, max_code)
            else:
                _widen_codes(carray(data, length, np.uint32), codes, start, max_code)
        codes[start + length], start = _SEPARATOR, ends[index]
    return codes, ends


@jit_internal
def _widen_codes(source: Array, codes: Array, start: Any, max_code: int) -> None:
    for index in range(np.uint64(len(source))):
        codes[np.uint64(start) + index] = min(np.uint32(source[index]), np.uint32(max_code))
