"""Checks that the labels of a guessed layout look like labels, and offers the other ways to read the folders."""

import re
from collections.abc import Iterator

from beam_pipeline.sources import side_files, words
from beam_pipeline.sources.advice import AmbiguousInput, Choice, InputWarning, flag
from beam_pipeline.sources.files.sampling import Folder
from beam_pipeline.sources.folder import detection, packaging, structure
from beam_pipeline.sources.folder.layout import LABEL, Layout, shown
from beam_pipeline.sources.input_sample import InputSample
from shardmill.text import abbreviate


def check_layout(sample: InputSample, layout: Layout, unused: list[InputWarning]) -> list[InputWarning]:
    """Returns the warnings about a layout, with those about `unused` files. Raises AmbiguousInput if it looks wrong."""
    top = packaging.unpacked(sample)
    labels = {layout.place(path).label for path in top.image_paths(20)} - {""}
    roots = [place.partition(LABEL)[0] for place in layout.places if place.endswith(f"{LABEL}/")]
    classes = (
        [one for one in structure.inner(top.below(roots[0].removeprefix(top.path))) if one.is_listed] if roots else []
    )
    found = [*_further_level(classes), *_archive_names(sample), *unused]
    if doubt := _doubt(classes, labels):
        found += side_files.beside_each_image(sample)  # The true labels may be in those.
        choices = [choice for one in found for choice in one.choices] + detection.field_choices(
            sample, top.image_paths(200)
        )
        if found or (choices and len(labels) > 1):
            as_guessed = Choice(f"--labels={layout.labels}", "takes them as classes all the same")
            raise AmbiguousInput(" ".join([doubt, *(one.problem for one in found)]), [*choices, as_guessed])
        found += [InputWarning(doubt)] if len(labels) > 1 else []
    return found + list(_merged_subsets(layout))


def _doubt(classes: list[Folder], labels: set[str]) -> str:
    """Returns why the labels may not be labels at all, or nothing."""
    names = abbreviate(sorted(labels), 3)
    if len(labels) == 1:
        return f"Every image would get the label {names}."
    if classes and all(words.is_packaging(one.name) and not one.name.isdigit() for one in classes):
        return f"The classes {names} look like dates or numbered pieces."
    inside = [(one.name, inner.name) for one in classes for inner in _named_folders(one)]
    if inside and sum(_is_filed_under(*pair) for pair in inside) >= 0.9 * len(inside):
        return f"The classes {names} look like an alphabetical index."
    return ""


def _is_filed_under(letters: str, name: str) -> bool:
    """Whether a name belongs under a heading such as `a`, `ab` or `a-f`."""
    heading = re.fullmatch(r"([a-z]{1,2})(?:[-_]([a-z]))?", letters.lower())
    if not heading or words.tokens(letters) <= words.tokens(name):
        return False
    return heading[1] <= name.lower()[: len(heading[1])] <= (heading[2] or heading[1])


def _named_folders(label_folder: Folder) -> list[Folder]:
    """Returns the folders within a label's folder that could themselves be classes."""
    inside = structure.inner(label_folder) if label_folder.is_nested else []
    own = structure.folded(label_folder.name)
    return [one for one in inside if words.could_be_a_class(one.name) and structure.folded(one.name) != own]


def _further_level(classes: list[Folder]) -> Iterator[InputWarning]:
    inside = list(filter(None, map(_named_folders, classes)))
    names = sorted({one.name for folders in inside for one in folders})
    if len(inside) * 2 > len(classes) > 1 and len(names) > 1:
        above = "^" + "[^/]+/" * (classes[0].path.count("/") - 1)
        yield InputWarning(
            f"The label folders hold further folders ({abbreviate(names, 3)}), whose names are not used.",
            [
                Choice(flag("labels", f"{above}[^/]+/(?P<label>.+)/"), "takes the labels from those"),
                Choice(flag("labels", f"{above}(?P<label>[^/]+)/(?P<group>[^/]+)/"), "keeps each in one split"),
            ][: 1 if len(structure.shared_folders(classes)) > 1 else 2],
        )


def _archive_names(sample: InputSample) -> Iterator[InputWarning]:
    pieces = packaging.pieces(sample)
    if len({words.tokens(one.name) for one in pieces}) > 1 and not all(words.is_packaging(one.name) for one in pieces):
        above = "^" + "[^/]+/" * (pieces[0].path.count("/") - 1)
        yield InputWarning(
            f"The archives {abbreviate([one.name for one in pieces], 3)} hold the same folders, so their names are not "
            "used.",
            [Choice(flag("labels", f"{above}(?P<label>[^/]+)/"), "takes the labels from the archives' names")],
        )


def _merged_subsets(layout: Layout) -> Iterator[InputWarning]:
    for split in ("eval", "test"):
        places = [place.partition(LABEL)[0] for place, own in layout.places.items() if own == split]
        names = {next(filter(words.subset, place.split("/")), "") for place in places}
        if len(names) > 1:
            yield InputWarning(f"The folders {abbreviate(sorted(map(shown, names)))} were all read as {split}.")
