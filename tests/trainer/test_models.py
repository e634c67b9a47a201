"""Pretrained backbones, a user's own model, and going on from an earlier run."""

import contextlib
import json
import shutil
import sqlite3

import keras
import keras_hub
import numpy as np
import pandas as pd
import pytest
from helpers import build, noise, put, run, striped_folder, stripes

import trainer
from shardmill import ShardmillError, UsageError
from shardmill.images.shapes import Shape
from trainer import options
from trainer.models import photo, saved, tutorial
from trainer.models.backbones import load, revision
from trainer.models.recipe import Task
from trainer.objectives.head import Budget, Head
from trainer.options import TrainOptions
from trainer.run import runs as runs_module
from trainer.training import feeding, memory


def model_of(folder):
    return keras.saving.load_model(folder / "model.keras")


def backbone_in(model):
    return next(layer for layer in model.layers if isinstance(layer, keras_hub.models.Backbone))


def test_a_backbone_is_fine_tuned_with_its_own_normalisation(trained, backbones, tmp_path):
    trainer.train(trained[0] / "data", tmp_path, model=backbones / "resnet", steps=3)
    model, before = model_of(tmp_path), keras_hub.models.Backbone.from_preset(str(backbones / "resnet"))
    rescaling = next(layer for layer in model.layers if isinstance(layer, keras.layers.Rescaling))
    assert (list(rescaling.scale), rescaling.offset) == ([0.01, 0.02, 0.03], -1.0)
    assert 0 < np.abs(backbone_in(model).get_weights()[0] - before.get_weights()[0]).max() < 0.01

    trainer.train(trained[0] / "data", tmp_path / "on", init=tmp_path, steps=2)
    statistics = [[w.numpy() for w in one.weights if "moving" in w.name] for one in (before, model_of(tmp_path / "on"))]
    assert all(np.array_equal(*pair) for pair in zip(*statistics, strict=True))


def test_a_transformer_is_built_at_the_training_size(trained, backbones, tmp_path):
    trainer.train(trained[0] / "data", tmp_path, model=backbones / "dino", steps=2, image_size=110)
    assert tuple(backbone_in(model_of(tmp_path)).image_shape) == (112, 112, 3)


def test_a_run_that_cannot_fit_is_refused_before_it_starts(trained, backbones, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 100_000_000)
    with pytest.raises(ShardmillError, match="100.0 MB is free. Give --batch_size=[0-9] or a smaller --image_size"):
        trainer.train(trained[0] / "data", tmp_path / "run", model=backbones / "resnet", image_size=224)
    assert not (tmp_path / "run").exists()


