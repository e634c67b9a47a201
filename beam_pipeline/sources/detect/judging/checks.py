"""The reasons to stop at a detected recipe or to warn about it, and the checks of its classes and splits."""

import itertools
from collections.abc import Iterator

from beam_pipeline.sources import words
from beam_pipeline.sources.detect import mask_content, side_files
from beam_pipeline.sources.detect.folders import layouts
from beam_pipeline.sources.detect.judging import unused_columns, unused_levels
from beam_pipeline.sources.detect.judging.trial import Trial
from beam_pipeline.sources.detect.proposals import AS_FOUND, FEWEST_TO_JUDGE, WITHOUT_LABELS, Doubt, offer
from shardmill.text import abbreviate

_MOST_CLASSES_JUDGED = 2000  # A sample of more classes shows most of them once.


def doubts(trial: Trial) -> Iterator[Doubt]:
    """Yields the reasons to stop and ask."""
    of_labels = (unused_levels.below_the_labels, _odd_labels, _single_images, _flat_namesakes)
    of_columns = (unused_columns.possible_group, unused_columns.crossing_groups, unused_columns.shared_names)
    for check in (*of_labels, *of_columns, _no_train):
        for doubt in check(trial):
            yield Doubt(doubt.problem, [*doubt.offers, offer("takes it as it was found", choice=AS_FOUND)])


def warnings(trial: Trial) -> Iterator[Doubt]:
    """Yields what a user should know, although the recipe may well be right."""
    for check in (unused_columns.not_stored, unused_levels.of_archives):
        yield from check(trial)


def _odd_labels(trial: Trial) -> Iterator[Doubt]:
    """One class is questioned only if there are files that may hold the true labels."""
    labels, sample = sorted(trial.reader.sampled_classes()), trial.sample
    are_pieces = all(words.is_packaging(name) and not name.isdigit() for name in labels)
    if not (trial.is_label_guessed and trial.parts[0].files and labels) or (labels[1:] and not are_pieces):
        return
    others = list(side_files.all_unused(sample, labels, []))
    problem = f"The classes {abbreviate(labels, 3)} look like dates or numbered pieces."
    problem = problem if labels[1:] else f"Every image would get the label {labels[0]}."
    if others or labels[1:]:
        offers = [*layouts.field_offers(sample, sample.top.image_paths(200)), WITHOUT_LABELS]
        yield Doubt(" ".join([problem, *(one.problem for one in others)]), offers)


def _single_images(trial: Trial) -> Iterator[Doubt]:
    if not (trial.is_label_guessed and trial.reader.images_are_files):  # Few records of a shard are sampled.
        return
    classes = trial.reader.sampled_classes()
    single = sorted(name for name, count in classes.items() if count == 1)
    # Labels in the names of files are sampled one by one, and those of folders and tables class by class.
    is_all_seen = not trial.parts[0].regex or classes.total() * 2 > trial.sample.top.total
    if (
        is_all_seen
        and len(classes) < _MOST_CLASSES_JUDGED
        and len(single) >= max(FEWEST_TO_JUDGE, len(classes) // 2 + 1)
    ):
        yield Doubt(
            f"{len(single):,} of the {len(classes):,} classes of {trial.sample.path} would have one image, as "
            f"{abbreviate(single, 3)} do. If they are no classes, write a recipe that says where the labels are.",
            [WITHOUT_LABELS],
        )


def _flat_namesakes(trial: Trial) -> Iterator[Doubt]:
    """Masks that no detector has paired with their photos must not be stored as further photos."""
    if not (trial.parts[0].files and trial.is_label_guessed) or trial.sample.options.target:
        return
    found = list(mask_content.flat_namesakes(trial.sample.tree, trial.sample.top))
    read = side_files.labels_of(trial.reader.parts, {path for pair in found for path in pair})
    pairs = [pair for pair in found if set(pair) <= read.keys()]
    flat = list(itertools.compress(pairs, mask_content.are_masks(trial.sample.tree, ([pair] for pair in pairs))))
    for photo, mask in flat[1:2]:  # One such pair may be chance.
        yield Doubt(
            f"{mask} is a flat image with the name and the size of {photo}, and so seems to be its mask. It would be "
            "stored as a photo. Write a recipe that pairs them, or that excludes the masks."
        )


def _no_train(trial: Trial) -> Iterator[Doubt]:
    if trial.keeps_own_split and trial.reader.has_labels and trial.reader.subsets.isdisjoint({"train", ""}):
        problem = f"The own split of {trial.sample.path} would leave train empty."
        yield Doubt(problem, [offer("splits it afresh", split="70/30")])
