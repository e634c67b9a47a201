import csv
import dataclasses
import io
import json
import os
import re
import shutil
import threading

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import ROOT, SHORT, build, command, encoded, files_under, noise, put, run, splits, striped_folder, stripes
from PIL import Image

import trainer
from shardmill.images.shapes import Shape
from trainer import devices, progress
from trainer.models import default, tutorial
from trainer.models.recipe import Task
from trainer.options import TrainOptions
from trainer.run import saving


def weights(folder):
    return keras.saving.load_model(folder / "model.keras").get_weights()


def test_it_learns_and_says_so_without_noise(trained):
    home, done = trained
    results = json.loads((home / "run/metrics.json").read_text())
    assert (results["examples"], results["confusion_matrix"]) == (18, [[9, 0], [1, 8]])
    assert results["per_class"]["columns"] == {"examples": 9, "precision": 0.9, "recall": 1.0}
    assert len(results["first_true"]) == len(results["first_predicted"]) == 15
    assert [line.split()[0] for line in done.stderr.splitlines()] == ["Training", "step", "step", "step"]
    assert "Balanced accuracy: 94.44%. Worst classes: rows 89% of 9" in done.stdout
    for expected in (
        "Accuracy: 94.44% on 18",
        "images/s on CPU",
        "is the bottleneck",
        "--augment=flip",
        "61 images are few",
    ):
        assert expected in done.stdout
    assert "rows/&lt;b&gt;mislabelled.png" in (home / "run/report.html").read_text()
    (events,) = (home / "run/tensorboard").iterdir()
    logged = tf.compat.v1.train.summary_iterator(str(events))
    assert [event.step for event in logged for value in event.summary.value if value.tag == "loss"] == [10, 20, 30]


def test_a_killed_run_resumes_on_its_own_version_to_the_same_weights(trained, tmp_path, capsys):
    home = shutil.copytree(trained[0], tmp_path / "home")
    words = ["train", "--data", home / "data", "--run", tmp_path / "run", *SHORT]
    script = """
import os, sys
from trainer.cli import main
def kill_after_a_checkpoint(event, arguments):
    if event == "os.remove" and os.path.exists(sys.argv[5] + "/checkpoint.npz"):
        os.kill(os.getpid(), 9)
sys.addaudithook(kill_after_a_checkpoint)
main()
"""
    assert command("-c", script, *words).returncode == -9
    assert "has not finished" in run(capsys, "evaluate", "--run", tmp_path / "run")[2]
    build(striped_folder(home / "images", 32), home / "data", size=16, split_by="order")

    done = command("-m", "trainer", *words)
    assert "Resuming from step 10" in done.stderr and "on 18 eval" in done.stdout
    for ours, uninterrupted in zip(weights(tmp_path / "run"), weights(home / "run"), strict=True):
        np.testing.assert_array_equal(ours, uninterrupted)

    for more, why in (([], "v2 holds other data"), (["--seed=1"], "--seed=0, not --seed=1")):
        status, _, errors = run(capsys, *words, *more)
        assert status == 2 and why in errors and f"--run={tmp_path}/run-2" in errors


def test_sigterm_stops_a_run_as_ctrl_c_does(trained, tmp_path, capsys, monkeypatch):
    write = saving.write_checkpoint
    monkeypatch.setattr(saving, "write_checkpoint", lambda *state: write(*state) or os.kill(os.getpid(), 15))
    assert run(capsys, "train", "--data", trained[0] / "data", "--run", tmp_path, *SHORT)[0] == 130
    assert (tmp_path / "checkpoint.npz").exists()


def test_a_run_keeps_its_recipe_when_a_later_release_has_other_defaults(trained, tmp_path, capsys):
    record = json.loads((trained[0] / "run/run.json").read_text())
    record["options"]["steps"], record["recipe"]["steps"] = None, 3
    put(tmp_path / "run/run.json", json.dumps(record))
    words = ["--data", trained[0] / "data", "--run", tmp_path / "run", "--preset=quick", "--batch_size=16"]
    assert "step      3 of 3" in run(capsys, "train", *words)[2]


@pytest.mark.parametrize(
    "preset, count", [("quick", 76_490), ("standard", 295_530), ("long", 295_530), ("wide", 9_921_834)]
)
def test_a_preset_keeps_the_size_that_released_checkpoints_have(preset, count):
    recipe = default.recipe(Task(Shape(16, 16, 3), 10, 100), TrainOptions(preset=preset))
    assert default.network(recipe, stripes("rows", 0)[None]).count_params() == count


