"""Compare the accuracy of newsdesk and its peers: python -m benchmarks.accuracy [CORPUS...]

Each model is trained from the training file in a separate process, and tested once.
"""

import gc
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import click
import numpy as np
from sklearn.preprocessing import MultiLabelBinarizer

from newsdesk import models
from newsdesk.models.evaluation.summary import evaluate

from ..corpora import DATA_DIRECTORY, Corpus
from ..speed.models import measure_classification
from ..speed.rounds import CPU
from ..tables import format_number, format_table

CORPORA = "atribuna", "20news", "agnews-small", "huffpost", "webkb", "reuters", "lshtc"
TRAINING_OPTIONS: dict[str, dict[str, Any]] = {
    "newsdesk": {},
    "newsdesk --method knn": {"method": "knn"},
    "newsdesk --method centroid": {"method": "centroid"},
}
PEERS = "tf-idf + LinearSVC", "fastText"
HEADER = (
    *("Corpus", "Model", "Accuracy (micro-F1)", "Macro-F1", "Calibration error"),
    *("Mean confidence", "Train CPU s", "Train MB", "File MB", "µs per article"),
)


def measure_model(corpus: Corpus, name: str) -> list[str]:
    train = _prepare_training(corpus, name)
    start_time = time.process_time()
    model = train()
    seconds = time.process_time() - start_time
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    with tempfile.TemporaryDirectory() as directory:
        model.save(Path(directory, "model"))
        file_megabytes = Path(directory, "model").stat().st_size / 1e6
    gc.freeze()
    cpu_microseconds = min(
        measure_classification(model.classify, corpus.test)[CPU] for _ in range(3)
    )
    predicted = [record.get("labels", [record["label"]]) for record in model.classify(corpus.test)]
    scores = _format_f1_scores([article.labels for article in corpus.test], predicted)
    calibration = ["", ""]
    if name in TRAINING_OPTIONS:
        evaluation = evaluate(model, corpus.test)
        calibration = [f"{evaluation.calibration_error:.3f}", f"{evaluation.mean_confidence:.3f}"]
    return [
        corpus.name,
        name,
        *scores,
        *calibration,
        *map(format_number, (seconds, peak_megabytes, file_megabytes, cpu_microseconds)),
    ]


def _prepare_training(corpus: Corpus, name: str) -> Callable[[], Any]:
    """Return a function that trains model `name`. Imports and JIT compilation run here, untimed."""
    if name in TRAINING_OPTIONS:
        models.train(corpus.test[:50], **TRAINING_OPTIONS[name])
        return lambda: models.train(
            corpus.train_file, taxonomy=corpus.taxonomy, **TRAINING_OPTIONS[name]
        )
    if name == "fastText":
        from ..peers.fast_text import FastText

        return lambda: FastText(corpus.train)
    from ..peers.scikit import LinearSvm

    return lambda: LinearSvm(corpus.train)


def _format_f1_scores(
    expected: Sequence[Sequence[str]], predicted: Sequence[Sequence[Any]]
) -> list[str]:
    """Format micro and macro F1 with bootstrap standard errors. The resamples are seeded."""
    indicators: Any = MultiLabelBinarizer().fit_transform(
        [filter(None, x) for x in [*expected, *predicted]]
    )
    y_true, y_pred = np.split(indicators.astype(np.float32), 2)
    resamples = np.random.default_rng(0).multinomial(
        len(y_true), [1 / len(y_true)] * len(y_true), 1000
    )
    weights = np.vstack([np.ones(len(y_true)), resamples]).astype(np.float32)
    numerators, denominators = weights @ (2 * y_true * y_pred), weights @ (y_true + y_pred)
    micro = numerators.sum(axis=1) / denominators.sum(axis=1)
    macro = (numerators / np.maximum(denominators, 1)).sum(axis=1) / (denominators > 0).sum(axis=1)
    return [f"{scores[0]:.3f} ± {scores[1:].std():.3f}" for scores in (micro, macro)]


@click.command(help=__doc__)
@click.argument("names", metavar="[CORPUS]...", nargs=-1)
@click.option("--data", type=click.Path(True, path_type=Path), default=DATA_DIRECTORY)
@click.option(
    "--only",
    multiple=True,
    type=click.Choice([*TRAINING_OPTIONS, *PEERS]),
    help="Run only this model.",
)
def main(names: tuple[str, ...], data: Path, only: tuple[str, ...]) -> None:
    rows = []
    for corpus in names or CORPORA:
        for name in only or [*PEERS, *TRAINING_OPTIONS]:
            if only or corpus == CORPORA[0] or "--method" not in name:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    rows.append(pool.submit(measure_model, Corpus(data, corpus), name).result())
                click.echo(" | ".join(rows[-1]), err=True)
    click.echo(format_table(HEADER, rows))
