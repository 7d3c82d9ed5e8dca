"""The messages of one poll of one topic: parsed first, then stored in the caller's transaction."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from operator import attrgetter

import msgspec

from ..articles.errors import ArticleError
from ..articles.output.codecs import read_label
from ..articles.records import FacetRecord, LabelRecord
from ..articles.registry.decoder import get_decoder
from ..articles.settings import ParserSettings
from ..articles.stories import (
    REPLAY_HEADER,
    RETRY_HEADER,
    SOURCE_HEADER,
    TIMESTAMP_HEADER,
    MessagePosition,
    build_revision,
)
from ..broker.messages import LABEL_HEADER, Message
from ..models.labels.card import ModelCard
from .corrections import Correction, parse_correction
from .policy import cards, holds, scoring
from .store import decisions, models, outbox, revisions, texts
from .store.label_writer import LabelWriter
from .store.review import activity
from .store.revisions import LabelRow
from .store.sql import FIRST_FACET, Sql, get_time_ms

Generations = Mapping[str, int | None]
"""The generation of each topic that a batch refers to. None if it is ambiguous for the batch."""

_MAX_ROWS_SCANNED_FOR_CLASSES = 100

_decode_json_record = msgspec.json.Decoder(LabelRecord).decode


class Batch(ABC):
    def __init__(self, messages: Sequence[Message]) -> None:
        self.unreadable: list[tuple[str, str]] = []
        """The position and error message of each message that failed to parse."""
        self.input_topics: set[str] = set()
        """The topics of the articles that this batch's labels refer to."""
        self.has_erased_text = False
        timestamp_ms = now_ms = get_time_ms()
        tombstone_count = 0
        for message in messages:
            # If `message.timestamp` is negative or in the future, reuse the previous timestamp.
            if 0 <= message.timestamp <= now_ms:
                timestamp_ms = message.timestamp
            try:
                if message.value is not None:
                    self._parse_message(message, message.value, timestamp_ms)
                else:
                    tombstone_count += 1
                    if message.key:
                        self._parse_tombstone(message, message.key, timestamp_ms)
            except ArticleError as error:
                self.unreadable.append((message.position_text, str(error)))
        self.outcomes = {
            "stored": len(messages) - tombstone_count - len(self.unreadable),
            "tombstone": tombstone_count,
            "unreadable": len(self.unreadable),
        }

    @abstractmethod
    def store(self, sql: Sql, generations: Generations) -> None: ...

    @abstractmethod
    def _parse_message(self, message: Message, value: bytes, timestamp_ms: int) -> None: ...

    @abstractmethod
    def _parse_tombstone(self, message: Message, key: bytes, timestamp_ms: int) -> None: ...


