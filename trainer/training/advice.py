"""What a finished run says about its speed, and about doing better."""

from collections.abc import Iterator

from shardmill.cli import HINT
from shardmill.format.manifest import Manifest
from trainer.objectives import OBJECTIVES
from trainer.run.history import Training
from trainer.run.runs import RunConfig

_FEW_LARGE, _FEW_SMALL = 200_000, 5000  # Images, below which a pretrained network is the better start.
_SKEW = 5  # The largest class of train over the smallest.
_LIMITS = {
    "model": "The model is the bottleneck. For a shorter run use a GPU, --preset=quick or a smaller --image_size.",
    "input": "The input is the bottleneck. Build the dataset with --size at the training size, or add cores.",
}


def after_training(speed: Training, record: RunConfig, manifest: Manifest, has_learnt: bool) -> Iterator[str]:
    """Yields the lines that follow the score. A model that has not learnt gets no advice on small gains."""
    rate = speed.images_per_second
    if not record.recipe["steps"]:
        return
    if speed.best_step:
        yield f"Kept the weights of step {speed.best_step:,}, which had the lowest validation loss."
    if record.train_options.is_frozen:
        yield (
            f"Loaded the backbone and its {record.feature_precision} features in {speed.preparing_seconds:.0f} s, and "
            f"trained the head for {speed.seconds:.0f} s on {speed.device}. The features are cached for the next run."
        )
    else:
        yield f"Trained for {speed.seconds:.0f} s at {rate:,.{int(rate < 10)}f} images/s on {speed.device}."
    yield from (HINT + hint for hint in _hints(speed, record, manifest, has_learnt))


def _hints(speed: Training, record: RunConfig, manifest: Manifest, has_learnt: bool) -> Iterator[str]:
    options = record.train_options
    if not options.is_frozen:
        yield _LIMITS[speed.limit]
    is_colour = record.shape.channels == 3
    if is_colour and has_learnt and not (options.augment or options.is_frozen):
        yield "If a mirror image keeps its label, as in most photos, --augment=flip should do better."
    if options.model == "default" and manifest.records < (
        _FEW_LARGE if manifest.has_large_images else _FEW_SMALL * is_colour
    ):
        yield (
            f"{manifest.records:,} images are few to learn from. If they are everyday photos, --model=photo in a new "
            "--run usually does better. On scans and microscopy it can do worse."
        )
    sizes = [size for size in manifest.splits["train"].classes.values() if size]
    can_balance = not OBJECTIVES[record.target](record.labels).problem(balance=True)
    if sizes and max(sizes) >= _SKEW * min(sizes) and can_balance and not options.balance:
        yield (
            f"The classes have from {min(sizes):,} to {max(sizes):,} images. If the rare ones matter as much, give "
            "--balance, in a new --run."
        )
