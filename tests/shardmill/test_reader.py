"""`shardmill.Reader`, which gives NumPy batches without TensorFlow."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import build, command, label_folders, put, smooth

import shardmill
import trainer
from shardmill import reading


def sources(batches):
    return [source for _, found in batches for source in found]


@pytest.mark.parametrize("buffer", [reading.BUFFER_BYTES, 3000])
def test_workers_and_ranks_share_each_epoch_out(src, out, monkeypatch, buffer):
    monkeypatch.setattr(reading, "BUFFER_BYTES", buffer)
    build(label_folders(src, a=30, b=23), out, split="none", shards=3)
    reader = pickle.loads(pickle.dumps(shardmill.Reader(out, "all", batch_size=3, shuffle=True, columns="source")))
    places = [{"rank": rank, "ranks": 2, "worker": worker, "workers": 3} for rank in range(2) for worker in range(3)]
    first, again, second = ([sources(reader.batches(epoch, **place)) for place in places] for epoch in (0, 0, 1))
    assert first == again != second and {len(share) for share in first} == {8, 9}
    assert (
        sorted(sum(first, []))
        == sorted(sum(second, []))
        == sorted(set(sources(shardmill.Reader(out, "all", columns="source"))))
    )
    even = shardmill.Reader(out, "all", batch_size=3, drop_remainder=True)
    assert [[len(labels) for _, labels in even.batches(**place)] for place in places] == [
        [3, 3],
        [3, 3, 3],
        [3, 3, 3],
    ] * 2


def test_it_gives_what_load_gives(src, out):
    put(src / "a/big.jpg", smooth(0, 300, 400))
    put(src / "b/grey.png", smooth(2, 90, 50)[..., :1])
    build(src, out, split="none", fit="pad")
    (ours,), (theirs,) = (read(out, "all", image_size="48x32") for read in (shardmill.Reader, trainer.load))
    assert (ours[0].dtype, ours[1].tolist()) == (np.uint8, theirs[1].numpy().tolist())
    assert np.abs(ours[0].astype(int) - theirs[0].numpy()).mean() < 1


def test_a_plain_table(out):
    build(pd.DataFrame({"age": [None, 1.5], "tags": [[2, 3], [4]]}), out)
    (batch,) = shardmill.Reader(out, "all")
    assert {str(age): tags.tolist() for age, tags in zip(batch["age"], batch["tags"], strict=True)} == {
        "nan": [2, 3],
        "1.5": [4],
    }


def test_it_checks_the_shards_and_loads_neither_tensorflow_nor_beam(pets, out):
    shard = build(pets, out).splits["train"].shards[0]
    script = """
import sys, shardmill
((images, labels),) = shardmill.Reader(sys.argv[1])
print(len(labels), {"tensorflow", "apache_beam"} & set(sys.modules))
"""
    assert command("-c", script, out).stdout == "14 set()\n"
    put(out / shard.path, bytes(shard.bytes))
    with pytest.raises(shardmill.ShardmillError, match=shard.path):
        shardmill.Reader(out)


def test_each_pass_is_a_new_epoch_and_no_batch_is_lost_to_workers(src, out):
    build(label_folders(src, a=21, b=20), out, split="none", shards=1)
    reader = shardmill.Reader(out, "all", batch_size=8, shuffle=True, columns="source", drop_remainder=True)
    first, second = sources(reader), sources(reader)
    assert len(reader) == 5 and len(first) == 40 and first != second
    assert len({source for worker in range(16) for source in sources(reader.batches(worker=worker, workers=16))}) == 40
    assert len({source for epoch in range(12) for source in sources(reader.batches(epoch, ranks=2))}) > 35
    with pytest.raises(shardmill.UsageError, match="do not fill a batch"):
        reader.batches(ranks=6)
