import hashlib
import itertools
import json
import shutil

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to
from helpers import (
    build_on_beam,
    files_under,
    label_folders,
    noise,
    pixels_of,
    put,
    read_with_tensorflow,
    rejects,
    sizes,
)

import beam_pipeline
from beam_pipeline.staging import batches, partitions
from shardmill import ShardmillError, UsageError
from shardmill.format.manifest import Dataset


@pytest.mark.parametrize("compression", ["gzip", "zlib", "none"])
def test_plain_tensorflow_reads_the_right_pixels_and_labels(pets, out, compression):
    manifest = build_on_beam(pets, out, compression=compression)
    assert sizes(manifest) == {"train": 14, "eval": 6}
    records = read_with_tensorflow(out)
    assert sorted(record["source"].decode() for record in records) == files_under(pets)
    for record in records:
        label, name = record["source"].decode().split("/")
        assert (manifest.labels[record["label"]], record["encoding"]) == (label, b"raw")
        assert np.array_equal(pixels_of(record), noise((label, name)))


def test_layout_and_manifest(pets, out):
    build_on_beam(pets, out, shards=2)
    assert files_under(out / "v1" / "train") == [f"part-0000{n}-of-00002.tfrecord.gz" for n in (0, 1)]
    assert {path.name for path in (out / "v1").iterdir()} == set(
        "train eval index manifest.json rejected.csv recipe.yaml report.html schema.pbtxt".split()
    )
    manifest = json.loads((out / "manifest.json").read_text())
    assert manifest == json.loads((out / "v1/manifest.json").read_text())
    assert (manifest["format_version"], manifest["splits"]["eval"]["classes"]) == (3, {"cat": 3, "dog": 3})
    for shard in manifest["splits"]["train"]["shards"]:
        data = (out / shard["path"]).read_bytes()
        assert (shard["records"], shard["bytes"], shard["sha256"]) == (7, len(data), hashlib.sha256(data).hexdigest())


def test_split_and_order_are_pinned(src, out):
    for label, number in itertools.product("ab", range(5)):
        put(src / label / f"{number}.png", np.full((1, 1, 1), ord(label) + 10 * number, np.uint8))
    manifest = build_on_beam(src, out)
    order = [
        [record["source"].decode()[:3] for record in read_with_tensorflow(out, split)] for split in manifest.splits
    ]
    assert [" ".join(names) for names in order] == ["a/1 b/1 b/4 a/0 b/2 b/0 a/2", "a/3 b/3 a/4"]
    assert manifest.fingerprint == "66cfe17807f990ceafd651b13c4ca2bcc6d1f9a5c15e69d0d43d8d108cacf1b3"


def test_the_result_depends_only_on_content_options_and_seed(src, tmp_path, monkeypatch):
    label_folders(src, a=40, b=25, c=7)
    put(src / "a/copy.png", (src / "b/1.png").read_bytes())
    first = build_on_beam(src, tmp_path / "first").fingerprint
    assert build_on_beam(src, tmp_path / "seeded", seed=1).fingerprint != first
    assert build_on_beam(shutil.copytree(src, tmp_path / "moved"), tmp_path / "pool", workers=2).fingerprint == first
    monkeypatch.setattr(partitions, "PARTITION_ROWS", 9)
    monkeypatch.setattr(batches, "BATCH_ROWS", 4)
    assert build_on_beam(src, tmp_path / "many partitions").fingerprint == first


def test_classes_are_mixed_in_every_shard(src, out):
    manifest = build_on_beam(label_folders(src, a=150, b=150), out, shards=3)
    labels = np.array([record["label"] for record in read_with_tensorflow(out, "train")])
    assert [shard.records for shard in manifest.splits["train"].shards] == [70, 70, 70]
    assert all(0.2 < window.mean() < 0.8 for window in labels.reshape(-1, 30))


def test_no_shard_is_empty(pets, out):
    assert [shard.records for shard in build_on_beam(pets, out, shards=50).shards] == [1] * 20


def test_rejects_are_named_and_the_rest_is_split(pets, out):
    put(pets / "cat/=cut.jpg", b"\xff\xd8\xff")
    put(pets / "=1+1/a.jpg", b"")
    manifest = build_on_beam(pets, out)
    assert (manifest.rejected, sizes(manifest)) == (2, {"train": 14, "eval": 6})
    assert rejects(out).keys() == {"cat/=cut.jpg", "=1+1/a.jpg"}
    assert (out / "v1/rejected.csv").read_text().startswith("source,reason\n'=1+1/a.jpg,")


@pytest.mark.parametrize("limit", ["10%", 2])
def test_too_many_rejects_publish_nothing(pets, out, limit):
    for number in range(3):
        put(pets / f"cat/bad{number}.jpg", b"")
    with pytest.raises(ShardmillError, match=r"(?s)3 of 23 .*cat/bad0.jpg: the file is empty.*--max_rejected\.$"):
        build_on_beam(pets, out, max_rejected=limit)
    assert files_under(out) == [".build.lock", ".publish.lock"]
    assert build_on_beam(pets, out, max_rejected=3).version == 1


@pytest.mark.parametrize("name", ["notes.txt", "v1/mine.txt", "manifest.json"])
def test_a_folder_with_other_things_is_refused_and_untouched(pets, out, name):
    put(out / name, "{}")
    with pytest.raises(ShardmillError, match="other things|not a Shardmill manifest"):
        build_on_beam(pets, out)
    assert files_under(out) == [name]


def test_a_dataset_can_be_moved_even_to_a_versions_name(pets, out, tmp_path):
    build_on_beam(pets, out)
    moved = out.rename(tmp_path / "v1")
    assert len(read_with_tensorflow(moved)) == len(read_with_tensorflow(moved / "v1")) == 20
    with pytest.raises(ShardmillError, match="one version of a dataset"):
        build_on_beam(pets, moved / "v1")


def test_a_pipeline_that_never_runs_writes_nothing(pets, out):
    pipeline = beam.Pipeline("FnApiRunner")
    pipeline | beam_pipeline.BuildDataset(pets, out)
    (whole,) = pipeline.transforms_stack[0].parts
    phases = [part.full_label.removeprefix("BuildDataset/") for part in whole.parts]
    assert (phases, out.exists()) == (["Create", "List", "Ingest", "Plan", "Write", "Publish"], False)


def test_the_transform_in_a_users_pipeline(pets, out, tmp_path):
    pipeline = beam.Pipeline(FnApiRunner())
    assert_that(pipeline | beam_pipeline.BuildDataset(pets, out, size=4), equal_to([f"{out}/v1"]))
    counters = pipeline.run().metrics().query(beam.metrics.MetricsFilter().with_namespace("shardmill"))["counters"]
    counts = {counter.key.metric.name: counter.result for counter in counters if counter.result}
    assert counts == {"images_read": 20, "images_written": 20}
    assert Dataset.open(out).manifest.fingerprint == build_on_beam(pets, tmp_path / "other", size=4).fingerprint


def test_python_options_are_checked(pets, out):
    with pytest.raises(UsageError, match="Did you mean size"):
        build_on_beam(pets, out, sise=3)
