import os
import random
import shutil

import numpy as np
import pytest
from helpers import (
    build,
    command,
    encoded,
    files_under,
    index,
    label_folders,
    noise,
    pixels_of,
    put,
    read_with_tensorflow,
    splits,
)
from PIL import Image

from beam_pipeline.staging import partitions
from beam_pipeline.steps.plan import sharding
from beam_pipeline.tools import verify
from shardmill import ShardmillError, UsageError
from shardmill.images import image_files


@pytest.fixture
def opened(monkeypatch):
    names, read = [], image_files.read
    monkeypatch.setattr(
        image_files, "read", lambda path, size: names.append(os.path.basename(path)) or read(path, size)
    )
    return names


def test_nothing_changed(pets, out, opened):
    put(pets / "cat/bad.jpg", b"")
    first, files = build(pets, out), files_under(out)
    opened.clear()
    assert build(pets, out) == first
    assert (opened, files_under(out)) == ([], files)


def test_only_new_and_changed_files_are_read(pets, out, opened):
    build(pets, out)
    put(pets / "ant/new.png")
    put(pets / "cat/0.png", noise("edited"))
    (pets / "cat/1.png").rename(pets / "cat/moved.png")
    (pets / "dog/2.png").unlink()
    opened.clear()
    manifest = build(pets, out)
    assert sorted(opened) == ["0.png", "moved.png", "new.png"]
    assert manifest.changes == {"added": 1, "changed": 1, "renamed": 1, "removed": 1, "unchanged": 17}
    assert manifest.labels == ["cat", "dog", "ant"]
    assert {row["source"] for row in index(out) if row["status"] == "removed"} == {"cat/0.png", "dog/2.png"}
    for record in read_with_tensorflow(out):
        assert np.array_equal(pixels_of(record), Image.open(pets / record["source"].decode()))


def test_unchanged_shards_are_linked(src, out):
    first = build(label_folders(src, a=50, b=50), out, shards=4)
    put(src / "a/new.png")
    second = build(src, out, shards=4)
    pairs = zip(first.shards, second.shards, strict=True)
    assert sum(os.path.samefile(out / old.path, out / new.path) for old, new in pairs) == 7


def test_a_month_of_nights_moves_no_picture(src, out, tmp_path, monkeypatch):
    monkeypatch.setattr(partitions, "PARTITION_ROWS", 200)
    monkeypatch.setattr(sharding, "_WORTHWHILE_RECORDS", 40)
    draw, attic = random.Random(0), {}
    homes, ids = {}, []
    label_folders(src, a=30, b=30)
    for night in range(30):
        files = sorted(src.glob("*/*.png"))
        gone, renamed = draw.sample(files, 2)
        attic[gone] = gone.read_bytes()
        gone.unlink()
        renamed.rename(renamed.with_name(f"renamed{night}.png"))
        if night % 4 == 3:
            put(*attic.popitem())
            put(*attic.popitem())
        for number in range(7):
            put(src / draw.choice("ab" if night < 10 else "ab0") / f"night{night}_{number}.png")
        manifest = build(src, out, keep=3, size=None if night < 20 else 6, encoding="auto" if night < 25 else "png")
        for digest, split in splits(out, "digest").items():
            assert homes.setdefault(digest, split) == split
        assert manifest.labels[: len(ids)] == ids
        ids = manifest.labels

    assert (manifest.version, sorted(path.name for path in out.glob("v*"))) == (30, ["v28", "v29", "v30"])
    assert not verify.verify(out).problems
    for label in ids:
        train, held_out = (split.classes[label] for split in manifest.splits.values())
        assert abs(train - 0.7 * (train + held_out)) < 2
    shards = [shard.records for shard in manifest.splits["train"].shards]
    assert len(shards) > 2 and min(shards) > max(shards) / 3
    labels = [record["label"] for record in read_with_tensorflow(out, "train")]
    assert all(len(set(part)) == 3 for part in np.split(labels, np.cumsum(shards)[:-1]))


@pytest.mark.parametrize("option", [{"split": "50/50"}, {"seed": 5}, {"split_by": "order"}])
def test_another_split_needs_resplit(pets, out, option):
    build(pets, out)
    before = splits(out)
    with pytest.raises(UsageError, match="--resplit"):
        build(pets, out, **option)
    assert (
        build(pets, out, resplit=True, **option).fingerprint == build(pets, out.with_name("new"), **option).fingerprint
    )
    assert splits(out) != before


def test_the_inputs_own_split_outranks_history(src, out):
    label_folders(src / "train", a=3, b=3)
    put(src / "val/a/held.png")
    build(src, out)
    (src / "train/a/0.png").rename(src / "val/a/0.png")
    assert build(src, out).conflicts == {"moved": 1}
    assert splits(out)["val/a/0.png"] == "eval"


def test_losing_most_of_the_data_needs_force(pets, out):
    build(pets, out)
    shutil.rmtree(pets / "cat")
    (pets / "dog/0.png").unlink()
    with pytest.raises(ShardmillError, match="9 records and version 1 has 20.*--force"):
        build(pets, out)
    assert build(pets, out, force=True).labels == ["cat", "dog"]


def test_another_input_is_read_even_where_names_sizes_and_stamps_match(src, out):
    for folder in ("first", "second"):
        for number in range(4):
            os.utime(put(src / folder / f"a/{number}.bmp", encoded(noise((folder, number)), "BMP")), (1, 1))
    build(src / "first", out)
    with pytest.raises(ShardmillError, match="4 of the 4 records of version 1 are not in .*second.*--force"):
        build(src / "second", out)
    build(src / "second", out, force=True)
    for record in read_with_tensorflow(out):
        assert np.array_equal(pixels_of(record), Image.open(src / "second" / record["source"].decode()))


def test_replacing_every_record_needs_force(pets, out):
    build(pets, out)
    shutil.rmtree(pets)
    with pytest.raises(ShardmillError, match="20 of the 20 records"):
        build(label_folders(pets, ant=15, bee=15), out)


def test_fewer_shards_need_few_file_handles(src, out):
    build(label_folders(src, a=100), out, shards=100, split="none")
    limit = "import resource, sys; resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))"
    script = f"{limit}; from beam_pipeline.cli import main; sys.exit(main())"
    done = command("-c", script, "build", "--input", src, "--output", out, "--shards=1", "--split=none", "--workers=1")
    assert "100 records in 1 shard" in done.stdout, done.stderr


def test_pruning_deletes_only_what_builds_wrote(pets, out):
    for night in range(3):
        put(pets / f"cat/night{night}.png")
        build(pets, out)
    put(out / "v1/train/notes.txt", "mine")
    assert len(read_with_tensorflow(out / "v1")) == 21
    build(pets, out, keep=1)
    assert (files_under(out / "v1"), (out / "v2").exists()) == (["train/notes.txt"], False)
    assert len(read_with_tensorflow(out)) == 23


def test_a_damaged_earlier_shard_is_never_copied_on(pets, out):
    shard = out / build(pets, out, compression="none").shards[0].path
    shard.write_bytes(shard.read_bytes()[:100] + b"rot" + shard.read_bytes()[103:])
    for number in range(3):
        put(pets / f"cat/new{number}.png")
    with pytest.raises(ShardmillError, match="--reread"):
        build(pets, out, compression="none")
    shard = out / build(pets, out, compression="none", reread=True).shards[0].path
    shard.unlink()
    assert build(pets, out, compression="none").version == 3
    assert not verify.verify(out).problems
