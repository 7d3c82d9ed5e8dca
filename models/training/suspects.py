"""Find probable label errors: articles that a model not trained on them labels differently."""

import csv
import io
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from ...articles.output.atomic import write_atomically
from ...articles.output.csv import escape_formula
from ...articles.records import Article, LabelRecord, get_labels
from ..errors import TrainingError
from ..model import Model
from .corpus import Corpus
from .splits import build_covering_folds

MIN_SCORE = 0.9
_ROUNDING_ERROR = 5e-5
"""Records round their confidences to four digits."""
_RANKED_CLASS_COUNT = 20
"""A given label that is not among this many top classes counts as having probability 0."""
_HEADER = "id", "title", "label", "suggested_label", "score"
_MAX_TITLE_CHARACTERS = 200


class Suspect(NamedTuple):
    article: Article
    suggested_labels: tuple[str, ...]
    score: float
    """p(suggested label) / (p(suggested label) + p(given label))."""


def find_label_errors(
    corpus: Corpus, train: Callable[[Corpus], Model], report_progress: Callable[[str], object] = str
) -> list[Suspect]:
    """Return the suspects, the most likely first. Reviewed articles are never suspects."""
    if not (folds := build_covering_folds(corpus)):
        raise TrainingError("--suspects needs a class with at least 2 different labelled articles")
    suspects = []
    for number, (train_rows, held_out_rows) in enumerate(folds, 1):
        report_progress(f"Checking labels, fold {number} of {len(folds)}")
        model = train(corpus.select_rows(train_rows))
        articles = [a for row in held_out_rows if not (a := corpus.articles[row]).review]
        records = model.classify(articles, top=_RANKED_CLASS_COUNT)
        for article, record in zip(articles, records, strict=True):
            score = _compute_score(model.scheme.normalise_labels(article.labels), record)
            if score >= MIN_SCORE:
                suspects.append(Suspect(article, get_labels(record), score))
    return sorted(suspects, key=lambda suspect: -suspect.score)


def _compute_score(given_labels: tuple[str, ...], record: LabelRecord) -> float:
    """In a multi-label record each label is a binary decision, and the highest score counts."""
    if not record["label"]:
        return 0.0
    probabilities = {other["label"]: other["confidence"] for other in record["alternatives"]}
    probabilities[record["label"]] = record["confidence"]
    if "labels" not in record:
        given = max(probabilities.get(label, 0) for label in given_labels) + _ROUNDING_ERROR
        return record["confidence"] / (record["confidence"] + given)
    disputed = set(given_labels).symmetric_difference(record["labels"])
    errors = (abs(probabilities.get(label, 0) - (label in given_labels)) for label in disputed)
    return max(errors, default=0)


def write_suspects(suspects: Iterable[Suspect], path: Path) -> None:
    """Write a table that relabels its articles when it is passed to `train` after the archive."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
    writer.writerow(_HEADER)
    for article, suggested_labels, score in suspects:
        title = " ".join((article.title or article.body)[:_MAX_TITLE_CHARACTERS].split())
        labels = map(_format_labels, (article.labels, suggested_labels))
        writer.writerow(map(escape_formula, (article.id, title, *labels, f"{score:.5f}")))
    with write_atomically(path) as file:
        file.write(text.getvalue().encode("utf-8-sig"))  # Excel needs the byte-order mark.


def _format_labels(labels: tuple[str, ...]) -> str:
    return labels[0] if len(labels) == 1 else json.dumps(labels, ensure_ascii=False)
