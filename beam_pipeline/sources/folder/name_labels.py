"""Labels and groups that stand in the names of image files."""

import collections
import functools
import re

from beam_pipeline.sources import base, words

_EXTENSION = r"(?:\.[A-Za-z][A-Za-z0-9]{1,4})?$"
INDEX_LABEL = re.compile(rf"(?:^|/)[0-9]+-(?P<label>[^/]+?){_EXTENSION}")
# Roboflow names each copy that it makes of photo.jpg as photo_jpg.rf.HASH.jpg.
_EXPORTED = r"\.rf\.[0-9A-Za-z]{16,}"
_EXPORTED_COPY = re.compile(rf"([^/]+){_EXPORTED}{_EXTENSION}")
_PREFIX = re.compile(
    rf"(?:^|/)(?P<label>[^\W\d_](?:[^/\d]*[^\W\d_])?)[ ._-]*\(?[0-9][0-9 ._()-]*?(?:_[a-z]+{_EXPORTED})?{_EXTENSION}"
)
NAMES = {"filename": "INDEX-LABEL", "prefix": "LABEL_NUMBER"}

_DATE = re.compile(r"(19|20)[0-9]{2}-[01][0-9]-[0-3][0-9]|[0-9]{8}-[0-9]{6}")
# The words with which cameras, phones and programs number their pictures.
_NUMBERING = words.IMAGES | frozenset(
    "dsc dscn dscf dsci dcim mg imgp imag cimg mvimg pxl pano gopr gp dji sam pict pic picture photo p wp vid burst "
    "frame scan screenshot screen shot capture snapshot untitled download unnamed file copy whatsapp".split()
)
_CAMERA_FILE = re.compile(r"[A-Z_]{4}[0-9]{4}\.")  # The form that the DCF standard gives every camera's files.
_FEWEST_PER_PREFIX = 3
_MOST_FIELDS = 5


@functools.cache
def pattern(labels: str) -> re.Pattern[str]:
    """Returns the regex that a value of --labels stands for."""
    return {"filename": INDEX_LABEL, "prefix": _PREFIX}.get(labels) or re.compile(labels)


def labels_in(names: list[str], labels: str) -> collections.Counter[str]:
    """Returns how often each label occurs, if most of the names give one."""
    matches = (pattern(labels).search(base.label_name(name)) for name in names)
    found = collections.Counter(match["label"] for match in matches if match and match["label"])
    return found if found.total() * 2 > len(names) else collections.Counter()


def method(names: list[str]) -> str | None:
    """Returns `filename` or `prefix`, if the names of one folder's images plainly hold labels."""
    names = base.sample_evenly(sorted(names), 2000)
    if labels_in(names, "filename") and sum(bool(_DATE.match(name)) for name in names) * 2 < len(names):
        return "filename"
    prefixes = possible_prefixes(names)
    is_plain = prefixes.total() >= max(0.9 * len(names), _FEWEST_PER_PREFIX * len(prefixes))
    return "prefix" if prefixes and is_plain and not all(map(_CAMERA_FILE.match, names)) else None


def possible_prefixes(names: list[str]) -> collections.Counter[str]:
    """Returns the prefixes of the names, unless they are a camera's or tell nothing apart."""
    prefixes = labels_in(names, "prefix")
    numbering = [prefix for prefix in prefixes if words.tokens(prefix) <= _NUMBERING | {"at", "from"}]
    are_subsets = all(map(words.is_filler, prefixes))
    return collections.Counter() if numbering or are_subsets or len(prefixes) < 2 else prefixes


def exported_from(path: str, label: str) -> str:
    """Returns the group of a copy that an export named after its source, or else nothing.

    Two classes may share a name.
    """
    match = _EXPORTED_COPY.search(path) if ".rf." in path else None
    return f"{label}/{match[1]}" if match else ""


def subsets_in(paths: list[str], labels: str) -> set[str]:
    """Returns the subsets that the `split` group of a regex finds in these paths."""
    matches = filter(None, map(pattern(labels).search, paths))
    return {words.subset(match.groupdict().get("split") or "") for match in matches}


def field_regexes(names: list[str], must_repeat: bool) -> dict[int, str]:
    """Returns a regex for each field of names such as `26_1_3_2017.jpg` whose values vary, by its number from 1."""
    names = base.sample_evenly([name for name in names if "_" in name.rpartition("/")[2]], 2000)
    regexes = {
        place + 1: rf"(?:^|/)(?:[^_/]*_){{{place}}}(?P<label>[^_/]+?)(?:_[^/]*|\.\w+)$" for place in range(_MOST_FIELDS)
    }
    counts = {number: labels_in(names, regex) for number, regex in regexes.items()}
    return {
        number: regexes[number].replace("(?:[^_/]*_){0}", "")
        for number, found in counts.items()
        if 1 < len(found) <= found.total() / (2 if must_repeat else 1)
        and not any(words.tokens(name) & _NUMBERING for name in found)
    }
