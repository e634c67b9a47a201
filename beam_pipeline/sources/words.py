"""What the names of folders and files say about their purpose. A name is only a hint, for the caller to judge."""

import collections
import functools
import re
from collections.abc import Iterable

ANY = "{any}"  # The name of a sampled folder that stands for several archives.
SUBSETS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "eval", "evaluation", "dev"), "eval"),
    **dict.fromkeys(("test", "testing"), "test"),
}
IMAGES = frozenset("image images img imgs".split())
DATA = frozenset("data dataset datasets".split())
PIECES = frozenset("part batch chunk shard archive".split())
FILLER = IMAGES | DATA | PIECES | frozenset("set split all files photos images pics raw jpg jpeg png v".split())
MASKS = frozenset(
    "mask masks label labels annot annotation annotations gt truth segmentation segmentations trimaps".split()
)
UNLABELLED = frozenset("pred predict prediction predictions inference unlabeled unlabelled submission".split())
ILLUSTRATIONS = frozenset("doc docs assets figures figs sample samples example examples screenshots results".split())
VARIANTS = frozenset(
    "original augmented raw processed preprocessed resized cropped thumbnails color colour grayscale segmented "
    "fold".split()
)

_BATCHES = PIECES | frozenset("day week session fold upload export run disk vol volume".split())
_DATE = re.compile(r"(19|20)[0-9]{2}([-_.]?[01][0-9]([-_.]?[0-3][0-9])?)?(?![0-9])")
_NO_LABEL = re.compile(
    r"(un|no|not|non|without|to|tobe|needs?)(label+(s|ed)?|sort(ed)?|classified|annotated|categori[sz]ed)"
)
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_GLUED = re.compile(rf"\b({'|'.join(SUBSETS)}|jpeg|png)({'|'.join(sorted((FILLER | MASKS) - {'v'}))})\b")


@functools.lru_cache(maxsize=1 << 16)
def tokens(name: str) -> frozenset[str]:
    """Returns the words of a name, in lower case and without its digits."""
    spaced = re.sub(r"[\W\d_]+", " ", _CAMEL_CASE.sub(" ", name.replace(ANY, " archive "))).lower()
    return frozenset(_GLUED.sub(r"\1 \2", spaced).split())


def subset(name: str) -> str:
    """Returns the predefined split, or subset, that a name mentions, if it mentions exactly one."""
    subsets = {SUBSETS[word] for word in tokens(name) if word in SUBSETS}
    return subsets.pop() if len(subsets) == 1 else ""


def other_tokens(name: str) -> frozenset[str]:
    """Returns the words beyond a subset's name: none in `training_set`, and `tube` in `test tube`."""
    return frozenset(tokens(name) - SUBSETS.keys() - FILLER)


def is_subset(name: str) -> bool:
    """Whether a name can hardly be anything but a subset."""
    return bool(subset(name)) and not other_tokens(name)


@functools.lru_cache(maxsize=1 << 12)
def subset_in_path(path: str) -> str:
    """Returns the subset that a table or a file of records belongs to, by its own name or else by a folder above it."""
    return next(filter(None, map(subset, reversed(path.split("/")))), "")


def is_structural(name: str) -> bool:
    """Whether a folder's name says only that it holds images, as `images` and `JPEGImages` do."""
    return bool(tokens(name) & IMAGES) and not other_tokens(name)


def is_filler(name: str) -> bool:
    """Whether a name has words, and none of them could be a label."""
    return bool(tokens(name)) and not other_tokens(name)


def is_packaging(name: str) -> bool:
    """Whether a name says when or in which piece files came, as a date or `subset3` does."""
    if date := _DATE.search(name):
        return bool(date[2]) and not name[: date.start()][-1:].isalnum() or name == date[0]
    return any(map(str.isdigit, name)) and bool(tokens(name) & _BATCHES) and tokens(name) <= _BATCHES | FILLER


def could_be_a_class(name: str) -> bool:
    """Whether a folder's name says more than what kind of files it holds, or when they came."""
    return not (is_filler(name) or is_packaging(name) or tokens(name) & MASKS and tokens(name) <= MASKS | FILLER)


def says_unlabelled(name: str) -> bool:
    """Whether a folder is named for having no label, as `unlabeled` and `no_label` are."""
    joined = "".join(word for word in re.findall(r"[a-z]+", name.lower()) if word not in FILLER)
    return _NO_LABEL.fullmatch(joined) is not None


def extra_subsets(paths: Iterable[str]) -> tuple[list[str], list[str]]:
    """Finds the held-out subsets that are not the same set as their namesakes.

    Returns the paths that add a word to another's name, as `test_corrupted` does beside `test`, and then one path for
    each of the subsets that stand side by side, as `test_easy` and `test_hard` do.
    """
    kinds: dict[str, dict[frozenset[str], list[str]]] = collections.defaultdict(lambda: collections.defaultdict(list))
    for path in paths:
        name = next(filter(subset, reversed(path.split("/"))), "")
        stem = re.split(r"-[0-9]+-of-[0-9]+|\.[a-z_]{2,12}(?:\.gz)?$", name)[0]
        kinds[subset(name)][other_tokens(stem)].append(path)
    extra, side_by_side = [], []
    for name in ("eval", "test"):
        own = {words: found for words, found in kinds[name].items() if words not in kinds["train"]}
        longer = [words for words in own if any(other < words for other in kinds[name])]
        extra += [path for words in longer for path in own[words]]
        rest = [found[0] for words, found in kinds[name].items() if words not in longer]
        side_by_side += rest if len(rest) > 1 and own.keys() - longer else []
    return extra, side_by_side


def named_splits(subsets: Iterable[str]) -> dict[str, str]:
    """Returns the split that each of an input's subsets becomes. Of two subsets, the held-out one is eval."""
    subsets = sorted(set(subsets) - {""})
    return {subset: "eval" if subset == "test" and subsets == ["test", "train"] else subset for subset in subsets}
