"""Every file of an input is an image, is used, or is counted as unused."""

import random
import shutil

import annotated
import pytest
from helpers import build, label_folders, noise, put, put_idx
from test_annotation_formats import parquet_of_boxes
from test_containers import PETS, packed, webdataset

from beam_pipeline import cli
from shardmill.format import inventory

# How to make each kind of input, and how many of its files are images and are used.
KINDS = {
    "folders": (lambda root: label_folders(root, cat=5, dog=5), 10, 0),
    "table": (lambda root: annotated.table(root, lambda number: "ab"[number % 2]), 10, 1),
    "voc": (annotated.voc, 10, 10),
    "yolo": (annotated.yolo, 10, 11),
    "coco": (annotated.coco, 10, 1),
    "masks": (annotated.masks, 10, 10),
    "webdataset": (lambda root: put(root / "pets-0000.tar", webdataset(range(6))), 0, 1),
    "parquet": (parquet_of_boxes, 0, 1),
    "idx": (lambda root: put_idx(root, "t10k", noise(0, 6, 8, 8), [0, 1] * 3), 0, 2),
}


def litter(root, draw):
    """Returns how many files it has added."""
    folders = [*(f"{path.relative_to(root)}/" for path in root.glob("*") if path.is_dir()), "", "notes/", "notes/a/b/"]
    endings = [".md", ".pdf", ".log", ".odd", "", *(f".z{number}" for number in range(draw.choice([1, 40])))]
    names = {
        f"{draw.choice(folders)}{draw.choice(['n', '.n'])}{n}{draw.choice(endings)}" for n in range(draw.randrange(80))
    }
    for name in names:
        put(root / name, "some notes")
    return len(names)


@pytest.mark.parametrize("kind", KINDS)
def test_the_counts_add_up_to_the_files(src, out, kind):
    draw, (make, images, used) = random.Random(kind), KINDS[kind]
    make(src)
    unused = litter(src, draw)
    packing = draw.choice(["", "zip", "gztar"]) if images else ""
    found = build(shutil.make_archive(src, packing, src) if packing else src, out).inventory
    assert (found.images, found.used, sum(group.count for group in found.unused)) == (images, used, unused)
    assert found.found == sum(path.is_file() for path in src.rglob("*"))


@pytest.mark.parametrize("seed", range(20))
def test_groups_are_bounded_and_lose_no_file(seed):
    draw = random.Random(seed)
    folders = ["/".join(draw.choices("abcdefgh"[: 2 + seed % 7], k=draw.randrange(5))) for _ in range(500)]
    files = [(f"{folder}/{n}.{draw.randrange(1 + seed * 3)}".lstrip("/"), "") for n, folder in enumerate(folders)]
    groups = inventory.merged(group for start in range(5) for group in inventory.grouped(files[start::5]))
    assert len(groups) <= inventory.MOST_GROUPS and sum(group.count for group in groups) == len(files)
    assert all(name.startswith(group.folder.removesuffix("**/")) for group in groups for name in group.examples)


def test_an_archive_that_is_not_opened_again_still_counts(src, out):
    put(src / "monday.zip", packed(".zip", PETS | {"cat/notes.md": b""}))
    put(src / "README.md", "")
    put(src / "tuesday.zip", packed(".zip", {"cat/9.png": PETS["cat/0.png"], "dog/9.png": PETS["dog/0.png"]}))
    build(src, out)
    put(src / "friday.zip", packed(".zip", {"cat/8.png": PETS["cat/1.png"]}))
    found = build(src, out).inventory
    assert (found.images, [group.examples for group in found.unused]) == (13, [["README.md"], ["monday/cat/notes.md"]])


def test_images_that_no_row_names_are_named_also_on_a_night_with_no_version(src, out, capsys):
    words = [
        "build",
        f"--input={annotated.table(src, lambda number: 'ab'[number % 2])}",
        f"--output={out}",
        "--workers=1",
    ]
    for name, ending in (("late", "Published"), ("later", "Nothing changed")):
        put(src / f"images/{name}.jpg")
        assert cli.main(words) == 0
        said = capsys.readouterr().out
        assert ending in said and "that no row of the table names" in said and f"images/{name}.jpg" in said
    assert [path.name for path in out.glob(".new*")] == []


def test_a_file_for_each_image_draws_a_warning_and_a_readme_does_not(pets, out):
    put(pets / "README.md", "Pets")
    assert not build(pets, out).warnings
    for image in list(pets.glob("*/*.png")):
        put(image.with_suffix(".json"), "{}")
    put(pets / "cat/new.png")
    assert "20 .json files beside 21 images" in build(pets, out).warnings[0]


def test_a_folder_of_images_that_a_table_passes_over_is_named(src, out):
    annotated.table(src, lambda number: "ab"[number % 2])
    put(src / "test/0.png")
    put(src / "logo.png")
    assert "2 images that the recipe does not explain: logo.png, test/0.png" in build(src, out).warnings[0]


def test_a_split_that_the_input_gives_only_in_part_is_not_called_kept(src, out, capsys):
    rows = (f"{put(src / f'{n}.png').name},{'ab'[n % 2]},{['train', 'test', ''][n % 3]}" for n in range(12))
    cli.main(
        [
            "build",
            f"--input={put(src / 't.csv', chr(10).join(['path,label,split', *rows]))}",
            f"--output={out}",
            "--workers=1",
        ]
    )
    said = capsys.readouterr().out
    assert "names the split of 8 records" in said and "was kept" not in said
