"""Judges what a detected recipe gives on the sample. The checks know nothing about the format that was detected."""

import collections
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from beam_pipeline.sources import words
from beam_pipeline.sources.detect import mask_content, side_files
from beam_pipeline.sources.detect.folders import layouts, packaging, structure
from beam_pipeline.sources.detect.proposals import AS_FOUND, FEWEST_TO_JUDGE, WITHOUT_LABELS, Doubt, Offer, offer
from beam_pipeline.sources.detect.sample import Sample
from beam_pipeline.sources.detect.tables import group_hints
from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.read import fields
from beam_pipeline.sources.read.reader import Reader
from beam_pipeline.sources.recipe import templates
from beam_pipeline.sources.recipe.parts import Part, one_or_list
from beam_pipeline.sources.tables import column_types, columns
from beam_pipeline.staging import rows
from shardmill.options import as_list
from shardmill.text import abbreviate

_AS_FOUND = offer("takes it as it was found", choice=AS_FOUND)
_BELOW_THE_LABEL = "{label}/**/*"
_CLASS_IDS = ("classid", "labelid", "categoryid", "synset", "wnid")
_MOST_FIELDS_JUDGED, _MOST_CLASSES_JUDGED, _FEWEST_GROUPS = 20, 2000, 4


class Trial(NamedTuple):
    """A proposal, and the reader that has tried it on the sample."""

    sample: Sample
    parts: Sequence[Part]
    reader: Reader[Any]

    @property
    def is_label_guessed(self) -> bool:
        options = self.sample.options
        return (
            self.reader.has_labels and self.reader.target.is_one_class and not (options.labels or options.label_column)
        )


def doubts(trial: Trial) -> Iterator[Doubt]:
    """Yields the reasons to stop and ask."""
    for check in (_unused_level, _odd_labels, _single_images, _flat_namesakes, _unused_group, _no_train):
        for doubt in check(trial):
            yield Doubt(doubt.problem, [*doubt.offers, _AS_FOUND])


def warnings(trial: Trial) -> Iterator[Doubt]:
    """Yields what a user should know, although the recipe may well be right."""
    for check in (_crossing_groups, _ungrouped, _shared_names, _unstored_columns, _archive_names):
        yield from check(trial)


def _choice(trial: Trial, name: str, meaning: str, level: str, **roles: str) -> Offer:
    """Returns the offer of parts that capture the label's folder as `upper`, and the one below it as `lower`."""

    def deeper(part: Part) -> Part:
        files = one_or_list(text.replace(_BELOW_THE_LABEL, level) for text in part.patterns)
        return part.but(files=files, rename={}, **roles)

    return Offer({"choice": name}, meaning, list(map(deeper, trial.parts)))


def _levels(trial: Trial) -> dict[str, set[str]]:
    """Returns the folders directly inside each label's folder that could say something, with "" for anything else."""
    found = collections.defaultdict(set)
    deeper = [
        text.replace(_BELOW_THE_LABEL, "{label}/{lower**}/*")
        for part in trial.reader.parts
        for text in part.patterns
        if text.endswith(_BELOW_THE_LABEL)
    ]
    for path in trial.reader.sample["source"].to_pylist() if deeper and trial.is_label_guessed else ():
        if captured := patterns.first_match(deeper, path):
            name = captured["lower"].partition("/")[0]
            is_named = (
                name and words.could_be_a_class(name) and structure.folded(name) != structure.folded(captured["label"])
            )
            found[captured["label"]].add(name if is_named else "")
    return found


def _unused_level(trial: Trial) -> Iterator[Doubt]:
    """A further level of folders may be the class, half of it, or a group."""
    levels = _levels(trial)
    nested = {label: names - {""} for label, names in levels.items() if names - {""}}
    names = sorted(set[str]().union(*nested.values()))
    if not (len(nested) * 2 > len(levels) > 1 and len(names) > 1):
        return
    both = "{upper}/{lower}/**/*"
    inner = _choice(trial, "inner", "takes the labels from the inner folders", both, label="{lower}")
    outer_groups = _choice(
        trial,
        "outer_groups",
        "takes the inner folders as labels, and keeps each outer one in one split",
        both,
        label="{lower}",
        group="{upper}",
    )
    joined = _choice(trial, "both", "makes a class of each pair of folders", both, label="{upper}/{lower}")
    inner_groups = _choice(
        trial, "inner_groups", "keeps each inner folder in one split", both, label="{upper}", group="{upper}/{lower}"
    )
    are_shared = len(names) < sum(map(len, nested.values()))
    offers = (
        [*[outer_groups] * (len(nested) >= _FEWEST_GROUPS), inner, joined]
        if are_shared
        else [inner_groups, inner, joined]
    )
    pairs = [(label, name) for label, own in nested.items() for name in own]
    if sum(_is_filed_under(*pair) for pair in pairs) >= 0.9 * len(pairs):
        yield Doubt(f"The classes {abbreviate(sorted(nested), 3)} look like an alphabetical index.", [inner])
    yield Doubt(
        f"The label folders of {trial.sample.path} ({abbreviate(sorted(nested), 3)}) hold further folders "
        f"({abbreviate(names, 3)}), whose names may be the classes, a part of them, or groups.",
        offers,
    )


