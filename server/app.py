"""The ASGI application. POST /classify bypasses Starlette, which costs more than a prediction."""

import asyncio
import re
import threading
import time
from collections import Counter
from collections.abc import Iterator

import orjson
from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ..articles.output.codecs import create_encoder
from ..articles.output.settings import JsonFormat
from ..articles.registry.framing import is_framed
from ..articles.settings import ParserSettings
from ..endpoints.access import AuthMiddleware, SecurityHeadersMiddleware
from ..endpoints.web import build_status_routes
from ..serving.metrics.histogram import Histogram
from .classifier import BatchingClassifier, Records
from .openapi import build_openapi_document
from .requests import MAX_SMALL_BODY_BYTES, BodyParser, BodyReader, ParsedBody, RequestError

_MAX_CONCURRENT_LARGE_REQUESTS = 2
_DURATION_BOUNDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_OPTION_PATTERN = re.compile(rb"(?:^|&)(?:top|explain|min[-_]confidence)\b")
_JSON_HEADER = (b"content-type", b"application/json")
_NOSNIFF_HEADER = (b"x-content-type-options", b"nosniff")


class Application:
    def __init__(
        self,
        classifier: BatchingClassifier,
        parser_settings: ParserSettings,
        output_format: JsonFormat,
        registry: CollectorRegistry,
        token: str | None,
    ) -> None:
        self._classifier, self._body_parser = classifier, BodyParser(parser_settings)
        self._body_reader = BodyReader()
        self._encode = create_encoder(output_format, self._body_parser.parser_settings)
        self._large_request_semaphore = asyncio.Semaphore(_MAX_CONCURRENT_LARGE_REQUESTS)
        self._request_metrics = _RequestMetrics()
        registry.register(self._request_metrics)
        # The server listens only after the model is loaded, so both probes always pass.
        probes = {"/healthz": lambda: None, "/readyz": lambda: None}
        openapi = build_openapi_document(output_format, requires_token=token is not None)
        self._other_routes = Starlette(
            routes=[
                *build_status_routes(registry, probes, token),
                Route("/openapi.json", lambda _: JSONResponse(openapi)),
            ],
            middleware=[Middleware(SecurityHeadersMiddleware)],
            exception_handlers={404: _handle_not_found},
        )
        self._auth = AuthMiddleware(self._other_routes, token)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "POST" or scope["path"] != "/classify":
            return await self._other_routes(scope, receive, send)
        start_time, status, headers = time.perf_counter(), 500, dict(scope["headers"])
        try:
            if response := self._auth.get_error_response(headers):
                status = response.status_code
                return await response(scope, receive, send)
            try:
                if _OPTION_PATTERN.search(scope["query_string"]):
                    raise RequestError(
                        400, "a request takes no options: give them to newsdesk serve"
                    )
                status, content = 200, await self._classify(headers, receive)
            except RequestError as error:
                status, content = error.status, orjson.dumps(error.payload)
            response_headers = (
                _JSON_HEADER,
                (b"content-length", b"%d" % len(content)),
                _NOSNIFF_HEADER,
            )
            await send(
                {"type": "http.response.start", "status": status, "headers": response_headers}
            )
            await send({"type": "http.response.body", "body": content})
        finally:
            self._request_metrics.record_request(status, time.perf_counter() - start_time)

    async def _classify(self, headers: dict[bytes, bytes], receive: Receive) -> bytes:
        body = await self._body_reader.read(headers, receive)
        try:
            return await self._classify_body(body, headers.get(b"content-type", b""))
        finally:
            self._body_reader.release(body)

    async def _classify_body(self, body: bytes, content_type: bytes) -> bytes:
        # Parsing a framed message may block on the Schema Registry.
        if len(body) <= MAX_SMALL_BODY_BYTES and not is_framed(body):
            parsed = self._body_parser.parse(body, content_type)
            records = await self._classifier.classify_batched(parsed.articles)
            return self._encode_response(parsed, records)
        async with self._large_request_semaphore:
            parsed = await asyncio.to_thread(self._body_parser.parse, body, content_type)
            records = await self._classifier.classify_in_thread(parsed.articles)
            return await asyncio.to_thread(self._encode_response, parsed, records)

    def _encode_response(self, parsed: ParsedBody, records: Records) -> bytes:
        names = self._classifier.pipeline.names
        values = self._encode(records, parsed.articles, parsed.messages, names)
        return b"[%b]" % b",".join(values) if parsed.is_array else values[0]


def _handle_not_found(request: Request, _: Exception) -> Response:
    payload = {"error": "POST an article to /classify; /openapi.json describes the rest"}
    if request.url.path == "/classify":
        return JSONResponse(payload, 405, {"Allow": "POST"})
    return JSONResponse(payload, 404)


class _RequestMetrics(Collector):
    """The lock is needed because scrapes run in another thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._status_counts = Counter({200: 0})
        self._durations = Histogram(_DURATION_BOUNDS)

    def record_request(self, status: int, seconds: float) -> None:
        with self._lock:
            self._status_counts[status] += 1
            self._durations.observe((seconds,))

    def collect(self) -> Iterator[Metric]:
        with self._lock:
            status_counts = dict(self._status_counts)
            buckets, total = self._durations.get_buckets_and_sum()
        requests = CounterMetricFamily(
            "newsdesk_http_requests_total", "Requests to /classify.", labels=["status"]
        )
        for status, count in status_counts.items():
            requests.add_metric([str(status)], count)
        yield requests
        yield HistogramMetricFamily(
            "newsdesk_http_request_seconds", "Time from request to response.", buckets, total
        )
