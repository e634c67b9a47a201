"""A way of reading a tree of image files: where the labels and the predefined splits are, and what is left out."""

import dataclasses
import functools
import re
from typing import NamedTuple

from beam_pipeline.sources import base, words
from beam_pipeline.sources.folder import name_labels
from beam_pipeline.sources.words import ANY
from shardmill.text import abbreviate

LABEL = "{label}"  # In a place, it stands for the label's folder.
_METHODS = {
    "folder": "in label folders",
    "filename": "named INDEX-LABEL",
    "prefix": "labelled by the start of their names",
    "none": "without labels",
}


class Placement(NamedTuple):
    """What a layout makes of one path."""

    label: str = ""
    group: str = ""
    split: str = ""
    problem: str = ""
    is_left_out: bool = False


@dataclasses.dataclass(frozen=True)
class Layout:
    """It is a rule rather than a list, so it also holds for the files that the sample left out."""

    labels: str  # A value of --labels.
    places: dict[str, str]  # Where the images are, such as train/{label}/, each with its split if it has one.
    left_out: dict[str, str] = dataclasses.field(default_factory=dict)  # Places, each with the reason.
    spellings: dict[str, str] = dataclasses.field(default_factory=dict)  # Label folders that mean another label.
    groups_copies: bool = False  # Whether the copies that an export named after one source are a group.
    regex_splits: dict[str, str] = dataclasses.field(default_factory=dict)  # Of each subset that a `split` group gives.

    @property
    def description(self) -> str:
        """Such as: images in label folders, at train/LABEL/ (train), val/LABEL/ (eval)."""
        places = [shown(place) + (f" ({split})" if split else "") for place, split in self.places.items()]
        where = f", at {abbreviate(places, 4)}" if set(self.places) - {"", f"{LABEL}/"} else ""
        copies = ", with the copies of one source as a group" if self.groups_copies else ""
        return f"images {_METHODS.get(self.labels, f'labelled by {self.labels}')}{where}{copies}"

    @property
    def splits(self) -> dict[str, str]:
        """The split of each subset. A single subset, such as a lone `train/`, is listed although it makes no split."""
        if self.regex_splits:
            return self.regex_splits
        if any(self.places.values()):
            return {words.subset_in_path(place) or split: split for place, split in self.places.items() if split}
        subsets = {next(filter(words.is_subset, place.split("/")), "") for place in self.places}
        return words.named_splits(map(words.subset, subsets)) if len(subsets) == 1 else {}

    @property
    def tops(self) -> list[str]:
        """The folders above the labels."""
        starts = [place.partition(LABEL)[0] for place in self.places]
        return sorted({"", *(start[: slash.end()] for start in starts for slash in re.finditer("/", start))})

    @functools.cached_property
    def _left_out(self) -> re.Pattern[str] | None:
        patterns = (pattern(place).replace("(?P<label>", "(") for place in self.left_out)
        return re.compile("|".join(patterns)) if self.left_out else None

    @functools.cached_property
    def _by_folder(self) -> dict[str, Placement]:
        return {}

    def place(self, path: str) -> Placement:
        """Returns the label, group and split of the file at this path."""
        if self._left_out and self._left_out.match(path):
            return Placement(is_left_out=True)
        folder = path[: path.rfind("/") + 1]
        if folder not in self._by_folder:
            self._by_folder[folder] = self._place_folder(folder)
        found = self._by_folder[folder]
        if self.labels not in ("folder", "none") and not found.problem:
            match = name_labels.pattern(self.labels).search(base.label_name(path))
            if not (match and match["label"]):
                return Placement(problem=f"its name does not match {name_labels.NAMES.get(self.labels, '--labels')}")
            named = match.groupdict().get("split") or ""
            if named and not words.subset(named):
                return Placement(problem=f"its split is {named!r}, which is not train, validation or test")
            split = self.regex_splits.get(words.subset(named), words.subset(named)) or found.split
            found = Placement(match["label"], match.groupdict().get("group") or "", split)
        if self.groups_copies and not found.group:
            return found._replace(group=name_labels.exported_from(path, found.label))
        return found

    def _place_folder(self, folder: str) -> Placement:
        for place, split in self.places.items():
            if match := re.match(pattern(place), folder):
                label = base.label_name(match["label"]) if LABEL in place else ""
                return Placement(self.spellings.get(label, label), split=split)
        if any(place.startswith(folder + LABEL) for place in self.places):
            return Placement(problem="it is not in a label folder")
        return Placement(problem=f"it lies outside {abbreviate([shown(place) for place in self.places], 4)}")


@functools.lru_cache(maxsize=1024)
def pattern(place: str) -> str:
    """Returns the regex for the paths in a folder, or for a file if the place does not end in a slash."""
    regex = re.escape(place).replace(re.escape(LABEL), "(?P<label>[^/]+)").replace(re.escape(ANY), "[^/]*")
    return regex if not place or place.endswith("/") else f"{regex}$"


def shown(place: str) -> str:
    """Returns a place as messages show it, such as train/LABEL/."""
    return place.replace(LABEL, "LABEL").replace(ANY, "*")
