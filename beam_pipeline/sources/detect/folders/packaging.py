"""Archives that hold the same folders are pieces of one download, and their names are not labels."""

import collections
import posixpath

from beam_pipeline.sources import words
from beam_pipeline.sources.detect.folders.structure import folded
from beam_pipeline.sources.detect.sample import Sample
from beam_pipeline.sources.files import archives
from beam_pipeline.sources.files.sampling import Folder


def pieces(sample: Sample) -> list[Folder]:
    """Returns the folders that stand for archives which are to be read as if unpacked into one place."""
    siblings = collections.defaultdict(list)
    for name in sorted(sample.tree.containers.keys() - {"."}):
        siblings[posixpath.dirname(name)].append(sample.tree.top.below(archives.SUFFIX.sub("", name)))
    return [folder for together in siblings.values() if _are_pieces(together) for folder in together]


def unpacked(sample: Sample) -> Folder:
    """Returns the sample with such archives merged into one folder, whose name is a pattern for any of theirs."""
    merged = set(pieces(sample))
    if not merged:
        return sample.top

    def copy(folder: Folder, into: Folder) -> None:
        into.images += folder.images
        into.others += folder.others
        into.is_listed = folder.is_listed
        for name, inner in folder.folders.items():
            if inner.is_listed or inner not in merged:
                copy(inner, into.below(words.ANY if inner in merged else name))

    top = Folder()
    copy(sample.top, top)
    return top


def _are_pieces(archives: list[Folder]) -> bool:
    names = [words.tokens(archive.name) for archive in archives]
    has_purpose = words.MASKS | words.VARIANTS | words.UNLABELLED
    if any(name & words.SUBSETS.keys() for name in names) or (
        len(set(names)) > 1 and any(name & has_purpose for name in names)
    ):
        return False
    inside = [_possible_classes(archive) for archive in archives if archive.total]
    shared = [
        name for name, count in collections.Counter(name for found in inside for name in found).items() if count > 1
    ]
    are_batches = all(words.is_packaging(archive.name) for archive in archives)
    return bool(shared) or (any(inside) and (are_batches or len(archives) == 1))


def _possible_classes(archive: Folder) -> set[str]:
    """Returns the names of the folders in an archive that say more than its own name does."""
    names = (folder.name for folder in archive.walk() if folder.total and words.could_be_a_class(folder.name))
    return set(map(folded, names)) - {folded(archive.name)}
