"""Reviewing stories in the browser."""

import html
import os
import shutil
import subprocess

import orjson
import pytest
from selenium.webdriver.common.keys import Keys

from newsdesk.models.labels.hierarchy import Hierarchy, from_taxonomy
from newsdesk.models.labels.taxonomy import Taxonomy, Topic
from newsdesk.monitor.store.review.queues import QUEUE_LENGTH
from tests.clusters import find_free_port, send_messages, wait_until
from tests.monitor.harness import encode_model_card, make_label_record
from tests.monitor.web.browser import make_unsure_record

TOKEN = "a token that is long enough"
MARKUP = '<img src="x" onerror="document.title = 1"><script>document.title = 2</script>'


def test_keyboard_correction_updates_topics_statistics_and_export(open_page, monitor, newsdesk):
    monitor.publish(
        make_unsure_record("a", body="The orchestra played.", url="https://example.org/a")
    )
    with monitor.run_process("--final", monitor.final):
        page = open_page(monitor.url)
        page.wait_for_text("#body", "The orchestra played.")
        page.wait_for_text("#estimated", "50.0%")
        assert (
            page.run_script("return document.querySelector('#dateline a').href")
            == "https://example.org/a"
        )
        page.decide("Story a", "1")
        page.wait_for_text("#ask", "Who is deciding?")
        page.press("desk 1", Keys.ENTER)
        page.wait_for_text("#outcome", "Corrected to culture")
        sent = {"id": "a", "label": "culture", "model": "old", "audit": True, "editor": "desk 1"}
        assert monitor.read_corrections(1) == [sent | {"take": monitor.sources[b"a"]}]
        assert monitor.get_metric("accuracy_ratio", sample="audit") == 0
        wait_until(lambda: monitor.read_final_labels().get("a", {}).get("editor") == "desk 1")
        page.wait_for_text("#confusions", "culture")
        assert page.get_text("#confusions li").split() == ["sport", "→", "culture", "1"]
        exported = orjson.loads(newsdesk("monitor", "export", "--db", monitor.db).stdout)
        assert (exported["body"], exported["label"]) == ("The orchestra played.", "culture")

        page.press("b")
        page.wait_for_text("#dateline", "reviewed as culture")
        page.decide("Story a", "1")
        page.wait_for_text("#audit", "100.0%")
        assert monitor.get_metric("reviewed_stories", sample="audit") == 1
        page.click("#view button", "By day")
        page.wait_for_text("#days", "100%")
        page.click("#view button", "Review")
        loaded_urls = page.run_script(
            "return performance.getEntriesByType('resource').map(r => r.name)"
        )
        assert {url.startswith(monitor.url) for url in loaded_urls} == {True}
    page.press("b")
    page.wait_for_text("#outcome", "does not answer")


def test_concurrent_editors_get_separate_stories_and_must_confirm_overwrites(open_page, monitor):
    monitor.publish(make_unsure_record("a"), make_unsure_record("b"))
    with monitor.run_thread():
        first_page = open_page(monitor.url, "desk 1")
        first_page.wait_for_text("#title", "Story")
        second_page = open_page(monitor.url.replace("127.0.0.1", "localhost"), "desk 2")
        second_page.wait_for_text("#title", "Story")
        title = first_page.get_text("#title")
        assert {title, second_page.get_text("#title")} == {"Story a", "Story b"}
        second_page.click(".headline", title)
        second_page.wait_for_text("#dateline", "another editor has it open")
        first_page.decide(title, "1")
        first_page.wait_for_text("#outcome", "Corrected to culture")
        second_page.decide(title, Keys.ENTER)
        second_page.wait_for_text("#outcome", "Not saved. desk 1 has decided meanwhile.")
        second_page.wait_for_text("#question", "desk 1 decided this")
        second_page.decide(title, "1")
        second_page.wait_for_text("#ask", "desk 1 decided culture. Replace that with sport?")
        second_page.press(Keys.ENTER)
        assert len(monitor.read_corrections(1)) == 1
        second_page.press("y")
        sent = [
            (correction["editor"], correction["label"])
            for correction in monitor.read_corrections(2)
        ]
        assert sent == [("desk 1", "culture"), ("desk 2", "sport")]

        # A key press at the instant that the next story appears must be ignored.
        second_page.wait_for_text("#outcome", "Corrected to sport")
        first_page.wait_for_text("#story #title", "Story")
        monitor.publish(make_unsure_record("c"))
        first_page.run_script(
            """new MutationObserver(() => document.querySelector("#article").dispatchEvent(
                   new KeyboardEvent("keydown", {key: "Enter", bubbles: true}))
               ).observe(document.querySelector("#title"), {childList: true})"""
        )
        first_page.click(".headline", "Story c")
        first_page.decide("Story c", "1")
        assert [correction["label"] for correction in monitor.read_corrections(3)[2:]] == [
            "culture"
        ]


