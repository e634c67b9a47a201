"""Each folder in `released/` was written by a release, and is never made again.

`format-1` is a folder of images. `format-1-table` is `helpers.scans` with ten patients, grouped by patient. Both runs
were trained on it with the flags in TRAINING, and one of them was killed after its first checkpoint.

`a54e77a-two-inputs` is the second night of `helpers.two_inputs`. The two runs of that release were trained on
`format-1-table` with the flags in FROZEN, and one of them was killed after its first checkpoint.

Each `format-2-TARGET` was made by the function that TARGETS has for it, at `--size=48`. Each
`format-2-TARGET-run` is a finished run on it, with a frozen backbone.
"""

import json
import os
import shutil

import annotated
import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import (
    ROOT,
    build_on_beam,
    command,
    index,
    label_folders,
    noise,
    pixels_of,
    put,
    read_with_tensorflow,
    scans,
    splits,
    splits_by,
    stripes,
    two_inputs,
)

import trainer
from beam_pipeline import read_dataframe
from beam_pipeline.tools import verify
from shardmill.images import pictures
from trainer.cli import main

RELEASED = ROOT / "tests/released"
FOLDERS, TABLE = RELEASED / "format-1", RELEASED / "format-1-table"
TRAINING = ["--preset=quick", "--steps=30", "--batch_size=8"]
# What the release itself printed for the pictures of `predictions`.
LABELS, PROBABILITIES = ["rows", "columns", "rows", "rows"], [0.546094, 0.546528, 0.962200, 0.978536]
TWO_INPUTS = RELEASED / "a54e77a-two-inputs"
FROZEN = {"model": "a54e77a-backbone", "freeze": True, "steps": 60, "batch_size": 8}
FROZEN_PROBABILITIES = [0.895670, 0.867872, 0.602068, 0.950727]

TARGETS = {
    "boxes": annotated.voc,
    "mask": annotated.masks,
    "tags": lambda folder, numbers: annotated.table(folder, annotated.tags_of, numbers),
    "number": lambda folder, numbers: annotated.table(folder, float, numbers),
}


def copied_to(out, dataset, old_folder, folder, prefix=""):
    """Copies a released dataset as if it had been built from the files in `folder`, and they were untouched."""
    shutil.copytree(dataset, out)
    for path in out.glob("**/manifest.json"):
        put(path, path.read_text().replace(old_folder, str(folder)))
    for row in index(out):
        if row["source"].startswith(prefix):
            os.utime(folder / row["source"], ns=(0, row["stamp"]))


def predictions(run, folder, capsys):
    for number, picture in enumerate([stripes("rows", "new", 8), stripes("columns", "new", 8)]):
        put(folder / f"{number}.png", picture)
        put(folder / f"{number + 2}.png", noise(("new", number + 2)))
    assert main(["predict", "--run", str(run), str(folder), "--json", "--verbose"]) == 0
    results = json.loads(capsys.readouterr().out)
    return [result["label"] for result in results], [result["probability"] for result in results]


def test_a_released_dataset_opens_whole():
    assert not verify.verify(FOLDERS).problems
    records = read_with_tensorflow(FOLDERS)
    assert len(records) == 20
    for record in records:
        assert (pixels_of(record) == noise(tuple(record["source"].decode().split("/")))).all()
    ((images, labels),) = trainer.load(FOLDERS, "eval")
    assert (images.shape, sorted(labels.numpy())) == ((6, 8, 8, 3), [0, 0, 0, 1, 1, 1])


def test_a_released_dataset_takes_a_next_version_and_keeps_its_splits(src, out):
    shutil.copytree(FOLDERS, out)
    put(label_folders(src, cat=10, dog=10) / "ant/0.png")
    manifest = build_on_beam(src, out)
    assert (manifest.version, manifest.labels, manifest.changes["unchanged"]) == (2, ["cat", "dog", "ant"], 20)
    assert splits(out) == splits(FOLDERS) | {"ant/0.png": "train"}


def test_a_released_dataset_is_read_again_only_when_it_has_news(src, out, monkeypatch):
    copied_to(out, FOLDERS, "/data/pets", label_folders(src, cat=10, dog=10))
    with monkeypatch.context() as patch:
        patch.delattr(pictures, "prepare")
        assert build_on_beam(src, out).version == 1
    (src / "cat/0.png").unlink()
    build_on_beam(src, out)
    assert {row["original_width"] for row in index(out) if row["status"] == "present"} == {8}


def test_a_released_table_opens_with_its_columns():
    assert not verify.verify(TABLE).problems
    frame = read_dataframe(TABLE)
    assert (len(frame), frame.iloc[4].tolist()) == (30, ["images/1_1.png", "columns", "p1", 31])


def test_an_unchanged_released_table_makes_no_version(src, out):
    table = scans(src, 10)
    copied_to(out, TABLE, "/data/scans", src)
    assert build_on_beam(table, out).version == 1 and "{patient}" in (out / "v1/recipe.yaml").read_text()


