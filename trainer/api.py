"""The trainer's commands as Python functions. Each raises ShardmillError, and loads TensorFlow only when called."""

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any

from shardmill.errors import UsageError
from shardmill.format.manifest import Dataset
from shardmill.options import one_of, parsed, probability, whole_number
from trainer.evaluation.results import Evaluation
from trainer.options import TrainOptions
from trainer.run import runs, splits

Path = str | os.PathLike[str]
DEVICES = ("auto", "cpu", "gpu")


def class_names(data: Path) -> list[str]:
    """Returns the name of each of a dataset's labels, at the position that is its id."""
    return list(Dataset.open(data).manifest.labels)


def train(data: Path, run: Path, *, device: str = "auto", folds: int | None = None, **options: Any) -> dict[str, Any]:
    """Trains or resumes the run in the folder `run`, evaluates it, and returns what its `metrics.json` holds.

    `options` are the flags of the `train` command, such as `model="photo"`. If the dataset has no eval records, the
    result's `accuracy` is None.
    """
    folder = runs.Run(run)
    result = train_and_evaluate(data, folder, TrainOptions.from_keywords(options), device, folds)
    return result.as_json() if result else not_evaluated(folder)


def not_evaluated(run: runs.Run) -> dict[str, Any]:
    """Returns the result of a run whose dataset has no eval records."""
    folds = run.cross_validation()
    return {run.objective().metric: None, "examples": 0} | ({"cross_validation": folds} if folds else {})


def train_and_evaluate(
    data: Path, run: runs.Run, options: TrainOptions, device: str, folds: object
) -> Evaluation | None:
    """Does the work of `train`. Returns None if the dataset has no eval records."""
    count = None if folds is None else parsed("folds", folds, whole_number(2, 100))
    if count and options.init:
        raise UsageError("--folds cannot be used with --init, whose model may have seen the folds. Leave one out.")
    if count and (options.patience or options.epochs == 0):
        raise UsageError(
            "--folds trains each fold to the end, so it cannot judge --patience or --epochs=0. Leave one out."
        )
    with on_device(device) as devices:
        from trainer.auditing import cross_validation
        from trainer.evaluation import evaluate
        from trainer.training import train

        dataset, model = train.train(os.fspath(data), run, options, devices)
        if count:
            cross_validation.cross_validate(run, dataset, count, devices)
        has_eval = splits.has_records(dataset.manifest, "eval")
        return evaluate.evaluate(run, dataset.folder, "eval", model=model) if has_eval else None


def evaluate(
    run: Path,
    data: Path | None = None,
    split: str = "eval",
    *,
    by: str | Sequence[str] | None = None,
    device: str = "auto",
) -> dict[str, Any]:
    """Measures a finished run, by default on the version that it was trained on, and returns the metrics.

    `by` is `group`, `folder`, `part` or a stored field, or a list of those. The score is also given for their slices.
    """
    with on_device(device):
        from trainer.evaluation import evaluate

        return evaluate.evaluate(
            runs.Run(run), os.fspath(data) if data else None, split, [by] if isinstance(by, str) else by or ()
        ).as_json()


def predict(
    run: Path,
    images: Any,
    *,
    top: int = 3,
    min_confidence: float | None = None,
    transform: Any = None,
    fields: Any = None,
    device: str = "auto",
) -> list[dict[str, Any]]:
    """Labels one image or a list of them: files, folders, bytes, PIL images or uint8 arrays. The model stays loaded.

    Each result has the `label`, its `probability`, the `top` labels and `unfamiliar`, or else an `error`. That of a
    file has its `path`. Tags add `tags`, and a number has `number`. Below `min_confidence` the label is "not sure".
    `transform` and `fields` are as for `shardmill.Predictor`.
    """
    top = parsed("top", top, whole_number(1))
    least = None if min_confidence is None else parsed("min_confidence", min_confidence, probability)
    with on_device(device):
        from trainer.serving import prediction

        return list(prediction.predict(runs.Run(run), prediction.listed(images), top, least, device, transform, fields))


def compare(
    runs: Sequence[Path], *, split: str | None = None, max_drop: float | None = None, device: str = "auto"
) -> dict[str, Any]:
    """Returns the scores of finished `runs`, and the `pairs` in which each later one is tested against the first.

    With `split` or `max_drop`, all are judged on the last run's version, and are evaluated there if need be. `max_drop`
    adds the `gate`, which has `passed` if the last run can replace the first, and otherwise its `findings`.
    """
    from trainer.evaluation import comparison

    folders = [os.fspath(run) for run in ([runs] if isinstance(runs, str | os.PathLike) else runs)]
    return comparison.compare(folders, split, max_drop, functools.partial(evaluate, device=device))


def audit(data: Path, output: Path, *, model: str | None = None, device: str = "auto") -> dict[str, Any]:
    """Ranks a dataset's images by how likely their labels are wrong, and returns the counts and the files' paths."""
    with on_device(device) as devices:
        from trainer.auditing import audit

        return audit.audit(os.fspath(data), os.fspath(output), model and os.fspath(model), devices)


def export(
    run: Path,
    output: Path | None = None,
    *,
    format: str | None = None,
    quantize: bool = False,
    data: Path | None = None,
    device: str = "auto",
) -> dict[str, Any]:
    """Writes a run's model as a SavedModel, a .tflite or an .onnx file. Returns its `path`, and how well it agrees."""
    from trainer.serving import exporting

    folder, wanted = runs.Run(run), format and parsed("format", format, one_of(*exporting.FORMATS))
    chosen, path = exporting.destination(folder, wanted, os.fspath(output) if output else None, quantize)
    with on_device(device):
        return exporting.export(folder, chosen, path, quantize, os.fspath(data) if data else None)


@contextlib.contextmanager
def on_device(device: str) -> Iterator[Any]:
    """Chooses the devices, and returns them."""
    wanted = parsed("device", device, one_of(*DEVICES))
    from trainer import devices

    chosen = devices.choose(wanted)
    with chosen.in_use():
        yield chosen
