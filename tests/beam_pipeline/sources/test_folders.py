import itertools
import operator
import os
import unicodedata

import pytest
from helpers import build, encoded, label_folders, noise, put, read_with_tensorflow, rejects, splits

from shardmill import ShardmillError
from shardmill.images import image_names


def test_litter_and_sidecars_are_passed_over(pets, out):
    hidden = [".DS_Store", "cat/._0.png", "__MACOSX/cat/0.png", "cat/.ipynb_checkpoints/0.png"]
    for name in [*hidden, "cat/Thumbs.db", "README.md", "LICENSE", "cat/0.xml", "dog/0.xml", "dog/notes.odd"]:
        put(pets / name, "not an image")
    manifest = build(pets, out)
    assert (manifest.labels, manifest.records, manifest.rejected) == (["cat", "dog"], 20, 0)
    assert manifest.passed_over == {"hidden": 4, ".db": 1, ".md": 1, "": 1, ".xml": 2, ".odd": 1}


def test_files_are_read_by_content_at_any_depth(src, out):
    names = {"a.jpg": "PNG", "b.JPG": "GIF", "c.jfif": "JPEG", "d": "BMP", "e.001": "WEBP", "deep/er/f.tif": "TIFF"}
    for name, form in names.items():
        put(src / "x" / name, encoded(noise(name), form))
    assert build(src, out).labels == ["x"]
    assert splits(out).keys() == {f"x/{name}" for name in names}


def test_names_are_literal_and_labels_are_nfc(tmp_path):
    src, out = tmp_path / "in [1] *", tmp_path / "out [1] ? %s"
    names = ["café", "c[1]", "c1", "猫 100%", "개"]
    label_folders(src, **dict.fromkeys(names, 2))
    put(src / unicodedata.normalize("NFD", "café") / "more.png")
    manifest = build(src, out)
    assert sorted(manifest.labels) == sorted(names)
    assert len(read_with_tensorflow(out)) == 11


def test_links_are_followed_and_loops_end(pets, out, tmp_path):
    (pets / "bird").symlink_to(label_folders(tmp_path / "elsewhere", bird=3) / "bird")
    (pets / "cat/loop").symlink_to(pets)
    (pets / "dog/up").symlink_to(tmp_path)
    (pets / "dog/gone.png").symlink_to("nowhere")
    (pets / "dog/itself.png").symlink_to("itself.png")
    assert build(pets, out).records == 23
    assert ["broken link" in rejects(out)[f"dog/{name}.png"] for name in ("gone", "itself")] == [True, True]


def test_a_folder_nested_deeper_than_python_recurses(pets, out):
    folders = list(itertools.accumulate(["d"] * 1200, operator.truediv, initial=pets / "cat"))[1:]
    for folder in folders:
        folder.mkdir()
    deepest = put(folders[-1] / "deep.png")
    try:
        assert build(pets, out).records == 21
    finally:  # pytest could not clear it.
        deepest.unlink()
        for folder in reversed(folders):
            folder.rmdir()


def test_lone_and_empty_labels_warn(pets, out):
    put(pets / "owl/only.png")
    (pets / "yak").mkdir()
    manifest = build(pets, out)
    assert (manifest.labels, splits(out)["owl/only.png"]) == (["cat", "dog", "owl"], "train")
    assert [warning.rsplit(": ")[-1] for warning in manifest.warnings] == ["owl.", "yak."]


@pytest.mark.parametrize("inside", ["dataset", "cat/dataset"])
def test_the_output_inside_the_input_is_not_read(pets, inside):
    build(pets, pets / inside)
    put(pets / "cat/new.png")
    manifest = build(pets, pets / inside)
    assert (manifest.records, manifest.passed_over, manifest.warnings) == (21, {}, [])


def test_a_stray_folder_does_not_turn_parts_into_labels(src, out):
    for name in ("train/1-a.png", "train/2-b.png", "val/3-a.png", "samples/x.png"):
        put(src / name)
    build(src, out, max_rejected=1)
    assert splits(out) == {"train/1-a.png": "train", "train/2-b.png": "train", "val/3-a.png": "eval"}


def test_a_label_called_train(src, out):
    put(src / "train/steam/old.png")
    assert build(label_folders(src, bus=2, train=2, test=2), out).labels == ["bus", "test", "train"]


def test_labels_from_names(src, out):
    for number, label in enumerate(["1", "2", "10"] * 4):
        put(src / f"{number}-{label}.jpg")
    put(src / "stray.jpg")
    build(src, out)
    for record in read_with_tensorflow(out):
        assert record["source"].decode().endswith(f"-{record['label']}.jpg")
    assert rejects(out) == {"stray.jpg": "its name does not match INDEX-LABEL"}


def test_labels_from_a_regex(src, out):
    for name in ("cat.1.jpg", "cat.2.jpg", "dog.1.jpg"):
        put(src / name)
    with pytest.raises(ShardmillError, match="(?s)have no labels.*--labels="):
        build(src, out)
    assert build(src, out, labels=r"(?P<label>[a-z]+)\.\d").labels == ["cat", "dog"]


def test_ambiguous_labels_are_an_error(pets, out):
    put(pets / "1-2.jpg")
    with pytest.raises(ShardmillError, match="(?s)--labels=filename.*--labels=folder"):
        build(pets, out)


def test_a_file_over_the_limit_and_a_name_that_is_not_utf8(pets, out):
    os.truncate(put(pets / "cat/huge.png"), image_names.MAX_FILE_BYTES + 1)
    put(pets / os.fsdecode(b"dog/caf\xe9.png"), noise(1))
    build(pets, out)
    assert "over the limit of 500,000,000" in rejects(out)["cat/huge.png"]
    assert "not valid UTF-8" in rejects(out)["dog/caf\\xe9.png"]


@pytest.mark.parametrize(
    "name, message",
    [
        (None, "does not exist.*Looked for"),
        ("a.txt", "no input"),
        ("a.7z", "Unpack it"),
        ("a.csv", "holds a table .a.csv"),
        ("x/a.dcm", "DICOM"),
        ("a.nii.gz", "NIfTI"),
        ("x/a.NEF", "camera raw"),
    ],
)
def test_nothing_to_read(src, out, name, message):
    if name:
        put(src / name, "x")
    with pytest.raises(ShardmillError, match=message):
        build(src, out)
    assert not out.exists()
