"""Applies matching rules to the labels of one facet.

`never` excludes a label and its descendants, and overrides `always`. With one label per article,
the first `always` decides. A record lists only the rules that determined its labels.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import msgspec
from msgspec import UNSET

from ...articles.output.columns import Columns, RecordColumns, define_struct
from ...articles.records import Alternative, AppliedRule, Entity, FacetRecord, get_labels
from ...models.features.texts import Texts
from ...models.labels.card import ModelCard
from ...models.labels.verdict import LabelScheme
from ...models.prediction import PredictionSettings
from ...models.router import Router
from ...models.tags.model import TagModel
from .matcher import RowRules

_MAX_FALLBACK_CLASSES = 200
_EXCLUDED = "a rule excludes the predicted label, and no other is confident enough"
_Alternative = define_struct(*Alternative.__annotations__)
_AppliedRule = define_struct(*AppliedRule.__annotations__)


def apply_rules(
    records: RecordColumns,
    row_rules: RowRules,
    texts: Texts,
    router: Router,
    settings: PredictionSettings,
) -> RecordColumns:
    """Return a copy of `records` with the rules applied."""
    copies = {name: column.copy() for name, column in records.columns.items()}
    columns: Columns = defaultdict(lambda: [UNSET] * len(records), copies)
    for row, rules in row_rules.items():
        if texts.articles[row].no_text:
            continue
        model = router.models[columns["model"][row]]
        editor = _RowEditor(columns, row, model.scheme, rules)
        if model.multi_label:
            applied = editor.edit_label_set()
            if isinstance(model, TagModel) and "entities" in columns:
                editor.add_entities(model.build_entity)
        elif editor.always:
            applied = editor.force_label(settings.top)
        elif applied := editor.find_exclusions(columns["label"][row]):
            wide_settings = replace(settings, top=_MAX_FALLBACK_CLASSES, min_confidence=0.0)
            [record] = router.predict(Texts([texts.articles[row]]), wide_settings).records
            editor.fall_back([record, *record["alternatives"]], settings)
        if applied:
            columns["decided_by"][row], columns["rules"][row] = "rule", applied
    return RecordColumns(dict(columns))


def apply_rules_to_record(record: FacetRecord, rules: list[Any], card: ModelCard) -> FacetRecord:
    """Return a copy of a stored `record` with `rules` applied before its own, without a model.

    An excluded label can therefore fall back only on the record's alternatives.
    """
    rules = [*rules, *(_AppliedRule(**rule) for rule in record.get("rules", ()))]
    columns: Columns = defaultdict(lambda: [UNSET], {k: [value] for k, value in record.items()})
    columns["alternatives"] = [[_Alternative(**item) for item in record["alternatives"]]]
    if "entities" in record:
        columns["entities"] = [[*map(_convert_entity, record["entities"])]]
    editor = _RowEditor(columns, 0, card.scheme, rules)
    top = len(record["alternatives"]) + 1
    settings = PredictionSettings(min_confidence=card.min_confidence, top=top)
    if "labels" in record:
        default_confidences = [record["confidence"]] * len(record["labels"])
        columns["confidences"] = [record.get("confidences", default_confidences)]
        applied = editor.edit_label_set()
        if "entities" in record:
            editor.add_entities(lambda label: _convert_entity(card.build_entity(label)))
    elif editor.always:
        applied = editor.force_label(settings.top)
    elif applied := editor.find_exclusions(record["label"]):
        editor.fall_back(record["alternatives"], settings)
    if not applied:
        return record
    fields = {name: value for name, [value] in columns.items() if value is not UNSET}
    result = msgspec.to_builtins(fields | {"decided_by": "rule", "rules": applied})
    if "ancestors" in record:
        labels = get_labels(result)
        nodes = (node for label in labels for node in card.scheme.hierarchy.get_lineage(label))
        result["ancestors"] = [node for node in dict.fromkeys(nodes) if node not in labels]
    return result


def _convert_entity(entity: Entity | None) -> Any:
    return entity and define_struct(*entity)(**entity)


class _RowEditor:
    def __init__(self, columns: Columns, row: int, scheme: LabelScheme, rules: list[Any]) -> None:
        self._columns, self._row, self._hierarchy = columns, row, scheme.hierarchy
        self._never = [rule for rule in rules if rule.action == "never"]
        self.always = [
            rule
            for rule in rules
            if rule.action == "always" and not self.find_exclusions(rule.label)
        ]

    def find_exclusions(self, label: str | None) -> list[Any]:
        """Return the `never` rules of `label` and of its ancestors."""
        if not (label and self._never):
            return []
        lineage = self._hierarchy.get_lineage(label)
        return [rule for rule in self._never if rule.label in lineage]

    def force_label(self, top: int) -> list[Any]:
        """The model's label becomes the first alternative."""
        rule, label = self.always[0], self._get("label")
        predicted = [_Alternative(label, self._get("confidence"))] if label else []
        alternatives = self._get_allowed([*predicted, *self._get("alternatives")], rule.label)
        self._set_label(rule.label, 1.0)
        self._set("alternatives", alternatives[: top - 1])
        return [rule]

    def fall_back(self, ranking: Sequence[Any], settings: PredictionSettings) -> None:
        """Assign the most probable class of `ranking` that no rule excludes."""
        allowed = self._get_allowed([_Alternative(r["label"], r["confidence"]) for r in ranking])
        if allowed and allowed[0].confidence >= settings.min_confidence:
            best = allowed.pop(0)
            self._set_label(best.label, best.confidence)
        else:
            self._set_label(None, 0.0)
        self._set("alternatives", allowed[: settings.top - 1])

    def edit_label_set(self) -> list[Any]:
        labels = self._get("labels")
        exclusions = [rule for label in labels for rule in self.find_exclusions(label)]
        if not (exclusions or self.always):
            return []
        confidences = {
            label: confidence
            for label, confidence in zip(labels, self._get("confidences"), strict=True)
            if not self.find_exclusions(label)
        } | {rule.label: 1.0 for rule in self.always}
        main_label = next(iter(confidences), None)
        self._set_label(main_label, confidences.get(main_label, 0.0))
        self._set("labels", list(confidences))
        self._set("confidences", list(confidences.values()))
        self._set("alternatives", self._get_allowed(self._get("alternatives"), main_label))
        if "entities" in self._columns and (entities := self._get("entities")):
            self._set("entities", [entity for entity in entities if entity.label in confidences])
        return [*{rule.id: rule for rule in (*self.always, *exclusions)}.values()]

    def add_entities(self, build_entity: Callable[[str], Any]) -> None:
        """Add the entity of each listed tag that a rule assigned."""
        known = {entity.label: entity for entity in self._get("entities")}
        entities = (known.get(label) or build_entity(label) for label in self._get("labels"))
        self._set("entities", list(filter(None, entities)))

    def _get_allowed(self, alternatives: list[Any], main_label: str | None = None) -> list[Any]:
        return [
            alternative
            for alternative in alternatives
            if alternative.label != main_label and not self.find_exclusions(alternative.label)
        ]

    def _set_label(self, label: str | None, confidence: float) -> None:
        if label != self._get("label"):
            # These fields describe the label that is replaced.
            self._set("name", self._hierarchy.names.get(label or "") or UNSET)
            self._set("reason", UNSET if label else _EXCLUDED)
            if "evidence" in self._columns:
                self._set("evidence", [])
        self._set("label", label)
        self._set("confidence", confidence)

    def _get(self, field: str) -> Any:
        return self._columns[field][self._row]

    def _set(self, field: str, value: Any) -> None:
        self._columns[field][self._row] = value
