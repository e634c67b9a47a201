import json
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import build, put, read_with_tensorflow, rejects, sizes, splits, splits_by

from beam_pipeline import read_dataframe
from beam_pipeline.cli import main
from beam_pipeline.sources import base
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.tables import chunking, in_memory, table_files
from beam_pipeline.sources.tables.delimited import Dialect
from beam_pipeline.staging.files import Staging
from shardmill import ShardmillError

ROWS = [("cat/0.png", "NA", 1.5), ("cat/1.png", "007", 2.0), ("dog/0.png", "None", 3.0), ("dog/1.png", "né", 4.0)]
CLEAN = "path,label,width\n" + "".join(f"{path},{label},{width}\n" for path, label, width in ROWS)
FRAME = pd.DataFrame(ROWS, columns=["path", "label", "width"])


def contents(out):
    return list(read_dataframe(out).itertuples(index=False, name=None))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "\n" + CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("path,label", " Image URI , Class").replace(",", ", "),
        CLEAN.replace("/", "\\").replace("cat", ".\\cat"),
        "Pets of 2024\n" + CLEAN,
        "Pets of 2024,,\nExported,2024-01-01,\n,,\n" + CLEAN,
        "Cats, dogs, birds\n" + CLEAN,
        CLEAN.replace("path", "photo"),
    ],
    ids="clean bom-crlf cr semicolons tabs hint blank-rows blank-columns headers backslashes".split()
    + "title titles wide-title photo".split(),
)
def test_csv_as_people_save_it(pets, out, text):
    manifest = build(put(pets / "table.csv", text), out)
    assert contents(out) == ROWS
    assert manifest.schema["column_width"] == "float"


@pytest.mark.parametrize("form", ["parquet", "jsonl", "frame"])
def test_other_forms(pets, out, form):
    FRAME.set_axis([7, 3, 9, 1]).to_parquet(pets / "table.parquet")
    put(pets / "table.jsonl", "".join(json.dumps(row) + "\n" for row in FRAME.to_dict("records")))
    build(FRAME if form == "frame" else pets / f"table.{form}", out, image_root=pets)
    assert contents(out) == ROWS


@pytest.mark.parametrize(
    "content, message",
    [
        (CLEAN + "cat/2.png,a,b,c", "in a column that line 1 does not name"),
        (CLEAN.encode("cp1252"), "--table_encoding=cp1252"),
        (CLEAN.encode("utf-16"), "--table_encoding=utf-16"),
        (CLEAN.replace("007", '"007'), "quote"),
        (CLEAN.replace("label", "species"), "--label_column"),
        (CLEAN.replace("width", "label"), "more than one column called label"),
        (CLEAN.replace("width", "split"), "--split_column=none"),
        ("path,label\n", "no rows"),
    ],
)
def test_unclear_tables_name_the_cause(pets, out, content, message):
    with pytest.raises(ShardmillError, match=message):
        build(put(pets / "table.csv", content), out)


def test_flags_name_columns_and_the_encoding(pets, out):
    table = put(pets / "table.csv", CLEAN.replace("path,label", "photo,species").encode("cp1252"))
    build(table, out, path_column="photo", label_column="Species", table_encoding="cp1252")
    assert contents(out) == ROWS


def test_headerless_automl_and_rejected_rows(pets, out):
    lines = ["TRAIN,cat/0.png,cat", f"VALIDATION,{pets}/cat/1.png,cat", "TEST,dog/0.png,dog"]
    table = put(pets / "table.csv", "\n".join([*lines, "TRAIN,gone.png,dog", "TRAIN,dog/1.png,"]))
    build(table, out, max_rejected=2)
    assert splits(out) == {"cat/0.png": "train", f"{pets}/cat/1.png": "eval", "dog/0.png": "test"}
    assert "no file at" in rejects(out)["gone.png"] and rejects(out)["dog/1.png"] == "its label is empty"
    put(table, table.read_text() + "dog")
    assert build(table, out, max_rejected=2).changes["added"] == 1


def test_group_column_and_a_corrected_label(pets, out):
    frame = pd.DataFrame([(f"{pets}/{kind}/{n}.png", kind, n) for kind in ("cat", "dog") for n in range(10)])
    frame.columns = ["filename", "class", "owner"]
    assert sizes(build(frame, out, group="owner")) == {"train": 14, "eval": 6}
    assert [len(found) for found in splits_by(out, "group").values()] == [1] * 10
    before = splits(out)
    frame.loc[0, "class"] = "dog"
    assert build(frame, out, group="owner").changes["changed"] == 1
    assert (splits(out), read_dataframe(out)["label"][0]) == (before, "dog")


def test_a_plain_frame_comes_back_the_same(out, monkeypatch):
    monkeypatch.setattr(base, "CHUNK_ROWS", 5)
    frame = pd.DataFrame(
        {
            "age": np.array([31, 4, 58], np.int32),
            "gender": [True, False, True],
            "name": ["Zoë", "", None],
            "blob": [b"\xff\x00", None, b""],
            "height": [1.5, np.nan, -2.25],
            "count": pd.array([1, None, 2**62], "Int64"),
            "scores": [[1, 2], [], None],
            "kind": pd.Categorical(["b", "a", "b"]),
            "source": [["x"], ["y", "z"], []],
        }
    )
    frame = pd.concat([frame] * 4, ignore_index=True)
    manifest = build(frame, out)
    assert (sizes(manifest), manifest.warnings) == ({"all": 12}, [])
    pd.testing.assert_frame_equal(read_dataframe(out), frame)
    records = {record["source"]: record for record in read_with_tensorflow(out)}
    assert records[b"dataframe#0"].items() > {"age": 31, "gender": 1, "name": "Zoë".encode(), "scores": [1, 2]}.items()
    assert not records[b"dataframe#1"].keys() & {"blob", "height", "count"}


