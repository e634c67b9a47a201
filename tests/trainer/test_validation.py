"""The validation slice, stopping early on it, and strong augmentation."""

import io
import json
import os
import shutil
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from helpers import build, put, run, striped_folder
from PIL import Image
from test_objectives import dataset

import trainer
from shardmill import UsageError
from shardmill.format import index, record_lookup
from shardmill.format.manifest import Dataset
from shardmill.images.shapes import Shape
from shardmill.targets import TARGETS
from trainer.input.shards import SplitReader
from trainer.models.recipe import Recipe, Task
from trainer.objectives import OBJECTIVES
from trainer.options import TrainOptions
from trainer.run import saving
from trainer.training import augment, feeding, validation


def rows_of(count, size=3):
    """Groups of a few pictures. The first is a class by itself, and each shares a picture with another."""
    return pa.table(
        {
            "label": ["rare" if number < size else "ab"[number % 2] for number in range(count)],
            "cluster": [f"group {number // size}" for number in range(count)],
            "digest": [str(number) for number in range(count)],
            "set": [f"copies {number % (count // 2)}" if number % size == 1 else "" for number in range(count)],
        }
    )


def chosen(rows, seen=None, most=1000):
    return validation.choose(rows, TARGETS["class"], most, np.zeros(len(rows), bool) if seen is None else seen)


def test_the_slice_is_whole_clusters_and_training_has_no_copy_of_it():
    found = chosen(rows := rows_of(600))
    inside, rest = rows.filter(found.chosen).to_pydict(), rows.filter(~found.left_out).to_pydict()
    assert len(inside["label"]) == 60 < found.left_out.sum() and "rare" in rest["label"]
    assert not set(inside["cluster"]) & set(rest["cluster"]) and not set(inside["set"]) & set(rest["set"]) - {""}
    assert chosen(rows, most=30).chosen.sum() == 30
    assert chosen(rows_of(48)) is None and chosen(rows_of(600, size=200)) is None


def test_the_slice_stays_as_the_data_grows_and_avoids_what_was_seen():
    first, later = chosen(rows_of(600)).chosen, chosen(rows_of(660)).chosen
    assert (first & later[:600]).sum() >= 50
    assert not chosen(rows_of(660), seen=np.arange(660) < 540).chosen[:540].any()


def test_a_reader_leaves_out_just_the_marked_records(src, out):
    build(striped_folder(src, 10), out, size=8, shards=3, split="none")
    data, left_out = Dataset.open(out), np.arange(20) % 3 == 0
    rows = index.split_rows(data, "all", record_lookup.COLUMNS).filter(~left_out)
    found = SplitReader(data, "all", left_out).shuffled(1, False).as_numpy_iterator()
    assert sorted(found) == sorted(record_lookup.read(data, rows))


@pytest.mark.parametrize("streams", [False, True])
def test_patience_keeps_the_best_weights_and_resumes_bit_for_bit(src, out, tmp_path, capsys, monkeypatch, streams):
    """The labels say nothing about the pictures, so the validation loss soon rises."""
    for number in range(100):
        put(src / f"{'ab'[number % 2]}/{number}.png")
    build(src, out)
    if streams:
        monkeypatch.setattr(feeding, "RESIDENT_BYTES", 0)
    words = ["train", "--data", out, "--model=test_own_models:linear", "--batch_size=10", "--augment=strong"]
    words += ["--epochs=60", "--patience=3", "--learning_rate=0.3", "--run"]
    _, printed, errors = run(capsys, *words, tmp_path / "whole")
    history = json.loads((tmp_path / "whole/history.json").read_text())
    best = min(history["reports"], key=lambda report: report["validation_loss"])
    assert history["best_step"] == best["step"] == history["reports"][-1]["step"] - 3 * 6
    assert "60 images" in errors and "Another 10 serve" in errors and f"weights of step {best['step']}" in printed

    write, stored = saving.write_checkpoint, {}

    def write_and_stop(folder, model, reports, best_weights):
        write(folder, model, reports, best_weights)
        stored[reports[-1].step] = model.get_weights()
        if reports[-1].step == best["step"] + 6:
            os.kill(os.getpid(), 15)

    monkeypatch.setattr(saving, "write_checkpoint", write_and_stop)
    monkeypatch.setattr("trainer.training.reporting._SAVING_SHARE", 1e9)
    assert [run(capsys, *words, tmp_path / "resumed")[0] for _ in range(2)] == [130, 0]
    for name in ("whole", "resumed"):
        weights = keras.saving.load_model(tmp_path / name / "model.keras").get_weights()
        assert all(map(np.array_equal, weights, stored[best["step"]]))


def test_patience_is_refused_where_no_slice_can_be_spared(trained, tmp_path):
    with pytest.raises(UsageError, match="43 training records"):
        trainer.train(trained[0] / "data", tmp_path / "run", patience=2)


