"""Fixtures that test the page in headless Chromium, against a monitor and a broker."""

import os
import shutil
from functools import partial

import pytest
from selenium import webdriver

from tests.monitor.web.browser import ThreadMonitor, Window

CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1280,900"
)


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    if not (driver := shutil.which("chromedriver")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs chromedriver")
    options = webdriver.ChromeOptions()
    for flag in (*CHROMIUM_FLAGS.split(), f"--user-data-dir={tmp_path_factory.mktemp('profile')}"):
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.accept_insecure_certs = True  # For the self-signed certificate of the `proxy` fixture.
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chromium:
        yield chromium


@pytest.fixture
def open_page(chromium):
    initial_window = chromium.current_window_handle
    yield partial(Window, chromium)
    errors = []
    for window in set(chromium.window_handles) - {initial_window}:
        chromium.switch_to.window(window)
        errors += [entry for entry in chromium.get_log("browser") if entry["source"] != "network"]
        chromium.close()
    chromium.switch_to.window(initial_window)
    assert errors == []


@pytest.fixture
def monitor(any_cluster, tmp_path):
    return ThreadMonitor(any_cluster, tmp_path)
