"""`compare`: finished runs side by side, from what they have stored. It does not load TensorFlow."""

from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from shardmill import storage
from shardmill.errors import ShardmillError
from shardmill.text import aligned, percent, printable
from trainer.run import runs
from trainer.statistics import intervals

_METRICS, _PREDICTIONS = "metrics.json", "predictions.parquet"
_CHANCE = 0.05


def compare(folders: list[str]) -> dict[str, Any]:
    """Returns a row for each run, and a paired test of each later run against the first."""
    found = [runs.Run(folder) for folder in folders]
    settings = [
        run.record.options | {f"build {name}": value for name, value in run.record.image_options.items()}
        for run in found
    ]
    differing = [name for name in settings[0] if any(own.get(name) != settings[0][name] for own in settings)]
    rows = [
        _scores(run) | {"run": folder, "options": {name: own.get(name) for name in differing}}
        for folder, run, own in zip(folders, found, settings, strict=True)
    ]
    first, *others = map(_outcomes, found)
    pairs = [
        {"first": folders[0], "second": folder} | _paired(first, other)
        for folder, other in zip(folders[1:], others, strict=True)
    ]
    return {"runs": rows, "pairs": pairs}


def _scores(run: runs.Run) -> dict[str, Any]:
    record = run.record
    if not run.has(_METRICS):
        raise ShardmillError(f"{run.folder} has no {_METRICS}. Finish its training on a dataset with an eval split.")
    results = run.read_json(_METRICS)
    return {
        "data": f"{record.data}/v{record.version}",
        **{name: results.get(name) for name in ("examples", "accuracy", "balanced_accuracy", "unseen")},
        "seconds": results["training"]["seconds"] + results["training"].get("preparing_seconds", 0),
    }


def _outcomes(run: runs.Run) -> dict[tuple[str, str], bool] | None:
    """Whether each picture was got right. One whose label has changed between two runs is not the same question."""
    if not run.has(_PREDICTIONS):
        return None
    file = pq.ParquetFile(pa.BufferReader(storage.read(run.path(_PREDICTIONS))))
    columns = file.read(["digest", "label", "predicted"]).to_pydict().values()
    return {(digest, label): label == predicted for digest, label, predicted in zip(*columns, strict=True)}


def _paired(first: dict[Any, bool] | None, second: dict[Any, bool] | None) -> dict[str, Any]:
    if first is None or second is None:
        return {"shared": None}
    shared = first.keys() & second.keys()
    only_first, only_second = (
        sum(one[key] > other[key] for key in shared) for one, other in ((first, second), (second, first))
    )
    p_value = intervals.paired_test(only_first, only_second)
    return {"shared": len(shared), "only_first_right": only_first, "only_second_right": only_second, "p_value": p_value}


def as_text(compared: dict[str, Any]) -> str:
    """Returns the result as text for the terminal."""
    found = compared["runs"]
    table = [
        ["", *(run["run"] for run in found)],
        ["data", *("/".join(run["data"].split("/")[-2:]) for run in found)],
        *(
            [name, *("-" if run["options"][name] is None else str(run["options"][name]) for run in found)]
            for name in found[0]["options"]
        ),
        ["eval records", *(run["examples"] for run in found)],
        ["accuracy", *(percent(run["accuracy"]) for run in found)],
        ["balanced accuracy", *(percent(run["balanced_accuracy"]) for run in found)],
        ["unseen accuracy", *(percent((run["unseen"] or {}).get("accuracy")) for run in found)],
        ["training time", *(f"{run['seconds']:.0f} s" for run in found)],
    ]
    return "\n".join([aligned(table), *(printable(_conclusion(pair)) for pair in compared["pairs"])])


def _conclusion(pair: dict[str, Any]) -> str:
    first, second = pair["first"], pair["second"]
    if pair["shared"] is None:
        return f"To test {second} against {first}, run `evaluate` on both, which stores their predictions."
    if not pair["shared"]:
        return f"{first} and {second} share no eval images, so their scores cannot be compared."
    wins = {first: pair["only_first_right"], second: pair["only_second_right"]}
    counts = (
        f"Of {pair['shared']:,} shared eval pictures, {pair['only_first_right']:,} are right only in {first}, "
        f"and {pair['only_second_right']:,} only in {second}."
    )
    if pair["p_value"] < _CHANCE:
        return f"{counts} {max(wins, key=wins.__getitem__)} is better by more than chance (p = {pair['p_value']:.2g})."
    return f"{counts} The difference could be chance (p = {pair['p_value']:.2g})."
