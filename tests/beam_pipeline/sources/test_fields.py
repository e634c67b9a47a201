"""The fields of paths, tables and records: their types, and how they are stored."""

import datetime
import json
import shutil

import annotated
import pandas as pd
import pytest
from helpers import build, index, noise, put, read_with_tensorflow

from beam_pipeline import read_dataframe
from shardmill import Reader, ShardmillError


def dated(src, cells):
    lines = [f'{put(src / f"{n}.png").name},{"ab"[n % 2]},"{cell}"' for n, cell in enumerate(cells)]
    return put(src / "t.csv", "\n".join(["path,label,taken", *lines]))


def stored(out, name):
    return [record.get(name) for record in sorted(read_with_tensorflow(out), key=lambda record: record["source"])]


def with_recipe(src, part, **options):
    return put(src.parent / "recipe.yaml", json.dumps({"input": str(src), "parts": [part], **options}))


@pytest.mark.parametrize(
    "cells",
    [
        ["2026-06-02", "2026-11-30T14:05"],
        ["2026/6/2", "2026-11-30 15:05:00+01:00"],
        ["6/2/2026", "11/30/2026 2:05 PM"],
        ["02/06/26", "30/11/26 14:05"],
        ["02.06.2026", "30.11.2026 14:05:00"],
        ["2-Jun-26", "Nov 30, 2026 14:05"],
    ],
)
def test_the_usual_spellings_of_a_time_are_one_type(src, out, cells):
    manifest = build(dated(src, [*cells, "", "n/a"]), out)
    assert [column.kind for column in manifest.columns] == ["time"] and "taken" not in str(manifest.warnings)
    assert stored(out, "taken") == [b"2026-06-02", b"2026-11-30T14:05:00", None, None]


def test_a_day_and_a_month_that_could_be_swapped_stop_the_build(src, out):
    table = dated(src, ["01/02/2026", "03/03/2026"])
    with pytest.raises(ShardmillError, match="'01/02/2026'.* --date_order=dmy"):
        build(table, out)
    build(table, out, date_order="dmy")
    assert stored(out, "taken") == [b"2026-02-01", b"2026-03-03"] and build(None, out).version == 1
    with pytest.raises(ShardmillError, match="have been mixed up"):
        build(dated(src, ["13/02/2026", "02/13/2026"]), out)


def test_dates_that_are_text_cannot_be_compared(src, out):
    table = dated(src, ["13/02/2026", "14/02/2026", "spring"])
    assert "'spring' is no date" in build(table, out).warnings[0]
    with pytest.raises(ShardmillError, match="Correct or empty its value 'spring'"):
        build(table, out, where="taken > '2026-01-01'")


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_the_times_of_a_dataframe_come_back(out, zone):
    frame = pd.DataFrame(
        {"at": pd.to_datetime(["2026-06-01 08:00", None, "2026-06-03 00:00"]).tz_localize(zone), "n": [1, 2, 3]}
    )
    build(frame, out)
    pd.testing.assert_frame_equal(read_dataframe(out), frame)


def test_the_dates_of_a_parquet_file_are_stored(src, out):
    paths = [put(src / f"{n}.png").name for n in range(2)]
    days = [datetime.date(2026, 6, 1), datetime.date(2026, 6, 2)]
    pd.DataFrame({"path": paths, "label": ["a", "b"], "day": days}).to_parquet(src / "t.parquet")
    build(src / "t.parquet", out)
    assert stored(out, "day") == [b"2026-06-01", b"2026-06-02"]


def test_the_fields_of_a_path_are_stored_and_a_recipe_chooses_among_them(src, out):
    for name in ("north/cat/3_2026-06-01.png", "south/dog/12_2026-07-01.png"):
        put(src / name, noise(name))
    part = {"files": "{site}/{kind}/{age}_{day}.png", "label": "{kind}"}
    manifest = build(None, out, recipe=with_recipe(src, part))
    assert {column.name: column.kind for column in manifest.columns} == {"site": "text", "age": "int", "day": "time"}
    assert (stored(out, "site"), stored(out, "age")) == ([b"north", b"south"], [3, 12])
    build(None, out, recipe=with_recipe(src, part | {"store": ["age", "kind"], "as_text": ["age"]}))
    assert (stored(out, "site"), stored(out, "age"), stored(out, "kind")[0]) == ([None, None], [b"3", b"12"], b"cat")
    with pytest.raises(ShardmillError, match="store names the field 'sight'.* Did you mean site"):
        build(None, out, recipe=with_recipe(src, part | {"store": ["sight"]}))


def test_fields_are_stored_beside_boxes_and_follow_their_table(src, out):
    for site, numbers in (("north", range(4)), ("south", range(4, 8))):
        annotated.voc(src / site, numbers)
    photos, labels = ("/".join(next(src.rglob(name)).parent.relative_to(src).parts[1:]) for name in ("0.jpg", "0.xml"))
    part = {
        "files": f"{{site}}/{photos}/{{name}}.jpg",
        "boxes": {"format": "voc", "file": f"{{site}}/{labels}/{{name}}.xml"},
        "join": [{"table": "sites.csv", "key": "site"}],
    }
    for lens in (35, 50):
        put(src / "sites.csv", f"site,lens\nnorth,{lens}\nsouth,28")
        manifest = build(None, out, recipe=with_recipe(src, part))
        assert {column.name for column in manifest.columns} == {"site", "lens"}
        assert stored(out, "lens") == [lens] * 4 + [28] * 4
        annotated.assert_boxes_fit(out)
    assert (manifest.changes["changed"], build(None, out).version) == (4, 2)
    assert set(next(iter(Reader(out, "train", batch_size=8, columns="site")))[1]) == {b"north", b"south"}


def test_an_archive_keeps_its_fields_when_another_changes(src, out, tmp_path):
    def pack(site):
        for label in "ab":
            put(tmp_path / f"{site}/{label}/0.png", noise((site, label)))
        shutil.make_archive(src / site, "zip", tmp_path / site)

    src.mkdir()
    for site in ("north", "south"):
        pack(site)
        build(None, out, recipe=with_recipe(src, {"files": "{site}/{kind}/*", "label": "{kind}"}, shards=1))
    assert [site[:5] for site in stored(out, "site")] == [b"north"] * 2 + [b"south"] * 2 and len(index(out)) == 4
