"""`DIR/.stamps/`: the files that have been touched since the current version, and whose images are the same.

Such files make no new version, so the index cannot learn their new stamps. Without these notes, which have the
index's own form, they would be read again by every build. The listing that such a build has seen lies here too.
"""

import contextlib
import re
from collections.abc import Sequence

import msgspec

from shardmill import storage
from shardmill.format.manifest import Listing, Manifest

FOLDER = ".stamps"
_NOTE = re.compile(r"[0-9a-f]{32}-[0-9]+\.parquet")
_LISTING = "listing.json"


def files(root: str) -> list[str]:
    """Returns the paths of the notes, relative to the output."""
    names = (entry.name for entry in storage.at(root).children(storage.join(root, FOLDER)))
    return [f"{FOLDER}/{name}" for name in sorted(names) if _NOTE.fullmatch(name)]


def replace(root: str, build_id: str, staged: Sequence[str]) -> None:
    """Puts one build's notes in the place of all earlier ones."""
    store, folder = storage.at(root), storage.join(root, FOLDER)
    for number, path in enumerate(staged):
        store.link(path, storage.join(folder, f"{build_id}-{number}.parquet"))
    store.delete_within(
        folder, lambda name: name == _LISTING or (_NOTE.fullmatch(name) and not name.startswith(build_id))
    )


def listing(root: str, version: Manifest) -> Listing | None:
    """Returns the listing of the last build since this version, if there has been one."""
    with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):  # Without it, a build only takes longer.
        return msgspec.json.decode(storage.read(storage.join(root, FOLDER, _LISTING)), type=dict[str, Listing]).get(
            version.build_id
        )
    return None


def note_listing(root: str, version: Manifest, found: Listing) -> None:
    """Keeps the listing and the warnings of a build that has made no version."""
    storage.write(storage.join(root, FOLDER, _LISTING), msgspec.json.encode({version.build_id: found}))
