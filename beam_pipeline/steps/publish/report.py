"""A version's `report.html`. Every list is capped, so the page stays small however large the dataset is."""

import collections

from beam_pipeline.steps.plan.statistics import Tally
from beam_pipeline.steps.write.shards import Thumbnail
from shardmill import pages
from shardmill.format.manifest import Manifest

MAX_CLASSES, MAX_REJECTS, MAX_SHAPES = 1000, 100, 10
_HEADINGS = {
    "two_labels": "The same picture under two labels",
    "picture_in_two_splits": "The same picture in two splits",
    "group_in_two_splits": "Groups in two splits",
    "moved": "Pictures that changed split",
    "duplicate": "Duplicates",
}


def page(manifest: Manifest, tally: Tally, thumbnails: list[Thumbnail]) -> bytes:
    """The whole page."""
    samples = collections.defaultdict(list)
    for _, label, source, uri in thumbnails:
        samples[label].append((source, uri))
    per_label = tally.per_label
    return pages.render(
        __package__,
        "report.html",
        title=f"Dataset version {manifest.version}",
        manifest=manifest,
        labels=[label for label in manifest.labels if per_label[label]][:MAX_CLASSES],
        classes=len(per_label),
        largest=max(per_label.values()),
        samples=samples,
        shapes=list(manifest.shapes.items())[:MAX_SHAPES],
        rejects=tally.rejects[:MAX_REJECTS],
        conflicts=[
            (heading, tally.conflicts[name], tally.sets(name))
            for name, heading in _HEADINGS.items()
            if name in tally.members
        ],
    )