def test_a_frozen_backbone_sees_each_picture_once(src, out, backbones, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(options, "PHOTO_BACKBONE", str(backbones / "dino"))
    monkeypatch.setenv("SHARDMILL_CACHE", str(tmp_path / "cache"))
    build(striped_folder(src, 10), out, size=32)
    first = trainer.train(out, tmp_path / "first", model="photo")
    assert "over 14 images. 0 more" in capsys.readouterr().err and first["accuracy"] == 1
    ((images, labels),) = trainer.load(out, "eval", image_size=112)
    assert list(model_of(tmp_path / "first")(images).numpy().argmax(axis=1)) == list(labels)

    for number in range(3):
        put(src / f"noise/{number}.png", noise(number, 32, 32))
    build(src, out, size=32)
    monkeypatch.setattr(feeding, "RESIDENT_BYTES", 0)
    second = trainer.train(out, tmp_path / "second", init=tmp_path / "first")
    runs = [line.split()[4] for line in capsys.readouterr().err.splitlines() if line.startswith("Running")]
    assert (runs, second["accuracy"], second["labels"]) == (["2", "1"], 1, ["columns", "rows", "noise"])

    third = trainer.train(out, tmp_path / "third", init=tmp_path / "second", freeze=False, steps=3)
    before, after = (
        model_of(tmp_path / name).get_layer("frozen_backbone").get_weights() for name in ("second", "third")
    )
    assert third["accuracy"] == 1 and not all(map(np.array_equal, before, after))
    assert runs_module.Run(tmp_path / "third").record.options["freeze"] is False


@pytest.mark.parametrize(
    "shape, size, side", [((32, 32, 1), None, 112), ((224, 224, 3), None, 196), ((230, 230, 3), 230, 224)]
)
def test_the_size_of_the_photo_model(shape, size, side):
    recipe = photo.recipe(Task(Shape(*shape), 2, 100), TrainOptions(model="photo", image_size=size))
    assert recipe.task.shape == (side, side, 3)


def small(shape, classes):
    return keras.Sequential(
        [keras.Input(shape), keras.layers.Rescaling(1 / 255, -0.5), keras.layers.Flatten(), keras.layers.Dense(classes)]
    )


def with_a_lambda(shape, classes):
    return keras.Sequential(
        [keras.Input(shape), keras.layers.Lambda(lambda x: x[:, 0, 0]), keras.layers.Dense(classes)]
    )


def too_wide(shape, classes):
    return small(shape, classes + 1)


def test_a_model_of_ones_own_from_a_function_or_a_file(trained, tmp_path):
    small((8, 8, 1), 2).save(tmp_path / "own.keras")
    for name, model in (("function", "test_models:small"), ("file", tmp_path / "own.keras")):
        results = trainer.train(trained[0] / "data", tmp_path / name, model=model, steps=60, augment="none")
        assert results["confusion_matrix"] == [[9, 0], [1, 8]]
    (answer,) = trainer.predict(tmp_path / "file", trained[0] / "images/rows/0.png")
    assert answer["label"] == "rows" and sum(guess["probability"] for guess in answer["top"]) == pytest.approx(1)
    assert trainer.train(trained[0] / "data", tmp_path / "on", init=tmp_path / "file", steps=1)["accuracy"] > 0.9


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"model": "test_models:with_a_lambda"}, "cannot be saved and loaded"),
        ({"model": "test_models:too_wide"}, r"gives outputs of \(3,\), and the dataset needs 2"),
        ({"model": "test_models:absent"}, "cannot be imported"),
        ({"model": "builtins:slice"}, "must return a keras.Model"),
        ({"model": "nowhere.keras"}, "does not exist"),
        ({"freeze": True}, "needs a pretrained backbone"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_before_training(trained, tmp_path, settings, message):
    with pytest.raises(UsageError, match=message):
        trainer.train(trained[0] / "data", tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_going_on_matches_classes_by_name_and_remembers_what_was_seen(trained, src, out, tmp_path, capsys):
    for number in range(8):
        put(src / f"a new class/{number}.png", noise(number, 16, 16))
        for label in ("rows", "columns"):
            put(src / f"{label}/{number}.png", stripes(label, ("later", number)))
    build(src, out)
    words = ["train", "--data", out, "--run", tmp_path / "run", "--init", trained[0] / "run", "--steps=1"]
    assert "another --model" in run(capsys, *words, "--model=tutorial")[2]
    results = json.loads(run(capsys, *words, "--learning_rate=1e-6", "--json")[1])
    assert [results["per_class"][label]["recall"] for label in ("rows", "columns")] == [1, 1]
    assert trainer.evaluate(tmp_path / "run", trained[0] / "data", "train")["unseen"]["examples"] == 0


def test_a_class_with_no_records_is_never_predicted(src, out, tmp_path):
    put(striped_folder(src, 4) / "gone/0.png")
    build(src, out, size=16)
    shutil.rmtree(src / "gone")
    build(src, out, size=16)
    trainer.train(out, tmp_path / "run", model="tutorial", steps=1)
    probabilities = model_of(tmp_path / "run")(np.stack([noise(seed, 16, 16) for seed in range(20)])).numpy()
    assert not probabilities[:, trainer.class_names(out).index("gone")].any()


def test_balance_gives_each_class_the_same_weight_in_all():
    task = Task(Shape(8, 8, 1), 3, 100, (90, 10, 0))
    weights = [tutorial.recipe(task, TrainOptions(balance=on)).class_weights * task.class_sizes for on in (True, False)]
    np.testing.assert_allclose(weights, [[50, 50, 0], [90, 10, 0]])


def wrapped(shape, classes):
    """A ready-made network behind a scaling layer, with a penalty on its activity."""
    layers = [keras.layers.AveragePooling2D(shape[0] // 8), keras.layers.Flatten()]
    inner = keras.Sequential([keras.Input(shape), *layers, keras.layers.Dense(classes, activity_regularizer="l2")])
    return keras.Sequential([keras.Input(shape), keras.layers.Rescaling(1 / 255, -0.5), inner])


def test_going_on_from_a_nested_model_keeps_its_outer_layers(trained, src, out, tmp_path):
    trainer.train(trained[0] / "data", tmp_path / "first", model="test_models:wrapped", image_size=96, steps=5)
    for number in range(4):
        put(striped_folder(src, 4) / f"a new class/{number}.png")
    build(src, out, size=16)
    settings = {"init": tmp_path / "first", "steps": 1, "learning_rate": 1e-9}
    trainer.train(out, tmp_path / "second", **settings)
    images = np.stack([noise(seed, 96, 96) for seed in range(2)])
    before, after = (
        saved.EndToEnd(model_of(tmp_path / name)).network()(images).numpy() for name in ("first", "second")
    )
    np.testing.assert_allclose(after[:, 1] / after[:, 2], before[:, 0] / before[:, 1], rtol=1e-3)
    shutil.rmtree(tmp_path / "first")
    assert trainer.train(out, tmp_path / "second", **settings)["with_seen"]["examples"] == 4


def test_balance_changes_what_is_learnt(src, out, tmp_path):
    """The pictures say almost nothing, so the model can learn only how common each class is."""
    for number in range(40):
        put(src / f"{'rare' if number < 6 else 'common'}/{number}.png", 127 + noise(number) // 128)
    build(src, out, split="none")
    for balance, expected in ((False, 0.185), (True, 0.5)):  # Label smoothing lifts the share of 0.15.
        trainer.train(out, tmp_path / f"{balance}", model="test_models:small", balance=balance, learning_rate=0.05)
        answer = model_of(tmp_path / f"{balance}")(np.full((1, 8, 8, 3), 127.5))
        assert float(answer[0, 1]) == pytest.approx(expected, abs=0.05)


def test_a_run_on_8_bit_features_reports_its_saved_models_score_and_names_their_damage(
    trained, backbones, tmp_path, monkeypatch
):
    monkeypatch.setattr(options, "PHOTO_BACKBONE", str(backbones / "dino"))
    monkeypatch.setattr(Head, "budget", Budget(fewest_for_int8=1))
    monkeypatch.setenv("SHARDMILL_CACHE", str(tmp_path))
    results = trainer.train(trained[0] / "data", tmp_path / "run", model="photo", steps=40)
    table = pd.read_parquet(results["predictions"])
    answers = trainer.predict(tmp_path / "run", [trained[0] / "images" / source for source in table.source])
    np.testing.assert_allclose([answer["probability"] for answer in answers], table.confidence, atol=1e-3)
    (cache,) = tmp_path.glob("features-*-int8.sqlite")
    with contextlib.closing(sqlite3.connect(cache)) as database, database:
        database.execute("UPDATE features SET vector = zeroblob(length(vector))")
    with pytest.raises(ShardmillError, match=f"{cache.name} cannot be used"):
        trainer.train(trained[0] / "data", tmp_path / "again", model="photo", steps=40)


def test_a_downloaded_backbone_loads_without_a_network(backbones, tmp_path, monkeypatch):
    home = tmp_path / "models--someone--tiny"
    put(home / "refs/main", "abc")
    put(shutil.copytree(backbones / "resnet", home / "snapshots/abc") / "model.safetensors", b"")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    assert load("hf://someone/tiny")[1] == ([0.01, 0.02, 0.03], -1.0)


def test_a_model_of_which_timm_has_cached_only_the_weights_is_completed(backbones, tmp_path, monkeypatch):
    home = tmp_path / "models--timm--tiny"
    put(home / "refs/main", "abc")
    put(home / "snapshots/abc/model.safetensors", b"")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))

    def download(*_, **__):
        return str(shutil.copytree(backbones / "resnet", home / "snapshots/abc", dirs_exist_ok=True))

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert load("hf://timm/tiny")[1] == ([0.01, 0.02, 0.03], -1.0) and revision("hf://timm/tiny") == "abc"


def test_only_the_tutorial_model_prints_its_first_answers(trained, src, out, tmp_path, capsys):
    build(striped_folder(src, 30), out, size=16)
    printed = run(capsys, "train", "--data", out, "--run", tmp_path / "run", "--model=tutorial", "--steps=1")[1]
    answers = [line.split()[1:] for line in printed.splitlines() if line.startswith(("True:", "Predicted:"))]
    assert list(map(len, answers)) == [15, 15] and "True:" not in trained[1].stdout
