"""Scores, confidence, comparing runs and auditing labels."""

import csv
import io
import itertools
import json
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import build, command, edited, index, photo, photo_folders, put, run, scans, striped_folder, stripes

import trainer
from shardmill import ShardmillError
from trainer.evaluation import report, slices
from trainer.input import features
from trainer.objectives.head import Budget, Head
from trainer.objectives.single_class import Classification
from trainer.statistics import calibration, intervals
from trainer.training import folds


def test_the_confidence_interval():
    assert intervals.wilson_interval(81, 263) == pytest.approx([0.2553, 0.3662], abs=1e-4)
    assert intervals.wilson_interval(0, 20) == pytest.approx([0, 0.1611], abs=1e-4)


@pytest.mark.parametrize("counts, expected", [((0, 0), 1), ((0, 5), 1 / 16), ((8, 2), 112 / 1024), ((5000, 5000), 1)])
def test_the_paired_test(counts, expected):
    differences = np.repeat([1.0, -1.0, 0], [*counts, 3])
    assert intervals.sign_flip_test(differences, np.arange(len(differences))) == pytest.approx(expected)


def test_a_temperature_undoes_a_known_distortion():
    random = np.random.default_rng(0)
    true = random.dirichlet([0.3] * 5, 4000)
    labels = (true.cumsum(axis=1) < random.random((4000, 1))).sum(axis=1)
    timid = calibration.apply_temperature(true, 2.5)
    assert calibration.temperature(timid, labels) == pytest.approx(0.4, rel=0.1)
    assert calibration.error(timid.max(axis=1), timid.argmax(axis=1) == labels) > 0.15
    assert calibration.error_across_halves(timid, labels) < 0.03


def test_a_few_right_answers_do_not_make_a_model_certain():
    probabilities = np.array([[0.6, 0.4]] * 8)
    found = calibration.apply_temperature(probabilities, calibration.temperature(probabilities, np.zeros(8, int)))
    assert found[0, 0] == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize(
    "span, expected",
    [((0, 227), [0, 50, 100, 150, 200, 250]), ((0.91, 1), [0.9, 0.92, 0.94, 0.96, 0.98, 1]), ((1, 1), [1, 1.2])],
)
def test_an_axis_has_round_numbers(span, expected):
    assert report.ticks(*span) == pytest.approx(expected)


def test_many_numbers_are_named_by_their_ranges():
    assert len(set(slices.as_names([[20240101 + day] for day in range(20)]))) == 5
    names = slices.as_names([[number] for number in range(21)] + [[]])
    assert list(dict.fromkeys(names)) == [
        "0 to 4",
        "over 4 to 8",
        "over 8 to 12",
        "over 12 to 16",
        "over 16 to 20",
        "(none)",
    ]


def test_the_predictions_agree_with_the_metrics_and_with_predict(trained, capsys):
    home = trained[0]
    results, table = (
        json.loads((home / "run/metrics.json").read_text()),
        pd.read_parquet(home / "run/predictions.parquet"),
    )
    assert (len(table), (table.label == table.predicted).mean(), table.seen.any()) == (18, results["accuracy"], False)
    assert results["unseen"]["examples"] == 18 and results["calibration"]["is_calibrated"]
    assert [row["kept"] for row in results["calibration"]["thresholds"]] == [
        (table.confidence >= least).mean() for least in calibration.THRESHOLDS
    ]
    least = round(float(table.confidence.median()), 4)
    files = [home / "images" / source for source in table.source]
    text = run(capsys, "predict", "--run", home / "run", *files, "--csv", "--top=3", f"--min_confidence={least}")[1]
    printed = pd.read_csv(io.StringIO(text))
    assert list(printed.label) == list(table.predicted.where(table.confidence >= least, "not sure"))
    np.testing.assert_allclose(
        printed[["probability", "probability_2"]], -np.sort(-np.stack(table.probabilities)), atol=1e-5
    )
    assert json.loads((home / "run/history.json").read_text())["reports"][-1]["eval_accuracy"] == results["accuracy"]


