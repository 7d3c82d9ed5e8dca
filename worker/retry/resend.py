"""Resend each waiting dead letter once, unless a later revision supersedes it."""

from collections import Counter
from collections.abc import Iterator
from compression import zstd
from contextlib import closing
from typing import Literal

from ...articles.messages import Parser
from ...articles.stories import RETRY_HEADER
from ...broker.cluster import Cluster
from ...broker.errors import BrokerUnavailableError, MessageTooLargeError
from ...broker.messages import UNREAD_HEADER, Message, Output, compute_message_size
from ...broker.pacing import TARGET_PUBLISH_SECONDS, BatchLimit
from ...broker.publisher import Publisher
from ...broker.reader import fetch_messages
from ...broker.timing import Stopwatch
from ..dead_letters import DeadLetter
from .states import (
    DROPPED,
    OVERTAKEN,
    RETRIED,
    WAITING,
    get_state_topic,
    get_transactional_id,
    read_dead_letters,
    read_dead_letters_with_states,
    read_retry_states,
)
from .supersession import SupersessionScanner

UnverifiedPolicy = Literal["keep", "send", "drop"]
_Entry = tuple[DeadLetter, Message | None]
"""A dead letter and its original message, if that is available."""

_INITIAL_BATCH_BYTES = 256 << 10
_MAX_BATCH_BYTES = 4 << 20
# A Kafka client's zstd output can be slightly larger than that of a single `zstd.compress` call.
_COMPRESSION_MARGIN = 1.02


