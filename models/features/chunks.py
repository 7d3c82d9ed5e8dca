"""Splits a batch into chunks of a bounded total size."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import accumulate

_ITEM_OVERHEAD = 200
"""The size that stands for an item's fixed cost, so that empty items are bounded too."""


def iter_chunk_slices(sizes: Iterable[int], max_size: int) -> Iterator[slice]:
    """Yield consecutive slices. Each ends with the item that brings it to `max_size`."""
    totals, start = [0, *accumulate(sizes)], 0
    count = len(totals) - 1

    def get_total(index: int) -> int:
        return totals[index] + index * _ITEM_OVERHEAD

    while start < count:
        limit, end = get_total(start) + max_size, count
        if get_total(count) > limit:  # A small batch needs no search.
            end = bisect_left(range(count), limit, start + 1, key=get_total)
        yield slice(start, end)
        start = end
