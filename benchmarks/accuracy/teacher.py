"""Print accuracy with and without a static teacher: python -m benchmarks.accuracy.teacher"""

from pathlib import Path

import click

from newsdesk import models

from ..corpora import DATA_DIRECTORY, Corpus, compute_accuracy
from ..tables import format_table

STATIC_TEACHER = "minishlab/potion-multilingual-128M"
CASES = ("huffpost", None), ("huffpost", 500), ("agnews-small", 300)


@click.command(help=__doc__)
@click.option("--data", type=click.Path(True, path_type=Path), default=DATA_DIRECTORY)
def main(data: Path) -> None:
    rows = []
    for name, article_count in CASES:
        corpus = Corpus(data, name)
        articles, true_labels = corpus.train[:article_count], [a.labels for a in corpus.test]
        rows.append([name, f"{len(articles):,}"])
        for teacher in None, STATIC_TEACHER:
            records = models.train(articles, teacher=teacher).classify(corpus.test)
            rows[-1].append(f"{compute_accuracy(true_labels, records):.3f}")
    click.echo(format_table(("Corpus", "Articles", "Without", "With the teacher"), rows))


if __name__ == "__main__":
    main()
