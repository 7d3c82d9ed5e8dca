"""The OpenAPI document. Its schemas are derived from the server's request and response types."""

from importlib.metadata import version
from typing import Any

import msgspec

from ..articles.limits import MAX_RECORD_BYTES
from ..articles.output.enriched import KEY
from ..articles.output.settings import JsonFormat
from ..articles.raw_articles import RawArticle
from ..articles.records import LabelRecord
from ..endpoints.http_protocol import MAX_HEADER_BYTES
from .settings import MAX_ARTICLES_PER_REQUEST

_TEXT_CONTENT: dict[str, Any] = {"schema": {"type": "string"}}
_ARTICLE_FIELDS = ("id", "title", "body", "language", "url", "date", "version", "status")
_ERROR_SCHEMA = {
    "type": "object",
    "required": ["error"],
    "properties": {
        "error": {"type": "string", "description": "The cause."},
        "item": {"type": "integer", "description": "The 1-based position of the invalid item."},
    },
}
_ERROR_DESCRIPTIONS = {
    "400": "Malformed JSON or XML, or bytes that cannot be decoded as text.",
    "413": (
        f"Over {MAX_RECORD_BYTES // 2**20} MiB or {MAX_ARTICLES_PER_REQUEST:,} articles, "
        "or another limit."
    ),
    "415": "A multipart form, a compressed body or an unknown charset.",
    "422": "Well-formed, but not an article.",
    "503": "The Schema Registry is unavailable, or too many large requests are in progress.",
}


def build_openapi_document(output_format: JsonFormat, requires_token: bool) -> dict[str, Any]:
    (record_schema, _), schemas = msgspec.json.schema_components(
        [LabelRecord, RawArticle], ref_template="#/components/schemas/{name}"
    )
    fields = schemas.pop(RawArticle.__name__)["properties"]
    schemas["Article"] = {
        "type": "object",
        "description": "Common other names, such as headline and text, are read too, as is ninjs.",
        "properties": {name: fields[name] for name in _ARTICLE_FIELDS if name in fields},
    }
    schemas["Refusal"] = _ERROR_SCHEMA
    response_schema = {
        "json": record_schema,
        "ninjs": {"type": "object", "description": "A ninjs item, with the labels as subjects."},
        "enriched": {"type": "object", "properties": {KEY: record_schema}, "required": [KEY]},
    }[output_format]
    security = [{"token": []}] if requires_token else []
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "newsdesk",
            "version": version("newsdesk"),
            "description": f"Labels news articles. Header limit: {MAX_HEADER_BYTES // 1024} KiB.",
        },
        "paths": {
            "/classify": {
                "post": _build_classify_operation(response_schema) | {"security": security}
            },
            "/metrics": {
                "get": _build_get_operation("metrics", "Metrics for Prometheus.", security)
            },
            "/healthz": {"get": _build_get_operation("health", "The server runs.", [])},
            "/readyz": {"get": _build_get_operation("readiness", "The server has a model.", [])},
        },
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _build_classify_operation(response_schema: dict[str, Any]) -> dict[str, Any]:
    error_content = {"application/json": {"schema": {"$ref": "#/components/schemas/Refusal"}}}
    example = {"title": "Harbour club wins the cup", "body": "The striker scored twice."}
    article = {"$ref": "#/components/schemas/Article"}
    articles = _build_item_or_array_content(article) | {"example": example}
    other_content: dict[str, Any] = dict.fromkeys(
        ("text/plain", "text/html", "application/xml"), _TEXT_CONTENT
    )
    other_content["application/x-www-form-urlencoded"] = {"schema": article}
    return {
        "operationId": "classify",
        "summary": "Label an article, or an array of them.",
        "requestBody": {
            "required": True,
            "content": {"application/json": articles} | other_content,
        },
        "responses": {
            "200": {
                "description": "For an array, an array in the same order.",
                "content": {"application/json": _build_item_or_array_content(response_schema)},
            },
            "401": _build_text_response("The access token is missing or wrong."),
            "403": _build_text_response(
                "Without a token, a request from another site or for another host."
            ),
        }
        | {
            status: {"description": text, "content": error_content}
            for status, text in _ERROR_DESCRIPTIONS.items()
        },
    }


def _build_item_or_array_content(schema: dict[str, Any]) -> dict[str, Any]:
    array_schema = {"type": "array", "items": schema, "maxItems": MAX_ARTICLES_PER_REQUEST}
    return {"schema": {"oneOf": [schema, array_schema]}}


def _build_get_operation(name: str, summary: str, security: list[Any]) -> dict[str, Any]:
    return {
        "operationId": name,
        "security": security,
        "responses": {"200": _build_text_response(summary)},
    }


def _build_text_response(description: str) -> dict[str, Any]:
    return {"description": description, "content": {"text/plain": _TEXT_CONTENT}}
