"""`audit`: every image of a dataset, ranked by how likely its label is wrong, as a corrections file and a page."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill import pages, storage
from shardmill.errors import ShardmillError, UsageError
from shardmill.format import index, stored_corrections
from shardmill.format.manifest import SMALL_SIDE, Dataset
from shardmill.format.stored_corrections import Correction
from shardmill.images import shapes
from shardmill.images.geometry import Geometry
from shardmill.review import cards
from shardmill.review.cards import Card
from shardmill.targets import TARGETS, AnnotatedTarget, annotated
from shardmill.targets.base import Features
from shardmill.targets.boxes import Box
from shardmill.text import csv_text
from trainer import models
from trainer.auditing import out_of_fold
from trainer.devices import Devices
from trainer.input import thumbnails
from trainer.models import backbones, own
from trainer.objectives import OBJECTIVES
from trainer.objectives.scoring import LabelIssue
from trainer.options import TrainOptions
from trainer.progress import say
from trainer.training import starting

Row = dict[str, Any]  # Of the corrections file. Its `new_label` is model-labelled.


def audit(folder: str, output: str, model: str | None, devices: Devices) -> dict[str, Any]:
    """Writes the two files into the output folder, and says what it found."""
    dataset, output = Dataset.open(folder), storage.normalise(output)
    starting.check_is_labelled(dataset, "audit")
    paths = {"corrections": storage.join(output, "corrections.csv"), "report": storage.join(output, "report.html")}
    for path in (output, *paths.values()):
        if storage.at(path).stat(path):
            raise ShardmillError(f"{path} exists, and may hold your edits. Give a new folder as --output.")
    for name, split in dataset.manifest.splits.items():
        if split.records:
            dataset.checked_split(name)

    table = index.split_rows(dataset, None, [*out_of_fold.COLUMNS, "source", "split", "annotation_file"])
    disputes, judge, shape = _judge(dataset, table, model, devices)
    order = sorted(disputes, key=lambda place: (-disputes[place].doubt, place))
    disputed = [place for place in order if disputes[place].new_label or disputes[place].finding]
    rows, earlier = _rows(dataset, table, disputes), stored_corrections.read(dataset)
    ranked = [*(rows[place] for place in order), *(row for place, row in enumerate(rows) if place not in disputes)]
    header = [*ranked[0], *(["in_use"] if earlier else [])]
    cells = ([row.get(name, "") for name in header] for row in _with_earlier(ranked, earlier))
    # The mark at the start tells Excel that the file is UTF-8.
    storage.write(paths["corrections"], csv_text([header, *cells]).encode("utf-8-sig"))

    results = paths | {
        "data": dataset.folder,
        "judge": judge,
        "examples": len(rows),
        "disagreements": len(disputed),
        "likely_wrong": sum(one.is_strong for one in disputes.values()),
        "unjudged": len(rows) - len(disputes),
        "earlier_corrections": len(earlier),
    }
    chosen = disputed[: OBJECTIVES[dataset.manifest.target].budget.audit_images]
    pictures = {
        place: thumbnails.data_uri(dataset, record, _on_stored_image(dataset, record, disputes[place].marks, shape))
        for place, record in thumbnails.records_at(dataset, table, chosen)
    }
    shown = [_card(dataset, rows[place], disputes[place], pictures[place]) for place in chosen]
    review = cards.for_version(dataset.manifest, earlier)
    page = pages.render(
        __package__, "report.html", title="Labels that may be wrong", results=results, shown=shown, review=review
    )
    storage.write(paths["report"], page)
    return results


def _judge(
    dataset: Dataset, rows: pa.Table, model: str | None, devices: Devices
) -> tuple[dict[int, LabelIssue], str, shapes.Shape]:
    """Returns the verdict on each row that can be judged, what was used, in words, and the shape of its input.

    Without a `model`, large images get `photo` if it can be had, and the others the default CNN.
    """
    if model == "tutorial" or own.is_named(model or ""):
        raise UsageError(f"audit cannot use --model={model}. Give photo, default or a pretrained backbone.")
    manifest = dataset.manifest
    family, count = models.FAMILIES[manifest.target], OBJECTIVES[manifest.target].budget.audit_folds
    options = family.resolved(TrainOptions.pick({"model": model, "freeze": True}))
    if model is None and options.model == "default" and manifest.has_large_images:
        try:
            return _judge(dataset, rows, "photo", devices)
        except backbones.Unavailable as error:
            say(f"Warning: {error}\nGoing on with the default CNN, which finds fewer wrong labels in photos.")
    shape = family.shape(manifest, None)
    if options.model == "default":
        shape, options = shapes.scaled(shape, min(SMALL_SIDE, shapes.mean_side(shape))), TrainOptions(preset="quick")

    disputes, target = {}, TARGETS[dataset.manifest.target]
    for block in out_of_fold.predict(dataset, rows, options, shape, count, devices):
        task, labels = block.recipe.task, rows["label"].take(block.rows)
        unlearnt, shape = {task.objective.names[number] for number in task.absent}, task.shape
        judged = zip(block.rows.tolist(), labels.to_pylist(), block.targets, block.outputs, strict=True)
        for place, label, expected, outputs in judged:
            if unlearnt.isdisjoint(target.classes(label)):
                disputes[place] = task.objective.dispute(expected, outputs)
    what = f"a head on the frozen {options.backbone}" if options.is_frozen else "the default CNN"
    return disputes, f"{what} at {shape.width}x{shape.height}, in {count} folds", shape


def _on_stored_image(dataset: Dataset, record: Features, marks: Sequence[Box], shape: shapes.Shape) -> list[Box]:
    """Takes boxes in shares of the model's input, and returns them in shares of a record's image."""
    if not marks:
        return []
    size = annotated.stored_size(record)
    region = Geometry(1, size, (shape.width, shape.height), dataset.manifest.options["fit"]).region
    return [Box(box.name, *(region.to_pixels(np.array(box[1:5])) / (size * 2)).tolist()) for box in marks]


def _rows(dataset: Dataset, table: pa.Table, disputes: dict[int, LabelIssue]) -> list[Row]:
    rows, target = [], TARGETS[dataset.manifest.target]
    for place, cells in enumerate(table.select(["source", "label", "split", "digest", "annotation_file"]).to_pylist()):
        row = {"source": cells["source"], "label": target.describe(cells["label"]), "action": "", "new_label": ""}
        row |= {"new_label": disputes[place].new_label, **disputes[place].figures} if place in disputes else {}
        row |= {"annotation_file": cells["annotation_file"]} if isinstance(target, AnnotatedTarget) else {}
        rows.append(row | {"split": cells["split"], "digest": cells["digest"]})
    return rows


def _card(dataset: Dataset, row: Row, dispute: LabelIssue, thumbnail: str) -> Card:
    original = cards.original_url(dataset.manifest.source_info, row["source"])
    details = f"suggested: {dispute.new_label} {dispute.note}"
    if dispute.finding:
        details = f"{dispute.finding}. To correct it, edit {row['annotation_file'] or 'its annotation'}"
    card = Card(row["source"], row["digest"], row["label"], row["split"], details, thumbnail, original)
    return card._replace(suggestion=dispute.new_label, doubted=[box.name.removesuffix("?") for box in dispute.marks])


def _with_earlier(ranked: list[Row], earlier: list[Correction]) -> list[Row]:
    """Adds the corrections in use. An image that has one gets it in its own row, where it can be changed.

    By `in_use`, a build tells such a copy from a new decision.
    """
    in_use = {one.source: {"action": one.action, "new_label": one.new_label, "in_use": one.effect} for one in earlier}
    sources = {row["source"] for row in ranked}
    others = (one._asdict() | {"in_use": one.effect} for one in earlier if one.source not in sources)
    return [*(row | in_use.get(row["source"], {}) for row in ranked), *others]


def as_text(results: dict[str, Any]) -> str:
    """Returns the result as text for the terminal."""
    lines = [
        f"Judged {results['examples']:,} images of {results['data']} by {results['judge']}.",
        f"It disagrees with {results['disagreements']:,} labels, and strongly with {results['likely_wrong']:,}. Its "
        "suggestions are model-labelled.",
    ]
    if results["unjudged"]:
        lines.append(f"{results['unjudged']:,} images come last and unjudged, as no other fold has their class.")
    if results["earlier_corrections"]:
        lines.append(f"The file also holds the {results['earlier_corrections']:,} corrections that are already in use.")
    following = (
        f"Next: decide there, or fill in the actions of {results['corrections']}. Put the file in one folder with any "
        "earlier corrections, and build with --corrections FOLDER."
    )
    return "\n".join([*lines, f"Report: {results['report']}", following])
