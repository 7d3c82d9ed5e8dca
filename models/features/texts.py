"""A chunk of articles that is tokenised once, however many models and rules read it."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from msgspec.structs import replace

from ...articles.records import Article
from .chunks import iter_chunk_slices
from .tokeniser import Words, split_words

CHUNK_CHARACTERS = 500_000
"""Bounds the memory. In smaller chunks, each stage finds less of its tables in the CPU cache."""


class Texts:
    def __init__(self, articles: Sequence[Article]) -> None:
        self.articles = articles
        self._truncated: dict[int, Texts] = {}

    @cached_property
    def words(self) -> Words:
        return split_words(get_text_parts(self.articles))

    def truncate(self, max_characters: int | None) -> Texts:
        """Return the texts with each body cut to `max_characters`: `self` if none is longer."""
        if not max_characters or all(len(a.body) <= max_characters for a in self.articles):
            return self
        if max_characters not in self._truncated:
            articles = [replace(a, body=a.body[:max_characters]) for a in self.articles]
            self._truncated[max_characters] = Texts(articles)
        return self._truncated[max_characters]


def iter_chunks(
    articles: Sequence[Article], max_characters: int = CHUNK_CHARACTERS
) -> Iterator[Sequence[Article]]:
    sizes = [len(article.body) for article in articles]
    return map(articles.__getitem__, iter_chunk_slices(sizes, max_characters))


def get_text_parts(articles: Sequence[Article]) -> list[str]:
    """Return the title, the body and the links of each article in turn."""
    parts = [""] * (3 * len(articles))
    parts[0::3] = [article.title for article in articles]
    parts[1::3] = [article.body for article in articles]
    parts[2::3] = [" ".join(article.links) if article.links else "" for article in articles]
    return parts
