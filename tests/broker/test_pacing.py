import pytest
from hypothesis import given
from hypothesis import strategies as st

from newsdesk.broker.pacing import BatchLimit


def adapt_until_stable(limit, seconds_per_item):
    for _ in range(40):
        limit.adapt(limit.value, limit.value * seconds_per_item)
    return limit.value


@given(st.floats(1e-7, 100), st.floats(1e-7, 100))
def test_limit_converges_to_the_largest_batch_within_the_target(
    previous_seconds_per_item, seconds_per_item
):
    limit = BatchLimit(initial_value=3, max_value=5000, target_seconds=2)
    adapt_until_stable(limit, previous_seconds_per_item)
    size = adapt_until_stable(limit, seconds_per_item)
    assert size == pytest.approx(min(max(2 // seconds_per_item, 1), 5000), abs=1)
    assert (size - 1) * seconds_per_item < 2


def test_limit_decreases_on_failure_but_not_on_a_small_batch():
    limit = BatchLimit(initial_value=100, max_value=100, target_seconds=2)
    limit.adapt(1, 1)
    assert limit.value == 100
    while (previous_value := limit.value) > 1:
        limit.record_failure(previous_value)
        assert limit.value < previous_value
