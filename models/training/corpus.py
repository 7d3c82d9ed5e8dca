"""Select, deduplicate and label the articles that a model is trained on."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from ...articles.dates import parse_date
from ...articles.records import Article, normalize_label
from ..errors import TrainingError
from ..fingerprints import compute_sketches
from ..labels.hierarchy import Hierarchy, from_paths
from ..labels.label_map import LabelMap, read_label_map
from ..native.jit import Array, Matrix
from ..settings import TrainingSettings
from .selection import select_latest_records

MIN_CLASS_SIZE = 5
MAX_CLASSES = 20_000
MAX_TAGS = 200_000
"""The limit on classes in a multi-label corpus."""
MAX_LISTED_CLASSES = 30
MIN_DATED_FRACTION = 0.9
"""A corpus is dated if this fraction of its articles have a date."""
MULTI_LABEL_FRACTION = 0.05
"""A corpus is multi-label if this fraction of its articles, and at least 2, have several labels."""


class PseudoLabels(NamedTuple):
    """Unlabelled articles, and a function that predicts their classes."""

    articles: list[Article]
    predict: Callable[[Array], Matrix]
    """Maps the corpus rows whose labels it may use to the targets of `articles`; a row may be
    empty. It is called once per fold, so that no held-out label leaks into the pseudo-labels."""

    def predict_rows(self, train_rows: Array) -> tuple[Array, Matrix]:
        """Return the indices of the `articles` that get a pseudo-label, and their targets."""
        targets = self.predict(train_rows)
        rows = np.flatnonzero(np.diff(targets.indptr))
        return rows, targets[rows]


@dataclass
class Corpus:
    articles: list[Article]
    """Their labels are as read, before `label_map` is applied."""
    hierarchy: Hierarchy
    label_map: LabelMap
    targets: Matrix
    """Indicator matrix of shape (articles, classes)."""
    multi_label: bool
    excluded_counts: Counter[str]

    @functools.cached_property
    def sketches(self) -> Array:
        return compute_sketches(self.articles)

    @functools.cached_property
    def timestamps(self) -> Array:
        return parse_timestamps(self.articles)

    def select_rows(self, rows: Array) -> Corpus:
        return replace(self, articles=[self.articles[r] for r in rows], targets=self.targets[rows])

    def with_pseudo_labels(self, pseudo_labels: PseudoLabels) -> Corpus:
        rows, pseudo_targets = pseudo_labels.predict_rows(np.arange(len(self.articles)))
        articles = self.articles + [pseudo_labels.articles[row] for row in rows]
        return replace(
            self, articles=articles, targets=vstack([self.targets, pseudo_targets], "csr")
        )


def parse_timestamps(articles: Sequence[Article]) -> Array:
    """Return each article's date in POSIX seconds, or -inf if it has no valid date."""
    timestamps = np.full(len(articles), -np.inf)
    for row, article in enumerate(articles):
        if article.date:
            with suppress(ValueError):
                timestamps[row] = parse_date(article.date).timestamp()
    return timestamps


def build_path_hierarchy(labels: Mapping[str, int], depth: int | None = None) -> Hierarchy | None:
    return from_paths(labels, depth) if labels else None


