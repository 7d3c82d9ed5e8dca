"""Train a model on a corpus: count, validate, fit, calibrate."""

import dataclasses
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import vstack

from ...articles.formats.labelled_lines import NO_LANGUAGE
from ...articles.records import Article
from ..classifiers.base import load_classifier_types
from ..classifiers.fitting.corrections import enforce_reviewed_labels
from ..classifiers.linear import Linear
from ..features.terms import PREFIXES, decode_kinds
from ..model import DenseModel, TrainingMetadata
from ..native.jit import Array, Matrix
from ..settings import TrainingSettings
from .augmentation import add_random_marks
from .calibration import Calibration, calibrate, estimate_calibration, fit_typicality
from .corpus import Corpus, PseudoLabels, build_corpus_notes
from .dataset import TermCounts, count_terms
from .splits import MIN_UNBIASED_ARTICLES, build_folds
from .validation import build_validation
from .word_embeddings import WordEncoder, add_embeddings

DEFAULT_FEATURES = "words", "title", "lead", "cased", "prefixes", "links", "opening"
MIN_UNKNOWN_WORDS_FOR_PREFIXES = 0.007
"""Below this fraction of unknown words, prefixes add little accuracy and cost a quarter of the
time."""
MIN_ARTICLES_FOR_EXCERPTS = 100
MAX_TEASER_CHARACTERS = 500
MIN_ARTICLES_TO_CALIBRATE = 200
"""The labelled articles needed for calibration when there are also pseudo-labels."""
MAX_FLAT_CLASSES = 4_000
"""Above this, a dense (terms, classes) weight matrix would allow too few terms."""
MANY_CLASSES_BEAM_WIDTH = 8


