"""A pretrained table of token embeddings, in Model2Vec's format. It needs no torch."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..native.jit import Array
from ..training.word_embeddings import WordList
from .embeddings import normalise_rows

_WORD_START_MARKERS = "▁Ġ"
"""Unigram and byte-pair tokenisers start a word with one of these; WordPiece has no marker."""


class StaticTeacher:
    max_characters = 2_000

    def __init__(self, name: str) -> None:
        from model2vec import StaticModel

        self.name = name
        self.labels: list[str] = []
        self._model = StaticModel.from_pretrained(name, force_download=False)

    def compute_outputs(self, texts: Sequence[str]) -> Array:
        """Return the mean token embedding of each of `texts`."""
        valid_texts = [text.encode(errors="replace").decode().lower() for text in texts]
        return self._model.encode(valid_texts, normalize=False).astype(np.float32)

    @cached_property
    def word_list(self) -> WordList:
        tokens, indices = self._model.tokens, {}
        has_markers = sum(token[:1] in _WORD_START_MARKERS for token in tokens) > len(tokens) / 10
        for index, token in enumerate(tokens):
            word = token.lstrip(_WORD_START_MARKERS)
            if word.isalpha() and (word != token or not has_markers):
                indices.setdefault(word.lower(), index)
        rows = np.array(list(indices.values()), np.intp)
        if (token_mapping := self._model.token_mapping) is not None:
            rows = token_mapping[rows]
        return WordList(
            list(indices), normalise_rows(self._model.embedding[rows].astype(np.float32))
        )
