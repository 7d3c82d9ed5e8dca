"""The figures of the "By day" view."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from newsdesk.monitor.store.sql import DAY_MS
from newsdesk.monitor.web.history import build_history


def test_each_story_counts_once_by_its_final_label(store):
    midnight = store.clock // DAY_MS * DAY_MS - DAY_MS
    store.add_label("a", "oil", labels=["gas", "oil"], timestamp_ms=midnight - 1)
    for story, label in [("b", "oil"), ("b", "gas"), ("c", "oil"), ("gone", "oil")]:
        store.add_label(story, label, timestamp_ms=midnight + 1)
    store.delete_story("gone")
    store.add_correction("c", "gas", audit=True)
    history = store.call(build_history, "live", UTC)
    assert history["totals"] == [1, 2]
    assert history["sections"] == [
        {"label": "gas", "stories": [1, 2]},
        {"label": "oil", "stories": [1, 0]},
    ]
    assert [proportion and proportion["ratio"] for proportion in history["audit"]] == [None, 0]


def test_revised_story_moves_its_verdict_to_the_day_of_the_revision(store):
    store.add_label("a", timestamp_ms=store.clock - DAY_MS)
    store.add_correction("a", "sport")
    store.add_label("a")
    history = store.call(build_history, "live", UTC)
    assert history["totals"] == [proportion["total"] for proportion in history["all"]] == [1]


def test_days_follow_daylight_saving_time(store):
    zone = ZoneInfo("Europe/Berlin")
    for day in (28, 29):
        timestamp = datetime(2026, 3, day, 23, 59, tzinfo=zone).timestamp()
        store.add_label(str(day), timestamp_ms=int(timestamp * 1000))
    history = store.call(build_history, "live", zone)
    assert (history["days"], history["totals"]) == (["2026-03-28", "2026-03-29"], [1, 1])
