"""The fast path of the tokeniser, for scripts with spaces between words.

`_compute_rolling_hashes` gives each character the hash of its word so far, which is zero exactly
between words. `_append_edges` finds the transitions from and to zero. Neither branches on a
character. They take turns on windows of the text, so that their arrays stay in the L1 cache.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from ..native.jit import Array, find_lower_bound, get_element_pointer, jit, jit_internal
from .unicode import extend_hash

_BLOCK_SIZE = 64
"""The characters that `_append_edges` tests at once, and the padding that its arrays need."""
_WINDOW_SIZE = 17 * _BLOCK_SIZE
"""Not a power of two, so that the four quarters of a window use different cache sets."""
_EDGES_PER_ITERATION = 28
"""Few blocks have more edges, and surplus writes cost less than a mispredicted loop exit."""
_ZERO, _ONE, _TWO = np.uint64(0), np.uint64(1), np.uint64(2)


@jit
def scan_spaced_script(codes: Array, ends: Array, hash_steps: Array) -> tuple[Array, Array, Array]:
    """Return each word's hash and span, and the word offsets of the parts that end at `ends`."""
    hashes = np.empty(len(codes) // 2 + _BLOCK_SIZE, np.uint64)
    spans = np.empty((len(hashes), 2), np.uint32)
    edges, edge_count = spans.reshape(2 * len(hashes)), _ZERO
    # The first element is the hash of the character before the window.
    padded_hashes = np.zeros(1 + _WINDOW_SIZE + _BLOCK_SIZE, np.uint64)
    rolling_hashes = padded_hashes[1:]
    for start in range(0, len(codes), _WINDOW_SIZE):
        window, first_word = codes[start : start + _WINDOW_SIZE], edge_count // _TWO
        _compute_rolling_hashes(window, hash_steps, padded_hashes[0], rolling_hashes)
        edge_count = _append_edges(rolling_hashes, len(window), start, edges, edge_count)
        for word in range(first_word, edge_count // _TWO):
            hashes[word] = padded_hashes[np.uint64(edges[_TWO * word + _ONE]) - np.uint64(start)]
        padded_hashes[0] = rolling_hashes[len(window) - 1]
    word_offsets, start, first_edge = np.zeros(len(ends) + 1, np.int64), 0, _ZERO
    for part in range(len(ends)):
        # A part has at most one edge for each of its characters.
        last_edge = min(first_edge + np.uint64(ends[part] - start), edge_count)
        first_edge, start = find_lower_bound(edges, first_edge, last_edge, ends[part]), ends[part]
        word_offsets[part + 1] = first_edge // _TWO
    return hashes[: word_offsets[-1]], spans[: word_offsets[-1]], word_offsets


@jit_internal
def _compute_rolling_hashes(
    codes: Array, hash_steps: Array, initial_hash: np.uint64, rolling_hashes: Array
) -> None:
    """Each hash step depends on the previous one, so the quarters of a full window are interleaved.

    A word that crosses a quarter boundary is completed afterwards. A block of zeros follows.
    """
    size = np.uint64(len(codes))
    is_full, quarter = size == _WINDOW_SIZE, np.uint64(_WINDOW_SIZE // 4)
    second, third, fourth = quarter, _TWO * quarter, np.uint64(3) * quarter
    a, b, c, d = initial_hash, _ZERO, _ZERO, _ZERO
    for index in range(quarter if is_full else _ZERO):
        rolling_hashes[index] = a = extend_hash(a, hash_steps, codes[index])
        rolling_hashes[second + index] = b = extend_hash(b, hash_steps, codes[second + index])
        rolling_hashes[third + index] = c = extend_hash(c, hash_steps, codes[third + index])
        rolling_hashes[fourth + index] = d = extend_hash(d, hash_steps, codes[fourth + index])
    for index in range(_ZERO if is_full else size):
        rolling_hashes[index] = initial_hash = extend_hash(initial_hash, hash_steps, codes[index])
    # Go from the last boundary to the first, so a word that crosses several ends up hashed whole.
    for index, word_hash in (fourth, c), (third, b), (second, a):
        while word_hash and is_full and index < size:
            rolling_hashes[index] = word_hash = extend_hash(word_hash, hash_steps, codes[index])
            index += _ONE
    for index in range(size, size + np.uint64(_BLOCK_SIZE)):
        rolling_hashes[index] = 0


@jit_internal
def _append_edges(
    rolling_hashes: Array, length: int, start: int, edges: Array, count: np.uint64
) -> np.uint64:
    """Write the edges, offset by `start`, to `edges[count:]`, and return the new count.

    `count` is odd inside a word.
    """
    for block in range(0, length, _BLOCK_SIZE):
        in_word = _find_nonzero_bits(rolling_hashes, block)
        transitions = in_word ^ (in_word << _ONE | count & _ONE)
        index, count = count, count + _count_bits(transitions)
        while transitions:
            for _ in range(_EDGES_PER_ITERATION):
                edges[index] = np.uint64(start + block) + _count_trailing_zeros(transitions)
                transitions &= transitions - _ONE
                index += _ONE
    return count


def _define_nonzero_bits(_: Any, array: Any, index: Any) -> Any:
    """Return a mask whose bit `n` is set if `array[index + n]` is not zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_type = ir.VectorType(context.get_value_type(array.dtype), _BLOCK_SIZE)
        first = get_element_pointer(context, builder, array, arguments)
        block = builder.load(builder.bitcast(first, vector_type.as_pointer()), align=1)
        return builder.bitcast(
            builder.icmp_unsigned("!=", block, vector_type(None)), ir.IntType(_BLOCK_SIZE)
        )

    return types.uint64(array, types.intp), generate


def _define_bit_count(_: Any, bits: Any) -> Any:
    return types.uint64(types.uint64), lambda _, builder, __, arguments: builder.ctpop(*arguments)


def _define_trailing_zero_count(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(*arguments, ir.IntType(1)(0))  # The count of zero is defined: 64.

    return types.uint64(types.uint64), generate


_find_nonzero_bits: Any = intrinsic(_define_nonzero_bits)
_count_bits: Any = intrinsic(_define_bit_count)
_count_trailing_zeros: Any = intrinsic(_define_trailing_zero_count)
