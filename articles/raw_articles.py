"""The raw fields that every reader extracts, and their normalization into an `Article`."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any

import msgspec

from .dates import to_iso_date
from .errors import ArticleError, SizeLimitError
from .fields import coerce_value
from .limits import (
    MAX_LABELS,
    MAX_NAME_CHARACTERS,
    MAX_TEXT_CHARACTERS,
    check_json,
    make_count_error,
)
from .markup.fragments import is_page, read_markup
from .markup.pages import read_page
from .markup.trees import collapse_whitespace
from .records import BODY_OMITTED, Article, Deletion, Review

Name = Annotated[str, msgspec.Meta(max_length=MAX_NAME_CHARACTERS)]
Number = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
Labels = Annotated[tuple[Name | int, ...], msgspec.Meta(max_length=MAX_LABELS)]

_URL = re.compile(rf"(?i:https?)://.{{1,{MAX_NAME_CHARACTERS}}}")
# Debezium sends this value for a long text column that an update did not change.
_DEBEZIUM_PLACEHOLDER = "__debezium_unavailable_value"
_JSON_BODY = re.compile(r'(?:\[\s*)?\{\s*"')
# Matches one item of a list serialized as a string by Python, NumPy, JSON or Spark.
_LIST_ITEM = re.compile(r"""'((?:[^'\\]|\\.)*+)'|("(?:[^"\\]|\\.)*+")|([^\s,][^,]*+)""")
_ONE_HOT = frozenset({0, 1})
_ZEROS_AND_ONES = re.compile(r"[01](?:\.0?)?(?:[\s,]++[01](?:\.0?)?)++")

BOOLEAN_STRINGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
MALFORMED_NOTICE = "the message is malformed, so only its id and status were read"
NO_TEXT_MESSAGE = "the article has neither a title nor a body"


