"""Read a taxonomy: a list of names or paths, an indented outline, a table, or SKOS."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from ...articles.formats import tables
from ...articles.records import normalize_label, split_levels
from ..errors import TrainingError
from .skos import read_concept_rows
from .taxonomy import MAX_LEVELS, Taxonomy, Topic

_COLUMNS = {
    "code": ("qcode", "newscode-qcode", "code", "id", "label", "child", "path"),
    "parent": ("parent", "broader", "parent id", "parent code"),
    "name": ("name", "title", "section", "category", "topic", "preflabel"),
    "definition": ("definition", "description"),
    "keywords": ("keywords", "keyword"),
    "uri": ("uri", "newscode-uri"),
    "notation": ("notation",),
    "depth": ("level", "tier", "depth"),
    "retired": ("retired", "retireddate", "retired date"),
}
_KNOWN_HEADINGS = {name for names in _COLUMNS.values() for name in names}
_LEVEL_HEADING = re.compile(r"(?:level|tier) ?\d+(/.*)?")
# A heading such as `Unique ID` or `IAB Category` has the role of its last word.
_QUALIFIED_HEADINGS = {
    "parent": re.compile(r"(?:parent|broader) ?\w+(?: \w+)?"),
    "code": re.compile(r"(?:\w+ ){1,2}(?:id|code)"),
    "name": re.compile(r"(?:\w+ ){1,2}(?:name|category|topic|label)|label"),
}
_ANNIF_URI = re.compile(r"<\w+:[^<>\s]+>")
_TURTLE_PREDICATE = re.compile(r"a\s|\w+:\w")
_IPTC_LANGUAGES = {"da": "dk", "sv": "se", "nb": "no-nb", "nn": "no-nn"}
_COMMENT_LINE = re.compile(r'"?(# |// |```|sep=)')


class _Row(NamedTuple):
    line_number: int
    path: list[str]
    """The levels from the top to the topic. Empty levels are inherited from the previous row."""
    code: str
    topic: Topic
    depth: int = 1
    """From a column such as `Tier`."""


def read_taxonomy(path: Path, language: str | None = None) -> Taxonomy:
    """Read a taxonomy. Names and definitions use `language` if present, and otherwise English."""
    lines = [
        (line_number, text)
        for line_number, text in tables.read_lines(path)
        if not _COMMENT_LINE.match(text)
    ]
    if concept_rows := _read_concept_rows(path, [text for _, text in lines]):
        rows = [_parse_row(path, *row, language) for row in enumerate(concept_rows, 1)]
        return _build_taxonomy(path, rows)
    if header := _find_header(lines):
        table = list(tables.read_rows(path, header))
        header |= _find_code_column([cells for _, cells in table], header)
        rows = [
            _parse_row(path, line_number, _rename_cells(cells, header), language)
            for line_number, cells in table
        ]
        rows = [row for row in rows if not _COMMENT_LINE.match(row.code or row.topic.name)]
        if any(_split_heading(heading)[0] in _COLUMNS["parent"] for heading in header.values()):
            return _build_taxonomy(path, rows)
        if not any(row.path for row in rows):
            paths = _parse_paths([row.code or row.topic.name for row in rows], ">/")
            depths = [row.depth for row in rows]
            # In an outline, each topic follows its parent. Rows sorted by depth are no outline.
            if depths != sorted(depths) and all(len(levels) == 1 for levels in paths):
                rows = [
                    row._replace(path=[""] * (row.depth - 1) + [row.topic.name or row.code])
                    for row in rows
                ]
            else:
                rows = [row._replace(path=p, code="") for row, p in zip(rows, paths, strict=True)]
    else:
        heading_lines = [
            n
            for n, (_, text) in enumerate(lines[:3], 1)
            if _normalise_heading(text) in _COLUMNS["name"]
        ]
        lines = lines[max(heading_lines, default=0) :]
        paths = _parse_paths([text for _, text in lines], ">\t/;, ")
        rows = [
            _Row(line_number, p, "", Topic())
            for (line_number, _), p in zip(lines, paths, strict=True)
            if p
        ]
    return _build_taxonomy(path, _add_parent_rows(path, rows))


def _read_concept_rows(path: Path, texts: list[str]) -> list[dict[str, str]] | None:
    """Return the rows of SKOS or of Annif's `<URI> name notation` lines, or else None."""
    for separator in "\t;,":
        rows = [_split_annif_line(text, separator) for text in texts]
        if 2 * sum(map(bool, rows)) >= len(rows) > 0:
            # A title may precede the first topic.
            start = next(index for index, row in enumerate(rows) if row)
            if [] in rows[start:]:
                text = texts[rows.index([], start)]
                raise TrainingError(f"{path}: expected <URI> and a name, got {text[:80]!r}")
            return _parse_annif_rows(rows[start:])
    try:
        return read_concept_rows("\n".join(texts).lstrip().encode())
    except ValueError as error:
        raise TrainingError(f"{path}: {error}") from None


