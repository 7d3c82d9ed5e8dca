"""HTTP routes: the static page, its JSON API, metrics and health probes."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
from prometheus_client import CollectorRegistry, ProcessCollector
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from ...articles.errors import ArticleError
from ...articles.limits import MAX_NAME_CHARACTERS
from ...articles.messages import extract_json_object
from ...broker.errors import BrokerError
from ...endpoints.access import AuthMiddleware, SecurityHeadersMiddleware
from ...endpoints.web import build_status_routes
from ...serving.rules.rule import Rule, RuleError
from ...serving.store import StoreError
from ..corrections import Correction, Name, parse_correction
from ..metrics import MonitorCollector
from ..policy import holds
from ..store import models, revisions
from ..store.review import deployments, stories
from ..store.review.queues import Queue
from ..store.sql import FIRST_FACET, TRAFFIC_TYPES, Sql
from . import headlines, history, labels, learning, rules
from .overview import Json
from .page import Page

MAX_BODY_BYTES = 64 * 1024

Seq = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
Handler = Callable[..., Any]


class NextRequest(msgspec.Struct):
    page: Name
    queue: Queue | None = None
    """None releases the page's lease."""
    skipped: list[Seq] = []


class HeldRequest(msgspec.Struct):
    facet: str
    label: Name
    replacement: Name | None = None
    """None approves `label`."""


class RuleRequest(msgspec.Struct):
    rule: Rule
    rows: list[Seq] = []


class RemovalRequest(msgspec.Struct):
    id: str


def create_app(page: Page, token: str | None, extra_routes: Sequence[BaseRoute] = ()) -> Starlette:
    api, registry = _Api(page), CollectorRegistry()
    registry.register(MonitorCollector(page.database, page.settings, page.ingesters))
    ProcessCollector(registry=registry)
    probes = {"/healthz": page.check_liveness, "/readyz": page.check_readiness}
    handlers = {
        ("GET", "state"): api.get_state,
        ("GET", "labels"): api.get_labels,
        ("GET", "story"): api.get_story,
        ("GET", "search"): api.search_stories,
        ("GET", "history"): api.get_history,
        ("GET", "store"): api.get_store,
        ("GET", "rules"): api.get_rules,
        ("POST", "next"): api.open_next_story,
        ("POST", "corrections"): api.save_correction,
        ("POST", "held"): api.resolve_held_label,
        ("POST", "rules"): api.add_rule,
        ("POST", "rules/preview"): api.preview_rule,
        ("POST", "rules/remove"): api.remove_rule,
    }
    middleware = [Middleware(AuthMiddleware, token), Middleware(GZipMiddleware, 100_000, 1)]
    return Starlette(
        routes=[
            *(
                Route(
                    f"/api/{path}",
                    _build_endpoint(handler),
                    methods=[method],
                    middleware=middleware,
                )
                for (method, path), handler in handlers.items()
            ),
            *extra_routes,
            *build_status_routes(registry, probes, token),
            Mount("/", StaticFiles(packages=[(str(__package__), "static")], html=True)),
        ],
        middleware=[Middleware(SecurityHeadersMiddleware)],
        max_body_size=MAX_BODY_BYTES,
    )


def _build_endpoint(handler: Handler) -> Callable[[Request], Awaitable[Response]]:
    """Run `handler` in a thread, with the body of a POST, and encode its result or error."""

    async def handle_request(request: Request) -> Response:
        arguments = [await _read_json_body(request)] if request.method == "POST" else []
        try:
            result = await run_in_threadpool(handler, request, *arguments)
        except (ArticleError, RuleError, msgspec.DecodeError) as error:
            raise HTTPException(400, str(error)) from None
        except (BrokerError, StoreError) as error:
            raise HTTPException(503, str(error)) from None
        return Response(msgspec.json.encode(result), media_type="application/json")

    return handle_request


async def _read_json_body(request: Request) -> bytes:
    # Prevents CSRF even without an Origin header: an HTML form cannot send this content type.
    if request.headers.get("content-type", "").partition(";")[0].strip() != "application/json":
        raise HTTPException(415, "Content-Type must be application/json.")
    return await request.body()


