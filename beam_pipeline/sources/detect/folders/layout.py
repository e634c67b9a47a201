"""Where the labels and the predefined splits of a tree of images are, and the parts that say so."""

import collections
import dataclasses
from collections.abc import Iterator

from beam_pipeline.sources import words
from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.recipe import regexes, templates
from beam_pipeline.sources.recipe.parts import Part, merged, one_or_list
from beam_pipeline.sources.words import ANY
from shardmill.text import abbreviate

LABEL = "{label}"  # In a place, it stands for the label's folder.


@dataclasses.dataclass(frozen=True)
class Layout:
    """Datasets from before recipes stored this, with the same fields."""

    labels: str  # A value of --labels.
    places: dict[str, str]  # Where the images are, such as train/{label}/, each with its subset if it has one.
    left_out: dict[str, str] = dataclasses.field(default_factory=dict)  # Places, each with the reason.
    spellings: dict[str, str] = dataclasses.field(default_factory=dict)  # Label folders that mean another label.
    groups_copies: bool = False  # Whether the copies that an export named after one source are a group.

    def parts(self) -> list[Part]:
        """Returns a part for each subset."""
        regex = None if self.labels in ("folder", "none") else self.labels
        captured = regexes.fields(regex) if regex else ["label"] * (self.labels == "folder")
        roles = {role: templates.of_field(role) for role in ("label", "split", "group") if role in captured}
        shared = Part(
            regex=regex, group_copies=self.groups_copies, rename={"label": self.spellings} if self.spellings else {}
        )
        found = [
            shared.but(files=_pattern(place), **{"split": subset or None} | roles)
            for place, subset in self.places.items()
        ]
        left_out = [_pattern(place.replace(LABEL, ANY)) for place in self.left_out]
        first, *others = merged(found, "files")
        own = [[text for text in left_out if _may_overlap(text, part)] for part in (first, *others)]
        own[0] += [text for text in left_out if not any(text in texts for texts in own)]
        return [part.but(exclude=one_or_list(texts)) for part, texts in zip((first, *others), own, strict=True)]

    def warnings(self) -> Iterator[str]:
        """Yields sentences on what is left out, and on what is read as one."""
        by_reason = collections.defaultdict(list)
        for place, reason in self.left_out.items():
            by_reason[reason].append(shown(place))
        yield from (f"The images at {abbreviate(places)} are left out, as {why}." for why, places in by_reason.items())
        if pairs := [f"{name} as {label}" for name, label in sorted(self.spellings.items())]:
            yield f"The predefined splits spell some labels differently. These were read as one: {abbreviate(pairs)}."
        for split in ("eval", "test"):
            places = [place.partition(LABEL)[0] for place, own in self.places.items() if own == split]
            if len(names := {next(filter(words.subset, place.split("/")), "") for place in places}) > 1:
                yield f"The folders {abbreviate(sorted(map(shown, names)))} were all read as one split."


def _pattern(place: str) -> str:
    text = patterns.escaped(place).replace(f"{{{LABEL}}}", LABEL).replace(f"{{{ANY}}}", "*")
    return f"{text}**/*" if not place or place.endswith("/") else text


def _may_overlap(text: str, part: Part) -> bool:
    start, starts = patterns.pattern(text).folder, (patterns.pattern(own).folder for own in part.patterns)
    return any(start.startswith(own) or "*" in text.partition("**")[0] and own.startswith(start) for own in starts)


def shown(place: str) -> str:
    """Returns a place as messages show it, such as train/LABEL/."""
    return place.replace(LABEL, "LABEL").replace(ANY, "*")
