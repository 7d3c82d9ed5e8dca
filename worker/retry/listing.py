"""List dead letters for display, without any text that may be unpublished."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from ...articles.errors import ArticleError
from ...articles.formats.publication import is_publication_key
from ...articles.messages import Parser
from ...articles.registry.decoder import get_decoder
from ...articles.settings import ParserSettings
from ...articles.stories import get_hidden_reason
from ...broker.cluster import Cluster
from ...broker.messages import Message
from .states import OVERTAKEN, RETRIED, read_dead_letters_with_states

_UNKNOWN_STATUS = "status unknown"
_WORD = re.compile(r"\w+")
_PREVIEW_CHARACTERS = 80


def list_dead_letters(
    cluster: Cluster,
    topic: str,
    parser_settings: ParserSettings,
    public_statuses: Collection[str] = (),
    show_hidden: bool = False,
) -> Iterator[dict[str, Any]]:
    """Yield one entry per dead letter. `hidden` is the reason why it may not be public, or None.

    A `value` that may be unpublished is None, unless `show_hidden` is set.
    """
    parser, registry = Parser(parser_settings), get_decoder(parser_settings)
    end_offsets = cluster.get_end_offsets(topic)
    for dead_letter, state in read_dead_letters_with_states(cluster, topic, end_offsets):
        key, value = dead_letter.message.key, dead_letter.message.value
        if registry:
            key = registry.decode_message_key(dead_letter.original)
            with suppress(ArticleError):
                value = registry.decode_value(dead_letter.original)
        # An overtaken dead letter is hidden, because the superseding revision may be a kill.
        hidden_reason = (
            state
            if state == OVERTAKEN
            else _find_hidden_reason(dead_letter.original, parser, public_statuses)
        )
        text = _decode_escaped(value)
        yield dead_letter.origin._asdict() | {
            "error": dead_letter.cause,
            "key": _decode_escaped(key),
            "value": text if show_hidden or _may_show(text or "", hidden_reason) else None,
            "pointer": dead_letter.is_pointer,
            "state": state,
            "retried": state == RETRIED,
            "hidden": hidden_reason,
        }


def format_preview(entry: dict[str, Any]) -> str:
    """Return the hidden reason in brackets, if any, and the start of the value, if any."""
    if entry["pointer"]:
        return "(kept as a pointer)"
    mark = entry["hidden"] and f"[{entry['hidden']}]"
    return " ".join(filter(None, [mark, (entry["value"] or "")[:_PREVIEW_CHARACTERS]]))


def _may_show(text: str, hidden_reason: str | None) -> bool:
    """A value of unknown status is shown unless it might state a status."""
    return not hidden_reason or (hidden_reason == _UNKNOWN_STATUS and not _might_state_status(text))


def _might_state_status(text: str) -> bool:
    """A NUL indicates a binary or UTF-16 value, in which no key can be recognized."""
    return "\0" in text or any(is_publication_key(word[0]) for word in _WORD.finditer(text))


def _find_hidden_reason(
    message: Message, parser: Parser, public_statuses: Collection[str]
) -> str | None:
    try:
        return get_hidden_reason(parser.parse_message(message), public_statuses)
    except ArticleError:
        notices = parser.parse_metadata(message)
        reasons = (get_hidden_reason(notice, public_statuses) for notice in notices)
        return next(filter(None, reasons), _UNKNOWN_STATUS)


def _decode_escaped(raw: bytes | None) -> str | None:
    return None if raw is None else raw.decode(errors="backslashreplace")
