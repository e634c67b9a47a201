"""The stored boxes or masks of particular records, as scoring and the loss take them."""

from collections.abc import Iterator

import pyarrow as pa

from shardmill.format import examples, record_lookup
from shardmill.format.manifest import Dataset
from shardmill.images.geometry import Geometry
from shardmill.images.shapes import Shape
from trainer.input import disk_arrays
from trainer.input.disk_arrays import Rows
from trainer.objectives import Objective
from trainer.objectives.dense import DensePrediction
from trainer.objectives.head import Array
from trainer.objectives.scoring import Truth

_SIDES = ["original_width", "original_height", "width", "height"]
COLUMNS = [*record_lookup.COLUMNS, *_SIDES]  # Of the index.


def read(dataset: Dataset, rows: pa.Table, shape: Shape, fit: str) -> Iterator[Truth]:
    """Yields the record of each row, for a model whose input has this shape. Nothing is read until it is asked for."""
    manifest = dataset.manifest
    for record, *sides in zip(
        record_lookup.read(dataset, rows), *(rows[name].to_pylist() for name in _SIDES), strict=True
    ):
        geometry = Geometry(1, (sides[0], sides[1]), (sides[2], sides[3]), manifest.options["fit"])
        region = Geometry(1, geometry.size, (shape.width, shape.height), fit).region
        yield Truth(examples.decode(record), manifest.labels, geometry, region)


def training_targets(objective: Objective, dataset: Dataset, rows: pa.Table, shape: Shape) -> Array | Rows:
    """Returns what the loss takes for each row of the index."""
    if not isinstance(objective, DensePrediction):
        return objective.targets(rows["label"])
    size, fit = (shape.width, shape.height), dataset.manifest.options["fit"]
    records = map(examples.decode, record_lookup.read(dataset, rows))
    return disk_arrays.written(objective.training_targets([record], size, fit)[0] for record in records)
