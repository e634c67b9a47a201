"""Decides whether a new model may replace the one in use. It passes only on evidence, and names each cause."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from shardmill.targets import TARGETS
from shardmill.text import abbreviate, counted
from trainer.evaluation.outcomes import Outcomes, Pair, paired
from trainer.objectives.head import Array
from trainer.objectives.scoring import FEWEST_TO_JUDGE
from trainer.statistics import intervals

_CHANCE = 0.05
_CHANCE_FOR_A_NEW_MODEL = 0.01  # Stricter than for labels, since retraining alone moves a class's score.
_LARGE_CLASS_DROP = 0.2
_LARGE_DROP, _LARGE_ERROR_GROWTH = 0.05, 0.5  # An absolute drop of a score, and a relative growth of an error.


class Finding(NamedTuple):
    """One reason to refuse a model."""

    cause: str  # worse, lost_class, class_fell, labels_changed or no_evidence
    message: str


class Model(NamedTuple):
    """What the gate knows of one run."""

    classes: Sequence[str]  # Those that it has learnt.
    today: Outcomes | None  # None if it knows none of today's classes.
    as_trained: Outcomes | None = None  # On the version that it was trained on.


def judge(target: str, old: Model, new: Model, max_drop: float) -> dict[str, Any]:
    """Returns the `findings`, whether there are none, and the `drop` of the score on the classes that both know."""
    shared, findings, drop = set(old.classes) & set(new.classes), [], None
    if lost := [name for name in old.classes if name not in shared]:
        problem = f"The new model has not learnt {abbreviate(lost)}, which the old one knows."
        findings.append(Finding("lost_class", f"{problem} Was a folder unmounted, or a class renamed or dropped?"))
    if old.today and old.as_trained:
        findings += _changed_labels(target, paired(old.as_trained, old.today, labels_may_differ=True))
    pair = paired(old.today, new.today) if old.today and new.today else None
    if problem := _lack_of_evidence(pair, shared):
        findings.append(Finding("no_evidence", problem))
    elif pair:
        objective, (before, after) = pair.second.objective, (one.value(shared) for one in pair[:2])
        if failure := objective.failure(pair.second.targets, pair.second.answers):
            findings.append(Finding("no_evidence", f"Nothing shows that the new model is of use. {failure}"))
        if (drop := (before - after) * objective.direction) > max_drop + 1e-9:
            classes = " on the classes that both know" if shared != {*old.classes, *new.classes} else ""
            problem = f"The new model scores {objective.format(after)}{classes}, and the old one"
            allowed = f"It is worse by {objective.format(drop)}, and --max_drop allows {objective.format(max_drop)}."
            findings.append(Finding("worse", f"{problem} {objective.format(before)}. {allowed}"))
        elif old.as_trained:
            findings += _forgotten(pair, np.isin(pair.second.digests, old.as_trained.digests), max_drop)
        if fallen := _fallen_classes(target, pair, shared, max(max_drop, _LARGE_CLASS_DROP), _CHANCE_FOR_A_NEW_MODEL):
            findings.append(Finding("class_fell", f"These classes have a large and significant drop: {fallen}."))
    return {"drop": drop, "max_drop": max_drop, "passed": not findings, "findings": [one._asdict() for one in findings]}


def _lack_of_evidence(pair: Pair | None, shared: set[str]) -> str:
    """Returns why these images cannot tell a good model from a useless one, or nothing."""
    if pair is None:
        return "The old model knows none of today's classes, so the two cannot be compared."
    if pair.images < FEWEST_TO_JUDGE:
        return (
            f"The gate cannot judge by {counted(pair.images, 'image')} that neither model has seen, since it needs "
            f"{FEWEST_TO_JUDGE}. Was the dataset split afresh? Add new images, or judge on another split."
        )
    new = pair.second
    if not new.objective.is_informative(new.targets, new.answers):
        return (
            f"A useless model would score as well as a good one, since the labels of the {pair.images:,} held-out "
            "images are all alike or empty. Add images of each class."
        )
    if new.objective.names and shared.isdisjoint(new.class_values()):
        return "None of the held-out images has a class that both models know."
    return ""


def _forgotten(pair: Pair, is_earlier: Array, max_drop: float) -> Iterator[Finding]:
    """A large batch of wrong labels can make a model win in all, and lose on the images that were there before."""
    old, new, _ = earlier = pair.chosen(is_earlier)
    if is_earlier.all() or earlier.images < FEWEST_TO_JUDGE:
        return
    objective, before, after = new.objective, old.value(), new.value()
    large = max(max_drop, _LARGE_CLASS_DROP if objective.names else _LARGE_ERROR_GROWTH * before)
    is_large = (before - after) * objective.direction > large
    if is_large and _p_value(earlier.drop, new.clusters, new.clusters) < _CHANCE_FOR_A_NEW_MODEL:
        yield Finding(
            "worse",
            f"On the {earlier.images:,} images that the old model's version had too, the new model scores "
            f"{objective.format(after)}, and the old one {objective.format(before)}.",
        )


def _changed_labels(target: str, pair: Pair) -> Iterator[Finding]:
    """Takes the old model's outcomes on the labels that some images had, and on those that they have today."""
    if not pair.images:
        return
    (then, today, _), objective = pair, pair.first.objective
    before, after = then.value(), today.value()
    large = _LARGE_DROP if objective.names else _LARGE_ERROR_GROWTH * before
    is_large = (before - after) * objective.direction > large
    fallen = _fallen_classes(target, pair, set(today.class_values()), _LARGE_CLASS_DROP, _CHANCE)
    if fallen or (is_large and _p_value(pair.drop, then.clusters, then.clusters) < _CHANCE):
        yield Finding(
            "labels_changed",
            f"The old model scored {objective.format(before)} on {pair.images:,} images, and scores "
            f"{objective.format(after)} on the labels that they have today{fallen and f': {fallen}'}. Were labels "
            "swapped or rewritten by mistake?",
        )


