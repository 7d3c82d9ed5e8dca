"""An online update as a stored value, and a model that is served with one."""

from dataclasses import dataclass
from typing import Any, TypeIs

import numpy as np

from ...articles.output.columns import RecordColumns
from ..errors import ModelError
from ..explain import find_evidence_words
from ..features.texts import Texts
from ..model import DenseModel, Scores
from ..native.jit import Array
from ..native.simd import LANES
from ..prediction import PredictionBatch, PredictionSettings, Predictor
from ..storage import model_file
from ..storage.parts import Part
from . import near_copies, residual
from .classes import MAX_NEW_CLASSES, get_extended_classes

VERSION = 1


@dataclass(eq=False)
class Update(Part, tag="Update"):
    """Classes are numbered as in `ExtendedClasses`. It contains no text of any story."""

    version: int
    model: str
    new_labels: list[str]
    row_indices: Array
    """The rows of the residual's weight matrix that are not zero."""
    weights: Array
    intercepts: Array
    confidence_shift: float
    """Added to the log odds of a single-label model's top class."""
    signatures: Array
    """The signatures of reviewed stories, oldest first."""
    class_offsets: Array
    classes: Array
    """Story `s` has the classes `classes[class_offsets[s] : class_offsets[s + 1]]`."""

    def __post_init__(self) -> None:
        self.validate_field("version", self.version == VERSION, f"be {VERSION}: upgrade newsdesk")
        is_valid = len({*filter(None, self.new_labels)}) == len(self.new_labels) <= MAX_NEW_CLASSES
        self.validate_field("new_labels", is_valid, f"be at most {MAX_NEW_CLASSES} distinct labels")
        self.validate_array("intercepts", np.float32, None)
        self.validate_array("row_indices", np.uint32, None)
        self.validate_array("weights", np.int8, len(self.row_indices), len(self.intercepts))
        self.validate_field("confidence_shift", abs(self.confidence_shift) <= 10, "be in [-10, 10]")
        self.validate_array("signatures", np.uint16, None, near_copies.SIGNATURE_LENGTH)
        count, max_count = len(self.signatures), near_copies.MAX_SIGNATURES
        self.validate_field("signatures", count <= max_count, f"be at most {max_count}", count)
        self.validate_array("class_offsets", np.uint32, count + 1)
        self.validate_array("classes", np.uint32, None)
        is_valid = np.all(self.classes < len(self.intercepts))
        self.validate_field("classes", is_valid, f"be below {len(self.intercepts)}")

    def encode(self) -> tuple[bytes, str]:
        """Return the stored form of the update, and its id, which is the hash of its content."""
        update_id = model_file.compute_model_id(self)
        return model_file.encode(self, update_id), update_id


def is_updatable(model: object) -> TypeIs[DenseModel]:
    """kNN's evidence is its neighbours, which cannot explain a label that a residual changed."""
    return isinstance(model, DenseModel) and model.method != "knn"


def apply_update(model: Predictor, content: bytes) -> Predictor:
    """Return `model` with the encoded update `content`, or `model` itself if it is empty."""
    if not content:
        return model
    try:
        if not is_updatable(model):
            raise ModelError(f"the method {model.method} takes no updates")
        return UpdatedModel(model, *model_file.decode(Update, content))
    except ModelError as error:
        raise ModelError(f"cannot apply the update to model {model.id}: {error}") from None


class UpdatedModel:
    def __init__(self, model: DenseModel, update: Update, update_id: str) -> None:
        update.validate_field("model", update.model == model.id, f"be {model.id!r}")
        are_new = model.hierarchy.class_indices.keys().isdisjoint(update.new_labels)
        update.validate_field("new_labels", are_new, "not be classes of the model")
        self._model, self.update_id = model, update_id
        self._classes = classes = get_extended_classes(model, update.new_labels)
        row_count = residual.compute_row_count(len(model.featuriser.keys), classes.count)
        update.validate_array("intercepts", np.float32, classes.count)
        is_valid = np.all(update.row_indices < row_count)
        update.validate_field("row_indices", is_valid, f"be below {row_count}")
        self._lanes = residual.expand_weights(update.row_indices, update.weights, row_count)
        self._intercepts = np.pad(update.intercepts, (0, -classes.count % LANES))
        self._confidence_shift = float(update.confidence_shift)
        self._signatures = update.signatures
        slots = near_copies.build_index(update.signatures)
        self._reviewed = update.signatures, slots, update.class_offsets, update.classes
        self.scheme = classes.scheme
        self.id, self.history, self.names = model.id, model.history, model.names
        self.method, self.language = model.method, model.language
        self.multi_label, self.calibrated = model.multi_label, model.calibrated
        self.chunk_characters, self.label_fractions = model.chunk_characters, model.label_fractions

    def compute_coverage(self, texts: Texts) -> Array:
        return self._model.compute_coverage(texts)

    def predict_texts(self, texts: Texts, settings: PredictionSettings) -> PredictionBatch:
        scores = self._model.score(texts)
        scores = scores._replace(probabilities=self._compute_probabilities(scores))
        batch = self._model.build_records(
            texts.articles, scores, settings, self._classes.record_builder, self._build_evidence
        )
        update_ids = [self.update_id] * len(texts.articles)
        return batch._replace(records=RecordColumns(batch.records.columns | {"update": update_ids}))

    def _compute_probabilities(self, scores: Scores) -> Array:
        probabilities = self._classes.extend_probabilities(scores.probabilities)
        residual.apply_residual(
            *scores.features.vectors,
            probabilities,
            self._lanes,
            self._intercepts,
            self._confidence_shift,
            self.multi_label,
        )
        if len(self._signatures):
            words = scores.features.words
            queries = near_copies.compute_signatures(words.hashes, words.word_offsets)
            near_copies.apply_near_copies(queries, probabilities, *self._reviewed, self.multi_label)
        return probabilities

    def _build_evidence(self, scores: Scores, top_classes: Array) -> list[list[Any]]:
        """Add the residual's contributions to the classifier's, in units of its scores."""
        vectors, buckets = scores.features.vectors, scores.length_buckets
        frozen_classes = self._classes.frozen_indices[top_classes]
        contributions = self._model.classifier.compute_contributions(
            vectors, buckets, np.maximum(frozen_classes, 0)
        )
        contributions *= np.repeat(frozen_classes >= 0, np.diff(vectors.rows))
        inverse_temperatures = np.take(self._model.confidence.inverse_temperature, buckets)
        residual.add_contributions(
            *vectors,
            top_classes,
            1 / np.maximum(inverse_temperatures, 1e-3),
            self._lanes.reshape(-1, len(self._intercepts)),
            contributions,
        )
        return find_evidence_words(scores.features, contributions)
