"""Insert label rows in bulk, and track the current row of each story."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter

import msgspec

from ...articles.stories import MessagePosition, StoryRevision, get_hidden_reason
from . import revisions
from .revisions import CURRENT, STALE, SUPERSEDED, LabelRow
from .sql import FIRST_FACET, QUARTER_HOUR_MS, Sql, get_public_statuses, insert_rows

ALL_STORIES = "*"
"""The label in the table `volumes` that counts every story."""

_get_identity_columns = attrgetter("revision", "generation", "version", "traffic")


def get_identity(row: LabelRow) -> tuple[object, ...]:
    """Return a value that is equal for the rows of one revision."""
    return *_get_identity_columns(row), row.role == "tombstone"


class LabelWriter:
    """Inserts one batch of rows in the caller's transaction.

    A worker produces tens of thousands of labels per second, nearly all for new stories, so a
    batch's existing rows are loaded in one query and its new rows are written together.
    """

    def __init__(
        self, sql: Sql, original_positions: Mapping[str, MessagePosition] | None = None
    ) -> None:
        """`original_positions` maps each retried revision to its original message's position."""
        self._sql, self._original_positions = sql, original_positions or {}
        self.has_erased_text = False
        self._public_statuses = get_public_statuses(sql)
        self._last_seq = revisions.get_last_seq(sql)
        self.first_seq = self._first_pending_seq = self._last_seq + 1
        self._pending_rows: list[LabelRow] = []
        self._superseded_rows: list[LabelRow] = []
        self._new_current_rows: list[LabelRow] = []
        self._histories: dict[str, list[LabelRow]] = {}

    @property
    def changed_stories(self) -> list[str]:
        """The stories whose current row changed, in order."""
        return list({row.story: None for row in self._new_current_rows})

    def insert_rows(self, rows: Sequence[LabelRow]) -> None:
        """Insert `rows` in arrival order. A tombstone deletes every story that has its key."""
        stories = {row.story for row in rows if row.role != "candidate"}
        stories.update([revisions.decode_key(row.key) for row in rows if row.key])
        self._histories = revisions.load_histories(self._sql, stories)
        for row in rows:
            if row.role == "tombstone" and row.origin is None:
                self._delete_stories_with_key(row)
            else:
                self._add_row(row)
        self._flush_rows()
        self._update_volumes()

    def _add_row(self, row: LabelRow) -> None:
        row.seq = self._last_seq = self._last_seq + 1
        self._pending_rows.append(row)
        if row.role == "candidate":
            return
        if history := self._histories.get(row.story):
            previous = revisions.find_current(history)
        elif row.key is None and row.role == "served":  # A new story, by far the commonest case.
            row.state, self._histories[row.story] = CURRENT, [row]
            self._new_current_rows.append(row)
            return
        else:
            history = self._histories[row.story] = []
            previous = self._find_orphan_tombstone(row.key) if row.key else None
        if previous and not self._should_replace(row, previous, history):
            history.append(row)
            self._keep_as_history(row, previous, history)
            return
        if row.body_revision == row.revision and (donor := _find_body_donor(history)):
            _inherit_labels(row, donor)
        history.append(row)
        self._set_current(row, previous)

    def _set_current(self, row: LabelRow, previous: LabelRow | None) -> None:
        if previous:
            previous.state = SUPERSEDED
            self._superseded_rows.append(previous)
            if previous.seq < self._first_pending_seq:
                self._sql.execute(
                    f"UPDATE labels SET state = {SUPERSEDED} WHERE seq = ?", (previous.seq,)
                )
        row.state = CURRENT
        self._new_current_rows.append(row)
        if row.role == "tombstone":
            self._erase_text(row.story)

    def _keep_as_history(self, row: LabelRow, current: LabelRow, history: list[LabelRow]) -> None:
        if current.body_revision and row.model and row.live and not row.body_revision:
            donor = next((r for r in history if r.revision == current.body_revision), current)
            if current.record and (donor is current or self._supersedes(row, donor)):
                # The body that `current` omits arrived after it, from another partition.
                self._last_seq += 1
                updated = msgspec.structs.replace(current, seq=self._last_seq)
                _inherit_labels(updated, row)
                self._pending_rows.append(updated)
                history.append(updated)
                self._set_current(updated, current)
        if current.origin and row.timestamp_ms <= current.timestamp_ms:
            row.state = SUPERSEDED  # It was current in the database that was lost.
        row.title = row.record = None  # It is never displayed, and its story may be deleted.

    def _find_orphan_tombstone(self, key: bytes) -> LabelRow | None:
        """Return the tombstone that arrived for `key` before any story had that key."""
        row = revisions.find_current(self._histories.get(revisions.decode_key(key), []))
        return row if row and row.role == "tombstone" else None

    def _should_replace(self, row: LabelRow, current: LabelRow, history: list[LabelRow]) -> bool:
        """A revision that is delivered again can only replace itself, if it is current."""
        identity = get_identity(row)
        if identity == get_identity(current) and (row.generation is not None or row.origin):
            # Reading the label topic again must not undo a retag. It may complete a redacted row.
            is_reread = (
                current.origin and not row.origin and row.timestamp_ms <= current.timestamp_ms
            )
            return row.role == "served" and (not is_reread or bool(row.title and not current.title))
        delivered_rows = (other for other in history if not other.origin)
        if row.generation is not None and identity in map(get_identity, delivered_rows):
            return False
        return self._supersedes(row, current)

    def _supersedes(self, row: LabelRow, other: LabelRow) -> bool:
        is_comparable = row.generation is not None and row.generation == other.generation
        position = self._original_positions.get(row.revision) if row.live else None
        return self._to_revision(row, is_comparable, position).supersedes(
            self._to_revision(other, is_comparable)
        )

    def _to_revision(
        self, row: LabelRow, is_comparable: bool, position: MessagePosition | None = None
    ) -> StoryRevision:
        fields = {"status": row.status, "embargoed": row.embargoed == 1 or row.embargoed}
        return StoryRevision(
            (position or MessagePosition.parse(row.revision)) if is_comparable else None,
            row.version,
            bool(row.live),
            row.role == "tombstone",
            row.source_timestamp_ms,
            bool(get_hidden_reason(fields, self._public_statuses)),
        )

    def _delete_stories_with_key(self, tombstone: LabelRow) -> None:
        self._flush_rows()
        key = tombstone.message_key
        stories = revisions.list_stories_with_key(self._sql, key)
        if not stories or revisions.find_current(self._histories.get(tombstone.story, [])):
            stories.append(tombstone.story)
        self._histories |= revisions.load_histories(self._sql, stories - self._histories.keys())
        for story in dict.fromkeys(stories):
            stored_key = None if key == story.encode() else key
            self._add_row(msgspec.structs.replace(tombstone, story=story, key=stored_key))

    def _erase_text(self, story: str) -> None:
        for row in self._histories[story]:
            self.has_erased_text |= row.record is not None
            row.title = row.record = None
        self._sql.execute("UPDATE labels SET title = NULL, record = NULL WHERE story = ?", (story,))
        self._sql.execute("DELETE FROM texts WHERE story = ?", (story,))

    def _flush_rows(self) -> None:
        insert_rows(self._sql, "labels", [*map(msgspec.structs.astuple, self._pending_rows)])
        self._pending_rows, self._first_pending_seq = [], self._last_seq + 1

    def _update_volumes(self) -> None:
        deltas = _count_volumes(self._new_current_rows)
        deltas.subtract(_count_volumes(self._superseded_rows))
        self._sql.executemany(
            """INSERT INTO volumes VALUES (?, ?, ?, ?, max(0, ?5)) ON CONFLICT
               DO UPDATE SET stories = max(0, stories + ?5)""",
            [(*key, delta) for key, delta in deltas.items() if delta],
        )


