"""Zero-shot scores from class descriptions: names, definitions, keywords and examples."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ...articles.records import Article
from ..labels.hierarchy import Hierarchy
from ..labels.taxonomy import Taxonomy, Topic
from ..native.jit import Array, Matrix

NEAREST_DESCRIPTION_COUNT = 3
"""Only a class's nearest descriptions are averaged: a golf article need not match every sport."""


class Description(NamedTuple):
    class_index: int
    text: Article
    is_primary: bool
    """True if it describes the class itself, False for a descendant topic or an example."""


def describe_classes(hierarchy: Hierarchy, taxonomy: Taxonomy | None) -> list[Description]:
    """Return a description for each class, and for each topic that maps to a class."""
    topics = taxonomy.topics if taxonomy else dict.fromkeys(hierarchy.labels, Topic())
    descriptions = []
    for code, topic in topics.items():
        label = hierarchy.resolve_label(code)
        if label in hierarchy.class_indices and not topic.retired:
            name = topic.name or re.sub(r"[_/]", " ", code)
            text = Article(title=name, body=f"{topic.definition} {topic.keywords}".strip())
            descriptions.append(Description(hierarchy.class_indices[label], text, code == label))
    return descriptions


def build_class_summaries(descriptions: Sequence[Description], class_count: int) -> list[Article]:
    """Concatenate each class's descriptions into one article."""
    summaries = [Article() for _ in range(class_count)]
    for class_index, text, is_primary in descriptions:
        summaries[class_index].body += f"{text.title}. {text.body}\n"
        if is_primary:
            summaries[class_index].title = text.title
    return summaries


def score_by_words(articles: Matrix, texts: Matrix, descriptions: Sequence[Description]) -> Array:
    """Score by the cosine of each article with the centroid of each class's descriptions."""
    class_indices = [description.class_index for description in descriptions]
    classes = csr_array(
        (np.ones(len(class_indices), np.float32), (class_indices, np.arange(len(class_indices))))
    )
    centroids = classes @ texts
    norms = np.sqrt((centroids * centroids).sum(axis=1))
    scores = (articles @ centroids.T).toarray() / np.maximum(norms, 1e-9)
    return standardise_scores(scores - scores.mean(axis=0))


def score_by_embeddings(
    articles: Array, texts: Array, descriptions: Sequence[Description], class_count: int
) -> Array:
    """Score by the embeddings' cosine with each class's primary and nearest descriptions."""
    class_indices = np.array([description.class_index for description in descriptions])
    is_primary = np.array([description.is_primary for description in descriptions])
    primary_scores, nearest_scores = np.zeros((2, len(articles), class_count), np.float32)
    for class_index in np.unique(class_indices):
        cosines = articles @ texts[class_indices == class_index].T
        primary_scores[:, class_index] = cosines[:, is_primary[class_indices == class_index]].mean(
            axis=1
        )
        nearest_scores[:, class_index] = np.sort(cosines, axis=1)[
            :, -NEAREST_DESCRIPTION_COUNT:
        ].mean(axis=1)
    return standardise_scores(primary_scores) + 0.5 * standardise_scores(nearest_scores)


def map_classifier_probabilities(
    probabilities: Array, labels: Sequence[str], hierarchy: Hierarchy
) -> Array | None:
    """Map a pretrained classifier's `labels` to the classes. Return None if no label matches.

    A label's probability is divided equally among the classes under it.
    """
    by_node: dict[str, Array] = {}
    for label, column in zip(labels, probabilities.T, strict=True):
        node = hierarchy.resolve_label(label)
        by_node[node] = by_node.get(node, 0) + column
    mapped = np.zeros((len(probabilities), len(hierarchy.labels)), np.float32)
    for node, column in by_node.items():
        if class_slice := hierarchy.classes_under.get(node):
            mapped[:, class_slice] += column[:, None] / (class_slice.stop - class_slice.start)
    return (mapped + 1e-6) / (mapped + 1e-6).sum(axis=1, keepdims=True) if mapped.any() else None


def standardise_scores(scores: Array) -> Array:
    """Centre each row, since only differences within a row matter, and scale to unit variance."""
    scores = scores - scores.mean(axis=1, keepdims=True)
    return scores / max(float(scores.std()), 1e-9)
