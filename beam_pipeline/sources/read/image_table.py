"""Tables whose rows name image files. The files are listed and joined with the rows, so a row costs no request."""

import contextlib
import posixpath
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from beam_pipeline.sources import base
from beam_pipeline.sources.files import patterns, tree
from beam_pipeline.sources.files.tree import File, Walk
from beam_pipeline.sources.read import fields, file_joins, reader
from beam_pipeline.sources.read.fields import Fields
from beam_pipeline.sources.read.file_joins import FILES, FOLDERS, ITEMS, NAMES, Claim
from beam_pipeline.sources.read.table import Piece, TableReader
from beam_pipeline.sources.tables.table_files import RowsTree
from beam_pipeline.staging import batches, rows
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.joins import Keyed, Received
from beam_pipeline.staging.rows import Rows
from shardmill import storage
from shardmill.format import file_stamps, inventory
from shardmill.images import image_names
from shardmill.options import as_list


class ImageTableReader(TableReader):
    """In the joins a file goes by its full path, since the rows and the input may start from different folders."""

    @property
    def joins(self) -> set[int]:
        return super().joins | {FOLDERS, FILES, ITEMS, NAMES}

    @property
    def _listed_folder(self) -> str | None:
        """The folder of the tree that is listed in full. Beside a table that is the whole input, there is none."""
        if self.files.tree.containers:
            return ""
        return None if self.files.file or isinstance(self.files.tree, RowsTree) else self.files.within

    def tasks(self, staging: Staging) -> Iterable[Any]:
        yield from super().tasks(staging)
        if (top := self._listed_folder) is not None:
            texts = (text for part in self.parts for text in as_list(part.image))
            starts = [patterns.pattern(text).folder for text in texts if self.images == self.files.tree]
            yield from file_joins.walks(self.files.tree, tree.with_those_above(starts, [top]))

    def scan(self, task: Walk | list[Piece], staging: Staging) -> Iterator[Rows | Keyed]:
        if not isinstance(task, Walk):
            yield from super().scan(task, staging)
            return
        own = self.files.tree
        for chunk in file_joins.in_chunks(own.files(task, staging)):
            inside = [file for file in chunk if self.files.holds(file.source)]
            outside = [file for file in chunk if not self.files.holds(file.source)] if chunk != inside else []
            yield from _offered(inside, f"{own.root}/", Claim.LISTED, bool(own.containers))
            yield from _offered(outside, f"{own.root}/", Claim.NEARBY, bool(own.containers))

    def with_all_fields(self, number: int, table: int, items: Fields) -> Iterator[Rows | Keyed]:
        blocks = fields.row_numbers(items) // batches.BATCH_ROWS  # Neighbours stay together, and so in their order.
        distinct, places = np.unique(blocks, return_inverse=True)
        homes = rows.hashes([f"{table} {block}" for block in distinct])[places]
        yield Keyed(ITEMS, ("items", table), items, homes)
        listed = None if self._listed_folder is None else f"{self.files.tree.path(self._listed_folder)}/"
        for template in as_list(self.parts[number].image):
            paths = self._paths(fields.paths(items, template))
            yield file_joins.requests((), paths, homes)
            if others := [one for one in set(map(base.folder_of, paths)) if one and not one.startswith(listed or "\0")]:
                yield Keyed(FOLDERS, ("folders",), pa.table([others], ["path"]), file_joins.keys(others), len(items))

    def _paths(self, names: list[str]) -> list[str]:
        """Returns the full path of each name of an image. An empty name has none."""
        images, start = self.images, f"{self.images.root}/"
        return [
            name and (fields.tidy(images.path(name)) if name[0] in "./" or "://" in name else start + name)
            for name in names
        ]

    def join(self, received: Received) -> Iterator[Rows | Keyed]:
        steps = {FOLDERS: self._nearby, FILES: file_joins.exact_answers, ITEMS: self._listed, NAMES: self._unused}
        return steps.get(received.join, super().join)(received)

    def _nearby(self, received: Received) -> Iterator[Keyed]:
        folders = sorted({path for _, table in received.of("folders") for path in table["path"].to_pylist()})
        files = (reader.with_valid_name(file) for folder in folders for file in _files_directly_in(folder))
        for chunk in base.chunks(files, base.CHUNK_ROWS):
            yield from _offered(chunk, "", Claim.NEARBY)

    def _listed(self, received: Received) -> Iterator[Rows | Keyed]:
        known = {file[0]: file[1:] for file in file_joins.files_in(received)}

        def in_listing(names: list[str]) -> list[File | None]:
            found = map(known.get, self._paths(names))
            return [rest and File(name, *rest) for name, rest in zip(names, found, strict=True)]

        # Listing misses a file in a hidden folder, or one that a disk finds under another case.
        finders = [in_listing] if self.images.containers else [in_listing, self.images.find]
        for (table,), items in received.of("items"):
            items = fields.in_order(items)
            files = self.files_of(table, items, *finders)
            yield from rows.slices(self.rows_of(table, items, files), fields.row_numbers(items) // batches.BATCH_ROWS)
            paths = self._paths([file.source for file in files if file.size or file.stamp])
            yield file_joins.claims(paths, Claim.INPUT)
            yield file_joins.folder_marks(NAMES, (), paths)

    def _unused(self, received: Received) -> Iterator[Rows]:
        used, root, skipped = self.used_paths, f"{self.files.tree.root}/", []
        found = [(path, claim) for path, claim, _ in file_joins.unclaimed(received) if path not in used]
        are_among_images = file_joins.are_in_marked_folders(received, (), [path for path, _ in found])
        for (path, claim), is_among_images in zip(found, are_among_images, strict=True):
            name, lacks_a_row = path.removeprefix(root), is_among_images and image_names.has_image_extension(path)
            if claim == Claim.LISTED:
                is_hidden = image_names.is_hidden(name)
                skipped.append((name, inventory.HIDDEN if is_hidden else inventory.NO_ROW * lacks_a_row))
            # The images around one table may be those of another input.
            elif lacks_a_row and self.is_only_input and not posixpath.basename(path).startswith("."):
                skipped.append((name, inventory.NO_ROW))
        yield reader.other_rows(skipped)

    def unlisted_paths(self) -> Iterable[str]:
        return ()


def _offered(files: list[File], start: str, claim: Claim, are_members: bool = False) -> Iterator[Keyed]:
    """Sends listed files, whose paths have this start, to the rows that ask for them."""
    paths = [start + file.source for file in files]
    hashes = file_joins.keys(paths)
    table = rows.put(tree.as_rows(files), source=paths)
    # Of a compressed archive, only the members that may be images have been copied to where they can be read.
    is_usable = ~rows.are_empty(table, "container") | (not are_members)
    yield Keyed(FILES, ("files",), table.filter(is_usable), hashes[is_usable])
    yield file_joins.claims(paths, claim, hashes=hashes)


def _files_directly_in(folder: str) -> Iterator[File]:
    """Yields nothing if the folder may not be listed. Its files are then looked up one by one."""
    with contextlib.suppress(OSError, ValueError):
        entries = storage.at(folder).children(folder.rstrip("/") or "/")
        yield from (File(folder + one.name, one.size, file_stamps.of(one)) for one in entries if not one.is_folder)
