"""The page never decides a story that the editor has not seen, and keeps no withdrawn text."""

import pytest
from selenium.webdriver.common.keys import Keys

from tests.clusters import send_messages, wait_until
from tests.monitor.harness import make_label_record
from tests.monitor.web.browser import make_unsure_record


def test_typing_that_outlasts_its_story_runs_no_shortcut(open_page, monitor):
    monitor.publish(make_label_record("a"))
    with monitor.run_thread():
        page = open_page(monitor.url, "desk 1")
        page.decide("Story a", "/", "e")
        monitor.publish(make_unsure_record("b"), make_label_record("a", status="canceled"))
        page.wait_for_text("#notice", "was withdrawn")
        page.wait_for_text("#queues [value=audit]", "1")
        for key in (*"nvironment", Keys.ENTER):
            page.press(key)
        assert page.get_text("#title") == ""
        page.press(Keys.ESCAPE)
        page.decide("Story b", "1")
        assert monitor.list_decisions(1) == [("b", "culture")]


@pytest.mark.heavy
def test_keys_without_a_pause_never_decide(open_page, monitor):
    monitor.publish(make_unsure_record("a"))
    with monitor.run_thread():
        page = open_page(monitor.url, "desk 1")
        page.decide("Story a")
        # In-page timers fire in order, so the gaps stay under the pause on a loaded machine too.
        page.run_script(
            """const press = (key) => document.body.dispatchEvent(
                   new KeyboardEvent("keydown", {key, bubbles: true}));
               new MutationObserver((_, observer) => {
                   observer.disconnect();
                   for (let i = 0; i < 12; i++) setTimeout(() => press("Enter"), 100 * i);
                   setTimeout(() => (document.title = "done"), 1200);
               }).observe(document.querySelector("#title"), {childList: true});
               press("q")"""
        )
        wait_until(lambda: page.run_script("return document.title") == "done")
        page.decide("Story a", "1")
        assert monitor.list_decisions(1) == [("a", "culture")]


@pytest.mark.heavy
def test_key_does_not_decide_a_story_outside_the_viewport(open_page, monitor):
    monitor.publish(make_unsure_record("a"))
    with monitor.run_thread():
        page = open_page(monitor.url, "desk 1")
        page.emulate(
            "setDeviceMetricsOverride", width=1280, height=400, deviceScaleFactor=1, mobile=False
        )
        page.decide("Story a")
        page.run_script("scrollTo(0, document.body.scrollHeight)")
        page.press(Keys.ENTER)
        page.wait_for_text("#outcome", "Nothing was decided")
        page.decide("Story a", "1")
        assert monitor.list_decisions(1) == [("a", "culture")]


@pytest.mark.heavy
def test_story_from_the_list_does_not_lead_into_the_audit_unasked(open_page, monitor):
    monitor.publish(make_label_record("a"), make_label_record("b"))
    with monitor.run_thread():
        page = open_page(monitor.url, "desk 1")
        page.wait_for_text("#title", "Story")
        page.click(".headline", "Story a")
        page.decide("Story a", Keys.ENTER)
        page.wait_for_text("#notice", "Back to the queue")
        assert page.get_text("#title") == ""


@pytest.mark.heavy
def test_text_deleted_and_republished_between_polls_is_cleared(open_page, monitor):
    monitor.publish(make_label_record("a", title="Secret merger", body="Secret terms."))
    with monitor.run_thread():
        page = open_page(monitor.url, "desk 1")
        page.wait_for_text("#body", "Secret terms")
        monitor.publish(make_label_record("b"))
        page.wait_for_text("#headlines", "Story b")
        page.type_into("#find", "merger")
        wait_until(lambda: page.list_texts("#headlines .headline") == ["Secret merger"])
        page.run_script(
            """const realFetch = fetch, { promise, resolve } = Promise.withResolvers();
               window.resume = resolve;
               window.fetch = (...request) => promise.then(() => realFetch(...request))"""
        )
        send_messages(monitor.cluster, monitor.labels, [(b"a", None)])
        wait_until(lambda: monitor.http.get("/api/story?id=a").status_code == 404)
        monitor.publish(make_label_record("a", title="Public merger"))
        wait_until(lambda: monitor.http.get("/api/story?id=a").is_success)
        page.run_script("resume()")
        page.wait_for_text("#notice", "was withdrawn")
        page.wait_for_text("#headlines", "Public merger")
        assert "Secret" not in page.run_script("return document.body.textContent")
