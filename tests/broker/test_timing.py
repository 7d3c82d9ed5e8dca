from types import SimpleNamespace

import pytest

from newsdesk.broker import timing
from newsdesk.broker.timing import Deadline, Interval, Stopwatch


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(timing, "time", clock)
    return clock


def test_stopwatch_measures_from_the_last_reset(clock):
    stopwatch = Stopwatch()
    clock.now += 3
    assert stopwatch.elapsed_seconds == 3
    stopwatch.reset()
    clock.now += 2
    assert stopwatch.elapsed_seconds == 2


def test_deadline_expires_after_its_timeout_until_reset(clock):
    deadline = Deadline(5)
    clock.now += 4
    assert (deadline.is_expired, deadline.remaining_seconds) == (False, 1)
    clock.now += 2
    assert (deadline.is_expired, deadline.remaining_seconds) == (True, 0)
    deadline.reset()
    assert (deadline.is_expired, deadline.remaining_seconds) == (False, 5)


@pytest.mark.parametrize(("delay", "expected"), [(0, [0, 4, 8]), (1, [1, 5, 9])])
def test_interval_is_due_once_per_period_after_the_initial_delay(clock, delay, expected):
    interval, due_seconds = Interval(4, initial_delay_seconds=delay), []
    for second in range(10):
        if interval.reset_if_due():
            due_seconds.append(second)
        clock.now += 1
    assert due_seconds == expected


def test_missed_periods_do_not_accumulate(clock):
    interval = Interval(4)
    clock.now += 40
    assert [interval.reset_if_due(), interval.reset_if_due()] == [True, False]
