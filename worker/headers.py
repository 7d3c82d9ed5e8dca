"""Headers of a label. Article headers may contain secrets, so only allowlisted ones are copied."""

import fnmatch
import functools
from collections.abc import Iterable

from ..articles.registry.framing import KEY_HEADER, VALUE_HEADER
from ..articles.stories import REPLAY_HEADER, SOURCE_HEADER, TIMESTAMP_HEADER, MessagePosition
from ..broker.messages import (
    CORRELATION_ID_HEADER,
    LABEL_HEADER,
    RESULT_HEADER,
    Headers,
    Message,
)

Header = tuple[str, bytes | None]


# newsdesk's headers; then W3C Trace Context, Zipkin, Jaeger, AWS X-Ray and Datadog.
_ALWAYS_COPIED = ("newsdesk.*", "traceparent", "tracestate", "baggage", "b3", "x-b3-*")
_ALWAYS_COPIED += ("uber-trace-id", "x-amzn-trace-id", "x-datadog-*")
_ALWAYS_COPIED += (KEY_HEADER,)  # The key is copied, and cannot be decoded without it.
# On an article, these describe an earlier label or the schema of the article's value.
_NEVER_COPIED = (LABEL_HEADER, RESULT_HEADER, SOURCE_HEADER, TIMESTAMP_HEADER, VALUE_HEADER)


class LabelHeaderCache(dict[str | None, tuple[Header, ...]]):
    """Maps a label to its routing header, which is built on first use."""

    def __missing__(self, label: str | None) -> tuple[Header, ...]:
        self[label] = () if label is None else ((LABEL_HEADER, label.encode()),)
        return self[label]


class HeaderFilter:
    """Selects the article headers to copy. `names` are case-insensitive glob patterns."""

    def __init__(self, names: Iterable[str], is_reclassifying: bool) -> None:
        self._patterns = [name.strip().lower() for name in (*_ALWAYS_COPIED, *names)]
        self._is_reclassifying = is_reclassifying
        self._should_copy = functools.lru_cache(maxsize=256)(self._match_name)

    def __call__(self, headers: Headers) -> tuple[Header, ...]:
        copied = [(name, value) for name, value in headers if self._should_copy(name)]
        if self._is_reclassifying and get_traffic_type(headers) == "live":
            copied.append((REPLAY_HEADER, b"1"))
        return tuple(copied)

    def _match_name(self, name: str) -> bool:
        name = name.lower()
        return name not in _NEVER_COPIED and any(
            fnmatch.fnmatchcase(name, pattern) for pattern in self._patterns
        )


def get_traffic_type(headers: Headers) -> str:
    for name, _ in headers:
        if name == REPLAY_HEADER:
            return "replay"
    return "live"


def has_correlation_id(headers: Headers) -> bool:
    return CORRELATION_ID_HEADER in dict(headers)


def build_result_header(result: str) -> Header:
    return RESULT_HEADER, result.encode()


def build_timestamp_header(timestamp: int) -> Header:
    return TIMESTAMP_HEADER, b"%d" % timestamp


def build_source_header(message: Message) -> Header:
    """Identify the source message of an output that may have no record with a `source` field."""
    return SOURCE_HEADER, str(MessagePosition.from_message(message)).encode()
