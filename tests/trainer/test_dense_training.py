"""A detector and a segmenter from the records to an export, on a tiny backbone with random weights."""

import io
import json
import re
import shutil

import annotated
import numpy as np
import pyarrow.parquet as pq
import pytest
from annotated import HEIGHT, NAMES, WIDTH, objects, scene
from helpers import ROOT, assert_shows_pictures, build, put, run
from PIL import Image

import beam_pipeline
import shardmill
import trainer
from shardmill import ShardmillError
from trainer.training import feeding

MAKERS = {"boxes": annotated.voc, "mask": annotated.masks}


@pytest.fixture(scope="module", params=MAKERS)
def dense(request, tmp_path_factory, backbones):
    """A folder with `images`, their padded `data` and a `run`, and the run's metrics."""
    home = tmp_path_factory.mktemp(request.param)
    put(MAKERS[request.param](home / "images", range(40)) / "data.yaml", f"names: {['sky', *NAMES]}")
    build(home / "images", home / "data", size="112x98", near_duplicates=False)
    return home, trainer.train(home / "data", home / "run", model=str(backbones / "dino"), image_size=84, steps=200)


def main_score(metrics):
    return metrics.get("mean_average_precision_50", metrics.get("mean_iou"))


def assert_it_finds(answer, number):
    """The answer is in the pixels of the upright original."""
    if "boxes" in answer:
        best = {box["label"]: box["box"] for box in reversed(answer["boxes"])}
        assert best.keys() == {box[0] for box in objects(number)}
        assert all(np.abs(np.subtract(best[name], box)).max() < 8 for name, *box in objects(number))
    else:
        assert answer["mask"].shape == (HEIGHT, WIDTH) and answer["mask"].dtype == np.uint8
        for name, left, top, right, bottom in objects(number):
            assert (answer["mask"][top:bottom, left:right] == NAMES.index(name) + 1).mean() > 0.8
        assert (answer["mask"][66:] == 0).mean() > 0.95


def test_it_learns_and_reports_each_class(dense):
    home, metrics = dense
    assert (
        main_score(metrics) > 0.8
        and len(metrics["confidence_interval"]) == 2
        and set(metrics["per_class"]) >= set(NAMES)
    )
    assert json.loads((home / "run/run.json").read_text())["input_shape"] == [84, 84, 3]
    assert "weakest first" in (home / "run/report.html").read_text()


def test_the_runs_page_shows_mistakes_in_a_browser(dense, page, src, out, tmp_path):
    shutil.copytree(dense[0] / "images", src)
    for photo in src.glob("*/*.jpg"):  # The model may make no mistake by itself.
        scene(photo, int(photo.stem) + 101)
    build(src, out, size="112x98", near_duplicates=False)
    run = shutil.copytree(dense[0] / "run", tmp_path / "run")
    assert_shows_pictures(page, trainer.evaluate(run, out)["report"])


def test_each_way_to_predict_answers_in_the_upright_original(dense, tmp_path, capsys):
    home, turned = dense[0], scene(tmp_path / "new/turned.jpg", 6, orientation=6)
    exported = trainer.export(home / "run", tmp_path / "model.onnx")
    assert exported["largest_difference"] < 1e-3 and json.loads((tmp_path / "model.onnx.json").read_text())["decoding"]
    beam_pipeline.predict(exported["path"], turned.parent, tmp_path / "predicted", workers=1)
    (row,) = pq.read_table(tmp_path / "predicted/predictions.parquet").to_pylist()
    row |= {"mask": np.asarray(Image.open(io.BytesIO(row["mask"])))} if "mask" in row else {}
    for answer in (trainer.predict(home / "run", turned)[0], shardmill.Predictor(exported["path"])(turned), row):
        assert_it_finds(answer, 6)
    assert "data:image/svg+xml" in (tmp_path / "predicted/report.html").read_text()
    for form in ("--json", "--csv"):
        status, printed, _ = run(capsys, "predict", "--run", home / "run", turned, form)
        assert status == 0 and "green" in printed


