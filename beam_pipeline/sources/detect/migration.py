"""Writes the parts for an input of a dataset that was built before there were recipes.

Such a version stored hints for the detectors, under `reading`. They are detected once more with those hints.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from beam_pipeline.options import BuildOptions
from beam_pipeline.sources import words
from beam_pipeline.sources.detect import settling
from beam_pipeline.sources.detect.folders.layout import LABEL, Layout
from beam_pipeline.sources.detect.proposals import Doubt
from beam_pipeline.sources.detect.tables import image_paths
from beam_pipeline.sources.detect.tables.image_paths import PathPattern
from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.files.inputs import Input
from beam_pipeline.sources.read import fields, opening
from beam_pipeline.sources.read.survey import Survey
from beam_pipeline.sources.recipe import templates
from beam_pipeline.sources.recipe.parts import Part, one_or_list
from shardmill.format import upgrade
from shardmill.format.manifest import InputInfo, Manifest
from shardmill.targets import tags


def settled(files: Input, options: BuildOptions, manifest: Manifest, info: InputInfo) -> settling.Settled:
    """Returns parts that read an input as the version did. `options` have the flags that it remembered."""
    spec = upgrade.input_spec(
        info.kind, info.reading, manifest.labels, [one.name for one in manifest.columns], manifest.has_images
    )
    if info.image_root and options.image_root and options.image_root == manifest.options["image_root"]:
        options = dataclasses.replace(options, image_root=info.image_root)  # The flag may have been a relative path.
    if info.kind == "folder":
        parts = _of_folder(files.unpacked(), spec, manifest, info)
    elif info.kind == "labels":
        parts = [Part(saved_labels=patterns.escaped(files.file) or "*")]
    else:
        parts = [_as_before(part, spec, manifest) for part in _proposed(files, _with_hints(options, spec, files), spec)]
    parts, applied = settling.edited(files, parts, options, options)
    parts = _with_the_same_columns(files, parts, options, manifest)
    if info.kind == "folder":
        return settling.Settled(parts, opening.opened(files, parts, options, may_lack_some=True), (), applied)
    found = settling.stated(files, parts, options, BuildOptions())
    if spec.get("class_names") == {"": {}} and info.kind == "webdataset":  # It began with numbers as its labels.
        parts = [part.but(classes=None) for part in found.parts]
        found = found._replace(parts=parts, reader=opening.opened(files, parts, options))
    return found._replace(warnings=(), flags=applied | {"annotations"})


def _with_the_same_columns(files: Input, parts: list[Part], options: BuildOptions, manifest: Manifest) -> list[Part]:
    """Such a version stored only the columns of tables of classes, tags and numbers, and kept their dates as text."""
    if parts[0].saved_labels or (parts[0].records and not manifest.columns):
        return parts
    reader, before = opening.unprepared(files, parts, options.for_any_target), {one.name for one in manifest.columns}
    changed = []
    for number, part in enumerate(parts):
        items, survey = reader.sampled_fields(number), Survey(files.path)
        survey.see_columns(part, fields.with_regex(items, part, [""] * len(items)) if part.table else items)
        stored = [column.name for column in survey.columns]
        were_stored = [] if part.is_annotated else fields.columns(items)
        kept = [name for name in stored if name in before or (name in were_stored and name not in survey.times)]
        as_text = [name for name in kept if name in survey.times]
        changed.append(part.but(store=None if kept == stored else kept, as_text=as_text))
    return changed


def _of_folder(files: Input, spec: dict[str, Any], manifest: Manifest, info: InputInfo) -> list[Part]:
    if stored := spec.get("layout"):
        layout = Layout(
            **{field.name: stored[field.name] for field in dataclasses.fields(Layout) if field.name in stored}
        )
        # It stored splits, of which a lone one was blank.
        named = {place: next(filter(words.is_subset, place.split("/")), "") for place in layout.places}
        places = {
            place: split and words.subset_in_path(place) or split or words.subset(named[place]) * (len(named) == 1)
            for place, split in layout.places.items()
        }
        layout = dataclasses.replace(layout, places=places)
    else:
        method, folders = info.labels or "folder", [folder.name for folder in files.top.with_images]
        subsets = upgrade.first_release_parts(folders, method == "folder", manifest.labels, manifest.source_info.split)
        below = f"{LABEL}/" if method == "folder" else ""
        layout = Layout(method, {f"{name}/{below}": subset for name, subset in subsets.items()} or {below: ""})
    start = patterns.escaped(files.within)
    return [part.with_paths(lambda text: text.removeprefix(start), str) for part in layout.parts()]


def _with_hints(options: BuildOptions, spec: dict[str, Any], files: Input) -> BuildOptions:
    hints: dict[str, Any] = {"path_column": "none"} if spec.get("is_plain_table") else {}
    for table in spec.get("tables", [])[:1]:
        has_columns = table["labels"] and list(table["labels"]) != [table["image"]]
        hints = {
            "path_column": table["image"] or "none",
            "label_column": ",".join(table["labels"]) if has_columns else None,
        }
        hints["choice"] = (
            None if files.file else ",".join(one["name"].removeprefix(files.within) for one in spec["tables"])
        )
    return dataclasses.replace(options, **{name: getattr(options, name) or value for name, value in hints.items()})


def _proposed(files: Input, options: BuildOptions, spec: dict[str, Any]) -> Sequence[Part]:
    """A rival set of annotations may have come since the first version."""
    try:
        return settling.proposed(files, options).parts
    except Doubt:
        if options.annotations or len(spec.get("annotations", ())) != 1:
            raise
        return settling.proposed(files, dataclasses.replace(options, annotations=spec["annotations"][0])).parts


def _as_before(part: Part, spec: dict[str, Any], manifest: Manifest) -> Part:
    """Returns a part without the roles that the version did not give its fields, and with the choices that it made."""
    features, info = spec.get("features", ()), manifest.source_info
    had_no_split = part.is_annotated and info.split != "input" and not manifest.options["split"] and not info.inputs
    if had_no_split or (part.image and templates.only_field(part.split) in features):
        part = part.but(split=None, split_lists={}, rename={})
    for table in spec.get("tables", ()):
        if table["path_patterns"] and patterns.first_match(part.patterns, table["name"]) is not None:
            found = image_paths.as_templates(
                table["image"], [PathPattern(*one) for one in table["path_patterns"]], part.label, manifest.labels
            )
            part = part.but(image=one_or_list(found), digest=part.digest if spec.get("has_digests") else None)
    if part.mask and spec.get("is_black_and_white") is not None:
        part = part.but(mask_values="binary" if spec["is_black_and_white"] else part.mask_values)
    separator = {tags.SPACES: ",;| ", tags.PUNCTUATION: ",;|"}.get(spec.get("tag_separator") or "")
    return part.but(
        separator=separator,
        keep_decimals=bool(spec.get("keeps_decimals")),
        group_copies=part.group_copies and info.grouped and spec.get("groups_copies") is not False,
        transposed=bool(spec.get("is_transposed")),
    ).with_boxes(numbers=spec.get("box_format") if part.boxes_format in ("coco", "objects") else None)
