"""Omikuji on tf-idf vectors of words, with the settings that Annif uses for Bonsai."""

import tempfile
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from sklearn.feature_extraction.text import TfidfVectorizer

from . import libraries
from .peer import LabelledStory, Ranking, Story, get_texts

libraries.add_to_path("omikuji")
import omikuji  # noqa: E402

_TOP_K = 20


class Bonsai:
    def __init__(self, articles: Sequence[LabelledStory]) -> None:
        self._vectoriser = TfidfVectorizer(sublinear_tf=True, min_df=2)
        self._labels = sorted({label for article in articles for label in article.labels})
        indices = {label: str(index) for index, label in enumerate(self._labels)}
        vectors = self._vectoriser.fit_transform(get_texts(articles))
        parameters = omikuji.Model.default_hyper_param()
        parameters.cluster_balanced, parameters.cluster_k, parameters.max_depth = False, 100, 3
        lines = [
            f"{','.join(map(indices.get, article.labels))} "
            + " ".join(f"{term}:{value:.5f}" for term, value in sorted(pairs))
            for article, pairs in zip(articles, _split_rows(vectors), strict=True)
            if pairs
        ]
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "train.txt")
            header = f"{len(lines)} {vectors.shape[1]} {len(self._labels)}"
            path.write_text("\n".join([header, *lines]))
            self.model = omikuji.Model.train_on_data(str(path), parameters, n_threads=1)

    def rank_labels(self, articles: Sequence[Story]) -> list[Ranking]:
        rows = _split_rows(self._vectoriser.transform(get_texts(articles)))
        rankings = (self.model.predict(pairs, top_k=_TOP_K) for pairs in rows)
        return [[(self._labels[index], score) for index, score in ranking] for ranking in rankings]


def _split_rows(matrix: Any) -> list[list[tuple[int, float]]]:
    pairs = [*zip(matrix.indices.tolist(), matrix.data.tolist(), strict=True)]
    return [pairs[start:end] for start, end in pairwise(matrix.indptr.tolist())]
