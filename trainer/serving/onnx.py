"""An ONNX file, for ONNX Runtime and the many tools that read it."""

import json
import math
from typing import Any

import keras
import numpy as np
import onnxruntime
import tensorflow as tf
import tf2onnx
from onnx import numpy_helper

from shardmill import storage
from trainer.serving import graphs
from trainer.serving.checking import Runtime
from trainer.serving.served import Served

_OPSET = 17
_SMALL_WEIGHT = 4096  # Up to this many values a weight stays a constant, which the converter can fold.


def write(served: Served, path: str) -> None:
    """Writes an .onnx file. The file's metadata repeats what lies beside it.

    tf2onnx copies the whole graph dozens of times. So it gets the large weights as inputs, and they are added last.
    """
    large = {
        f"weight_{number}": one
        for number, one in enumerate(served.model.weights)
        if math.prod(one.shape) > _SMALL_WEIGHT
    }
    signature = [
        *served.function.input_signature,
        *(tf.TensorSpec(one.shape, one.dtype, name) for name, one in large.items()),
    ]

    def outputs(pixels: tf.Tensor, *weights: tf.Tensor) -> dict[str, tf.Tensor]:
        with keras.StatelessScope(list(zip(large.values(), weights, strict=True))):
            return served.outputs(pixels)

    with graphs.converting("tf2onnx"):
        function = tf.function(outputs, autograph=False)
        model, _ = tf2onnx.convert.from_function(function, signature, _OPSET, custom_op_handlers={"Erfc": (_erfc, [])})
    graph, order = model.graph, list(served.description["outputs"])
    # ONNX Runtime warns of each weight that nothing reads, such as a transformer's mask token.
    used = sorted(large.keys() & {name for node in graph.node for name in node.input})
    graph.initializer.extend(numpy_helper.from_array(large[name].numpy(), name) for name in used)
    del graph.input[1:]
    graph.output.sort(key=lambda output: order.index(output.name))
    for key, value in served.description.items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    storage.write(path, model.SerializeToString())


def _erfc(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """Rewrites erfc, which a transformer's GELU uses and ONNX lacks, as 1 - erf."""
    one = graph.make_const(f"{name}/one", np.array(1, np.float32))
    erf = graph.make_node("Erf", [node.input[0]])
    node.type, node.domain = "Sub", ""
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


def runtime(path: str, served: Served) -> Runtime:
    """Returns a function that runs the file in ONNX Runtime, on the CPU."""
    onnxruntime.disable_telemetry_events()
    with graphs.converting("tf2onnx"):
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda images: session.run(None, {"pixels": images.astype(np.float32)})[0]
