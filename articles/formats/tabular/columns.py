"""Choose the columns of a file that hold the title, the body and the label.

`--field` decides first, then a column's name, then its content in the first rows.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...errors import ArticleError
from ...fields import SUMMARY_ALIASES, Record, get_alias_rank, get_field_for_name, normalize_name
from ..json.exports import extract_choices
from ..tables import Header

_TITLE_WORDS = re.compile("title|headline")
_BODY_WORDS = re.compile("text|content|body|article|story")
_LABEL_WORDS = re.compile(
    "label|categor|topic|section|class|subject|genre|target|desk|rubri|choice|tags?$|^(?:news|article)?type$"
)
_METADATA_WORD = re.compile(
    "(?:author|byline|writer|source|publisher|publication|published|site|domain|hostname|country|"
    "status|state|date|time|timestamp|year|month|day|created|updated|split|annotator|annotation|"
    "file|filename|url|image|count|length|score|confidence|embargo|embargoed|comment|keyword|"
    "reason|note|no|newsdesk|suggested|given|predicted|is|has|unnamed)s?"
)
_NAME_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# Three words or more, or a run of a script that is written without spaces.
_PROSE = re.compile(r"(?![\[{]['\"{])(?:\S++\s++){2}\S|.{0,20}[\u0e00-\u0eff\u3040-\u9fff]{5}")
_IDENTIFIER = re.compile(r"[!-;=?-~]{8,}")
_MAX_TITLE_CHARACTERS = 200
_MIN_BODY_CHARACTERS = 100
_MAX_LISTED_COLUMNS = 20


@dataclass
class Columns:
    names: dict[str, str] = field(default_factory=dict)
    """The column of each of the fields id, title, body and label that has one."""
    inferred: set[str] = field(default_factory=set)
    """The fields whose column was chosen by its content."""
    ignored: set[str] = field(default_factory=set)
    """The columns that are named like a field but hold something else."""
    unused: list[str] = field(default_factory=list)
    is_relabelling: bool = False
    """Whether the rows give new labels to the articles of another file, by id."""

    @property
    def has_text(self) -> bool:
        return "title" in self.names or "body" in self.names

    def apply(self, row: Record) -> Record:
        """Return `row` with the value of each inferred column under its field's name."""
        if self.ignored:
            row = {name: value for name, value in row.items() if name not in self.ignored}
        overrides = {name: row.get(self.names[name]) for name in self.inferred}
        if labels := extract_choices(row.get(label_column := self.names.get("label", ""))):
            overrides[label_column] = labels
            overrides |= {"label": labels} if "label" in self.inferred else {}
        if not overrides:
            return row
        return {**row} | {
            name: value for name, value in overrides.items() if value or not row.get(name)
        }

    def describe(self, directory_label: str = "") -> str:
        parts = [
            f"{name} from {self.names[name][:40]!r}" + " (by its content)" * (name in self.inferred)
            if name in self.names
            else f"no {name}"
            for name in ("title", "body", "label")
        ]
        if "label" not in self.names and directory_label:
            parts[-1] = "label from the directory"
        elif "label" not in self.names and self.unused:
            parts[-1] += f" (choose among {_format_names(self.unused)} with --field label=COLUMN)"
        return ", ".join(parts)


def choose_columns(
    rows: Sequence[Record], paths: Mapping[str, str], should_infer_label: bool = False
) -> Columns:
    """Choose among the keys of `rows`, a sample of a file. `paths` comes from `--field`.

    Raise ArticleError if several columns could be the body.
    """
    all_names = list(dict.fromkeys(name for row in rows for name in row))
    values = {
        name: [row[name] for row in rows if row.get(name) not in (None, "")] for name in all_names
    }
    # In some tables, `story` or `article` holds an id or a URL.
    ignored = {
        name
        for name in all_names
        if normalize_name(name) in ("story", "article") and "body" not in paths
        if _is_identifier_column(values[name])
    }
    named = {name: cells for name, cells in values.items() if name not in ignored}
    columns = Columns(_match_names(named, paths), ignored=ignored)
    # The mean length of each column that holds prose.
    lengths = {
        name: sum(map(len, texts)) / len(texts)
        for name in all_names
        if (texts := _get_prose(values[name]))
    }

    def list_unused() -> list[str]:
        return [
            name
            for name in all_names
            if name not in columns.names.values()
            and get_field_for_name(name) in (None, "body")
            and name not in columns.ignored
            and not _is_metadata(name)
        ]

    def assign(field_name: str, name: str | None) -> None:
        if name is not None and field_name not in paths:
            columns.names[field_name] = name
            columns.inferred.add(field_name)

    def list_unused_prose() -> dict[str, float]:
        return {name: lengths[name] for name in list_unused() if name in lengths}

    if "title" not in columns.names:
        titles = [name for name in list_unused_prose() if _TITLE_WORDS.search(name.lower())]
        assign("title", titles[0] if titles else None)
    if "body" not in paths:
        assign("body", _infer_body(columns.names, list_unused_prose(), lengths, values))
    if "title" not in columns.names and "body" in columns.inferred:
        titles = [
            name
            for name, length in list_unused_prose().items()
            if length < _MAX_TITLE_CHARACTERS and get_field_for_name(name) is None
        ]
        assign("title", titles[0] if len(titles) == 1 else None)
    columns.unused = [name for name in list_unused() if name not in lengths]
    if should_infer_label and "label" not in columns.names:
        assign("label", _infer_label({name: values[name] for name in columns.unused}))
    columns.is_relabelling = columns.names.keys() >= {"id", "label"} and (
        "suggestedlabel" in map(normalize_name, all_names) or not columns.has_text
    )
    return columns


