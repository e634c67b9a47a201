"""What a build does without any flag, where a careless one would publish a wrong dataset."""

import gzip
import hashlib
import io
import json
import os
import shutil

import annotated
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import (
    build,
    encoded,
    expanded,
    index,
    label_folders,
    listed,
    noise,
    outline,
    photo,
    photo_folders,
    pixels_of,
    put,
    read_with_tensorflow,
    splits,
)
from PIL import Image, PngImagePlugin
from pycocotools import mask as coco_masks
from test_containers import tfrecords

from beam_pipeline.sources.read.annotations import outlines
from shardmill import ShardmillError
from shardmill.errors import Rejected
from shardmill.format.manifest import Dataset
from shardmill.images import decoding, metadata, pictures
from shardmill.images.options import ImageOptions
from shardmill.targets.boxes import Box, BoxAnnotation


def tagged(kind, seed=0):
    pixels, tags, text = photo(seed), Image.Exif(), PngImagePlugin.PngInfo()
    tags[0x013B], tags[0x8825] = "SECRET", {1: "N", 2: (10.0, 20.0, 30.0)}
    text.add_text("Author", "SECRET")
    jpeg = {"exif": tags, "comment": b"SECRET\xff\xd9", "xmp": b"<x>SECRET</x>"}
    if kind == "png":
        return encoded(pixels, "PNG", exif=tags, pnginfo=text)
    trailer = encoded(photo("second"), "JPEG", **jpeg) if kind == "with a second image" else b""
    return encoded(pixels, "JPEG", progressive=kind == "progressive", restart_marker_rows=1, **jpeg) + trailer


@pytest.mark.parametrize("kind", ["jpeg", "progressive", "with a second image", "png"])
def test_tags_are_stripped_and_the_pixels_and_the_digest_stay(kind):
    data = tagged(kind)
    stored, pixels = pictures.prepare(data, ImageOptions()), np.asarray(Image.open(io.BytesIO(data)))
    assert (
        b"SECRET" in data and b"SECRET" not in stored.payload and not Image.open(io.BytesIO(stored.payload)).getexif()
    )
    assert np.array_equal(Image.open(io.BytesIO(stored.payload)), pixels)
    assert stored.digest == (pictures.pixel_digest(pixels) if kind == "png" else hashlib.sha256(data).hexdigest())


def test_a_file_without_tags_keeps_its_bytes():
    for form in ("JPEG", "PNG"):
        assert pictures.prepare(data := encoded(photo(1), form), ImageOptions()).payload == data


def test_a_dataset_that_has_tags_loses_them_in_its_next_version(src, out, monkeypatch):
    def has_tags():
        dataset = Dataset.open(out)
        return any(b"SECRET" in gzip.open(dataset.path(one.path)).read() for one in dataset.manifest.shards)

    for number in range(8):
        put(src / f"{'ab'[number % 2]}/{number}.jpg", tagged("jpeg", number))
    with monkeypatch.context() as patch:
        patch.setattr(metadata, "jpeg_without_tags", bytes)
        build(src, out)
    for path in out.rglob("manifest.json"):
        put(path, json.dumps(json.loads(path.read_text()) | {"format_version": 2}))
    before = splits(out)
    assert build(src, out).version == 1 and has_tags()
    put(src / "a/new.jpg", tagged("jpeg", "new"))
    assert build(src, out).changes["unchanged"] == 8 and not has_tags() and splits(out).items() > before.items()


def test_the_depth_of_scans_is_applied_and_a_deeper_one_stops_a_later_build(src, out, tmp_path):
    for number in range(4):
        put(src / f"a/{number}.png", noise(number, channels=1).astype(np.uint16) * 16 + 15)
    assert "--bit_depth is 12" in build(src, out).notes[0]
    assert all(pixels_of(record).max() > 200 for record in read_with_tensorflow(out))
    assert "nearly black" in " ".join(build(src, tmp_path / "as given", bit_depth=16).warnings)
    assert build(None, tmp_path / "again", recipe=tmp_path / "as given/v1/recipe.yaml").options["bit_depth"] == 16
    put(src / "a/deep.png", noise(9, channels=1).astype(np.uint16) * 64)
    with pytest.raises(ShardmillError, match="clipped to white.*--bit_depth=14"):
        build(src, out)
    assert build(src, out, bit_depth=14).records == 5


