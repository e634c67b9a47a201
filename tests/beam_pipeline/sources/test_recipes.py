"""Recipes: writing one, its mistakes, the roles of fields, flags as edits, and building again from a stored one."""

import json
import random
import re
import shutil
import socket
import zipfile

import annotated
import pandas as pd
import pytest
import test_released_2278293
import test_released_cdaedfd
import yaml
from helpers import (
    ROOT,
    as_options,
    build,
    encoded,
    expanded,
    label_folders,
    listed,
    noise,
    offers,
    outline,
    put,
    scans,
    splits,
    splits_by,
    two_inputs,
)
from PIL import Image

import beam_pipeline
from beam_pipeline.cli import main
from beam_pipeline.sources import base
from beam_pipeline.sources.detect import choosing
from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.files.tree import Tree
from shardmill import ShardmillError, UsageError
from shardmill.images import image_files, pictures

KINDS = test_released_2278293.DATASETS | test_released_cdaedfd.DATASETS
KINDS |= {
    "folders": lambda folder, _: (label_folders(folder, cat=5, dog=5), {"duplicates": "drop", "seed": 3}),
    "two inputs": lambda folder, _: (two_inputs(folder, 1)[0], {"corrections": f"{folder}/fixes.csv"}),
    "masks": lambda folder, _: (annotated.masks(folder), {"split": "60/20/20"}),
    "numbers": lambda folder, _: (annotated.table(folder, str), {"target": "number", "label_column": "label"}),
    "no labels": lambda folder, _: (scans(folder, 4), {"label_column": "none"}),
    "plain table": lambda folder, _: (put(folder / "t.csv", "a,b\n1,x\n2,y"), {}),
    "dataset": lambda folder, _: (build(label_folders(folder / "in", a=4), folder / "out") and folder / "out", {}),
}


def recipe(folder, *parts, **options):
    return put(folder / "recipe.yaml", yaml.safe_dump({"input": "images", "parts": list(parts), **options}))


def stored(out, version=1):
    return yaml.safe_load((out / f"v{version}/recipe.yaml").read_text())


@pytest.fixture
def no_detection(monkeypatch):
    return lambda: monkeypatch.setattr(choosing, "propose", lambda sample: pytest.fail("It was detected again."))


@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_recipe_gives_the_same_dataset_and_detects_nothing(src, out, tmp_path, kind, no_detection):
    data, options = KINDS[kind](src, 1)
    first = build(data, out, size=24, **options)
    no_detection()
    assert build(None, tmp_path / "again", recipe=out / "v1/recipe.yaml").fingerprint == first.fingerprint
    assert stored(tmp_path / "again") == stored(out)
    assert build(None, out).version == build(data, out, size=24, **options).version == 1


