"""Time what an online update adds to labelling an article, and how long it takes to load."""

from functools import partial
from pathlib import Path
from timeit import timeit

import click

from newsdesk.models.features.texts import Texts, iter_chunks
from newsdesk.models.online.fitting import Example, ResidualFitter, encode_articles
from newsdesk.models.online.update import apply_update
from newsdesk.models.prediction import DEFAULT_PREDICTION_SETTINGS, Predictor

from ..corpora import DATA_DIRECTORY, Corpus
from ..tables import format_number, format_table

_TIMED_ARTICLES = 3000
_REVIEWED_ARTICLES = 2000


def measure_overhead(corpus: Corpus, round_count: int) -> list[str]:
    model, articles = corpus.load_model(), corpus.test[:_TIMED_ARTICLES]
    learned = corpus.test[_TIMED_ARTICLES:]
    pairs = zip(encode_articles(model, learned), learned, strict=True)
    examples = [Example(encoded, article.labels) for encoded, article in pairs]
    (fitter := ResidualFitter(model)).fit_examples(examples)
    content, _ = fitter.build_update(examples[-_REVIEWED_ARTICLES:]).encode()

    def label_articles(predictor: Predictor) -> None:
        for chunk in iter_chunks(articles):
            predictor.predict_texts(Texts(chunk), DEFAULT_PREDICTION_SETTINGS)

    load_update = partial(apply_update, model, content)
    tasks = partial(label_articles, model), partial(label_articles, load_update()), load_update
    rounds = [[timeit(task, number=1) for task in tasks] for _ in range(round_count)]
    frozen, updated, loading = map(min, zip(*rounds, strict=True))
    microseconds = [1e6 * seconds / len(articles) for seconds in (frozen, updated - frozen)]
    return [corpus.name, *map(format_number, [*microseconds, len(content) / 1e6, 1e3 * loading])]


@click.command(help=__doc__)
@click.option("--corpus", "names", multiple=True, default=("spiegel", "nyt-sections", "atribuna"))
@click.option("--rounds", default=20, show_default=True)
@click.option("--data", default=DATA_DIRECTORY, type=click.Path(exists=True, path_type=Path))
def main(names: tuple[str, ...], rounds: int, data: Path) -> None:
    rows = [measure_overhead(Corpus(data, name, keep_models=True), rounds) for name in names]
    header = "Corpus", "Frozen, µs", "Added, µs", "Update, MB", "Loading, ms"
    click.echo(format_table(header, rows))


if __name__ == "__main__":
    main()
