"""A client for Confluent's Schema Registry API, which Apicurio and Karapace also implement."""

import re
import ssl
from typing import Any
from urllib.parse import quote, urlencode
from uuid import UUID

import httpx
import msgspec

from ..errors import ArticleError, NewsdeskError, RetriableError, SchemaRefusedError
from .settings import LOGIN_VARIABLE, RegistrySettings

_TIMEOUT_SECONDS = 4
# API error codes for a missing subject, version or schema. A 404 without one means a wrong URL.
_NOT_FOUND_ERROR_CODES = (40401, 40402, 40403)
_SCHEMA_REJECTED_STATUSES = (409, 422)
# Responses that a working registry can give for one particular schema.
_INVALID_REQUEST_STATUSES = (400, 404, 410, 414, 422)
_REFUSAL_STATUSES = (403, 500)


class Reference(msgspec.Struct):
    name: str
    """The name used by the referring schema: an Avro type, or the path of a .proto file."""
    subject: str
    version: int


class Schema(msgspec.Struct):
    text: str = msgspec.field(name="schema")
    kind: str | None = msgspec.field(name="schemaType", default=None)
    """PROTOBUF or JSON. Any other value means Avro."""
    references: list[Reference] | None = None
    subject: str | None = None
    """With the prefix `:.CONTEXT:` if the schema is not in the default context."""


class _RegistrationResponse(msgspec.Struct):
    id: int


class _ErrorResponse(msgspec.Struct):
    error_code: int = 0
    message: str | None = None


class SchemaNotFoundError(ArticleError):
    """The registry is reachable but does not have the requested schema."""


class _StatusError(RetriableError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class RegistryClient:
    """Raises RetriableError for connection, login and server errors, which no message causes."""

    def __init__(self, settings: RegistrySettings) -> None:
        self._name = f"the Schema Registry at {settings.schema_registry}"
        try:
            ssl_context = ssl.create_default_context(cafile=settings.schema_registry_ca)
            if settings.schema_registry_cert:
                ssl_context.load_cert_chain(settings.schema_registry_cert, password="")
        except ssl.SSLError as error:
            raise NewsdeskError(
                "--schema-registry-ca takes certificates, and --schema-registry-cert one with its "
                f"key, all as PEM without a password: {error}"
            ) from None
        # Strict verification, the default, rejects a CA created by plain `openssl req -x509`.
        ssl_context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._http = httpx.Client(
            base_url=settings.schema_registry or "",
            auth=settings.registry_login,
            headers={"Content-Type": "application/vnd.schemaregistry.v1+json"},
            verify=ssl_context,
            timeout=_TIMEOUT_SECONDS,
        )

    def fetch_schema(self, schema_id: int | UUID, subject: str = "") -> Schema:
        """Ids are unique only within a context, which the registry finds by `subject`."""
        if isinstance(schema_id, UUID):
            return self._fetch(f"schemas/guids/{schema_id}")
        query = f"?{urlencode({'subject': subject})}" if subject else ""
        return self._fetch(f"schemas/ids/{schema_id}{query}")

    def fetch_references(
        self, schema: Schema, references: dict[str, Schema] | None = None
    ) -> dict[str, Schema]:
        """Return the transitive references of `schema` by name, dependencies first."""
        references = {} if references is None else references
        for reference in schema.references or ():
            if reference.name not in references:
                # Existing messages may still use a soft-deleted version.
                subject = quote(_qualify_subject(reference.subject, schema), safe="")
                path = f"subjects/{subject}/versions/{reference.version}?deleted=true"
                referenced_schema = self._fetch(path)
                self.fetch_references(referenced_schema, references)
                references[reference.name] = referenced_schema
        return references

    def register(self, subject: str, schema: Schema) -> int:
        """Return the id of `schema`. Look it up first, which needs no write permission."""
        path = f"subjects/{quote(subject, safe='')}"
        fields = msgspec.to_builtins(schema).items()
        body = {name: value for name, value in fields if value and name != "subject"}
        try:
            return self._request(path, _RegistrationResponse, body).id
        except SchemaNotFoundError:
            return self._request(f"{path}/versions", _RegistrationResponse, body).id

    def _fetch(self, path: str) -> Schema:
        """If the request fails, find out whether the registry or only this schema is at fault."""
        try:
            return self._request(path, Schema)
        except _StatusError as error:
            if error.status in _INVALID_REQUEST_STATUSES and self._is_working():
                raise SchemaNotFoundError(str(error)) from None
            if error.status in _REFUSAL_STATUSES and self._is_working():
                raise SchemaRefusedError(str(error)) from None
            raise

    def _is_working(self) -> bool:
        try:
            self._request("schemas/types", list)
        except SchemaNotFoundError:
            pass  # The error is in the registry's own format.
        except RetriableError:
            return False
        return True

    def _request(self, path: str, response_type: type, body: dict[str, Any] | None = None) -> Any:
        try:
            response = self._http.request("POST" if body else "GET", path, json=body)
        except httpx.HTTPError as error:
            raise RetriableError(f"{self._name} cannot be reached: {error}") from None
        status = response.status_code
        if status in (401, 403):
            raise _StatusError(
                f"{self._name} rejected the credentials ({status}): check {LOGIN_VARIABLE}", status
            )
        try:
            result = msgspec.json.decode(
                response.content, type=response_type if response.is_success else _ErrorResponse
            )
        except msgspec.DecodeError:
            raise _StatusError(
                f"{self._name} returned {status} with a body that is not a registry response",
                status,
            ) from None
        if response.is_success:
            return result
        cause = (result.message or response.reason_phrase)[:300]
        if result.error_code in _NOT_FOUND_ERROR_CODES:
            raise SchemaNotFoundError(f"the registry returned: {cause}")
        if body and status in _SCHEMA_REJECTED_STATUSES:
            raise NewsdeskError(f"{self._name} rejected the schema for {path}: {cause}")
        raise _StatusError(f"{self._name} returned {status}: {cause}", status)


def _qualify_subject(subject: str, referrer: Schema) -> str:
    """A reference without a context is in the context of the schema that has it."""
    context = re.match(r":\.[^:]*:", referrer.subject or "")
    return context[0] + subject if context and not subject.startswith(":.") else subject
