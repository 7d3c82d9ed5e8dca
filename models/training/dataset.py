"""A corpus as matrices: term counts, and the weighted vectors that classifiers are trained on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, diags_array

from ...articles.records import Article
from ..classifiers.examples import Embeddings, Examples, convert_to_vectors
from ..errors import TrainingError
from ..features.featuriser import Featuriser, count_words
from ..features.normaliser import Normaliser, build_normaliser
from ..features.terms import WORDS, TermRules, compute_term_keys, encode_kinds, get_kinds
from ..features.texts import Texts, iter_chunks
from ..features.tokeniser import Words
from ..features.unicode import get_character_tables
from ..features.weighting import (
    BOOSTS,
    compute_weights,
    compute_word_statistics,
    count_document_frequencies,
    count_occurrences,
)
from ..native.hash_table import Vocabulary
from ..native.jit import Array, Matrix
from ..out_of_domain import OutOfDomainScorer
from ..settings import TrainingSettings
from .corpus import MIN_DATED_FRACTION, Corpus, parse_timestamps
from .term_selection import compute_class_frequencies, select_terms

HEADLINE_CHARACTERS = 50
TEASER_CHARACTERS = 70, 100, 140, 180, 220, 280, 450, 800
"""Teaser lengths, assigned to the articles in round-robin order."""
MIN_RECENCY_WEIGHT = 0.1
"""Old articles still supply the vocabulary and the rare classes."""


@dataclass
class TermCounts:
    corpus: Corpus
    settings: TrainingSettings
    articles: Sequence[Article]
    """The articles of `corpus`, followed by any pseudo-labelled ones."""
    keys: Array
    matrix: Matrix
    """Term counts of shape (articles, terms)."""
    words_per_article: Array
    normaliser: Normaliser | None
    vocabulary_sizes: dict[str, int]
    """The vocabulary size after each preprocessing step."""
    excerpts: list[Matrix] = field(default_factory=list)
    """Term counts of headlines and teasers. Each is kept if at most half as long as the next."""
    common_terms: Array = field(default_factory=lambda: np.empty(0, np.intp))
    """Terms that are selected even if no training article has them, the most common first."""
    embeddings: Embeddings | None = None

    @cached_property
    def timestamps(self) -> Array:
        extra_articles = self.articles[len(self.corpus.articles) :]
        return np.r_[self.corpus.timestamps, parse_timestamps(extra_articles)]

    def compute_article_weights(self, rows: Array) -> Array:
        """Return the weight of each of `rows` in the loss, with a mean of 1."""
        if not self.settings.half_life:
            return np.ones(len(rows), np.float32)
        return _compute_recency_weights(
            self.timestamps[rows], self.is_reviewed[rows], self.settings.half_life
        )

    @cached_property
    def is_reviewed(self) -> Array:
        return np.array([bool(article.review) for article in self.articles])

    def estimate_unknown_word_fraction(self) -> float:
        """Return the Good-Turing estimate of the fraction of unknown words in a new article."""
        frequencies = count_document_frequencies(self.matrix.indices, len(self.keys))
        return float(
            np.sum((frequencies == 1) & (get_kinds(self.keys) == WORDS))
            / self.words_per_article.sum()
        )

    def drop_kind(self, kind: int) -> None:
        kept = np.flatnonzero(get_kinds(self.keys) != kind)
        self.keys, self.matrix = self.keys[kept], self.matrix[:, kept]

    def extend_vocabulary(self, keys: Array, common_terms: Array) -> None:
        """Replace `self.keys` by `keys`, which starts with them."""
        self.keys, self.common_terms = keys, common_terms.astype(np.intp)
        for matrix in self.matrix, *self.excerpts:
            matrix.resize(matrix.shape[0], len(keys))

    def count_excerpts(self) -> None:
        vocabulary, kinds = Vocabulary(self.keys), np.unique(get_kinds(self.keys))
        rules = TermRules(int(np.sum(1 << kinds)))
        normalise = self.normaliser and self.normaliser.apply
        for extract_excerpt in _extract_teaser, _extract_headline:
            excerpts = [
                extract_excerpt(article, index) for index, article in enumerate(self.articles)
            ]
            counts = build_count_matrix(excerpts, rules, vocabulary, False, normalise)[0]
            longer = self.excerpts[0] if self.excerpts else self.matrix
            if 0 < 2 * np.median(np.diff(counts.indptr)) <= np.median(np.diff(longer.indptr)):
                self.excerpts.insert(0, counts)

    def fit_vocabulary(self, rows: Array, targets: Matrix) -> FittedVocabulary:
        """Select the terms of the articles in `rows`, and compute their weights."""
        counts = self.matrix[rows]
        frequencies = count_document_frequencies(counts.indices, len(self.keys))
        terms = select_terms(
            self.keys, frequencies, counts, targets, self.settings, self.common_terms
        )
        keys, frequencies = self.keys[terms], np.maximum(frequencies, 1)
        idf = surprisals = np.log(len(rows) / frequencies[terms])
        if self.settings.weighting == "relative-tf-idf":
            idf = np.maximum(np.log(len(rows) / (1 + frequencies[terms])), 0)
        elif self.settings.weighting == "tf-icf":
            class_counts = np.diff(compute_class_frequencies(counts, targets).indptr)[terms]
            idf = np.log(np.count_nonzero(targets.sum(axis=0)) / np.maximum(class_counts, 1))
        featuriser = Featuriser(
            keys,
            idf.astype(np.float32),
            surprisals[get_kinds(keys) == WORDS].astype(np.float32),
            self.settings.weighting != "relative-tf-idf",
            self.normaliser,
            BOOSTS,
            **TermRules._field_defaults,
        )
        return FittedVocabulary(self, rows, targets, featuriser, terms)


@dataclass
class FittedVocabulary:
    """The terms and term weights fitted on `rows` of `counts`."""

    counts: TermCounts
    rows: Array
    targets: Matrix
    featuriser: Featuriser
    terms: Array

    def build_vectors(self, form: int, rows: Array) -> Matrix:
        """Vectorise any `rows`. `form` indexes the excerpts, shortest first, then the full text."""
        counts = [*self.counts.excerpts, self.counts.matrix][form][rows][:, self.terms]
        counts.data = compute_weights(*convert_to_vectors(counts), self.featuriser.weighting)
        return counts

    def build_examples(self) -> Examples:
        counts = self.counts
        return Examples(
            vectors=self.build_vectors(-1, self.rows),
            targets=self.targets,
            hierarchy=counts.corpus.hierarchy,
            ids=[counts.articles[row].id for row in self.rows],
            multi_label=counts.corpus.multi_label,
            kinds=get_kinds(self.featuriser.keys),
            excerpts=[self.build_vectors(form, self.rows) for form in range(len(counts.excerpts))],
            weights=counts.compute_article_weights(self.rows),
            is_reviewed=counts.is_reviewed[self.rows],
            time_ranks=_compute_time_ranks(counts.timestamps[self.rows]),
            embeddings=self._select_embeddings(),
        )

    def _select_embeddings(self) -> Embeddings | None:
        """Cancel the IDF of the vectors, since an embedding's norm already weights its word."""
        if not (embeddings := self.counts.embeddings):
            return None
        scales = diags_array(1 / (self.featuriser.idf + 0.3))
        return embeddings._replace(selector=(scales @ embeddings.selector[self.terms]).tocsr())

    def fit_out_of_domain_scorer(self) -> OutOfDomainScorer:
        counts = self.counts.matrix[self.rows][:, self.terms]
        words_per_article = self.counts.words_per_article[self.rows]
        word_statistics = compute_word_statistics(
            *convert_to_vectors(counts), words_per_article, self.featuriser.surprisals
        )
        shortest = [*self.counts.excerpts, self.counts.matrix][0][self.rows][:, self.terms]
        shortest_statistics = compute_word_statistics(
            *convert_to_vectors(shortest), words_per_article, self.featuriser.surprisals
        )
        return OutOfDomainScorer.fit(word_statistics, np.diff(counts.indptr), shortest_statistics)


