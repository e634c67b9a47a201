"""What holds for every kind of input: previews, several inputs, no labels, and keeping to the last version."""

import json
import shutil

import numpy as np
import pytest
from helpers import ROOT, build, expanded, label_folders, listed, noise, outline, put, scans, sizes, splits, splits_by

import trainer
from beam_pipeline import read_dataframe
from beam_pipeline.cli import main
from beam_pipeline.launch.preview import make_preview
from shardmill import ShardmillError, UsageError
from shardmill.format.manifest import Dataset
from trainer import cli as trainer_cli


def said(capsys, *words):
    assert main(["build", "--workers=1", *map(str, words)]) == 0
    return capsys.readouterr().out.splitlines()


def test_the_preview_says_what_the_summary_opens_with_and_writes_nothing(src, out, capsys):
    for part in ("train", "val"):
        label_folders(src / "pets" / part, cat=1, dog=1)
    preview = said(capsys, "--input", src, "--output", out, "--preview")
    assert "  pets/val/dog/0.png -> dog, eval" in preview and not out.exists()
    places = "pets/train/{label}/**/* (train), pets/val/{label}/**/* (eval)"
    opening = f"Read {src} as the images {places}, with labels in 'label'."
    assert preview[0] == said(capsys, "--input", src, "--output", out, "--duplicates=keep")[0] == opening


def test_a_new_folder_cannot_change_what_the_others_mean(src, out, capsys):
    label_folders(src / "pets", cat=10, dog=10)
    build(src, out)
    label_folders(src / "misc", ant=2, bee=2)
    told = " ".join(said(capsys, "--output", out))
    assert Dataset.open(out).manifest.version == 1 and "4 images that the recipe does not explain" in told
    assert '{files: "misc/{label}/**/*", label: "{label}"}' in told
    assert build(src, out, labels="folder").labels == ["cat", "dog", "misc", "pets"]


def test_a_new_part_or_a_rearranged_input_is_followed_only_when_asked(pets, out, tmp_path):
    build(pets, out)
    shutil.move(shutil.move(pets, tmp_path / "train"), put(pets / "README", "").parent)
    with pytest.raises(ShardmillError, match="(?s)rearranged.*--recipe=auto"):
        build(pets, out)
    assert build(pets, out, recipe="auto").changes["renamed"] == 20
    label_folders(pets / "val", cat=1, dog=1)
    assert outline(listed(pets, tmp_path, out)[1]) == "cat dog: free 20"
    assert outline(listed(pets, tmp_path, out, recipe="auto")[1]) == "cat dog: train 20, eval 2"


def test_a_released_dataset_keeps_a_reading_that_would_now_differ(src, out, tmp_path):
    shutil.copytree(ROOT / "tests/released/format-1", out)
    for name in expanded("{cat,dog}/{train,test}/{0..4}.png"):
        put(src / name)
    request, found = listed(src, tmp_path, out)
    assert outline(found) == "cat dog: free 20"
    assert request.recipe.as_dict()["parts"] == [{"files": "{label}/**/*", "label": "{label}"}]


def test_a_forgotten_group_and_size_are_in_the_recipe(src, out, capsys):
    build(scans(src, 6), out, group="patient", size=4)
    said(capsys, "--input", scans(src, 20), "--output", out)
    assert list(Dataset.open(out).manifest.shapes) == ["4x4x3"]
    assert [len(found) for found in splits_by(out, "group").values()] == [1] * 20
    build(scans(src, 20), out, group="none")
    assert list(splits_by(out, "group")) == [""]


def test_several_inputs_are_one_dataset(pets, out, tmp_path, capsys):
    table = put(tmp_path / "more/new.csv", "path,label,age\na.png,cat,3\nb.png,owl,4")
    for name in ("a.png", "b.png"):
        put(tmp_path / "more" / name)
    build(pets, out)
    before = splits(out, "digest")
    result = json.loads(said(capsys, "--input", pets, "--input", table, "--output", out, "--json")[0])
    assert result["labels"] == ["cat", "dog", "owl"] and splits(out, "digest").items() > before.items()
    frame = read_dataframe(out).set_index("source")
    assert (frame["age"].dropna().to_dict(), len(frame)) == ({"new.csv/a.png": 3, "new.csv/b.png": 4}, 22)
    assert build([table, pets], out).version == 2


def test_a_table_of_paths_and_labels_joins_one_whose_columns_are_named_by_flags(src, out, tmp_path):
    table = scans(src, 6)
    put(table, table.read_text().replace("path,label", "scan,finding"))
    build(table, out, group="patient", path_column="scan", label_column="finding")
    before = splits_by(out, "group")
    labels = put(tmp_path / "labels.jsonl", json.dumps({"path": str(put(tmp_path / "new/0.png")), "label": "rows"}))
    manifest = build([table, labels], out)
    assert (manifest.records, manifest.labels) == (19, ["columns", "rows"])
    assert splits_by(out, "group").items() >= before.items()
    assert splits_by(out, "group")[""] == {"train"}
    misspelled = put(tmp_path / "more.csv", f"scan,finding,patent\n{put(tmp_path / 'new/1.png')},rows,p1")
    with pytest.raises(UsageError, match="Did you mean patent"):
        build([table, labels, misspelled], out)


def test_inputs_named_as_parts_are_parts_and_must_not_overlap(src, tmp_path):
    inputs = [label_folders(src / part, cat=count, dog=count) for part, count in (("train", 3), ("test", 1))]
    assert outline(listed(inputs, tmp_path)[1]) == "cat dog: train 6, eval 2"
    with pytest.raises(UsageError, match="read twice"):
        listed([src, inputs[0]], tmp_path)


def test_images_without_labels(src, out, tmp_path, capsys):
    manifest = build(scans(src, 10), out, label_column="none")
    assert (sizes(manifest), "label" in manifest.schema) == ({"train": 21, "eval": 9}, False)
    assert [column.name for column in manifest.columns] == ["label", "patient", "age"]
    (images,) = trainer.load(out, "eval")
    assert images.shape == (9, 8, 8, 3)
    assert trainer_cli.main(["train", f"--data={out}", f"--run={tmp_path}/run", "--verbose"]) == 1
    assert "train needs labels" in capsys.readouterr().err


def test_twelve_bits_in_sixteen(src, out):
    values = noise(0, channels=1).astype(np.uint16) * 16 + 15
    put(src / "a/0.png", values)
    assert "bit" not in " ".join(build(src, out, split="none").warnings)
    ((images, _),) = trainer.load(out, "all")
    assert np.array_equal(images[0], noise(0, channels=1))


def test_a_preview_gives_the_warnings_of_the_build(src, out):
    for number in range(4):
        put(src / f"cat/{number}.png", noise(number, 15, 60))
    put(src / "cat/scan.dcm", "")
    shown = make_preview([src], None, {"size": 8, "fit": "crop"}).warnings
    built = build(src, out, size=8, fit="crop").warnings
    assert shown == [f"In a sample: {warning}" for warning in built] and len(built) == 3
    assert "cuts off 75% of the typical image" in built[1] and "--fit=pad" in built[1]
    assert len(build(src, out, size=8, fit="pad").warnings) == 2
