import pytest

from newsdesk.articles.dates import parse_date, to_iso_date


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2024-01-31T09:30:00Z", "2024-01-31T09:30:00Z"),
        ("2024-01-31 09:30", "2024-01-31T09:30:00"),
        ("20240131T093000Z", "2024-01-31T09:30:00+00:00"),
        ("2024/01/02", "2024-01-02"),
        ("31/01/2024", "2024-01-31"),
        ("1/31/2024 9:30 PM", "2024-01-31T21:30:00"),
        ("02.01.2024", "2024-01-02"),
        ("2 January 2024", "2024-01-02"),
        ("Jan 2, 2024", "2024-01-02"),
        ("Wed, 31 Jan 2024 09:30:00 +0100", "2024-01-31T09:30:00+01:00"),
        ("Wed, 31 Jan 2024 09:30:00 EST", "2024-01-31T09:30:00-05:00"),
        ("Wed, 31 Jan 2024 09:30:00 GMT+0100", "2024-01-31T09:30:00+01:00"),
        ("Wed Jan 31 2024 09:30:00 GMT-0500 (Eastern Standard Time)", "2024-01-31T09:30:00-05:00"),
        ("1706693400", "2024-01-31T09:30:00+00:00"),
        ("1706693400000", "2024-01-31T09:30:00+00:00"),
    ],
)
def test_common_date_formats_are_converted_to_iso(text, expected):
    assert to_iso_date(text) == expected
    assert parse_date(text) == parse_date(expected)


def test_date_without_time_zone_is_utc():
    assert parse_date("1970-01-02").timestamp() == 86400


@pytest.mark.parametrize(
    "text", ["01/02/2024", "March 3", "Monday", "45322", "soon", "", "31 Jan 2024 9:30 IST"]
)
def test_ambiguous_or_incomplete_date_is_rejected(text):
    assert to_iso_date(text) == text
    with pytest.raises(ValueError, match="write it as 2024-01-31"):
        parse_date(text)