def _split_annif_line(text: str, separator: str) -> list[str]:
    """Return the URI and then the other cells, or [] unless exactly one cell is a `<URI>`."""
    if len(_ANNIF_URI.findall(text)) != 1:
        return []
    cells = [cell.strip() for cell in _split_levels(text, separator)]
    uris = list(filter(_ANNIF_URI.fullmatch, cells))
    others = [cell for cell in cells if cell not in uris]
    is_annif = uris and any(others) and not _TURTLE_PREDICATE.match(next(filter(None, others)))
    return [uris[0][1:-1], *others] if is_annif else []


def _parse_annif_rows(rows: list[list[str]]) -> list[dict[str, str]]:
    """The columns may be in any order: the names have more letters than the notations."""
    uris, *columns = zip_longest(*rows, fillvalue="")
    columns = [column for column in columns if any(column)][:2]
    columns.sort(key=lambda column: sum(map(str.isalpha, "".join(column))), reverse=True)
    return [
        dict(zip(("uri", "name", "notation"), cells, strict=False))
        for cells in zip(uris, *columns, strict=True)
    ]


def _find_header(lines: Sequence[tuple[int, str]]) -> dict[str, str]:
    """Map each recognized heading to its standard form. Return {} if there is no header.

    The header is the first line with two known headings, or with several cells of which one is a
    parent heading. On the first line, a name heading also qualifies.
    """
    for index, (_, text) in enumerate(lines[:30]):
        cells = [cell.strip() for cell in re.split(r'[,;\t|"]', text.lower()) if cell.strip()]
        header = _standardize_headings(cells)
        names = {_split_heading(cell)[0] for cell in cells}
        roles = {role for role, headings in _COLUMNS.items() if not names.isdisjoint(headings)}
        if len(header) > 1 or (len(cells) > 1 and "parent" in roles):
            return header
        if len(cells) > 1 and index == 0 and "name" in roles:
            return header
    return {}


def _standardize_headings(headings: list[str]) -> dict[str, str]:
    names = {heading: _split_heading(heading)[0] for heading in headings}
    header = {
        heading: heading
        for heading, name in names.items()
        if name in _KNOWN_HEADINGS or _LEVEL_HEADING.fullmatch(name)
    }
    known_names = set(names.values())
    for heading, name in names.items():
        if match := re.fullmatch(r"label[ _]([a-z]{2}(?:-\w+)?)", heading):  # Annif's CSV.
            header[heading] = f"name ({match[1]})" if match[1] != "id" else "code"
            continue
        role = next(
            (role for role, rule in _QUALIFIED_HEADINGS.items() if rule.fullmatch(name)), ""
        )
        if not role or not known_names.isdisjoint(set(_COLUMNS[role]) - {"label"}):
            continue
        # A later column such as `Wikidata id` refers to another scheme. `label` alone is the code.
        qualifier = name.split()[0]
        is_own = qualifier == "unique" or not known_names.isdisjoint(
            f"{qualifier} {word}" for word in _COLUMNS["name"]
        )
        if role == "code" and not (is_own or heading == headings[0]):
            continue
        if name != "label" or {"id", "code"} & {*known_names, *header.values()}:
            header[heading] = f"{role} ({_split_heading(heading)[1]})".removesuffix(" ()")
    return header


