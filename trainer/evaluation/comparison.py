"""`compare`: finished runs side by side, from the results that they have stored."""

from collections.abc import Callable
from typing import Any

import numpy as np

from shardmill.errors import ShardmillError, UsageError
from shardmill.format.manifest import Dataset
from shardmill.options import non_negative_number, parsed
from shardmill.text import aligned, printable
from trainer.evaluation import gate, losses, outcomes
from trainer.objectives import OBJECTIVES, Objective
from trainer.run import runs, splits
from trainer.statistics import intervals

_CHANCE = 0.05
Evaluator = Callable[[str, str, str], object]  # Takes a run, a version and a split, and stores the results in the run.


def compare(folders: list[str], split: str | None, max_drop: object, evaluate: Evaluator) -> dict[str, Any]:
    """Does the work of `trainer.compare`."""
    found = _of_one_target(folders)
    if split is None and max_drop is None:
        return _side_by_side(folders, found, [""] * len(found))
    allowed, split = None if max_drop is None else parsed("max_drop", max_drop, non_negative_number), split or "eval"
    if allowed is not None and len(found) < 2:
        raise UsageError("--max_drop needs two runs: the one in use, and then the one that is to replace it.")
    if allowed is not None and allowed >= 1 and found[0].record.labels:
        raise UsageError(f"--max_drop={max_drop} would let any model pass. It is a share: for one point, give 0.01.")
    dataset = found[-1].record.dataset()
    # To the gate, a model that knows none of today's classes is a finding. Otherwise `evaluate` explains it.
    can_answer = [allowed is None or _knows_a_class(run, dataset, split) for run in found]
    suffixes = [
        _evaluated(run, dataset, split, evaluate) if is_able else ""
        for run, is_able in zip(found, can_answer, strict=True)
    ]
    compared = _side_by_side(folders, found, suffixes) | {"data": dataset.folder, "split": split}
    if allowed is None:
        return compared
    old, new = (
        gate.Model(found[at].record.learnt_labels(), outcomes.read(found[at], suffixes[at]) if can_answer[at] else None)
        for at in (0, -1)
    )
    old = old._replace(as_trained=_as_trained(found[0], split, evaluate))
    verdict = gate.judge(compared["target"], old, new, allowed)
    pair = outcomes.paired(old.today, new.today) if verdict["findings"] and old.today and new.today else None
    has_loss = pair and pair.images and any(one["cause"] in ("worse", "class_fell") for one in verdict["findings"])
    where = list(losses.explain(found[-1], suffixes[-1], pair, old.as_trained)) if pair and has_loss else []
    return compared | {"gate": verdict | {"where": where}}


def _knows_a_class(run: runs.Run, dataset: Dataset, split: str) -> bool:
    present = {label for label, count in dataset.split(split).classes.items() if count}
    return not present or not present.isdisjoint(run.record.labels)


def _evaluated(run: runs.Run, dataset: Dataset, split: str, evaluate: Evaluator) -> str:
    """Evaluates a run on a split unless it has those results, and returns their suffix.

    A run with another transform is judged on its own version, where the same images went through its own.
    """
    if not run.record.has_the_transform_of(dataset.manifest):
        dataset = run.record.dataset()
    suffix = run.record.results_suffix(dataset.manifest, split)
    if not (run.has(f"metrics{suffix}.json") and run.has(f"predictions{suffix}.parquet")):
        evaluate(run.folder, dataset.folder, split)
    return suffix


def _as_trained(run: runs.Run, split: str, evaluate: Evaluator) -> outcomes.Outcomes | None:
    """Returns a run's outcomes on its own version. If that version is gone, those that it has stored must do."""
    dataset = run.record.own_version()
    if dataset and splits.has_records(dataset.manifest, split):
        return outcomes.read(run, _evaluated(run, dataset, split, evaluate))
    return outcomes.read(run, f"-{split}") or outcomes.read(run, "")


def _of_one_target(folders: list[str]) -> list[runs.Run]:
    found = [runs.Run(folder) for folder in folders]
    if len(targets := sorted({run.record.target for run in found})) != 1:
        raise UsageError(f"Give runs of one target. These have: {', '.join(targets) or 'none'}.")
    return found


def _side_by_side(folders: list[str], found: list[runs.Run], suffixes: list[str]) -> dict[str, Any]:
    """Returns a row for each run, and a paired test of each later run against the first.

    `suffixes` say which of its stored results each run is judged by.
    """
    settings = [
        run.record.options | {f"build {name}": value for name, value in run.record.image_options.items()}
        for run in found
    ]
    differing = [name for name in settings[0] if any(own.get(name) != settings[0][name] for own in settings)]
    rows = [
        _scores(run, f"metrics{suffix}.json") | {"run": folder, "options": {name: own.get(name) for name in differing}}
        for folder, run, suffix, own in zip(folders, found, suffixes, settings, strict=True)
    ]
    first, *others = map(outcomes.read, found, suffixes)
    pairs = [
        {"first": folders[0], "second": folder}
        | (_tested(outcomes.paired(first, other)) if first and other else {"shared": None})
        for folder, other in zip(folders[1:], others, strict=True)
    ]
    return {"target": found[0].record.target, "runs": rows, "pairs": pairs}


