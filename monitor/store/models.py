"""Model metadata: which models are serving, their classes, and their label schemes."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import orjson

from ...articles.records import normalize_label
from ...models.labels.card import ModelCard
from ...models.labels.hierarchy import Hierarchy
from ...models.labels.label_map import LabelMap
from ...models.labels.verdict import LabelScheme
from . import outbox, revisions
from .sql import FIRST_FACET, Sql, get_metadata, set_metadata, to_json

NO_LABEL = "(no label)"
_ALTERNATION_WINDOW_SIZE = 200


class Announcement(NamedTuple):
    """The last time that the workers of the served topic published a model's card."""

    model: str
    timestamp_ms: int
    renames: dict[str, str]
    """The rows of the model's label map."""


def add_card(sql: Sql, topic: str, is_served: bool, timestamp_ms: int, content: bytes) -> None:
    """Store a model card. Raise ArticleError if it is invalid."""
    card = _decode_card(content)
    sql.execute(
        "REPLACE INTO cards VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
        (
            card.model, topic, get_card_facet(card), "served" if is_served else "candidate",
            timestamp_ms, to_json(card.scheme.label_map.renames), content,
        ),
    )  # fmt: skip


def get_card_facet(card: ModelCard) -> str:
    return card.facet if card.facet in card.facets[1:] else FIRST_FACET


def set_facet_names(sql: Sql, names: list[str]) -> None:
    old_names = get_metadata(sql, "facets") or [""]
    set_metadata(sql, "facets", names)
    if old_names[0] in names[1:] or names[0] in old_names[1:]:
        _replace_first_facet(sql, old_names[0], names[0])
    else:  # These corrections named the first facet before any card did.
        _rename_facet(sql, ("corrections", "approved_labels"), names[0], FIRST_FACET)


def _replace_first_facet(sql: Sql, old_name: str, new_name: str) -> None:
    """The project's facets were reordered, so the key of the first one changes its meaning."""
    tables = "corrections", "approved_labels", "verdicts", "classes", "cards", "models", "volumes"
    _rename_facet(sql, tables, FIRST_FACET, old_name)
    _rename_facet(sql, tables, new_name, FIRST_FACET)
    outbox.enqueue_stories(sql, revisions.move_facet_to_front(sql, new_name, old_name))


def _rename_facet(sql: Sql, tables: Iterable[str], old_key: str, new_key: str) -> None:
    for table in tables:
        sql.execute(f"UPDATE OR IGNORE {table} SET facet = ? WHERE facet = ?", (new_key, old_key))


def list_facets(sql: Sql, topic: str | None = None) -> dict[str, str]:
    """Map the key of each facet to its name, in order. Without cards, use the observed facets."""
    names = get_metadata(sql, "facets")
    if names is None:
        query = "SELECT DISTINCT facet FROM models WHERE facet != '' AND topic = coalesce(?, topic)"
        names = ["", *sorted(facet for (facet,) in sql.execute(query, (topic,)))]
    return {FIRST_FACET: names[0]} | {name: name for name in names[1:]}


def get_facet_key(sql: Sql, name: str | None) -> str:
    """Return the key of the facet `name` in any letter case, or `name` if there is none."""
    keys = {known.casefold(): key for key, known in list_facets(sql).items()}
    return keys.get(name.casefold(), name) if name else FIRST_FACET


def list_announcements(sql: Sql, facet: str) -> list[Announcement]:
    """Return the models that were put into service for `facet`, oldest first."""
    rows = sql.execute(
        """SELECT model, timestamp_ms, label_map FROM cards WHERE role = 'served' AND facet = ?
           ORDER BY timestamp_ms, seq""",
        (facet,),
    )
    return [Announcement(model, time_ms, orjson.loads(renames)) for model, time_ms, renames in rows]


def get_card(sql: Sql, model: str, topic: str | None = None) -> ModelCard | None:
    """Return the card of `model` from `topic` or, by default, preferably the served topic."""
    row = sql.execute(
        """SELECT card FROM cards WHERE model = ? AND topic = coalesce(?, topic)
           ORDER BY role = 'served' DESC LIMIT 1""",
        (model, topic),
    ).fetchone()
    return row and _decode_card(row[0])


def is_calibrated(sql: Sql, model: str) -> bool:
    card = get_card(sql, model)
    return not card or card.calibrated


@functools.lru_cache(maxsize=16)
def _decode_card(content: bytes) -> ModelCard:
    card = ModelCard.decode(content)
    hierarchy = card.scheme.hierarchy
    if not card.has_all_classes:  # Its aliases were left out first.
        hierarchy.aliases |= {normalize_label(node): node for node in hierarchy.classes_under}
        for label, (tag_id, _, _) in card.entities.items():
            hierarchy.aliases.setdefault(normalize_label(tag_id or label), label)
    _add_display_aliases(hierarchy)
    return card


def record_activity(
    sql: Sql, model: str, topic: str, traffic: str, facet: str, first_ms: int, last_ms: int
) -> None:
    """Extend the time range in which `model` produced labels."""
    sql.execute(
        """INSERT INTO models VALUES (?, ?, ?, ?, ?5, ?6) ON CONFLICT DO UPDATE
           SET first_seen_ms = min(first_seen_ms, ?5), last_seen_ms = max(last_seen_ms, ?6)""",
        (model, topic, traffic, facet, first_ms, last_ms),
    )


def get_first_seen(sql: Sql, model: str) -> int | None:
    return sql.execute(
        "SELECT min(first_seen_ms) FROM models WHERE model = ?", (model,)
    ).fetchone()[0]