def test_a_released_table_grows_and_no_group_moves(src, out):
    shutil.copytree(TABLE, out)
    table = scans(src, 14)
    for patient in range(10):
        put(src / f"images/{patient}_late.png")
        put(table, f"{table.read_text()}\nimages/{patient}_late.png,rows,p{patient},50")
    manifest = build_on_beam(table, out, group="patient")
    assert (manifest.changes["unchanged"], manifest.changes["added"]) == (30, 22)
    assert splits_by(out, "group").items() > splits_by(TABLE, "group").items()


def test_a_finished_run_predicts_and_evaluates_as_it_did(src, tmp_path, capsys):
    run = shutil.copytree(RELEASED / "format-1-finished-run", tmp_path / "run")
    assert predictions(run, src, capsys) == (LABELS, pytest.approx(PROBABILITIES, abs=1e-4))
    before = json.loads((run / "metrics.json").read_text())
    assert main(["evaluate", "--run", str(run), "--data", str(TABLE), "--json", "--verbose"]) == 0
    assert json.loads(capsys.readouterr().out)["confusion_matrix"] == before["confusion_matrix"]


def test_a_killed_run_resumes_to_the_model_of_the_finished_one(src, tmp_path, capsys):
    run = shutil.copytree(RELEASED / "format-1-killed-run", tmp_path / "run")
    done = command("-m", "trainer", "train", "--data", TABLE, "--run", run, *TRAINING)
    assert (done.returncode, "Resuming from step 10" in done.stderr) == (0, True), done.stderr
    # Another processor rounds differently, and twenty steps enlarge that.
    assert predictions(run, src, capsys)[1] == pytest.approx(PROBABILITIES, abs=0.03)


def test_a_dataset_of_two_inputs_opens_stays_and_grows(src, out):
    assert not verify.verify(TWO_INPUTS).problems and len(read_with_tensorflow(TWO_INPUTS)) == 16
    inputs, options = two_inputs(src, nights=2)
    copied_to(out, TWO_INPUTS, "/data/two", src, prefix="pets/")
    assert build_on_beam(None, out, corrections=options["corrections"]).version == 2
    assert "duplicates: drop" in (out / "v2/recipe.yaml").read_text()
    two_inputs(src, nights=3)
    manifest = build_on_beam(inputs, out, **options)
    assert manifest.changes == {"added": 1, "changed": 0, "renamed": 0, "removed": 0, "unchanged": 16}
    assert (manifest.dropped, manifest.relabelled) == ({"corrections": 2, "duplicates": 2}, 1)
    assert splits(out).items() > splits(TWO_INPUTS).items()


def test_a_finished_frozen_run_predicts_and_evaluates_as_it_did(src, tmp_path, capsys):
    run = shutil.copytree(RELEASED / "a54e77a-frozen-run", tmp_path / "run")
    assert predictions(run, src, capsys) == (LABELS, pytest.approx(FROZEN_PROBABILITIES, abs=1e-4))
    before = json.loads((run / "metrics.json").read_text())
    after = trainer.evaluate(run, TABLE)
    assert after.keys() >= before.keys()
    assert (after["per_class"], after["unseen"]["examples"]) == (before["per_class"], before["unseen"]["examples"])


def test_a_killed_frozen_run_resumes(src, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(RELEASED)
    run = shutil.copytree("a54e77a-killed-run", tmp_path / "run")
    trainer.train(TABLE, run, **FROZEN)
    assert "Resuming from step 10" in capsys.readouterr().err
    assert predictions(run, src, capsys) == (LABELS, pytest.approx(FROZEN_PROBABILITIES, abs=0.03))


@pytest.mark.parametrize("target", TARGETS)
def test_a_dataset_of_each_target_opens_and_grows(src, out, target):
    sample = RELEASED / f"format-2-{target}"
    assert not verify.verify(sample).problems and len(annotated.records(sample)) == 7
    shutil.copytree(sample, out)
    manifest = build_on_beam(TARGETS[target](src, range(9)), out, size=48)
    assert (manifest.target, manifest.changes["unchanged"], manifest.changes["added"]) == (target, 7, 2)
    assert splits(out).items() > splits(sample).items()


@pytest.mark.parametrize(("target", "column"), [("tags", "probabilities"), ("number", "predicted")])
def test_a_run_of_each_target_evaluates_as_it_did(tmp_path, target, column):
    sample = RELEASED / f"format-2-{target}-run"
    run = shutil.copytree(sample, tmp_path / "run", ignore=shutil.ignore_patterns("predictions.parquet"))
    trainer.evaluate(run, RELEASED / f"format-2-{target}")
    before, after = (
        np.array(pq.read_table(folder / "predictions.parquet").sort_by("source")[column].to_pylist())
        for folder in (sample, run)
    )
    assert len(before) == 2 and after == pytest.approx(before, abs=1e-3)
