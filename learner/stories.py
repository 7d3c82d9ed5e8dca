"""What the learner knows about a story, apart from its text."""

import msgspec

from ..articles.records import FacetRecord, LabelRecord, get_confidence, get_labels
from ..models.labels.verdict import LabelScheme

Labels = tuple[str, ...]


class Predictions(msgspec.Struct, array_like=True, gc=False):
    """Made when a story arrives, before anything is learned from it."""

    updated: Labels
    """By the current model with its update, even while updates are suspended."""
    frozen: Labels
    """By the current model alone."""
    baseline: Labels
    """By the last model that was not promoted by the learner."""


class Feedback(msgspec.Struct, array_like=True, gc=False):
    """One facet of a story. All labels are stored after the label map."""

    predictions: Predictions
    served: Labels
    """Empty if a rule decided, or if no class was assigned."""
    confidence: float
    decision: Labels | None = None
    """The editor's labels."""
    is_audit: bool = False
    true_labels: Labels = ()
    """The labels that arrived with the article."""
    sequence: int = 0
    """Orders the examples. It is renewed by new feedback, and 0 while there has been none."""
    decision_time_ms: int | None = None
    """Identifies the editor's decision, even while a label map renames or drops its labels."""

    @property
    def labels(self) -> Labels | None:
        """The correct labels, if they are known."""
        return self.decision if self.decision is not None else self.true_labels or None

    @property
    def is_fair(self) -> bool:
        """Whether `labels` would be known regardless of the prediction."""
        return self.is_audit or bool(self.true_labels)

    @property
    def is_mistake(self) -> bool:
        return self.labels is not None and {*self.labels} != {*self.served}

    def is_newer_than(self, previous: Feedback, has_new_text: bool) -> bool:
        """Return False if the record of `previous` was only republished, as for a label map."""
        if not self.sequence or self.decision_time_ms != previous.decision_time_ms:
            return True
        return self.decision_time_ms is None and (
            has_new_text or self.decision != previous.decision
        )

    def read_record(self, record: FacetRecord | LabelRecord, scheme: LabelScheme) -> None:
        """Take the decision or the served labels from a record of the final topic."""
        labels = resolve_labels(scheme, get_labels(record))
        if record.get("decided_by") == "editor":
            self.decision, self.is_audit = labels, record.get("audit", False)
            return
        self.decision, self.is_audit = None, False
        is_by_rule = record.get("decided_by") == "rule" or bool(record.get("rules"))
        is_class = all(label in scheme.hierarchy.class_indices for label in labels)
        self.served = labels if is_class and not is_by_rule else ()
        self.confidence = get_confidence(record)


class Story(msgspec.Struct, array_like=True, gc=False):
    id: str
    sequence: int
    """The order of arrival. `Feedback.sequence` is from the same counter."""
    time: float
    """When it was first labelled, in seconds since the Unix epoch."""
    revision: str
    """The position of the article whose text is stored."""
    facets: dict[str, Feedback]
    is_closed: bool = False
    """Whether its review window has ended."""

    def is_example(self, facet: str) -> bool:
        feedback = self.facets[facet]
        return feedback.labels is not None or bool(self.is_closed and feedback.served)


def resolve_labels(scheme: LabelScheme, labels: Labels) -> Labels:
    """Return `labels` in the model's spelling. The label map is not applied to a class."""
    classes = scheme.hierarchy.class_indices
    if all(label in classes for label in labels):
        return labels
    resolved = (
        [label] if label in classes else scheme.normalise_labels([label]) for label in labels
    )
    return tuple(dict.fromkeys(label for group in resolved for label in group))
