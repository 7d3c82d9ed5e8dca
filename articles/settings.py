"""The settings shared by all article readers."""

import functools
from dataclasses import dataclass
from typing import Annotated

from .registry.settings import RegistrySettings

MAPPABLE_FIELDS = "id title body label language date version status embargoed url".split()  # noqa: SIM905


@dataclass(frozen=True)
class ParserSettings(RegistrySettings):
    field: Annotated[
        tuple[str, ...],
        "The column name, column number or JSON path of a field: body=story.text. Repeatable.",
        "NAME=PATH",
    ] = ()
    subject_scheme: Annotated[
        str | None,
        "Use the subjects of this scheme as true labels: medtop, or a scheme's URI.",
        "SCHEME",
    ] = None
    label_separator: Annotated[str | None, "The delimiter in a multi-label cell.", "TEXT"] = None
    encoding: Annotated[
        str | None, "The input's encoding, such as cp1252. Default: as declared, or UTF-8.", "NAME"
    ] = None
    records: Annotated[
        str | None, "The path of the article list in a JSON file: response.results.", "PATH"
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for mapping in self.field:
            if "=" not in mapping or _parse_field_name(mapping) not in MAPPABLE_FIELDS:
                raise ValueError(
                    f"--field {mapping}: expected NAME=PATH, "
                    f"with NAME one of {', '.join(MAPPABLE_FIELDS)}"
                )
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError, UnicodeError:
            raise ValueError(f"--encoding {self.encoding}: no such encoding") from None

    @functools.cached_property
    def paths(self) -> dict[str, str]:
        """The `--field` paths, keyed by field name."""
        return {
            _parse_field_name(mapping): mapping.partition("=")[2].strip() for mapping in self.field
        }


def _parse_field_name(mapping: str) -> str:
    name = mapping.partition("=")[0].strip().lower()
    return "label" if name == "labels" else name


DEFAULT_PARSER_SETTINGS = ParserSettings()
