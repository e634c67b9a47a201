"""What a disk, Cloud Storage and S3 must all do alike."""

import concurrent.futures
import random

import annotated
import pyarrow.parquet as pq
import pytest
from helpers import build_on_beam, encoded, files_under, label_folders, noise, put, put_idx, striped_folder

import beam_pipeline
from beam_pipeline.cli import main
from beam_pipeline.dataset import versions
from beam_pipeline.steps.publish import report
from shardmill import ShardmillError, storage
from shardmill.format.manifest import Dataset
from shardmill.storage import Range

ODD_NAMES = ["a b+c.png", "100%25.png", "q?x=1#y.png", "[1]*.png", "é😀/ü.png", "a&<b>'.png", "dot./x.png", "=;,@.png"]


@pytest.fixture(params=["tmp_path", "bucket", "s3_bucket"], ids=["disk", "gcs", "s3"])
def root(request):
    return str(request.getfixturevalue(request.param))


@pytest.fixture
def store(root):
    return storage.at(root)


def test_reading(store, root):
    path, empty = put(f"{root}/a/file", b"0123456789"), put(f"{root}/empty", b"")
    asked = [(0, None), (3, None), (2, 3), (8, 5), (10, 1), (99, 1), (4, 0)]
    assert [store.read(path, *where) for where in asked] == [b"0123456789", b"3456789", b"234", b"89", b"", b"", b""]
    assert (store.read(empty), store.read(empty, 0, 4), store.read_if_present(f"{root}/none")) == (b"", b"", None)
    with store.open(path) as file:
        assert (file.seek(-3, 2), file.read(2), file.seek(1), file.read()) == (7, b"78", 1, b"123456789")
    for method in (store.read, store.open):
        with pytest.raises(FileNotFoundError):
            method(f"{root}/none")


def test_ranges_come_back_in_the_order_given(store, root, monkeypatch):
    monkeypatch.setattr("shardmill.storage.bucket.BLOCK_BYTES", 3000)
    monkeypatch.setattr("shardmill.storage.bucket._GAP_BYTES", 100)
    chance = random.Random(0)
    files = {put(f"{root}/{name}", data): data for name in "ab" for data in [chance.randbytes(20_000)]}
    ranges = [
        Range(chance.choice(list(files)), chance.randrange(0, 20_000, 100), chance.choice([0, 1, 90, 700, 4000]))
        for _ in range(80)
    ]
    assert store.read_ranges(ranges) == [files[path][offset : offset + size] for path, offset, size in ranges]


def test_listing_takes_names_literally(store, root):
    for name in [*ODD_NAMES, "out/x", "outer/x"]:
        put(f"{root}/in [1]/{name}", name.encode())
    put(f"{root}/in 1/other", b"")
    put(f"{root}/in [1]2/other", b"")
    folder = f"{root}/in [1]"
    found = {entry.name: entry for entry in store.walk(folder, f"{folder}/out")}
    assert sorted(found) == sorted([*ODD_NAMES, "outer/x"])
    for name, entry in found.items():
        assert store.read(f"{folder}/{name}") == name.encode()
        assert store.stat(f"{folder}/{name}")[1:3] == (len(name.encode()), entry.stamp)
    assert {name for name, is_folder in store.names(folder) if is_folder} == {"é😀", "dot.", "out", "outer"}
    assert (store.stat(folder), store.stat(f"{folder}/none"), list(store.children(f"{root}/none"))) == (None, None, [])


def test_a_stamp_changes_with_the_content(store, root):
    stamps = [store.stat(put(f"{root}/file", data)).stamp for data in (b"one", b"two")]
    assert len(set(stamps)) == 2 and all(0 < stamp < 2**63 for stamp in stamps)


def test_a_file_appears_whole_or_not_at_all(store, root):
    path = put(f"{root}/file", b"old")
    with pytest.raises(ZeroDivisionError), store.create(path) as file:
        file.write(b"half")
        file.flush()
        assert store.read(path) == b"old"
        raise ZeroDivisionError
    assert (store.read(path), files_under(root)) == (b"old", ["file"])


def test_of_several_swaps_one_wins(store, root):
    path, expected = f"{root}/manifest.json", None
    assert not store.compare_and_swap(path, b"never there", b"ours")
    for round_number in range(3):
        values = [f"{round_number} {writer}".encode() for writer in range(6)]
        with concurrent.futures.ThreadPoolExecutor(6) as writers:
            won = list(writers.map(store.compare_and_swap, [path] * 6, [expected] * 6, values))
        expected = store.read(path)
        assert won == [value == expected for value in values] and any(won)


