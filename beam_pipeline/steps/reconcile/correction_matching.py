"""Decides which image each correction is about.

A correction with a digest is about the file that it names while that file holds this image, and otherwise follows the
image. A correction without one is about whatever has its name. Of several corrections about one image, the last wins.
Earlier versions only show that a file whose tags were edited is still that image, and stop the build when a name has
come to mean another one.
"""

import collections
import difflib
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from beam_pipeline.corrections_file import CorrectionEntry, files_of, normalise_source
from beam_pipeline.staging.row_types import Age
from shardmill.errors import ShardmillError
from shardmill.format.stored_corrections import KEEP, Correction
from shardmill.images import matching, perceptual_hash
from shardmill.text import abbreviate, printable

Aliases = list[tuple[str, str]]
_ROWS_NAMED = 10


class Candidate(NamedTuple):
    """A row whose name or digest some correction has. Unless its age is NOW, it comes from the last index."""

    source: str
    digest: str
    age: int
    label: str
    likeness: bytes


class Outcome(msgspec.Struct):
    """What publishing needs to know about the corrections."""

    in_use: list[Correction] = []  # The corrections that apply, each with today's name and the digest of its image.
    taken_back: list[Correction] = []  # The rows that say `keep`.
    unmatched: list[int] = []  # The numbers of the corrections about images that match none.
    notes: list[str] = []
    warnings: list[str] = []


def possible_names(source: str, aliases: Aliases) -> list[str]:
    """Returns the names in today's index that a correction's source may stand for, the most likely first."""
    others = (new + source.removeprefix(old) for old, new in aliases if source.startswith(old))
    return list(dict.fromkeys([source, *others])) if source else []


def match(
    entries: list[CorrectionEntry], candidates: Iterable[Candidate], aliases: Aliases
) -> tuple[dict[Candidate, int], Outcome]:
    """Returns the number of the correction that applies to each matched row, and what to report.

    An earlier row is matched too if a correction without a digest has lost its image, so that the index remembers it.
    """
    by_name, by_digest = collections.defaultdict(list), collections.defaultdict(list)
    for row in sorted(candidates):
        by_name[normalise_source(row.source)].append(row)
        if row.age == Age.NOW:
            by_digest[row.digest].append(row)
    numbered = {
        number: entry.correction for number, entry in enumerate(entries, 1) if entry.correction.is_about_an_image
    }
    images: dict[int, list[Candidate]] = {}
    remembered, replaced = {}, []
    for number, one in numbered.items():
        named = [row for name in possible_names(one.source, aliases) for row in by_name[name]]
        image = next((row for row in named if row.age == Age.NOW and one.digest in ("", row.digest)), None)
        if not (image or by_digest[one.digest]):
            image = _with_other_tags(named, one.digest)
        # A table may list one file several times.
        images[number] = [row for row in named if image and row[:3] == image[:3]]
        before = min((row for row in named if row.age != Age.NOW), key=lambda row: row.age, default=None)
        if before and not one.digest:
            if image is None:
                remembered[before] = number
            elif not any(
                _is_edited_copy(image, row) for row in named if (row.source, row.age) == (before.source, before.age)
            ):
                replaced.append((entries[number - 1], before, image))
    if replaced:
        raise _names_mean_other_pictures(replaced)

    named_today = {row for found in images.values() for row in found}
    taken, followed = {row for number, found in images.items() if numbered[number].action != KEEP for row in found}, []
    for number, one in numbered.items():
        # A `keep` whose file is gone must not take back the correction of that file's twin.
        copies = [
            row for row in by_digest[one.digest] if not (one.action == KEEP and one.source and row in named_today)
        ]
        if one.digest and not images[number] and copies:
            if one.action == KEEP and one.source:
                copies = [row for row in copies if row in taken] or copies
            images[number] = [max(copies, key=lambda row: _fit(row, one, taken))] if one.source else copies
            taken.update(images[number])
            followed += [f"{one.source} to {images[number][0].source}"] if one.source and one.action != KEEP else []
    winners = {row: number for number, found in images.items() for row in found}
    outcome = _outcome(entries, images, set(winners.values()))
    if followed:
        outcome.notes.append(f"These corrections followed their image to a new name: {abbreviate(followed)}.")
    return {row: number for row, number in (remembered | winners).items() if numbered[number].action != KEEP}, outcome


def _with_other_tags(named: list[Candidate], digest: str) -> Candidate | None:
    """Returns today's row of a name, if it looks exactly like the image with this digest that had the name."""
    before = [perceptual_hash.words(row.likeness) for row in named if row.digest == digest and row.likeness]
    today = (row for row in named if before and row.age == Age.NOW and row.likeness)
    return next(
        (row for row in today if not perceptual_hash.distances(perceptual_hash.words(row.likeness), before[0])[0]), None
    )


def _fit(row: Candidate, correction: Correction, taken: set[Candidate]) -> tuple[bool, bool, float]:
    """Ranks the identical files that a renamed image may have become."""
    similarity = difflib.SequenceMatcher(None, row.source, correction.source).ratio()
    return row not in taken, row.label.strip() == correction.label, similarity


def _is_edited_copy(image: Candidate, before: Candidate) -> bool:
    if image.digest in ("", before.digest):  # A file that cannot be read is no other image.
        return True
    words = [perceptual_hash.words(row.likeness) for row in (image, before) if row.likeness]
    return len(words) == 2 and perceptual_hash.distances(*words)[0] <= matching.MATCH_BITS


def _names_mean_other_pictures(replaced: list[tuple[CorrectionEntry, Candidate, Candidate]]) -> ShardmillError:
    lines = [
        printable(f"  {entry}: it was {before.digest}, and is now {image.digest}")
        for entry, before, image in replaced[:_ROWS_NAMED]
    ]
    return ShardmillError(
        f"{len(replaced):,} rows of {files_of(entry for entry, *_ in replaced)} name a file that now holds another "
        "image. Nothing was published.\n"
        + "\n".join(lines)
        + "\nAdd a column `digest`, and give each row the digest of the image that it is about. Or delete the row."
    )


def _outcome(entries: list[CorrectionEntry], images: dict[int, list[Candidate]], winners: set[int]) -> Outcome:
    outcome, mislabelled = Outcome(), []
    renamed = {
        entry.correction.label: entry.correction.new_label
        for entry in entries
        if not entry.correction.is_about_an_image
    }
    for number, entry in enumerate(entries, 1):
        one, found = entry.correction, images.get(number)
        if found and number not in winners:
            continue
        today = one._replace(source=found[0].source, digest=found[0].digest) if found and one.source else one
        if one.action == KEEP:
            outcome.taken_back.append(today)
            continue
        outcome.in_use.append(today)
        if found == []:
            outcome.unmatched.append(number)
        labels = {label for row in found or () for label in (row.label.strip(), renamed.get(row.label.strip()))}
        if labels and one.label and not one.digest and labels.isdisjoint({one.label, one.new_label} - {""}):
            mislabelled.append(entry)
    if mislabelled:
        names = abbreviate(list(map(str, mislabelled)), _ROWS_NAMED)
        outcome.warnings.append(
            f"These rows of {files_of(mislabelled)} were applied, but give another label than their image has, "
            f"so the name may have come to mean another image: {names}."
        )
    return outcome
