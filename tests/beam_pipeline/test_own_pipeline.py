"""The transforms that take a user's own collection."""

import concurrent.futures
import os
import threading

import annotated
import apache_beam as beam
import pandas as pd
import pyarrow.parquet as pq
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to
from helpers import build, edited, files_under, photo, put, striped_folder, stripes

import beam_pipeline
from beam_pipeline import write_dataset
from beam_pipeline.launch import failures
from beam_pipeline.options import PredictOptions
from beam_pipeline.prediction import model
from beam_pipeline.staging import shared_paths
from shardmill import ShardmillError, UsageError
from shardmill.format.manifest import Dataset
from shardmill.prediction import runtimes

CELLS = {
    "class": lambda number: "abc"[number % 3],
    "tags": lambda number: ["a", "b", "c"][: 1 + number % 3],
    "number": lambda number: number / 4,
}


def written(rows, output, **options):
    with beam.Pipeline(FnApiRunner()) as pipeline:
        pipeline | beam.Create(rows) | beam_pipeline.WriteDataset(output, **options)
    return Dataset.open(output).manifest


def photo_rows(folder, numbers, target="class"):
    paths = [str(put(folder / f"{number}.png", photo(number, 48, 48))) for number in numbers]
    return [{"path": path, "label": CELLS[target](n), "owner": n // 2} for n, path in zip(numbers, paths, strict=True)]


@pytest.mark.parametrize(
    ("target", "group"), [("class", "none"), ("class", "owner"), ("tags", "none"), ("number", "owner")]
)
def test_rows_give_the_dataset_that_their_table_gives(src, out, tmp_path, monkeypatch, target, group):
    monkeypatch.setattr(write_dataset, "FILE_BYTES", 3000)
    rows, options = photo_rows(src, range(30), target), {"target": target, "group": group, "size": 8}
    rows.append(rows[0] | {"path": str(put(src / "copy.png", edited(photo(0, 48, 48), "mirrored"))), "owner": 99})
    for night in range(2):
        found, expected = written(rows, out, **options), build(pd.DataFrame(rows), tmp_path / "table", **options)
        assert (found.version, found.fingerprint) == (night + 1, expected.fingerprint)
        assert (found.changes, found.conflicts, found.groups) == (expected.changes, expected.conflicts, expected.groups)
        rows = [*photo_rows(src, range(30 + night * 4, 34 + night * 4), target), *rows[1:]]
        options = {"size": 8, "corrections": put(tmp_path / "fix.csv", f"source,action\n{rows[9]['path']},drop")}
    assert not [name for name in files_under(out) if ".staging" in name or ".claim" in name]


def test_the_same_rows_in_another_order_and_form_make_no_new_version(src, out, monkeypatch):
    rows = [row | {"path": os.path.basename(row["path"])} for row in photo_rows(src, range(9))]
    monkeypatch.chdir(src)
    written(rows, out)
    with beam.Pipeline(FnApiRunner()) as pipeline:
        stamped = (
            pipeline | beam.Create(rows[::-1]) | beam.Map(lambda row: beam.window.TimestampedValue(row, row["owner"]))
        )
        in_windows = stamped | beam.Map(lambda row: beam.Row(**row)) | beam.WindowInto(beam.window.FixedWindows(1))
        assert_that(in_windows | beam_pipeline.WriteDataset(out), equal_to([f"{out}/v1"]))


def test_rows_may_hold_their_images_or_none(src, out, tmp_path):
    rows = [{"image": put(src / f"{n}.png").read_bytes(), "label": "ab"[n % 2]} for n in range(10)]
    found = written(rows, out)
    assert (found.records, found.has_images, found.labels) == (10, True, ["a", "b"])
    assert written(rows[1:], out).changes["removed"] == 1
    plain = written([{"age": n, "label": "ab"[n % 2]} for n in range(10)], tmp_path / "plain")
    assert (plain.records, plain.has_images) == (10, False)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([], {}, "is empty"),
        (["a.png"], {}, "the str 'a.png'. Give dicts"),
        ([{"x": 1}, {"x": "a"}], {}, "mixed"),
        ([{"x": 1}], {"split_by": "order"}, "has no order"),
        ([{"path": "a.png", "xmin": 1}], {"target": "boxes"}, "Save the rows as a CSV"),
        ([{"path": "a.png", "label": "a"}], {"group": "owner"}, "owner"),
    ],
)
def test_wrong_rows_are_refused(out, rows, options, message):
    with pytest.raises(ShardmillError, match=message):
        written(rows, out, **options)
    assert not [name for name in files_under(out) if name.startswith("v")]


def test_rows_of_boxes_are_not_taken_for_classes(src, out):
    annotated.box_table(src)
    (table,) = src.glob("*.csv")
    with pytest.raises(ShardmillError, match="holds boxes"):
        written(pd.read_csv(table).to_dict("records"), out, image_root=src)


