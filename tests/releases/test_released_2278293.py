"""Each `released/2278293-*` was written by that release, and is never made again. Nor may the makers here change.

Each dataset was built from what its maker in DATASETS puts in `/data/NAME` for night 1, with the options that the
maker returns and `--size=24`. Every input was `backdated` first.

`workspace` is `deploy/night.sh /data/night/images /data/night/workspace` after three nights of `nightly`, with
BUILD_FLAGS. The first two had `TRAIN_FLAGS="--model=a54e77a-backbone --freeze --steps=60 --batch_size=8"`, and
`corrections/fixes.csv` came before the second. The third had `--model=tutorial --steps=1 --image_size=1`, and its
model was refused. Reports, TensorBoard's logs and lock files are left out, here and in the datasets.

`onnx` and `litert` are exports of the second night's run. `predictions` is `shardmill predict --features` with that
ONNX file on `unlabelled("/data/new")`, written to `/data/new/predicted`. `labels` is what its page saved in Chromium,
after a script had accepted two suggestions, typed two labels and left one picture alone.
"""

import io
import json
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import annotated
import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import ROOT, build, command, encoded, index, noise, photo, put, read_with_tensorflow, splits, stripes
from PIL import Image

import beam_pipeline
import shardmill

RELEASED = ROOT / "tests/released"
ONNX, LITERT = RELEASED / "2278293-onnx/stripes.onnx", RELEASED / "2278293-litert/stripes.tflite"
PREDICTIONS, WORKSPACE = RELEASED / "2278293-predictions", RELEASED / "2278293-workspace"
BUILD_FLAGS = "--size=8 --workers=1"
# What the release itself answered for `questions`.
LABELS, PROBABILITIES = ["rows", "columns", "rows", "rows"], [0.975415, 0.885369, 0.997445, 0.966733]


