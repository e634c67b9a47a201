"""What a version holds: the table in transitions.md, and how corrections follow their pictures."""

import hashlib
import os
import re
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import build, edited, encoded, index, label_folders, noise, photo, put, sizes, splits

from beam_pipeline.cli import main
from beam_pipeline.corrections_file import CorrectionEntry
from beam_pipeline.sources import planning
from beam_pipeline.staging.row_types import Age
from beam_pipeline.steps.reconcile import correction_matching
from beam_pipeline.steps.reconcile.correction_matching import Candidate
from shardmill import ShardmillError
from shardmill.format.stored_corrections import Correction
from shardmill.images import image_files

HEADER = "source,label,action,new_label,digest"
PICTURES = {"P": photo("P"), "p": edited(photo("P"), "halved"), "Q": photo("Q")}
FILES = {name: encoded(pixels, "JPEG", quality=95) for name, pixels in PICTURES.items()}
TABLE = Path(__file__).with_name("transitions.md").read_text().partition("|---|\n")[2].partition("\n\n")[0]
TRANSITIONS = [[cell.strip() for cell in line.split("|")[1:-1]] for line in TABLE.splitlines()]


def digest(data):
    return hashlib.sha256(data).hexdigest()


def records(out):
    return sorted((row["source"], row["label"], row["digest"]) for row in index(out) if row["status"] == "present")


def arrange(cell, src, file):
    """Makes the files and the corrections that a cell of the table describes."""
    wanted = {src / f"cat/{name}.jpg": FILES[picture] for name, picture in re.findall(r"(\w+)=(\w)", cell)}
    for path in src.glob("cat/*.jpg"):
        if wanted.get(path) != path.read_bytes():
            path.unlink()
    for path, data in wanted.items():
        if not path.exists():
            put(path, data)
    rules = re.findall(r"(drop|relabel) (\w+)@?(\w?)", cell)
    lines = [f"cat/{name}.jpg,cat,{action},dog,{picture and digest(FILES[picture])}" for action, name, picture in rules]
    return put(file, "\n".join([HEADER, *lines])) if lines else "none"


@pytest.mark.parametrize("case, before, today, duplicates, read, kept, counted", TRANSITIONS, ids=lambda cell: cell)
def test_a_transition(src, out, tmp_path, monkeypatch, case, before, today, duplicates, read, kept, counted):
    label_folders(src, cat=2, dog=2)
    build(src, out, duplicates=duplicates, corrections=arrange(before, src, tmp_path / "fixes.csv"))
    earlier = {split for name, split in splits(out).items() if name.endswith(".jpg")}
    opened, really_read = set(), image_files.read
    monkeypatch.setattr(image_files, "read", lambda path, size: opened.add(path) or really_read(path, size))
    options = {"duplicates": duplicates, "corrections": arrange(today, src, tmp_path / "fixes.csv")}
    if counted == "the build stops":
        with pytest.raises(ShardmillError, match=r"(?s)now holds another image.*cat/a.jpg \(row 2\)"):
            build(src, out, **options)
        return
    manifest = build(src, out, **options)
    ours = [row for row in index(out) if row["status"] == "present" and row["source"].endswith(".jpg")]
    assert {row["source"][4:-4] + {"cat": "", "dog": "*"}[row["label"]] for row in ours} == set(
        kept.replace("`", "").split()
    )
    assert {os.path.basename(path)[:-4] for path in opened} == set(read.replace("`", "").split())
    changes = ", ".join(name for name, count in manifest.changes.items() if count and name != "unchanged")
    assert ("no new version" if manifest.version == 1 else changes or "nothing") == counted
    assert any("match nothing" in warning for warning in manifest.warnings) == ("warning" in case)
    assert not earlier or {row["split"] for row in ours if row["digest"] != digest(FILES["Q"])} <= earlier


def test_a_correction_follows_its_row_through_a_new_export(src, out, tmp_path):
    def export(keys):
        table = pa.table(
            {"image": [encoded(noise(key)) for key in keys], "label": [["dog", "cat"][key % 2] for key in keys]}
        )
        pq.write_table(table, put(src / "data.parquet", b""))

    export(range(10))
    build(src, out)
    (key,) = [row["digest"] for row in index(out) if row["source"] == "data.parquet#3"]
    build(src, out, corrections=put(tmp_path / "fixes.csv", f"{HEADER}\ndata.parquet#3,cat,relabel,owl,"))
    export(range(1, 10))
    with pytest.raises(ShardmillError, match=f"data.parquet#3 .row 2.: it was {key}"):
        build(src, out)
    assert (
        "another label than their image"
        in build(src, tmp_path / "fresh", corrections=tmp_path / "fixes.csv").warnings[0]
    )
    put(tmp_path / "fixes.csv", f"{HEADER}\ndata.parquet#3,cat,relabel,owl,{key}")
    assert "data.parquet#3 to data.parquet#2" in build(src, out).notes[-1]
    assert [row for row in records(out) if row[1] == "owl"] == [("data.parquet#2", "owl", key)]


