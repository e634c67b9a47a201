"""What a night is asked to do, from the flags of `shardmill night`."""

import argparse
import dataclasses
from collections.abc import Sequence

from beam_pipeline.options import BuildOptions
from shardmill.errors import UsageError

DEFAULT_SIZE, DEFAULT_MODEL, DEFAULT_MAX_DROP = "224", "photo", "0.01"
# They repeat the trainer's, which this package cannot import. A test holds them equal.
TRAIN_FLAGS = (
    "model freeze init balance preset image_size epochs steps patience batch_size learning_rate augment seed "
    "device folds"
).split()


@dataclasses.dataclass(frozen=True)
class NightOptions:
    """The flags are words for the commands `build` and `train`, which check them."""

    inputs: Sequence[str]
    build_flags: Sequence[str]
    train_flags: Sequence[str]
    max_drop: float
    recipe: str | None = None
    inbox: Sequence[str] = ()
    inbox_recipe: str | None = None  # If --inbox named one. `inbox` then has its inputs.
    accept: bool = False
    keep: int | None = None
    is_shown: bool = False  # Whether the commands' output is printed, besides being logged.

    @property
    def device_flags(self) -> list[str]:
        """The --device among the flags of `train`, which the trainer's other commands take too."""
        parser = argparse.ArgumentParser(allow_abbrev=False)
        parser.add_argument("--device", default="auto")
        return [f"--device={parser.parse_known_args(self.train_flags)[0].device}"]


def route_flags(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the words for `build`, and those for `train`. A value goes with its flag, and Beam's go to `build`."""
    for_build, for_train, names, name = [], [], set(), ""
    for word in words:
        name = word[2:].partition("=")[0] if word.startswith("--") else name
        names.add(name)
        for_train += [word] if name in TRAIN_FLAGS else []
        for_build += [word] if name not in TRAIN_FLAGS or name in BuildOptions.names() else []
    for name in sorted(names & {"output", "data", "run", "preview"}):
        raise UsageError(f"--{name} does not apply to a night, which keeps its dataset and its runs in --workspace.")
    return for_build, for_train + ([] if names & {"model", "init"} else [f"--model={DEFAULT_MODEL}"])
