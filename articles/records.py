"""The input record, `Article`, and the output record, `LabelRecord`."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Literal, NotRequired, TypedDict

import msgspec

# Matches one level. In a taxonomy path made of URIs, each URI extends to the start of the next.
_LEVEL = re.compile(r"\s*(?i:https?)://(?:(?!/(?i:https?)://).)*|[^/]+", re.DOTALL)

Review = Literal["audit", "selected"]


class Article(msgspec.Struct, omit_defaults=True, gc=False):
    """An article as plain text, independent of its input format."""

    id: str = ""
    title: str = ""
    body: str = ""
    links: tuple[str, ...] = ()
    """The targets of the links in the body."""
    labels: tuple[str, ...] = ()
    """The true labels, if known. They are never used as features."""
    language: str | None = None
    date: str | None = None
    """ISO 8601."""
    version: str | int | None = None
    status: str | None = None
    embargoed: str | bool | None = None
    no_text: str | None = None
    """The reason that a valid item, such as a picture without a caption, has no text."""
    url: str | None = None
    """The story's web address. It always starts with http:// or https://."""
    review: Review | None = None
    """Set if an editor decided `labels`: `audit` in the random audit, else `selected`, which is
    a biased sample."""


COPIED_FIELDS = "language", "date", "version", "status", "embargoed", "url"
"""The article fields that are copied to its label record."""

DELETED = "deleted"
"""The status of a deleted story."""
BODY_OMITTED = "the change event leaves out the unchanged body"
"""The `no_text` of an update that omits its body, and the `reason` of its record."""


class Deletion(Article, gc=False):
    """The parse result of a tombstone or a delete event. `id` is empty if it names no story."""

    status: str | None = DELETED
    no_text: str | None = "the story was deleted"


class Alternative(TypedDict):
    label: str
    confidence: float


class Evidence(TypedDict):
    """A word that contributed to a label or, for kNN, the id of a nearest neighbour."""

    word: NotRequired[str]
    article: NotRequired[str]
    label: NotRequired[str]
    weight: float


class Source(TypedDict):
    topic: str
    partition: int
    offset: int
    timestamp: NotRequired[int]
    """The message's Kafka timestamp in milliseconds, or -1."""


class Entity(TypedDict):
    """An assigned label that a tag list names, and the text that mentioned it."""

    label: str
    name: str
    id: NotRequired[str]
    type: NotRequired[str]
    wikidata: NotRequired[str]
    text: NotRequired[str]


class AppliedRule(TypedDict):
    id: str
    when: str
    action: str
    label: str


class FacetRecord(TypedDict):
    """The answer to one question about an article."""

    label: str | None
    confidence: float
    """The probability that `label` is true; 0 without a label."""
    alternatives: list[Alternative]
    model: str
    update: NotRequired[str]
    """The id of the online update that was applied to `model`."""
    name: NotRequired[str]
    """The label's name in the model's taxonomy."""
    labels: NotRequired[list[str]]
    confidences: NotRequired[list[float]]
    """The probability of each of `labels`."""
    labels_confidence: NotRequired[float]
    """The probability that `labels` is exactly the true set."""
    ancestors: NotRequired[list[str]]
    entities: NotRequired[list[Entity]]
    typicality: NotRequired[float]
    """The fraction of held-out training articles with a worse fit to their best class."""
    reason: NotRequired[str]
    evidence: NotRequired[list[Evidence]]
    decided_by: NotRequired[Literal["model", "rule", "editor"]]
    """Always set on the final topic; elsewhere only where a rule decided."""
    rules: NotRequired[list[AppliedRule]]
    editor: NotRequired[str]
    audit: NotRequired[bool]
    """On the final topic: whether the editor's decision was part of the random audit."""
    previous_label: NotRequired[str | None]
    """On a record that was republished because its label was renamed or retagged."""


class _Identity(TypedDict):
    id: str
    title: str


class LabelRecord(_Identity, FacetRecord):
    """The first facet's fields are at the top level, and those of the others under `facets`."""

    language: NotRequired[str]
    date: NotRequired[str]
    version: NotRequired[str | int]
    status: NotRequired[str]
    embargoed: NotRequired[str | bool]
    url: NotRequired[str]
    facets: NotRequired[dict[str, FacetRecord]]
    source: NotRequired[Source]


def get_labels(record: FacetRecord | LabelRecord) -> tuple[str, ...]:
    """Return the zero or more labels that `record` assigns."""
    label = record["label"]
    return tuple(record.get("labels", () if label is None else (label,)))


def format_rule(rule: AppliedRule) -> str:
    return f"{rule['action']} {rule['label']} when {rule['when']}"


def iter_facets(record: LabelRecord) -> Iterator[tuple[str, FacetRecord | LabelRecord]]:
    """Yield each facet of `record` with its name. The first facet's name is empty."""
    yield "", record
    yield from record.get("facets", {}).items()


def get_confidence(record: FacetRecord | LabelRecord) -> float:
    """Return the probability that `get_labels(record)` is exactly correct."""
    return record.get("labels_confidence", record["confidence"])


def split_levels(label: str) -> list[str]:
    """Split an `a/b/c` label into levels with normalized whitespace. A URI is one level."""
    parts = _LEVEL.findall(unicodedata.normalize("NFC", label))
    return [" ".join(part.split()) for part in parts if part.strip()]


def normalize_label(label: str) -> str:
    """Return a comparison key for `label`, with case and whitespace normalized."""
    if "/" not in label:  # A fast path: a tag list has hundreds of thousands of spellings.
        return " ".join(unicodedata.normalize("NFC", label).split()).casefold()
    return "/".join(split_levels(label)).casefold()
