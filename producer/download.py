"""Conditional download of a feed, with a timeout and a size limit."""

import asyncio
import hashlib
import os
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from importlib.metadata import version
from typing import NamedTuple

import httpx

from ..articles.errors import NewsdeskError

MAX_FEED_BYTES = 32 * 2**20
_MAX_REDIRECTS = 10
_CONDITIONAL_HEADERS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}
_ACCEPTED_MEDIA_TYPES = (
    "application/rss+xml, application/atom+xml, application/feed+json, */*;q=0.5"
)


class FeedError(NewsdeskError):
    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class FeedGoneError(FeedError):
    """HTTP 410: the feed was removed permanently."""


class Feed:
    """Any part of a URL may contain a secret, so only `key` and `name` are stored or logged."""

    def __init__(self, address: str, number: int = 1) -> None:
        """`number` is the 1-based position of `address` on the command line."""
        try:
            self.url = url = httpx.URL(address.strip())
            is_valid = url.scheme in ("http", "https") and url.host and 0 < (url.port or 80) < 2**16
        except (httpx.InvalidURL, UnicodeError) as error:
            raise ValueError(f"invalid URL: {error}") from None
        if not is_valid:
            raise ValueError("a feed's URL has the form https://HOST/PATH; `replay` sends files")
        digest = hashlib.sha256(url.netloc + url.raw_path).hexdigest()[:8]
        self.key = f"{url.host}/{digest}"
        self.name = f"URL {number} ({self.key})"


class Download(NamedTuple):
    content: bytes
    charset: str | None
    conditional_headers: dict[str, str]
    """Headers for the next request, so that an unchanged feed returns 304."""


def create_http_client() -> httpx.AsyncClient:
    """Return a client without a connection limit, so that stalled feeds cannot exhaust the pool."""
    headers = {
        "User-Agent": f"newsdesk/{version('newsdesk')}",
        "Accept": _ACCEPTED_MEDIA_TYPES,
        "Accept-Encoding": "gzip",
    }
    return httpx.AsyncClient(headers=headers, timeout=None, limits=httpx.Limits())


async def download_feed(
    client: httpx.AsyncClient,
    feed: Feed,
    conditional_headers: dict[str, str],
    timeout_seconds: float,
) -> Download | None:
    """Return the feed's content, or None if it is unchanged. Raise FeedError on any failure."""
    # Latin-1 reproduces the bytes of the received header values, whatever their encoding.
    headers = [
        (name.encode(), value.encode("latin-1")) for name, value in conditional_headers.items()
    ]
    request = client.build_request("GET", feed.url, headers=headers)
    try:
        # httpx's timeouts apply per read, so a server that trickles bytes would never exceed them.
        async with asyncio.timeout(timeout_seconds):
            # httpx's own redirect handling reads each body without a size limit.
            for _ in range(_MAX_REDIRECTS + 1):
                async with aclosing(await client.send(request, stream=True)) as response:
                    if not response.next_request:
                        return await _read_response(response)
                    request = response.next_request
    except TimeoutError:
        raise FeedError(f"{feed.name}: response timed out after {timeout_seconds:g} s") from None
    except FeedError as error:
        raise type(error)(f"{feed.name}: {error}", error.retry_after) from None
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError, ExceptionGroup) as error:
        raise FeedError(f"{feed.name}: {_describe_root_cause(error)}") from None
    raise FeedError(f"{feed.name}: more than {_MAX_REDIRECTS} redirects")


async def _read_response(response: httpx.Response) -> Download | None:
    if response.status_code == httpx.codes.NOT_MODIFIED:
        return None
    if not response.is_success:
        status = f"HTTP {response.status_code} {response.reason_phrase}"
        error_class = FeedGoneError if response.status_code == httpx.codes.GONE else FeedError
        raise error_class(status, _parse_retry_after(response.headers.get("Retry-After", "")))
    # With other or nested encodings, one chunk could decompress to an unbounded size.
    encodings = response.headers.get_list("Content-Encoding", split_commas=True)
    if len(encodings) > 1 or {encoding.lower() for encoding in encodings} & {"br", "zstd"}:
        raise FeedError(f"Content-Encoding is {', '.join(encodings)}, but only gzip was requested")
    content = bytearray()
    async for chunk in response.aiter_bytes():
        content += chunk
        if len(content) > MAX_FEED_BYTES:
            raise FeedError(f"the feed is larger than {MAX_FEED_BYTES >> 20} MiB")
    headers = response.headers
    headers.encoding = "latin-1"
    conditional_headers = {
        request_header: headers[name]
        for name, request_header in _CONDITIONAL_HEADERS.items()
        if name in headers
    }
    return Download(bytes(content), response.charset_encoding, conditional_headers)


def _parse_retry_after(retry_after: str) -> float:
    """Convert a Retry-After header (seconds or a date) to seconds. Return 0 if it is invalid."""
    with suppress(ValueError, TypeError, OverflowError):
        if retry_after.isdecimal():
            return float(retry_after)
        date = parsedate_to_datetime(retry_after)  # The asctime form has no zone, and means GMT.
        return (date.replace(tzinfo=date.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    return 0


def _describe_root_cause(error: BaseException) -> str:
    """Describe the innermost error. httpx's own message omits why a connection failed."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    if isinstance(error, BaseExceptionGroup):
        return _describe_root_cause(error.exceptions[0])
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return str(error) or type(error).__name__
