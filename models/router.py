"""Routes each article to the model for its language."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from .errors import ModelError
from .features.normaliser import get_primary_subtag, normalise_language_tag
from .features.texts import Texts
from .languages import LanguageFilter
from .model import load
from .prediction import PredictionBatch, PredictionSettings, Predictor

_LANGUAGE_AND_PATH = re.compile(r"([A-Za-z]{2,3}(?:[-_][A-Za-z0-9]+)*)=(.+)")


class Router:
    def __init__(self, by_language: Mapping[str, Predictor]) -> None:
        """The keys are normalised language tags. A model under "" accepts any language."""
        self.by_language = by_language
        self.models = {model.id: model for model in by_language.values()}
        self._model_list, self._languages = list(self.models.values()), LanguageFilter(by_language)
        self.schemes = [model.scheme for model in self._model_list]
        self.names = {key: name for m in self._model_list for key, name in m.names.items()}

    @classmethod
    def from_model(cls, model: Predictor) -> Router:
        return cls({normalise_language_tag(model.language or ""): model})

    @classmethod
    def load(cls, specifications: Iterable[str | Path]) -> Router:
        """Load each `FILE` or `LANGUAGE=FILE`. Without `LANGUAGE`, use the model's language."""
        by_language = {}
        for language, path in map(_parse_specification, specifications):
            model = load(path)
            tag = normalise_language_tag(language or model.language or "")
            if by_language.setdefault(tag, model) is not model:
                raise ModelError(f"{path} needs a language of its own: write it as CODE=FILE")
        return cls(by_language)

    @staticmethod
    def parse_paths(specifications: Iterable[str | Path]) -> list[Path]:
        return [path for _, path in map(_parse_specification, specifications)]

    def predict(self, texts: Texts, settings: PredictionSettings) -> PredictionBatch:
        if (articles := self._languages.mark_unsupported(texts.articles)) is not texts.articles:
            texts = Texts(articles)
        if len(self._model_list) == 1:
            return self._model_list[0].predict_texts(texts, settings)
        rows_by_model: dict[Predictor, list[int]] = defaultdict(list)
        for row, model in enumerate(self._route(texts)):
            rows_by_model[model].append(row)
        batch = PredictionBatch.concatenate(
            [
                model.predict_texts(Texts([articles[row] for row in rows]), settings)
                for model, rows in rows_by_model.items()
            ]
        )
        order = np.argsort([row for rows in rows_by_model.values() for row in rows]).tolist()
        return batch._replace(records=batch.records.select_rows(order))

    def _route(self, texts: Texts) -> list[Predictor]:
        """Select by the declared language, or else by the highest vocabulary coverage."""
        declared = [self._get_model_for_language(a.language or "") for a in texts.articles]
        undeclared = Texts([a for a, m in zip(texts.articles, declared, strict=True) if not m])
        coverages = [
            m.compute_coverage(undeclared) for m in self._model_list if undeclared.articles
        ]
        guesses = iter(np.argmax(coverages, axis=0).tolist() if coverages else ())
        return [model or self._model_list[next(guesses)] for model in declared]

    def _get_model_for_language(self, language: str) -> Predictor | None:
        if not language:
            return None
        exact = self.by_language.get(normalise_language_tag(language))
        return exact or self.by_language.get(get_primary_subtag(language))


def _parse_specification(specification: str | Path) -> tuple[str, Path]:
    match = _LANGUAGE_AND_PATH.fullmatch(str(specification))
    return (match[1], Path(match[2])) if match else ("", Path(specification))
