"""What the names of folders and files say about their purpose. A name is only evidence, for the caller to judge."""

import functools
import re
from collections.abc import Iterable

PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "eval", "evaluation", "dev"), "eval"),
    **dict.fromkeys(("test", "testing"), "test"),
}
IMAGES = frozenset("image images img imgs".split())
DATA = frozenset("data dataset datasets".split())
PIECES = frozenset("part batch chunk shard archive".split())
FILLER = IMAGES | DATA | PIECES | frozenset("set split all files photos pictures pics raw jpg jpeg png v".split())
MASKS = frozenset("mask masks label labels annotation annotations gt truth segmentation segmentations trimaps".split())
UNLABELLED = frozenset("pred predict prediction predictions inference unlabeled unlabelled submission".split())
ILLUSTRATIONS = frozenset("doc docs assets figures figs sample samples example examples screenshots results".split())
VARIANTS = frozenset(
    "original augmented raw processed preprocessed resized cropped thumbnails color colour grayscale segmented "
    "fold".split()
)

_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_GLUED = re.compile(rf"\b({'|'.join(PARTS)}|jpeg|png)({'|'.join(sorted(FILLER - {'v'}))})\b")


@functools.lru_cache(maxsize=1 << 16)
def tokens(name: str) -> frozenset[str]:
    """Returns the words of a name, in lower case and without its digits."""
    spaced = re.sub(r"[\W\d_]+", " ", _CAMEL_CASE.sub(" ", name)).lower()
    return frozenset(_GLUED.sub(r"\1 \2", spaced).split())


def part(name: str) -> str:
    """Returns the part of a split that a name mentions, if it mentions exactly one."""
    parts = {PARTS[word] for word in tokens(name) if word in PARTS}
    return parts.pop() if len(parts) == 1 else ""


def other_tokens(name: str) -> frozenset[str]:
    """Returns the words beyond a part's name: none in `training_set`, and `tube` in `test tube`."""
    return frozenset(tokens(name) - PARTS.keys() - FILLER)


def is_part(name: str) -> bool:
    """Whether a name can hardly be anything but a part."""
    return bool(part(name)) and not other_tokens(name)


def part_in_path(path: str) -> str:
    """Returns the part that a table or a file of records belongs to, by its own name or else by a folder above it."""
    return next(filter(None, map(part, reversed(path.split("/")))), "")


def is_structural(name: str) -> bool:
    """Whether a folder's name says only that it holds images, as `images` and `JPEGImages` do."""
    return bool(tokens(name) & IMAGES) and not other_tokens(name)


def is_filler(name: str) -> bool:
    """Whether a name has words, and none of them could be a label."""
    return bool(tokens(name)) and not other_tokens(name)


def named_splits(parts: Iterable[str]) -> dict[str, str]:
    """Returns the split that each of an input's parts becomes. Of two parts, the held-out one is eval."""
    parts = sorted(set(parts) - {""})
    return {part: "eval" if part == "test" and parts == ["test", "train"] else part for part in parts}


def own_splits(parts: Iterable[str]) -> dict[str, str]:
    """Returns `named_splits`, or nothing for a single part, which is not a split."""
    splits = named_splits(parts)
    return splits if len(splits) > 1 else {}
