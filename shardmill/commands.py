"""The command `shardmill`. It hands each verb to the package that has it, and imports only that one."""

import importlib
import sys
from typing import NamedTuple

import shardmill
from shardmill.errors import suggestion


class Verb(NamedTuple):
    """What a verb does, the package that does it, and the rest of some commands that use it."""

    package: str
    summary: str
    examples: tuple[str, ...]


_PIPELINE, _TRAINER = "beam_pipeline", "trainer"
VERBS = {
    "build": Verb(
        _PIPELINE,
        "Build the next version of a dataset.",
        ("--input pets --preview", "--input pets --output data/pets --size 224"),
    ),
    "train": Verb(
        _TRAINER,
        "Train a model or resume its run, and then evaluate it.",
        ("--data data/pets --run runs/first --model photo",),
    ),
    "evaluate": Verb(_TRAINER, "Score a finished run.", ("--run runs/first --split test",)),
    "compare": Verb(_TRAINER, "Put finished runs side by side.", ("runs/first runs/second",)),
    "audit": Verb(
        _TRAINER, "Rank a dataset's images by how likely their labels are wrong.", ("--data data/pets --output audit",)
    ),
    "export": Verb(
        _TRAINER, "Write a run's model as ONNX, LiteRT or a SavedModel.", ("--run runs/first --output pets.onnx",)
    ),
    "predict": Verb(
        _PIPELINE,
        "Label a few images with a run, or a whole input with an export.",
        ("--run runs/first cat.jpg dog.jpg", "--model pets.onnx --input new-photos --output predicted"),
    ),
    "night": Verb(
        _PIPELINE,
        "Build, train, compare, export and predict, as a schedule needs.",
        ("--input pets --inbox new-photos --workspace nights",),
    ),
    "inspect": Verb(_PIPELINE, "Show a dataset's counts, schema and first records.", ("data/pets",)),
    "verify": Verb(_PIPELINE, "Check every shard, and that no image or group lies in two splits.", ("data/pets",)),
    "diff": Verb(_PIPELINE, "Name the records in which two versions differ.", ("data/pets/v1 data/pets/v2",)),
    "restore": Verb(_PIPELINE, "Turn records back into image files.", ("data/pets restored --layout folders",)),
}


def examples(verb: str) -> list[str]:
    """Returns the lines with which a verb's help begins."""
    return [f"  shardmill {verb} {rest}" for rest in VERBS[verb].examples]


def _help() -> str:
    verbs = (f"  {name:10}{verb.summary}" for name, verb in VERBS.items())
    ending = "`shardmill VERB --help` lists the options of a verb, and `shardmill --version` prints the version."
    return "\n".join(["Examples:", examples("build")[-1], *examples("train"), "", "Verbs:", *verbs, "", ending])


def main() -> int:
    """Runs the command line of this process, and returns its exit status."""
    verb, *words = sys.argv[1:] or [""]
    if verb in ("--version", "--help", "-h", "help"):
        print(f"shardmill {shardmill.__version__}" if verb == "--version" else _help())
        return 0
    if verb not in VERBS:
        unknown = f"error: There is no verb {verb}.{suggestion(verb, VERBS)} See `shardmill --help`."
        print(unknown if verb else _help(), file=sys.stderr)
        return 2
    is_of_a_run = verb == "predict" and any(word.partition("=")[0] == "--run" for word in words)
    return importlib.import_module(f"{_TRAINER if is_of_a_run else VERBS[verb].package}.cli").main()
