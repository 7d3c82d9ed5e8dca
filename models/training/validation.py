"""Build the validation set: held-out articles and their excerpts, grouped into length buckets."""

from collections.abc import Callable, Iterator
from itertools import pairwise, starmap

import numpy as np
from scipy.sparse import vstack

from ..classifiers.examples import REDUCED_FRACTION, Fold, HeldOut, Validation
from ..native.jit import Array, Matrix
from .corpus import MIN_DATED_FRACTION
from .dataset import FittedVocabulary, TermCounts
from .splits import MAX_SCORES, compute_held_out_weights

EXCERPT_WEIGHT = 1 / 3
"""Relative to a full article of the same length, which better represents short input."""
MIN_BUCKET_SIZE = 30
PRIOR_SMOOTHING = 5.0
"""The number of articles added to a class's actual and expected held-out counts."""

TrainingTargetsFunction = Callable[[Array], tuple[Array, Matrix]]
"""Maps the usable labelled rows to all training rows, pseudo-labelled too, and their targets."""


def build_validation(
    counts: TermCounts,
    splits: list[tuple[Array, Array]],
    get_training_targets: TrainingTargetsFunction,
    class_weights: Array,
    report_progress: Callable[[str], object],
) -> tuple[Validation, list[int]]:
    """Return the validation set, and the maximum term count of each length bucket but the last."""
    targets, form_count = counts.corpus.targets, len(counts.excerpts) + 1
    held_out_count = sum(len(held_out_rows) for _, held_out_rows in splits)
    excerpt_stride = -(-3 * held_out_count * targets.shape[1] // MAX_SCORES)

    def select_rows_by_form(held_out_rows: Array) -> list[Array]:
        return [held_out_rows[::excerpt_stride]] * (form_count - 1) + [held_out_rows]

    def build_held_out_vectors(vocabulary: FittedVocabulary, held_out_rows: Array) -> Matrix:
        blocks = starmap(vocabulary.build_vectors, enumerate(select_rows_by_form(held_out_rows)))
        return vstack(list(blocks), "csr")

    vocabularies, fold_vectors, rows, forms = [], [], [], []
    for train_rows, held_out_rows in splits:
        vocabularies.append(counts.fit_vocabulary(*get_training_targets(train_rows)))
        fold_vectors.append(build_held_out_vectors(vocabularies[-1], held_out_rows))
        rows_by_form = select_rows_by_form(held_out_rows)
        rows += rows_by_form
        forms += [np.full(len(form_rows), form) for form, form_rows in enumerate(rows_by_form)]
    rows, forms = np.concatenate(rows), np.concatenate(forms)
    lengths = [np.diff(fold.indptr) for fold in fold_vectors]
    limits = _choose_bucket_limits(np.concatenate(lengths), forms)
    buckets = [np.searchsorted(limits, fold) for fold in lengths]

    def iter_folds() -> Iterator[Fold]:
        for number, (vocabulary, *held_out) in enumerate(
            zip(vocabularies, fold_vectors, buckets, strict=True), 1
        ):
            report_progress(f"Validating, fold {number} of {len(splits)}")
            yield Fold(vocabulary.build_examples(), *held_out)
        report_progress("Fitting")

    def build_reduced_fold() -> Fold:
        first = vocabularies[0]
        indices = np.random.default_rng(0).permutation(len(first.rows))
        sample = indices[: round(REDUCED_FRACTION * len(indices))]
        sample = np.union1d(sample, first.targets.argmax(axis=0))  # No class may be empty.
        vocabulary = counts.fit_vocabulary(first.rows[sample], first.targets[sample])
        vectors = build_held_out_vectors(vocabulary, splits[0][1])
        return Fold(vocabulary.build_examples(), vectors, buckets[0])

    is_full_text = forms == form_count - 1
    weights = compute_held_out_weights(targets, rows) * np.where(is_full_text, 1, EXCERPT_WEIGHT)
    weights *= class_weights[targets.indices[targets.indptr[rows]]]
    truth = targets[rows].astype(bool).toarray()
    folds = np.repeat(np.arange(len(splits)), [len(fold) for fold in lengths])
    prior_offsets = np.zeros(truth.shape, np.float32)
    if np.isfinite(counts.corpus.timestamps).mean() >= MIN_DATED_FRACTION:
        for fold, split in enumerate(splits):
            prior_offsets[folds == fold] = _compute_prior_offsets(
                targets, *split, truth[folds == fold]
            )
    held_out = HeldOut(
        truth,
        weights,
        np.concatenate(lengths),
        np.concatenate(buckets),
        is_full_text,
        folds,
        _compute_size_ratios(targets, splits, truth, folds),
        prior_offsets,
    )
    return Validation(iter_folds, held_out, build_reduced_fold), limits


def _compute_size_ratios(
    targets: Matrix, splits: list[tuple[Array, Array]], truth: Array, folds: Array
) -> Array:
    """Return `HeldOut.size_ratios`. A small class's ratio is smoothed towards the corpus's."""
    sizes = targets.sum(axis=0)
    fold_sizes = np.array([targets[train_rows].sum(axis=0) for train_rows, _ in splits])
    fold_ratios = sizes.sum() / fold_sizes.sum(axis=1, keepdims=True)
    ratios = (sizes + PRIOR_SMOOTHING * fold_ratios) / (fold_sizes + PRIOR_SMOOTHING)
    return np.mean(ratios[folds], axis=1, where=truth)


def _compute_prior_offsets(
    targets: Matrix, train_rows: Array, held_out_rows: Array, truth: Array
) -> Array:
    """Return each class's log ratio of its actual to its expected number of held-out articles.

    A row of the result does not count its own labels in `truth`, which would leak them.
    """
    actual, train_sizes = targets[held_out_rows].sum(axis=0), targets[train_rows].sum(axis=0)
    expected = train_sizes * (actual.sum() / train_sizes.sum())
    return np.log((actual - truth + PRIOR_SMOOTHING) / (expected + PRIOR_SMOOTHING))


def _choose_bucket_limits(lengths: Array, forms: Array) -> list[int]:
    """End each bucket at the 99th percentile length of one form (headline or teaser), or at the
    geometric midpoint to the next form if that is lower."""
    limits = [-1]
    for shorter, longer in pairwise(lengths[forms == form] for form in np.unique(forms)):
        midpoint = np.sqrt(np.median(shorter) * np.median(longer))
        limit = int(min(np.quantile(shorter, 0.99), midpoint))
        bucket_size = np.sum((lengths > limits[-1]) & (lengths <= limit))
        if min(bucket_size, np.sum(lengths > limit)) >= MIN_BUCKET_SIZE:
            limits.append(limit)
    return limits[1:]
