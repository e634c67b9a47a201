"""What the input itself holds out stays held out, and nothing like it stays in train."""

import collections
import shutil

import pytest
from helpers import build, edited, index, photo, photo_folders, put, splits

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
