"""The training settings. Each field is a flag, a `train` keyword and a key in the model file."""

import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Literal, get_args, get_origin, get_type_hints

from ..articles.dates import parse_date

Method = Literal["svm", "hierarchical", "centroid", "knn"]
"""Each value is the name of a module in `classifiers`."""
FEATURES = ("words", "title", "lead", "cased", "prefixes", "links", "pairs", "opening", "length")
"""The kinds of term. Model files store their indices, so append new kinds at the end."""


@dataclass(frozen=True)
class TrainingSettings:
    method: Annotated[Method, "The classifier."] = "svm"
    features: Annotated[
        str | None,
        f"Comma-separated kinds of term: {', '.join(FEATURES)}. `words` alone is a plain bag of "
        "words. [default: chosen from the corpus]",
        "KINDS",
    ] = None
    language: Annotated[str | None, "The articles' language, such as pt.", "CODE"] = None
    stopwords: Annotated[bool, "Drop the language's stopwords."] = False
    stopword_file: Annotated[Path | None, "Drop the words in this file.", "FILE"] = None
    normalise: Annotated[
        Literal["none", "stem", "lemma"], "Count the forms of a word as one term."
    ] = "none"
    weighting: Annotated[
        Literal["log-tf-idf", "relative-tf-idf", "tf-icf"], "How a term's count becomes its weight."
    ] = "log-tf-idf"
    select: Annotated[
        Literal["df", "ig", "chi2"],
        "Rank terms for --max-terms by document frequency, information gain or chi-square.",
    ] = "df"
    max_terms: Annotated[
        int | None, "Keep this many terms. [default: 400,000; fewer for many classes]", "N"
    ] = None
    k: Annotated[int, "knn: how many neighbours vote.", "N"] = 15
    beam: Annotated[
        int | None, "hierarchical: beam width, the nodes kept at each level. [default: 2]", "N"
    ] = None
    kernel: Annotated[Literal["linear", "rbf"], "hierarchical: the SVMs' kernel."] = "linear"
    cost: Annotated[
        float, "svm and hierarchical: C, the cost of a training error.", "--cost", "-C"
    ] = 1.0
    gamma: Annotated[float, "hierarchical: the RBF kernel's gamma."] = 0.5
    sample: Annotated[
        str | None,
        "hierarchical: train each node on a sample of its articles.",
        "naive:N|refined:N",
    ] = None
    multi_label: Annotated[
        bool | None,
        "Predict several labels per article, or one. [default: several if 5% of the training "
        "articles have more than one]",
        "--multi-label/--no-multi-label",
    ] = None
    taxonomy: Annotated[
        Path | None,
        "The classes: a list of names or paths, or a table of code, parent, name, definition and "
        "keywords.",
        "FILE",
    ] = None
    names: Annotated[
        Path | None,
        "The tag list: a name on each line, or a table of name, id, aliases, type, parent and "
        "wikidata.",
        "FILE",
    ] = None
    label_map: Annotated[
        Path | None, "A table of old and new labels; an empty new label drops the old.", "FILE"
    ] = None
    since: Annotated[str | None, "Exclude articles dated before this.", "DATE"] = None
    max_articles: Annotated[
        int | None,
        "Keep a uniform sample of this many articles while reading, and all reviewed articles.",
        "N",
    ] = None
    half_life: Annotated[
        float | None,
        "Halve an article's weight for each DAYS that it is older than the newest articles.",
        "DAYS",
    ] = None
    validate: Annotated[
        bool, "Tune and calibrate on held-out articles. Without it, confidence is uncalibrated."
    ] = True

    def __post_init__(self) -> None:
        if self.method == "svm" and (self.beam or self.sample or self.kernel == "rbf"):
            object.__setattr__(self, "method", "hierarchical")
        for name, hint in get_type_hints(TrainingSettings).items():
            if get_origin(hint) is Literal and getattr(self, name) not in get_args(hint):
                allowed = ", ".join(get_args(hint))
                raise ValueError(f"--{name} is {getattr(self, name)!r}; choose from {allowed}")
        for name in "max_terms", "k", "beam", "cost", "gamma", "max_articles", "half_life":
            value = getattr(self, name)
            if value is not None and not 0 < value <= 1e9:
                raise ValueError(
                    f"{_format_flag(name)} is {value}; it must be above 0 and at most 1e9"
                )
        if unknown := set(self.term_kinds) - set(FEATURES):
            allowed = ", ".join(FEATURES)
            raise ValueError(f"--features has {min(unknown)!r}; choose from {allowed}")
        if self.sample and not re.fullmatch(r"(naive|refined):[1-9]\d*", self.sample):
            raise ValueError(f"--sample is {self.sample!r}; write naive:N or refined:N")
        if (self.stopwords or self.normalise != "none") and not self.language:
            raise ValueError("--stopwords and --normalise need --language")
        if self.names and (self.taxonomy or self.multi_label is False):
            raise ValueError("--names cannot be combined with --taxonomy or --no-multi-label")
        if self.since:
            parse_date(self.since)
        for field in fields(self):
            methods = _METHODS_BY_FIELD.get(field.name, [self.method])
            if self.method not in methods and getattr(self, field.name) != field.default:
                allowed = " or ".join(methods)
                raise ValueError(
                    f"{_format_flag(field.name)} is for --method {allowed}, not {self.method}"
                )

    @property
    def term_kinds(self) -> list[str]:
        """The kinds of term in `features`, without duplicates. Always includes `words`."""
        requested = (self.features or "").lower().replace(",", " ").split()
        return list(dict.fromkeys(["words", *requested]))


_METHODS_BY_FIELD = {"k": ("knn",), "names": ("svm",)} | dict.fromkeys(
    ["beam", "kernel", "cost", "gamma", "sample"], ("svm", "hierarchical")
)


def _format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")
