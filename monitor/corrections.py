"""Parse and send editors' corrections, from a CMS message or a spreadsheet row."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec

from ..articles.errors import ArticleError
from ..articles.fields import extract_common_fields, normalize_name
from ..articles.formats.tables import read_rows
from ..articles.limits import MAX_NAME_CHARACTERS
from ..articles.messages import extract_json_object
from ..articles.records import Source, normalize_label
from ..broker.cluster import Cluster
from ..broker.sender import Sender
from .settings import CorrectionImportSettings

Name = Annotated[str, msgspec.Meta(pattern=r"\S", max_length=MAX_NAME_CHARACTERS)]

# These columns override `label`, which then contains the model's prediction.
_CORRECTED_LABEL_COLUMNS = (
    "correction",
    "correct label",
    "corrected label",
    "new label",
    "true label",
)
_HEADER_COLUMNS = ("id", "article id", "story id", "label", "labels", "category", "section")
_LEVEL_SEPARATOR = re.compile(r" ?› ?")
_SCIENTIFIC_NOTATION = re.compile(r"\d[.,]\d+E\+\d+", re.IGNORECASE)


class Correction(msgspec.Struct, omit_defaults=True):
    id: Name
    labels: Annotated[list[Name], msgspec.Meta(max_length=200)]
    """An empty list means that none of a multi-label model's labels applies."""
    model: Name | None = None
    """The model whose label the editor saw."""
    audit: bool = False
    """Whether the story was randomly sampled for review."""
    take: Source | None = None
    """The `source` of the label record that the editor saw."""
    editor: Name | None = None
    facet: Name | None = None
    """The facet's name. The default is the first facet."""
    new_labels: Annotated[list[Name], msgspec.Meta(max_length=200)] = []
    """Labels that the editor created on purpose. Any other unknown label is held."""

    def to_message(self) -> tuple[bytes, bytes]:
        """Return (key, value). Keying by id keeps a story's corrections in one partition."""
        record = msgspec.to_builtins(self)
        if len(self.labels) == 1:
            (record["label"],) = record.pop("labels")
        return self.id.encode(), msgspec.json.encode(record)


def create_topic(cluster: Cluster, topic: str) -> None:
    # Corrections are manual work that cannot be regenerated, so retention is unlimited.
    cluster.create_topic(topic, settings={"retention.ms": "-1"})


def send_corrections(cluster: Cluster, topic: str, corrections: Iterable[Correction]) -> None:
    create_topic(cluster, topic)
    with Sender(cluster, topic) as sender:
        for correction in corrections:
            sender.send(*correction.to_message())


def parse_correction(value: bytes, key: bytes | None = None) -> Correction:
    """Parse a JSON message. `key` is the default id. Raise ArticleError if it is invalid."""
    record = extract_json_object(value)
    if record is None:
        raise ArticleError('a correction is a JSON object such as {"id": "a1", "label": "sport"}')
    fields = extract_common_fields(record)
    if not fields.get("labels") and record.get("labels") != []:
        raise ArticleError("the correction has no label")
    editor = record.get("editor")
    return _build_correction(
        fields.get("id") or (key or b"").decode(errors="replace"),
        fields["labels"],
        model=record.get("model"),
        audit=record.get("audit"),
        # A CMS may already use these field names for other types of value: ignore those.
        take=record["take"] if isinstance(record.get("take"), dict) else None,
        editor=editor.strip() if isinstance(editor, str) else None,
        facet=record["facet"] if isinstance(record.get("facet"), str) else None,
        new_labels=record.get("new_labels"),
    )


def read_corrections(
    path: str | Path, settings: CorrectionImportSettings
) -> Iterator[tuple[str, Correction | None]]:
    """Yield each row's location and correction, or None if its label is blank.

    Raise ArticleError on an invalid row.
    """
    for line_number, cells in read_rows(path, _HEADER_COLUMNS, settings.encoding):
        try:
            yield f"{path}:{line_number}", _parse_row(cells, settings)
        except ArticleError as error:
            raise ArticleError(f"{path}:{line_number}: {error}") from None


def _parse_row(cells: Mapping[str, str], settings: CorrectionImportSettings) -> Correction | None:
    separator, new_keys = settings.label_separator, {*map(normalize_label, settings.new_label)}
    fields = extract_common_fields(cells)
    corrected_cells = [
        cell
        for name, cell in cells.items()
        if normalize_name(name) in map(normalize_name, _CORRECTED_LABEL_COLUMNS)
    ]
    if "id" not in fields or not (corrected_cells or "labels" in fields):
        raise ArticleError(f"expected the columns id and label, but found {', '.join(cells)}")
    cell = (corrected_cells or fields["labels"])[0]
    labels = [label for label in (cell.split(separator) if separator else [cell]) if label.strip()]
    if not labels:
        return None
    if _SCIENTIFIC_NOTATION.fullmatch(fields["id"]):
        raise ArticleError(
            f"the spreadsheet has rounded the id to {fields['id']}: format the column as text"
        )
    return _build_correction(
        fields["id"],
        labels,
        model=cells.get("model"),
        editor=cells.get("editor"),
        facet=cells.get("facet", "").strip() or settings.facet,
        new_labels=[
            label for label in labels if normalize_label(_normalize_levels(label)) in new_keys
        ],
    )


def _build_correction(story: Any, labels: Any, **optional_fields: Any) -> Correction:
    if not story:
        raise ArticleError("the correction has no id")
    fields = {"id": story, "labels": labels} | {
        name: value for name, value in optional_fields.items() if value
    }
    try:
        correction = msgspec.convert(fields, Correction)
    except msgspec.ValidationError as error:
        raise ArticleError(f"invalid correction: {error}") from None
    correction.id = correction.id.strip()
    correction.labels = [*map(_normalize_levels, correction.labels)]
    correction.new_labels = [*map(_normalize_levels, correction.new_labels)]
    for label in correction.labels + correction.new_labels:
        if not any(map(str.isalnum, label)):
            raise ArticleError(f"label must contain a letter or a digit, got {label!r}")
    return correction


def _normalize_levels(label: str) -> str:
    """The page displays `science/space` as `science › space`."""
    return _LEVEL_SEPARATOR.sub("/", label.strip())
