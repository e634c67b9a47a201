"""Writes the part that would read an image which a recipe does not explain."""

import posixpath
from collections.abc import Sequence

from beam_pipeline.sources import base, words
from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.recipe.parts import Boxes, Part, one_or_list
from shardmill.options import as_list


def part_for(path: str, parts: Sequence[Part]) -> Part:
    """Returns one of the parts moved to the image's folder if that fits, or else one that labels it by its folder."""
    split = words.subset_in_path(base.folder_of(path)) or None
    for part in (part for part in parts if part.files):
        own = patterns.pattern(part.patterns[0]).folder.split("/")[:-1]
        other = path.split("/")[:-1][: len(own)]
        if len(own) == len(other) and own != other:
            moved = _moved(part, dict(zip(own, other, strict=True))).but(split=split)
            if patterns.first_match(moved.patterns, path) is not None:
                return moved
    above, name = posixpath.split(posixpath.dirname(path))
    files = patterns.escaped(base.folder_of(path)) + "*"
    if parts[0].is_annotated:
        key, extension = ("mask", "png") if parts[0].mask else ("boxes", "xml")
        beside = {"mask": f"MASKS/{{name}}.{extension}", "boxes": Boxes("voc", f"BOXES/{{name}}.{extension}")}
        return Part(files=files[:-1] + "{name}.*", split=split).but(**{key: beside[key]})
    if not parts[0].has_labels:
        return Part(files=files, split=split)
    if name and words.could_be_a_class(name) and not words.is_subset(name):
        return Part(files=patterns.escaped(above and f"{above}/") + "{label}/*", label="{label}", split=split)
    return Part(files=files, label="LABEL", split=split)


def _moved(part: Part, names: dict[str, str]) -> Part:
    def moved(text: str) -> str:
        return "/".join(patterns.escaped(names[name]) if name in names else name for name in text.split("/"))

    part = part.but(files=moved(part.patterns[0]), mask=one_or_list(map(moved, as_list(part.mask))), exclude=None)
    return part.with_boxes(file=part.boxes and one_or_list(map(moved, as_list(part.boxes.file))))