def _fallen_classes(target: str, pair: Pair, names: set[str], least_drop: float, chance: float) -> str:
    """Lists those of the named classes whose score is lower in the second by so much, and by more than chance."""
    first, second, _ = pair

    @functools.cache  # The jackknife leaves out the same blocks for every class.
    def values(mask: bytes) -> list[dict[str, float]]:
        return [one.chosen(np.frombuffer(mask, bool)).class_values() for one in (first, second)]

    def drop(name: str, chosen: Array) -> float:
        before, after = values(chosen.tobytes())
        return before[name] - after[name] if name in before and name in after else 0.0

    everything = np.ones(pair.images, bool)
    before, after = values(everything.tobytes())
    tested, fallen = sorted(names & before.keys() & after.keys()), []
    for name in (name for name in tested if drop(name, everything) >= least_drop):
        has_it = np.array([name in TARGETS[target].classes(label) for label in second.labels], bool)
        # Each class is a test of its own, so with many classes each must be surer (Bonferroni).
        if _p_value(functools.partial(drop, name), second.clusters, second.clusters[has_it]) < chance / len(tested):
            fallen.append(f"{name} from {before[name]:.0%} to {after[name]:.0%}")
    return abbreviate(fallen)


def _p_value(drop: intervals.Statistic, clusters: Array, bearing_on_it: Array) -> float:
    """Returns the one-sided p-value of a drop. `bearing_on_it` has the cluster of each record that it rests on."""
    estimate, count = intervals.jackknife(drop, clusters), len(np.unique(bearing_on_it))
    if estimate is None:
        return 1.0
    by_student = estimate._replace(freedom=max(1, min(estimate.freedom, count - 1))).p_value() / 2
    return max(by_student, 0.5**count)  # A few clusters can all fall by chance, and the jackknife then sees no doubt.