def test_the_score_leaves_out_copies(src, out, tmp_path, capsys):
    photo_folders(src / "train", 12)
    for label in ("cat", "dog"):
        for number in range(12):
            put(f"{src}/val/{label}/{number}.jpg", edited(photo((label, number)), "halved"))
        for number in range(3):
            put(f"{src}/val/{label}/new{number}.jpg", photo((label, "new", number)))
        put(f"{src}/val/{label}/cropped.jpg", photo((label, 0))[9:, 12:])
    build(src, out, size=16, duplicates="keep")
    text = run(capsys, "train", "--data", out, "--run", tmp_path / "run", "--preset=quick", "--steps=40")[1]
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert f"Accuracy: {metrics['accuracy']:.2%} on 6 eval records" in text and "leaves out 26 records" in text
    assert metrics["accuracy"] == metrics["unseen"]["accuracy"] < metrics["with_seen"]["accuracy"]
    assert np.sum(metrics["confusion_matrix"]) == 6
    assert f"{metrics['with_seen']['accuracy']:.2%}" not in (tmp_path / "run/report.html").read_text().split("<h2>")[0]
    (tmp_path / "run/trained_on_likenesses.npy").unlink()  # As in a run of the first release.
    assert trainer.evaluate(tmp_path / "run")["unseen"]["examples"] == 6


def test_the_score_by_group_and_by_column(trained, src, out, tmp_path, capsys):
    folder = shutil.copytree(trained[0] / "run", tmp_path / "run")
    build(scans(src, 4), out, group="patient", split="none")
    for by, values in (("group", ["p0", "p1", "p2", "p3"]), ("age", ["30", "31", "32", "33"])):
        results = trainer.evaluate(folder, out, "all", by=by)
        rows = sorted(results["slices"][by], key=lambda row: row["value"])
        table = pd.read_parquet(results["predictions"])
        right = (table.label == table.predicted).groupby(table.source.str[7]).mean()
        assert [(row["value"], row["examples"], row["accuracy"]) for row in rows] == list(
            zip(values, [3] * 4, right, strict=True)
        )
    assert "without --group" in run(capsys, "evaluate", "--run", folder, "--by=group")[2]


def test_compare_tells_a_real_difference_from_none(trained, tmp_path, capsys):
    good, same, bad = (shutil.copytree(trained[0] / "run", tmp_path / name) for name in ("good", "same", "bad"))
    table = pd.read_parquet(bad / "predictions.parquet")
    table.assign(predicted="columns").to_parquet(bad / "predictions.parquet")
    record = json.loads((bad / "run.json").read_text())
    put(bad / "run.json", json.dumps(record | {"options": record["options"] | {"seed": 7}}))
    compared = json.loads(run(capsys, "compare", good, same, bad, "--json")[1])
    assert [one["options"] for one in compared["runs"]] == [{"seed": 0}, {"seed": 0}, {"seed": 7}]
    assert [(pair["shared"], pair["p_value"]) for pair in compared["pairs"]] == [(18, 1), (18, pytest.approx(2 / 2**8))]
    assert f"{good} is better by more than chance" in run(capsys, "compare", bad, good)[1]
    table.assign(predicted="columns", seen=table.label == "rows").to_parquet(bad / "predictions.parquet")
    (pair,) = trainer.compare([good, bad])["pairs"]
    assert (pair["shared"], pair["left_out_as_seen"], pair["p_value"]) == (9, 9, 1)


def test_a_cluster_shares_a_fold_which_never_learns_from_its_copies():
    clusters, sets = ["a", "a", "b", "b", *map(str, range(16))], ["", "s", "s", *[""] * 17]
    rows = pa.table({"label": ["x", "y"] * 10, "digest": [*map(str, range(20))], "set": sets, "cluster": clusters})
    found = folds.assign_folds(rows, 5)
    assert found[0] == found[1] != found[2] == found[3] and np.bincount(found).tolist() == [4] * 5
    assert set(range(20)) - set(folds.training_rows(rows, found == found[0])) == {2, *np.flatnonzero(found == found[0])}


@pytest.mark.parametrize("is_large", [False, True])
def test_an_audit_finds_wrong_labels_and_its_file_corrects_them(
    src, out, tmp_path, capsys, backbones, monkeypatch, is_large
):
    striped_folder(src, 15)
    put(src / "rows/=wrong.png", stripes("columns", "odd"))
    put(src / "lone/0.png")
    put(src / "junk/0.png")
    build(src, out, size=70 if is_large else 8, corrections=put(tmp_path / "old.csv", "label,action\njunk,drop"))
    monkeypatch.setattr("trainer.options.PHOTO_BACKBONE", str(backbones / "dino"))
    monkeypatch.setattr(Head, "budget", Budget(audit_folds=2))
    words = ["audit", "--data", out, "--output", tmp_path / "audit"]
    assert ("frozen" if is_large else "default CNN") in run(capsys, *words)[1]
    assert "may hold your edits" in run(capsys, *words)[2]
    assert "rows/=wrong.png" in (tmp_path / "audit/report.html").read_text()

    file = tmp_path / "audit/corrections.csv"
    first, *others, lone, earlier = csv.DictReader(file.read_text("utf-8-sig").splitlines())
    assert [first[name] for name in ("source", "action", "new_label")] == ["rows/=wrong.png", "", "columns"]
    assert (len(others), lone["label_probability"], earlier["action"]) == (30, "", "drop")
    put(file, file.read_text("utf-8-sig").replace("=wrong.png,rows,", "=wrong.png,rows,relabel"))
    manifest = build(src, out, size=70 if is_large else 8, corrections=file)
    assert (manifest.relabelled, manifest.dropped) == (1, {"corrections": 1})
    assert {row["source"]: row["label"] for row in index(out)}["rows/=wrong.png"] == "columns"


