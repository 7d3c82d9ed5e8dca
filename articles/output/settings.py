"""The output format setting."""

from dataclasses import dataclass
from typing import Annotated, Literal

JsonFormat = Literal["json", "ninjs", "enriched"]
MessageFormat = Literal[JsonFormat, "avro"]


@dataclass(frozen=True)
class OutputSettings:
    output_format: Annotated[
        MessageFormat,
        "Label records; ninjs items with the labels as subjects; the incoming JSON with the record "
        "added; or flat Avro records, which need --schema-registry.",
    ] = "json"
