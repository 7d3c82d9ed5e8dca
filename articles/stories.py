"""Rules for which revision of a story is current, and whether a revision may be shown.

A story is identified by its id and arrives as revisions: the first text, rewrites, a kill or an
embargo without text, or a tombstone. All code that shows, scores or forwards stories uses these.
"""

import math
import re
from collections.abc import Collection, Mapping
from datetime import UTC, datetime, timedelta, timezone
from typing import Any, Literal, NamedTuple, Self, cast

import msgspec

from .dates import to_iso_date
from .records import BODY_OMITTED, Article, Deletion, FacetRecord, LabelRecord, Source

PUBLIC_STATUSES = frozenset(
    {"usable", "publish", "published", "public", "live", "released", "corrected"}
)
"""The statuses known to be public in IPTC standards, WordPress and other systems."""
CANCELED_STATUSES = frozenset(
    {"canceled", "cancelled", "killed", "deleted", "trash"}
    | {"retracted", "recalled", "spiked", "withdrawn"}
)
"""The statuses of a story that was taken back, so that its text is no longer needed."""
EMBARGOED = "embargoed"

REPLAY_HEADER = "newsdesk.replay"
"""Marks replay traffic."""
RETRY_HEADER = "newsdesk.retry"
"""On a retried dead letter: the original message's position, as TOPIC:PARTITION:OFFSET."""
SOURCE_HEADER = "newsdesk.source"
"""On a tombstone or a label without text: the input's position, as TOPIC:PARTITION:OFFSET."""
TIMESTAMP_HEADER = "newsdesk.timestamp"
"""The input message's timestamp: wherever `SOURCE_HEADER` is, and on one label per batch."""
STATE_HEADER = "newsdesk.state"
"""On the final topic: a `StoryState` as JSON."""

# The fields that `redact_fields` keeps. Any other field, including a future one, is removed.
_UNREDACTED_FIELDS = frozenset(
    {"id", "language", "date", "version", "status", "embargoed", "source", "model", "update"}
    | {"label", "name", "confidence", "labels", "confidences", "labels_confidence", "ancestors"}
    | {"typicality", "reason", "decided_by", "editor", "audit", "previous_label"}
)

# An embargo without a time zone is active until its end time has passed in every zone.
_WESTERNMOST_ZONE = timezone(timedelta(hours=-12))
# IPTC prefixes a status with its scheme, and Protobuf with its enum: ARTICLE_STATUS_PUBLISHED.
_STATUS_PREFIX = re.compile(
    r"^(?:stat:|pubstatusg2:|https?://cv\.iptc\.org/newscodes/\w+/|\w*status_)"
)
_NUMERIC_VERSION = re.compile(r"\d{1,30}(?:\.\d{1,30})*", re.ASCII)


class DecisionState(msgspec.Struct, array_like=True):
    """Identifies an editor's decision, whose labels a label map may rename later."""

    timestamp_ms: int
    judged_revision: str | None


class StoryState(msgspec.Struct, omit_defaults=True, gc=False):
    """What the monitor holds of a story beyond its final record, as in its `LabelRow`.

    A tombstone with an empty `revision` only removes its key from the topic.
    """

    revision: str = ""
    generation: int | None = None
    timestamp_ms: int = 0
    source_timestamp_ms: int | None = None
    live: bool = True
    story: str | None = None
    """Set if it differs from the key."""
    body_revision: str | None = None
    origin: Literal["final", "retag"] | None = None
    predicted: LabelRecord | None = None
    """The record before any decision or renaming, if there is one."""
    decisions: dict[str, DecisionState] = {}


_state_decoder = msgspec.json.Decoder(StoryState)


def read_state(message: Any) -> StoryState | None:
    """Return None if the header is invalid or missing, as in a message of an earlier release."""
    try:
        return _state_decoder.decode(dict(message.headers).get(STATE_HEADER) or b"")
    except msgspec.DecodeError:
        return None


