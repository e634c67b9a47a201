"""Multi-label classification: any number of classes for each record."""

import ast
import collections
import json
import re
import unicodedata
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.errors import Rejected
from shardmill.images.geometry import Size
from shardmill.targets.base import Counts, Decoding, Features, Target, likeliest, lists
from shardmill.text import abbreviate

PUNCTUATION, SPACES = r"[,;|]", r"[,;|\s]"
_WRITTEN_LIST = re.compile(r"\[\s*(?:(['\"]).*\1|[0-9, ]*)\s*\]|\{\s*(['\"]).*\2\s*\}", re.DOTALL)
_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[0-9]+""", re.DOTALL)
_PER_IMAGE = "Images by their number of tags"


def is_written_list(text: str) -> bool:
    """Whether a cell holds a list as Python, NumPy or JSON writes it, such as ['a', 'b']."""
    return _WRITTEN_LIST.fullmatch(text) is not None


def _divided(value: str, separator: str) -> list[str]:
    if is_written_list(value):  # Item by item, since NumPy writes no commas between them.
        return [unicodedata.normalize("NFC", _unquoted(item)) for item in _ITEM.findall(value)]
    return re.split(separator, value.strip("[]")) if separator else [value]


def _unquoted(item: str) -> str:
    """Returns the text of one item of a list, whose escapes are Python's or JSON's. Raises Rejected."""
    if "\\" not in item:
        return item if item.isdigit() else item[1:-1]
    try:
        with warnings.catch_warnings(action="ignore"):  # Python keeps a backslash that escapes nothing, and warns.
            text = ast.literal_eval(item.replace("\\/", "/"))
        return text.encode("utf-16", "surrogatepass").decode("utf-16")  # JSON writes an emoji as two escapes.
    except (ValueError, SyntaxError):
        raise Rejected(f"its tag {abbreviate([item])} has a backslash that begins no valid escape") from None


def as_cell(tags: list[str]) -> str:
    """Returns text that is read as these tags again. It is a JSON list if commas would not do."""
    is_plain = tags and not re.search(rf"{PUNCTUATION}|[\[\]]", "".join(tags))
    return ", ".join(tags) if is_plain else json.dumps(tags, ensure_ascii=False)


class Tags(Target):
    """A value is divided at the separator, unless it is a written list."""

    name = key = "tags"
    features = {"tags": "int64"}
    list_features = frozenset(features)
    predicted_type = pa.list_(pa.string())

    def label(self, values: Sequence[str], separator: str = "") -> str:
        return super().label([tag.strip() for value in values for tag in _divided(value, separator) if tag.strip()])

    def summarise(self, records: pa.Table) -> Counts:
        return collections.Counter((_PER_IMAGE, str(len(self.classes(one)))) for one in records["label"].to_pylist())

    def histograms(self, counts: Counts) -> dict[str, dict[str, int]]:
        return {_PER_IMAGE: {key[1]: counts[key] for key in sorted(counts, key=lambda key: int(key[1]))}}

    def encode(self, records: pa.Table, annotations: list[bytes], class_names: list[str]) -> dict[str, pa.Array]:
        ids = {name: number for number, name in enumerate(class_names)}
        found = (sorted(map(ids.__getitem__, self.classes(label))) for label in records["label"].to_pylist())
        return {"tags": lists(found, pa.int64())}

    def decode(self, features: Features, class_names: list[str]) -> str:
        return super().label([class_names[number] for number in features.get("tags", [])])

    def batch(self, records: list[Features], class_names: list[str], size: Size, fit: str) -> Any:
        multi_hot = np.zeros((len(records), len(class_names)), np.float32)
        for row, record in zip(multi_hot, records, strict=True):
            row[np.array(record.get("tags", []), np.int64)] = 1
        return multi_hot

    def prediction(self, outputs: Any, decoding: Decoding) -> dict[str, Any]:
        """`probability` is the confidence of the least certain decision about a tag."""
        class_names, top, is_chosen = decoding.class_names, decoding.top, outputs >= decoding.thresholds
        tags = [class_names[number] for number in np.flatnonzero(is_chosen)]
        least = float(np.where(is_chosen, outputs, 1 - outputs).min())
        return {"label": as_cell(tags), "tags": tags, "probability": least, "top": likeliest(outputs, class_names, top)}
