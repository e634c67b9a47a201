"""`audit`: every image of a dataset, ranked by how likely its label is wrong, as a corrections file and a page."""

from typing import Any, NamedTuple

import numpy as np

from shardmill import pages, storage
from shardmill.errors import ShardmillError
from shardmill.format import index, stored_corrections
from shardmill.format.manifest import Dataset
from shardmill.format.stored_corrections import Correction
from shardmill.text import csv_text
from trainer.auditing import folds, out_of_fold
from trainer.devices import Devices
from trainer.input import features, thumbnails
from trainer.training import starting

PICTURES_SHOWN, MAX_LABELS = 200, 1000
_LIKELY_WRONG = 0.5  # Another label has at least this probability.


class Row(NamedTuple):
    """A row of the corrections file."""

    source: str
    label: str
    action: str
    new_label: str  # Model-labelled. It is empty where the model agrees with the label.
    label_probability: float | str
    new_label_probability: float | str
    split: str
    digest: str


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

    table = index.split_rows(dataset, None, [*features.COLUMNS, *folds.COLUMNS, "source", "split"])
    predictions, labels = out_of_fold.judge(dataset, table, model, devices), dataset.manifest.labels
    order = np.argsort(predictions.label_probability, kind="stable").tolist()  # NaN comes last.
    cells = list(zip(*(table[name].to_pylist() for name in ("source", "label", "split", "digest")), strict=True))
    ranked = [_row(cells[place], labels[predictions.likeliest[place]], predictions, place) for place in order]
    earlier = stored_corrections.read(dataset)
    # The mark at the start tells Excel that the file is UTF-8.
    storage.write(paths["corrections"], csv_text([Row._fields, *_with_earlier(ranked, earlier)]).encode("utf-8-sig"))

    results = paths | {
        "data": dataset.folder,
        "judge": predictions.judge,
        "examples": len(ranked),
        "disagreements": sum(bool(row.new_label) for row in ranked),
        "likely_wrong": sum(
            bool(row.new_label) and float(row.new_label_probability) >= _LIKELY_WRONG for row in ranked
        ),
        "unjudged": int(np.isnan(predictions.label_probability).sum()),
        "earlier_corrections": len(earlier),
    }
    shown = [(place, row) for place, row in zip(order, ranked, strict=True) if row.new_label][:PICTURES_SHOWN]
    pictures = thumbnails.data_uris(dataset, table, [place for place, _ in shown])
    values = {
        "shown": [(pictures[place], row) for place, row in shown],
        "labels": labels[:MAX_LABELS],
        "earlier": earlier,
    }
    storage.write(
        paths["report"],
        pages.render(__package__, "report.html", title="Labels that may be wrong", results=results, **values),
    )
    return results


def _with_earlier(ranked: list[Row], earlier: list[Correction]) -> list[Row]:
    """Adds the corrections in use. An image that has one gets it in its own row, where it can be changed."""
    in_use = {one.source: {"action": one.action, "new_label": one.new_label} for one in earlier}
    sources = {row.source for row in ranked}
    others = (Row(*one[:4], "", "", "", one.digest) for one in earlier if one.source not in sources)
    return [*(row._replace(**in_use.get(row.source, {})) for row in ranked), *others]


def _row(cells: tuple[str, ...], likeliest: str, predictions: out_of_fold.OutOfFold, place: int) -> Row:
    source, label, *rest = cells
    own, best = (
        round(float(values[place]), 4) for values in (predictions.label_probability, predictions.likeliest_probability)
    )
    if np.isnan(own):
        return Row(source, label, "", "", "", "", *rest)
    return (
        Row(source, label, "", "", own, "", *rest)
        if likeliest == label
        else Row(source, label, "", likeliest, own, best, *rest)
    )


def as_text(results: dict[str, Any]) -> str:
    """Returns the result as text for the terminal."""
    lines = [
        f"Judged {results['examples']:,} images of {results['data']} by {results['judge']}.",
        f"It disagrees with {results['disagreements']:,} labels, and in {results['likely_wrong']:,} cases it gives "
        "another label over 50%. Its suggestions are model-labelled.",
    ]
    if results["unjudged"]:
        lines.append(f"{results['unjudged']:,} images come last and unjudged, as no other fold has their class.")
    if results["earlier_corrections"]:
        lines.append(f"The file also holds the {results['earlier_corrections']:,} corrections that are already in use.")
    return "\n".join(
        [
            *lines,
            f"Report: {results['report']}",
            f"Next: mark pictures there, or fill in the actions of {results['corrections']}. Then give --corrections.",
        ]
    )
