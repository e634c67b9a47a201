import apache_beam as beam
import numpy as np
import pytest
import tensorflow_datasets as tfds
from apache_beam.io.filesystem import CompressionTypes
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to
from google.protobuf import text_format
from helpers import build, label_folders, noise, put, read_with_tensorflow
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx_bsl.public import tfxio


def test_tfxio_with_the_schema(pets, out):
    build(pets, out)
    schema = text_format.Parse((out / "v1/schema.pbtxt").read_text(), schema_pb2.Schema())
    reader = tfxio.TFExampleRecord(f"{out}/v1/train/*", schema=schema, telemetry_descriptors=["test"])
    expected = [([record["source"]], [record["label"]]) for record in read_with_tensorflow(out, "train")]
    with beam.Pipeline(FnApiRunner()) as pipeline:
        rows = pipeline | reader.BeamSource() | beam.FlatMap(lambda batch: batch.to_pylist())
        assert_that(rows | beam.Map(lambda row: (row["source"], row["label"])), equal_to(expected))


@pytest.mark.parametrize(
    "compression, kind",
    [("gzip", CompressionTypes.AUTO), ("zlib", CompressionTypes.DEFLATE), ("none", CompressionTypes.AUTO)],
)
def test_beams_reader(pets, out, compression, kind):
    build(pets, out, compression=compression, shards=2)
    with beam.Pipeline(FnApiRunner()) as pipeline:
        records = pipeline | beam.io.ReadFromTFRecord(f"{out}/v1/train/*", compression_type=kind)
        assert_that(records | beam.combiners.Count.Globally(), equal_to([14]))


@pytest.mark.parametrize("encoding", ["png", "jpeg"])
def test_tensorflow_datasets(src, out, encoding):
    label_folders(src, cat=50, dog=49)
    put(src / "dog/grey.png", noise(0, 5, 9, 1))
    build(src, out, compression="none", encoding=encoding, shards=2)
    builder = tfds.builder_from_directory(out / "v1")
    assert builder.info.features["label"].names == ["cat", "dog"]
    assert {name: split.num_examples for name, split in builder.info.splits.items()} == {"train": 70, "eval": 30}
    assert len(list(builder.as_dataset(split="train[:10%]", as_supervised=True))) == 7
    for example in tfds.as_numpy(builder.as_dataset(split="all")):
        label, name = example["source"].decode().split("/")
        assert example["label"] == ["cat", "dog"].index(label)
        if encoding == "png" and name != "grey.png":
            assert np.array_equal(example["image"], noise((label, name)))
