"""The default classifier: SVMs, centroids and naive Bayes, stacked into one linear model."""

from dataclasses import dataclass
from typing import Self

from ..settings import TrainingSettings
from .base import FitResult
from .examples import Examples, Validation
from .linear import Linear


@dataclass(eq=False)
class Svm(Linear, tag="Svm"):
    @classmethod
    def fit(cls, examples: Examples, settings: TrainingSettings) -> Self:
        from .fitting.base_learners import fit_svm
        from .fitting.embedding_learners import fit_joint_svm

        learner = fit_joint_svm if examples.embeddings else fit_svm
        return cls.from_weights(learner(examples, settings.cost))

    @classmethod
    def fit_and_validate(
        cls, examples: Examples, validation: Validation, settings: TrainingSettings
    ) -> FitResult:
        from .fitting.base_learners import build_default_learners, get_prior_stacking_weights
        from .fitting.stacking import stack_learners

        result = stack_learners(
            build_default_learners(examples, settings.cost),
            get_prior_stacking_weights(examples),
            examples,
            validation,
        )
        return FitResult(
            cls.from_bucket_weights(result.weights, result.short_terms),
            result.scores,
            result.stacking_weights,
            result.margin_exponents,
        )
