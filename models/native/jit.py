"""The JIT decorators, and a few low-level operations for compiled code."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic
from numpy.typing import NDArray

from .cache import Cache
from .linking import KernelCompiler

Array = NDArray[Any]
Matrix = Any
"""A sparse `csr_array`. scipy ships no types."""

PREFETCH_DISTANCE = np.uint64(48)
"""How many iterations early a loop requests a table entry, to hide the latency of a cache miss."""

_SCAN_BLOCK_SIZE = 128
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc"},
    "no_cfunc_wrapper": True,  # No kernel is passed as a value, and the wrapper is slow to compile.
}
_CALLEE_OPTIONS: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}


class _Kernel(CPUDispatcher):
    """Other kernels call `callee` instead, which needs no Python wrapper or machine code."""

    callee: Any

    @property
    def _numba_type_(self) -> Any:
        return types.Dispatcher(self.callee)


def jit[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on first use, and cache the result on disk.

    Compiled code holds the GIL, so the scratch space of one call is safe from other threads.
    """
    kernel: Any = _Kernel(function, {}, {"nopython": True, **_OPTIONS}, KernelCompiler)
    kernel._cache = Cache(function)
    kernel.callee = numba.njit(function, **_CALLEE_OPTIONS)
    return kernel


def jit_internal[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a `function` that only compiled code calls, and that allocates no array.

    Reference counting is disabled, since it would cost more than such a function's work.
    """
    options: dict[str, Any] = _CALLEE_OPTIONS | {"_nrt": False}
    compiled: Any = numba.njit(function, **options)
    return compiled


@jit_internal
def select_top_k(values: Array, top_indices: Array, top_values: Array) -> None:
    """Write the highest positive `values` to `top_values`, and their indices to `top_indices`.

    `top_values` must start as zeros. Among equal values, the first ranks highest.
    """
    for start in range(0, len(values), _SCAN_BLOCK_SIZE):
        block, has_candidate = values[start : start + _SCAN_BLOCK_SIZE], False
        for index in range(len(block)):  # Vectorised, to skip blocks without a candidate.
            has_candidate |= block[index] > top_values[-1]
        for index in range(len(block) if has_candidate else 0):
            if block[index] > top_values[-1]:
                rank = len(top_values) - 1
                while rank and block[index] > top_values[rank - 1]:
                    top_indices[rank] = top_indices[rank - 1]
                    top_values[rank] = top_values[rank - 1]
                    rank -= 1
                top_indices[rank], top_values[rank] = start + index, block[index]


@jit_internal
def find_lower_bound(values: Array, start: Any, end: Any, limit: Any) -> Any:
    """Return the first index in `start:end` whose value is at least `limit`, or else `end`.

    The indices are unsigned, and the values below `limit` must precede the others.
    """
    while start < end:
        middle = (start + end) >> np.uint64(1)
        is_below = values[middle] < limit
        start, end = middle + np.uint64(1) if is_below else start, end if is_below else middle
    return start


@jit_internal
def get_ahead(values: Array, index: Any, distance: Any) -> Any:
    """Return `values[index + distance]`, or the last of `values`. Both numbers are unsigned."""
    return values[min(index + distance, np.uint64(len(values) - 1))]


def get_element_pointer(
    context: Any, builder: Any, array_type: Any, arguments: Any, check_bounds: bool = True
) -> Any:
    """Return a pointer to `array[index]`, in an intrinsic whose `arguments` start with both."""
    indices = [arguments[1]] + [context.get_constant(types.intp, 0)] * (array_type.ndim - 1)
    view = context.make_array(array_type)(context, builder, arguments[0])
    check_bounds = check_bounds and context.enable_boundscheck
    return cgutils.get_item_pointer(
        context, builder, array_type, view, indices, boundscheck=check_bounds
    )


def _define_prefetch(_: Any, array: Any, index: Any) -> Any:
    """Prefetch `array[index]` into the CPU cache. This is a hint, and is safe out of bounds."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        int32, pointer = ir.IntType(32), cgutils.voidptr_t
        hint = ir.FunctionType(ir.VoidType(), [pointer, int32, int32, int32])
        target = builder.bitcast(
            get_element_pointer(context, builder, array, arguments, check_bounds=False), pointer
        )
        function = cgutils.get_or_insert_function(builder.module, hint, "llvm.prefetch.p0")
        builder.call(function, [target, int32(0), int32(3), int32(1)])

    return types.void(array, types.intp), generate


prefetch: Any = intrinsic(_define_prefetch)