def test_the_thresholds_of_tags_come_from_images_that_were_not_learnt(tmp_path, monkeypatch):
    sizes, calibrate = [], OBJECTIVES["tags"].calibrate

    def noting(self, sample):
        sizes.append(len(sample("validation")[0]))
        return calibrate(self, sample)

    monkeypatch.setattr(OBJECTIVES["tags"], "calibrate", noting)
    trainer.train(dataset(tmp_path, "tags", 200), tmp_path / "run", model="tutorial", steps=1, batch_size=1000)
    record = json.loads((tmp_path / "run/run.json").read_text())
    assert sizes == [record["validation_records"]] == [14] and record["recipe"]["batch_size"] == 140 - 14


def test_rare_tags_share_a_threshold():
    targets = np.zeros((40, 3))
    targets[:20, 0] = targets[:3, 1] = targets[3:6, 2] = 1
    outputs = np.where(targets, [0.9, 0.31, 0.21], [0.72, 0.05, 0.05])
    assert OBJECTIVES["tags"](list("abc")).calibrate(lambda _: (outputs, targets)).thresholds == [0.75, 0.2, 0.2]


def strong(images, targets, target):
    task = Task(Shape(*images.shape[1:]), 2, len(images), objective=OBJECTIVES[target](["a", "b"]))
    recipe = Recipe.resolve(task, TrainOptions(augment="strong", steps=9), batch_size=len(images), learning_rate=1)
    return map(np.array, augment.augmented(images, targets, augment.augmentations(recipe, range(1))[0], recipe))


def test_pictures_are_mixed_as_their_targets_are():
    ids = np.arange(64) % 2
    images = np.eye(3, dtype=np.float32)[ids][:, None, None] * np.full((64, 8, 8, 1), 100, np.float32)
    mixed, shares = strong(images, ids, "class")
    assert (
        np.allclose(shares.sum(axis=1), 1) and (shares.argmax(axis=1) == ids).all() and shares.min(axis=1).max() > 0.3
    )
    lead = mixed[:, 0, 0, 0] - mixed[:, 0, 0, 1]
    assert np.corrcoef(lead, shares[:, 0])[0, 1] > 0.95
    assert np.array_equal(list(strong(images, ids.astype(np.float32), "number"))[1], ids)


def test_boxes_and_masks_follow_crops_and_rotations():
    rows, columns = np.indices((60, 80)) + 0.5
    ellipse = (((columns - 36) / 16) ** 2 + ((rows - 28) / 8) ** 2 < 1).astype(np.float32)
    images = np.tile(200 * ellipse[None, ..., None], (40, 1, 1, 1))
    pictures, masks = strong(images, np.tile(ellipse, (40, 1, 1)), "mask")
    _, boxes = strong(images, np.tile(np.float32([20 / 80, 20 / 60, 52 / 80, 36 / 60, 1, 0]), (40, 1, 1)), "boxes")
    assert len({one.tobytes() for one in masks}) == 40
    for picture, mask, (box,) in zip(pictures[..., 0], masks, boxes, strict=True):
        assert ((picture > picture.max() / 2) != (mask == 1)).mean() < 0.006
        down, across = np.nonzero(mask == 1)
        assert box[:4] * (80, 60, 80, 60) == pytest.approx(
            [across.min(), down.min(), across.max() + 1, down.max() + 1], abs=1.5
        )


def test_tensorboard_and_the_page_show_pictures(trained, page):
    (file,) = (trained[0] / "run/tensorboard").iterdir()
    values = [value for event in tf.compat.v1.train.summary_iterator(str(file)) for value in event.summary.value]
    (grid,) = (value.image for value in values if value.tag == "augmented_pictures")
    assert Image.open(io.BytesIO(grid.encoded_image_string)).size == (72, 72)
    rates = [value.simple_value for value in values if value.tag == "learning_rate"]
    assert len(rates) == 3 and rates[1] > rates[2] > 0

    page.goto(f"file://{trained[0]}/run/report.html")
    # The one mistake is a picture of columns that is labelled as rows.
    assert page.locator("#worst .neighbours > span").all_inner_texts() == ["columns"] * 3


def test_a_damaged_train_shard_costs_the_neighbours_and_not_the_score(trained, tmp_path):
    data, run = (shutil.copytree(trained[0] / name, tmp_path / name) for name in ("data", "run"))
    put(run / "run.json", json.dumps(json.loads((run / "run.json").read_text()) | {"data": str(data)}))
    for shard in data.glob("v1/train/*"):
        shard.write_bytes(bytes(shard.stat().st_size))
    found = trainer.evaluate(run)
    assert found["accuracy"] == json.loads((trained[0] / "run/metrics.json").read_text())["accuracy"]
    assert 'class="neighbours"' in (trained[0] / "run/report.html").read_text()
    assert 'class="neighbours"' not in Path(found["report"]).read_text()
