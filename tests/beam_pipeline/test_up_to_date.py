"""A build ends early only while nothing that it reads has changed."""

import os
import shutil

import annotated
import pytest
from helpers import build, label_folders, noise, put

from beam_pipeline import up_to_date
from beam_pipeline.job import Request
from beam_pipeline.options import BuildOptions


def ends_early(out, **options):
    return isinstance(up_to_date.make_request(None, out, BuildOptions.given(options)), up_to_date.UpToDate)


def table(src, prefix=""):
    label_folders(src / "photos", a=4, b=4)
    lines = [f"{prefix}{label}/{number}.png,{label}\n" for label in "ab" for number in range(4)]
    return put(src / "tables/labels.csv", "".join(["path,label\n", *lines]))


# Each gives the input, its options, and a pattern for files that the build reads.
INPUTS = {
    "folder": lambda src: (label_folders(src, a=4, b=4), {}, "a/1.png"),
    "a table's images": lambda src: (table(src), {"image_root": src / "photos"}, "photos/a/1.png"),
    "a table": lambda src: (table(src), {"image_root": src / "photos"}, "tables/labels.csv"),
    "an archive": lambda src: (shutil.make_archive(src / "a", "zip", label_folders(src / "in", a=4, b=4)), {}, "a.zip"),
    "sidecars": lambda src: (annotated.voc(src), {}, "**/1.xml"),
    "masks": lambda src: (annotated.masks(src), {}, "masks/1.png"),
    "a document's images": lambda src: (next(annotated.coco(src).rglob("*.json")), {}, "**/1.jpg"),
}


@pytest.mark.parametrize("kind", INPUTS)
def test_a_file_that_is_written_again_is_noticed_once(src, out, kind):
    data, options, pattern = INPUTS[kind](src)
    build(data, out, **options)
    assert ends_early(out)
    (file,) = src.glob(pattern)
    before = file.stat()
    shutil.copyfile(file, src / "copy")
    os.replace(src / "copy", file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not ends_early(out)
    assert build(None, out).version == 1 and ends_early(out)


def test_a_file_that_came_after_the_listing_leaves_the_dataset_when_it_is_deleted(pets, out, monkeypatch):
    start, late = Request.start, pets / "cat/late.png"

    def start_with_one_more_file(request):
        put(late, noise("late"))
        return start(request)

    with monkeypatch.context() as patch:
        patch.setattr(Request, "start", start_with_one_more_file)
        first = build(pets, out)
    late.unlink()
    assert build(None, out).records == first.records - 1 and ends_early(out)


def test_a_plain_input_is_listed_only_once(pets, out, monkeypatch):
    listed, list_files = [], up_to_date._sum_and_count
    monkeypatch.setattr(
        up_to_date, "_sum_and_count", lambda path, *rest: listed.append(path) or list_files(path, *rest)
    )
    build(pets, out, workers=1)
    assert listed == [str(pets)]


def test_other_settings_and_damage_are_noticed(pets, out, tmp_path):
    fix = put(tmp_path / "fix.csv", "source,action\n")
    manifest = build(pets, out, corrections=fix)
    assert ends_early(out, keep=2) and not any(ends_early(out, **one) for one in ({"size": 4}, {"reread": True}))
    put(fix, "source,action\ncat/1.png,drop\n")
    assert not ends_early(out)
    put(fix, "source,action\n")
    assert ends_early(out)
    (out / manifest.shards[0].path).unlink()
    assert not ends_early(out)


@pytest.mark.parametrize("prefix", ["../photos/", "{src}/photos/"])
def test_images_outside_the_listed_folders_are_left_to_the_workers(src, out, prefix):
    build(table(src, prefix.format(src=src)), out)
    put(src / "photos/a/1.png", noise("another"))
    assert build(None, out).version == 2


def test_the_launcher_lists_only_so_many_files(pets, out, monkeypatch):
    monkeypatch.setitem(up_to_date.MOST_FILES, False, 19)
    build(pets, out)
    assert not ends_early(out) and build(None, out).version == 1


def test_a_warning_about_unread_files_is_repeated(pets, out):
    build(pets, out)
    for number in range(12):
        put(pets / f"unsorted-{number}.png")
    build(None, out)
    assert "Left out 12 images" in up_to_date.make_request(None, out, {}).opening[-1]
