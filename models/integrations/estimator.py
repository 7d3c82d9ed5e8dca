"""A model as a scikit-learn classifier."""
# ruff: noqa: N803, N806 (scikit-learn names the input `X`)

import dataclasses
from typing import Any, Self

import numpy as np
from msgspec.structs import replace
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets, is_multilabel
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from ... import models
from ...articles.errors import NewsdeskError
from ...articles.frames import is_frame, iter_rows, parse_row
from ...articles.records import Article, get_labels, normalize_label
from ..native.jit import Array
from ..settings import TrainingSettings

# These settings do not apply: `y` alone defines the classes, and every row is used for training.
_EXCLUDED_FIELDS = ("label_map", "since", "multi_label")
_Parameters: Any = dataclasses.make_dataclass(
    "_Parameters",
    [
        (f.name, f.type, f.default)
        for f in dataclasses.fields(TrainingSettings)
        if f.name not in _EXCLUDED_FIELDS
    ],
    kw_only=True,
    repr=False,
    eq=False,
)


class NewsClassifier(_Parameters, ClassifierMixin, BaseEstimator):
    """Its parameters are the options of `train`, such as `method`, `language` and `cost`.

    `X` holds a text or a record per article, or is a table with columns such as title and body.
    `y` holds a class per article, or is an indicator matrix for multi-label classification.
    After `fit`, `model_` is the trained model, which can be saved for the worker to serve.
    """

    def fit(self, X: Any, y: Any) -> Self:
        if y is None:
            raise ValueError("NewsClassifier requires y to be passed, but the target y is None")
        articles = _to_articles(X)
        check_consistent_length(articles, y)
        check_classification_targets(y)
        if multi_label := is_multilabel(y):
            indicators = y.toarray() if issparse(y) else np.asarray(y)
            classes, truths = np.arange(indicators.shape[1]), map(np.flatnonzero, indicators)
        else:
            classes, class_indices = np.unique(column_or_1d(y, warn=True), return_inverse=True)
            truths = class_indices[:, None]
        labels = _to_labels(classes)
        # Use the row index as the id, so that no row replaces another as a later revision.
        corpus = [
            replace(article, id=str(row), labels=tuple(labels[n] for n in truth), status=None)
            for row, (article, truth) in enumerate(zip(articles, truths, strict=True))
        ]
        try:
            self.model_ = models.train(corpus, multi_label=multi_label, **self.get_params())
        except NewsdeskError as error:
            raise ValueError(str(error)) from None
        self.classes_ = classes
        return self

    def predict(self, X: Any) -> Array:
        check_is_fitted(self)
        if not self.model_.multi_label:
            return self.classes_[self.predict_proba(X).argmax(axis=1)]
        predictions = map(get_labels, self.model_.classify(_to_articles(X)))
        labels = _to_labels(self.classes_)
        indicators = [[label in predicted for label in labels] for predicted in predictions]
        return np.array(indicators, int).reshape(-1, len(labels))

    def predict_proba(self, X: Any) -> Array:
        """Return a column for each of `classes_`. Rows sum to 1 unless the model is multi-label."""
        check_is_fitted(self)
        model = self.model_
        probabilities = model.predict_probabilities(_to_articles(X)).astype(float)
        if not model.multi_label:
            # An article with no known word gets the class distribution of the training data.
            probabilities[~probabilities.any(axis=1)] = [
                model.label_fractions[label] for label in model.labels
            ]
        column_by_key = {
            normalize_label(label): column for column, label in enumerate(model.labels)
        }
        columns = np.array(
            [column_by_key.get(normalize_label(x), -1) for x in _to_labels(self.classes_)]
        )
        probabilities = np.where(columns < 0, 0, probabilities[:, columns])
        if model.multi_label:
            return probabilities
        # Spread the probability reserved for unknown classes uniformly, preserving the ranking.
        probabilities += (1 - probabilities.sum(axis=1, keepdims=True)).clip(min=0) / len(columns)
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.dict = tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        tags.classifier_tags.multi_label = True
        return tags


def _to_articles(X: Any) -> list[Article]:
    if isinstance(X, str | bytes | dict) or issparse(X):
        raise ValueError(f"X must hold texts or records, not be a {type(X).__name__}")
    if not is_frame(X) and getattr(X, "ndim", 1) != 1:
        X = column_or_1d(X, dtype=object)
    try:
        return [parse_row(*row) for row in enumerate(iter_rows(X))]
    except NewsdeskError as error:
        raise ValueError(f"X must hold texts or records: {error}") from None


def _to_labels(classes: Array) -> list[str]:
    """Return the class names, which may be paths, or indices if the names' keys are not unique."""
    labels = [str(name) for name in classes]
    keys = set(filter(None, map(normalize_label, labels)))
    return labels if len(keys) == len(labels) else [str(n) for n in range(len(labels))]
