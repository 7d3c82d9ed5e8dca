"""Learns a `CandidateGenerator` from some rows of a corpus."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array, diags_array, vstack

from ...articles.records import Article
from ..classifiers.examples import convert_to_vectors
from ..features.featuriser import Featuriser
from ..features.texts import Texts, iter_chunks
from ..native.jit import Array, Matrix, jit, select_top_k
from .candidates import CandidateGenerator, compute_priors, find_mentions
from .mentions import MentionFinder
from .sparse_rows import SparseRows
from .tree_fitting import fit_label_tree

CANDIDATE_COUNTS = 24, 12, 6
CENTROID_TERMS = 64
TAGS_PER_TERM = 4
TAGS_PER_TAG = 12
MIN_ASSOCIATION = 0.08
RECENT_FRACTIONS = 0.1, 0.01
_BLOCK_PRODUCTS = 2_000_000


def fit_generator(
    articles: Sequence[Article],
    featuriser: Featuriser,
    vectors: Matrix,
    targets: Matrix,
    finder: MentionFinder,
    prior_weights: Array,
    costs: Array,
) -> CandidateGenerator:
    """The articles must be in order of time, if that is known."""
    by_tag = targets.T.tocsr()
    centroids = _multiply_top_k(by_tag, vectors, CENTROID_TERMS)
    norms = np.sqrt((centroids * centroids).sum(axis=1))
    centroids = csr_array(diags_array(1 / np.maximum(norms, 1e-9)) @ centroids)
    stored_centroids = SparseRows.from_matrix(centroids)
    keys, phrase_counts, mentioned_counts = _count_mentions(
        articles, vectors, targets, finder, stored_centroids, prior_weights
    )
    return CandidateGenerator(
        featuriser=featuriser,
        tree=fit_label_tree(vectors, targets, centroids, costs),
        centroids=stored_centroids,
        associations=_fit_conditional(vectors.T.tocsr().sign(), targets, TAGS_PER_TERM),
        implications=_fit_conditional(by_tag, targets, TAGS_PER_TAG, is_square=True),
        tag_features=_compute_tag_features(by_tag, mentioned_counts),
        phrase_keys=keys,
        phrase_counts=phrase_counts,
        counts=CANDIDATE_COUNTS,
    )


def _fit_conditional(
    conditions: Matrix, targets: Matrix, count: int, is_square: bool = False
) -> SparseRows:
    """Return the `count` highest P(tag | condition) of each row of (conditions, articles).

    The base rate is subtracted, and a rare condition is discounted.
    """
    totals = conditions.sum(axis=1) + 2
    base_rates = targets.sum(axis=0) / targets.shape[0]

    def compute_values(rows: Array, tags: Array, counts: Array) -> Array:
        values = counts / totals[rows] - base_rates[tags]
        return values * ((values >= MIN_ASSOCIATION) & ~(is_square & (rows == tags)))

    return SparseRows.from_matrix(_multiply_top_k(conditions, targets, count, compute_values))


def _multiply_top_k(
    left: Matrix,
    right: Matrix,
    count: int,
    transform: Callable[[Array, Array, Array], Array] | None = None,
) -> Matrix:
    """Return the `count` highest positive values in each row of `left @ right`.

    The product is computed in blocks of rows. `transform(rows, columns, values)` replaces values.
    """
    costs = np.cumsum(left @ np.diff(right.indptr).astype(float)) // _BLOCK_PRODUCTS
    edges = [0, *(np.flatnonzero(np.diff(costs)) + 1).tolist(), left.shape[0]]
    blocks = []
    for start, end in pairwise(edges):
        block = left[start:end] @ right
        if transform:
            rows = np.repeat(np.arange(start, end), np.diff(block.indptr))
            block.data = transform(rows, block.indices, block.data).astype(np.float32)
        _zero_all_but_top_k(block.indptr.astype(np.int64), block.data, count)
        block.eliminate_zeros()
        blocks.append(block.copy())  # The copy frees the eliminated entries.
    product: Matrix = vstack(blocks, "csr")
    return product.sorted_indices()


@jit
def _zero_all_but_top_k(offsets: Array, values: Array, count: int) -> None:
    top_indices, top_values = np.empty(count, np.int64), np.empty(count, np.float32)
    for row in range(len(offsets) - 1):
        row_values = values[offsets[row] : offsets[row + 1]]
        top_values[:] = 0
        select_top_k(row_values, top_indices, top_values)
        row_values[:] = 0
        for rank in range(count):
            if top_values[rank]:
                row_values[top_indices[rank]] = top_values[rank]


def _count_mentions(
    articles: Sequence[Article],
    vectors: Matrix,
    targets: Matrix,
    finder: MentionFinder,
    centroids: SparseRows,
    prior_weights: Array,
) -> tuple[Array, Array, Array]:
    """Return the phrase keys, their counts, and for each tag its articles that mention it."""
    parts, start = [], 0
    for chunk in iter_chunks(articles):
        chunk_vectors = convert_to_vectors(vectors[start : start + len(chunk)])
        (offsets, tags, values), keys, _ = find_mentions(
            Texts(chunk), finder, chunk_vectors, centroids
        )
        rows = np.repeat(np.arange(start, start := start + len(chunk)), np.diff(offsets))
        parts.append((rows, tags, keys, compute_priors(values, prior_weights)))
    rows, tags, keys, priors = map(np.concatenate, zip(*parts, strict=True))
    is_tagged = is_target(targets, rows, tags)
    keys, phrases = np.unique(keys, return_inverse=True)
    counts = np.column_stack(
        [np.bincount(phrases, weights) for weights in (None, is_tagged, priors)]
    )
    return keys, counts.astype(np.float32), np.bincount(tags[is_tagged], minlength=targets.shape[1])


def is_target(targets: Matrix, rows: Array, tags: Array) -> Array:
    """Return whether each of `rows` has its entry in `tags`, which may be beyond `targets`."""
    cells = targets.tocoo()
    return np.isin(rows.astype(np.int64) << 32 | tags, cells.row.astype(np.int64) << 32 | cells.col)


def _compute_tag_features(by_tag: Matrix, mentioned_counts: Array) -> Array:
    """Return each tag's size, its trend at two time scales, its idle time and its mention rate.

    All are 0 for a tag without articles.
    """
    sizes, article_count = by_tag.sum(axis=1), by_tag.shape[1]
    ages = np.arange(article_count)[::-1] / article_count
    trends = []
    for fraction in RECENT_FRACTIONS:
        weights = np.exp(-ages / fraction)
        trends.append(np.log((by_tag @ weights + 1) / (sizes * weights.mean() + 1)))
    idle = 1 - by_tag.multiply(1 - ages).max(axis=1).toarray()
    columns = np.log1p(sizes), *trends, np.sqrt(idle), (mentioned_counts + 0.5) / (sizes + 1)
    return (np.column_stack(columns) * (sizes > 0)[:, None]).astype(np.float32)
