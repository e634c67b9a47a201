"""Regression: one number for each record."""

import collections
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.errors import Rejected
from shardmill.images.geometry import Size
from shardmill.targets.base import Counts, Decoding, Features, Target, column
from shardmill.targets.vocabulary import Vocabulary
from shardmill.text import abbreviate, number_text

_PLAIN = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_LARGEST = float(np.finfo(np.float32).max)
_MOST_STRATA, _FEWEST_PER_STRATUM = 20, 5
_BINS, _BY_VALUE = 10, "Images by their number"
_EXTREMES, _EXTREMES_KEPT = "extremes", 3
_FAR = 1000  # Times the range of the middle 80% of the values. Prices and counts have long tails.


def is_plain(text: str) -> bool:
    """Whether a text is a number such as -1234.5 or 1e-3."""
    return _PLAIN.fullmatch(text.strip()) is not None


def usual_range(values: NDArray[np.float64]) -> tuple[float, float]:
    """Returns the range outside which a value is so far from the others that it is probably a mistake."""
    low, high = np.quantile(values, [0.1, 0.9], method="nearest").tolist()
    reach = _FAR * (high - low) or math.inf
    return low - reach, high + reach


class Number(Target):
    """The label is the number, spelled in one way."""

    name = key = "number"
    features = {"number": "float"}
    predicted_type = pa.float64()

    def label(self, values: Sequence[str], separator: str = "") -> str:
        if len(values) != 1:
            raise Rejected(f"it has several numbers ({abbreviate(values)})" if values else "its number is missing")
        if not is_plain(values[0]) or abs(float(values[0])) > _LARGEST:
            raise Rejected(f"{abbreviate(values)!r} is not a plain number such as 1234.5, within the range of float32")
        return repr(float(values[0]) + 0.0).removesuffix(".0")

    def classes(self, label: str) -> list[str]:
        return []

    def describe(self, label: str) -> str:
        return label

    def corrected(self, label: str, vocabulary: Vocabulary) -> str | None:
        return label

    def strata(self, labels: list[str]) -> list[list[str]]:
        """Returns each number's range. The ranges hold about equally many records."""
        values, count = np.array(labels, float), min(_MOST_STRATA, len(labels) // _FEWEST_PER_STRATUM)
        edges = np.quantile(values, np.linspace(0, 1, count + 1), method="lower") if count else []
        # A value that is an edge may be very common, so it is a range by itself.
        is_common = np.isin(values, [edge for edge in edges if np.sum(values == edge) >= _FEWEST_PER_STRATUM])
        ranges = np.searchsorted(edges[1:-1], values)
        return [
            [label if is_own else f"range {at}"] for label, at, is_own in zip(labels, ranges, is_common, strict=True)
        ]

    def summarise(self, records: pa.Table) -> Counts:
        """Rounds to four digits, which bounds how many values differ. It also names the records at both ends."""
        found = sorted(zip(map(float, records["label"].to_pylist()), records["source"].to_pylist(), strict=True))
        ends = {*found[:_EXTREMES_KEPT], *found[-_EXTREMES_KEPT:]}
        rounded = ((_BY_VALUE, f"{value:.4g}") for value, _ in found)
        return collections.Counter([*rounded, *((_EXTREMES, f"{value} {source}") for value, source in ends)])

    def warnings(self, counts: Counts) -> list[str]:
        values, weights = _values(counts)
        low, high = usual_range(np.repeat(values, weights))
        ends = sorted(text.split(" ", 1) for title, text in counts if title == _EXTREMES)
        far = [f"{source} ({float(value):g})" for value, source in ends if not low <= float(value) <= high]
        return [f"These numbers lie very far from all the others, and may be mistakes: {abbreviate(far)}."] * bool(far)

    def histograms(self, counts: Counts) -> dict[str, dict[str, int]]:
        values, weights = _values(counts)
        if len(values) <= _BINS:
            return {_BY_VALUE: dict(zip(map(number_text, values), weights, strict=True))}
        heights, edges = np.histogram(values, _BINS, weights=weights)
        names = (f"{number_text(low)} to {number_text(high)}" for low, high in zip(edges, edges[1:], strict=False))
        return {_BY_VALUE: dict(zip(names, heights.tolist(), strict=True))}

    def encode(self, records: pa.Table, annotations: list[bytes], class_names: list[str]) -> dict[str, pa.Array]:
        return {"number": pa.array(np.array(records["label"].to_pylist(), float).astype(np.float32))}

    def decode(self, features: Features, class_names: list[str]) -> str:
        return self.label([str(features["number"][0])])

    def batch(self, records: list[Features], class_names: list[str], size: Size, fit: str) -> Any:
        return column(records, "number", np.float32)

    def output_width(self, classes: int) -> int:
        return 1

    def prediction(self, outputs: Any, decoding: Decoding) -> dict[str, Any]:
        return {"label": f"{outputs[0]:.6g}", "number": float(outputs[0])}


def _values(counts: Counts) -> tuple[list[float], list[int]]:
    """Returns the rounded values in order, and how many records have each."""
    found = sorted((float(value), count) for (title, value), count in counts.items() if title == _BY_VALUE)
    return [value for value, _ in found], [count for _, count in found]
