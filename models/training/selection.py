"""Select the records to train on: the last of each id, filtered and sampled."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import datetime

from ...articles.dates import parse_date
from ...articles.records import DELETED, Article, normalize_label
from ..errors import TrainingError
from ..fingerprints import hash_text
from ..settings import TrainingSettings


class _HashSample:
    """Articles by key. Beyond `capacity`, those with the highest key hashes are evicted.

    This samples uniformly in bounded memory, and makes the same decision for every record of an
    id. Reviewed articles are never evicted, and do not count towards `capacity`.
    """

    def __init__(self, capacity: int | None) -> None:
        self.articles: dict[str, Article] = {}
        self.evicted_count = 0
        self._capacity = capacity
        self._evictable_keys: set[str] = set()
        self._max_heap: list[tuple[int, str]] = []

    def pop(self, key: str) -> Article | None:
        self._evictable_keys.discard(key)
        return self.articles.pop(key, None)

    def add(self, key: str, article: Article) -> None:
        self.articles[key] = article
        if self._capacity and not article.review:
            self._evictable_keys.add(key)
            heapq.heappush(self._max_heap, (-hash_text(key), key))
            while len(self._evictable_keys) > self._capacity:
                if (evicted_key := heapq.heappop(self._max_heap)[1]) in self._evictable_keys:
                    self.pop(evicted_key)
                    self.evicted_count += 1


def select_latest_records(
    archive: Iterable[Article],
    settings: TrainingSettings,
    map_labels: Callable[[tuple[str, ...]], list[str]],
    excluded_counts: Counter[str],
) -> list[Article]:
    """Return the last labelled record of each id, and count the others in `excluded_counts`."""
    since = parse_date(settings.since) if settings.since else None
    selected = _HashSample(settings.max_articles)
    for index, article in enumerate(archive):
        key = article.id or f"\0{index}"
        if article.status == DELETED and selected.pop(key):
            excluded_counts["were deleted later"] += 1
        if article.no_text or not article.labels:
            excluded_counts["had no text" if article.no_text else "had no label"] += 1
            continue
        if (earlier := selected.pop(key)) and (reason := _describe_replacement(earlier, article)):
            excluded_counts[reason] += 1
        if not map_labels(article.labels):
            excluded_counts["were dropped by the label map"] += 1
        elif since and _parse_article_date(article) < since:
            excluded_counts["were older than --since"] += 1
        else:
            selected.add(key, article)
    if selected.evicted_count:
        excluded_counts["exceeded --max-articles"] = selected.evicted_count
    return list(selected.articles.values())


def _describe_replacement(earlier: Article, later: Article) -> str | None:
    """Return why `earlier` is excluded, or None if `later` only adds labels to it."""
    earlier_labels, later_labels = (set(map(normalize_label, a.labels)) for a in (earlier, later))
    has_same_text = (earlier.title, earlier.body) == (later.title, later.body)
    if has_same_text and earlier_labels < later_labels:
        return None
    if has_same_text and earlier_labels != later_labels and not later.review:
        return "were replaced by a duplicate with a conflicting label"
    return "were replaced by a later record with their id"


def _parse_article_date(article: Article) -> datetime:
    try:
        return parse_date(article.date or "")
    except ValueError as error:
        problem = error if article.date else "it has no date"
        raise TrainingError(
            f"--since needs the date of article {article.id!r}: {problem}"
        ) from None
