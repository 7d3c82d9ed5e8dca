"""Translate settings, errors and offsets to and from confluent-kafka's types."""

import logging
import math
import re
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from ...connection import Connection
from ...errors import BrokerError, BrokerUnavailableError, MessageTooLargeError
from ...messages import Offsets
from ..tokens import Token, TokenCache, get_token_cache

READER_GROUP = "newsdesk.reader"
"""The client requires a group id even for a consumer that never joins or commits."""

_SIZE_ERRORS = {KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE}
# The client marks few errors as retriable, so the fatal ones are listed instead.
_FATAL_ERRORS = re.compile(
    "AUTHORIZATION_FAILED|AUTHENTICATION_FAILED|UNSUPPORTED|INCONSISTENT_GROUP_PROTOCOL"
    "|POLICY_VIOLATION|TOPIC_EXCEPTION|FENCED_INSTANCE_ID|GROUP_MAX_SIZE_REACHED|_INVALID_ARG"
    "|INVALID_(CONFIG|GROUP_ID|PARTITIONS|RECORD|REPLICATION|SESSION|TIMESTAMP|TRANSACTION)"
)
_DUMMY_TOKEN_LIFETIME_SECONDS = 5
# Authentication errors that are not rejections. "SASL state" occurs on a second login within one
# second of the first.
_INTERRUPTED_LOGIN = re.compile(
    "transport|disconnect|timed out|broker handle|SASL state", re.IGNORECASE
)


class ClientHandle:
    """A client, with the connection errors that its background threads have reported."""

    def __init__(
        self, client_class: Callable[..., Any], connection: Connection, settings: dict[str, Any]
    ) -> None:
        self._errors = errors = _ConnectionErrors(connection.brokers)
        settings = (
            _build_common_settings(connection)
            | {"error_cb": errors.record_error}
            | settings
            | connection.options
        )
        if fetch_bytes := settings.get("fetch.max.bytes"):
            # Only a producer needs this, but a consumer rejects a value above its fetch size.
            settings["message.max.bytes"] = fetch_bytes
        if token_cache := get_token_cache(connection):
            token_cache.get_token()  # The client would hide the cause of a failure.
            settings["oauth_cb"] = lambda _: (
                *errors.get_token(token_cache),
                "",
                connection.sasl_extensions,
            )
        try:
            self.client = client_class(settings)
        except KafkaException as error:
            cause = error.args[0].str()
            if cause.startswith("No such configuration property"):
                cause += "; if it is kafka-python's, add --client kafka-python"
            raise BrokerError(f"confluent rejected its settings: {cause}") from None

    def raise_connection_error(self) -> None:
        """Raise if there is no valid token, or if credentials or a certificate were rejected."""
        if self._errors.token_error:
            raise BrokerUnavailableError(self._errors.token_error)
        if self._errors.auth_error:
            raise BrokerError(self._errors.auth_error)

    @contextmanager
    def translate_errors(self, action: str) -> Iterator[None]:
        try:
            try:
                yield
            except SystemError as error:
                # After a fatal error, the client runs callbacks with that error still pending.
                raise error.__cause__ or error from None
        except KafkaException as exception:
            # The frames would keep the client and its threads alive until a garbage collection.
            traceback.clear_frames(exception.__traceback__)
            error = exception.args[0]
            message = f"cannot {action}: {error.str()}"
            if error.code() in _SIZE_ERRORS:
                raise MessageTooLargeError(message) from exception
            is_fatal = (
                _FATAL_ERRORS.search(error.name()) or "authorization failed" in message.lower()
            )
            if is_fatal and not self._errors.token_error:
                raise BrokerError(message) from exception
            self.raise_connection_error()
            if error.code() == KafkaError._TRANSPORT:
                message = self._errors.transport_error or message
            raise BrokerUnavailableError(message) from exception


class _ConnectionErrors:
    def __init__(self, brokers: str) -> None:
        self._brokers = brokers
        self.auth_error = self.transport_error = self.token_error = ""
        self._earliest_expiry_time = math.inf

    def get_token(self, token_cache: TokenCache) -> Token:
        """Return a token, or a dummy one on failure: this callback must not raise.

        After a failure the client is replaced, and creating the next one raises the cause.
        """
        try:
            token = token_cache.get_token()
        except BrokerError as error:
            self.token_error = str(error)
            return Token("none", time.time() + _DUMMY_TOKEN_LIFETIME_SECONDS)
        self._earliest_expiry_time = min(self._earliest_expiry_time, token.expiry_time)
        return token

    def record_error(self, error: KafkaError) -> None:
        text = error.str()
        message = f"cannot connect to {self._brokers}: {text}"
        is_login_error = error.code() == KafkaError._AUTHENTICATION
        is_denied = is_login_error and not _INTERRUPTED_LOGIN.search(text)
        if is_denied and time.time() >= self._earliest_expiry_time:
            # The token may have expired. Only a new client can confirm it.
            self.token_error = message
        elif is_denied or "certificate" in text.lower():
            self.auth_error = message
        elif error.code() != KafkaError._ALL_BROKERS_DOWN:
            self.transport_error = message


def _build_common_settings(connection: Connection) -> dict[str, Any]:
    settings = {
        "bootstrap.servers": ",".join(connection.addresses),
        "client.id": "newsdesk",
        "allow.auto.create.topics": False,
        "socket.nagle.disable": True,
        "reconnect.backoff.max.ms": 1000,
        "enable.metrics.push": False,
        "log_level": 0,
        "logger": logging.getLogger(__name__),
        "security.protocol": connection.protocol,
        "ssl.ca.location": connection.tls_ca and str(connection.tls_ca),
    }
    if connection.tls_cert:
        settings["ssl.certificate.location"] = str(connection.tls_cert)
        settings["ssl.key.location"] = str(connection.tls_key or connection.tls_cert)
        settings["ssl.key.password"] = connection.tls_key_password
    if connection.sasl:
        settings["sasl.mechanism"] = connection.sasl_mechanism
    if connection.sasl and not get_token_cache(connection):
        settings["sasl.username"] = connection.sasl_user
        settings["sasl.password"] = connection.sasl_password
    return {name: value for name, value in settings.items() if value is not None}


def to_client_offsets(offsets: Offsets, metadata: str = "") -> list[TopicPartition]:
    return [TopicPartition(*partition, offset, metadata) for partition, offset in offsets.items()]


def from_client_offsets(partitions: Iterable[TopicPartition]) -> Offsets:
    return {(p.topic, p.partition): p.offset for p in filter_valid_offsets(partitions)}


def filter_valid_offsets(partitions: Iterable[TopicPartition]) -> Iterator[TopicPartition]:
    for partition in partitions:
        if partition.error:
            raise KafkaException(partition.error)
        if partition.offset >= 0:
            yield partition
