"""The verbs of `shardmill` that need no TensorFlow. Each imports what it needs, so `--help` is instant."""

import argparse
import contextlib
import itertools
import json
import re
import sys
import time
from collections.abc import Iterable, Sequence

from beam_pipeline.engine import fast_start, log
from beam_pipeline.launch.runner_kinds import RunnerKind, named_runners, runner_kind
from beam_pipeline.night.options import DEFAULT_MAX_DROP, TRAIN_FLAGS, NightOptions, flag_name, route_flags
from beam_pipeline.options import BuildOptions, Flags, PredictOptions
from shardmill import commands
from shardmill.cli import Parser, exit_status, refuse_unknown
from shardmill.errors import UsageError
from shardmill.options import non_negative_number, parsed, whole_number
from shardmill.text import csv_text

_HANDED_OVER = "The job was checked or handed to Dataflow, and not waited for. A job that runs publishes by itself."
_TO_PREDICT = "\n".join(commands.examples("predict"))
_RECORDS = "A dataset (DIR or DIR/v3), or any TFRecord file, folder or quoted glob."
# Beam has a --labels too, for billing, and a template launch passes it.
_CLOUD_LABELS = re.compile(r"--labels=\s*(\{.*\}|[a-z][\w-]*=[\w-]*(,.*)?)\s*", re.DOTALL)


