"""Small spreadsheets and Parquet files that would expand to gigabytes."""

import io
import zipfile

import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.articles.test_tables import build_workbook


def build_ods(rows):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            "<office:document-content><office:body><office:spreadsheet>"
            f'<table:table table:name="A">{build_row("title")}{build_row("Goal")}{rows}'
            "</table:table></office:spreadsheet></office:body></office:document-content>",
        )
    return file.getvalue()


def build_row(text, row_count=1, empty_count=0):
    empty = f'<table:table-cell table:number-columns-repeated="{empty_count}"/>' * bool(empty_count)
    cell = (
        f'<table:table-cell office:value-type="string"><text:p>{text}</text:p></table:table-cell>'
    )
    return (
        f'<table:table-row table:number-rows-repeated="{row_count}">'
        f"{empty}{cell * bool(text)}</table:table-row>"
    )


def write_parquet(options=None, **columns):
    file = io.BytesIO()
    pyarrow.parquet.write_table(
        pa.table(columns), file, compression="zstd", store_schema=False, **options or {}
    )
    return file.getvalue()


def repeat_text(text, count):
    return pa.DictionaryArray.from_arrays(pa.array([0] * count, pa.int32()), [text])


def test_empty_padding_of_an_ods_sheet_is_accepted(read):
    articles, errors = read(build_ods(build_row("", 1_000_000, 16_000)))
    assert ([article.title for article in articles], errors) == (["Goal"], [])


def test_stray_cell_within_the_limit_is_an_error_of_its_row(read):
    articles, [error] = read(build_ods(build_row("", 100) + build_row("x", 1, 15_999)))
    assert [article.title for article in articles] == ["Goal"]
    assert error.startswith(":A!103: the row has 16000 cells")


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (build_row("", 999_997) + build_row("x", 1, 15_999), "row 1,000,000 and column 16,000"),
        (build_row("word " * 200, 1_000_000), "unpacks to more than 256 MiB"),
        (build_row('<text:s text:c="2000000000"/>'), "unpacks to more than 256 MiB"),
    ],
    ids=["distant cell", "repeated row", "repeated space"],
)
def test_ods_repeat_counts_are_limited(rows, cause, read):
    articles, [error] = read(build_ods(rows))
    assert not articles
    assert cause in error


def test_xlsx_shared_string_repeats_are_limited(read):
    file = io.BytesIO()
    cells = '<row><c t="s"><v>0</v></c></row>' * 300
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", f"<sst><si><t>{'x' * 2**20}</t></si></sst>")
        archive.writestr("xl/worksheets/sheet1.xml", f"<sheetData>{cells}</sheetData>")
    assert "unpacks to more than 256 MiB" in read(file.getvalue())[1][0]
    assert len(read(build_workbook(A=[["title"], *[["x" * 1000]] * 300]))[0]) == 300


@pytest.mark.parametrize("is_list", [False, True])
def test_parquet_dictionary_repeats_are_limited(is_list, read):
    texts = repeat_text("word " * 200_000, 300)
    column = pa.ListArray.from_arrays([0, 300], texts) if is_list else texts
    articles, [error] = read(write_parquet(body=column))
    assert not articles
    assert "repeats its values to 286 MiB" in error


def test_parquet_with_repeated_values_and_nested_columns_is_read(read):
    content = write_parquet(
        body=repeat_text("word " * 20_000, 20),
        labels=[["a", "b"], None] * 10,
        source=[{"name": "x", "tags": ["y"]}] * 20,
        extra=pa.array([[("k", "v")]] * 20, pa.map_(pa.string(), pa.string())),
        empty=pa.array([None] * 20, pa.string()),
    )
    articles, errors = read(content)
    assert (len(articles), articles[0].labels, errors) == (20, ("a", "b"), [])


DELTA_OPTIONS = {
    "use_dictionary": False,
    "column_encoding": "DELTA_BYTE_ARRAY",
    "data_page_size": 2**30,
}


def test_parquet_prefix_repeats_are_limited(read):
    content = write_parquet(DELTA_OPTIONS, body=repeat_text("word " * 200_000, 300))
    articles, [error] = read(content)
    assert not articles
    assert "the column 'body' repeats its values" in error


def test_parquet_with_shared_prefixes_is_read(read):
    titles = [f"Goal {number}" for number in range(1000)]
    articles, errors = read(write_parquet(DELTA_OPTIONS, title=titles, labels=[["a", "b"]] * 1000))
    assert ([article.title for article in articles], errors) == (titles, [])


def test_xlsb_is_rejected_by_name(read):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("xl/workbook.bin", b"")
    assert "an xlsb workbook, which is not read: save it as xlsx" in read(file.getvalue())[1][0]


def test_empty_parquet_row_is_skipped(read):
    articles, errors = read(write_parquet(id=[1, None, 3], title=["Goal", "", "Rates"]))
    assert ([article.id for article in articles], errors) == (["1", "3"], [])
