"""Decide what a repeated id means: a revision, another label of the story, or another story."""

import re
from collections import Counter
from typing import NamedTuple

from ..records import Article

_MAX_IDS = 1_000_000
"""The limit on the ids that are remembered, at about 500 bytes each."""
_EXCERPT_CHARACTERS = 250
_WORD = re.compile(r"[^\W\u3040-\u9fff]{4,}+|[\u3040-\u9fff]{2}")
_MIN_SHARED_FRACTION = 0.4
_MAX_STORIES_PER_ID = 100


class _Story(NamedTuple):
    file_index: int
    record_index: int
    title_hash: int
    text_hash: int
    revision_hash: int
    labels: tuple[str, ...]
    excerpt: str


class IdResolver:
    """Rewrites articles so that the last one with an id can supersede the earlier ones."""

    def __init__(self, multi_label: bool | None) -> None:
        self._multi_label = multi_label
        self._stories: dict[str, _Story] = {}
        self._record_count = 0
        # By file, the number of clashing ids minus the number of revisions.
        self._clash_balances: Counter[int] = Counter()
        self.renamed_count = self.merged_count = 0
        self.first_renamed_id = ""

    def resolve(self, article: Article, file_index: int, is_table: bool) -> Article:
        """Give an unrelated story the id `ID~2`, and a repeated row its earlier labels too."""
        if not (article.title or article.body):
            return article
        self._record_count += 1
        story = _Story(
            file_index,
            self._record_count,
            hash(article.title),
            hash((article.title, article.body)),
            hash((article.version, article.date)),
            article.labels,
            f"{article.title} {article.body[:_EXCERPT_CHARACTERS]}"[:_EXCERPT_CHARACTERS],
        )
        original_id, number = article.id, 1
        while (earlier := self._stories.get(article.id)) and (
            # A version number, or a repeat within a log of messages, marks a rewritten story.
            article.version is None
            and (is_table or earlier.file_index != file_index)
            and not self._are_related(earlier, story)
        ):
            # Skipping ahead bounds the search if a whole file has one id.
            number += 1 if number < _MAX_STORIES_PER_ID else self._record_count
            article.id = f"{original_id}~{number}"
        if number > 1:
            self.renamed_count += 1
            self.first_renamed_id = self.first_renamed_id or article.id
        if earlier and self._is_further_label(earlier, story, is_table):
            article.labels = tuple(dict.fromkeys(earlier.labels + article.labels))
            self.merged_count += article.labels != earlier.labels
            story = story._replace(labels=article.labels)
        if earlier or len(self._stories) < _MAX_IDS:
            self._stories[article.id] = story
        return article

    def _are_related(self, earlier: _Story, story: _Story) -> bool:
        """Compare the titles, then the first words, unless this file's ids are known to clash."""
        if earlier.text_hash == story.text_hash or earlier.title_hash == story.title_hash != 0:
            return True
        if self._clash_balances[story.file_index] > 1:
            return False
        first, second = (set(_WORD.findall(item.excerpt.lower())) for item in (earlier, story))
        are_related = len(first & second) > _MIN_SHARED_FRACTION * min(len(first), len(second))
        self._clash_balances[story.file_index] += -1 if are_related else 1
        return are_related

    def _is_further_label(self, earlier: _Story, story: _Story, is_table: bool) -> bool:
        """A join repeats a row at once. A later repeat may be a correction, so needs the flag."""
        if earlier.file_index != story.file_index or earlier.text_hash != story.text_hash:
            return False
        if earlier.revision_hash != story.revision_hash:
            return False
        if self._multi_label is None:
            return is_table and earlier.record_index + 1 == story.record_index
        return self._multi_label
