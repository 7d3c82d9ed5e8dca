"""The trained model, which converts articles to label records."""

import functools
import importlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..articles.frames import convert_to_articles
from ..articles.output.columns import RecordColumns
from ..articles.records import Article, LabelRecord, get_labels
from .classifiers.base import Classifier, load_classifier_types
from .confidence import Calibrator, MultilabelCalibrator, assign_length_buckets
from .errors import ModelError
from .features.featuriser import Features, Featuriser
from .features.texts import CHUNK_CHARACTERS, Texts, iter_chunks
from .features.weighting import ALL_WORDS, KNOWN_WORDS, SURPRISAL
from .fingerprints import SKETCH_BYTES, NearDuplicateIndex, compute_fingerprint, compute_sketches
from .label_records import RecordBuilder
from .labels.hierarchy import Hierarchy
from .labels.label_map import LabelMap
from .labels.verdict import LabelScheme, Verdict
from .languages import LanguageFilter
from .native.jit import Array
from .out_of_domain import OutOfDomainScorer, Typicality
from .prediction import DEFAULT_PREDICTION_SETTINGS, PredictionBatch, PredictionSettings
from .storage import model_file
from .storage.parts import NOT_IN_ID, OMIT_IF_EMPTY, Part, stored_as

load_classifier_types()  # Importing a part registers its tag, which loading a file needs.


@dataclass(eq=False)
class TrainingMetadata(Part, tag="History"):
    """The data and settings that a model was trained with, and its validation results."""

    method: str
    language: str | None
    settings: dict[str, Any] = field(metadata=stored_as("recipe"))
    articles: int
    """The number of articles with true labels."""
    class_sizes: list[int]
    vocabulary_sizes: dict[str, int] = field(metadata=stored_as("shrinkage"))
    """The size of the vocabulary after each preprocessing step."""
    stacking_weights: dict[str, float] = field(metadata=stored_as("shares"))
    """The weight of each base learner, by name."""
    accuracy: float | None
    held_out: int
    notes: list[str]
    sketches: Array = field(default_factory=lambda: np.empty((0, SKETCH_BYTES), np.uint8))
    """The MinHash signatures of the training texts."""
    fingerprints: Array = field(default_factory=lambda: np.empty(0, np.uint64))
    """The sorted hashes of the training texts. Version 1 files have these instead of sketches."""
    pseudo_labelled: int = 0
    micro_f1: float | None = field(default=None, metadata=OMIT_IF_EMPTY)
    """A multi-label model's validated micro-F1. Its `accuracy` is that of exact label sets."""
    trained: str | None = field(default=None, metadata=NOT_IN_ID)
    """The time of training, in ISO 8601."""
    sources: list[str] = field(default_factory=list, metadata=NOT_IN_ID)
    """The names of the training files."""

    def __post_init__(self) -> None:
        self.validate_array("fingerprints", np.uint64, None)
        self.validate_array("sketches", np.uint8, None, SKETCH_BYTES)


class Scores(NamedTuple):
    """What a model computes for a chunk, before any record is built."""

    features: Features
    length_buckets: Array
    values: Array
    """The classifier's scores, of shape (articles, labels)."""
    probabilities: Array


