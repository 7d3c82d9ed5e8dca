"""Dead letters: rejected messages, with their cause and origin in additional headers."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from ..articles.errors import ArticleError, SizeLimitError
from ..articles.stories import MessagePosition
from ..broker.messages import UNREAD_HEADER, Headers, Message, Output, compute_message_size

log = logging.getLogger(__name__)

# Header order: the original headers or `_POINTER_HEADER`, `_TOPIC_ID_HEADER` if known, then these.
_METADATA_HEADERS = ("newsdesk.error", "newsdesk.topic", "newsdesk.partition", "newsdesk.offset")
_TOPIC_ID_HEADER = "newsdesk.topic_id"
_POINTER_HEADER = ("newsdesk.pointer", b"true")
_MAX_CAUSE_BYTES = 500
_MAX_LOGGED_PER_BATCH = 10


def get_rejection_error(message: Message, error: Exception) -> Exception:
    """Return `error`, or a size limit error if `message` stands in for an unread record batch."""
    cause = _get_unread_cause(message)
    return SizeLimitError(cause.decode(errors="replace")) if cause else error


def build_dead_letters(
    rejects: Sequence[tuple[Message, Exception]], topic: str, size_limit: int, input_topic_id: str
) -> list[Output]:
    """Build the dead letters of one batch, and log the first `_MAX_LOGGED_PER_BATCH`."""
    causes = [(message, _format_cause(error)) for message, error in rejects]
    for message, cause in causes[:_MAX_LOGGED_PER_BATCH]:
        log_fields = MessagePosition.from_message(message)._asdict()
        log.warning("dead letter from %s: %s", message.position_text, cause, extra=log_fields)
    if len(causes) > _MAX_LOGGED_PER_BATCH:
        log.warning("%d more dead letters in this batch", len(causes) - _MAX_LOGGED_PER_BATCH)
    return [build_dead_letter(*reject, topic, size_limit, input_topic_id) for reject in causes]


def build_dead_letter(
    message: Message, cause: str, topic: str, size_limit: int, input_topic_id: str = ""
) -> Output:
    """Build one dead letter. Above `size_limit`, it is a pointer to the original message.

    A pointer has the metadata headers, an empty value, and the key if it fits.
    """
    encoded_cause = cause.encode(errors="backslashreplace")
    truncated_cause = encoded_cause[:_MAX_CAUSE_BYTES].decode(errors="ignore")
    values = (truncated_cause, message.topic, message.partition, message.offset)
    metadata = [(_TOPIC_ID_HEADER, input_topic_id.encode())] if input_topic_id else []
    metadata += [
        (name, str(value).encode()) for name, value in zip(_METADATA_HEADERS, values, strict=True)
    ]
    full_record = (message.key, message.value, [*message.headers, *metadata])
    if compute_message_size(*full_record) <= size_limit and not _get_unread_cause(message):
        return topic, *full_record
    pointer_headers = [_POINTER_HEADER, *metadata]
    has_key_space = compute_message_size(message.key, b"", pointer_headers) <= size_limit
    return topic, message.key if has_key_space else None, b"", pointer_headers


@dataclass(frozen=True)
class DeadLetter:
    """A dead letter, as read from its topic."""

    message: Message
    cause: str
    origin: MessagePosition
    topic_id: str
    """The id of the origin topic, or empty if unknown."""
    headers: Headers
    """The headers of the original message."""

    @classmethod
    def from_message(cls, message: Message) -> Self | None:
        """Return None if `message` does not have valid dead letter headers."""
        headers = list(message.headers[: -len(_METADATA_HEADERS)])
        metadata = message.headers[-len(_METADATA_HEADERS) :]
        if tuple(name for name, _ in metadata) != _METADATA_HEADERS:
            return None
        cause, *position_parts = (_decode_header(value) for _, value in metadata)
        if not (origin := MessagePosition.parse(":".join(position_parts))):
            return None
        has_topic_id = headers and headers[-1][0] == _TOPIC_ID_HEADER
        topic_id = _decode_header(headers.pop()[1]) if has_topic_id else ""
        return cls(message, cause, origin, topic_id, headers)

    @property
    def is_pointer(self) -> bool:
        return list(self.headers) == [_POINTER_HEADER] and not self.message.value

    @property
    def identity(self) -> bytes:
        """A key that all dead letters of one original message share.

        Offsets repeat in a recreated topic, so it includes the topic id or a content hash.
        """
        message = self.message
        content = repr((message.key, message.value)).encode() if not self.topic_id else b""
        return f"{self.origin}:{self.topic_id or hashlib.sha256(content).hexdigest()}".encode()

    @property
    def original(self) -> Message:
        """The original message, without its timestamp. For a pointer, the value is empty."""
        return Message(*self.origin, -1, self.message.key, self.message.value, self.headers)


def _get_unread_cause(message: Message) -> bytes | None:
    return None if message.value else dict(message.headers).get(UNREAD_HEADER)


def _format_cause(error: Exception) -> str:
    return str(error) if isinstance(error, ArticleError) else f"{type(error).__name__}: {error}"


def _decode_header(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")
