"""The labels that the page offers to editors, and the held ones that wait for an editor."""

from collections import defaultdict
from collections.abc import Collection

from ...articles.records import normalize_label
from ...models.labels.card import ModelCard
from ..policy import holds
from ..store import models, revisions
from ..store.review import deployments, stories
from ..store.sql import FIRST_FACET, Sql, to_json
from .overview import Json

_MAX_HELD_LABELS = 50
_MAX_HELD_CORRECTIONS = 2_000
_MAX_EDITOR_NAMES = 3


def list_labels(sql: Sql, serving: Collection[str], facet: str = FIRST_FACET) -> list[Json]:
    """Return every label with its display name, and whether the page offers it to editors."""
    entries: dict[str, Json] = {}

    def add_entry(label: str, name: str, is_offered: bool) -> None:
        entry = entries.setdefault(label, {"label": label, "name": name, "offered": False})
        entry["offered"] |= is_offered

    cards, is_complete = _load_cards(sql, serving)
    for hierarchy in (card.scheme.hierarchy for card in cards):
        topics = hierarchy.names.keys() | hierarchy.unused_topics.keys()
        for label in hierarchy.classes_under.keys() | topics:
            # In a top-level label such as `9/11`, a slash separates no levels.
            is_plain = label not in hierarchy.names and len(hierarchy.get_lineage(label)) == 1
            name = label if is_plain else models.format_display_name(hierarchy, label)
            add_entry(label, name, label in hierarchy.class_indices or label in topics)
    observed = models.SchemeCache(sql).get_observed_hierarchy(facet)
    for label in observed.class_indices.keys() - {models.NO_LABEL}:
        add_entry(label, models.format_display_name(observed, label), not is_complete)
    offered_keys = {normalize_label(label) for label, entry in entries.items() if entry["offered"]}
    for label in models.list_approved_labels(sql, facet):
        if normalize_label(label) not in offered_keys:
            add_entry(label, models.format_display_name(observed, label), True)
    return sorted(entries.values(), key=lambda entry: entry["name"].casefold())


def get_label_versions(sql: Sql, traffic: str) -> dict[str, str]:
    """Map each facet's name to a value that changes with the result of `list_labels`."""
    versions = {}
    for facet, name in models.list_facets(sql).items():
        serving = deployments.get_deployment(sql, traffic, facet).serving
        _, is_complete = _load_cards(sql, serving)
        versions[name] = to_json([serving, stories.get_label_version(sql, facet, not is_complete)])
    return versions


def _load_cards(sql: Sql, serving: Collection[str]) -> tuple[list[ModelCard], bool]:
    """Return the cards of `serving`, and whether they list every class."""
    cards = [card for model in serving if (card := models.get_card(sql, model))]
    return cards, 0 < len(cards) == len(serving) and all(card.has_all_classes for card in cards)


def list_held_labels(sql: Sql, traffic: str) -> list[Json]:
    """Return the unknown labels that hold corrections of `traffic`, the latest first."""
    groups: dict[tuple[str, str], list[holds.HeldCorrection]] = defaultdict(list)
    spellings: dict[tuple[str, str], str] = {}
    for correction in holds.list_held(sql, _MAX_HELD_CORRECTIONS):
        row = revisions.get_current(sql, correction.story)
        for label in correction.unknown if row and row.traffic == traffic else ():
            key = correction.facet, normalize_label(label)
            spellings.setdefault(key, label)
            groups[key].append(correction)
    names = models.list_facets(sql)
    return [
        {
            "facet": names[key[0]],
            "label": spellings[key],
            "stories": len(group),
            "editors": sorted({correction.editor for correction in group if correction.editor})[
                :_MAX_EDITOR_NAMES
            ],
            "nearest": group[0].unknown[spellings[key]],
        }
        for key, group in list(groups.items())[:_MAX_HELD_LABELS]
    ]
