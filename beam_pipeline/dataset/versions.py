"""The version folders of an output: claiming the next, clearing what dead builds left, and pruning.

A version's folder holds a claim marker from before its first file until after it is published.
"""

import contextlib
import dataclasses
import json
import re
import threading
import time
import weakref
from collections.abc import Container, MutableMapping
from typing import Any

from shardmill import storage
from shardmill.errors import ShardmillError
from shardmill.format.manifest import MANIFEST, Dataset, Manifest
from shardmill.storage.local import UNFINISHED_FILE, locked
from shardmill.text import abbreviate

CLAIM = ".claim"
STALE_AFTER_SECONDS = 7 * 24 * 3600  # For a build that holds no lock, and so may be alive elsewhere.

# A lock for each build whose output is in a bucket, where no file can be locked.
_FINISHING: MutableMapping[str, threading.Lock] = weakref.WeakValueDictionary()
_VERSION = re.compile(r"v([1-9][0-9]*)")
_HARMLESS = re.compile(
    rf"\.(build|publish|swap)\.lock|\.staging-[0-9a-f]{{32}}|\.stamps|\.DS_Store|lost\+found|{UNFINISHED_FILE.pattern}"
)
_SCRATCH = re.compile(rf"\.staging-[0-9a-f]{{32}}/.*|\.swap\.lock|(.*/)?{UNFINISHED_FILE.pattern}")
# Only names that a build writes are ever deleted.
_WRITTEN = re.compile(
    r"(train|eval|test|all)/part-[0-9]{5}-of-[0-9]{5}\.tfrecord(\.gz|\.zz)?|index/part-[0-9]+\.parquet"
    r"|manifest\.json|(rejected|corrections)\.csv|report\.html|recipe\.yaml|(schema|label_map)\.pbtxt"
    r"|dataset_info\.json|features\.json|sketches/[0-9]+-of-[0-9]+-[0-9a-f]+\.bin"
    rf"|{_SCRATCH.pattern}"
)


@dataclasses.dataclass(frozen=True)
class Claim:
    """One build's right to write the folder of one version."""

    root: str
    version: int
    build_id: str
    after: int | None  # The version that was current when the build began.

    @property
    def folder(self) -> str:
        return storage.join(self.root, f"v{self.version}")

    @property
    def staging(self) -> str:
        return storage.join(self.folder, f".staging-{self.build_id}")

    def made(self, manifest: Manifest) -> bool:
        """Whether the version is this claim's. A pipeline that is run twice has the same id both times."""
        return (manifest.build_id, manifest.version) == (self.build_id, self.version)


def one_build_at_a_time(root: str) -> contextlib.AbstractContextManager[object]:
    """Returns a lock on a local output. It fails at once if another build holds it."""
    refusal = f"Another build is writing to {root}. Run this one when it has finished."
    return locked(storage.join(root, ".build.lock"), if_held=refusal)


def current(root: str) -> Manifest | None:
    """Returns the published version, if any. Refuses a folder that holds other things."""
    store, path = storage.at(root), storage.join(root, MANIFEST)
    if store.stat(root):
        raise ShardmillError(f"--output={root} is a file. Give a new or empty folder.")
    others = [] if store.stat(path) else _other_things(root)
    # Read after the listing, in case another build has just published.
    if store.stat(path):
        dataset = Dataset.open(root)
        if dataset.root != root:
            raise ShardmillError(f"--output={root} is one version of a dataset. Give the folder above it.")
        return dataset.manifest
    if others:
        raise ShardmillError(
            f"--output={root} holds other things ({abbreviate(others)}) and no {MANIFEST}. Give a new or empty folder, "
            f"or, if this was a dataset, copy the newest vN/{MANIFEST} into it."
        )
    return None


def _other_things(root: str) -> list[str]:
    entries = (entry for entry in storage.at(root).children(root) if not _HARMLESS.fullmatch(entry.name))
    return sorted(entry.name for entry in entries if not (entry.is_folder and _is_unpublished(root, entry.name)))


def _is_unpublished(root: str, name: str) -> bool:
    names = [entry.name for entry in storage.at(root).children(storage.join(root, name))]
    return bool(_VERSION.fullmatch(name)) and (CLAIM in names or all(map(_HARMLESS.fullmatch, names)))


