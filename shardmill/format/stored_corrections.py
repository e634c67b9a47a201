"""`corrections.csv` in a version's folder: the corrections that the version was built with."""

import csv
import io
from collections.abc import Iterable, Sequence

from shardmill import storage
from shardmill.format.manifest import Dataset
from shardmill.text import csv_text, without_apostrophe

NAME = "corrections.csv"
COLUMNS = ("source", "label", "action", "new_label")


def content(rules: Iterable[Sequence[str]]) -> bytes:
    """The file that holds these rows."""
    return csv_text([COLUMNS, *rules]).encode()


def read(dataset: Dataset) -> list[list[str]]:
    """The rows, which a new corrections file must repeat if they are to stay in force."""
    data = storage.at(dataset.root).read_if_present(storage.join(dataset.folder, NAME)) or b""
    return [list(map(without_apostrophe, row)) for row in csv.reader(io.StringIO(data.decode(), newline=""))][1:]
