"""`--duplicates=drop`: of the images that are the same beyond doubt and have one target, one stays."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import TypeVar, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.job import Job
from beam_pipeline.staging import batches, rows
from beam_pipeline.staging.row_types import Status
from beam_pipeline.staging.rows import Rows
from beam_pipeline.steps import annotations
from beam_pipeline.steps.reconcile import row_status
from shardmill.errors import Rejected
from shardmill.format.index import KEY_LENGTH
from shardmill.images import matching, perceptual_hash, pictures, pixel_comparison
from shardmill.images.options import ImageOptions
from shardmill.images.pictures import Picture
from shardmill.images.pixel_comparison import AS_COMPARED, Outline
from shardmill.targets import AnnotatedTarget

T = TypeVar("T")
_OPENED_AT_ONCE = 4096
_CANDIDATES = 3  # An image is compared with so many others, the closest by perceptual hash.


def drop_duplicates(job: Job, table: Rows) -> Rows:
    """Takes today's readable rows, with all the near-duplicates of each, and marks the copies that go."""
    table = with_same_as(job, table)
    copies, alone = rows.partition(table, rows.occurrences(table["same_as"]) > 1)
    copies = _share_corrections(job, copies.append_column("copy_key", _copy_keys(job, copies)))
    present, dropped = rows.partition(copies, rows.isin(copies, "status", Status.PRESENT))
    decided = rows.concat(dropped, row_status.decide(job, _keep_best(present)))
    return rows.concat(alone, decided.drop_columns("copy_key"))


def _copy_keys(job: Job, copies: Rows) -> pa.Array:
    """Returns a key that the copies of an image share if their boxes or masks, if any, say the same."""
    keys = rows.joined(copies, "same_as", "fitted_hash").to_pylist()
    # For each image, a row with each of its annotations.
    variants: dict[str, dict[str, int]] = collections.defaultdict(dict)
    ranked = _largest_first(rows.put(copies, order=np.arange(len(copies))), np.zeros(len(copies)))
    for row, picture in rows.tuples(ranked.filter(~rows.isin(ranked, "fitted_hash", 0)), "order", "same_as"):
        variants[picture].setdefault(keys[row], row)
    merged: dict[str, str] = {}
    for found in (found for found in variants.values() if len(found) > 1):
        merged |= zip(found, np.take(list(found), _first_agreeing(job, copies.take(list(found.values())))), strict=True)
    return pa.array([merged.get(key, key) for key in keys], pa.string())


def _first_agreeing(job: Job, copies: Rows) -> list[int]:
    """Returns, for each copy of one image, the first copy whose annotation says the same as its own."""
    target, sizes = cast(AnnotatedTarget, job.target), list(rows.tuples(copies, "original_width", "original_height"))
    smallest = min(sizes)
    fitted = list(annotations.read(job, copies, [smallest] * len(sizes), "stretch"))

    def agree(first: int, second: int) -> bool:
        one, other = fitted[first], fitted[second]
        if isinstance(one, Rejected) or isinstance(other, Rejected):
            return False
        return target.agree(one.value, other.value, smallest, sizes[first] != sizes[second])

    firsts: list[int] = []
    for number in range(len(fitted)):
        firsts.append(next((first for first in dict.fromkeys(firsts) if agree(first, number)), number))
    return firsts


def _share_corrections(job: Job, copies: Rows) -> Rows:
    """Applies each image's correction to its copies of the same label too, since a person is shown only one of them.

    The corrections apply in order, and a copy's own correction outranks the others unless it gave the copy that label.
    """
    numbers = copies["correction"].to_pylist()
    if not any(numbers):
        return copies
    labels = row_status.decide(job, rows.put(copies, correction=0))["label"].to_pylist()
    members = collections.defaultdict(list)
    for row, key in enumerate(copies["copy_key"].to_pylist()):
        members[key].append(row)
    shared = list(numbers)
    for together in members.values():
        for number, owner in sorted((numbers[row], row) for row in together if numbers[row]):
            label, new_label = labels[owner], job.corrections[number - 1].label
            for row in together:
                if row == owner or (labels[row] == label and numbers[row] < number):
                    shared[row], labels[row] = number, new_label or None
    return row_status.decide(job, rows.put(copies, correction=shared))


