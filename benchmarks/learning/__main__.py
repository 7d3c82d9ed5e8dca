"""Print the tables of docs/learning.md."""

from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean

import click

from newsdesk.learner.backtest import MistakeReviewer

from ..corpora import DATA_DIRECTORY, Corpus, compute_accuracy
from ..tables import format_table
from .alternatives import VOWPAL_WABBIT_RATES, measure_manual_loop, measure_vowpal_wabbit
from .streams import REVIEW_RATE, Stream, corrupt_corrections, review_queue, stop_reviews_after

Rows = Iterator[tuple[str, float]]
_FEEDBACK = {"30% of mistakes corrected": REVIEW_RATE, "every label known": None}
_QUEUE_FRACTION = 0.05


def measure_frozen(stream: Stream) -> Rows:
    true_labels = [article.labels for article in stream.articles]
    yield "Frozen", compute_accuracy(true_labels, stream.model.classify(stream.articles))


def measure_learner(stream: Stream) -> Rows:
    for name, rate in _FEEDBACK.items():
        yield f"Learner, {name}", stream.measure_accuracy(MistakeReviewer(rate or 0), rate is None)


def measure_updates(stream: Stream) -> Rows:
    for name, rate in _FEEDBACK.items():
        accuracy = stream.measure_accuracy(MistakeReviewer(rate or 0), rate is None, retrain=False)
        yield f"Learner without retraining, {name}", accuracy


def measure_safety(stream: Stream) -> Rows:
    for name, review in {
        "No review": MistakeReviewer(0),
        "Reviews stop halfway": stop_reviews_after(len(stream.articles) // 2),
        "A fifth of the corrections are wrong": corrupt_corrections(0.2, stream.model.labels),
    }.items():
        yield name, stream.measure_accuracy(review)


def measure_queues(stream: Stream) -> Rows:
    for queue in "random", "unsure":
        reviewers = (review_queue(queue, _QUEUE_FRACTION, seed) for seed in range(2))
        accuracy = fmean(stream.measure_accuracy(review, retrain=False) for review in reviewers)
        yield f"{_QUEUE_FRACTION:.0%} of stories reviewed: {queue}", accuracy


def measure_manual(stream: Stream) -> Rows:
    for name, rate in _FEEDBACK.items():
        yield f"Retraining by hand, {name}", measure_manual_loop(stream, rate)


def measure_peer(stream: Stream) -> Rows:
    """Its learning rate is chosen on the training part, like the learner's constants."""
    tuning = Stream(stream.corpus, is_tuning=True)
    for name, rate in _FEEDBACK.items():
        accuracies = {x: measure_vowpal_wabbit(tuning, rate, x) for x in VOWPAL_WABBIT_RATES}
        best_rate = max(accuracies, key=accuracies.__getitem__)
        yield f"Vowpal Wabbit, {name}", measure_vowpal_wabbit(stream, rate, best_rate)


MEASUREMENTS: dict[str, Callable[[Stream], Rows]] = {
    "frozen": measure_frozen,
    "learner": measure_learner,
    "updates": measure_updates,
    "safety": measure_safety,
    "queues": measure_queues,
    "manual": measure_manual,
    "vowpal-wabbit": measure_peer,
}


@click.command(help=__doc__)
@click.argument("measurements", nargs=-1, type=click.Choice(list(MEASUREMENTS)))
@click.option("--corpus", "names", multiple=True, default=("spiegel", "nyt-sections"))
@click.option("--tuning", is_flag=True, help="Use only the training parts, split by date.")
@click.option("--keep-models", is_flag=True, help="Reuse cached models after a change of code.")
@click.option("--data", default=DATA_DIRECTORY, type=click.Path(exists=True, path_type=Path))
def main(
    measurements: tuple[str, ...],
    names: tuple[str, ...],
    tuning: bool,
    keep_models: bool,
    data: Path,
) -> None:
    rows: dict[str, list[str]] = {}
    for name in names:
        stream = Stream(Corpus(data, name, keep_models=keep_models), tuning)
        for measurement in measurements or MEASUREMENTS:
            for title, accuracy in MEASUREMENTS[measurement](stream):
                click.echo(f"{name}: {title}: {accuracy:.4f}", err=True)
                rows.setdefault(title, [title]).append(f"{accuracy:.3f}")
    click.echo(format_table(["Accuracy", *names], rows.values()))


if __name__ == "__main__":
    main()
