"""Compute the `Evaluation` of a model on labelled articles."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import batched
from typing import TYPE_CHECKING, Any

import numpy as np

from ...articles.errors import NewsdeskError
from ...articles.frames import iter_rows
from ...articles.messages import to_article
from ...articles.records import Article
from ..labels.estimate import estimate_accuracy
from ..prediction import PredictionSettings
from . import metrics
from .comparison import Comparison, compare_models
from .mistakes import (
    Confusion,
    Mistake,
    count_ancestor_predictions,
    count_confusions,
    find_confident_mistakes,
    is_ancestor_prediction,
)
from .predictions import PredictionCollector

if TYPE_CHECKING:
    from ..model import Model

_BATCH_SIZE = 512


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`. docs/evaluating.md defines each metric."""

    model: str
    method: str
    multi_label: bool
    articles: int
    correct: int
    wrong: int
    unknown_label: int
    ancestors: int
    unlabelled: int
    skipped: int
    trained_on: int
    accuracy: float
    micro_precision: float
    micro_recall: float
    micro_f1: float
    macro_precision: float
    macro_recall: float
    macro_f1: float
    thesis_f1: float
    intervals: dict[str, tuple[float, float]]
    hierarchical_precision: float
    hierarchical_recall: float
    hierarchical_f1: float
    tree_distance: float
    mean_confidence: float
    estimated_accuracy: float | None
    calibration_error: float
    seconds: float
    levels: list[metrics.LevelScore]
    lengths: list[metrics.LengthScore]
    reliability: list[metrics.ConfidenceBin]
    coverage: list[metrics.CoveragePoint]
    classes: list[metrics.ClassScore]
    unknown_labels: dict[str, int]
    confusions: list[Confusion]
    ancestor_predictions: list[Confusion]
    mistakes: list[Mistake]
    comparison: Comparison | None


def evaluate(
    model: Model,
    articles: Iterable[Article | Mapping[str, Any]],
    settings: PredictionSettings | None = None,
    against: Model | None = None,
    on_batch: Callable[[int], None] = lambda article_count: None,
) -> Evaluation:
    """Evaluate `model`, and compare it with the model `against`, in one pass over `articles`.

    `on_batch` is called with the article count of each completed batch.
    """
    runs = [
        PredictionCollector(candidate, settings or PredictionSettings())
        for candidate in (model, against)
        if candidate
    ]
    stream = map(to_article, iter_rows(articles))
    for batch in batched(stream, _BATCH_SIZE, strict=False):
        for run in runs:
            run.add(batch)
        on_batch(len(batch))
    if not runs[0].predictions:
        raise NewsdeskError("nothing to evaluate: the corpus contains no articles")
    if not any(runs[0].predictions):
        raise NewsdeskError(
            f"nothing to evaluate: none of the {len(runs[0].predictions):,} articles read has a "
            "true label; name the field that holds it with --field label=NAME"
        )
    return _summarise(runs[0], None if against is None else compare_models(*runs))


def _summarise(run: PredictionCollector, comparison: Comparison | None) -> Evaluation:
    model = run.model
    predictions = [prediction for prediction in run.predictions if prediction]
    verdicts = [prediction.verdict for prediction in predictions]
    results = Counter(verdict.result for verdict in verdicts)
    table = metrics.ContingencyTable(verdicts, metrics.find_ancestors(model.scheme.hierarchy))
    confidence = np.array([prediction.confidence for prediction in predictions])
    is_correct = np.array([verdict.correct for verdict in verdicts])
    has_label = np.array([bool(verdict.predicted) for verdict in verdicts])
    bins = metrics.compute_reliability_bins(confidence, is_correct)
    typicality = float(np.mean([prediction.typicality for prediction in predictions]))
    estimate = estimate_accuracy(float(confidence.mean()), typicality)
    known = set(model.labels)
    unknown = Counter(label for v in verdicts for label in v.truth if label not in known)
    return Evaluation(
        model=model.id,
        method=model.method,
        multi_label=model.multi_label,
        articles=len(predictions),
        correct=results["correct"],
        wrong=results["wrong"],
        unknown_label=results["unknown_label"],
        ancestors=sum(map(is_ancestor_prediction, verdicts)),
        unlabelled=int((~has_label).sum()),
        skipped=len(run.predictions) - len(predictions),
        trained_on=sum(prediction.trained_on for prediction in predictions),
        **table.compute_averages(),
        intervals=table.compute_intervals(),
        **metrics.compute_hierarchical_scores(verdicts, model.get_lineage),
        mean_confidence=float(confidence.mean()),
        estimated_accuracy=estimate if model.calibrated else None,
        calibration_error=metrics.compute_calibration_error(bins),
        seconds=run.seconds,
        levels=metrics.score_by_level(verdicts),
        lengths=metrics.score_by_length(
            np.array([p.word_count for p in predictions]), confidence, is_correct
        ),
        reliability=bins,
        coverage=metrics.compute_coverage(confidence, is_correct, has_label),
        classes=table.compute_class_scores(),
        unknown_labels=dict(unknown.most_common()),
        confusions=count_confusions(verdicts),
        ancestor_predictions=count_ancestor_predictions(verdicts),
        mistakes=find_confident_mistakes(predictions),
        comparison=comparison,
    )
