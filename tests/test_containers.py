import io
import json
import os
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import (
    build,
    encoded,
    expanded,
    listed,
    noise,
    outline,
    pixels_of,
    put,
    read_with_tensorflow,
    rejects,
    splits,
)

from beam_pipeline import read_dataframe
from beam_pipeline.sources.files import archives
from shardmill import ShardmillError
from shardmill.storage.local import LocalStore

PETS = {name: encoded(noise(name)) for name in expanded("{cat,dog}/{0..4}.png")}


def packed(name, files):
    stream = io.BytesIO()
    if name.endswith(".zip"):
        with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
            for member, data in files.items():
                archive.writestr(member, data)
    else:
        with tarfile.open(fileobj=stream, mode={"tar": "w", "tgz": "w:gz", ".xz": "w:xz"}[name[-3:]]) as archive:
            for member, data in files.items():
                info = tarfile.TarInfo(member)
                info.size = len(data)
                archive.addfile(info, io.BytesIO(data))
    return stream.getvalue()


def webdataset(keys, field="cls"):
    files = {}
    for key in keys:
        label = key % 2 if field == "cls" else json.dumps({"label": "ab"[key % 2]})
        files |= {f"{key}.{field}": str(label).encode(), f"{key}.png": encoded(noise(key))}
    return packed(".tar", files)


def hub_parquet(keys, labelled=True):
    features = {"image": {"_type": "Image"}, "label": {"names": ["cat", "dog"], "_type": "ClassLabel"}}
    table = pa.table(
        {
            "image": [{"bytes": encoded(noise(key)), "path": None} for key in keys],
            "label": [key % 2 if labelled else -1 for key in keys],
            "key": list(keys),
        }
    ).replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    stream = io.BytesIO()
    pq.write_table(table, stream, row_group_size=3)
    return stream.getvalue()


@pytest.fixture
def opened(monkeypatch):
    names, really_open = set(), LocalStore.open
    monkeypatch.setattr(
        LocalStore, "open", lambda self, path: names.add(os.path.basename(path)) or really_open(self, path)
    )
    return names


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tgz", "a.tar.xz"])
def test_an_archive_gives_what_its_files_give_and_is_not_read_again(src, out, tmp_path, opened, name):
    for member, data in PETS.items():
        put(tmp_path / "loose" / member, data)
    archive = put(src / name, packed(name, {f"./{member}": data for member, data in PETS.items()} | {"../x.png": b""}))
    first = build(archive, out)
    assert first.fingerprint == build(tmp_path / "loose", tmp_path / "expected").fingerprint
    opened.clear()
    assert (build(archive, out), name in opened) == (first, False)
    assert build(archive, out, size=4).shapes == {"4x4x3": 10}


@pytest.mark.parametrize("name", ["a.zip", "a.tgz"])
def test_a_table_inside_an_archive_in_a_bucket(bucket, out, name):
    table = "id,label,age\n" + "".join(f"{key},{'ab'[key % 2]},{key}\n" for key in range(6))
    files = {f"train/{key}.png": encoded(noise(key)) for key in range(6)} | {"train.csv": table.encode()}
    first = build(put(f"{bucket}/{name}", packed(name, files)), out)
    for record in read_with_tensorflow(out):
        assert np.array_equal(pixels_of(record), noise(record["age"]))
    assert (first.records, build(f"{bucket}/{name}", out)) == (6, first)


def test_a_folder_of_archives_is_read_as_if_unpacked(src, tmp_path):
    for part in ("train", "test"):
        put(src / f"{part}.zip", packed(".zip", {f"{part}/{name}": data for name, data in PETS.items()}))
    assert outline(listed(src, tmp_path)[1]) == "cat dog: train 10, eval 10"


def test_a_damaged_member_is_a_reject_and_names_are_utf8(src, out):
    data = bytearray(packed(".zip", PETS | {"QQ/0.png": encoded(noise(1))}).replace(b"QQ/", "é/".encode()))
    data[data.index(b"dog/1.png") + 40] ^= 0xFF
    manifest = build(put(src / "a.zip", bytes(data)), out)
    assert (manifest.labels, list(rejects(out))) == (["cat", "dog", "é"], ["dog/1.png"])


def encrypted(data):
    return data.replace(b"PK\1\2\x14\3\x14\0\0\0", b"PK\1\2\x14\3\x14\0\1\0")