def count_terms(
    corpus: Corpus,
    settings: TrainingSettings,
    kinds: Sequence[str],
    extra_articles: Sequence[Article] = (),
    augment: Callable[[Sequence[Article]], list[Article]] = list,
) -> TermCounts:
    normaliser = build_normaliser(settings)
    vocabulary_sizes = {}
    articles = augment([*corpus.articles, *extra_articles])
    vocabulary = Vocabulary(np.empty(0, np.uint64))
    surface_forms = Vocabulary(np.empty(0, np.uint64))

    def normalise(words: Words) -> Words:
        if normaliser:
            surface_forms.add(words.hashes)
            normaliser.learn(words)
        return normaliser.apply(words) if normaliser else words

    matrix, words_per_article = build_count_matrix(
        articles, TermRules(encode_kinds(kinds)), vocabulary, True, normalise
    )
    distinct_word_count = int(np.sum(get_kinds(vocabulary.keys) == WORDS))
    if not distinct_word_count:
        raise TrainingError("the articles contain no words, or only stopwords")
    vocabulary_sizes["words"] = len(surface_forms) or distinct_word_count
    if normaliser and (settings.stopwords or settings.stopword_file):
        vocabulary_sizes["without stopwords"] = int(
            np.count_nonzero(normaliser.get_bases(surface_forms.keys))
        )
    if settings.normalise != "none":
        vocabulary_sizes[f"{settings.normalise}s"] = distinct_word_count
    if len(vocabulary) > distinct_word_count:
        vocabulary_sizes["with other kinds of term"] = len(vocabulary)
    return TermCounts(
        corpus,
        settings,
        articles,
        vocabulary.keys,
        matrix,
        words_per_article,
        normaliser,
        vocabulary_sizes,
    )


