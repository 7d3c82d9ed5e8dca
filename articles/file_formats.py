"""Detect a file's format, primarily from its content, and read it record by record."""

import functools
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec
import orjson

from .errors import ArticleError, IncompleteFileError, MalformedInputError
from .formats import labelled_lines, sheets
from .formats.feeds import FeedItem, IdDeduplicator
from .formats.json import exports
from .formats.json.envelopes import load_json
from .formats.json.listings import Listing
from .formats.json.streams import split_json_records
from .formats.signatures import (
    BOM,
    PARQUET_SIGNATURE,
    WARC_SIGNATURE,
    detect_syntax,
    get_root_name,
    reject_binary,
    strip_bom_and_whitespace,
)
from .formats.streams import decode_utf8, split_lines, transcode_message, transcode_stream
from .formats.tables import (
    Header,
)
from .formats.tabular.rows import RowReader, Rows
from .formats.web import markdown, warc
from .limits import MAX_RECORD_BYTES, make_size_error
from .messages import MultipleArticlesError, Parser, encode_article
from .raw_articles import RawArticle, build_article
from .records import Article, Deletion
from .settings import DEFAULT_PARSER_SETTINGS, ParserSettings

_HEAD_BYTES = 2**16
_MAX_GHOST_EXPORT_BYTES = 2**30
_JSON_LINES = re.compile(rb"\{[^\r\n]*(?:\}[ \t]*[\r\n]|[\r\n]+\{)")
_LATER_JSON_LINE = re.compile(rb'(?:[^\r\n]*+[\r\n]++){1,3}?\{ ?"[^\r\n]*\}(?:[\r\n]|\Z)')
_SUFFIXES = re.compile(r"\.(jsonl|ndjson|json|csv|tsv|xml|rss|atom)(?:\.(?:gz|zst|bz2|xz))?\Z")


class Entry(msgspec.Struct, gc=False):
    """An article with its source record."""

    article: Article
    json: bytes | None = None
    """The source record, if it is JSON."""
    verbatim: bool = False
    """Whether `json` parses to `article` with default settings and no directory label."""
    header: Header | None = None
    cells: list[str] | None = None

    @property
    def message(self) -> bytes:
        """The message value that a worker with default settings parses to `article`."""
        return self.json.strip() if self.json and self.verbatim else encode_article(self.article)


RecordResults = Iterator[tuple[int | str | None, Entry | ArticleError]]
"""For each record, its location in the file and its entry or error."""
JsonLinesHandler = Callable[[Iterator[bytes]], None]


