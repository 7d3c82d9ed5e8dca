import csv
import gzip
import io
import itertools
import unicodedata
from datetime import date

import openpyxl
import pyarrow.parquet
import pytest

from newsdesk.articles import files
from newsdesk.articles.errors import ArticleError
from newsdesk.articles.formats import tables
from newsdesk.articles.records import Article

ROWS = [["1", 'A "café"', "One, two;\tthree |\nfour", "saúde"], ["2", "Goal", "Won", "sport"]]
ARTICLES = [Article(*row[:3], labels=(row[3],)) for row in ROWS]


def build_csv(rows, header=("id", "title", "body", "label"), **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *rows])
    return text.getvalue()


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize(
    "preamble", ["", "\ufeff", "sep=;\n", "Articles, May\n\n", "Content\n,,\n"]
)
def test_result_is_independent_of_separator_quoting_and_preamble(
    separator, quoting, preamble, read
):
    assert read(preamble + build_csv(ROWS, delimiter=separator, quoting=quoting)) == (ARTICLES, [])


@pytest.mark.parametrize(
    "text",
    [
        build_csv(ROWS, [" ID", "Headline ", "Article Text", "CATEGORY"]),
        build_csv([[], ROWS[0], [""] * 4, ["id", "title", "body", "label"], [*ROWS[1], "", ""]]),
        build_csv(ROWS, lineterminator="\r", quoting=csv.QUOTE_ALL),
        build_csv([["", *row] for row in ROWS], ["", "id", "title", "body", "label"]),
        build_csv([[*row[:3], unicodedata.normalize("NFD", f" {row[3]} ")] for row in ROWS]),
    ],
)
def test_result_is_independent_of_header_spelling_empty_rows_and_padding(text, read):
    assert read(text, "a.csv") == (ARTICLES, [])


def test_single_column_csv_is_accepted(read):
    assert [a.body for a in read('Text\n"One, two"\nThree\n', "a.csv")[0]] == ["One, two", "Three"]


def test_tsv_without_quoting_keeps_its_quotes(read):
    articles, errors = read('id\ttitle\n1\t"No," she said\n2\t"Open\n3\tEnd\n', "a.tsv")
    assert ([a.title for a in articles], errors) == (['"No," she said', '"Open', "End"], [])


def test_unbalanced_quotes_in_tsv_do_not_merge_rows(read):
    titles = ['"Open', *map(str, range(70)), 'A 55"', '"Two', 'of 3"']
    articles, errors = read("id\ttitle\tbody\n" + "".join(f"1\t{t}\tb\n" for t in titles), "a.tsv")
    assert ([a.title for a in articles], errors) == (titles, [])
    ragged = 'id\ttitle\tbody\n1\t"A\tb\t\n2\tB\n3\tC"\tb\n'
    assert [a.title for a in read(ragged, "a.tsv")[0]] == ['"A', "B", 'C"']


def build_workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def build_parquet(rows):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file, row_group_size=1)
    return file.getvalue()


def test_each_sheet_with_articles_is_read(read):
    header = ["ID", "Title", "Body", "Label"]
    may = [["Our stories"], [], header, [1, *ROWS[0][1:]], [3]]
    articles, [error] = read(
        build_workbook(Notes=[["Do not edit"]], May=may, June=[header, ROWS[1]])
    )
    assert articles == ARTICLES
    assert error.startswith(":May!5: the article has neither")


def test_distant_cell_is_reported_unless_empty(read):
    def add_distant_cell(value):
        book, file = openpyxl.load_workbook(io.BytesIO(table)), io.BytesIO()
        cell = book["May"]["XFD1048576"]
        cell.value, cell.number_format = value, "0.00"
        book.save(file)
        return file.getvalue()

    table = build_workbook(May=[["ID", "Title", "Body", "Label"], *ROWS])
    assert read(add_distant_cell(None)) == (ARTICLES, [])
    articles, [error] = read(add_distant_cell("x"))
    assert not articles
    assert "by its cell XFD1048576, a sheet has 1,048,576 rows of 16,384" in error


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_parquet_preserves_lists_dates_and_structs(compress, read):
    row = {"id": 1, "title": {"rendered": "T"}, "labels": ["a", "b"], "date": date(2024, 1, 31)}
    article = Article("1", "T", labels=("a", "b"), date="2024-01-31")
    assert read(compress(build_parquet([row, row]))) == ([article] * 2, [])


