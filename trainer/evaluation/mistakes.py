"""Chooses the mistakes that a run's page shows, and makes their thumbnails."""

import collections
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardmill import overlays, storage
from shardmill.format import examples
from shardmill.format.manifest import Dataset
from shardmill.images.geometry import Geometry
from shardmill.targets import TARGETS
from shardmill.targets.base import Features
from trainer.evaluation.neighbours import Neighbour
from trainer.evaluation.predictions import Predictions
from trainer.input import thumbnails
from trainer.objectives import Objective
from trainer.objectives.dense import DensePrediction
from trainer.objectives.scoring import MistakeKind

WORST_SHOWN = 24
_WORST = MistakeKind("", "The worst mistakes", lambda targets, answers: np.ones(len(targets), bool))


class Mistake(NamedTuple):
    """A wrong prediction. It has two thumbnails if the truth and the prediction are drawn."""

    source: str
    true: str
    predicted: str
    pictures: list[str]
    neighbours: Sequence[Neighbour]  # Only the worst mistakes have them.

    @property
    def is_drawn(self) -> bool:
        return len(self.pictures) == 2


class Mistakes(NamedTuple):
    """The worst few of the `total` images with mistakes of one kind."""

    anchor: str
    heading: str
    total: int
    shown: list[Mistake]


def collect(
    dataset: Dataset,
    found: Predictions,
    objective: Objective,
    kinds: list[MistakeKind],
    path: str,
    nearest: Callable[[pa.Table], list[list[Neighbour]]],
) -> list[Mistakes]:
    """Returns the worst mistakes, and then a few of each kind.

    `path` is that of the predictions, and `nearest` finds the training images for some rows of the index.
    """
    errors = objective.errors(found.targets, found.answers) * found.is_scored
    wrong = np.argsort(-errors, kind="stable")[: np.count_nonzero(errors)]
    each = max(1, min(objective.budget.mistakes_of_a_kind, objective.budget.mistakes_on_page // max(1, len(kinds))))
    kinds = [_WORST, *kinds]
    totals, wanted = [], collections.defaultdict(list)
    for number, kind in enumerate(kinds):
        own = wrong[kind.matches(found.targets[wrong], found.answers[wrong])]
        totals.append(len(own))
        for rank, place in enumerate(own[: each if number else WORST_SHOWN].tolist()):
            wanted[place].append((number, rank))

    worst = np.sort(wrong[:WORST_SHOWN])
    neighbours = dict(zip(worst.tolist(), nearest(found.rows.take(worst)), strict=True))
    shown: list[dict[int, Mistake]] = [{} for _ in kinds]
    predicted = dict(_cells(path, objective, set(wanted))) if isinstance(objective, DensePrediction) else {}
    for place, record in thumbnails.records_at(dataset, found.rows, wanted):
        row, answer = found.rows.slice(place, 1).to_pylist()[0], found.answers[place]
        true = TARGETS[dataset.manifest.target].describe(row["label"]) or "nothing"
        for number, rank in wanted[place]:
            if isinstance(objective, DensePrediction):
                pictures = _drawn(dataset, objective, record, row, predicted[place], answer, kinds[number])
            else:
                pictures = [thumbnails.data_uri(dataset, record)]
            shown[number][rank] = Mistake(
                row["source"], true, objective.describe(answer), pictures, () if number else neighbours[place]
            )
    return [
        Mistakes(kind.anchor, kind.heading, total, [own[rank] for rank in sorted(own)])
        for kind, total, own in zip(kinds, totals, shown, strict=True)
        if own
    ]


def _cells(path: str, objective: DensePrediction, places: set[int]) -> Iterator[tuple[int, dict[str, Any]]]:
    with storage.at(path).open(path) as file:
        batches = pq.ParquetFile(file).iter_batches(
            64, columns=list(objective.target.predicted_columns), use_threads=False
        )
        rows = (row for batch in batches for row in batch.to_pylist())
        yield from ((place, row) for place, row in enumerate(rows) if place in places)


def _drawn(
    dataset: Dataset,
    objective: DensePrediction,
    record: Features,
    row: dict[str, Any],
    cells: dict[str, Any],
    answer: Any,
    kind: MistakeKind,
) -> list[str]:
    """Returns the truth and the prediction. A mistake about one object is marked, and cut out with its surroundings."""
    sizes = (row["original_width"], row["original_height"]), (row["width"], row["height"])
    predicted = objective.target.from_cells(cells, Geometry(1, *sizes, dataset.manifest.options["fit"]))
    true, pixels = (
        objective.target.unpacked(objective.target.stored_annotation(record)),
        examples.picture(record).pixels(),
    )
    marks = [box._replace(name="") for own, box in objective.marks(answer) if (own, box.name) == kind.of_object][:1]
    part, side = (overlays.around(marks[0][1:5]), overlays.SIDE // 2) if marks else (overlays.WHOLE, overlays.SIDE)
    if not isinstance(true, list):  # The model's ids need not be the dataset's.
        ids = [objective.names.index(name) if name in objective.names else 255 for name in dataset.manifest.labels]
        true = np.array([*ids, *[255] * (256 - len(ids))], np.uint8)[true]
    return [overlays.thumbnail(pixels, one, objective.names, marks, part, side) for one in (true, predicted)]
