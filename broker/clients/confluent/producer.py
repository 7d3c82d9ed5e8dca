"""The producer on confluent-kafka."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException

from ... import client
from ...connection import Connection
from ...errors import BrokerUnavailableError
from ...messages import (
    MAX_DECOMPRESSED_BYTES,
    Output,
)
from ..timeout import call_with_timeout
from .setup import ClientHandle, to_client_offsets

_SECONDARY_ERRORS = {KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT, KafkaError._STATE}


class Producer(client.Producer):
    def __init__(
        self,
        connection: Connection,
        size_limits: Mapping[str, int],
        transactional_id: str | None,
        compress: bool = False,
    ) -> None:
        self._failures = failures = []
        self._transactional = bool(transactional_id)
        self._write_action = f"write to {' and '.join(size_limits)}"
        settings = {
            "acks": "all",
            "enable.idempotence": True,
            "message.timeout.ms": client.DELIVERY_TIMEOUT_SECONDS * 1000,
            "partitioner": "murmur2_random",
            # Keeps a batch together until `flush`, and sends what a short `flush` has left.
            "linger.ms": 25,
            "batch.size": min([*size_limits.values(), client.MAX_REQUEST_BYTES]),
            "message.max.bytes": min(max([*size_limits.values(), client.MAX_REQUEST_BYTES]), 10**9),
            "retry.backoff.ms": 20,
            # Bootstrapping again can make the client lose its coordinator permanently.
            "metadata.recovery.strategy": "none",
            "delivery.report.only.error": True,
            "on_delivery": lambda error, message: failures.append((error, message.topic())),
        }
        if compress:
            settings |= {"compression.type": "zstd", "message.max.bytes": MAX_DECOMPRESSED_BYTES}
        if transactional_id:
            settings["transactional.id"] = transactional_id
            settings["transaction.timeout.ms"] = client.TRANSACTION_TIMEOUT_SECONDS * 1000
            del settings["message.timeout.ms"]  # It defaults to the transaction timeout.
        self._handle = ClientHandle(confluent_kafka.Producer, connection, settings)
        self._producer = self._handle.client
        with self._handle.translate_errors(self._write_action):
            for topic in size_limits:
                self._producer.list_topics(topic, client.CONNECT_TIMEOUT_SECONDS)
            if transactional_id:
                timeout, producer = client.REQUEST_TIMEOUT_SECONDS, self._producer
                call_with_timeout(
                    timeout, "start transactions", lambda: producer.init_transactions(timeout)
                )

    def send(self, outputs: Iterable[Output]) -> None:
        produce = self._producer.produce
        with self._translate_write_errors(self._write_action):
            for topic, key, value, headers in outputs:
                # Default partition, callbacks and timestamp. A keyword argument doubles the cost.
                produce(topic, value, key, -1, None, None, 0, [*headers] or None)

    def flush(self, timeout: float) -> bool:
        with self._translate_write_errors(self._write_action):
            pending_count = self._producer.flush(timeout)
        if self._failures:
            cause = min(self._failures, key=lambda failure: failure[0].code() in _SECONDARY_ERRORS)
            error, self.failed_topic = cause
            with self._translate_write_errors(f"write to {self.failed_topic}"):
                raise KafkaException(error)
        self._handle.raise_connection_error()
        return not pending_count

    def begin_transaction(self) -> None:
        with self._handle.translate_errors("begin a transaction"):
            self._producer.begin_transaction()

    def commit_transaction(self, transaction_offsets: client.TransactionOffsets | None) -> None:
        producer, timeout = self._producer, client.REQUEST_TIMEOUT_SECONDS

        def commit() -> None:
            if transaction_offsets:
                offsets = to_client_offsets(
                    transaction_offsets.offsets, transaction_offsets.metadata
                )
                producer.send_offsets_to_transaction(
                    offsets, transaction_offsets.group_metadata, timeout
                )
            producer.commit_transaction(timeout)

        with self._handle.translate_errors("commit a transaction"):
            call_with_timeout(timeout, "commit a transaction", commit)

    def close(self) -> None:
        def discard_pending() -> None:
            self._producer.purge()
            self._producer.flush(0)
            del self._producer, self._handle

        with suppress(KafkaException, SystemError, BrokerUnavailableError):
            call_with_timeout(client.CONNECT_TIMEOUT_SECONDS, "close", discard_pending)

    @contextmanager
    def _translate_write_errors(self, action: str) -> Iterator[None]:
        with self._handle.translate_errors(action):
            try:
                yield
            except KafkaException as error:
                if self._transactional and error.args[0].code() in _SECONDARY_ERRORS:
                    # Raises the transaction's original error.
                    self._producer.begin_transaction()
                raise