class LabelBatch(Batch):
    def __init__(
        self, messages: Sequence[Message], is_served: bool, public_statuses: Collection[str]
    ) -> None:
        self._is_served, self._public_statuses = is_served, public_statuses
        self._rows: list[LabelRow] = []
        self._rows_by_revision_topic: dict[str, list[LabelRow]] = defaultdict(list)
        self._original_positions: dict[str, MessagePosition] = {}
        self._class_names: dict[str, dict[str | None, str | None]] = defaultdict(dict)
        self._facet_timestamps: dict[tuple[str, str, str], list[int]] = defaultdict(list)
        self._latencies: dict[str, list[tuple[int, int]]] = defaultdict(list)
        super().__init__(messages)
        if is_served and messages:
            self.input_topics = self._rows_by_revision_topic.keys() - {messages[0].topic}

    def _parse_message(self, message: Message, value: bytes, timestamp_ms: int) -> None:
        try:
            record = _decode_json_record(value)
        except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
            record = read_label(value)  # It reads the other formats, and describes the error.
        story = record["id"]
        if source := record.get("source"):
            topic, source_timestamp_ms = source["topic"], source.get("timestamp", -1)
            revision = f"{topic}:{source['partition']}:{source['offset']}"
        else:
            topic, source_timestamp_ms = message.topic, message.timestamp
            revision = f"{topic}:{message.partition}:{message.offset}"
        key = None if message.key == story.encode() else message.key
        role = "served" if self._is_served else "candidate"
        row = LabelRow(0, story, key, message.topic, role, "live", timestamp_ms, revision)
        row.populate(record)
        if 0 <= source_timestamp_ms < 1 << 63:
            row.source_timestamp_ms = source_timestamp_ms
        for name, _ in message.headers:
            if name != LABEL_HEADER:  # Most labels have no other header.
                self._parse_headers(message, record, row)
                break
        self._rows_by_revision_topic[topic].append(row)
        self._rows.append(row)
        self._collect_classes(FIRST_FACET, record)
        if row.facets:
            for facet, fields in record.get("facets", {}).items():
                self._collect_classes(facet, fields)
                self._facet_timestamps[fields["model"], row.traffic, facet].append(timestamp_ms)

    def _collect_classes(self, facet: str, fields: FacetRecord | LabelRecord) -> None:
        names = self._class_names[facet]
        names[fields["label"]] = fields.get("name")
        if "labels" in fields or len(self._rows) <= _MAX_ROWS_SCANNED_FOR_CLASSES:
            alternatives = [alternative["label"] for alternative in fields["alternatives"]]
            for label in fields.get("labels", []) + alternatives:
                names.setdefault(label)

    def _parse_headers(self, message: Message, record: LabelRecord | None, row: LabelRow) -> None:
        headers = dict(message.headers)
        revision = build_revision(message, record, self._public_statuses)
        row.traffic = "replay" if REPLAY_HEADER in headers else "live"
        row.live = revision.live
        if record is None:
            row.source_timestamp_ms = revision.timestamp_ms
        elif (article_timestamp := headers.get(TIMESTAMP_HEADER)) and article_timestamp.isdigit():
            self._latencies[row.traffic].append(
                (row.timestamp_ms, max(0, message.timestamp - int(article_timestamp[:15])))
            )
        if RETRY_HEADER in headers and revision.position:
            self._original_positions[row.revision] = revision.position

    def _parse_tombstone(self, message: Message, key: bytes, timestamp_ms: int) -> None:
        if self._is_served:
            source = MessagePosition.parse(dict(message.headers).get(SOURCE_HEADER))
            position = source or MessagePosition.from_message(message)
            row = revisions.build_tombstone(key, message.topic, "live", timestamp_ms, str(position))
            self._parse_headers(message, None, row)
            self._rows_by_revision_topic[position.topic].append(row)
            self._rows.append(row)

    def store(self, sql: Sql, generations: Generations) -> None:
        for topic, rows in self._rows_by_revision_topic.items():
            generation = generations.get(topic)
            for row in rows:
                row.generation = generation
        stories_to_rescore = self._record_activity(sql)
        writer = LabelWriter(sql, self._original_positions)
        writer.insert_rows(self._rows)
        self.has_erased_text = writer.has_erased_text
        outbox.enqueue_stories(sql, writer.changed_stories)
        has_new_classes = False
        for facet, names in self._class_names.items() if self._is_served else ():
            classes = {label: name for label, name in names.items() if label}
            has_new_classes |= models.upsert_classes(sql, facet, classes)
        stories_to_rescore.update(decisions.list_stories_labelled_since(sql, writer.first_seq))
        holds.review_stories(sql, stories_to_rescore)
        if has_new_classes:
            holds.review_held_labels(sql)

    def _record_activity(self, sql: Sql) -> set[str]:
        """Record model activity, throughput and latency. Return the stories to rescore."""
        timestamps_by_model = defaultdict(list, self._facet_timestamps)
        timestamps_by_traffic: dict[str, list[int]] = defaultdict(list)
        for (model, traffic, role), rows in groupby(
            self._rows, attrgetter("model", "traffic", "role")
        ):
            if role != "tombstone":
                timestamps = [row.timestamp_ms for row in rows]
                timestamps_by_model[model, traffic, FIRST_FACET] += timestamps
                timestamps_by_traffic[traffic] += timestamps
        stories: set[str] = set()
        for (model, traffic, facet), timestamps in timestamps_by_model.items():
            if model:
                first_ms, topic = min(timestamps), self._rows[0].topic
                stories.update(scoring.list_stories_to_rescore(sql, model, first_ms))
                models.record_activity(sql, model, topic, traffic, facet, first_ms, max(timestamps))
        if self._is_served:
            for traffic, timestamps in timestamps_by_traffic.items():
                activity.record_labels(sql, traffic, timestamps, self._latencies[traffic])
        return stories


class CorrectionBatch(Batch):
    def __init__(self, messages: Sequence[Message], parser_settings: ParserSettings) -> None:
        self._registry = get_decoder(parser_settings)
        self._corrections: list[tuple[str, Correction | None, int, int]] = []
        super().__init__(messages)

    def _parse_message(self, message: Message, value: bytes, timestamp_ms: int) -> None:
        if self._registry:
            value = self._registry.decode_value(message) or value
        correction = parse_correction(value, message.key)
        self._corrections.append((correction.id, correction, timestamp_ms, message.partition))

    def _parse_tombstone(self, message: Message, key: bytes, timestamp_ms: int) -> None:
        self._corrections.append(
            (key.decode(errors="replace"), None, timestamp_ms, message.partition)
        )

    def store(self, sql: Sql, generations: Generations) -> None:
        changed_stories, retracted_stories, has_approvals = set(), set(), False
        for story, correction, timestamp_ms, partition in self._corrections:
            changed_stories.add(story)
            if correction:
                facet = models.get_facet_key(sql, correction.facet)
                decisions.insert_correction(sql, correction, facet, timestamp_ms, partition)
                models.approve_labels(sql, facet, correction.new_labels)
                has_approvals |= bool(correction.new_labels)
                if not revisions.get_current(sql, story):
                    outbox.add_lookups(sql, [story])
            elif decisions.delete_corrections(sql, story):
                texts.delete_unreferenced(sql, story)
                retracted_stories.add(story)
        holds.review_stories(sql, changed_stories)
        if has_approvals:
            holds.review_held_labels(sql)
        outbox.enqueue_stories(sql, retracted_stories, urgent=True)
        decisions.add_unreadable(sql, self.unreadable)


class ModelCardBatch(Batch):
    def __init__(self, messages: Sequence[Message], label_topic: str, is_served: bool) -> None:
        self._label_topic, self._is_served = label_topic, is_served
        self._cards: list[tuple[int, bytes]] = []
        super().__init__(messages)

    def _parse_message(self, message: Message, value: bytes, timestamp_ms: int) -> None:
        ModelCard.decode(value)
        self._cards.append((timestamp_ms, value))

    def _parse_tombstone(self, message: Message, key: bytes, timestamp_ms: int) -> None:
        """Keep the card, because the database may still have labels from that model."""

    def store(self, sql: Sql, generations: Generations) -> None:
        for timestamp_ms, card in sorted(self._cards, key=lambda card: card[0]):
            cards.apply_card(sql, self._label_topic, self._is_served, timestamp_ms, card)
