"""CSV, TSV and `PATH LABEL` lists as spreadsheets and scripts save them, read as chunks of text columns."""

import csv
import functools
import itertools
import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from beam_pipeline.sources import words
from beam_pipeline.sources.tables import chunking, column_types, columns
from beam_pipeline.sources.tables.sections import Section
from shardmill.errors import ShardmillError
from shardmill.images import image_names
from shardmill.text import abbreviate

UNASSIGNED = "unassigned"  # AutoML's word for a row with no split.
_DELIMITERS = ",\t;|"
_LINES_LOOKED_AT = 50
_MOST_TITLE_LINES = 10
_EXTENSIONS = "|".join(map(re.escape, sorted(image_names.IMAGE_EXTENSIONS)))
# A path may hold spaces, so it ends at its extension.
_LISTED = re.compile(rf"([^,;|\t\"]+?(?:{_EXTENSIONS})) +([^,;|\s].*)", re.IGNORECASE)
Line = tuple[int, list[str]]
Parser = Callable[[Iterator[str], int], Iterator[Line]]  # It takes some lines, and how many stand before them.


class Dialect(NamedTuple):
    """How a text file is written. What is not stated follows from its first lines."""

    encoding: str = "utf-8"
    delimiter: str | None = None
    header: Sequence[str] = ()  # The names of the columns, for a file that has no header line.


def read(
    path: str, text: Iterable[str], dialect: Dialect, within: tuple[Section, Iterator[str]] | None = None
) -> Iterator[pa.Table]:
    """Yields the table in chunks, or only the rows `within` a section, given its lines. An empty cell is null."""
    parse, text = _parser(path, iter(text), dialect.delimiter)
    lines = _not_blank(parse(text, 0))
    start = list(itertools.islice(lines, _LINES_LOOKED_AT))
    lines = itertools.chain(start[0 if dialect.header else _title_lines([cells for _, cells in start]) :], lines)
    first = next(lines, None)
    if first is None:
        return
    is_list_of_ids = path.lower().endswith(".txt") and len(first[1]) == 1 and re.search(r"[0-9/]", first[1][0])
    names = list(dialect.header) or (["image_uri"] if is_list_of_ids else _implied_names(first[1]))
    first_row = first[0] + (not names)
    if within:
        section, own_text = within
        lines = _not_blank(section.own(parse(own_text, section.lines_before), first_row - 1))
        lines = lines if section.start else (line for line in lines if line[0] >= first_row)
    elif names:
        lines = itertools.chain([first], lines)
    if not names:
        names = [cell.strip() for cell in first[1]]
        if not names[0]:
            names[0] = "unnamed"  # Where pandas and R put the row names.
    named = [place for place, name in enumerate(names) if name]
    chunking.check_width(path, len(named))
    for chunk in chunking.pack_rows(lines, lambda line: chunking.weight(len(names), sum(map(len, line[1])))):
        for number, cells in chunk:
            _check_line(path, first[0], names, number, cells)
        by_column = list(itertools.zip_longest(names, *(cells for _, cells in chunk), fillvalue=""))
        arrays = [pa.array([cell or None for cell in by_column[place][1:]], pa.string()) for place in named]
        yield pa.table(arrays, schema=pa.schema(column_types.untyped(names[place]) for place in named))


def rows(path: str, text: Iterator[str]) -> Iterator[Line]:
    """Yields the number and the cells of each line that is not blank."""
    parse, text = _parser(path, text, None)
    return _not_blank(parse(text, 0))


def _not_blank(lines: Iterable[Line]) -> Iterator[Line]:
    return (line for line in lines if "".join(line[1]).strip())


def _parser(path: str, text: Iterator[str], delimiter: str | None) -> tuple[Parser, Iterator[str]]:
    """Looks at the first lines. Returns what divides lines into cells, and the whole text again."""
    start = list(itertools.islice(text, _LINES_LOOKED_AT))
    if start and start[0].lower().startswith("sep=") and len(start[0].rstrip("\r\n")) == 5:  # Excel's own hint.
        delimiter, start[0] = start[0][4], "\n"
    elif not delimiter and (gap := _gap_of_a_list(start)):
        return functools.partial(_lines_of_a_list, gap), itertools.chain(start, text)
    return functools.partial(_lines_of_a_table, path, delimiter or _delimiter(start)), itertools.chain(start, text)