def test_a_damaged_cache_is_named(trained, backbones, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("SHARDMILL_CACHE", str(tmp_path))
    monkeypatch.setattr(features, "_identity", lambda *_: "x")
    put(tmp_path / "features-x-float32.sqlite", b"not a database" * 100)
    words = ["--data", trained[0] / "data", "--run", tmp_path / "run", f"--model={backbones}/resnet", "--freeze"]
    assert "features-x-float32.sqlite cannot be used" in run(capsys, "train", *words)[2]


def test_the_score_by_folder_and_by_part(trained, src, out, tmp_path):
    for label, number in itertools.product(("rows", "columns"), range(2)):
        put(src / f"Training/{label}/{number}.png", stripes(label, ("unseen", number)))
    put(src / "Testing/rows/wrong.png", stripes("columns", "wrong"))
    put(src / "Testing/columns/right.png", stripes("columns", "right"))
    build(src, out, split="none", size=16)
    for by in ("folder", "part"):
        results = trainer.evaluate(shutil.copytree(trained[0] / "run", tmp_path / by), out, "all", by=by)
        rows = [(row["value"], row["examples"], row["accuracy"]) for row in results["slices"][by]]
        assert rows == [("Testing", 2, 0.5), ("Training", 4, 1)]


def test_a_class_called_train_is_no_predefined_split():
    assert slices._parts(["test/train/1.jpg", "val.tfrecord#1"], ["train", "train"]) == ["test", "val.tfrecord"]
    with pytest.raises(ShardmillError, match="needs folders"):
        slices._parts(["cat/1.jpg"], ["cat"])


def test_groups_in_folds_and_in_what_is_seen(src, out, tmp_path):
    settings = {"model": "test_models:small", "steps": 30, "augment": "none"}
    build(scans(src, 10), out, group="patient")
    results = trainer.train(out, tmp_path / "honest", folds=2, **settings)
    assert (results["cross_validation"]["examples"], results["cross_validation"]["scores"]) == (30, [1, 1])
    # This run learns from one picture of every patient but those of the first eval cluster.
    spared = next(row["group"] for row in index(out) if row["split"] == "eval")
    table = pd.read_csv(src / "scans.csv").groupby("patient").head(1)
    table[table.patient != spared].to_csv(src / "leaky.csv", index=False)
    build(src / "leaky.csv", tmp_path / "leaky data", group="patient", split="none")
    trainer.train(tmp_path / "leaky data", tmp_path / "leaky", **settings)
    assert trainer.evaluate(tmp_path / "leaky", out)["unseen"]["examples"] == 3


@pytest.mark.parametrize("name", ["predictions.parquet", "metrics.json", "trained_on.npy", "history.json"])
def test_a_damaged_file_of_a_run_is_named(trained, tmp_path, capsys, name):
    folder = shutil.copytree(trained[0] / "run", tmp_path / "run")
    put(folder / name, (folder / name).read_bytes()[:40])
    words = ["evaluate", "--run", folder] if name.endswith("npy") else ["compare", folder, folder]
    status, _, errors = run(capsys, *words)
    assert status == 1 and f"{folder / name} is damaged" in errors


def test_of_many_classes_only_the_best_are_stored():
    outputs = np.random.default_rng(0).random((3, 1001), np.float32)
    columns = Classification(list(map(str, range(1001)))).prediction_columns(outputs)
    assert "probabilities" not in columns
    assert columns["top_labels"].to_pylist() == np.argsort(-outputs)[:, :10].astype(str).tolist()


def test_comparing_scored_runs_does_not_load_tensorflow(trained):
    program = "import sys; sys.modules['tensorflow'] = None; from shardmill.commands import main; sys.exit(main())"
    done = command("-c", program, "compare", *[trained[0] / "run"] * 2, "--max_drop=0.01")
    assert (done.returncode, done.stderr) == (0, "") and "accuracy" in done.stdout
