import pytest
from helpers import build, label_folders, noise, put, sizes, splits, splits_by

from beam_pipeline.staging import batches, partitions
from shardmill import UsageError

GROUPED = r"(?P<label>\w+)/(?P<group>p\d+)_"


@pytest.fixture(autouse=True)
def many_partitions(monkeypatch):
    monkeypatch.setattr(partitions, "PARTITION_ROWS", 16)
    monkeypatch.setattr(batches, "BATCH_ROWS", 8)
    monkeypatch.setattr(batches, "_SAMPLE_EVERY", 2)


@pytest.mark.parametrize("split, expected", [("80/10/10", {"train": 16, "eval": 2, "test": 2}), ("none", {"all": 20})])
def test_other_shares(pets, out, split, expected):
    assert sizes(build(pets, out, split=split)) == expected


def test_identical_pictures_share_a_split(src, out):
    for number in range(60):
        put(src / f"a/{number}.png", noise(number // 2))
    put(src / "b/same.png", noise(0))
    manifest = build(label_folders(src, b=9), out)
    assert all(len(found) == 1 for found in splits_by(out, "digest").values())
    assert sizes(manifest) == {"train": 49, "eval": 21}
    assert manifest.conflicts == {"duplicate": 61, "two_labels": 3}
    assert "under two labels. For example: a/0.png (train), b/same.png (train), a/1.png" in manifest.warnings[0]


def test_order_takes_the_first_accepted_files(src, out):
    for number in range(51):
        put(src / f"{number}-{number % 3}.png", b"" if number == 4 else None)
    build(src, out, split_by="order")
    held_out = sorted(int(source.split("-")[0]) for source, split in splits(out).items() if split == "eval")
    assert held_out == list(range(36, 51))


def test_order_cuts_each_label_folder(src, out):
    build(label_folders(src, a=20, b=10), out, split_by="order")
    expected = {f"a/{n}.png" for n in range(14, 20)} | {f"b/{n}.png" for n in range(7, 10)}
    assert {source for source, split in splits(out).items() if split == "eval"} == expected


@pytest.mark.parametrize(
    "parts, expected",
    [
        (("train", "val"), {"train": 6, "eval": 4}),
        (("Train", "test"), {"train": 6, "eval": 4}),
        (("train", "validation", "test"), {"train": 6, "eval": 4, "test": 2}),
        (("test",), {"train": 4, "eval": 2}),
    ],
)
def test_the_inputs_own_split(src, out, parts, expected):
    for part, count in zip(parts, (6, 4, 2), strict=False):
        for number in range(count):
            put(src / part / "ab"[number % 2] / f"{part}{number}.png")
    manifest = build(src, out)
    assert (sizes(manifest), manifest.labels) == (expected, ["a", "b"])
    assert list(sizes(build(src, out, split="50/50", resplit=True)).values()) == [manifest.records // 2] * 2


def test_a_leak_in_the_inputs_own_split_is_named(src, out):
    label_folders(src / "train", a=2, b=2)
    put(src / "val/a/again.png", (src / "train/a/1.png").read_bytes())
    manifest = build(src, out, duplicates="keep")
    assert sizes(manifest) == {"train": 4, "eval": 1}
    assert "such as train/a/1.png (train), val/a/again.png (eval)" in manifest.warnings[0]


def test_groups_stay_together_now_and_later(src, out):
    for patient in range(20):
        for number in range(3):
            put(src / "ab"[patient % 2] / f"p{patient}_{number}.png")
    manifest = build(src, out, labels=GROUPED)
    assert manifest.splits["eval"].classes == {"a": 9, "b": 9}
    before = splits_by(out, "group")
    assert all(len(found) == 1 for found in before.values())

    for patient in range(20):  # No picture of the group is left, yet the group keeps its split.
        for number in range(3):
            put(src / "ab"[patient % 2] / f"p{patient}_{number}.png", noise(("new", patient, number)))
    build(src, out, labels=GROUPED)
    assert splits_by(out, "group") == before


def test_a_shared_picture_does_not_merge_groups(src, out):
    for patient in range(10):
        put(src / f"a/p{patient}_own.png")
        put(src / f"a/p{patient}_blank.png", noise("blank"))
    manifest = build(src, out, labels=GROUPED, duplicates="keep")
    assert (sizes(manifest), manifest.conflicts["picture_in_two_splits"]) == ({"train": 14, "eval": 6}, 10)
    before = splits(out)
    put(src / "a/p99_own.png")
    build(src, out, labels=GROUPED)
    assert splits(out).items() > before.items()


def test_order_is_refused_with_groups(pets, out):
    with pytest.raises(UsageError, match="cut through groups"):
        build(pets, out, labels=GROUPED, split_by="order")
