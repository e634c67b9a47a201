"""A version's `report.html`. Every list is capped, so the page stays small however large the dataset is."""

from collections.abc import Sequence
from typing import NamedTuple

from beam_pipeline.dataset import summary
from beam_pipeline.steps.plan.example_sets import ExampleSet
from beam_pipeline.steps.plan.statistics import PICTURED, Statistics, commonest
from shardmill import pages
from shardmill.format.index import Flag
from shardmill.format.manifest import Manifest
from shardmill.targets import TARGETS, AnnotatedTarget

MAX_CLASSES, MAX_REJECTS, MAX_SHAPES = 1000, 100, 10
_HEADINGS = {
    "picture_in_two_splits": "Copies in two splits",
    "two_labels": "Copies under two labels",
    "near_duplicate": "Near-duplicates",
    "duplicate": "Identical pictures",
}


class Section(NamedTuple):
    """The records of one kind that the page pictures."""

    heading: str
    records: int
    examples: list[ExampleSet]
    are_sets: bool
    is_complete: bool
    column: str  # Of the index, which marks them all.


def page(manifest: Manifest, stats: Statistics, thumbnails: dict[int, str], rules: Sequence[Sequence[str]]) -> bytes:
    """Returns the whole page. `thumbnails` are by the records' `order`, and `rules` are the corrections in use."""
    per_label, target = stats.per_label, TARGETS[manifest.target]
    return pages.render(
        __package__,
        "report.html",
        title=f"Dataset version {manifest.version}",
        manifest=manifest,
        labels=[label for label in manifest.labels if per_label[label]][:MAX_CLASSES],
        classes=len(per_label),
        largest=max(per_label.values(), default=1),
        target=target,
        may_relabel=not isinstance(target, AnnotatedTarget),
        **summary.divided_histograms(manifest)._asdict(),
        stats=stats,
        thumbnails=thumbnails,
        sections=_sections(stats) if manifest.has_images else [],
        shapes=list(manifest.shapes.items())[:MAX_SHAPES],
        original_sizes=commonest(stats.original_sizes, MAX_SHAPES).items(),
        rejects=stats.rejects[:MAX_REJECTS],
        earlier_rules=rules,
    )


def _sections(stats: Statistics) -> list[Section]:
    """Returns the page's sections. A set of copies is shown once, under its most serious kind."""
    sections, shown = [], set[str]()
    for kind, records in stats.counts(PICTURED).items():
        found, are_sets = stats.examples[kind], kind in _HEADINGS
        new = [example_set for key, example_set in found.items() if not (are_sets and key in shown)]
        shown.update(found)
        heading = _HEADINGS.get(kind) or kind.replace("_", " ").capitalize() + (
            " images" if kind in Flag.__members__ else ""
        )
        is_complete = sum(len(example_set.members) for example_set in found.values()) == records
        column = "conflicts" if are_sets else "flags" if kind in Flag.__members__ else "repairs"
        sections += [Section(heading, records, new, are_sets, is_complete, column)] if new else []
    return sections
