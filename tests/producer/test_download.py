import asyncio
import gzip
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from newsdesk.producer.download import (
    MAX_FEED_BYTES,
    Feed,
    FeedError,
    create_http_client,
    download_feed,
)
from tests.clusters import find_free_port


def fetch_feed(url, conditional_headers=None, timeout=30):
    async def run_download():
        async with create_http_client() as client:
            return await download_feed(client, Feed(url), conditional_headers or {}, timeout)

    return asyncio.run(run_download())


@pytest.mark.parametrize("etag", ['W/"1"', '"café"'])
def test_conditional_request_skips_an_unchanged_feed(feed_server, etag):
    date = "Wed, 01 Jan 2025 00:00:00 GMT"
    url = feed_server.serve_feed("/feed", ETag=etag, Last_Modified=date)
    assert fetch_feed(url, fetch_feed(url).conditional_headers) is None
    assert feed_server.requests[1][1]["If-Modified-Since"] == date


def test_redirects_are_followed_and_gzip_is_decompressed(feed_server):
    feed_server.responses["/old"] = 301, {"Location": "/new"}, b"moved"
    feed_server.responses["/new"] = 200, {"Content-Encoding": "gzip"}, gzip.compress(b"<rss/>")
    assert fetch_feed(feed_server.get_url("/old")).content == b"<rss/>"


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ((500, {}, b""), "HTTP 500"),
        ((302, {"Location": "/feed"}, b""), "more than 10 redirects"),
        ((302, {"Location": "gopher:news"}, b""), r"URL 1 \(.*\): "),
        ((200, {"Content-Length": 99}, b"<rss>"), "received 5 bytes, expected 99"),
        ((200, {"Content-Encoding": "gzip"}, b"<rss/>"), "decompressing"),
        ((200, {"Content-Encoding": "gzip, gzip"}, b""), "only gzip was requested"),
    ],
)
def test_invalid_response_raises_feed_error(feed_server, response, message):
    feed_server.responses["/feed"] = response
    with pytest.raises(FeedError, match=message):
        fetch_feed(feed_server.get_url("/feed"))


def test_refused_connection_raises_feed_error():
    with pytest.raises(FeedError, match=r"URL 1 \(127.0.0.1/\w+\): Connection refused"):
        fetch_feed(f"http://127.0.0.1:{find_free_port()}/feed")


def test_size_limit_applies_to_decompressed_bytes(feed_server):
    feed_server.responses["/feed"] = (
        200,
        {"Content-Encoding": "gzip"},
        gzip.compress(bytes(MAX_FEED_BYTES + 1), 1),
    )
    with pytest.raises(FeedError, match="larger than 32 MiB"):
        fetch_feed(feed_server.get_url("/feed"))


def test_timeout_covers_the_whole_response(feed_server):
    def trickle_bytes(handler):
        handler.send_page(200, {"Content-Length": 10**6}, b"")
        while not feed_server.closing.wait(0.02):
            handler.wfile.write(b" ")

    feed_server.responses["/feed"] = trickle_bytes
    with pytest.raises(FeedError, match=r"timed out after 0\.3 s"):
        fetch_feed(feed_server.get_url("/feed"), timeout=0.3)


def test_retry_after_is_parsed_as_seconds_or_date(feed_server):
    tomorrow = format_datetime(datetime.now(UTC) + timedelta(days=1), usegmt=True)
    asctime = (datetime.now(UTC) + timedelta(days=1)).ctime()
    for header, seconds in ("120", 120), (tomorrow, 86_400), (asctime, 86_400), ("soon", 0):
        feed_server.responses["/feed"] = 429, {"Retry-After": header}, b""
        with pytest.raises(FeedError, match="HTTP 429") as caught:
            fetch_feed(feed_server.get_url("/feed"))
        assert caught.value.retry_after == pytest.approx(seconds, rel=0.01)


def test_url_credentials_are_sent_but_omitted_from_errors(feed_server):
    url = feed_server.get_url("/hidden?token=hidden").replace("//", "//user:hidden@")
    with pytest.raises(FeedError, match="HTTP 404") as caught:
        fetch_feed(url)
    [(path, headers)] = feed_server.requests
    assert (path, headers["Authorization"]) == ("/hidden?token=hidden", "Basic dXNlcjpoaWRkZW4=")
    assert "hidden" not in f"{caught.value} {Feed(url).key}"


@pytest.mark.parametrize(
    "address", ["feed.xml", "example.org/rss", "ftp://example.org/", "http://", "http://a:99999/"]
)
def test_non_http_url_is_rejected(address):
    with pytest.raises(ValueError, match="URL"):
        Feed(address)