def _parser() -> Parser:
    parser = Parser(prog="shardmill", description="Images or a table in, sharded TFRecords out.")

    def command(name: str, note: str = "") -> Parser:
        added = parser.add_verb(name, note)
        added.add_switch("--json", "Print the result as JSON.", added.less_common)
        return added

    build = command("build", "With --runner, any option of Beam passes through.")
    build.add_argument(
        "--input",
        metavar="SRC",
        action="append",
        help="A folder, an archive or a table. It may be repeated. By default the recipe's.",
    )
    build.add_argument("--output", metavar="DIR", help="A new folder, or a dataset that was built before.")
    build.add_switch("--preview", "Say how the input would be read, and write nothing.")
    build.add_options(BuildOptions)
    build.add_switch("--verbose", "Show a line for each phase, and Beam's log.", build.less_common)

    predict = command(
        "predict", "These are the options for an export. For a run, see `shardmill predict --run RUN --help`."
    )
    predict.add_argument("--model", metavar="FILE", help="An .onnx or .tflite file that `export` wrote.")
    predict.add_argument(
        "--input",
        metavar="SRC",
        action="append",
        help="Anything that `build` reads, or one image. It may be repeated. By default the recipe's.",
    )
    predict.add_argument("--output", metavar="FOLDER", help="A new folder, or an earlier result to bring up to date.")
    predict.add_options(PredictOptions)
    predict.add_switch("--verbose", "Show Beam's log.", predict.less_common)

    night = command("night", "Any option of `build` or `train` passes through.")
    night.add_argument("--input", metavar="SRC", action="append", help="As for `build`.")
    night.add_argument("--recipe", metavar="FILE", help="As for `build`.")
    night.add_argument("--workspace", metavar="DIR", required=True, help="The folder for all that the nights keep.")
    night.add_argument(
        "--inbox", metavar="SRC", action="append", help="New images to predict, or a recipe that reads them."
    )
    night.add_argument(
        "--max_drop", metavar="D", default=DEFAULT_MAX_DROP, help="How much worse a model may be (default: 0.01)."
    )
    night.add_argument("--keep", metavar="N", help="Keep only so many versions with their models, and the one in use.")
    night.add_switch("--accept", "Put the model in use that the gate has refused.")
    night.add_switch("--verbose", "Print each step's output, also where there is no terminal.")

    inspect = command("inspect")
    inspect.add_argument("records", nargs="+", metavar="DIR", help=_RECORDS)
    inspect.add_argument("--split", help="Show records of this split only.")
    inspect.add_argument("--head", default="3", metavar="N", help="How many records to show (default: 3).")

    verify = command("verify")
    verify.add_argument("dataset", metavar="DIR")

    diff = command("diff")
    diff.add_argument("old", metavar="OLD", help="A version, such as DIR/v1.")
    diff.add_argument("new", metavar="NEW", help="Another, or DIR for the current one.")
    diff.add_argument("--head", default="10", metavar="N", help="How many of each kind to name (default: 10).")
    diff.add_switch("--csv", "Print every difference as CSV.")

    restore = command("restore")
    restore.add_argument("records", nargs="+", metavar="DIR", help=_RECORDS)
    restore.add_argument("folder", metavar="FOLDER")
    restore.add_argument("--split", help="Restore this split only.")
    restore.add_argument("--format", default="jpg", choices=("jpg", "png"), help="png is lossless (default: jpg).")
    restore.add_argument(
        "--layout",
        default="flat",
        choices=("flat", "folders", "yolo", "coco"),
        help="flat is INDEX-LABEL.jpg (default), and folders is LABEL/INDEX.jpg. yolo and coco "
        "are for boxes, and keep the splits and the files' names.",
    )
    restore.add_switch("--overwrite", "Replace files that exist.")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status. Without `argv` it is the whole program, and may tune the process."""
    owns_process = argv is None
    return exit_status(lambda: _run(list(sys.argv[1:] if argv is None else argv), owns_process), owns_process)


def _run(words: list[str], owns_process: bool) -> int:
    for place in reversed([place for place, word in enumerate(words[:-1]) if word == "--labels"]):
        words[place : place + 2] = ["=".join(words[place : place + 2])]
    cloud_labels = [word for word in words if _CLOUD_LABELS.fullmatch(word)]
    arguments, others = _parser().parse_known_args([word for word in words if word not in cloud_labels])
    if arguments.command == "night":
        return _night(arguments, others + cloud_labels)
    if tool := {"inspect": _inspect, "verify": _verify, "diff": _diff, "restore": _restore}.get(arguments.command):
        refuse_unknown(others, vars(arguments))
        return tool(arguments)
    is_predict = arguments.command == "predict"
    is_incomplete = is_predict and not (arguments.model and arguments.output and (arguments.input or arguments.recipe))
    _refuse_without_runner(others, vars(arguments), only_flags=is_incomplete)  # Other words may be images for a run.
    if is_incomplete:
        raise UsageError(f"predict takes a run and some images, or an export, an input and an output:\n{_TO_PREDICT}")
    if owns_process and not arguments.verbose and runner_kind(others) is RunnerKind.OTHER:
        log.silence_runner()
    return (_predict if is_predict else _build)(arguments, others + cloud_labels, owns_process)


def _refuse_without_runner(words: list[str], known: Iterable[str], only_flags: bool) -> None:
    """Fails on the first of some words that are not ours. With --runner they may be Beam's, which are checked later."""
    if not named_runners(words):
        unknown = [word for word in words if word.startswith("--") or not only_flags]
        refuse_unknown(unknown, known, " An option of Beam is taken only together with --runner.")


def _build(arguments: argparse.Namespace, beam_args: list[str], owns_process: bool) -> int:
    began = time.monotonic()
    if not (arguments.output or arguments.preview):
        raise UsageError("build needs --input and --output. See `shardmill build --help`.")
    flags = BuildOptions.given({name: getattr(arguments, name) for name in BuildOptions.names()})
    if arguments.preview:
        return _preview(arguments, flags, beam_args)
    tuning = fast_start.little_garbage_collection() if owns_process else contextlib.nullcontext()
    with log.to_stderr(shown=arguments.verbose), tuning:
        from beam_pipeline.launch import build

        outcome = build.run(arguments.input, arguments.output, flags, beam_args, owns_process)
    if outcome is None:
        print(json.dumps({"published": None}) if arguments.json else _HANDED_OVER)
    elif arguments.json:
        dataset, is_new, _ = outcome
        print(json.dumps({"published": is_new, "folder": dataset.folder} | json.loads(dataset.manifest.to_json())))
    else:
        from beam_pipeline.dataset import summary

        print(summary.build_summary(*outcome, time.monotonic() - began))
    return 0


