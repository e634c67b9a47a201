"""Ordering and showing users' text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

_DIGITS = re.compile(r"[0-9]+")
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_FORMULA = re.compile(r"'*[=+\-@\t\r]")  # review/review.js has the same rule.


def natural_key(text: str) -> str:
    """Returns a string that sorts `c2` before `c10`. The tail breaks ties such as `7` and `007`."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(24), text) + "\x01" + text


def printable(text: str) -> str:
    """Escapes what a terminal would act on."""
    return _CONTROLS.sub(lambda control: repr(control[0])[1:-1], text)


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """Returns CSV in which text that a spreadsheet would run as a formula gets a leading apostrophe."""
    out = io.StringIO()
    csv.writer(out).writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row] for row in rows
    )
    return out.getvalue()


def without_apostrophe(cell: str) -> str:
    """Returns a cell as it was before `csv_text` wrote it."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def size_text(size: float) -> str:
    """Formats a number of bytes, such as 1.5 MB."""
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def percent(share: float | None) -> str:
    """Formats a share, such as 12.5%. None becomes a dash."""
    return "-" if share is None else f"{share:.1%}"


def abbreviate(names: Sequence[str], limit: int = 5) -> str:
    """Returns the first few names, and how many were left out."""
    shown = ", ".join(map(printable, names[:limit]))
    return f"{shown} and {len(names) - limit:,} more" if len(names) > limit else shown


def first_of(names: Sequence[str], count: int) -> str:
    """Returns up to five names, and how many of all `count` were left out."""
    shown = names[:5]
    return abbreviate(shown) + (f" and {count - len(shown):,} more" if count > len(shown) else "")


def aligned(rows: Sequence[Sequence[object]]) -> str:
    """Returns an indented table with the first column flush left and the others flush right."""
    cells = [[f"{cell:,}" if isinstance(cell, int) else printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  " + "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells)


def counted(count: int, noun: str) -> str:
    """Formats a count with its noun, such as "1 shard" or "1,200 shards"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}{'es' if noun.endswith(('x', 's')) else 's'}"


def number_text(value: float) -> str:
    """Formats a measurement with about five digits, such as 0.21834 or 254,300."""
    return f"{value:,.0f}" if 10_000 <= abs(value) < 1e15 else f"{value:,.5g}"