class RawArticle(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """An article's fields before normalization. Native JSON decodes directly into this type."""

    id: Name | int | None = None
    title: str | None = None
    body: str | None = None
    links: tuple[str, ...] = ()
    labels: Labels = ()
    language: Name | None = None
    date: Name | None = None
    version: Name | Number | None = None
    status: Name | None = None
    embargoed: Name | bool | None = None
    no_text: Name | None = None
    url: str | None = None
    review: Review | None = None
    label: Name | int | None = None
    plain: bool = False
    """If true, `title` and `body` are plain text and are never parsed as HTML."""


class ExtractedFields(dict[str, Any]):
    """`RawArticle` fields that a reader has already extracted, but not validated."""


def validate_fields(fields: dict[str, Any]) -> RawArticle:
    """Convert `fields` to a `RawArticle`. Raise ArticleError for a wrong type or length."""
    try:
        return msgspec.convert(fields, RawArticle)
    except msgspec.ValidationError as error:
        problem, _, field_path = str(error).partition(" - at `$.")
        raise ArticleError(f"the field `{field_path} is invalid: {problem}") from None


def build_article(raw_article: RawArticle, key: bytes | None, separator: str | None) -> Article:
    """Validate and normalize `raw_article`.

    `key` is the fallback id, and `separator` splits multi-label strings. This runs for every
    message, so each step is skipped unless its field needs it.
    """
    raw, title, body = raw_article, raw_article.title or "", raw_article.body or ""
    article = Article("", title.strip(), body, raw.links)
    if (
        not (article.title and body)
        or body[0] in "_[{"
        or ("<" in title or "&" in title or "<" in body or "&" in body)
        or len(title) > MAX_NAME_CHARACTERS
        or len(body) > MAX_TEXT_CHARACTERS
        or raw.links
        or raw.no_text is not None
    ):
        _normalize_text(raw, article, key)
    identifier = "" if raw.id is None else f"{raw.id}".strip()
    article.id = identifier or _derive_id(key, article.title, article.body)
    if raw.labels:
        article.labels = clean_labels(raw.labels, separator)
    elif raw.label is not None:
        article.labels = clean_labels((raw.label,), separator)
    if raw.language:
        article.language = raw.language
    if raw.date:
        article.date = to_iso_date(raw.date.strip())
    if raw.version is not None and raw.version != "":
        article.version = raw.version
    if raw.status or raw.embargoed is not None:
        article.status, article.embargoed = _normalize_embargo(raw.status or None, raw.embargoed)
    if raw.url and _URL.fullmatch(raw.url):
        article.url = raw.url
    if raw.review:
        article.review = raw.review
    return article


def _normalize_text(raw_article: RawArticle, article: Article, key: bytes | None) -> None:
    """Set the title, body, links and `no_text` of `article`. Raise if it lacks its text."""
    title, body = raw_article.title or "", article.body
    links, no_text = raw_article.links, raw_article.no_text
    if body and body[0] in "_[{":
        if body == _DEBEZIUM_PLACEHOLDER:
            body, no_text = "", BODY_OMITTED
        elif not raw_article.plain:
            body = _read_json_body(body)
    if not raw_article.plain:
        if "<" in title or "&" in title:
            title = collapse_whitespace(" ".join(read_markup(title)[:2]))
        if "<" in body or "&" in body:
            title, body, body_links = (
                _read_page_body(raw_article, title) if is_page(body) else read_markup(body, title)
            )
            links += body_links
            if not (title or body or links):
                no_text = no_text or "the body is markup without text"
    if len(title) > MAX_NAME_CHARACTERS:
        # The label record copies the title and must fit in a message: move the excess to the body.
        split_index = title.rfind(" ", 0, MAX_NAME_CHARACTERS) + 1 or MAX_NAME_CHARACTERS
        title, body = title[:split_index], f"{title[split_index:]}\n{body}"
    if len(body) + sum(map(len, links)) > MAX_TEXT_CHARACTERS:
        raise make_count_error("characters of text", MAX_TEXT_CHARACTERS)
    title = title.strip()
    if not (title or (body and not body.isspace()) or links or no_text):
        if not (raw_article.status or raw_article.embargoed) or (
            raw_article.id is None and not key
        ):
            raise ArticleError(NO_TEXT_MESSAGE)
        no_text = "the notice has no text"  # Such as a kill or an embargo.
    article.title, article.body, article.links, article.no_text = title, body, links, no_text


def build_deletion(story_id: Any, key: bytes | None) -> Deletion:
    """`key` is the fallback id."""
    return Deletion(_clean_id(story_id) or (key or b"").decode(errors="backslashreplace"))


def build_notice(fields: dict[str, Any], key: bytes | None) -> Article:
    """Return an article without text, from the valid ones of id, version, status and embargo.

    Its id is empty if neither `fields` nor `key` has one.
    """
    raw_article = RawArticle(id=_clean_id(fields.get("id")), no_text=MALFORMED_NOTICE)
    for name in ("version", "status", "embargoed"):
        with suppress(ArticleError):
            setattr(raw_article, name, getattr(validate_fields({name: fields.get(name)}), name))
    notice = build_article(raw_article, None, None)
    key_text = (key or b"").decode(errors="backslashreplace")
    notice.id = str(raw_article.id) or _clean_id(key_text)
    return notice


def is_markup(text: str) -> bool:
    """Return whether `build_article` might convert `text`, unless `plain` is set."""
    return "<" in text or "&" in text or bool(_JSON_BODY.match(text))


def clean_labels(values: tuple[str | int, ...], separator: str | None) -> tuple[str, ...]:
    """Split `values` at `separator`, trim and NFC-normalize them, and drop blanks and duplicates.

    For a one-hot list, such as [0, 1, 1], return the indices of its ones.
    """
    if len(values) > 1 and _ONE_HOT.issuperset(values):
        return tuple(str(index) for index, value in enumerate(values) if value)
    labels = {}
    for value in values:
        text = unicodedata.normalize("NFC", str(value)).strip()
        is_list = text[:1] == "[" and text[-1] == "]"
        for part in (
            _parse_list_literal(text)
            if is_list
            else text.split(separator)
            if separator
            else (text,)
        ):
            if label := part.strip():
                # A data frame writes class 3 as 3.0 if its column has a missing value.
                is_integral = label.endswith(".0") and label[:-2].isdecimal()
                labels[label[:-2] if is_integral else label] = None
        if len(labels) > MAX_LABELS:
            raise SizeLimitError(f"the article has more than {MAX_LABELS:,} labels")
    return tuple(labels)


def hash_text(title: str, body: str) -> str:
    return hashlib.sha256(f"{title}\n{body}".encode()).hexdigest()[:16]


def _parse_list_literal(text: str) -> Iterable[str]:
    content = text[1:-1].strip()
    if _ZEROS_AND_ONES.fullmatch(content):
        return clean_labels(
            tuple(int(number[0]) for number in content.replace(",", " ").split()), None
        )
    try:
        return [
            msgspec.json.decode(double_quoted)
            if double_quoted
            else unquoted or single_quoted.replace("\\'", "'")
            for single_quoted, double_quoted, unquoted in _LIST_ITEM.findall(content)
        ]
    except msgspec.DecodeError:
        return [text]


def _clean_id(value: Any) -> str:
    """Return `value` as an id, or "" if its type or length is invalid."""
    text = str(value).strip() if type(value) in (str, int) else ""
    return text if len(text) <= MAX_NAME_CHARACTERS else ""


def _read_json_body(body: str) -> str:
    """Return the text of rich text blocks that are stored as a string, as from a JSON column."""
    if _JSON_BODY.match(body):
        check_json(encoded := body.encode(errors="replace"))
        with suppress(msgspec.DecodeError, RecursionError):
            return coerce_value("body", msgspec.json.decode(encoded)) or body
    return body


def _derive_id(key: bytes | None, title: str, body: str) -> str:
    if not key:
        return hash_text(title, body)
    text = key.decode(errors="backslashreplace")
    if len(text) > MAX_NAME_CHARACTERS:
        raise SizeLimitError(
            f"the key, as the id, is longer than {MAX_NAME_CHARACTERS:,} characters"
        )
    return text


def _normalize_embargo(
    status: str | None, embargo: str | bool | None
) -> tuple[str | None, str | bool | None]:
    """Return `status`, and `embargo` as a boolean or an end time.

    If the embargo has an end time, drop the status `embargoed`, which would never expire.
    """
    if isinstance(embargo, str):
        text = embargo.strip()
        embargo = BOOLEAN_STRINGS.get(text.lower(), to_iso_date(text)) if text else None
    has_end = isinstance(embargo, str)
    return None if has_end and status and status.lower() == "embargoed" else status, embargo


def _read_page_body(raw_article: RawArticle, title: str) -> tuple[str, str, tuple[str, ...]]:
    """Return the page's title, body and links. Fill in a missing language, date and URL."""
    page = read_page(raw_article.body or "", title)
    raw_article.language = raw_article.language or page.language[:MAX_NAME_CHARACTERS]
    raw_article.date = raw_article.date or page.date[:MAX_NAME_CHARACTERS]
    raw_article.url = raw_article.url or page.url
    return page.title, page.body, page.links
