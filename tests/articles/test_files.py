import gzip
import json
import tracemalloc
from compression import zstd

import pytest
from hypothesis import given
from hypothesis import strategies as st

from newsdesk.articles import files
from newsdesk.articles.errors import ArticleError, IncompleteFileError
from newsdesk.articles.file_formats import FileReader
from newsdesk.articles.limits import MAX_RECORD_BYTES
from newsdesk.articles.messages import Parser
from newsdesk.articles.records import Article
from newsdesk.articles.settings import ParserSettings

RECORDS = [
    {"id": "1", "title": 'A "café" {opens}', "body": "Line one,\nline [two]\\", "label": "food"},
    {"id": "2", "title": "Goal", "body": "Vasco won; again", "label": "sport/football"},
]
ARTICLES = [Article(r["id"], r["title"], r["body"], labels=(r["label"],)) for r in RECORDS]
LINES = [json.dumps(record, ensure_ascii=False) for record in RECORDS]
LAYOUTS = {
    "lines": "\n".join(LINES),
    "windows": "\ufeff\r\n" + "\r\n\r\n".join(LINES) + "\r\n",
    "old mac": "\r".join(LINES),
    "array": json.dumps(RECORDS),
    "indented array": json.dumps(RECORDS, indent=2),
    "indented objects": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "api": json.dumps({"status": "ok", "articles": RECORDS}, indent=2),
    "csv": 'id,title,body,label\r\n1,"A ""café"" {opens}","Line one,\nline [two]\\",food\r\n'
    "2,Goal,Vasco won; again,sport/football\r\n",
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("compress", [bytes, gzip.compress, zstd.compress])
def test_layout_and_compression_are_detected_from_content(layout, compress, read):
    assert read(compress(LAYOUTS[layout].encode())) == (ARTICLES, [])


@given(st.sampled_from(list(LAYOUTS.values())), st.integers(1, 50))
def test_result_is_independent_of_chunk_boundaries(text, size):
    data = text.encode()
    chunks = [data[start : start + size] for start in range(0, len(data), size)]
    results = FileReader(ParserSettings(), "-").read(chunks)
    assert [entry.article for _, entry in results] == ARTICLES


@pytest.mark.parametrize(
    "invalid_line", [b'{"body": "cut', b"no json", b'{"body": "\xe9"}', b"{}", b"7"]
)
@pytest.mark.parametrize("line_number", [1, 2, 3])
def test_invalid_line_is_reported_and_skipped(invalid_line, line_number, read):
    lines = [text.encode() for text in LINES]
    lines.insert(line_number - 1, invalid_line)
    articles, [error] = read(b"\n".join(lines))
    assert articles == ARTICLES
    assert error.startswith(f":{line_number}: ")


def test_invalid_array_items_are_reported_with_line_numbers(read):
    articles, errors = read(f'[\n{LINES[0]},\n{{"body" 1}},\n null,\n{LINES[1]}\n]')
    assert articles == ARTICLES
    assert [error[:16] for error in errors] == [":3: invalid JSON", ":4: expected a J"]


@pytest.mark.parametrize("end", ["", ', {"body": "cut'])
def test_truncated_array_is_reported(end, read):
    articles, [error] = read(json.dumps(RECORDS)[:-1] + end)
    assert articles == ARTICLES
    assert "invalid JSON" in error


@pytest.mark.parametrize("compress", [gzip.compress, zstd.compress])
def test_truncated_compressed_file_is_reported(compress, read):
    assert "cannot be read to its end" in read(compress(LAYOUTS["lines"].encode())[:-9])[1][-1]


@pytest.mark.parametrize("layout", ["lines", "array", "api", "csv"])
def test_truncated_file_is_reported_as_incomplete(layout, tmp_path):
    text, path = LAYOUTS[layout], tmp_path / "file"
    path.write_text(text[: text.index("line [two]" if layout == "csv" else "again")])
    errors = []
    list(files.read([path], on_error=errors.append))
    assert [type(error) for error in errors] == [IncompleteFileError]


def test_image_in_a_directory_is_not_reported_as_incomplete(tmp_path):
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0")
    errors = []
    list(files.read([tmp_path], on_error=errors.append))
    assert [isinstance(error, IncompleteFileError) for error in errors] == [False]


def test_unknown_schema_is_reported_once_with_its_keys(read):
    _, [first, rest] = read('{"kop": "a", "tekst": "b"}\n' * 400)
    assert "(kop, tekst): name them with --field title=PATH" in first
    assert rest.startswith(": 399 more records")


def test_fasttext_lines_parse_to_labelled_articles(read):
    articles, _ = read("__label__a __label__b One, two\n\n__label__3 , three\n")
    assert [(a.labels, a.body) for a in articles] == [(("a", "b"), "One, two"), (("3",), "three")]


def test_oversized_line_is_skipped(read):
    oversized_line = '{"body": "' + "x" * (MAX_RECORD_BYTES + 2**20) + '"}'
    assert read("\n".join([LINES[0], oversized_line, LINES[1]])) == (
        ARTICLES,
        [":2: the record is larger than 32 MiB"],
    )


def test_first_error_is_raised_without_an_error_handler(tmp_path):
    with pytest.raises(ArticleError, match=r"missing\.jsonl: cannot be opened: No such file"):
        list(files.read([tmp_path / "missing.jsonl"]))


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        (b"PK\x03\x04\x14\0", "a.xlsx", "cannot be read as a spreadsheet"),
        (LAYOUTS["csv"].encode("utf-16-le"), "a.csv", "without --encoding"),
        (b"\x16\x16\x01a0001\x1fwire\n", "a.txt", "ANPA 1312"),
        (b"\x01dpa0001 4 pl 40\r\n", "a.txt", "IPTC 7901"),
        (b"Warning: oops\n<rss></rss>", "a.xml", "invalid XML"),
        (b"name" + bytes(253) + b"ustar", "a.tar", "tar archive"),
    ],
)
def test_unsupported_file_error_names_the_format(content, name, cause, read):
    articles, [error] = read(content, name)
    assert not articles
    assert cause in error


