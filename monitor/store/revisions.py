"""The table `labels`: one row per label message, of which one per story is current."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal, Self, cast

import msgspec
import orjson

from ...articles.errors import ArticleError
from ...articles.records import FacetRecord, LabelRecord, get_confidence
from ...articles.stories import MessagePosition, is_embargo_active, is_public, keeps_previous_label
from .sql import FIRST_FACET, Sql, build_in_clause, split_into_chunks, to_json

# Values of the column `state`. A STALE row has never been current; a SUPERSEDED row once was.
STALE, SUPERSEDED, CURRENT = range(3)

IS_VISIBLE = f"""state = {CURRENT} AND record IS NOT NULL
            AND (coalesce(status, embargoed) IS NULL OR hidden(status, embargoed) IS NULL)"""
"""The SQL condition under which a row of `labels` may be displayed."""

FACET_FIELDS = FacetRecord.__required_keys__ | FacetRecord.__optional_keys__

# The columns that describe the first facet, with their values in a row without a prediction.
_PREDICTION_DEFAULTS = {
    "model": "",
    "label": None,
    "labels": None,
    "confidence": 0.0,
    "typicality": None,
    "decided_by": None,
}
_REWRITE_BATCH_SIZE = 10_000


class LabelRow(msgspec.Struct, gc=False):
    """A row of the table `labels`, with the fields in column order."""

    seq: int
    story: str
    key: bytes | None
    """The message key, or None if it equals the story id."""
    topic: str
    role: Literal["served", "candidate", "tombstone", "expired"]
    """An expired row is a served one whose title and record were removed by retention."""
    traffic: str
    timestamp_ms: int
    revision: str
    """The article's message position, or the label's if the record has no `source`."""
    generation: int | None = None
    """The generation of the topic in `revision`. Offsets are comparable within a generation."""
    live: bool = True
    state: int = STALE
    model: str = ""
    """Empty for a tombstone, or for a notice without text to classify."""
    label: str | None = None
    labels: str | None = None
    """A sorted JSON list, from multi-label models."""
    confidence: float = 0.0
    typicality: float | None = None
    decided_by: str | None = None
    """None if the model decided."""
    facets: str | None = None
    """A JSON object that maps each further facet to its values of the six columns above."""
    version: str | None = None
    status: str | None = None
    """Stored only if it is not public. `embargoed` is stored only while it is active."""
    embargoed: str | bool | None = None
    title: str | None = None
    record: str | None = None
    """The label record as JSON, without id and title. None if the row has never been current,
    after a tombstone, or once it has expired."""
    source_timestamp_ms: int | None = None
    """The timestamp of the message at `revision`."""
    body_revision: str | None = None
    """For an update that omits its body: the revision whose body and labels it keeps, or its own
    revision while that one is unknown."""
    origin: Literal["final", "retag"] | None = None
    """Set if the row was read back from the final topic or written by a retag."""

    def populate(self, record: LabelRecord) -> Self:
        """Set the columns that derive from `record`. Raise ArticleError if it cannot be stored."""
        fields: dict[str, Any] = dict(record)
        del fields["id"]
        title = fields.pop("title")
        if "reason" in fields and keeps_previous_label(record):
            self.body_revision = self.revision
        elif fields["label"] or title or fields["alternatives"]:
            self.model, self.label, labels, self.confidence, self.typicality, self.decided_by = (
                _extract_prediction(record)
            )
            self.labels = None if labels is None else to_json(labels)
            if facets := fields.get("facets"):
                self.facets = to_json({name: _extract_prediction(f) for name, f in facets.items()})
        if self.role == "served":
            if "version" in fields:
                self.version = str(fields["version"])
            if (status := fields.get("status")) and not is_public(status):
                self.status = status
            if (embargo := fields.get("embargoed")) and is_embargo_active(embargo):
                self.embargoed = embargo
            try:
                self.title, self.record = title, orjson.dumps(fields).decode()
            except orjson.JSONEncodeError as error:
                raise ArticleError(f"the record cannot be stored: {error}") from None
        return self

    @property
    def assigned_labels(self) -> list[str]:
        return decode_labels(self.label, self.labels)

    @property
    def has_source(self) -> bool:
        return not self.revision.startswith(f"{self.topic}:")

    @property
    def text_revision(self) -> str:
        """The position of the message that contains this revision's body."""
        return self.body_revision or self.revision

    @property
    def message_key(self) -> bytes:
        return self.key or self.story.encode()

    def list_facets(self) -> list[str]:
        return [FIRST_FACET, *orjson.loads(self.facets or "{}")]

    def select_facet(self, facet: str) -> Self:
        """Return this row with the prediction of `facet`. Its `model` is empty if it has none."""
        if facet == FIRST_FACET:
            return self
        values = orjson.loads(self.facets or "{}").get(facet, _PREDICTION_DEFAULTS.values())
        columns = dict(zip(_PREDICTION_DEFAULTS, values, strict=True))
        if columns["labels"] is not None:
            columns["labels"] = to_json(columns["labels"])
        return msgspec.structs.replace(self, **columns)

    def to_label_record(self) -> LabelRecord:
        """Return the stored record or, if it was removed, what the other columns hold of it."""
        fields = orjson.loads(self.record) if self.record else self._build_minimal_record()
        return cast(LabelRecord, {"id": self.story, "title": self.title or ""} | fields)

    def _build_minimal_record(self) -> dict[str, Any]:
        first, *others = (self.select_facet(f)._build_minimal_facet() for f in self.list_facets())
        position = self.has_source and MessagePosition.parse(self.revision)
        optional_fields = {
            "facets": dict(zip(self.list_facets()[1:], others, strict=True)),
            "version": self.version,
            "status": self.status,
            "embargoed": self.embargoed == 1 or self.embargoed,
            "source": position and position._asdict(),
        }
        return first | {name: value for name, value in optional_fields.items() if value}

    def _build_minimal_facet(self) -> dict[str, Any]:
        fields = {"label": self.label, "confidence": self.confidence, "alternatives": []}
        if self.labels is not None:
            fields["labels"] = self.assigned_labels
        if self.decided_by:
            fields["decided_by"] = self.decided_by
        return fields | {"model": self.model}


