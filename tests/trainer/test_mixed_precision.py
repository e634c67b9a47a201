"""Every objective takes real steps with the settings that one GPU gets: mixed precision under XLA."""

import json

import annotated
import pytest
import tensorflow as tf
from helpers import build, striped_folder

from trainer.devices import Devices
from trainer.options import TrainOptions
from trainer.run import runs
from trainer.training import inputs, train

INPUTS = {
    "class": lambda src: (striped_folder(src, 6), {}),
    "tags": lambda src: (annotated.table(src, annotated.tags_of), {"target": "tags"}),
    "number": lambda src: (annotated.table(src, str), {"target": "number"}),
    "boxes": lambda src: (annotated.voc(src), {}),
    "mask": lambda src: (annotated.masks(src), {}),
}


# A frozen backbone is the same for all targets that have one answer, and for all that have a grid of them.
@pytest.mark.parametrize(("target", "freeze"), [*((name, False) for name in INPUTS), ("class", True), ("mask", True)])
def test_steps_in_mixed_precision_give_the_loss_of_float32(
    src, out, tmp_path, backbones, capsys, monkeypatch, target, freeze
):
    monkeypatch.setattr(inputs.Features, "suited", inputs.Pixels.suited)  # A head would otherwise stay in float32.
    data, options = INPUTS[target](src)
    build(data, out, size=28, split="none", **options)
    model = {
        "model": str(backbones / "dino"),
        "freeze": freeze,
        "image_size": 28,
        "augment": None if freeze else "strong",
    }
    model = model if freeze or target in ("boxes", "mask") else {"preset": "quick", "augment": "strong"}
    losses = []
    for precision in ("float32", "mixed_bfloat16", "mixed_float16"):
        run = runs.Run(tmp_path / precision)
        devices = Devices("CPU", tf.distribute.get_strategy(), precision, jit=precision != "float32")
        train.train(str(out), run, TrainOptions(steps=2, batch_size=4, learning_rate=1e-5, **model), devices)
        history = json.loads((tmp_path / precision / "history.json").read_text())
        assert precision in history["device"] and "without XLA" not in capsys.readouterr().err
        losses.append(history["reports"][-1]["loss"])
    assert losses == pytest.approx([losses[0]] * 3, rel=0.05)