class FileReader:
    def __init__(
        self,
        parser_settings: ParserSettings,
        path: str | Path,
        json_lines_handler: JsonLinesHandler | None = None,
        keep_feed_ids: bool = False,
        is_archive: bool = False,
        should_infer_label: bool = False,
    ) -> None:
        """If `json_lines_handler` is set, it receives the unparsed chunks of a JSON Lines file.

        If `keep_feed_ids` is true, duplicate ids of feed items are not replaced. `RowReader`
        describes the other parameters.
        """
        self.rows = RowReader(parser_settings.paths, is_archive, should_infer_label)
        self._path, self._json_lines_handler = path, json_lines_handler
        self._encoding, self._is_archive = parser_settings.encoding, is_archive
        self._head = b""
        self._has_nested_paths = bool(parser_settings.records) or any(
            "." in field_path for field_path in parser_settings.paths.values()
        )
        # The parser receives UTF-8 without Schema Registry framing.
        parser_settings = ParserSettings(
            parser_settings.field,
            parser_settings.subject_scheme,
            parser_settings.label_separator,
            records=parser_settings.records,
        )
        self._parser = Parser(parser_settings)
        self._is_verbatim = parser_settings == DEFAULT_PARSER_SETTINGS
        self._id_deduplicator = None if keep_feed_ids else IdDeduplicator()
        self._key = None if path == "-" else os.fsencode(path)
        self._suffix = match[1] if (match := _SUFFIXES.search(str(path).lower())) else ""

    def read(self, chunks: Iterable[bytes], charset: str | None = None) -> RecordResults:
        remaining_chunks, head, reader = (
            transcode_stream(chunks, self._encoding, charset),
            b"",
            None,
        )
        try:
            for chunk in remaining_chunks:
                head = (head + chunk).removeprefix(BOM)
                reader = self._detect_reader(head)
                # Stop once the format is certain, since reading more from a pipe may block.
                is_format_certain = (
                    reader not in (self._read_text, self._read_json) and b"\n" in head.lstrip()
                )
                if is_format_certain or len(head) >= _HEAD_BYTES:
                    break
            if reader:
                self._head = head
                yield from reader(itertools.chain([head], remaining_chunks))
        except ArticleError as error:
            single_record_readers = (None, self._read_text, self._read_markdown)
            is_multi_record = self._suffix or reader not in single_record_readers
            yield None, IncompleteFileError(str(error)) if is_multi_record else error

    def read_json_lines(self, lines: Iterable[bytes], first_line: int = 1) -> RecordResults:
        return self._parse_json_records(enumerate(lines, first_line), are_lines=True)

    def _detect_reader(self, head: bytes) -> Callable[[Iterator[bytes]], RecordResults]:
        if head.startswith(sheets.SIGNATURES):
            return self._read_parquet if head.startswith(PARQUET_SIGNATURE) else self._read_workbook
        if head.startswith(WARC_SIGNATURE):
            return self._read_warc
        reject_binary(head)
        head, suffix = head.lstrip(), self._suffix
        syntax = detect_syntax(head)
        if markdown.has_markdown_suffix(self._path) or markdown.has_front_matter(head):
            return self._read_markdown
        if exports.is_ghost_export(head) and (self._is_archive or self._path != "-"):
            return self._read_ghost_export
        if _JSON_LINES.match(head) or (suffix in ("jsonl", "ndjson") and head[:1] != b"["):
            return self._read_json_lines
        if labelled_lines.is_fasttext(head):
            return self._read_fasttext
        if suffix in ("csv", "tsv") and head:
            return self._read_table
        if syntax == "json":
            return self._read_json
        if syntax == "xml" or (suffix in ("xml", "rss", "atom") and get_root_name(head) != b"html"):
            return self._read_xml
        if labelled_lines.is_libsvm(head):
            return self._read_libsvm
        if suffix == "json" or (head[:1] != b"<" and _LATER_JSON_LINE.match(head)):
            return self._read_json_lines
        return self._read_table if self.rows.is_table(head) else self._read_text

    def _read_json_lines(self, chunks: Iterator[bytes]) -> RecordResults:
        are_rows = self._sample_json(enumerate(self._head.splitlines()))
        if self._json_lines_handler and not are_rows:
            self._json_lines_handler(chunks)
        else:
            yield from self._parse_json_records(enumerate(split_lines(chunks), 1), True, are_rows)

    def _read_json(self, chunks: Iterator[bytes]) -> RecordResults:
        are_rows = self._sample_json(split_json_records([self._head], lambda _: None))
        records = split_json_records(chunks, self._find_list_depth)
        return self._parse_json_records(records, False, are_rows)

    def _sample_json(self, records: Iterable[tuple[int, bytes]]) -> bool:
        """Return whether the JSON `records` must be parsed as table rows."""
        return not self._has_nested_paths and self.rows.sample_json(records)

    def _parse_json_records(
        self, records: Iterable[tuple[int, bytes]], are_lines: bool, are_rows: bool = False
    ) -> RecordResults:
        parse = self._parse_json_row if are_rows else self._parser.parse_json
        verbatim = self._is_verbatim and not are_rows
        listing_line, item_numbers = 0, itertools.count(1)
        for line, record in records:
            try:
                if (article := parse(record)).id or not isinstance(article, Deletion):
                    yield line, Entry(article, record, verbatim)
            except MultipleArticlesError as multiple:
                if line != listing_line:  # Item numbers continue across the pages of a list.
                    listing_line, item_numbers = line, itertools.count(1)
                for entry in self._parse_listing(multiple.listing, self._parser):
                    yield f"{line}, item {next(item_numbers)}", entry
            except ArticleError as error:
                is_last = are_lines and not record.endswith((b"\n", b"\r"))
                if is_last and isinstance(error, MalformedInputError) and record.startswith(b"{"):
                    error = IncompleteFileError(f"the file ends inside this line: {error}")
                if record.strip():
                    yield line, error

    def _parse_json_row(self, record: bytes) -> Article:
        row = load_json(strip_bom_and_whitespace(record))
        return self._parser.parse_object(self.rows.convert(row) if isinstance(row, dict) else row)

    def _parse_listing(self, listing: Listing, parser: Parser) -> Iterator[Entry | ArticleError]:
        parser = parser.create_item_parser(listing)
        for item in listing.items:
            try:
                article = parser.parse_object(item)
                if isinstance(item, FeedItem):
                    yield self._make_feed_entry(article)
                elif article.id or not isinstance(article, Deletion):
                    yield Entry(article, orjson.dumps(item), self._is_verbatim)
            except MultipleArticlesError as multiple:
                yield from self._parse_listing(multiple.listing, parser)
            except orjson.JSONEncodeError as error:
                yield ArticleError(str(error))
            except ArticleError as error:
                yield error

    def _read_ghost_export(self, chunks: Iterator[bytes]) -> RecordResults:
        """Load the whole file, since the tags follow the posts."""
        content, number = _join_chunks(chunks, _MAX_GHOST_EXPORT_BYTES), 0
        posts = () if self._has_nested_paths else exports.split_ghost_export(content)
        for number, (record, tags_by_post_id) in enumerate(posts, 1):
            try:
                post = load_json(record)
                if isinstance(post, dict) and (tags := tags_by_post_id.get(str(post.get("id")))):
                    post |= {"labels": tags, "primary_tag": tags[0]}
                yield f"post {number}", Entry(self._parser.parse_object(post), record)
            except ArticleError as error:
                yield f"post {number}", error
        if not number:
            yield from self._read_json(
                content[start : start + _HEAD_BYTES]
                for start in range(0, len(content), _HEAD_BYTES)
            )

    def _find_list_depth(self, document: bytes) -> int | None:
        """Implement `ListDepthFinder`. The article list may be nested in a list's last item."""
        parser, depth, list_depth = self._parser, 0, None
        try:
            value = load_json(document)
            while (
                isinstance(value, dict) and (listing := parser.find_listing(value)) and listing.path
            ):
                for key in listing.path:
                    if key != next(reversed(value), None):
                        return list_depth
                    value = value[key]
                list_depth = (
                    (depth := depth + len(listing.path)) if isinstance(value, list) else list_depth
                )
                parser, depth = parser.create_item_parser(listing), depth + 1
                value = value[-1] if isinstance(value, list) and value else None
        except ArticleError, RecursionError:
            return None
        return list_depth

    def _read_xml(self, chunks: Iterator[bytes]) -> RecordResults:
        from .formats.xml.items import is_feed_item
        from .formats.xml.streams import parse_stream_items

        for line, item in parse_stream_items(chunks):
            if isinstance(item, ArticleError):
                yield line, item
                continue
            try:
                article = self._parser.parse_element(item)
                yield line, self._make_feed_entry(article) if is_feed_item(item) else Entry(article)
            except MultipleArticlesError as multiple:
                for number, entry in enumerate(
                    self._parse_listing(multiple.listing, self._parser), 1
                ):
                    yield f"{line}, item {number}", entry
            except ArticleError as error:
                yield line, error

    def _make_feed_entry(self, article: Article) -> Entry:
        return Entry(self._id_deduplicator.assign(article) if self._id_deduplicator else article)

    def _read_libsvm(self, chunks: Iterator[bytes]) -> RecordResults:
        return _parse_labelled_lines(chunks, labelled_lines.parse_libsvm_line)

    def _read_fasttext(self, chunks: Iterator[bytes]) -> RecordResults:
        are_labels_glued = labelled_lines.has_glued_labels(self._head)
        return _parse_labelled_lines(
            chunks,
            functools.partial(
                labelled_lines.parse_fasttext_line, are_labels_glued=are_labels_glued
            ),
        )

    def _read_table(self, chunks: Iterator[bytes]) -> RecordResults:
        # Sample only the head, since reading more from a pipe may block.
        first_lines = self._head.splitlines(True)
        return self._parse_rows(self.rows.read_table(split_lines(chunks), first_lines))

    def _read_workbook(self, chunks: Iterator[bytes]) -> RecordResults:
        return self._parse_rows(self.rows.read_workbook(self._path, chunks))

    def _read_parquet(self, chunks: Iterator[bytes]) -> RecordResults:
        return self._parse_rows(self.rows.read_parquet(self._path, chunks))

    def _parse_rows(self, rows: Rows) -> RecordResults:
        for location, header, values in rows:
            if isinstance(values, ArticleError):
                yield location, values
                continue
            try:
                record = self.rows.convert(self.rows.build_row(header, values))
                cells = list(map(sheets.format_cell, values))
                yield location, Entry(self._parser.parse_object(record), header=header, cells=cells)
            except MultipleArticlesError as error:
                yield location, ArticleError(str(error))
            except ArticleError as error:
                yield location, error

    def _read_text(self, chunks: Iterator[bytes]) -> RecordResults:
        if text := strip_bom_and_whitespace(_join_chunks(chunks)):
            yield None, Entry(self._parser.parse_text(transcode_message(text), self._key))

    def _read_markdown(self, chunks: Iterator[bytes]) -> RecordResults:
        if text := strip_bom_and_whitespace(_join_chunks(chunks)):
            post = markdown.parse_post(decode_utf8(text), self._path)
            yield None, Entry(self._parser.parse_object(post, self._key))

    def _read_warc(self, chunks: Iterator[bytes]) -> RecordResults:
        for url, content, charset in warc.read_pages(chunks):
            try:
                if len(content) > MAX_RECORD_BYTES:
                    raise make_size_error()
                if content.strip():
                    page = transcode_message(content, self._encoding, charset)
                    article = self._parser.parse_text(page, url.encode(errors="replace"))
                    article.url = url if url.startswith(("http://", "https://")) else article.url
                    yield url, Entry(article)
            except ArticleError as error:
                yield url[:200], error


def _parse_labelled_lines(
    chunks: Iterator[bytes], parse_line: Callable[[bytes], RawArticle | None]
) -> RecordResults:
    for line_number, line in enumerate(split_lines(chunks), 1):
        try:
            if len(line) > MAX_RECORD_BYTES:
                raise make_size_error()
            if raw_article := parse_line(line):
                yield line_number, Entry(build_article(raw_article, None, None))
        except ArticleError as error:
            yield line_number, error


def _join_chunks(chunks: Iterable[bytes], max_bytes: int = MAX_RECORD_BYTES) -> bytes:
    content = bytearray()
    for chunk in chunks:
        content += chunk
        if len(content) > max_bytes:
            raise make_size_error(max_bytes)
    return bytes(content)
