"""Parse dates in ISO 8601, RFC 822, Unix time and common written formats."""

import re
from datetime import UTC, datetime, time, timedelta, timezone, tzinfo

_ISO = re.compile(r"\d{4}-\d\d-\d\d(T\d\d:\d\d.*)?", re.ASCII)
# Unix time in seconds, milliseconds, microseconds or nanoseconds.
_EPOCH = re.compile(r"(\d{10})((?:\d{3}){0,3})(\.\d+)?", re.ASCII)
# Days since 1970, as Debezium and Avro encode a date. The range, 1997 to 2052, excludes years and
# the serial numbers that spreadsheets use for recent dates.
_EPOCH_DAYS = re.compile(r"[12]\d{4}", re.ASCII)
_RSS = re.compile(r"\w{3}, \d\d? \w{3} \d{4} \d\d:\d\d:\d\d (?:GMT|[+-]\d{4})", re.ASCII)
# dateutil parses GMT+0100 with the POSIX sign, as UTC-1. JavaScript appends the zone's name.
_ZONE_BEFORE_OFFSET = re.compile(r"(?:GMT|UTC?) ?(?=[+-]\d)|(?<=\d{4}) \([A-Za-z ]+\)$")
_YEAR_FIRST = re.compile(r"\d{4}")
_DOTTED = re.compile(r"\d\d?\. ?\d\d?\.")
# The zone abbreviations of RFC 822 (used by RSS) and Central Europe. Most others are ambiguous.
_ZONE_OFFSET_HOURS = {"UT": 0, "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6}
_ZONE_OFFSET_HOURS |= {"PST": -8, "PDT": -7, "CET": 1, "CEST": 2}
_MAX_FUZZY_DATE_CHARACTERS = 100


def parse_date(text: str) -> datetime:
    """Parse `text` as an aware datetime, in UTC unless it specifies a time zone.

    Raise ValueError if `text` is invalid or ambiguous, such as 01/02/2024.
    """
    timestamp = _parse_any_format(text.strip())
    return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


def to_iso_date(text: str) -> str:
    """Convert `text` to ISO 8601. Return it unchanged if it is invalid or ambiguous."""
    if _ISO.fullmatch(text):
        return text
    try:
        timestamp = _parse_any_format(text)
    except ValueError:
        return text
    is_date_only = timestamp.time() == time() and not timestamp.tzinfo
    return (timestamp.date() if is_date_only else timestamp).isoformat()


def _parse_any_format(text: str) -> datetime:
    if epoch := _EPOCH.fullmatch(text):
        return datetime.fromtimestamp(float(text) / 10 ** len(epoch[2]), UTC)
    if _EPOCH_DAYS.fullmatch(text):
        return datetime(1970, 1, 1) + timedelta(days=int(text))
    try:
        if _RSS.fullmatch(text):  # Much faster than dateutil.
            from email.utils import parsedate_to_datetime

            return parsedate_to_datetime(text.replace("-0000", "+0000"))
        return datetime.fromisoformat(text)
    except ValueError:
        candidate_dates = (
            _parse_candidate_dates(text) if len(text) <= _MAX_FUZZY_DATE_CHARACTERS else set()
        )
    if len(candidate_dates) == 1:
        return candidate_dates.pop()
    problem = "could be more than one date" if candidate_dates else "is not a date"
    raise ValueError(f"{text!r} {problem}: write it as 2024-01-31 or 2024-01-31T09:30:00Z")


def _parse_candidate_dates(text: str) -> set[datetime]:
    """Return the distinct results of parsing `text` day-first and month-first.

    The two defaults differ in year, month and day, so an incomplete date also gives two results.
    """
    from dateutil.parser import parse

    text = _ZONE_BEFORE_OFFSET.sub("", text)
    day_first_flags = (True, False)
    if _YEAR_FIRST.match(text):
        day_first_flags = (False, False)
    elif _DOTTED.match(text):
        day_first_flags = (True, True)
    defaults = (datetime(2000, 1, 1), datetime(2004, 3, 2))
    try:
        return {
            parse(text, default=default, dayfirst=day_first, tzinfos=_resolve_timezone)
            for default, day_first in zip(defaults, day_first_flags, strict=True)
        }
    except ValueError, ArithmeticError:
        return set()


def _resolve_timezone(name: str | None, offset_seconds: int | None) -> tzinfo | None:
    if offset_seconds is not None:
        return timezone(timedelta(seconds=offset_seconds))
    if name and name not in _ZONE_OFFSET_HOURS:
        raise ValueError(name)
    return timezone(timedelta(hours=_ZONE_OFFSET_HOURS[name])) if name else None
