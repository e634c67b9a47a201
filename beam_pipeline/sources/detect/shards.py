"""Proposes parts for WebDataset and TFRecord shards, and for a Shardmill dataset."""

import collections
import fnmatch
import itertools
import posixpath
import re
from collections.abc import Iterable, Sequence
from typing import cast

from beam_pipeline.options import ANNOTATED
from beam_pipeline.sources import words
from beam_pipeline.sources.detect.proposals import AS_TAGS, WITHOUT_LABELS, Doubt, Proposal, offer
from beam_pipeline.sources.detect.sample import Sample
from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.read import fields, opening
from beam_pipeline.sources.read.records import tfrecords, webdataset
from beam_pipeline.sources.read.records.shards import Record, ShardReader
from beam_pipeline.sources.recipe import templates
from beam_pipeline.sources.recipe.parts import Boxes, Part, one_or_list, target_of
from shardmill.errors import ShardmillError
from shardmill.format import examples
from shardmill.format.manifest import MANIFEST, Dataset
from shardmill.images import image_names
from shardmill.targets import TARGETS, mask
from shardmill.text import abbreviate

LABEL_FIELDS = {
    "webdataset": ("cls", "class", "label", "class_name", "category", "labels", "tags"),
    "tfrecord": examples.LABEL_KEYS,
}
_NUMBERED = re.compile(r"[0-9]{3,}\.t[a-z.]+$")
_NUMBERING = re.compile(r"[0-9][^/]*?(?=(\.[a-z]+)*$)", re.IGNORECASE)
_MEMBERS_LOOKED_AT = 20


def shard_parts(sample: Sample, shards: Sequence[str]) -> tuple[list[Part], list[Doubt]]:
    """Returns a part for each folder and subset of some shards, which also matches further ones, and warnings."""
    extra, side_by_side = words.extra_subsets(shards)
    together = collections.defaultdict(list)
    for name in (name for name in shards if name not in extra):
        together[posixpath.dirname(name), words.subset_in_path(name)].append(name)
    parts = []
    for (_, subset), names in together.items():
        exact = list(map(patterns.escaped, names))
        wide = exact if sample.file else list(dict.fromkeys(_NUMBERING.sub("*", name, 1) for name in exact))
        others = set(shards) - set(names)
        is_safe = all(patterns.first_match(wide, name) is None for name in others)
        parts.append(Part(records=one_or_list(wide if is_safe else exact), split=subset or None))
    said = {
        "are another held-out set than the one beside them, and are left out": extra,
        "seem to be different held-out sets, and were read as one": side_by_side,
    }
    return parts, [Doubt(f"These shards {text}: {abbreviate(names)}.") for text, names in said.items() if names]


def of_webdataset(sample: Sample) -> Proposal | None:
    """A tar of folders is no WebDataset: it is read as the folders would be."""
    if not (shards := list(sample.files.containers(webdataset.SHARD))):
        return None
    first = itertools.islice(webdataset.members(sample.tree.path(shards[0])), _MEMBERS_LOOKED_AT)
    names = [member.file.source for member in first]
    keys = [webdataset.key_and_field(name)[0] for name in names]
    has_pairs = sum(key == following for key, following in itertools.pairwise(keys)) * 3 > len(keys)
    is_marked = _NUMBERED.search(shards[0]) or sample.options.label_column or fnmatch.filter(names, "*.cls")
    if not (any(map(image_names.has_image_extension, names)) and has_pairs and is_marked):
        return None
    return None if sample.options.asks_for_annotations else _of_classes(sample, Proposal(*shard_parts(sample, shards)))


def of_tfrecords(sample: Sample) -> Proposal | None:
    """Records that have both a class and boxes, as ImageNet's do, are read as classes unless a flag says otherwise."""
    if not (shards := list(sample.files.containers(tfrecords.SHARD))):
        return None
    if not sample.file and b'"build_id"' in sample.tree.start_of(MANIFEST):
        return _of_dataset(sample)
    found, options = Proposal(*shard_parts(sample, shards)), sample.options
    names = _field_names(sample, found.parts)
    annotated = None
    if "image/object/bbox/xmin" in names and options.target != "mask":
        annotated = [part.but(boxes=Boxes("tfrecord")) for part in found.parts]
    elif mask.FEATURE in names and options.target != "boxes":
        annotated = [part.but(mask=templates.of_field(mask.FEATURE)) for part in found.parts]
    has_classes = options.label_column or label_field(sample, found.parts)
    if annotated and (options.asks_for_annotations or options.leaves_target_open and not has_classes):
        return with_labelled_subsets(sample, found._replace(parts=annotated))
    if options.asks_for_annotations:
        return None
    target = "boxes" if annotated and annotated[0].boxes else "mask"
    also = Doubt(
        f"{sample.path} can be read as classes, and also has annotations. The classes were read.",
        [offer(target=target)],
    )
    return _of_classes(sample, found).with_warnings(*[also] * bool(annotated and options.leaves_target_open))


