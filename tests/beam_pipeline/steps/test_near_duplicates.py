"""Near-duplicates through whole builds: on the first night, on later ones, and where they leak."""

import collections
import os
import random

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import EDITS, ROOT, build, edited, encoded, index, photo, photo_folders, put, sizes, splits
from PIL import Image

from beam_pipeline.staging import partitions
from beam_pipeline.steps.plan import near_duplicates
from beam_pipeline.tools import inspection, records, verify
from shardmill.format.index import Flag


def put_copy(src, label, number, edit):
    return put(f"{src}/{label}/{number}-{edit}.jpg", edited(photo((label, number)), edit))


@pytest.fixture
def with_copies(src):
    for number, edit in enumerate(EDITS):
        for label in ("cat", "dog"):
            put_copy(src, label, number, edit)
    return photo_folders(src, 13)


def leaks(found):
    """The originals that lie in two splits, judged by the files' names."""
    families = collections.defaultdict(set)
    for source, split in found.items():
        families[source.removesuffix(".jpg").partition("-")[0]].add(split)
    return [name for name, places in families.items() if len(places) > 1]


def test_copies_share_a_split_and_the_totals_stay_exact(with_copies, out):
    manifest = build(with_copies, out)
    assert not leaks(splits(out))
    assert (sizes(manifest), manifest.conflicts) == ({"train": 28, "eval": 12}, {"near_duplicate": 28})
    assert "No duplicate set lies in two splits." in verify.verify(str(out)).as_text()
    assert build(with_copies, out).version == 1

    without = build(with_copies, out, near_duplicates=False, resplit=True)
    assert leaks(splits(out)) and not without.conflicts
    assert "did not look for near-duplicates" in verify.verify(str(out)).as_text()


def test_distinct_pictures_are_split_as_without_the_search(src, tmp_path):
    photo_folders(src, 10)
    assert build(src, tmp_path / "a").fingerprint == build(src, tmp_path / "b", near_duplicates=False).fingerprint


def test_the_result_is_the_same_in_many_partitions_and_searches(with_copies, tmp_path, monkeypatch):
    expected = build(with_copies, tmp_path / "one")
    monkeypatch.setattr(partitions, "PARTITION_ROWS", 7)
    monkeypatch.setattr(near_duplicates, "SEARCH_PICTURES", 15)
    many = build(with_copies, tmp_path / "many")
    assert (many.fingerprint, many.conflicts) == (expected.fingerprint, expected.conflicts)


def test_a_month_of_late_copies_moves_nothing_and_leaks_nothing(src, out):
    draw, ever, count = random.Random(0), {}, 8
    photo_folders(src, count)
    for night in range(30):
        build(src, out, size=16, keep=1)
        now = splits(out)
        assert all(ever.setdefault(source, split) == split for source, split in now.items())
        assert not leaks(ever)
        label = ("cat", "dog")[night % 2]
        put(f"{src}/{label}/{count + night}.jpg", photo((label, count + night)))
        number = draw.choice([*range(count), *range(count + night % 2, count + night, 2)])
        put_copy(src, label, number, draw.choice(list(EDITS)))
        if night % 3 == 0:  # The original goes on the night that its copy comes.
            (src / label / f"{number}.jpg").unlink(missing_ok=True)
    assert sum("-" in source for source in ever) > 20


@pytest.mark.parametrize("options", [{}, {"near_duplicates": False}])
def test_editing_a_jpegs_tags_moves_nothing(src, out, options):
    build(photo_folders(src, 15), out, **options)
    before = splits(out)
    for path in src.glob("*/*.jpg"):
        data = path.read_bytes()
        path.write_bytes(data[:2] + b"\xff\xfe\x00\x06note" + data[2:])
    assert build(src, out, **options).changes["changed"] == 30
    assert splits(out) == before


def test_a_video_and_blank_images_do_not_swallow_their_classes(src, out):
    start, end = photo("start", 48, 48), photo("end", 48, 48)
    for number in range(100):
        put(f"{src}/video/{number}.png", np.uint8(start + (end - start.astype(float)) * number / 99))
        put(f"{src}/blank/{number}.png", np.full((48, 48), 100 + number, np.uint8))
    manifest = build(src, out)
    assert manifest.splits["eval"].classes == {"blank": 30, "video": 30}
    assert ["100 records" in warning and "chains were cut" in warning for warning in manifest.warnings] == [True]


