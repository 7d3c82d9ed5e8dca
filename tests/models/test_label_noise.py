"""Suspected label errors, and robustness to agency marks."""

import csv
import random

import pytest
from msgspec.structs import replace

from newsdesk.articles.records import Article
from newsdesk.articles.settings import ParserSettings
from newsdesk.models import TrainingSettings, train
from newsdesk.models.api import run_training
from newsdesk.models.training.augmentation import add_random_marks, find_marks
from newsdesk.models.training.suspects import write_suspects
from newsdesk.models.weak.settings import WeakSupervisionSettings

_RNG = random.Random(0)
ARCHIVE = [
    Article(
        f"id{n}", body=" ".join(f"{label}{_RNG.randrange(40)}" for _ in range(9)), labels=(label,)
    )
    for n, label in enumerate("abc" * 100)
]
PLANTED_ROWS = 0, 30, 60
NOISY = [
    replace(article, title="=()", labels=("b",)) if row in PLANTED_ROWS else article
    for row, article in enumerate(ARCHIVE[:120])
]


def find_suspects(articles, **options):
    settings = TrainingSettings(**options), ParserSettings(), WeakSupervisionSettings()
    return run_training(articles, *settings, find_suspects=True).suspects


@pytest.mark.parametrize("multi_label", [False, True])
def test_planted_errors_are_the_suspects(multi_label):
    suspects = find_suspects(NOISY, multi_label=multi_label)
    assert {(suspect.article.id, suspect.suggested_labels) for suspect in suspects} == {
        (f"id{row}", ("a",)) for row in PLANTED_ROWS
    }


def test_edited_suspects_file_relabels_the_archive(tmp_path):
    write_suspects(find_suspects(NOISY), path := tmp_path / "suspects.csv")
    rows = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    assert (rows[0]["title"], rows[0]["label"]) == ("'=()", "b")
    path.write_text(path.read_text("utf-8").replace(",b,a,", ",a,a,"), "utf-8")
    assert train([*NOISY, path]).history.class_sizes == [40, 40, 40]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"title": "Talks collapse - Report"}, {"Report"}),
        ({"title": "Talks collapse (Reuters)"}, {"Reuters"}),
        ({"body": "ROME (AP) — Talks collapsed."}, {"AP"}),
        ({"body": "Die Gespräche sind gescheitert. Von Jan Öl"}, {"Von Jan Öl"}),
        ({"title": "Talks: the day after", "body": "They were led by the mayor."}, set()),
    ],
)
def test_marks_are_found_by_position(fields, expected):
    assert find_marks(Article(**fields)) == expected


def test_only_a_mark_of_several_classes_is_copied():
    suffixes = {0: " (AP)", 1: " (AP)", 2: " (AP)"} | dict.fromkeys([3, 6, 9, 12], " (Golf)")
    articles = [replace(a, body=a.body + suffixes.get(row, "")) for row, a in enumerate(ARCHIVE)]
    bodies = [article.body for article in add_random_marks(articles)]
    assert sum("AP" in body for body in bodies) > 20
    assert sum("Golf" in body for body in bodies) == 4