def test_a_folder_of_classes_takes_a_few_lines_which_the_preview_shows(pets, out, capsys):
    expected = f'format_version: 1\ninput: {pets}\nparts:\n  - files: "{{label}}/**/*"\n    label: "{{label}}"\n'
    assert main(["build", f"--input={pets}", "--preview", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["recipe"] == yaml.safe_load(expected)
    assert main(["build", f"--input={pets}", "--preview"]) == 0 and '- files: "{label}/**/*"' in capsys.readouterr().out
    build(pets, out)
    assert (out / "v1/recipe.yaml").read_text() == expected


def test_flags_are_edits_which_the_summary_names(src, out):
    build(scans(src, 8), out, size=4, bit_depth=12, duplicates="drop", group="none")
    notes = build(None, out, size=6, group="patient", resplit=True).notes
    assert notes[0] == "In the recipe, group is {patient}, and was unset."
    assert notes[1].startswith("--size is 6x6, and was 4x4.") and len(notes) == 2
    second = stored(out, 2)
    assert (second["bit_depth"], second["duplicates"], second["parts"][0]["group"]) == (12, "drop", "{patient}")
    assert list(build(None, out, size="auto").shapes) == ["8x8x3"] and "size" not in stored(out, 3)


def test_a_written_recipe_outlasts_flags_and_may_be_edited_where_it_lies(src, out, tmp_path, no_detection):
    for name in expanded("p{1..8}/{ill,well}/{0..1}.png"):
        put(src / name, noise(name))
    no_detection()
    part = {"files": "{patient}/{finding}/*", "label": "{finding}"}
    assert build(None, out, recipe=recipe(tmp_path, part, size=4), group="patient").labels == ["ill", "well"]
    assert build(None, out, target="tags").target == "tags"
    assert [len(found) for found in splits_by(out, "group").values()] == [1] * 8
    path = out / "v2/recipe.yaml"
    path.write_text(path.read_text().replace('label: "{finding}"', 'label: "{finding},scan"'))
    assert build(None, out).labels == ["ill", "well", "scan"]


def test_each_part_may_have_its_own_input(tmp_path, out):
    label_folders(tmp_path / "old", cat=3)
    put(tmp_path / "new/dog.1.png")
    parts = [{"input": "old", "files": "{c}/*", "label": "{c}"}, {"input": "new", "files": "*", "label": "dog"}]
    build(None, out, recipe=put(tmp_path / "r.yaml", yaml.safe_dump({"parts": parts})))
    assert splits(out).keys() == {"old/cat/0.png", "old/cat/1.png", "old/cat/2.png", "new/dog.1.png"}


def test_the_part_that_a_warning_shows_reads_the_unused_images(src, out, tmp_path):
    label_folders(src / "train", cat=4, dog=4)
    build(src, out)
    label_folders(src / "valid", cat=1, dog=1)
    put(src / "train/cat/new.png")
    (warning,) = (text for text in build(None, out).warnings if "does not explain" in text)
    part = yaml.safe_load(re.search(r"\{files.*\}", warning)[0])
    _, found = listed([], tmp_path, recipe=recipe(tmp_path, *stored(out)["parts"], part))
    assert outline(found) == "cat dog: train 9, eval 2"


TABLES = {  # The columns that make a table one of its kind, and the keys that say so.
    "class": (lambda n: {"label": "ab"[n % 2]}, {"label": "{label}"}, {}),
    "tags": (lambda n: {"label": "a,b"}, {"label": "{label}"}, {"target": "tags"}),
    "number": (lambda n: {"label": n + 0.5}, {"label": "{label}"}, {"target": "number"}),
    "boxes": (
        lambda n: {"label": "a", "xmin": 1, "ymin": 1, "xmax": 30, "ymax": 20},
        {"label": "{label}", "boxes": {"format": "columns", "columns": ["xmin", "ymin", "xmax", "ymax"]}},
        {},
    ),
    "masks": (lambda n: {"mask": f"masks/{n}.png"}, {"mask": "{mask}"}, {}),
    "objects": (
        lambda n: {"objects": {"bbox": [[40, 30, 5, 5]], "category": ["a"]}},
        {"boxes": {"format": "objects"}},
        {},
    ),
}


@pytest.mark.parametrize("way", ["detected", "flags", "recipe", "join"])
@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("kind", TABLES)
def test_every_kind_of_table_has_every_role(src, tmp_path, kind, form, way):
    if (kind, form) == ("objects", "csv"):
        form = "ndjson"
    cells, keys, options = TABLES[kind]
    annotated.masks(src, range(12))
    if kind != "masks":
        shutil.rmtree(src / "masks")
    frame = pd.DataFrame({"file_name": f"images/{n}.jpg", **cells(n)} for n in range(12))
    roles = pd.DataFrame({"phase": ["train"] * 8 + ["test"] * 4, "video": [f"v{n // 2}" for n in range(12)]})
    if way == "join":
        roles.assign(file_name=frame["file_name"])[::-1].to_csv(src / "roles.csv", index=False)
        keys = keys | {"join": [{"table": "roles.csv", "key": "file_name"}]}
    frame, path = frame if way == "join" else frame.join(roles), src / f"metadata.{form}"
    savers = {"csv": lambda: frame.to_csv(path, index=False), "parquet": lambda: frame.to_parquet(path)}
    savers.get(form, lambda: frame.to_json(path, orient="records", lines=True))()
    if way in ("recipe", "join"):
        part = {"table": path.name, "image": "{file_name}", "split": "{phase}", "group": "{video}", **keys}
        _, found = listed([], tmp_path, recipe=recipe(tmp_path, part, **options))
    else:
        flags = {"split_column": "phase", "group": "video"} if way == "flags" else {}
        _, found = listed(src, tmp_path, **options, **flags)
    expected = zip(frame["file_name"], ["train"] * 8 + ["eval"] * 4, roles["video"], [""] * 12, strict=True)
    assert [(row["source"], row["split"], row["group"], row["problem"]) for row in found] == list(expected)


def test_the_encoding_of_tables_reaches_the_lists_of_splits(src, tmp_path):
    annotated.voc(src)
    for name, numbers in (("train", range(7)), ("val", range(7, 10))):
        put(src / f"ImageSets/Main/{name}.txt", "\n".join(map(str, numbers)).encode("utf-16"))
    assert outline(listed(src, tmp_path, table_encoding="utf-16")[1]) == ": train 7, eval 3"


FILES = "input: images\nparts:\n  - files: '{kind}/{id}.png'\n"
MISTAKES = [
    (FILES + "    lable: '{kind}'", "unknown key lable. Did you mean label"),
    (FILES + "label: '{kind}'", "unknown key label. It belongs to a part"),
    (FILES + "    size: 4", "unknown key size. It is an option of the whole recipe"),
    (FILES + "size: big", "size=big is not valid"),
    (FILES + "    label: {kind}", "needs quotes"),
    (FILES + "    label: '{knid}'", "label names the field 'knid'.*kind, id"),
    (FILES + "    label: a\n    label: b", "label is given twice"),
    (FILES + "    split: kind", "has the split 'kind'"),
    (FILES + "    mask: '../masks/{id}.png'", "mask: ../masks/{id}.png, which leaves the input"),
    (FILES + "    mask: 'masks/{id}.png'", "with masks/{id}.png matches nothing.*cat/0.png"),
    (FILES + "    boxes: {format: kitti, file: x}", "kitti"),
    (FILES + "    join: [{table: t.csv, key: id}]", "rows 1 and 2 both have the key '0'"),
    (FILES + "    join: [{table: t.csv, key: name}]", "join names the field 'name'"),
    (FILES + "    join: [{table: lost.csv, key: id}]", "there is no .*lost.csv"),
    (FILES + "    table: t.csv", "exactly one of the keys"),
    (FILES + "    regex: '(a'", "regex: \\(a, which is not valid"),
    (FILES + "size: !!python/object/apply:os.mkdir [x]", "size=.*not valid|wrong value"),
    (FILES + "format_version: 9", "Upgrade Shardmill"),
    ("input: images\nparts: [{files: '*.jpg'}]", "files: \\*.jpg matches nothing.*cat/0.png"),
    ("input: images\nparts: [{files: '/etc/*'}]", "leaves the input"),
    ("input: images\nparts: [{files: '**/a/**/b/**/*'}]", "more than 2"),
    ("input: images\nparts: [{records: '*.tar'}]", "matches nothing"),
    ("input: images\nparts: [{records: t.csv, exclude: t.csv}]", "records: t.csv matches nothing"),
    ("input: lost\nparts: [{files: '*'}]", "does not exist or is empty"),
    ("parts: [{files: '*'}]", "names no input"),
    (FILES + "    label: kind", 'constant. For the field, write "{kind}"'),
    (FILES + "group: '{kind}'", "It belongs to a part"),
    (FILES + "  - files: 'cat/*'", "Part 2 .* only files of an earlier part"),
    ("input: images\nparts: [{records: '*.parquet', image: pic}]", "the one field that holds it"),
    ("- a list", "is not a recipe"),
]


@pytest.mark.parametrize(("text", "message"), MISTAKES)
def test_a_mistake_is_named_and_nothing_is_written(pets, out, tmp_path, capsys, text, message):
    put(pets / "t.csv", "id,age\n0,1\n0,2")
    assert main(["build", f"--recipe={put(tmp_path / 'r.yaml', text)}", f"--output={out}", "--workers=1"]) in (1, 2)
    assert re.search(message, capsys.readouterr().err) and not out.exists()


def test_labels_stay_text(src, out, tmp_path):
    label_folders(src, a=2, b=2, c=2)
    text = "input: images\nparts:\n" + "".join(
        f"  - {{files: {folder}/*, label: {label}}}\n"
        for folder, label in zip("abc", ("no", "007", "1e3"), strict=True)
    )
    first = build(None, out, recipe=put(tmp_path / "r.yaml", text))
    assert sorted(first.labels) == ["007", "1e3", "no"]
    assert build(None, tmp_path / "again", recipe=out / "v1/recipe.yaml").labels == first.labels


def test_a_pattern_matches_as_the_plain_regex_would():
    rng = random.Random(1)
    for _ in range(3000):
        pieces = [rng.choice(["a", "_", "/", "*a", f"{{f{place}}}"]) for place in range(rng.randint(1, 6))]
        path = "".join(rng.choices("aa__/", k=rng.randint(1, 8)))
        if "//" in f"/{path}/" or "//" in f"/{''.join(pieces)}/":
            continue
        plain = re.fullmatch(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", "".join(pieces).replace("*", "[^/]*")), path)
        assert patterns.Pattern("".join(pieces)).match(path) == (plain and plain.groupdict())


def test_neither_a_pattern_nor_a_regex_runs_without_end(src, tmp_path, monkeypatch):
    assert patterns.Pattern("*a" * 100 + "b*c").match("a" * 250 + "c") is None
    put(src / ("a" * 60 + "!.png"))
    monkeypatch.setattr("beam_pipeline.sources.recipe.regexes._MOST_SECONDS", 0.05)
    with pytest.raises(UsageError, match="takes over"):
        listed([], tmp_path, recipe=recipe(tmp_path, {"files": "*", "regex": "^(?P<x>a|aa|a?)+$", "label": "{x}"}))


def test_a_recipe_reads_an_archive_as_its_folder(src, tmp_path):
    annotated.voc(src)
    part = {"files": "JPEGImages/{n}.jpg", "boxes": {"format": "voc", "file": "Annotations/{n}.xml"}, "group": "{n}"}
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for path in src.rglob("*.*"):
            archive.write(path, f"top/{path.relative_to(src)}")
    build(None, tmp_path / "one", recipe=recipe(tmp_path, part))
    build(tmp_path / "a.zip/top", tmp_path / "two", recipe=recipe(tmp_path, part))
    assert splits(tmp_path / "two", "digest") == splits(tmp_path / "one", "digest")
    annotated.assert_boxes_fit(tmp_path / "two")


def test_a_joined_table_that_changes_relabels_the_records_of_unchanged_shards(src, out, tmp_path):
    from test_containers import tfrecords

    tfrecords(src / "a.tfrecord", [{"id": [key]} for key in range(6)])
    put(src / "t.csv", "id,kind\n" + "".join(f"{key},{'ab'[key % 2]}\n" for key in range(6)))
    part = {"records": "*.tfrecord", "join": [{"table": "t.csv", "key": "id"}], "label": "{kind}"}
    assert build(None, out, recipe=recipe(tmp_path, part)).present_labels == ["a", "b"]
    put(src / "t.csv", (src / "t.csv").read_text().replace("b", "new"))
    assert build(None, out).present_labels == ["a", "new"]


def test_a_recipe_says_how_a_dataframe_is_read(pets, out, tmp_path):
    frame = pd.DataFrame({"path": sorted(map(str, pets.glob("*/*"))), "label": ["x", "y"] * 10})
    build(frame, out, size=4)
    assert list(build(frame[1:], out).shapes) == ["4x4x3"]
    with pytest.raises(UsageError, match="no recipe that names an input"):
        beam_pipeline.build(output=out)


def test_masks_that_count_objects_stop_the_build(src, tmp_path):
    for number in range(6):
        annotated.scene(src / f"images/{number}.jpg", number)
        ids = Image.new("L", (annotated.WIDTH, annotated.HEIGHT))
        for value in range(1, number + 3):
            ids.paste(value, (value * 12, 10, value * 12 + 8, 20))
        put(src / f"masks/{number}.png", encoded(ids))
    with pytest.raises(ShardmillError, match="count objects") as error:
        listed(src, tmp_path)
    assert build(src, tmp_path / "out", **as_options(offers(error.value)[0][0])[1]).labels == ["0", "1"]


def test_a_table_in_a_folder_of_its_own_is_offered_so_that_it_works(src, tmp_path):
    names = [put(src / name).relative_to(src) for name in expanded("images/{a,b}/{0..3}.png")]
    put(src / "labels/labels.csv", "path,label,age\n" + "".join(f"{name},{name.parent.name * 2},3\n" for name in names))
    _, flags = as_options(re.search(r"--\S+", listed(src, tmp_path)[0].warnings[0])[0])
    assert outline(listed(src, tmp_path, **flags)[1]) == "aa bb: free 8"


def test_a_table_of_boxes_with_absolute_paths_is_read_or_names_the_flag(src, tmp_path):
    def table(folder):
        lines = (f"{folder}/{n // 2}.jpg,a,1,{n},30,20" for n in range(8))
        return put(tmp_path / "x/y/boxes.csv", "\n".join(["path,label,xmin,ymin,xmax,ymax", *lines]))

    for number in range(4):
        annotated.scene(src / f"{number}.jpg", number)
    assert len(listed(table(src), tmp_path)[1]) == 4
    with pytest.raises(ShardmillError, match="--image_root"):
        listed(table("/another/machine"), tmp_path)
    assert len(listed(table("/another/machine"), tmp_path, image_root=src)[1]) == 4


def test_detection_opens_only_regular_files_of_the_input(src, tmp_path, monkeypatch):
    table, opened = scans(src, 4), []
    put(tmp_path / "private", "x")
    put(src / "unrelated", "x")
    for owner, name in ((Tree, "open"), (image_files, "looks_like_image")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, real=real: opened.append(given[-1]) or real(*given))
    monkeypatch.chdir(tmp_path)  # The path of a socket has to be short.
    with socket.socket(socket.AF_UNIX) as above, socket.socket(socket.AF_UNIX) as inside:
        above.bind("socket")
        inside.bind("images/socket")
        assert len(listed(table, tmp_path)[1]) == 12 and {n for n in opened if not n.endswith(".png")} == {table.name}
        assert len(listed(src, tmp_path)[1]) == 12 and not any("private" in name or "socket" in name for name in opened)


PAGE = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.DOTALL)
EXAMPLES = {  # The files for the examples of the page, and their outline.
    "downloads/scans": (["p{1..3}/{benign,malign}/0.png"], "benign malign: free 6"),
    "leaves": (["learn/a/{x,y}/0.png", "held_out/a___x/0.png"], "a/x a/y: train 2, eval 1"),
    "CUB_200_2011": (
        [
            "images/001.Gull/{0,1}.jpg",
            ("images.txt", "1 001.Gull/0.jpg\n2 001.Gull/1.jpg"),
            ("train_test_split.txt", "2 0\n1 1"),
        ],
        "001.Gull: train 1, eval 1",
    ),
    "skin": (["photos/a/{1,2}.jpg", ("truth.csv", "image_name,diagnosis,patient\n1,nv,p")], "nv: free 1, rejected 1"),
    "roads": (["{x,y}/rgb/1.jpg", "{x,y}/truth/1_road.png"], ": free 2"),
    "cells": (
        [
            "Images/k/1.jpg",
            "exam/2.jpg",
            ("Annotation/k/1.xml", "<annotation/>"),
            ("exam.json", '{"images": [{"id": 1, "file_name": "2.jpg"}], "categories": [{"id": 1, "name": "a"}]}'),
        ],
        ": train 1, eval 1",
    ),
    "signs": (
        ["frames/1.png", ("boxes.csv", "frame,sign,left,top,wide,high\n1,stop,1,1,3,3\n1,go,2,2,3,3")],
        ": free 1",
    ),
    "shards": ([], "wren: train 1, eval 1"),
}


@pytest.mark.parametrize("text", PAGE, ids=[yaml.safe_load(text)["input"] for text in PAGE])
def test_each_example_of_the_page_works(tmp_path, text):
    from test_containers import packed

    name = yaml.safe_load(text)["input"]
    files, expected = EXAMPLES[name]
    for pattern, content in (
        file if isinstance(file, tuple) else (file, encoded(Image.new("L", (8, 8), 1))) for file in files
    ):
        for path in expanded(pattern):
            put(tmp_path / name / path, content)
    for subset in ("train", "val") if name == "shards" else ():
        members = {"0.jpg": b"", "0.json": b'{"species": "wren", "camera": 4}'}
        put(tmp_path / f"shards/{subset}-000.tar", packed(".tar", members))
    assert outline(listed([], tmp_path, recipe=put(tmp_path / "r.yaml", text))[1]) == expected


def test_the_first_format_of_recipes_and_its_dataset_open_and_grow(src, out, monkeypatch):
    """`released/format-3` is `scans("/data/scans", 4)` at `--size=4 --duplicates=drop`, after `backdated`."""
    scans(src, 4)
    test_released_2278293.backdated(test_released_2278293.contents(src))
    shutil.copytree(ROOT / "tests/released/format-3", out)
    for path in [*out.rglob("*.json"), out / "v1/recipe.yaml"]:
        path.write_text(path.read_text().replace("/data/scans", str(src)))
    before = splits_by(out, "group")
    with monkeypatch.context() as patch:
        patch.delattr(pictures, "prepare")
        assert build(None, out).version == 1
    scans(src, 6)
    assert list(build(None, out).shapes) == ["4x4x3"] and splits_by(out, "group").items() > before.items()


@pytest.mark.parametrize("exclude", ["b/old", "b/old/", "b/old/**", "**/old/", "b/old/**/*"])
def test_a_folder_is_excluded_with_all_that_it_holds(src, tmp_path, exclude):
    for name in expanded("{a,b,b/old,b/old/deep}/0.png"):
        put(src / name)
    part = {"files": "{c}/**/*", "label": "{c}", "exclude": exclude}
    request, found = listed([], tmp_path, recipe=recipe(tmp_path, part))
    assert (outline(found), request.warnings) == ("a b: free 2", [])
    assert "matches nothing" in listed([], tmp_path, recipe=recipe(tmp_path, part | {"exclude": "old"}))[0].warnings[0]


@pytest.mark.parametrize("role", ["split", "group"])
@pytest.mark.parametrize("way", [{"regex": r"[01]_(?P<x>\w+)"}, {"join": [{"table": "t.csv", "key": "id"}]}])
def test_an_image_whose_role_cannot_be_found_is_rejected(src, tmp_path, role, way):
    put(src / "t.csv", "id,x\n0_train,train\n1_test,test")
    for name in ("0_train", "1_test", "2_test"):
        put(src / f"{name}.png")
    part = {"files": "{id}.png", "label": "a", role: "{x}", **way}
    reasons = [row["reason"] for row in listed([], tmp_path, recipe=recipe(tmp_path, part))[1]]
    assert reasons[:2] == ["", ""] and re.search("no row in t.csv|not match the regex", reasons[2])


def test_the_columns_that_files_are_joined_to_are_stored(src, out, tmp_path):
    label_folders(src, a=4)
    put(src / "t.csv", "id,age,kind\n" + "".join(f"{n}.0,{n + 30},x\n" for n in range(4)))
    part = {"files": "{kind}/{id}.png", "join": [{"table": "t.csv", "key": "id"}], "label": "{kind}"}
    build(None, out, recipe=recipe(tmp_path, part))
    frame = beam_pipeline.read_dataframe(out).set_index("source")
    assert (frame["age"]["a/2.png"], set(frame["t.kind"])) == (32, {"x"})


@pytest.mark.parametrize(("mask", "classes"), [("masks/{class}/{n}.png", ["red", "x"]), ("masks/red/{n}.png", ["red"])])
def test_black_is_never_the_first_of_the_classes_that_masks_show(src, out, tmp_path, mask, classes):
    annotated.masks(src, paint=lambda name: 255 * (name == "red"), name="masks/red/{}.png")
    build(None, out, recipe=recipe(tmp_path, {"files": "images/{n}.jpg", "mask": mask, "classes": classes}))
    assert json.loads((out / "manifest.json").read_text())["labels"][:2] == ["background", "red"]


def test_a_suggested_part_keeps_the_groups(src, out, tmp_path):
    for name in [*expanded("{a,b}/{1..4}_x.png"), "a/1_y.PNG"]:
        put(src / name, encoded(Image.effect_noise((8, 8), 50)))
    part = {"files": "{c}/{serial}_*.png", "label": "{c}", "group": "{serial}"}
    said = " ".join(build(None, out, recipe=recipe(tmp_path, part)).warnings)
    assert '{files: "{c}/{serial}_*.PNG", label: "{c}", group: "{serial}"}' in said and "=auto" not in said


def test_a_joined_column_that_changes_its_type_is_named(src, out, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "CHUNK_ROWS", 4)
    label_folders(src, cat=8)
    put(src / "ages.jsonl", "\n".join(json.dumps({"id": n, "age": 40 if n < 4 else "old"}) for n in range(8)))
    parts = '[{files: "{kind}/{id}.png", label: "{kind}", join: [{table: ages.jsonl, key: id}]}]'
    with pytest.raises(ShardmillError, match=r"ages.jsonl mixes types.*\bage\b"):
        build(None, out, recipe=put(tmp_path / "recipe.yaml", f"input: images\nparts: {parts}"))
