"""Translate settings, errors and offsets to and from kafka-python's types."""

# pyright bundles the stubs of kafka-python 2.
# pyright: reportAttributeAccessIssue=false, reportMissingImports=false

import json
import logging
import re
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from kafka import (
    KafkaAdminClient,
    KafkaConsumer,
    KafkaProducer,
    OffsetAndMetadata,
    TopicPartition,
    errors,
)
from kafka.net.sasl.oauth import AbstractTokenProvider

from ...client import CONNECT_TIMEOUT_SECONDS, REQUEST_TIMEOUT_SECONDS
from ...connection import Connection
from ...errors import BrokerError, BrokerUnavailableError, MessageTooLargeError
from ...messages import Offsets
from ..tokens import TokenCache, get_token_cache
from .patches import apply_patches

apply_patches()

_CLIENT_CLASSES = (KafkaAdminClient, KafkaConsumer, KafkaProducer)

_RETRIABLE_ERRORS = (
    errors.RetriableError,
    errors.CommitFailedError,
    errors.IllegalGenerationError,
    errors.InvalidProducerEpochError,
    errors.InvalidProducerIdMappingError,
    errors.InvalidTxnStateError,
    errors.LogTruncationError,
    errors.OutOfOrderSequenceNumberError,
    errors.ProducerFencedError,
    errors.RebalanceInProgressError,
    errors.TransactionAbortableError,
    errors.TransactionAbortedError,
    errors.UnknownBrokerIdError,
    errors.UnknownMemberIdError,
    errors.UnknownProducerIdError,
)
# In a failed transaction the client raises these, with the true cause only in the text.
_GENERIC_ERRORS = (errors.KafkaError, errors.IllegalStateError)
_SIZE_ERRORS = re.compile("MessageSizeTooLarge|RecordListTooLarge")
_ACCESS_ERRORS = re.compile("(Authorization|Authentication)Failed")
_HANDSHAKE_ERRORS = re.compile(
    "SaslAuthenticationFailed|UnsupportedSasl|IllegalSasl|(?i:certificate)"
)


class _ConnectionFailures(logging.Handler):
    """Captures connection errors. The client only logs them, in a log that contains passwords."""

    last_error = ""

    def emit(self, record: logging.LogRecord) -> None:
        if str(record.msg).startswith("Bootstrap connection to") and isinstance(record.args, tuple):
            self.last_error = (
                self.last_error
                if _HANDSHAKE_ERRORS.search(self.last_error)
                else str(record.args[1])
            )


_failures = _ConnectionFailures()
_log = logging.getLogger("kafka")
_log.addHandler(_failures)
_log.setLevel(logging.WARNING)
_log.propagate = False


@contextmanager
def translate_errors(action: str) -> Iterator[None]:
    try:
        yield
    except errors.KafkaError as error:
        message = f"cannot {action}: {error}"
        if _SIZE_ERRORS.search(message):
            raise MessageTooLargeError(message) from error
        if isinstance(error, _RETRIABLE_ERRORS) or (
            type(error) in _GENERIC_ERRORS and not _ACCESS_ERRORS.search(message)
        ):
            raise BrokerUnavailableError(message) from error
        raise BrokerError(message) from error


def connect(client_class: Any, connection: Connection, **settings: Any) -> Any:
    network_clients = []

    def create_network_client(**settings: Any) -> Any:
        network_clients.append(
            network_client := client_class.DEFAULT_CONFIG["kafka_client"](**settings)
        )
        # The client accepts these settings but does not pass them to its cluster metadata.
        for name in ("allow_auto_create_topics", "retry_backoff_ms"):
            network_client.cluster.config[name] = settings.get(name, False)
        return network_client

    settings = (
        _build_common_settings(connection) | settings | _parse_options(client_class, connection)
    )
    _failures.last_error = ""
    with translate_errors(f"connect to {connection.brokers}"):
        try:
            return client_class(kafka_client=create_network_client, **settings)
        except (errors.KafkaError, ValueError, TypeError) as error:
            # A constructor that fails leaves its thread and sockets behind.
            for network_client in network_clients:
                network_client.close()
            if not isinstance(error, errors.KafkaError):
                raise BrokerError(f"kafka-python rejected its settings: {error}") from error
            if isinstance(error, errors.KafkaTimeoutError) and _failures.last_error:
                error_class = (
                    BrokerError
                    if _HANDSHAKE_ERRORS.search(_failures.last_error)
                    else BrokerUnavailableError
                )
                raise error_class(
                    f"cannot connect to {connection.brokers}: {_failures.last_error}"
                ) from None
            raise


