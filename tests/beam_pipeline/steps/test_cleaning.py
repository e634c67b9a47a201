"""--duplicates=drop and --corrections."""

import contextlib
import shutil

import pytest
from helpers import build, edited, index, listed, photo, photo_folders, put, read_with_tensorflow, sizes, splits

from beam_pipeline import corrections_file
from beam_pipeline.dataset import summary
from shardmill import ShardmillError
from shardmill.images import pictures

HEADER = "source,label,action,new_label\n"


def dropped(out):
    return {row["source"]: row["reason"] for row in index(out) if row["status"] == "dropped"}


@pytest.fixture
def decoded(monkeypatch):
    """Grows by one for each image that is opened."""
    calls, prepare = [], pictures.prepare
    monkeypatch.setattr(pictures, "prepare", lambda *given: calls.append(1) or prepare(*given))
    return calls


def test_the_largest_copy_stays_and_the_totals_are_exact(src, out, decoded):
    photo_folders(src, 5)
    put(src / "cat/small.png", edited(photo(("cat", 0)), "halved"))
    shutil.copy(src / "cat/1.jpg", src / "cat/twin.jpg")
    manifest = build(src, out, duplicates="drop")
    expected = {"cat/small.png": "it is a duplicate of cat/0.jpg", "cat/twin.jpg": "it is a duplicate of cat/1.jpg"}
    assert (dropped(out), sizes(manifest), manifest.dropped) == (expected, {"train": 7, "eval": 3}, {"duplicates": 2})
    decoded.clear()
    assert (build(src, out, duplicates="drop").version, len(decoded)) == (1, 0)
    put(src / "dog/new.jpg", photo("new"))
    assert build(src, out, duplicates="drop").changes == {
        "added": 1,
        "changed": 0,
        "renamed": 0,
        "removed": 0,
        "unchanged": 10,
    }
    assert (dropped(out), len(decoded)) == (expected, 1)


@pytest.mark.parametrize("packed", [False, True])
def test_a_dropped_copy_returns_to_its_originals_split(src, out, packed):
    def built(**options):
        build(shutil.make_archive(str(src), "gztar", src) if packed else src, out, **options)
        return splits(out)

    photo_folders(src, 5)
    for number in range(5):
        put(src / f"cat/{number}-small.png", edited(photo(("cat", number)), "halved"))
    before = built(duplicates="drop")
    for number in range(3):
        (src / f"cat/{number}.jpg").unlink()
    assert len(built(duplicates="drop")) == len(read_with_tensorflow(out)) == 10
    after = built(duplicates="keep")
    assert [after[f"cat/{number}-small.png"] for number in range(5)] == [before[f"cat/{n}.jpg"] for n in range(5)]


def test_the_held_out_copy_stays_and_so_does_each_label(src, out):
    photo_folders(src / "train", 4)
    put(src / "val/cat/small.png", edited(photo(("cat", 0)), "halved"))
    put(src / "val/dog/own.png", photo("own"))
    shutil.copy(src / "train/cat/1.jpg", src / "train/dog/doubtful.jpg")
    manifest = build(src, out, duplicates="drop")
    assert dropped(out) == {"train/cat/0.jpg": "it is a duplicate of val/cat/small.png"}
    assert not manifest.leaks and manifest.conflicts["two_labels"] == 2


def test_a_table_that_lists_a_file_twice_keeps_one_record(pets, out):
    names = [f"{label}/{number}.png,{label}" for label in ("cat", "dog") for number in (0, 0, 1, 2)]
    table = put(pets / "labels.csv", "\n".join(["path,label", *names]))
    assert [(found.version, found.records) for found in (build(table, out, duplicates="drop") for _ in range(2))] == [
        (1, 6)
    ] * 2