@pytest.mark.parametrize("encoding", ["utf-16-be", "cp1252"])
@pytest.mark.parametrize("layout", ["lines", "csv"])
def test_non_utf8_file_requires_the_encoding_option(encoding, layout, read):
    content = LAYOUTS[layout].encode(encoding)
    assert read(content, encoding=encoding) == (ARTICLES, [])
    assert "--encoding" in read(content)[1][0]


def test_directory_names_become_labels_and_file_paths_become_ids(tmp_path):
    for name, text in {
        "sport/football/a.txt": "Vasco won",
        "food/b.html": "<title>Café</title><p>Opens</p>",
        "food/c.jsonl": LINES[1],
        "food/.DS_Store": "\0\0",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "food/loop").symlink_to(tmp_path)
    assert list(files.read([tmp_path])) == [
        Article(str(tmp_path / "food/b.html"), "Café", "Opens", labels=("food",)),
        ARTICLES[1],
        Article(str(tmp_path / "sport/football/a.txt"), "", "Vasco won", (), ("sport/football",)),
    ]


def test_libsvm_counts_become_repeated_words(read):
    articles, errors = read(
        "# terms\n29 0:202 7:2 31:1\n3,4 5:1.0 # note\n8 5:0.25\n9 1:999999999\nx"
    )
    assert [(a.labels, a.body, a.language) for a in articles] == [
        (("29",), "7 7 31", "zxx"),
        (("3", "4"), "5", "zxx"),
    ]
    assert [error[:22] for error in errors] == [
        ":4: 5:0.25 is not an i",
        ":5: the record is larg",
        ":6: expected a libSVM ",
    ]


def test_entry_message_parses_to_the_same_article_with_default_settings(tmp_path):
    item = b'{"uri": "u", "headline": "T", "extra": "a|b"}'
    (tmp_path / "a.jsonl").write_bytes(item + b"\n")
    [entry] = files.read_entries([tmp_path / "a.jsonl"])
    assert entry.message == item
    [entry] = files.read_entries(
        [tmp_path / "a.jsonl"], ParserSettings(("label=extra",), None, "|")
    )
    assert Parser().parse(entry.message) == Article("u", "T", labels=("a", "b"))


@pytest.mark.parametrize(
    ("start", "record", "end"),
    [
        ("", '{{"body": "{}"}}\n', ""),
        ("[", '{{"body": "{}"}},', "]"),
        ("id,body\n", "1,{}\n", ""),
        ("<rss><channel>", "<item><description>{}</description></item>", "</channel></rss>"),
    ],
)
def test_records_are_streamed_in_bounded_memory(start, record, end):
    chunk, consumed_chunks = record.format("word " * 2000).encode() * 10, []

    def generate_chunks():
        yield start.encode()
        for index in range(100):
            consumed_chunks.append(index)
            yield chunk
        yield end.encode()

    results = FileReader(ParserSettings(), "-").read(generate_chunks())
    next(results)
    assert len(consumed_chunks) == 1
    tracemalloc.start()
    count = sum(1 for _ in results)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 999
    assert peak_bytes < 10 * len(chunk)
