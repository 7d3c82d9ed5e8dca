from hypothesis import given
from hypothesis import strategies as st

from newsdesk.models.features.chunks import iter_chunk_slices


@given(st.lists(st.integers(0, 3000), max_size=40), st.integers(1, 5000))
def test_chunks_cover_all_items_and_exceed_the_size_by_their_last_item_only(sizes, max_size):
    chunks = [sizes[chunk] for chunk in iter_chunk_slices(sizes, max_size)]
    assert [size for chunk in chunks for size in chunk] == sizes
    assert all(chunk and sum(chunk[:-1]) < max_size for chunk in chunks)


def test_empty_items_are_split_too():
    assert [*iter_chunk_slices([0] * 10, 1000)] == [slice(0, 5), slice(5, 10)]
