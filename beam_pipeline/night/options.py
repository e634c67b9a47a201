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


def flag_name(word: str) -> str:
    """Returns the name in --name or --name=value. It is empty for a word that is no flag."""
    return word[2:].partition("=")[0] if word.startswith("--") else ""


def divide_flags(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the words for `build`, and those for `train`. A value goes with its flag, and Beam's go to `build`."""
    for_build, for_train, name = [], [], ""
    for word in words:
        name = flag_name(word) or name
        is_for_train = name in (*TRAIN_FLAGS, "run", "verbose")
        if is_for_train:
            for_train.append(word)
        if not is_for_train or name in (*BuildOptions.names(), "verbose"):
            for_build.append(word)
    return for_build, for_train


def names_a_model(words: Sequence[str]) -> bool:
    """Whether some flags say what is to be trained."""
    return any(flag_name(word) in ("model", "init") for word in words)


def route_flags(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Divides the flags of a night, which chooses its folders itself and has a default model of its own."""
    for name in sorted(set(map(flag_name, words)) & {"output", "data", "run", "preview"}):
        raise UsageError(f"--{name} does not apply to a night, which keeps its dataset and its runs in --workspace.")
    return divide_flags(words if names_a_model(words) else [*words, f"--model={DEFAULT_MODEL}"])
