"""What each kind of target offers to the pipeline and to the readers."""

import abc
import collections
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.images import shapes
from shardmill.images.geometry import Region, Size
from shardmill.targets.vocabulary import Vocabulary

Features = dict[str, Any]  # A decoded Example: an array of values for each name.
Counts = collections.Counter[tuple[str, str]]  # By a histogram's title and then by its bin.


class Decoding(NamedTuple):
    """What it takes to turn a model's outputs for one image into an answer."""

    class_names: list[str]
    thresholds: list[float]  # For each tag, or the one for all boxes.
    top: int  # How many of the likeliest classes to give.
    region: Region  # Where the upright original lies in the model's input.


class Target(abc.ABC):
    """A row's `label` is its target as text, and only the Target knows what that text means.

    A Target holds no state. The defaults here suit a label that is a set of classes, written as a JSON list.
    """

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
    default_fit: ClassVar[str] = "stretch"
    largest_default_side: ClassVar[int] = shapes.LARGEST_DEFAULT_SIDE  # Readers scale larger images down to it.
    may_relabel_one_image: ClassVar[bool] = True
    unit: ClassVar[str] = ""  # What the histogram by class counts, such as objects. Empty if there is none.
    disagreement: ClassVar[str] = "the same image, or nearly the same, appears under two labels"
    predicted_type: ClassVar[pa.DataType] = pa.string()  # Of the column `predicted` in a table of predictions.
    predicted_columns: ClassVar[dict[str, pa.DataType]] = {}  # The further ones of this target.
    decoding_steps: ClassVar[Sequence[str]] = ()  # What `prediction` does, if that is more than taking the likeliest.

    def label(self, values: Sequence[str], separator: str = "") -> str:
        """Returns the label for the values that an input gives one image. Raises Rejected.

        `separator` is a regex that divides one value into several, for a target that takes several.
        """
        return json.dumps(sorted(set(values)), ensure_ascii=False)

    def classes(self, label: str) -> list[str]:
        """Returns the classes that a label names."""
        return json.loads(label) if label else []

    def describe(self, label: str) -> str:
        """Returns a label as people read it."""
        return ", ".join(self.classes(label))

    def corrected(self, label: str, vocabulary: Vocabulary) -> str | None:
        """Returns a label once whole classes have been renamed or dropped. None drops the record."""
        return label and Target.label(self, list(filter(None, map(vocabulary.corrected, self.classes(label)))))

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

    def class_names(self, vocabulary: Vocabulary, found: Iterable[str]) -> list[str]:
        """Returns all the classes of a version whose records have those `found`, each at the position of its id."""
        return vocabulary.names(found)

    def summarise(self, records: pa.Table) -> Counts:
        """Returns counts about some rows of the index. They add up, and their size is bounded."""
        return Counts()

    def histograms(self, counts: Counts) -> dict[str, dict[str, int]]:
        """Returns what the summary and the report show of the counts of a whole dataset."""
        return {}

    def warnings(self, counts: Counts) -> list[str]:
        """Returns what a user should hear about the counts of a whole dataset."""
        return []

    def files(self, class_names: list[str]) -> dict[str, str]:
        """Returns the further files of a version, by name."""
        return {}

    def stored_annotation(self, features: Features) -> bytes:
        """Returns a stored record's boxes or mask in the form that `encode` takes, if the target has those."""
        return b""

    def sidecars(self, features: Features) -> dict[str, bytes]:
        """Returns the content of each file that `restore` puts beside an image, by the end of its name."""
        return {}

    def output_width(self, classes: int) -> int:
        """Returns the length of the last axis of a model's main output."""
        return classes

    @abc.abstractmethod
    def prediction(self, outputs: Any, decoding: Decoding) -> dict[str, Any]:
        """Returns what a model's outputs for one image say: the `label` as text, and the figures behind it."""

    def predicted_classes(self, prediction: dict[str, Any]) -> Any:
        """Returns the class or the classes that a prediction names, or its number. Its type is `predicted_type`."""
        return prediction[self.key]

    def predicted_cells(self, prediction: dict[str, Any]) -> dict[str, Any]:
        """Returns a prediction's cell in each of the `predicted_columns`."""
        return {}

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