def test_revised_story_shows_a_notice_and_withdrawn_story_is_cleared_everywhere(open_page, monitor):
    record_with_markup = make_label_record(
        MARKUP, MARKUP, title=MARKUP, model=MARKUP, url="javascript:alert(1)"
    )
    monitor.publish(record_with_markup | {"body": f"<p>{html.escape(MARKUP)}"})
    with monitor.run_thread():
        page = open_page(monitor.url, "desk 1")
        for selector in (
            "#title",
            "#body",
            "#dateline",
            "#choices",
            "#headlines",
            "#mix",
            "#models",
        ):
            page.wait_for_text(selector, '<img src="x"')
        script = "return [document.title, document.images.length, document.links.length]"
        assert page.run_script(script) == ["newsdesk", 0, 0]
        monitor.publish(make_label_record(MARKUP, title="Secret merger", body="Take two."))
        page.wait_for_text("#notice", "has been rewritten")
        assert page.get_text("#title") == MARKUP
        page.press("n")
        page.decide("Secret merger", Keys.ENTER)
        page.wait_for_text("#outcome", "Secret merger")
        page.press("b")
        page.wait_for_text("#title", "Secret merger")
        page.wait_for_text("#headlines", "Secret merger")
        page.run_script("document.querySelector('#headlines button').focus()")
        monitor.publish(
            make_label_record("next"),
            make_label_record(MARKUP, title="Secret merger", status="canceled"),
        )
        page.wait_for_text("#notice", "was withdrawn")
        page.wait_for_text("#hidden", "1 canceled")
        assert "Secret" not in page.run_script("return document.body.textContent")
        page.wait_for_text("#queues [value=audit]", "1")
        assert page.get_text("#title") == ""
        page.press("n")
        page.wait_for_text("#title", "Story next")
        send_messages(monitor.cluster, monitor.labels, [(b"next", None)])
        page.wait_for_text("#notice", "was withdrawn")


