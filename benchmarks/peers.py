"""The three usual ways to build image TFRecords: python benchmarks/peers.py {loop,beam,tfds} IMAGES OUT [SIDE]

Without SIDE the records hold raw RGB pixels (TFDS keeps the files' bytes). With it they hold square JPEGs.
"""

import io
import os
import sys
import zlib
from pathlib import Path

from PIL import Image

SPLITS = ("train", "eval")
Item = tuple[str, int]


def labelled(images: str) -> tuple[list[Item], list[str]]:
    files = sorted(path for path in Path(images).rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    names = sorted({path.parent.name for path in files})
    return [(str(path), names.index(path.parent.name)) for path in files], names


def split_of(path: str) -> int:
    return int(zlib.crc32(path.encode()) % 100 >= 70)


def stored(file: str | io.BytesIO, side: int) -> tuple[bytes, int, int]:
    picture = Image.open(file).convert("RGB")
    if not side:
        return picture.tobytes(), picture.height, picture.width
    jpeg = io.BytesIO()
    picture.resize((side, side), Image.BILINEAR).save(jpeg, "JPEG", quality=90)
    return jpeg.getvalue(), side, side


def example(file: str | io.BytesIO, label: int, side: int) -> bytes:
    import tensorflow as tf

    payload, height, width = stored(file, side)
    features = {"image": tf.train.Feature(bytes_list=tf.train.BytesList(value=[payload]))}
    for name, number in (("label", label), ("height", height), ("width", width)):
        features[name] = tf.train.Feature(int64_list=tf.train.Int64List(value=[number]))
    return tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString()


def loop(images: str, out: str, side: int) -> None:
    """One process and one writer for each split, as in the tutorials."""
    import tensorflow as tf

    train, held_out = (tf.io.TFRecordWriter(f"{out}/{name}.tfrecord.gz", "GZIP") for name in SPLITS)
    with train, held_out:
        for path, label in labelled(images)[0]:
            (train, held_out)[split_of(path)].write(example(path, label, side))


def beam(images: str, out: str, side: int) -> None:
    """An element for each image, a reshuffle and Beam's sink, on all cores."""
    import apache_beam as beam
    from apache_beam.io.filesystems import FileSystems
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    def keyed(path: str, label: int) -> tuple[int, bytes]:
        with FileSystems.open(path) as file:
            return split_of(path), example(io.BytesIO(file.read()), label, side)

    options = PipelineOptions([], direct_running_mode="multi_processing", direct_num_workers=os.cpu_count())
    with beam.Pipeline(FnApiRunner(), options) as pipeline:
        examples = pipeline | beam.Create(labelled(images)[0]) | beam.MapTuple(keyed) | beam.Reshuffle()
        for name, part in zip(SPLITS, examples | beam.Partition(lambda pair, _: pair[0], 2), strict=True):
            sink = beam.io.WriteToTFRecord(f"{out}/{name}", file_name_suffix=".tfrecord.gz")
            _ = part | f"{name} values" >> beam.Values() | f"{name} sink" >> sink


def tfds(images: str, out: str, side: int) -> None:
    """A TensorFlow Datasets builder. It neither compresses nor, without SIDE, decodes."""
    import tensorflow_datasets as tfds

    items, names = labelled(images)

    class Images(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=names)}
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, _):
            return {name: self._generate_examples(number) for number, name in enumerate(SPLITS)}

        def _generate_examples(self, split):
            for path, label in (item for item in items if split_of(item[0]) == split):
                yield path, {"image": io.BytesIO(stored(path, side)[0]) if side else path, "label": label}

    Images(data_dir=out).download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))


if __name__ == "__main__":
    name, source, target, *size = sys.argv[1:]
    os.makedirs(target)
    {"loop": loop, "beam": beam, "tfds": tfds}[name](source, target, int(size[0]) if size else 0)
