"""The verbs of `shardmill` that use a model. TensorFlow loads only once the arguments are known to be good."""

import argparse
import json
import sys
from collections.abc import Sequence

from shardmill.cli import REFUSED, Parser, exit_status, refuse_unknown
from shardmill.format.manifest import Dataset
from shardmill.options import parsed, probability, whole_number
from trainer import api, startup
from trainer.evaluation import summary
from trainer.options import TrainOptions
from trainer.run import runs
from trainer.serving import answers, exporting
from trainer.training import advice


def _parser() -> Parser:
    parser = Parser(prog="shardmill", description="Trains and uses a model on a Shardmill dataset.")

    def command(name: str, of_a_run: bool = True, note: str = "") -> Parser:
        added = parser.add_verb(name, note)
        if of_a_run:
            added.add_argument("--run", required=True, help="The run's folder.")
        added.less_common.add_argument(
            "--device", default="auto", choices=api.DEVICES, help="By default a GPU if seen."
        )
        added.add_switch("--json", "Print the result as JSON.", added.less_common)
        added.add_switch("--verbose", "Show TensorFlow's log.", added.less_common)
        return added

    train = command("train")
    train.add_argument("--data", required=True, metavar="DIR", help="A dataset, or one version such as DIR/v3.")
    train.add_options(TrainOptions)
    train.add_argument("--folds", metavar="K", help="Also give a score by K-fold cross-validation.")

    evaluate = command("evaluate")
    evaluate.add_argument("--data", metavar="DIR", help="By default the version that the run was trained on.")
    evaluate.add_argument("--split", default="eval", help="(default: eval)")
    evaluate.add_argument(
        "--by",
        metavar="FIELD",
        action="append",
        help="Also score by a field, or by group, folder or part. It may be repeated.",
    )

    predict = command("predict", note="These are the options for a run. For an export, see `shardmill predict --help`.")
    predict.add_argument("images", nargs="+", metavar="IMAGE", help="Files or folders.")
    predict.add_argument("--top", metavar="N", help="Labels to show for each image (default: 3, and in CSV 1).")
    predict.add_argument("--min_confidence", metavar="P", help='Answer "not sure" below this, such as 0.8.')
    predict.add_argument("--transform", metavar="MODULE:FUNCTION", help="The one that the dataset was built with.")
    predict.add_switch("--csv", "Print the result as CSV.")

    audit = command("audit", of_a_run=False)
    audit.add_argument("--data", required=True, metavar="DIR", help="A dataset, or one version such as DIR/v3.")
    audit.add_argument("--output", required=True, metavar="FOLDER", help="For corrections.csv and report.html.")
    audit.add_argument(
        "--model", help="photo, default or a pretrained backbone. By default chosen by the images' size."
    )

    compare = command("compare", of_a_run=False)
    compare.add_argument("runs", nargs="+", metavar="RUN", help="Each is tested against the first.")
    compare.add_argument("--split", help="Judge all the runs on this split of the last run's version.")
    compare.add_argument(
        "--max_drop",
        metavar="D",
        help="Exit with 3 unless the last run can replace the first. It may be worse by D, such as 0.01.",
    )

    export = command("export")
    export.add_argument(
        "--output", metavar="PATH", help="A new folder, or a .tflite or .onnx file (default: in RUN/export)."
    )
    export.add_argument(
        "--format",
        choices=exporting.FORMATS,
        help="By default as --output ends. Otherwise saved_model, or litert with --quantize.",
    )
    export.add_argument("--data", metavar="DIR", help="The dataset to check it on. By default the run's own.")
    export.add_switch("--quantize", "Store the weights of a LiteRT or an ONNX model in 8 bits.")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status."""
    return exit_status(lambda: _run(argv), ends_process=argv is None)


def _run(argv: Sequence[str] | None) -> int:
    arguments, others = _parser().parse_known_args(argv)
    of_export = " To write predictions.parquet, give an export as --model in place of --run."
    refuse_unknown(others, vars(arguments), of_export * (arguments.command == "predict"))
    commands = {
        "train": _train,
        "evaluate": _evaluate,
        "predict": _predict,
        "audit": _audit,
        "compare": _compare,
        "export": _export,
    }
    if arguments.command in ("evaluate", "predict", "export"):
        _ = runs.Run(arguments.run).record  # A missing run fails now, before TensorFlow loads.
    return commands[arguments.command](arguments) or 0


def _train(arguments: argparse.Namespace) -> None:
    options = TrainOptions.pick(vars(arguments))
    Dataset.open(arguments.data)
    startup.load_tensorflow(arguments.verbose)
    run = runs.Run(arguments.run)
    result = api.train_and_evaluate(arguments.data, run, options, arguments.device, arguments.folds)
    if arguments.json:
        print(json.dumps(result.as_json() if result else api.not_evaluated(run)))
    elif result is None:
        print(f"Saved {run.path(runs.MODEL)}. It was not evaluated, as the dataset has no eval records.")
        if folds := run.cross_validation():
            print(summary.cross_validation_line(run.objective(), folds))
    else:
        lines = advice.after_training(
            result.training, run.record, Dataset.open(result.data).manifest, not result.failure
        )
        print(summary.as_text(result, run.record.options["model"]), *lines, sep="\n")


def _evaluate(arguments: argparse.Namespace) -> None:
    startup.load_tensorflow(arguments.verbose)
    with api.on_device(arguments.device):
        from trainer.evaluation import evaluate

        result = evaluate.evaluate(run := runs.Run(arguments.run), arguments.data, arguments.split, arguments.by or ())
    print(json.dumps(result.as_json()) if arguments.json else summary.as_text(result, run.record.options["model"]))


def _predict(arguments: argparse.Namespace) -> int:
    top = parsed("top", arguments.top or (1 if arguments.csv and not arguments.json else 3), whole_number(1))
    least = parsed("min_confidence", arguments.min_confidence, probability) if arguments.min_confidence else None
    startup.load_tensorflow(arguments.verbose)
    results = api.predict(
        arguments.run,
        arguments.images,
        top=top,
        min_confidence=least,
        transform=arguments.transform,
        device=arguments.device,
    )
    if arguments.json:
        print(answers.as_json(results))
    else:
        print(answers.as_csv(results) if arguments.csv else answers.as_text(results), end="")
    unreadable = sum("error" in result for result in results)
    if unreadable:
        print(f"error: {unreadable:,} of {len(results):,} files could not be read, or were skipped.", file=sys.stderr)
    return 1 if unreadable else 0


def _audit(arguments: argparse.Namespace) -> None:
    Dataset.open(arguments.data)
    startup.load_tensorflow(arguments.verbose)
    from trainer.auditing import audit

    results = api.audit(arguments.data, arguments.output, model=arguments.model, device=arguments.device)
    print(json.dumps(results) if arguments.json else audit.as_text(results))


def _compare(arguments: argparse.Namespace) -> int:
    from trainer.evaluation import comparison

    def evaluate(run: str, data: str, split: str) -> None:
        startup.load_tensorflow(arguments.verbose)
        api.evaluate(run, data, split, device=arguments.device)

    compared = comparison.compare(arguments.runs, arguments.split, arguments.max_drop, evaluate)
    print(json.dumps(compared) if arguments.json else comparison.as_text(compared))
    return 0 if compared.get("gate", {"passed": True})["passed"] else REFUSED


def _export(arguments: argparse.Namespace) -> None:
    run, quantize = runs.Run(arguments.run), bool(arguments.quantize)
    format, path = exporting.destination(run, arguments.format, arguments.output, quantize)
    startup.load_tensorflow(arguments.verbose)
    with api.on_device(arguments.device):
        results = exporting.export(run, format, path, quantize, arguments.data)
    print(json.dumps(results) if arguments.json else exporting.as_text(results))
