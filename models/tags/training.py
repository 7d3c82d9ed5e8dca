"""Trains a `TagModel` from a corpus, a tag list, or both."""

import dataclasses
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from itertools import compress
from pathlib import Path

import numpy as np

from ...articles.formats.labelled_lines import NO_LANGUAGE
from ..classifiers.fitting.top_down import REVIEWED_COST
from ..features.terms import decode_kinds
from ..features.texts import Texts, iter_chunks
from ..labels.hierarchy import rename_classes
from ..labels.label_map import LabelMap, read_label_map
from ..model import TrainingMetadata
from ..native.jit import Array
from ..settings import TrainingSettings
from ..training.corpus import Corpus, build_corpus_notes, build_target_matrix
from ..training.dataset import TermCounts, count_terms
from ..training.pipeline import choose_max_characters, describe_settings
from ..training.splits import (
    FOLD_COUNT,
    compute_story_timestamps,
    group_by_story,
    mask_held_out_candidates,
)
from ..training.term_selection import MAX_TERMS
from .candidates import CandidateGenerator
from .generator_fitting import fit_generator, is_target
from .mentions import MentionFinder
from .model import DecisionRule, TagModel
from .reranker_fitting import HeldOutCandidates, calibrate
from .tag_list import TagList, read_tag_list
from .tag_table import TagTable

MAX_DENSE_TAGS = 500
DEFAULT_FEATURES = "words", "title", "prefixes"
MAX_CHARACTERS_FOR_PAIRS = 500
"""Word pairs help teasers. For whole articles they add cost and no accuracy."""
PRIOR_WEIGHTS = np.array([0.2, 0.7, 0.7, -0.5, -1.2, 1.0, -0.5, -1.0, -3.0, -0.5], np.float32)
"""For `mentions.FEATURES`."""
DEFAULT_THRESHOLD = 0.25
TOP_RATIO = 0.5
"""With a tag list, an article gets no tag if none exceeds this fraction of the threshold."""
MIN_HELD_OUT_ARTICLES, MAX_HELD_OUT_ARTICLES = 6_000, 10_000


def is_tag_corpus(corpus: Corpus, settings: TrainingSettings) -> bool:
    has_many_tags = corpus.multi_label and len(corpus.hierarchy.labels) > MAX_DENSE_TAGS
    return bool(settings.names) or (has_many_tags and settings.method == "svm")


def train_tag_model(
    corpus: Corpus | None,
    settings: TrainingSettings,
    report_progress: Callable[[str], object] = str,
    sources: Sequence[str] = (),
) -> TagModel:
    tag_list = read_tag_list(Path(settings.names)) if settings.names else TagList()
    history = TrainingMetadata(
        method="label-tree" if corpus else "names",
        language=settings.language,
        settings=describe_settings(settings),
        articles=len(corpus.articles) if corpus else 0,
        class_sizes=[],
        vocabulary_sizes={},
        stacking_weights={},
        accuracy=None,
        held_out=0,
        notes=[],
        trained=datetime.now(UTC).isoformat(timespec="seconds"),
        sources=list(sources),
    )
    if not corpus:
        label_map = read_label_map(Path(settings.label_map)) if settings.label_map else LabelMap()
        history.notes.append("Without a corpus, confidence is uncalibrated.")
        rule = DecisionRule(DEFAULT_THRESHOLD, DEFAULT_THRESHOLD)
        return TagModel(tag_list, PRIOR_WEIGHTS, rule, label_map, history)

    report_progress("Counting terms")
    corpus = _apply_tag_list(corpus, tag_list)
    kinds = _choose_term_kinds(corpus, settings)
    counts = count_terms(
        corpus, dataclasses.replace(settings, max_terms=settings.max_terms or MAX_TERMS), kinds
    )
    order, folds = _split_corpus(corpus)
    top_ratio = TOP_RATIO if settings.names else 0.0
    rule, reranker = DecisionRule(DEFAULT_THRESHOLD, top_ratio * DEFAULT_THRESHOLD), None
    history.notes += build_corpus_notes(corpus)
    if settings.names and (unlisted := sorted({*corpus.hierarchy.labels} - {*tag_list.labels})):
        history.notes.append(
            f"Tags of the corpus that match no row of the tag list, or several: {len(unlisted):,}, "
            f"such as {unlisted[0]!r}. They are assigned too, but have no entity."
        )
    if folds and settings.validate:
        report_progress("Validating")
        reranker, rule, history.micro_f1, history.accuracy, history.held_out = calibrate(
            _generate_held_out(counts, tag_list, folds), top_ratio
        )
    else:
        history.notes.append("No labelled articles were held out, so confidence is uncalibrated.")
    report_progress("Fitting")
    generator, _ = _fit_rows(counts, tag_list, order)
    history.settings["features"] = ",".join(decode_kinds(generator.featuriser.kinds))
    history.class_sizes = corpus.targets.sum(axis=0).astype(int).tolist()
    history.vocabulary_sizes = counts.vocabulary_sizes | {
        "selected": len(generator.featuriser.keys)
    }
    history.sketches = np.unique(corpus.sketches, axis=0)
    return TagModel(
        tag_list,
        PRIOR_WEIGHTS,
        rule,
        corpus.label_map,
        history,
        corpus.hierarchy,
        generator,
        reranker,
        max_characters=choose_max_characters(corpus.articles),
    )


