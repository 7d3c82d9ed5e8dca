"""Stopword removal, stemming and lemmatisation. Forms seen in training come from a lookup table."""

import functools
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ..errors import TrainingError
from ..native.hash_table import Vocabulary
from ..native.jit import Array, jit
from ..settings import TrainingSettings
from ..storage.parts import Part, stored_as
from .tokeniser import Words, hash_words, split_words


@dataclass(eq=False)
class Normaliser(Part, tag="Normaliser"):
    language: str
    treatment: str
    forms: Array
    """The hashes of the surface forms."""
    bases: Array
    """For each form, the hash of its stem or lemma; zero for a stopword."""
    max_form_length: int = field(default=64, metadata=stored_as("longest_form"))
    """A longer token is not a real word, so it is left unchanged."""

    def __post_init__(self) -> None:
        self.validate_array("forms", np.uint64, None)
        self.validate_array("bases", np.uint64, len(self.forms))
        self._known = Vocabulary(self.forms)
        self._bases = np.append(self.bases, np.uint64(0))
        reduce = _build_reducer(self.language, self.treatment)
        self._get_base = reduce and functools.lru_cache(100_000)(reduce)

    def apply(self, words: Words) -> Words:
        """Return `words` without stopwords, each with the hash of its stem or lemma."""
        indices = self._known.find(words.hashes)
        bases = self._bases[indices]
        unseen = np.flatnonzero(indices == len(self._known))
        bases[unseen] = self._compute_bases(words, unseen)
        return Words(
            words.parts, words.codes, *_remove_stopwords(bases, words.spans, words.word_offsets)
        )

    def get_bases(self, forms: Array) -> Array:
        return self._bases[self._known.find(forms)]

    def learn(self, words: Words) -> None:
        """Add each new form in `words`, with its base, to the lookup table."""
        unseen = np.flatnonzero(self._known.find(words.hashes) == len(self._known))
        forms, first_indices = np.unique(words.hashes[unseen], return_index=True)
        self._known.add(forms)
        if len(self._bases) <= len(self._known):
            self._bases = np.resize(self._bases, 2 * len(self._known))
        self._bases[len(self.bases) : len(self._known)] = self._compute_bases(
            words, unseen[first_indices]
        )
        self.forms, self.bases = self._known.keys, self._bases[: len(self._known)]

    def _compute_bases(self, words: Words, indices: Array) -> Array:
        if not self._get_base or not len(indices):
            return words.hashes[indices]
        text = words.text
        spellings = [text[start:end] for start, end in words.spans[indices].tolist()]
        bases = hash_words(
            [
                spelling if len(spelling) > self.max_form_length else self._get_base(spelling)
                for spelling in spellings
            ]
        )
        return np.where(bases, bases, words.hashes[indices])


def build_normaliser(settings: TrainingSettings) -> Normaliser | None:
    language = get_primary_subtag(settings.language or "")
    stopwords = set(_load_stopwords(language)) if settings.stopwords else set()
    if settings.stopword_file:
        from ...articles.formats.tables import read_lines

        stopwords.update(line for _, line in read_lines(settings.stopword_file))
    if not stopwords and settings.normalise == "none":
        return None
    forms = np.unique(split_words(sorted(stopwords)).hashes)
    return Normaliser(language, settings.normalise, forms, np.zeros_like(forms))


def normalise_language_tag(language: str) -> str:
    """Return `pt-br` for `pt-BR` or `PT_br`."""
    return language.strip().lower().replace("_", "-")


def get_primary_subtag(language: str) -> str:
    """Return `pt` for `pt-BR` or `PT_br`."""
    return normalise_language_tag(language).partition("-")[0]


def _load_stopwords(language: str) -> set[str]:
    import stopwordsiso

    if not stopwordsiso.has_lang(language):
        supported = ", ".join(sorted(stopwordsiso.langs()))
        raise TrainingError(
            f"no stopwords for {language!r}: give --stopword-file, or one of {supported}"
        )
    return set(stopwordsiso.stopwords(language))


def _build_reducer(language: str, treatment: str) -> Callable[[str], str] | None:
    """Return a function from a surface form to its stem or lemma; None for `treatment="none"`."""
    if treatment == "none":
        return None
    try:
        reduce = _build_stemmer(language) if treatment == "stem" else _build_lemmatiser(language)
    except KeyError, ValueError:
        raise TrainingError(
            f"--normalise {treatment} does not support the language {language!r}"
        ) from None
    capitals = str.maketrans("Iİ", "ıi") if language in ("tr", "az") else {}
    return lambda word: reduce(unicodedata.normalize("NFC", word).translate(capitals).lower())


def _build_stemmer(language: str) -> Callable[[str], str]:
    import Stemmer

    return Stemmer.Stemmer(language, 0).stemWord


def _build_lemmatiser(language: str) -> Callable[[str], str]:
    from simplemma import Lemmatizer

    lemmatise = functools.partial(Lemmatizer(cache_max_size=0).lemmatize, lang=language)
    lemmatise("word")  # Loads the dictionary, so that an unsupported language fails here.
    # Apply it twice, since a participle's lemma may be an adjective: abalada, abalado, abalar.
    return lambda word: lemmatise(lemmatise(word))


@jit
def _remove_stopwords(
    bases: Array, spans: Array, word_offsets: Array
) -> tuple[Array, Array, Array]:
    kept_spans, kept_offsets = np.empty_like(spans), np.zeros_like(word_offsets)
    count = 0
    for part in range(len(word_offsets) - 1):
        for word in range(word_offsets[part], word_offsets[part + 1]):
            bases[count] = bases[word]
            kept_spans[count, 0], kept_spans[count, 1] = spans[word, 0], spans[word, 1]
            count += bases[count] != 0
        kept_offsets[part + 1] = count
    return bases[:count], kept_spans[:count], kept_offsets
