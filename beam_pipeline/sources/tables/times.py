"""Dates and times in a table's cells. They are stored as ISO 8601 text, in UTC if they name a zone."""

import datetime
import re

_CLOCK = r"([T ,]+[0-9]{1,2}:[0-9]{2}(:[0-9]{2}([.,][0-9]+)?)? ?([AaPp][Mm])? ?(Z|UTC|[-+][0-9]{2}(:?[0-9]{2})?)?)?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_FIRST = r"[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}"
_WITH_POINTS = r"[0-9]{1,2}\.[0-9]{1,2}\.[0-9]{4}"  # No country that writes it so puts the month first.
_EITHER_ORDER = r"([0-9]{1,2})[-/]([0-9]{1,2})(/[0-9]{2}|[-/][0-9]{4})"
_IN_WORDS = rf"[0-9]{{1,2}}[- ]{_MONTH}[- ]([0-9]{{2}}){{1,2}}|{_MONTH} [0-9]{{1,2}},? [0-9]{{4}}"
SPELLING = f"({_YEAR_FIRST}|{_WITH_POINTS}|{_EITHER_ORDER}|{_IN_WORDS}){_CLOCK}"
_SPELLING, _EITHER, _POINTS = re.compile(SPELLING), re.compile(_EITHER_ORDER), re.compile(_WITH_POINTS)


def orders(text: str) -> frozenset[str]:
    """Returns the values of --date_order that give a cell different meanings, or else the only one that fits it."""
    if not (match := _EITHER.match(text)) or int(match[1]) == int(match[2]):
        return frozenset()
    return frozenset(order for order, month in (("dmy", match[2]), ("mdy", match[1])) if int(month) <= 12)


def parsed(value: str | datetime.date, order: str | None) -> datetime.datetime:
    """Returns a time without a zone. `order` is that of the day and the month. Raises ValueError."""
    if isinstance(value, str):
        value = _from_text(value.strip(), order)
    if not isinstance(value, datetime.datetime):
        return datetime.datetime(value.year, value.month, value.day)
    return value.astimezone(datetime.UTC).replace(tzinfo=None) if value.tzinfo else value


def _from_text(text: str, order: str | None) -> datetime.datetime:
    possible = orders(text)
    if not _SPELLING.fullmatch(text) or (possible and order not in possible):
        raise ValueError(text)
    try:
        return datetime.datetime.fromisoformat(text)
    except ValueError:
        import dateutil.parser  # Few builds need it, and every process would wait for it.

        return dateutil.parser.parse(text, dayfirst=bool(_POINTS.match(text) or (possible and order == "dmy")))


def is_time(text: str) -> bool:
    """Whether a cell is a time in some order of the day and the month."""
    try:
        return bool(parsed(text, min(orders(text), default=None)))
    except (ValueError, OverflowError):
        return False


def as_text(time: datetime.datetime) -> str:
    """Returns the stored form, in which midnight is the bare date."""
    return time.isoformat().removesuffix("T00:00:00")
