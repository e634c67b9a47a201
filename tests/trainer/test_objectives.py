"""Tags and numbers, through each of the trainer's commands."""

import json
import shutil

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import assert_shows_pictures, build, noise, put, run
from sklearn.metrics import average_precision_score

import beam_pipeline
import trainer
from shardmill import ShardmillError, UsageError
from trainer.objectives.head import Budget, Head
from trainer.statistics import ranking

NAMES = ["red", "green", "blue"]
SETTINGS = {"preset": "quick", "steps": 60, "batch_size": 16}


def picture(number):
    """Each of the lowest three bits of the number lights one channel."""
    return (noise(number) // 4 + [150 * (number >> bit & 1) for bit in range(3)]).astype(np.uint8)


def dataset(folder, target, count=64):
    tags = [[name for bit, name in enumerate(NAMES) if number >> bit & 1] for number in range(count)]
    labels = tags if target == "tags" else [200_000.0 + 100_000 * len(one) for one in tags]
    labels[0] = NAMES if target == "tags" else 900_000.0  # A wrong label, for the audit.
    paths = [str(put(folder / f"images/{number}.png", picture(number))) for number in range(count)]
    build(pd.DataFrame({"path": paths, "label": labels}), folder / "data", target=target, split_by="order")
    return folder / "data"


@pytest.fixture(scope="module", params=["tags", "number"])
def learnt(request, tmp_path_factory):
    home = tmp_path_factory.mktemp(request.param)
    return request.param, home, trainer.train(dataset(home, request.param), home / "run", **SETTINGS)


def test_it_learns_and_predicts_in_its_own_terms(learnt, capsys):
    target, home, results = learnt
    (answer,) = trainer.predict(home / "run", home / "images/61.png")
    if target == "tags":
        assert results["mean_average_precision"] > 0.99 and answer["tags"] == ["blue", "red"]
        assert results["per_class"]["red"].keys() >= {"precision", "recall", "threshold"}
    else:
        assert results["mean_absolute_error"] < results["baseline_mean_absolute_error"] / 2 and results["r2"] > 0.7
        assert answer["number"] == pytest.approx(400_000, rel=0.15)
    assert json.loads((home / "run/run.json").read_text())["format_version"] == 2
    for words in (["evaluate", "--by=folder"], ["predict", home / "images/61.png", "--csv"]):
        assert run(capsys, *words, "--run", home / "run")[0] == 0


def test_the_runs_page_in_a_browser(learnt, tmp_path, page):
    target, home, _ = learnt
    run_folder = shutil.copytree(home / "run", tmp_path / "run")
    # The page shows pictures only for mistakes, so every picture gets a wrong label.
    labels = [["green"], ["red", "blue"]] * 8 if target == "tags" else [10_000.0, 20_000.0] * 8
    paths = [str(home / f"images/{number}.png") for number in range(3, 64, 4)]
    build(pd.DataFrame({"path": paths, "label": labels}), tmp_path / "wrong", target=target)
    trainer.evaluate(run_folder, data=tmp_path / "wrong", split="train")
    (report,) = set(run_folder.glob("report-*.html")) - {run_folder / one.name for one in (home / "run").iterdir()}
    assert_shows_pictures(page, report)


@pytest.mark.parametrize("name", ["m.onnx", "m.tflite", "saved"])
def test_each_export_agrees(learnt, tmp_path, name):
    _, home, results = learnt
    metric = next(iter(results))
    assert trainer.export(home / "run", tmp_path / name)[metric] == pytest.approx(results[metric], rel=1e-3)
    if name != "saved":
        summary = beam_pipeline.predict(tmp_path / name, home / "images", tmp_path / "p")
        found = pd.read_parquet(summary["predictions"]).set_index("source").predicted["61.png"]
        assert (
            list(found) == ["blue", "red"] if summary["target"] == "tags" else found == pytest.approx(400_000, rel=0.15)
        )


def test_going_on_and_comparing(learnt, trained, tmp_path, capsys):
    target, home, results = learnt
    trainer.train(home / "data", tmp_path / "on", init=home / "run", steps=1, learning_rate=1e-7)
    # A step moves the running statistics of batch normalisation at any learning rate, so the scores differ a little.
    before, after = (keras.saving.load_model(at / "model.keras") for at in (home / "run", tmp_path / "on"))
    for first, second in zip(before.weights, after.weights, strict=True):
        assert "moving" in first.name or np.allclose(first, second, atol=1e-4), first.path
    trainer.train(home / "data", tmp_path / "bad", model="test_models:small", steps=1, learning_rate=1e-7, seed=3)
    assert f"{home}/run is better by more than chance" in run(capsys, "compare", tmp_path / "bad", home / "run")[1]
    assert [
        trainer.compare(pair, max_drop=0)["gate"]["passed"]
        for pair in ([tmp_path / "bad", home / "run"], [home / "run", tmp_path / "bad"])
    ] == [True, False]
    with pytest.raises(UsageError, match="one target"):
        trainer.compare([home / "run", trained[0] / "run"])
    with pytest.raises(UsageError, match=f"learnt the target class, and this dataset has {target}"):
        trainer.train(home / "data", tmp_path / "other", init=trained[0] / "run")
    with pytest.raises(ShardmillError, match="learnt the target"):
        trainer.evaluate(home / "run", trained[0] / "data")


def test_an_audit_on_frozen_features_puts_the_wrong_label_first(learnt, backbones, tmp_path, monkeypatch):
    target, home, _ = learnt
    monkeypatch.setattr(Head, "budget", Budget(audit_folds=2))
    found = trainer.audit(home / "data", tmp_path / "audit", model=backbones / "resnet")
    first = pd.read_csv(found["corrections"]).iloc[0]
    assert first.source.endswith("/0.png") and first.new_label != first.label


def test_average_precision_is_that_of_scikit_learn():
    random = np.random.default_rng(0)
    has_tag, probabilities = random.random(200) < 0.3, random.random(200).round(1)
    assert ranking.average_precision(has_tag, probabilities) == pytest.approx(
        average_precision_score(has_tag, probabilities)
    )
