import io
import json
import os
import struct
import tarfile
import zipfile
import zlib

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
    for shard in range(7):  # Each build looks at the start of four of them.
        put(src / f"pets-{shard:04}.tar", webdataset(range(shard * 4, shard * 4 + 4), field))
        if shard == 5:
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


def test_archives_that_hold_the_same_folders_are_one_folder_from_night_to_night(src, out):
    def day(number):
        put(src / f"2026-03-0{number}.zip", packed(".zip", {name: encoded(noise((name, number))) for name in PETS}))
        manifest = build(src, out)
        return manifest.labels, manifest.changes["added"], manifest.warnings

    assert [day(number) for number in (1, 2, 3)] == [(["cat", "dog"], 10, [])] * 3


@pytest.mark.parametrize("inside", ["", "{}/", "images/"])
def test_an_archive_for_each_class(src, tmp_path, inside):
    for label in ("cat", "dog"):
        put(src / f"{label}.zip", packed(".zip", {f"{inside.format(label)}{n}.png": b"" for n in range(4)}))
    request, found = listed(src, tmp_path)
    assert (outline(found), request.warnings) == ("cat dog: free 8", [])


def legacy_zip(path, labels, encoding, has_unicode_field=False):
    class Entry(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(encoding), self.flag_bits

    with zipfile.ZipFile(path, "w") as archive:
        for entry in (Entry(f"{label}/{number}.png") for label in labels for number in range(2)):
            field = struct.pack("<BL", 1, zlib.crc32(entry.filename.encode(encoding))) + entry.filename.encode()
            entry.extra = struct.pack("<HH", 0x7075, len(field)) + field if has_unicode_field else b""
            archive.writestr(entry, b"")
    return path


def test_zip_names_follow_the_format(tmp_path):
    assert outline(listed(legacy_zip(tmp_path / "a.zip", ["café", "thé"], "cp437"), tmp_path)[1]) == "café thé: free 4"
    assert outline(listed(legacy_zip(tmp_path / "b.zip", "山水", "gbk", True), tmp_path)[1]) == "山 水: free 4"
    _, found = listed(legacy_zip(tmp_path / "c.zip", "火猫", "gbk"), tmp_path)
    assert outline(found) == ": rejected 4" and "an encoding that the zip does not state" in found[0]["reason"]


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_hard_links_in_a_tar_whose_first_name_begins_as_a_zip_does(tmp_path, out, mode):
    for name, data in PETS.items():
        os.link(
            put(tmp_path / "PK" / "all" / name.replace("/", ""), data), put(tmp_path / "PK/by" / name).with_suffix("")
        )
        os.replace((tmp_path / "PK/by" / name).with_suffix(""), tmp_path / "PK/by" / name)
    with tarfile.open(tmp_path / "a.tar", mode) as archive:
        archive.add(tmp_path / "PK", "PK")
        assert archive.getmember("PK/by/cat/0.png").islnk()
    assert build(tmp_path / "a.tar/PK/by", out).records == 10
    for record in read_with_tensorflow(out):
        assert np.array_equal(pixels_of(record), noise(record["source"].decode().removeprefix("PK/by/")))


def test_a_webdataset_with_masks_and_class_names(src, out, tmp_path):
    fields = lambda key: {"cls": b"%d" % (key % 3), "image.png": encoded(noise(key)), "a_mask.png": encoded(noise(-1))}  # noqa: E731
    files = {f"{key}.{field}": data for key in range(9) for field, data in fields(key).items()}
    put(src / "train/0000.tar", packed(".tar", files))
    put(src / "classnames.txt", "crane\ncat\ncrane\n")
    manifest = build(src, out)
    assert manifest.labels == ["cat", "crane (0)", "crane (2)"] and "a_mask.png" in " ".join(manifest.warnings)
    assert all(source.endswith("image.png") for source in splits(out))
    assert all(row["source"].endswith("mask.png") for row in listed(src, tmp_path, path_column="a_mask")[1])


def tfrecords(path, records):
    import tensorflow as tf

    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for key, features in enumerate(records):
            example = tf.train.Example()
            for name, values in ({"image": [encoded(noise((path, key)))]} | features).items():
                feature = example.features.feature[name]
                lists = {bytes: feature.bytes_list, float: feature.float_list}
                lists.get(type(values[0]), feature.int64_list).value.extend(values)
            writer.write(example.SerializeToString())


def test_each_folder_of_tfrecords_has_its_own_class_names(src, tmp_path):
    for folder, names in (("pets", "cat\ndog"), ("traffic", "bus\ncar")):
        tfrecords(src / folder / "a.tfrecord", [{"label": [key % 2]} for key in range(4)])
        put(src / folder / "label.labels.txt", names)
    labels = {(row["source"].partition("/")[0], row["label"]) for row in listed(src, tmp_path)[1]}
    assert labels == {("pets", "cat"), ("pets", "dog"), ("traffic", "bus"), ("traffic", "car")}


def test_records_with_several_labels_do_not_keep_the_first(src, tmp_path):
    tfrecords(src / "few/a.tfrecord", [{"label": [0, 1] if key == 3 else [key % 2]} for key in range(16)])
    assert outline(listed(src / "few", tmp_path)[1]) == "0 1: free 15, rejected 1"
    tfrecords(src / "many/a.tfrecord", [{"label": [0, 1]}] * 4)
    with pytest.raises(ShardmillError, match="several labels"):
        listed(src / "many", tmp_path)


def test_two_ids_with_one_name_stop_the_build_even_in_different_shards(src, out):
    for number in (134, 517):
        tfrecords(src / f"{number}.tfrecord", [{"image/class/text": [b"crane"], "image/class/label": [number]}] * 3)
    with pytest.raises(ShardmillError, match="134, 517 are all called 'crane'"):
        build(src, out)
    assert build(src, out, label_column="image/class/label").splits["train"].classes["517"] == 2
    assert build(src, out, label_column="image/class/text").splits["train"].classes["crane"] == 4


def test_a_second_test_set_is_left_out_and_named(src, tmp_path):
    for number, part in enumerate(("train", "test", "test_corrupted")):
        put(src / f"data/{part}-00000-of-00001.parquet", hub_parquet(range(number * 4, number * 4 + 4)))
    request, found = listed(src, tmp_path)
    assert outline(found) == "cat dog: train 4, eval 4" and "test_corrupted" in request.warnings[0]


def test_an_image_column_that_holds_only_paths(src, tmp_path):
    images = [{"bytes": None, "path": put(src / f"img/{key}.png").name} for key in range(4)]
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    pq.write_table(pa.table({"image": pa.array(images, kind), "label": list("abab")}), src / "train.parquet")
    assert outline(listed(src, tmp_path)[1]) == "a b: free 4"


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("digits.npz", b"PK", "holds arrays"),
        ("pets-train.array_record-00000-of-00001", b"x", "ArrayRecord"),
        *(
            (name, b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull")
            for name in ("a.zip", "a.parquet", "a.tfrecord", "0000.tar")
        ),
    ],
)
def test_the_real_cause_is_named(src, tmp_path, name, content, message):
    for data in (put(src / name, content), src):
        with pytest.raises(ShardmillError, match=message):
            listed(data, tmp_path)


def test_class_names_do_not_name_the_numbers_of_another_field(src, tmp_path):
    fields = {"cls": b"0", "png": encoded(noise(0)), "json": b'{"domain": 1}'}
    put(
        src / "0000.tar", packed(".tar", {f"{key}.{field}": data for key in range(4) for field, data in fields.items()})
    )
    put(src / "classnames.txt", "cat\ndog\n")
    assert {row["label"] for row in listed(src, tmp_path, label_column="domain")[1]} == {"1"}