def test_linking_and_deleting(store, root):
    for name in ODD_NAMES:
        store.link(put(f"{root}/from/{name}", name.encode()), f"{root}/to/{name}")
    store.delete_within(f"{root}/from", lambda name: name != ODD_NAMES[0])
    store.delete(f"{root}/to/none")
    assert files_under(f"{root}/from") == ODD_NAMES[:1]
    assert [store.read(f"{root}/to/{name}").decode() for name in ODD_NAMES] == ODD_NAMES


def test_overlapping_calls_keep_their_order_and_may_be_nested(store):
    assert list(store.each(lambda number: sum(store.each(abs, [number, -1])), range(99))) == list(range(1, 100))


def test_boxes_are_read_as_from_a_disk(any_bucket, src, out):
    for name in files_under(annotated.voc(src)):
        put(f"{any_bucket}/in/{name}", (src / name).read_bytes())
    assert build_on_beam(f"{any_bucket}/in", f"{any_bucket}/out").fingerprint == build_on_beam(src, out).fingerprint


def test_predictions_are_brought_up_to_date(any_bucket, exported):
    model, images = put(f"{any_bucket}/m.onnx", exported.read_bytes()), striped_folder(f"{any_bucket}/in", 2)
    beam_pipeline.predict(model, images, f"{any_bucket}/out")
    put(f"{images}/rows/0.png", encoded(noise(0, 16, 16)))
    summary = beam_pipeline.predict(model, images, f"{any_bucket}/out")
    with storage.at(any_bucket).open(summary["predictions"]) as file:
        assert (summary["unchanged"], pq.ParquetFile(file).metadata.num_rows) == (3, 4)


def test_every_command_in_a_bucket(any_bucket, pets, out, capsys):
    images, dataset = label_folders(f"{any_bucket}/in [1]", cat=10, dog=10), f"{any_bucket}/in [1]/dataset"
    assert build_on_beam(images, dataset, workers=2).fingerprint == build_on_beam(pets, out).fingerprint
    assert build_on_beam(images, dataset).version == 1
    for root in (images, pets):
        put(f"{root}/cat/new.png")
    second = build_on_beam(images, dataset, keep=1)
    assert second.fingerprint == build_on_beam(pets, out).fingerprint
    assert {name.split("/")[0] for name in files_under(dataset)} == {"manifest.json", f"v{second.version}"}
    assert not [name for name in files_under(dataset) if "/." in name]

    assert main(["verify", dataset]) == main(["inspect", f"{dataset}/v{second.version}/*/*.gz"]) == 0
    assert "21 records in 3 files" in capsys.readouterr().out
    assert main(["restore", dataset, f"{any_bucket}/back"]) == 0
    assert len(files_under(f"{any_bucket}/back")) == 21


def test_tables_and_binary_sets(any_bucket):
    label_folders(any_bucket, cat=2)
    table = put(
        f"{any_bucket}/meta/table.csv", f"path,label,n\n../cat/0.png,a,1\n{any_bucket}/cat/1.png,b,2\ngone.png,b,3\n"
    )
    manifest = build_on_beam(table, f"{any_bucket}/from table", max_rejected=1)
    assert (manifest.records, manifest.rejected) == (2, 1)
    put_idx(f"{any_bucket}/idx", "train", noise(0, 10, 4, 4), range(10))
    assert build_on_beam(f"{any_bucket}/idx", f"{any_bucket}/from idx").records == 10


def test_of_two_builds_one_publishes(any_bucket, pets, monkeypatch):
    page = report.page

    def overtaken(*arguments):
        monkeypatch.setattr(report, "page", page)
        assert build_on_beam(pets, any_bucket, size=4).version == 2
        return page(*arguments)

    monkeypatch.setattr(report, "page", overtaken)
    with pytest.raises(ShardmillError, match="Another build published"):
        build_on_beam(pets, any_bucket)
    assert {name.split("/")[0] for name in files_under(any_bucket)} == {"manifest.json", "v2"}
    assert main(["verify", any_bucket]) == 0


def test_leftovers_stay_until_they_are_old(any_bucket, pets, monkeypatch):
    put(f"{versions.claim(any_bucket, 32 * 'a', holds_lock=False).staging}/scratch", b"x")
    build_on_beam(pets, any_bucket)
    assert len(files_under(f"{any_bucket}/v1")) == 2
    monkeypatch.setattr(versions, "STALE_AFTER_SECONDS", 0)
    build_on_beam(pets, any_bucket)
    assert (files_under(f"{any_bucket}/v1"), Dataset.open(any_bucket).manifest.version) == ([], 2)


@pytest.mark.parametrize("path", ["gs:///dataset", "s3://", "gs://<bucket>/dataset"])
def test_a_path_without_a_bucket_is_refused(path):
    with pytest.raises(ShardmillError, match="names no bucket"):
        storage.normalise(path)
