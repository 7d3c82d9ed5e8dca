"""The classes of an updated model: those of the frozen model, and new ones."""

from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from ...articles.records import normalize_label
from ..confidence import MultilabelCalibrator
from ..label_records import RecordBuilder
from ..labels.hierarchy import Hierarchy
from ..model import DenseModel
from ..native.jit import Array

MAX_NEW_CLASSES = 32
_NEW_CLASS_PROBABILITY = 0.01
"""Replaces the frozen probability of a new class. A few examples then suffice to predict it."""
_NEW_CLASS_THRESHOLD = 0.5
_LATEST_CLASSES: WeakKeyDictionary[DenseModel, ExtendedClasses] = WeakKeyDictionary()


class ExtendedClasses:
    def __init__(self, model: DenseModel, new_labels: Sequence[str]) -> None:
        self.new_labels = list(new_labels)
        self.hierarchy = _extend_hierarchy(model.hierarchy, new_labels)
        self.scheme = (
            replace(model.scheme, hierarchy=self.hierarchy) if new_labels else model.scheme
        )
        self.count = len(self.hierarchy.labels)
        self._columns = np.array([self.hierarchy.class_indices[label] for label in model.labels])
        self.frozen_indices = np.full(self.count, -1)
        """Each class's index in the frozen model, or -1 for a new class."""
        self.frozen_indices[self._columns] = np.arange(len(model.labels))
        self.multilabel: MultilabelCalibrator | None = None
        if isinstance(calibrator := model.confidence, MultilabelCalibrator):
            thresholds = np.full(self.count, _NEW_CLASS_THRESHOLD, np.float32)
            thresholds[self._columns] = calibrator.thresholds
            offsets = np.zeros(len(calibrator.trailing) * self.count, np.float32)
            self.multilabel = replace(calibrator, thresholds=thresholds, offsets=offsets)
        self.record_builder = RecordBuilder(model.id, self.hierarchy, self.multilabel)

    def extend_probabilities(self, frozen: Array) -> Array:
        """Return `frozen` with a column for each new class: `frozen` itself if there is none."""
        if not self.new_labels:
            return frozen
        extended = frozen.take(self.frozen_indices, axis=1)
        # The sum is below 1 for an out-of-domain text, and 0 for one without a known word.
        weights = np.minimum(frozen.sum(axis=1, keepdims=True), 1)
        extended[:, self.frozen_indices < 0] = _NEW_CLASS_PROBABILITY * weights
        return extended


def get_extended_classes(model: DenseModel, new_labels: Sequence[str]) -> ExtendedClasses:
    """Return the same object until `new_labels` changes: serving compares schemes by identity."""
    classes = _LATEST_CLASSES.get(model)
    if not classes or classes.new_labels != list(new_labels):
        classes = _LATEST_CLASSES[model] = ExtendedClasses(model, new_labels)
    return classes


def _extend_hierarchy(hierarchy: Hierarchy, new_labels: Sequence[str]) -> Hierarchy:
    if not new_labels:
        return hierarchy
    lineages = [[*hierarchy.get_lineage(label)[:-1], label] for label in new_labels]
    aliases = {normalize_label(node): node for lineage in lineages for node in lineage}
    return Hierarchy(
        sorted(hierarchy.lineages + lineages), aliases | hierarchy.aliases, hierarchy.names
    )