@pytest.fixture
def proxy(monitor, tmp_path):
    """nginx with TLS and a path prefix, as in docs/monitor.md. It sets the editor's name."""
    if not (nginx := shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs nginx")
    port, key = (
        find_free_port(),
        "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem",
    )
    openssl = f"openssl req -x509 {key} -subj /CN=localhost -out cert.pem"
    subprocess.run(openssl.split(), cwd=tmp_path, check=True, capture_output=True)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (tmp_path / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
        http {{
            access_log off; {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
            server {{
                listen 127.0.0.1:{port} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem;
                location /desk/ {{
                    proxy_pass {monitor.url}/;
                    proxy_set_header X-Forwarded-User "redação 1";
                }}
            }}
        }}""", "utf-8")  # fmt: skip
    with subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as process:
        yield f"https://localhost:{port}/desk/"
        process.terminate()


def test_login_skip_search_and_label_selection_work_behind_a_tls_proxy(open_page, monitor, proxy):
    names = {"t:1": "Economia", "t:2": "São Paulo", "oil": "Oil", "gas": "Gas"}
    taxonomy = Hierarchy([["gas"], ["oil"], ["t:1", "t:2"]], {}, names)
    send_messages(
        monitor.cluster, f"{monitor.labels}.models", [(b"old", encode_model_card("old", taxonomy))]
    )
    monitor.publish(
        make_label_record("known", "gas", title="Pipeline opens"),
        make_unsure_record("one", "gas", confidence=0.31),
        make_unsure_record("many", "oil", labels=["gas", "oil"], labels_confidence=0.59),
    )
    with monitor.run_process("--editor-header", "X-Forwarded-User", token=TOKEN):
        page = open_page(proxy)
        page.wait_for_text("#login", "Access token")
        page.press("a guess", Keys.ENTER)
        page.wait_for_text("#login", "That is not the token")
        page.press(Keys.BACKSPACE * 7, TOKEN, Keys.ENTER)
        page.wait_for_text("#dateline", " · ")
        page.wait_for_text("#mix", "Oil")
        page.wait_for_text("#queues [value=unsure]", "2")
        page.press("q")
        page.wait_for_text("#queues [aria-pressed=true]", "Unsure")
        page.decide("Story one", "s")
        # Enter alone must not create a label from a typo, and a slash alone is not a label.
        page.decide("Story many", "1", "/", "/", Keys.DOWN, Keys.ENTER, Keys.BACKSPACE)
        page.press(
            "shiping", Keys.ENTER, Keys.BACKSPACE * 3, "ping", Keys.DOWN, Keys.ENTER, Keys.ENTER
        )
        page.wait_for_text("#notice", "Only stories that you skipped are left")
        page.press("b")
        page.decide("Story many")
        selected = "[...document.querySelectorAll('.choice[aria-pressed=true] .tag')]"
        assert page.run_script(f"return {selected}.map(e => e.innerText)") == ["Oil", "shipping"]
        page.press("b")
        page.decide("Story one", "/", "sao", Keys.ENTER)
        page.wait_for_text("#nothing", "sure enough")
        page.wait_for_text("#confusions", "São Paulo")  # The page has now reloaded the labels.
        page.type_into("#find", "PIPELINE")
        wait_until(lambda: "Story" not in page.get_text("#headlines"))
        page.click(".headline", "Pipeline opens")
        page.decide("Pipeline opens", "/", "ship", Keys.ENTER)
        sent = [
            (
                correction["id"],
                correction.get("label") or correction["labels"],
                correction["editor"],
            )
            for correction in monitor.read_corrections(3)
        ]
        assert sent == [
            ("many", ["oil", "shipping"], "redação 1"),
            ("one", "t:2", "redação 1"),
            ("known", "shipping", "redação 1"),
        ]
        direct_request = {
            "headers": {"Authorization": f"Bearer {TOKEN}"},
            "json": make_label_record("one"),
        }
        assert monitor.http.post("/api/corrections", **direct_request).status_code == 403


def test_one_story_is_reviewed_in_three_facets_by_keyboard(open_page, monitor):
    facets = ("section", "topics", "names")
    monitor.publish_card("old", ["sport", "culture"], facet="section", facets=facets)
    topics = ["9/11", "oil", "gas", *(f"tag {index}" for index in range(50_000))]
    monitor.publish_card("tagger", topics, multi_label=True, facet="topics", facets=facets)
    monitor.publish_card("namer", ["Chile", "Peru"], multi_label=True, facet="names", facets=facets)
    tags = {"confidence": 0.8, "alternatives": [], "labels_confidence": 0.5}
    names = ["Peru", "Chile"]
    entities = [{"label": "Chile", "name": "Chile", "text": "Chilean"}]
    monitor.publish(
        make_unsure_record(
            "a",
            body="A Chilean pipeline opened.",
            facets={
                "topics": tags | {"model": "tagger", "label": "oil", "labels": ["oil"]},
                "names": tags
                | {"model": "namer", "label": "Peru", "labels": names, "entities": entities},
            },
        )
    )
    with monitor.run_thread(final=monitor.final):
        page = open_page(monitor.url, "desk 1")
        page.wait_for_text("#facets", "names")
        page.decide("Story a", Keys.ENTER)
        page.wait_for_text("#steps [aria-pressed=true]", "topics")
        page.press("/", "9/11")
        page.wait_for_text("#matches .highlighted", "9/11")
        page.press(Keys.ENTER, "/", "tag 49999", Keys.ENTER, Keys.ENTER)
        page.wait_for_text("#steps [aria-pressed=true]", "names")
        assert page.list_texts("#choices q") == page.list_texts("#body mark") == ["Chilean"]
        page.press(Keys.LEFT)
        page.wait_for_text("#question", "desk 1 decided this")
        page.press(Keys.RIGHT, "1", Keys.ENTER)
        page.wait_for_text("#nothing", "Nothing to audit")
        wait_until(
            lambda: monitor.read_final_labels()["a"]["facets"]["names"]["labels"] == ["Chile"]
        )
        final = monitor.read_final_labels()["a"]
        assert (final["label"], final["decided_by"]) == ("sport", "editor")
        assert final["facets"]["topics"]["labels"] == ["oil", "9/11", "tag 49999"]
        page.wait_for_text("#audit .figure", "100.0%")
        page.click("#facets button", "names")
        page.wait_for_text("#audit .note", "Micro-F1: 66.7%")
        assert page.list_texts("#confusions li") == ["Chile Peru → Chile 1"]


@pytest.mark.heavy
def test_taxonomy_topic_that_is_no_class_is_found_and_saved_as_its_code(
    open_page, monitor, tmp_path
):
    topics = {
        "t:1": Topic("", "sport"),
        "t:2": Topic("t:1", "tennis"),
        "t:3": Topic("t:1", "cricket"),
    }
    monitor.publish_card("old", from_taxonomy(["t:2"], Taxonomy(tmp_path, topics)))
    monitor.publish(make_label_record("a", "t:2"))
    with monitor.run_thread(final=monitor.final):
        page = open_page(monitor.url, "desk 1")
        page.wait_for_text("#mix", "sport › tennis")
        page.decide("Story a", "/", "cricket", Keys.ENTER)
        page.wait_for_text("#outcome", "Corrected to sport › cricket")
        wait_until(lambda: monitor.read_final_labels().get("a", {}).get("label") == "t:3")


@pytest.mark.heavy
def test_label_search_ranks_whole_words_first_and_keeps_a_selected_label(open_page, monitor):
    monitor.publish_card("old", ["business", "u.s. news", "used cars"], multi_label=True)
    monitor.publish(make_label_record("a", "u.s. news", labels=["u.s. news"]))
    with monitor.run_thread():
        page = open_page(monitor.url, "desk 1")
        page.decide("Story a", "/", "US")
        assert page.list_texts("#matches .tag") == ["u.s. news", "used cars", "business"]
        assert "already selected" in page.get_text("#matches .highlighted")
        page.press(Keys.ENTER, Keys.ENTER)
        assert monitor.list_decisions(1) == [("a", "u.s. news")]


@pytest.mark.heavy
@pytest.mark.parametrize("tab", ["#queues [value=unsure]", "#view [value=desk]"])
def test_enter_decides_after_a_click_on_a_tab(open_page, monitor, tab):
    monitor.publish(make_unsure_record("a"))
    with monitor.run_thread():
        page = open_page(monitor.url, "desk 1")
        page.wait_for_text("#title", "Story a")
        page.click_with_pointer(tab)
        page.decide("Story a", Keys.ENTER)
        page.wait_for_text("#outcome", "Confirmed sport")


@pytest.mark.heavy
def test_skipping_reaches_every_story_once(open_page, monitor):
    story_count = QUEUE_LENGTH + 3
    monitor.publish(*(make_label_record(f"s{index}") for index in range(story_count)))
    with monitor.run_thread():
        page = open_page(monitor.url, "desk 1")
        page.wait_for_text("#title", "Story")
        titles = []
        for _ in range(story_count):
            titles.append(wait_until(lambda: {page.get_text("#title")} - {*titles}).pop())
            page.press("s")
        page.wait_for_text("#notice", "Only stories that you skipped are left")
        assert all(titles)


@pytest.mark.heavy
def test_editors_keep_separate_stories_across_a_restart(open_page, monitor):
    monitor.publish(make_label_record("a"), make_label_record("b"))
    with monitor.run_thread():
        first_page = open_page(monitor.url, "desk 1")
        first_page.wait_for_text("#title", "Story")
        first_page.run_script("window.fetch = () => new Promise(() => {})")  # It renews nothing.
    with monitor.run_thread():
        second_page = open_page(monitor.url, "desk 2")
        second_page.wait_for_text("#title", "Story")
        assert second_page.get_text("#title") != first_page.get_text("#title")


FAIL_ONCE = """
    const [path, isDelivered] = arguments, realFetch = fetch;
    window.fetch = async (url, options) => {
        if (url !== path) return realFetch(url, options);
        window.fetch = realFetch;
        if (isDelivered) await realFetch(url, options);
        throw new TypeError("network error");
    }"""


@pytest.mark.heavy
def test_save_is_reported_truthfully_and_written_once_despite_failed_requests(open_page, monitor):
    monitor.publish(make_label_record("a"), make_label_record("b"))
    with monitor.run_thread():
        page = open_page(monitor.url, "desk 1")
        page.wait_for_text("#title", "Story")
        (second_title,) = {"Story a", "Story b"} - {page.get_text("#title")}
        page.run_script(FAIL_ONCE, "api/next", False)
        page.decide("Story", Keys.ENTER)
        page.wait_for_text("#title", second_title)
        assert "Confirmed sport" in page.get_text("#outcome")
        page.run_script(FAIL_ONCE, "api/corrections", True)
        page.decide(second_title, Keys.ENTER)
        page.wait_for_text("#outcome", "may not be saved")
        page.press(Keys.ENTER)
        page.wait_for_text("#outcome", f"Confirmed sport: {second_title}")
        assert sorted(monitor.list_decisions(2)) == [("a", "sport"), ("b", "sport")]


@pytest.mark.heavy
def test_search_ignores_quotes_and_refreshes_its_results(open_page, monitor):
    monitor.publish(make_label_record("a", title="Agent’s “big deal” ends"), make_label_record("b"))
    with monitor.run_thread():
        page = open_page(monitor.url, "desk 1")
        page.type_into("#find", 'agent\'s "big deal"')
        wait_until(lambda: page.list_texts("#headlines .headline") == ["Agent’s “big deal” ends"])
        monitor.publish(make_label_record("c", title="Agent's big deal is back"))
        page.wait_for_text("#headlines", "is back")


@pytest.mark.heavy
def test_history_lists_revisions_models_and_decisions(open_page, monitor, store):
    store.add_label("a", "sport", title="Embargoed draft", embargoed=True)
    store.add_label("a", "sport")
    store.add_correction("a", "culture", editor="night desk")
    store.add_label("a", "money", model="new")
    store.add_correction("a", "money", editor="day desk")
    store.database.close()
    with monitor.run_thread():
        page = open_page(monitor.url, "desk 1")
        page.decide("Story a", "h")
        assert page.list_texts("#history li > :not(:first-child)") == [
            *("Revision 1 (embargoed)", "Model old"),
            *("Revision 2", "Model old", "sport", "night desk", "culture"),
            *("Revision 3", "Model new", "money", "day desk", "money"),
        ]


@pytest.mark.heavy
def test_editor_fixes_one_held_label_and_approves_another(open_page, monitor):
    monitor.publish_card("old", ["sport", "politics"])
    monitor.publish(*map(make_label_record, "abc"))
    corrections = {"a": "poltics", "b": "Poltics", "c": "padel"}
    with monitor.run_thread(final=monitor.final):
        page = open_page(monitor.url, "desk 1")
        page.wait_for_text("#mix", "sport")
        messages = [(id.encode(), orjson.dumps({"label": x})) for id, x in corrections.items()]
        send_messages(monitor.cluster, monitor.corrections, messages)
        page.wait_for_text("#held", "2 stories")
        page.wait_for_text("#held", "padel")
        page.click("#held button", "Replace with politics")
        wait_until(lambda: len(page.list_texts("#held li")) == 1)
        page.click("#held button", "Approve")
        expected = {"a": "politics", "b": "politics", "c": "padel"}
        wait_until(
            lambda: {k: v["label"] for k, v in monitor.read_final_labels().items()} == expected
        )


@pytest.mark.heavy
def test_label_that_an_editor_creates_is_published_at_once(open_page, monitor):
    monitor.publish_card("old", ["sport", "culture"])
    monitor.publish(make_label_record("a"))
    with monitor.run_thread(final=monitor.final):
        page = open_page(monitor.url, "desk 1")
        page.decide("Story a", "/", "Food › Recipes", Keys.DOWN, Keys.ENTER)
        wait_until(lambda: monitor.read_final_labels().get("a", {}).get("label") == "Food/Recipes")
