"""What the input itself holds out stays held out, and nothing like it stays in train."""

import collections
import json
import shutil

import pytest
from helpers import build, edited, index, label_folders, photo, photo_folders, put, splits, splits_by

from beam_pipeline.sources import base
from beam_pipeline.tools.verify import verify
from shardmill import ShardmillError


def moves(out):
    return collections.Counter((source.split("/")[0], split) for source, split in splits(out).items())


def dropped(out):
    return {row["source"]: row["reason"] for row in index(out) if row["status"] == "dropped"}


@pytest.fixture
def download(src):
    photo_folders(src / "train", 10)
    for label in ("cat", "dog"):
        for number in range(3):
            put(src / f"test/{label}/{number}.jpg", photo(("test", label, number)))
    return src


def patients(src, split_of):
    lines = [f"{put(src / f'{n}.png').name},{'ab'[n // 4 % 2]},p{n // 4},{split_of(n)}" for n in range(48)]
    return put(src / "t.csv", "\n".join(["path,label,patient_id,split", *lines]))


@pytest.mark.parametrize("options", [{}, {"split": "70/30"}, {"duplicates": "drop"}])
def test_copies_of_held_out_images_leave_train_whatever_their_label(download, out, options):
    shutil.copy(download / "test/cat/0.jpg", download / "train/dog/same.jpg")
    put(download / "train/dog/small.png", edited(photo(("test", "dog", 1)), "halved"))
    first = build(download, out, **options)
    assert dropped(out).keys() == {"train/dog/same.jpg", "train/dog/small.png"} and not first.leaks
    assert dropped(out)["train/dog/same.jpg"] == "it would leak, as it is a copy of test/cat/0.jpg"
    assert build(download, out).version == 1
    (download / "test/cat/0.jpg").unlink()
    build(download, out)
    assert dropped(out).keys() == {"train/dog/small.png"} and "train/dog/same.jpg" in splits(out)


def test_a_benchmark_can_be_kept_as_it_is(download, out):
    shutil.copy(download / "test/cat/0.jpg", download / "train/cat/same.jpg")
    assert build(download, out, duplicates="keep").leaks and not dropped(out)
    assert build(download, out).version == 1


def test_the_group_of_a_held_out_image_leaves_train(src, out):
    table = patients(src, lambda n: "test" if n < 9 else "train")
    assert build(table, out).dropped == {"leaks": 3}
    assert dropped(out) == {f"{n}.png": "it would leak, as it is in the group of 8.png" for n in (9, 10, 11)}
    assert build(table, out).version == 1


def test_a_split_that_cuts_every_group_stops_with_a_step_that_works(src, out):
    table = patients(src, lambda n: "train" if n % 4 else "test")
    with pytest.raises(ShardmillError, match="36 of the 36 .* --split=70/30 --resplit"):
        build(table, out)
    fresh = build(table, out, split="70/30", resplit=True)
    assert (fresh.records, fresh.leaks, set(fresh.splits)) == (48, [], {"train", "eval"})


@pytest.mark.parametrize(
    "options", [{"split": "70/30"}, {"split": "56/24/20"}, {"split": "70/30", "split_by": "order"}]
)
def test_split_divides_the_rest_and_leaves_test_alone(download, out, options):
    build(download, out, **options)
    assert moves(out) == {("train", "train"): 14, ("train", "eval"): 6, ("test", "test"): 6}


def test_resplit_mixes_everything_and_the_recipe_says_so(download, out, tmp_path):
    first = build(download, out, split="70/30", resplit=True)
    assert set(first.splits) == {"train", "eval"} and moves(out)["test", "train"]
    assert build(download, out).version == 1
    assert build(download, tmp_path / "again", recipe=out / "v1/recipe.yaml").fingerprint == first.fingerprint
    with pytest.raises(ShardmillError, match="--resplit"):
        build(download, out, keep_test=True)
    build(download, out, resplit=True, keep_test=True)
    assert moves(out)["test", "test"] == 6


def test_a_few_test_rows_in_a_long_table_stay_in_test(src, out):
    lines = [f"{put(src / f'{n}.png').name},{'ab'[n % 2]},{'test' if 1 <= n <= 8 else 'train'}" for n in range(240)]
    table = put(src / "t.csv", "\n".join(["path,label,split", *lines]))
    assert build(table, out, split="70/30").splits["test"].records == 8