def build_corpus(
    archive: Iterable[Article],
    settings: TrainingSettings,
    build_hierarchy: Callable[[Mapping[str, int]], Hierarchy | None] = build_path_hierarchy,
    reader_notes: Sequence[str] = (),
) -> Corpus:
    """Build a corpus. `build_hierarchy` receives the count of each mapped label, possibly none.

    `reader_notes` is complete once `archive` is exhausted, and is quoted if there are no labels.
    """
    label_map = read_label_map(Path(settings.label_map)) if settings.label_map else LabelMap()
    excluded_counts: Counter[str] = Counter()

    @functools.cache
    def map_labels(labels: tuple[str, ...]) -> list[str]:
        return list(filter(normalize_label, map(label_map.apply, labels)))

    articles = select_latest_records(archive, settings, map_labels, excluded_counts)
    labels = Counter(label for article in articles for label in map_labels(article.labels))
    hierarchy = build_hierarchy(labels)
    if not hierarchy or len(hierarchy.labels) < 2:
        exclusions = "".join(
            f"; {count:,} records {reason}" for reason, count in excluded_counts.items()
        )
        exclusions += "".join(f". {note.removesuffix('.')}" for note in reader_notes)
        raise TrainingError(
            f"training needs at least two labels, and found {len(articles):,} usable articles "
            f"with {f'only {min(labels)!r}' if labels else 'none'}{exclusions}"
        )
    class_indices = {
        label: hierarchy.class_indices[hierarchy.resolve_label(label)] for label in labels
    }
    classes = [sorted({class_indices[label] for label in map_labels(a.labels)}) for a in articles]
    targets, multi_label = build_target_matrix(classes, len(hierarchy.labels)), settings.multi_label
    if multi_label is None:
        multi_label = _count_multi_label(targets) >= max(2, MULTI_LABEL_FRACTION * len(articles))
    max_classes = MAX_TAGS if multi_label or settings.names else MAX_CLASSES
    if len(hierarchy.labels) > max_classes:
        raise TrainingError(
            f"found {len(hierarchy.labels):,} different labels, such as "
            f"{hierarchy.labels[0][:80]!r}; the limit is {max_classes:,}. "
            "Is the right field read as the label?"
        )
    return Corpus(articles, hierarchy, label_map, targets, multi_label, excluded_counts)


def build_target_matrix(classes: Sequence[Sequence[int]] | Array, class_count: int) -> Matrix:
    """Build an indicator matrix from each article's class indices."""
    row_offsets = np.cumsum([0, *map(len, classes)], dtype=np.int32)
    columns = np.fromiter(chain.from_iterable(classes), np.int32)
    return csr_array(
        (np.ones(len(columns), np.float32), columns, row_offsets), (len(classes), class_count)
    )


def _count_multi_label(targets: Matrix) -> int:
    return int(np.sum(np.diff(targets.indptr) > 1))


def build_corpus_notes(corpus: Corpus) -> list[str]:
    """Describe the classes, excluded records, multi-label articles and label conflicts."""
    sizes = Counter(
        dict(zip(corpus.hierarchy.labels, corpus.targets.sum(axis=0).tolist(), strict=True))
    )
    notes = []
    if classes := [f"{label} ({size:,.0f})" for label, size in sizes.most_common() if size]:
        notes.append(f"Classes: {_format_examples(classes, MAX_LISTED_CLASSES)}.")
    notes += [
        f"Excluded records that {reason}: {count:,}."
        for reason, count in corpus.excluded_counts.items()
    ]
    if small_classes := [
        f"{label} ({size:.0f})" for label, size in sizes.items() if 0 < size < MIN_CLASS_SIZE
    ]:
        notes.append(
            f"Classes with fewer than {MIN_CLASS_SIZE} articles: "
            f"{_format_examples(small_classes)}. Add articles, or merge them with --label-map."
        )
    if multi_label_count := _count_multi_label(corpus.targets):
        hint = (
            "The model is multi-label; --no-multi-label would predict one label."
            if corpus.multi_label
            else "The model is single-label; --multi-label would predict several."
        )
        notes.append(f"Articles with several labels: {multi_label_count:,}. {hint}")
    ids_by_text: dict[tuple[str, str], dict[bytes, str]] = defaultdict(dict)
    classes, row_offsets = corpus.targets.indices, corpus.targets.indptr.tolist()
    for row, article in enumerate(corpus.articles):
        labels = classes[row_offsets[row] : row_offsets[row + 1]].tobytes()
        ids_by_text[article.title, article.body][labels] = article.id
    if conflicts := [" and ".join(ids.values()) for ids in ids_by_text.values() if len(ids) > 1]:
        notes.append(f"Duplicates with conflicting labels: {_format_examples(conflicts)}.")
    return notes


def _format_examples(items: list[str], limit: int = 5) -> str:
    remainder = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + remainder
