"""CSV and TSV files as spreadsheets and scripts save them, read as chunks of text columns."""

import csv
import itertools
from collections.abc import Iterable, Iterator

import pyarrow as pa

from beam_pipeline.sources import base
from beam_pipeline.sources.table import chunking
from shardmill.errors import ShardmillError
from shardmill.images import image_names
from shardmill.text import some

UNASSIGNED = "unassigned"  # AutoML's word for a row with no split.
_DELIMITERS = ",\t;|"
_LINES_LOOKED_AT = 50
Line = tuple[int, list[str]]


def read(path: str, text: Iterable[str]) -> Iterator[pa.Table]:
    """The table in chunks. An empty cell is null."""
    lines = _lines(path, iter(text))
    first = next(lines, None)
    if first is None:
        return
    names = _implied_names(first[1])
    if names:
        lines = itertools.chain([first], lines)
    else:
        names = [cell.strip() for cell in first[1]]
        if not names[0]:
            names[0] = "unnamed"  # Where pandas and R put the row names.
    named = [place for place, name in enumerate(names) if name]
    chunking.check_width(path, len(named))
    for chunk in chunking.of_rows(lines, lambda line: chunking.weight(len(names), sum(map(len, line[1])))):
        for number, cells in chunk:
            _check_line(path, first[0], names, number, cells)
        columns = list(itertools.zip_longest(names, *(cells for _, cells in chunk), fillvalue=""))
        arrays = [pa.array([cell or None for cell in columns[place][1:]], pa.string()) for place in named]
        yield pa.table(arrays, [names[place] for place in named])


def _lines(path: str, text: Iterator[str]) -> Iterator[Line]:
    """The lines that are not blank, each with its number."""
    csv.field_size_limit(1 << 27)
    start = list(itertools.islice(text, _LINES_LOOKED_AT))
    if start and start[0].lower().startswith("sep=") and len(start[0].rstrip("\r\n")) == 5:  # Excel's own hint.
        delimiter, start[0] = start[0][4], "\n"
    else:
        delimiter = _delimiter(start)
    reader = csv.reader(itertools.chain(start, text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        yield from ((reader.line_num, cells) for cells in reader if "".join(cells).strip())
    except csv.Error as error:
        raise ShardmillError(
            f"{path} cannot be read at line {reader.line_num} ({error}). A quote is probably left open: "
            "save the table again from the program that made it."
        ) from None


def _delimiter(start: list[str]) -> str:
    """The character that divides the first line. If that line is a title, the one that divides the most lines."""

    def score(delimiter: str) -> tuple[int, int]:
        widths = [len(next(csv.reader([line], delimiter=delimiter))) for line in start if line.strip()] or [1]
        return sum(width == widths[0] > 1 for width in widths), sum(width > 1 for width in widths)

    return max(_DELIMITERS, key=score)


def _implied_names(cells: list[str]) -> list[str]:
    """The column names of a file with no header, such as AutoML and TFRecorder use. Empty if it has a header."""
    is_path = [image_names.extension(cell.strip()) in image_names.IMAGE_EXTENSIONS or "://" in cell for cell in cells]
    if len(cells) > 2 and is_path[1] and cells[0].strip().lower() in (*base.PART_NAMES, UNASSIGNED, ""):
        return ["split", "image_uri", "label"]
    return ["image_uri", "label"] if len(cells) > 1 and is_path[0] else []


def _check_line(path: str, header_line: int, names: list[str], number: int, cells: list[str]) -> None:
    if len(cells) <= len(names) and all(names):
        return
    for name, cell in itertools.zip_longest(names, cells, fillvalue=""):
        if cell.strip() and not name:
            raise ShardmillError(
                f"Line {number} of {path} has a value, {some([cell])!r}, in a column that line {header_line} does not "
                f"name ({some([name for name in names if name])}). If there is a title above the header, delete "
                "it. Otherwise name the column, or put quotes around a value that holds the separator."
            )