def _find_code_column(rows: list[dict[str, str]], header: dict[str, str]) -> dict[str, str]:
    """If no heading names the code, map the unknown column that holds the parents to `code`."""
    if not set(header.values()).isdisjoint(_COLUMNS["code"] + _COLUMNS["uri"]):
        return {}
    parent_headings = [heading for heading in header if header[heading] in _COLUMNS["parent"]]
    parents = {row.get(heading, "") for row in rows for heading in parent_headings} - {""}
    for heading in rows[0] if parents else ():
        if parents <= {row.get(heading) for row in rows} and heading not in parent_headings:
            return {} if heading in header else {heading: "code"}
    return {}


def _rename_cells(cells: dict[str, str], header: dict[str, str]) -> dict[str, str]:
    """Of several columns with the same standard heading, the first counts."""
    renamed: dict[str, str] = {}
    for heading, cell in cells.items():
        renamed.setdefault(header.get(heading, heading), cell)
    return renamed


def _normalise_heading(text: str) -> str:
    return text.strip(' ",;\t').lower()


def _split_heading(heading: str) -> tuple[str, str]:
    """Split a heading such as `name (pt-br)` into its name and language."""
    name, _, language = heading.replace("_", " ").partition("(")
    return " ".join(name.split()), language.strip(") ").replace(" ", "-")


def _parse_row(path: Path, line_number: int, cells: dict[str, str], language: str | None) -> _Row:
    columns = [(*_split_heading(heading), cell) for heading, cell in cells.items()]

    def get_cell(role: str, language: str | None = None) -> str:
        """Return the non-empty cell for `role`, ranked by language, heading and column."""
        requested = (language or "").lower().replace("_", "-")
        base = requested.partition("-")[0]
        preferred = [requested, _IPTC_LANGUAGES.get(base, base), "", "en"]

        def rank_language(tag: str) -> int:
            ranks = (rank for rank, choice in enumerate(preferred) if choice in (tag, tag[:2]))
            return min(ranks, default=len(preferred))

        candidates = [
            (rank_language(tag), heading_rank, index)
            for heading_rank, heading in enumerate(_COLUMNS[role])
            for index, (name, tag, cell) in enumerate(columns)
            if name == heading and cell
        ]
        return columns[min(candidates)[2]][2] if candidates else ""

    topic_path = _trim_cells([cell for name, _, cell in columns if _LEVEL_HEADING.fullmatch(name)])
    topic = Topic(
        get_cell("parent"),
        *(get_cell(role, language) for role in ("name", "definition", "keywords")),
        synonyms=(get_cell("uri"), get_cell("name"), get_cell("notation")),
        retired=get_cell("retired").lower() not in ("", "0", "no", "false"),
    )
    code = get_cell("code") or get_cell("uri")
    if not (code or topic.name or topic_path):
        raise TrainingError(f"{path}:{line_number}: the row has no code or name")
    depth = re.search(r"\b[1-9]\d?$", get_cell("depth"))
    return _Row(line_number, topic_path, code, topic, int(depth[0]) if depth else 1)