def test_corrections_decode_nothing_move_nothing_and_last(pets, out, tmp_path, decoded):
    for label in ("kitten", "Not sure"):
        for number in range(12):
            put(f"{pets}/{label}/{number}.png")
    labels = build(pets, out).labels
    before = splits(out)
    rules = [
        "cat/1.png,cat,relabel,dog",
        "cat/2.png,,drop,",
        "cat/3.png,cat,,dog",
        ",Not sure,drop,",
        ",kitten,relabel,cat",
    ]
    rules += ["Not sure/0.png,,relabel,dog", "cat/gone.png,,drop,", ",bird,drop,"]
    file = put(tmp_path / "fixes.csv", HEADER + "\n".join(rules))
    decoded.clear()
    manifest = build(pets, out, corrections=file)
    assert not decoded and splits(out).items() <= before.items() and manifest.labels == labels
    stored = {record["source"].decode(): labels[record["label"]] for record in read_with_tensorflow(out)}
    assert [stored[name] for name in ("cat/1.png", "cat/3.png", "kitten/0.png", "Not sure/0.png")] == [
        "dog",
        "cat",
        "cat",
        "dog",
    ]
    assert (dropped(out)["cat/2.png"], dropped(out)["Not sure/1.png"]) == (
        "the corrections drop it",
        "the corrections drop its class",
    )
    assert len(index(out)) == 44 and (manifest.changes["removed"], manifest.relabelled) == (12, 14)
    said = "\n".join([*manifest.notes, *summary.findings(manifest)])
    assert "match nothing: cat/gone.png (row 8), bird (row 9)" in said and "no records: Not sure, kitten." in said

    assert build(pets, out).version == 2 and not decoded
    put(pets / "Not sure/late.png")
    assert build(pets, out).dropped == {"corrections": 13}
    build(pets, out, corrections="none")
    assert before.items() <= splits(out).items()


def test_corrections_apply_inside_an_unchanged_archive(pets, out, tmp_path):
    archive = shutil.make_archive(str(pets), "zip", pets)
    file = put(tmp_path / "fixes.csv", HEADER + ",cat,relabel,dog\n,dog,relabel,cat\ncat/0.png,,drop,")
    first = build(archive, out, corrections=file)
    assert build(archive, out).version == 1 and first.relabelled == first.changes["added"] == 19
    put(file, HEADER + "dog/0.png,,drop,")
    build(archive, out)
    assert list(dropped(out)) == ["dog/0.png"] and all(row["source"].startswith(row["label"]) for row in index(out))


def test_dropping_most_is_no_loss_but_dropping_all_is_an_error(pets, out, tmp_path):
    build(pets, out)
    file = put(pets / "corrections.csv", HEADER + ",cat,drop,\ndog/0.png,cat,drop,\n")
    assert build(pets, out, corrections=file).records == 9
    with pytest.raises(ShardmillError, match="drops all"):
        build(pets, out, corrections=put(file, HEADER + ",cat,drop,\n,dog,drop,"))
    file.unlink()
    with pytest.raises(ShardmillError, match="--corrections=none"):
        build(pets, out)


def rules_in(tmp_path, text, encoding="utf-8"):
    found = corrections_file.read(str(put(tmp_path / "fixes.csv", text.encode(encoding))), "/photos")
    return [rule.correction[:4] for rule in found]


@pytest.mark.parametrize(
    "text, encoding",
    [
        ("\ufeffSource;Label;Action;New label;Notes\r\n=é/1.jpg;;Relabel;-1;why\r\n;;;;\r\n", "utf-8"),
        ("action\tnew_label\tsource\nrelabel \t'-1\t'=é\\1.jpg\n", "utf-8"),
        ("source,action,new_label\n/photos/=e\u0301/1.jpg,RELABEL,-1\nother.jpg,,x", "utf-8"),
        (HEADER + "./=é/1.jpg,,relabel,-1\n" * 2, "utf-8-sig"),
    ],
)
def test_a_file_as_a_spreadsheet_saves_it(tmp_path, text, encoding):
    assert rules_in(tmp_path, text, encoding) == [("=é/1.jpg", "", "relabel", "-1")]


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_file_in_another_encoding_is_refused(tmp_path, encoding):
    with pytest.raises(ShardmillError, match="Save it as CSV UTF-8"):
        rules_in(tmp_path, HEADER + "é.jpg,,drop,", encoding)


