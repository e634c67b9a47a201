import gzip
import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import build, label_folders, noise, pixels_of, put, read_with_tensorflow, scans, smooth

import shardmill
import trainer
from shardmill import ShardmillError
from shardmill.format import manifest
from shardmill.format.manifest import Dataset
from shardmill.images import pictures, shapes
from shardmill.images.shapes import Shape
from trainer.input import batching, shards
from trainer.models.recipe import Recipe, Task
from trainer.options import TrainOptions
from trainer.training import augment, feeding, inputs


def everything(dataset):
    images, labels = zip(*dataset.as_numpy_iterator(), strict=True)
    return np.concatenate(images), np.concatenate(labels)


def as_set(images, labels):
    return sorted((image.tobytes(), label) for image, label in zip(images, labels, strict=True))


@pytest.mark.parametrize("options", [{}, {"compression": "zlib", "encoding": "png"}, {"compression": "none"}])
@pytest.mark.parametrize("memory", [shards.MEMORY_BYTES, 3000])
def test_load_gives_each_record_once_and_shuffles_only_train(pets, out, tmp_path, monkeypatch, options, memory):
    monkeypatch.setattr(shards, "MEMORY_BYTES", memory)
    build(pets, out, shards=3, **options)
    build(pets, tmp_path / "raw")
    for split in ("train", "eval"):
        records = read_with_tensorflow(tmp_path / "raw", split)
        dataset = trainer.load(out, split, batch_size=4, seed=1)
        first, second = everything(dataset), everything(dataset)
        assert (first[0].dtype, first[1].dtype) == (np.uint8, np.int64)
        assert as_set(*first) == as_set(*second) == as_set(map(pixels_of, records), [r["label"] for r in records])
        assert np.array_equal(first[0], second[0]) == (split == "eval")


@pytest.mark.parametrize("fit", ["crop", "pad", "stretch"])
def test_mixed_photos_batch_together_as_build_would_fit_them(src, out, fit):
    photos = {
        "a/big.jpg": smooth(0, 300, 400),
        "b/small.png": smooth(1, 40, 20),
        "c/grey.png": smooth(2, 90, 90)[..., :1],
    }
    for name, photo in photos.items():
        put(src / name, photo)
    build(src, out, fit=fit, split="none")
    assert trainer.load(out, "all").element_spec[0].shape[1:] == (224, 224, 3)
    for image, label in zip(*everything(trainer.load(out, "all", image_size="48x32")), strict=True):
        expected = pictures.fit(list(photos.values())[label], 48, 32, fit)
        assert np.abs(image.astype(int) - expected).mean() < 2


def test_a_plain_table_loads_as_dicts(out):
    build(pd.DataFrame({"age": [3, None], "name": ["a", "b"], "tags": [[1], [2, 3]]}), out)
    (batch,) = trainer.load(out, "all")
    rows = dict(
        zip(batch["name"].numpy(), zip(batch["age"].numpy(), batch["tags"].to_list(), strict=True), strict=True)
    )
    assert rows[b"a"] == (3, [1]) and np.isnan(rows[b"b"][0]) and rows[b"b"][1] == [2, 3]


def test_training_batches_resume_at_any_step_and_outlive_a_new_version(src, out):
    build(label_folders(src, a=15, b=15), out)
    records = shards.SplitReader(Dataset.open(out), "train")
    recipe = Recipe.resolve(Task(Shape(8, 8, 3), 2, 21), TrainOptions(), batch_size=5, learning_rate=1)
    whole = [images for images, _ in itertools.islice(batching.for_training(records, recipe, 0, 1), 12)]
    assert not np.array_equal(whole[:4], whole[4:8])
    build(label_folders(src, c=9), out)
    resumed = batching.for_training(shards.SplitReader(Dataset.open(out / "v1"), "train"), recipe, 6, 2)
    assert np.array_equal(
        np.concatenate([images for images, _ in itertools.islice(resumed, 3)]), np.concatenate(whole[6:])
    )


