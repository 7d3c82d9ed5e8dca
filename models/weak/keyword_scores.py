"""Zero-shot scores for a static teacher, whose mean embedding of a long text is weak evidence."""

from collections.abc import Sequence

import numpy as np

from ...articles.records import Article
from ..features.terms import TermRules, encode_kinds
from ..native.hash_table import Vocabulary
from ..native.jit import Array
from ..training.dataset import build_count_matrix
from ..training.word_embeddings import list_archive_words
from .embeddings import centre_rows, compute_tf_idf, normalise_rows
from .static_teacher import StaticTeacher
from .zero_shot import standardise_scores

MAX_WORDS = 20_000


def score_by_keywords(
    articles: Sequence[Article], teacher: StaticTeacher, class_embeddings: Array
) -> Array:
    """Score each class by the words of an article that are nearest to its embedding.

    A word counts by the cube of its positive cosine, so a few close words dominate.
    """
    words = list_archive_words(articles)[:MAX_WORDS]
    rules, vocabulary = TermRules(encode_kinds(["words"])), Vocabulary(np.empty(0, np.uint64))
    word_articles = [Article(title=word) for word in words]
    terms_by_word = build_count_matrix(word_articles, rules, vocabulary, True, None)[0]
    counts = build_count_matrix(articles, rules, vocabulary, False, None)[0]
    frequencies = np.maximum(np.bincount(counts.indices, minlength=counts.shape[1]), 1)
    vectors = compute_tf_idf(counts, np.log(len(articles) / frequencies, dtype=np.float32))

    word_embeddings = normalise_rows(teacher.compute_outputs(words))
    classes = normalise_rows(normalise_rows(class_embeddings) - word_embeddings.mean(axis=0))
    similarities = np.maximum(centre_rows(word_embeddings) @ classes.T, 0) ** 3
    scores = np.sqrt(vectors @ (terms_by_word.T @ similarities))
    return standardise_scores((scores - scores.mean(axis=0)) / np.maximum(scores.std(axis=0), 1e-9))


def decorrelate_scores(scores: Array, class_embeddings: Array) -> Array:
    """Discount what similar class names share, such as the `comp sys` of two hardware groups."""
    classes = centre_rows(class_embeddings)
    gram = classes @ classes.T + np.eye(len(classes), dtype=np.float32)
    return standardise_scores(np.linalg.solve(gram, scores.T).T)