def _is_filed_under(letters: str, name: str) -> bool:
    """Whether a name belongs under a heading such as `a`, `ab` or `a-f`."""
    heading = re.fullmatch(r"([a-z]{1,2})(?:[-_]([a-z]))?", letters.lower())
    if not heading or words.tokens(letters) <= words.tokens(name):
        return False
    return heading[1] <= name.lower()[: len(heading[1])] <= (heading[2] or heading[1])


def _odd_labels(trial: Trial) -> Iterator[Doubt]:
    """Folders that give one label, or dates, are questioned if there is another place where the labels may be."""
    labels, sample = sorted(trial.reader.sampled_classes()), trial.sample
    if not (trial.is_label_guessed and trial.parts[0].files and labels):
        return
    are_pieces = all(words.is_packaging(name) and not name.isdigit() for name in labels)
    if labels[1:] and not are_pieces:
        return
    others = [*side_files.beside_each_image(sample), *side_files.about_many_images(sample, labels, (), [])]
    offers = layouts.field_offers(sample, sample.top.image_paths(200))
    problem = (
        f"The classes {abbreviate(labels, 3)} look like dates or numbered pieces."
        if labels[1:]
        else f"Every image would get the label {labels[0]}."
    )
    if others or labels[1:]:
        yield Doubt(" ".join([problem, *(one.problem for one in others)]), [*offers, WITHOUT_LABELS])


def _single_images(trial: Trial) -> Iterator[Doubt]:
    classes = (
        trial.reader.sampled_classes() if trial.is_label_guessed and trial.reader.has_images else collections.Counter()
    )
    single = sorted(name for name, count in classes.items() if count == 1)
    # A sample of very many classes, or of a few records of each shard, shows most of them once.
    is_telling = (
        len(single) >= FEWEST_TO_JUDGE and len(classes) < _MOST_CLASSES_JUDGED and trial.reader.images_are_files
    )
    if is_telling and len(single) * 2 > len(classes) and _is_all_seen(trial, classes):
        problem = f"{len(single):,} of the {len(classes):,} classes of {trial.sample.path} would have one image, as {abbreviate(single, 3)} do."
        yield Doubt(
            f"{problem} If they are no classes, write a recipe that says where the labels or the masks are.",
            [WITHOUT_LABELS],
        )


def _is_all_seen(trial: Trial, classes: collections.Counter[str]) -> bool:
    """Labels in the names of files are sampled one by one, and those of folders and tables class by class."""
    return not trial.parts[0].regex or classes.total() * 2 > trial.sample.top.total


def _flat_namesakes(trial: Trial) -> Iterator[Doubt]:
    """Masks that no detector has paired with their photos must not be stored as further photos."""
    if not (trial.parts[0].files and trial.is_label_guessed) or trial.sample.options.target:
        return
    tree, found = trial.sample.tree, list(mask_content.flat_namesakes(trial.sample.tree, trial.sample.top))
    read = side_files.labels_of(trial.reader.parts, {path for pair in found for path in pair})
    pairs = [pair for pair in found if pair[0] in read and pair[1] in read]
    if (
        len(
            flat := [
                pair
                for pair, fits in zip(pairs, mask_content.are_masks(tree, ([one] for one in pairs)), strict=True)
                if fits
            ]
        )
        > 1
    ):
        yield Doubt(
            f"{flat[0][1]} is a flat picture with the name and the size of {flat[0][0]}, and so seems to be its mask. It "
            "would be stored as a photo. Write a recipe that pairs them, or that excludes the masks."
        )


def _unused_fields(trial: Trial) -> Iterator[tuple[str, list[str], list[str], list[str]]]:
    """Yields each unused column of the first part, and its value, the class and the split of one item for each image."""
    part, roles, items = trial.parts[0], trial.reader.roles[0], trial.reader.sampled_fields(0)
    if part.is_annotated and part.table:
        images = fields.paths(items, as_list(part.image)[0])
        items = items.take(sorted({image: row for row, image in enumerate(images)}.values()))
    used = {*part.fields_in(items.schema.names), *part.label_columns, "unnamed"}
    used |= {*part.boxes.columns, *part.boxes.size, part.boxes.crowd or ""} if part.boxes else set()
    names = [name for name in fields.columns(items) if name not in used]
    has_labels = part.has_labels and not part.is_annotated
    labels = ["/".join(row) for row in roles.values(items)] if has_labels and names else [""] * len(items)
    for name in sorted(names, key=lambda name: not group_hints.is_named_as_group(name))[:_MOST_FIELDS_JUDGED]:
        values = fields.texts(items, name) if column_types.could_be_names(items[name]) else []
        yield name, values, labels, roles.split_names(items) if "{" in (part.split or "") else []