class MessagePosition(NamedTuple):
    """The Kafka position of a message, which identifies a revision."""

    topic: str
    partition: int
    offset: int

    def __str__(self) -> str:
        return f"{self.topic}:{self.partition}:{self.offset}"

    @classmethod
    def from_message(cls, message: Any) -> Self:
        return cls(message.topic, message.partition, message.offset)

    @classmethod
    def from_source(cls, source: Source) -> Self:
        return cls(source["topic"], source["partition"], source["offset"])

    @classmethod
    def parse(cls, text: str | bytes | None) -> Self | None:
        """Parse `topic:partition:offset`, as stored in a header. Return None if it is invalid."""
        text = text.decode(errors="replace") if isinstance(text, bytes) else text or ""
        match = re.fullmatch(r"(.+):([0-9]{1,19}):([0-9]{1,19})", text)
        return cls(match[1], int(match[2]), int(match[3])) if match else None


class StoryRevision(NamedTuple):
    position: MessagePosition | None
    """None if the offset is not comparable with others, as after the topic was recreated."""
    version: str | int | None = None
    live: bool = True
    """False for a replayed or retried revision: see `is_live_revision`."""
    deleted: bool = False
    """Whether it is a tombstone."""
    timestamp_ms: int | None = None
    """The Kafka timestamp of the input message, or None if it is unknown."""
    hidden: bool = False
    """Whether its status or embargo hides the story."""

    @property
    def is_withdrawal(self) -> bool:
        return self.deleted or self.hidden

    def supersedes(self, current: StoryRevision) -> bool:
        """Return whether this revision, arriving after `current`, replaces it.

        A non-live revision never replaces a live one or a tombstone. Otherwise compare numeric
        versions, then offsets in the same partition, then timestamps, then arrival order. Of two
        revisions with equal timestamps, a withdrawal wins.
        """
        if not self.live and (current.live or current.deleted):
            return False
        if self.live and not current.live:
            return True
        new_version, current_version = _parse_version(self.version), _parse_version(current.version)
        if new_version and current_version and new_version != current_version:
            return new_version > current_version
        if self.position and self.position == current.position:
            # A retry has the position of its original, which may have been read only in part.
            return (self.timestamp_ms or 0) > (current.timestamp_ms or math.inf)
        if self.position and current.position and self.position[:2] == current.position[:2]:
            return self.position.offset > current.position.offset
        if self.timestamp_ms is None or current.timestamp_ms is None:
            return True
        return (self.timestamp_ms, self.is_withdrawal) >= (
            current.timestamp_ms,
            current.is_withdrawal,
        )


def build_revision(
    message: Any, content: Article | LabelRecord | None, public_statuses: Collection[str] = ()
) -> StoryRevision:
    """Return the revision that the Kafka `message` represents.

    For an input topic, `content` is the result of `Parser.parse`. For a label topic it is the
    label record, or None for a tombstone, and the revision is that of the input message.
    """
    headers = dict(message.headers)
    position, timestamp_ms = MessagePosition.from_message(message), message.timestamp
    if isinstance(content, Article):
        version = content.version
    else:
        version = content.get("version") if content else None
        if content and (source := content.get("source")):
            position = MessagePosition.from_source(source)
            timestamp_ms = source.get("timestamp", -1)
        elif source_position := MessagePosition.parse(headers.get(SOURCE_HEADER)):
            digits = headers.get(TIMESTAMP_HEADER) or b""
            position, timestamp_ms = source_position, int(digits[:18]) if digits.isdigit() else -1
    is_deleted = content is None or isinstance(content, Deletion)
    is_hidden = content is None or bool(get_hidden_reason(content, public_statuses))
    return StoryRevision(
        MessagePosition.parse(headers[RETRY_HEADER]) or position
        if RETRY_HEADER in headers
        else position,
        version,
        is_live_revision(REPLAY_HEADER in headers, RETRY_HEADER in headers, is_hidden),
        is_deleted,
        timestamp_ms if timestamp_ms >= 0 else None,
        is_hidden,
    )


def keeps_previous_label(record: FacetRecord | LabelRecord) -> bool:
    """Return whether `record` is of an update that omits its unchanged body, and has no label."""
    return record.get("reason") == BODY_OMITTED


