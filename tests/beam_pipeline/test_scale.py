"""Large inputs in small: results do not depend on the partitions, and no single worker's share grows with the input."""

import collections
import json
import pickle
import zipfile

import annotated
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import build, build_on_beam, encoded, index, listed, listed_rows, noise, put, sizes
from test_containers import packed

import beam_pipeline
from beam_pipeline.engine.pool import TaskQueue
from beam_pipeline.sources import base
from beam_pipeline.sources.read import table as table_reader
from beam_pipeline.sources.tables import sections, table_files
from beam_pipeline.staging import joins
from beam_pipeline.staging.batches import BATCH_ROWS
from shardmill import ShardmillError, UsageError
from shardmill.storage.local import LocalStore


def shrink_limits(monkeypatch, rows):
    """Makes an input of a few times so many rows a large one."""
    monkeypatch.setattr(base, "CHUNK_ROWS", max(rows // table_reader.LAUNCHER_CHUNKS, 1))
    monkeypatch.setattr(joins, "PARTITION_ROWS", rows)
    monkeypatch.setattr(sections, "SECTION_BYTES", 10 * rows)
    monkeypatch.setattr(sections, "SECTION_ROWS", rows)


def recipe(root, *parts):
    return put(root.parent / f"{root.name}.yaml", json.dumps({"input": str(root), "parts": parts}))


def images(root, count, name="images/{}.png"):
    for number in range(count):
        put(root / name.format(number, number % 2), noise(number, 16, 16))


def lines(header, line, numbers):
    return "\n".join([header, *(line.format(number, number % 2) for number in numbers)])


def folders(root, count):
    images(root, count, "c{1}/{0}.png")
    return {"files": "{label}/*", "label": "{label}"}


def table(root, count):
    images(root, count + 2)
    put(root / "labels.csv", lines("id,label,age", "{0},c{1},{0}", [*range(count), 10**6]))
    return {"table": "labels.csv", "image": ["images/{id}.jpg", "images/{id}.png"], "label": "{label}"}


def archive(root, count):
    root.mkdir()
    with zipfile.ZipFile(root / "all.zip", "w") as file:
        file.writestr("labels.csv", lines("id,label", "{0},c{1}", range(count)))
        for number in range(count):
            file.writestr(f"{number}.png", encoded(noise(number, 16, 16)))
    return {"table": "all/labels.csv", "image": "all/{id}.png", "label": "{label}"}


def joined(root, count):
    images(root, count)
    put(root / "labels.csv", lines("id,label,patient", "{0},c{1},p{0}", range(1, count + 1)))
    put(root / "patients.csv", lines("patient,age", "p{0},{0}", reversed(range(count))))
    tables = [{"table": "labels.csv", "key": "id"}, {"table": "patients.csv", "key": "patient"}]
    return {"files": "images/{id}.png", "join": tables, "label": "{label}"}


def sidecars(root, count):
    images(root, count, "images/{1}/{0}.png")
    for number in range(2, count + 2, 2):  # The odd ones lie in a folder without any label.
        put(root / f"labels/0/{number}.txt", "0 0.5 0.5 0.5 0.5")
    return {"files": "images/{part}/{id}.png", "boxes": {"format": "yolo", "file": "labels/{part}/{id}.txt"}}


def lists(root, count):
    images(root, count, "images/train_{}.png")
    for number in range(count):
        annotated.voc_file(root / f"xml/train_{number}.xml", [("red", 1, 1, 9, 9)], (16, 16))
    put(root / "train.txt", lines("train_0", "train_{}", range(1, count - 5)))
    put(root / "val.txt", lines("", "images/train_{}.png", range(count - 5, count - 1)))
    boxes = {"format": "voc", "file": "xml/{id}.xml"}
    return {"files": "images/{id}.png", "boxes": boxes, "split_lists": {"train.txt": "train", "val.txt": "eval"}}


def masks(root, count):
    """`1_2_a.png` is a mask of `1_2`, though it also fits `1`. And no mask is an image, though each fits `files`."""
    for name in [*map(str, range(count)), "1_2", "1_2_a_b"]:
        put(root / f"{name}.png", noise(name, 16, 16))
        put(root / f"{name}_a.png", noise(name, 16, 16, 1) // 128 * 255)
    return {"files": "{id}.png", "mask": "{id}_*.png", "mask_values": "nonzero"}


def coco(root, count):
    images(root, count)
    content = {
        "images": [{"id": one, "file_name": f"C:\\data\\{one}.png"} for one in range(1, count + 1)],
        "annotations": [{"image_id": one, "category_id": 1, "bbox": [1, 1, 8, 8]} for one in range(1, count + 1)],
        "categories": [{"id": 1, "name": "red"}],
    }
    put(root / "coco.json", json.dumps(content))
    return {"files": "images/*.png", "boxes": {"format": "coco", "file": "coco.json"}}


def box_rows(root, count):
    images(root, count)
    rows = (f"images/{one % (count + 1)}.png,c{one % 3},1,1,{4 + one % 9},9" for one in range(3 * count))
    put(root / "boxes.csv", "\n".join(["path,label,a,b,c,d", *rows]))
    boxes = {"format": "columns", "columns": list("abcd")}
    return {"table": "boxes.csv", "image": "{path}", "label": "{label}", "boxes": boxes}


@pytest.mark.parametrize("make", [table, archive, joined, sidecars, lists, masks, coco, box_rows])
def test_many_partitions_give_what_one_gives(make, src, tmp_path, monkeypatch):
    written = recipe(src, make(src, 40))
    one = build(None, tmp_path / "one", recipe=written)
    shrink_limits(monkeypatch, 16)
    many = (build_on_beam if make is joined else build)(None, tmp_path / "many", recipe=written)
    assert (many.fingerprint, many.inventory, many.warnings) == (one.fingerprint, one.inventory, one.warnings)
    assert index(tmp_path / "many") == index(tmp_path / "one") and one.records >= 20


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
def test_the_last_rows_of_a_large_table_decide_its_types_and_splits(form, src, out, monkeypatch):
    shrink_limits(monkeypatch, 16)
    notes = ['a "line"\nb,1,train\n' * (number % 5) + "é" for number in range(60)]
    ages, splits = [*range(59), 0.5], ["train"] * 57 + ["test", "val", "val"]
    rows = [{"note": note, "age": age, "split": split} for note, age, split in zip(notes, ages, splits, strict=True)]
    path = put(src / f"rows.{form}", "\n".join(map(json.dumps, rows)))
    if form == "csv":
        cells = ('"{}",{},{}'.format(row["note"].replace('"', '""'), row["age"], row["split"]) for row in rows)
        put(path, "\ufeff" + "\r\n".join(["note,age,split", *cells]))
    elif form == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=7)
    assert not listed(path, out.parent)[0].source.is_surveyed
    assert sizes(build_on_beam(path, out)) == {"train": 57, "eval": 2, "test": 1}
    found = beam_pipeline.read_dataframe(out, "train").sort_values("age")
    assert (list(found["note"]), list(found["age"])) == (notes[:57], ages[:57]) and found["age"].dtype.kind == "f"
    assert {row["source"] for row in index(out)} == {f"rows.{form}#{number}" for number in range(60)}
    assert build(path, out).version == 1
    with pytest.raises(UsageError, match="--seed"):
        build(path, out, seed=1)


def test_late_rows_settle_what_the_first_ones_leave_open(src, out, monkeypatch):
    shrink_limits(monkeypatch, 16)
    rows = [*(f"{one},{one % 2},01/02/2026," for one in range(40)), "40,1.0,13/02/2026,7", "41,0,01/02/2026,2"]
    path = put(src / "rows.csv", "id,label,day,score\n" + "\r".join(rows))
    manifest = build(path, out, where="score IS NULL OR score > 5")
    assert (manifest.labels, manifest.records) == (["0", "1"], 41)


@pytest.mark.parametrize("items", [{"files": "{subset}/{id}.png"}, {"table": "all.csv", "image": "{subset}/{id}.png"}])
def test_a_split_counts_though_its_labels_lie_late_in_a_joined_table(items, src, out, monkeypatch):
    shrink_limits(monkeypatch, 16)
    subsets = ["train"] * 30 + ["val"] * 6 + ["test"] * 4
    for number, subset in enumerate(subsets):
        put(src / f"{subset}/{number}.png")
    put(src / "all.csv", "\n".join(["id,subset", *(f"{number},{subset}" for number, subset in enumerate(subsets))]))
    put(src / "labels.csv", lines("id,label", "{0},c{1}", range(40)))
    part = items | {"join": [{"table": "labels.csv", "key": "id"}], "label": "{label}", "split": "{subset}"}
    assert sizes(build(None, out, recipe=recipe(src, part))) == {"train": 30, "eval": 6, "test": 4}


def test_a_row_that_names_no_image_in_a_compressed_archive_is_rejected(src, out):
    members = {f"{one}.png": encoded(noise(one)) for one in range(12)} | {"._a.png": b"x"}
    members["labels.csv"] = (lines("path,label", "{0}.png,c{1}", range(12)) + "\n._a.png,c0").encode()
    manifest = build(put(src / "all.tgz", packed(".tgz", members)), out)
    assert (manifest.records, manifest.rejected) == (12, 1)


def test_a_fault_late_in_a_large_table_is_named_by_its_line(src, out, monkeypatch):
    shrink_limits(monkeypatch, 16)
    path = put(src / "rows.csv", lines("a,b", "{},{}", range(200)) + "\n1,2,3\n4,5")
    with pytest.raises(ShardmillError, match="Line 202 of"):
        build(path, out)


def test_a_key_that_a_large_joined_table_repeats_is_refused(src, out, monkeypatch):
    shrink_limits(monkeypatch, 16)
    written = recipe(src, joined(src, 40))
    put(src / "labels.csv", lines("id,label,patient", "{0},c{1},p{0}", [*range(40), 30]))
    with pytest.raises(ShardmillError, match="rows 31 and 41 both have the key '30'"):
        build(None, out, recipe=written)


def test_the_rows_of_a_table_cost_no_request_each(src, tmp_path, monkeypatch):
    source, asked, stat = listed([], tmp_path, recipe=recipe(src, table(src, 300)))[0].source, [], LocalStore.stat
    monkeypatch.setattr(LocalStore, "stat", lambda store, path: asked.append(path) or stat(store, path))
    assert sum(row["kind"] == "input" for row in listed_rows(source, tmp_path / "again")) == 301
    assert len(asked) == 2  # Both spellings of the one image that is missing.


class Meter:
    """Counts the bytes that each task is given and reads, and the rows that it parses or joins."""

    def __init__(self, monkeypatch):
        self.tasks, self._own = collections.defaultdict(list), collections.Counter()
        self.tasks["launcher"].append(self._own)
        submit = TaskQueue.submit

        def metered(queue, job, task):
            outer, self._own = self._own, collections.Counter(bytes=len(pickle.dumps(task)))
            self.tasks[("one " if isinstance(task, list) else "") + queue._step.__name__].append(self._own)
            results, self._own = list(submit(queue, job, task)), outer
            return results

        monkeypatch.setattr(TaskQueue, "submit", metered)
        self._count(monkeypatch, LocalStore, "read_ranges", "bytes", len)
        self._count(monkeypatch, table_files, "read", "rows", len)
        self._count(monkeypatch, joins, "_loaded", "rows", len)
        self._count(monkeypatch, LocalStore, "children", "files", lambda entry: 1)
        read = LocalStore.read
        monkeypatch.setattr(LocalStore, "read", lambda *given: self._add("bytes", len, read(*given)))

    def _add(self, unit, size, value):
        self._own[unit] += size(value)
        return value

    def _count(self, monkeypatch, owner, name, unit, size):
        original = getattr(owner, name)

        def counted(*given):
            found = (self._add(unit, size, one) for one in original(*given))
            return list(found) if name == "read_ranges" else found

        monkeypatch.setattr(owner, name, counted)

    def most(self, step, unit):
        return max((task[unit] for task in self.tasks[step]), default=0)


def assert_bounded(few, many, added, has_batches, unbounded=()):
    """A step on one worker sees a few bytes for each batch. The rows that it would see take over 30 bytes each."""
    singles = [step for step in many.tasks if step.startswith("one ") and step not in unbounded]
    assert len(singles) > 2
    for step in singles:
        assert many.most(step, "bytes") - few.most(step, "bytes") < 15 * added, step
        assert (
            many.most(step, "rows") + many.most(step, "files") <= few.most(step, "rows") + few.most(step, "files") + 50
        )
    for step in {"survey", "launcher"} - set(unbounded):
        assert many.most(step, "rows") <= max(few.most(step, "rows"), 600), step
    # A join gets at least two rows for each image. Neighbouring rows of a table stay together in a batch.
    assert max(many.most("by_key", "rows"), many.most("join", "rows")) <= BATCH_ROWS * (2.1 if has_batches else 0.4)


@pytest.mark.parametrize("make", [folders, table, archive, joined, sidecars, coco])
def test_ten_times_the_images_are_no_more_for_any_single_worker(make, tmp_path):
    meters = []
    for count in (250, 2500):
        written = recipe(tmp_path / f"in{count}", make(tmp_path / f"in{count}", count))
        with pytest.MonkeyPatch.context() as patch:
            shrink_limits(patch, 400)
            patch.setattr(base, "CHUNK_ROWS", 30 if make in (table, joined) else 400)
            meters.append(Meter(patch))
            assert build(None, tmp_path / f"out{count}", recipe=written, shards=2).records >= count / 2 - 1
    # The launcher reads a table in an archive whole.
    assert_bounded(
        *meters, added=2250, has_batches=make in (table, archive), unbounded=["launcher"] * (make is archive)
    )


def test_ten_times_the_earlier_predictions_are_no_more_for_any_single_worker(exported, tmp_path):
    meters = []
    for count in (150, 1500):
        inbox, output = tmp_path / f"in{count}", tmp_path / f"out{count}"
        images(inbox, count)
        beam_pipeline.predict(exported, inbox, output)
        before = pq.read_table(output / "predictions.parquet")
        images(inbox, 3, "new/{}.png")
        with pytest.MonkeyPatch.context() as patch:
            shrink_limits(patch, 400)
            patch.setattr("beam_pipeline.prediction.incremental._ROW_GROUPS_PER_TASK", 1)
            meters.append(Meter(patch))
            assert beam_pipeline.predict(exported, inbox, output)["unchanged"] == count
        assert pq.read_table(output / "predictions.parquet")[:count].equals(before)
    # One worker copies the rows into the one file. The last join has a row group in each partition.
    assert meters[1].most("one predict_tasks", "bytes") < 15 * 1500
    assert sorted(task["rows"] for task in meters[1].tasks["join"])[-2] < 600