class _TokenProvider(AbstractTokenProvider):
    def __init__(self, token_cache: TokenCache, connection: Connection) -> None:
        self._token_cache, self._connection = token_cache, connection
        token_cache.get_token()  # The client would hide the cause of a failure.

    def token(self) -> Any:
        try:
            return self._token_cache.get_token().value
        except BrokerError as error:
            # Report an outage. Creating the next client raises the actual cause.
            raise errors.KafkaConnectionError(str(error)) from None

    def extensions(self) -> dict[str, str]:
        return self._connection.sasl_extensions


def _build_common_settings(connection: Connection) -> dict[str, Any]:
    token_cache = get_token_cache(connection)
    return {
        "bootstrap_servers": connection.addresses,
        "client_id": "newsdesk",
        "bootstrap_timeout_ms": CONNECT_TIMEOUT_SECONDS * 1000,
        "request_timeout_ms": REQUEST_TIMEOUT_SECONDS * 1000,
        "retry_backoff_ms": 20,
        "reconnect_backoff_max_ms": 1000,
        "security_protocol": connection.protocol,
        "ssl_context": _build_ssl_context(connection)
        if connection.protocol.endswith("SSL")
        else None,
        "sasl_mechanism": connection.sasl_mechanism,
        "sasl_oauth_token_provider": token_cache and _TokenProvider(token_cache, connection),
        "sasl_plain_username": connection.sasl_user,
        "sasl_plain_password": connection.sasl_password,
    }


def _build_ssl_context(connection: Connection) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=connection.tls_ca)
        if connection.tls_cert:
            # With a password of None, OpenSSL would prompt on the terminal.
            password = connection.tls_key_password or ""
            context.load_cert_chain(connection.tls_cert, connection.tls_key, password)
    except ssl.SSLError as error:
        raise BrokerError(
            f"cannot load the TLS files; are they PEM, and is the key's password correct? {error}"
        ) from None
    # This default flag rejects a CA certificate from a plain `openssl req -x509`, which the brokers
    # and confluent accept.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.check_hostname = connection.options.get("ssl.check.hostname", "").lower() != "false"
    return context


def _parse_options(client_class: Any, connection: Connection) -> dict[str, Any]:
    """Return the `--client-option` settings that `client_class` supports, with parsed values."""
    settings: dict[str, Any] = {}
    for dotted_name, text in connection.options.items():
        name = dotted_name.replace(".", "_")
        if not any(name in candidate.DEFAULT_CONFIG for candidate in _CLIENT_CLASSES):
            raise BrokerError(f"kafka-python has no setting {dotted_name}")
        if name not in client_class.DEFAULT_CONFIG:
            continue
        settings[name] = text
        if name == "api_version":
            settings[name] = tuple(map(int, re.findall(r"\d+", text)))
        elif isinstance(client_class.DEFAULT_CONFIG[name], int | float) or name.endswith("_bytes"):
            try:
                settings[name] = json.loads(text.lower())
            except ValueError:
                raise BrokerError(
                    f"the setting {dotted_name} must be a number, true or false"
                ) from None
    return settings


def to_client_offsets(
    offsets: Offsets, metadata: str = ""
) -> dict[TopicPartition, OffsetAndMetadata]:
    return {
        TopicPartition(*partition): OffsetAndMetadata(offset, metadata, -1)
        for partition, offset in offsets.items()
    }


def from_client_offsets(entries: Mapping[TopicPartition, Any]) -> Offsets:
    return {
        (partition.topic, partition.partition): entry.offset
        for partition, entry in entries.items()
        if entry and entry.offset >= 0
    }