def _predict(arguments: argparse.Namespace, beam_args: list[str], owns_process: bool) -> int:
    options = PredictOptions.pick(vars(arguments))
    with log.to_stderr(shown=arguments.verbose):
        from beam_pipeline.launch import predict
        from beam_pipeline.prediction import publishing

        summary = predict.run(arguments.model, arguments.input, arguments.output, options, beam_args, owns_process)
    print(json.dumps(summary) if arguments.json else publishing.as_text(summary) if summary else _HANDED_OVER)
    return 0


def _night(arguments: argparse.Namespace, flags: list[str]) -> int:
    import msgspec

    from beam_pipeline.night import steps
    from beam_pipeline.night.workspace import Workspace

    build_flags, train_flags = route_flags(flags)
    known = [*BuildOptions.names(), *TRAIN_FLAGS]
    others = [word for word in flags if flag_name(word) not in known]
    _refuse_without_runner(others, [*known, *vars(arguments)], only_flags=True)
    options = NightOptions(
        arguments.input or (),
        build_flags,
        train_flags,
        max_drop=parsed("max_drop", arguments.max_drop, non_negative_number),
        recipe=arguments.recipe,
        inbox=arguments.inbox or (),
        accept=bool(arguments.accept),
        keep=arguments.keep and parsed("keep", arguments.keep, whole_number(1)),
        is_shown=not arguments.json and bool(arguments.verbose or sys.stdout.isatty()),
    )
    record = steps.run(workspace := Workspace(arguments.workspace), options)
    if arguments.json:
        print(json.dumps(msgspec.to_builtins(record) | {"in_use": workspace.in_use}))
    elif options.is_shown:
        print(f"The model in use is {workspace.in_use or 'none'}. Report: {workspace.report}")
    return record.exit_status


def _preview(arguments: argparse.Namespace, flags: Flags, beam_args: list[str]) -> int:
    from beam_pipeline.launch import preview

    if beam_args:  # They play no part, but one may be a mistyped flag of ours.
        from beam_pipeline.launch import runners

        runners.check_flags(beam_args, allows_server_flags=runner_kind(beam_args) is RunnerKind.OTHER)
    found = preview.make_preview(arguments.input or [], arguments.output, flags)
    print(json.dumps(found.as_dict()) if arguments.json else found.as_text())
    return 0


def _inspect(arguments: argparse.Namespace) -> int:
    from beam_pipeline.tools import inspection, records

    head = parsed("head", arguments.head, whole_number(0))
    found = inspection.inspect(records.find(arguments.records, arguments.split), head)
    print(json.dumps(found.as_json()) if arguments.json else found.as_text())
    return 0


def _verify(arguments: argparse.Namespace) -> int:
    from beam_pipeline.tools import verify

    result = verify.verify(arguments.dataset)
    print(json.dumps({"ok": not result.problems} | vars(result)) if arguments.json else result.as_text())
    return 1 if result.problems else 0


def _diff(arguments: argparse.Namespace) -> int:
    from beam_pipeline.sources.base import chunks
    from beam_pipeline.tools import diff
    from shardmill.format.manifest import Dataset

    head = parsed("head", arguments.head, whole_number(0, diff.PARTITION_ROWS))
    changes = diff.changes(Dataset.open(arguments.old), Dataset.open(arguments.new))
    if arguments.csv:
        for chunk in chunks(itertools.chain([diff.Change._fields], changes), 1000):
            print(csv_text(chunk), end="")
    else:
        found = diff.summary(changes, head)
        print(json.dumps(found) if arguments.json else diff.as_text(found))
    return 0


def _restore(arguments: argparse.Namespace) -> int:
    from beam_pipeline.tools import records, restore

    found = records.find(arguments.records, arguments.split)
    count = restore.restore(found, arguments.folder, arguments.format, arguments.layout, arguments.overwrite)
    print(json.dumps({"restored": count}) if arguments.json else f"Restored {count:,} images to {arguments.folder}.")
    return 0