def test_read_rows_and_read_lines_accept_spreadsheets_and_parquet(tmp_path):
    path = tmp_path / "map"
    for content in (
        build_workbook(A=[["From", "To"], [None, 7.0]]),
        build_parquet([{"From": None, "To": 7}]),
    ):
        path.write_bytes(content)
        assert list(tables.read_rows(path, {"from"})) == [(2, {"from": "", "to": "7"})]
        assert list(tables.read_lines(path)) == [(1, "From\tTo"), (2, "\t7")]


def test_field_option_selects_columns_and_label_separator_splits_cells(read):
    settings = {"field": ("body=Story.Main", "label=desks"), "label_separator": ";"}
    [article], _ = read("story.main,Desks\nText,a; b;\n", "a.csv", **settings)
    assert (article.body, article.labels) == ("Text", ("a", "b"))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b"3,One, two,Text,label", "the row has 5 cells and the header 4"),
        (b'3,"A "b" c",Text,label', "a quote is not closed"),
        (b"3,Caf\xe9,Text,label", "the text is not UTF-8"),
        (b"Total: 2", "the article has neither"),
    ],
)
def test_invalid_row_is_reported_with_its_line_number_and_skipped(row, cause, read):
    content = build_csv(ROWS[:1]).encode() + row + b"\r\n2,Goal,Won,sport"
    articles, [error] = read(content, "a.csv")
    assert articles == ARTICLES
    assert error.startswith(f":4: {cause}")


@pytest.mark.parametrize(
    ("text", "settings", "cause"),
    [
        ("1,Goal,Won\n", {}, "found no header"),
        ("id,matter\n1,Won\n", {}, "--field body=COLUMN"),
        ("title,body\nA,B\n", {"field": ("label=desk",)}, "no such column"),
        ("title,body,Body\nA,B,C\n", {}, "two columns 'body'"),
        ("title,a,b\nA" + f",{'word ' * 40}" * 2, {}, "the columns 'a', 'b' all hold text"),
        ("id,label\n1,a\n", {}, "ids and labels only: give it to train"),
        ("a,One two three four\n", {"field": ("body=3",)}, "no such column among '1', '2'"),
    ],
)
def test_ambiguous_table_is_rejected(text, settings, cause, read):
    articles, [error] = read(text, "a.csv", **settings)
    assert not articles
    assert cause in error


def test_read_rows_yields_line_numbers_and_cells_by_lowercase_header(tmp_path):
    path = tmp_path / "map.csv"
    path.write_text("\ufeffOur desks\n\nFrom; To \n a ;b\n;\nc\n")
    assert list(tables.read_rows(path, {"from", "to"})) == [
        (4, {"from": "a", "to": "b"}),
        (6, {"from": "c", "to": ""}),
    ]
    with pytest.raises(ArticleError, match=r"map\.csv: found no header row: .* 'code'"):
        list(tables.read_rows(path, {"code"}))
    path.write_text("from,to\na,b,c\n")
    with pytest.raises(ArticleError, match=r"map\.csv:2: the row has 3 cells"):
        list(tables.read_rows(path, {"from"}))


def test_read_lines_skips_blank_lines(tmp_path):
    path = tmp_path / "words"
    path.write_bytes(b"\xef\xbb\xbfde\r\n\r\n que \r\n\xe9")
    lines = tables.read_lines(path)
    assert [next(lines), next(lines)] == [(1, "de"), (3, " que")]
    with pytest.raises(ArticleError, match="words:4: the text is not UTF-8"):
        next(lines)


def test_all_media_topics_rows_are_read(shared):
    assert len(list(tables.read_rows(shared / "formats/mediatopics.tsv", {"qcode"}))) == 1372


@pytest.mark.parametrize("corpus", ["atribuna", "20news", "agnews-small"])
@pytest.mark.parametrize("separator", ",;\t")
def test_real_articles_round_trip_through_csv(corpus, separator, shared, read):
    originals = list(
        itertools.islice(files.read([shared / "data" / corpus / "test.jsonl.gz"]), 200)
    )
    rows = [[a.id, a.title, a.body, a.labels[0]] for a in originals]
    articles, errors = read("\ufeff" + build_csv(rows, delimiter=separator), "a.csv")
    assert not errors
    assert [[a.id, a.title, a.body, *a.labels] for a in articles] == [
        [cell.strip() for cell in row] for row in rows
    ]
