"""Cluster connection settings, common to both clients."""

import os
import re
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

_ADDRESS_PATTERN = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+):(\d{1,5})", re.ASCII)
_TOPIC_PATTERN = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")
_MSK_HOST_PATTERN = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com")
_EXTENSION_PATTERN = re.compile(r"(?!auth=)[A-Za-z]+=[ -~]+")  # The syntax of RFC 7628.
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")

# The delivery guarantees depend on these settings. Both clients' names are listed.
_RESERVED_OPTIONS = {
    "acks",
    "allow.auto.create.topics",
    "auto.commit.enable",
    "auto.offset.reset",
    "enable.auto.commit",
    "enable.idempotence",
    "group.id",
    "isolation.level",
    "partitioner",
    "request.required.acks",
    "transactional.id",
}


@dataclass(frozen=True)
class Connection:
    brokers: Annotated[str, "Comma-separated Kafka brokers.", "HOST:PORT"] = "127.0.0.1:9092"
    client: Annotated[
        Literal["kafka-python", "confluent"],
        "The Kafka client. confluent is faster, and the default if newsdesk[fast] is installed.",
    ] = "confluent" if find_spec("confluent_kafka") else "kafka-python"
    tls: Annotated[
        bool | None,
        "Encrypt, and verify the brokers' certificates. On with --sasl or any --tls-* option.",
        "--tls/--no-tls",
    ] = None
    tls_ca: Annotated[Path | None, "CA certificate (PEM), instead of the system's.", "FILE"] = None
    tls_cert: Annotated[Path | None, "Client certificate (PEM) for mutual TLS.", "FILE"] = None
    tls_key: Annotated[
        Path | None,
        "Client key, if in a separate file. NEWSDESK_TLS_KEY_PASSWORD decrypts it.",
        "FILE",
    ] = None
    sasl: Annotated[
        Literal["plain", "scram-sha-256", "scram-sha-512", "oauthbearer", "aws-msk-iam"] | None,
        "The SASL mechanism.",
    ] = None
    sasl_user: Annotated[str | None, "The SASL user name, or the OAuth client id.", "NAME"] = None
    sasl_password_file: Annotated[
        Path | None,
        "File with the password or client secret. Alternatively, set NEWSDESK_SASL_PASSWORD.",
        "FILE",
    ] = None
    sasl_token_url: Annotated[str | None, "OAuth: the issuer's token endpoint.", "URL"] = None
    sasl_scope: Annotated[str | None, "OAuth: the scopes to request.", "TEXT"] = None
    sasl_extension: Annotated[
        tuple[str, ...], "OAuth: a SASL extension for the broker; repeatable.", "NAME=VALUE"
    ] = ()
    client_option: Annotated[
        tuple[str, ...], "Any other setting of the client; repeatable.", "NAME=VALUE"
    ] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        for address in self.addresses:
            split_address("--brokers", address)
        for path in (*self._tls_files, self.sasl_password_file):
            if path and not path.is_file():
                raise ValueError(f"no such file: {path}")
        if self.tls is False and self._tls_files:
            raise ValueError("--no-tls contradicts the other --tls-* options")
        if self.tls_key and not self.tls_cert:
            raise ValueError("--tls-key needs --tls-cert")
        self._validate_sasl()
        if not all("=" in option for option in self.client_option):
            raise ValueError("--client-option must be NAME=VALUE")
        if reserved := _RESERVED_OPTIONS & self.options.keys():
            raise ValueError(f"--client-option cannot set {min(reserved)}: delivery depends on it")

    def _validate_sasl(self) -> None:
        if not self.sasl and (self.sasl_user or self.sasl_password_file):
            raise ValueError("a user or password needs --sasl to name the mechanism")
        if self.sasl == "aws-msk-iam":
            if self.sasl_user or self.sasl_password_file:
                raise ValueError("--sasl aws-msk-iam uses AWS credentials, not a user")
            if not self.aws_region:
                raise ValueError("--sasl aws-msk-iam needs AWS_REGION: --brokers names no region")
        elif self.sasl and not (self.sasl_user and self.sasl_password):
            raise ValueError(
                "--sasl needs --sasl-user, and --sasl-password-file or NEWSDESK_SASL_PASSWORD"
            )
        if self.sasl != "oauthbearer":
            if self.sasl_token_url or self.sasl_scope or self.sasl_extension:
                raise ValueError("a token URL, scope or extension needs --sasl oauthbearer")
            return
        url = urlsplit(self.sasl_token_url or "")
        is_transport_allowed = (
            url.scheme == "https" or self.tls is False or url.hostname in _LOOPBACK_HOSTS
        )
        if not (
            is_transport_allowed
            and url.scheme in ("http", "https")
            and url.hostname
            and url.port != 0
        ):
            raise ValueError("--sasl oauthbearer needs an https:// --sasl-token-url")
        if "@" in url.netloc:
            raise ValueError("--sasl-token-url must not contain credentials: use --sasl-user")
        if not all(map(_EXTENSION_PATTERN.fullmatch, self.sasl_extension)):
            raise ValueError("--sasl-extension must be NAME=VALUE, with only letters in NAME")

    @property
    def addresses(self) -> list[str]:
        return [address.strip() for address in self.brokers.split(",")]

    @property
    def protocol(self) -> str:
        """Kafka's `security.protocol`."""
        tls = bool(self.sasl or self._tls_files) if self.tls is None else self.tls
        return ("SASL_" if self.sasl else "") + ("SSL" if tls else "PLAINTEXT")

    @property
    def sasl_mechanism(self) -> str | None:
        """Kafka's `sasl.mechanism`. MSK accepts its signed tokens through OAUTHBEARER."""
        return "OAUTHBEARER" if self.sasl == "aws-msk-iam" else self.sasl and self.sasl.upper()

    @property
    def sasl_extensions(self) -> dict[str, str]:
        return dict(extension.split("=", 1) for extension in self.sasl_extension)

    @property
    def aws_region(self) -> str | None:
        if match := _MSK_HOST_PATTERN.search(self.brokers):
            return match[1]
        return os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")

    @property
    def sasl_password(self) -> str | None:
        if self.sasl_password_file:
            return self.sasl_password_file.read_text("utf-8-sig").rstrip("\r\n")
        return os.environ.get("NEWSDESK_SASL_PASSWORD")

    @property
    def tls_key_password(self) -> str | None:
        return os.environ.get("NEWSDESK_TLS_KEY_PASSWORD")

    @property
    def options(self) -> dict[str, str]:
        """The `--client-option` settings, keyed by dotted name."""
        pairs = (option.split("=", 1) for option in self.client_option)
        return {name.strip().replace("_", "."): value for name, value in pairs}

    @property
    def _tls_files(self) -> list[Path]:
        return [path for path in (self.tls_ca, self.tls_cert, self.tls_key) if path]


def split_address(option: str, address: str) -> tuple[str, int]:
    match = _ADDRESS_PATTERN.fullmatch(address)
    if not match or int(match[2]) > 65535:
        raise ValueError(f"{option} must be HOST:PORT, got {address!r}")
    return match[1].strip("[]"), int(match[2])


def check_topic_name(name: str) -> None:
    if not _TOPIC_PATTERN.fullmatch(name):
        raise ValueError(
            f"{name!r} is not a valid topic name: use up to 249 letters, digits, '.', '_' and '-'"
        )
