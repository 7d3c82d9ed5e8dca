"""The page's figures in the browser, from a database that each test fills beforehand."""

import orjson
import pytest
from selenium.webdriver.common.keys import Keys

from newsdesk.models import load
from newsdesk.monitor.store.sql import DAY_MS, HOUR_MS
from newsdesk.serving.store import ModelStore
from tests.clusters import wait_until


def test_statistics_follow_a_swap_that_renames_a_section(open_page, monitor, store):
    store.add_model_card("old", ["soccer"])
    store.ingest(*(store.make_label(f"old {index}", "soccer") for index in range(30)))
    store.refill_queue("audit")
    store.add_model_card("new", ["football"], {"soccer": "football"})
    store.add_label("new", "football", model="new")
    store.database.close()
    with monitor.run_thread():
        page = open_page(monitor.url, "desk 1")
        page.decide("Story new", Keys.ENTER)
        page.wait_for_text("#audit", "100.0%")
        assert page.list_texts("#mix li") == ["football 100%"]
        page.click("#view button", "By day")
        page.wait_for_text("#days", "football")
        assert "soccer" not in page.get_text("#days")


@pytest.mark.heavy
def test_agreement_applies_the_label_map_and_omits_a_stopped_candidate(open_page, monitor, store):
    store.add_label("early", "soccer")
    store.add_label("early", "soccer", topic="candidate", model="stopped")
    store.call(lambda sql: sql.execute("UPDATE models SET topic = 'other' WHERE model = 'stopped'"))
    store.clock += 600_000
    store.add_model_card("new", ["football"], {"soccer": "football"}, topic="candidate")
    store.add_label("a", "soccer")
    store.add_label("a", "football", topic="candidate", model="new")
    store.database.close()
    with monitor.run_thread():
        page = open_page(monitor.url, "desk 1")
        page.wait_for_text("#comparisons", "They agree on 100.0% of 1 story")
        assert page.list_texts("#models td:first-child") == [
            "old in service",
            "new candidate on candidate",
        ]


@pytest.mark.heavy
def test_by_day_counts_stories_by_local_day_and_fits_a_phone(open_page, monitor, store):
    kolkata_midnight = store.clock // DAY_MS * DAY_MS - DAY_MS - 11 * HOUR_MS // 2
    labels = [
        "a section with a name of fifty characters, in full",
        *map("tag {}".format, range(44)),
    ]
    for story, offset_ms in {"before": -60_000, "after": 60_000, "later": HOUR_MS}.items():
        store.add_label(story, labels[0], labels=labels, timestamp_ms=kolkata_midnight + offset_ms)
        store.add_correction(story, labels=labels, audit=True)
    store.database.close()
    with monitor.run_thread():
        page = open_page(monitor.url, "desk 1")
        page.emulate("setTimezoneOverride", timezoneId="Asia/Kolkata")
        page.emulate(
            "setDeviceMetricsOverride", width=360, height=700, deviceScaleFactor=1, mobile=True
        )
        page.click("#view button", "By day")
        page.wait_for_text("#days", "All stories")
        rows = page.list_texts("#days tr")
        assert rows[1] == "Accuracy, by random audit 100% of 2 100% of 1"
        assert rows[3] == "All stories 2 1"
        assert len(rows) == 4 + len(labels)
        script = "return document.querySelector('#days td').getBoundingClientRect().right"
        assert page.run_script(script) <= 360


@pytest.mark.heavy
def test_live_and_replay_tabs_show_only_their_own_traffic(open_page, monitor, store):
    store.add_model_card("old", ["sport"])
    store.add_label("live")
    for story, fields in {"held": {}, "created": {"new_labels": ["padel"]}}.items():
        store.add_label(story, replay=True)
        store.add_correction(story, "padel" if fields else "curling", **fields)
    store.database.close()
    with monitor.run_thread():
        page = open_page(monitor.url, "desk 1")
        page.wait_for_text("#title", "Story live")
        assert page.get_text("#unusable") == ""
        page.click("#traffic button", "Replay")
        page.wait_for_text("#nothing", "Replayed stories are not queued")
        assert all(label in page.get_text("#unusable") for label in ("padel", "curling"))
        assert "audit" not in (page.get_text("#figures") + page.get_text("#review")).lower()


def test_learning_view_has_the_series_promotions_alert_and_log(
    open_page, monitor, model_file, tmp_path
):
    model_store = ModelStore(tmp_path / "store")
    model_id = model_store.add_model(load(model_file))
    model_store.promote("section", model_id, "the first model", author="night desk")
    points = [
        {"time": time, "story_count": 200, "is_estimate": False}
        | {"accuracy": 0.7 + time / 100, "frozen_accuracy": 0.7}
        for time in range(5)
    ]
    status = {"time": 4, "state": "suspended", "is_retraining": False, "last_retraining": None}
    status |= {"review_rate": 0.3, "example_count": 9, "new_classes": [], "points": points}
    status["promotions"] = [{"time": 2, "model": model_id, "reason": "retrained"}]
    model_store.write_document("learning/section.json", orjson.dumps(status))
    with monitor.run_thread(store=model_store.location):
        page = open_page(monitor.url, "desk 1")
        page.wait_for_text("#alerts", "Learning is suspended for section")
        page.click("#view button", "Learning")
        wait_until(lambda: page.list_texts("#legend b") == ["72.0%", "70.0%"])
        script = "return [...document.querySelectorAll('polyline')].map(line => line.points.length)"
        assert page.run_script(script) == [5, 5]
        assert "retrained" in page.run_script(
            "return document.querySelector('path.promotion').textContent"
        )
        assert page.list_texts("#log td:not(:first-child)") == [
            f"{model_id} current",
            "the first model promoted by night desk",
        ]
