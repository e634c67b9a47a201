"""--where, --holdout and --limit."""

import collections
import shutil

import annotated
import pytest
from helpers import build, command, index, label_folders, noise, put, put_idx, sizes, splits

from beam_pipeline.staging import partitions
from shardmill import ShardmillError, UsageError
from shardmill.images import pictures

SITES = ["north", "south", "it's east"]


def visits(src, count=60):
    """Three pictures of each patient, who belongs to one site."""
    lines = ["path,label,patient,site,taken,age"]
    for n in range(count):
        put(src / f"{n}.png")
        lines.append(f"{n}.png,{'ab'[n % 2]},p{n // 3},{SITES[n // 3 % 3]},{13 + n % 3}/{1 + n // 6 % 12}/2026,{n + 5}")
    return put(src / "t.csv", "\n".join(lines))


def numbers(out, *wanted):
    return {int(source[:-4]) for source, split in splits(out).items() if split in wanted or not wanted}


def reasons(out):
    return collections.Counter(row["reason"] for row in index(out) if row["status"] == "dropped")


@pytest.fixture
def decoded(monkeypatch):
    calls, prepare = [], pictures.prepare
    monkeypatch.setattr(pictures, "prepare", lambda *given: calls.append(1) or prepare(*given))
    return calls


@pytest.mark.parametrize(
    ("where", "holds"),
    [
        ("site != 'north'", lambda n: n // 3 % 3),
        ("site = 'it''s east' OR age < 10", lambda n: n // 3 % 3 == 2 or n < 5),
        ("taken >= '2026-09-14' AND label = 'a'", lambda n: n % 2 == 0 and (n // 6, n % 3) >= (8, 1)),
        ("source LIKE '1%'", lambda n: str(n)[0] == "1"),
    ],
)
def test_only_what_the_condition_selects_is_decoded(src, out, decoded, where, holds):
    expected = set(filter(holds, range(60)))
    assert build(visits(src), out, where=where).dropped == {"where": 60 - len(expected)}
    assert numbers(out) == expected and len(decoded) == len(expected)
    assert reasons(out) == {"it does not meet the condition of --where": 60 - len(expected)}
    assert build(None, out).version == 1


def test_a_picture_that_a_condition_took_away_returns_to_its_split(src, out):
    build(visits(src), out)
    before = splits(out)
    assert build(None, out, where="site = 'north'").records == 21
    assert build(None, out, where="auto").records == 60 and splits(out) == before


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("sight = 'north'", r"field 'sight'.* site \(text\), taken \(time\).* Did you mean site"),
        ('site = "north"', "needs single quotes"),
        ("site > 3", "Cannot compare"),
        ("site IN (SELECT * FROM read_csv('{table}'))", "disabled"),
        ("true; COPY (SELECT 1) TO '{table}'", "cannot be evaluated"),
    ],
)
def test_a_condition_that_cannot_work_is_refused_before_the_job(src, out, where, message):
    content = (table := visits(src, 6)).read_text()
    with pytest.raises(UsageError, match=message):
        build(table, out, where=where.format(table=table))
    assert table.read_text() == content and not out.exists()


@pytest.mark.parametrize("flag", ["where", "holdout"])
def test_a_condition_that_holds_for_nothing_stops_the_build(src, out, flag):
    with pytest.raises(ShardmillError, match=f"--{flag}=site = 'North' .*Nothing was published"):
        build(visits(src), out, **{flag: "site = 'North'"})


def test_a_held_out_site_is_the_test_split_and_its_copies_leave_train(src, out):
    table, north = visits(src), {n for n in range(60) if n // 3 % 3 == 0}
    shutil.copy(src / "0.png", src / "4.png")
    table.write_text(table.read_text().replace("north", "north ", 2))
    manifest = build(table, out, holdout="site = 'north'")
    assert numbers(out, "test") == north and manifest.dropped == {"leaks": 1} and 4 not in numbers(out)
    assert 0.6 < sizes(manifest)["train"] / 38 < 0.8 and build(None, out).version == 1
    assert build(None, out, holdout="site = 'south'").conflicts["moved"] >= 40
    assert numbers(out, "test") == {n + 3 for n in north}


def test_the_groups_of_a_held_out_time_leave_train(src, out):
    build(visits(src), out, holdout="taken >= '2026-10-15'")
    assert numbers(out, "test") == {56, 59} and numbers(out).isdisjoint({54, 55, 57, 58})


def test_a_holdout_beside_the_inputs_own_split(src, out):
    for subset in ("train", "val"):
        for name in ("a/0.png", "a/1.png", "b/0.png", "b/1.png"):
            put(src / subset / name, noise((subset, name)))
    assert sizes(build(src, out, holdout="source = 'train/a/1.png'")) == {"train": 3, "eval": 4, "test": 1}


def test_a_limit_keeps_its_pictures_as_the_input_grows_and_their_splits_when_lifted(src, out, decoded, monkeypatch):
    first = build(label_folders(src, cat=30, dog=30, owl=4), out, limit=10)
    chosen = splits(out)
    assert collections.Counter(source[:3] for source in chosen) == {"cat": 10, "dog": 10, "owl": 4}
    assert (len(decoded), reasons(out), build(None, out).version) == (24, {"it is over the --limit": 40}, 1)
    monkeypatch.setattr(partitions, "PARTITION_ROWS", 8)
    assert build(src, out.with_name("many"), limit=10).fingerprint == first.fingerprint
    assert build(label_folders(src, cat=90, dog=90, owl=20), out).records == 30
    assert splits(out).items() > chosen.items()
    assert build(None, out, limit="auto").records == 200 and splits(out).items() > chosen.items()


def test_a_limit_counts_classes_that_a_correction_merges_as_one(src, out, tmp_path):
    merging = put(tmp_path / "fix.csv", "source,label,action,new_label\n,kitten,relabel,cat")
    assert build(label_folders(src, cat=9, kitten=9, dog=9), out, limit=5, corrections=merging).records == 10


@pytest.mark.parametrize("make", [annotated.coco, annotated.masks, annotated.box_table])
def test_boxes_and_masks_can_be_selected(src, out, make):
    manifest = build(
        make(src), out, where="source NOT LIKE '%3.%'", holdout="source SIMILAR TO '.*[4-7][.].*'", limit=7
    )
    assert (manifest.records, manifest.dropped) == (7, {"where": 1, "limit": 2}) and sizes(manifest)["test"] >= 2


def test_records_can_be_selected_by_their_fields(src, out):
    put_idx(src, "train", noise(0, 20, 8, 8), [n % 4 for n in range(20)])
    assert build(src, out, where="label IN (1, 3)", limit=3).present_labels == ["1", "3"] and len(splits(out)) == 6


def test_the_command_and_its_preview_follow_a_condition(src, out):
    words = "-m", "beam_pipeline", "build", f"--input={visits(src)}", "--where=age < 20", "--holdout=age < 8"
    shown = command(*words, "--preview").stdout
    assert "0.png -> a, test" in shown and "59.png" not in shown and "where: age < 20" in shown
    assert "Dropped: 45 by --where" in command(*words, f"--output={out}").stdout


def test_a_value_with_a_zone_is_compared_as_that_moment(src, out):
    lines = [f"{put(src / f'{n}.png').name},a,2026-03-01T0{n}:30:00+02:00" for n in range(4)]
    build(
        put(src / "t.csv", "\n".join(["path,label,taken", *lines])), out, where="taken >= '2026-03-01T01:00:00+02:00'"
    )
    assert numbers(out) == {1, 2, 3}


def test_several_inputs_may_spell_a_field_differently_but_must_have_it(src, out, tmp_path):
    def table(name, column):
        lines = [f"{put(tmp_path / name / f'{n}.png').name},{'ab'[n % 2]},{SITES[n // 3]}" for n in range(6)]
        return put(tmp_path / f"{name}/{name}.csv", "\n".join([f"path,label,{column}", *lines]))

    inputs = [table("one", "Source"), table("two", "source")]
    assert sizes(build(inputs, out, holdout="source = 'north'"))["test"] == 6
    inputs = [table("one", "site"), table("two", "place")]
    with pytest.raises(UsageError, match="two.csv does not have"):
        build(inputs, tmp_path / "other", holdout="site = 'north'")
    assert build(inputs, tmp_path / "other", where="site IS NULL OR site = 'north'").records == 9


def test_a_class_that_a_number_stands_for_is_selected_by_its_name(src, out, tmp_path):
    put(src / "t.csv", "path,label\n" + "".join(f"{put(src / f'{n}.png').name},{n % 2}\n" for n in range(6)))
    part = '{table: t.csv, image: "{path}", label: "{label}", classes: [cat, dog]}'
    recipe = put(tmp_path / "r.yaml", f"input: images\nparts: [{part}]\nwhere: label != 'dog'")
    assert build(None, out, recipe=recipe).present_labels == ["cat"] and build(None, out, where="none").records == 6


def test_a_limit_counts_each_row_that_names_one_image(src, out):
    put(src / "0.png")
    assert build(put(src / "t.csv", "path,label\n" + "0.png,a\n" * 6), out, limit=2).records == 2
