"""Runs an exported model in its own runtime, beside the model that it was made from."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.errors import ShardmillError
from shardmill.format import index
from shardmill.format.manifest import Dataset
from trainer.input import batching, truths
from trainer.models import inference
from trainer.objectives import Objective
from trainer.objectives.scoring import Truth
from trainer.progress import say
from trainer.run import runs, splits
from trainer.serving.served import Served

Runtime = Callable[[Any], dict[str, Any]]  # From a batch of uint8 images to the model's outputs by name.
_MORE_IF_QUANTIZED = 5  # Times as many images. A loss of accuracy needs more to show.
_MOST_DIFFERENCE = 0.02  # Rounding stays far below this, also on a GPU.
_MOST_LOSS, _MOST_ERROR_GROWTH = 0.02, 0.1  # Of a quantized export: the drop of a score, and the growth of an error.


def compared(served: Served, runtime: Runtime, data: str | None, is_exact: bool) -> dict[str, Any]:
    """Returns how well the two agree. An export that should be exact and is not, or that loses much, is an error."""
    run, budget = served.run, served.objective.budget
    count = budget.export_check * (1 if is_exact else _MORE_IF_QUANTIZED)
    batches, labels, records = _sample(run, data, count, budget.export_check_batch)
    pairs = [(inference.predict_batch(served.model, images), served.checked(runtime(images))) for images in batches]
    expected, found = map(np.concatenate, zip(*pairs, strict=True))
    objective = run.objective_for(labels)
    difference = float(np.abs(expected - found).max())
    if not difference <= (_MOST_DIFFERENCE * objective.scale(expected) if is_exact else np.inf):
        raise ShardmillError(
            f"The converted model's outputs differ from the run's by up to {difference:.3f}, so nothing was "
            "written. The converter probably mistranslates one of its layers. Try another --format."
        )
    targets, both = objective.targets(labels), (expected, found)
    scores = [objective.value(targets, objective.judge(one, records())[0]) for one in both if len(labels)]
    original, exported = scores or (None, None)
    if not is_exact:
        _check_loss(objective, original, exported, len(found))
    return {
        "examples": len(found),
        "checked_on": "dataset" if len(labels) else "noise",
        "agreement": objective.agreement(expected, found),
        "largest_difference": difference,
        objective.metric: exported,
        f"original_{objective.metric}": original,
    }


def _check_loss(objective: Objective, original: float | None, exported: float | None, examples: int) -> None:
    """Refuses a quantized export whose score is much worse, or unknown. On few images, one more mistake is let pass."""
    if original is None or exported is None:
        raise ShardmillError("--quantize needs labelled images to check its loss on. Name a dataset with --data.")
    allowed = max(_MOST_LOSS, 1 / examples) if objective.names else _MOST_ERROR_GROWTH * original
    if (original - exported) * objective.direction > allowed + 1e-9:
        raise ShardmillError(
            f"With 8-bit weights the {objective.title} goes from {objective.format(original)} to "
            f"{objective.format(exported)} on {examples:,} images, so nothing was written. Export without --quantize."
        )


def _sample(
    run: runs.Run, data: str | None, count: int, batch_size: int
) -> tuple[Iterable[Any], pa.ChunkedArray, Callable[[], Iterator[Truth]]]:
    """Returns batches of eval images, their labels and their records. A run whose dataset is gone gets noise."""
    record, shape = run.record, run.record.shape
    dataset = Dataset.open(data) if data else record.own_version()
    if dataset is None:
        say(
            f"Warning: {record.data}/v{record.version} is gone, so the export is checked on noise. --data names images."
        )
        noise = np.random.default_rng(0).integers(0, 256, (batch_size, *shape), np.uint8)
        return [noise], pa.chunked_array([], pa.string()), lambda: iter(())
    manifest = dataset.manifest
    if not (manifest.has_images and manifest.has_labels and manifest.target == record.target):
        raise ShardmillError(
            f"{dataset.folder} has no images with the run's kind of label to check the export on. Give another --data."
        )
    split = next(name for name in ("eval", *manifest.splits) if splits.has_records(manifest, name))
    dataset.checked_split(split)
    rows = index.split_rows(dataset, split, [*truths.COLUMNS, "label"])[:count]
    batches = batching.images_at(dataset, rows, shape, record.fit, batch_size)
    return batches, rows["label"], lambda: truths.read(dataset, rows, shape, record.fit)
