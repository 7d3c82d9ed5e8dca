"""HiClass: a LinearSVC at each node of the label hierarchy, searched top-down."""

from collections.abc import Callable, Sequence

from sklearn.svm import LinearSVC

from . import libraries
from .peer import LabelledStory, Peer, Ranking, get_texts
from .scikit import create_vectorizer

libraries.add_to_path("hiclass")
from hiclass import LocalClassifierPerParentNode  # noqa: E402


class HiClass(Peer):
    def __init__(
        self, articles: Sequence[LabelledStory], get_label_path: Callable[[str], Sequence[str]]
    ) -> None:
        """`get_label_path` returns the path from the root to a label, inclusive."""
        self.vectorizer = create_vectorizer()
        self.tree = LocalClassifierPerParentNode(LinearSVC(class_weight="balanced", random_state=0))
        paths = [list(get_label_path(article.labels[0])) for article in articles]
        depth = max(map(len, paths))
        paths = [path + [""] * (depth - len(path)) for path in paths]
        self.tree.fit(self.vectorizer.fit_transform(get_texts(articles)), paths)

    def rank_labels(self, texts: list[str]) -> list[Ranking]:
        """Return one label with score 1: HiClass's scores would need an extra calibration step."""
        paths = self.tree.predict(self.vectorizer.transform(texts)).tolist()
        return [[(next(filter(None, reversed(path))), 1.0)] for path in paths]
