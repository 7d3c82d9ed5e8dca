"""Exact k nearest neighbours by cosine. Each neighbour's vote is weighted by its cosine."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...articles.records import Evidence
from ..explain import MAX_EVIDENCE_ITEMS
from ..features.featuriser import Features
from ..features.texts import CHUNK_CHARACTERS
from ..features.weighting import Vectors
from ..native.jit import Array, jit, select_top_k
from ..settings import TrainingSettings
from .base import Classifier
from .examples import Examples
from .inverted_index import (
    DenseTables,
    InvertedIndex,
    PostingArrays,
    Postings,
    add_products,
    compute_cosines,
)

_MAX_COSINES_PER_BATCH = 5_000_000
"""Articles are processed in batches, each of which makes one pass over the stored articles."""
_MIN_BATCH_SIZE = 32


@dataclass(eq=False)
class Knn(Classifier, tag="Neighbours"):
    articles: InvertedIndex
    classes: Postings
    """Shape (stored articles, classes)."""
    ids: list[str]
    k: int

    # Each chunk costs a pass over the stored articles, which outweighs cache locality.
    chunk_characters = 2 * CHUNK_CHARACTERS

    @classmethod
    def fit(cls, examples: Examples, settings: TrainingSettings) -> Self:
        articles, k = Postings.from_matrix(examples.vectors.T), min(settings.k, len(examples.ids))
        votes = (examples.targets * examples.weights[:, None]).tocsr()
        return cls(InvertedIndex(articles), Postings.from_matrix(votes), examples.ids, k)

    def __post_init__(self) -> None:
        count = len(self.ids)
        for name, actual in ("articles", self.articles.count), ("classes", self.classes.term_count):
            self.validate_field(name, actual == count, f"have one entry per id ({count})", actual)
        self.validate_field("k", 0 < self.k <= count, f"be from 1 to {count}")

    @property
    def shape(self) -> tuple[int, int]:
        return self.articles.postings.term_count, self.classes.width

    def compute_scores(self, vectors: Vectors, buckets: Array) -> Array:
        return _count_votes(*self.find_neighbours(vectors), self.classes.arrays, self.classes.width)

    def build_evidence(
        self, features: Features, buckets: Array, classes: Array, labels: list[str]
    ) -> list[list[Evidence]]:
        nearest, similarities = (
            array[:, :MAX_EVIDENCE_ITEMS] for array in self.find_neighbours(features.vectors)
        )
        neighbour_classes = self.classes.columns[self.classes.starts[nearest]]
        columns = (
            nearest.tolist(),
            neighbour_classes.tolist(),
            similarities.astype(float).round(4).tolist(),
        )
        return [
            [
                {"article": self.ids[stored], "label": labels[label], "weight": cosine}
                for stored, label, cosine in zip(*article, strict=True)
                if cosine
            ]
            for article in zip(*columns, strict=True)
        ]

    def find_neighbours(self, vectors: Vectors) -> tuple[Array, Array]:
        """Return the indices and cosines of each article's `k` neighbours, nearest first."""
        return _find_nearest(*vectors, *self.articles.cosine_arguments, self.k)


@jit
def _find_nearest(
    rows: Array,
    terms: Array,
    values: Array,
    postings: PostingArrays,
    tables: DenseTables,
    stored_count: int,
    k: int,
) -> tuple[Array, Array]:
    nearest = np.zeros((len(rows) - 1, k), np.uint32)
    top_cosines = np.zeros(nearest.shape, np.float32)
    batch_count = len(nearest) // max(_MAX_COSINES_PER_BATCH // stored_count, _MIN_BATCH_SIZE) + 1
    batch_size = len(nearest) // batch_count + 1
    for first in range(0, len(nearest), batch_size):
        cosines = compute_cosines(
            rows[first : first + batch_size + 1], terms, values, postings, tables, stored_count
        )
        for article, row in enumerate(cosines):
            select_top_k(row[:stored_count], nearest[first + article], top_cosines[first + article])
    return nearest, top_cosines


@jit
def _count_votes(
    nearest: Array, similarities: Array, classes: PostingArrays, class_count: int
) -> Array:
    """Return each class's fraction of the sum of the neighbours' cosines."""
    votes = np.zeros((len(nearest), class_count), np.float32)
    for article in range(len(nearest)):
        fractions = similarities[article] / max(similarities[article].sum(), np.float32(1e-9))
        add_products(classes, nearest[article], fractions, votes[article])
    return votes