def _likely_groups(trial: Trial) -> list[tuple[str, list[str], list[str]]]:
    options, reader = trial.sample.options, trial.reader
    is_split = options.split != "none" and (reader.has_images or reader.has_labels or options.split)
    if not (is_split and options.may_group) or reader.has_groups:
        return []
    found = (
        (name, values, splits)
        for name, values, labels, splits in _unused_fields(trial)
        if values and group_hints.looks_like_group(name, values, labels, reader.target.name != "number")
    )
    found = (one for one in found if reader.has_images or group_hints.is_named_as_group(one[0]))
    # Of several, such as a house and its street, the one with most values is the group.
    return sorted(found, key=lambda one: (not group_hints.is_named_as_group(one[0]), -len(set(one[1]))))


def _keeps_own_split(trial: Trial) -> bool:
    return len(trial.reader.subsets - {""}) > 1 and not trial.sample.options.split


def plain_group(trial: Trial) -> str | None:
    """Returns the template for an unused field that is named as a group is, and has repeated values."""
    names = [name for name, *_ in _likely_groups(trial) if group_hints.is_named_as_group(name)]
    # A lesion lies within a patient, so the widest of several keeps them all together.
    return templates.of_field(names[-1]) if names and not _keeps_own_split(trial) else None


def _unused_group(trial: Trial) -> Iterator[Doubt]:
    for name, values, _ in [] if _keeps_own_split(trial) else _likely_groups(trial)[:1]:
        repeated = sum(count > 1 for count in collections.Counter(filter(None, values)).values())
        yield Doubt(
            f"{repeated:,} values of the column {name!r} have several rows, which may land in different splits.",
            [offer("keeps the rows of each together", group=name), offer("splits them one by one", group="none")],
        )


def _crossing_groups(trial: Trial) -> Iterator[Doubt]:
    for name, values, splits in _likely_groups(trial)[:1] if _keeps_own_split(trial) else ():
        places = set(zip(values, splits, strict=False))
        for number in range(len(trial.parts) if not splits else 0):
            places |= {
                (value, trial.parts[number].split or "")
                for value in fields.texts(trial.reader.sampled_fields(number), name)
            }
        if crossing := sum(count > 1 for count in collections.Counter(value for value, _ in places if value).values()):
            problem = f"{crossing:,} values of the column {name!r} lie in two of the predefined splits."
            yield Doubt(problem, [offer("keeps the rows of each together", group=name, split="70/30")])


def _no_train(trial: Trial) -> Iterator[Doubt]:
    if _keeps_own_split(trial) and trial.reader.has_labels and trial.reader.subsets.isdisjoint({"train", ""}):
        yield Doubt(
            f"The own split of {trial.sample.path} would leave train empty.", [offer("splits it afresh", split="70/30")]
        )


def _ungrouped(trial: Trial) -> Iterator[Doubt]:
    sample = trial.reader.sample
    alone = sample.filter(rows.are_empty(sample, "group"))["source"].to_pylist()
    if trial.parts[0].group and trial.parts[0].regex and trial.parts[0].is_annotated and alone:
        yield Doubt(f"--group finds nothing in paths such as {alone[0]}, so those images have no group.")


def _shared_names(trial: Trial) -> Iterator[Doubt]:
    """Two classes may have one name, and differ in their id."""
    for name, values, labels, _ in (
        _unused_fields(trial) if trial.reader.target.is_one_class and trial.parts[0].image else ()
    ):
        pairs = {pair for pair in zip(labels, values, strict=False) if all(pair) and columns.usual([name], _CLASS_IDS)}
        for label, count in collections.Counter(label for label, _ in sorted(pairs)).most_common(1):
            problem = f"The label {label!r} has several values of {name!r}, and became one class."
            yield from [Doubt(problem, [offer("keeps them apart", label_column=name)])] * (count > 1)


def _unstored_columns(trial: Trial) -> Iterator[Doubt]:
    is_tabular = trial.parts[0].is_annotated and trial.reader.kind != "tfrecord"
    if (
        names := [name for name, *_ in _unused_fields(trial) if name not in ("width", "height", "image_id")]
        if is_tabular
        else []
    ):
        yield Doubt(f"These columns are not stored: {abbreviate(names)}.")


def _archive_names(trial: Trial) -> Iterator[Doubt]:
    pieces = packaging.pieces(trial.sample) if trial.parts[0].files and trial.is_label_guessed else []
    if len({words.tokens(one.name) for one in pieces}) > 1 and not all(words.is_packaging(one.name) for one in pieces):
        above = "^" + "[^/]+/" * (pieces[0].path.count("/") - 1)
        yield Doubt(
            f"The archives {abbreviate([one.name for one in pieces], 3)} hold the same folders, so their names are not used.",
            [offer("takes the labels from the archives' names", labels=f"{above}(?P<label>[^/]+)/")],
        )
