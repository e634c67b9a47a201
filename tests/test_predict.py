"""`shardmill.Predictor`, and the pipeline that runs it over any input."""

import io
import json
import re
import shutil
import tarfile

import apache_beam as beam
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, build, command, edited, encoded, files_under, photo, put, striped_folder, stripes
from PIL import Image

import beam_pipeline
import trainer
from beam_pipeline.cli import main
from shardmill import Predictor, ShardmillError, UsageError
from shardmill.images import pictures
from shardmill.images.options import ImageOptions
from trainer.statistics import familiarity

KILLED = """
import os, sys, pyarrow.parquet as pq
from beam_pipeline.cli import main
from beam_pipeline.prediction import publishing
publishing.batches.packed = lambda *_: os._exit(9 + ("tensorflow" in sys.modules))
main(sys.argv[1:])
"""


def predicted(model, data, output, **options):
    return pd.read_parquet(beam_pipeline.predict(model, data, output, **options)["predictions"]).set_index("source")


def test_every_kind_of_image_gets_the_answer_of_the_trainer(trained, exported, tmp_path):
    pixels = stripes("rows", "new", 24) // 2 + stripes("columns", "new", 24) // 2
    path, predictor = put(tmp_path / "a.png", pixels), Predictor(exported)
    forms = [path, str(path), path.read_bytes(), Image.open(path), pixels]
    expected = pytest.approx(trainer.predict(trained[0] / "run", path)[0]["probability"], abs=1e-3)
    answers = [
        *predictor(forms),
        *map(predictor, forms),
        *predictor(pixels[None]),
        *trainer.predict(trained[0] / "run", forms),
    ]
    assert [answer["probability"] for answer in answers] == [expected] * 16
    assert "error" in predictor(b"no image") and predictor(tmp_path / "none.png")["error"] == "there is no such file"
    for wrong in (pixels / 255, 7):
        with pytest.raises(UsageError, match="is no image"):
            predictor(wrong)


def test_the_command_labels_a_messy_folder(exported, src, tmp_path, capsys):
    put(striped_folder(src, 2) / "deep/er/broken.jpg", b"\xff\xd8 no")
    put(src / "top.png", stripes("rows", "top"))
    put(src / "notes.txt", "no image")
    words = ["predict", f"--model={exported}", f"--input={src}", f"--output={tmp_path}/p", "--features"]
    assert main(words) == 0
    assert re.search(r"5 images.*rows +3.*columns +2.*Unreadable: 1", capsys.readouterr().out, re.DOTALL)
    found = pd.read_parquet(tmp_path / "p/predictions.parquet").set_index("source")
    assert found.error.dropna().index.tolist() == ["deep/er/broken.jpg"]
    assert (found.predicted["columns/1.png"], found.top_labels["top.png"].tolist()) == ("columns", ["rows", "columns"])
    assert found.features["top.png"].ndim == 1
    assert main(words) == 1 and "already holds" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["tar", "dataset", "boxes", "table", "frame", "parquet", "bucket"])
def test_each_kind_of_input(exported, src, tmp_path, kind, request):
    files = sorted(striped_folder(src, 3).glob("*/*"))
    frame = pd.DataFrame({"path": list(map(str, files)), "label": [None, *"abcde"], "split": ["train", "?"] * 3})
    if kind == "tar":
        with tarfile.open(data := tmp_path / "a.tar.gz", "w:gz") as archive:
            archive.add(src, "images")
    elif kind in ("dataset", "boxes"):
        boxes = frame[["path"]].assign(label="a", xmin=1, ymin=1, xmax=5, ymax=5)
        boxes.to_csv(tmp_path / "boxes.csv", index=False)
        build(
            *([src] if kind == "dataset" else [tmp_path / "boxes.csv"]),
            data := tmp_path / "data",
            **({"target": kind} if kind == "boxes" else {}),
        )
    elif kind == "table":
        frame.to_csv(data := tmp_path / "list.csv", index=False)
    elif kind == "parquet":
        pd.DataFrame({"image": [{"bytes": file.read_bytes()} for file in files]}).to_parquet(
            data := tmp_path / "a.parquet"
        )
    else:
        data = frame if kind == "frame" else striped_folder(request.getfixturevalue("bucket"), 3)
    found = predicted(exported, data, tmp_path / "p")
    assert found.predicted.value_counts().to_dict() == {"rows": 3, "columns": 3}


