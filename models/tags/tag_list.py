"""A publisher's tag list: a name on each line, or a table."""

import ast
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, fields
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ...articles.formats import tables
from ...articles.records import normalize_label
from ..errors import TrainingError
from ..labels.taxonomy import Taxonomy, Topic
from ..storage.parts import Part

MAX_NAMES = 500_000
MAX_NAME_CHARACTERS = 300
_COLUMNS = "name", "id", "aliases", "type", "parent", "wikidata"
_HEADER_SEARCH_LINES = 10
_ALIAS_SEPARATOR = re.compile(r"[|;\n]")
_CELL_SEPARATOR = re.compile(r"[,;](?! )")
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"')


@dataclass(eq=False)
class TagList(Part, tag="TagList"):
    """One item per tag in each field. An empty string is a missing value."""

    labels: list[str] = field(default_factory=list)
    """The name or, for namesakes, the name followed by the id in parentheses."""
    names: list[str] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)
    types: list[str] = field(default_factory=list)
    wikidata: list[str] = field(default_factory=list)
    aliases: list[list[str]] = field(default_factory=list)
    ancestors: list[list[str]] = field(default_factory=list)
    """Labels, from the top level down to the parent."""

    def __post_init__(self) -> None:
        for name in (column.name for column in fields(self)):
            is_valid = len(getattr(self, name)) == len(self.labels)
            self.validate_field(name, is_valid, f"have {len(self.labels)} items")
        self.validate_field("labels", len({*self.labels}) == len(self.labels), "be distinct")

    def build_aliases(self) -> dict[str, str]:
        """Map each label, id and unambiguous name or alias, after `normalize_label`, to a label."""
        aliases: dict[str, str] = {}
        for column in self.aliases, zip(self.names), zip(self.wikidata), zip(self.ids):
            labels_by_key: dict[str, str] = {}
            for label, spellings in zip(self.labels, column, strict=True):
                for key in map(normalize_label, filter(None, spellings)):
                    labels_by_key[key] = label if labels_by_key.get(key, label) == label else ""
            aliases |= labels_by_key
        aliases |= {normalize_label(label): label for label in self.labels}
        return {key: label for key, label in aliases.items() if label}

    def find_labels(self, spellings: Collection[str]) -> dict[str, str]:
        """Map each of `spellings` that stands for a listed tag to that tag's label."""
        aliases = self.build_aliases() if spellings else {}
        return {x: aliases[key] for x in spellings if (key := normalize_label(x)) in aliases}


class _Row(NamedTuple):
    line: int
    name: str
    id: str = ""
    type: str = ""
    parent: str = ""
    wikidata: str = ""
    aliases: tuple[str, ...] = ()


def read_tag_list(path: Path, previous: TagList | None = None) -> TagList:
    """A tag that is also in `previous` keeps its label, even if it gains or loses a namesake."""
    rows = _merge_duplicates(path, _read_table(path) if _is_table(path) else _read_lines(path))
    if not rows:
        raise TrainingError(f"{path}: the tag list has no names")
    tag_list = TagList(
        labels=_assign_labels(path, rows, previous or TagList()),
        names=[row.name for row in rows],
        ids=[row.id for row in rows],
        types=[row.type for row in rows],
        wikidata=[row.wikidata for row in rows],
        aliases=[list(row.aliases) for row in rows],
        ancestors=[[] for _ in rows],
    )
    if any(row.parent for row in rows):
        tag_list.ancestors = _resolve_ancestors(path, rows, tag_list)
    return tag_list


def _is_table(path: Path) -> bool:
    """A header has several cells, since a plain list may contain a name such as `Type`.

    Rows of cells without a header count too, so that they are rejected and not read as names.
    """
    lines = [text for _, text in islice(tables.read_lines(path), _HEADER_SEARCH_LINES)]
    header, _ = tables.find_header(map(str.encode, lines), lambda name: name.lower() in _COLUMNS)
    if header and len(header.names) > 1 and (header.line == 1 or header.known_column_count > 1):
        return True
    return len(lines) > 1 and all(map(_CELL_SEPARATOR.search, lines))


def _read_lines(path: Path) -> Iterator[_Row]:
    for index, (line, text) in enumerate(tables.read_lines(path)):
        if "\t" in (text := text.strip()):
            raise TrainingError(
                f"{path}:{line}: the line has several cells, but the file has no header; "
                f"add one with the column name, and any of {', '.join(_COLUMNS[1:])}"
            )
        if quoted := _QUOTED_CELL.fullmatch(text):
            text = quoted[1].replace('""', '"')
        if normalize_label(text) and (index or text.lower() != "name"):
            yield _Row(line, " ".join(text.split()))