def test_only_small_grey_images_get_fewer_epochs():
    shapes = [Shape(28, 28, 1), Shape(28, 28, 3), Shape(64, 64, 1)]
    assert [default.recipe(Task(shape, 10, 12_800), TrainOptions()).steps for shape in shapes] == [420, 700, 700]


def test_a_run_with_flips_gives_a_mirror_image_the_same_answer(trained, tmp_path, capsys):
    assert run(capsys, "train", "--data", trained[0] / "data", "--run", tmp_path, *SHORT, "--augment=flip")[0] == 0
    assert run(capsys, "export", "--run", tmp_path)[0] == 0
    pair = np.stack([noise(0, 16, 16), noise(0, 16, 16)[:, ::-1]])
    flipped, plain = (keras.saving.load_model(at / "model.keras")(pair) for at in (tmp_path, trained[0] / "run"))
    served = tf.saved_model.load(str(tmp_path / "export/1")).signatures["pixels"](pixels=pair)["probabilities"]
    np.testing.assert_allclose([flipped[1], *served], [flipped[0]] * 3, atol=1e-6)
    assert np.abs(plain[0] - plain[1]).max() > 1e-4


def test_predict_evaluate_and_the_export_agree(trained, tmp_path, capsys):
    home = trained[0]
    folder, held_out = home / "run", [name for name, split in splits(home / "data").items() if split == "eval"]
    exif = Image.Exif()
    exif[274] = 6
    turned = put(tmp_path / "turned.jpg", encoded(stripes("rows", 0, 64), "JPEG", exif=exif, quality=95))
    files = [*(home / "images" / name for name in held_out), turned]
    predictions = json.loads(run(capsys, "predict", "--run", folder, "--json", *files)[1])
    assert predictions[-1]["label"] == "columns"

    model = keras.saving.load_model(folder / "model.keras")
    ((images, _),) = trainer.load(home / "data", "eval")
    probabilities = [prediction["probability"] for prediction in predictions]
    np.testing.assert_allclose(probabilities[:-1], model(images).numpy().max(axis=1), atol=1e-5)

    assert run(capsys, "export", "--run", folder, "--output", tmp_path / "export")[0] == 0
    assert run(capsys, "export", "--run", folder, "--output", tmp_path / "export")[0] == 1
    signatures = tf.saved_model.load(str(tmp_path / "export")).signatures
    served = signatures["serving_default"](image_bytes=tf.constant([file.read_bytes() for file in files]))
    assert [label.decode() for label in served["label"].numpy()] == [result["label"] for result in predictions]
    np.testing.assert_allclose(served["probabilities"].numpy().max(axis=1), probabilities, atol=0.03)
    np.testing.assert_allclose(signatures["pixels"](pixels=images)["probabilities"], model(images), atol=1e-5)


def test_predict_goes_on_past_a_bad_file(trained, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put(tmp_path / "=x/a.jpg", b"")
    put(tmp_path / "=x/b.png", stripes("rows", 1)[..., :1])
    put(tmp_path / "=x/notes.txt", "no image")
    status, text, _ = run(capsys, "predict", "--run", trained[0] / "run", "=x", "--csv")
    rows = [(row["path"], row["label"], row["error"]) for row in csv.DictReader(io.StringIO(text))]
    assert (status, rows) == (1, [("'=x/a.jpg", "", "the file is empty"), ("'=x/b.png", "rows", "")])


def test_another_dataset_is_matched_by_name_and_checked_for_overlap(trained, src, out, capsys):
    home = trained[0]
    put(src / "aaa/new.png", stripes("rows", "new"))
    put(src / "rows/seen.png", (home / "images/rows/0.png").read_bytes())
    build(src, out, split="none", size=16)
    before = (home / "run/metrics.json").read_text()
    results = json.loads(run(capsys, "evaluate", "--run", home / "run", "--data", out, "--split=all", "--json")[1])
    assert (results["accuracy"], results["examples"], results["with_seen"]["accuracy"]) == (0, 1, 0.5)
    assert "never learnt aaa" in results["warnings"][0]
    assert (home / "run/metrics.json").read_text() == before


def test_every_command_in_a_bucket(any_bucket, src, capsys):
    bucket = any_bucket
    build(striped_folder(f"{bucket}/images", 5), f"{bucket}/data", size=16)
    where = ["--run", f"{bucket}/run"]
    assert run(capsys, "train", "--data", f"{bucket}/data", *where, "--model=tutorial", "--steps=3")[0] == 0
    assert json.loads(run(capsys, "evaluate", *where, "--json")[1])["examples"] == 3
    assert len(json.loads(run(capsys, "predict", *where, f"{bucket}/images/rows", "--json")[1])) == 5
    assert run(capsys, "export", *where)[0] == 0
    assert {"export/1/saved_model.pb", "model.keras", "report.html"} < set(files_under(f"{bucket}/run"))


def test_refusals(trained, tmp_path, capsys):
    data, new = ["--data", trained[0] / "data"], ["--run", tmp_path / "run"]
    build(pd.DataFrame({"age": [1]}), tmp_path / "table")
    for words, status, message in (
        (["--data", tmp_path / "table", *new], 1, "needs images"),
        (["--data", tmp_path / "nothing", *new], 1, "no dataset"),
        ([*data, "--run", trained[0] / "images"], 2, "holds other things"),
        ([*data, *new, "--device=gpu"], 1, "CUDA_VISIBLE_DEVICES"),
        ([*data, *new, "--model=tutoral"], 2, "Did you mean tutorial?"),
        ([*data, *new, "--epoch=3"], 2, "Did you mean --epochs?"),
        ([*data, *new, "--model=tutorial", "--learning_rate=1e39", "--steps=3"], 1, "NaN"),
    ):
        ended = run(capsys, "train", *words)
        assert ended[0] == status and message in ended[2]


def test_an_unseen_card_is_not_passed_over(monkeypatch, capsys):
    monkeypatch.setattr(devices, "has_nvidia_card", lambda: True)
    assert devices.choose("auto").description == "CPU, float32"
    assert "has an NVIDIA card, but TensorFlow cannot see it" in capsys.readouterr().err


def test_a_programs_memory_limit_is_left_alone(monkeypatch):
    """TensorFlow's own check runs, on a card that it has been told is there."""
    from tensorflow.python.eager import context

    card, own = tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU"), context.Context()
    own._physical_devices, own._virtual_device_map = [card], {card: [tf.config.LogicalDeviceConfiguration(1024)]}
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [card])
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", own.set_memory_growth)
    with pytest.raises(ValueError, match="virtual devices"):
        own.set_memory_growth(card, True)
    assert devices.choose("cpu").name == "CPU"


