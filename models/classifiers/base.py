"""The interface of every classifier: fit, score and explain."""

import importlib
from typing import Any, ClassVar, NamedTuple, Self, get_args

import numpy as np

from ..explain import find_evidence_words
from ..features.featuriser import Features
from ..features.texts import CHUNK_CHARACTERS
from ..features.weighting import Vectors
from ..native.jit import Array, Matrix
from ..settings import Method, TrainingSettings
from ..storage.parts import Part
from .examples import Examples, Fold, Validation, convert_to_vectors

_BATCH_SIZE = 256


class FitResult(NamedTuple):
    classifier: Classifier
    scores: Array
    """The scores of the held-out texts, each from a classifier that was not trained on it."""
    stacking_weights: dict[str, float]
    """The weight of each base learner. Empty without stacking."""
    margin_exponents: Array
    """Per length bucket: a margin is proportional to the training size to this power."""


class Classifier(Part, tag="Classifier"):
    """A subclass implements `fit`, `shape`, `compute_scores`, and either `compute_contributions`
    or `build_evidence`.

    `buckets` holds each article's length bucket, for classifiers with weights per bucket.
    """

    is_dense: ClassVar[bool] = False
    """Whether it stores a weight per term and class, so that more classes allow fewer terms."""
    chunk_characters = CHUNK_CHARACTERS
    """The preferred number of characters per call."""

    @classmethod
    def fit(cls, examples: Examples, settings: TrainingSettings) -> Self:
        raise NotImplementedError

    @classmethod
    def fit_and_validate(
        cls, examples: Examples, validation: Validation, settings: TrainingSettings
    ) -> FitResult:
        def score_fold(fold: Fold) -> Array:
            return cls.fit(fold.examples, settings).score_matrix(fold.held_out, fold.length_buckets)

        scores = np.concatenate(list(map(score_fold, validation.iter_folds())))
        reduced_scores = score_fold(validation.build_reduced_fold())
        exponents = validation.compute_margin_exponents(scores, reduced_scores)
        return FitResult(cls.fit(examples, settings), scores, {}, exponents)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of terms and the number of classes."""
        raise NotImplementedError

    def compute_scores(self, vectors: Vectors, buckets: Array) -> Array:
        """Return shape (articles, classes). A higher score means a more probable class."""
        raise NotImplementedError

    def compute_contributions(self, vectors: Vectors, buckets: Array, classes: Array) -> Array:
        """Return the contribution of each term of `vectors` to its article's entry in `classes`."""
        raise NotImplementedError

    def build_evidence(
        self, features: Features, buckets: Array, classes: Array, labels: list[str]
    ) -> list[list[Any]]:
        """Return the `evidence` column: a list of `Evidence` items per article."""
        return find_evidence_words(
            features, self.compute_contributions(features.vectors, buckets, classes)
        )

    def score_matrix(self, matrix: Matrix, buckets: Array) -> Array:
        """Score `matrix` in batches, since the RBF kernel allocates a dense row per article."""
        batches = (
            slice(start, start + _BATCH_SIZE) for start in range(0, len(buckets), _BATCH_SIZE)
        )
        return np.concatenate(
            [
                self.compute_scores(convert_to_vectors(matrix[rows]), buckets[rows])
                for rows in batches
            ]
        )


def load_classifier_types() -> dict[str, type[Classifier]]:
    """Return the classifier type of each method: `svm` is the class `Svm` in the module `svm`."""
    modules = {name: importlib.import_module(f".{name}", __package__) for name in get_args(Method)}
    return {name: getattr(module, name.title()) for name, module in modules.items()}
