"""Classification: one class for each record."""

import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.targets.base import Target

_SMALL_NUMBER = re.compile(r"0|[1-9][0-9]{0,2}")


class SingleClass(Target):
    """The label is the name of the class."""

    name = "class"
    features = {"label": "int64"}

    def encode(self, labels: pa.Array, class_names: list[str]) -> dict[str, pa.Array]:
        return {"label": pc.index_in(labels, pa.array(class_names, pa.string())).fill_null(0).cast(pa.int64())}

    def class_names(self, found: Iterable[str], previous: list[str]) -> list[str]:
        names = super().class_names(found, previous)
        if names and not previous and all(map(_SMALL_NUMBER.fullmatch, names)):  # Digit 7 gets the id 7.
            return [str(number) for number in range(max(map(int, names)) + 1)]
        return names
