"""ONNX Runtime and LiteRT behind one interface. Each call takes one thread, so that each core takes whole images."""

import importlib
import threading
from typing import Any, Protocol

import xxhash

from shardmill.errors import ShardmillError, UsageError
from shardmill.prediction.description import Outputs

OWN_CHECKSUM = "content_xxh3_128"  # The last entry of an ONNX file's metadata, which is the hash of all before it.
_OWN_CHECKSUM_BYTES = 56


def checksum(data: bytes) -> str:
    """Returns the hash by which a model file is known."""
    return xxhash.xxh3_128_hexdigest(data)


class Runtime(Protocol):
    """Is made from a model file's bytes, and may be called by several threads at once."""

    metadata: dict[str, str]  # The JSON text of each field of the description, if the file holds one.

    def __call__(self, pixels: Any) -> Outputs:
        """Returns the outputs for one float32 image."""


class Onnx:
    """One session serves all threads."""

    package, extra = "onnxruntime", "onnx"

    def __init__(self, model: bytes) -> None:
        onnxruntime = _imported("onnxruntime", self.extra)
        onnxruntime.disable_telemetry_events()
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = 1, 3
        self._session = onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"])
        self._names = [output.name for output in self._session.get_outputs()]
        self.metadata = self._session.get_modelmeta().custom_metadata_map
        if OWN_CHECKSUM in self.metadata and checksum(model[:-_OWN_CHECKSUM_BYTES]) not in self.metadata[OWN_CHECKSUM]:
            raise ValueError(f"it fails its checksum; to use an edited file, delete {OWN_CHECKSUM} from its metadata")

    def __call__(self, pixels: Any) -> Outputs:
        outputs = self._session.run(None, {"pixels": pixels[None]})
        return {name: batch[0] for name, batch in zip(self._names, outputs, strict=True)}


class LiteRt:
    """An interpreter is not thread-safe, so each thread makes its own."""

    package, extra = "ai-edge-litert", "litert"

    def __init__(self, model: bytes) -> None:
        self._interpreter = _imported("ai_edge_litert.interpreter", self.extra).Interpreter
        self._interpreter(model_content=model)  # A damaged file fails now.
        self._model, self._own = model, threading.local()
        self.metadata: dict[str, str] = {}

    def __call__(self, pixels: Any) -> Outputs:
        if not hasattr(self._own, "run"):
            self._own.run = self._interpreter(model_content=self._model, num_threads=1).get_signature_runner()
        return {name: batch[0] for name, batch in self._own.run(pixels=pixels[None]).items()}


def runtime_for(path: str) -> type[Onnx] | type[LiteRt]:
    """Returns the runtime that a model file's extension names."""
    if not path.lower().endswith((".onnx", ".tflite")):
        raise UsageError(
            f"{path} is neither an .onnx nor a .tflite file. Make one with: shardmill export --run RUN "
            "--output model.onnx"
        )
    return Onnx if path.lower().endswith(".onnx") else LiteRt


def _imported(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ShardmillError(
            f'This model needs the `{extra}` extra ({error}). In the checkout, run: pip install ".[{extra}]"'
        ) from None
