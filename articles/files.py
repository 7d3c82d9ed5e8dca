"""Stream articles from files, directories and stdin. Report each bad record with its location."""

import functools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from .errors import ArticleError, IncompleteFileError, ShapeError
from .fields import get_field_for_name
from .file_formats import Entry, FileReader, RecordResults
from .formats.signatures import is_json_feed, is_xml_feed, strip_bom_and_whitespace
from .formats.streams import read_chunks, transcode_stream
from .formats.web.markdown import has_markdown_suffix
from .raw_articles import clean_labels
from .records import Article
from .settings import DEFAULT_PARSER_SETTINGS, ParserSettings

ErrorHandler = Callable[[ArticleError], None]

_MAX_SHAPE_ERRORS = 100
_IGNORED_PREFIXES = (".", "__MACOSX", "Thumbs.db", "desktop.ini", "~$")
# Spark's marker and metadata files.
_IGNORED_PREFIXES += (
    "_SUCCESS",
    "_metadata",
    "_common_metadata",
    "_committed_",
    "_started_",
)
_SPLIT_NAME = re.compile(r"(?i)(?<![a-z])(?:(?:train|test)(?:ing)?|dev|val(?:id(?:ation)?)?|eval)$")
_SITE_DIRECTORIES = ("_posts", "_drafts", "content", "post", "posts")


class InputFile(NamedTuple):
    path: str | Path
    name: str
    """For messages."""
    label: str
    """From its directories, for the articles that have none."""
    is_explicit: bool
    """Whether the user named it, rather than a directory above it."""


def read(
    paths: Iterable[str | Path],
    parser_settings: ParserSettings = DEFAULT_PARSER_SETTINGS,
    on_error: ErrorHandler | None = None,
) -> Iterator[Article]:
    """Yield the articles in `paths`, where "-" is stdin.

    The error of a bad record is passed to `on_error`, or raised if `on_error` is None.
    """
    return (entry.article for entry in read_entries(paths, parser_settings, on_error))


def read_entries(
    paths: Iterable[str | Path],
    parser_settings: ParserSettings = DEFAULT_PARSER_SETTINGS,
    on_error: ErrorHandler | None = None,
    before_wait: Callable[[], None] | None = None,
    json_lines_handler: Callable[[str, Iterator[bytes]], None] | None = None,
) -> Iterator[Entry]:
    """Like `read`, but yield each article with its source record.

    `before_wait` is called before each read that may block. If `json_lines_handler` is set, it
    receives the name and the unparsed chunks of each JSON Lines file, which then yields no entries.
    """
    for root_path in paths:
        for file in list_files(root_path):
            file_handler = (
                functools.partial(json_lines_handler, file.name) if json_lines_handler else None
            )
            reader = FileReader(parser_settings, file.path, file_handler)
            yield from read_file(file, reader, on_error, before_wait)


def list_files(root_path: str | Path) -> Iterator[InputFile]:
    """Yield `root_path`, or each file under it, sorted by name."""
    for path, levels in _walk_files(root_path):
        name = "stdin" if path == "-" else _format_path(path)
        if has_markdown_suffix(path):
            # A site generator's own directories are no sections, nor is that of a page bundle.
            levels = levels[:-1] if Path(path).stem == "index" else levels
            levels = tuple(level for level in levels if level not in _SITE_DIRECTORIES)
        label = _format_path("/".join(filter(None, levels)))
        yield InputFile(path, name, label, is_explicit=path == root_path)


def read_file(
    file: InputFile,
    reader: FileReader,
    on_error: ErrorHandler | None,
    before_wait: Callable[[], None] | None = None,
) -> Iterator[Entry]:
    results = reader.read(read_chunks(file.path, before_wait))
    for entry in _report_errors(file.name, results, on_error, file.is_explicit):
        if file.label and not entry.article.labels:
            entry.article.labels, entry.verbatim = clean_labels((file.label,), None), False
        yield entry