def _read_table(path: Path) -> Iterator[_Row]:
    comma_error, has_separator = None, False
    for line, cells in tables.read_rows(path, _COLUMNS):
        if "name" not in cells:
            raise TrainingError(f"{path}: a tag list needs the column name, got {', '.join(cells)}")
        name, *others = (" ".join(cells.get(key, "").split()) for key in _Row._fields[1:-1])
        text = cells.get("aliases", "")
        if not normalize_label(name):
            if text or any(others):
                raise TrainingError(f"{path}:{line}: the row has no name")
            continue
        aliases = _split_aliases(text)
        has_separator |= aliases != [text]
        if "," in text and not (has_separator or comma_error):
            comma_error = TrainingError(
                f"{path}:{line}: {text[:80]!r} may be one alias or several; "
                "separate aliases with |, or end a single one with |"
            )
        yield _Row._make([line, name, *others, tuple(filter(None, map(str.strip, aliases)))])
    if comma_error and not has_separator:
        raise comma_error


def _split_aliases(text: str) -> list[str]:
    if text.startswith("["):  # A list, as JSON or pandas writes it.
        with suppress(ValueError, SyntaxError, TypeError):
            return list(map(str, ast.literal_eval(text)))
    return _ALIAS_SEPARATOR.split(text)


def _merge_duplicates(path: Path, rows: Iterator[_Row]) -> list[_Row]:
    """Rows with the same id, or without an id and alike in all but their aliases, are one tag."""
    merged: dict[object, _Row] = {}
    for row in rows:
        if max(map(len, [row.name, *row.aliases])) > MAX_NAME_CHARACTERS:
            raise TrainingError(
                f"{path}:{row.line}: a name or alias has over {MAX_NAME_CHARACTERS} characters"
            )
        key = row.id or (normalize_label(row.name), row.type, row.parent, row.wikidata)
        if (earlier := merged.setdefault(key, row)) is not row:
            if normalize_label(earlier.name) != normalize_label(row.name):
                raise TrainingError(
                    f"{path}:{row.line}: the id {row.id!r} of {row.name!r} is also that of "
                    f"{earlier.name!r} in line {earlier.line}"
                )
            merged[key] = earlier._replace(aliases=(*earlier.aliases, *row.aliases))
        if len(merged) > MAX_NAMES:
            raise TrainingError(f"{path}: the tag list has over {MAX_NAMES:,} names")
    return list(merged.values())


def _assign_labels(path: Path, rows: list[_Row], previous: TagList) -> list[str]:
    columns = previous.names, previous.ids, previous.wikidata, previous.types
    old_keys = [*map(_get_identity, *columns, strict=True)]
    new_keys = [_get_identity(row.name, row.id, row.wikidata, row.type) for row in rows]
    old_labels, key_counts = (
        dict(zip(old_keys, previous.labels, strict=True)),
        Counter(old_keys + new_keys),
    )
    name_counts = Counter(name for name, _ in new_keys)
    labels, lines = list[str](), dict[str, int]()
    for row, key in zip(rows, new_keys, strict=True):
        qualifier = row.id or row.wikidata or ", ".join(filter(None, [row.type, row.parent]))
        label = f"{row.name} ({qualifier})" if name_counts[key[0]] > 1 and qualifier else row.name
        labels.append(label := old_labels.get(key, label) if key_counts[key] == 2 else label)
        if (line := lines.setdefault(normalize_label(label), row.line)) != row.line:
            raise TrainingError(f"{path}:{row.line}: {label!r} is also the tag of line {line}")
    return labels


def _get_identity(name: str, tag_id: str, wikidata: str, tag_type: str) -> tuple[str, str]:
    return normalize_label(name), tag_id or wikidata or tag_type


def _resolve_ancestors(path: Path, rows: list[_Row], tag_list: TagList) -> list[list[str]]:
    """A parent is the id, name or alias of a row. Any other is an ancestor that is not a tag."""
    aliases, names = tag_list.build_aliases(), set(map(normalize_label, tag_list.names))
    taxonomy = Taxonomy(path)
    for label, row in zip(tag_list.labels, rows, strict=True):
        key = normalize_label(row.parent)
        if key in names and key not in aliases:
            raise TrainingError(
                f"{path}:{row.line}: several rows have the name {row.parent!r}; "
                "write the parent's id instead"
            )
        parent = aliases.setdefault(key, row.parent)
        taxonomy.topics.setdefault(parent, Topic())
        taxonomy.topics[label] = Topic(parent)
    return [taxonomy.get_lineage(label)[:-1] for label in tag_list.labels]
