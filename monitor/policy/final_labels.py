"""A story's final labels: the editor's, else a rule's or the model's, under today's names."""

from collections.abc import Mapping
from typing import Any, cast

from ...articles.records import Alternative, FacetRecord, LabelRecord, get_labels
from ...articles.stories import get_hidden_reason, redact_fields
from ..store import decisions, revisions
from ..store.decisions import Decision
from ..store.revisions import LabelRow
from ..store.sql import FIRST_FACET, Sql, get_public_statuses
from .vocabulary import Vocabularies, Vocabulary

_DROPPED_REASON = "the label map of the model in service drops its label"
# The fields of a prediction that still hold after an editor has decided.
_KEPT_FIELDS = "model", "update", "rules"


class FinalLabelResolver:
    """Valid within the transaction `sql`."""

    def __init__(self, sql: Sql) -> None:
        self._sql, self.vocabularies = sql, Vocabularies(sql)
        self.public_statuses = get_public_statuses(sql)

    def resolve_labels(
        self, row: LabelRow, decision: Decision | None, facet: str = FIRST_FACET
    ) -> list[str]:
        """Return the final labels of `facet`. The editor's win, unless all of them were dropped."""
        if decision and (labels := self.resolve_decision(decision)) is not None:
            return labels
        row = row.select_facet(facet)
        return self.rename_labels(row.assigned_labels, row.model, facet)

    def resolve_decision(
        self, decision: Decision, until_ms: float = float("inf")
    ) -> list[str] | None:
        """Return the labels of `decision` as of `until_ms`, or None if all were dropped."""
        vocabulary = self.vocabularies[decision.facet]
        renamed = (vocabulary.rename_decided_label(x, decision, until_ms) for x in decision.labels)
        labels = list(dict.fromkeys(filter(None, renamed)))
        return labels if labels or not decision.labels else None

    def rename_labels(self, labels: list[str], model: str, facet: str) -> list[str]:
        renamed = (self.vocabularies[facet].rename_label(label, model) for label in labels)
        return list(dict.fromkeys(filter(None, renamed)))

    def build_record(
        self, predicted: LabelRecord, facet_decisions: Mapping[str, Decision]
    ) -> LabelRecord:
        """Return the final record for the label record `predicted`, redacted if it is hidden."""
        is_hidden = bool(get_hidden_reason(predicted, self.public_statuses))
        if facet_decisions or "facets" in predicted or self.has_renamings(predicted):
            facets = revisions.split_facets(predicted)
            for facet in facet_decisions.keys() - facets.keys():
                facets[facet] = FacetRecord(label=None, confidence=0.0, alternatives=[], model="")
            for facet, fields in facets.items():
                facets[facet] = self._resolve_facet(facet, fields, facet_decisions, is_hidden)
            record = revisions.join_facets(predicted, facets)
        else:
            record = predicted.copy()
            record.setdefault("decided_by", "model")
        return redact_fields(record) if is_hidden else record

    def has_renamings(self, record: LabelRecord) -> bool:
        """Return whether a label map may apply to any facet of `record`."""
        return self.vocabularies[FIRST_FACET].has_renamings(record["model"]) or any(
            self.vocabularies[facet].has_renamings(fields["model"])
            for facet, fields in record.get("facets", {}).items()
        )

    def _resolve_facet(
        self,
        facet: str,
        predicted: FacetRecord,
        facet_decisions: Mapping[str, Decision],
        is_hidden: bool,
    ) -> FacetRecord:
        vocabulary, decision = self.vocabularies[facet], facet_decisions.get(facet)
        fields = _rename_prediction(predicted, vocabulary)
        if not decision or (labels := self.resolve_decision(decision)) is None:
            return {"decided_by": "model"} | fields  # pyright: ignore[reportReturnType]
        # Any tag that an editor adds may be a name, which must not appear on a hidden story.
        is_multi_label = "labels" in fields or len(labels) > 1 or vocabulary.is_multi_label
        has_names = "entities" in fields or (is_hidden and is_multi_label)
        fields = _apply_decision(fields, labels, vocabulary, has_names)
        fields["audit"] = decisions.is_audited(self._sql, decision)
        if decision.editor:
            fields["editor"] = decision.editor
        original_labels = self.resolve_decision(decision, until_ms=decision.timestamp_ms)
        if original_labels and original_labels != labels:
            fields["previous_label"] = next(
                (label for label in original_labels if label not in labels), original_labels[0]
            )
        return fields