class Model(Part, tag="AnyModel"):
    """What `load` and `train` return: a `DenseModel`, or a `tags.model.TagModel`."""

    hierarchy: Hierarchy
    label_map: LabelMap
    history: TrainingMetadata
    chunk_characters = CHUNK_CHARACTERS

    def _derive_attributes(self, multi_label: bool) -> None:
        self.labels, names = self.hierarchy.labels, self.hierarchy.names
        self.names = {x: name for x, name in names.items() if x in self.hierarchy.classes_under}
        self.get_lineage = self.hierarchy.get_lineage
        self.method, self.language = self.history.method, self.history.language
        self.accuracy = self.history.accuracy
        self.calibrated = self.accuracy is not None
        self.multi_label = multi_label
        self.scheme = LabelScheme(self.hierarchy, self.label_map, multi_label)
        self.languages = LanguageFilter([self.language or ""])

    @functools.cached_property
    def label_fractions(self) -> dict[str, float]:
        """Each class's fraction of the training labels. A tag that is only listed has none."""
        sizes = self.history.class_sizes
        return dict(zip(self.labels, np.divide(sizes, sum(sizes)).tolist(), strict=False))

    @functools.cached_property
    def id(self) -> str:
        """The hash of the model's content."""
        return model_file.compute_model_id(self)

    @functools.cached_property
    def base_id(self) -> str:
        """The id of the stored model. It differs from `id` only after `with_names`."""
        return self.id

    def with_names(self, path: str | os.PathLike[str]) -> Model:
        """Return the model with the tag list at `path`: `self`, or else a model with a new id."""
        raise ModelError(f"model {self.id} cannot take the tag list {path}: train it with --names")

    def save(self, path: str | os.PathLike[str]) -> None:
        model_file.write(self, self.id, path)

    def __reduce__(self) -> tuple[Any, tuple[bytes]]:
        """Pickle the model as the bytes of its file."""
        return _unpickle, (model_file.encode(self, self.id),)

    def classify(
        self,
        articles: Iterable[Article | Mapping[str, Any] | str],
        *,
        explain: bool = False,
        min_confidence: float = 0.0,
        top: int = PredictionSettings.top,
    ) -> list[LabelRecord]:
        """Return one label record per article, in order."""
        inputs = self.languages.mark_unsupported(convert_to_articles(articles))
        settings = PredictionSettings(explain, min_confidence, top)
        return self.predict(inputs, settings).records.to_dicts()

    def predict(
        self,
        articles: Sequence[Article],
        settings: PredictionSettings = DEFAULT_PREDICTION_SETTINGS,
    ) -> PredictionBatch:
        return PredictionBatch.concatenate(
            [self.predict_texts(texts, settings) for texts in self._iter_chunks(articles)]
        )

    def predict_texts(self, texts: Texts, settings: PredictionSettings) -> PredictionBatch:
        raise NotImplementedError

    def predict_probabilities(self, articles: Sequence[Article]) -> Array:
        """Return shape (articles, labels). An out-of-domain text's row sums to less than 1."""
        batches = map(self._compute_probabilities, self._iter_chunks(articles))
        return np.concatenate([np.empty((0, len(self.labels)), np.float32), *batches])

    def _compute_probabilities(self, texts: Texts) -> Array:
        raise NotImplementedError

    def compute_coverage(self, texts: Texts) -> Array:
        """Return the fraction of each article's words that the model knows."""
        raise NotImplementedError

    def _iter_chunks(self, articles: Sequence[Article]) -> Iterator[Texts]:
        return map(Texts, iter_chunks(articles, self.chunk_characters))

    def compute_verdict(self, article: Article, record: LabelRecord) -> Verdict | None:
        """Compare `record` with the true labels of `article`. Return None if it has none."""
        return self.scheme.score_prediction(article.labels, get_labels(record))

    def was_trained_on(self, articles: Sequence[Article]) -> Array:
        """Return, for each article, whether its text or a near-duplicate was a training text."""
        if not len(known := self.history.fingerprints):
            return self._training_index.contains(compute_sketches(articles))
        queries = np.fromiter(map(compute_fingerprint, articles), np.uint64)
        return known.take(np.searchsorted(known, queries), mode="clip") == queries

    @functools.cached_property
    def _training_index(self) -> NearDuplicateIndex:
        return NearDuplicateIndex(self.history.sketches)