def _choose_term_kinds(corpus: Corpus, settings: TrainingSettings) -> Sequence[str]:
    if settings.features or corpus.articles[0].language == NO_LANGUAGE:
        return settings.term_kinds
    is_short = np.mean([len(a.body) for a in corpus.articles]) <= MAX_CHARACTERS_FOR_PAIRS
    return (*DEFAULT_FEATURES, "pairs") if is_short else DEFAULT_FEATURES


def _apply_tag_list(corpus: Corpus, tag_list: TagList) -> Corpus:
    """Replace each label that is the id, name or alias of a listed tag by that tag's label."""
    renames = tag_list.find_labels(labels := corpus.hierarchy.labels)
    renamed = rename_classes(corpus.hierarchy, renames)
    classes = [[renamed.class_indices[renames.get(label, label)]] for label in labels]
    mapping = build_target_matrix(classes, len(renamed.labels))
    return dataclasses.replace(corpus, hierarchy=renamed, targets=(corpus.targets @ mapping).sign())


def _split_corpus(corpus: Corpus) -> tuple[Array, list[tuple[Array, Array]]]:
    """Return the rows in order of time, and (train rows, held-out rows) per fold, newest first.

    Unlike in `build_folds`, a tag may be only in the held-out part, as new names are in serving.
    """
    story_ids, is_eligible = group_by_story(corpus), mask_held_out_candidates(corpus)
    times = compute_story_timestamps(corpus, story_ids, is_eligible)
    keys = (
        np.random.default_rng(0).permutation(len(story_ids))[story_ids] if times is None else times
    )
    order = np.lexsort((story_ids, keys))
    is_eligible = is_eligible[order]
    size = min(-(-int(is_eligible.sum()) // FOLD_COUNT), MAX_HELD_OUT_ARTICLES)
    # Count the blocks from the end, and keep each story in the block of its first row.
    _, first_positions, stories = np.unique(
        story_ids[order], return_index=True, return_inverse=True
    )
    blocks = (is_eligible.sum() - np.cumsum(is_eligible))[first_positions[stories]] // size
    folds = []
    for block in range(min(FOLD_COUNT, -(-MIN_HELD_OUT_ARTICLES // size))):
        is_train = blocks != block if times is None else blocks > block
        rows = order[is_eligible & (blocks == block)]
        if is_train.mean() > 1 / 3 and len(rows):
            folds.append((order[is_train], rows))
    return order, folds


def _fit_rows(
    counts: TermCounts, tag_list: TagList, rows: Array
) -> tuple[CandidateGenerator, MentionFinder]:
    corpus = counts.corpus
    vocabulary = counts.fit_vocabulary(rows, corpus.targets[rows])
    # An unlisted tag that only other rows have must not be found by its name.
    is_absent = vocabulary.targets.sum(axis=0) == 0
    absent = {*compress(corpus.hierarchy.labels, is_absent)} - {*tag_list.labels}
    finder = MentionFinder(TagTable(corpus.hierarchy, tag_list, absent))
    costs = counts.settings.cost * counts.compute_article_weights(rows)
    costs *= np.where(counts.is_reviewed[rows], REVIEWED_COST, 1)
    generator = fit_generator(
        [corpus.articles[row] for row in rows],
        vocabulary.featuriser,
        vocabulary.build_vectors(-1, rows),
        vocabulary.targets,
        finder,
        PRIOR_WEIGHTS,
        costs,
    )
    return generator, finder


def _generate_held_out(
    counts: TermCounts, tag_list: TagList, folds: list[tuple[Array, Array]]
) -> HeldOutCandidates:
    corpus, parts = counts.corpus, []
    for train_rows, rows in folds:
        generator, finder = _fit_rows(counts, tag_list, train_rows)
        for chunk in iter_chunks([corpus.articles[row] for row in rows]):
            candidates = generator.generate(Texts(chunk), finder, PRIOR_WEIGHTS)
            offsets, tags, values = candidates.suggestions
            targets, rows = corpus.targets[rows[: len(chunk)]], rows[len(chunk) :]
            lengths = np.diff(offsets)
            is_correct = is_target(targets, np.repeat(np.arange(len(chunk)), lengths), tags)
            parts.append((lengths, values, is_correct, np.diff(targets.indptr)))
    lengths, *columns = map(np.concatenate, zip(*parts, strict=True))
    return HeldOutCandidates(np.r_[0, np.cumsum(lengths)], *columns)
