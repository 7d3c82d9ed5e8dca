"""Select the stories for an editor to review. The monitor imports this, so it avoids numpy."""

import heapq
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

REPEAT_DISCOUNT = 0.97
"""Multiplies a story's priority once per selected story with the same top two classes."""
MIN_TITLE_SIMILARITY = 0.5
"""Titles whose word sets have at least this Jaccard similarity count as the same story."""


class Candidate(NamedTuple):
    """The fields of a label record used for selection. `runner_up` is its first alternative."""

    title: str
    label: str | None
    confidence: float
    runner_up: str | None = None
    runner_up_confidence: float = 0.0


def select_for_review(
    candidates: Sequence[Candidate], count: int, reviewed: Iterable[str] = ()
) -> list[int]:
    """Return the indices of the `count` most informative candidates, best first.

    This is margin sampling: the closer the runner-up, the higher the priority. The selection is
    spread over class pairs. A title similar to a selected or `reviewed` title is ranked last.
    """
    queue = [(-_compute_uncertainty(story), 0, index) for index, story in enumerate(candidates)]
    heapq.heapify(queue)
    seen_titles = [_split_words(title) for title in reviewed]
    pair_counts = Counter[frozenset[str | None]]()
    selected: list[int] = []
    duplicates: list[int] = []
    while queue and len(selected) < count:
        _, discount_count, index = heapq.heappop(queue)
        story = candidates[index]
        pair = frozenset([story.label, story.runner_up])
        if discount_count < pair_counts[pair]:
            priority = _compute_uncertainty(story) * REPEAT_DISCOUNT ** pair_counts[pair]
            heapq.heappush(queue, (-priority, pair_counts[pair], index))
        elif _is_near_duplicate(words := _split_words(story.title), seen_titles):
            duplicates.append(index)
        else:
            selected.append(index)
            seen_titles.append(words)
            pair_counts[pair] += 1
    return (selected + duplicates)[:count]


def _compute_uncertainty(story: Candidate) -> float:
    """Use a ratio, so that a text whose confidence is low for lack of known words ranks low."""
    if story.label is None:
        # With a runner-up it was below the minimum confidence; without, it had no known word.
        return 0.5 if story.runner_up else 0.0
    return min(story.runner_up_confidence / max(story.confidence, 1e-6), 1.0)


def _split_words(title: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", title.casefold()))


def _is_near_duplicate(words: frozenset[str], seen_titles: Iterable[frozenset[str]]) -> bool:
    return bool(words) and any(
        len(words & other) >= MIN_TITLE_SIMILARITY * len(words | other) for other in seen_titles
    )
