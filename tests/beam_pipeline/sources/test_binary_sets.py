import numpy as np
import pytest
from helpers import build, noise, pixels_of, put, put_idx, read_with_tensorflow, sizes, splits

from beam_pipeline.sources import base
from beam_pipeline.sources.read.records import binary
from shardmill import ShardmillError

DIGITS = noise("digits", 30, 5, 7)


@pytest.fixture(autouse=True)
def several_ranges(monkeypatch):
    monkeypatch.setattr(base, "CHUNK_ROWS", 8)


def cifar(label_bytes, count):
    pictures = [noise(number, 32, 32) for number in range(count)]
    return b"".join(bytes(label_bytes(n)) + picture.transpose(2, 0, 1).tobytes() for n, picture in enumerate(pictures))


@pytest.mark.parametrize("packed, separator", [(True, "-"), (False, ".")])
def test_idx(src, out, packed, separator):
    put_idx(src, "t10k", DIGITS, [n % 3 * 2 for n in range(30)], packed, separator)
    assert sizes(build(src, out, split_by="order")) == {"train": 21, "eval": 9}
    for record in read_with_tensorflow(out):
        number = int(record["source"].split(b"#")[1])
        assert record["label"] == number % 3 * 2
        assert np.array_equal(pixels_of(record)[..., 0], DIGITS[number])
        assert splits(out)[record["source"].decode()] == ("train" if number < 21 else "eval")


def test_idx_keeps_train_and_t10k_apart(src, out, tmp_path):
    put_idx(src, "train", DIGITS[:25], [1] * 25)
    put_idx(src, "t10k", DIGITS[25:], [1] * 5)
    assert sizes(build(src, out)) == {"train": 25, "eval": 5}
    assert build(src / "t10k-images-idx3-ubyte.gz", tmp_path / "one file").records == 5


def test_idx_counts_that_differ(src, out):
    put_idx(src, "train", DIGITS, [1] * 29)
    with pytest.raises(ShardmillError, match="train-images-idx3-ubyte.gz has 30 images.* 29 labels"):
        build(src, out)


@pytest.mark.parametrize("packed", [True, False])
def test_idx_cut_short(src, out, packed):
    put_idx(src, "train", DIGITS, [1] * 30, packed)
    (images,) = src.glob("*images*")
    put(images, images.read_bytes()[:-50])
    with pytest.raises(ShardmillError, match="cut short"):
        build(src, out)


def test_cifar_10(src, out):
    put(src / "data_batch_1.bin", cifar(lambda n: [n % 2], 20))
    put(src / "test_batch.bin", cifar(lambda n: [n % 2], 4))
    put(src / "batches.meta.txt", "zebra\r\nant\r\n\r\n")
    manifest = build(src, out, duplicates="keep")
    assert sizes(manifest) == {"train": 20, "eval": 4}
    for record in read_with_tensorflow(out):
        number = int(record["source"].split(b"#")[1])
        assert manifest.labels[record["label"]] == ["zebra", "ant"][number % 2]
        assert np.array_equal(pixels_of(record), noise(number, 32, 32))


def test_cifar_100_takes_the_fine_label(src, out):
    put(src / "train.bin", cifar(lambda n: [3, 90 + n], 10))
    build(src, out)
    assert sorted(record["label"] for record in read_with_tensorflow(out)) == list(range(90, 100))


@pytest.mark.parametrize(
    "name, message", [("data_batch_1.bin", "has 4,000 bytes.* 3,073-byte"), ("data_batch_1", "cifar-10-binary.tar.gz")]
)
def test_wrong_cifar_files(src, out, name, message):
    put(src / name, bytes(4000))
    with pytest.raises(ShardmillError, match=message):
        build(src, out)


def test_different_idx_sets_are_not_merged(src, out):
    for name in ("emnist-digits-train", "emnist-letters-train"):
        put_idx(src, name, DIGITS, [1] * 30)
    with pytest.raises(ShardmillError, match="emnist-digits, emnist-letters"):
        build(src, out)


def test_an_idx_file_with_no_images(src, out):
    put_idx(src, "train", np.zeros((0, 4, 4), np.uint8), [])
    with pytest.raises(ShardmillError, match="holds no images: its header counts 0"):
        build(src, out)


def test_gzipped_images_are_unpacked_once_however_many_tasks_read_them(src, out, monkeypatch):
    put_idx(src, "train", np.stack([noise(number)[..., 0] for number in range(40)]), [0, 1] * 20)
    monkeypatch.setattr(base, "CHUNK_ROWS", 4)
    names, opened = [], binary._unpacked
    monkeypatch.setattr(binary, "_unpacked", lambda path, staging: names.append(path) or opened(path, staging))
    assert build(src, out).records == 40
    assert names == [f"{src}/train-images-idx3-ubyte.gz"]


def test_emnist_is_found_in_a_wrapper_and_turned_upright(src, out):
    put_idx(src / "EMNIST/raw", "emnist-letters-train", noise(0, 4, 4, 1)[..., 0].T[None], [1])
    build(src, out)
    assert np.array_equal(pixels_of(read_with_tensorflow(out)[0]), noise(0, 4, 4, 1))
