"""Read all sources of a labelled archive as one sequence of articles."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from .. import files
from ..errors import ArticleError
from ..file_formats import FileReader
from ..formats.tabular.rows import RELABELLING
from ..messages import to_article
from ..records import Article
from ..settings import ParserSettings
from .identity import IdResolver
from .labels import resolve_labels

Source = str | os.PathLike[str] | Article | Mapping[str, Any]

_SHEET_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".parquet", ".jsonl")
_MAX_COLUMN_NOTES = 10


def read_archive(
    sources: Iterable[Source],
    parser_settings: ParserSettings,
    on_error: files.ErrorHandler | None,
    notes: list[str],
    multi_label: bool | None = None,
    is_class: Callable[[str], bool] = lambda _: False,
) -> Iterator[Article]:
    """Yield the articles of `sources`. Of several with one id, the last supersedes the others.

    A file of ids and labels relabels the articles before it, and labels the unlabelled ones after
    it. Once the iterator is exhausted, `notes` describes each decision that was made. A label for
    which `is_class` is true is neither a placeholder nor split.
    """
    # A caller's `Article` is already parsed, so its labels are exact.
    sources = list(sources)
    exact = {label for source in sources if isinstance(source, Article) for label in source.labels}
    reader = _ArchiveReader(parser_settings, on_error, multi_label)
    label_notes: list[str] = []
    should_split = not parser_settings.label_separator
    yield from resolve_labels(
        reader.read(sources), label_notes, should_split, lambda x: x in exact or is_class(x)
    )
    notes += reader.build_notes() + label_notes


@dataclass
class _Relabelling:
    name: str
    is_explicit: bool
    source_index: int
    labels_by_id: dict[str, tuple[str, ...]]
    unmatched_ids: dict[str, None]
    changed_count: int = 0


class _ArchiveReader:
    def __init__(
        self,
        parser_settings: ParserSettings,
        on_error: files.ErrorHandler | None,
        multi_label: bool | None,
    ) -> None:
        self._settings, self._on_error = parser_settings, on_error
        self._id_resolver = IdResolver(multi_label)
        self._relabellings: dict[int, _Relabelling] = {}
        self._names_by_columns: dict[str, list[str]] = defaultdict(list)
        self._has_named_labels = False

    def read(self, sources: Iterable[Source]) -> Iterator[Article]:
        inputs = [
            item
            for source in sources
            for item in (
                files.list_files(Path(source))
                if isinstance(source, str | os.PathLike)
                else [source]
            )
        ]
        # Relabellings are read first, so that the archive is streamed in one pass.
        for index, file in enumerate(inputs):
            if index and isinstance(file, files.InputFile) and self._is_relabelling(file):
                self._load_relabelling(index, file, self._read_file(index, file))
        for index, item in enumerate(inputs):
            if index in self._relabellings:
                continue
            if not isinstance(item, files.InputFile):
                yield self._relabel(index, to_article(item, self._settings))
                continue
            articles = self._read_file(index, item)
            for article in articles:
                if article.no_text == RELABELLING:
                    self._load_relabelling(index, item, [article, *articles])
                else:
                    yield self._relabel(index, article)
        self._report_unmatched_ids()

    def build_notes(self) -> list[str]:
        notes = [
            f"Columns of {names[0]}{f' and {len(names) - 1:,} more' * (len(names) > 1)}: {columns}."
            for columns, names in list(self._names_by_columns.items())[:_MAX_COLUMN_NOTES]
        ]
        notes += [
            f"{sheet.name} changed the labels of {sheet.changed_count:,} records."
            for sheet in self._relabellings.values()
        ]
        if count := self._id_resolver.renamed_count:
            notes.append(
                f"Kept {count:,} records that have the id of an unrelated story, with new ids such "
                f"as {self._id_resolver.first_renamed_id[:80]!r}."
            )
        if count := self._id_resolver.merged_count:
            notes.append(
                f"Added the labels of {count:,} rows that repeat a story. "
                "With --no-multi-label, the last row would win."
            )
        return notes

    def _read_file(self, index: int, file: files.InputFile) -> Iterator[Article]:
        # A column of another name is no label where other files or the directories have labels.
        should_infer_label = not (file.label or self._has_named_labels)
        reader = FileReader(
            self._settings, file.path, is_archive=True, should_infer_label=should_infer_label
        )
        columns = None
        for entry in files.read_file(file, reader, self._on_error):
            if entry.article.no_text == RELABELLING:
                yield entry.article
                continue
            if reader.rows.columns is not columns and (columns := reader.rows.columns):
                self._names_by_columns[columns.describe(file.label)].append(file.name)
            if entry.article.labels and not (columns and "label" in columns.inferred):
                self._has_named_labels = True
            yield self._id_resolver.resolve(entry.article, index, entry.header is not None)

    def _is_relabelling(self, file: files.InputFile) -> bool:
        is_candidate = file.is_explicit or str(file.path).lower().endswith(_SHEET_SUFFIXES)
        if not (is_candidate and Path(file.path).is_file()):  # A pipe can only be read once.
            return False
        reader = FileReader(self._settings, file.path, is_archive=True)
        first_entry = next(files.read_file(file, reader, lambda _: None), None)
        return first_entry is not None and first_entry.article.no_text == RELABELLING

    def _load_relabelling(self, index: int, file: files.InputFile, rows: Iterable[Article]) -> None:
        labels_by_id: dict[str, tuple[str, ...]] = {}
        for row in rows:
            if labels := tuple(map(_unescape_formula, row.labels)):
                story_id = _unescape_formula(row.id)
                labels_by_id[story_id] = tuple(
                    dict.fromkeys(labels_by_id.get(story_id, ()) + labels)
                )
        relabelling = _Relabelling(
            file.name, file.is_explicit, index, labels_by_id, dict.fromkeys(labels_by_id)
        )
        self._relabellings = dict(sorted((self._relabellings | {index: relabelling}).items()))

    def _relabel(self, index: int, article: Article) -> Article:
        for sheet in self._relabellings.values():
            labels = sheet.labels_by_id.get(article.id)
            # A directory may hold an unrelated sheet, such as Kaggle's sample submission.
            if labels and (
                sheet.source_index > index or (sheet.is_explicit and not article.labels)
            ):
                sheet.unmatched_ids.pop(article.id, None)
                sheet.changed_count += set(labels) != set(article.labels)
                article = msgspec.structs.replace(article, labels=labels)
        return article

    def _report_unmatched_ids(self) -> None:
        for sheet in self._relabellings.values():
            if ids := list(sheet.unmatched_ids):
                error = ArticleError(
                    f"{sheet.name}: it has no title or body, so it relabels earlier articles, "
                    f"but they lack {len(ids):,} of its ids, such as {ids[0][:80]!r}"
                )
                if self._on_error is None:
                    raise error
                self._on_error(error)


def _unescape_formula(cell: str) -> str:
    """Remove the apostrophe that our CSV files put before a cell that looks like a formula."""
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell
