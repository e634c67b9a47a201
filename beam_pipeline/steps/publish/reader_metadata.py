"""The files that let TFX and TensorFlow Datasets read a version without this project."""

import json

from google.protobuf import text_format
from tensorflow_metadata.proto.v0 import schema_pb2

from shardmill.format.manifest import Manifest
from shardmill.targets import TARGETS

_TFX_TYPES = {"int64": schema_pb2.INT, "float": schema_pb2.FLOAT, "bytes": schema_pb2.BYTES}
_TFDS = "tensorflow_datasets.core.features"


def files(manifest: Manifest) -> dict[str, bytes]:
    """Returns the content of each file, by its name in the version's folder."""
    found = {"schema.pbtxt": _tfx_schema(manifest)} | TARGETS[manifest.target].files(manifest.labels)
    # TensorFlow Datasets reads neither compressed shards nor raw pixels.
    is_readable = manifest.compression == "none" and manifest.has_images and "raw" not in manifest.encodings
    if is_readable and manifest.target == "class":
        found |= {"dataset_info.json": _tfds_info(manifest), "features.json": _tfds_features(manifest)}
    return {name: text.encode() for name, text in found.items()}


def _tfx_schema(manifest: Manifest) -> str:
    schema = schema_pb2.Schema()
    may_vary = {column.feature for column in manifest.columns} | TARGETS[manifest.target].list_features
    for name, kind in manifest.schema.items():
        feature = schema.feature.add(name=name, type=_TFX_TYPES[kind])
        if name not in may_vary:
            feature.presence.min_fraction = 1
            feature.shape.dim.add(size=1)
            if name == "label":
                feature.int_domain.MergeFrom(
                    schema_pb2.IntDomain(min=0, max=len(manifest.labels) - 1, is_categorical=True)
                )
    return text_format.MessageToString(schema)


def _tfds_info(manifest: Manifest) -> str:
    splits = [
        {
            # TFDS keeps the name "all" for the union of the splits.
            "name": "train" if name == "all" else name,
            "numBytes": str(sum(shard.bytes for shard in split.shards)),
            "shardLengths": [str(shard.records) for shard in split.shards],
            "filepathTemplate": name + "/part-{SHARD_X_OF_Y}.{FILEFORMAT}",
        }
        for name, split in manifest.splits.items()
        if split.shards
    ]
    info = {"name": "shardmill", "version": f"{manifest.version}.0.0", "fileFormat": "tfrecord", "splits": splits}
    pair = {"supervisedKeys": {"input": "image", "output": "label"}} if manifest.has_labels else {}
    return json.dumps(info | pair, indent=1)


def _tfds_features(manifest: Manifest) -> str:
    least, most = manifest.shape_range["min"], manifest.shape_range["max"]
    shape = [low if low == high else None for low, high in zip(least[:2], most[:2], strict=True)] + most[2:]
    features = {
        # The older `type` form is the one that holds class names itself, rather than in a file of lines.
        "label": {"type": f"{_TFDS}.class_label_feature.ClassLabel", "content": {"names": manifest.labels}},
        "image": {
            "type": f"{_TFDS}.image_feature.Image",
            "content": {"shape": shape, "dtype": "uint8", "encoding_format": None},
        },
        "source": {"type": f"{_TFDS}.text_feature.Text", "content": {}},
    }
    features = {name: feature for name, feature in features.items() if name in manifest.schema}
    return json.dumps({"type": f"{_TFDS}.features_dict.FeaturesDict", "content": features}, indent=1)
