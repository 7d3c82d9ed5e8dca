"""scikit-learn: tf-idf and the classifier that matches each of newsdesk's methods."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import MultiLabelBinarizer, normalize
from sklearn.svm import SVC, LinearSVC

from .peer import TOP_K, LabelledStory, Peer, Ranking, get_texts, is_multi_label


def create_vectorizer(**options: Any) -> TfidfVectorizer:
    return TfidfVectorizer(**{"sublinear_tf": True, "min_df": 2, "dtype": np.float32, **options})


class ScikitPeer(Peer):
    def __init__(self, articles: Sequence[LabelledStory], **vectorizer_options: Any) -> None:
        self.multi_label = is_multi_label(articles)
        self.vectorizer = create_vectorizer(**vectorizer_options)
        self.binarizer = MultiLabelBinarizer(sparse_output=True)
        membership = self.binarizer.fit_transform([article.labels for article in articles])
        self.fit(self.vectorizer.fit_transform(get_texts(articles)), membership)

    def fit(self, vectors: Any, membership: Any) -> None:
        raise NotImplementedError

    def compute_scores(self, vectors: Any) -> np.ndarray:
        raise NotImplementedError

    def rank_labels(self, texts: list[str]) -> list[Ranking]:
        scores = self.compute_scores(self.vectorizer.transform(texts))
        top_k = max(TOP_K, (scores > 0.5).sum(axis=1).max()) if self.multi_label else TOP_K
        order = np.argpartition(-scores, range(min(top_k, scores.shape[1])), axis=1)
        top_indices = order[:, :top_k]
        labels = self.binarizer.classes_[top_indices].tolist()
        confidence = np.take_along_axis(scores, top_indices, axis=1).tolist()
        return [list(zip(*row, strict=True)) for row in zip(labels, confidence, strict=True)]


class LinearSvm(ScikitPeer):
    """TfidfVectorizer with a balanced LinearSVC."""

    def fit(self, vectors: Any, membership: Any) -> None:
        svm = LinearSVC(class_weight="balanced", random_state=0)
        if self.multi_label:
            fitted = OneVsRestClassifier(svm).fit(vectors, membership).estimators_
        else:
            fitted = [svm.fit(vectors, membership.indices)]
        # Bypass `decision_function`, which validates its input and may copy the weights per call.
        weights = np.vstack([estimator.coef_ for estimator in fitted])
        self.weights = np.ascontiguousarray(weights.T, np.float32)
        self.intercepts = np.hstack(
            [estimator.intercept_ for estimator in fitted], dtype=np.float32
        )

    def compute_scores(self, vectors: Any) -> np.ndarray:
        return expit(_expand_binary_margins(vectors @ self.weights + self.intercepts))


class RbfSvm(ScikitPeer):
    def fit(self, vectors: Any, membership: Any) -> None:
        self.svm = SVC(C=10, gamma=1, class_weight="balanced").fit(vectors, membership.indices)

    def compute_scores(self, vectors: Any) -> np.ndarray:
        return expit(_expand_binary_margins(self.svm.decision_function(vectors)))


class Centroids(ScikitPeer):
    """Nearest centroid by cosine similarity, which `NearestCentroid` does not support."""

    def fit(self, vectors: Any, membership: Any) -> None:
        centroids = normalize(membership.T @ vectors).toarray()
        self.weights = np.ascontiguousarray(centroids.T, np.float32)

    def compute_scores(self, vectors: Any) -> np.ndarray:
        return vectors @ self.weights


class Neighbours(ScikitPeer):
    """Exact cosine kNN with the same term weights as newsdesk: (1 + log f) x log(N / df)."""

    K = 15

    def __init__(self, articles: Sequence[LabelledStory]) -> None:
        self.ids = np.array([article.id for article in articles])
        super().__init__(articles, smooth_idf=False, token_pattern=r"[^\W_]+")

    def fit(self, vectors: Any, membership: Any) -> None:
        # scikit-learn adds one to log(N / df).
        idf = self.vectorizer.idf_
        self.vectorizer.idf_ = idf - 1
        vectors = normalize(vectors.multiply((idf - 1) / idf).tocsr())
        self.index = NearestNeighbors(n_neighbors=self.K, metric="cosine").fit(vectors)
        self.membership = membership.toarray().astype(np.float32)

    def compute_scores(self, vectors: Any) -> np.ndarray:
        distances, neighbour_indices = self.index.kneighbors(vectors)
        return np.einsum("an,anc->ac", 1 - distances, self.membership[neighbour_indices]) / self.K

    def find_neighbours(self, texts: list[str]) -> list[list[str]]:
        vectors = self.vectorizer.transform(texts)
        return self.ids[self.index.kneighbors(vectors, return_distance=False)].tolist()


class LemmaSvm(LinearSvm):
    def __init__(self, articles: Sequence[LabelledStory], language: str) -> None:
        super().__init__(articles, analyzer=functools.partial(_lemmatise_text, language))


def _expand_binary_margins(margins: np.ndarray) -> np.ndarray:
    """Expand scikit-learn's single margin for a binary problem to one column per class."""
    return margins if margins.size > len(margins) else np.column_stack([-margins, margins])


def _lemmatise_text(language: str, text: str) -> list[str]:
    return list(map(_get_lemmatiser(language), re.findall(r"\w\w+", text.lower())))


@functools.cache
def _get_lemmatiser(language: str) -> Any:
    from simplemma import lemmatize

    return functools.cache(functools.partial(lemmatize, lang=language))
