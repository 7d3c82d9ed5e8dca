"""Reproduce the experiments of both papers: python -m benchmarks.papers [PART...]"""

import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import click

from newsdesk import models
from newsdesk.models.evaluation.summary import Evaluation, evaluate

from .corpora import DATA_DIRECTORY, Corpus
from .tables import format_table

Table = tuple[list[str], list[list[str]]]
PREPROCESSING_OPTIONS: dict[str, dict[str, Any]] = {
    "words": {},
    "no stopwords": {"stopwords": True},
    "stems": {"stopwords": True, "normalise": "stem"},
}
SAMPLING_OPTIONS = None, "naive:100", "naive:750", "refined:1000", "refined:4000"


def run_experiment(corpus: Corpus, **options: Any) -> tuple[Evaluation, float, Any]:
    """Train and evaluate without validation or calibration, as the papers do.

    Neither would change a label here. Return the evaluation, CPU seconds to train, and the model.
    """
    start_time = time.process_time()
    options = {"features": "words", "validate": False, "taxonomy": corpus.taxonomy} | options
    model = models.train(corpus.train_file, **options)
    seconds = time.process_time() - start_time
    return evaluate(model, corpus.test), seconds, model


def run_atribuna(data: Path) -> Iterator[Table]:
    corpus, rows, model = Corpus(data, "atribuna"), [], None
    text_options = {"language": "pt", "stopwords": True, "normalise": "lemma"}
    for method, weighting in product(("knn", "centroid"), ("log-tf-idf", "tf-icf")):
        evaluation, _, model = run_experiment(
            corpus, method=method, weighting=weighting, **text_options
        )
        scores = (
            evaluation.micro_f1,
            evaluation.macro_precision,
            evaluation.macro_recall,
            evaluation.macro_f1,
        )
        rows.append([method, weighting, *(f"{score:.4f}" for score in scores)])
    yield ["Method", "Weighting", "Micro-F1", "Macro-P", "Macro-R", "Macro-F1"], rows
    assert model
    yield (
        ["Vocabulary", "Terms"],
        [[s, f"{n:,}"] for s, n in model.history.vocabulary_sizes.items()],
    )


def run_webkb(data: Path) -> Iterator[Table]:
    corpus, rows = Corpus(data, "webkb"), []
    thesis_options = {"language": "en", "weighting": "relative-tf-idf"}
    for beam, (name, preprocessing) in product((1, 2), PREPROCESSING_OPTIONS.items()):
        runs = [
            run_experiment(corpus, beam=beam, sample=s, **thesis_options, **preprocessing)
            for s in SAMPLING_OPTIONS
        ]
        rows.append([str(beam), name, *(_format_cell(run[0]) for run in runs), f"{runs[0][1]:.1f}"])
    yield ["Beam", "Text", "All", *map(str, SAMPLING_OPTIONS[1:]), "Train s, all"], rows
    variants: dict[str, dict[str, Any]] = {
        "--features words": {},
        "--features words --kernel rbf": {"kernel": "rbf"},
        "--features words --kernel rbf --gamma 0.00001": {"kernel": "rbf", "gamma": 1e-5},
        "--features title": {"features": "title"},
        "--features title,links,pairs": {"features": "title,links,pairs"},
        "(default features)": {"features": None},
    }
    yield _compare_beam_widths(corpus, variants)


def run_lshtc(data: Path) -> Iterator[Table]:
    variants = {"": {}} | {f"--sample {s}": {"sample": s} for s in ("naive:100", "refined:1000")}
    yield _compare_beam_widths(Corpus(data, "lshtc"), variants)


def _compare_beam_widths(corpus: Corpus, variants: dict[str, dict[str, Any]]) -> Table:
    rows = []
    for name, options in variants.items():
        (beam_1, _, _), (beam_2, seconds, _) = (
            run_experiment(corpus, beam=b, **options) for b in (1, 2)
        )
        distance = f"{beam_2.tree_distance:.2f}"
        rows.append(
            [
                name or "(none)",
                _format_cell(beam_1),
                _format_cell(beam_2),
                distance,
                f"{seconds:.1f}",
            ]
        )
    return ["Options", "Beam 1", "Beam 2", "Tree distance", "Train s"], rows


def _format_cell(evaluation: Evaluation) -> str:
    return f"{evaluation.accuracy:.3f} ({evaluation.thesis_f1:.3f})"


PARTS = {"atribuna": run_atribuna, "webkb": run_webkb, "lshtc": run_lshtc}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--data", type=click.Path(True, path_type=Path), default=DATA_DIRECTORY)
def main(parts: tuple[str, ...], data: Path) -> None:
    for part in parts or PARTS:
        for table in PARTS[part](data):
            click.echo(f"\n{part}\n\n{format_table(*table)}")


if __name__ == "__main__":
    main()
