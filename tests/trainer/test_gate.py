"""The gate's findings, for every target, from outcomes that are made up."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
from helpers import build, put, run

from trainer.evaluation import gate
from trainer.evaluation.outcomes import Outcomes
from trainer.objectives import OBJECTIVES
from trainer.objectives.detection import Answer
from trainer.objectives.head import Calibration
from trainer.statistics.average_precision import FALSE, FOUND, Matches

WITH_CLASSES = ["class", "tags", "boxes", "mask"]
TEN = [f"c{number}" for number in range(10)]
TRUE = np.arange(200) % 10


def outcomes(target, true, claimed, names=TEN):
    """Each picture has one class, and the model answers with one. For a number, the ids are the values."""
    objective, eye = (
        OBJECTIVES[target]([] if target == "number" else names, Calibration(training_mean=4)),
        np.eye(len(names)),
    )
    labels = [{"class": names[one], "number": str(one)}.get(target, json.dumps([names[one]])) for one in true]
    matches = (
        Matches(np.array([said]), np.array([0.9]), np.full((1, 10), FOUND if said == own else FALSE), np.array([own]))
        for own, said in zip(true, claimed, strict=True)
    )
    answers = {
        "class": np.stack([claimed, np.ones(len(true))], 1),
        "number": np.array(claimed, float),
        "tags": eye[claimed],
        "boxes": np.fromiter((Answer(one, []) for one in matches), object),
        "mask": np.stack([eye[true] * eye[claimed], eye[true], eye[claimed]], 1).astype(int),
    }[target]
    rows, targets = np.arange(len(true)), objective.targets(pa.chunked_array([labels]))
    return Outcomes(objective, rows.astype(str), np.array(labels, object), targets, answers, rows < 0, rows)


def causes(target, old, new, old_classes=TEN, new_classes=TEN, as_trained=None, max_drop=0.01):
    old_classes, new_classes = ([], []) if target == "number" else (old_classes, new_classes)
    found = gate.judge(target, gate.Model(old_classes, old, as_trained or old), gate.Model(new_classes, new), max_drop)
    assert found["passed"] == (not found["findings"])
    return {one["cause"]: one["message"] for one in found["findings"]}


def spoiled(true, rows, classes=10):
    claimed = np.array(true)
    claimed[rows] = (claimed[rows] + 1) % classes
    return claimed


@pytest.mark.parametrize("target", [*WITH_CLASSES, "number"])
def test_an_equal_model_passes_and_a_worse_one_does_not(target):
    good, other, poor = (outcomes(target, TRUE, spoiled(TRUE, slice(*rows))) for rows in ((10,), (10, 20), (30,)))
    assert not causes(target, good, other) and not causes(target, poor, good)
    assert "worse" in causes(target, good, poor)


@pytest.mark.parametrize("target", WITH_CLASSES)
def test_a_model_that_has_lost_two_classes_is_refused(target):
    left = outcomes(target, TRUE[TRUE < 8], TRUE[TRUE < 8])
    found = causes(target, left, left, new_classes=TEN[:8])
    assert list(found) == ["lost_class"] and "c8, c9" in found["lost_class"]


@pytest.mark.parametrize("target", WITH_CLASSES)
def test_an_added_class_hides_no_loss(target):
    old, new = outcomes(target, TRUE, np.minimum(TRUE, 5)), outcomes(target, TRUE, spoiled(TRUE, slice(20)))
    assert new.value() > old.value() and "both know" in causes(target, old, new, old_classes=TEN[:5])["worse"]


@pytest.mark.parametrize("target", [*WITH_CLASSES, "number"])
def test_swapped_labels_are_noticed_though_the_new_model_scores_higher(target):
    swapped, answers = np.array([9, *range(1, 9), 0])[TRUE], spoiled(TRUE, slice(10))
    old, new = outcomes(target, swapped, answers), outcomes(target, swapped, swapped)
    assert list(causes(target, old, new, as_trained=outcomes(target, TRUE, answers))) == ["labels_changed"]


def test_two_swapped_classes_of_fifty_are_noticed_and_a_few_corrections_are_not():
    names, true = list(map(str, range(50))), np.arange(1000) % 50

    def found(today):
        models = (outcomes("class", *pair, names) for pair in ((today, true), (today, today), (true, true)))
        return causes("class", next(models), next(models), names, names, next(models))

    assert "0 from 100% to 0%" in found(np.array([1, 0, *range(2, 50)])[true])["labels_changed"]
    assert not found(spoiled(true, slice(20), 50))


@pytest.mark.parametrize("target", WITH_CLASSES)
def test_one_class_may_not_collapse_within_the_allowed_drop(target):
    old, new = outcomes(target, TRUE, TRUE), outcomes(target, TRUE, spoiled(TRUE, TRUE == 3))
    assert list(found := causes(target, old, new, max_drop=0.19)) == ["class_fell"] and "c3 from" in found["class_fell"]


@pytest.mark.parametrize("each", [5, 10, 30])
def test_an_equal_model_of_fifty_classes_is_seldom_refused_for_one_class(each):
    random, names, true = np.random.default_rng(0), list(map(str, range(50))), np.arange(50 * each) % 50
    models = (outcomes("class", true, spoiled(true, random.random(len(true)) < 0.2, 50), names) for _ in range(200))
    assert sum(bool(causes("class", old, next(models), names, names, max_drop=0.2)) for old in models) <= 5


@pytest.mark.parametrize("target", [*WITH_CLASSES, "number"])
def test_there_must_be_evidence(target):
    good, useless = outcomes(target, TRUE, TRUE), outcomes(target, TRUE, TRUE * 0)
    useless = outcomes(target, TRUE, spoiled(TRUE, slice(None))) if target == "boxes" else useless
    assert "is of use" in causes(target, useless, useless)["no_evidence"]
    assert "5 images" in causes(target, good._replace(seen=np.arange(200) >= 5), good)["no_evidence"]
    assert "none of today's classes" in causes(target, None, good)["no_evidence"]
    if target == "boxes":
        nothing = Matches(np.zeros(0, int), np.zeros(0), np.zeros((0, 10)), np.zeros(0, int))
        alike = good._replace(answers=np.fromiter([Answer(nothing, [])] * 200, object))
    else:
        alike = good._replace(targets=good.targets * 0) if target == "tags" else good.chosen(TRUE == 1)
    assert "all alike or empty" in causes(target, alike, alike)["no_evidence"]


def test_the_command_judges_only_unseen_pictures_and_names_the_cause(trained, tmp_path, capsys):
    old = shutil.copytree(trained[0] / "run", tmp_path / "old")
    status, text, _ = run(capsys, "compare", old, old, "--max_drop=0")
    assert status == 0 and "Passed" in text
    status, text, _ = run(capsys, "compare", old, old, "--max_drop=0.5", "--split=train")
    assert status == 3 and "cannot judge by 0 images" in text
    assert run(capsys, "compare", old, old, "--max_drop=1")[0] == run(capsys, "compare", old, "--max_drop=0")[0] == 2
    renamed = put(tmp_path / "fix.csv", "label,action,new_label\nrows,relabel,across\ncolumns,relabel,down")
    build(trained[0] / "images", tmp_path / "data", size=16, corrections=renamed)
    run(capsys, "train", "--data", tmp_path / "data", "--run", tmp_path / "new", "--init", old, "--steps=1")
    status, text, _ = run(capsys, "compare", old, tmp_path / "new", "--max_drop=0.5")
    assert status == 3 and "FAILED: The new model has not learnt columns, rows" in text