def _keep_best(copies: Rows) -> Rows:
    """Keeps the held-out copy of each image and label, or else the largest, or else the first by name."""
    held_out = 2 * rows.isin(copies, "split", "test") + rows.isin(copies, "split", "eval").astype(np.int64)
    copies = _largest_first(copies, -held_out)
    is_kept = rows.first_occurrences(rows.joined(copies, "copy_key", "label"))
    kept, dropped = rows.partition(copies, is_kept)
    names = rows.look_up(dropped, kept, "copy_key", "label")[1]["source"]
    return rows.concat(kept, rows.put(dropped, kept_instead=names))


def _largest_first(table: Rows, rank: np.ndarray) -> Rows:
    """Sorts by `rank`, and then by pixels, bytes and name."""
    pixels = table["original_width"].to_numpy() * table["original_height"].to_numpy()
    keys = table["position"].to_numpy(), table["source"].to_numpy(), -table["size"].to_numpy(), -pixels, rank
    return table.take(np.lexsort(keys))


def with_same_as(job: Job, table: Rows) -> Rows:
    """Gives images that are the same one key. Only the clusters that have gained or lost such a key are opened."""
    table = rows.put(table, same_as=table["earlier_same_as"])
    own_keys = pc.utf8_slice_codeunits(table["digest"], 0, KEY_LENGTH)
    is_known = rows.has_match(table, rows.put(table, same_as=own_keys), "set", "same_as")
    is_stale = rows.has_match(table, table.filter(~is_known), "set")
    keys = pc.if_else(is_stale | rows.isin(table, "set", ""), own_keys, table["same_as"])
    table = rows.put(table, same_as=keys)
    stale, settled = rows.partition(table, is_stale & ~rows.isin(table, "set", ""))
    distinct = _largest_first(stale, stale["set"].to_numpy())
    distinct = distinct.filter(rows.first_occurrences(distinct["digest"]))
    same_as = distinct["same_as"].to_pylist()
    for copy, original in _same_pairs(job, distinct):
        same_as[copy] = same_as[original]
    _, found = rows.look_up(stale, rows.put(distinct, same_as=same_as), "digest")
    return rows.concat(settled, rows.put(stale, same_as=found["same_as"]))


def _same_pairs(job: Job, table: Rows) -> Iterator[tuple[int, int]]:
    """Yields each row that is the same image as an earlier row of its cluster, with that row."""
    names = table["set"].to_pylist()
    sets = (list(members) for _, members in itertools.groupby(range(len(table)), names.__getitem__))
    for pack in batches.packed((one for one in sets if len(one) > 1), lambda one: len(one) / _OPENED_AT_ONCE):
        opened = reopened(job, table, [row for members in pack for row in members], AS_COMPARED, Outline.of)
        for members in pack:
            readable = [row for row in members if row in opened]
            words = perceptual_hash.words(b"".join(table["likeness"][row].as_py() for row in readable))
            originals: list[int] = []
            for number, row in enumerate(readable):
                distances = perceptual_hash.distances(words[:, [number]], words[:, originals])
                # Only direct matches count, since an image that is gone may be what links the others.
                nearest = [one for one in np.argsort(distances, kind="stable") if distances[one] <= matching.MATCH_BITS]
                candidates = (readable[originals[one]] for one in nearest[:_CANDIDATES])
                original = next(
                    (one for one in candidates if pixel_comparison.are_same(opened[one], opened[row])), None
                )
                if original is None:
                    originals.append(number)
                else:
                    yield row, original


def reopened(job: Job, table: Rows, chosen: list[int], how: ImageOptions, keep: Callable[[Picture], T]) -> dict[int, T]:
    """Reads some rows' originals again, and returns what is kept of each. One that cannot be read now is left out."""
    is_listed = ~rows.isin(table, "origin", *job.unchanged_origins)
    chosen = sorted(filter(is_listed.item, chosen), key=lambda row: table["position"][row].as_py())
    options = dataclasses.replace(how, bit_depth=job.options.bit_depth)
    opened = {}
    for row, image in zip(chosen, job.source.read(table.take(pa.array(chosen, pa.int64()))), strict=True):
        try:
            if not isinstance(image, Rejected):
                opened[row] = keep(pictures.prepare(image, options))
        except Rejected:
            continue
    return opened