def _count_volumes(rows: Sequence[LabelRow]) -> Counter[tuple[str, str, int, str]]:
    counts = _count_facet_volumes(FIRST_FACET, rows)
    rows = [row for row in rows if row.facets]
    for facet in {facet for row in rows for facet in row.list_facets()[1:]}:
        counts.update(_count_facet_volumes(facet, (row.select_facet(facet) for row in rows)))
    return counts


def _count_facet_volumes(
    facet: str, rows: Iterable[LabelRow]
) -> Counter[tuple[str, str, int, str]]:
    groups = Counter(
        [(r.traffic, r.timestamp_ms // QUARTER_HOUR_MS, r.label, r.labels) for r in rows if r.model]
    )
    counts: Counter[tuple[str, str, int, str]] = Counter()
    for (traffic, quarter_hour, *label_columns), count in groups.items():
        for label in (ALL_STORIES, *(revisions.decode_labels(*label_columns) or [""])):
            counts[traffic, facet, quarter_hour, label] += count
    return counts


def _find_body_donor(history: list[LabelRow]) -> LabelRow | None:
    """Return the last row that was current and was labelled from a body, unless it was deleted."""
    for row in reversed(history):
        if row.state != STALE:
            if row.role == "tombstone":
                break
            # A notice with a title has a model, but no confidence.
            if row.model and (row.confidence or row.labels or row.facets):
                return row
    return None


def _inherit_labels(row: LabelRow, donor: LabelRow) -> None:
    facets = revisions.split_facets(donor.to_label_record())
    row.populate(revisions.join_facets(row.to_label_record(), facets))
    row.body_revision = donor.text_revision
