"""Labels that stand in the names of image files."""

import collections
import re

from beam_pipeline.sources import base, words
from beam_pipeline.sources.recipe import regexes

_DATE = re.compile(r"(19|20)[0-9]{2}-[01][0-9]-[0-3][0-9]|[0-9]{8}-[0-9]{6}")
# The words with which cameras, phones and programs number their images.
_NUMBERING = words.IMAGES | frozenset(
    "dsc dscn dscf dsci dcim mg imgp imag cimg mvimg pxl pano gopr gp dji sam pict pic image photo p wp vid burst "
    "frame scan screenshot screen shot capture snapshot untitled download unnamed file copy whatsapp".split()
)
_CAMERA_FILE = re.compile(r"[A-Z_]{4}[0-9]{4}\.")  # The form that the DCF standard gives every camera's files.
_FEWEST_PER_PREFIX = 3
_MOST_FIELDS = 5


def labels_in(names: list[str], labels: str) -> collections.Counter[str]:
    """Returns how often each label occurs, if most of the names give one."""
    matches = (regexes.search(labels, name) for name in names)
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


def field_regexes(names: list[str], must_repeat: bool) -> dict[int, str]:
    """Returns a regex for each field of names such as `26_1_3_2017.jpg` whose values vary, by its number from 1."""
    names = base.sample_evenly([name for name in names if "_" in name.rpartition("/")[2]], 2000)
    by_place = {
        place + 1: rf"(?:^|/)(?:[^_/]*_){{{place}}}(?P<label>[^_/]+?)(?:_[^/]*|\.\w+)$" for place in range(_MOST_FIELDS)
    }
    counts = {number: labels_in(names, regex) for number, regex in by_place.items()}
    return {
        number: by_place[number].replace("(?:[^_/]*_){0}", "")
        for number, found in counts.items()
        if 1 < len(found) <= found.total() / (2 if must_repeat else 1)
        and not any(words.tokens(name) & _NUMBERING for name in found)
    }
