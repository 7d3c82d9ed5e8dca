import json
import shutil
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from newsdesk.articles.errors import NewsdeskError
from newsdesk.articles.settings import ParserSettings
from newsdesk.broker.connection import Connection
from newsdesk.broker.errors import BrokerError
from newsdesk.broker.sender import Sender
from newsdesk.producer.download import Feed
from newsdesk.producer.metrics import FeedMetrics
from newsdesk.producer.polling import compute_poll_delay, poll_feeds
from newsdesk.producer.settings import FeedSettings
from tests.broker.operators import recreate_topic
from tests.clusters import (
    create_topic,
    make_unique_name,
    needs_one_partition,
    read_messages,
    wait_until,
)

RELEASED_DIRECTORY = Path(__file__).with_name("released")


class FeedHarness:
    """Each `poll` is a separate run, so any state that it uses was persisted."""

    def __init__(self, cluster, directory):
        self.cluster = cluster
        self.settings = FeedSettings(create_topic(cluster, 1), directory, once=True)

    def poll(self, *urls, should_stop=lambda: False, **overrides):
        settings = replace(self.settings, **overrides)
        self.metrics = FeedMetrics(feeds := list(map(Feed, urls)))
        return poll_feeds(
            self.cluster, feeds, settings, ParserSettings(), should_stop, self.metrics
        )

    def read_sent(self, field="title"):
        return [
            json.loads(message.value)[field]
            for message in read_messages(self.cluster, self.settings.topic)
        ]


@pytest.fixture
def harness(any_cluster, tmp_path):
    return FeedHarness(any_cluster, tmp_path)


@needs_one_partition
def test_only_new_and_updated_items_are_sent_oldest_first(harness, feed_server):
    harness.poll(url := feed_server.serve_feed("/feed", (2, "Second"), (1, "First")))
    harness.poll(url)
    harness.poll(
        feed_server.serve_feed("/feed", (3, "Third"), (2, "Second, corrected"), (1, "First"))
    )
    assert harness.read_sent() == ["First", "Second", "Second, corrected", "Third"]
    ids = harness.read_sent("id")
    assert ids[1] == ids[2] and len(set(ids)) == 3


def test_etag_is_kept_across_restarts(harness, feed_server):
    url = feed_server.serve_feed("/feed", (1, "First"), ETag='"1"')
    assert harness.poll(url) == harness.poll(url) == 0
    assert [headers["If-None-Match"] for _, headers in feed_server.requests] == [None, '"1"']


def test_items_are_live_traffic_keyed_by_ids_that_are_unique_across_feeds(harness, feed_server):
    harness.poll(
        feed_server.serve_feed("/feed?a", (1, "One")),
        feed_server.serve_feed("/feed?b", (1, "One"), ("x" * 2000, "Two")),
    )
    messages = read_messages(harness.cluster, harness.settings.topic)
    assert [message.key.decode() for message in messages] == harness.read_sent("id")
    assert len({message.key for message in messages}) == 3
    assert [list(message.headers) for message in messages] == [[], [], []]
    assert max(len(message.key) for message in messages) <= 2000


@pytest.mark.parametrize("link", ["", "<link>https://example.org/</link>"])
@needs_one_partition
def test_stories_that_share_a_guid_keep_distinct_stable_ids(harness, feed_server, link):
    def poll_titles(*titles, text=""):
        text = f"<description>{text}</description>"
        harness.poll(feed_server.serve_feed("/feed", *((1, title, link, text) for title in titles)))

    poll_titles("A")
    poll_titles("C", "B", "B", "A")
    poll_titles("C")
    poll_titles("D")
    poll_titles("D", "B", text="Rewritten")
    assert "".join(harness.read_sent()) == "ABCD" + "BD"
    ids = harness.read_sent("id")
    assert len(set(ids)) == 4 and ids[4:] == [ids[1], ids[3]]


