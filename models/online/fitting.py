"""Fits the residual of `residual.py` by AdaGrad on the log loss, one example at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...articles.records import Article
from ..features.texts import Texts, iter_chunks
from ..model import DenseModel
from ..native.jit import Array, jit, jit_internal, prefetch
from ..prediction import PredictionSettings
from . import near_copies, residual
from .classes import ExtendedClasses
from .residual import MAX_TERMS, combine_probabilities, compute_inverse_norm
from .update import VERSION, Update, apply_update

_LEARNING_RATE = 0.8
_INTERCEPT_LEARNING_RATE = 0.03
_INITIAL_ACCUMULATOR = np.float32(0.015)
_MIN_DERIVATIVE = 0.003
_SHIFT_LEARNING_RATE = 0.01
_MAX_SHIFT = 3.0
_BATCH_SIZE = 2048


class EncodedArticle(NamedTuple):
    """What the frozen model computes for an article."""

    terms: Array
    values: Array
    probabilities: Array
    signature: Array


class Example(NamedTuple):
    article: EncodedArticle
    labels: Sequence[str]
    review_rate: float | None = None
    """None if `labels` are known to be true. Otherwise they were served and not corrected, and
    this is the fraction of mistakes that get corrected."""
    is_fair: bool = False
    """Whether it was sampled independently of the prediction, so that it can calibrate."""


class _Parameters(NamedTuple):
    weights: Array
    """The last row holds the intercepts."""
    accumulators: Array
    """AdaGrad's sum of squared gradients, for each of `weights`."""
    confidence_shift: Array


def encode_articles(model: DenseModel, articles: Sequence[Article]) -> list[EncodedArticle]:
    encoded = []
    for chunk in iter_chunks(articles, model.chunk_characters):
        scores = model.score(Texts(chunk))
        (rows, terms, values), words = scores.features.vectors, scores.features.words
        signatures = near_copies.compute_signatures(words.hashes, words.word_offsets)
        ends = np.minimum(rows[1:], rows[:-1] + MAX_TERMS)
        # Copies, since a view would keep the whole chunk in memory.
        encoded += [
            EncodedArticle(
                terms[start:end].copy(), values[start:end].copy(), row.copy(), signature.copy()
            )
            for start, end, row, signature in zip(
                rows[:-1].tolist(), ends.tolist(), scores.probabilities, signatures, strict=True
            )
        ]
    return encoded


class ResidualFitter:
    def __init__(self, model: DenseModel, new_labels: Sequence[str] = ()) -> None:
        self._model, self.classes = model, ExtendedClasses(model, new_labels)
        row_count = residual.compute_row_count(len(model.featuriser.keys), self.classes.count)
        shape = row_count + 1, self.classes.count
        self._parameters = _Parameters(
            np.zeros(shape, np.float32), np.zeros(shape, np.float32), np.zeros(1)
        )

    def fit_examples(self, examples: Sequence[Example]) -> list[tuple[str, ...]]:
        """Return the labels that were predicted for each example just before its step."""
        predictions = []
        for start in range(0, len(examples), _BATCH_SIZE):
            batch = examples[start : start + _BATCH_SIZE]
            articles = [example.article for example in batch]
            probabilities = self.classes.extend_probabilities(
                np.array([article.probabilities for article in articles])
            )
            _fit_examples(
                np.cumsum([0, *(len(article.terms) for article in articles)]),
                np.concatenate([article.terms for article in articles]),
                np.concatenate([article.values for article in articles]),
                probabilities,
                *self._encode_labels([example.labels for example in batch]),
                np.array([example.review_rate for example in batch], float),
                np.array([example.is_fair for example in batch]),
                self._parameters,
                self._model.multi_label,
            )
            predictions += self._assign_labels(probabilities)
        return predictions

    def build_update(self, reviewed: Sequence[Example]) -> Update:
        """Near-copies of the last `MAX_SIGNATURES` of `reviewed` get their labels."""
        class_names = self.classes.hierarchy.class_indices.keys()
        reviewed = [e for e in reviewed if not class_names.isdisjoint(e.labels)]
        reviewed = reviewed[-near_copies.MAX_SIGNATURES :]
        signatures = np.array([example.article.signature for example in reviewed], np.uint16)
        weights = self._parameters.weights
        return Update(
            VERSION,
            self._model.id,
            self.classes.new_labels,
            *_quantise_rows(weights[:-1]),
            weights[-1].copy(),
            float(self._parameters.confidence_shift[0]),
            signatures.reshape(-1, near_copies.SIGNATURE_LENGTH),
            *self._encode_labels([example.labels for example in reviewed]),
        )

    def _encode_labels(self, label_sets: Sequence[Sequence[str]]) -> tuple[Array, Array]:
        """Return offsets and class indices. Labels that are not classes are omitted."""
        indices = self.classes.hierarchy.class_indices
        offsets, classes = [0], []
        for labels in label_sets:
            classes += [indices[label] for label in labels if label in indices]
            offsets.append(len(classes))
        return np.array(offsets, np.uint32), np.array(classes, np.uint32)

    def _assign_labels(self, probabilities: Array) -> list[tuple[str, ...]]:
        labels = self.classes.hierarchy.labels
        if not self.classes.multilabel:
            return [(labels[index],) for index in probabilities.argmax(axis=1).tolist()]
        assigned, _ = self.classes.multilabel.assign_labels(probabilities, 0.0)
        return [tuple(labels[index] for index in row.nonzero()[0].tolist()) for row in assigned]


