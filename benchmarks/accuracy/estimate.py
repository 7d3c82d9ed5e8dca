"""Compare estimated with measured accuracy: python -m benchmarks.accuracy.estimate [CORPUS...]

Each of the largest classes in turn is omitted from training and kept in the test split.
"""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click

from newsdesk import models
from newsdesk.models.evaluation import evaluate

from ..corpora import DATA_DIRECTORY, Corpus
from ..tables import format_table

CORPORA = "agnews-small", "huffpost", "atribuna"
HEADER = (
    "Corpus",
    "Excluded",
    "Its fraction",
    "Accuracy",
    "Mean confidence",
    "Estimate",
    "Error",
    "Alert",
)


def iter_rows(corpus: Corpus, class_count: int, max_articles: int) -> Iterator[list[str]]:
    train, test = corpus.train[:max_articles], corpus.test[:max_articles]
    largest_classes = Counter(article.labels[0] for article in train).most_common(class_count)
    for omitted_class in None, *dict(largest_classes):
        evaluation = evaluate(models.train(a for a in train if a.labels[0] != omitted_class), test)
        assert evaluation.estimated_accuracy is not None
        omitted_count = sum(article.labels[0] == omitted_class for article in test)
        omitted_fraction = omitted_count / len(test)
        scores = evaluation.accuracy, evaluation.mean_confidence, evaluation.estimated_accuracy
        error = f"{evaluation.estimated_accuracy - evaluation.accuracy:+.3f}"
        known_fraction = evaluation.estimated_accuracy / evaluation.mean_confidence
        alert_threshold = 0.95 - 1.8 / len(test) ** 0.5  # As in deploy/prometheus/alerts.yml.
        yield [
            corpus.name,
            omitted_class or "",
            f"{omitted_fraction:.0%}",
            *(f"{x:.3f}" for x in scores),
            error,
            "Yes" if known_fraction < alert_threshold else "No",
        ]


@click.command(help=__doc__)
@click.argument("names", metavar="[CORPUS]...", nargs=-1)
@click.option("--data", type=click.Path(True, path_type=Path), default=DATA_DIRECTORY)
@click.option("--classes", default=4, help="Number of classes to omit, one at a time.")
@click.option("--articles", default=8000, help="Maximum number of articles from each split.")
def main(names: tuple[str, ...], data: Path, classes: int, articles: int) -> None:
    table = [
        row for name in names or CORPORA for row in iter_rows(Corpus(data, name), classes, articles)
    ]
    click.echo(format_table(HEADER, table))


if __name__ == "__main__":
    main()
