"""`shardmill.Predictor`, and the pipeline that runs it over any input."""

import io
import json
import re
import shutil
import tarfile

import apache_beam as beam
import numpy as np
import onnx
import pandas as pd
import pytest
from helpers import ROOT, build, command, edited, encoded, files_under, photo, put, striped_folder, stripes
from PIL import Image

import beam_pipeline
import trainer
from beam_pipeline.cli import main
from beam_pipeline.options import PredictOptions
from beam_pipeline.prediction.job import PredictJob
from shardmill import Predictor, ShardmillError, UsageError, storage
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
FORKED = """
import os, signal, sys, shardmill
predictor = shardmill.Predictor(sys.argv[1])
predictor(sys.argv[2:] * 8)
if not os.fork():
    signal.alarm(60)
    print(predictor(sys.argv[2:] * 8)[0]["label"], flush=True)
    os._exit(0)
os.wait()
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
    assert main([*words, f"--output={src}/rows"]) == 1 and "already holds" in capsys.readouterr().err


@pytest.mark.parametrize("where", ["disk", "bucket"])
def test_an_earlier_result_is_brought_up_to_date(exported, src, tmp_path, request, where):
    output = tmp_path / "p" if where == "disk" else request.getfixturevalue("bucket")

    def updated(model=exported):
        summary = beam_pipeline.predict(model, src, output)
        table = pd.read_parquet(io.BytesIO(storage.read(summary["predictions"]))).set_index("source").sort_index()
        return summary, table

    put(striped_folder(src, 3) / "broken.png", b"no")
    updated()
    (src / "rows/0.png").unlink()
    put(src / "rows/1.png", stripes("columns", "changed"))
    put(src / "new.png", stripes("rows", "new"))
    summary, table = updated()
    assert (summary["images"], summary["unchanged"], summary["classes"]) == (7, 4, {"columns": 4, "rows": 2})
    assert table.equals(predicted(exported, src, tmp_path / "fresh").sort_index())
    assert storage.read(summary["report"]).count(b'class="large card"') == 6
    assert updated(ROOT / "tests/released/2278293-onnx/stripes.onnx")[0]["unchanged"] == 0


def test_one_picture_is_an_input_and_labelled_ones_are_not_offered(trained, exported, tmp_path):
    known, new = trained[0] / "images/rows/0.png", put(tmp_path / "new.png", stripes("columns", "new"))
    summary = beam_pipeline.predict(exported, [known, new], tmp_path / "p", labelled=trained[0] / "data")
    assert (summary["classes"], summary["to_label"]["familiar"]) == ({"columns": 1, "rows": 1}, 1)
    assert str(new) in (page := (tmp_path / "p/report.html").read_text()) and page.count('class="large card"') == 1


def test_a_picture_of_a_dropped_class_is_offered_but_a_dropped_picture_is_not(exported, src, out, tmp_path):
    unsure = put(striped_folder(src, 3) / "unsure/a.png", stripes("rows", "unsure"))
    build(src, out, corrections=put(tmp_path / "fixes.csv", "source,label,action\n,unsure,drop\nrows/0.png,,drop\n"))
    beam_pipeline.predict(exported, [unsure, src / "rows/0.png"], tmp_path / "p", labelled=out)
    assert str(unsure) in (page := (tmp_path / "p/report.html").read_text()) and page.count('class="large card"') == 1


@pytest.mark.parametrize(("loose", "named"), [(2, "0.png, 1.png"), (12, "upload.zip")])
def test_pictures_that_are_not_read_beside_an_archive_are_named(exported, src, tmp_path, loose, named):
    for number in range(loose):
        put(src / f"{number}.png")
    shutil.make_archive(src / "upload", "zip", striped_folder(tmp_path / "packed", 3))
    (warning,) = PredictJob.from_inputs(exported, src, tmp_path / "p", PredictOptions()).source.warnings
    assert named in warning.replace(f"{src}/", "")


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
    before = {path: path.read_bytes() for path in tmp_path.glob("p/[!.]*")}
    put(src / "new.png", stripes("rows", "new"))
    assert command("-c", KILLED, *words).returncode == 9 and all(path.read_bytes() == before[path] for path in before)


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


@pytest.mark.parametrize("release", ["today", "2278293"])
def test_a_changed_weight_is_noticed(exported, tmp_path, release):
    model = exported if release == "today" else ROOT / "tests/released/2278293-onnx/stripes.onnx"
    weight = max((one.raw_data for one in onnx.load(model).graph.initializer), key=len)
    damaged = put(tmp_path / "m.onnx", model.read_bytes().replace(weight, bytes([weight[0] ^ 1]) + weight[1:]))
    if release != "today":  # Only the file beside it has the hash.
        shutil.copy(f"{model}.json", f"{damaged}.json")
    with pytest.raises(ShardmillError, match="damaged"):
        Predictor(damaged)


def test_outputs_that_are_not_finite_are_an_error(exported, tmp_path):
    model = onnx.load(exported)
    weight = max(model.graph.initializer, key=lambda one: len(one.raw_data))
    weight.raw_data = b"\xff" * len(weight.raw_data)
    del model.metadata_props[-1]
    with pytest.raises(ShardmillError, match="not finite"):
        Predictor(put(tmp_path / "m.onnx", model.SerializeToString()))(stripes("rows", 0))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": ["a", "b", "c"]}, "has 3 labels, and the model gives 2"),
        ({"target": "depth"}, "'depth' is none of"),
        ({"target": "tags"}, "0 thresholds"),
        ({"input": {"shape": [None, 8]}}, "input.shape"),
    ],
)
def test_a_description_must_fit_its_model(tmp_path, change, message):
    model = shutil.copy(released := ROOT / "tests/released/2278293-litert/stripes.tflite", tmp_path)
    put(f"{model}.json", json.dumps(json.loads(storage.read(f"{released}.json")) | change))
    with pytest.raises(ShardmillError, match=message):
        Predictor(model)


def test_a_predictor_answers_after_a_fork(trained, exported):
    done = command("-c", FORKED, exported, trained[0] / "images/rows/0.png")
    assert done.stdout == "rows\n", done.stderr


def test_a_quantized_onnx_file_has_integer_weights_and_the_same_answers(photo_run, tmp_path):
    found = trainer.export(photo_run, tmp_path / "m.onnx", quantize=True)
    assert "MatMulInteger" in {node.op_type for node in onnx.load(found["path"]).graph.node}
    assert found["largest_difference"] < 0.1 and "label" in Predictor(found["path"])(stripes("rows", 0))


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
    exec(re.search(r"```py\n(import numpy as np.*?)```", (ROOT / "docs/serving.md").read_text(), re.DOTALL)[1], lines)
    options, turned = ImageOptions(size=96, fit=fit, encoding="raw"), Image.Exif()
    turned[274] = 6
    about = {
        "input": {"shape": [None, 80, 80, 3]},
        "preparation": {"fit": fit, "build_options": vars(options)},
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