def test_a_name_that_a_correction_lost_is_remembered(pets, out, tmp_path):
    build(pets, out, corrections=put(tmp_path / "fixes.csv", "source,action\ncat/0.png,drop"))
    (pets / "cat/0.png").rename(pets / "cat/moved.png")
    build(pets, out)
    put(pets / "cat/0.png", noise("another"))
    with pytest.raises(ShardmillError, match="another image"):
        build(pets, out)


def test_corrections_outlast_a_second_input(pets, out, tmp_path):
    file = put(tmp_path / "fixes.csv", f"source,action\ncat/0.png,drop\n{pets}/dog/1.png,drop")
    for name in ("cat/0.png", "dog/1.png"):
        put(tmp_path / "more" / name, noise(("more", name)))
    for inputs, start in (([pets], ""), ([pets, tmp_path / "more"], "images/"), ([pets], "")):
        assert not build(inputs, out, corrections=file).warnings
        assert {row["source"] for row in index(out) if row["status"] == "dropped"} == {
            f"{start}cat/0.png",
            f"{start}dog/1.png",
        }
    with pytest.raises(ShardmillError, match="another image"):
        build([tmp_path / "more", pets], out)


def test_a_renamed_picture_is_told_from_its_twins():
    rules = [
        CorrectionEntry(Correction("dog/a.jpg", "dog", "drop", "", "x"), 2),
        CorrectionEntry(Correction("dog/b.jpg", "", "drop", "", "x"), 3),
    ]
    twins = [Candidate(name, "x", Age.NOW, name[:3], b"") for name in ("cat/a.jpg", "dog/b.jpg", "dog/z.jpg")]
    matches, _ = correction_matching.match(rules, twins, [])
    assert {row.source: number for row, number in matches.items()} == {"dog/z.jpg": 1, "dog/b.jpg": 2}


@pytest.mark.parametrize("named, expected", [("", [45, 5]), ("train", [50, 0]), ("test", [0, 50])])
def test_new_photos_beside_an_input_with_its_own_split(src, out, capsys, named, expected):
    label_folders(src / "old/train", cat=18, dog=18)
    label_folders(src / "old/test", cat=1, dog=3)
    lines = [f"{put(src / f'new/{number}.png').name},{('cat', 'dog')[number % 5 > 1]},{named}" for number in range(50)]
    table = put(src / "new/more.csv", "\n".join(["path,label,split", *lines]))
    inputs = [f"--input={src}/old", f"--input={table}"]
    assert main(["build", "--workers=1", "--duplicates=keep", *inputs, f"--output={out}"]) == 0
    assert "From old: 36 train, 4 eval.\nFrom more.csv: {} train, {} eval.".format(*expected) in capsys.readouterr().out


def test_a_container_that_arrives_as_the_first_build_starts_is_read_next_time(pets, out, tmp_path, monkeypatch):
    def arriving(*given):
        found = choose(*given)
        shutil.make_archive(str(tmp_path / "zips/dog"), "zip", pets / "dog")
        return found

    choose = planning.plan
    for name, folder in (("cat", "cat"), ("cow", "cat")):
        shutil.make_archive(str(tmp_path / "zips" / name), "zip", pets / folder)
    with monkeypatch.context() as patch:
        patch.setattr(planning, "plan", arriving)
        assert build(tmp_path / "zips", out).records == 20
    assert sum(sizes(build(tmp_path / "zips", out)).values()) == 30


def test_only_the_containers_with_dropped_images_are_listed_again(src, out, tmp_path):
    for label in ("cat", "dog"):
        shutil.make_archive(str(src / label), "gztar", label_folders(tmp_path, **{label: 4}) / label)
    first = build(src, out, corrections=put(tmp_path / "fixes.csv", "source,action\ncat/0.png,drop"))
    assert first.source_info.containers_to_list == ["cat.tar.gz"]
    assert build(src, out, corrections="none").changes["added"] == 1
