"""Particular changes to an input that once made a later build differ from a fresh one, or fail."""

import csv
import io
import json
import shutil

import annotated
import numpy as np
import pytest
from annotated import NAMES, objects, painted, records, scene, voc, voc_file
from helpers import build, encoded, index, label_folders, listed, noise, put, rejects, splits
from test_containers import packed, tfrecords

from beam_pipeline.cli import main
from shardmill import ShardmillError

HEADER = "source,label,action,new_label\n"


def two_days(src):
    """Each day has other pictures under the same names."""
    for day, first in (("monday", 0), ("tuesday", 20)):
        for number in range(10):
            scene(src / day / f"{number}.jpg", first + number)


def table_of_monday(src):
    rows = (f"/data/monday/{number}.jpg,{'ab'[number % 2]}" for number in range(10))
    return put(src / "labels.csv", "\n".join(["path,label", *rows]))


def coco_of_monday(src):
    document = json.loads((annotated.coco(src) / "instances.json").read_text())
    for image in document["images"]:
        image["file_name"] = f"/data/monday/{image['file_name']}"
    shutil.rmtree(src / "images")
    return put(src / "instances.json", json.dumps(document))


def sidecars_of_monday(src):
    for number in range(10):
        voc_file(src / f"monday/xml/{number}.xml", objects(number))
    return src


@pytest.mark.parametrize("make", [table_of_monday, coco_of_monday, sidecars_of_monday])
def test_labels_never_move_to_namesakes(src, out, make):
    two_days(src)
    given = make(src)
    build(given, out, target=None if given.suffix == ".csv" else "boxes")
    assert all(source.startswith("monday/") for source in splits(out))
    for image in (src / "monday").glob("*.jpg"):
        image.unlink()
    with pytest.raises(ShardmillError):
        build(given, out)
    assert not (out / "v2").exists()


def test_images_that_only_moved_are_followed_when_asked(src, out):
    two_days(src)
    shutil.rmtree(src / "tuesday")
    build(table := table_of_monday(src), out)
    (src / "monday").rename(src / "images")
    with pytest.raises(ShardmillError, match="(?s)no file at .*monday/0.jpg.*--recipe=auto.*images/"):
        build(table, out)
    assert build(table, out, recipe="auto").changes["renamed"] == 10


def test_a_mended_annotation_returns_when_its_drop_is_withdrawn(src, out, tmp_path):
    voc(src)
    put(src / "Annotations/3.xml", "<annotation><broken")
    build(src, out, corrections=put(tmp_path / "fix.csv", HEADER + "JPEGImages/3.jpg,,drop,"))
    voc_file(src / "Annotations/3.xml", objects(3))
    assert build(src, out, corrections="none").records == 10
    annotated.assert_boxes_fit(out)


def class_of_each_colour(out, labels):
    """The names that the stored masks give to the pixels of each painted colour."""
    found = {name: set() for name in NAMES}
    for pixels, masks in records(out).values():
        for name, where in painted(pixels).items():
            if where.any():
                number = np.bincount(masks[0][where]).argmax()
                found[name].add("" if number == 255 else labels[number])
    return {name: classes.pop() for name, classes in found.items() if len(classes) == 1}


def test_mask_ids_stay_when_the_colour_table_gains_a_row(src, out):
    annotated.masks(src, paint=annotated.COLOURS.get)
    rows = ["sky,0,0,0", "red,230,20,20", "green,20,230,20", "blue,20,20,230"]
    put(src / "class_dict.csv", "\n".join(["name,r,g,b", *rows]))
    first = build(src, out).labels
    put(src / "class_dict.csv", "\n".join(["name,r,g,b", "amber,255,200,0", *rows]))
    annotated.masks(src, [10], paint=annotated.COLOURS.get)
    assert build(src, out).labels == [*first, "amber"]
    assert class_of_each_colour(out, first) == dict(zip(NAMES, NAMES, strict=True))


def test_mask_ids_stay_when_the_classes_are_renumbered(src, out):
    put(annotated.masks(src) / "data.yaml", f"names: {['sky', *NAMES]}")
    first = build(src, out).labels
    put(src / "data.yaml", f"names: {['sky', *NAMES[::-1]]}")
    annotated.masks(src, range(11), paint=lambda name: 3 - NAMES.index(name))
    assert build(src, out).labels == first
    assert class_of_each_colour(out, first) == dict(zip(NAMES, NAMES, strict=True))


