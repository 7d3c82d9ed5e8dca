"""Measure accuracy on truncated articles: python -m benchmarks.accuracy.lengths [CORPUS...]

Two models are tested at each length: one trained on full articles, one on their first 30 words.
"""

from collections.abc import Sequence
from pathlib import Path

import click
from msgspec.structs import replace

from newsdesk import models
from newsdesk.articles.records import Article
from newsdesk.models.evaluation import evaluate

from ..corpora import DATA_DIRECTORY, Corpus
from ..tables import format_table


def truncate_articles(articles: Sequence[Article], max_words: int) -> list[Article]:
    """Keep each article's title and the first `max_words` words of its body."""
    truncated = (replace(a, body=" ".join(a.body.split()[:max_words]), links=()) for a in articles)
    return [article for article in truncated if article.title or article.body]


def build_rows(corpus: Corpus) -> list[list[str]]:
    trained_models = corpus.load_model(), models.train(truncate_articles(corpus.train, 30))
    inputs = {
        "Headline": truncate_articles(corpus.test, 0),
        "Headline and 15 words": truncate_articles(corpus.test, 15),
        "Headline and 30 words": truncate_articles(corpus.test, 30),
        "Whole article": corpus.test,
        "Body without a title": [replace(a, title="") for a in corpus.test if a.body],
    }
    table = []
    for name, articles in inputs.items():
        evaluations = [evaluate(model, articles) for model in trained_models]
        cells = (
            f"{result.accuracy:.3f} ({result.calibration_error:.3f})" for result in evaluations
        )
        table.append([corpus.name, name, *cells])
    return table


@click.command(help=__doc__)
@click.argument("names", metavar="[CORPUS]...", nargs=-1)
@click.option("--data", type=click.Path(True, path_type=Path), default=DATA_DIRECTORY)
def main(names: tuple[str, ...], data: Path) -> None:
    table = [row for name in names or ["atribuna"] for row in build_rows(Corpus(data, name))]
    click.echo(
        format_table(("Corpus", "Input", "Trained on articles", "Trained on teasers"), table)
    )


if __name__ == "__main__":
    main()
