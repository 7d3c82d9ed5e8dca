"""The nearest-centroid classifier: the class whose mean vector has the highest cosine wins."""

from dataclasses import dataclass
from typing import Self

from ..settings import TrainingSettings
from .base import FitResult
from .examples import Examples, Validation
from .linear import Linear


@dataclass(eq=False)
class Centroid(Linear, tag="Centroid"):
    @classmethod
    def fit(cls, examples: Examples, settings: TrainingSettings) -> Self:
        from .fitting.base_learners import fit_centroids

        return cls.from_weights(fit_centroids(examples))

    @classmethod
    def fit_and_validate(
        cls, examples: Examples, validation: Validation, settings: TrainingSettings
    ) -> FitResult:
        """Stack to correct for class size and overlap, unless `settings.features` is set.

        Explicit features give the plain centroids of the paper's bag of words.
        """
        from .fitting.base_learners import fit_centroids
        from .fitting.stacking import stack_learners

        if settings.features:
            return super().fit_and_validate(examples, validation, settings)
        result = stack_learners(
            {"centroids": fit_centroids}, {"centroids": 1.0}, examples, validation
        )
        return FitResult(
            cls.from_bucket_weights(result.weights, result.short_terms),
            result.scores,
            result.stacking_weights,
            result.margin_exponents,
        )
