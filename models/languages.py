"""Detects articles that declare a language that no model supports."""

from collections.abc import Iterable, Sequence

import msgspec

from ..articles.records import Article
from .features.normaliser import get_primary_subtag

_NORWEGIAN = {"nb": "no", "nn": "no"}


class LanguageFilter:
    def __init__(self, tags: Iterable[str]) -> None:
        """An empty tag in `tags` stands for a model without a language, which accepts any."""
        self._codes = sorted({_parse_language_code(tag) for tag in tags})

    def mark_unsupported(self, articles: Sequence[Article]) -> Sequence[Article]:
        """Clear the body and set `no_text` of each article that declares another language."""
        if "" in self._codes:
            return articles
        declared = {article.language for article in articles}
        unsupported = {
            tag for tag in declared if tag and _parse_language_code(tag) not in ("", *self._codes)
        }
        if not unsupported:
            return articles
        return [
            self._mark_article(a) if a.language in unsupported and not a.no_text else a
            for a in articles
        ]

    def _mark_article(self, article: Article) -> Article:
        supported = " or ".join(self._codes)
        reason = (
            f"no model is for its language, {(article.language or '')[:40]}; only for {supported}"
        )
        return msgspec.structs.replace(article, body="", no_text=reason)


def _parse_language_code(tag: str) -> str:
    """Return the two-letter code of `tag`, or "" if it has none.

    Other forms cannot be compared: `por` and `Portuguese` may both mean a model's `pt`.
    """
    code = get_primary_subtag(tag)
    return _NORWEGIAN.get(code, code) if len(code) == 2 else ""
