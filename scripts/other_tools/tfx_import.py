"""Imports datasets with TFX's ImportExampleGen on the local runner: python tfx_import.py DATASET..."""

import json
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import tensorflow as tf
from tfx import v1 as tfx


def imported(folder: Path, splits: list[str], scratch: Path) -> dict[str, int]:
    """Runs a pipeline in `scratch` on one version's folder, and returns how many records it wrote for each split."""
    config = tfx.proto.Input(splits=[tfx.proto.Input.Split(name=name, pattern=f"{name}/*") for name in splits])
    pipeline = tfx.dsl.Pipeline(
        pipeline_name="import",
        pipeline_root=str(scratch),
        components=[tfx.components.ImportExampleGen(input_base=str(folder), input_config=config)],
        metadata_connection_config=tfx.orchestration.metadata.sqlite_metadata_connection_config(f"{scratch}/runs.db"),
    )
    tfx.orchestration.LocalDagRunner().run(pipeline)
    files = {name: list(map(str, scratch.glob(f"ImportExampleGen/examples/*/Split-{name}/*"))) for name in splits}
    return {name: sum(1 for _ in tf.data.TFRecordDataset(paths, "GZIP")) for name, paths in files.items()}


def check(dataset: Path) -> None:
    """Raises AssertionError unless TFX finds as many records in each split as the manifest lists."""
    manifest = json.loads((dataset / "manifest.json").read_text())
    listed = {name: split["records"] for name, split in manifest["splits"].items()}
    with tempfile.TemporaryDirectory() as scratch:
        found = imported(dataset / f"v{manifest['version']}", list(listed), Path(scratch))
    assert found == listed, f"{found}, where the manifest has {listed}"
    print(f"{dataset.name}: {found}, as listed.")


if __name__ == "__main__":
    print("TFX", version("tfx"), "with TensorFlow", tf.__version__)
    for path in sys.argv[1:]:
        check(Path(path))