def read_feed(
    content: bytes,
    name: str,
    parser_settings: ParserSettings = DEFAULT_PARSER_SETTINGS,
    on_error: ErrorHandler | None = None,
    charset: str | None = None,
) -> Iterator[Article]:
    """Return the articles of a fetched feed, keeping duplicate ids.

    `charset` comes from the response's Content-Type. Raise ArticleError if `content` is not a
    feed, such as an error page.
    """
    head = strip_bom_and_whitespace(
        b"".join(transcode_stream([content], parser_settings.encoding, charset))
    )
    if not (is_xml_feed(head) or is_json_feed(head)):
        raise ArticleError(f"{name}: not an RSS, Atom or JSON Feed")
    results = FileReader(parser_settings, "-", keep_feed_ids=True).read([content], charset)
    return (entry.article for entry in _report_errors(name, results, on_error))


def _walk_files(
    path: str | Path, ancestors: tuple[Path, ...] = (), levels: tuple[str, ...] = ()
) -> Iterator[tuple[str | Path, tuple[str, ...]]]:
    """Yield each file under `path` with the label levels that its directories contribute."""
    if str(path) == "-":
        yield "-", ()
    elif not (Path(path).is_dir() and os.access(path, os.R_OK)):  # Opening it reports any error.
        yield path, levels
    elif not any(directory.samefile(path) for directory in ancestors):  # Skip symlink cycles.
        children = sorted(
            child for child in Path(path).iterdir() if not child.name.startswith(_IGNORED_PREFIXES)
        )
        directories = set(filter(Path.is_dir, children))
        splits = {child for child in directories if _SPLIT_NAME.search(child.name)}
        # One such name among others is a class, as in cricket/test or travel/train.
        if len(splits) == 1 and len(directories) > 1:
            splits = set()
        for child in children:
            is_level = child in directories and child not in splits
            level = (_get_label_level(child.name),) if is_level else ()
            yield from _walk_files(child, (*ancestors, Path(path)), levels + level)


def _format_path(path: str | Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def _get_label_level(directory: str) -> str:
    """Return the label level that the name `directory` contributes.

    A partition directory counts only if its column is a label: `section=sport`, not `year=2024`.
    """
    column, is_partition, value = directory.partition("=")
    return (
        directory
        if not is_partition
        else unquote(value)
        if get_field_for_name(column) == "label"
        else ""
    )


class ErrorReporter:
    """Adds the file name and location to errors, and reports each distinct ShapeError only once."""

    def __init__(self, name: str, on_error: ErrorHandler | None) -> None:
        self._name, self._on_error = name, on_error
        self._shape_error_counts: Counter[str] = Counter()

    def report(self, location: int | str | None, error: ArticleError) -> None:
        if isinstance(error, ShapeError) and len(self._shape_error_counts) < _MAX_SHAPE_ERRORS:
            self._shape_error_counts[str(error)] += 1
            if self._shape_error_counts[str(error)] > 1:
                return
        suffix = "" if location is None else f":{location}"
        error = type(error)(f"{self._name}{suffix}: {error}")
        if self._on_error is None:
            raise error
        self._on_error(error)

    def finish(self) -> None:
        if skipped_count := self._shape_error_counts.total() - len(self._shape_error_counts):
            message = f"{skipped_count:,} more records were skipped for the same reason"
            self.report(None, ArticleError(message))


def _report_errors(
    name: str, results: RecordResults, on_error: ErrorHandler | None, is_explicit_path: bool = False
) -> Iterator[Entry]:
    """Yield the entries in `results` and report the errors.

    If `is_explicit_path`, a file-level error becomes IncompleteFileError. In a directory, an
    unreadable file may be a single article, so its error is unchanged.
    """
    reporter = ErrorReporter(name, on_error)
    for location, entry in results:
        if isinstance(entry, Entry):
            yield entry
        else:
            reporter.report(
                location,
                IncompleteFileError(entry) if is_explicit_path and location is None else entry,
            )
    reporter.finish()