def _extract_prediction(record: FacetRecord | LabelRecord) -> tuple[Any, ...]:
    labels, decided_by = record.get("labels"), record.get("decided_by")
    return (
        record["model"],
        record["label"],
        labels and sorted(labels),
        get_confidence(record),
        record.get("typicality"),
        None if decided_by == "model" else decided_by,
    )


def split_facets(record: LabelRecord) -> dict[str, FacetRecord]:
    """Return the fields of each facet of `record`, by facet key."""
    first = {name: value for name, value in record.items() if name in FACET_FIELDS}
    return {FIRST_FACET: cast(FacetRecord, first)} | record.get("facets", {})


def join_facets(record: LabelRecord, facets: Mapping[str, FacetRecord]) -> LabelRecord:
    """Return the story's fields of `record` with `facets`, the inverse of `split_facets`."""
    joined = {"id": record["id"], "title": record["title"], **facets[FIRST_FACET]}
    joined |= {k: v for k, v in record.items() if k not in FACET_FIELDS and k != "facets"}
    if others := {facet: fields for facet, fields in facets.items() if facet != FIRST_FACET}:
        joined["facets"] = others
    return cast(LabelRecord, joined)


def build_facet_table(facet: str) -> str:
    """Return SQL to use in place of `labels`, whose prediction columns are those of `facet`."""
    if facet == FIRST_FACET:
        return "labels"
    path = f"$.{to_json(facet)}".replace("'", "''")
    columns = {name: name for name in LabelRow.__struct_fields__} | {
        name: f"json_extract(facets, '{path}[{index}]') AS {name}"
        for index, name in enumerate(_PREDICTION_DEFAULTS)
    }
    columns["model"] = f"coalesce(json_extract(facets, '{path}[0]'), '') AS model"
    return f"(SELECT {', '.join(columns.values())} FROM labels)"


def decode_labels(label: str | None, labels: str | None) -> list[str]:
    if labels is not None:
        return orjson.loads(labels)
    return [label] if label else []


def decode_key(key: bytes) -> str:
    return key.decode(errors="backslashreplace")


def build_tombstone(
    key: bytes, topic: str, traffic: str, timestamp_ms: int, revision: str
) -> LabelRow:
    return LabelRow(
        0, decode_key(key), key, topic, "tombstone", traffic, timestamp_ms, revision,
        live=traffic == "live",
    )  # fmt: skip


def select_rows(sql: Sql, condition: str, *parameters: object) -> list[LabelRow]:
    return [
        LabelRow(*row) for row in sql.execute(f"SELECT * FROM labels WHERE {condition}", parameters)
    ]


def get_current(sql: Sql, story: str) -> LabelRow | None:
    return next(iter(select_rows(sql, f"story = ? AND state = {CURRENT}", story)), None)


