"""`shardmill night`. To save starting TensorFlow, most commands run in the test's process."""

import contextlib
import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import ROOT, index, noise, put, wait_for_child

import beam_pipeline.cli
import trainer.cli
from beam_pipeline.night import inbox, options
from beam_pipeline.night.commands import Commands
from beam_pipeline.night.history import Arrivals
from beam_pipeline.sources.read.saved_labels import digest_of
from shardmill import Predictor
from shardmill.format.manifest import Dataset
from shardmill.storage.local import locked
from trainer.options import TrainOptions

COLOURS = ["red", "green", "blue"]
BUILD, TRAIN = ["--size=8", "--workers=1", "--near_duplicates=false"], ["--model=test_night:linear", "--steps=60"]
TRAIN += ["--batch_size=16", "--learning_rate=0.1"]


def linear(shape, classes):
    import keras

    pooling = keras.layers.GlobalAveragePooling2D()
    layers = [keras.layers.Rescaling(1 / 64, -1), pooling, keras.layers.Dense(classes, "softmax")]
    return keras.Sequential([keras.Input(shape), *layers])


def coloured(colour, seed):
    return (noise(seed) // 4 + 150 * np.eye(3)[COLOURS.index(colour)]).astype(np.uint8)


def add_pictures(folder, numbers, colours=COLOURS):
    for colour in colours:
        for number in numbers:
            put(folder / f"{colour}/{number}.png", coloured(colour, (colour, number)))


def run_in_this_process(self, words):
    main = trainer.cli.main if words[0] == "trainer" else beam_pipeline.cli.main
    with contextlib.redirect_stdout(printed := io.StringIO()), contextlib.redirect_stderr(printed):
        status = main([*words[1:], *(["--verbose"] if words[0] == "trainer" else [])])
    self.say(printed.getvalue())
    return status, printed.getvalue().splitlines()


@pytest.fixture
def in_this_process(monkeypatch):
    monkeypatch.setattr(Commands, "start_and_wait", run_in_this_process)


def save_labels(path, pictures, **labels):
    files = {pictures / f"{name}.png": label for name, label in labels.items()}
    rows = ({"path": str(file), "digest": digest_of(str(file)), "label": label} for file, label in files.items())
    put(path, "\n".join(map(json.dumps, rows)))


def compare_and_swap(first, second):
    first.rename(aside := first.with_name("aside"))
    second.rename(first)
    aside.rename(second)


def test_a_fortnight(src, tmp_path, capsys, in_this_process):
    space, new = tmp_path / "work space", tmp_path / "inbox"
    words = ["night", f"--input={src}", f"--workspace={space}", f"--inbox={new}", *BUILD, *TRAIN]

    def night(status, in_use, *flags):
        """Returns what the night printed, and its report."""
        assert beam_pipeline.cli.main([*words, *flags]) == status, capsys.readouterr()
        assert (space / "model.onnx").resolve().stem == in_use
        assert json.loads((space / "state.json").read_text())["in_use"] == in_use
        return "".join(capsys.readouterr()), (space / "report.html").read_text()

    def labelled():
        own = (
            row for row in index(space / "data") if row["source"].startswith("labels/") and row["status"] == "present"
        )
        return {row["source"].rpartition("/")[2]: row["label"] for row in own}

    add_pictures(src, range(20))
    for number in range(30):
        put(new / f"{number}.png", coloured("green", number))
    printed, report = night(0, "v1")
    assert not printed and "passed the gate" in report and 'predictions/report.html">30<' in report
    printed, report = night(0, "v1")
    assert not printed and "had not changed" in report

    save_labels(space / "labels/labels-1.jsonl", new, **{"0": "green", "1": "red", "2": "green"})
    save_labels(space / "labels/labels-2.jsonl", new, **{"1": "green", "2": None, "3": "green"})
    assert 'predictions/report.html">27<' in night(0, "v2")[1]
    assert f"{new}/0.png" not in (page := (space / "predictions/report.html").read_text()) and f"{new}/2.png" in page

    # The camera starts counting again, so other pictures take the labelled ones' names.
    for number in range(30):
        put(new / f"{number}.png", coloured("red", ("later", number)))
    save_labels(space / "labels/labels-3.jsonl", new, **{"9": "red"})
    assert "These shares have shifted: red, green" in night(0, "v3")[1]
    shutil.rmtree(new)
    put(new / "Thumbs.db", "x")
    put(space / "labels/screenshot.png")

    (src / "blue").rename(tmp_path / "unmounted")
    assert "No image is left of blue" in night(1, "v3")[0]
    assert all("has not learnt blue" in text for text in night(3, "v3", "--force"))
    printed, report = night(0, "v3")
    assert not printed and "--accept" in report and "images to label" not in report
    (tmp_path / "unmounted").rename(src / "blue")
    night(0, "v5")

    compare_and_swap(src / "red", src / "blue")
    assert "Were labels swapped" in night(3, "v5", "--keep=1")[0]
    assert [sorted(path.name for path in (space / name).glob("v*")) for name in ("data", "runs", "models")] == [
        ["v5", "v6"],
        ["v5", "v6"],
        ["v5.onnx", "v5.onnx.json"],
    ]
    compare_and_swap(src / "red", src / "blue")

    (src / "blue").rename(src / "<navy>")
    night(3, "v5", "--force")  # Its pictures were last seen as red, so this is no plain renaming.
    assert "Accepted the model v7" in night(0, "v7", "--accept")[0]
    assert Predictor(space / "model.onnx")(coloured("blue", "new"))["label"] == "<navy>"

    add_pictures(src, [20], ["red"])
    with subprocess.Popen(
        [sys.executable, "-m", "beam_pipeline", *words], cwd=ROOT / "tests/beam_pipeline/night"
    ) as first:
        training = wait_for_child(first, "-m trainer train")
        training.suspend()
        assert "Another night is running" in night(1, "v7")[0]
        first.kill()
    printed, report = night(1, "v7")  # Its trainer lives on, and holds the workspace.
    assert "Another night is running" in printed and "it was stopped" in report
    training.kill()
    with locked(str(space / ".night.lock")):  # It is free only when the trainer has gone.
        begun = json.loads((space / "runs/v7/run.json").read_text())  # As if the trainer had got that far.
        begun["fingerprint"] = Dataset.open(space / "data").manifest.fingerprint
        put(space / "runs/v8/run.json", json.dumps(begun))
    night(0, "v8", "--batch_size=8")

    shutil.rmtree(space / "data")
    assert beam_pipeline.cli.main(words) == 0 and (space / "model.onnx").resolve().stem.startswith("v1-")
    assert labelled() == {"0.png": "green", "1.png": "green", "3.png": "green", "9.png": "red"}
    assert "<navy>" not in (space / "report.html").read_text()


def test_losses_that_add_up(src, tmp_path, monkeypatch, capsys, in_this_process, page):
    def night(*flags):
        return beam_pipeline.cli.main(
            ["night", f"--input={src}", f"--workspace={tmp_path}/space", *BUILD, *TRAIN, *flags]
        )

    link = tmp_path / "space/model.onnx"
    add_pictures(src, range(20))
    assert (night(), link.resolve().stem) == (0, "v1")
    (tmp_path / "space/nights.json").unlink()
    (tmp_path / "space/state.json").unlink()
    assert (night(), link.resolve().stem) == (0, "v1")

    run = Commands.run

    def with_a_small_loss(self, *words, **settings):
        lines = run(self, *words, **settings)
        return [json.dumps({"gate": {"drop": 0.008, "findings": []}})] if words[1] == "compare" else lines

    monkeypatch.setattr(Commands, "run", with_a_small_loss)
    for number, status in ((20, 0), (21, 0), (22, 3)):
        add_pictures(src, [number], ["red"])
        assert night() == status
    assert "Small losses have added up" in capsys.readouterr().err
    assert link.resolve().stem == "v3"
    put(tmp_path / "inbox.yaml", "input: unmounted")
    assert (night("--max_drop=0.02", f"--inbox={tmp_path}/inbox.yaml"), link.resolve().stem) == (1, "v4")
    assert (night("--max_drop=0.02"), link.resolve().stem) == (0, "v4")

    page.goto((tmp_path / "space/report.html").as_uri())
    table = page.locator(".wide").last
    assert "exported, and then a later step failed" in table.inner_text()
    assert "Small losses have added up" in table.inner_text()
    name = table.locator("td").first
    before = name.bounding_box()
    assert table.evaluate("table => { table.scrollLeft = 1000; return table.scrollLeft }") > 100
    assert name.bounding_box() == before


def test_verbose_shows_neither_json_nor_the_hints_of_a_step(src, tmp_path, capsys):
    add_pictures(src, range(3))
    with open(tmp_path / "log", "w") as log:
        commands = Commands(log, log.fileno(), is_shown=True)
        commands.run("beam_pipeline", "build", f"--input={src}", f"--output={tmp_path}/data", *BUILD)
        commands.run("beam_pipeline", "verify", f"{tmp_path}/data", "--json")
    shown, logged = capsys.readouterr().out, (tmp_path / "log").read_text()
    assert "Report: " in shown and all(text in logged and text not in shown for text in ("Next: ", '{"'))


def test_a_useless_first_model_is_not_put_in_use(src, tmp_path, capsys, in_this_process):
    for number in range(60):
        put(src / f"{COLOURS[number % 2]}/{number}.png", coloured("red", number))
    words = [
        "night",
        f"--input={src}",
        f"--workspace={tmp_path}/space",
        *BUILD,
        *TRAIN,
        "--steps=1",
        "--learning_rate=1e-9",
    ]
    assert beam_pipeline.cli.main(words) == 3 and "none is in use" in capsys.readouterr().err
    assert not (tmp_path / "space/model.onnx").exists()


def test_mistakes_are_named_and_nothing_is_overwritten(src, tmp_path, capsys, in_this_process):
    def refusal(workspace, *flags):
        return beam_pipeline.cli.main(
            ["night", f"--input={src}", f"--workspace={workspace}", *flags]
        ), capsys.readouterr().err

    own = put(tmp_path / "home/report.html", "mine")
    assert "did not write" in refusal(own.parent)[1] and own.read_text() == "mine"
    assert "Give one outside it" in refusal(src / "space")[1] and refusal("gs://bucket/space")[0] == 2
    assert "as a class" in refusal(tmp_path / "space", f"--inbox={src}/inbox")[1]
    status, errors = refusal(tmp_path / "space")
    assert (
        status == 1 and "does not exist" in errors and "does not exist" in (tmp_path / "space/report.html").read_text()
    )


def test_each_flag_goes_to_its_command():
    assert set(options.TRAIN_FLAGS) == {*TrainOptions.names(), "device", "folds"}
    assert options.route_flags(["--seed", "3", "--balance", "--group=id", "--runner", "X"]) == (
        ["--seed", "3", "--group=id", "--runner", "X"],
        ["--seed", "3", "--balance", "--model=photo"],
    )


def test_a_shift_must_be_large_and_beyond_chance():
    def shifted(latest):
        return [one.name for one in inbox.shares(latest, [Arrivals(1000, {"a": 500, "b": 500}, 20)]) if one.has_shifted]

    assert shifted(Arrivals(100, {"a": 55, "b": 45}, 30)) == ["Unfamiliar images"]
    assert shifted(Arrivals(4, {"a": 4}, None)) == shifted(Arrivals(9000, {"a": 4000, "b": 5000}, 0)) == []


def reversed_channels(pixels, fields):
    return pixels[..., ::-1]


def test_a_refusal_names_the_site_and_the_new_pictures(src, tmp_path, capsys, in_this_process):
    def batch(site, count, labels):
        for number in range(count):
            for colour, label in zip(COLOURS, labels, strict=True):
                put(src / f"{site}/{label}/{number}.png", coloured(colour, (site, colour, number)))

    parts = 'parts: [{files: "{site}/{kind}/*", label: "{kind}"}]'
    recipe = put(tmp_path / "recipe.yaml", f"input: images\n{parts}\ntransform: test_night:reversed_channels")
    put(tmp_path / "inbox/east/0.png", coloured("blue", "new"))
    inbox = put(tmp_path / "inbox.yaml", 'input: inbox\nparts: [{files: "{site}/*"}]')
    words = ["night", f"--recipe={recipe}", f"--workspace={tmp_path}/space", f"--inbox={inbox}", *BUILD, *TRAIN]
    batch("north", 20, COLOURS)
    assert beam_pipeline.cli.main(words) == 0
    (row,) = pq.read_table(tmp_path / "space/predictions/predictions.parquet").to_pylist()
    assert (row["predicted"], row["site"]) == ("blue", "east")
    batch("south", 24, ["blue", "green", "red"])
    assert beam_pipeline.cli.main(words) == 3
    errors = capsys.readouterr().err
    assert "labels of the new images far more than with the others, most of all where site is south" in errors
    assert "The loss lies mostly in: site is north" in errors and "such as those of south/" in errors