def put_zip(path, files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return put(path, data.getvalue())


def put_tar(path, files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return put(path, data.getvalue())


# Night 2 of each maker adds two pictures, and a class whose name comes before all the others.
def tags(folder, night):
    cell = lambda number: annotated.tags_of(number) + " amber" * (number == 8)  # noqa: E731
    return annotated.table(folder, cell, range(5 + 2 * night)), {"target": "tags"}


def yolo(folder, night):
    root = annotated.yolo(folder / "input", range(5 + 2 * night), annotated.NAMES + ["amber"] * (night - 1))
    if night == 2:
        put(root / "labels/8.txt", "1 0.5 0.45 0.25 0.6\n3 0.8 0.5 0.2 0.4")
    return root, {"corrections": put(folder / "fixes.csv", "label,action,new_label\ngreen,relabel,blue")}


def colour_masks(folder, night):
    root = annotated.masks(folder / "input", range(5 + 2 * night), annotated.COLOURS.get)
    rows = ["name,r,g,b", "sky,0,0,0", "red,230,20,20", "green,20,230,20", "blue,20,20,230"]
    if night == 2:
        rows.append("amber,250,190,0")
        put(root / "masks/8.png", np.uint8([[(20, 230, 20)] * 60 + [(250, 190, 0)] * 60] * 80))
    put(root / "class_dict.csv", "\n".join(rows))
    return root, {"corrections": put(folder / "fixes.csv", "label,action,new_label\ngreen,relabel,red")}


def webdataset(folder, night):
    shards = [{0: 0, 1: 1, 2: 0, 3: 1}, {4: 0, 5: 1, 6: 0}, {7: 1, 8: 2}]
    for number, classes in enumerate(shards[: night + 1]):
        files = {}
        for key, label in classes.items():
            files |= {f"{key}.cls": b"%d" % label, f"{key}.png": encoded(photo(key, 24, 24))}
        put_tar(folder / f"shard-{number:04}.tar", files)
    put(folder / "classnames.txt", "\n".join(["dog", "cat", "ant"][: night + 1]))
    return folder, {}


def zips(folder, night):
    days = ["cat/0 cat/1 dog/2 dog/3", "cat/4 dog/5 dog/6", "cat/7 ant/8"]
    for day, names in enumerate(days[: night + 1]):
        put_zip(folder / f"day{day}.zip", {f"{name}.png": encoded(photo(name, 24, 24)) for name in names.split()})
    return folder, {}


def foreign_paths(folder, night):
    lines = ["path,label"]
    for number, label in enumerate("cat dog cat dog cat dog cat dog ant".split()[: 5 + 2 * night]):
        put(folder / f"copied/roll{number % 2}/{number}.png", photo(number, 24, 24))
        lines.append(f"/mnt/lab/photos/roll{number % 2}/{number}.png,{label}")
    return put(folder / "tables/labels.csv", "\n".join(lines)), {"image_root": folder / "copied"}


DATASETS = {
    "tags": tags,
    "yolo": yolo,
    "colour-masks": colour_masks,
    "webdataset": webdataset,
    "zips": zips,
    "foreign-paths": foreign_paths,
}


def nightly(folder, night):
    for label in ("rows", "columns"):
        for number in range(35 + night):
            put(folder / f"{label}/{number}.png", stripes(label, (label, number), 8))
    put(folder / "rows/mislabelled.png", stripes("columns", "odd", 8))
    return folder


def questions():
    """The third has to be cropped and resized, and the last is of no class."""
    plain = [stripes(label, "new", 8) for label in ("rows", "columns")]
    return [encoded(picture) for picture in (*plain, stripes("rows", "wide", 32)[:24], noise("new"))]


def unlabelled(folder):
    first, second, third, fourth = questions()
    for name, content in {"a.png": first, "d.png": fourth, "e.png": noise("other"), "broken.png": b"no PNG"}.items():
        put(folder / "loose" / name, content)
    return [folder / "loose", put_zip(folder / "more.zip", {"b.png": second, "c.png": third})]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def backdated(paths):
    """Gives files the time that they had when the release read them."""
    for path in paths:
        os.utime(path, (1_700_000_000, 1_700_000_000))


def copied_to(out, name, old_folder, folder):
    """Copies a sample as if it had been made from the files in `folder`."""
    shutil.copytree(RELEASED / f"2278293-{name}", out, symlinks=True)
    for path in [*out.rglob("*.json"), *out.rglob("*.jsonl")]:
        path.write_text(path.read_text("utf-8").replace(old_folder, str(folder)), "utf-8")
    return out


def build_again(data, out, options):
    """Gives the options that had to be repeated in that release."""
    return build(data, out, size=24, image_root=options.get("image_root"))


def manifest_of(dataset):
    return json.loads((dataset / "manifest.json").read_text())


def records_of(dataset):
    return {record["source"].decode(): record for record in read_with_tensorflow(dataset)}


def assert_answers_as_released(model):
    predictor = shardmill.Predictor(model)
    answers = predictor(questions())
    assert predictor.class_names == ["columns", "rows"]
    assert [answer["label"] for answer in answers] == LABELS
    assert [answer["probability"] for answer in answers] == pytest.approx(PROBABILITIES, abs=1e-4)
    assert [answer["unfamiliar"] for answer in answers] == [None] * 4


@pytest.mark.parametrize("model", [ONNX, LITERT], ids=["onnx", "litert"])
def test_an_export_answers_as_it_did(model):
    assert_answers_as_released(model)


def test_an_onnx_export_needs_no_sidecar(tmp_path):
    assert_answers_as_released(shutil.copy(ONNX, tmp_path))


def test_released_predictions_agree_with_fresh_ones(src, out):
    summary = beam_pipeline.predict(ONNX, unlabelled(src), out, features=True)
    released = json.loads((PREDICTIONS / "summary.json").read_text())
    assert summary.keys() >= released.keys() and (released["images"], released["errors"]) == (6, 1)
    for name in ("target", "images", "errors", "unfamiliar", "classes"):
        assert summary[name] == released[name]
    before, after = (pq.read_table(folder / "predictions.parquet").sort_by("source") for folder in (PREDICTIONS, out))
    assert after.select(before.column_names).schema == before.schema
    for old, new in zip(before.to_pylist(), after.to_pylist(), strict=True):
        assert bool(new["error"]) == bool(old.pop("error"))
        for name, value in old.items():
            is_measured = name in ("confidence", "top_probabilities", "features")
            assert new[name] == (pytest.approx(value, abs=1e-3) if is_measured else value), name
    assert sorted(os.listdir(out / "images")) == sorted(os.listdir(PREDICTIONS / "images"))


def test_a_saved_table_of_labels_builds_as_a_further_input(src, out, tmp_path):
    unlabelled(src)
    shutil.copytree(PREDICTIONS, src / "predicted")
    (table,) = copied_to(tmp_path / "saved", "labels", "/data/new", src).iterdir()
    manifest = build([nightly(tmp_path / "stripes", 1), table], out, size=8)
    assert (manifest.records, manifest.labels) == (73 + 4, ["columns", "mêlé", "rows"])
    predicted = pq.read_table(PREDICTIONS / "predictions.parquet").to_pylist()
    names = {row["digest"]: Path(row["source"]).name for row in predicted}
    labels = {names[row["digest"]]: row["label"] for row in index(out) if row["digest"] in names}
    assert labels == {"a.png": "rows", "b.png": "columns", "c.png": "columns", "d.png": "mêlé"}


def test_a_workspace_takes_an_idle_night_and_keeps_its_model(tmp_path):
    workspace = copied_to(tmp_path / "workspace", "workspace", "/data/night", tmp_path)
    backdated(contents(images := nightly(tmp_path / "images", 3)))
    before = contents(workspace)
    places = f"--input={images}", f"--workspace={workspace}"
    done = command("-m", "beam_pipeline", "night", *places, *BUILD_FLAGS.split(), "--steps=must_not_train")
    assert done.returncode == 0, done.stderr
    assert contents(workspace).items() >= before.items() and manifest_of(workspace / "data")["version"] == 3
    assert os.readlink(workspace / "model.onnx") == "models/v2.onnx"
    assert_answers_as_released(workspace / "model.onnx")


@pytest.mark.parametrize("name", DATASETS)
def test_an_unchanged_input_makes_no_version(src, out, name):
    data, options = DATASETS[name](src, 1)
    copied_to(out, name, f"/data/{name}", src)
    backdated(contents(src))
    assert build_again(data, out, options).version == 1
    DATASETS[name](src, 1)  # The same files with new times, which are read again.
    assert build(None, out).version == 1 and (out / "v1/recipe.yaml").exists()


def classes_in(record):
    """The class ids of a record of any target."""
    if mask := record.get("image/segmentation/class/encoded"):
        return set(np.unique(Image.open(io.BytesIO(mask))).tolist()) - {255}
    (key,) = record.keys() & {"label", "tags", "image/object/class/label"}
    return set(np.ravel(record[key]).tolist())


# The labels that the release gave, the new label, and the class ids of each new record.
GROWN = {
    "tags": (["blue", "green", "red"], "amber", {"images/7.jpg": {2}, "images/8.jpg": {1, 3}}),
    # Boxes count from 1. The inherited corrections make the green of picture 8 blue here, and red in its mask.
    "yolo": (["red", "blue"], "amber", {"images/7.jpg": {1}, "images/8.jpg": {2, 3}}),
    "colour-masks": (["sky", "red", "green", "blue"], "amber", {"images/7.jpg": {0, 1}, "images/8.jpg": {1, 4}}),
    "webdataset": (["cat", "dog"], "ant", {"shard-0002.tar/7.png": {0}, "shard-0002.tar/8.png": {2}}),
    "zips": (["cat", "dog"], "ant", {"day2/cat/7.png": {0}, "day2/ant/8.png": {2}}),
    "foreign-paths": (["cat", "dog"], "ant", {"roll1/7.png": {1}, "roll0/8.png": {2}}),
}


@pytest.mark.parametrize("name", DATASETS)
def test_a_dataset_grows_and_keeps_its_ids_splits_and_records(src, out, name):
    DATASETS[name](src, 1)
    old_files = contents(src)
    data, options = DATASETS[name](src, 2)
    backdated(path for path, content in old_files.items() if path.read_bytes() == content)
    sample, (labels, new_label, new_classes) = RELEASED / f"2278293-{name}", GROWN[name]
    manifest = build_again(data, copied_to(out, name, f"/data/{name}", src), options)
    assert (manifest.version, manifest.target) == (2, manifest_of(sample).get("target", "class"))
    assert (manifest_of(sample)["labels"], manifest.labels) == (labels, [*labels, new_label])
    assert manifest.changes == {"added": 2, "changed": 0, "renamed": 0, "removed": 0, "unchanged": 7}
    assert splits(out).items() > splits(sample).items()
    before, after = records_of(sample), records_of(out)
    assert len(before) == 7 and {source: after[source] for source in before} == before
    assert {source: classes_in(after[source]) for source in after.keys() - before.keys()} == new_classes
