"""Print accuracy tables for training with few labels or none.

Requires [embeddings,tables], and [teacher] for the peers. NEWSDESK_TEACHER selects the teacher.
"""

from pathlib import Path

import click

from ..corpora import DATA_DIRECTORY
from ..tables import format_table
from .peers import compare_with_peers
from .tables import Corpus, evaluate_few_labels, evaluate_no_labels, simulate_reviews

TABLES = "few", "none", "reviews", "peers"
CORPORA = "agnews-small", "atribuna", "20news", "huffpost"


@click.command(help=__doc__)
@click.argument("tables", nargs=-1, type=click.Choice(TABLES))
@click.option("--corpus", "names", multiple=True, default=CORPORA, show_default=True)
@click.option("--draws", default=5, show_default=True)
@click.option("--sample", default=200, show_default=True, help="Test articles for the peers.")
@click.option("--data", default=DATA_DIRECTORY, type=click.Path(exists=True, path_type=Path))
def main(
    tables: tuple[str, ...], names: tuple[str, ...], draws: int, sample: int, data: Path
) -> None:
    corpora = [Corpus(data, name) for name in names]
    rows_by_table = {
        "few": evaluate_few_labels(corpora, draws),
        "none": evaluate_no_labels(corpora),
        "reviews": simulate_reviews(corpora[0], draws),
        "peers": compare_with_peers(corpora[0], sample),
    }
    for table in tables or TABLES:
        rows = []
        for row in rows_by_table[table]:
            click.echo("  ".join(row), err=True)
            rows.append(row)
        click.echo(format_table(rows[0], rows[1:]) + "\n")


if __name__ == "__main__":
    main()
