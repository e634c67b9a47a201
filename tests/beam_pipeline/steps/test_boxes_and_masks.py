import shutil

import annotated
import numpy as np
import pytest
from annotated import HEIGHT, NAMES, WIDTH, assert_boxes_fit, objects, painted, records, scene, voc, voc_file
from helpers import build_on_beam, listed, put, read_with_tensorflow, rejects, sizes, splits, splits_by

import trainer
from beam_pipeline import cli
from shardmill import ShardmillError
from shardmill.images import pictures
from shardmill.images.geometry import Geometry, turn_upright
from shardmill.targets import TARGETS
from shardmill.targets.boxes import Box, BoxAnnotation
from shardmill.targets.vocabulary import Vocabulary


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (voc, {}),
        (annotated.yolo, {"size": 96}),
        (annotated.coco, {"size": "90x100", "fit": "crop"}),
        (annotated.box_table, {"size": "150x60", "fit": "stretch"}),
    ],
)
def test_boxes_of_each_format_fit_the_stored_picture(src, out, make, options):
    manifest = build_on_beam(make(src), out, **options)
    assert (manifest.target, manifest.format_version, sizes(manifest)) == ("boxes", 3, {"train": 7, "eval": 3})
    assert sum(manifest.histograms["objects"].values()) == sum(len(objects(number)) for number in range(10))
    assert_boxes_fit(out)
    assert_boxes_fit(out, image_size=110)
    for record in read_with_tensorflow(out):
        ids, names = (np.ravel(record[f"image/object/class/{name}"]) for name in ("label", "text"))
        assert [manifest.labels[number - 1].encode() for number in ids] == names.tolist()
    assert f'id: 3\n  name: "{manifest.labels[2]}"' in (out / "v1/label_map.pbtxt").read_text()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_box_is_turned_as_its_pixels_are(orientation):
    pixels = np.zeros((10, 20), int)
    pixels[1:4, 2:9] = 1
    upright = turn_upright(pixels, orientation)
    rows, columns = np.nonzero(upright)
    size = upright.shape[::-1]
    turned = Geometry(orientation, size, size, "pad").turned_box(0.1, 0.1, 0.45, 0.4)
    assert np.multiply(turned, size * 2) == pytest.approx(
        [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    )


def test_a_box_that_the_crop_removes_is_dropped():
    boxes = BoxAnnotation([Box("edge", 0, 0, 20, 50), Box("middle", 90, 0, 110, 50)])
    fitted = TARGETS["boxes"].fit(boxes, Geometry(1, (200, 100), (50, 50), "crop"), Vocabulary())
    assert (fitted.label, fitted.repairs) == ('["middle"]', 8)


def test_faulty_annotations_are_repaired_or_rejected_and_named(src, out):
    voc(src, range(13))
    ((name, left, top, right, bottom),) = objects(0)
    voc_file(src / "Annotations/0.xml", [(name, right, bottom, left, top), ("blue", 9, 9, 9, 9)])
    scene(src / "JPEGImages/1.jpg", 1, orientation=6)
    scene(src / "JPEGImages/2.jpg", 2, orientation=6)
    turned = [(name, b, WIDTH - c, d, WIDTH - a) for name, a, b, c, d in objects(2)]
    voc_file(src / "Annotations/2.xml", turned, (HEIGHT, WIDTH))
    voc_file(src / "Annotations/3.xml", objects(3), (640, 480))
    voc_file(src / "Annotations/4.xml", [("red", 0, 0, "nan", 5)])
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    put(src / "Annotations/5.xml", f'<!DOCTYPE a [<!ENTITY e0 "x">{entities}]><annotation>&e10;</annotation>')
    voc_file(src / "Annotations/lost.xml", [])
    scene(src / "JPEGImages/new.jpg", 20)
    manifest = build_on_beam(src, out, max_rejected=3)
    assert manifest.repairs == {"swapped_corners": 1, "empty_boxes": 1, "turned_annotation": 1}
    reasons = [reason for _, reason in sorted(rejects(out).items())]
    assert ["640x480" in reasons[0], "not a number" in reasons[1], "XML" in reasons[2]] == [True] * 3
    assert all(name in " ".join(manifest.warnings) for name in ("0.jpg", "2.jpg", "lost.xml", "new.jpg"))
    assert_boxes_fit(out)


def test_nights_and_corrections_change_boxes_without_decoding(src, out, tmp_path, monkeypatch):
    voc(src)
    voc_file(src / "Annotations/0.xml", [("Red", 0, 0, 500, 50)] * 2)
    first, before = build_on_beam(src, out, size=100, force=True), splits(out)
    assert first.repairs == {"clipped_boxes": 1, "doubled_boxes": 1} and "'Red' and 'red'" in " ".join(first.warnings)
    with monkeypatch.context() as patch:
        patch.setattr(pictures, "prepare", lambda *_: pytest.fail("An image was decoded."))
        assert build_on_beam(src, out, size=100).version == 1
        voc_file(src / "Annotations/0.xml", objects(0))
        assert build_on_beam(src, out, size=100).changes["changed"] == 1
        assert_boxes_fit(out)
        rules = "source,label,action,new_label\nJPEGImages/1.jpg,,drop,\n,blue,drop,\n,red,relabel,rose"
        assert build_on_beam(src, out, size=100, corrections=put(tmp_path / "fix.csv", rules)).records == 9
    voc(src, range(10, 13))
    assert build_on_beam(src, out, size=100).changes["added"] == 3
    assert_boxes_fit(out, {"blue": "", "red": "rose"})
    assert build_on_beam(src, out, size=100, corrections="none").labels[: len(first.labels)] == first.labels
    assert_boxes_fit(out)
    assert before.items() <= splits(out).items()


def test_a_zip_and_a_bucket_are_joined_by_class_names_with_groups(tmp_path, bucket, out):
    archive = shutil.make_archive(tmp_path / "old", "zip", annotated.yolo(tmp_path / "old", range(10, 20)))
    annotated.yolo(f"{bucket}/new", range(20, 30), NAMES[::-1])
    assert build_on_beam([archive, f"{bucket}/new"], out, group=r"(\d)\.jpg").records == 20
    assert len(splits_by(out, "group")) == 10 and {len(found) for found in splits_by(out, "group").values()} == {1}
    assert_boxes_fit(out)


def test_folders_that_number_their_classes_differently_are_joined_by_name(src, out):
    annotated.yolo(src / "first")
    annotated.yolo(src / "second", range(10, 20), NAMES[::-1])
    assert build_on_beam(src, out, target="boxes").records == 20
    assert_boxes_fit(out)


def test_a_download_with_boxes_and_masks_asks(src, tmp_path):
    with pytest.raises(ShardmillError, match="(?s)--target=boxes.*--target=mask"):
        listed(annotated.masks(annotated.yolo(src)), tmp_path)


def test_lists_of_names_give_the_split(src, tmp_path):
    put(src / "ImageSets/Main/train.txt", "\n".join("01234567"))
    put(src / "ImageSets/Main/val.txt", "8\n9")
    assert {row["source"][-5] for row in listed(voc(src), tmp_path)[1] if row["split"] == "eval"} == {"8", "9"}


def assert_masks_fit(output, ids):
    for source, (pixels, found) in records(output).items():
        expected = sum(where * number for where, number in zip(painted(pixels).values(), ids, strict=True))
        is_padding = pixels.max(axis=2) < 30
        assert (found[0] == np.where(is_padding, 255, expected)).mean() > 0.95, source
        assert set(np.unique(found)) <= {0, 255, *ids}


@pytest.mark.parametrize(
    ("paint", "name", "ids"),
    [
        ({"red": 1, "green": 4, "blue": 9}.get, "masks/{}.png", (1, 4, 9)),
        (lambda _: 255, "images/{}_mask.png", (1, 1, 1)),
        (annotated.COLOURS.get, "masks/{}.png", (1, 2, 3)),
    ],
)
def test_masks_keep_their_ids_through_a_resize(src, out, paint, name, ids):
    annotated.masks(src, paint=paint, name=name)
    if np.size(paint("red")) == 3:
        with pytest.raises(ShardmillError, match="class_dict.csv"):
            build_on_beam(src, out)
        put(src / "class_dict.csv", "name,r,g,b\nsky,0,0,0\nred,230,20,20\ngreen,20,230,20\nblue,20,20,230")
    assert build_on_beam(src, out, size=100).target == "mask"
    assert_masks_fit(out, ids)


def test_corrections_merge_and_ignore_the_classes_of_masks(src, out, tmp_path):
    build_on_beam(annotated.masks(src), out, size=100)
    build_on_beam(
        src, out, size=100, corrections=put(tmp_path / "fix.csv", "label,action,new_label\n2,relabel,1\n3,drop,")
    )
    assert_masks_fit(out, (1, 1, 255))


@pytest.mark.parametrize("make", [voc, annotated.masks])
def test_the_tools_and_the_trainer_read_them(src, out, tmp_path, make):
    first = build_on_beam(make(src), out)
    for words in (["inspect", out], ["verify", out], ["restore", out, tmp_path / "restored"]):
        assert cli.main(list(map(str, words))) == 0
    assert build_on_beam(tmp_path / "restored", tmp_path / "again").histograms == first.histograms
    images, found = next(iter(trainer.load(out, "eval")))
    assert images.shape == (3, HEIGHT, WIDTH, 3)
    assert found["boxes"].shape[::2] == (3, 4) if make is voc else found.shape == (3, HEIGHT, WIDTH)
