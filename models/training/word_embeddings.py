"""Give the terms of a vocabulary pretrained embeddings, and add the language's common words.

A text's embedding is then a linear function of its term vector. A linear classifier on embeddings
therefore folds into one row of weights per term, and the model file does not need the teacher.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy.sparse import csr_array, diags_array
from sklearn.linear_model import LogisticRegression

from ...articles.records import Article
from ..classifiers.examples import Embeddings
from ..features.terms import PREFIXES, TITLE, WORDS, TermRules, get_kinds
from ..features.texts import iter_chunks
from ..features.tokeniser import split_words
from ..features.unicode import get_code_points
from ..native.hash_table import Vocabulary
from ..native.jit import Array, Matrix
from .dataset import TermCounts, build_count_matrix

MAX_COMMON_WORDS = 60_000
MAX_ARCHIVE_WORDS = 100_000
"""Only the most frequent words of an archive get an embedding, which bounds memory."""
EMBEDDED_KINDS = {WORDS: 1.0, TITLE: 0.5, PREFIXES: 0.5}
"""The weight of each kind of term in a text's embedding."""
ADDED_KINDS = WORDS, PREFIXES
_TRIGRAM_BUCKETS = 1_048_573


class WordEncoder(Protocol):
    @cached_property
    def word_list(self) -> WordList: ...

    def compute_outputs(self, texts: Sequence[str]) -> Array:
        """Return one embedding per text. The norm of a word's embedding is its importance."""
        ...


class WordList(NamedTuple):
    """The lower-case words that an encoder knows, of any language, roughly by frequency."""

    words: list[str]
    embeddings: Array


def add_embeddings(counts: TermCounts, encoder: WordEncoder) -> None:
    """Add the common words to the vocabulary of `counts`, and set `counts.embeddings`."""
    archive_words = list_archive_words(counts.articles)
    common_words = select_common_words(encoder.word_list, archive_words)
    vocabulary, kinds = Vocabulary(counts.keys), set(get_kinds(counts.keys).tolist())

    def count_word_terms(words: list[str], selected_kinds: set[int], add: bool) -> Matrix:
        rules = TermRules(sum(1 << kind for kind in selected_kinds & kinds))
        normalise = counts.normaliser and counts.normaliser.apply
        articles = [Article(title=word) for word in words]
        return build_count_matrix(articles, rules, vocabulary, add, normalise)[0]

    common_terms = count_word_terms(common_words, set(ADDED_KINDS), True).indices
    counts.extend_vocabulary(vocabulary.keys, np.array(list(dict.fromkeys(common_terms.tolist()))))

    words = list(dict.fromkeys(archive_words + common_words))
    words_by_term = count_word_terms(words, set(EMBEDDED_KINDS), False).T.tocsr()
    terms = np.flatnonzero(np.diff(words_by_term.indptr))
    kind_weights = np.zeros(16, np.float32)
    kind_weights[list(EMBEDDED_KINDS)] = list(EMBEDDED_KINDS.values())
    words_by_term = words_by_term[terms]
    scales = kind_weights[get_kinds(counts.keys[terms])] / words_by_term.sum(axis=1)
    table = (diags_array(scales) @ words_by_term) @ encoder.compute_outputs(words)
    selector = csr_array(
        (np.ones(len(terms), np.float32), (terms, np.arange(len(terms)))),
        (len(counts.keys), len(terms)),
    )
    hierarchy = counts.corpus.hierarchy
    class_names = [re.sub("[_/]", " ", hierarchy.names.get(c, c)) for c in hierarchy.labels]
    counts.embeddings = Embeddings(selector, table, encoder.compute_outputs(class_names))


def list_archive_words(articles: Sequence[Article]) -> list[str]:
    """Return one lower-case spelling of each of the most frequent words in `articles`."""
    vocabulary, spellings, occurrences = Vocabulary(np.empty(0, np.uint64)), [], []
    for chunk in iter_chunks(articles):
        words = split_words([f"{article.title}\n{article.body}" for article in chunk])
        indices = vocabulary.add(words.hashes)
        unseen = np.flatnonzero(indices >= len(spellings))
        spans = words.spans[unseen[np.unique(indices[unseen], return_index=True)[1]]]
        spellings += [words.text[start:end].lower() for start, end in spans.tolist()]
        occurrences.append(indices.astype(np.int32))
    order = np.argsort(-np.bincount(np.concatenate(occurrences)), kind="stable")
    return [spellings[index] for index in order[:MAX_ARCHIVE_WORDS]]


def select_common_words(candidates: WordList, archive_words: list[str]) -> list[str]:
    """Return the `candidates` most likely to occur in text like the archive's, best first.

    A logistic regression predicts whether a candidate is in `archive_words` from its character
    trigrams, its embedding, its rank and its length. This needs no list for any language.
    """
    words, embeddings = candidates
    archive = set(archive_words)
    is_in_archive = np.array([word in archive for word in words])
    if min(is_in_archive.sum(), np.sum(~is_in_archive)) < 2:
        return words[:MAX_COMMON_WORDS]
    trigrams, archive_trigrams = _count_trigrams(words), _count_trigrams(archive_words)
    ratios = archive_trigrams.sum(axis=0) / np.maximum(trigrams.sum(axis=0), 1)
    spelling_scores = trigrams @ np.log(
        0.9 * ratios * trigrams.sum() / archive_trigrams.sum() + 0.1
    )
    # Fisher's linear discriminant between the archive's words and all words.
    sample = embeddings[:: len(words) // 20_000 + 1]
    discriminant = np.linalg.pinv(np.cov(sample.T), hermitian=True) @ (
        embeddings[is_in_archive].mean(axis=0) - sample.mean(axis=0)
    )
    lengths = trigrams.sum(axis=1)
    features = np.column_stack(
        [
            spelling_scores,
            spelling_scores / lengths,
            embeddings @ discriminant.astype(np.float32),
            np.log(np.arange(len(words)) + 1000),
            np.log(lengths),
        ]
    )
    features = (features - features.mean(axis=0)) / np.maximum(features.std(axis=0), 1e-9)
    scores = LogisticRegression().fit(features, is_in_archive).decision_function(features)
    return [words[index] for index in np.argsort(-scores, kind="stable")[:MAX_COMMON_WORDS]]


def _count_trigrams(words: list[str]) -> Matrix:
    """Return each word's hashed character trigrams, with a space before and after the word."""
    codes = get_code_points(f" {' '.join(words)} ").astype(np.int64)
    buckets = ((codes[:-2] * 1_000_003 + codes[1:-1]) * 1_000_003 + codes[2:]) % _TRIGRAM_BUCKETS
    is_space = codes == ord(" ")
    rows, is_letter = np.cumsum(is_space)[1:-1] - 1, ~is_space[1:-1]
    return csr_array(
        (np.ones(is_letter.sum(), np.float32), (rows[is_letter], buckets[is_letter])),
        (len(words), _TRIGRAM_BUCKETS),
    )