def test_the_manuals_script_finds_the_boxes_that_a_predictor_does(dense, tmp_path, monkeypatch):
    if "mean_iou" in dense[1]:
        pytest.skip("A segmenter has no boxes.")
    monkeypatch.chdir(tmp_path)
    (script,) = re.findall(r"```py\n(import json, numpy.*?)```", (ROOT / "docs/detection.md").read_text(), re.DOTALL)
    predictor = shardmill.Predictor(trainer.export(dense[0] / "run", "cells.onnx")["path"])
    for number in range(50, 56):
        expected, printed = predictor(scene(tmp_path / "smear.jpg", number, orientation=6))["boxes"], []
        exec(script, {"print": lambda *line, printed=printed: printed.append(line)})
        printed, expected = sorted(printed, key=lambda line: line[0]), sorted(expected, key=lambda box: box["label"])
        assert expected and [line[0] for line in printed] == [box["label"] for box in expected]
        assert np.allclose([line[1] for line in printed], [box["score"] for box in expected], atol=0.02)
        assert np.allclose([line[2] for line in printed], [box["box"] for box in expected], atol=1)


def test_litert_and_a_saved_model_answer_alike(dense, tmp_path):
    lite, saved = (trainer.export(dense[0] / "run", tmp_path / name) for name in ("model.tflite", "saved"))
    assert max(lite["largest_difference"], saved["largest_difference"]) < 1e-3
    assert_it_finds(shardmill.Predictor(lite["path"])(scene(tmp_path / "turned.jpg", 6, orientation=6)), 6)
    assert json.loads((tmp_path / "saved/assets.extra/model.json").read_text())["decoding"]


def test_the_whole_network_goes_on_from_the_head_with_a_new_class(dense, tmp_path, monkeypatch):
    (home, first), renamed = dense, put(tmp_path / "fix.csv", "label,action,new_label\nblue,relabel,teal")
    build(home / "images", tmp_path / "data", size="112x98", near_duplicates=False, corrections=renamed)
    monkeypatch.setattr(feeding, "RESIDENT_BYTES", 0)
    found = trainer.train(
        tmp_path / "data", tmp_path / "run", init=home / "run", freeze=False, steps=40, augment="flip"
    )
    assert main_score(found) > 0.5 and "teal" in found["per_class"]
    assert json.loads((tmp_path / "run/run.json").read_text())["options"]["freeze"] is False
    (pair,) = trainer.compare([home / "run", tmp_path / "run"], split="eval")["pairs"]
    assert pair["shared"] + pair["left_out_as_seen"] == first["examples"]


def test_compare_scores_the_stored_statistics_as_evaluate_did(dense):
    home, metrics = dense
    (pair,) = trainer.compare([home / "run"] * 2)["pairs"]
    (unseen,) = (metrics["unseen"][name] for name in ("mean_average_precision", "mean_iou") if name in metrics)
    assert pair["first_score"] == pytest.approx(unseen) and pair["p_value"] == 1


def test_what_cannot_serve_is_refused(dense, tmp_path, backbones, monkeypatch):
    data = dense[0] / "data"
    with pytest.raises(ShardmillError, match="cannot learn boxes or masks"):
        trainer.train(data, tmp_path / "run", model="tutorial")
    monkeypatch.setenv("SHARDMILL_CACHE_GB", "0.0001")
    with pytest.raises(ShardmillError, match="SHARDMILL_CACHE_GB"):
        trainer.train(data, tmp_path / "run", model=str(backbones / "dino"))


def test_the_cache_makes_room_by_deleting_what_was_used_longest_ago(tmp_path, monkeypatch):
    from trainer.input import features

    monkeypatch.setenv("SHARDMILL_CACHE_GB", "0.001")
    for name in ("features-old.sqlite", "features-newer.sqlite", "notes.txt"):
        put(tmp_path / name, bytes(400_000))
    features._opened_with_room(tmp_path / "features-own.sqlite", [1, 2, 3], 100_000, 3)[0].close()
    assert {path.stem for path in tmp_path.iterdir()} == {"features-newer", "features-own", "notes"}


def test_an_audit_names_the_image_and_the_file_to_edit(src, out, tmp_path, backbones, monkeypatch, page):
    from trainer.models import dense as model

    annotated.voc(src, range(36))
    annotated.voc_file(src / "Annotations/6.xml", objects(6)[:2])
    build(src, out, near_duplicates=False)
    monkeypatch.setattr(model, "LEAST_SIDE", 84)
    monkeypatch.setattr(model, "_FEWEST_STEPS", 10)
    found = trainer.audit(out, tmp_path / "audit", model=str(backbones / "dino"))
    first = (tmp_path / "audit/corrections.csv").read_text().splitlines()[1]
    assert first.startswith("JPEGImages/6.jpg") and "a missing box of blue" in first and found["disagreements"]
    page.goto((tmp_path / "audit/report.html").as_uri())
    page.select_option("#class-filter", "blue")  # The image has no box of that class.
    assert "edit Annotations/6.xml" in page.locator(".card:visible").first.inner_text()
