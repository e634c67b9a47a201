"""A user's own model: its loss and optimizer, taking it in untrained, and noticing that its code has changed."""

import json
import subprocess

import keras
import numpy as np
import pytest
from helpers import build, noise, put, run, striped_folder
from test_objectives import dataset

import shardmill
import trainer
from shardmill import UsageError

CODE = """
import keras

WIDTH = 4

def model(shape, classes):
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Flatten(), keras.layers.Dense(WIDTH)]
    return keras.Sequential([keras.Input(shape), *layers, keras.layers.Dense(classes)])
"""


def linear(shape, classes, activation=None):
    last = keras.layers.Dense(classes, activation, kernel_initializer="zeros")
    return keras.Sequential([keras.Input(shape), keras.layers.Rescaling(1 / 255, -0.4), keras.layers.Flatten(), last])


def trained_weights(folder):
    return keras.saving.load_model(folder / "model.keras").get_weights()


@pytest.mark.parametrize(
    "target, loss",
    [
        ("class", keras.losses.SparseCategoricalCrossentropy(from_logits=True)),
        ("class", "categorical_hinge"),
        ("tags", keras.losses.BinaryCrossentropy(from_logits=True)),
        ("number", "mse"),
    ],
)
def test_a_compiled_model_takes_the_steps_that_keras_would(src, out, tmp_path, target, loss):
    if target == "class":
        build(striped_folder(src, 8), out, size=8)
    data = out if target == "class" else dataset(tmp_path, target, 24)
    ((images, labels),) = trainer.load(data, shuffle=False)
    outputs = len(trainer.class_names(data)) or 1
    model = linear((8, 8, 3), outputs)
    model.compile(keras.optimizers.SGD(0.01, momentum=0.5), loss)
    model.save(tmp_path / "own.keras")
    for _ in range(3):
        model.train_on_batch(images, np.eye(2)[labels] if loss == "categorical_hinge" else labels)

    trainer.train(data, tmp_path / "run", model=tmp_path / "own.keras", steps=3, augment="none")
    for ours, theirs in zip(trained_weights(tmp_path / "run"), model.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-6)
    answers = keras.saving.load_model(tmp_path / "run/model.keras")(images).numpy()
    assert target == "number" or ((answers > 0) & (answers < 1)).all()


def compiled_with_a_lambda(shape, classes):
    model = linear(shape, classes)
    model.compile("adam", lambda ids, logits: keras.losses.sparse_categorical_crossentropy(ids, logits, True))
    return model


class OwnStep(keras.Sequential):
    def train_step(self, data):
        return {}


def with_its_own_step(shape, classes):
    return OwnStep([keras.Input(shape), *linear(shape, classes).layers])


def test_a_loss_of_ones_own_lasts_through_strong_augmentation_and_a_later_run(trained, tmp_path, capsys):
    data, model = trained[0] / "data", "test_own_models:compiled_with_a_lambda"
    trainer.train(data, tmp_path / "first", model=model, steps=2, augment="strong")
    assert trainer.train(data, tmp_path / "second", init=tmp_path / "first", steps=30, augment="none")["accuracy"] > 0.9
    assert capsys.readouterr().err.count("keeps the loss and the optimizer") == 2
    rates = json.loads((tmp_path / "second/history.json").read_text())["reports"]
    assert [one["learning_rate"] for one in rates] == pytest.approx([0.001] * 3)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"model": "test_own_models:compiled_with_a_lambda", "balance": True}, "--balance cannot weigh"),
        ({"model": "test_own_models:with_its_own_step"}, "train_step of its own"),
        ({"epochs": 0}, "finished model of your own"),
        ({"model": "test_own_models:linear", "epochs": 0, "patience": 2}, "trains nothing"),
        ({"model": "test_own_models:linear", "epochs": 0, "folds": 2}, "cannot judge"),
    ],
)
def test_what_would_be_ignored_is_refused(trained, tmp_path, settings, message):
    with pytest.raises(UsageError, match=message):
        trainer.train(trained[0] / "data", tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("target, activation", [("class", "softmax"), ("tags", "sigmoid"), ("number", None)])
def test_a_finished_model_is_taken_in_with_its_answers_unchanged(src, out, tmp_path, capsys, target, activation):
    if target == "class":
        build(striped_folder(src, 20), out, size=8)
    data = out if target == "class" else dataset(tmp_path, target, 80)
    model = linear((8, 8, 3), len(trainer.class_names(data)) or 1, activation)
    model.compile(
        "adam", {"class": "sparse_categorical_crossentropy", "tags": "binary_crossentropy"}.get(target, "mse")
    )
    model.fit(trainer.load(data, batch_size=8), epochs=3, verbose=0, shuffle=False)
    model.save(tmp_path / "own.keras")

    words = ["--data", data, "--run", tmp_path / "run", "--model", tmp_path / "own.keras", "--epochs=0"]
    assert run(capsys, "train", *words, "--augment=flip")[0] == 0
    images = np.stack([noise(seed) for seed in range(5)])
    assert np.array_equal(keras.saving.load_model(tmp_path / "run/model.keras")(images), model(images))
    answer = shardmill.Predictor(trainer.export(tmp_path / "run", tmp_path / "own.onnx")["path"])(images[0])
    found = answer["number"] if target == "number" else answer["top"][0]["probability"]
    assert found == pytest.approx(float(np.max(model(images[:1]))), rel=1e-4)
    assert "gate" in trainer.compare([tmp_path / "run"] * 2, max_drop=0.1)


def test_a_finished_run_says_that_its_code_has_changed(trained, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put(tmp_path / "edited_net.py", CODE)
    words = ["train", "--data", trained[0] / "data", "--run", "run", "--model=edited_net:model", "--steps=2"]
    assert run(capsys, *words)[0] == 0
    put(tmp_path / "edited_net.py", f"# A comment.\n{CODE}\ndef another():\n    pass\n")
    assert run(capsys, *words)[0] == 0
    put(tmp_path / "edited_net.py", CODE.replace("4", "5"))
    status, printed, errors = run(capsys, *words)
    assert (status, printed) == (2, "") and "edited_net:model, which has changed" in errors
    assert "has changed since" in run(capsys, "evaluate", "--run", "run")[2]


@pytest.mark.parametrize("name", ["model.onnx", "model.tflite", "saved"])
def test_an_export_has_its_provenance_and_no_local_path(src, out, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    put(tmp_path / "code/keep.py", "def same(pixels, fields):\n    return pixels\n")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "code"], ["commit", "-m", "Add code"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    transform = f"{tmp_path}/code/keep.py:same"
    manifest = build(striped_folder(src, 5), out, size=8, transform=transform)
    linear((8, 8, 3), 2).save(tmp_path / "own.keras")
    trainer.train(out, tmp_path / "run", model=tmp_path / "own.keras", steps=1)
    trainer.export(tmp_path / "run", tmp_path / "export" / name)

    files = [path for path in (tmp_path / "export").rglob("*") if path.is_file()]
    assert [path for path in files if str(tmp_path).encode() in path.read_bytes()] == []
    (about,) = (json.loads(path.read_text())["provenance"] for path in files if path.match("model*.json"))
    assert about["dataset"] == {"version": 1, "fingerprint": manifest.fingerprint}
    assert (about["recipe"]["size"], about["recipe"]["input"], about["model"]) == ("8x8", "images", "own.keras")
    assert about["versions"]["keras"] == keras.__version__ and about["versions"]["shardmill"]
    assert about["model_code_hash"] and about["transform_code_hash"] == manifest.options["transform_hash"]
    assert about["git_commit"] == subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
