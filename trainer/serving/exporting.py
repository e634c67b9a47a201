"""`export`. A new format is a module in this folder with `write` and `runtime`, and a line in FORMATS."""

import importlib
import json
import tempfile
from typing import Any

from shardmill import storage
from shardmill.errors import ShardmillError, UsageError
from shardmill.text import size_text
from trainer.progress import Progress
from trainer.run import runs

FORMATS = {"saved_model": "", "litert": ".tflite", "onnx": ".onnx"}  # With the extension. A SavedModel is a folder.


def destination(run: runs.Run, format: str | None, output: str | None, quantize: bool) -> tuple[str, str]:
    """Returns the format and the path. An extension picks the format, and the path must hold nothing yet."""
    implied = next((name for name, end in FORMATS.items() if end and (output or "").lower().endswith(end)), None)
    if format and implied not in (None, format):
        raise UsageError(f"--format={format} does not fit --output={output}. Change one, or leave out --format.")
    format = format or implied or ("litert" if quantize else "saved_model")
    if quantize and format != "litert":
        raise UsageError("--quantize is for LiteRT. Add --format=litert, or leave it out.")
    extension = FORMATS[format]
    path = storage.normalise(
        output or run.path(f"export/model{'-quantized' if quantize else ''}{extension}" if extension else "export/1")
    )
    if extension and not implied and output:
        path = storage.join(path, f"model{extension}")
    for taken in (path, f"{path}.json") if extension else (path,):
        if any(storage.at(taken).children(taken)) or storage.at(taken).stat(taken):
            hint = "" if extension else "; TF Serving takes the highest number"
            raise ShardmillError(f"{taken} exists and is not empty. Give a new --output{hint}.")
    return format, path


def export(run: runs.Run, format: str, path: str, quantize: bool, data: str | None) -> dict[str, Any]:
    """Converts the model, runs the result in its own runtime, and only then puts it at the path."""
    # Imported here, because these load TensorFlow and `--help` must not.
    from trainer.run import saving
    from trainer.serving import checking

    try:
        converter = importlib.import_module(f"{__package__}.{format}")
    except ImportError as error:
        raise ShardmillError(
            f'This needs the `{format}` extra ({error}). In the checkout, run: pip install ".[{format}]"'
        ) from None
    with tempfile.TemporaryDirectory() as folder, Progress("Exporting"):
        model, local, extension = saving.read_model(run), f"{folder}/model{FORMATS[format]}", FORMATS[format]
        converter.write(model, run.record, local, **({"quantize": True} if quantize else {}))
        results = checking.compared(run, model, converter.runtime(local), data, is_exact=not quantize)
        if extension:
            storage.write(f"{path}.json", json.dumps(run.record.for_serving(), indent=1).encode())
            storage.write(path, storage.read(local))
        else:
            runs.copy_files(local, path)
        size = sum(entry.size for entry in storage.at(folder).walk(folder))
    return {"format": format, "path": path, "bytes": size} | ({} if extension else {"folder": path}) | results


def as_text(results: dict[str, Any]) -> str:
    """Returns the result as text for the terminal."""
    images = "images of the dataset" if results["checked_on"] == "dataset" else "images of noise"
    lines = [
        f"Exported to {results['path']}. It has {size_text(results['bytes'])}.",
        f"Agreement in its own runtime: {results['agreement']:.1%} of the labels of {results['examples']:,} {images}, "
        f"and probabilities within {results['largest_difference']:.2g}.",
    ]
    if results["accuracy"] is not None:
        lines.append(
            f"Accuracy on those: {results['accuracy']:.1%}, and before it was {results['original_accuracy']:.1%}."
        )
    if FORMATS[results["format"]]:
        lines.append(f"The labels and the way to prepare an image are in {results['path']}.json.")
    return "\n".join(lines)
