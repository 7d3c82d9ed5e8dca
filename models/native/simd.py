"""Rows of `LANES` numbers, which compiled code sums in vector registers.

An accumulator in an array goes through memory at every step, which takes three times as long.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic, models, register_jitable, register_model

from .jit import Array, get_element_pointer, jit_internal

LANES = 32
"""The number of classes scored at once: a term's 16-bit weights for them fill one cache line."""

_FLOATS = ir.VectorType(ir.FloatType(), LANES)


class Lanes(types.Type):
    """`LANES` floats as one value."""


_LANES = Lanes("Lanes")
register_model(Lanes)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _FLOATS)
)


def allocate_aligned_rows(count: int, dtype: type) -> Array:
    """Return `count` zeroed rows aligned to a cache line. Access across two lines is far slower."""
    buffer = np.zeros((count + 1) * LANES, dtype)
    start = (64 - np.int64(buffer.ctypes.data % 64)) % 64 // buffer.itemsize
    return buffer[start : start + count * LANES].reshape(count, LANES)


register_jitable(allocate_aligned_rows)  # Makes it callable from compiled code too.


def _define_zero_lanes(_: Any) -> Any:
    """Return `LANES` zeros."""
    return _LANES(), lambda *_: _FLOATS(None)


def _define_load_row(_: Any, rows: Any, index: Any) -> Any:
    """Return `rows[index]` as floats. `rows` holds floats or integers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row_type = ir.VectorType(context.get_value_type(rows.dtype), LANES)
        source = get_element_pointer(context, builder, rows, arguments)
        row = builder.load(builder.bitcast(source, row_type.as_pointer()), align=2)
        return row if row_type == _FLOATS else builder.sitofp(row, _FLOATS)

    return _LANES(rows, types.intp), generate


def _define_store_row(_: Any, rows: Any, index: Any, lanes: Any) -> Any:
    """Set `rows[index] = lanes`. `rows` holds 32-bit floats."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target = get_element_pointer(context, builder, rows, arguments)
        builder.store(arguments[2], builder.bitcast(target, _FLOATS.as_pointer()), align=4)

    return types.void(rows, types.intp, _LANES), generate


def _define_multiply_add(_: Any, total: Any, lanes: Any, factor: Any) -> Any:
    """Return `total + lanes * factor`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        int32 = ir.IntType(32)
        first = builder.insert_element(_FLOATS(None), arguments[2], int32(0))
        broadcast = builder.shuffle_vector(first, first, ir.VectorType(int32, LANES)(None))
        product = builder.fmul(arguments[1], broadcast, flags=["contract"])
        return builder.fadd(arguments[0], product, flags=["contract"])

    return _LANES(_LANES, _LANES, types.float32), generate


make_zero_lanes: Any = intrinsic(_define_zero_lanes)
load_row: Any = intrinsic(_define_load_row)
store_row: Any = intrinsic(_define_store_row)
multiply_add: Any = intrinsic(_define_multiply_add)


@jit_internal
def add_to_row(rows: Array, index: Any, lanes: Lanes, factor: float) -> None:
    store_row(rows, index, multiply_add(load_row(rows, index), lanes, factor))