def as_released(out):
    """Takes away the columns that the first release did not write."""
    first = ROOT / "tests/released/format-1/v1/index/part-00000.parquet"
    for path in out.glob("v1/index/*.parquet"):
        pq.write_table(pq.read_table(path, columns=pq.read_schema(first).names), path)


def test_a_dataset_without_likenesses_gains_them_with_its_next_version(with_copies, out):
    build(with_copies, out, near_duplicates=False)
    before = splits(out)
    as_released(out)
    put(with_copies / "cat/new.jpg", photo("new"))
    manifest = build(with_copies, out, near_duplicates=True, duplicates="keep")
    assert before.items() <= splits(out).items() and all(row["likeness"] for row in index(out))
    (leak,) = manifest.leaks
    assert (leak.cause, leak.records["eval"]) == ("history", len(leaks(before))) and "--resplit" in leak.message
    assert not build(with_copies, out, resplit=True).leaks and not leaks(splits(out))


def told(out):
    return verify.verify(str(out)).as_text(), inspection.inspect(records.find([str(out)], None), 0).as_text()


def test_leaks_in_the_inputs_own_split_are_counted_and_told_alike(src, out):
    photo_folders(src / "train", 5)
    put(src / "val/cat/own.jpg", photo("own"))
    put_copy(src / "val", "dog", 0, "halved")
    for edit in ("grey", "turned"):
        put_copy(src / "test", "cat", 1, edit)
    (leak,) = build(src, out, duplicates="keep").leaks
    assert (leak.of, leak.cause, leak.records) == ("pictures", "input", {"test": 2, "eval": 1, "train": 2})
    assert "1 of 2 eval records" in leak.message and "--split=70/30" in leak.message
    assert all(leak.message in text for text in told(out))


def test_copies_in_different_groups_are_blamed_on_the_groups_every_night(src, out):
    lines = ["path,label,patient"]
    for number in range(10):
        for name, pixels in (("own", photo(number)), ("shared", np.roll(photo("shared"), number % 2, 0))):
            put(f"{src}/{name}{number}.png", pixels)
            lines.append(f"{name}{number}.png,{'ab'[number % 2]},p{number}")
    put(src / "late.png", photo("late"))
    for rows in (lines, [*lines, "late.png,a,p0"]):
        manifest = build(put(src / "scans.csv", "\n".join(rows)), out, group="patient", duplicates="keep")
        assert [leak.cause for leak in manifest.leaks] == ["groups"]
    assert sum(manifest.groups.values()) == 10
    assert all(manifest.leaks[0].message in text for text in told(out))


def test_a_new_group_follows_an_old_near_duplicate(src, out):
    lines = ["path,label,patient", *(f"cat/{number}.jpg,{'ab'[number % 2]},p{number}" for number in range(10))]
    build(put(photo_folders(src, 10) / "scans.csv", "\n".join(lines)), out, group="patient")
    for number in range(10):
        put_copy(src, "cat", number, "mirrored")
        lines += [f"cat/{number}-mirrored.jpg,a,q{number}", f"dog/{number}.jpg,a,q{number}"]
    assert not build(put(src / "scans.csv", "\n".join(lines)), out).leaks and not leaks(splits(out))


def test_odd_images_are_flagged_and_original_sizes_are_kept(src, out):
    photo_folders(src, 4)
    odd = {
        "blank": np.full((120, 160), 255, np.uint8),
        "very_dark": photo(1) // 8,
        "tiny": photo(2, 20, 24),
        "oddly_shaped": photo(3, 30, 300),
    }
    for name, pixels in odd.items():
        put(f"{src}/cat/{name}.png", pixels)
    exif = Image.Exif()
    exif[0x0112] = 6
    put(src / "dog/upright.jpg", encoded(photo(4, 600, 800), "JPEG", exif=exif))
    assert build(src, out, size=32).flagged == dict.fromkeys(odd, 1)
    rows = {os.path.basename(row["source"]): row for row in index(out)}
    assert {name: row["flags"] for name, row in rows.items() if row["flags"]} == {
        f"{name}.png": Flag[name] for name in odd
    }
    assert [(rows[name]["original_width"], rows[name]["original_height"]) for name in ("tiny.png", "upright.jpg")] == [
        (24, 20),
        (600, 800),
    ]
