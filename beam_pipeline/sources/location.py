"""The bounded look at an input from which its kind and layout are chosen."""

import dataclasses
import itertools
import posixpath

from shardmill import storage
from shardmill.images import image_names
from shardmill.storage import Entry

ENTRIES_LOOKED_AT = 20_000  # Only the choice rests on so few. The pipeline then lists everything.


@dataclasses.dataclass(frozen=True)
class Location:
    """One file, or the top of a folder, without what is hidden and without the output."""

    path: str
    output: str
    is_file: bool
    entries: list[Entry]

    @classmethod
    def look(cls, path: str, output: str) -> "Location":
        """Lists the path."""
        if found := storage.at(path).stat(path):
            return cls(path, output, True, [found._replace(name=posixpath.basename(path))])
        entries = itertools.islice(storage.at(path).children(path), ENTRIES_LOOKED_AT)
        visible = (entry for entry in entries if not image_names.is_litter(entry.name))
        return cls(path, output, False, sorted(entry for entry in visible if storage.join(path, entry.name) != output))

    @property
    def folder(self) -> str:
        """The folder itself, or the one that holds the file."""
        return posixpath.dirname(self.path) if self.is_file else self.path

    @property
    def files(self) -> dict[str, Entry]:
        """The files, by name."""
        return {entry.name: entry for entry in self.entries if not entry.is_folder}
