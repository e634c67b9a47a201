"""Each `released/cdaedfd-*` was written by that release, and is never made again. Nor may the makers here change.

Each dataset was built from what its maker in DATASETS puts in `/data/NAME` for night 1, with the options that the
maker returns and `--size=24`. Every input was `backdated` first.

`boxes-run` and `mask-run` were trained on `format-2-boxes` and `format-2-mask`, with `--model=a54e77a-backbone
--image_size=56 --steps=300`. To keep them small, the head's widths in `trainer/models/dense.py` were set to 12 for
that. `boxes-onnx` and `mask-onnx` are their exports. Each `answers.json` holds what the release's `Predictor` said
about `scenes`, in the form of `plain`.

`workspace` is `shardmill night` on `nightly("/data/night/images", 1)` and `inbox("/data/night/inbox")` after two
nights, with `--size=8 --workers=1 --model=a54e77a-backbone --freeze --steps=60 --batch_size=8`. Between them a script
wrote LABELLED to `labels/`, in the form in which that release's page of predictions saves labels.

Reports, logs and lock files are left out everywhere.
"""

import io
import json
import os
import shutil
from pathlib import Path

import annotated
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import build, command, encoded, expanded, index, photo, put, put_idx, splits, splits_by, stripes
from test_released_2278293 import (
    RELEASED,
    backdated,
    classes_in,
    contents,
    manifest_of,
    nightly,
    questions,
    records_of,
)

import shardmill
import trainer
from beam_pipeline.night.workspace import Workspace
from shardmill.images import pictures

WORKSPACE = RELEASED / "cdaedfd-workspace"
LABELLED = {"0.png": "rows", "1.png": "columns", "2.png": "rows"}
# What the workspace's model answered for `questions` in the release itself.
LABELS, PROBABILITIES = ["rows", "columns", "rows", "rows"], [0.933577, 0.826084, 0.986060, 0.868995]


# Night 1 of each maker has seven pictures. Night 2 adds two, and a class whose name comes before all the others.
def numbered(night):
    return list(enumerate("cat dog cat dog cat dog cat dog ant".split()[: 5 + 2 * night]))


def boxes_of(number):
    return annotated.objects(number) + [("amber", 90, 62, 110, 78)] * (number == 8)


def coco(folder, night):
    names = annotated.NAMES + ["amber"] * (night - 1)
    categories = [{"id": 3 * place + 1, "name": name} for place, name in enumerate(names)]
    for subset, numbers in {"train2017": [0, 1, 2, 3, 4, 8], "val2017": [5, 6, 7]}.items():
        images, found = [], []
        for number in (number for number in numbers if number < 5 + 2 * night):
            annotated.scene(folder / f"{subset}/{number}.jpg", number)
            images.append({"id": 90 - number, "file_name": f"{number}.jpg", "width": 120, "height": 80})
            for name, a, b, c, d in boxes_of(number):
                box = {"category_id": 3 * names.index(name) + 1, "bbox": [a, b, c - a, d - b]}
                found.append(box | {"id": len(found) + 1, "image_id": 90 - number, "iscrowd": int(number == 4)})
        document = {"images": images, "annotations": found, "categories": categories}
        put(folder / f"annotations/instances_{subset}.json", json.dumps(document))
    return folder, {}


def box_table(folder, night):
    lines = ["filename,class,xmin,ymin,xmax,ymax,video"]
    for number in range(5 + 2 * night):
        annotated.scene(folder / f"images/{number}.jpg", number)
        lines += [",".join(map(str, (f"{number}.jpg", *box, f"clip{number % 4}"))) for box in boxes_of(number)]
    put(folder / "boxes.csv", "\n".join(lines))
    return folder, {"group": "video"}


def voc_lists(folder, night):
    """No list names picture 9."""
    for number in [*range(5 + 2 * night), 9]:
        annotated.scene(folder / f"JPEGImages/{number}.jpg", number)
        annotated.voc_file(folder / f"Annotations/{number}.xml", boxes_of(number))
    lists = {"train": "0128", "val": "347", "trainval": "0123478", "test": "56"}
    for name, numbers in lists.items():
        put(folder / f"ImageSets/Main/{name}.txt", "".join(f"{one}\n" for one in numbers if int(one) < 5 + 2 * night))
    return folder, {}


def shards(night):
    """The part, the place and the pictures of each shard, with class ids that count dog, cat, ant."""
    every = [("train", 0, {0: 1, 1: 0, 2: 1, 3: 0, 4: 1}), ("validation", 0, {5: 0, 6: 1}), ("train", 1, {7: 0, 8: 2})]
    return every[: night + 1]