@dataclass(eq=False)
class DenseModel(Model, tag="Model"):
    """Computes a probability for every class."""

    featuriser: Featuriser
    classifier: Classifier
    confidence: Calibrator
    out_of_domain_scorer: OutOfDomainScorer = field(metadata=stored_as("familiarity"))
    hierarchy: Hierarchy
    label_map: LabelMap
    history: TrainingMetadata
    bucket_limits: list[int] = field(default_factory=list, metadata=stored_as("band_limits"))
    """The maximum term count of each length bucket except the last."""
    typicality: Typicality | None = None
    max_characters: int | None = field(default=None, metadata=stored_as("most_characters"))
    """Bodies are truncated to this length if the model was calibrated only on short texts."""

    def __post_init__(self) -> None:
        self._derive_attributes(isinstance(self.confidence, MultilabelCalibrator))
        # A chunk holds a score and a probability for each of its articles and each class.
        self.chunk_characters = self.classifier.chunk_characters // (1 + len(self.labels) // 2000)
        self._bucket_limits = np.array(self.bucket_limits, float)
        self._validate_shapes()

    def _validate_shapes(self) -> None:
        class_count, sizes = len(self.labels), self.history.class_sizes
        expected, actual = (len(self.featuriser.keys), class_count), self.classifier.shape
        self.validate_field("classifier", actual == expected, f"have shape {expected}", actual)
        self.history.validate_field(
            "class_sizes",
            len(sizes) == class_count and min(sizes) > 0,
            f"have {class_count} positive values",
        )
        self.confidence.validate_shape(len(self.bucket_limits) + 1, class_count)
        if self.typicality and (scales := self.typicality.class_scales) is not None:
            is_valid = len(scales) == class_count
            self.typicality.validate_field("class_scales", is_valid, f"have {class_count} values")

    @functools.cached_property
    def _record_builder(self) -> RecordBuilder:
        multilabel = self.confidence if isinstance(self.confidence, MultilabelCalibrator) else None
        return RecordBuilder(self.id, self.hierarchy, multilabel)

    def predict_texts(self, texts: Texts, settings: PredictionSettings) -> PredictionBatch:
        return self.build_records(texts.articles, self.score(texts), settings)

    def _compute_probabilities(self, texts: Texts) -> Array:
        return self.score(texts).probabilities

    def score(self, texts: Texts) -> Scores:
        features = self.featuriser.transform(texts.truncate(self.max_characters))
        vectors = features.vectors
        buckets = assign_length_buckets(vectors.rows, self._bucket_limits)
        values = self.classifier.compute_scores(vectors, buckets)
        weights = self.out_of_domain_scorer.compute_confidence_weights(
            features.word_statistics, vectors.rows
        )
        probabilities = self.confidence.compute_probabilities(values, buckets, weights)
        return Scores(features, buckets, values, probabilities)

    def build_records(
        self,
        articles: Sequence[Article],
        scores: Scores,
        settings: PredictionSettings,
        record_builder: RecordBuilder | None = None,
        build_evidence: Callable[[Scores, Array], list[list[Any]]] | None = None,
    ) -> PredictionBatch:
        """An online update, which may add classes, passes the last two arguments."""
        features, _, values, probabilities = scores
        columns = (record_builder or self._record_builder).build_columns(
            articles, probabilities, settings.min_confidence, settings.top
        )
        if self.typicality:
            rows = features.vectors.rows
            columns["typicality"] = self.typicality.build_column(columns, values, rows)
        if settings.explain:
            top_classes = probabilities.argmax(axis=1)
            evidence = (build_evidence or self._build_evidence)(scores, top_classes)
            pairs = zip(evidence, columns["label"], strict=True)
            columns["evidence"] = [items if label else [] for items, label in pairs]
        return PredictionBatch(RecordColumns(columns), features.word_count, features.unknown_count)

    def _build_evidence(self, scores: Scores, top_classes: Array) -> list[list[Any]]:
        features, buckets = scores.features, scores.length_buckets
        return self.classifier.build_evidence(features, buckets, top_classes, self.labels)

    def compute_coverage(self, texts: Texts) -> Array:
        """Rare words count less, since a large archive has many foreign words once or twice."""
        statistics = self.featuriser.transform(texts).word_statistics
        penalty = 0.9 * statistics[:, SURPRISAL] / self.out_of_domain_scorer.unknown_surprisal
        return (statistics[:, KNOWN_WORDS] - penalty) / np.maximum(statistics[:, ALL_WORDS], 1)


def load(path: str | os.PathLike[str]) -> Model:
    model, model.id = model_file.read(Model, path)
    return model


def _unpickle(content: bytes) -> Model:
    model, model.id = model_file.decode(Model, content)
    return model


importlib.import_module(".tags.model", __package__)  # Registers `TagModel`, which extends `Model`.
