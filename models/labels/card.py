"""The model card: the metadata that lets a monitor name and score labels without the model file."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self, cast

import msgspec

from ...articles.errors import ArticleError
from ...articles.records import Entity
from .verdict import LabelScheme

_MAX_DECOMPRESSED_BYTES = 64 << 20
_MAX_ENCODED_BYTES = 900_000


def get_model_card_topic(label_topic: str) -> str:
    return f"{label_topic}.models"


@dataclass(frozen=True)
class ModelCard:
    model: str
    scheme: LabelScheme
    calibrated: bool = True
    serving: tuple[str, ...] = ()
    """The ids of all models of its facet, one per language, including `model`."""
    facet: str = ""
    """The name of the model's facet. It is empty without a project file."""
    facets: tuple[str, ...] = ()
    """The names of all facets that the worker serves. The first is at a record's top level."""
    has_all_classes: bool = True
    """False if `scheme` was reduced to fit in one Kafka message."""
    min_confidence: float = 0.0
    entities: dict[str, tuple[str, str, str]] = field(default_factory=dict)
    """The id, type and Wikidata id of each listed tag that has any, by label."""

    def build_entity(self, label: str) -> Entity | None:
        """Return None unless `entities` has `label`."""
        if not (values := self.entities.get(label)):
            return None
        pairs = zip(("id", "type", "wikidata"), values, strict=True)
        entity = {"label": label, "name": self.scheme.hierarchy.names.get(label, label)}
        return cast(Entity, entity | {key: value for key, value in pairs if value})

    def encode(self) -> bytes:
        """Encode as compressed JSON, leaving out aliases, entities and classes until it fits."""
        content = b""
        for card in self._iter_reduced():
            if len(content := zlib.compress(msgspec.json.encode(card))) <= _MAX_ENCODED_BYTES:
                break
        return content

    def _iter_reduced(self) -> Iterator[Self]:
        for index, scheme in enumerate(self.scheme.iter_reduced()):
            card = replace(self, scheme=scheme, has_all_classes=False) if index else self
            if index <= 1:
                yield card
            if index > 1 or (index == 1 and self.entities):
                yield replace(card, entities={})

    @classmethod
    def decode(cls, content: bytes) -> Self:
        try:
            text = zlib.decompressobj().decompress(content, _MAX_DECOMPRESSED_BYTES)
            return msgspec.json.decode(text, type=cls)
        except Exception as error:  # zlib, msgspec and each part raise different exception types.
            raise ArticleError(f"invalid model card: {error}") from None