def validate_columns(columns: Columns, header: Header, paths: Mapping[str, str]) -> None:
    """Raise ArticleError unless the table has text, and every column that `paths` names."""
    names = {normalize_name(name) for name in header.names}
    listed = _format_names(header.names)
    for field_name, path in paths.items():
        is_number = path.isdecimal() and 0 < int(path) <= len(header.names)
        if path and not is_number and normalize_name(path) not in names:
            raise ArticleError(
                f"--field {field_name}={path}: the table has no such column among {listed}"
            )
    if columns.is_relabelling and not columns.has_text:
        raise ArticleError("the table has ids and labels only: give it to train, after the archive")
    if not header.line and not (columns.has_text and (len(header.names) > 1 or paths)):
        raise ArticleError(
            "found no header with a column such as title, body or text: add one, or number the "
            "columns from 1, as in --field label=1 --field body=2"
        )
    if not columns.has_text:
        raise ArticleError(
            f"found no title or body among the columns {listed}: choose with --field body=COLUMN"
        )


def _format_names(names: Iterable[str]) -> str:
    """Quote `names` for a message of bounded length."""
    quoted = [repr(name[:40]) for name in names]
    return ", ".join(quoted[:_MAX_LISTED_COLUMNS]) + ", ..." * (len(quoted) > _MAX_LISTED_COLUMNS)


def _is_metadata(name: str) -> bool:
    words = map(str.lower, _NAME_WORD.findall(name))
    return not name or any(map(_METADATA_WORD.fullmatch, words))


def _is_identifier_column(values: list[Any]) -> bool:
    return len(values) > 1 and all(_IDENTIFIER.fullmatch(str(value)) for value in values)


def _match_names(values: Mapping[str, list[Any]], paths: Mapping[str, str]) -> dict[str, str]:
    """Return the column that the parser takes for each field, by `--field` or by its alias."""
    aliases = sorted(
        filter(get_field_for_name, values),
        key=lambda name: (not values[name], get_alias_rank(name)),
    )
    names = {str(get_field_for_name(name)): name for name in reversed(aliases)}
    if "teaser" in names:
        names.setdefault("body", names.pop("teaser"))
    names_by_key = {normalize_name(name): name for name in values}
    for field_name, path in paths.items():
        if not path:
            names.pop(field_name, None)
        elif name := names_by_key.get(normalize_name(path)):
            names[field_name] = name
        elif "." in path:
            names[field_name] = path
    return names


def _get_prose(values: list[Any]) -> list[str]:
    """Return the texts among `values` if most are distinct phrases, unlike a column of labels."""
    texts = [value for value in values if isinstance(value, str) and _PROSE.match(value)]
    is_repetitive = 2 * len(set(texts)) <= len(texts) and all(
        len(text) < _MIN_BODY_CHARACTERS for text in texts
    )
    return texts if 2 * len(texts) > len(values) and not is_repetitive else []


def _infer_body(
    names: Mapping[str, str],
    candidates: Mapping[str, float],
    lengths: Mapping[str, float],
    values: Mapping[str, list[Any]],
) -> str | None:
    """Return the one of `candidates` that is over twice as long as any other text, if any."""
    named_body = names.get("body", "")
    if any(not isinstance(value, str) for value in values.get(named_body, ())):
        return None
    is_summary = get_field_for_name(named_body) != "body" or (
        normalize_name(named_body) in SUMMARY_ALIASES
    )
    if not is_summary:  # Only a longer form of it can replace it, as `full_content` does `content`.
        candidates = {
            name: length
            for name, length in candidates.items()
            if _BODY_WORDS.search(name.lower()) and not str(values[name][0]).startswith("<")
            if "full" in name.lower() or get_field_for_name(name) is None
        }
    min_length = 2 * lengths.get(named_body, 0)
    if "title" in names or named_body:
        min_length = max(min_length, lengths.get(names.get("title", ""), 0))
    max_length = max(candidates.values(), default=0)
    if max_length <= min_length:
        return None
    longest = [name for name, length in candidates.items() if 1.5 * length > max_length]
    if len(longest) > 1:
        raise ArticleError(
            f"the columns {_format_names(longest)} all hold text: choose with --field body=COLUMN"
        )
    return longest[0]


def _infer_label(values: Mapping[str, list[Any]]) -> str | None:
    """Return the only column whose values repeat, or the only such with a label-like name."""
    answers = [name for name, cells in values.items() if any(map(extract_choices, cells))]
    if len(answers) == 1:
        return answers[0]
    repeating = answers or [
        name for name, cells in values.items() if len(set(map(str, cells))) < len(cells)
    ]
    candidates = [name for name in repeating if _LABEL_WORDS.search(normalize_name(name))]
    candidates = candidates or [
        name
        for name in repeating
        if 2 * len(set(map(str, values[name]))) <= len(values[name])
        and not normalize_name(name).endswith("id")
    ]
    return candidates[0] if len(candidates) == 1 else None