def test_a_fourth_band_is_no_transparency():
    bands = np.random.default_rng(0).integers(30, 110, (16, 16, 4), np.uint8)
    assert np.array_equal(decoding.decode(encoded(Image.fromarray(bands), "TIFF")).pixels, bands[..., :3])
    bands[..., 3], bands[:8, :, 3] = 255, 0
    assert (decoding.decode(encoded(Image.fromarray(bands), "TIFF")).pixels[:8] == 255).all()


def test_a_white_icon_is_laid_over_black():
    icon = np.full((8, 8, 4), 255, np.uint8)
    icon[:4, :, 3] = 0
    assert np.array_equal(decoding.decode(encoded(Image.fromarray(icon))).pixels[..., 0], icon[..., 3])


def test_a_stack_is_rejected_and_a_thumbnail_is_no_page():
    def tiff(side):
        return encoded(noise(0, 16, 16), "TIFF", save_all=True, append_images=[Image.fromarray(noise(1, side, side))])

    assert np.array_equal(decoding.decode(tiff(4)).pixels, noise(0, 16, 16))
    with pytest.raises(Rejected, match="stack"):
        decoding.decode(tiff(16))


def table_of(src, labels):
    rows = (f'{put(src / f"{number}.png").name},"{label}"' for number, label in enumerate(labels))
    return put(src / "t.csv", "\n".join(["path,label", *rows]))


@pytest.mark.parametrize("other", ["Sea Lion", "sea\u00a0lion", "sea  lion"])
def test_one_class_in_two_spellings_stops_the_build_until_that_is_meant(src, out, other):
    labels = ["sea lion", other, "a", "A"] * 2
    with pytest.raises(ShardmillError, match="differ only in case or spacing. They are '[^']*' and '[^']*'\\. "):
        build(table_of(src, labels), out)
    assert len(build(table_of(src, labels), out, force=True).labels) == 4
    assert build(table_of(src, [*labels, "a"]), out).version == 2


def test_multi_hot_lists_stop_the_build(src, out):
    with pytest.raises(ShardmillError, match="multi-hot"):
        build(table_of(src, ["[1, 0, 1]", "[0, 0, 1]"] * 2), out, target="tags")


def test_a_class_that_vanishes_stops_the_build_and_one_that_is_renamed_or_dropped_does_not(src, out, tmp_path):
    build(label_folders(src, a=4, b=4, c=4, d=4), out)
    (src / "a").rename(src / "z")
    assert build(src, out, corrections=put(tmp_path / "fix.csv", "label,action\nb,drop")).present_labels == list("cdz")
    shutil.rmtree(src / "c")
    with pytest.raises(ShardmillError, match="No image is left of c,"):
        build(src, out)
    assert build(src, out, force=True).present_labels == ["d", "z"]


@pytest.mark.parametrize("files", ["{ill,well}/patient_{1..4}/{0,1}.png", "Case{1..4}/{ill,well}/{0,1}.png"])
def test_a_level_of_folders_that_is_named_for_groups_is_used(src, tmp_path, files):
    for name in expanded(files):
        put(src / name, "")
    request, found = listed(src, tmp_path)
    assert request.is_grouped and outline(found) == "ill well: free 16"
    assert len({row["group"] for row in found}) == 4 and all(f"{row['group']}/" in row["source"] for row in found)


@pytest.mark.parametrize(
    ("attributes", "every", "are_crowds"), [({}, 1, False), ({"occluded": 0}, 2, False), ({}, 2, True)]
)
def test_brush_masks_are_no_crowds(src, out, attributes, every, are_crowds):
    document = json.loads((path := annotated.coco(src) / "instances.json").read_text())
    for one in document["annotations"][::every]:
        one |= {"iscrowd": 1, "attributes": attributes}
    put(path, json.dumps(document))
    build(src, out)
    assert any(np.any(one["image/object/is_crowd"]) for one in read_with_tensorflow(out)) == are_crowds


def drawn(outline, size):
    annotation = BoxAnnotation([Box("a", 0, 0, 1, 1)], outlines=[outline])
    return outlines.as_mask(annotation, ["background", "a"]).ids.draw(size)


