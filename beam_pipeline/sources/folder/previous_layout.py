"""Keeps a dataset to the layout of its last version, so that one new folder cannot change what all the others mean."""

import dataclasses

from beam_pipeline.sources import words
from beam_pipeline.sources.evidence import Evidence
from beam_pipeline.sources.folder.layout import LABEL, Layout
from shardmill.format import upgrade

_PARTS_OF_FIRST_RELEASE = words.PARTS.keys() - {"evaluation"}


def layout(evidence: Evidence) -> Layout | None:
    """The last version's layout, unless a flag replaces it or the input has been rearranged."""
    earlier, options = evidence.earlier, evidence.options
    if earlier.kind != "folder":
        return None
    kept = upgrade.instance(Layout, earlier.reading) if earlier.reading else _of_first_release(evidence)
    if ("none" if options.is_unlabelled else options.labels) not in (None, kept.labels):
        return None
    placed = [kept.place(path) for path in evidence.top.image_paths(20)]
    if not any(not (one.problem or one.is_left_out) and one.label in earlier.labels | {""} for one in placed):
        return None
    return dataclasses.replace(kept, groups_copies=kept.groups_copies and options.may_group)


def _of_first_release(evidence: Evidence) -> Layout:
    """That release recorded no layout. It knew parts only at the top, and by their plain names."""
    earlier = evidence.earlier
    labels = earlier.source["labels"]
    below = f"{LABEL}/" if labels == "folder" else ""
    named = [one.name for one in evidence.top.with_images if one.name.lower() in _PARTS_OF_FIRST_RELEASE]
    had_parts = earlier.labels.isdisjoint(named) if labels == "folder" else earlier.source["split"] == "input"
    parts = {name: words.PARTS[name.lower()] for name in named if had_parts}
    splits = words.own_splits(parts.values())
    return Layout(labels, {f"{name}/{below}": splits.get(part, "") for name, part in parts.items()} or {below: ""})


def agree(evidence: Evidence, kept: Layout, fresh: Layout) -> bool:
    """Whether the fresh layout gives each image the label and group that it had. It may add a part."""
    had_split = evidence.earlier.source["split"] == "input"
    if (
        not had_split
        and not evidence.options.split
        and any(fresh.places.values())
        and set(kept.places).isdisjoint(fresh.places)
    ):
        return False
    for path in evidence.top.image_paths(20):
        before, now = kept.place(path), fresh.place(path)
        was_read = not (before.problem or before.is_left_out) and before.label in evidence.earlier.labels | {""}
        if was_read and before._replace(split="") != now._replace(split=""):
            return False
    return True
