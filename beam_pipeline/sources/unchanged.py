"""An input of containers that are all as the last version found them, so that none needs to be opened."""

import hashlib
import itertools
import os
from collections.abc import Iterator
from typing import Any

from beam_pipeline.sources import base
from beam_pipeline.sources.evidence import MOST_CONTAINERS
from beam_pipeline.sources.files import tree
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.rows import Rows
from shardmill import storage
from shardmill.format.manifest import Manifest
from shardmill.images import image_names


def signature(inputs: list[Any], output: str) -> str:
    """A hash of the names, sizes and stamps of all the files. It is empty if these do not tell the content."""
    found = []
    for data in inputs:
        if not isinstance(data, str | os.PathLike):
            return ""
        path = storage.normalise(data)
        store = storage.at(path)
        file = store.stat(path)
        entries = [file] if file else store.walk(path, output)
        visible = (entry for entry in entries if file or not image_names.is_hidden(entry.name))
        listed = list(itertools.islice(visible, 2 * MOST_CONTAINERS))
        if not 0 < len(listed) < 2 * MOST_CONTAINERS:
            return ""
        found.append((path, sorted((entry.name, tree.file_version(entry)) for entry in listed)))
    return hashlib.sha256(ascii(found).encode()).hexdigest()


class Unchanged(base.Source[None]):
    """It has no tasks: the pipeline takes every row from the last version's index."""

    def __init__(self, previous: Manifest) -> None:
        self._recorded, self.build_id = previous.source, previous.build_id
        self.kind, self.root = previous.source["kind"], previous.source["path"]
        self.has_images, self.has_labels, self.columns = True, previous.has_labels, previous.columns
        self.has_groups, self.has_own_split = previous.source["grouped"], previous.source["split"] == "input"

    @property
    def description(self) -> str:
        return self._recorded["description"]

    def recorded(self) -> dict[str, Any]:
        return self._recorded

    def examples(self) -> Iterator[base.Example]:
        return iter(())

    def tasks(self, staging: Staging) -> Iterator[None]:
        return iter(())

    def scan(self, task: None, staging: Staging) -> Iterator[Rows]:
        return iter(())

    def read(self, table: Rows) -> Iterator[base.Image]:
        return iter(())
