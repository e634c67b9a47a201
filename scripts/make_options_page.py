"""Prints the options reference from the options themselves: python scripts/make_options_page.py > docs/options.md"""

import dataclasses

from beam_pipeline.options import BuildOptions, PredictOptions
from shardmill.options import Options
from trainer.options import TrainOptions

INTRODUCTION = """# Options

`scripts/make_options_page.py` writes this page from the code. `--help` shows the same text, and also covers the
smaller commands.

Write a flag as `--size 224` or `--size=224`. A switch may stand alone, or take `=true` or `=false`. Every command
takes `--json`, which prints its result for a program to read. Results go to stdout, and progress goes to stderr.

The exit status is 1 if the data or the run failed, 2 for wrong usage, 3 if `compare --max_drop` or a night
[refuses a model](scheduling.md#when-a-model-is-refused), and 130 after Ctrl-C or SIGTERM. Every error names the
value at fault and what to do.
"""
BUILD = """A first `build` needs `--input` and `--output`, and `--preview` writes nothing. The value `auto` returns
a stored option to its default. With `--runner`, any option of Beam passes through. `--verbose` shows a line for
each phase. Each option below is also a keyword of `beam_pipeline.build`, `BuildDataset` and `WriteDataset`."""
PREDICT = """For a run, `predict` takes `--run`, files or folders, and `--top`, `--min_confidence` and `--csv`.
For an export, it needs `--model`, `--input` and `--output`. Each option below is also a keyword of
`beam_pipeline.predict` and `PredictImages`."""
NIGHT = """## night

`shardmill night` needs `--input` and `--workspace`, and takes the options of `build` and of `train`.
[Retraining every night](scheduling.md) describes `--inbox`, `--max_drop`, `--keep` and `--accept`.
"""
TRAIN = """`train` needs `--data` and `--run`. Each option below is also a keyword of `trainer.train`.
`--folds K` adds a [cross-validated score](evaluating.md#cross-validation). `--device` is `auto`, `cpu` or `gpu`,
and `--verbose` shows TensorFlow's log."""


def section(command: str, text: str, options: type[Options]) -> str:
    lines = [f"## {command}\n\n{text}"]
    for is_rare in (False, True):
        lines += ["\nThese options are needed less often:"] if is_rare else []
        lines.append("\n| Option | Default | Meaning |\n|---|---|---|")
        for field in dataclasses.fields(options):
            default = "" if field.default is None else f"`{str(field.default).lower()}`"
            if field.metadata["rare"] == is_rare:
                lines.append(f"| `--{field.name}` | {default} | {field.metadata['help']} |")
    return "\n".join(lines) + "\n"


def page() -> str:
    return "\n".join(
        [
            INTRODUCTION,
            section("build", BUILD, BuildOptions),
            section("predict", PREDICT, PredictOptions),
            section("train", TRAIN, TrainOptions),
            NIGHT,
        ]
    )


if __name__ == "__main__":
    print(page(), end="")
