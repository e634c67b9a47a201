import itertools

import pytest
from helpers import build, files_under, label_folders, noise, put, put_idx

from beam_pipeline.cli import main
from beam_pipeline.dataset import versions
from beam_pipeline.steps.publish import report
from shardmill import ShardmillError, storage
from shardmill.format.manifest import Dataset
from shardmill.storage import gcs


def test_every_command_on_gcs(bucket, pets, out, capsys):
    images, dataset = label_folders(f"{bucket}/in [1]", cat=10, dog=10), f"{bucket}/in [1]/dataset"
    assert build(images, dataset, workers=2).fingerprint == build(pets, out).fingerprint
    assert build(images, dataset).version == 1
    for root in (images, pets):
        put(f"{root}/cat/new.png")
    assert build(images, dataset, keep=1).fingerprint == build(pets, out).fingerprint
    assert {name.split("/")[0] for name in files_under(dataset)} == {"manifest.json", "v2"}
    assert not [name for name in files_under(dataset) if "/." in name]

    assert main(["verify", dataset]) == main(["inspect", f"{dataset}/v2/*/*.gz"]) == 0
    assert "21 records in 2 files" in capsys.readouterr().out
    assert main(["restore", dataset, f"{bucket}/back"]) == 0
    assert len(files_under(f"{bucket}/back")) == 21


def test_tables_and_binary_sets(bucket):
    label_folders(bucket, cat=2)
    table = put(f"{bucket}/meta/table.csv", f"path,label,n\n../cat/0.png,a,1\n{bucket}/cat/1.png,b,2\ngone.png,b,3\n")
    manifest = build(table, f"{bucket}/from table", max_rejected=1)
    assert (manifest.records, manifest.rejected) == (2, 1)
    put_idx(f"{bucket}/idx", "train", noise(0, 10, 4, 4), range(10))
    assert build(f"{bucket}/idx", f"{bucket}/from idx").records == 10


def test_of_two_builds_one_publishes(bucket, pets, monkeypatch):
    page = report.page

    def overtaken(*arguments):
        monkeypatch.setattr(report, "page", page)
        assert build(pets, bucket, size=4).version == 2
        return page(*arguments)

    monkeypatch.setattr(report, "page", overtaken)
    with pytest.raises(ShardmillError, match="Another build published"):
        build(pets, bucket)
    assert {name.split("/")[0] for name in files_under(bucket)} == {"manifest.json", "v2"}
    assert main(["verify", bucket]) == 0


@pytest.mark.parametrize("before", [None, b"old"])
def test_the_precondition_catches_a_write_between_the_look_and_the_swap(bucket, monkeypatch, before):
    path, store = f"{bucket}/manifest.json", storage.at(bucket)
    if before:
        put(path, before)
    upload = gcs.Blob.upload_from_string
    monkeypatch.setattr(gcs.Blob, "upload_from_string", lambda *a, **k: put(path, b"theirs") and upload(*a, **k))
    assert not store.swap(path, before, b"ours")
    assert storage.read(path) == b"theirs"


def test_leftovers_stay_until_they_are_old(bucket, pets, monkeypatch):
    put(f"{versions.claim(bucket, 32 * 'a', holds_lock=False).staging}/scratch", b"x")
    build(pets, bucket)
    assert len(files_under(f"{bucket}/v1")) == 2
    monkeypatch.setattr(versions, "STALE_AFTER_SECONDS", 0)
    build(pets, bucket)
    assert (files_under(f"{bucket}/v1"), Dataset.open(bucket).manifest.version) == ([], 2)


@pytest.mark.parametrize("failures", [2, 10**6])
def test_a_passing_error_is_retried_and_never_a_reject(bucket, gcs_server, out, monkeypatch, failures):
    label_folders(bucket, a=2, b=2)
    attempts = itertools.count()
    gcs_server.failing = lambda path: "a/1.png" in path and next(attempts) < failures
    monkeypatch.setattr(gcs, "RETRY", gcs.RETRY.with_delay(0.01, 0.02).with_timeout(30 if failures == 2 else 0.2))
    if failures == 2:
        assert build(bucket, out).records == 4
    else:
        with pytest.raises(ShardmillError, match="Storage failed.*a/1.png"):
            build(bucket, out, max_rejected="100%")