def test_cusolver_is_loaded_before_tensorflow_from_python_too(tmp_path):
    library = put(tmp_path / "nvidia/cusolver/lib/libcusolver.so.11", b"")
    script = f"""
import sys
sys.path.append({str(tmp_path)!r})
sys.addaudithook(lambda event, details: event == "ctypes.dlopen" and print(details[0], "tensorflow" in sys.modules))
from trainer import train
"""
    assert f"{library} False" in command("-c", script).stdout


def test_a_model_that_xla_cannot_compile_trains_without_it(trained, tmp_path, capsys, monkeypatch):
    layers = [keras.Input((16, 16, 3)), keras.layers.Rescaling(1 / 255), keras.layers.Resizing(12, 12, "bicubic")]
    keras.Sequential([*layers, keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]).save(tmp_path / "own.keras")
    choose = devices.choose
    monkeypatch.setattr(devices, "choose", lambda wanted: dataclasses.replace(choose(wanted), jit=True))
    monkeypatch.setattr(keras.Model, "_resolve_auto_jit_compile", lambda model: True)  # As where there is a GPU.
    result = trainer.train(trained[0] / "data", tmp_path / "run", model=tmp_path / "own.keras", steps=3)
    assert result["examples"] == 18 and "XLA cannot compile ResizeBicubic" in capsys.readouterr().err


def test_two_devices_do_the_work_of_one():
    """The batch does not divide, the last report is short, and the classes are weighted."""
    script = """
import dataclasses, numpy as np, tensorflow as tf
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
import keras
from shardmill.images.shapes import Shape
from trainer import devices
from trainer.models import tutorial
from trainer.models.recipe import Task
from trainer.options import TrainOptions
from trainer.training import feeding, loop, tf_steps

images = np.random.default_rng(0).integers(0, 256, (40, 16, 16, 1), np.uint8)
data = feeding.LabelledArrays(images, np.arange(40) % 4 // 3)
options = TrainOptions(batch_size=7, steps=5, augment="flip", balance=True, learning_rate=0.01)
recipe, found = tutorial.recipe(Task(Shape(16, 16, 1), 2, 40, (30, 10)), options), []
recipe = dataclasses.replace(recipe, steps_per_report=2)
two = devices.choose("cpu").strategy
for strategy in (tf.distribute.get_strategy(), two):
    keras.utils.set_random_seed(1)
    with strategy.scope():
        model = tutorial.network(recipe, None)
        tutorial.compile(model, recipe, False)
    feed = feeding.from_arrays(data, recipe, 0, feeding.shuffled(recipe, 0))
    reports = list(loop.train(model, recipe, tf_steps.TfSteps(model, recipe, strategy), feed))
    assert ([report.step for report in reports], int(model.optimizer.iterations.numpy())) == ([2, 4, 5], 5)
    found.append(np.concatenate([*map(np.ravel, model.get_weights()), [report.loss for report in reports]]))
np.testing.assert_allclose(*found, atol=1e-5)
print(devices.Devices("GPU", two, "mixed_float16").description)
"""
    done = command("-c", script)
    assert done.stdout == "GPU, float32, 2 replicas\n", done.stderr


