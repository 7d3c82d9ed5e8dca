"""Search headlines in the full-text index that `indexing` maintains."""

import re
import unicodedata

from .. import revisions
from ..revisions import IS_VISIBLE, LabelRow
from ..sql import Sql

_MAX_QUERY_TERMS = 16
_MAX_QUERY_CHARACTERS = 500
_MIN_PREFIX_CHARACTERS = 3
_FREQUENT_TERM_COUNT = 2_000
_DIACRITIC = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f]")
# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul, in which a space does not delimit each word.
_UNSEGMENTED_CHARACTER = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"
)
_ABBREVIATION_DOT = re.compile(r"(?<=\b\w)\.(?=\w\b)")


def normalize_text(text: str) -> str:
    """Fold case, diacritics and `U.S.`, and make a word of each unsegmented character."""
    if not text.isascii():
        text = _DIACRITIC.sub("", unicodedata.normalize("NFKD", text))
        text = _UNSEGMENTED_CHARACTER.sub(r" \g<0> ", unicodedata.normalize("NFC", text))
    return _ABBREVIATION_DOT.sub("", text.casefold())


def find_rows(sql: Sql, text: str, traffic: str, max_count: int) -> list[LabelRow]:
    """Return the latest visible rows whose headline has every word or "phrase" of `text`."""
    if not (terms := _split_terms(text)):
        return []
    # Quoting disables the operators of FTS5.
    query = " ".join(f'"{term}"' + "*" * _is_prefix(sql, term) for term in terms)
    return revisions.select_rows(
        sql,
        f"""seq IN (SELECT seq FROM search CROSS JOIN labels ON seq = search.rowid
                    WHERE search MATCH ? AND {IS_VISIBLE} ORDER BY search.rowid DESC LIMIT ?)
            ORDER BY seq DESC""",
        f"traffic:{traffic} AND title:({query})",
        max_count,
    )


def _split_terms(text: str) -> list[str]:
    parts = re.split('["“”„«»]', text[:_MAX_QUERY_CHARACTERS].replace("\0", " "))
    return [
        normalize_text(term).replace('"', " ")
        for index, part in enumerate(parts)
        for term in ([part] if index % 2 else part.split())
        if any(map(str.isalnum, term))
    ][:_MAX_QUERY_TERMS]


def _is_prefix(sql: Sql, term: str) -> bool:
    """FTS5 loads every match of a prefix, so short or frequent words must match as a whole."""
    last_word = re.split(r"\W+", term)[-1]
    if len(last_word) < _MIN_PREFIX_CHARACTERS:
        return False
    query = "SELECT 1 FROM search WHERE search MATCH ? LIMIT 1 OFFSET ?"
    return not sql.execute(query, (f'"{last_word}"', _FREQUENT_TERM_COUNT)).fetchone()
