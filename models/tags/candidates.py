"""Proposes a few dozen candidate tags for each article, and computes their features."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..features.featuriser import Features, Featuriser
from ..features.texts import Texts
from ..features.weighting import Vectors
from ..native.hash_table import Vocabulary
from ..native.jit import Array, jit, jit_internal
from ..storage.parts import Part
from . import label_tree, mentions
from .label_tree import LabelTree
from .mentions import MentionFinder, Mentions
from .reranker import Reranker
from .sparse_rows import SparseRows, Suggestions

TAG_FEATURE_COUNT = 5
PHRASE_FEATURE_COUNT = 3
"""See `generator_fitting._compute_tag_features` and `_describe_mentions`."""
TREE_COLUMN = len(mentions.FEATURES) + 2 + PHRASE_FEATURE_COUNT
"""The features are in the order of `generate`'s sources, followed by those of the tag."""
PRIOR_COLUMN, PRECISION_COLUMN = len(mentions.FEATURES), len(mentions.FEATURES) + 1
_TAG_COLUMN = TREE_COLUMN + label_tree.COLUMN_COUNT + 3 * 2
FEATURE_COUNT = _TAG_COLUMN + TAG_FEATURE_COUNT + 3
_PRIOR_WEIGHT = 2.0
"""The number of mentions that the prior counts as, in a phrase's precision."""


class Candidates(NamedTuple):
    features: Features
    mentions: Mentions
    suggestions: Suggestions
    """`FEATURE_COUNT` values each. """


@dataclass(eq=False)
class CandidateGenerator(Part, tag="CandidateGenerator"):
    """Everything that is learned from the corpus, except the reranker."""

    featuriser: Featuriser
    tree: LabelTree
    centroids: SparseRows
    """Tags by terms: the main terms of each tag's articles, as a unit vector."""
    associations: SparseRows
    """Terms by tags: the probability of a tag given one term, where it is high."""
    implications: SparseRows
    """Tags by tags: the probability of the second given the first, where it is high."""
    tag_features: Array
    phrase_keys: Array
    phrase_counts: Array
    """For each of `phrase_keys`: articles that mention it, those tagged, and the sum of priors."""
    counts: tuple[int, int, int]
    """The candidates to take from the tree, the associations and each use of the implications."""

    def __post_init__(self) -> None:
        self.validate_array("tag_features", np.float32, None, TAG_FEATURE_COUNT)
        self.validate_array("phrase_keys", np.uint64, None)
        self.validate_array("phrase_counts", np.float32, len(self.phrase_keys), 3)
        self.validate_field("counts", all(0 < n <= 1000 for n in self.counts), "be from 1 to 1000")
        terms, tags = len(self.featuriser.keys), len(self.tag_features)
        expected = {
            "centroids": (tags, terms),
            "associations": (terms, tags),
            "implications": (tags, tags),
        }
        for name, shape in expected.items():
            actual = getattr(self, name).shape
            self.validate_field(name, actual == shape, f"have shape {shape}", actual)
        is_valid = self.tree.shape[0] == terms and 0 < self.tree.shape[1] <= tags
        self.validate_field(
            "tree", is_valid, f"have {terms} terms and at most {tags} tags", self.tree.shape
        )
        self._phrases = Vocabulary(self.phrase_keys)
        self._phrase_counts = np.vstack([self.phrase_counts, np.zeros((1, 3), np.float32)])

    def generate(self, texts: Texts, finder: MentionFinder, prior_weights: Array) -> Candidates:
        features = self.featuriser.transform(texts)
        vectors, (tree_count, association_count, implication_count) = features.vectors, self.counts
        tag_mentions = find_mentions(texts, finder, vectors, self.centroids)
        priors = compute_priors(tag_mentions.suggestions.values, prior_weights)
        counts = self._phrase_counts[self._phrases.find(tag_mentions.keys)]
        mentioned = tag_mentions.suggestions._replace(
            values=_describe_mentions(tag_mentions.suggestions.values, priors, counts)
        )
        searched = self.tree.search(vectors, tree_count)
        present_terms = vectors._replace(values=np.ones_like(vectors.values))
        seeds = (
            searched.to_vectors(searched.values[:, label_tree.PROBABILITY] ** 2),
            mentioned.to_vectors(mentioned.values[:, PRECISION_COLUMN]),
        )
        sources = (
            mentioned,
            searched,
            self.associations.suggest_columns(present_terms, association_count),
            *(self.implications.suggest_columns(seed, implication_count) for seed in seeds),
        )
        offsets, tags, values = _merge_sources(sources, finder.scratch)
        similarities = self.centroids.compute_products(vectors, offsets, tags)
        _add_tag_features(offsets, tags, similarities, vectors.rows, self.tag_features, values)
        return Candidates(features, tag_mentions, Suggestions(offsets, tags, values))


