"""fastText, with the preprocessing that it needs: lower-casing and punctuation removal."""

import string
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from . import libraries
from .peer import TOP_K, LabelledStory, Peer, Ranking, get_texts, is_multi_label

libraries.add_to_path("fasttext")
import fasttext  # noqa: E402

_PREFIX = "__label__"
_SEPARATORS = (string.punctuation + string.whitespace + "\0").encode()
_TO_SPACES = bytes.maketrans(_SEPARATORS, b" " * len(_SEPARATORS))


def _encode_line(text: str) -> bytes:
    """Normalise `text` with a byte table, several times faster than a regular expression."""
    for character in "“”‘’«»–—\xa0":
        text = text.replace(character, " ")
    return text.lower().encode(errors="replace").translate(_TO_SPACES) + b"\n"


class FastText(Peer):
    def __init__(self, articles: Sequence[LabelledStory], **options: Any) -> None:
        loss = "ova" if is_multi_label(articles) else "softmax"
        # Training on one thread diverges to NaN.
        settings = {"lr": 0.5, "epoch": 50, "dim": 50, "minCount": 2, "thread": 12, "loss": loss}
        with tempfile.NamedTemporaryFile() as file:
            for article, text in zip(articles, get_texts(articles), strict=True):
                labels = "".join(f"{_PREFIX}{quote(label)} " for label in article.labels)
                file.write(labels.encode() + _encode_line(text))
            file.flush()
            self._set_model(fasttext.train_supervised(file.name, verbose=0, **settings | options))

    def _set_model(self, model: Any) -> None:
        self.model = model
        self.multi_label = model.f.getArgs().loss.name == "ova"
        self.label_names = {label: unquote(label.removeprefix(_PREFIX)) for label in model.labels}

    def rank_labels(self, texts: list[str]) -> list[Ranking]:
        # Call the C++ binding directly: the Python wrapper is slower and fails with numpy 2.
        predict, label_names = self.model.f.predict, self.label_names
        top_k = 15 if self.multi_label else TOP_K
        return [
            [
                (label_names[label], score)
                for score, label in predict(_encode_line(text), top_k, 0, "strict")
            ]
            for text in texts
        ]

    def save(self, path: Path) -> None:
        self.model.save_model(str(path))

    @classmethod
    def load(cls, path: Path) -> Peer:
        peer = cls.__new__(cls)
        peer._set_model(fasttext.load_model(str(path)))
        return peer