def compile_kernels(model: DenseModel) -> None:
    """Fill the cache of compiled code, so that no process waits for it at the first correction."""
    texts, fitter = Texts([Article(title="Warm-up article")]), ResidualFitter(model)
    examples = [Example(encode_articles(model, texts.articles)[0], model.labels[:1])]
    fitter.fit_examples(examples)
    updated = apply_update(model, fitter.build_update(examples).encode()[0])
    updated.predict_texts(texts, PredictionSettings(explain=True))


@jit
def _fit_examples(
    rows: Array,
    terms: Array,
    values: Array,
    probabilities: Array,
    class_offsets: Array,
    classes: Array,
    review_rates: Array,
    is_fair: Array,
    parameters: _Parameters,
    is_multi_label: bool,
) -> None:
    """Replace each row of `probabilities` by the prediction, then take a step on its example."""
    weights, accumulators, confidence_shift = parameters
    logits, gradient = np.empty((2, weights.shape[1]), np.float32)
    mask, active_buffer = len(weights) - 2, np.empty(len(logits), np.uint32)
    for example, row in enumerate(probabilities):
        start, end = rows[example], rows[example + 1]
        scale = compute_inverse_norm(values[start:end])
        logits[:] = weights[-1]
        for index in range(start, end):
            prefetch(weights, terms[index] & mask)
        for index in range(start, end):
            term_weights, value = weights[terms[index] & mask], values[index] * scale
            for label in range(len(logits)):
                logits[label] += value * term_weights[label]
        labels = classes[class_offsets[example] : class_offsets[example + 1]]
        has_known_word = combine_probabilities(row, logits, is_multi_label) > 0
        if not (has_known_word and (len(labels) or is_multi_label)):
            continue
        if is_fair[example] and not is_multi_label:
            confidence_shift[0] = _calibrate_shift(confidence_shift[0], row, labels)
        probability = _compute_gradient(row, labels, is_multi_label, gradient)
        weight = _compute_weight(probability, review_rates[example])
        gradient *= weight
        active = active_buffer[: _find_active_classes(gradient, active_buffer)]
        _take_step(weights[-1], accumulators[-1], gradient, active, 1.0, _INTERCEPT_LEARNING_RATE)
        for index in range(start, end if len(active) else start):
            term, value = terms[index] & mask, values[index] * scale
            _take_step(weights[term], accumulators[term], gradient, active, value, _LEARNING_RATE)


@jit_internal
def _compute_gradient(row: Array, labels: Array, is_multi_label: bool, gradient: Array) -> float:
    """Write the gradient of -log P(`labels`) with respect to the logits, and return P(`labels`).

    For a single-label model, any one of `labels` counts as correct.
    """
    for label in range(len(row)):
        gradient[label] = row[label]
    if is_multi_label:
        for label in labels:
            gradient[label] -= 1
        probability = 1.0
        for error in gradient:
            probability *= 1 - abs(error)
        return float(probability)
    probability = 1e-30
    for label in labels:
        probability += row[label]
    for label in labels:
        gradient[label] -= row[label] / probability
    return float(probability)


@jit_internal
def _compute_weight(probability: float, review_rate: float) -> np.float32:
    """A label of probability p stays uncorrected with probability 1 - r + r p.

    The gradient of that log likelihood is the gradient of log p times the returned weight.
    """
    if np.isnan(review_rate):
        return np.float32(1)
    return np.float32(review_rate * probability / (1 - review_rate * (1 - probability) + 1e-9))


@jit_internal
def _find_active_classes(gradient: Array, active: Array) -> int:
    """Write the classes whose derivative is not negligible to `active`, and return their count."""
    count = 0
    for label in range(len(gradient)):
        active[count] = label
        count += abs(gradient[label]) > _MIN_DERIVATIVE
    return count


@jit_internal
def _take_step(
    weights: Array, accumulators: Array, gradient: Array, active: Array, value: float, rate: float
) -> None:
    for label in active:
        derivative = gradient[label] * np.float32(value)
        accumulators[label] += derivative * derivative
        step = derivative / np.sqrt(accumulators[label] + _INITIAL_ACCUMULATOR)
        weights[label] -= np.float32(rate) * step


@jit_internal
def _calibrate_shift(shift: float, row: Array, labels: Array) -> float:
    """Return `shift` after a gradient step on the log loss of the top class's confidence."""
    best, is_correct = row.argmax(), False
    for label in labels:
        is_correct |= label == best
    odds = row[best] * np.exp(shift)
    shift += _SHIFT_LEARNING_RATE * (is_correct - odds / (odds + 1 - row[best]))
    return min(max(shift, -_MAX_SHIFT), _MAX_SHIFT)


@jit
def _quantise_rows(weights: Array) -> tuple[Array, Array]:
    """Return the indices and the 8-bit values of the rows that do not round to zero."""
    indices, quantised = np.empty(len(weights), np.uint32), np.empty(weights.shape, np.int8)
    count, scale, limit = 0, np.float32(1 / residual.WEIGHT_UNIT), np.float32(127)
    for index, row in enumerate(weights):
        target, is_nonzero = quantised[count], False
        for label in range(len(row)):
            target[label] = np.int32(min(max(np.rint(row[label] * scale), -limit), limit))
            is_nonzero |= target[label] != 0
        indices[count] = index
        count += is_nonzero
    return indices[:count], quantised[:count]
