"""Keeps a dataset to the layout of its last version, so that one new folder cannot change what all the others mean."""

import dataclasses
import re

from beam_pipeline.sources import words
from beam_pipeline.sources.folder.layout import LABEL, Layout, pattern
from beam_pipeline.sources.input_sample import InputSample
from shardmill.format import upgrade


def layout(sample: InputSample) -> Layout | None:
    """Returns the last version's layout, unless a flag replaces it or the input has been rearranged."""
    earlier, options = sample.last, sample.options
    if sample.spec.kind != "folder":
        return None
    kept = sample.spec.layout or _implied_layout(sample)
    if ("none" if options.is_unlabelled else options.labels) not in (None, kept.labels):
        return None
    placed = [kept.place(path) for path in sample.top.image_paths(20)]
    if not any(not (one.problem or one.is_left_out) and one.label in earlier.labels | {""} for one in placed):
        return None
    return dataclasses.replace(kept, groups_copies=kept.groups_copies and options.may_group)


def _implied_layout(sample: InputSample) -> Layout:
    """Returns the layout of a version that recorded none."""
    previous, folders = sample.last, [folder.name for folder in sample.top.with_images]
    method = previous.label_method or "folder"
    subsets = upgrade.first_release_parts(folders, method == "folder", previous.labels, previous.split)
    splits, below = words.own_splits(subsets.values()), f"{LABEL}/" if method == "folder" else ""
    return Layout(
        method, {f"{name}/{below}": splits.get(subset, "") for name, subset in subsets.items()} or {below: ""}
    )


def agree(sample: InputSample, kept: Layout, fresh: Layout) -> bool:
    """Whether the fresh layout gives each image the label and group that it had. It may add a subset."""
    had_split = sample.last.split == "input"
    if (
        not had_split
        and not sample.options.split
        and any(fresh.places.values())
        and not any(re.fullmatch(pattern(new), old) for new in fresh.places for old in kept.places)
    ):
        return False
    for path in sample.top.image_paths(20):
        before, now = kept.place(path), fresh.place(path)
        was_read = not (before.problem or before.is_left_out) and before.label in sample.last.labels | {""}
        if was_read and before._replace(split="") != now._replace(split=""):
            return False
    return True