@pytest.mark.parametrize(
    "text, message",
    [
        (HEADER + "a.jpg,,dorp,", "Row 2 .* Did you mean drop"),
        ("", "is empty"),
        (HEADER + "a.jpg,,relabel,", "has no new_label"),
        (HEADER + ",,drop,", "neither a source nor a label"),
        (HEADER + "a.jpg,,drop,\na.jpg,,relabel,b", "Row 3 .* and row 2 say different things"),
        ("file,label,action\na.jpg,cat,drop", "has no column source"),
        ("source,label\na.jpg,cat", "has no column action"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, text, message):
    with pytest.raises(ShardmillError, match=message):
        rules_in(tmp_path, text)


@pytest.mark.parametrize(
    "column, value, options, is_hinted",
    [
        ("PatientID", lambda number: number // 2, {}, True),
        ("sender_id", lambda number: number % 5, {}, True),
        ("sender_id", lambda number: number % 5, {"group": "none"}, False),
        ("sender_id", lambda number: number % 5, {"split": "none"}, False),
        ("image_uid", lambda number: number, {}, False),
        ("species_id", lambda number: number % 3, {}, False),
        ("humid", lambda number: number // 2, {}, False),
    ],
)
def test_a_column_of_owners_is_the_group(pets, tmp_path, column, value, options, is_hinted):
    lines = [f"cat/{number}.png,{'abc'[number % 3]},{value(number)}" for number in range(10)]
    request, _ = listed(put(pets / "t.csv", "\n".join([f"path,label,{column}", *lines])), tmp_path, **options)
    assert (request.is_grouped, request.warnings) == (is_hinted, [])


@pytest.mark.parametrize(
    ("house", "label", "options", "is_hinted"),
    [
        (lambda n: f"h{n % 30}", lambda n: "abc"[n // 30], {}, True),
        (lambda n: n // 3, lambda n: "abc"[n % 3], {}, True),
        (lambda n: n % 30, lambda n: 1000 + n % 30, {"target": "number"}, True),
        (lambda n: n % 30, lambda n: "abc"[n // 30], {}, False),  # As an age would be.
        (lambda n: n // 3 + 0.5, lambda n: "abc"[n % 3], {}, False),
        (lambda n: f"h{n % 4}", lambda n: "abc"[n % 3], {}, False),
        (lambda n: f"h{n}", lambda n: "abc"[n % 3], {}, False),
        (lambda n: f"h{n % 15}", lambda n: f"c{n % 15}", {}, False),
    ],
)
def test_a_group_is_known_by_its_values(src, tmp_path, house, label, options, is_hinted):
    lines = [f"{put(src / f'{n}.png').name},{label(n)},{house(n)}" for n in range(90)]
    table = put(src / "t.csv", "\n".join(["path,label,house", *lines]))
    with (
        pytest.raises(ShardmillError, match="(?s)--group=house.*--group=none")
        if is_hinted
        else contextlib.nullcontext()
    ):
        assert not listed(table, tmp_path, **options)[0].is_grouped


def test_a_correction_of_the_kept_picture_reaches_its_dropped_copies(pets, out, tmp_path):
    for number in (0, 1):
        shutil.copy(pets / f"cat/{number}.png", pets / f"cat/{number}b.png")
    build(pets, out, duplicates="drop")
    file = put(tmp_path / "fixes.csv", "\ufeff" + HEADER + "cat/0.png,,drop,\ncat/1.png,,relabel,dog")
    for _ in range(2):
        manifest = build(pets, out, duplicates="drop", corrections=file, table_encoding="cp1252")
        assert (manifest.version, set(dropped(out))) == (2, {"cat/0.png", "cat/0b.png", "cat/1b.png"})
    build(pets, out, duplicates="drop", corrections="none")
    assert set(dropped(out)) == {"cat/0b.png", "cat/1b.png"}


def test_a_dropped_twin_that_becomes_held_out_takes_over(pets, out):
    shutil.copy(pets / "cat/0.png", pets / "cat/1.png")
    for twin, kept in (("train", "cat/0.png"), ("val", "cat/1.png"), ("val", "cat/1.png")):
        lines = ["path,label,split", "cat/0.png,a,train", f"cat/1.png,a,{twin}", "dog/0.png,b,train", "dog/1.png,b,val"]
        build(put(pets / "t.csv", "\n".join(lines)), out, duplicates="drop")
        assert set(splits(out)) == {kept, "dog/0.png", "dog/1.png"}


def test_rows_of_a_plain_table_keep_their_splits_when_others_are_dropped(src, out, tmp_path):
    file, found = put(tmp_path / "fixes.csv", "label,action\nskip,drop"), []
    for first in (40, 0):
        lines = [f"{number},{('a', 'b', 'skip')[number % 3]}" for number in range(first, 100)]
        manifest = build(
            put(src / "t.csv", "\n".join(["x,label", *lines])), out, corrections=file, label_column="label"
        )
        found.append(splits(out, "digest"))
    assert found[0].items() < found[1].items()
    assert manifest.changes["added"] - manifest.changes["removed"] == len(found[1]) - len(found[0])


def test_an_unchanged_archive_that_is_split_by_order_makes_no_version(pets, out):
    archive = shutil.make_archive(str(pets), "zip", pets)
    assert [build(archive, out, split_by="order", corrections=flag).version for flag in (None, None, "none")] == [1] * 3
