"""What a user should hear about a dataset that is nevertheless published.

A new check is a function from the plan and the options to its warnings, and a line in CHECKS.
"""

import collections
import re
import statistics
from collections.abc import Iterator

from beam_pipeline.options import BuildOptions
from beam_pipeline.sources.tables import columns
from beam_pipeline.steps.plan import flags, misreadings
from beam_pipeline.steps.plan.misreadings import Check
from beam_pipeline.steps.plan.version_plan import VersionPlan
from shardmill.options import width_and_height
from shardmill.text import abbreviate, counted, first_of, natural_key

_MANY_CLASSES = 20
_LEAST_KEPT = 0.64  # A square crop of a 3:2 photo keeps a little more, and draws no warning.
_REPAIRS = {
    "swapped_corners": "Corners in the wrong order were put right",
    "clipped_boxes": "Boxes that reached past the edge were clipped",
    "empty_boxes": "Boxes with no area within the image were dropped",
    "cropped_boxes": "Boxes that the crop removed were dropped",
    "doubled_boxes": "The same box is given twice, and both are kept",
    "turned_annotation": "The annotation ignored the EXIF orientation, and was turned to fit",
    "no_annotation_file": "There is no label file, which was taken to mean no objects",
    "unknown_colours": "Pixels whose colour is not in the colour table became 255, which means ignore",
}


def _conflicts(plan: VersionPlan, options: BuildOptions) -> Iterator[str]:
    texts = {
        "two_labels": plan.target.disagreement,
        "moved": "an image changed split, as the input's own split, --holdout or the order demands",
    }
    for kind, count in plan.stats.counts(texts).items():
        yield f"In {count:,} of the records {texts[kind]}. For example: {plan.stats.example(kind)}."


def _cut_chains(plan: VersionPlan, options: BuildOptions) -> Iterator[str]:
    for kind, count in plan.stats.counts(["in_cut_chain"]).items():
        yield (
            f"{count:,} records, such as {plan.stats.example(kind)}, form chains of near-duplicates that are too long "
            "to keep in one split. The chains were cut, so alike images may lie in two splits. If they are frames "
            "of videos, make each video a group."
        )


def _of_the_target(plan: VersionPlan, options: BuildOptions) -> Iterator[str]:
    yield from plan.target.warnings(plan.stats.target_counts)


def _lone_labels(plan: VersionPlan, options: BuildOptions) -> Iterator[str]:
    per_label = plan.stats.per_label
    if lone := [label for label in plan.labels if per_label[label] == 1]:
        yield f"These labels have a single record, so they cannot be both learnt and evaluated: {abbreviate(lone)}."


def _empty_label_folders(plan: VersionPlan, options: BuildOptions) -> Iterator[str]:
    if empty := sorted(
        plan.stats.label_folders - plan.stats.per_label.keys() - plan.stats.dropped_labels, key=natural_key
    ):
        yield f"These label folders hold no usable image: {abbreviate(empty)}."


def _one_label(plan: VersionPlan, options: BuildOptions) -> Iterator[str]:
    labels = list(plan.stats.per_label)
    if len(labels) == 1 and labels[0] and plan.target.is_one_class and not options.where:
        yield f"Every record has the label {abbreviate(labels)}. Is --input one folder too high or too low?"


def _empty_splits(plan: VersionPlan, options: BuildOptions) -> Iterator[str]:
    for name in plan.splits:
        if name not in plan.stats.classes:
            yield f"The {name} split is empty: there are too few records or groups to fill it."


def _classes_in_one_split(plan: VersionPlan, options: BuildOptions) -> Iterator[str]:
    per_label, classes = plan.stats.per_label, plan.stats.classes
    for split, effect in (("eval", "the score says nothing about them"), ("train", "a model cannot learn them")):
        if split in classes and (absent := [one for one in plan.labels if per_label[one] > 1 > classes[split][one]]):
            yield f"These labels have no {split} records, so {effect}: {abbreviate(absent)}."