def _parse_paths(texts: Sequence[str], separators: Iterable[str]) -> list[list[str]]:
    """Split each line into levels by the first of `separators` that fits, else by indentation."""
    for separator in separators:
        paths = [_trim_cells(_split_levels(text, separator)) for text in texts]
        if _is_separator(separator, [path for path in paths if path], texts):
            return paths
    indents = [(len(text) - len(text.lstrip())) // 2 for text in texts]
    depths = {indent: depth for depth, indent in enumerate(sorted(set(indents)))}
    return [
        _trim_cells([""] * depths[indent] + [text.rstrip(",; ")])
        for indent, text in zip(indents, texts, strict=True)
    ]


def _split_levels(text: str, separator: str) -> list[str]:
    if separator == "/":
        return split_levels(text)
    if separator == " ":
        return text.split()
    return next(csv.reader(text.splitlines()[:1], delimiter=separator, skipinitialspace=True), [])


def _is_separator(separator: str, paths: list[list[str]], texts: Sequence[str]) -> bool:
    """Return whether `separator` delimits levels. It may be part of a name, as in `Sci/Tech`."""
    nested_paths = [path for path in paths if len(path) > 1]
    if separator == " ":
        return bool(nested_paths) and all(re.search(r"\d", word) for path in paths for word in path)
    top_level_counts = Counter(normalize_label(path[0]) for path in paths)
    has_branches = any(
        not path[0] or top_level_counts[normalize_label(path[0])] > 1 for path in nested_paths
    )
    is_prose = separator == "," and all(", " in text for text in texts if "," in text)
    is_mostly_nested = 2 * len(nested_paths) > len(paths) and not is_prose
    return bool(nested_paths) and (separator in ">\t" or has_branches or is_mostly_nested)


def _trim_cells(cells: Iterable[str]) -> list[str]:
    path = [cell.strip().strip('"').strip() for cell in cells]
    while path and not path[-1]:
        path.pop()
    return path


def _add_parent_rows(file: Path, rows: list[_Row]) -> Iterator[_Row]:
    """Yield a row for each level of each path.

    A topic without a code uses its last level as the code, or its full path if any name occurs
    under two parents.
    """
    rows_by_key: dict[tuple[str, ...], _Row] = {}
    current_path: list[str] = []
    for row in rows:
        first_depth = next(
            (depth for depth, level in enumerate(row.path) if level), len(current_path) + 1
        )
        if first_depth > len(current_path):
            raise TrainingError(
                f"{file}:{row.line_number}: the first level is empty, with no row above"
            )
        current_path = current_path[:first_depth] + [level for level in row.path if level]
        if len(current_path) > MAX_LEVELS:
            raise TrainingError(f"{file}:{row.line_number}: the path has over {MAX_LEVELS} levels")
        key = tuple(map(normalize_label, current_path))
        for depth in range(1, len(current_path)):
            rows_by_key.setdefault(
                key[:depth], _Row(row.line_number, current_path[:depth], "", Topic())
            )
        rows_by_key[key] = row._replace(
            path=rows_by_key.get(key, row._replace(path=current_path)).path
        )
    has_duplicate_names = len({key[-1] for key in rows_by_key}) < len(rows_by_key)
    codes: dict[tuple[str, ...], str] = {(): ""}
    # A parent comes before its children.
    for key, (line_number, path, code, topic, _) in rows_by_key.items():
        parent, level = codes[key[:-1]], path[-1]
        codes[key] = code or (f"{parent}/{level}" if has_duplicate_names and parent else level)
        name = topic.name or (level if code and level != code else "")
        if normalize_label(name) == normalize_label("/".join(path)) and not code:
            name = ""  # The name would only repeat the label.
        topic = replace(topic, parent=parent, name=name, synonyms=(*topic.synonyms, level))
        yield _Row(line_number, path, codes[key], topic)


def _build_taxonomy(path: Path, rows: Iterable[_Row]) -> Taxonomy:
    topics: dict[str, Topic] = {}
    spellings: dict[str, str] = {}
    rows = list(rows)
    # A parent may be given by its name or URI, rather than its code.
    codes = {row.code for row in rows}
    codes_by_alias = {
        alias: row.code
        for row in reversed(rows)
        for alias in row.topic.synonyms
        if alias and row.code and alias not in codes
    }
    for line_number, _, code, topic, _ in rows:
        topic = replace(topic, parent=codes_by_alias.get(topic.parent, topic.parent))
        code, parent = (
            spellings.setdefault(normalize_label(label), label)
            for label in (code or topic.name, topic.parent)
        )
        if (
            first_parent := topics.setdefault(code, replace(topic, parent=parent)).parent
        ) != parent:
            parents = " and ".join(repr(p) if p else "the top" for p in (first_parent, parent))
            raise TrainingError(f"{path}:{line_number}: {code!r} has two parents: {parents}")
    if not topics:
        raise TrainingError(f"{path}: the taxonomy is empty")
    implied = {topic.parent: Topic() for topic in topics.values() if topic.parent}
    return Taxonomy(path, implied | topics)
