"""Classification: one class for each record."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import Rejected
from shardmill.images.geometry import Size
from shardmill.targets.base import Decoding, Features, Target, column, likeliest
from shardmill.targets.vocabulary import Vocabulary
from shardmill.text import abbreviate

_SMALL_NUMBER = re.compile(r"0|[1-9][0-9]{0,2}")


class SingleClass(Target):
    """The label is the name of the class. It is empty in a dataset without labels."""

    name, key = "class", "label"
    features = {"label": "int64"}
    is_one_class = True

    def label(self, values: Sequence[str], separator: str = "") -> str:
        if len(values) != 1:
            raise Rejected(f"it has several labels ({abbreviate(values)})" if values else "its label is empty")
        return values[0]

    def classes(self, label: str) -> list[str]:
        return [label]

    def corrected(self, label: str, vocabulary: Vocabulary) -> str | None:
        return label and (vocabulary.renamed.get(label.strip(), label) or None)

    def class_names(self, vocabulary: Vocabulary, found: Iterable[str]) -> list[str]:
        names = vocabulary.names(found)
        if names and not vocabulary.published and all(map(_SMALL_NUMBER.fullmatch, names)):  # Digit 7 gets the id 7.
            return [str(number) for number in range(max(map(int, names)) + 1)]
        return names

    def encode(self, records: pa.Table, annotations: list[bytes], class_names: list[str]) -> dict[str, pa.Array]:
        ids = pc.index_in(records["label"].combine_chunks(), pa.array(class_names, pa.string()))
        return {"label": ids.cast(pa.int64())}

    def decode(self, features: Features, class_names: list[str]) -> str:
        return class_names[features["label"][0]]

    def batch(self, records: list[Features], class_names: list[str], size: Size, fit: str) -> Any:
        return column(records, "label", np.int64)

    def prediction(self, outputs: Any, decoding: Decoding) -> dict[str, Any]:
        best = likeliest(outputs, decoding.class_names, decoding.top)
        return best[0] | {"top": best}

    def certainty(self, prediction: dict[str, Any]) -> float:
        """Returns the margin between the two best classes."""
        best, second = prediction["top"][:2]
        return best["probability"] - second["probability"]