def _measurements(plan: VersionPlan, options: BuildOptions) -> Iterator[str]:
    per_label = plan.stats.per_label
    if (
        plan.labels
        and plan.target.is_one_class
        and all(re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", label) for label in per_label)
    ):
        has_fractions = any(float(label) % 1 for label in per_label)
        if has_fractions or (len(per_label) > _MANY_CLASSES and statistics.median(per_label.values()) < 3):
            yield (
                f"The labels look like measurements ({abbreviate(sorted(per_label, key=float), 3)}), and each value "
                "became a class. To learn them as numbers, give --target=number."
            )


def _several_labels_in_one(plan: VersionPlan, options: BuildOptions) -> Iterator[str]:
    """Warns of labels that look like lists of tags.

    Lists of tags use a few words again and again. Names such as `golden retriever` mostly have one of their own.
    """
    for separator in (r"\s*[,;|]\s*", r"\s+") if plan.target.is_one_class else ():
        tags = {label: re.split(separator, label) for label in plan.stats.per_label}
        uses = collections.Counter(tag for found in tags.values() for tag in set(found))
        lists = [label for label, found in tags.items() if len(found) > 1]
        recombined = [label for label in lists if all(uses[tag] > 1 for tag in tags[label])]
        could_be_names = separator == r"\s+" and len({len(found) for found in tags.values()}) == 1
        if len(recombined) * 2 > len(lists) and not could_be_names:
            yield (
                f"Some cells seem to hold several labels, such as {min(recombined)!r}. Each combination became a class "
                "of its own. To learn each label by itself, give --target=tags."
            )
            return


def _cropped_away(plan: VersionPlan, options: BuildOptions) -> Iterator[str]:
    if options.size and options.fit == "crop" and plan.stats.aspects:
        width, height = width_and_height(options.size)
        kept: collections.Counter[float] = collections.Counter()
        for aspect, count in plan.stats.aspects.items():
            kept[min(aspect * height / width, width / height / aspect)] += count
        if (typical := flags.median(kept)) < _LEAST_KEPT:
            yield (
                f"Cropping to {options.size} cuts off {1 - typical:.0%} of the typical image. To keep all of it, "
                "give --fit=pad or --fit=stretch, or a --size of the images' own shape."
            )


def _repairs(plan: VersionPlan, options: BuildOptions) -> Iterator[str]:
    for kind, count in plan.stats.counts(_REPAIRS).items():
        names = sorted(member.source for one in plan.stats.examples[kind].values() for member in one.members)
        yield f"{_REPAIRS[kind]}, in {counted(count, 'image')}: {first_of(names, count)}."


def _stale_columns(plan: VersionPlan, options: BuildOptions) -> Iterator[str]:
    names = [column.name for column in plan.columns if columns.looks_like_geometry(column.name)]
    if names and plan.stats.encodings and (options.size or plan.stats.turned):
        yield (
            f"The columns {abbreviate(names)} look like boxes or masks. They are stored as they are, and no longer fit "
            f"the images, which were {'resized' if options.size else 'turned upright'}. With --target=boxes or "
            "--target=mask they follow their image."
        )


# A sample is enough for these, so `--preview` runs them too.
SAMPLE_CHECKS: list[Check] = [
    _one_label,
    _measurements,
    _several_labels_in_one,
    *misreadings.CHECKS,
    _cropped_away,
    _stale_columns,
]
CHECKS: list[Check] = [
    _conflicts,
    _cut_chains,
    _repairs,
    _of_the_target,
    _lone_labels,
    _empty_label_folders,
    _empty_splits,
    _classes_in_one_split,
    *SAMPLE_CHECKS,
]


def warnings(plan: VersionPlan, options: BuildOptions, checks: list[Check] = CHECKS) -> list[str]:
    """Returns the warnings of these checks."""
    return [warning for check in checks for warning in check(plan, options)]
