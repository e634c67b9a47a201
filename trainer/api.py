"""The trainer's commands as Python functions. Each raises ShardmillError, and loads TensorFlow only when called."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

from shardmill.format.manifest import Dataset
from shardmill.options import one_of, parsed, probability, whole_number
from trainer.evaluation.results import Evaluation
from trainer.options import TrainOptions
from trainer.run import runs

Path = str | os.PathLike[str]
DEVICES = ("auto", "cpu", "gpu")
NOT_EVALUATED = {"accuracy": None, "examples": 0}


def class_names(data: Path) -> list[str]:
    """Returns the name of each of a dataset's labels, at the position that is its id."""
    return list(Dataset.open(data).manifest.labels)


def train(data: Path, run: Path, *, device: str = "auto", **options: Any) -> dict[str, Any]:
    """Trains or resumes the run in the folder `run`, evaluates it, and returns what its `metrics.json` holds.

    `options` are the flags of the `train` command, such as `model="photo"`. If the dataset has no eval records, the
    result's `accuracy` is None.
    """
    result = train_and_evaluate(data, runs.Run(run), TrainOptions.from_keywords(options), device)
    return result.as_json() if result else NOT_EVALUATED.copy()


def train_and_evaluate(data: Path, run: runs.Run, options: TrainOptions, device: str) -> Evaluation | None:
    """Does the work of `train`. Returns None if the dataset has no eval records."""
    with on_device(device) as devices:
        from trainer.evaluation import evaluate
        from trainer.training import train

        dataset = train.train(os.fspath(data), run, options, devices)
        held_out = dataset.manifest.splits.get("eval")
        return evaluate.evaluate(run, dataset.folder, "eval") if held_out and held_out.records else None


def evaluate(
    run: Path, data: Path | None = None, split: str = "eval", *, by: str | None = None, device: str = "auto"
) -> dict[str, Any]:
    """Measures a finished run, by default on the version that it was trained on, and returns the metrics.

    `by` is `group` or a table's column, for which the accuracy is broken down.
    """
    with on_device(device):
        from trainer.evaluation import evaluate

        return evaluate.evaluate(runs.Run(run), os.fspath(data) if data else None, split, by).as_json()


def predict(
    run: Path, images: Path | Sequence[Path], *, top: int = 3, min_confidence: float | None = None, device: str = "auto"
) -> list[dict[str, Any]]:
    """Labels image files and the images in folders.

    Each result has the `path`, and then either the `label`, its `probability` and the `top` labels, or an `error`.
    Below `min_confidence` the label is "not sure".
    """
    top = parsed("top", top, whole_number(1))
    least = None if min_confidence is None else parsed("min_confidence", min_confidence, probability)
    places = [os.fspath(one) for one in ([images] if isinstance(images, str | os.PathLike) else images)]
    with on_device(device):
        from trainer.serving import prediction

        return list(prediction.predict(runs.Run(run), prediction.files_in(places), top, least))


@contextlib.contextmanager
def on_device(device: str) -> Iterator[Any]:
    """Chooses the devices, and returns them."""
    wanted = parsed("device", device, one_of(*DEVICES))
    from trainer import devices

    chosen = devices.choose(wanted)
    with chosen.in_use():
        yield chosen