def test_a_transform_in_the_wrong_place_names_the_right_one(pets, out, exported):
    pipeline = beam.Pipeline(FnApiRunner())
    collection = pipeline | beam.Create([1])
    for start, transform, other in [
        (collection, beam_pipeline.BuildDataset(pets, out), "WriteDataset"),
        (collection, beam_pipeline.PredictImages(exported, pets, out), "Predict"),
        (pipeline, beam_pipeline.WriteDataset(out), "BuildDataset"),
        (pipeline, beam_pipeline.Predict(exported), "PredictImages"),
    ]:
        with pytest.raises(UsageError, match=rf"use {other}\."):
            start | transform


def test_elements_get_the_rows_of_the_predictions_file(exported, src, out):
    put(striped_folder(src, 20) / "rows/broken.png", b"no image")
    rows = pq.read_table(beam_pipeline.predict(exported, src, out, top=1, features=True)["predictions"]).to_pylist()
    rows = [row | {"source": str(src / row["source"])} for row in rows]
    pair, missing = ("named", (src / rows[0]["source"]).read_bytes()), str(src / "missing.png")
    expected = [
        *rows,
        rows[0] | {"source": "named", "stamp": 0},
        dict.fromkeys(rows[0]) | {"source": missing, "error": "there is no such file", "size": 0, "stamp": 0},
    ]
    with beam.Pipeline(FnApiRunner()) as pipeline:
        images = pipeline | beam.Create([*(row["source"] for row in rows), pair, missing])
        assert_that(images | beam_pipeline.Predict(exported, top=1, features=True), equal_to(expected))


def test_bundles_share_one_model_and_run_at_the_same_time(exported, monkeypatch):
    checked, meeting, run = (
        model.Model.at(exported, PredictOptions(workers=2)),
        threading.Barrier(2),
        runtimes.Onnx.__call__,
    )
    images = [({"source": "a"}, stripes("rows", 0), {})]
    model._loaded.cache_clear()
    list(checked.rows(images))

    def together(*arguments):
        meeting.wait(60)
        return run(*arguments)

    monkeypatch.setattr(runtimes.Onnx, "__call__", together)
    with concurrent.futures.ThreadPoolExecutor(2) as bundles:
        answers = list(bundles.map(lambda _: next(checked.rows(images))["predicted"], range(2)))
    assert answers == ["rows", "rows"] and model._loaded.cache_info().misses == 1


def test_a_worker_that_lacks_the_input_says_so(pets, out):
    pipeline = beam.Pipeline(FnApiRunner())
    pipeline | beam_pipeline.BuildDataset(pets, out)
    pets.rename(pets.with_name("elsewhere"))
    pets.mkdir()  # As a mount point is.
    shared_paths.check.cache_clear()
    with pytest.raises(ShardmillError, match=f"cannot reach {pets}"):
        pipeline.run()


def test_a_refusal_logs_no_traceback(pets, out, caplog):
    put(pets / "cat/broken.png", b"no image")
    with pytest.raises(ShardmillError, match="broken.png"):
        build(pets, out, max_rejected=0)
    assert not [record for record in caplog.records if record.exc_info]


def test_our_message_is_found_in_a_workers_traceback():
    ours = "shardmill.errors.UsageError: It is wrong:\n  a.png"
    report = f"Traceback\n  File a.py\n{ours}\n\nDuring handling\n  File b.py\n{ours} [while running 'A']\n"
    error = failures.job_error("Flink", "FAILED", report)
    assert (type(error), str(error)) == (UsageError, "It is wrong:\n  a.png")
    error = failures.job_error("Flink", "FAILED", "Traceback\n  File a.py\njava.io.IOException: no room\n\tat A.b")
    assert str(error) == "Flink did not finish the job. java.io.IOException: no room."


def test_a_pipeline_that_is_run_again_publishes_again(pets, out):
    build(pets, out)
    pipeline = beam.Pipeline(FnApiRunner())
    pipeline | beam_pipeline.BuildDataset(pets, out)
    for night in (2, 3):
        put(pets / f"cat/night{night}.png")
        pipeline.run()
        assert (Dataset.open(out).manifest.version, Dataset.open(out).manifest.records) == (night, 19 + night)


def test_predictions_that_are_run_again_are_not_left_stale_in_silence(exported, pets, out):
    pipeline = beam.Pipeline(FnApiRunner())
    pipeline | beam_pipeline.PredictImages(exported, pets, out)
    pipeline.run()
    with pytest.raises(ShardmillError, match="make a new pipeline"):
        pipeline.run()


def test_a_worker_that_lacks_the_outputs_disk_says_so(pets, tmp_path):
    mark, pipeline = put(tmp_path / "mount/other.txt", "x"), beam.Pipeline(FnApiRunner())
    pipeline | beam.Create([{"age": 1}]) | beam_pipeline.WriteDataset(tmp_path / "mount/new")
    mark.unlink()
    with pytest.raises(ShardmillError, match=f"cannot reach {mark.parent}"):
        pipeline.run()


def test_relative_paths_start_where_the_pipeline_was_made(exported, pets, monkeypatch):
    monkeypatch.chdir(pets)
    with beam.Pipeline(FnApiRunner()) as pipeline:
        answers = pipeline | beam.Create(["cat/0.png"]) | beam_pipeline.Predict(exported)
        assert_that(answers | beam.Map(lambda row: bool(row["error"])), equal_to([False]))
        monkeypatch.chdir(pets.parent)
