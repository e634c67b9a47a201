"""The command line of `python -m trainer`. TensorFlow loads only once the arguments are known to be good."""

import argparse
import json
import sys
from collections.abc import Sequence
from typing import Any

from shardmill import storage
from shardmill.cli import Parser, exit_status, refuse_unknown
from shardmill.format.manifest import Dataset
from shardmill.options import parsed, whole_number
from shardmill.text import csv_text, printable
from trainer import startup
from trainer.options import TrainOptions
from trainer.run import runs
from trainer.serving import exporting
from trainer.training import advice


def _parser() -> Parser:
    parser = Parser(prog="shardmill-trainer", description="Trains and uses an image classifier on a Shardmill dataset.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, help: str) -> Parser:
        added = commands.add_parser(name, help=help, description=help)
        added.add_argument("--run", required=True, help="The run's folder.")
        added.add_argument("--device", default="auto", choices=("auto", "cpu", "gpu"), help="By default a GPU if seen.")
        added.add_switch("--json", "Print the result as JSON.")
        added.add_switch("--verbose", "Show TensorFlow's log.")
        return added

    train = command("train", "Train a model, or resume the run, and then evaluate it.")
    train.add_argument("--data", required=True, metavar="DIR", help="A dataset, or one version such as DIR/v3.")
    train.add_options(TrainOptions)

    evaluate = command("evaluate", "Measure a finished run.")
    evaluate.add_argument("--data", metavar="DIR", help="By default the version that the run was trained on.")
    evaluate.add_argument("--split", default="eval", help="(default: eval)")

    predict = command("predict", "Label image files.")
    predict.add_argument("images", nargs="+", metavar="IMAGE", help="Files or folders.")
    predict.add_argument("--top", default="3", metavar="N", help="Labels to show for each image (default: 3).")
    predict.add_switch("--csv", "Print the result as CSV.")

    export = command("export", "Write a SavedModel for TF Serving.")
    export.add_argument("--output", metavar="FOLDER", help="A new folder (default: RUN/export/1).")
    export.add_argument("--format", default="saved_model", choices=exporting.FORMATS, help="(default: saved_model)")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and gives its exit status."""
    return exit_status(lambda: _run(argv), ends_process=argv is None)


def _run(argv: Sequence[str] | None) -> int:
    arguments, others = _parser().parse_known_args(argv)
    refuse_unknown(others, vars(arguments))
    command = {"train": _train, "evaluate": _evaluate, "predict": _predict, "export": _export}[arguments.command]
    run = runs.Run(arguments.run)
    if arguments.command != "train":
        _ = run.record  # A missing run fails now, before TensorFlow loads.
    return command(arguments, run)


def _devices(arguments: argparse.Namespace) -> Any:
    startup.load_tensorflow(arguments.verbose)
    from trainer import devices

    return devices.choose(arguments.device)


def _train(arguments: argparse.Namespace, run: runs.Run) -> int:
    options = TrainOptions.pick(vars(arguments))
    Dataset.open(arguments.data)
    devices = _devices(arguments)
    from trainer.evaluation import evaluate
    from trainer.training import train

    dataset = train.train(arguments.data, run, options, devices)
    held_out = dataset.manifest.splits.get("eval")
    if not (held_out and held_out.records):
        message = f"Saved {run.path(runs.MODEL)}. It was not evaluated, as the dataset has no eval records."
        print(json.dumps({"accuracy": None, "examples": 0}) if arguments.json else message)
        return 0
    results = evaluate.evaluate(run, dataset.folder, "eval")
    _print_results(results, arguments.json)
    if not arguments.json:
        print("\n".join(advice.after_training(results["training"], run.record, dataset.manifest)))
    return 0


def _evaluate(arguments: argparse.Namespace, run: runs.Run) -> int:
    _devices(arguments)
    from trainer.evaluation import evaluate

    _print_results(evaluate.evaluate(run, arguments.data, arguments.split), arguments.json)
    return 0


def _print_results(results: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(results))
        return
    low, high = results["confidence_interval"]
    widths = [max(map(len, pair)) for pair in zip(results["first_true"], results["first_predicted"], strict=True)]
    lines = [
        f"Accuracy: {results['accuracy']:.2%} on {results['examples']:,} {results['split']} records "
        f"(95% interval {low:.1%} to {high:.1%})",
        "True:      " + " ".join(map(str.ljust, results["first_true"], widths)),
        "Predicted: " + " ".join(map(str.ljust, results["first_predicted"], widths)),
        *(f"Warning: {warning}" for warning in results["warnings"]),
        f"Report: {results['report']}",
    ]
    print("\n".join(map(printable, lines)))


def _predict(arguments: argparse.Namespace, run: runs.Run) -> int:
    top = parsed("top", arguments.top, whole_number(1))
    _devices(arguments)
    from trainer.serving import prediction

    results = list(prediction.predict(run, prediction.files_in(arguments.images), top))
    if arguments.json:
        print(json.dumps(results))
    elif arguments.csv:
        columns = ("path", "label", "probability", "error")
        print(csv_text([columns, *([result.get(name, "") for name in columns] for result in results)]), end="")
    else:
        for result in results:
            labels = ", ".join(f"{guess['label']} {guess['probability']:.1%}" for guess in result.get("top", []))
            print(printable(f"{result['path']}: {labels or 'unreadable, as ' + result['error']}"))
    unreadable = sum("error" in result for result in results)
    if unreadable:
        print(f"error: {unreadable:,} of {len(results):,} files could not be read.", file=sys.stderr)
    return 1 if unreadable else 0


def _export(arguments: argparse.Namespace, run: runs.Run) -> int:
    _devices(arguments)
    folder = storage.normalise(arguments.output or run.path("export/1"))
    exporting.export(run, arguments.format, folder)
    print(json.dumps({"folder": folder}) if arguments.json else f"Exported to {folder}.")
    return 0
