"""Counts and a few examples that describe many rows, and that add up across partitions."""

import collections
import dataclasses
import heapq
import posixpath
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.staging import row_states, rows
from beam_pipeline.staging.row_types import Kind, Status
from beam_pipeline.staging.rows import Rows
from beam_pipeline.steps.plan import example_sets
from beam_pipeline.steps.plan.example_sets import ExampleSets
from shardmill.format import inventory
from shardmill.format.index import NOT_SELECTED, OVER_THE_LIMIT, WOULD_LEAK, Conflict, Flag
from shardmill.format.inventory import UnusedFiles
from shardmill.targets import Target
from shardmill.targets.annotated import Repair
from shardmill.targets.base import Counts
from shardmill.text import abbreviate, natural_key

MAX_REJECTS_LISTED = 10_000
MAX_GROUPS_LISTED = 20
MAX_DISTINCT = 200
MAX_CLASSES_SHOWN = 100
OTHER = "other"
SAMPLES_PER_CLASS, GALLERY_SAMPLES = 8, 12
_STEPS_PER_DOUBLING = 64  # Aspect ratios are rounded to these, which bounds how many differ.
RECORD_CONTENT = ("source", "label", "height", "width", "channels", "encoding", "payload_hash", "values_hash")
PARTED_OTHERWISE = "parted_otherwise"  # Images in two splits, for which groups are not to blame.
ADDED = "added"  # Records that the last version did not have.
COPIES = ("picture_in_two_splits", "two_labels", "near_duplicate", "duplicate")
MOST_PICTURES, _FEWEST_SETS_SHOWN = 1000, 6
# The kinds of records that the report shows, in its order.
PICTURED = (
    "picture_in_two_splits",
    "two_labels",
    ADDED,
    "near_duplicate",
    "duplicate",
    *Flag.__members__,
    *Repair.__members__,
)
_SETS_SHOWN = {"picture_in_two_splits": 200, "two_labels": 200, ADDED: 100}
# The fields that `total` combines alike: numbers, and then counters and sets.
_SUMMED = "rejected relabelled rows_hash turned unwatched used_files without_own_split".split()
_MERGED = (
    "split_bytes encodings shapes original_sizes changes deep_bits label_folders groups dropped "
    "dropped_labels input_labels origins_with_drops by_input class_ids aspects records target_counts names"
).split()


def commonest(counts: collections.Counter[str], most: int) -> dict[str, int]:
    """Returns the largest counts, from the largest down. Of over MAX_DISTINCT names, a count may be too low."""
    return dict([entry for entry in sorted(counts.items(), key=_commonest_first) if entry[0] != OTHER][:most])


def _commonest_first(entry: tuple[str, int]) -> tuple[bool, int, str]:
    return entry[0] != OTHER, -entry[1], entry[0]


def _samples_kept(label: str) -> int:
    return SAMPLES_PER_CLASS if label else GALLERY_SAMPLES


def _most_sets(kind: str) -> int:
    return _SETS_SHOWN.get(kind, 24)


def _unused_files(table: Rows) -> dict[str, list[UnusedFiles]]:
    unused = rows.isin(table, "kind", Kind.SKIPPED) | rows.isin(table, "is_no_image", 1)
    by_origin = collections.defaultdict(list)
    for origin, name, reason in rows.tuples(table.filter(unused), "origin", "source", "skipped_as"):
        by_origin[origin].append((name, reason))
    return {origin: inventory.grouped(files) for origin, files in by_origin.items()}


def _names(inputs: Rows, by_input: bool) -> collections.Counter[tuple[str, bool]]:
    is_known = ~(rows.isin(inputs, "size", 0) & rows.isin(inputs, "stamp", 0))
    found = collections.Counter[tuple[str, bool]]()
    for side in (False, True):
        names = inputs["source"].filter(is_known == side).unique()
        starts = pc.replace_substring_regex(names, "(?s)/.*", "") if by_input else pa.repeat("", len(names))
        found.update({(name, side): count for name, count in rows.counts(starts).items()})
    return found