def hub_parquet(folder, night):
    names = ["dog", "cat", "ant"][: night + 1]
    features = {"image": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
    for part, place, classes in shards(night):
        images = [{"bytes": encoded(photo(key, 24, 24)), "path": f"{key}.png"} for key in classes]
        table = pa.table({"image": images, "label": list(classes.values()), "age": [30 + key for key in classes]})
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
        pq.write_table(table, data := io.BytesIO(), row_group_size=3, compression="none")
        put(folder / f"data/{part}-{place:05}.parquet", data.getvalue())
    return folder, {}


def slim(folder, night):
    import tensorflow as tf

    put(folder / "labels.txt", "".join(["0:dog\n", "1:cat\n", "2:ant\n"][: night + 1]))
    for part, place, classes in shards(night):
        with tf.io.TFRecordWriter(str(folder / f"pets_{part}_{place:05}-of-00002.tfrecord")) as writer:
            for key, label in classes.items():
                features = (example := tf.train.Example()).features.feature
                features["image/encoded"].bytes_list.value.append(encoded(photo(key, 24, 24)))
                features["image/format"].bytes_list.value.append(b"png")
                features["image/class/label"].int64_list.value.append(label)
                writer.write(example.SerializeToString(deterministic=True))
    return folder, {}


def idx(folder, night):
    """Its labels are their own ids, so the new one comes last. No picture has the label 0."""
    train = {0: 1, 1: 2, 2: 1, 3: 2, 4: 1} | ({7: 2, 8: 3} if night == 2 else {})
    for name, classes in {"train": train, "t10k": {5: 2, 6: 1}}.items():
        images = np.stack([photo(key, 24, 24)[..., 0] for key in classes])
        put_idx(folder, name, images, list(classes.values()), packed=False)
    return folder, {}


def split_folders(folder, night):
    for number, label in numbered(night):
        put(folder / f"{'val' if number in (5, 6, 7) else 'train'}/{label}/{number}.png", photo(number, 24, 24))
    for name in expanded("test/{a,b}.png"):
        put(folder / name, photo(name, 24, 24))
    return folder, {}


def regex(folder, night):
    for number, label in numbered(night):
        put(folder / f"ward{number % 3}/p{number % 4}_{label}_{number}.png", photo(number, 24, 24))
    return folder, {"labels": r"(?P<group>p\d+)_(?P<label>[a-z]+)_"}


def table(folder, night):
    lines = ["path,label,weight,note"]
    for number, label in numbered(night):
        put(folder / f"images/{number}.png", photo(number, 24, 24))
        lines.append(f"images/{number}.png,{label},{number + 0.5},seen {number} times")
    return put(folder / "labels.csv", "\n".join(lines)), {}


DATASETS = {
    "coco": coco,
    "box-table": box_table,
    "voc-lists": voc_lists,
    "hub-parquet": hub_parquet,
    "slim": slim,
    "idx": idx,
    "split-folders": split_folders,
    "regex": regex,
    "table": table,
}


def inbox(folder):
    for number in range(6):
        put(folder / f"{number}.png", stripes(["rows", "columns"][number % 2], ("inbox", number), 8))
    return folder


def scenes(folder):
    """The second has to be turned upright."""
    return [annotated.scene(folder / "plain.jpg", 2), annotated.scene(folder / "turned.jpg", 6, orientation=6)]


def plain(answer):
    """An answer as JSON holds it. A mask is a text for every fourth row, with a digit for each pixel."""
    if "mask" in answer:
        return ["".join(map(str, row)) for row in answer["mask"][::4]]
    return [[box["label"], box["score"], *box["box"]] for box in answer["boxes"]]


def copied_to(out, name, old_folder, folder):
    """Copies a sample as if it had been made from the files in `folder`."""
    shutil.copytree(RELEASED / f"cdaedfd-{name}", out, symlinks=True)
    for path in [*out.rglob("*.json"), *out.rglob("*.jsonl")]:
        path.write_text(path.read_text("utf-8").replace(old_folder, str(folder)), "utf-8")
    return out


def assert_answers_as_released(answers, target):
    released = json.loads((RELEASED / f"cdaedfd-{target}-onnx/answers.json").read_text())
    for new, old in zip(map(plain, answers), released, strict=True):
        if target == "mask":  # Another processor may tip a pixel that lies between two classes.
            assert np.mean([a == b for a, b in zip("".join(new), "".join(old), strict=True)]) > 0.995
        else:
            assert old and new == [pytest.approx(box, abs=0.02) for box in old]


@pytest.mark.parametrize("target", ["boxes", "mask"])
def test_an_export_answers_as_it_did(src, tmp_path, target):
    model = RELEASED / f"cdaedfd-{target}-onnx/scenes.onnx"
    for path in (model, shutil.copy(model, tmp_path)):  # The copy has no sidecar.
        assert_answers_as_released(shardmill.Predictor(path)(scenes(src)), target)


@pytest.mark.parametrize(("target", "score"), [("boxes", "mean_average_precision"), ("mask", "mean_iou")])
def test_a_run_predicts_and_evaluates_as_it_did(src, tmp_path, target, score):
    run = shutil.copytree(RELEASED / f"cdaedfd-{target}-run", tmp_path / "run")
    assert_answers_as_released(trainer.predict(run, scenes(src)), target)
    before = json.loads((run / "metrics.json").read_text())
    after = trainer.evaluate(run, RELEASED / f"format-2-{target}")
    assert after.keys() >= before.keys() and after["per_class"].keys() == before["per_class"].keys()
    assert (after["examples"], after["unseen"]["examples"]) == (before["examples"], before["unseen"]["examples"])
    assert before[score] > 0.1 and after[score] == pytest.approx(before[score], abs=0.005)


@pytest.fixture
def workspace(tmp_path):
    """A copy of the sample beside its `images` and its `inbox`, with the times that the release saw."""
    copy = copied_to(tmp_path / "workspace", "workspace", "/data/night", tmp_path)
    (copy / "corrections").mkdir(exist_ok=True)  # Git keeps no empty folder.
    backdated([*contents(nightly(tmp_path / "images", 1)), *contents(inbox(tmp_path / "inbox"))])
    backdated((copy / "labels").glob("*.jsonl"))
    for row in index(copy / "data"):  # The night itself copied the labelled pictures.
        if row["source"].startswith("labels/"):
            os.utime(copy / row["source"], ns=(0, row["stamp"]))
    return copy


def test_a_workspace_takes_an_idle_night_and_keeps_its_model(workspace, tmp_path):
    kept = lambda: [contents(workspace / name) for name in ("labels", "runs", "models", "verdicts")]  # noqa: E731
    before, data = kept(), contents(workspace / "data")
    places = [f"--input={tmp_path}/images", f"--inbox={tmp_path}/inbox", f"--workspace={workspace}"]
    done = command("-m", "beam_pipeline", "night", *places, "--size=8", "--workers=1", "--model=must_not:train")
    assert done.returncode == 0, done.stderr
    assert kept() == before and contents(workspace / "data").items() >= data.items()
    assert (manifest_of(workspace / "data")["version"], os.readlink(workspace / "model.onnx")) == (2, "models/v2.onnx")
    nights = json.loads((workspace / "nights.json").read_text())
    assert [night["outcome"] for night in nights] == ["exported", "exported", "unchanged"]
    assert nights[-1]["arrivals"]["pictures"] == 0
    old, new = (
        pq.read_table(folder / "predictions/predictions.parquet").sort_by("digest").select(["digest", "predicted"])
        for folder in (WORKSPACE, workspace)
    )
    assert len(old) == 6 and new == old
    answers = shardmill.Predictor(workspace / "model.onnx")(questions())
    assert [answer["label"] for answer in answers] == LABELS
    assert [answer["probability"] for answer in answers] == pytest.approx(PROBABILITIES, abs=1e-4)


def test_the_dataset_of_a_workspace_stays_and_takes_another_label(workspace, tmp_path, monkeypatch):
    inputs, data = [tmp_path / "images", workspace / "labels"], workspace / "data"
    with monkeypatch.context() as patch:
        patch.delattr(pictures, "prepare")
        assert build(inputs, data, size=8).version == 2
    predicted = pq.read_table(workspace / "predictions/predictions.parquet").to_pylist()
    digest = next(row["digest"] for row in predicted if row["source"].endswith("3.png"))
    saved = {"path": f"{tmp_path}/inbox/3.png", "digest": digest, "label": "columns"}
    put(workspace / "labels/labels-later.jsonl", json.dumps(saved))
    manifest = build(inputs, data, size=8)
    assert (manifest.version, manifest.labels) == (3, ["columns", "rows"])
    assert manifest.changes == {"added": 1, "changed": 0, "renamed": 0, "removed": 0, "unchanged": 73 + 3}
    assert splits(data).items() > splits(WORKSPACE / "data").items()
    assert records_of(data).items() > records_of(WORKSPACE / "data").items()
    labels = {Path(row["source"]).name: row["label"] for row in index(data) if row["source"].startswith("labels/")}
    assert labels == LABELLED | {"3.png": "columns"}


@pytest.mark.parametrize("name", DATASETS)
def test_an_unchanged_input_makes_no_version_and_is_not_decoded(src, out, name, monkeypatch):
    data, _ = DATASETS[name](src, 1)  # The migrated recipe has the options.
    copied_to(out, name, f"/data/{name}", src)
    backdated(contents(src))
    with monkeypatch.context() as patch:
        patch.delattr(pictures, "prepare")
        assert build(None, out).version == 1
    DATASETS[name](src, 1)  # The same files with new times, which are read again.
    assert build(data, out, size=24).version == 1
    again = build(None, out.with_name("again"), recipe=out / "v1/recipe.yaml")
    assert again.fingerprint == manifest_of(out)["fingerprint"]


# The labels that the release gave, the new label, and the split and the class ids of each new record.
PETS, COLOURS = (["cat", "dog"], "ant"), (["blue", "green", "red"], "amber")
GROWN = {
    # Boxes count from 1.
    "coco": (annotated.NAMES, "amber", {"val2017/7.jpg": ("eval", {1}), "train2017/8.jpg": ("train", {2, 4})}),
    "box-table": (*COLOURS, {"images/7.jpg": ("train", {3}), "images/8.jpg": ("train", {2, 4})}),
    "voc-lists": (*COLOURS, {"JPEGImages/7.jpg": ("eval", {3}), "JPEGImages/8.jpg": ("train", {2, 4})}),
    "hub-parquet": (*PETS, {f"data/train-00001.parquet#{row}": ("train", {row + 1}) for row in (0, 1)}),
    "slim": (*PETS, {f"pets_train_00001-of-00002.tfrecord#{row}": ("train", {row + 1}) for row in (0, 1)}),
    "idx": (["0", "1", "2"], "3", {f"train-images-idx3-ubyte#{row}": ("train", {row - 3}) for row in (5, 6)}),
    "split-folders": (*PETS, {"val/dog/7.png": ("eval", {1}), "train/ant/8.png": ("train", {2})}),
    "regex": (*PETS, {"ward1/p3_dog_7.png": ("eval", {1}), "ward2/p0_ant_8.png": ("train", {2})}),
    "table": (*PETS, {"images/7.png": ("eval", {1}), "images/8.png": ("train", {2})}),
}


@pytest.mark.parametrize("name", DATASETS)
def test_a_dataset_grows_and_keeps_its_ids_splits_and_records(src, out, name):
    DATASETS[name](src, 1)
    old_files = contents(src)
    data, options = DATASETS[name](src, 2)
    backdated(path for path, content in old_files.items() if path.read_bytes() == content)
    sample, (labels, new_label, added) = RELEASED / f"cdaedfd-{name}", GROWN[name]
    manifest = build(data, copied_to(out, name, f"/data/{name}", src), size=24)
    assert (manifest.version, manifest.target) == (2, manifest_of(sample).get("target", "class"))
    assert (manifest_of(sample)["labels"], manifest.labels) == (labels, [*labels, new_label])
    assert manifest.changes == {"added": 2, "changed": 0, "renamed": 0, "removed": 0, "unchanged": 7}
    assert (split := splits(out)).items() > splits(sample).items()
    before, after = records_of(sample), records_of(out)
    assert len(before) == 7 and {source: after[source] for source in before} == before
    assert {source: (split[source], classes_in(after[source])) for source in after.keys() - before.keys()} == added
    if options:  # Both new pictures join one of the four groups.
        assert len(groups := splits_by(out, "group")) == 4 and groups == splits_by(sample, "group")


def test_the_first_format_of_a_workspaces_state_opens(workspace):
    """`released/state-1.json` is what the first night makes of the sample's `verdicts`."""
    shutil.rmtree(workspace / "verdicts")
    (workspace / "model.onnx").unlink()
    stored = json.loads((RELEASED / "state-1.json").read_text()) | {"in_use": "v1"}
    put(workspace / "state.json", json.dumps(stored))
    (opened := Workspace(workspace)).prepare()
    assert (opened.outcome("v2"), opened.verdict("v2").against) == ("exported", "v1")
    assert os.readlink(workspace / "model.onnx") == "models/v1.onnx"
