"""Each trial runs in a process of its own, so that its peak memory is its own."""

import os
import resource
import tempfile
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from newsdesk.articles import files
from newsdesk.articles.records import Article
from newsdesk.models import load, train

from ..peers.peer import Ranking


class Result(NamedTuple):
    micro_f1: float
    training_seconds: float
    """CPU time, from reading the corpus to writing the model."""
    peak_megabytes: float
    file_megabytes: float
    microseconds: float
    """CPU time to label one article, from its text."""


def compute_micro_f1(articles: Sequence[Article], predicted: Sequence[Collection[str]]) -> float:
    """Case is ignored, since a corpus may spell one tag in several ways."""
    pairs = [
        ({*map(str.casefold, article.labels)}, {*map(str.casefold, labels)})
        for article, labels in zip(articles, predicted, strict=True)
    ]
    return 2 * sum(len(a & b) for a, b in pairs) / sum(len(a) + len(b) for a, b in pairs)


def run_newsdesk(train_file: Path | None, test_file: Path, names: Path | None) -> Result:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model")
        _, seconds = _measure_cpu(lambda: train(train_file or (), names=names).save(path))
        peak, size, model = _get_peak_megabytes(), path.stat().st_size / 1e6, load(path)
    test = list(files.read([test_file]))
    model.predict(test[:10])
    batches = [_measure_cpu(lambda: model.predict(test)) for _ in range(3)]
    micro_f1 = compute_micro_f1(test, batches[0][0].records.columns["labels"])
    return Result(micro_f1, seconds, peak, size, 1e6 * min(s for _, s in batches) / len(test))


def run_omikuji(train_file: Path, test_file: Path) -> Result:
    """The threshold is chosen on the last fifth of the training part, which is not timed."""
    from ..peers.bonsai import Bonsai

    os.dup2(2, 1)  # Omikuji logs to stdout, which is for the table.

    articles, reading_seconds = _measure_cpu(lambda: list(files.read([train_file])))
    peer, seconds = _measure_cpu(lambda: Bonsai(articles))
    peak, test = _get_peak_megabytes(), list(files.read([test_file]))
    with tempfile.TemporaryDirectory() as directory:
        peer.model.save(directory)
        size = sum(path.stat().st_size for path in Path(directory).iterdir()) / 1e6
    rankings, labelling_seconds = _measure_cpu(lambda: peer.rank_labels(test))
    held_out = articles[(cut := len(articles) * 4 // 5) :]
    validation = Bonsai(articles[:cut]).rank_labels(held_out)
    threshold = max(
        np.arange(0.04, 0.7, 0.02).tolist(),
        key=lambda value: compute_micro_f1(held_out, _apply_threshold(validation, value)),
    )
    micro_f1 = compute_micro_f1(test, _apply_threshold(rankings, threshold))
    return Result(
        micro_f1, reading_seconds + seconds, peak, size, 1e6 * labelling_seconds / len(test)
    )


def _apply_threshold(rankings: list[Ranking], threshold: float) -> list[list[str]]:
    return [
        [label for rank, (label, score) in enumerate(ranking) if score >= threshold or not rank]
        for ranking in rankings
    ]


def _measure_cpu(function: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return function(), time.process_time() - start


def _get_peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
