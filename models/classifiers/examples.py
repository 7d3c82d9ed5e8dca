"""The training and validation data of a classifier."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..features.weighting import Vectors
from ..labels.hierarchy import Hierarchy
from ..native.jit import Array, Matrix

REDUCED_FRACTION = 2 / 3


class Embeddings(NamedTuple):
    """A text's embedding is `vector @ selector @ table`."""

    selector: Matrix
    """Shape (terms, rows of `table`), with at most one entry per term."""
    table: Array
    class_names: Array
    """The embedding of each class's name."""


class Examples(NamedTuple):
    vectors: Matrix
    targets: Matrix
    """Shape (articles, classes): 1 where the article belongs to the class."""
    hierarchy: Hierarchy
    ids: list[str]
    multi_label: bool
    kinds: Array
    """The kind of each term."""
    excerpts: list[Matrix]
    """The vectors of the same articles, truncated to each excerpt length, shortest first."""
    weights: Array
    """Each article's weight in the loss. The mean is 1."""
    is_reviewed: Array
    """Whether an editor decided each article's labels."""
    time_ranks: Array | None
    """The fraction of the articles that is not newer than each. None for an undated corpus."""
    embeddings: Embeddings | None


class Fold(NamedTuple):
    """Training examples, and held-out texts that affected neither vocabulary nor weights."""

    examples: Examples
    held_out: Matrix
    length_buckets: Array


class HeldOut(NamedTuple):
    """The targets and properties of the held-out texts of all folds, in fold order."""

    targets: Array
    """Dense, with shape (texts, classes)."""
    weights: Array
    term_counts: Array
    """The number of known terms in each text."""
    length_buckets: Array
    """Each text's length bucket, from 0 for the shortest. No bucket is empty."""
    is_full_text: Array
    """Whether each text is a whole article rather than an excerpt."""
    folds: Array
    """The index of each text's fold. In a dated corpus, each fold is a period."""
    size_ratios: Array
    """The size of each text's class in the corpus, divided by its training size in the fold."""
    prior_offsets: Array
    """Shape (texts, classes): the log ratio of a class's fraction among the held-out articles of
    the text's fold to its fraction among that fold's training articles. 0 if undated."""

    def select_rows(self, rows: Array) -> HeldOut:
        return HeldOut(*(column[rows] for column in self))

    def group_by_bucket(self) -> list[Array]:
        return [
            np.flatnonzero(self.length_buckets == bucket)
            for bucket in range(self.length_buckets.max() + 1)
        ]


class Validation(NamedTuple):
    iter_folds: Callable[[], Iterator[Fold]]
    """Builds one fold at a time, since each is nearly as large as the corpus."""
    held_out: HeldOut
    build_reduced_fold: Callable[[], Fold]
    """Builds the first fold again, with `REDUCED_FRACTION` of its training articles."""

    def compute_margin_exponents(self, scores: Array, reduced_scores: Array) -> Array:
        """Return, per length bucket, the log-log slope of the mean margin against training size.

        `scores` starts with those of the first fold. `reduced_scores` are of the reduced fold.
        """
        buckets = self.held_out.length_buckets
        full, reduced = (
            np.bincount(buckets[: len(s)], s.max(axis=1) - s.mean(axis=1), buckets.max() + 1) + 1e-3
            for s in (scores[: len(reduced_scores)], reduced_scores)
        )
        return np.clip(np.log(reduced / full) / np.log(REDUCED_FRACTION), -1, 1)


def convert_to_vectors(matrix: Matrix) -> Vectors:
    terms = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
    return Vectors(matrix.indptr.astype(np.int64), terms, matrix.data)
