"""What each kind of target offers to the pipeline and to the readers."""

import abc
from collections.abc import Iterable

import pyarrow as pa

from shardmill.text import natural_key


class Target(abc.ABC):
    """A row's `label` is its target as text. Only the Target knows what that text means."""

    name: str
    features: dict[str, str]  # The name and type of each feature that `encode` gives.

    @abc.abstractmethod
    def encode(self, labels: pa.Array, class_names: list[str]) -> dict[str, pa.Array]:
        """Returns the features of a batch of records. A class's id is its position in `class_names`."""

    def class_names(self, found: Iterable[str], previous: list[str]) -> list[str]:
        """Returns all the classes, each at the position that is its id. An id that was published never changes."""
        return previous + sorted(set(found) - set(previous) - {""}, key=natural_key)
