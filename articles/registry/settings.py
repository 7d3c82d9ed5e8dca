"""The Schema Registry's URL, TLS files and credentials."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

LOGIN_VARIABLE = "NEWSDESK_SCHEMA_REGISTRY_LOGIN"


@dataclass(frozen=True, kw_only=True)
class RegistrySettings:
    schema_registry: Annotated[
        str | None,
        f"Decode Avro and Protobuf with this registry. {LOGIN_VARIABLE} holds USER:PASSWORD.",
        "URL",
    ] = None
    schema_registry_ca: Annotated[
        Path | None, "The registry's CA certificate (PEM), instead of the system's.", "FILE"
    ] = None
    schema_registry_cert: Annotated[
        Path | None, "The client certificate and key (PEM) for registry mutual TLS.", "FILE"
    ] = None

    def __post_init__(self) -> None:
        files = [path for path in (self.schema_registry_ca, self.schema_registry_cert) if path]
        if not self.schema_registry:
            if files:
                raise ValueError("--schema-registry-ca and -cert need a --schema-registry")
            return
        if "@" in self.schema_registry:
            raise ValueError(f"--schema-registry takes no login: put it in {LOGIN_VARIABLE}")
        url = urlsplit(self.schema_registry)
        if url.scheme not in ("http", "https") or not url.hostname or "," in url.netloc:
            raise ValueError(
                f"--schema-registry takes one http:// or https:// URL, not {self.schema_registry!r}"
            )
        if files and url.scheme != "https":
            raise ValueError("--schema-registry-ca and -cert need an https:// registry")
        for path in files:
            if not path.is_file():
                raise ValueError(f"no such file: {path}")
        _ = url.port, self.registry_login

    @property
    def registry_login(self) -> tuple[str, str] | None:
        if not (login := os.environ.get(LOGIN_VARIABLE, "").rstrip("\r\n")):
            return None
        user, colon, password = login.partition(":")
        if not colon:
            raise ValueError(f"{LOGIN_VARIABLE} must hold USER:PASSWORD")
        return user, password