def test_compressed_run_lengths_are_read_as_coco_writes_them_and_must_fill_the_picture():
    for seed in range(20):
        area = np.kron(np.random.default_rng(seed).random((6, 9)) < 0.3, np.ones((seed + 1, 7))).astype(np.uint8)
        text = coco_masks.encode(np.asfortranarray(area))["counts"].decode()
        assert np.array_equal(drawn({"size": area.shape, "counts": text}, area.shape[::-1]), area)
    with pytest.raises(Rejected, match="do not add up"):
        drawn({"size": area.shape, "counts": text[: len(text) // 2]}, area.shape[::-1])


def test_an_endless_polygon_is_rejected():
    with pytest.raises(Rejected, match="pixels long"):
        drawn([np.random.default_rng(0).uniform(0, 2000, 200_000).tolist()], (2000, 2000))


def test_a_label_map_with_keypoints_and_open_images_ids(src, out):
    box = {
        f"image/object/bbox/{side}": [value]
        for side, value in (("xmin", 0.1), ("ymin", 0.1), ("xmax", 0.9), ("ymax", 0.9))
    }
    named = {"image/object/class/text": [b"/m/01g317"], "image/object/class/label": [1], "image/object/group_of": [1]}
    tfrecords(src / "a.tfrecord", [box | named] * 3)
    put(
        src / "label_map.pbtxt",
        'item { name: "/m/01g317" id: 1 display_name: "person" keypoints { id: 0 label: "nose" } }',
    )
    assert build(src, out).labels == ["person"]
    assert all(np.all(one["image/object/is_crowd"]) for one in read_with_tensorflow(out))


def test_a_huge_label_is_rejected_without_being_shown(src, out):
    manifest = build(table_of(src, ["a", "b", "x" * 2_000_000]), out, max_rejected=1)
    assert manifest.labels == ["a", "b"] and max(len(row["label"] + row["reason"]) for row in index(out)) < 100


@pytest.mark.parametrize(
    "text", ["[" * 100_000, '{"info": {"features": {"label": {"names": [{"a": 1}]}}}}', "[1]"], ids=len
)
def test_metadata_that_cannot_be_read_is_named(src, tmp_path, text):
    table = pa.table({"image": [encoded(noise(0))], "label": [0]}).replace_schema_metadata({"huggingface": text})
    src.mkdir()
    pq.write_table(table, src / "a.parquet")
    with pytest.raises(ShardmillError, match="metadata of .*a.parquet"):
        listed(src, tmp_path)


def test_a_deeply_nested_line_is_named(src, tmp_path):
    with pytest.raises(ShardmillError, match="Line 1 of .* is not a JSON object"):
        listed(put(src / "labels-1.jsonl", '{"path": "/a.png", "label": ' + "[" * 100_000), tmp_path)


def test_what_lies_at_the_edge_is_kept(src, out):
    pixels = np.zeros((80, 120, 3), np.uint8)
    pixels[:, :10] = 255
    put(src / "a/0.png", pixels)
    build(src, out, size=48, split="none")
    assert pixels_of(next(iter(read_with_tensorflow(out)))).max() == 255


def test_a_dropped_photo_stays_dropped_when_its_tags_are_edited_but_not_when_it_is_replaced(src, out, tmp_path):
    path = photo_folders(src, 4) / "cat/0.jpg"
    content = path.read_bytes()
    row = f"cat/0.jpg,drop,{hashlib.sha256(content).hexdigest()}"
    build(src, out, corrections=put(tmp_path / "fix.csv", f"source,action,digest\n{row}"))
    for stars in (b"3", b"4"):
        path.write_bytes(content[:2] + b"\xff\xfe\x00\x03" + stars + content[2:])
        put(src / f"dog/new{stars.decode()}.jpg", photo(stars))
        build(src, out)
        assert "cat/0.jpg" not in splits(out)
    put(path, photo("another"))
    build(src, out)
    assert "cat/0.jpg" in splits(out)


def test_renumbered_files_of_one_size_and_date_are_read_again(src, out):
    for number in range(8):
        os.utime(put(src / f"a/{number}.bmp", encoded(noise(number), "BMP")), (1000, 1000))
    build(src, out)
    for number in range(7):
        os.replace(src / f"a/{number + 1}.bmp", src / f"a/{number}.bmp")
    build(src, out)
    digests = {row["source"]: row["digest"] for row in index(out) if row["status"] == "present"}
    assert digests == {f"a/{number}.bmp": pictures.pixel_digest(noise(number + 1)) for number in range(7)}
