"""Training speed: one SVM fit, a hierarchy of SVMs, and scaling with the corpus size."""

import dataclasses
import resource
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import orjson
import psutil
from xopen import xopen

from newsdesk.articles.records import Article
from newsdesk.models import train

from ..child_process import run_in_subprocess
from ..corpora import ROOT
from ..peers.scikit import LinearSvm
from .context import BenchmarkContext
from .models import measure_classification
from .rounds import CPU, Measurement, Metric, Row, run_interleaved

TRAINING_CPU = Metric("CPU to train", " s")
TRAINING_MEMORY = Metric("memory to train", " MB")
PLAIN_OPTIONS: dict[str, Any] = {"features": "words", "validate": False}
_SAMPLE = ROOT / "cli" / "demo" / "sample.jsonl"


def _fit_and_test(fit: Callable[[], Any], test: Sequence[Article]) -> Measurement:
    start_time = time.process_time()
    model = fit()
    seconds = time.process_time() - start_time
    model.classify(test[:10])
    return {TRAINING_CPU: seconds, **measure_classification(model.classify, test)}


def measure_fit(context: BenchmarkContext) -> Iterator[Row]:
    """One plain SVM fit from the file, without validation."""
    corpus = context.get_corpus()

    def train_scikit() -> LinearSvm:
        with xopen(corpus.train_file, "rb", threads=0) as lines:
            rows = map(orjson.loads, lines)
            return LinearSvm(
                [Article("", r.get("title", ""), r["body"], labels=(r["label"],)) for r in rows]
            )

    train(_SAMPLE, **PLAIN_OPTIONS)  # Load the compiled kernels first.
    trainers = {
        "svm": partial(train, corpus.train_file, **PLAIN_OPTIONS),
        "scikit-learn": train_scikit,
    }
    trials = {
        name: partial(_fit_and_test, trainer, corpus.test) for name, trainer in trainers.items()
    }
    yield run_interleaved(trials, context.rounds).compare(
        "One plain fit", TRAINING_CPU, *trainers, 3
    )


def measure_hierarchy(context: BenchmarkContext) -> Iterator[Row]:
    """A top-down hierarchy of SVMs, trained on the same plain text as the peer."""
    from ..peers.hierarchy import HiClass

    train(_SAMPLE, beam=2, **PLAIN_OPTIONS)  # Load the compiled kernels first.
    for corpus in map(context.get_corpus, ("webkb", "lshtc")):
        trainers = {
            "svm": partial(train, corpus.train, taxonomy=corpus.taxonomy, beam=2, **PLAIN_OPTIONS),
            "HiClass": partial(HiClass, corpus.train, corpus.get_label_path),
        }
        trials = {
            name: partial(_fit_and_test, trainer, corpus.test) for name, trainer in trainers.items()
        }
        results = run_interleaved(trials, context.rounds)
        for metric, target in (TRAINING_CPU, 3), (CPU, 20):
            yield results.compare(f"Hierarchy, on {corpus.name}", metric, *trainers, target)


def measure_scaling(context: BenchmarkContext) -> Iterator[Row]:
    """Time and memory to train on ten times the corpus."""
    full_corpus = context.get_corpus()
    tenth = dataclasses.replace(full_corpus, limit=len(full_corpus.train) // 10)
    for method in "svm", "centroid":
        trials = {
            "the corpus": partial(_measure_in_subprocess, full_corpus.train_file, method, 1),
            "ten times a tenth": partial(_measure_in_subprocess, tenth.train_file, method, 10),
        }
        results = run_interleaved(trials, context.rounds)
        for metric in TRAINING_CPU, TRAINING_MEMORY:
            yield results.compare(f"Ten times the corpus, {method}", metric, *trials, 1)


def _measure_in_subprocess(file: Path, method: str, multiplier: int) -> Measurement:
    return {
        metric: cost * multiplier
        for metric, cost in run_in_subprocess(_measure_training, file, method).items()
    }


def _measure_training(file: Path, method: str) -> Measurement:
    train(_SAMPLE, method=method, validate=False)  # Load the compiled kernels first.
    start_time, initial_rss = time.process_time(), psutil.Process().memory_info().rss
    train(file, method=method, validate=False)
    peak_rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {
        TRAINING_CPU: time.process_time() - start_time,
        TRAINING_MEMORY: max(peak_rss - initial_rss, 1) / 1e6,
    }
