"""The settings for training with few labels or none."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated


@dataclass(frozen=True)
class WeakSupervisionSettings:
    unlabelled: Annotated[
        tuple[Path, ...],
        "Also learn from these articles, which need no labels. Repeatable.",
        "PATH",
    ] = ()
    teacher: Annotated[
        str | None,
        "A pretrained model, on the Hugging Face hub or in a directory, that is used only in "
        "training: static embeddings (extra [embeddings]) or, with --unlabelled, a transformer "
        "(extra [teacher]).",
        "NAME|DIRECTORY",
    ] = None
    depth: Annotated[int | None, "Stop at this level of the hierarchy; 1 is the top.", "N"] = None

    def __post_init__(self) -> None:
        if self.depth is not None and self.depth < 1:
            raise ValueError(f"--depth is {self.depth}; the top level is 1")
