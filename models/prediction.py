"""The settings and the result of a prediction, and what serving needs of a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Protocol

from ..articles.output.columns import RecordColumns

if TYPE_CHECKING:
    from .features.texts import Texts
    from .labels.verdict import LabelScheme
    from .native.jit import Array


@dataclass(frozen=True)
class PredictionSettings:
    explain: Annotated[bool, "Add the words, or for kNN the articles, that decided."] = False
    min_confidence: Annotated[
        float, "Below this, give the deepest ancestor that is sure enough, or no label.", "P"
    ] = 0.0
    top: Annotated[int, "Give the K likeliest classes: the label, and its alternatives.", "K"] = 3

    def __post_init__(self) -> None:
        if not 0 <= self.min_confidence <= 1:
            raise ValueError(f"--min-confidence is {self.min_confidence}; it must be from 0 to 1")
        if self.top < 1:
            raise ValueError(f"--top is {self.top}; it must be 1 or more")


DEFAULT_PREDICTION_SETTINGS = PredictionSettings()


class PredictionBatch(NamedTuple):
    records: RecordColumns
    words: int
    unknown_words: int

    @classmethod
    def concatenate(cls, batches: Sequence[PredictionBatch]) -> PredictionBatch:
        if len(batches) == 1:
            return batches[0]
        records = RecordColumns.concatenate([batch.records for batch in batches])
        return cls(
            records,
            sum(batch.words for batch in batches),
            sum(batch.unknown_words for batch in batches),
        )


class Predictor(Protocol):
    """A model as it is served, possibly with an online update or a newer tag list."""

    scheme: LabelScheme
    names: dict[str, str]
    multi_label: bool
    calibrated: bool
    method: str
    language: str | None
    chunk_characters: int
    # These are `Any` because pyright does not match a `cached_property` with a protocol.
    id: Any
    label_fractions: Any
    """Each class's fraction of the training labels."""
    history: Any

    def predict_texts(self, texts: Texts, settings: PredictionSettings) -> PredictionBatch: ...

    def compute_coverage(self, texts: Texts) -> Array:
        """Return the fraction of each article's words that the model knows."""
        ...