def _of_dataset(sample: Sample) -> Proposal:
    manifest, options = Dataset.open(sample.path).manifest, sample.options
    if not manifest.has_images:
        raise ShardmillError(f"{sample.path} is a dataset without images. Build from its table instead.")
    part = Part(records=MANIFEST, split="{split}", group="{group}" if manifest.source_info.grouped else None)
    if manifest.target in ANNOTATED:
        of_masks = part.but(mask=templates.of_field(mask.FEATURE), mask_values="ids")
        part = of_masks if manifest.target == "mask" else part.but(boxes=Boxes("tfrecord"))
    else:
        part = part.but(label=templates.of_field(TARGETS[manifest.target].key) if manifest.has_labels else "")
    if manifest.target != (options.target or target_of([part], None)) and not options.is_unlabelled:
        raise Doubt(
            f"{sample.path} is a dataset with the target {manifest.target}.",
            [offer(target=manifest.target), WITHOUT_LABELS],
        )
    lost = Doubt(f"The columns of {sample.path} are not stored. To keep some, list them under `store` in a recipe.")
    return Proposal([part], [lost] * bool(manifest.columns))


def _reader(sample: Sample, parts: Sequence[Part]) -> ShardReader:
    return cast(ShardReader, opening.unprepared(sample.files, parts, sample.options.for_any_target))


def _records(sample: Sample, parts: Sequence[Part]) -> list[list[Record]]:
    reader = _reader(sample, parts)
    return [[record for _, record in reader.sampled_records(number)] for number in range(len(parts))]


def _field_names(sample: Sample, parts: Sequence[Part]) -> list[str]:
    return sorted({name for own in _records(sample, parts) for record in own for name in record.fields})


def _labels(sample: Sample, parts: Sequence[Part], field: str) -> list[list[list[str]]]:
    """Returns the values that a field gives each sampled record of each part, if it is the label."""
    reader = _reader(sample, [part.but(label=templates.of_field(field)) for part in parts])
    samples = map(reader.sampled_fields, range(len(parts)))
    return [
        [list(filter(None, row)) for row in one[field].to_pylist()] if field in fields.names(one) else []
        for one in samples
    ]


def label_field(sample: Sample, parts: Sequence[Part]) -> str | None:
    """Returns the field of some shards that has a label's usual name, and values."""
    names = _field_names(sample, parts)
    usual = (name for name in LABEL_FIELDS.get(_reader(sample, parts).kind, ()) if name in names)
    return next((name for name in usual if any(map(any, _labels(sample, parts, name)))), None)


def _of_classes(sample: Sample, found: Proposal) -> Proposal:
    records, options = [record for own in _records(sample, found.parts) for record in own], sample.options
    if others := sorted({field for record in records for field in record.other_images}):
        found = found.with_warnings(
            Doubt(f"Each record holds further images, which are not used: {abbreviate(others)}.")
        )
    if options.is_unlabelled:
        return _without_subsets(sample, found, [])
    field, names = options.label_column or label_field(sample, found.parts), _field_names(sample, found.parts)
    labels = _labels(sample, found.parts, field) if field else []
    if not (field and any(map(any, labels))):
        boxes = " They hold boxes around objects." if any("bbox" in name for name in names) else ""
        raise Doubt(
            f"The records of {sample.path} have no label under a usual name.{boxes} They hold: "
            f"{abbreviate(names, 12)}.",
            [*(offer(label_column=name) for name in names[:12]), WITHOUT_LABELS],
        )
    several = [values for own in labels for values in own if len(values) > 1]
    if len(several) * 10 > len(records) and options.target in (None, "class"):
        raise Doubt(
            f"The records of {sample.path} have several labels, such as {abbreviate(several[0])}.",
            [AS_TAGS, WITHOUT_LABELS],
        )
    has_ids = field == examples.CLASS_NAME_KEY and examples.CLASS_ID_KEY in names and not options.label_column
    class_id = templates.of_field(examples.CLASS_ID_KEY) if has_ids and not several else None
    found = found._replace(parts=[part.but(label=templates.of_field(field), class_id=class_id) for part in found.parts])
    return _without_subsets(
        sample, found, (part.split for part, own in zip(found.parts, labels, strict=True) if any(own))
    )


def with_labelled_subsets(sample: Sample, found: Proposal) -> Proposal:
    """Leaves out the subsets that have no boxes or masks. Those of test are often withheld, and left as empty lists."""

    def has_any(part: Part, records: list[Record]) -> bool:
        return any(one.mask or one.boxes and (one.boxes.boxes or part.split != "test") for one in records)

    sampled = zip(found.parts, _records(sample, found.parts), strict=True)
    return _without_subsets(sample, found, (part.split for part, records in sampled if has_any(part, records)))


def _without_subsets(sample: Sample, found: Proposal, labelled: Iterable[str | None]) -> Proposal:
    """Keeps the `labelled` subsets, or all if there are none. Beside an input's own split, shards in none of it go."""
    kept = set(labelled) or {part.split for part in found.parts}
    kept -= {None} if len(kept - {None}) > 1 else set()
    left_out = [sample.files.matching(part.patterns[0])[0] for part in found.parts if part.split not in kept]
    warning = Doubt(f"Shards with no labels or in no predefined split are left out: {abbreviate(left_out)}.")
    return found._replace(parts=[part for part in found.parts if part.split in kept]).with_warnings(
        *[warning] * bool(left_out)
    )
