"""Sections of a large table, which workers read apart: some row groups of a Parquet file, or some bytes of a text."""

import dataclasses
import io
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import IO

from beam_pipeline.sources.base import T

SECTION_BYTES, SECTION_ROWS = 2 << 20, 50_000
_MOST_SECTIONS = 1024  # Of one table. They travel with the job.


@dataclasses.dataclass
class Section:
    """It holds the rows that begin at `start` or later, and before `stop`.

    A line may be the middle of a quoted cell, so the start is only a guess until the section before it has been read.
    """

    start: int
    stop: int
    lines_before: int = 0
    # Reading it sets these.
    end: int = 0
    lines: int = 0

    def text(self, file: IO[bytes]) -> Iterator[str]:
        """Yields the lines from the start on, and counts them and their bytes."""
        if self.start and not self.lines_before:  # It is still a guess.
            file.seek(self.start - 1)
            self.start += len(file.readline()) - 1
        file.seek(self.start)
        self.end, self.lines = self.start, 0
        return map(self._counted, io.TextIOWrapper(file, "utf-8", newline=""))

    def _counted(self, line: str) -> str:
        is_first, self.end, self.lines = not self.end, self.end + len(line.encode()), self.lines + 1
        return line.removeprefix("\ufeff") if is_first else line

    def own(self, rows: Iterable[T], header_lines: int = 0) -> Iterator[T]:
        """Takes the rows that are parsed from its `text`, and yields those that begin before the stop.

        The first section also takes all the lines of the header.
        """
        remaining = iter(rows)
        while self.end < self.stop or (not self.start and self.lines < header_lines):
            if (row := next(remaining, None)) is None:
                return
            yield row


def of_text(size: int) -> list[Section]:
    """Cuts a text file of so many bytes."""
    step = max(SECTION_BYTES, math.ceil(size / _MOST_SECTIONS))
    return [Section(start, start + step) for start in range(0, size, step)]


def of_row_groups(sizes: list[int]) -> list[Section]:
    """Cuts a Parquet file whose row groups have so many rows."""
    step = max(SECTION_ROWS, math.ceil(sum(sizes) / _MOST_SECTIONS))
    firsts = enumerate(itertools.accumulate(sizes[:-1], initial=0))
    starts = [next(own)[0] for _, own in itertools.groupby(firsts, lambda first: first[1] // step)]
    return [Section(start, stop, end=stop) for start, stop in itertools.pairwise([*starts, len(sizes)])]
