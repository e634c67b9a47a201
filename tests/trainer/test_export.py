"""Each export is loaded here as its users would load it."""

import json

import keras
import numpy as np
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter
from helpers import files_under, run

import trainer
from shardmill import ShardmillError
from shardmill.storage.local import LocalStore
from trainer.serving import litert


def answers(path, images):
    """The first output, which callers take for the probabilities."""
    if path.suffix == ".onnx":
        return onnxruntime.InferenceSession(path).run(None, {"pixels": images})[0]
    interpreter = Interpreter(str(path))
    interpreter.resize_tensor_input(interpreter.get_input_details()[0]["index"], images.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], images)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


@pytest.fixture(scope="module", params=["default", "frozen transformer", "fine-tuned"])
def finished(request, trained, backbones, tmp_path_factory):
    if request.param == "default":
        return trained[0] / "run"
    folder, is_frozen = tmp_path_factory.mktemp("run"), request.param != "fine-tuned"
    model = backbones / ("dino" if is_frozen else "resnet")
    trainer.train(trained[0] / "data", folder, model=model, freeze=is_frozen, steps=5, augment="flip")
    return folder


@pytest.mark.parametrize("name", ["m.tflite", "m.onnx"])
def test_the_extension_picks_the_format_and_the_file_agrees(finished, trained, tmp_path, capsys, name):
    status, text, errors = run(capsys, "export", "--run", finished, "--output", tmp_path / name)
    assert status == 0 and "100.0% of the labels of 18 images" in text, errors
    beside = json.loads((tmp_path / f"{name}.json").read_text())
    assert (beside["labels"], beside["input"]["shape"]) == (["columns", "rows"], [None, 16, 16, 3])
    images = next(iter(trainer.load(trained[0] / "data", "eval")))[0].numpy()[:3].astype(np.float32)
    expected = keras.saving.load_model(finished / "model.keras")(images)
    np.testing.assert_allclose(answers(tmp_path / name, images), expected, atol=2e-3)


def resizing(shape, classes):
    """In float32, seven times 31/7 is less than 31. The sum needs both maps at the same size."""
    pixels, layers = keras.Input(shape), keras.layers
    scaled = layers.Rescaling(1 / 255)(pixels)
    small = layers.Resizing(7, 7)(scaled)
    total = layers.Add()([layers.Resizing(31, 31)(small), layers.Resizing(31, 31, "nearest")(scaled)])
    return keras.Model(pixels, layers.Dense(classes, "softmax")(layers.Flatten()(total)))


def test_onnx_resizes_to_the_exact_size(trained, tmp_path):
    trainer.train(trained[0] / "data", tmp_path / "run", model="test_export:resizing", steps=1)
    assert trainer.export(tmp_path / "run", tmp_path / "m.onnx")["largest_difference"] < 1e-4


def test_the_sizes_of_the_files(trained, tmp_path, capsys):
    words = ["export", "--run", trained[0] / "run", "--json", "--output"]
    weights = 4 * keras.saving.load_model(trained[0] / "run/model.keras").count_params()
    small = json.loads(run(capsys, *words, tmp_path / "q.tflite", "--quantize")[1])
    assert small["bytes"] < 0.35 * weights and small["accuracy"] == small["original_accuracy"] == 17 / 18
    run(capsys, *words, tmp_path / "saved")
    assert sum(path.stat().st_size for path in tmp_path.glob("saved/variables/*")) < 1.1 * weights


def test_a_wrong_conversion_writes_nothing(trained, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(litert, "write", lambda *_: None)
    monkeypatch.setattr(litert, "runtime", lambda *_: lambda images: {"probabilities": np.full((len(images), 2), 0.5)})
    status, _, errors = run(capsys, "export", "--run", trained[0] / "run", "--output", tmp_path / "m.tflite")
    assert (status, list(tmp_path.iterdir())) == (1, []) and "differ from the run's" in errors


@pytest.mark.parametrize("words", [["--format=onnx", "--output=m.tflite"], ["--format=saved_model", "--quantize"]])
def test_flags_that_do_not_fit(trained, capsys, words):
    assert run(capsys, "export", "--run", trained[0] / "run", *words)[0] == 2


def test_a_failed_export_leaves_nothing_and_the_graph_comes_last(trained, tmp_path, monkeypatch):
    written, create = [], LocalStore.create

    def failing_once(store, path, *rest):
        if path.startswith(str(tmp_path)):
            written.append(path.rpartition("/")[2])
            if written.count("saved_model.pb") == 1 and written[-1] == "saved_model.pb":
                raise OSError("No space left on device")
        return create(store, path, *rest)

    monkeypatch.setattr(LocalStore, "create", failing_once)
    with pytest.raises(OSError, match="No space"):
        trainer.export(trained[0] / "run", tmp_path / "1")
    assert files_under(tmp_path) == [] and "variables.index" in written
    trainer.export(trained[0] / "run", tmp_path / "1")
    assert written[-1] == "saved_model.pb"


def test_a_quantized_export_that_loses_much_is_refused(trained, tmp_path, monkeypatch):
    from trainer.serving import litert

    runtime = litert.runtime
    monkeypatch.setattr(
        litert,
        "runtime",
        lambda *given: lambda images: {"probabilities": runtime(*given)(images)["probabilities"][:, ::-1]},
    )
    with pytest.raises(ShardmillError, match="With 8-bit weights the accuracy goes from"):
        trainer.export(trained[0] / "run", tmp_path / "model.tflite", quantize=True)
    assert not list(tmp_path.iterdir())
