"""`corrections.csv` in a version's folder: the corrections that the version was built with."""

import csv
import io
from collections.abc import Iterable
from typing import NamedTuple

from shardmill import storage
from shardmill.format.manifest import Dataset
from shardmill.text import csv_text, without_apostrophe

NAME = "corrections.csv"
KEEP = "keep"  # The action that takes an earlier row back.


class Correction(NamedTuple):
    """A row of a corrections file. With neither a source nor a digest, it is about the whole class `label`."""

    source: str
    label: str
    action: str
    new_label: str
    digest: str = ""

    @property
    def is_about_an_image(self) -> bool:
        return bool(self.source or self.digest)

    @property
    def effect(self) -> str:
        """As an audit's `in_use` column has it."""
        return f"{self.action} {self.new_label}".strip()


def content(corrections: Iterable[Correction]) -> bytes:
    """Returns the file that holds these rows."""
    return csv_text([Correction._fields, *corrections]).encode()


def read(dataset: Dataset) -> list[Correction]:
    """Returns the corrections that a version was built with."""
    data = storage.at(dataset.root).read_if_present(storage.join(dataset.folder, NAME)) or b""
    rows = list(csv.reader(io.StringIO(data.decode(), newline="")))[1:]
    return [Correction(*map(without_apostrophe, row)) for row in rows]
