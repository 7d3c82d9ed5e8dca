"""Copy agency marks and bylines to random articles, so that they do not predict a class.

The marks are found in the archive itself, by their position and punctuation. A mark that the
archive lacks is not in the vocabulary, and needs no augmentation.
"""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from ...articles.records import Article

COPIES_PER_OCCURRENCE = 8
MIN_OCCURRENCES = 2
MIN_ARTICLES = 200
MAX_PURITY = 0.7
"""A mark is not copied if a larger smoothed fraction of its articles have the same labels, as a
columnist's byline does: it is reliable evidence."""
MAX_MARKS_PER_ARTICLE = 0.1
"""The limit on the mean number of copies that an article receives."""

_EDGE_CHARACTERS = 80
_NAME = r"[^\W\d_a-z][\w.'’-]*"
_BYLINE = rf"(?i:by|von|por|par|di|door|av|af|de)(?: {_NAME}){{2,3}}"
_TITLE_SUFFIX = re.compile(r"(?:\(([^()]{2,25})\)|(?: [-–—|]|:) ([^\W\d][\w.]*(?: [\w.]+)?))$")
_BODY_PREFIX = re.compile(rf"^(?:({_BYLINE})|[^()]{{0,40}}\(([^\W\d][^()]{{1,24}})\) ?[-–—_:])")
_BODY_SUFFIX = re.compile(rf"(?:\(([^\W\d][^()]{{1,24}})\)|(?:[.!?] |\n)({_BYLINE}))\.?$")


def find_marks(article: Article) -> set[str]:
    """Return marks such as the `AP` of `ROME (AP) -`, a title's `- Report`, or `By Ann Lee`."""
    matches = (
        _TITLE_SUFFIX.search(article.title[-_EDGE_CHARACTERS:]),
        _BODY_PREFIX.match(article.body[:_EDGE_CHARACTERS]),
        _BODY_SUFFIX.search(article.body[-_EDGE_CHARACTERS:]),
    )
    return {match[1] or match[2] for match in matches if match}


def add_random_marks(articles: Sequence[Article]) -> list[Article]:
    """Return `articles` with copies of their recurring marks. Reviewed articles are unchanged."""
    augmented = list(articles)
    rows = [row for row, article in enumerate(articles) if not article.review]
    if len(rows) < MIN_ARTICLES:
        return augmented
    labels_by_mark: dict[str, Counter[tuple[str, ...]]] = defaultdict(Counter)
    for article in articles:
        for mark in sorted(find_marks(article)):
            labels_by_mark[mark][article.labels] += 1
    copy_counts = {
        mark: COPIES_PER_OCCURRENCE * labels.total()
        for mark, labels in labels_by_mark.items()
        if labels.total() >= MIN_OCCURRENCES
        and max(labels.values()) / (labels.total() + 1) <= MAX_PURITY
    }
    scale = min(1, MAX_MARKS_PER_ARTICLE * len(rows) / max(sum(copy_counts.values()), 1))
    rng = random.Random(0)
    for mark, count in copy_counts.items():
        for row in rng.sample(rows, round(scale * count)):
            augmented[row] = _insert_mark(augmented[row], mark, rng)
    return augmented


def _insert_mark(article: Article, mark: str, rng: random.Random) -> Article:
    """Add `mark` to the title, the body or both, since each position has its own kind of term."""
    title, body = article.title, article.body
    if title and rng.random() < 0.6:
        title = f"{title} {mark}"
    if title == article.title or rng.random() < 0.4:
        body = rng.choice([f"{mark} {body}", f"{body} {mark}"])
    return replace(article, title=title, body=body)