def _lines_of_a_list(gap: re.Pattern[str], text: Iterator[str], before: int) -> Iterator[Line]:
    return ((number, _cells_of_a_list(line.strip(), gap)) for number, line in enumerate(text, before + 1))


def _lines_of_a_table(path: str, delimiter: str, text: Iterator[str], before: int) -> Iterator[Line]:
    csv.field_size_limit(1 << 27)
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        yield from ((before + reader.line_num, cells) for cells in reader)
    except csv.Error as error:
        raise ShardmillError(
            f"{path} cannot be read at line {before + reader.line_num} ({error}). A quote is probably left open: "
            "save the table again from the program that made it."
        ) from None


def _delimiter(start: list[str]) -> str:
    """Returns the character that divides the first line.

    If that line is a title, the one that divides the most lines.
    """

    def score(delimiter: str) -> tuple[int, int]:
        widths = [len(next(csv.reader([line], delimiter=delimiter))) for line in start if line.strip()] or [1]
        return sum(width == widths[0] > 1 for width in widths), sum(width > 1 for width in widths)

    return max(_DELIMITERS, key=score)


def _gap_of_a_list(start: list[str]) -> re.Pattern[str] | None:
    """Returns what separates the further columns if the lines are `PATH LABEL`, or else None."""
    lines = [line.strip() for line in start if line.strip()]
    rests = [match[2] for match in map(_LISTED.fullmatch, lines) if match]
    if len(rests) * 2 <= len(lines):
        return None
    # Single spaces divide numbers, and not the words of a label such as `golden retriever`.
    are_columns = len({len(rest.split()) for rest in rests}) == 1 and all(
        any(map(_is_number, r.split())) for r in rests
    )
    return re.compile(r"\s+" if are_columns else r"\s{2,}|\t")


def _cells_of_a_list(line: str, gap: re.Pattern[str]) -> list[str]:
    if match := _LISTED.fullmatch(line):
        return [match[1], *gap.split(match[2])]
    return [line] if _is_path(line) else line.split()


def _is_number(cell: str) -> bool:
    return re.fullmatch(r"\s*-?[0-9]+(\.[0-9]+)?\s*", cell) is not None


def _is_path(cell: str) -> bool:
    return image_names.has_image_extension(cell.strip()) or "://" in cell


def _title_lines(lines: list[list[str]]) -> int:
    """Returns how many lines stand above the header.

    A title is narrower than the table, or is followed by a usual header.
    """
    if not lines or any(map(_is_path, lines[0])):
        return 0
    widths = [max(place for place, cell in enumerate(cells, 1) if cell.strip()) for cells in lines]
    for number, (cells, following) in enumerate(itertools.pairwise(lines[: _MOST_TITLE_LINES + 2])):
        if any(map(_is_path, following)):
            if columns.usual(cells, columns.PATH_NAMES):
                return number
            break
    for number, cells in enumerate(lines[: min(_MOST_TITLE_LINES, len(lines) - 1)]):
        if widths[number] >= statistics.median_low(widths[number + 1 :]):
            return number if _implied_names(cells) or not any(map(_is_number, cells)) else 0
    return 0


def _implied_names(cells: list[str]) -> list[str]:
    """Returns the column names of a file with no header, such as AutoML and Caffe use. Empty if it has a header."""
    is_path = list(map(_is_path, cells))
    if len(cells) > 2 and is_path[1] and cells[0].strip().lower() in (*words.SUBSETS, UNASSIGNED, ""):
        return ["split", "image_uri", "label"]
    if is_path == [False, True]:
        return ["label", "image_uri"]
    filled = max(place for place, cell in enumerate(cells, 1) if cell.strip())
    others = [f"column_{place}" for place in range(2, filled + 1)] if filled > 2 else ["label"][: len(cells) - 1]
    return ["image_uri", *others] if is_path[0] else []


def _check_line(path: str, header_line: int, names: list[str], number: int, cells: list[str]) -> None:
    if len(cells) <= len(names) and all(names):
        return
    for name, cell in itertools.zip_longest(names, cells, fillvalue=""):
        if cell.strip() and not name:
            raise ShardmillError(
                f"Line {number} of {path} has a value, {abbreviate([cell])!r}, in a column that line {header_line} "
                f"does not name ({abbreviate([name for name in names if name])}). If that line is a title, delete it. "
                "Otherwise name the column, or put quotes around a value that holds the separator."
            )
