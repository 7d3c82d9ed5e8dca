"""Train/test splits in which the held-out articles resemble future articles.

All revisions of a story are on the same side of a split. Articles that editors selected for review
are mostly a model's mistakes, so they are trained on but not held out.
"""

import re
import warnings
from contextlib import suppress

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import GroupShuffleSplit, StratifiedKFold

from ...articles.records import Article
from ..errors import TrainingError
from ..fingerprints import NearDuplicateIndex
from ..native.jit import Array, Matrix
from .corpus import MIN_DATED_FRACTION, Corpus

FOLD_COUNT = 5
TARGET_HELD_OUT_ARTICLES = 6_000
"""No further fold is trained once this many articles have been held out."""
MAX_SCORES = 5_000_000
"""The limit on held-out articles times classes."""
MIN_UNBIASED_ARTICLES = 50
"""With fewer, and more selected articles than that, the selected articles are held out too."""
_SOURCE_CREDIT = re.compile(r"\([^()]{0,40}\)$")


def build_folds(corpus: Corpus) -> list[tuple[Array, Array]]:
    """Return (train rows, held-out rows) per fold. Dated corpora hold out their newest articles."""
    max_rows, story_ids = MAX_SCORES // corpus.targets.shape[1], group_by_story(corpus)
    folds, held_out_count, is_eligible = [], 0, mask_held_out_candidates(corpus)
    splits = _split_by_date(corpus, story_ids, is_eligible) or _split_by_class(corpus, story_ids)
    for is_train, is_held_out in splits:
        train_rows, rows = _keep_classes_trained(corpus, story_ids, is_train, is_held_out)
        rows = rows[is_eligible[rows]]
        if len(rows) and held_out_count < min(TARGET_HELD_OUT_ARTICLES, max_rows):
            stride = -(-len(rows) // max_rows)
            folds.append((train_rows, rows[::stride]))
            held_out_count += len(rows)
    return folds


def build_covering_folds(corpus: Corpus) -> list[tuple[Array, Array]]:
    """Return folds that ignore dates, and hold out each article once if its class has others."""
    story_ids = group_by_story(corpus)
    splits = _split_by_class(corpus, story_ids)
    return [_keep_classes_trained(corpus, story_ids, *split) for split in splits]


def _keep_classes_trained(
    corpus: Corpus, story_ids: Array, is_train: Array, is_held_out: Array
) -> tuple[Array, Array]:
    """Return (train rows, held-out rows). A class that is only held out moves to training."""
    has_untrained_class = corpus.targets @ (is_train @ corpus.targets == 0) > 0
    is_moved = is_held_out & np.isin(story_ids, story_ids[has_untrained_class])
    return np.flatnonzero(is_train | is_moved), np.flatnonzero(is_held_out & ~is_moved)


def split_holdout(corpus: Corpus, fraction: float) -> tuple[Array, list[Article]]:
    """Return the training rows and the test articles, which are the newest if there are dates.

    Each class keeps at least one story for training.
    """
    story_ids = group_by_story(corpus)
    is_eligible = mask_held_out_candidates(corpus)
    is_train = ~is_eligible
    if (timestamps := compute_story_timestamps(corpus, story_ids, is_eligible)) is not None:
        order = np.lexsort((story_ids, timestamps))
        is_train[order[is_eligible[order]][: round(is_eligible.sum() * (1 - fraction))]] = True
    else:
        with suppress(ValueError):  # Too few stories to leave one for training.
            splitter = GroupShuffleSplit(1, test_size=fraction, random_state=0)
            is_train[next(splitter.split(story_ids, groups=story_ids))[0]] = True
    by_class = corpus.targets.tocsc()
    is_untrained = (is_train @ corpus.targets == 0) & (np.diff(by_class.indptr) > 0)
    is_train[by_class.indices[by_class.indptr[:-1][is_untrained]]] = True
    is_train = np.isin(story_ids, story_ids[is_train])
    if is_train.all():
        raise TrainingError(
            f"--holdout {fraction} of {len(is_train)} articles leaves none to test on"
        )
    return np.flatnonzero(is_train), [corpus.articles[row] for row in np.flatnonzero(~is_train)]


def mask_held_out_candidates(corpus: Corpus) -> Array:
    """Return whether each article may be held out: all that were not selected for review."""
    is_unbiased = np.array([article.review != "selected" for article in corpus.articles], bool)
    return is_unbiased | (is_unbiased.sum() < min(MIN_UNBIASED_ARTICLES, np.sum(~is_unbiased)))


def group_by_story(corpus: Corpus) -> Array:
    """Return a story id per article. Near-duplicate texts and matching titles share an id."""
    article_count, first_row_by_title = len(corpus.articles), {}
    title_pairs = [
        (first_row_by_title.setdefault(_get_title_suffix(article.title) or row, row), row)
        for row, article in enumerate(corpus.articles)
    ]
    pairs = np.hstack(
        [NearDuplicateIndex(corpus.sketches).find_pairs(), np.reshape(title_pairs, (-1, 2)).T]
    )
    adjacency = coo_array(
        (np.ones(pairs.shape[1], bool), tuple(pairs)), (article_count, article_count)
    )
    return connected_components(adjacency, directed=False)[1]


def _get_title_suffix(title: str) -> str:
    """Return the last four words, which prefixes such as `UPDATE 2` and `Re:` do not change.

    A shorter title gives an empty string, because it may be the name of a recurring column.
    """
    words = _SOURCE_CREDIT.sub("", title.strip()).casefold().split()
    return " ".join(words[-4:]) if len(words) >= 4 else ""


def compute_story_timestamps(corpus: Corpus, story_ids: Array, is_eligible: Array) -> Array | None:
    """Return the earliest timestamp of each article's story, or None if too few are dated.

    Undated articles count as the oldest.
    """
    start_times = np.full(len(story_ids), np.inf)
    np.minimum.at(start_times, story_ids, corpus.timestamps)
    is_dated = (
        np.isfinite(corpus.timestamps[is_eligible]).mean() >= MIN_DATED_FRACTION
        and len(np.unique(start_times[story_ids[is_eligible]])) >= FOLD_COUNT
    )
    return start_times[story_ids] if is_dated else None


def _split_by_date(
    corpus: Corpus, story_ids: Array, is_eligible: Array
) -> list[tuple[Array, Array]]:
    """Hold out the newest fifth, then the fifth before it. Each trains on all older articles."""
    if (timestamps := compute_story_timestamps(corpus, story_ids, is_eligible)) is None:
        return []
    cutoffs = np.quantile(timestamps[is_eligible], [0.8, 0.6], method="higher")
    spans = zip(cutoffs, [np.inf, cutoffs[0]], strict=True)
    pairs = [
        (timestamps < start, (timestamps >= start) & (timestamps < end)) for start, end in spans
    ]
    return [pair for pair in pairs if pair[0][is_eligible].mean() >= 0.4]


def _split_by_class(corpus: Corpus, story_ids: Array) -> list[tuple[Array, Array]]:
    """Stratify by story. StratifiedGroupKFold would allocate a dense (stories, classes) table."""
    first_rows = np.unique(story_ids, return_index=True)[1]
    classes = corpus.targets.indices[corpus.targets.indptr[first_rows]]
    if (fold_count := min(FOLD_COUNT, int(np.bincount(classes).max()))) < 2:
        return []
    # scikit-learn warns about classes with fewer stories than folds.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        splits = list(
            StratifiedKFold(fold_count, shuffle=True, random_state=0).split(first_rows, classes)
        )
    return [
        (np.isin(story_ids, train_stories), np.isin(story_ids, held_out_stories))
        for train_stories, held_out_stories in splits
    ]


def compute_held_out_weights(targets: Matrix, held_out_rows: Array) -> Array:
    """Return the number of corpus articles that each of `held_out_rows` represents.

    A class with one article cannot be held out. Classes with two, which have one training article
    during validation, are weighted up to represent those classes.
    """
    class_sizes = targets.sum(axis=0)
    is_in_class_of_two = targets[held_out_rows] @ (class_sizes == 2) > 0
    return np.where(
        is_in_class_of_two,
        1 + min(np.sum(class_sizes == 1) / max(2 * np.sum(class_sizes == 2), 1), 3),
        1.0,
    )
