"""Writes the part that would read an image which a recipe does not explain."""

import posixpath
from collections.abc import Sequence

from beam_pipeline.sources import base, words
from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.recipe.parts import Boxes, Part, one_or_list
from shardmill.options import as_list


def part_for(path: str, parts: Sequence[Part]) -> Part:
    """Returns one of the parts, adapted to the image's path if that is possible.

    Any other part has names in capitals for what only the user knows. As fields, they cannot be left in by mistake.
    """
    split = words.subset_in_path(base.folder_of(path)) or None
    for part in (part for part in parts if part.files):
        own = patterns.pattern(part.patterns[0]).folder.split("/")[:-1]
        names = {old: new for old, new in zip(own, path.split("/")[:-1], strict=False) if old != new}
        moved = _moved(part, names).but(split=split) if names else part
        stem = posixpath.splitext(moved.patterns[0])[0]
        for adapted in (moved, moved.but(files=stem + patterns.escaped(posixpath.splitext(path)[1]))):
            if patterns.first_match(adapted.patterns, path) is not None and adapted != part:
                return adapted
    first, (above, name) = parts[0], posixpath.split(posixpath.dirname(path))
    part = Part(files=patterns.escaped(base.folder_of(path)) + "*", split=split, group=first.group and "{GROUP}")
    if first.is_annotated:
        part = part.but(files=part.patterns[0][:-1] + "{name}.*")
        return part.but(mask="MASKS/{name}.png") if first.mask else part.but(boxes=Boxes("voc", "BOXES/{name}.xml"))
    if first.has_labels and name and words.could_be_a_class(name) and not words.is_subset(name):
        return part.but(files=patterns.escaped(above and f"{above}/") + "{label}/*", label="{label}")
    return part.but(label="{LABEL}" if first.has_labels else None)


def _moved(part: Part, names: dict[str, str]) -> Part:
    def moved(text: str) -> str:
        return "/".join(patterns.escaped(names[name]) if name in names else name for name in text.split("/"))

    part = part.but(files=moved(part.patterns[0]), mask=one_or_list(map(moved, as_list(part.mask))), exclude=None)
    return part.with_boxes(file=part.boxes and one_or_list(map(moved, as_list(part.boxes.file))))
