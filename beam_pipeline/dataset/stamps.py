"""`DIR/.stamps/`: the files that have been touched since the current version, and whose pictures are the same.

Such files make no new version, so the index cannot learn their new stamps. Without these notes, which have the
index's own form, they would be read again by every build.
"""

import re
from collections.abc import Sequence

from shardmill import storage

FOLDER = ".stamps"
_NOTE = re.compile(r"[0-9a-f]{32}-[0-9]+\.parquet")


def files(root: str) -> list[str]:
    """Returns the paths of the notes, relative to the output."""
    names = (entry.name for entry in storage.at(root).children(storage.join(root, FOLDER)))
    return [f"{FOLDER}/{name}" for name in sorted(names) if _NOTE.fullmatch(name)]


def replace(root: str, build_id: str, staged: Sequence[str]) -> None:
    """Puts one build's notes in the place of all earlier ones."""
    store, folder = storage.at(root), storage.join(root, FOLDER)
    for number, path in enumerate(staged):
        store.link(path, storage.join(folder, f"{build_id}-{number}.parquet"))
    store.delete_within(folder, lambda name: _NOTE.fullmatch(name) and not name.startswith(build_id))
