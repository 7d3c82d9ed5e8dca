"""Read the final topic back into a database that knows less: a new, restored or expired one."""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from ...articles.errors import ArticleError
from ...articles.output.codecs import read_label
from ...articles.records import LabelRecord, Source, get_labels
from ...articles.stories import (
    REPLAY_HEADER,
    DecisionState,
    MessagePosition,
    StoryState,
    read_state,
)
from ...broker.messages import Message
from ..corrections import Correction
from ..policy import holds
from ..settings import MonitorSettings
from ..store import decisions, outbox, retention, revisions
from ..store.database import Database
from ..store.decisions import RESTORED_PARTITION
from ..store.label_writer import LabelWriter, get_identity
from ..store.revisions import LabelRow
from ..store.sql import Sql, get_time_ms
from ..store.staging import compact_messages
from .messages import FinalMessage, build_key_removal, build_messages

log = logging.getLogger(__name__)

_BATCH_SIZE = 5_000
# Earlier releases published a record with this reason for a correction of an unknown story.
_PLACEHOLDER_REASON = b"the monitor holds no label of this story"


class PublishedStory(NamedTuple):
    row: LabelRow
    record: LabelRecord | None
    state: StoryState | None


def restore_stories(
    database: Database, settings: MonitorSettings, messages: Iterable[Message]
) -> list[FinalMessage]:
    """Merge `messages` into the database, and enqueue each story whose message is out of date.

    Return the messages that remove placeholder records of earlier releases from the topic.
    """
    with database.read_transaction() as sql:
        unpublished_stories = set(outbox.list_entries(sql).values())
    placeholder_keys: set[bytes] = set()
    for batch in compact_messages(_skip_placeholders(messages, placeholder_keys), _BATCH_SIZE):
        with database.write_transaction() as sql:
            first_seq = revisions.get_last_seq(sql) + 1
            stories = list(_parse_messages(sql, settings, batch))
            database.has_erased_text |= _merge_rows(sql, stories, unpublished_stories)
            for story in stories:
                if story.row.story not in unpublished_stories:
                    _restore_decisions(sql, story)
            holds.review_stories(sql, decisions.list_stories_labelled_since(sql, first_seq))
            _enqueue_outdated(sql, stories)
            retention.drop_expired(sql, settings.keep_days, first_seq)
    with database.write_transaction() as sql:
        rows = {
            key: revisions.get_current(sql, revisions.decode_key(key)) for key in placeholder_keys
        }
        outbox.enqueue_stories(sql, [row.story for row in rows.values() if row])
    return [build_key_removal(key) for key, row in rows.items() if not row or row.key]


def repair_stories(
    database: Database, settings: MonitorSettings, messages: Iterable[Message]
) -> None:
    """Enqueue each story whose last message in `messages` differs from the database's."""
    for batch in compact_messages(messages, _BATCH_SIZE):
        with database.write_transaction() as sql:
            _enqueue_outdated(sql, list(_parse_messages(sql, settings, batch)))


def look_up_stories(
    database: Database, settings: MonitorSettings, messages: Iterable[Message]
) -> None:
    """Restore the stories in the table `lookups` from `messages`, which is the whole topic."""
    with database.read_transaction() as sql:
        requested = outbox.list_lookups(sql)
        rows = {story: revisions.get_current(sql, story) for story in requested}
    missing = {story: row for story, row in rows.items() if not row or row.role == "expired"}
    keys = {row.message_key if row else story.encode() for story, row in missing.items()}
    matches = (
        message
        for message in (messages if missing else ())
        if message.key in keys or ((state := read_state(message)) and state.story in missing)
    )
    for batch in compact_messages(_skip_placeholders(matches, set()), _BATCH_SIZE):
        with database.write_transaction() as sql:
            stories = [s for s in _parse_messages(sql, settings, batch) if s.row.story in missing]
            database.has_erased_text |= _merge_rows(sql, stories, ())
            outbox.enqueue_stories(sql, [story.row.story for story in stories], urgent=True)
    with database.write_transaction() as sql:
        _revive_expired_rows(sql, missing)
        holds.review_stories(sql, missing)
        outbox.remove_lookups(sql, requested)


def _revive_expired_rows(sql: Sql, stories: Iterable[str]) -> None:
    """The topic has no record of these, so even one without a title replaces nothing."""
    rows = [
        msgspec.structs.replace(row, role="served", origin="final").populate(row.to_label_record())
        for story in stories
        if (row := revisions.get_current(sql, story)) and row.role == "expired"
    ]
    LabelWriter(sql).insert_rows(rows)
    outbox.enqueue_stories(sql, [row.story for row in rows])