def _unwatched(inputs: Rows) -> int:
    """Counts those that lie outside the listed folders, and those that may be readable next time."""
    is_outside = pc.match_substring_regex(inputs["source"], r"^/|//|(^|/)\.\./").to_numpy()
    return int(
        (is_outside | rows.isin(inputs, "is_unavailable", 1) | ~rows.are_empty(inputs, "annotation_problem")).sum()
    )


def _counter() -> collections.Counter[Any]:
    return dataclasses.field(default_factory=collections.Counter)


@dataclasses.dataclass
class Statistics:
    """What some rows hold. Its size does not grow with their number."""

    classes: dict[str, collections.Counter[str]] = dataclasses.field(default_factory=dict)
    records: collections.Counter[str] = _counter()  # By split.
    target_counts: Counts = dataclasses.field(default_factory=Counts)
    turned: int = 0  # Records whose pixels were turned by an EXIF orientation.
    used_files: int = 0
    # The distinct names of the inputs, by the name of their input and by whether a file of that name is known.
    names: collections.Counter[tuple[str, bool]] = _counter()
    unwatched: int = 0  # Inputs that may change while the listing of the input does not.
    unused_files: dict[str, list[UnusedFiles]] = dataclasses.field(default_factory=dict)  # By their `origin`.
    without_own_split: int = 0
    split_bytes: collections.Counter[str] = _counter()
    encodings: collections.Counter[str] = _counter()
    shapes: collections.Counter[str] = _counter()
    original_sizes: collections.Counter[str] = _counter()
    changes: collections.Counter[str] = _counter()
    deep_bits: collections.Counter[int] = _counter()
    extremes: list[list[int]] = dataclasses.field(default_factory=list)  # Least and greatest height, width, channels.
    label_folders: set[str] = dataclasses.field(default_factory=set)
    class_ids: set[tuple[str, str, str]] = dataclasses.field(default_factory=set)  # Name, folder of shards and id.
    aspects: collections.Counter[float] = _counter()  # Width over height.
    rejected: int = 0
    rejects: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    # A kind is the name of a conflict or a flag. These are its records by split, and a few of them.
    kinds: dict[str, collections.Counter[str]] = dataclasses.field(default_factory=dict)
    examples: dict[str, ExampleSets] = dataclasses.field(default_factory=dict)
    groups: collections.Counter[str] = _counter()  # By split.
    largest_groups: list[tuple[int, str, str]] = dataclasses.field(default_factory=list)  # Records, name and split.
    dropped: collections.Counter[str] = _counter()  # By cause.
    dropped_labels: set[str] = dataclasses.field(default_factory=set)
    relabelled: int = 0
    origins_with_drops: set[str] = dataclasses.field(default_factory=set)
    by_input: collections.Counter[tuple[str, str]] = _counter()  # And split.
    input_labels: set[str] = dataclasses.field(default_factory=set)
    # The `order`, source and label of a few records of each class. Other targets also have some under "".
    samples: dict[str, list[tuple[int, str, str]]] = dataclasses.field(default_factory=dict)
    rows_hash: int = 0  # A sum, so that it does not depend on the partitions.

    @classmethod
    def from_rows(cls, table: Rows, target: Target, by_input: bool = False, has_history: bool = False) -> "Statistics":
        """Counts InputRows that are sorted by `order`. With `by_input`, each name begins with that of its input."""
        present, rejected, dropped = (
            rows.select(table, "status", status) for status in (Status.PRESENT, Status.REJECTED, Status.DROPPED)
        )
        inputs = rows.concat(present, rejected, dropped)
        numbered = rows.tuples(inputs.filter(~rows.are_empty(inputs, "class_id")), "input_label", "origin", "class_id")
        stats = cls(
            used_files=int(table["position"].to_numpy()[rows.isin(table, "kind", Kind.USED)].sum()),
            names=_names(inputs.select(["source", "size", "stamp"]), by_input),
            unused_files=_unused_files(table),
            unwatched=_unwatched(inputs),
            without_own_split=int(rows.are_empty(present, "input_split").sum()),
            label_folders=set(rows.select(table, "kind", Kind.LABEL_FOLDER)["input_label"].to_pylist()),
            class_ids={(label, posixpath.dirname(shard), number) for label, shard, number in set(numbered)},
            rejected=len(rejected),
            records=collections.Counter(rows.counts(present["split"])),
            target_counts=target.summarise(present),
            turned=int(np.sum(present["orientation"].to_numpy() > 1)),
            rejects=heapq.nsmallest(MAX_REJECTS_LISTED, rows.tuples(rejected, "source", "reason")),
        )
        stats.changes.update({change: count for change, count in rows.counts(table["change"]).items() if change})
        undropped = rows.concat(present, rows.put(rejected, digest=""))
        described = rows.joined(undropped, *RECORD_CONTENT, "digest", "group", "split", "status")
        texts = described.to_pylist() + rows.joined(dropped, "source", "label").to_pylist()
        # The widths are 0 in an index that has no perceptual hashes yet, so gaining these counts as a change.
        stats.rows_hash = sum(rows.hashes(texts).tolist()) + int(present["original_width"].to_numpy().sum())
        for split in stats.records:
            members = present.select(["label", "payload_size", "values_size"]).filter(pc.equal(present["split"], split))
            stats.classes[split] = target.count_classes(rows.counts(members["label"]))
            stats.split_bytes[split] = pc.sum(members["payload_size"]).as_py() + pc.sum(members["values_size"]).as_py()
        if by_input:
            stats.by_input.update(
                (name.partition("/")[0], split) for name, split in rows.tuples(present, "source", "split")
            )
        stats._count_kinds(present, has_history)
        stats._count_corrections(inputs, dropped, target)
        if len(present) and present["encoding"][0].as_py():
            stats._count_images(present, target)
        stats._prune()
        return stats

    def _prune(self) -> None:
        """Keeps the commonest entries where there is no bound on how many differ. The rest are added up as OTHER."""
        for counts in (self.shapes, self.original_sizes):
            for name, count in sorted(counts.items(), key=_commonest_first)[MAX_DISTINCT:]:
                del counts[name]
                counts[OTHER] += count
        self.samples = {
            label: self.samples[label] for label in heapq.nsmallest(MAX_CLASSES_SHOWN, self.samples, natural_key)
        }

    def _count_kinds(self, present: Rows, has_history: bool) -> None:
        conflicts, flags = present["conflicts"].to_numpy(), present["flags"].to_numpy()
        masks = {name: conflicts & bit > 0 for name, bit in Conflict.__members__.items()}
        masks |= {name: flags & bit > 0 for name, bit in Flag.__members__.items()}
        masks |= {name: present["repairs"].to_numpy() & bit > 0 for name, bit in Repair.__members__.items()}
        masks[PARTED_OTHERWISE] = masks["picture_in_two_splits"] & ~masks["parted_by_groups"]
        masks[ADDED] = rows.isin(present, "change", ADDED) & has_history
        for kind, mask in masks.items():
            if mask.any():
                found = present.filter(mask)
                keys = found["group"] if kind == "group_in_two_splits" else rows.picture_keys(found)
                self.kinds[kind] = collections.Counter(rows.counts(found["split"]))
                self.examples[kind] = example_sets.from_rows(found, keys, _most_sets(kind))
        groups = present.filter(~rows.isin(present, "group_size", 0))
        self.groups.update(rows.counts(groups["split"]))
        self.largest_groups = heapq.nlargest(MAX_GROUPS_LISTED, rows.tuples(groups, "group_size", "group", "split"))

    def _count_corrections(self, inputs: Rows, dropped: Rows, target: Target) -> None:
        copies = int((~rows.isin(dropped, "kept_instead", "")).sum())
        leaks = int(pc.starts_with(dropped["reason"], WOULD_LEAK).to_numpy().sum())
        reasons = {"where": NOT_SELECTED, "limit": OVER_THE_LIMIT}
        causes = {cause: int(rows.isin(dropped, "reason", reason).sum()) for cause, reason in reasons.items()}
        causes["transform"] = int((~rows.are_empty(dropped, "skipped_for") & rows.are_empty(dropped, "left_out")).sum())
        causes |= {"duplicates": copies, "leaks": leaks}
        self.dropped.update({"corrections": len(dropped) - sum(causes.values()), **causes})
        self.dropped_labels.update(target.count_classes(rows.counts(dropped["label"])))
        given = row_states.given_labels(inputs)
        self.relabelled = int(pc.not_equal(given, inputs["label"]).to_numpy().sum())
        self.origins_with_drops.update(filter(None, dropped["origin"].unique().to_pylist()))
        self.input_labels.update(target.count_classes(rows.counts(given)))

    def _count_images(self, present: Rows, target: Target) -> None:
        sides = ("height", "width", "channels")
        self.encodings.update(rows.counts(present["encoding"]))
        self.deep_bits.update({bits: count for bits, count in rows.counts(present["deep_bits"]).items() if bits})
        self.shapes.update(rows.counts(pc.replace_substring(rows.joined(present, *sides), "\0", "x")))
        originals = rows.joined(present, "original_width", "original_height")
        self.original_sizes.update(rows.counts(pc.replace_substring(originals, "\0", "x")))
        widths, heights = (np.maximum(1, present[f"original_{side}"].to_numpy()) for side in ("width", "height"))
        steps, counts = np.unique(np.round(_STEPS_PER_DOUBLING * np.log2(widths / heights)), return_counts=True)
        self.aspects.update(dict(zip((2 ** (steps / _STEPS_PER_DOUBLING)).tolist(), counts.tolist(), strict=True)))
        self.extremes = [[extreme(present[side]).as_py() for side in sides] for extreme in (pc.min, pc.max)]
        for place, label in enumerate(present["label"].to_pylist()):
            for key in [label] if target.is_one_class else ["", *target.classes(label)]:
                if len(samples := self.samples.setdefault(key, [])) < _samples_kept(key):
                    samples.append((present["order"][place].as_py(), present["source"][place].as_py(), label))

    @classmethod
    def total(cls, all_stats: Iterable["Statistics"]) -> "Statistics":
        """Returns the statistics of all the partitions."""
        total = cls()
        for stats in all_stats:
            for name in _SUMMED:
                setattr(total, name, getattr(total, name) + getattr(stats, name))
            for name in _MERGED:
                getattr(total, name).update(getattr(stats, name))
            for split, classes in stats.classes.items():
                total.classes.setdefault(split, collections.Counter()).update(classes)
            for kind, splits in stats.kinds.items():
                total.kinds.setdefault(kind, collections.Counter()).update(splits)
                total.examples[kind] = example_sets.merged(
                    total.examples.get(kind, {}), stats.examples[kind], _most_sets(kind)
                )
            total.largest_groups = heapq.nlargest(MAX_GROUPS_LISTED, total.largest_groups + stats.largest_groups)
            for origin, groups in stats.unused_files.items():
                total.unused_files[origin] = inventory.merged([*total.unused_files.get(origin, ()), *groups])
            for label, samples in stats.samples.items():
                total.samples[label] = sorted(total.samples.get(label, []) + samples)[: _samples_kept(label)]
            if seen := total.extremes + stats.extremes:
                total.extremes = [np.min(seen, axis=0).tolist(), np.max(seen, axis=0).tolist()]
            total.rejects = sorted(total.rejects + stats.rejects)[:MAX_REJECTS_LISTED]
            total._prune()
        return total

    def counts(self, kinds: Iterable[str]) -> dict[str, int]:
        """Returns the number of records of each of these kinds that has any."""
        return {kind: self.kinds[kind].total() for kind in kinds if kind in self.kinds}

    def pictured(self) -> dict[str, ExampleSets]:
        """Returns the examples of each kind that the report has room for. Copies come under their gravest kind."""
        found: dict[str, ExampleSets] = {}
        shown_as_copies, room = set[str](), MOST_PICTURES
        for kind in self.counts(PICTURED):
            found[kind] = {}
            for key, one in self.examples[kind].items():
                has_room = room >= len(one.members) or len(found[kind]) < _FEWEST_SETS_SHOWN
                if has_room and not (kind in COPIES and key in shown_as_copies):
                    found[kind][key], room = one, room - len(one.members)
            shown_as_copies.update(found[kind] if kind in COPIES else ())
        return found

    def example(self, kind: str) -> str:
        """Names a few records of one example set."""
        members = next(iter(self.examples[kind].values())).members
        return abbreviate([f"{member.source} ({member.split})" for member in members], 3)

    @property
    def per_label(self) -> collections.Counter[str]:
        """The number of records of each class, over all splits."""
        return sum(self.classes.values(), collections.Counter())
