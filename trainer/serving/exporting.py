"""`export`. A new format is a module in this folder with a `write(run, path)`, and its name in FORMATS."""

import importlib

from shardmill import storage
from shardmill.errors import ShardmillError
from trainer.run import runs

FORMATS = ("saved_model",)


def export(run: runs.Run, format: str, path: str) -> None:
    """Writes a finished run's model to a path that holds nothing yet."""
    if any(storage.at(path).children(path)) or storage.at(path).stat(path):
        raise ShardmillError(
            f"{path} exists and is not empty. Give a new --output; TF Serving takes the highest number."
        )
    # Imported by name, because each format loads TensorFlow and `--help` must not.
    importlib.import_module(f"{__package__}.{format}").write(run, path)