def train_model(
    corpus: Corpus,
    settings: TrainingSettings,
    report_progress: Callable[[str], object] = str,
    sources: Sequence[str] = (),
    pseudo_labels: PseudoLabels | None = None,
    encoder: WordEncoder | None = None,
) -> DenseModel:
    """Train a model. `report_progress` is called at the start of each step.

    `sources` holds the input file names, which are stored for `newsdesk inspect`.
    """
    report_progress("Counting terms")
    labelled_corpus = corpus
    notes = build_corpus_notes(corpus)
    class_count = len(corpus.hierarchy.labels)
    if settings.method == "svm" and class_count > MAX_FLAT_CLASSES:
        settings = dataclasses.replace(
            settings, method="hierarchical", beam=MANY_CLASSES_BEAM_WIDTH
        )
        notes.append(f"With over {MAX_FLAT_CLASSES:,} classes, the method is hierarchical.")
    if pseudo_labels and len(corpus.articles) < MIN_ARTICLES_TO_CALIBRATE:
        # Pseudo-labels may be used for tuning, but never for calibration.
        corpus, pseudo_labels = corpus.with_pseudo_labels(pseudo_labels), None

    def get_training_targets(train_rows: Array) -> tuple[Array, Matrix]:
        if not pseudo_labels:
            return train_rows, corpus.targets[train_rows]
        pseudo_rows, pseudo_targets = pseudo_labels.predict_rows(train_rows)
        targets = vstack([corpus.targets[train_rows], pseudo_targets], "csr")
        return np.r_[train_rows, len(corpus.articles) + pseudo_rows], targets

    splits = build_folds(corpus) if settings.validate else []
    extra_articles = pseudo_labels.articles if pseudo_labels else ()
    counts = _count_features(corpus, settings, extra_articles, bool(splits))
    if encoder and (settings.method != "svm" or _has_numeric_terms(corpus)):
        notes.append("The teacher was not used: it needs words, and the method svm.")
    elif encoder:
        report_progress("Embedding the vocabulary")
        add_embeddings(counts, encoder)
    vocabulary = counts.fit_vocabulary(*get_training_targets(np.arange(len(corpus.articles))))
    out_of_domain_scorer = vocabulary.fit_out_of_domain_scorer()
    examples = vocabulary.build_examples()
    classifier_type = load_classifier_types()[settings.method]
    class_sizes = vocabulary.targets.sum(axis=0).astype(int)
    if splits:
        weights = _compute_class_weights(corpus, class_sizes)
        validation, bucket_limits = build_validation(
            counts, splits, get_training_targets, weights, report_progress
        )
        classifier, scores, stacking_weights, margin_exponents = classifier_type.fit_and_validate(
            examples, validation, settings
        )
        held_out, buckets = validation.held_out, validation.held_out.length_buckets
    else:
        report_progress("Fitting")
        classifier = classifier_type.fit(examples, settings)
        stacking_weights, bucket_limits, held_out, margin_exponents = {}, [], None, np.empty(0)
        sample = examples.vectors[:: len(examples.ids) // 200 + 1]
        buckets = np.zeros(sample.shape[0], np.int64)
        scores = classifier.score_matrix(sample, buckets)
    typicality = None
    if held_out and corpus is labelled_corpus:
        calibration = calibrate(scores, held_out, class_sizes, corpus)
        typicality = fit_typicality(scores, held_out, margin_exponents, corpus)
    else:
        calibration = estimate_calibration(scores, buckets, class_sizes, corpus.multi_label)
        if held_out and corpus.multi_label:
            # Pseudo-labels say nothing of accuracy, but they do set how many labels to assign.
            calibration = Calibration(calibrate(scores, held_out, class_sizes, corpus).calibrator)
        notes.append("No labelled articles were held out, so confidence is uncalibrated.")
    if held_out and any(
        corpus.articles[row].review == "selected" for _, rows in splits for row in rows
    ):
        notes.append(
            "Validation used articles that were selected for review, so it underestimates "
            f"accuracy. Label at least {MIN_UNBIASED_ARTICLES} random articles, as the audit does."
        )
    if isinstance(classifier, Linear) and examples.is_reviewed.any():
        classifier = enforce_reviewed_labels(classifier, calibration.calibrator, examples)

    history = TrainingMetadata(
        method=settings.method,
        language=settings.language,
        settings=describe_settings(settings)
        | {"features": ",".join(decode_kinds(vocabulary.featuriser.kinds))},
        articles=len(labelled_corpus.articles),
        class_sizes=class_sizes.tolist(),
        vocabulary_sizes=counts.vocabulary_sizes | {"selected": len(vocabulary.terms)},
        stacking_weights=stacking_weights,
        accuracy=calibration.accuracy,
        micro_f1=calibration.micro_f1,
        held_out=calibration.article_count,
        notes=notes,
        sketches=np.unique(labelled_corpus.sketches, axis=0),
        pseudo_labelled=len(vocabulary.rows) - len(labelled_corpus.articles),
        trained=datetime.now(UTC).isoformat(timespec="seconds"),
        sources=list(sources),
    )
    return DenseModel(
        featuriser=vocabulary.featuriser,
        classifier=classifier,
        confidence=calibration.calibrator,
        out_of_domain_scorer=out_of_domain_scorer,
        hierarchy=corpus.hierarchy,
        label_map=corpus.label_map,
        history=history,
        bucket_limits=bucket_limits,
        typicality=typicality,
        max_characters=choose_max_characters([*corpus.articles, *extra_articles]),
    )


def choose_max_characters(articles: Sequence[Article]) -> int | None:
    """Return an input length limit if the corpus has only teasers: twice the 99th percentile.

    Longer input adds no accuracy and biases confidence. Articles made of numeric feature ids get
    no limit, because a prefix of the ids does not represent the rest.
    """
    p99_characters = int(np.quantile([len(article.body) for article in articles], 0.99))
    if p99_characters > MAX_TEASER_CHARACTERS or articles[0].language == NO_LANGUAGE:
        return None
    return max(2 * p99_characters, MAX_TEASER_CHARACTERS)


def _compute_class_weights(corpus: Corpus, class_sizes: Array) -> Array:
    """Reweight the labelled articles, often a biased sample, to match `class_sizes`."""
    labelled_sizes = np.maximum(corpus.targets.sum(axis=0), 1)
    return np.clip(
        class_sizes / class_sizes.sum() / (labelled_sizes / labelled_sizes.sum()), 0.1, 10
    )


def _has_numeric_terms(corpus: Corpus) -> bool:
    return all(article.language == NO_LANGUAGE for article in corpus.articles)


def _count_features(
    corpus: Corpus,
    settings: TrainingSettings,
    extra_articles: Sequence[Article],
    is_validating: bool,
) -> TermCounts:
    """Count the kinds of term in `settings.features`, or by default those that suit the corpus."""
    if _has_numeric_terms(corpus):
        return count_terms(corpus, settings, settings.term_kinds, extra_articles)
    counts = count_terms(
        corpus,
        settings,
        settings.term_kinds if settings.features else DEFAULT_FEATURES,
        extra_articles,
        list if settings.features else add_random_marks,
    )
    if (
        not settings.features
        and counts.estimate_unknown_word_fraction() < MIN_UNKNOWN_WORDS_FOR_PREFIXES
    ):
        counts.drop_kind(PREFIXES)
    if is_validating and len(corpus.articles) >= MIN_ARTICLES_FOR_EXCERPTS:
        counts.count_excerpts()
    return counts


def describe_settings(settings: TrainingSettings) -> dict[str, Any]:
    """Return the settings that differ from their defaults, with paths reduced to file names."""
    return {
        field.name: Path(value).name
        if field.name in ("taxonomy", "names", "label_map", "stopword_file")
        else value
        for field in dataclasses.fields(settings)
        if (value := getattr(settings, field.name)) != field.default
    }
