"""The HTTP API for a CMS without Kafka: send a correction, and get a story's final label."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any, Literal

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ..articles.errors import ArticleError
from ..articles.records import LabelRecord
from ..broker.errors import BrokerError
from ..broker.timing import Deadline
from ..endpoints.access import AuthMiddleware
from .corrections import Correction, parse_correction
from .ingest import TopicIngester
from .kafka_requests import TIMEOUT_SECONDS, KafkaRequests
from .policy.final_labels import FinalLabelResolver
from .policy.holds import CorrectionValidator
from .settings import MonitorSettings
from .store import decisions, models, revisions
from .store.database import Database

_CORRECTIONS_PATH = "/api/v1/corrections"
_LABELS_PATH = "/api/v1/labels"


class Receipt(msgspec.Struct, omit_defaults=True):
    """The result of a correction that Kafka has stored."""

    id: str
    status: Literal["accepted", "held", "pending"]
    reason: Literal["story", "facet", "label"] | None = None
    unknown_labels: dict[str, list[str]] = {}


def build_routes(
    database: Database,
    settings: MonitorSettings,
    kafka: KafkaRequests,
    ingesters: Mapping[str, TopicIngester],
    token: str | None,
) -> list[Route]:
    api = FeedbackApi(database, kafka, ingesters[settings.corrections])
    auth, document = [Middleware(AuthMiddleware, token)], build_openapi_document(token is not None)
    return [
        Route(_CORRECTIONS_PATH, api.post_correction, methods=["POST"], middleware=auth),
        Route(_CORRECTIONS_PATH, api.delete_corrections, methods=["DELETE"], middleware=auth),
        Route(_LABELS_PATH, api.get_final_label, middleware=auth),
        Route("/openapi.json", lambda _: JSONResponse(document)),
    ]


class FeedbackApi:
    def __init__(self, database: Database, kafka: KafkaRequests, ingester: TopicIngester) -> None:
        self._database, self._kafka, self._ingester = database, kafka, ingester

    async def post_correction(self, request: Request) -> Response:
        # Prevents CSRF even without an Origin header: an HTML form cannot send this content type.
        if request.headers.get("content-type", "").partition(";")[0].strip() != "application/json":
            return _build_error(415, "Content-Type must be application/json")
        try:
            correction = parse_correction(await request.body())
            receipt = await run_in_threadpool(self._publish_correction, correction)
        except ArticleError as error:
            return _build_error(400, str(error))
        except BrokerError as error:
            return _build_error(503, str(error))
        return JSONResponse(
            msgspec.to_builtins(receipt), 200 if receipt.status == "accepted" else 202
        )

    def delete_corrections(self, request: Request) -> Response:
        if not (story := request.query_params.get("id")):
            return _build_error(400, "the query parameter id is required")
        try:
            self._kafka.retract_corrections(story)
        except BrokerError as error:
            return _build_error(503, str(error))
        self._wait_for_ingestion()
        return Response(status_code=204)

    def get_final_label(self, request: Request) -> Response:
        if not (story := request.query_params.get("id")):
            return _build_error(400, "the query parameter id is required")
        with self._database.read_transaction() as sql:
            if not (row := revisions.get_current(sql, story)):
                return _build_error(404, "the monitor has no label of this story")
            if row.role == "tombstone":
                return _build_error(410, "the story was deleted")
            facet_decisions = decisions.load_decisions(sql, [story]).get(story, {})
            record = FinalLabelResolver(sql).build_record(row.to_label_record(), facet_decisions)
        return JSONResponse(record)

    def _publish_correction(self, correction: Correction) -> Receipt:
        self._kafka.publish_correction(correction)
        if not self._wait_for_ingestion():
            return Receipt(correction.id, "pending")
        with self._database.read_transaction() as sql:
            facet = models.get_facet_key(sql, correction.facet)
            hold = CorrectionValidator(sql).check_correction(correction, facet)
        if hold:
            return Receipt(correction.id, "held", hold.reason, hold.unknown)
        return Receipt(correction.id, "accepted")

    def _wait_for_ingestion(self) -> bool:
        """Return whether the database reflects every correction that has been published."""
        deadline = Deadline(TIMEOUT_SECONDS)
        try:
            end_offsets = self._kafka.get_correction_end_offsets()
        except BrokerError:
            return False
        return self._ingester.wait_for_offsets(end_offsets, deadline.remaining_seconds)


def _build_error(status_code: int, message: str) -> Response:
    return JSONResponse({"error": message}, status_code)


def build_openapi_document(requires_token: bool) -> dict[str, Any]:
    (record, receipt, correction), schemas = msgspec.json.schema_components(
        [LabelRecord, Receipt, Correction], ref_template="#/components/schemas/{name}"
    )
    request_schema = schemas[Correction.__name__]
    request_schema["properties"]["label"] = request_schema["properties"]["labels"]["items"]
    request_schema["required"] = ["id"]
    request_schema["anyOf"] = [{"required": ["label"]}, {"required": ["labels"]}]
    error = {"type": "object", "required": ["error"], "properties": {"error": {"type": "string"}}}
    story_parameter = {"name": "id", "in": "query", "required": True, "schema": {"type": "string"}}
    common_responses = {
        "400": _describe_response("The request is invalid.", error),
        "401": {"description": "The access token is missing or wrong."},
        "403": {"description": "Without a token, a request from another site or for another host."},
    }
    unavailable = {
        "503": _describe_response("Kafka is unavailable. Send the request again.", error)
    }
    post = {
        "operationId": "correct",
        "summary": "Correct or confirm a story's label.",
        "requestBody": {
            "required": True,
            "content": {
                "application/json": {
                    "schema": correction,
                    "example": {"id": "a1", "label": "sport"},
                }
            },
        },
        "responses": {
            "200": _describe_response("It is the story's decision.", receipt),
            "202": _describe_response(
                "It is stored, but `held` because its story, facet or label is unknown, or "
                "`pending` because the monitor has not read it yet. `unknown_labels` maps each "
                "unknown label to the nearest known ones.",
                receipt,
            ),
            "415": _describe_response("The content type is not application/json.", error),
        }
        | common_responses
        | unavailable,
    }
    delete = {
        "operationId": "retract",
        "summary": "Take back a story's corrections, in all facets.",
        "parameters": [story_parameter],
        "responses": {"204": {"description": "They are taken back."}}
        | common_responses
        | unavailable,
    }
    get = {
        "operationId": "getFinalLabel",
        "summary": "Get a story's final record.",
        "parameters": [story_parameter],
        "responses": {
            "200": _describe_response("A hidden or expired story has no title.", record),
            "404": _describe_response("The monitor has no label of the story.", error),
            "410": _describe_response("The story was deleted.", error),
        }
        | common_responses,
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "newsdesk monitor", "version": version("newsdesk")},
        "security": [{"token": []}] if requires_token else [],
        "paths": {_CORRECTIONS_PATH: {"post": post, "delete": delete}, _LABELS_PATH: {"get": get}},
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _describe_response(description: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}
