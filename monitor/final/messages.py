"""The messages of the final topic. Each has a header from which its story can be restored."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import msgspec

from ...articles.records import LabelRecord
from ...articles.stories import (
    REPLAY_HEADER,
    STATE_HEADER,
    DecisionState,
    StoryState,
    redact_record,
)
from ...broker.messages import LABEL_HEADER, Headers
from ..policy.final_labels import FinalLabelResolver
from ..store import decisions, revisions
from ..store.decisions import Decision
from ..store.revisions import STALE, LabelRow
from ..store.sql import Sql


class FinalMessage(NamedTuple):
    key: bytes
    record: LabelRecord | None
    """None for a tombstone."""
    headers: Headers


def build_key_removal(key: bytes) -> FinalMessage:
    return FinalMessage(key, None, [(STATE_HEADER, msgspec.json.encode(StoryState()))])


def build_messages(sql: Sql, stories: Collection[str]) -> tuple[list[FinalMessage], list[str]]:
    """Return the messages of `stories`, and the stories whose record must be read back first."""
    histories = revisions.load_histories(sql, stories)
    story_decisions = decisions.load_decisions(sql, stories)
    resolver, messages, expired_stories = FinalLabelResolver(sql), [], []
    for story in stories:
        history = histories.get(story, [])
        if not (row := revisions.find_current(history)):
            continue
        if row.role == "expired":
            expired_stories.append(story)
        else:
            messages += _build_story_messages(
                resolver, row, history, story_decisions.get(story, {})
            )
    return messages, expired_stories


def _build_story_messages(
    resolver: FinalLabelResolver,
    row: LabelRow,
    history: list[LabelRow],
    facet_decisions: Mapping[str, Decision],
) -> Iterator[FinalMessage]:
    state = StoryState(
        row.revision, row.generation, row.timestamp_ms, row.source_timestamp_ms, bool(row.live),
        body_revision=row.body_revision, origin="retag" if row.origin == "retag" else None,
    )  # fmt: skip
    record, headers = None, [(REPLAY_HEADER, b"1")] if row.traffic == "replay" else []
    if row.role == "served":
        predicted = row.to_label_record()
        record = resolver.build_record(predicted, facet_decisions)
        if record["label"]:
            headers.append((LABEL_HEADER, record["label"].encode()))
        if facet_decisions or resolver.has_renamings(predicted):
            state.predicted = redact_record(predicted, resolver.public_statuses)
            state.decisions = {
                facet: DecisionState(decision.timestamp_ms, decision.judged_revision)
                for facet, decision in facet_decisions.items()
            }
    # Every key that the story was published under is updated, so that none keeps a killed story.
    for key in {other.key: None for other in history if other.state != STALE}:
        state.story = row.story if key else None
        state_header = STATE_HEADER, msgspec.json.encode(state)
        yield FinalMessage(key or row.story.encode(), record, [*headers, state_header])
