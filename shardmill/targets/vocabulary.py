"""The names of a dataset's classes and their ids, from one version to the next, for every target."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence

from shardmill.text import natural_key


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """A class is known by its name, and its id is its position in a list that only ever grows."""

    published: Sequence[str] = ()  # The last version's classes.
    class_lists: Sequence[Sequence[str]] = ((),)  # The classes that each input lists, in its own order.
    # What corrections do to whole classes: a new name, or an empty one for a class that is dropped.
    renamed: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def corrected(self, name: str) -> str:
        """Takes a class as an input names it, and returns its name in the dataset. That is empty if it is dropped."""
        return self.renamed.get(name, name)

    def for_saved_labels(self) -> "Vocabulary":
        """Returns the vocabulary for labels that a person chose among the dataset's own names.

        A name that a correction gives is final there, so two swapped classes are not swapped back.
        """
        new_names = set(self.renamed.values())
        return dataclasses.replace(
            self, renamed={old: new for old, new in self.renamed.items() if old not in new_names}
        )

    @functools.cached_property
    def listed(self) -> list[str]:
        """The classes that the inputs list, under the inputs' names."""
        return list(dict.fromkeys(name for names in self.class_lists for name in names if name))

    def names(self, found: Iterable[str]) -> list[str]:
        """Returns the published classes, then those that the inputs list, and then any others that were `found`."""
        return self._extended([*map(self.corrected, self.listed), *sorted(found, key=natural_key)])

    @functools.cached_property
    def numbered(self) -> list[str]:
        """The classes for inputs that give numbers, as masks do. A number that no list names is named by itself.

        A first build keeps the input's numbers. So a renamed class stays in its place, and one that is dropped or
        merged into another leaves its place unused. The list runs on past the numbers that occur.
        """
        unlisted = map(str, range(min(map(len, self.class_lists)), 256))
        new_names, places = set(self.renamed.values()), dict[str, None]()
        for name in dict.fromkeys([*self.listed, *unlisted]):
            new_name = self.corrected(name)
            has_own_place = new_name in self.listed or new_name in places
            places[name if not new_name or has_own_place or name in new_names else new_name] = None
            if self.listed and name == self.listed[-1]:
                places |= dict.fromkeys(filter(None, map(self.corrected, self.listed)))
        return self._extended([*places, *sorted(new_names)])

    def _extended(self, names: Iterable[str]) -> list[str]:
        # An earlier release could give two ids one name.
        published = [
            f"{name} ({number})" if self._first_ids[name] < number else name
            for number, name in enumerate(self.published)
        ]
        return list(filter(None, dict.fromkeys([*published, *names])))

    @functools.cached_property
    def _first_ids(self) -> dict[str, int]:
        return {name: number for number, name in reversed(list(enumerate(self.published)))}