def _apply_decision(
    predicted: FacetRecord, labels: list[str], vocabulary: Vocabulary, has_names: bool
) -> FacetRecord:
    """The labels that the editor confirmed keep their order, so the main label stays first."""
    confirmed = [label for label in (predicted["label"], *get_labels(predicted)) if label in labels]
    if "labels" in predicted:
        labels = list(dict.fromkeys(filter(None, confirmed + labels)))
    fields: dict[str, Any] = {
        "label": next(iter(labels), None),
        "confidence": float(bool(labels)),
        "alternatives": [],
    }
    fields |= {name: value for name, value in predicted.items() if name in _KEPT_FIELDS}
    if "labels" in predicted or len(labels) != 1:
        fields |= {"labels": labels, "confidences": [1.0] * len(labels), "labels_confidence": 1.0}
    if has_names:
        entities = {entity["label"]: entity for entity in predicted.get("entities", ())}
        fields["entities"] = [
            entities.get(label) or vocabulary.build_entity(label)
            for label in labels
            if label in entities or label not in confirmed
        ]
    fields["decided_by"] = "editor"
    return _add_derived_fields(cast(FacetRecord, fields), predicted, vocabulary)


def _rename_prediction(predicted: FacetRecord, vocabulary: Vocabulary) -> FacetRecord:
    """Apply the label maps of later models. Merged labels take their highest confidence."""
    if not vocabulary.has_renamings(model := predicted["model"]):
        return predicted
    old_labels = get_labels(predicted)
    renamed = [vocabulary.rename_label(label, model) for label in old_labels]
    confidences: dict[str, float] = {}
    old_confidences = predicted.get("confidences") or [predicted["confidence"]] * len(renamed)
    for label, confidence in zip(renamed, old_confidences, strict=False):
        if label:
            confidences[label] = max(confidence, confidences.get(label, 0.0))
    fields = predicted.copy()
    alternatives: dict[str, Alternative] = {}
    for alternative in predicted["alternatives"]:
        if label := vocabulary.rename_label(alternative["label"], model):
            alternatives.setdefault(
                label, {"label": label, "confidence": alternative["confidence"]}
            )
    fields["alternatives"] = list(alternatives.values())
    if tuple(renamed) == old_labels:
        return fields
    fields["label"], fields["confidence"] = next(iter(confidences.items()), (None, 0.0))
    fields["alternatives"] = [a for label, a in alternatives.items() if label != fields["label"]]
    fields["previous_label"] = predicted["label"]
    if "labels" in fields:
        fields["labels"] = list(confidences)
    if "confidences" in fields:
        fields["confidences"] = list(confidences.values())
    if "entities" in fields:
        fields["entities"] = [
            {**entity, "label": label}
            for entity in fields["entities"]
            if (label := vocabulary.rename_label(entity["label"], model))
        ]
    if not confidences:
        fields["reason"] = _DROPPED_REASON
    return _add_derived_fields(fields, predicted, vocabulary)


def _add_derived_fields(
    fields: FacetRecord, predicted: FacetRecord, vocabulary: Vocabulary
) -> FacetRecord:
    fields.pop("name", None)
    kept_name = predicted.get("name") if fields["label"] == predicted["label"] else None
    if name := vocabulary.get_name(fields["label"] or "") or kept_name:
        fields["name"] = name
    if "ancestors" in predicted:
        fields["ancestors"] = vocabulary.list_ancestors(list(get_labels(fields)))
    return fields
