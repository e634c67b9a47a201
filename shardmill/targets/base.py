"""What each kind of target offers to the pipeline and to the readers."""

import abc
import collections
import dataclasses
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from shardmill.images.geometry import Size
from shardmill.text import natural_key

Features = dict[str, Any]  # A decoded Example: an array of values for each name.
Counts = collections.Counter[tuple[str, str]]  # By a histogram's title and then by its bin.


@dataclasses.dataclass(frozen=True)
class Target(abc.ABC):
    """A row's `label` is its target as text, and only the Target knows what that text means.

    The defaults here suit a label that is a set of classes, written as a JSON list.
    """

    declared: tuple[str, ...] = ()  # The classes that the input lists, in its order.
    # What corrections do to whole classes: a new name, or an empty one for a class that is dropped.
    renamed: Mapping[str, str] = dataclasses.field(default_factory=dict)

    name: ClassVar[str]  # As --target gives it.
    key: ClassVar[str]  # Its name among the readers' columns.
    features: ClassVar[dict[str, str]]  # The name and type of each feature that `encode` gives.
    list_features: ClassVar[frozenset[str]] = frozenset()  # Those that have any number of values.
    # The features that describe the image: the type of each, and the column of the index that holds it.
    image_features: ClassVar[dict[str, tuple[str, str]]] = {
        "image": ("bytes", "payload"),
        "height": ("int64", "height"),
        "width": ("int64", "width"),
        "channels": ("int64", "channels"),
        "encoding": ("bytes", "encoding"),
    }
    is_one_class: ClassVar[bool] = False  # Whether the label is itself the name of the record's only class.
    default_fit: ClassVar[str] = "crop"
    predicted_type: ClassVar[pa.DataType] = pa.string()  # Of what `prediction` gives under `key`.

    def label(self, values: Sequence[str]) -> str:
        """Returns the label for the values that an input gives one image. Raises Rejected."""
        return json.dumps(sorted(set(values)), ensure_ascii=False)

    def classes(self, label: str) -> list[str]:
        """Returns the classes that a label names."""
        return json.loads(label) if label else []

    def describe(self, label: str) -> str:
        """Returns a label as people read it."""
        return ", ".join(self.classes(label))

    def corrected(self, label: str) -> str | None:
        """Returns a label once whole classes have been renamed or dropped. None drops the record."""
        names = [self.renamed.get(name, name) for name in self.classes(label)]
        return label and Target.label(self, list(filter(None, names)))

    def strata(self, labels: list[str]) -> list[list[str]]:
        """Returns, for each of some records, the strata that each split should have its share of."""
        return list(map(self.classes, labels))

    def count_classes(self, labels: Mapping[str, int]) -> collections.Counter[str]:
        """Takes the number of records with each label, and returns the number with each class."""
        counts: collections.Counter[str] = collections.Counter()
        for label, records in labels.items():
            for name in self.classes(label):
                counts[name] += records
        return counts

    def class_names(self, found: Iterable[str], previous: list[str]) -> list[str]:
        """Returns all the classes, each at the position that is its id. An id that was published never changes."""
        declared = [self.renamed.get(name, name) for name in self.declared]
        return list(filter(None, dict.fromkeys([*previous, *declared, *sorted(found, key=natural_key)])))

    def joined(self, other: Self) -> Self | None:
        """Returns the target for two inputs together, or None if they do not fit."""
        return dataclasses.replace(self, declared=tuple(dict.fromkeys(self.declared + other.declared)))

    def summarise(self, records: pa.Table) -> Counts:
        """Returns counts about some rows of the index. They add up, and their size is bounded."""
        return Counts()

    def histograms(self, counts: Counts) -> dict[str, dict[str, int]]:
        """Returns what the summary and the report show of the counts of a whole dataset."""
        return {}

    def files(self, class_names: list[str]) -> dict[str, str]:
        """Returns the further files of a version, by name."""
        return {}

    def prediction(self, outputs: Any, class_names: list[str], thresholds: list[float], top: int) -> dict[str, Any]:
        """Returns what a model's outputs for one image say: the `label` as text, and the figures behind it."""
        raise NotImplementedError

    def certainty(self, prediction: dict[str, Any]) -> float:
        """Ranks predictions. A person's label for the lowest teaches a model the most."""
        return prediction.get("probability", 0.0)

    @abc.abstractmethod
    def encode(self, records: pa.Table, annotations: list[bytes], class_names: list[str]) -> dict[str, pa.Array]:
        """Returns the features for some rows of the index. A feature with several values is an array of lists."""

    @abc.abstractmethod
    def decode(self, features: Features, class_names: list[str]) -> str:
        """Returns the label of a stored record."""

    @abc.abstractmethod
    def batch(self, records: list[Features], class_names: list[str], size: Size, fit: str) -> Any:
        """Returns what the readers give beside images that they have fitted to `size`: an array, or a dict of them."""


def lists(rows: Iterable[Sequence[Any]], kind: pa.DataType) -> pa.Array:
    """Returns a feature with a list of values for each record."""
    return pa.array(list(rows), pa.large_list(kind))


def column(records: list[Features], feature: str, dtype: Any) -> Any:
    """Returns a feature that has one value in each record, as an array."""
    return np.array([record[feature][0] for record in records], dtype)


def likeliest(probabilities: Any, class_names: list[str], count: int) -> list[dict[str, Any]]:
    """Returns the `label` and the `probability` of so many classes, the most likely first."""
    best = np.argsort(-probabilities, kind="stable")[:count]
    return [{"label": class_names[number], "probability": float(probabilities[number])} for number in best]