def build_count_matrix(
    articles: Sequence[Article],
    rules: TermRules,
    vocabulary: Vocabulary,
    add_new_terms: bool,
    normalise: Callable[[Words], Words] | None,
) -> tuple[Matrix, Array]:
    """Return the term counts of shape (articles, terms), and each article's word count."""
    scratch_counts, parts = np.zeros(1, np.uint32), []
    for chunk in iter_chunks(articles):
        words = Texts(chunk).words
        words = normalise(words) if normalise else words
        keys, _, key_offsets = compute_term_keys(*words[1:], *get_character_tables(), rules)
        term_indices = vocabulary.add(keys) if add_new_terms else vocabulary.find(keys)
        if len(scratch_counts) <= len(vocabulary):  # The last element counts unknown terms.
            scratch_counts = np.zeros(len(vocabulary) * (1 + add_new_terms) + 1, np.uint32)
        row_offsets, terms, counts = count_occurrences(term_indices, key_offsets, scratch_counts)
        word_counts = count_words(words.word_offsets)
        parts.append((np.diff(row_offsets), terms.astype(np.int32), counts.copy(), word_counts))
    lengths, terms, counts, words_per_article = map(np.concatenate, zip(*parts, strict=True))
    row_offsets = np.r_[0, np.cumsum(lengths)].astype(np.int32 if len(terms) < 2**31 else np.int64)
    shape = len(words_per_article), len(vocabulary)
    return csr_array((counts, terms, row_offsets), shape), words_per_article


def _compute_time_ranks(timestamps: Array) -> Array | None:
    if np.isfinite(timestamps).mean() < MIN_DATED_FRACTION or timestamps.min() == timestamps.max():
        return None
    return np.searchsorted(np.sort(timestamps), timestamps, side="right") / len(timestamps)


def _compute_recency_weights(timestamps: Array, is_reviewed: Array, half_life: float) -> Array:
    """Return `2 ** -(age in days / half_life)`, at least `MIN_RECENCY_WEIGHT`, with a mean of 1.

    Age counts from the 99th percentile of the dates, which ignores a few mistyped future dates. An
    undated article counts as new if it was reviewed, and otherwise as old.
    """
    is_dated = np.isfinite(timestamps)
    newest = np.quantile(timestamps[is_dated], 0.99, method="lower") if is_dated.any() else 0
    ages = np.where(is_reviewed & ~is_dated, 0, np.maximum(newest - timestamps, 0)) / 86_400
    weights = np.maximum(np.exp2(-ages / half_life), MIN_RECENCY_WEIGHT)
    return (weights / weights.mean()).astype(np.float32)


def _extract_headline(article: Article, _: int) -> Article:
    return Article(title=article.title or _truncate_text(article.body, HEADLINE_CHARACTERS))


def _extract_teaser(article: Article, index: int) -> Article:
    max_characters = TEASER_CHARACTERS[index % len(TEASER_CHARACTERS)]
    return Article(title=article.title, body=_truncate_text(article.body, max_characters))


def _truncate_text(text: str, max_characters: int) -> str:
    """Truncate at the last space within `max_characters`, or mid-word if there is none."""
    if len(text) <= max_characters:
        return text
    return text[:max_characters].rpartition(" ")[0] or text[:max_characters]