def get_visible(sql: Sql, story: str) -> LabelRow | None:
    """Return the current row of `story` if it is public, else None."""
    return next(iter(select_rows(sql, f"story = ? AND {IS_VISIBLE}", story)), None)


def list_story_rows(sql: Sql, story: str) -> list[LabelRow]:
    """Return every row of `story`, including candidates, in arrival order."""
    return select_rows(sql, "story = ? ORDER BY seq", story)


def load_histories(sql: Sql, stories: Collection[str]) -> dict[str, list[LabelRow]]:
    """Map each of `stories` that has rows to them, in arrival order and without candidates."""
    histories: dict[str, list[LabelRow]] = {}
    for chunk in split_into_chunks(list(stories)):
        condition = f"story {build_in_clause(chunk)} AND +role != 'candidate' ORDER BY story, seq"
        for row in select_rows(sql, condition, *chunk):
            histories.setdefault(row.story, []).append(row)
    return histories


def find_current(history: list[LabelRow]) -> LabelRow | None:
    return next((row for row in reversed(history) if row.state == CURRENT), None)


def list_stories_with_key(sql: Sql, key: bytes) -> list[str]:
    """Return the stories that have `key` and another id."""
    rows = sql.execute("SELECT DISTINCT story FROM labels WHERE key = ?", (key,))
    return [story for (story,) in rows]


def list_current_rows(sql: Sql, after_seq: int, since_ms: int, max_count: int) -> list[LabelRow]:
    """Return the next current, served rows from `since_ms` on, in `seq` order."""
    condition = f"seq > ? AND +role = 'served' AND state = {CURRENT} AND timestamp_ms >= ?"
    return select_rows(sql, f"{condition} ORDER BY seq LIMIT ?", after_seq, since_ms, max_count)


def iter_current_predictions(sql: Sql, facet: str) -> Iterator[tuple[str, str, list[str]]]:
    """Yield (story, model, labels) for the current prediction of every story in `facet`."""
    for story, model, label, labels in sql.execute(
        f"""SELECT story, model, label, labels FROM {build_facet_table(facet)}
            WHERE state = {CURRENT} AND model != ''"""
    ):
        yield story, model, decode_labels(label, labels)


def move_facet_to_front(sql: Sql, facet: str, first_name: str) -> list[str]:
    """Make `facet` the first in each row that has it. Return the stories of the current rows."""
    stories, last_seq = [], 0
    assignments = ", ".join(f"{name} = ?" for name in (*_PREDICTION_DEFAULTS, "facets", "record"))
    condition = "seq > ? AND facets IS NOT NULL ORDER BY seq LIMIT ?"
    while rows := select_rows(sql, condition, last_seq, _REWRITE_BATCH_SIZE):
        for row in rows:
            facets = split_facets(record := row.to_label_record())
            if facet in facets:
                facets[first_name], facets[FIRST_FACET] = facets[FIRST_FACET], facets.pop(facet)
                has_record = row.record is not None
                row.populate(join_facets(record, facets))
                values = [getattr(row, name) for name in (*_PREDICTION_DEFAULTS, "facets")]
                sql.execute(
                    f"UPDATE labels SET {assignments} WHERE seq = ?",
                    (*values, row.record if has_record else None, row.seq),
                )
                stories += [row.story] * (row.state == CURRENT and has_record)
        last_seq = rows[-1].seq
    return stories


def get_last_seq(sql: Sql) -> int:
    row = sql.execute("SELECT seq FROM sqlite_sequence WHERE name = 'labels'").fetchone()
    return row[0] if row else 0


_FROM_HIDDEN = f"""labels INDEXED BY labels_hidden {{}} WHERE state = {CURRENT} AND role = 'served'
                   AND (status IS NOT NULL OR embargoed IS NOT NULL)"""


def list_embargoes(sql: Sql) -> list[str]:
    """Return the distinct end times of the embargoes that were last known to be active."""
    query = f"SELECT DISTINCT embargoed FROM {_FROM_HIDDEN.format('')}"
    return [embargo for (embargo,) in sql.execute(f"{query} AND typeof(embargoed) = 'text'")]


def clear_embargo(sql: Sql, embargo: str) -> list[str]:
    """Record that the end time `embargo` has passed, and return the stories that had it."""
    update = _FROM_HIDDEN.format("SET embargoed = NULL")
    rows = sql.execute(f"UPDATE {update} AND embargoed = ? RETURNING story", (embargo,))
    return [story for (story,) in rows]
