"""Iterate over pandas, Polars and Arrow tables without importing those libraries."""

from collections.abc import Iterable, Iterator
from typing import Any

from .errors import ArticleError
from .fields import extract_common_fields, extract_mapped_fields, get_field_for_name
from .messages import to_article
from .records import Article
from .settings import DEFAULT_PARSER_SETTINGS, ParserSettings

_SLICE_ROWS = 4096
_TEXT_FIELDS = ("title", "body", "teaser")


def is_frame(value: object) -> bool:
    """Return whether `value` is a pandas, Polars or Arrow table or column."""
    return type(value).__module__.partition(".")[0] in ("pandas", "polars", "pyarrow")


def iter_rows(items: Any) -> Iterable[Any]:
    """Iterate over a table's rows as dicts, or a column's values, with None for missing values.

    Return any other `items` unchanged. Iterating a table directly yields its columns or names.
    """
    return _iter_frame_rows(items) if is_frame(items) else items


def to_articles(
    items: Any, parser_settings: ParserSettings = DEFAULT_PARSER_SETTINGS
) -> list[Article]:
    """Return exactly one article for each table row or list item in `items`."""
    if not is_frame(items):
        return [to_article(item, parser_settings) for item in items]
    return [
        parse_row(row_index, row, parser_settings)
        for row_index, row in enumerate(_iter_frame_rows(items))
    ]


def convert_to_articles(items: Any) -> list[Article]:
    """Convert a Python caller's `items` in bulk. If that fails, convert row by row, so that an
    empty row gets no label and the error for an invalid row names its index."""
    if isinstance(items, (str, dict, Article)):
        raise TypeError(
            f"articles must be a list of articles, got a single {type(items).__name__}: "
            "wrap it in [brackets]"
        )
    if is_frame(items):
        return to_articles(items)
    rows = list(items)
    try:
        return to_articles(rows)
    except ArticleError:
        return [parse_row(row_index, row) for row_index, row in enumerate(rows)]


def parse_row(
    row_index: int,
    row: Any,
    parser_settings: ParserSettings = DEFAULT_PARSER_SETTINGS,
    keep_going: bool = False,
) -> Article:
    """Parse `row`. If it has no text, return an article with `no_text` set, which gets no label.

    With `keep_going`, do the same for any invalid row. Always raise if there is no text column.
    """
    record = row if isinstance(row, dict) else {"body": row}
    try:
        return to_article(row if isinstance(row, Article) else record, parser_settings)
    except ArticleError as error:
        mapped_columns = {parser_settings.paths.get(field) for field in _TEXT_FIELDS}
        texts = [
            value
            for name, value in record.items()
            if name in mapped_columns or get_field_for_name(str(name)) in _TEXT_FIELDS
        ]
        is_empty = all(map(_is_blank, texts))
        if not (texts and (is_empty or keep_going)):
            raise ArticleError(f"row {row_index}: {error}") from None
        columns = {str(name): value for name, value in record.items()}
        fields = extract_common_fields(columns) | extract_mapped_fields(
            parser_settings.paths, columns
        )
        reason = "the row has neither a title nor a body" if is_empty else str(error)
        return Article("" if fields.get("id") is None else str(fields["id"]), no_text=reason)


def _is_blank(value: object) -> bool:
    return value is None or value != value or (isinstance(value, str) and not value.strip())


def _iter_frame_rows(frame: Any) -> Iterator[Any]:
    library = type(frame).__module__.partition(".")[0]
    if library == "pandas":
        yield from _iter_pandas_rows(frame)
    elif library == "polars":
        frame = frame.collect() if hasattr(frame, "collect") else frame
        yield from frame.iter_rows(named=True) if hasattr(frame, "iter_rows") else frame.to_list()
    elif hasattr(frame, "read_next_batch"):
        for batch in frame:
            yield from batch.to_pylist()
    else:
        frame = frame.to_table() if hasattr(frame, "to_table") else frame
        for start in range(0, len(frame), _SLICE_ROWS):
            yield from frame.slice(start, _SLICE_ROWS).to_pylist()


def _iter_pandas_rows(frame: Any) -> Iterator[Any]:
    if not hasattr(frame, "columns"):
        yield from (
            None if is_missing else value
            for value, is_missing in zip(frame, frame.isna(), strict=True)
        )
        return
    # After `set_index("id")`, the ids are in the index, not in a column.
    if index_names := [name for name in frame.index.names if name and name not in frame.columns]:
        frame = frame.reset_index(index_names)
    for start in range(0, len(frame), _SLICE_ROWS):
        frame_slice = frame.iloc[start : start + _SLICE_ROWS]
        yield from frame_slice.astype(object).where(frame_slice.notna(), None).to_dict("records")
