"""Labels that accumulate in a folder, and a table's digests."""

import hashlib
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import build, index, label_folders, listed, noise, put, rejects, splits_by

from beam_pipeline.prediction.job import labelled_digests
from beam_pipeline.sources.read import saved_labels
from beam_pipeline.sources.read.saved_labels import digest_of
from shardmill import ShardmillError


@pytest.fixture
def new(tmp_path):
    return [str(put(tmp_path / f"new/{number}.png")) for number in range(4)]


def save(path, *rows):
    return put(path, "\n".join(json.dumps({"digest": digest_of(row["path"])} | row) for row in rows))


@pytest.mark.parametrize(
    ("target", "first", "later", "stored"),
    [
        ("class", "a", "b", "b"),
        ("tags", ["a"], ["c, d", "b"], '["b", "c, d"]'),
        ("tags", ["a"], [], "[]"),
        ("number", 1, 0, "0"),
    ],
)
def test_the_later_row_wins_and_a_label_can_be_taken_back(new, tmp_path, target, first, later, stored):
    put(tmp_path / "labels/labels-1.jsonl", json.dumps({"path": new[0], "label": first}))  # As 2278293 saved it.
    save(tmp_path / "labels/labels-2.jsonl", *({"path": path, "label": first} for path in new[1:3]))
    save(tmp_path / "labels/labels-3.jsonl", *({"path": path, "label": later} for path in new[:2]))
    save(tmp_path / "labels/labels-4.jsonl", {"path": new[2], "label": None})
    _, found = listed(tmp_path / "labels", tmp_path, target=target)
    assert {row["source"]: row["label"] for row in found} == dict.fromkeys(new[:2], stored) and len(found) == 2


def test_a_labelled_picture_joins_its_group_and_takes_corrections(new, src, out, tmp_path):
    files = sorted(label_folders(src, cat=10, dog=10).glob("*/*"))
    table = pd.DataFrame({"path": files, "kind": [file.parent.name for file in files], "home": list("abcde") * 4})
    table.to_csv(tmp_path / "pets.csv", index=False)
    build(tmp_path / "pets.csv", out, group="home", label_column="kind")
    rows = [
        {"path": path, "label": "cat", "group": group} for path, group in zip(new, ["a", "b", "c", ""], strict=True)
    ]
    folder = save(tmp_path / "labels/labels-1.jsonl", *rows).parent
    fix = put(tmp_path / "fix.csv", f"source,action,new_label\n{new[0]},relabel,dog")
    manifest = build([tmp_path / "pets.csv", folder], out, corrections=fix)
    assert manifest.records == 24 and all(len(splits_by(out, "group")[name]) == 1 for name in "abcde")
    assert (manifest.relabelled, splits_by(out, "group")[""]) == (1, {"train"})
    put(folder / "review-1.csv", "source,action\na.png,drop")
    with pytest.raises(ShardmillError, match="review-1.csv lies among saved labels"):
        build([tmp_path / "pets.csv", folder], out)


@pytest.mark.parametrize("name", ["list.csv", "labels-1.jsonl"])
def test_a_row_with_a_digest_is_about_no_other_picture(new, out, tmp_path, name):
    rows = [{"path": path, "digest": digest_of(path), "label": "ab"[number % 2]} for number, path in enumerate(new)]
    pd.DataFrame(rows).to_csv(tmp_path / "list.csv", index=False)
    save(tmp_path / "labels-1.jsonl", *rows)
    assert build(tmp_path / name, out).records == 4
    put(new[0], noise("another"))
    for _ in range(2):
        assert build(tmp_path / name, out, max_rejected=1).version == 2
        assert list(rejects(out)) == [new[0]] and "another image" in rejects(out)[new[0]]
    put(new[0])
    assert build(tmp_path / name, out).records == 4 and {row["status"] for row in index(out)} == {"present"}


def test_a_hash_of_each_file_is_no_digest(new, tmp_path):
    hashes = [hashlib.sha256(path.encode()).hexdigest() for path in new]
    pd.DataFrame({"path": new, "label": list("abab"), "digest": hashes}).to_csv(tmp_path / "list.csv", index=False)
    request, found = listed(tmp_path / "list.csv", tmp_path)
    assert not any(row["expected_digest"] for row in found) and "another kind of hash" in request.warnings[0]


def test_groups_that_were_typed_are_not_cut_by_order(new, tmp_path):
    save(tmp_path / "labels/labels-1.jsonl", *({"path": path, "label": "a", "group": "g"} for path in new))
    with pytest.raises(ShardmillError, match="cut through the input's groups"):
        listed(tmp_path / "labels", tmp_path, split_by="order")


def test_a_saved_label_follows_a_rename_but_is_not_swapped_back(new, src, out, tmp_path):
    label_folders(src, cat=3, dog=3, kitten=3)
    folder = save(
        tmp_path / "labels/labels-1.jsonl", {"path": new[0], "label": "cat"}, {"path": new[1], "label": "kitten"}
    ).parent
    fix = put(tmp_path / "fix.csv", "label,action,new_label\ncat,relabel,dog\ndog,relabel,cat\nkitten,relabel,cat")
    build([src, folder], out, corrections=fix)
    labels = {row["source"]: row["label"] for row in index(out)}
    assert [labels[name] for name in (f"labels/{new[0]}", f"labels/{new[1]}", "images/cat/0.png")] == [
        "cat",
        "cat",
        "dog",
    ]


def test_a_label_keeps_a_picture_that_was_moved_or_labelled_again_under_another_name(new, tmp_path):
    folder = save(tmp_path / "labels/labels-1.jsonl", *({"path": path, "label": "a"} for path in new[:3])).parent
    twin = put(tmp_path / "new/twin.png", Path(new[0]).read_bytes())
    put(tmp_path / "new/done/1.png", Path(new[1]).read_bytes())
    put(tmp_path / "new/done/2.png", noise("another"))
    kept = {digest_of(path) for path in new[:2]}
    Path(new[1]).unlink()
    Path(new[2]).unlink()
    saved_labels.copy_pictures(str(folder), [str(tmp_path / "new")])
    save(folder / "labels-2.jsonl", {"path": str(twin), "label": "b"})
    shutil.rmtree(tmp_path / "new")
    found = {Path(row["source"]).name: row["problem"] or row["label"] for row in listed(folder, tmp_path)[1]}
    assert found == {"0.png": "b", "1.png": "a", "2.png": "its image is no longer there"}
    assert labelled_digests([str(folder)]) == kept  # So the third is offered again, if it turns up.