@pytest.mark.parametrize("checksum_bytes", [manifest.CHECKSUM_BYTES, 0])
@pytest.mark.parametrize("damage", ["missing", "truncated", "altered", "cut between records"])
def test_a_damaged_shard_is_named(pets, out, monkeypatch, damage, checksum_bytes):
    monkeypatch.setattr(manifest, "CHECKSUM_BYTES", checksum_bytes)
    shard = build(pets, out, shards=2).splits["eval"].shards[1]
    path = out / shard.path
    content = path.read_bytes()
    plain = gzip.decompress(content)
    first = gzip.compress(plain[: 16 + int.from_bytes(plain[:8], "little")])
    # A file name in the header pads it to the right size, so that only counting can tell.
    padded = first[:3] + b"\x08" + first[4:10] + b"x" * (len(content) - len(first) - 1) + b"\0" + first[10:]
    path.unlink()
    if damage != "missing":
        put(path, {"truncated": content[:-9], "altered": content[:99] + b"??" + content[101:]}.get(damage, padded))
    with pytest.raises(ShardmillError, match=shard.path):
        records = shards.SplitReader(Dataset.open(out), "eval")
        with records.naming_damage():
            list(records.in_order())


def test_inputs_that_stay_on_the_device_come_in_the_order_of_those_that_stream(src, out, monkeypatch):
    build(label_folders(src, a=15, b=15), out)
    records = shards.SplitReader(Dataset.open(out), "train")
    recipe = Recipe.resolve(Task(Shape(8, 8, 3), 2, 21), TrainOptions(), batch_size=5, learning_rate=1)

    def batches(chunks):
        return [*itertools.islice((chunk.inputs.numpy()[rows] for chunk in chunks for rows in chunk.rows), 12)]

    resident = batches(inputs.Pixels(recipe).feed(records, 3))
    data = inputs.Pixels(recipe).first(records, 21)
    monkeypatch.setattr(feeding, "RESIDENT_BYTES", 0)
    assert np.array_equal(batches(inputs.Pixels(recipe).feed(records, 3)), resident)
    assert np.array_equal(batches(feeding.from_arrays(data, recipe, 3, batching.orders(recipe, 3))), resident)


def augmented(image, how, preset="standard"):
    recipe = Recipe.resolve(
        Task(Shape(*image.shape), 2, 400), TrainOptions(preset=preset), batch_size=400, learning_rate=1, augment=how
    )
    drawn = augment.augmentations(recipe, range(1))[0]
    return np.array(augment.augmented(np.stack([image] * 400), None, drawn, recipe)[0])


def test_augmentation_shifts_and_flips_only_when_asked():
    image = noise(0, 28, 30)
    padded = np.pad(image, ((2, 2), (2, 2), (0, 0)), "reflect")
    shifts = [padded[y : y + 28, x : x + 30] for y in range(5) for x in range(5)]
    expected = {"none": [image], "shift": shifts, "flip": [*shifts, *(one[:, ::-1] for one in shifts)]}
    for how, pictures_seen in expected.items():
        assert {one.tobytes() for one in augmented(image, how)} == {one.tobytes() for one in pictures_seen}
    assert ((augmented(np.zeros_like(image), "shift", "wide") > 0).any(axis=3).sum(axis=(1, 2)) == 100).all()


@pytest.mark.parametrize("read", [trainer.load, shardmill.Reader])
def test_both_readers_give_the_columns_that_are_asked_for(src, out, read):
    build(scans(src, 4), out, split="none")
    stored = {record["source"]: record for record in read_with_tensorflow(out)}
    reader = read(out, "all", columns=["source", "age", "label"])
    ((images, found),) = reader
    for image, source, age, label in zip(
        images, *(np.array(found[name]) for name in ("source", "age", "label")), strict=True
    ):
        assert (age, label) == (stored[source]["age"], stored[source]["label"])
        assert np.array_equal(image, pixels_of(stored[source]))
    ((_, ages),) = read(out, "all", columns="age", shuffle=True, seed=1)
    assert sorted(ages) == sorted(found["age"]) and list(ages) != list(found["age"])
    assert reader.class_names == trainer.class_names(out) == ["columns", "rows"]
    with pytest.raises(ShardmillError, match="Did you mean age"):
        read(out, "all", columns="aeg")


@pytest.mark.parametrize(
    "least, most, expected",
    [([60, 240], [60, 240], (60, 240)), ([400, 1600], [400, 1600], (112, 448)), ([60, 200], [60, 240], (224, 224))],
)
def test_training_keeps_the_proportions_of_images_of_one_size(least, most, expected):
    assert shapes.for_training({"min": [*least, 3], "max": [*most, 3]}, None) == (*expected, 3)
