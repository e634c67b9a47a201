"""One archive, or a folder of archives, seen as the files that unpacking would give."""

import dataclasses
import functools
import io
import itertools
import posixpath
from collections.abc import Iterator
from typing import IO, NamedTuple

from beam_pipeline.sources import base
from beam_pipeline.sources.files import archives, sampling, tree
from beam_pipeline.sources.files.copies import Copies
from beam_pipeline.sources.files.patterns import Pattern
from beam_pipeline.sources.files.tree import File, Tree, Walk
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.rows import Rows
from shardmill import storage
from shardmill.errors import Rejected, ShardmillError
from shardmill.images import image_names

_DATA_EXTENSIONS = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".parquet", ".json", ".xml", ".yaml", ".yml")
_BYTES_KEPT, _FILES_KEPT = 128 << 20, 50_000
_IMAGES_KEPT, _IMAGES_KEPT_PER_FOLDER = 256, 8


class _Sample(NamedTuple):
    """What one pass over some of the archives found."""

    top: sampling.Folder
    names: set[int]  # A hash of each.
    kept: dict[str, File | bytes]  # Data files and a few images: their place, or their content if they have none.


@dataclasses.dataclass
class ArchiveTree(Tree):
    """`root` is an archive or a folder. In a folder, the members of `a/b.zip` are named as if they lay in `a/b/`."""

    file_versions: dict[str, str]  # By the archive's name. That is "." if the root is the archive.

    @property
    def containers(self) -> dict[str, str]:
        return self.file_versions

    def _members(self, archive: str) -> Iterator[archives.Member]:
        if archive == ".":
            return archives.members(self.root)
        found, folder = archives.members(self.path(archive)), archives.SUFFIX.sub("/", archive)
        return (member._replace(file=member.file._replace(source=folder + member.file.source)) for member in found)

    @functools.cached_property
    def _seen(self) -> _Sample:
        top = sampling.Folder() if "." in self.file_versions else sampling.at_folder(self.root, self.output)
        sample, room, images = _Sample(top, set(), {}), _BYTES_KEPT, 0
        folder_at, chosen = functools.cache(top.below), sampling.informative(sorted(self.file_versions))
        for archive in self.file_versions.keys() - chosen:
            folder_at(archives.SUFFIX.sub("", archive)).is_listed = False
        for file, content in itertools.chain.from_iterable(map(self._members, chosen)):
            folder, _, name = file.source.rpartition("/")
            if not name or image_names.is_hidden(file.source):
                continue
            folder_at(folder).add(name)
            sample.names.add(hash(file.source))
            is_image = images < _IMAGES_KEPT and self.is_image(name)
            is_image = is_image and len(folder_at(folder).images) <= _IMAGES_KEPT_PER_FOLDER
            is_wanted = is_image or name.lower().endswith(_DATA_EXTENSIONS) and len(sample.kept) < _FILES_KEPT
            if is_wanted and not file.problem and (file.container or file.size <= room):
                sample.kept[file.source] = file if file.container else content()
                room, images = room - (0 if file.container else file.size), images + is_image
        return sample

    @functools.cached_property
    def top(self) -> sampling.Folder:
        return self._seen.top

    def walks(self, tops: list[str]) -> Iterator[Walk]:
        return (Walk([], archive=archive) for archive in self.file_versions)

    def files(self, walk: Walk, staging: Staging) -> Iterator[File]:
        if not walk.archive:
            yield from (File(name, size, stamp, container=self.path(name)) for name, size, stamp, *_ in self._loose())
            return
        seen: set[int] = set()
        copied: dict[int, File] = {}  # By the offset in a compressed tar, which hard links share.
        with Copies(staging) as copies:
            for file, content in self._members(walk.archive):
                if hash(file.source) in seen:
                    file = file._replace(problem="the archive holds an earlier file of this name")
                seen.add(hash(file.source))
                if not file.container and _may_be_needed(file):
                    if file.offset not in copied:
                        copied[file.offset] = copies.add(file, content())
                    file = copied[file.offset]._replace(source=file.source)
                yield file

    def names_under(self, folder: str) -> Iterator[str]:
        members = (file.source for archive in self.file_versions for file, _ in self._members(archive))
        names = itertools.chain(members, self.loose_names())
        return (name for name in names if name.startswith(folder) and name[-1:] not in "/")

    def loose_names(self) -> Iterator[str]:
        return (entry.name for entry in self._loose())

    def _loose(self) -> Iterator[storage.Entry]:
        entries = () if "." in self.file_versions else storage.at(self.root).walk(self.root, self.output)
        return (entry for entry in entries if entry.name not in self.file_versions)

    def matching(self, pattern: Pattern) -> Iterator[str]:
        names = (name for name in self.names_under(pattern.folder) if pattern.match(name) is not None)
        if pattern.literal is not None and self.find([pattern.literal])[0]:  # This spares a pass through the archives.
            return iter([pattern.literal])
        return (name for name in names if not image_names.is_hidden(name))

    def find(self, names: list[str]) -> list[File | None]:
        """It says only whether a file is in the sample. Listing finds the places."""
        return [File(name) if hash(name) in self._seen.names else None for name in names]

    def open(self, name: str) -> IO[bytes]:
        if "." not in self.file_versions and super().find([name])[0]:
            return super().open(name)
        if (found := self._seen.kept.get(name)) is None:
            found = self._searched(name)
        if found is None:
            raise ShardmillError(
                f"{self.path(name)} is missing or over 500 MB. Unpack the archive, and give its folder."
            )
        if isinstance(found, bytes):
            return io.BytesIO(found)
        with storage.at(found.container).open(found.container) as stream:
            try:
                return io.BytesIO(archives.read_member(stream, found))
            except Rejected as reason:
                raise ShardmillError(f"{self.path(name)} cannot be read: {reason}.") from None

    def _searched(self, name: str) -> bytes | None:
        inside = (one for one in self.file_versions if one == "." or name.startswith(archives.SUFFIX.sub("/", one)))
        members = itertools.chain.from_iterable(map(self._members, inside))
        return next((content() for file, content in members if file.source == name and _may_be_needed(file)), None)

    def sampled_images(self, names: list[str]) -> Iterator[bytes]:
        """Takes other images of the same folders, since each of these could cost a pass through an archive."""
        folders = set(map(posixpath.dirname, names))
        kept = [name for name in self._seen.kept if self.is_image(name) and posixpath.dirname(name) in folders]
        return super().sampled_images(kept)

    def is_image(self, name: str) -> bool:
        return image_names.has_image_extension(name)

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
    """Whether a member could be an image, a table or an annotation."""
    name, extension = file.source, image_names.extension(file.source)
    if file.problem or file.size > image_names.MAX_FILE_BYTES or name.endswith("/") or image_names.is_hidden(name):
        return False
    return (extension in _DATA_EXTENSIONS or extension not in image_names.OTHER_EXTENSIONS) and tree.is_utf8(name)