@pytest.mark.parametrize(
    "name, spoil, message",
    [
        ("a.zip", lambda data: data[:-30], "damaged"),
        ("a.zip", encrypted, "encrypted"),
        ("a.zip", lambda data: b"<html>", "not an archive"),
        ("a.tar", lambda data: data[:4096], "damaged"),
        ("a.tar", lambda data: data[:4096] + b"x" * 512 + data[4608:], "damaged"),
        ("a.tgz", lambda data: data[:-6], "damaged"),
        ("a.tgz", lambda data: packed("a.tgz", {"a/0.png": bytes(500_000)}), "unpacks to at least 500,"),
        ("a.zip", lambda data: packed("a.zip", {"a/0.png": bytes(500_000)}), "unpacks to at least 500,"),
        ("a.zip", lambda data: packed("a.zip", {"train.zip": data}), "further containers, such as train.zip"),
    ],
)
def test_an_unusable_archive_is_an_error(src, tmp_path, monkeypatch, name, spoil, message):
    monkeypatch.setattr(archives, "FREE_BYTES", 100_000)
    with pytest.raises(ShardmillError, match=message):
        listed(put(src / name, spoil(packed(name, PETS))), tmp_path)


@pytest.mark.parametrize("field, labels", [("cls", ["0", "1"]), ("json", ["a", "b"])])
def test_a_new_webdataset_shard_is_read_and_an_old_one_is_not(src, out, opened, field, labels):
    for shard in range(3):
        put(src / f"pets-{shard:04}.tar", webdataset(range(shard * 4, shard * 4 + 4), field))
        if shard == 1:
            build(src, out)
            before = splits(out)
    opened.clear()
    manifest = build(src, out)
    assert (manifest.labels, manifest.changes["added"], "pets-0001.tar" in opened) == (labels, 4, False)
    assert splits(out).items() > before.items()
    for record in read_with_tensorflow(out):
        key = int(record["source"].split(b"/")[1][:-4])
        assert record["label"] == key % 2 and np.array_equal(pixels_of(record), noise(key))


def test_parquet_from_hugging_face(src, out):
    put(src / "data/train-00000-of-00002.parquet", hub_parquet(range(8)))
    put(src / "data/validation-00000-of-00001.parquet", hub_parquet(range(8, 12)))
    put(src / "data/test-00000-of-00001.parquet", hub_parquet(range(12, 14), labelled=False))
    assert "test-00000" in build(src, out).warnings[0]
    put(src / "data/train-00001-of-00002.parquet", hub_parquet(range(20, 24)))
    manifest = build(src, out)
    assert (manifest.splits["train"].classes, manifest.changes["unchanged"]) == ({"cat": 6, "dog": 6}, 12)
    for record in read_with_tensorflow(out):
        assert record["label"] == record["key"] % 2 and np.array_equal(pixels_of(record), noise(record["key"]))


@pytest.mark.parametrize(
    "image, label, beside",
    [
        ("image/encoded", "image/class/label", ("labels.txt", "0:cat\n1:dog\n")),
        ("image", "label", ("label.labels.txt", "cat\ndog\n")),
    ],
    ids=["slim", "tfds"],
)
def test_tfrecords_of_other_tools(src, out, image, label, beside):
    import tensorflow as tf

    put(src / beside[0], beside[1])
    for part, keys in (("train", range(10)), ("validation", range(10, 14))):
        with tf.io.TFRecordWriter(str(src / f"pets-{part}.tfrecord-00000-of-00001")) as writer:
            for key in keys:
                example = tf.train.Example()
                example.features.feature[image].bytes_list.value.append(encoded(noise(key)))
                example.features.feature[label].int64_list.value.append(key % 2)
                writer.write(example.SerializeToString())
    shard = src / "pets-train.tfrecord-00000-of-00001"
    put(shard, shard.read_bytes().replace(b"IEND", b"XEND", 1))
    manifest = build(src, out)
    assert [split.classes for split in manifest.splits.values()] == [{"cat": 4, "dog": 5}, {"cat": 2, "dog": 2}]
    assert rejects(out) == {f"{shard.name}#0": "it is damaged"}


def test_a_dataset_is_an_input_too(pets, out, tmp_path):
    build(pets, out)
    put(pets / "cat/new.png")
    assert build(pets, out).records == build(out, tmp_path / "again").records
    assert splits(tmp_path / "again", "digest") == splits(out, "digest")
    assert read_dataframe(tmp_path / "again").equals(read_dataframe(out))