def test_a_picture_without_a_group_is_never_held_out(src, out):
    lines = [f"{put(src / f'{n}.png').name},{'ab'[n // 4 % 2]},{f'p{n // 4}' if n < 40 else ''}" for n in range(52)]
    build(put(src / "t.csv", "\n".join(["path,label,patient_id", *lines])), out)
    assert {splits(out)[f"{n}.png"] for n in range(40, 52)} == {"train"} and "eval" in splits(out).values()


def test_a_group_that_comes_late_does_not_publish_a_leak(src, out):
    table = patients(src, lambda n: "")
    build(table, out, group="none", split_column="none")
    with pytest.raises(ShardmillError, match="The split leaks: .* give --resplit"):
        build(table, out, group="patient_id")
    assert not build(table, out, group="patient_id", resplit=True).leaks


def test_verify_fails_on_a_leak_unless_it_was_asked_for(download, out):
    shutil.copy(download / "test/cat/0.jpg", download / "train/cat/same.jpg")
    build(download, out, duplicates="keep")
    assert not verify(str(out)).problems
    for path in (out / "manifest.json", out / "v1/manifest.json"):
        path.write_text(path.read_text().replace('"duplicates": "keep"', '"duplicates": "auto"'))
    assert "leaks. Build it again with --reread" in verify(str(out)).as_text()
    assert build(download, out, reread=True, duplicates="auto").dropped == {"leaks": 1}
    assert not verify(str(out)).problems


def is_each_group_whole(out):
    return len(found := splits_by(out, "group")) == 12 and {len(one) for one in found.values()} == {1}


@pytest.mark.parametrize("key", ["{n}.png", "{n}"])
def test_a_table_beside_label_folders_gives_the_groups(src, out, key):
    for n in range(48):
        put(src / f"{'ab'[n // 4 % 2]}/scan{n}.png")
    put(src / "metadata.csv", "scan,patient_id\n" + "".join(f"scan{key.format(n=n)},p{n // 4}\n" for n in range(48)))
    assert not build(src, out).warnings and is_each_group_whole(out)
    assert build(src, out).version == 1 and not build(src, out.with_name("other"), group="none").groups


def test_a_table_of_other_images_is_searched_for_groups_one_chunk_at_a_time(src, out, monkeypatch):
    monkeypatch.setattr(base, "CHUNK_ROWS", 24)
    rows = ({"scan": f"scan{n}", "patient_id": f"p{n // 4}", "age": 40 if n < 24 else "old"} for n in range(48))
    put(src / "metadata.jsonl", "\n".join(map(json.dumps, rows)))
    assert not build(label_folders(src, a=5, b=5), out).groups


def test_a_written_recipe_gets_the_group_of_its_joined_table_unless_it_declines(src, out, tmp_path):
    patients(src, lambda n: "")
    text = f'input: {src}\nparts:\n- {{files: "{{path}}", join: [{{table: t.csv, key: path}}], label: "{{label}}"%s}}'
    recipe = put(tmp_path / "r.yaml", text % "")
    assert build(None, out, recipe=recipe).groups and is_each_group_whole(out)
    assert build(None, out, recipe=recipe).version == 1
    assert not build(None, tmp_path / "other", recipe=put(recipe, text % ', group: ""')).groups


def test_a_dataset_that_is_built_again_keeps_its_groups(src, out, tmp_path):
    build(patients(src, lambda n: ""), tmp_path / "first", shards=2, split_column="none")
    build(tmp_path / "first", out, split="50/50", seed=3)
    assert is_each_group_whole(out) and splits_by(out, "group").keys() == splits_by(tmp_path / "first", "group").keys()


def test_values_like_groups_across_an_own_split_stop_the_build(src, out):
    lines = [
        f"{put(src / f'{n}.png').name},{'ab'[n // 4 % 2]},h{n // 4},{'train' if n > 8 else 'test'}" for n in range(48)
    ]
    with pytest.raises(ShardmillError, match="lie in two of the predefined splits"):
        build(put(src / "t.csv", "\n".join(["path,label,house,split", *lines])), out)
