"""A version's `report.html`. Every list is capped, so the page stays small however large the dataset is."""

from collections.abc import Sequence
from typing import NamedTuple

from beam_pipeline.dataset import summary
from beam_pipeline.steps.plan.example_sets import Member
from beam_pipeline.steps.plan.statistics import ADDED, COPIES, Statistics, commonest
from shardmill import pages
from shardmill.format.index import Conflict, Flag
from shardmill.format.manifest import Manifest
from shardmill.format.stored_corrections import Correction
from shardmill.review import cards
from shardmill.review.cards import Card
from shardmill.targets import TARGETS
from shardmill.targets.annotated import Repair

Thumbnails = dict[tuple[int, str], str]  # By a record's `order`, and the class that it is a sample of, if any.
MAX_CLASSES, MAX_REJECTS, MAX_SHAPES = 1000, 100, 10
_HEADINGS = {
    "picture_in_two_splits": "Copies in two splits",
    "two_labels": "Copies under two labels",
    ADDED: "New in this version",
    "near_duplicate": "Near-duplicates",
    "duplicate": "Identical images",
}


class Section(NamedTuple):
    """The records of one kind that the page shows."""

    heading: str
    records: int
    sets: list[tuple[list[Card], int]]  # The cards of each, and how many more records it has.
    are_copies: bool
    elsewhere: int  # Records that another section shows.
    left_out: int  # Records that none does.
    marked_by: str  # How to find them all.


def page(manifest: Manifest, stats: Statistics, thumbnails: Thumbnails, entries: Sequence[Correction]) -> bytes:
    """Returns the whole page. `entries` are the corrections in use."""
    per_label, target = stats.per_label, TARGETS[manifest.target]
    sections = _sections(manifest, stats, thumbnails) if manifest.has_images else []
    return pages.render(
        __package__,
        "report.html",
        title=f"Dataset version {manifest.version}",
        manifest=manifest,
        labels=[label for label in manifest.labels if per_label[label]][:MAX_CLASSES],
        classes=len(per_label),
        largest=max(per_label.values(), default=1),
        target=target,
        **summary.divided_histograms(manifest)._asdict(),
        stats=stats,
        thumbnails=thumbnails,
        sections=sections,
        cards=[card for section in sections for shown, _ in section.sets for card in shown],
        shapes=list(manifest.shapes.items())[:MAX_SHAPES],
        original_sizes=commonest(stats.original_sizes, MAX_SHAPES).items(),
        rejects=stats.rejects[:MAX_REJECTS],
        review=cards.for_version(manifest, entries),
    )


def _sections(manifest: Manifest, stats: Statistics, thumbnails: Thumbnails) -> list[Section]:
    sections, pictured = [], stats.pictured()
    copies = [member for kind in COPIES for one in pictured.get(kind, {}).values() for member in one.members]

    def card(one: Member) -> Card:
        return Card(
            one.source,
            one.digest,
            TARGETS[manifest.target].describe(one.label),
            one.split,
            f"{one.width}×{one.height}",
            thumbnails[one.order, ""],
            cards.original_url(manifest.source_info, one.source),
            has_two_labels=bool(one.conflicts & Conflict.two_labels),
        )

    for kind, found in pictured.items():
        records, own = stats.kinds[kind].total(), [member for one in found.values() for member in one.members]
        here = anywhere = len(own)
        if kind in COPIES:  # A duplicate set is shown once, under the gravest of its kinds.
            here, anywhere = (sum(bool(one.conflicts & Conflict[kind]) for one in shown) for shown in (own, copies))
        heading = _HEADINGS.get(kind) or kind.replace("_", " ").capitalize() + (
            " images" if kind in Flag.__members__ else ""
        )
        sets = [(list(map(card, one.members)), one.records - len(one.members)) for one in found.values()]
        elsewhere, left_out = anywhere - here, records - anywhere
        sections.append(Section(heading, records, sets, kind in COPIES, elsewhere, left_out, _marked_by(kind)))
    return sections


def _marked_by(kind: str) -> str:
    for column, bits in (("conflicts", Conflict), ("flags", Flag), ("repairs", Repair)):
        if kind in bits.__members__:
            return f"In the index, they are the rows whose column {column} has the bit {bits[kind].value}."
    return "The command shardmill diff names them all, with --csv."