def _scores(run: runs.Run, file: str) -> dict[str, Any]:
    record, objective = run.record, OBJECTIVES[run.record.target]
    if not run.has(file):
        raise ShardmillError(f"{run.folder} has no {file}. Finish its training on a dataset with an eval split.")
    results = run.read_json(file)
    with run.reading(file):
        headline = results["unseen"] if results.get("unseen", {}).get("examples") else results
        return {
            "data": f"{record.data}/v{record.version}",
            "examples": int(headline["examples"]),
            objective.metric: float(headline[objective.metric]),
            **{name: results.get(name) for name in (*objective.further_metrics, "unseen")},
            "seconds": results["training"]["seconds"] + results["training"].get("preparing_seconds", 0),
        }


def _tested(pair: outcomes.Pair) -> dict[str, Any]:
    """Tests two runs against each other."""
    first, second, left_out = pair
    found: dict[str, Any] = {"shared": pair.images, "left_out_as_seen": left_out}
    if not pair.images:
        return found | {"only_first_right": 0, "only_second_right": 0, "p_value": 1.0}
    one, other = (side.objective.record_scores(side.targets, side.answers) for side in (first, second))
    if one is not None and other is not None:
        p_value = intervals.sign_flip_test(one - other, first.clusters)
    else:
        gap = intervals.jackknife(pair.drop, first.clusters)
        p_value = gap.p_value() if gap else 1.0
    one, other = (side.objective.errors(side.targets, side.answers) == 0 for side in (first, second))
    return found | {
        "clusters": int(first.clusters.max() + 1),
        "first_score": first.value(),
        "second_score": second.value(),
        "only_first_right": int(np.sum(one > other)),
        "only_second_right": int(np.sum(other > one)),
        "p_value": p_value,
    }


def as_text(compared: dict[str, Any]) -> str:
    """Returns the result as text for the terminal."""
    found, objective = compared["runs"], OBJECTIVES[compared["target"]]()
    table = [
        ["", *(run["run"] for run in found)],
        ["data", *("/".join(run["data"].split("/")[-2:]) for run in found)],
        *(
            [name, *("-" if run["options"][name] is None else str(run["options"][name]) for run in found)]
            for name in found[0]["options"]
        ),
        ["records", *(run["examples"] for run in found)],
        *(
            [name.replace("_", " "), *(objective.format(run[name]) for run in found)]
            for name in (objective.metric, *objective.further_metrics)
        ),
        ["training time", *(f"{run['seconds']:.0f} s" for run in found)],
    ]
    lines = [f"Judged on the {compared['split']} split of {compared['data']}."] if "split" in compared else []
    lines += [_conclusion(pair, objective) for pair in compared["pairs"]]
    if (verdict := compared.get("gate")) and verdict["passed"]:
        change = f"worse by {objective.format(verdict['drop'])}" if verdict["drop"] > 0 else "no worse"
        allowed = objective.format(verdict["max_drop"])
        lines.append(f"Passed: {found[-1]['run']} is {change}, and --max_drop allows {allowed}.")
    elif verdict:
        lines += [f"FAILED: {finding['message']}" for finding in verdict["findings"]] + verdict["where"]
    return "\n".join([aligned(table), *map(printable, lines)])


def _conclusion(pair: dict[str, Any], objective: Objective) -> str:
    first, second = pair["first"], pair["second"]
    if pair["shared"] is None:
        return f"To test {second} against {first}, run `evaluate` on both, which stores their predictions."
    if not pair["shared"]:
        return f"{first} and {second} share no eval images that neither has seen, so their scores cannot be compared."
    clusters = f", in {pair['clusters']:,} clusters" if pair["clusters"] < pair["shared"] else ""
    seen = f" {pair['left_out_as_seen']:,} that a run has seen are left out." if pair["left_out_as_seen"] else ""
    scores = (
        f"On {pair['shared']:,} shared images{clusters}, {first} scores {objective.format(pair['first_score'])} and "
        f"{second} {objective.format(pair['second_score'])}.{seen}"
    )
    if pair["p_value"] >= _CHANCE:
        return f"{scores} The difference could be chance (p = {pair['p_value']:.2g})."
    winner = first if (pair["first_score"] - pair["second_score"]) * objective.direction > 0 else second
    return f"{scores} {winner} is better by more than chance (p = {pair['p_value']:.2g})."
