import pickle

import pytest
import tensorflow as tf

from shardmill.format import tfrecord

RECORDS = [b"", b"one", bytes(range(256)) * 3000, b"last"]
KINDS = [("none", ""), ("gzip", "GZIP"), ("zlib", "ZLIB")]


def written_by_tensorflow(path, compression):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in RECORDS:
            writer.write(record)
    return path


def test_bytes_equal_tensorflows(tmp_path):
    with open(tmp_path / "ours", "wb") as file:
        tfrecord.write(file, [RECORDS[:1], RECORDS[1:]], "none")
    assert (tmp_path / "ours").read_bytes() == written_by_tensorflow(tmp_path / "theirs", "").read_bytes()


@pytest.mark.parametrize("_, compression", KINDS)
def test_reads_tensorflows_files_even_when_joined(tmp_path, _, compression):
    path = written_by_tensorflow(tmp_path / "records", compression)
    path.write_bytes(path.read_bytes() * 2)
    assert list(tfrecord.read(str(path))) == RECORDS * 2


@pytest.mark.parametrize("_, compression", KINDS)
@pytest.mark.parametrize("damage", [lambda data: data[:-3], lambda data: data[:200] + b"??" + data[202:]])
def test_notices_damage(tmp_path, _, compression, damage):
    path = written_by_tensorflow(tmp_path / "records", compression)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(tfrecord.DamagedFile):
        list(tfrecord.read(str(path)))


def test_the_error_survives_the_way_back_from_a_worker():
    error = pickle.loads(pickle.dumps(tfrecord.DamagedFile("a.tfrecord", "it is cut short")))
    assert (str(error), error.problem) == ("a.tfrecord is damaged: it is cut short.", "it is cut short")