@needs_one_partition
def test_changed_title_with_a_shared_guid_is_matched_by_url(harness, feed_server):
    first_link, second_link = (
        f"<link>https://example.org/{name}</link>" for name in ("one", "two")
    )
    harness.poll(feed_server.serve_feed("/feed", (1, "Two", second_link), (1, "One", first_link)))
    harness.poll(
        feed_server.serve_feed("/feed", (1, "Two, corrected", second_link), (1, "One", first_link))
    )
    assert harness.read_sent("url") == [
        f"https://example.org/{name}" for name in ("one", "two", "two")
    ]
    first, second, update = harness.read_sent("id")
    assert first != second == update


@needs_one_partition
def test_kill_notice_without_text_is_sent_with_the_story_id(harness, feed_server):
    feed = {"version": "https://jsonfeed.org/version/1.1"}
    for item in {"id": "1", "title": "First"}, {"id": "1", "status": "canceled"}:
        feed_server.responses["/feed"] = 200, {}, json.dumps(feed | {"items": [item]}).encode()
        assert harness.poll(feed_server.get_url("/feed")) == 0
    story, notice = read_messages(harness.cluster, harness.settings.topic)
    assert (notice.key, json.loads(notice.value)["status"]) == (story.key, "canceled")


def test_recreated_topic_receives_all_items_with_the_same_ids(harness, feed_server, java):
    harness.poll(url := feed_server.serve_feed("/feed", (1, "Second"), (1, "First"), ETag='"1"'))
    ids = harness.read_sent("id")
    recreate_topic(harness.cluster, harness.settings.topic)
    harness.poll(url)
    harness.poll(url)
    assert harness.read_sent("id") == ids


@pytest.mark.parametrize("name", ["feeds.db", "v2-feeds.db"])
def test_released_state_file_is_loaded_and_only_changed_items_are_sent(
    name, harness, feed_server, monkeypatch
):
    # A feed's key derives from its URL, so serve the URL in the state file through a local proxy.
    for variable in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("http_proxy", feed_server.get_url(""))
    url, content = "http://news.invalid/feed.rss", (RELEASED_DIRECTORY / "feed.rss").read_bytes()
    path = harness.settings.get_state_path("feeds-{}.db", harness.cluster.connection)
    shutil.copy(RELEASED_DIRECTORY / name, path)
    # Format 2 remembers the id of its topic, and a test cannot create a topic with that id.
    monkeypatch.setattr(harness.cluster, "get_topic_id", lambda _: "")
    feed_server.responses[url] = 200, {}, content
    assert (harness.poll(url), harness.read_sent()) == (0, [])
    assert feed_server.requests[0][1]["If-None-Match"] == '"1"'
    feed_server.responses[url] = 200, {}, content.replace(b"Rates held", b"Rates cut")
    harness.poll(url)
    assert harness.read_sent("id") == [f"{Feed(url).key}/https://example.org/rates"]
    released = FeedSettings().get_state_path("feeds-{}.db", Connection("kafka:9092"))
    assert released.name == "feeds-de7a00b944f2a9ab.db"


def test_newest_item_timestamp_uses_date_or_arrival_time_and_is_persisted(harness, feed_server):
    def poll_newest_timestamp(*items, **headers):
        harness.poll(feed_server.serve_feed("/feed", *items, **headers))
        [health] = harness.metrics.health.values()
        return health.newest_item

    old_item = 1, "Old", "<pubDate>Thu, 01 Jan 1970 00:01:00 GMT</pubDate>"
    assert poll_newest_timestamp() is None
    assert poll_newest_timestamp(old_item, ETag='"1"') == poll_newest_timestamp(ETag='"1"') == 60
    future_item, start = (
        (2, "Misdated", "<pubDate>Mon, 01 Jan 2300 00:00:00 GMT</pubDate>"),
        time.time(),
    )
    assert start <= (arrival := poll_newest_timestamp(future_item, old_item)) <= time.time()
    assert poll_newest_timestamp(future_item, old_item) == arrival


def test_sent_items_are_tracked_per_topic(harness, feed_server):
    harness.poll(
        url := feed_server.serve_feed("/feed", (1, "First"), ETag='"1"'), topic=make_unique_name()
    )
    harness.poll(url)
    assert harness.read_sent() == ["First"]