def upsert_classes(sql: Sql, facet: str, names: Mapping[str, str | None]) -> bool:
    """Record predicted labels, each with its taxonomy name or None. Return whether any was new."""
    cursor = sql.executemany(
        """INSERT INTO classes VALUES (?, ?, ?3) ON CONFLICT
           DO UPDATE SET name = ?3 WHERE ?3 != coalesce(name, '')""",
        [(facet, label, name) for label, name in names.items()],
    )
    return cursor.rowcount > 0


def approve_labels(sql: Sql, facet: str, labels: Iterable[str]) -> None:
    sql.executemany(
        "INSERT OR IGNORE INTO approved_labels VALUES (?, ?)", [(facet, label) for label in labels]
    )


def list_approved_labels(sql: Sql, facet: str = FIRST_FACET) -> list[str]:
    rows = sql.execute("SELECT label FROM approved_labels WHERE facet = ?", (facet,))
    return [label for (label,) in rows]


def get_recent_models(sql: Sql, traffic: str, facet: str = FIRST_FACET) -> dict[str, str]:
    """Map the ten most recently active models, latest first, to their last label topic."""
    rows = sql.execute(
        """SELECT model, topic, max(last_seen_ms) FROM models WHERE traffic = ? AND facet = ?
           GROUP BY model ORDER BY 3 DESC LIMIT 10""",
        (traffic, facet),
    )
    return {model: topic for model, topic, _ in rows}


def get_serving_models(
    sql: Sql, topics: Sequence[str], traffic: str, facet: str = FIRST_FACET
) -> dict[str, list[str]]:
    """Map each label topic to its serving models. `topics[0]` is the served topic."""
    return {
        topic: _get_serving_on_topic(
            sql, topic, traffic, "candidate" if topic != topics[0] else "served", facet
        )
        for topic in topics
    }


def _get_serving_on_topic(sql: Sql, topic: str, traffic: str, role: str, facet: str) -> list[str]:
    """Return the last model to label or be announced on `topic`, and those for other languages."""
    last_label = sql.execute(
        "SELECT model, max(last_seen_ms) FROM models WHERE topic = ? AND traffic = ? AND facet = ?",
        (topic, traffic, facet),
    ).fetchone()
    last_card = sql.execute(
        """SELECT timestamp_ms, model FROM cards WHERE topic = ? AND facet = ?
           ORDER BY timestamp_ms DESC, seq DESC LIMIT 1""",
        (topic, facet),
    ).fetchone()
    if last_card and (card := get_card(sql, last_card[1], topic)):
        is_newer = traffic == "live" and last_card[0] >= (last_label[1] or 0)
        if is_newer or last_label[0] in card.serving:
            return sorted(card.serving)
    return _infer_serving_models(sql, topic, traffic, role, facet) if last_label[0] else []


def _infer_serving_models(sql: Sql, topic: str, traffic: str, role: str, facet: str) -> list[str]:
    """Infer them from labels: the latest model, and any with at least three runs of labels.

    Models for different languages alternate repeatedly. After a swap or a rollback, the replaced
    model has at most two runs.
    """
    rows = sql.execute(
        f"""SELECT model FROM {revisions.build_facet_table(facet)}
            WHERE role = ? AND traffic = ? AND topic = ? AND model != ''
            ORDER BY timestamp_ms DESC, seq DESC LIMIT ?""",
        (role, traffic, topic, _ALTERNATION_WINDOW_SIZE),
    )
    runs = [model for (model,), _ in groupby(rows)]
    return sorted({*runs[:1], *(model for model, count in Counter(runs).items() if count >= 3)})


class SchemeCache:
    """Caches each model's `LabelScheme`. Without a card, it is built from the observed labels."""

    def __init__(self, sql: Sql) -> None:
        self._sql = sql
        self._cards: dict[str, ModelCard | None] = {}
        self._observed_hierarchies: dict[str, Hierarchy] = {}

    def get_card(self, model: str) -> ModelCard | None:
        if model not in self._cards:
            self._cards[model] = get_card(self._sql, model)
        return self._cards[model]

    def get_scheme(
        self, model: str, multi_label: bool = False, facet: str = FIRST_FACET
    ) -> LabelScheme:
        if card := self.get_card(model):
            return card.scheme
        return LabelScheme(self.get_observed_hierarchy(facet), LabelMap(), multi_label)

    def get_observed_hierarchy(self, facet: str) -> Hierarchy:
        if facet not in self._observed_hierarchies:
            classes = self._sql.execute("SELECT label, name FROM classes WHERE facet = ?", (facet,))
            self._observed_hierarchies[facet] = _build_hierarchy(tuple(classes))
        return self._observed_hierarchies[facet]


@functools.lru_cache(maxsize=8)
def _build_hierarchy(classes: tuple[tuple[str, str | None], ...]) -> Hierarchy:
    labels = [label for label, _ in classes] or [NO_LABEL]
    aliases = {normalize_label(label): label for label in labels}
    names = {label: name for label, name in classes if name}
    return _add_display_aliases(Hierarchy([[label] for label in labels], aliases, names))


def format_display_name(hierarchy: Hierarchy, label: str) -> str:
    """Return the names of `label`'s ancestors and its own, such as `Sport › Tennis`."""
    if label not in hierarchy.names:
        return label if "://" in label else label.replace("/", " › ")
    return " › ".join(hierarchy.names.get(node, node) for node in hierarchy.get_lineage(label))


def _add_display_aliases(hierarchy: Hierarchy) -> Hierarchy:
    """Add each unambiguous display name as an alias, so that editors can use it as a label."""
    keys = {
        node: normalize_label(format_display_name(hierarchy, node).replace("›", "/"))
        for node in hierarchy.names
    }
    key_counts = Counter(keys.values())
    for node, key in keys.items():
        if key_counts[key] == 1:
            hierarchy.aliases.setdefault(key, node)
    return hierarchy
