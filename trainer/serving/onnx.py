"""An ONNX file, for ONNX Runtime and the many tools that read it."""

import json
from typing import Any

import keras
import numpy as np
import onnxruntime
import tf2onnx

from shardmill import storage
from trainer.run.runs import Run
from trainer.serving import description, graphs
from trainer.serving.checking import Runtime

_OPSET = 17


def write(model: keras.Model, run: Run, path: str) -> None:
    """Writes an .onnx file. The file's metadata repeats what lies beside it."""
    function = graphs.from_pixels(model, run)
    with graphs.converting("tf2onnx"):
        converted, _ = tf2onnx.convert.from_function(
            function, function.input_signature, opset=_OPSET, custom_op_handlers={"Erfc": (_erfc, [])}
        )
    for key, value in description.describe(run).items():
        converted.metadata_props.add(key=key, value=json.dumps(value))
    storage.write(path, converted.SerializeToString())


def _erfc(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """Rewrites erfc, which a transformer's GELU uses and ONNX lacks, as 1 - erf."""
    one = graph.make_const(f"{name}/one", np.array(1, np.float32))
    erf = graph.make_node("Erf", [node.input[0]])
    node.type, node.domain = "Sub", ""
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


def runtime(path: str, run: Run) -> Runtime:
    """Returns a function that runs the file in ONNX Runtime, on the CPU."""
    onnxruntime.disable_telemetry_events()
    with graphs.converting("tf2onnx"):  # It lets through an operation that it does not know, and only this fails.
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda images: session.run(None, {"pixels": images.astype(np.float32)})[0]
