"""Resolve the labels whose meaning depends on the archive's other labels."""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator

import msgspec

from ..records import Article

# What databases, spreadsheets, data frames and Hugging Face write for a missing value.
_PLACEHOLDERS = frozenset(
    {"NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "NaN", "nan", "None", r"\N", "-1", "-1.0"}
)
_SEPARATORS = "#|;,"
_MIN_KNOWN_FRACTION = 0.7
_LOOKAHEAD_ARTICLES = 20_000


def resolve_labels(
    articles: Iterable[Article],
    notes: list[str],
    should_split: bool,
    is_class: Callable[[str], bool],
) -> Iterator[Article]:
    """Remove placeholders such as `NA` and, if `should_split`, split a label such as `a#b`.

    A label for which `is_class` is true is left as it is.
    """
    articles, label_sets = iter(articles), set[tuple[str, ...]]()
    placeholder_counts: Counter[str] = Counter()
    split_count = 0

    def is_ambiguous(label: str) -> bool:
        return label in _PLACEHOLDERS or any(map(label.count, _SEPARATORS))

    for article in articles:
        if article.labels not in label_sets and any(map(is_ambiguous, article.labels)):
            lookahead = [article, *itertools.islice(articles, _LOOKAHEAD_ARTICLES)]
            label_sets.update(later.labels for later in lookahead)
            articles = itertools.chain(lookahead, articles)
            break
        label_sets.add(article.labels)
        yield article
    labels = set(itertools.chain.from_iterable(label_sets))
    placeholders = set(itertools.filterfalse(is_class, _find_placeholders(labels)))
    # An archive that has lists of labels needs no separator.
    should_split = should_split and all(len(label_set) < 2 for label_set in label_sets)
    separator = _find_separator(labels - placeholders) if should_split else None
    for article in articles:
        placeholder_counts.update(placeholders.intersection(article.labels))
        kept = [label for label in article.labels if label not in placeholders]
        parts = [
            part
            for label in kept
            for part in (
                _split_label(label, separator) if separator and not is_class(label) else [label]
            )
        ]
        split_count += parts != kept
        yield msgspec.structs.replace(article, labels=tuple(dict.fromkeys(parts)))
    if placeholder_counts:
        counts = ", ".join(f"{label} ({count:,})" for label, count in placeholder_counts.items())
        notes.append(
            f"Read these placeholders as no label: {counts}. To keep one as a class, rename it "
            "with --label-map or list it in --taxonomy."
        )
    if split_count:
        notes.append(
            f"Split the label of {split_count:,} records at {separator!r}. "
            "--label-separator chooses another separator."
        )


def _find_placeholders(labels: set[str]) -> frozenset[str]:
    """Exclude -1 where it is the opposite of 1, and NA where it is a code like EU or APAC."""
    others = labels - _PLACEHOLDERS
    classes = set()
    if others and (others <= {"0", "1", "+1", "0.0", "1.0"} or "-2" in others):
        classes |= {"-1", "-1.0"}
    if others and all(label.isupper() and len(label) <= 5 for label in others):
        classes.add("NA")
    return _PLACEHOLDERS - classes


def _find_separator(labels: Collection[str]) -> str | None:
    """Return the character that joins other labels, unlike the comma in `Crime, law and justice`.

    Most of the parts around it must also occur alone, or both first and last. That excludes a path
    such as `sport|golf`. doccano's `#` is in hardly any name, so there a repeated part suffices.
    """
    for separator in _SEPARATORS:
        joined = [parts for label in labels if len(parts := _split_label(label, separator)) > 1]
        counts = Counter(itertools.chain.from_iterable(joined))
        known = {parts[0] for parts in joined} & {part for parts in joined for part in parts[1:]}
        known |= {
            part for part in counts if part in labels or (separator == "#" and counts[part] > 1)
        }
        if sum(counts[part] for part in known) > _MIN_KNOWN_FRACTION * counts.total():
            return separator
    return None


def _split_label(label: str, separator: str) -> list[str]:
    parts = [part.strip() for part in label.split(separator)]
    return parts if all(parts) else [label]  # An empty part shows a name such as `C#`.
