"""`export`. A new format is a module in this folder with `write` and `runtime`, and a line in FORMATS."""

import contextlib
import importlib
import json
import re
import tempfile
from typing import Any

from shardmill import storage
from shardmill.errors import ShardmillError, UsageError
from shardmill.prediction import runtimes
from shardmill.storage.local import UNFINISHED_FILE
from shardmill.text import size_text
from trainer.objectives import OBJECTIVES
from trainer.progress import Progress
from trainer.run import runs

FORMATS = {"saved_model": "", "litert": ".tflite", "onnx": ".onnx"}  # With the extension. A SavedModel is a folder.
_GRAPH = "saved_model.pb"  # A server takes a folder for whole once this is there, so it is written last.
_BESIDE_THE_GRAPH = re.compile(
    rf"fingerprint\.pb|variables/variables\..*|assets\.extra/(labels|model)\.json|(.*/)?{UNFINISHED_FILE.pattern}"
)


def destination(run: runs.Run, format: str | None, output: str | None, quantize: bool) -> tuple[str, str]:
    """Returns the format and the path. An extension picks the format, and the path must hold nothing yet."""
    implied = next((name for name, end in FORMATS.items() if end and (output or "").lower().endswith(end)), None)
    if format and implied not in (None, format):
        raise UsageError(f"--format={format} does not fit --output={output}. Change one, or leave out --format.")
    format = format or implied or ("litert" if quantize else "saved_model")
    if quantize and format == "saved_model":
        raise UsageError("--quantize is for LiteRT and ONNX. Give another --format, or leave it out.")
    extension = FORMATS[format]
    path = storage.normalise(
        output or run.path(f"export/model{'-quantized' if quantize else ''}{extension}" if extension else "export/1")
    )
    if extension and not implied and output:
        path = storage.join(path, f"model{extension}")
    if taken := _in_the_way(path, is_folder=not extension):
        hint = "" if extension else "; TF Serving takes the highest number"
        raise ShardmillError(f"{taken} exists and is not empty. Give a new --output{hint}.")
    return format, path


def _in_the_way(path: str, is_folder: bool) -> str | None:
    """Returns a file or folder that an export would overwrite. What a killed export has left does not count."""
    store = storage.at(path)
    if store.stat(path) or any(not (is_folder and _BESIDE_THE_GRAPH.fullmatch(one.name)) for one in store.walk(path)):
        return path
    beside = None if is_folder else store.read_if_present(f"{path}.json")
    return f"{path}.json" if beside is not None and b'"build_options"' not in beside else None


def _publish(description: dict[str, Any], local: str, path: str, is_folder: bool) -> None:
    """Copies a checked export to its place. It is whole once its last file is there, and a failure leaves nothing."""
    store = storage.at(path)
    try:
        if is_folder:
            runs.copy_files(local, path, last=_GRAPH)
        else:
            model = storage.read(local)
            description = description | {"model_xxh3_128": runtimes.checksum(model)}
            storage.write(f"{path}.json", json.dumps(description, indent=1).encode())
            storage.write(path, model)
    except BaseException:
        with contextlib.suppress(OSError):
            if not store.stat(storage.join(path, _GRAPH) if is_folder else path):
                store.delete_within(path, _BESIDE_THE_GRAPH.fullmatch) if is_folder else store.delete(f"{path}.json")
        raise


def export(run: runs.Run, format: str, path: str, quantize: bool, data: str | None) -> dict[str, Any]:
    """Converts the model, runs the result in its own runtime, and only then puts it at the path."""
    # Imported here, because these load TensorFlow and `--help` must not.
    from trainer.serving import checking
    from trainer.serving.served import for_export

    try:
        converter = importlib.import_module(f"{__package__}.{format}")
    except ImportError as error:
        raise ShardmillError(
            f'This needs the `{format}` extra ({error}). In the checkout, run: pip install ".[{format}]"'
        ) from None
    with tempfile.TemporaryDirectory() as folder, Progress("Exporting"):
        served, local, extension = for_export(run), f"{folder}/model{FORMATS[format]}", FORMATS[format]
        converter.write(served, local, **({"quantize": True} if quantize else {}))
        results = checking.compared(served, converter.runtime(local, served), data, is_exact=not quantize)
        _publish(served.description, local, path, is_folder=not extension)
        size = sum(entry.size for entry in storage.at(folder).walk(folder))
    about = {"format": format, "target": run.record.target, "path": path, "bytes": size}
    return about | ({} if extension else {"folder": path}) | results


def as_text(results: dict[str, Any]) -> str:
    """Returns the result as text for the terminal."""
    images = "images of the dataset" if results["checked_on"] == "dataset" else "images of noise"
    objective = OBJECTIVES[results["target"]]()
    agreement = "" if results["agreement"] is None else f"{results['agreement']:.1%} of the labels of "
    lines = [
        f"Exported to {results['path']}. It has {size_text(results['bytes'])}.",
        f"Agreement in its own runtime: {agreement}{results['examples']:,} {images}, with outputs within "
        f"{results['largest_difference']:.2g}.",
    ]
    if results[objective.metric] is not None:
        now, before = (objective.format(results[start + objective.metric]) for start in ("", "original_"))
        lines.append(f"{objective.heading} on those: {now}, and before it was {before}.")
    if FORMATS[results["format"]]:
        lines.append(f"The labels and the way to prepare an image are in {results['path']}.json.")
    return "\n".join(lines)
