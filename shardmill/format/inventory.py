"""What became of each file of an input. The files that were not used are counted by folder and extension."""

import collections
import dataclasses
import heapq
from collections.abc import Iterable

from shardmill.images import image_names

# Why a file is not used. Most files have no reason but that no reader wanted them.
HIDDEN, LEFT_OUT, NO_ANNOTATION, NO_IMAGE, NO_ROW, NOT_LISTED = (
    "hidden",
    "left out",
    "no annotation",
    "no image",
    "no row",
    "in no list",
)
NO_FILE = "no file"  # An image that an annotation names, and that is not there. It does not count as a file.

MOST_GROUPS, EXAMPLES = 20, 5
_ANY_DEPTH, _ANY_EXTENSION = "**", ".*"


@dataclasses.dataclass(frozen=True)
class UnusedFiles:
    """The unused files of one folder, extension and reason. A folder that ends in `**/` includes those inside it."""

    folder: str
    extension: str
    reason: str
    count: int
    examples: list[str]


@dataclasses.dataclass(frozen=True)
class Inventory:
    """Each file is one of the `images`, which are stored, rejected or dropped, or is `used` or `unused`."""

    images: int = 0
    used: int = 0  # Tables, annotations, lists, and files of records.
    unused: list[UnusedFiles] = dataclasses.field(default_factory=list)

    @property
    def unused_files(self) -> list[UnusedFiles]:
        """The groups that stand for files."""
        return [group for group in self.unused if group.reason != NO_FILE]

    @property
    def found(self) -> int:
        """The number of files."""
        return self.images + self.used + sum(group.count for group in self.unused_files)

    def passed_over(self) -> dict[str, int]:
        """Returns the number of unused files by their reason, or else by their extension."""
        counts: collections.Counter[str] = collections.Counter()
        for group in self.unused:
            counts[NO_IMAGE if group.reason == NO_FILE else group.reason or group.extension] += group.count
        return dict(sorted(counts.items()))


def grouped(files: Iterable[tuple[str, str]]) -> list[UnusedFiles]:
    """Takes the name and the reason of each unused file, and returns a bounded number of groups."""
    names = collections.defaultdict(list)
    for name, reason in files:
        place = ("", "") if reason in (HIDDEN, NO_FILE) else (name[: name.rfind("/") + 1], image_names.extension(name))
        names[*place, reason].append(name)
    return merged(UnusedFiles(*key, len(found), heapq.nsmallest(EXAMPLES, found)) for key, found in names.items())


def merged(groups: Iterable[UnusedFiles]) -> list[UnusedFiles]:
    """Adds up groups, the largest first. While there are too many, the deepest folders join those above them."""
    found = list(groups)
    depth = max((group.folder.count("/") for group in found), default=0)
    depth = min([depth, *(group.folder.count("/") - 1 for group in found if group.folder.endswith(f"{_ANY_DEPTH}/"))])
    while len(found := _added_up(_within_depth(group, depth) for group in found)) > MOST_GROUPS and depth:
        depth -= 1
    if len(found) <= MOST_GROUPS:
        return found
    common, rare = found[: MOST_GROUPS // 2], found[MOST_GROUPS // 2 :]
    return _added_up([*common, *(dataclasses.replace(group, extension=_ANY_EXTENSION) for group in rare)])


def _within_depth(group: UnusedFiles, depth: int) -> UnusedFiles:
    names = group.folder.split("/")[:-1]
    return (
        group if len(names) <= depth else dataclasses.replace(group, folder="/".join([*names[:depth], _ANY_DEPTH, ""]))
    )


def _added_up(groups: Iterable[UnusedFiles]) -> list[UnusedFiles]:
    alike = collections.defaultdict(list)
    for group in groups:
        alike[group.folder, group.extension, group.reason].append(group)
    totals = (UnusedFiles(*key, sum(one.count for one in found), examples(found)) for key, found in alike.items())
    return sorted(totals, key=lambda group: (-group.count, group.examples))


def examples(groups: Iterable[UnusedFiles]) -> list[str]:
    """Returns the first few names of some groups."""
    return heapq.nsmallest(EXAMPLES, (name for group in groups for name in group.examples))