def test_a_plain_csv_is_typed_by_all_its_values(src, out):
    lines = [f"{n},{n % 2},00{n},TRUE,{'0.1' if n == 9 else n},{'n/a' if n == 9 else n}" for n in range(10)]
    manifest = build(put(src / "people.csv", "\n".join(["id,label,zip,member,score,age", *lines])), out)
    assert sizes(manifest) == {"train": 7, "eval": 3}
    assert [column.kind for column in manifest.columns] == ["int", "int", "text", "bool", "float", "int"]
    assert read_dataframe(out).iloc[3].tolist() == [3, 1, "003", True, 3.0, 3]
    assert "'score' is stored as float32, which changes 0.1" in manifest.warnings[0]
    assert read_dataframe(out)["age"].isna().sum() == 1


@pytest.mark.parametrize(
    "values", [pd.to_timedelta(["1h"]), [{"a": 1}], [1, "a"], [[[1]]], [[1, None]], [2**63], [2**70]]
)
def test_an_unsupported_type_names_the_column(out, values):
    with pytest.raises(ShardmillError, match="Column 'odd'"):
        build(pd.DataFrame({"odd": values}), out)


def test_timestamps_are_read_back_as_times(out):
    times = [pd.Timestamp("2020-01-01"), pd.Timestamp("2020-01-02 10:30")]
    manifest = build(pd.DataFrame({"taken": times}), out)
    assert [column.kind for column in manifest.columns] == ["time"]
    assert read_dataframe(out)["taken"].tolist() == times


def test_rows_keep_their_split_when_a_column_changes_type(src, out):
    table = put(src / "people.csv", "label,age\n" + "".join(f"{n % 2},{n}\n" for n in range(20)))
    build(table, out)
    before = splits(out, "digest")
    build(put(table, table.read_text() + "1,31.5\n"), out)
    assert splits(out, "digest").items() > before.items()


def test_a_measurement_called_label_and_a_long_cell(src, out):
    manifest = build(put(src / "table.csv", f"label,text\n0.5,{'x' * 200_000}\n1.25,y\n"), out)
    assert (manifest.labels, manifest.schema["label"]) == ([], "float")


@pytest.mark.parametrize("odd", ["1,5", "1,234.5", "(2.5)", "\u22122", "2.5-", "#DIV/0!"])
def test_a_number_column_that_became_text_is_reported(src, out, odd):
    (warning,) = build(
        put(src / "table.csv", f"score;day\n1;2024-01-01\n2;2024-01-02\n{odd};2024-01-03\n"), out
    ).warnings
    assert f"'score' is stored as text, because {odd!r}" in warning


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("columns, cell", [(1, "x" * 5000), (400, "1")], ids=["long", "wide"])
def test_chunks_are_bounded_in_bytes(src, monkeypatch, form, columns, cell):
    monkeypatch.setattr(chunking, "CHUNK_BYTES", 200_000)
    frame = pd.DataFrame(cell, range(200), [f"c{number}" for number in range(columns)])
    text = {"csv": frame.to_csv(index=False), "jsonl": frame.to_json(orient="records", lines=True)}
    path = put(src / f"table.{form}", text.get(form) or frame.to_parquet())
    lengths = [len(chunk) for chunk in table_files.read(Tree(str(src), ""), path.name, Dialect())]
    assert (sum(lengths), max(lengths) <= 40) == (200, True)


def test_too_many_columns_are_refused(src, out):
    line = ",".join(f"c{number}" for number in range(10_001))
    with pytest.raises(ShardmillError, match="10,001 columns, and the limit is 10,000"):
        build(put(src / "wide.csv", f"{line}\n{line}"), out)


def test_inspect_after_a_table_lost_its_labels(src, out, capsys):
    table = put(src / "people.csv", "label,age\n" + "".join(f"{'ab'[n % 2]},{n}\n" for n in range(10)))
    build(table, out)
    build(table, out, label_column="none", resplit=True)
    assert main(["inspect", str(out), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["examples"][0]["label"] in ("a", "b")


@pytest.mark.parametrize("form", ["frame", "parquet", "rows"])
def test_paths_and_uuids_are_text_and_gaps_are_missing(pets, out, tmp_path, form):
    notes = ["seen", float("nan"), pd.NA, None]
    cells = [
        {"path": pets / name, "label": label, "visit": uuid.UUID(int=number), "note": notes[number]}
        for number, (name, label, _) in enumerate(ROWS)
    ]
    data = pd.DataFrame(cells)
    if form == "parquet":
        plain = {"path": list(map(str, data["path"])), "label": data["label"], "note": ["seen", None, None, None]}
        visits = pa.array([one.bytes for one in data["visit"]], pa.uuid())
        pq.write_table(pa.table(plain | {"visit": visits}), data := tmp_path / "table.parquet")
    elif form == "rows":
        data = in_memory.StagedRows([in_memory.stage(Staging(str(tmp_path / "staged")), cells)], str(tmp_path))
    build([data], out)
    found = read_dataframe(out).sort_values("visit")
    assert list(found["visit"]) == [str(uuid.UUID(int=number)) for number in range(4)]
    assert list(found["note"].isna()) == [False, True, True, True]


def test_an_exact_name_is_preferred_to_one_with_a_further_extension(src, out):
    for name in ("x.png", "x.png.png", "y.png"):
        put(src / "images" / name)
    build(put(src / "labels.csv", "path,label\nx.png,a\nx.png.png,b\ny.png,a"), out)
    assert sorted(splits(out)) == ["images/x.png", "images/x.png.png", "images/y.png"]
