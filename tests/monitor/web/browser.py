"""One editor's browser window, and a monitor that runs in the test's process."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
from selenium import webdriver

from newsdesk.articles.settings import ParserSettings
from newsdesk.monitor.service import run_monitor
from newsdesk.monitor.settings import MonitorSettings
from tests.clusters import send_messages, wait_until
from tests.monitor.harness import MonitorHarness, encode_model_card, make_label_record


def make_unsure_record(story, label="sport", **fields):
    defaults = {"confidence": 0.5, "alternatives": [{"label": "culture", "confidence": 0.3}]}
    return make_label_record(story, label, **defaults | fields)


class ThreadMonitor(MonitorHarness):
    """`run_thread` starts faster than `run_process`."""

    @contextmanager
    def run_thread(self, **options):
        options = {"db": self.db, "listen": f"127.0.0.1:{self.port}"} | options
        settings = MonitorSettings(labels=(self.labels,), corrections=self.corrections, **options)
        stop = threading.Event()
        with ThreadPoolExecutor(1) as executor:
            future = executor.submit(
                run_monitor, settings, self.cluster.connection, ParserSettings(), None, stop
            )
            try:
                wait_until(lambda: future.done() or self._is_ready())
                yield
            finally:
                stop.set()
            future.result()

    def _is_ready(self):
        with suppress(httpx.TransportError):
            return self.http.get("/readyz").is_success

    def publish_card(self, model, *arguments, **fields):
        card = encode_model_card(model, *arguments, **fields)
        send_messages(self.cluster, f"{self.labels}.models", [(model.encode(), card)])

    def list_decisions(self, min_count):
        return [
            (correction["id"], correction.get("label") or correction["labels"])
            for correction in self.read_corrections(min_count)
        ]


class Window:
    """One editor's window. Local storage, and so the editor's name, is separate per host name."""

    def __init__(self, chromium, url, editor=None):
        self._chromium = chromium
        chromium.switch_to.new_window("window")
        self._window = chromium.current_window_handle
        if editor:
            chromium.get(f"{url}/icon.svg")
            self.run_script("localStorage.setItem('editor', arguments[0])", editor)
        chromium.get(url)

    def run_script(self, *script):
        self._chromium.switch_to.window(self._window)
        return self._chromium.execute_script(*script)

    def get_text(self, selector):
        """Return the element's text, or "" if it is not visible."""
        script = "const e = document.querySelector(arguments[0]);"
        return self.run_script(script + "return e?.checkVisibility() ? e.innerText : ''", selector)

    def wait_for_text(self, selector, text):
        try:
            wait_until(lambda: text in self.get_text(selector), 30)
        except (AssertionError, TimeoutError) as error:
            error.add_note(f"{selector} lacks {text!r}. The page has: {self.get_text('body')}")
            raise

    def list_texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(e => e.innerText)"
        return [" ".join(text.split()) for text in self.run_script(script, selector)]

    def click_with_pointer(self, selector):
        self._wait_until_idle()
        self._chromium.find_element("css selector", selector).click()

    def type_into(self, selector, *keys):
        wait_until(
            lambda: self.run_script(
                "return document.querySelector(arguments[0])?.checkVisibility()", selector
            ),
            30,
        )
        self.run_script("document.querySelector(arguments[0]).select()", selector)
        self.run_script("document.querySelector(arguments[0]).focus()", selector)
        self.press(*keys)

    def emulate(self, command, **parameters):
        self.run_script("")
        self._chromium.execute_cdp_cmd(f"Emulation.{command}", parameters)

    def click(self, selector, text):
        """Find and click in one script, because the page re-renders its lists every second."""
        self._wait_until_idle()
        script = "const e = [...document.querySelectorAll(arguments[0])]"
        script += ".find(e => e.innerText.includes(arguments[1])); e?.click(); return Boolean(e)"
        wait_until(lambda: self.run_script(script, selector, text), 30)

    def _wait_until_idle(self):
        """The page ignores key presses while an action is in progress."""
        busy = (
            "return document.querySelector('body:not(:has(dialog[open])) #review[aria-busy=true]')"
        )
        wait_until(lambda: not self.run_script(busy), 30)

    def press(self, *keys):
        self._wait_until_idle()
        webdriver.ActionChains(self._chromium, duration=0).send_keys(*keys).perform()

    def decide(self, title, *keys):
        """Press `keys` once the story has been displayed long enough to accept a decision."""
        self.wait_for_text("#story:not(.unseen) #title", title)
        self.press(*keys)