class _Api:
    def __init__(self, page: Page) -> None:
        self._page, self._read = page, page.database.read_transaction
        self._rule_book = page.model_store and rules.RuleBook(
            page.database, page.model_store, page.kafka.fetch_articles
        )

    def get_state(self, request: Request) -> Json:
        query = request.query_params
        seqs = [int(row[:18]) for row in query.get("showing", "").split(",") if row.isdecimal()]
        with self._read() as sql:
            scope = _get_traffic(sql, request), _get_facet(sql, request)
            state = self._page.get_state(
                sql, query.get("page", ""), *scope, query.get("open", ""), seqs
            )
        return state | {"editor": self._get_proxy_editor(request)}

    def get_labels(self, request: Request) -> list[Json]:
        with self._read() as sql:
            facet = _get_facet(sql, request)
            deployment = deployments.get_deployment(sql, _get_traffic(sql, request), facet)
            return labels.list_labels(sql, deployment.serving, facet)

    def get_story(self, request: Request) -> Json:
        page_id, story_id = (request.query_params.get(name, "") for name in ("page", "id"))
        if not (story := self._page.load_story(story_id)):
            raise HTTPException(404, "There is no such story to show.")
        self._page.leases.acquire(page_id, story_id)
        return story | {"shared": story_id in self._page.leases.get_leased_by_others(page_id)}

    def search_stories(self, request: Request) -> list[Json]:
        with self._read() as sql:
            text = request.query_params.get("text", "")
            return headlines.search_stories(sql, text, _get_traffic(sql, request))

    def get_history(self, request: Request) -> Json:
        name, limit = request.query_params.get("zone", "UTC"), request.query_params.get("limit", "")
        try:
            zone = ZoneInfo(name)
        except ZoneInfoNotFoundError, ValueError, OSError:
            raise HTTPException(
                400, f"zone must be an IANA time zone, got {name[:80]!r}."
            ) from None
        max_labels = int(limit[:9]) if limit.isdecimal() else None
        with self._read() as sql:
            traffic, facet = _get_traffic(sql, request), _get_facet(sql, request)
            return history.build_history(sql, traffic, zone, facet, max_labels)

    def get_store(self, request: Request) -> Json:
        if not self._page.model_store:
            return {"learning": None, "log": None}
        return learning.describe_store(
            self._page.model_store, request.query_params.get("facet", "")
        )

    def get_rules(self, request: Request) -> Json:
        stored_rules = self._rule_book.read_rules() if self._rule_book else []
        with self._read() as sql:
            entries = rules.describe_rules(sql, stored_rules, _get_facet(sql, request))
        return {"rules": entries, "editable": bool(self._rule_book)}

    def open_next_story(self, _: Request, body: bytes) -> Json | None:
        payload = msgspec.json.decode(body, type=NextRequest)
        if payload.queue:
            return self._page.open_next_story(payload.page, payload.queue, payload.skipped)
        return self._page.leases.acquire(payload.page, None)

    def save_correction(self, request: Request, body: bytes) -> Json:
        """Return the decision and the history that the story then has."""
        correction = parse_correction(body)
        correction.editor = self._identify_editor(request) or correction.editor
        self._page.publisher.publish_correction(
            correction, (extract_json_object(body) or {}).get("replaces")
        )
        with self._read() as sql:
            presenter, facet = (
                headlines.StoryPresenter(sql),
                models.get_facet_key(sql, correction.facet),
            )
            row = revisions.get_visible(sql, correction.id)
            return {
                "decision": row and presenter.describe_decision(row, facet),
                "history": presenter.list_history(correction.id) if row else [],
            }

    def resolve_held_label(self, request: Request, body: bytes) -> Json:
        self._identify_editor(request)
        payload = msgspec.json.decode(body, type=HeldRequest)

        def build_corrections(sql: Sql) -> list[Correction]:
            facet = models.get_facet_key(sql, payload.facet)
            if corrections := (
                holds.build_fixes(sql, facet, payload.label, payload.replacement)
                if payload.replacement
                else holds.build_approvals(sql, facet, payload.label)
            ):
                return corrections
            raise HTTPException(409, "This label is no longer held.")

        self._page.publisher.publish_batch(build_corrections)
        self._page.clear_cache()
        return {}

    def preview_rule(self, _: Request, body: bytes) -> Json:
        return self._get_rule_book().preview_rule(msgspec.json.decode(body, type=RuleRequest).rule)

    def add_rule(self, request: Request, body: bytes) -> Json:
        payload = msgspec.json.decode(body, type=RuleRequest)
        editor = self._identify_editor(request) or payload.rule.editor
        rule = msgspec.structs.replace(payload.rule, editor=editor)
        return {"applied": self._get_rule_book().add_rule(rule, payload.rows)}

    def remove_rule(self, request: Request, body: bytes) -> Json:
        self._identify_editor(request)
        self._get_rule_book().remove_rule(msgspec.json.decode(body, type=RemovalRequest).id)
        return {}

    def _get_rule_book(self) -> rules.RuleBook:
        if not self._rule_book:
            raise HTTPException(409, "Rules need a model store: start the monitor with --store.")
        return self._rule_book

    def _identify_editor(self, request: Request) -> str | None:
        """Return the name from the proxy. With --editor-header, every change needs one."""
        header, editor = self._page.settings.editor_header, self._get_proxy_editor(request)
        if header and not editor:
            raise HTTPException(403, f"The proxy sent no {header}.")
        return editor

    def _get_proxy_editor(self, request: Request) -> str | None:
        name = request.headers.get(self._page.settings.editor_header or "", "")
        # Starlette decodes headers as Latin-1, but proxies encode names as UTF-8.
        return name.encode("latin-1").decode(errors="replace").strip()[:MAX_NAME_CHARACTERS] or None


def _get_traffic(sql: Sql, request: Request) -> str:
    if (requested := request.query_params.get("traffic", "")) in TRAFFIC_TYPES:
        return requested
    return next(iter(stories.list_traffic_types(sql)), "live")


def _get_facet(sql: Sql, request: Request) -> str:
    """Return the requested facet's key. A page may outlive a facet, and then shows the first."""
    facet = models.get_facet_key(sql, request.query_params.get("facet"))
    return facet if facet in models.list_facets(sql) else FIRST_FACET
