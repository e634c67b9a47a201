"""Cropped, tilted and shifted copies through whole builds: where they land, and what a later build pays."""

import collections
import shutil

import numpy as np
import pytest
from helpers import build, files_under, index, noise, put, sizes, splits
from PIL import Image, ImageDraw, ImageOps

from beam_pipeline.staging import partitions
from beam_pipeline.steps.plan import altered_copies
from beam_pipeline.tools.verify import verify
from shardmill.images import sketches

ALTERATIONS = {
    "cropped": lambda image: image.crop((20, 6, 232, 180)),
    "square": lambda image: ImageOps.fit(image, (160, 160)),
    "tilted": lambda image: image.rotate(14, Image.BILINEAR),
    "shifted": lambda image: image.rotate(0, translate=(-22, 15)),
    "mirrored": lambda image: ImageOps.mirror(image.rotate(-8, Image.BILINEAR).crop((12, 12, 230, 190))),
    "turned": lambda image: image.crop((0, 20, 220, 200)).rotate(90, expand=True),
}


def scene(seed):
    layers = [
        Image.fromarray(noise((seed, side), side, side)).resize((240, 200), Image.BICUBIC) for side in (5, 14, 40)
    ]
    return Image.fromarray(np.uint8(np.mean(layers, 0)))


def add(folder, number, alteration=None):
    image = ALTERATIONS[alteration](scene(number)) if alteration else scene(number)
    return put(folder / f"{'ab'[number % 2]}/{number}-{alteration}.jpg", np.asarray(image))


def families(out, key):
    found = collections.defaultdict(set)
    for row in index(out):
        if row["status"] == "present":
            found[row["source"].rpartition("/")[2].partition("-")[0]].add(row[key])
    return list(found.values())


def dropped(out):
    return {row["source"]: row["reason"] for row in index(out) if row["status"] == "dropped"}


@pytest.fixture
def originals(src):
    for number in range(28):
        add(src, number)
    return src


def add_copies(src):
    for number, alteration in enumerate(2 * list(ALTERATIONS)):
        add(src, number, alteration)


@pytest.fixture
def calls(monkeypatch):
    counted = collections.Counter()
    for name in ("sketch", "are_copies"):
        real = getattr(sketches, name)
        monkeypatch.setattr(sketches, name, lambda *given, n=name, real=real: counted.update([n]) or real(*given))
    return counted


@pytest.mark.parametrize("size", [None, 16])
def test_each_copy_joins_its_original_and_no_other(originals, out, size):
    add_copies(originals)
    assert sizes(build(originals, out, size=size)) == {"train": 28, "eval": 12}
    clusters = families(out, "cluster")
    assert {len(found) for found in clusters} == {1} and len(set.union(*clusters)) == 28


def test_a_shared_logo_joins_nothing(src, out):
    for number in range(8):
        image = scene(number)
        ImageDraw.Draw(image).text(
            (10, 120), "Stock 4 U\nexample", "white", font_size=34, stroke_width=2, stroke_fill=0
        )
        put(src / f"a/{number}.jpg", np.asarray(image))
    assert not build(src, out).conflicts


def test_partitions_do_not_change_the_result(originals, tmp_path, monkeypatch):
    add_copies(originals)
    expected = build(originals, tmp_path / "one").fingerprint
    monkeypatch.setattr(partitions, "PARTITION_ROWS", 9)
    monkeypatch.setattr(altered_copies, "SKETCHES_PER_PARTITION", 7)
    assert build(originals, tmp_path / "many").fingerprint == expected
    add(originals, 20, "tilted")
    build(originals, tmp_path / "many")
    assert {len(found) for found in families(tmp_path / "many", "cluster")} == {1}


def test_a_later_build_pays_only_for_its_new_pictures(originals, out, calls):
    add_copies(originals)
    build(originals, out)
    calls.clear()
    assert build(originals, out).version == 1 and not calls
    add(originals, 20, "cropped")
    assert build(originals, out).conflicts == {"near_duplicate": 26}
    assert calls["sketch"] == 1 and 1 <= calls["are_copies"] <= 4
    assert {len(found) for found in families(out, "split")} == {1}
    assert [name[:3] for name in files_under(out) if "sketches" in name] == ["v2/"]


def test_a_picture_that_is_cropped_in_place_keeps_its_split_and_its_sketch_goes(originals, out):
    first = build(originals, out)
    before = splits(out)
    for number in range(12):
        add(originals, number, "cropped").replace(originals / f"{'ab'[number % 2]}/{number}-None.jpg")
    second = build(originals, out)
    assert splits(out) == before and sum(second.sketches.values()) == sum(first.sketches.values())


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(b"cut")])
def test_lost_sketches_are_made_again(originals, out, damage):
    build(originals, out)
    damage(next(out.glob("v1/sketches/*")))
    assert build(originals, out).version == 1
    add_copies(originals)
    build(originals, out)
    assert {len(found) for found in families(out, "cluster")} == {1}


def test_new_copies_find_originals_in_an_unchanged_archive_in_a_bucket(originals, tmp_path, bucket):
    put(tmp_path / "in/readme.txt", "x")
    shutil.make_archive(tmp_path / "first", "zip", originals)
    build([tmp_path / "first.zip"], bucket)
    add_copies(tmp_path / "later")
    build([tmp_path / "first.zip", tmp_path / "later"], bucket)
    assert {len(found) for found in families(bucket, "split")} == {1}


def test_an_altered_copy_of_a_test_image_leaves_train(src, out):
    for number in range(16):
        add(src / ("test" if number < 6 else "train"), number)
    for number, alteration in enumerate(ALTERATIONS):
        add(src / "train", number, alteration)
    assert build(src, out).dropped == {"leaks": 6} and not verify(str(out)).problems
    assert dropped(out)["train/a/2-tilted.jpg"] == "it would leak, as it is a copy of test/a/2-None.jpg"
    assert build(src, out).version == 1


def test_copies_that_an_earlier_version_parted_leave_train(originals, out):
    add_copies(originals)
    build(originals, out, near_duplicates=False)
    before, parted = splits(out), sum(len(found) > 1 for found in families(out, "split"))
    assert build(originals, out, near_duplicates=True).dropped == {"leaks": parted} and parted
    assert splits(out).items() <= before.items() and {before[name] for name in dropped(out)} == {"train"}
    assert build(originals, out).version == 2


def test_copies_in_different_groups_do_not_leak(originals, out):
    add_copies(originals)
    names = sorted(str(path.relative_to(originals)) for path in originals.rglob("*.jpg"))
    table = put(originals / "t.csv", "path,label,who\n" + "".join(f"{one},{one[0]},{one}\n" for one in names))
    assert build(table, out, group="who").dropped["leaks"] and {len(found) for found in families(out, "split")} == {1}
    assert build(table, out).version == 1


@pytest.mark.parametrize("shape", [(100, 100, 1), (100, 9000, 3), (9000, 100, 3)])
def test_blank_and_thin_pictures_are_no_trouble(src, out, shape):
    for number in range(3):
        put(src / f"a/{number}.png", np.full(shape, number, np.uint8))
        put(src / f"b/{number}.png", noise(number, *shape))
    assert not build(src, out, size=8).conflicts
