"""Pseudo-label an archive from the class descriptions and the true labels."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from ...articles.records import Article
from ..errors import TrainingError
from ..labels.taxonomy import Taxonomy
from ..native.jit import Array, Matrix
from ..training.corpus import Corpus, PseudoLabels
from . import self_training, zero_shot
from .embeddings import DocumentEmbeddings, centre_rows, count_document_terms
from .keyword_scores import decorrelate_scores, score_by_keywords
from .static_teacher import StaticTeacher
from .teacher import Teacher, format_teacher_input
from .zero_shot import Description

MAX_CLASSES = 2_000
MAX_LABELS = 3_000
"""The limit on true labels for pseudo-labelling, whose cost is cubic. The model uses all labels."""


def build_pseudo_labels(
    corpus: Corpus,
    archive: list[Article],
    taxonomy: Taxonomy | None,
    teacher: Teacher | None,
    report_progress: Callable[[str], object] = str,
) -> tuple[Corpus, PseudoLabels]:
    """Return the labelled articles to train on, and the pseudo-labels for `archive`."""
    if (class_count := len(corpus.hierarchy.labels)) > MAX_CLASSES:
        raise TrainingError(
            f"--unlabelled takes at most {MAX_CLASSES:,} classes, and there are {class_count:,}: "
            "stop at a higher level with --depth"
        )
    report_progress("Embedding the articles")
    descriptions = zero_shot.describe_classes(corpus.hierarchy, taxonomy)
    counts = count_document_terms([*archive, *corpus.articles, *(d.text for d in descriptions)])
    article_counts, description_counts = counts[: -len(descriptions)], counts[-len(descriptions) :]
    encoder = teacher if teacher and not teacher.labels else None

    examples: list[Description] = []
    if (
        encoder
        and (is_other_language := _detect_other_language(article_counts, len(archive))).any()
    ):
        pairs = zip(
            _get_first_classes(corpus).tolist(), corpus.articles, is_other_language, strict=True
        )
        examples = [
            Description(class_index, text, True)
            for class_index, text, is_excluded in pairs
            if is_excluded
        ]
        corpus = corpus.select_rows(np.flatnonzero(~is_other_language))
        reason = "are in another language, and were used only as class descriptions"
        corpus.excluded_counts[reason] = len(examples)
        article_counts = article_counts[
            np.flatnonzero(np.r_[np.ones(len(archive), bool), ~is_other_language])
        ]

    articles, outputs = [*archive, *corpus.articles], None
    if teacher:
        texts = [format_teacher_input(teacher, a) for a in articles]
        outputs = teacher.compute_outputs(texts)
    report_progress("Embedding the articles")
    documents = DocumentEmbeddings(article_counts, outputs if encoder else None)
    if teacher and teacher.labels and outputs is not None:
        scores = priors = _map_teacher_logits(teacher, outputs, corpus)
    else:
        scores = zero_shot.score_by_words(
            documents.vectors, documents.weigh(description_counts), descriptions
        )
        if encoder:
            embedding_scores = _score_by_embeddings(documents, encoder, descriptions, class_count)
            if isinstance(encoder, StaticTeacher):
                classes = _embed_classes(encoder, descriptions, class_count)
                keyword_scores = score_by_keywords(articles, encoder, classes)
                embedding_scores = 0.75 * (
                    decorrelate_scores(embedding_scores, classes)
                    + decorrelate_scores(keyword_scores, classes)
                )
            scores = 0.3 * scores + embedding_scores
            if examples:
                scores += 2 * _score_by_embeddings(documents, encoder, examples, class_count)
        elif not corpus.articles and not scores.any():
            raise TrainingError(
                "no word of the taxonomy occurs in two or more of the unlabelled articles: "
                "give it keywords in their language, or add --teacher"
            )
        priors = self_training.predict_from_descriptions(documents, scores)

    summaries = zero_shot.build_class_summaries(descriptions, class_count)

    def predict(train_rows: Array) -> Matrix:
        probabilities, rows, classes = priors, train_rows, _get_first_classes(corpus)[train_rows]
        if corpus.multi_label:  # An article counts once for each of its labels.
            indices, classes = corpus.targets[train_rows].nonzero()
            rows = train_rows[indices]
        if len(rows):
            sample = _subsample_labels(classes)
            probabilities = self_training.predict_from_labels(
                documents, priors, len(archive) + rows[sample], classes[sample]
            )
        secondary_scores = None
        if corpus.multi_label:  # Class names may be uninformative if every class has labels.
            secondary_scores = probabilities if len(set(classes)) == class_count else scores
        assigned = self_training.assign_classes(documents, probabilities, secondary_scores)
        assigned = assigned[: len(archive)]
        # A class with no article is trained on its summary instead.
        is_missing = ~assigned.any(axis=0) & ~np.isin(np.arange(class_count), classes)
        return csr_array(np.vstack([assigned, np.diag(is_missing)]), dtype=np.float32)

    return corpus, PseudoLabels(archive + summaries, predict)


def _get_first_classes(corpus: Corpus) -> Array:
    return corpus.targets.indices[corpus.targets.indptr[:-1]]


def _subsample_labels(classes: Array) -> Array:
    """Return about `MAX_LABELS` evenly spaced indices at most, including one of each class."""
    indices = np.arange(0, len(classes), -(-len(classes) // MAX_LABELS))
    return np.union1d(indices, np.unique(classes, return_index=True)[1])


def _detect_other_language(counts: Matrix, unlabelled_count: int) -> Array:
    """Flag the labelled articles (the last rows of `counts`) not in the archive's language.

    They contain few of the archive's 100 most frequent terms. So do some short or unusual articles,
    so none is flagged unless more than a third are.
    """
    frequent_terms = np.argsort(counts[:unlabelled_count].sum(axis=0))[-100:]
    fractions = counts[:, frequent_terms].sum(axis=1) / np.maximum(counts.sum(axis=1), 1)
    is_other_language = fractions[unlabelled_count:] < 0.3 * np.median(fractions[:unlabelled_count])
    return is_other_language & (3 * is_other_language.sum() > len(is_other_language))


def _score_by_embeddings(
    documents: DocumentEmbeddings,
    encoder: Teacher,
    descriptions: Sequence[Description],
    class_count: int,
) -> Array:
    assert documents.teacher_embeddings is not None
    texts = [format_teacher_input(encoder, description.text) for description in descriptions]
    embeddings = centre_rows(encoder.compute_outputs(texts))
    return zero_shot.score_by_embeddings(
        documents.teacher_embeddings, embeddings, descriptions, class_count
    )


def _embed_classes(
    encoder: Teacher, descriptions: Sequence[Description], class_count: int
) -> Array:
    """Return the embedding of each class's primary description."""
    primary_texts = {d.class_index: d.text for d in descriptions if d.is_primary}
    texts = [primary_texts.get(index, Article()) for index in range(class_count)]
    return encoder.compute_outputs([format_teacher_input(encoder, text) for text in texts])


def _map_teacher_logits(teacher: Teacher, logits: Array, corpus: Corpus) -> Array:
    labels = [corpus.label_map.apply(label) for label in teacher.labels]
    priors = zero_shot.map_classifier_probabilities(
        softmax(logits, axis=1), labels, corpus.hierarchy
    )
    if priors is None:
        raise TrainingError(
            f"--teacher {teacher.name} predicts none of the classes; its labels include "
            f"{', '.join(map(repr, teacher.labels[:3]))}: map them with --label-map"
        )
    return priors