@pytest.mark.parametrize("replicas, precision", [(2, "float32"), (1, "mixed_float16")])
def test_other_devices_and_precisions_give_a_plain_model(trained, tmp_path, replicas, precision):
    script = f"""
import dataclasses, sys, tensorflow as tf
from trainer import cli, devices
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * {replicas})
choose = devices.choose
devices.choose = lambda wanted: dataclasses.replace(choose(wanted), precision="{precision}")
sys.exit(cli.main())
"""
    done = command("-c", script, "train", "--data", trained[0] / "data", "--run", tmp_path, *SHORT)
    assert precision + ", 2 replicas" * (replicas > 1) in done.stderr and "Accuracy: 94.44% on 18" in done.stdout, (
        done.stderr
    )
    assert {layer.compute_dtype for layer in keras.saving.load_model(tmp_path / "model.keras").layers} == {"float32"}


@pytest.mark.parametrize("capability, is_warned", [((8, 6), False), ((9, 0), False), ((12, 0), True), ((3, 7), True)])
def test_a_card_that_tensorflow_was_not_built_for(capability, is_warned):
    warning = devices.unsupported([{"compute_capability": capability}], ["sm_60", "sm_80", "compute_90"])
    assert bool(warning) == is_warned


def test_a_run_follows_its_dataset_and_knows_a_pruned_one(trained, tmp_path, capsys):
    home = shutil.copytree(trained[0], tmp_path / "home")
    record = json.loads((home / "run/run.json").read_text())
    put(tmp_path / "run/run.json", json.dumps(record | {"data": str(tmp_path / "gone")}))
    build(striped_folder(home / "images", 32), home / "data", size=16, split_by="order")
    assert (
        "from " + str(home / "data/v1")
        in run(capsys, "train", "--data", home / "data", "--run", tmp_path / "run", *SHORT)[2]
    )
    assert run(capsys, "evaluate", "--run", tmp_path / "run")[0] == 0
    build(home / "images", home / "data", size=16, split_by="order", keep=1)
    assert "v1 has been pruned" in run(capsys, "evaluate", "--run", tmp_path / "run")[2]


def test_work_without_a_terminal_gives_plain_lines(monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.01)
    said = threading.Event()
    with progress.Progress("Training", 9, unit="steps") as shown:
        for _ in range(2):
            shown.advance(2)
        monkeypatch.setattr(progress, "say", lambda text: print(text) or ("4 of" in text and said.set()))
        assert said.wait(60)
    assert re.search(r"Training: 4 of 9 steps, [0-9]+ s so far, about [0-9:]+ left", capsys.readouterr().out)


def test_the_model_and_loop_run_on_jax_without_tensorflow(tmp_path):
    labels = np.arange(64) % 2
    images = np.stack([stripes(["rows", "columns"][label], seed) for seed, label in enumerate(labels)])
    np.savez(tmp_path / "arrays.npz", images=images, labels=labels)
    script = """
import runpy, sys
class NoTensorFlow:
    def find_spec(self, name, *_):
        if name == "tensorflow":
            raise ImportError(name)
sys.meta_path.insert(0, NoTensorFlow())
runpy.run_module("benchmarks.train_arrays", run_name="__main__")
"""
    files = [tmp_path / "arrays.npz"] * 2
    done = command(
        "-c", script, *files, *SHORT, env=os.environ | {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu"}, cwd=ROOT
    )
    assert "jax on CPU" in done.stdout and "accuracy 100.00%" in done.stdout, done.stderr


def test_the_tutorial_network_is_the_classic_one():
    recipe = tutorial.recipe(Task(Shape(28, 28, 1), 10, 7000), TrainOptions())
    assert (recipe.batch_size, recipe.steps, recipe.learning_rate, recipe.steps_per_report) == (100, 1000, 0.05, 100)
    keras.utils.set_random_seed(1)
    found = tutorial.network(recipe, None).get_weights()
    assert [weight.shape for weight in found[::2]] == [(3, 3, 1, 32), (14 * 14 * 32, 100), (100, 10)]
    assert [np.abs(weight).max() for weight in found[::2]] == pytest.approx([0.2, 2, 2], rel=0.1)
    assert not any(bias.any() for bias in found[1::2])
