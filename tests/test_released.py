"""`released/format-1` was built by the first release, and is never made again."""

import shutil

from helpers import ROOT, build, label_folders, noise, pixels_of, put, read_with_tensorflow, splits

import trainer
from beam_pipeline.tools import verify

RELEASED = ROOT / "tests/released/format-1"


def test_a_released_dataset_opens_whole():
    assert not verify.verify(RELEASED).problems
    records = read_with_tensorflow(RELEASED)
    assert len(records) == 20
    for record in records:
        assert (pixels_of(record) == noise(tuple(record["source"].decode().split("/")))).all()
    ((images, labels),) = trainer.load(RELEASED, "eval")
    assert (images.shape, sorted(labels.numpy())) == ((6, 8, 8, 3), [0, 0, 0, 1, 1, 1])


def test_a_released_dataset_takes_a_next_version_and_keeps_its_splits(src, out):
    shutil.copytree(RELEASED, out)
    put(label_folders(src, cat=10, dog=10) / "ant/0.png")
    manifest = build(src, out)
    assert (manifest.version, manifest.labels, manifest.changes["unchanged"]) == (2, ["cat", "dog", "ant"], 20)
    assert splits(out) == splits(RELEASED) | {"ant/0.png": "train"}