def test_unacknowledged_item_is_sent_by_the_next_run(harness, feed_server, monkeypatch):
    def raise_broker_error(_):
        raise BrokerError("not allowed")

    url = feed_server.serve_feed("/feed", (1, "First"), ETag='"1"')
    with monkeypatch.context() as patch, pytest.raises(BrokerError, match="not allowed"):
        patch.setattr(Sender, "flush", raise_broker_error)
        harness.poll(url)
    harness.poll(url)
    assert harness.read_sent() == ["First"]


def test_invalid_feeds_and_items_are_logged_and_others_are_sent(harness, feed_server, caplog):
    feed_server.responses["/page"] = 200, {}, b"<html><body>Please log in</body></html>"
    mixed = feed_server.serve_feed("/mixed", (1, "word " * 300_000), (2, "Small"))
    assert (
        harness.poll(
            feed_server.get_url("/page"),
            feed_server.get_url("/gone"),
            mixed,
            feed_server.serve_feed("/empty"),
        )
        == 3
    )
    assert harness.read_sent() == ["Small"]
    for message in "): not an RSS", "): HTTP 404", "exceeds the limit of topic":
        assert message in caplog.text


@pytest.mark.parametrize(
    ("declared", "charset", "encoding"),
    [
        (None, "latin-1", "latin-1"),
        ("iso-8859-1", None, "latin-1"),
        ("iso-8859-1", "utf-8", "utf-8"),
        ("iso-8859-1", "iso-8859-1", "utf-16"),
    ],
)
def test_encoding_precedence_is_bom_then_http_charset_then_xml_declaration(
    harness, feed_server, declared, charset, encoding
):
    body = f'<?xml version="1.0" encoding="{declared}"?>' if declared else ""
    body += "<rss><channel><item><title>Eleição</title></item></channel></rss>"
    content_type = f"text/xml; charset={charset}" if charset else "text/xml"
    feed_server.responses["/feed"] = 200, {"Content-Type": content_type}, body.encode(encoding)
    harness.poll(feed_server.get_url("/feed"))
    assert harness.read_sent() == ["Eleição"]


def test_failed_feed_is_retried_while_another_feed_hangs(harness, feed_server):
    feed_server.responses["/hangs"] = lambda _: feed_server.closing.wait()
    stop, urls = threading.Event(), [feed_server.get_url("/hangs"), feed_server.get_url("/late")]
    with ThreadPoolExecutor() as pool:
        options = {"once": False, "interval": 0.1, "timeout": 999, "should_stop": stop.is_set}
        polling = pool.submit(harness.poll, *urls, **options)
        try:
            wait_until(lambda: len(feed_server.requests) >= 3)
            feed_server.serve_feed("/late", (1, "First"))
            assert wait_until(harness.read_sent) == ["First"]
        finally:
            stop.set()
        assert polling.result() == 0


def test_gone_feed_is_not_polled_again(harness, feed_server):
    feed_server.responses["/gone"] = 410, {}, b""
    urls = feed_server.get_url("/gone"), feed_server.get_url("/missing")
    harness.poll(*urls, once=False, interval=0.1, should_stop=lambda: len(feed_server.requests) > 3)
    assert [path for path, _ in feed_server.requests].count("/gone") == 1


def test_poll_delay_doubles_up_to_one_hour_and_respects_retry_after():
    assert [compute_poll_delay(60, failures) for failures in (1, 2, 3, 9, 9999)] == [
        120,
        240,
        480,
        3600,
        3600,
    ]
    assert (
        compute_poll_delay(60, 1, 900),
        compute_poll_delay(60, 1, 1e12),
        compute_poll_delay(7200, 1),
    ) == (900, 86_400, 7200)


def test_newer_or_corrupt_state_file_raises_an_error(harness, feed_server, tmp_path):
    harness.poll(url := feed_server.serve_feed("/feed"))
    [path] = tmp_path.iterdir()
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(NewsdeskError, match="from a newer newsdesk"):
        harness.poll(url)
    path.write_text("something else")
    with pytest.raises(NewsdeskError, match=path.name):
        harness.poll(url)
