"""Annotations with a file for each image, which has the image's name and lies beside it or in a parallel folder."""

import contextlib
import dataclasses
import posixpath
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

from beam_pipeline.sources import base
from beam_pipeline.sources.annotations.reader import Pair, Reader
from beam_pipeline.sources.files.tree import File, Tree
from shardmill.errors import Rejected, ShardmillError
from shardmill.images import image_names

FILES_SAMPLED = 40


class PairingPattern(NamedTuple):
    """PARENT/IMAGES/x/NAME.jpg has its annotation at PARENT/ANNOTATIONS/x/NAME.txt.

    The names may have endings. IMAGES and ANNOTATIONS may also end in the beginning of a name, as `masks/mask_` does.
    """

    parent: str | None  # None stands for any folder.
    images: str
    annotations: str
    image_ending: str = ""
    annotation_ending: str = ""
    annotation_extension: str = ""  # If nothing else tells an annotation from its image.

    @property
    def has_beginnings(self) -> bool:
        """Whether it reaches into the names of the files."""
        return bool(posixpath.basename(self.images) or posixpath.basename(self.annotations))

    def key(self, path: str, is_image: bool) -> tuple[str, str] | None:
        """Returns what an image shares with its annotation, or None if the pattern is not about this file."""
        own, ending = (self.images, self.image_ending) if is_image else (self.annotations, self.annotation_ending)
        if self.annotation_extension and path.endswith(self.annotation_extension) == is_image:
            return None
        stem = base.label_name(posixpath.splitext(path)[0])
        start = len(self.parent) if self.parent is not None else f"/{stem}".find(f"/{own}")
        if start < 0 or not (
            stem.startswith((self.parent or "") + own, start - len(self.parent or "")) and stem.endswith(ending)
        ):
            return None
        rest = stem[start + len(own) :].removesuffix(ending)
        return None if rest.startswith("../") else (stem[:start], rest)


@dataclasses.dataclass
class SidecarReader(Reader):
    """Pairs files by its patterns."""

    patterns: list[PairingPattern]

    # What an image without a file gets, in a folder where others have one. With None it is left out.
    if_missing: ClassVar[bytes | None] = None
    extensions: ClassVar[frozenset[str]]

    @property
    def places(self) -> list[str]:
        starts = (
            ("*/" if pattern.parent is None else pattern.parent) + pattern.annotations for pattern in self.patterns
        )
        return list(
            dict.fromkeys(
                f"{start}*{pattern.annotation_ending}{pattern.annotation_extension}"
                for start, pattern in zip(starts, self.patterns, strict=True)
            )
        )

    @property
    def folders(self) -> list[str]:
        starts = ("" if one.parent is None else one.parent + own for one in self.patterns for own in one[1:3])
        return [start[: start.rfind("/") + 1] for start in starts]

    def choices(self) -> dict[str, Any]:
        return {"pairing_patterns": tuple(self.patterns)}

    def sampled(self, tree: Tree, pairs: list[Pair]) -> Iterator[tuple[str, Any]]:
        for pair in base.sample_evenly(pairs, FILES_SAMPLED):
            with contextlib.suppress(OSError, ShardmillError, Rejected), tree.open(pair.file) as file:
                yield pair.image, self.parse(file.read())

    def is_annotation(self, name: str) -> bool:
        return image_names.extension(name) in self.extensions and any(
            pattern.key(name, False) for pattern in self.patterns
        )

    def pairs(self, tree: Tree, files: Mapping[str, File]) -> Iterator[Pair]:
        annotations = set(filter(self.is_annotation, files))
        images = [name for name in sorted(files.keys() - annotations) if tree.is_image(name)]
        unused, paired, missing = set(annotations), set(), []
        for pattern in self.patterns:
            by_key = {key: name for name in sorted(annotations) if (key := pattern.key(name, False))}
            annotated_folders = {(parent, posixpath.dirname(name)) for parent, name in by_key}
            for image in (image for image in images if image not in paired):
                if (key := pattern.key(image, True)) in by_key:
                    yield Pair(image, files[by_key[key]])
                    paired.add(image)
                    unused.discard(by_key[key])
                elif key and (key[0], posixpath.dirname(key[1])) in annotated_folders:
                    missing.append(image)
        if self.if_missing is not None:
            yield from (Pair(image, self.if_missing) for image in dict.fromkeys(missing) if image not in paired)
        yield from (Pair(name, b"") for name in sorted(unused))