def compute_probabilities(values: Array, reranker: Reranker | None) -> Array:
    """Return the probability of each candidate, from its row of feature `values`.

    A name that the corpus neither mentions nor has as a tag gets at least its prior. Without a
    reranker, the tree and the mentions count as independent evidence.
    """
    if reranker:
        is_new = values[:, _TAG_COLUMN] + values[:, TREE_COLUMN - 1] == 0
        return np.maximum(reranker.compute_probabilities(values), is_new * values[:, PRIOR_COLUMN])
    margins = values[:, TREE_COLUMN + label_tree.MARGIN]
    from_tree = (
        values[:, TREE_COLUMN + label_tree.PARENT_PROBABILITY] * (1 + np.tanh(2 * margins)) / 2
    )
    return 1 - (1 - from_tree) * (1 - values[:, PRECISION_COLUMN])


def find_mentions(
    texts: Texts, finder: MentionFinder, vectors: Vectors, centroids: SparseRows
) -> Mentions:
    """Tell namesakes apart by the similarity of the article to the centroid of each."""
    return finder.find(texts.words, lambda *tags: centroids.compute_products(vectors, *tags))


@jit
def compute_priors(mention_features: Array, weights: Array) -> Array:
    """Return the probability that an article is about a name, judging only by its mentions."""
    priors = np.empty(len(mention_features), np.float32)
    for row in range(len(priors)):
        log_odds = 0.0
        for column, weight in enumerate(weights):
            log_odds += weight * mention_features[row, column]
        priors[row] = 1 / (1 + np.exp(-log_odds))
    return priors


@jit
def _describe_mentions(mention_features: Array, priors: Array, counts: Array) -> Array:
    """Add the prior, the prior corrected by the phrase's record in the corpus, and that record."""
    values = np.empty((len(priors), TREE_COLUMN), np.float32)
    for index, row in enumerate(values):
        for column in range(PRIOR_COLUMN):
            row[column] = mention_features[index, column]
        mentioned, tagged, expected = counts[index, 0], counts[index, 1], counts[index, 2]
        half = _PRIOR_WEIGHT / 2
        odds_ratio = (tagged + half) / (mentioned - tagged + half)
        odds_ratio /= (expected + half) / (mentioned - expected + half)
        prior = row[PRIOR_COLUMN] = priors[index]
        row[PRECISION_COLUMN] = prior * odds_ratio / (prior * odds_ratio + 1 - prior)
        row[PRECISION_COLUMN + 1] = (tagged + half) / (mentioned + _PRIOR_WEIGHT)
        row[PRECISION_COLUMN + 2] = np.log(odds_ratio)
        row[PRECISION_COLUMN + 3] = np.log1p(mentioned)
    return values


@jit
def _merge_sources(
    sources: tuple[Suggestions, ...], positions: Array
) -> tuple[Array, Array, Array]:
    """Return the union of `sources`, with their values side by side and 0 where one lacks a tag.

    `positions` is zero on entry and on return. In between, it holds row indices plus one.
    """
    capacity = 0
    for source in sources:
        capacity += len(source.tags)
    offsets, tags = np.zeros(len(sources[0].offsets), np.int64), np.empty(capacity, np.uint32)
    values, size = np.empty((capacity, FEATURE_COUNT), np.float32), 0
    for article in range(len(offsets) - 1):
        first_column = 0
        for source in sources:
            size = _append_source(source, article, first_column, positions, tags, values, size)
            first_column += source.values.shape[1]
        for index in range(offsets[article], size):
            positions[tags[index]] = 0
        offsets[article + 1] = size
    return offsets, tags[:size], values[:size]


@jit_internal
def _append_source(
    source: Suggestions,
    article: int,
    first_column: int,
    positions: Array,
    tags: Array,
    values: Array,
    size: int,
) -> int:
    for index in range(source.offsets[article], source.offsets[article + 1]):
        tag = source.tags[index]
        if not positions[tag]:
            for column in range(FEATURE_COUNT):
                values[size, column] = 0
            tags[size] = tag
            positions[tag] = size = size + 1
        for column in range(source.values.shape[1]):
            values[positions[tag] - 1, first_column + column] = source.values[index, column]
    return size


@jit
def _add_tag_features(
    offsets: Array,
    tags: Array,
    similarities: Array,
    term_offsets: Array,
    tag_features: Array,
    values: Array,
) -> None:
    """Fill the last columns: the tag's features, its centroid's similarity and the text length."""
    for article in range(len(offsets) - 1):
        best = np.float32(1e-6)
        for index in range(offsets[article], offsets[article + 1]):
            best = max(best, similarities[index])
        length = np.log1p(term_offsets[article + 1] - term_offsets[article])
        for index in range(offsets[article], offsets[article + 1]):
            for column in range(TAG_FEATURE_COUNT if tags[index] < len(tag_features) else 0):
                values[index, _TAG_COLUMN + column] = tag_features[tags[index], column]
            values[index, -3], values[index, -2] = similarities[index], similarities[index] / best
            values[index, -1] = length
