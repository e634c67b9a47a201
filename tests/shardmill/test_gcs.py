import gzip
import itertools
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest
from helpers import build_on_beam, encoded, label_folders, listed, noise, put, put_idx, rejects

from shardmill import ShardmillError, storage
from shardmill.storage import gcs


@pytest.mark.parametrize("before", [None, b"old"])
def test_the_precondition_catches_a_write_between_the_look_and_the_swap(bucket, monkeypatch, before):
    path, store = f"{bucket}/manifest.json", storage.at(bucket)
    if before:
        put(path, before)
    upload = gcs.Blob.upload_from_string
    monkeypatch.setattr(gcs.Blob, "upload_from_string", lambda *a, **k: put(path, b"theirs") and upload(*a, **k))
    assert not store.compare_and_swap(path, before, b"ours")
    assert storage.read(path) == b"theirs"


@pytest.mark.parametrize("failures", [2, 10**6])
def test_a_passing_error_is_retried_and_never_a_reject(bucket, gcs_server, out, monkeypatch, failures):
    label_folders(bucket, a=2, b=2)
    attempts = itertools.count()
    gcs_server.failing = lambda path: "a/1.png" in path and next(attempts) < failures
    monkeypatch.setattr(gcs, "RETRY", gcs.RETRY.with_delay(0.01, 0.02).with_timeout(30 if failures == 2 else 0.2))
    if failures == 2:
        assert build_on_beam(bucket, out).records == 4
    else:
        with pytest.raises(ShardmillError, match="Storage failed.*a/1.png"):
            build_on_beam(bucket, out, max_rejected="100%")


def container(kind, folder, tmp_path):
    """An input of some 600 kB in one file."""
    files = {f"{'ab'[number % 2]}/{number}.png": encoded(noise(number, 32, 32)) for number in range(200)}
    frame = pd.DataFrame({"label": [name[0] for name in files], "text": [data.hex()[:3000] for data in files.values()]})
    local = tmp_path / "files"
    for name, data in files.items():
        put(local / name, data)
    if kind in ("zip", "tar", "gztar"):
        path = Path(shutil.make_archive(str(local), kind, local))
        return put(f"{folder}/{path.name}", path.read_bytes())
    if kind == "idx":
        put_idx(folder, "train", noise(0, 200, 55, 55), [0, 1] * 100, packed=False)
        return folder
    if kind == "tfrecord":
        (shard,) = build_on_beam(local, tmp_path / "records", split="none").shards
        return put(f"{folder}/train.tfrecord.gz", (tmp_path / "records" / shard.path).read_bytes())
    if kind == "webdataset":
        with tarfile.open(tmp_path / "shard.tar", "w") as shard:
            for number, name in enumerate(files):
                shard.add(local / name, f"{number}.png")
                shard.add(put(tmp_path / "label", str(number % 2)), f"{number}.cls")
        return put(f"{folder}/train-000000.tar", (tmp_path / "shard.tar").read_bytes())
    content = {
        "csv": frame.to_csv(index=False),
        "jsonl": frame.to_json(orient="records", lines=True),
        "parquet": frame.assign(image=list(files.values())).drop(columns="text").to_parquet(row_group_size=20),
    }
    return put(f"{folder}/table.{kind}", content[kind])


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet", "zip", "tar", "gztar", "webdataset", "tfrecord", "idx"])
def test_a_file_is_fetched_in_a_few_requests(bucket, gcs_server, tmp_path, out, kind):
    data = container(kind, bucket, tmp_path)
    gcs_server.requests.clear()
    assert build_on_beam(data, out).records == 200
    assert 0 < sum("alt=media" in request for request in gcs_server.requests) <= 8


def test_a_stream_is_read_in_blocks_of_one_generation(bucket, gcs_server, monkeypatch):
    monkeypatch.setattr("shardmill.storage.bucket.BLOCK_BYTES", 20_000)
    data = noise(0, 200, 200).tobytes()
    path = put(f"{bucket}/file", data)
    with storage.at(path).open(path) as file:
        gcs_server.requests.clear()
        assert (b"".join(iter(lambda: file.read(777), b"")), len(gcs_server.requests)) == (data, 6)
        put(path, bytes(len(data)))
        file.seek(0)
        with pytest.raises(OSError, match="was replaced while it was being read"):
            file.read()


def stored_objects(gcs_server):
    return gcs_server.storage.objects[gcs_server.bucket]


def test_objects_that_are_stored_gzip_encoded(bucket, gcs_server, out):
    files = {"t.csv": b"path,label\na.png,x\nb,y", "a.png": encoded(noise(0)), "b": encoded(noise(1))}
    for name, data in files.items():
        put(f"{bucket}/{name}", gzip.compress(data))
        stored_objects(gcs_server)[f"{bucket.rpartition('/')[2]}/{name}"]["contentEncoding"] = "gzip"
    assert storage.at(bucket).read(f"{bucket}/b", 1, 3) == b"PNG"
    assert build_on_beam(f"{bucket}/t.csv", out).records == 2


def test_a_forbidden_image_and_a_doubled_slash_are_one_reject_each(bucket, gcs_server, out):
    label_folders(bucket, a=3, b=3)
    prefix, objects = bucket.rpartition("/")[2], stored_objects(gcs_server)
    for name in (f"{prefix}/a//9.png", f"{prefix}//9.png"):
        objects[name] = objects[f"{prefix}/a/0.png"] | {"name": name}
    gcs_server.forbidden = lambda path: "b/1.png" in path
    assert build_on_beam(bucket, out, max_rejected=3).records == 5
    reasons = rejects(out)
    assert (
        "no permission" in reasons.pop("b/1.png") and ["doubled slash" in why for why in reasons.values()] == [True] * 2
    )
    gcs_server.forbidden = None
    assert build_on_beam(bucket, out, max_rejected=3).records == 6


def test_a_copy_goes_on_with_its_token(bucket, monkeypatch):
    tokens, rewrite = [], gcs.Blob.rewrite

    def in_three_calls(copy, original, token=None, **settings):
        tokens.append(token)
        return (f"after {len(tokens)}", 0, 0) if len(tokens) < 3 else rewrite(copy, original, **settings)

    monkeypatch.setattr(gcs.Blob, "rewrite", in_three_calls)
    storage.at(bucket).link(put(f"{bucket}/a", b"shard"), f"{bucket}/b")
    assert (storage.read(f"{bucket}/b"), tokens) == (b"shard", [None, "after 1", "after 2"])


def test_a_flat_folder_is_listed_in_spans(bucket, gcs_server, tmp_path, monkeypatch):
    monkeypatch.setattr("shardmill.storage.bucket.PAGE_NAMES", 8)
    names = [*(f"img_{number:04}.png" for number in range(0, 300, 3)), "img_.png", "zé/😀.png", "a.png"]
    for name in names:
        put(f"{bucket}/{name}")
    store = storage.at(bucket)
    counts = [len(list(store.walk_span(bucket, "", span))) for span in store.spans(bucket)]
    assert sum(counts) == len(names) and max(counts) <= 16
    assert any("startOffset" in request and "endOffset" in request for request in gcs_server.requests)
    assert sorted(row["source"] for row in listed(bucket, tmp_path, labels="none")[1]) == sorted(names)
