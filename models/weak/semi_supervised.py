"""Train a standard model on labelled articles and a pseudo-labelled archive."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec
from scipy.special import expit, logit

from ...articles.records import Article
from ..confidence import Calibrator, MultilabelCalibrator
from ..errors import TrainingError
from ..labels.taxonomy import Taxonomy
from ..model import DenseModel
from ..settings import TrainingSettings
from ..training.corpus import Corpus
from ..training.pipeline import train_model
from ..training.selection import select_latest_records
from .labeller import build_pseudo_labels
from .static_teacher import StaticTeacher
from .teacher import Teacher

MIN_ARTICLES = 20
DEFAULT_MAX_ARTICLES = 30_000
"""`max_articles` overrides it. The nearest-neighbour search is quadratic in the article count."""
MIN_LABELS_FOR_BASELINE = 1_000
"""With this many labels a supervised baseline may be better, and validation can detect that."""
UNCALIBRATED_LOG_ODDS_SCALE = 0.5
"""Pseudo-labels agree with each other more than with true labels, which inflates confidence."""


class Archive(NamedTuple):
    articles: list[Article]
    excluded_counts: Counter[str]


def sample_archive(
    articles: Iterable[Article], labelled: Sequence[Article], settings: TrainingSettings
) -> Archive:
    """Return the last revision of each story that is not in `labelled`, without duplicate texts."""
    excluded_counts: Counter[str] = Counter()
    placeholders = (
        article if article.no_text else msgspec.structs.replace(article, labels=("?",), review=None)
        for article in articles
    )
    settings = replace(settings, max_articles=settings.max_articles or DEFAULT_MAX_ARTICLES)
    articles_by_text = {
        (a.title, a.body): a
        for a in select_latest_records(placeholders, settings, list, excluded_counts)
    }
    # Many files use row numbers as ids, so an id alone does not identify a story.
    labelled_keys = {key for a in labelled for key in [(a.title, a.body), (a.id, a.title or None)]}
    selected = [
        a
        for text, a in articles_by_text.items()
        if text not in labelled_keys and (a.id, a.title) not in labelled_keys
    ]
    return Archive(selected, excluded_counts)


def _scale_log_odds(calibrator: Calibrator) -> Calibrator:
    """Multiply the log odds by `UNCALIBRATED_LOG_ODDS_SCALE`. The assigned labels do not change."""
    scale = UNCALIBRATED_LOG_ODDS_SCALE
    scaled = replace(
        calibrator, inverse_temperature=[scale * x for x in calibrator.inverse_temperature]
    )
    if not isinstance(scaled, MultilabelCalibrator):
        return scaled
    return replace(
        scaled,
        trailing=[scale * weight for weight in scaled.trailing],
        offsets=scale * scaled.offsets,
        thresholds=expit(scale * logit(scaled.thresholds)),
    )


def train_semi_supervised(
    corpus: Corpus,
    archive: Archive,
    taxonomy: Taxonomy | None,
    teacher: Teacher | None,
    settings: TrainingSettings,
    report_progress: Callable[[str], object],
    sources: Sequence[str],
) -> DenseModel:
    # The notes added here are hashed into the model id, so rewording one changes the id.
    has_all_classes = bool(corpus.targets.sum(axis=0).all())
    encoder = teacher if isinstance(teacher, StaticTeacher) and settings.method == "svm" else None

    def train_baseline(reason: str) -> DenseModel:
        if not has_all_classes:
            raise TrainingError(f"some classes have no labelled article, and {reason}")
        model = train_model(corpus, settings, report_progress, sources, encoder=encoder)
        model.history.notes.append(f"The unlabelled articles were not used: {reason}.")
        return model

    if (count := len(archive.articles)) < MIN_ARTICLES:
        return train_baseline(
            f"--unlabelled needs at least {MIN_ARTICLES} new articles, got {count}"
        )
    labelled_corpus, pseudo_labels = build_pseudo_labels(
        corpus, archive.articles, taxonomy, teacher, report_progress
    )
    if has_few_labels := len(labelled_corpus.articles) < MIN_LABELS_FOR_BASELINE:
        # A split by date would validate on only the newest labels, which are too few.
        undated = [
            msgspec.structs.replace(article, date=None) for article in labelled_corpus.articles
        ]
        labelled_corpus = replace(labelled_corpus, articles=undated)
    model = train_model(labelled_corpus, settings, report_progress, sources, pseudo_labels, encoder)
    if not model.calibrated:
        model = replace(model, confidence=_scale_log_odds(model.confidence))
    elif has_all_classes and model.accuracy and not has_few_labels:
        baseline = train_baseline(f"with them, validated accuracy was {model.accuracy:.3f}")
        if (baseline.accuracy or 0) > model.accuracy:
            return baseline
    model.history.notes += [
        f"Excluded unlabelled records that {reason}: {count:,}."
        for reason, count in archive.excluded_counts.items()
    ]
    sizes = zip(model.labels, model.history.class_sizes, corpus.targets.sum(axis=0), strict=True)
    if rare_classes := [
        model.names.get(label, label)
        for label, size, labelled_size in sizes
        if size < 2 and not labelled_size
    ]:
        model.history.notes.append(
            "Classes with fewer than 2 pseudo-labelled articles, which will rarely be predicted: "
            f"{len(rare_classes):,}, such as {'; '.join(rare_classes[:5])}. "
            "Label some articles for them."
        )
    return model
