"""One archive, or a folder of archives, seen as the files that unpacking would give."""

import dataclasses
import functools
import io
import itertools
from collections.abc import Iterator
from typing import IO

from beam_pipeline.sources import base
from beam_pipeline.sources.files import archives, sampling, tree
from beam_pipeline.sources.files.copies import Copies
from beam_pipeline.sources.files.tree import File, Tree, Walk
from beam_pipeline.staging import rows
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.row_types import InputRow
from beam_pipeline.staging.rows import Rows
from shardmill import storage
from shardmill.errors import Rejected, ShardmillError
from shardmill.images import image_names
from shardmill.storage import Range

TABLE_EXTENSIONS = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".parquet")
_TABLE_BYTES_KEPT = 128 << 20


@dataclasses.dataclass
class ArchiveTree(Tree):
    """`root` is an archive or a folder. In a folder, the members of `a/b.zip` are named as if they lay in `a/b/`."""

    file_versions: dict[str, str]  # By the archive's name. That is "." if the root is the archive.
    catalogue: tuple[Staging, list[Range]] | None = None  # Where the InputRows of all the members are staged.

    @property
    def containers(self) -> dict[str, str]:
        return self.file_versions

    def _members(self, archive: str) -> Iterator[archives.Member]:
        if archive == ".":
            return archives.members(self.root)
        found, folder = archives.members(self.path(archive)), archives.SUFFIX.sub("/", archive)
        return (member._replace(file=member.file._replace(source=folder + member.file.source)) for member in found)

    @functools.cached_property
    def _seen(self) -> tuple[sampling.Folder, set[int], dict[str, bytes]]:
        """One pass over some archives: their folders, a hash of each name, and what may be tables."""
        top = sampling.Folder() if "." in self.file_versions else sampling.at_folder(self.root, self.output)
        names, tables, room = set(), {}, _TABLE_BYTES_KEPT
        folder_at, chosen = functools.cache(top.below), sampling.informative(sorted(self.file_versions))
        for archive in self.file_versions.keys() - chosen:
            folder_at(archives.SUFFIX.sub("", archive)).is_listed = False
        for file, content in itertools.chain.from_iterable(map(self._members, chosen)):
            folder, _, name = file.source.rpartition("/")
            if name and not image_names.is_hidden(file.source):
                folder_at(folder).add(name)
                names.add(hash(file.source))
                if not file.container and name.lower().endswith(TABLE_EXTENSIONS) and file.size <= room:
                    tables[file.source], room = content(), room - file.size
        return top, names, tables

    @functools.cached_property
    def top(self) -> sampling.Folder:
        return self._seen[0]

    def walks(self, tops: list[str]) -> Iterator[Walk]:
        return (Walk([], archive=archive) for archive in self.file_versions)

    def files(self, walk: Walk, staging: Staging) -> Iterator[File]:
        seen: set[int] = set()
        with Copies(staging) as copies:
            for file, content in self._members(walk.archive):
                if hash(file.source) in seen:
                    file = file._replace(reason="the archive holds an earlier file of this name")
                seen.add(hash(file.source))
                yield copies.add(file, content()) if not file.container and _may_be_needed(file) else file

    def indexed(self, staging: Staging) -> "ArchiveTree":
        files = (file for walk in self.walks([]) for file in self.files(walk, staging) if _may_be_needed(file))
        tables = (InputRow.new(len(chunk), **tree.columns(chunk)) for chunk in base.chunks(files, base.CHUNK_ROWS))
        return dataclasses.replace(self, catalogue=(staging, staging.save(tables)))

    def find(self, names: list[str]) -> list[File | None]:
        if not (self.catalogue and names):  # The launcher asks only whether a file is there.
            return [File(name) if hash(name) in self._seen[1] else None for name in names]
        staging, places = self.catalogue
        wanted = InputRow.new(len(names), source=names)
        found: dict[str, File] = {}
        for place in places:
            members = staging.load(InputRow, [place])
            matches = members.filter(rows.look_up(members, wanted, "source")[0])
            found |= {file.source: file for file in map(File._make, rows.tuples(matches, *File._fields))}
        return [found.get(name) for name in names]

    def open(self, name: str) -> IO[bytes]:
        if "." not in self.file_versions and super().find([name])[0]:
            return super().open(name)
        if self.catalogue:
            if file := self.find([name])[0]:
                with storage.at(file.container).open(file.container) as stream:
                    try:
                        return io.BytesIO(archives.read_member(stream, file))
                    except Rejected as reason:
                        raise ShardmillError(f"{self.path(name)} cannot be read: {reason}.") from None
        elif name in self._seen[2]:
            return io.BytesIO(self._seen[2][name])
        else:
            inside = (one for one in self.file_versions if one == "." or name.startswith(archives.SUFFIX.sub("/", one)))
            for file, content in itertools.chain.from_iterable(map(self._members, inside)):
                if file.source == name and _may_be_needed(file):
                    return io.BytesIO(content())
        raise ShardmillError(f"{self.path(name)} is missing or over 500 MB. Unpack the archive, and give its folder.")

    def is_image(self, name: str) -> bool:
        return image_names.extension(name) in image_names.IMAGE_EXTENSIONS

    def read(self, table: Rows, others_may_be_there: bool) -> Iterator[base.Image]:
        too_large = table["size"].to_numpy() > image_names.MAX_FILE_BYTES  # These were never copied.
        images = archives.read_within(table.filter(~too_large))
        for name, is_too_large in zip(table["source"].to_pylist(), too_large, strict=True):
            image = Rejected(f"it is over {image_names.MAX_FILE_BYTES:,} bytes") if is_too_large else next(images)
            is_known = not others_may_be_there or self.is_image(name)
            yield (
                image
                if is_known or (isinstance(image, bytes) and image_names.has_image_signature(image))
                else (base.NotAnImage())
            )


def _may_be_needed(file: File) -> bool:
    """Whether a member could be an image or a table."""
    name, extension = file.source, image_names.extension(file.source)
    if file.reason or file.size > image_names.MAX_FILE_BYTES or name.endswith("/") or image_names.is_hidden(name):
        return False
    return (extension in TABLE_EXTENSIONS or extension not in image_names.OTHER_EXTENSIONS) and tree.is_utf8(name)