@pytest.mark.parametrize(
    ("rows", "expected", "added"),
    [
        (",red,relabel,green\n,green,relabel,red", ["green", "red", "blue"], []),
        (",red,relabel,green\n,green,drop,", ["green", "", "blue"], []),
        (",red,relabel,7", ["7", "green", "blue"], ["7"]),
    ],
)
def test_corrections_move_pixels_between_ids_and_leave_the_ids(src, out, tmp_path, rows, expected, added):
    put(annotated.masks(src) / "data.yaml", f"names: {['sky', *NAMES]}")
    first = build(src, out).labels
    labels = build(src, out, corrections=put(tmp_path / "fix.csv", HEADER + rows)).labels
    assert labels == first + added
    assert class_of_each_colour(out, labels) == dict(zip(NAMES, expected, strict=True))


def test_a_black_and_white_mask_takes_no_name_from_another_input(tmp_path, out):
    put(annotated.masks(tmp_path / "named") / "data.yaml", f"names: {['sky', *NAMES]}")
    annotated.masks(tmp_path / "plain", range(20, 30), paint=lambda _: 255)
    labels = build([tmp_path / "named", tmp_path / "plain"], out).labels
    plain = [masks for source, (_, masks) in records(out).items() if source.startswith("plain/")]
    assert {labels[number] for number in np.unique(plain)} == {"0", "1"}


def test_copies_whose_boxes_differ_are_both_kept_and_shown(src, out):
    voc(src)
    for name, boxes in (("fewer", objects(6)[:1]), ("same", objects(6))):
        shutil.copy(src / "JPEGImages/6.jpg", src / f"JPEGImages/{name}.jpg")
        voc_file(src / f"Annotations/{name}.xml", boxes)
    manifest = build(src, out, duplicates="drop")
    assert [row["source"] for row in index(out) if row["status"] == "dropped"] == ["JPEGImages/same.jpg"]
    assert manifest.conflicts["two_labels"] == 2 and "two different annotations" in " ".join(manifest.warnings)


def test_a_list_of_classes_above_the_input_is_watched(src, out):
    files = {f"{key}.cls": b"%d" % (key % 2) for key in range(6)} | {f"{n}.png": encoded(noise(n)) for n in range(6)}
    put(src / "train/0000.tar", packed(".tar", dict(sorted(files.items()))))
    put(src / "classnames.txt", "cat\ndog")
    assert build(src / "train", out).present_labels == ["cat", "dog"]
    put(src / "classnames.txt", "cat\nwolf\n")
    assert build(src / "train", out).present_labels == ["cat", "wolf"]


def test_two_ids_with_one_name_stop_the_build_on_different_nights(src, out):
    def shard(number):
        tfrecords(src / f"{number}.tfrecord", [{"image/class/text": [b"crane"], "image/class/label": [number]}] * 3)

    shard(134)
    build(src, out)
    shard(517)
    with pytest.raises(ShardmillError, match="134, 517 are all called 'crane'"):
        build(src, out)


def table_of(src, cells):
    text = io.StringIO()
    rows = [(put(src / f"{number}.png").name, cell) for number, cell in enumerate(cells)]
    csv.writer(text).writerows([("path", "label"), *rows])
    return put(src / "labels.csv", text.getvalue())


def tags_in(out):
    return {row["source"]: json.loads(row["label"]) for row in index(out) if row["status"] == "present"}


def test_tags_that_json_escapes_are_read_as_json(src, tmp_path):
    lists = [["café"], ['12" pizza', "seal"]]
    _, found = listed(table_of(src, map(json.dumps, lists)), tmp_path, target="tags")
    assert [json.loads(row["label"]) for row in found] == lists


def test_a_correction_divides_its_tags_as_the_input_does(src, out, tmp_path):
    corrections = put(tmp_path / "fix.csv", HEADER + "0.png,,relabel,b c")
    build(table_of(src, ["a b", "b", "c"]), out, target="tags", corrections=corrections)
    assert tags_in(out)["0.png"] == ["b", "c"]


@pytest.mark.parametrize(("first", "later", "kept"), [("a b", "a,c", ["sea", "lion"]), ("a,b", "a", ["sea lion"])])
def test_a_column_that_gains_or_loses_its_only_comma_is_divided_as_before(src, out, first, later, kept):
    build(table_of(src, ["sea lion", "seal", first]), out, target="tags")
    build(table_of(src, ["sea lion", "seal", later]), out)
    assert tags_in(out)["0.png"] == sorted(kept) and not rejects(out)


def test_a_second_input_renames_nothing(pets, out, tmp_path, capsys):
    build(pets, out)
    build([pets, label_folders(tmp_path / "more", owl=2)], out)
    main(["diff", f"{out}/v1", f"{out}/v2", "--csv"])
    assert [line.partition(",")[0] for line in capsys.readouterr().out.splitlines()[1:]] == ["added"] * 2
