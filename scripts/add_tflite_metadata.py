"""Copies a classifier's .tflite export, with the metadata that ML Kit asks for: add_tflite_metadata.py MODEL COPY

The copy has the labels inside, and only the probabilities as output. tflite-support needs an older protobuf than
TensorFlow does, so give it an environment of its own:

    python3.11 -m venv metadata && metadata/bin/pip install tflite-support==0.4.4 "numpy<2"
    metadata/bin/python scripts/add_tflite_metadata.py pets.tflite pets-mlkit.tflite
"""

import json
import sys
import tempfile
from pathlib import Path

import flatbuffers
from tflite_support import schema_py_generated as schema
from tflite_support.metadata_writers import image_classifier


def with_first_output_only(model: bytes) -> bytearray:
    """ML Kit takes every output for the scores of some classes."""
    unpacked = schema.ModelT.InitFromObj(schema.Model.GetRootAsModel(model, 0))
    unpacked.subgraphs[0].outputs = unpacked.subgraphs[0].outputs[:1]
    unpacked.signatureDefs = None
    builder = flatbuffers.Builder(len(model))
    builder.Finish(unpacked.Pack(builder), b"TFL3")
    return builder.Output()


def main(model: Path, copy: Path) -> None:
    labels = json.loads(Path(f"{model}.json").read_text())["labels"]
    if not labels or any("\n" in label for label in labels):
        sys.exit(f"error: {model} needs class names, each on one line. A model of a number has none.")
    if copy.exists():
        sys.exit(f"error: {copy} exists. Give a new name.")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "labels.txt").write_text("\n".join(labels), "utf-8")
        # A mean of 0 and a deviation of 1, since the model takes values from 0 to 255.
        writer = image_classifier.MetadataWriter.create_for_inference(
            with_first_output_only(model.read_bytes()), [0.0], [1.0], [f"{folder}/labels.txt"]
        )
        copy.write_bytes(writer.populate())


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:])) if len(sys.argv) == 3 else sys.exit(__doc__)