class DeadLetterRetry:
    """Publishes each message and its state in one transaction. A second retry fences the first.

    A message with several dead letters (from two groups, or after a crash) is therefore resent only
    once. If it fails again, it becomes a new dead letter and waits for the next retry.
    """

    def __init__(
        self, cluster: Cluster, topic: str, parser: Parser, unverified: UnverifiedPolicy
    ) -> None:
        self._cluster, self._topic, self._parser = cluster, topic, parser
        self._unverified_policy = unverified
        self._state_topic = get_state_topic(topic)
        self._end_offsets = cluster.get_end_offsets(topic)
        self._batch_limit = BatchLimit(
            _INITIAL_BATCH_BYTES, _MAX_BATCH_BYTES, TARGET_PUBLISH_SECONDS
        )
        self._scanners: dict[str, SupersessionScanner] = {}
        self._waiting: set[bytes] = set()
        self._oversized: set[bytes] = set()
        self.unsent_reasons: dict[bytes, str] = {}
        """By identity, why a dead letter that is not superseded was not sent."""

    def run(self) -> Counter[str]:
        """Retry the waiting dead letters, and return their counts by resulting state."""
        needs_compression = self._find_waiting()
        if not self._waiting:
            return Counter()
        self._cluster.create_topic(self._state_topic, 1, {"cleanup.policy": "compact"})
        topics = [*self._scanners, self._state_topic]
        publisher = Publisher(
            self._cluster, topics, get_transactional_id(self._topic), needs_compression
        )
        with closing(publisher):
            self._cluster.retry_while_unavailable(lambda: self._send_batches(publisher))
            # A commit returns before it is visible to readers. Reopening the producer waits for it.
            publisher.close()
            publisher.open()
        states = read_retry_states(self._cluster, self._topic)
        return Counter(states.get(identity, WAITING) for identity in self._waiting)

    def _find_waiting(self) -> bool:
        """Fill `_waiting` and `_scanners`. Return whether any original needs compression to fit."""
        size_limits: dict[str, int] = {}
        needs_compression = False
        entries = read_dead_letters_with_states(self._cluster, self._topic, self._end_offsets)
        for dead_letter, state in entries:
            if state != WAITING or dead_letter.identity in self._waiting:
                continue
            self._waiting.add(dead_letter.identity)
            topic = dead_letter.origin.topic
            if topic not in self._scanners and self._cluster.has_topic(topic):
                self._scanners[topic] = SupersessionScanner(self._cluster, topic, self._parser)
                size_limits |= Publisher(self._cluster, [topic]).size_limits
            if original := self._load_original(dead_letter):
                self._scanners[topic].add_dead_letter(dead_letter, original)
                output = _build_retry_output(dead_letter, original)
                needs_compression |= compute_message_size(*output[1:]) > size_limits[topic]
        return needs_compression

    def _send_batches(self, publisher: Publisher) -> None:
        """Send all unsent batches. After a failure, only the state topic shows what was sent."""
        publisher.open()
        for batch, byte_count in self._read_batches():
            for scanner in self._scanners.values():
                scanner.scan_new_messages()
            outputs = [
                output for entry in batch for output in self._build_outputs(*entry, publisher)
            ]
            stopwatch = Stopwatch()
            try:
                if outputs:
                    publisher.transact(outputs)
            except (BrokerUnavailableError, MessageTooLargeError) as error:
                if isinstance(error, MessageTooLargeError) and len(batch) == 1:
                    self._oversized.add(batch[0][0].identity)
                self._batch_limit.record_failure(byte_count)
                raise BrokerUnavailableError(str(error)) from error
            self._batch_limit.adapt(byte_count, stopwatch.elapsed_seconds)

    def _read_batches(self) -> Iterator[tuple[list[_Entry], int]]:
        """Yield each batch of dead letters that are still waiting, with its size in bytes."""
        remaining = self._waiting - read_retry_states(self._cluster, self._topic).keys()
        batch, byte_count = [], 0
        for dead_letter in read_dead_letters(self._cluster, self._topic, self._end_offsets):
            if dead_letter.identity not in remaining:
                continue
            remaining.remove(dead_letter.identity)
            batch.append((dead_letter, original := self._load_original(dead_letter)))
            message = original or dead_letter.message
            byte_count += compute_message_size(message.key, message.value, message.headers)
            if byte_count >= self._batch_limit.value:
                yield batch, byte_count
                batch, byte_count = [], 0
        if batch:
            yield batch, byte_count

    def _build_outputs(
        self, dead_letter: DeadLetter, original: Message | None, publisher: Publisher
    ) -> list[Output]:
        identity = dead_letter.identity

        def build_state_outputs(state: str) -> list[Output]:
            return [(self._state_topic, identity, state.encode(), ())]

        def record_unsent(reason: str) -> list[Output]:
            self.unsent_reasons[identity] = f"{dead_letter.message.position_text} {reason}"
            return []

        topic = dead_letter.origin.topic
        if not (scanner := self._scanners.get(topic)):
            if self._unverified_policy == "drop":
                return build_state_outputs(DROPPED)
            return record_unsent(f"came from topic {topic}, which no longer exists")
        if original is None:
            record_unsent("points to a message that is deleted or unreadable")
            return build_state_outputs(DROPPED)
        if identity in scanner.superseded:
            return build_state_outputs(OVERTAKEN)
        reason = scanner.unverified_reasons.get(identity)
        if reason and self._unverified_policy != "send":
            if self._unverified_policy == "drop":
                return build_state_outputs(DROPPED)
            return record_unsent(f"may be out of date: {reason}; choose with --unverified")
        output, size_limit = (
            _build_retry_output(dead_letter, original),
            publisher.size_limits[topic],
        )
        if identity in self._oversized or not _is_within_limit(output, size_limit):
            return record_unsent(f"exceeds the size limit of topic {topic}, even when compressed")
        return [output, *build_state_outputs(RETRIED)]

    def _load_original(self, dead_letter: DeadLetter) -> Message | None:
        scanner = self._scanners.get(dead_letter.origin.topic)
        if not scanner or (dead_letter.is_pointer and scanner.is_from_recreated_topic(dead_letter)):
            return None
        if not dead_letter.is_pointer:
            return dead_letter.original
        topic, partition, offset = dead_letter.origin
        message = next(fetch_messages(self._cluster, topic, partition, [offset]), None)
        return message if message and UNREAD_HEADER not in dict(message.headers) else None


def _build_retry_output(dead_letter: DeadLetter, original: Message) -> Output:
    headers = list(original.headers)
    if RETRY_HEADER not in dict(headers):
        headers.append((RETRY_HEADER, str(dead_letter.origin).encode()))
    return original.topic, original.key, original.value, headers


def _is_within_limit(output: Output, limit: int) -> bool:
    _, key, value, headers = output
    if compute_message_size(key, value, headers) <= limit:
        return True
    compressed_size = len(zstd.compress(value or b"")) * _COMPRESSION_MARGIN
    return compute_message_size(key, None, headers) + compressed_size <= limit