def is_live_revision(replayed: bool, retried: bool, hidden: bool) -> bool:
    """Return whether a revision is live: not replayed, and not retried unless it is `hidden`.

    Ignoring a retried kill or embargo would leave its story visible. It keeps the position of its
    original message, so later revisions still supersede it.
    """
    return not replayed and (hidden or not retried)


def get_hidden_reason(
    record: Article | Mapping[str, Any], public_statuses: Collection[str] = ()
) -> str | None:
    """Return the non-public status of `record`, or `embargoed`, or None if it may be shown.

    `record` is an article or a label record. `public_statuses` extends `PUBLIC_STATUSES`.
    """
    if isinstance(record, Article):
        status, embargo = record.status, record.embargoed
    else:
        status, embargo = record.get("status"), record.get("embargoed")
    if status and not is_public(status, public_statuses):
        return normalize_status(status)
    return EMBARGOED if embargo and is_embargo_active(embargo) else None


def redact_record(record: LabelRecord, public_statuses: Collection[str] = ()) -> LabelRecord:
    """Return `record` if its story may be shown, or else `redact_fields(record)`."""
    return redact_fields(record) if get_hidden_reason(record, public_statuses) else record


def redact_fields(record: LabelRecord) -> LabelRecord:
    """Return a copy of `record` without anything that quotes the story or names its subjects."""
    redacted = {"id": record["id"], "title": ""} | _redact_facet(record)
    if facets := record.get("facets"):
        redacted["facets"] = {name: _redact_facet(facet) for name, facet in facets.items()}
    return cast(LabelRecord, redacted)


def _redact_facet(facet: Mapping[str, Any]) -> dict[str, Any]:
    """A label that is a name from a tag list reveals who the story is about, so it is removed."""
    redacted = {key: value for key, value in facet.items() if key in _UNREDACTED_FIELDS}
    # Only a multi-label facet can have names, and its alternatives may be unassigned ones.
    redacted["alternatives"] = [] if "labels" in facet else facet["alternatives"]
    if "entities" not in facet:
        return redacted
    labels = facet.get("labels", ())
    # A label that a rule or an editor added may be a name without an entity.
    names = {item["label"] for item in (*facet["entities"], *facet.get("rules", ()))}
    if facet.get("decided_by") == "editor":
        names.update(labels)
    redacted["alternatives"] = []
    for key in ("name", "ancestors", "previous_label", "labels_confidence"):
        redacted.pop(key, None)
    for key in redacted.keys() & {"labels", "confidences"}:
        pairs = zip(labels, facet[key], strict=False)
        redacted[key] = [value for label, value in pairs if label not in names]
    if facet["label"] in names:
        redacted["label"] = next(iter(redacted.get("labels", ())), None)
        redacted["confidence"] = next(iter(redacted.get("confidences", ())), 0.0)
    return redacted


def is_public(status: str, public_statuses: Collection[str] = ()) -> bool:
    """Return whether `status` is blank or known to be public. Unknown statuses are not public."""
    name = normalize_status(status)
    return not name or name in PUBLIC_STATUSES or name in map(normalize_status, public_statuses)


def normalize_status(status: str) -> str:
    """Case-fold `status` and remove its prefix: `stat:Canceled` becomes `canceled`."""
    return _STATUS_PREFIX.sub("", status.strip().casefold()) or status.strip()


def is_embargo_active(embargo: str | bool) -> bool:
    """Return whether `embargo` is in effect. One with an unparsable end time never expires."""
    if isinstance(embargo, bool):
        return embargo
    try:
        end = datetime.fromisoformat(to_iso_date(embargo))
    except ValueError:
        return True
    return end.replace(tzinfo=end.tzinfo or _WESTERNMOST_ZONE) > datetime.now(UTC)


def _parse_version(version: str | int | None) -> tuple[int, ...] | None:
    """Parse a version such as 3 or "1.10". Return None for an unordered one, such as a hash."""
    text = str(version).strip()
    return tuple(map(int, text.split("."))) if _NUMERIC_VERSION.fullmatch(text) else None
