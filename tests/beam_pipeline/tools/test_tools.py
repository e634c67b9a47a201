import gzip
import json
import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from helpers import build, encoded, files_under, label_folders, noise, put, put_idx, smooth, splits
from PIL import Image

from beam_pipeline.cli import main

PHOTO = smooth(0, 20, 30)


def run(capsys, *words):
    status = main(list(map(str, words)))
    captured = capsys.readouterr()
    return status, captured.out + captured.err


def foreign(path, compression, *examples):
    def feature(value):
        if isinstance(value, bytes):
            return tf.train.Feature(bytes_list={"value": [value]})
        return tf.train.Feature(int64_list={"value": [value]})

    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for example in examples:
            features = {name: feature(value) for name, value in example.items()}
            writer.write(tf.train.Example(features={"feature": features}).SerializeToString())


def test_inspect_takes_counts_from_the_manifest(pets, out, capsys):
    (out / build(pets, out).splits["eval"].shards[0].path).unlink()
    status, text = run(capsys, "inspect", out, "--head=1")
    assert status == 0
    for expected in ("20 records", "cat        7     3", "image: <192 bytes:", "encoding: raw", "label: "):
        assert expected in text


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_files_of_other_tools(tmp_path, capsys, compression):
    slim = {"image/encoded": encoded(PHOTO), "image/format": b"png", "image/class/label": 7}
    bare = {"image": PHOTO.tobytes(), "height": 20, "width": 30, "label": 2}
    foreign(tmp_path / "data-0", compression, slim, bare)
    foreign(tmp_path / "data-1", compression, bare | {"image": PHOTO[..., 0].tobytes()})
    found = json.loads(run(capsys, "inspect", tmp_path / "data-*", "--json")[1])
    assert (found["records"], found["classes"], found["schema"]["image/encoded"]) == (3, {"2": 2, "7": 1}, "bytes")
    assert run(capsys, "restore", tmp_path / "data-*", tmp_path / "back", "--format=png")[0] == 0
    for name, expected in (("0-7.png", PHOTO), ("1-2.png", PHOTO), ("2-2.png", PHOTO[..., 0])):
        assert np.array_equal(Image.open(tmp_path / "back" / name), expected)


def test_idx_to_files_and_back(src, out, tmp_path, capsys):
    put_idx(src, "train", noise(0, 8, 6, 6), range(8))
    put_idx(src, "t10k", noise(1, 2, 6, 6), [0, 1])
    build(src, out)
    run(capsys, "restore", out, tmp_path / "jpegs")
    assert files_under(tmp_path / "jpegs") == [f"{n}-{n % 8}.jpg" for n in range(10)]
    run(capsys, "restore", out, tmp_path / "pngs", "--format=png", "--layout=folders")
    build(tmp_path / "pngs", tmp_path / "again")
    assert splits(tmp_path / "again", "digest").keys() == splits(out, "digest").keys()


def test_restore_overwrites_only_when_asked_and_stays_inside(pets, out, tmp_path, capsys):
    build(pd.DataFrame({"path": ["cat/0.png", "cat/1.png"], "label": ["../../up", ".."]}), out, image_root=pets)
    words = ["restore", out, tmp_path / "deep/back", "--layout=folders"]
    assert run(capsys, *words)[0] == 0
    first, second = (tmp_path / "deep" / name for name in files_under(tmp_path / "deep"))
    assert first.parent.parent == second.parent.parent == tmp_path / "deep/back"
    first.unlink()
    put(second, b"mine")
    assert (run(capsys, *words)[0], second.read_bytes(), first.exists()) == (1, b"mine", False)
    assert (run(capsys, *words, "--overwrite")[0], Image.open(second).size) == (0, (8, 8))


def test_verify_names_each_damaged_shard(pets, out, capsys):
    missing, empty, cut, altered, *whole = (out / shard.path for shard in build(pets, out, shards=3).shards)
    assert run(capsys, "verify", out)[0] == 0
    missing.unlink()
    os.truncate(empty, 0)
    records = gzip.decompress(cut.read_bytes())
    cut.write_bytes(gzip.compress(records[: 16 + int.from_bytes(records[:8], "little")]))
    altered.write_bytes(altered.read_bytes()[:50] + b"??" + altered.read_bytes()[52:])
    status, text = run(capsys, "verify", out)
    named = [str(path.relative_to(out)) in text for path in (missing, empty, cut, altered, *whole)]
    assert (status, named) == (1, [True] * 4 + [False] * 2)


def test_a_leak_is_a_warning_only_if_the_build_reported_it(src, out, capsys):
    label_folders(src / "train", a=2)
    label_folders(src / "val", a=1)
    manifest = build(src, out, duplicates="keep")
    status, text = run(capsys, "verify", out)
    assert status == 0 and "Warning: One image lies in two splits" in text
    for part in manifest.index:
        table = pq.read_table(out / part)
        pq.write_table(
            table.drop_columns("conflicts").append_column("conflicts", pa.array([0] * len(table))), out / part
        )
    status, text = run(capsys, "verify", out)
    assert status == 1 and "val/a/0.png (eval), train/a/0.png (train)" in text


def test_the_report_shows_users_text_as_text(pets, out):
    put(pets / '<script>"x/copy.png', (pets / "cat/0.png").read_bytes())
    put(pets / "dog/<b>.jpg", b"")
    build(pets, out)
    page = (out / "v1/report.html").read_text()
    assert '<script>"' not in page and 'dog/&lt;b&gt;.jpg<td class="path">the file is empty' in page
    assert "Copies under two labels (2 records)" in page
    assert page.count('src="data:image/') == page.count("src=") == 19


def test_the_report_stays_small_with_many_classes(src, out):
    picture = put(src / "c0/0.png", smooth(0, 100, 100))
    for number in range(1, 2400):
        (src / f"c{number // 2}").mkdir(exist_ok=True)
        (src / f"c{number // 2}/{number}.png").symlink_to(picture)
    build(src, out)
    assert (out / "v1/report.html").stat().st_size < 1_000_000
