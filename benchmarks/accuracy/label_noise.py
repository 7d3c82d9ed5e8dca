"""Measure --suspects on planted label errors, and the effect of agency marks on labels."""

import random
from pathlib import Path

import click
from msgspec.structs import replace

from newsdesk.articles.settings import ParserSettings
from newsdesk.models import TrainingSettings
from newsdesk.models.api import run_training
from newsdesk.models.weak.settings import WeakSupervisionSettings

from ..corpora import DATA_DIRECTORY, Corpus
from ..tables import format_table

CORPORA = "agnews-small", "huffpost", "spiegel"
ARTICLE_COUNT, ERROR_COUNT = 3_000, 100
HEADER = "Corpus", "Precision of the first 100", "Suspects", "Errors found", "Changed by marks"


def build_row(corpus: Corpus) -> list[str]:
    """Each planted label is drawn uniformly from the other classes."""
    articles, rng = corpus.train[:ARTICLE_COUNT], random.Random(0)
    classes, planted_ids = sorted({article.labels for article in articles}), set()
    for row in rng.sample(range(len(articles)), ERROR_COUNT):
        wrong_labels = rng.choice([labels for labels in classes if labels != articles[row].labels])
        articles[row] = replace(articles[row], labels=wrong_labels)
        planted_ids.add(articles[row].id)
    settings = TrainingSettings(), ParserSettings(), WeakSupervisionSettings()
    result = run_training(articles, *settings, find_suspects=True)
    is_planted = [suspect.article.id in planted_ids for suspect in result.suspects]

    marked = [replace(a, title=f"{a.title} - Report", body=f"{a.body} (AP)") for a in corpus.test]
    pairs = zip(result.model.classify(corpus.test), result.model.classify(marked), strict=True)
    changed_count = sum(before["label"] != after["label"] for before, after in pairs)
    return [
        corpus.name,
        f"{sum(is_planted[:100]) / 100:.2f}",
        str(len(is_planted)),
        str(sum(is_planted)),
        f"{changed_count / len(marked):.1%}",
    ]


@click.command(help=__doc__)
@click.argument("names", metavar="[CORPUS]...", nargs=-1)
@click.option("--data", type=click.Path(True, path_type=Path), default=DATA_DIRECTORY)
def main(names: tuple[str, ...], data: Path) -> None:
    click.echo(format_table(HEADER, [build_row(Corpus(data, name)) for name in names or CORPORA]))


if __name__ == "__main__":
    main()