def test_a_killed_job_leaves_no_predictions_and_the_next_one_clears_up(exported, src, tmp_path):
    words = ["predict", f"--model={exported}", f"--input={striped_folder(src, 2)}", f"--output={tmp_path}/p"]
    assert command("-c", KILLED, *words).returncode == 9
    assert not list(tmp_path.glob("p/*.parquet")) and main(words) == 0
    assert files_under(tmp_path / "p") == [".lock", "predictions.parquet", "report.html", "summary.json"]


def test_it_is_a_transform_too(exported, src, tmp_path):
    with beam.Pipeline("FnApiRunner") as pipeline:
        pipeline | beam_pipeline.PredictImages(exported, striped_folder(src, 2), tmp_path / "p", top=1)
    assert pd.read_parquet(tmp_path / "p/predictions.parquet").top_labels.str.len().tolist() == [1] * 4


def test_a_model_must_be_whole_and_have_its_own_description(trained, exported, tmp_path):
    path = trainer.export(trained[0] / "run", tmp_path / "m.tflite")["path"]
    assert Predictor(path)(stripes("rows", 0))["label"] == "rows"
    shutil.copy(f"{exported}.json", f"{path}.json")
    with pytest.raises(ShardmillError, match="describes another model"):
        Predictor(path)
    with pytest.raises(ShardmillError, match="damaged or is no model"):
        Predictor(put(tmp_path / "cut.onnx", exported.read_bytes()[:999]))


def test_two_in_a_hundred_ordinary_pictures_are_flagged_and_all_strange_ones():
    random = np.random.default_rng(0)
    train, held_out, new, strange = (
        random.normal(size=(1000, 16)) + 6 * np.eye(16)[np.arange(1000) % 2 + start] for start in (0, 0, 0, 2)
    )
    fitted = familiarity.fit(train, [[str(number % 2)] for number in range(1000)], held_out)
    flagged = [
        np.mean((one @ fitted.means.T).max(1) / np.linalg.norm(one, axis=1) < fitted.threshold)
        for one in (new, strange)
    ]
    assert 0.005 < flagged[0] < 0.04 and flagged[1] > 0.98


@pytest.mark.parametrize("name", ["m.onnx", "m.tflite"])
def test_an_export_of_photo_flags_what_predict_flags(photo_run, src, tmp_path, name):
    put(src / "strange.png", np.full((16, 16, 3), (255, 0, 0), np.uint8))
    put(src / "usual.png", stripes("rows", ("rows", 0)))
    model = trainer.export(photo_run, tmp_path / name)["path"]
    assert predicted(model, src, tmp_path / "p").unfamiliar.tolist() == [True, False]
    assert [answer["unfamiliar"] for answer in trainer.predict(photo_run, src)] == [True, False]


@pytest.fixture(scope="module")
def photo_run(backbones, tmp_path_factory):
    home = tmp_path_factory.mktemp("photo")
    build(striped_folder(home / "images", 40), home / "data", size=16)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("trainer.options.PHOTO_BACKBONE", str(backbones / "dino"))
        trainer.train(home / "data", home / "run", model="photo", image_size=28, steps=5)
    return home / "run"


@pytest.mark.parametrize("fit", ["crop", "pad", "stretch"])
def test_the_manuals_lines_of_pillow_prepare_a_file_as_we_do(fit):
    lines = {}
    exec(re.search(r"```py\n(import io.*?)```", (ROOT / "docs/serving.md").read_text(), re.DOTALL)[1], lines)
    options, turned = ImageOptions(size=96, fit=fit), Image.Exif()
    turned[274] = 6
    about = {
        "input": {"shape": [None, 80, 80, 3]},
        "preparation": {"fit": fit, "jpeg_quality": options.quality, "build_options": vars(options)},
    }
    large = photo(0, 450, 600)
    files = [
        encoded(large, "JPEG"),
        encoded(large, "JPEG", exif=turned),
        encoded(edited(large, "grey")),
        encoded(np.dstack([large, large[..., 0]])),
    ]
    for file in files:
        ours = pictures.with_channels(pictures.fit(pictures.prepare(file, options).pixels(), 80, 80, fit), 3)
        assert np.abs(lines["prepare"](io.BytesIO(file), json.loads(json.dumps(about)))[0] - ours).mean() < 1.5
