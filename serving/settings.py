"""The prediction options of one facet."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from ..models.prediction import PredictionSettings


@dataclass(frozen=True)
class FacetSettings(PredictionSettings):
    ancestors: Annotated[bool, "Add the ancestors of the assigned labels to each record."] = False
    rules: Annotated[
        Path | None, "A table of editors' rules, with the columns when, action and label.", "FILE"
    ] = None
    names: Annotated[
        Path | None, "The current tag list, for a model that was trained with --names.", "FILE"
    ] = None
