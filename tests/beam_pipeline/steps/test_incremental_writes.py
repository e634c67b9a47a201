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

import shardmill
import trainer
from beam_pipeline.staging import partitions
from beam_pipeline.steps.plan import layout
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


def test_a_renamed_picture_keeps_a_split_that_a_fresh_build_would_not_give_it(src, out, tmp_path):
    build(label_folders(src, a=20), out)
    build(label_folders(src, a=60), out)
    before = splits(out, "digest")
    for path in list(src.glob("a/*")):
        path.rename(path.with_stem(f"moved{path.stem}"))
    assert build(src, out).changes["renamed"] == 60
    build(src, tmp_path / "fresh")
    assert splits(out, "digest") == before != splits(tmp_path / "fresh", "digest")


def test_with_a_fixed_number_of_shards_the_unchanged_ones_are_linked(src, out):
    first = build(label_folders(src, a=50, b=50), out, shards=4)
    put(src / "a/new.png")
    second = build(src, out, shards=4)
    pairs = zip(first.shards, second.shards, strict=True)
    assert sum(os.path.samefile(out / old.path, out / new.path) for old, new in pairs) == 7


def written(out, before, after):
    """The records in each shard of a version that is not a file of the version before."""
    files = {os.stat(out / shard.path).st_ino for shard in before.shards}
    return [shard.records for shard in after.shards if os.stat(out / shard.path).st_ino not in files]


def test_a_night_writes_what_changed_until_it_is_time_to_mix(src, out, tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "_WORTHWHILE_RECORDS", 25)
    monkeypatch.setattr(layout, "MOST_INCREMENTS", 2)
    monkeypatch.setattr(partitions, "PARTITION_ROWS", 60)
    manifests = [build(label_folders(src, a=50, b=50), out, split="none")]

    def night(*names, **options):
        for name in names:
            put(src / f"{name}.png")
        manifests.append(build(src, out, split="none", **options))
        records = read_with_tensorflow(out)
        assert len(records) == len(list(src.glob("*/*"))) == manifests[-1].records
        assert all(np.array_equal(pixels_of(one), Image.open(src / one["source"].decode())) for one in records)
        assert len(list(out.glob(f"v{manifests[-1].version}/all/*"))) == len(manifests[-1].shards)
        return written(out, *manifests[-2:])

    assert night("a/n1", "b/n1") == [2]
    assert night("a/n2") == [1]
    assert night("a/n3") == [4]  # The third addition is merged with the others.
    (src / "a/0.png").unlink()
    os.utime(src / "b/1.png", (1, 1))
    assert night() == [24]
    assert len(night(corrections=put(tmp_path / "fixes.csv", "source,action,new_label\na/n2.png,relabel,b"))) == 1
    night("c/0")  # A new class would sit in an addition alone.
    assert not any(shard.addition for shard in manifests[-1].shards)
    assert night(*(f"c/more{number}" for number in range(26))) == [26]
    night("c/last")
    assert not any(shard.addition for shard in manifests[-1].shards) and not verify.verify(out).problems


@pytest.mark.parametrize("read", [trainer.load, shardmill.Reader])
def test_readers_spread_an_addition_through_the_epoch(src, out, monkeypatch, read):
    monkeypatch.setattr("trainer.input.shards.MEMORY_BYTES", 2000)
    monkeypatch.setattr("shardmill.reading.BUFFER_BYTES", 2000)
    build(label_folders(src, a=100), out, split="none")
    for number in range(20):
        put(src / f"a/late{number}.png")
    build(src, out, split="none")
    ((_, sources),) = read(out, "all", columns="source", shuffle=True)
    is_late = np.array([b"late" in source for source in np.array(sources)])
    assert is_late.sum() == 20 and is_late.reshape(4, 30).sum(axis=1).min() >= 3


def test_a_touched_file_is_read_once(pets, out, opened):
    build(pets, out)
    for stamp, name in enumerate(["0.png", "1.png", "0.png"], 1):
        os.utime(pets / "cat" / name, (stamp, stamp))
        opened.clear()
        assert ([build(pets, out).version for _ in range(2)], opened) == ([1, 1], [name])
    put(pets / "cat/new.png")
    opened.clear()
    assert ([build(pets, out).version for _ in range(2)], opened) == ([2, 2], ["new.png"])
    assert not (out / ".stamps").exists()


def test_a_month_of_nights_moves_no_picture(src, out, tmp_path, monkeypatch):
    monkeypatch.setattr(partitions, "PARTITION_ROWS", 200)
    monkeypatch.setattr(layout, "_WORTHWHILE_RECORDS", 40)
    draw, attic = random.Random(0), {}
    by_shard, ids = {}, []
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
            assert by_shard.setdefault(digest, split) == split
        assert manifest.labels[: len(ids)] == ids
        ids = manifest.labels

    assert (manifest.version, sorted(path.name for path in out.glob("v*"))) == (30, ["v28", "v29", "v30"])
    assert not verify.verify(out).problems
    for label in ids:
        train, held_out = (split.classes[label] for split in manifest.splits.values())
        assert abs(train - 0.7 * (train + held_out)) < 2
    shards = [shard.records for shard in manifest.splits["train"].shards if not shard.addition]
    assert len(shards) > 2 and min(shards) > max(shards) / 3
    labels = [record["label"] for record in read_with_tensorflow(out, "train")]
    assert all(len(set(part)) == 3 for part in np.split(labels, np.cumsum(shards))[:-1])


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