def _numbers(root: str) -> list[int]:
    matches = (_VERSION.fullmatch(entry.name) for entry in storage.at(root).children(root))
    return sorted(int(match[1]) for match in matches if match)


def claim(root: str, build_id: str, holds_lock: bool) -> Claim:
    """Reserves the next version's folder for a build, or finds the one that this build has reserved already."""
    previous = current(root)
    after = previous.version if previous else None
    markers = _markers(root)
    for version, found in markers.items():
        if found and found["build_id"] == build_id:
            return Claim(root, version, build_id, found["after"])
    _clear_leftovers(root, markers, after, holds_lock)
    store = storage.at(root)
    marker = json.dumps({"build_id": build_id, "began": time.time(), "holds_lock": holds_lock, "after": after}).encode()
    version = max([after or 0, *_numbers(root)]) + 1
    while True:
        folder = storage.join(root, f"v{version}")
        if store.compare_and_swap(storage.join(folder, CLAIM), None, marker):
            if not store.stat(storage.join(folder, MANIFEST)):
                return Claim(root, version, build_id, after)
            store.delete(storage.join(folder, CLAIM))  # Claimed and published since we listed the folder.
        version += 1


def _markers(root: str) -> dict[int, dict[str, Any] | None]:
    """Returns the claim marker of each version's folder, or None where it has none."""
    store, numbers = storage.at(root), _numbers(root)
    found = store.each(store.read_if_present, [storage.join(root, f"v{version}", CLAIM) for version in numbers])
    return {version: json.loads(data) if data else None for version, data in zip(numbers, found, strict=True)}


def clear_leftovers(root: str, published: int, holds_lock: bool) -> None:
    """Deletes what dead builds have left."""
    _clear_leftovers(root, _markers(root), published, holds_lock)


def _clear_leftovers(
    root: str, markers: dict[int, dict[str, Any] | None], published: int | None, holds_lock: bool
) -> None:
    store = storage.at(root)
    for version, marker in markers.items():
        if marker is None:
            if holds_lock:  # A killed build's last worker may have written after its claim was released.
                store.delete_within(storage.join(root, f"v{version}"), _SCRATCH.fullmatch)
            continue
        dead = (holds_lock and marker["holds_lock"]) or time.time() - marker["began"] > STALE_AFTER_SECONDS
        if dead or version == published:
            release(Claim(root, version, marker["build_id"], None))
    if holds_lock:
        for entry in store.children(root):
            if UNFINISHED_FILE.fullmatch(entry.name):
                store.delete(storage.join(root, entry.name))


def is_held(claim: Claim) -> bool:
    """Whether the folder is still reserved for this build."""
    data = storage.at(claim.root).read_if_present(storage.join(claim.folder, CLAIM))
    return data is not None and json.loads(data)["build_id"] == claim.build_id


def finishing(claim: Claim) -> contextlib.AbstractContextManager[object]:
    """Returns a lock that publishing and releasing both take.

    Ctrl-C releases a claim while a worker may be publishing it.
    """
    if storage.is_remote(claim.root):
        return _FINISHING.setdefault(claim.build_id, threading.Lock())
    return locked(storage.join(claim.root, ".publish.lock"))


def release(claim: Claim) -> None:
    """Ends a build: its scratch files go, and its whole folder too unless it was published."""
    with finishing(claim):
        if not is_held(claim):
            return
        store, published = storage.at(claim.root), current(claim.root)
        is_published = published is not None and claim.made(published)
        store.delete_within(claim.folder, (_SCRATCH if is_published else _WRITTEN).fullmatch)
        store.delete_within(claim.folder, CLAIM.__eq__)


def prune(root: str, newest: int, keep: int, spared: Container[int] = ()) -> None:
    """Deletes all but the last `keep` versions up to `newest`. The `spared` and those that builds have claimed stay."""
    store = storage.at(root)
    kept = 0
    for version in reversed([number for number in _numbers(root) if number <= newest]):
        folder = storage.join(root, f"v{version}")
        if store.stat(storage.join(folder, CLAIM)) and version != newest:
            continue
        if kept < keep:
            kept += store.stat(storage.join(folder, MANIFEST)) is not None
        elif version not in spared:
            store.delete_within(folder, MANIFEST.__eq__)  # First, so that half a version never opens.
            store.delete_within(folder, _WRITTEN.fullmatch)