def _skip_placeholders(messages: Iterable[Message], keys: set[bytes]) -> Iterator[Message]:
    """Collect in `keys` those whose last message is a placeholder."""
    for message in messages:
        if (
            message.key
            and _PLACEHOLDER_REASON in (message.value or b"")
            and not read_state(message)
        ):
            keys.add(message.key)
        else:
            keys.discard(message.key or b"")
            yield message


def _parse_messages(
    sql: Sql, settings: MonitorSettings, messages: Iterable[Message]
) -> Iterator[PublishedStory]:
    for message in messages:
        key, state = message.key or b"", read_state(message)
        traffic = "replay" if REPLAY_HEADER in dict(message.headers) else "live"
        timestamp_ms = min(message.timestamp, get_time_ms())
        revision = str(MessagePosition(settings.labels[0], message.partition, message.offset))
        row = revisions.build_tombstone(key, settings.labels[0], traffic, timestamp_ms, revision)
        record = None
        if message.value is not None:
            try:
                record = _populate_row(row, message.value, state)
            except ArticleError as error:
                log.warning("%s: %s", message.position_text, error)
                continue
        elif state and not state.revision:
            continue
        elif state:
            row.story = state.story or row.story
        elif stories := revisions.list_stories_with_key(sql, key):
            row.story = stories[0]
        elif (current := revisions.get_current(sql, row.story)) and current.key:
            continue  # It removed a placeholder of a story that has another key.
        row.key, row.origin = None if key == row.story.encode() else key, "final"
        if state:
            row.revision, row.generation, row.live = state.revision, state.generation, state.live
            row.timestamp_ms, row.source_timestamp_ms = (
                state.timestamp_ms,
                state.source_timestamp_ms,
            )
            row.body_revision, row.origin = state.body_revision, state.origin or "final"
        yield PublishedStory(row, record, state)


def _populate_row(row: LabelRow, value: bytes, state: StoryState | None) -> LabelRecord:
    record = read_label(value)
    row.story, row.role = record["id"], "served"
    if source := record.get("source"):
        row.revision = str(MessagePosition.from_source(source))
    row.populate((state and state.predicted) or record)
    return record


def _merge_rows(
    sql: Sql, stories: Sequence[PublishedStory], unpublished_stories: Collection[str]
) -> bool:
    """Insert the rows that add to what the database holds. Return whether text was erased."""
    histories = revisions.load_histories(sql, {story.row.story for story in stories})
    rows = []
    for row, _, state in stories:
        history = histories.get(row.story, [])
        current = revisions.find_current(history)
        if current and not state and not _align_earlier_release_row(row, current, history):
            continue
        if current and current.role != "expired" and get_identity(current) == get_identity(row):
            is_relabelled = row.origin == "retag" or row.timestamp_ms > current.timestamp_ms
            if not is_relabelled or row.story in unpublished_stories or not row.title:
                continue
        rows.append(row)
    writer = LabelWriter(sql)
    writer.insert_rows(rows)
    return writer.has_erased_text


def _align_earlier_release_row(row: LabelRow, current: LabelRow, history: list[LabelRow]) -> bool:
    """Return whether `row`, from a message without a state header, may be as new as `current`.

    If both are of one revision, copy the columns that the header would have supplied.
    """
    is_same_story = not row.has_source and (row.role, row.status) == (current.role, current.status)
    if is_same_story or row.revision == current.revision:
        row.revision, row.generation = current.revision, current.generation
        row.timestamp_ms, row.source_timestamp_ms = (
            current.timestamp_ms,
            current.source_timestamp_ms,
        )
        return current.role == "expired"
    is_known = any(other.revision == row.revision for other in history)
    return not is_known and row.timestamp_ms >= current.timestamp_ms


def _restore_decisions(sql: Sql, story: PublishedStory) -> None:
    """Normally the corrections topic has them too, but it may have expired or been recreated."""
    row, record, state = story
    for facet, fields in revisions.split_facets(record).items() if record else ():
        if fields.get("decided_by") != "editor":
            continue
        timestamp_ms, revision = msgspec.structs.astuple(
            (state and state.decisions.get(facet)) or DecisionState(0, None)
        )
        latest = decisions.get_latest(sql, row.story, facet)
        if not latest or latest.timestamp_ms < timestamp_ms:
            position = MessagePosition.parse(revision)
            correction = Correction(
                row.story, list(get_labels(fields)), None, fields.get("audit", False),
                position and Source(**position._asdict()), fields.get("editor"),
            )  # fmt: skip
            decisions.insert_correction(sql, correction, facet, timestamp_ms, RESTORED_PARTITION)


def _enqueue_outdated(sql: Sql, stories: Sequence[PublishedStory]) -> None:
    messages, expired_stories = build_messages(sql, {story.row.story for story in stories})
    expected = {message.key: message.record for message in messages}
    outdated_stories = {
        row.story for row, record, _ in stories if expected.get(row.message_key, record) != record
    }
    outbox.enqueue_stories(sql, outdated_stories.union(expired_stories))
