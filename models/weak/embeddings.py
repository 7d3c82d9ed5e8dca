"""Unsupervised document embeddings, in which articles on the same subject are close.

They combine latent semantic analysis (LSA) at several ranks, the teacher's embedding if there is
one, and the average of both over each article's nearest neighbours.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array, diags_array
from sklearn.utils.extmath import randomized_svd

from ...articles.records import Article
from ..errors import TrainingError
from ..features.terms import TermRules, encode_kinds
from ..native.hash_table import Vocabulary
from ..native.jit import Array, Matrix
from ..training.dataset import build_count_matrix

RESOLUTIONS = 16, 64, 256
DIMENSIONS = 300
NEIGHBOUR_COUNT = 15
DAMPING = 0.85
"""As in PageRank: the weight of the neighbours in an article's smoothed embedding."""
_RULES = TermRules(encode_kinds(["words", "title", "prefixes"]))
_BLOCK_SIZE = 500


class DocumentEmbeddings:
    def __init__(self, counts: Matrix, teacher_embeddings: Array | None) -> None:
        frequencies = np.bincount(counts.indices, minlength=counts.shape[1])
        self._terms = np.flatnonzero(frequencies > 1)
        if len(self._terms) < 2:
            raise TrainingError("the unlabelled articles have too few words in common")
        self._idf = np.log(1 + counts.shape[0] / frequencies[self._terms], dtype=np.float32)
        self.vectors = self.weigh(counts)
        """TF-IDF vectors over the terms that occur in more than one article."""
        self.teacher_embeddings = (
            None if teacher_embeddings is None else centre_rows(teacher_embeddings)
        )

        component_count = min(RESOLUTIONS[-1], *self.vectors.shape)
        svd = randomized_svd(self.vectors, component_count, n_iter=4, random_state=0)  # pyright: ignore[reportArgumentType]
        left_vectors, singular_values, _ = svd
        lsa = [centre_rows(left_vectors[:, :n] * singular_values[:n]) for n in RESOLUTIONS]
        teacher_parts = [] if self.teacher_embeddings is None else [self.teacher_embeddings]
        unsmoothed = normalise_rows(np.hstack(lsa + [1.4 * part for part in teacher_parts]))
        smoothed = initial = np.hstack(lsa[-1:] + teacher_parts)
        graph = self._build_neighbour_graph()
        for _ in range(6):
            smoothed = DAMPING * (graph @ smoothed) + (1 - DAMPING) * initial
        points = np.hstack([0.4**0.5 * unsmoothed, 0.6**0.5 * centre_rows(smoothed)])
        variances, axes = np.linalg.eigh(points.T @ points)
        self.points = points @ axes[:, -DIMENSIONS:]
        self._variances = variances[-DIMENSIONS:]

    def weigh(self, counts: Matrix) -> Matrix:
        return compute_tf_idf(counts[:, self._terms], self._idf)

    def compute_kernel(self, rows: Array) -> Array:
        """Return the similarity of every article to each article in `rows`."""
        return self.points @ self.points[rows].T + (self.vectors @ self.vectors[rows].T).toarray()

    def smooth(self, scores: Array) -> Array:
        """Return the ridge regression fit of each column of `scores`, without an intercept."""
        l2_penalty = 0.012 * len(scores)
        return self.points @ (self.points.T @ scores / (self._variances + l2_penalty)[:, None])

    def _build_neighbour_graph(self) -> Matrix:
        """Return the symmetric nearest-neighbour graph, normalised by degree."""
        article_count = self.vectors.shape[0]
        k, transposed = min(NEIGHBOUR_COUNT, article_count - 1), csr_array(self.vectors.T)
        nearest, weights = [], []
        for start in range(0, article_count, _BLOCK_SIZE):
            cosines = (self.vectors[start : start + _BLOCK_SIZE] @ transposed).toarray()
            if self.teacher_embeddings is not None:
                cosines += (
                    0.3
                    * self.teacher_embeddings[start : start + _BLOCK_SIZE]
                    @ self.teacher_embeddings.T
                )
            np.fill_diagonal(cosines[:, start:], -np.inf)
            nearest.append(np.argpartition(cosines, -k, axis=1)[:, -k:].copy())
            weights.append(np.maximum(np.take_along_axis(cosines, nearest[-1], 1), 1e-3))
        entries = np.concatenate(weights).ravel(), np.concatenate(nearest).ravel()
        graph = csr_array(
            (*entries, np.arange(article_count + 1) * k), (article_count, article_count)
        )
        graph = graph + graph.T
        scale = diags_array(graph.sum(axis=1) ** -0.5)
        return csr_array(scale @ graph @ scale)


def count_document_terms(articles: Sequence[Article]) -> Matrix:
    """Return term counts of shape (articles, terms)."""
    return build_count_matrix(articles, _RULES, Vocabulary(np.empty(0, np.uint64)), True, None)[0]


def compute_tf_idf(counts: Matrix, idf: Array) -> Matrix:
    """Return unit vectors of `(1 + log count) * idf`."""
    vectors = counts.copy()
    vectors.data = (1 + np.log(vectors.data)) * idf[vectors.indices]
    norms = np.sqrt((vectors * vectors).sum(axis=1))
    return csr_array(diags_array(1 / np.maximum(norms, 1e-9)) @ vectors)


def normalise_rows(rows: Array) -> Array:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9)


def centre_rows(rows: Array) -> Array:
    """Centre and normalise `rows`. This removes common components, such as the language."""
    rows = normalise_rows(rows)
    return normalise_rows(rows - rows.mean(axis=0))
