"""`compare`: finished runs side by side, from the results that they have stored."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from shardmill.errors import ShardmillError, UsageError
from shardmill.format import index
from shardmill.options import non_negative_number, parsed
from shardmill.targets import TARGETS
from shardmill.text import aligned, printable
from trainer.objectives import OBJECTIVES, Objective
from trainer.objectives.head import Array
from trainer.run import runs, upgrade
from trainer.statistics import intervals

WORSE = 3  # The exit status of a gate that fails.
_CHANCE = 0.05


class _Outcomes(NamedTuple):
    """A run's stored predictions."""

    objective: Objective
    rows: dict[tuple[str, str], int]  # By digest and label. A picture whose label has changed is another question.
    targets: Array
    answers: Array
    seen: Array
    clusters: Array

    def value(self, rows: Array) -> float:
        return self.objective.value(self.targets[rows], self.answers[rows])


def compare(
    folders: list[str], split: str | None, max_drop: object, evaluate: Callable[[str, str, str], object]
) -> dict[str, Any]:
    """Does the work of `trainer.compare`. `evaluate` takes a run, a version and a split that it has no results for."""
    found = _of_one_target(folders)
    if split is None and max_drop is None:
        return _side_by_side(folders, found, [""] * len(found))
    allowed, split = None if max_drop is None else parsed("max_drop", max_drop, non_negative_number), split or "eval"
    if allowed is not None and len(found) < 2:
        raise UsageError("--max_drop needs two runs: the one in use, and then the one that is to replace it.")
    if allowed is not None and allowed >= 1 and found[0].record.labels:
        raise UsageError(f"--max_drop={max_drop} would let any model pass. It is a share: for one point, give 0.01.")
    dataset = found[-1].record.dataset()
    suffixes = [run.record.results_suffix(dataset.manifest, split) for run in found]
    for run, suffix in zip(found, suffixes, strict=True):
        if not (run.has(f"metrics{suffix}.json") and run.has(f"predictions{suffix}.parquet")):
            evaluate(run.folder, dataset.folder, split)
    compared = _side_by_side(folders, found, suffixes) | {"data": dataset.folder, "split": split}
    return compared | ({} if allowed is None else {"gate": _gate(compared, allowed)})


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
    first, *others = map(_outcomes, found, (f"predictions{suffix}.parquet" for suffix in suffixes))
    pairs = [
        {"first": folders[0], "second": folder} | (_paired(first, other) if first and other else {"shared": None})
        for folder, other in zip(folders[1:], others, strict=True)
    ]
    return {"target": found[0].record.target, "runs": rows, "pairs": pairs}


def _gate(compared: dict[str, Any], max_drop: float) -> dict[str, Any]:
    """Returns by how much the last run is worse than the first, on pictures that neither has seen, and the verdict."""
    pair = compared["pairs"][-1]
    if not pair["shared"]:
        raise ShardmillError(
            f"There are no images that neither {pair['first']} nor {pair['second']} has seen, so the gate cannot "
            "judge. Was the dataset split afresh? Add new images, or name another --split."
        )
    drop = (pair["first_score"] - pair["second_score"]) * OBJECTIVES[compared["target"]].direction
    return {"drop": drop, "max_drop": max_drop, "passed": bool(drop <= max_drop + 1e-9)}


def _scores(run: runs.Run, file: str) -> dict[str, Any]:
    record, objective = run.record, OBJECTIVES[run.record.target]
    if not run.has(file):
        raise ShardmillError(f"{run.folder} has no {file}. Finish its training on a dataset with an eval split.")
    results = run.read_json(file)
    with run.reading(file):
        return {
            "data": f"{record.data}/v{record.version}",
            "examples": int(results["examples"]),
            objective.metric: float(results[objective.metric]),
            **{name: results.get(name) for name in (*objective.further_metrics, "unseen")},
            "seconds": results["training"]["seconds"] + results["training"].get("preparing_seconds", 0),
        }


def _outcomes(run: runs.Run, path: str) -> _Outcomes | None:
    if not run.has(path):
        return None
    with run.reading(path) as data:
        file = index.open_parquet(data)

        def column(name: str) -> Any:
            return file.read([name])[name]

        labels = column("label")
        classes = {name for label in labels.unique().to_pylist() for name in TARGETS[run.record.target].classes(label)}
        objective = run.objective(sorted(classes.difference(run.record.labels)))
        has_clusters = "cluster" in file.schema_arrow.names
        clusters = column("cluster") if has_clusters else upgrade.clusters(run.record, column("source"))
        keys = zip(column("digest").to_pylist(), labels.to_pylist(), strict=True)
        return _Outcomes(
            objective,
            {key: row for row, key in enumerate(keys)},
            objective.targets(labels),
            objective.stored_answers(column),
            column("seen").to_numpy(),
            clusters.to_numpy(),
        )


def _paired(first: _Outcomes, second: _Outcomes) -> dict[str, Any]:
    """Tests two runs on the pictures that both were evaluated on, and that neither has seen."""
    both = np.array([(row, second.rows[key]) for key, row in first.rows.items() if key in second.rows], int)
    ours, theirs = both.reshape(-1, 2).T
    is_fair = ~first.seen[ours] & ~second.seen[theirs]
    ours, theirs = ours[is_fair], theirs[is_fair]
    found: dict[str, Any] = {"shared": len(ours), "left_out_as_seen": int(np.sum(~is_fair))}
    if not len(ours):
        return found | {"only_first_right": 0, "only_second_right": 0, "p_value": 1.0}
    clusters = min(map(intervals.numbered, (first.clusters[ours], second.clusters[theirs])), key=np.max)
    sides = ((first, ours), (second, theirs))
    one, other = (side.objective.record_scores(side.targets[rows], side.answers[rows]) for side, rows in sides)
    if one is not None and other is not None:
        p_value = intervals.sign_flip_test(one - other, clusters)
    else:
        gap = intervals.jackknife(lambda chosen: first.value(ours[chosen]) - second.value(theirs[chosen]), clusters)
        p_value = gap.p_value() if gap else 1.0
    one, other = (side.objective.errors(side.targets[rows], side.answers[rows]) == 0 for side, rows in sides)
    return found | {
        "clusters": int(clusters.max() + 1),
        "first_score": first.value(ours),
        "second_score": second.value(theirs),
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
        [
            f"unseen {objective.title}",
            *(objective.format((run["unseen"] or {}).get(objective.metric)) for run in found),
        ],
        ["training time", *(f"{run['seconds']:.0f} s" for run in found)],
    ]
    lines = [f"Judged on the {compared['split']} split of {compared['data']}."] if "split" in compared else []
    lines += [_conclusion(pair, objective) for pair in compared["pairs"]]
    if verdict := compared.get("gate"):
        change = f"worse by {objective.format(verdict['drop'])}" if verdict["drop"] > 0 else "no worse"
        lines.append(
            f"{'Passed' if verdict['passed'] else 'FAILED'}: {found[-1]['run']} is {change}, and --max_drop allows "
            f"{objective.format(verdict['max_drop'])}."
        )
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
        f"On {pair['shared']:,} shared pictures{clusters}, {first} scores {objective.format(pair['first_score'])} and "
        f"{second} {objective.format(pair['second_score'])}.{seen}"
    )
    if pair["p_value"] >= _CHANCE:
        return f"{scores} The difference could be chance (p = {pair['p_value']:.2g})."
    winner = first if (pair["first_score"] - pair["second_score"]) * objective.direction > 0 else second
    return f"{scores} {winner} is better by more than chance (p = {pair['p_value']:.2g})."
