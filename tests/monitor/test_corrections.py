import pyarrow.parquet
import pytest

from newsdesk.articles.errors import ArticleError
from newsdesk.monitor.corrections import Correction, parse_correction, read_corrections
from newsdesk.monitor.settings import CorrectionImportSettings


@pytest.fixture
def read_sheet(tmp_path):
    def read_sheet(text, **settings):
        (tmp_path / "sheet.csv").write_text(text)
        return [
            c
            for _, c in read_corrections(
                tmp_path / "sheet.csv", CorrectionImportSettings(**settings)
            )
        ]

    return read_sheet


@pytest.mark.parametrize(
    ("value", "key"),
    [
        (b'{"id": "17", "label": "sport"}', None),
        (b'{"id": 17, "labels": ["sport"], "editor": {"id": 2}, "take": 3}', b"other"),
        (b'{"label": " sport "}', b"17"),
        (b'{"schema": null, "payload": {"ID": 17, "Category": "sport"}}', None),
        (b'\0\0\0\0\7{"id": "17", "label": "sport", "model": null}', None),
    ],
)
def test_parse_correction_accepts_cms_message_variants(value, key):
    assert parse_correction(value, key) == Correction("17", ["sport"])


@pytest.mark.parametrize(
    "text",
    [
        "id,label\n007,São Paulo\n",
        "\ufeffWeek 12\r\n\r\nLabel; ID\r\nSão Paulo ;007\r\n;\r\n",
        "Story ID\tHeadline\tSection\n007\tRain, again\tSão Paulo\n",
        "id,label,Correct label\n007,Rio,São Paulo\n",
    ],
)
def test_read_corrections_accepts_spreadsheet_dialects(read_sheet, text):
    assert read_sheet(text) == [Correction("007", ["São Paulo"])]


def test_spreadsheet_accepts_display_names_and_an_editor_column(read_sheet):
    expected = Correction("a", ["sci/crypt"], editor="desk 2")
    assert read_sheet("id,label,Editor\na,sci › crypt,desk 2\n") == [expected]


def test_spreadsheet_accepts_multiple_labels_a_model_column_and_blank_labels(read_sheet):
    rows = read_sheet("id,labels,model\na,oil | gas,3f9c\nb,,3f9c\n", label_separator="|")
    assert rows == [Correction("a", ["oil", "gas"], "3f9c"), None]


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("id,label\na,x\n,y\n", "sheet.csv:3: the correction has no id"),
        ("id,label\n1.23457E+17,x\n", "sheet.csv:2: the spreadsheet has rounded the id"),
        ("id,verdict\na,x\n", "expected the columns id and label, but found id, verdict"),
        ("a,x\n", "found no header"),
    ],
)
def test_invalid_spreadsheet_raises_with_cause_and_line_number(read_sheet, text, expected_error):
    with pytest.raises(ArticleError, match=expected_error):
        read_sheet(text)


def test_parquet_corrections_accept_integer_ids(tmp_path):
    table = pyarrow.table({"id": [7, 8], "Label": ["sport", None]})
    pyarrow.parquet.write_table(table, tmp_path / "week.parquet")
    rows = read_corrections(tmp_path / "week.parquet", CorrectionImportSettings())
    corrections = (correction for _, correction in rows)
    assert [correction for correction in corrections if correction] == [Correction("7", ["sport"])]
