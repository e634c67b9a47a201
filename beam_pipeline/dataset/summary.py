"""A version in a few lines, for people."""

import shlex
from typing import NamedTuple

from shardmill.cli import HINT, NEXT
from shardmill.format.inventory import HIDDEN, Inventory
from shardmill.format.manifest import Dataset, Manifest
from shardmill.targets import TARGETS, AnnotatedTarget
from shardmill.text import abbreviate, aligned, printable, size_text

MAX_CLASSES = 20
_LARGE_SIDE = 512


class Histograms(NamedTuple):
    """A manifest's histograms, by their titles."""

    by_class: dict[str, dict[str, int]]
    others: dict[str, dict[str, int]]


_AS_LEAKS = "that are copies of held-out images or share their group (--duplicates=keep keeps them)"


def divided_histograms(manifest: Manifest) -> Histograms:
    """Tells the histogram that has a bin for each class from the others."""
    unit, found = TARGETS[manifest.target].unit, manifest.histograms
    return Histograms(*({title: found[title] for title in found if (title == unit) is side} for side in (True, False)))


def counts(manifest: Manifest) -> str:
    """Returns a table of the records by class and split, and a line for each further histogram."""
    splits, (by_class, others) = manifest.splits.values(), divided_histograms(manifest)
    columns = [*(split.classes for split in splits), *by_class.values()]
    labels = manifest.present_labels
    lines: list[list[object]] = [
        ["", *manifest.splits, *by_class],
        *([label, *(column.get(label, 0) for column in columns)] for label in labels[:MAX_CLASSES]),
    ]
    if rest := labels[MAX_CLASSES:]:
        lines.append([f"({len(rest):,} more)", *(sum(column.get(label, 0) for label in rest) for column in columns)])
    lines.append(["total", *(split.records for split in splits), *(sum(one.values()) for one in by_class.values())])
    further = (
        f"{title}: {'; '.join(f'{count:,} at {name}' for name, count in bins.items() if count) or 'none'}."
        for title, bins in others.items()
    )
    return "\n".join([aligned(lines), *further])


def headline(manifest: Manifest) -> str:
    """Returns the size of a version."""
    size = size_text(sum(shard.bytes for shard in manifest.shards))
    return f"{manifest.records:,} records in {len(manifest.shards):,} shards, {size}"


def findings(manifest: Manifest) -> list[str]:
    """Returns what the build found out about the records, and what it did to them."""
    twins = {"duplicate": "an identical twin", "near_duplicate": "a near-duplicate"}
    copies = [f"{count:,} records have {twins[kind]}" for kind, count in manifest.conflicts.items() if kind in twins]
    causes = {"corrections": "by corrections", "duplicates": "as duplicates", "leaks": _AS_LEAKS}
    causes |= {"where": "by --where", "limit": "by --limit", "transform": "by the transform"}
    found = {
        "Groups": ", ".join(f"{count:,} in {split}" for split, count in manifest.groups.items()),
        "Duplicates": " and ".join(copies),
        "Dropped": ", ".join(f"{count:,} {causes[cause]}" for cause, count in manifest.dropped.items()),
        "Relabelled": (f"{manifest.relabelled:,} by corrections" if manifest.relabelled else ""),
        "Flagged": ", ".join(f"{count:,} {flag.replace('_', ' ')}" for flag, count in manifest.flagged.items()),
    }
    lines = [f"{heading}: {text}." for heading, text in found.items() if text]
    return lines + [f"Warning: {printable(warning)}" for warning in manifest.warnings]


def _files(inventory: Inventory) -> list[str]:
    """Returns the counts of the input's files, and a line for each group of unused ones."""
    unused = inventory.found - inventory.images - inventory.used
    lines = [
        f"Files: {inventory.found:,} found, of which {inventory.images:,} images, {inventory.used:,} used to read "
        f"them and {unused:,} unused{':' if unused else '.'}"
    ]
    for group in inventory.unused_files:
        pattern = f"{group.folder}*{group.extension}" if group.reason != HIDDEN else "files"
        names = group.examples if group.count <= 3 else [f"{pattern}, such as {group.examples[0]}"]
        lines.append(f"  {group.count:,}  {abbreviate(names)}" + (f" ({group.reason})" if group.reason else ""))
    return lines if inventory.found else []


def build_summary(dataset: Dataset, is_new: bool, opening: list[str], seconds: float) -> str:
    """Returns what `build` prints when it has finished."""
    manifest = dataset.manifest
    lines = [printable(line) for line in opening]
    if not is_new:
        return "\n".join([*lines, f"Nothing changed. {dataset.folder} is still current: {headline(manifest)}."])
    lines += [f"Published {dataset.folder}: {headline(manifest)}, in {seconds:.1f} s.", counts(manifest)]
    for name, splits in manifest.source_info.records.items():
        lines.append(printable(f"From {name}: {', '.join(f'{count:,} {split}' for split, count in splits.items())}."))
    if unplaced := manifest.source_info.without_own_split:
        lines.append(
            f"The input names the split of {manifest.records - unplaced:,} records. The build placed the other "
            f"{unplaced:,} in the same shares. To split them all afresh, give --split with --resplit."
        )
    elif manifest.source_info.split == "input":
        lines.append("The input's own split was kept. To make a new one, give --split.")
    if manifest.changes["added"] != manifest.records or manifest.changes["removed"]:
        lines.append("Changes: " + ", ".join(f"{count:,} {change}" for change, count in manifest.changes.items()) + ".")
    if manifest.columns:
        lines.append(
            "Columns: " + abbreviate([f"{column.feature} ({column.kind})" for column in manifest.columns], 12) + "."
        )
    lines.append(
        f"Rejected: {manifest.rejected:,}" + (f", see {dataset.folder}/rejected.csv" if manifest.rejected else "")
    )
    lines += _files(manifest.inventory) if manifest.inventory else []
    lines += findings(manifest)
    is_annotated = isinstance(TARGETS[manifest.target], AnnotatedTarget)
    if (
        manifest.has_images
        and not (manifest.options["size"] or is_annotated)
        and max(manifest.shape_range["max"]) > _LARGE_SIDE
    ):
        lines.append(
            f"{HINT}These images are large. Building with --size=224 makes the dataset smaller and training faster."
        )
    folder = shlex.quote(dataset.root)
    train = f"shardmill train --data {folder} --run {shlex.quote(dataset.root + '-run')}"
    train += " --model=photo" if manifest.has_large_images and not is_annotated else ""
    trainable = manifest.has_images and manifest.has_labels and "train" in manifest.splits
    following = train if trainable else f"shardmill inspect {folder}"
    return "\n".join([*lines, f"Report: {dataset.folder}/report.html", NEXT + following])
