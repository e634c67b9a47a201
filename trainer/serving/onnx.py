"""An ONNX file, for ONNX Runtime and the many tools that read it."""

import json
import math
import tempfile
from typing import Any

import keras
import numpy as np
import onnx
import onnxruntime
import tensorflow as tf
import tf2onnx
from onnx import numpy_helper
from tf2onnx.onnx_opset.nn import Resize

from shardmill import storage
from shardmill.prediction import runtimes
from trainer.progress import say
from trainer.serving import graphs
from trainer.serving.checking import Runtime
from trainer.serving.served import Served

_OPSET, _LARGEST_QUANTIZED_SHARE = 17, 0.8
_SMALL_WEIGHT = 4096  # Up to this many values a weight stays a constant, which the converter can fold.
_RESIZES = ("ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor")


def write(served: Served, path: str, quantize: bool = False) -> None:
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
        handlers: dict[str, Any] = {"Erfc": (_erfc, [])} | dict.fromkeys(_RESIZES, (_resize, []))
        model, _ = tf2onnx.convert.from_function(function, signature, _OPSET, custom_op_handlers=handlers)
    graph, order = model.graph, list(served.description["outputs"])
    # ONNX Runtime warns of each weight that nothing reads, such as a transformer's mask token.
    used = sorted(large.keys() & {name for node in graph.node for name in node.input})
    graph.initializer.extend(numpy_helper.from_array(large[name].numpy(), name) for name in used)
    del graph.input[1:]
    graph.output.sort(key=lambda output: order.index(output.name))
    model = _quantized(model) if quantize else model
    for key, value in served.description.items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    data = model.SerializeToString()
    # Protocol buffers that follow each other are read as one, so the file can end with the hash of what comes before.
    checksum = onnx.StringStringEntryProto(key=runtimes.OWN_CHECKSUM, value=json.dumps(runtimes.checksum(data)))
    storage.write(path, data + onnx.ModelProto(metadata_props=[checksum]).SerializeToString())


def _quantized(model: onnx.ModelProto) -> onnx.ModelProto:
    """Stores the weights of matrix products as integers. ONNX Runtime's integer convolution is slower than float32."""
    from onnxruntime import quantization

    with tempfile.TemporaryDirectory() as folder, graphs.converting("ONNX Runtime's quantizer"):
        # A weight counts only once the reshaping before it has been folded away.
        settings = onnxruntime.SessionOptions()
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        settings.optimized_model_filepath = f"{folder}/folded.onnx"
        onnxruntime.InferenceSession(model.SerializeToString(), settings, ["CPUExecutionProvider"])
        # With the whole range of 8 bits, the sums can saturate on a processor without VNNI.
        quantization.quantize_dynamic(
            f"{folder}/folded.onnx", f"{folder}/small.onnx", ["MatMul"], per_channel=True, reduce_range=True
        )
        small = onnx.load(f"{folder}/small.onnx")
    if small.ByteSize() > _LARGEST_QUANTIZED_SHARE * model.ByteSize():
        say("Warning: --quantize gains little for a convolutional network in ONNX. It does more for a .tflite file.")
    return small


def _erfc(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """Rewrites erfc, which a transformer's GELU uses and ONNX lacks, as 1 - erf."""
    one = graph.make_const(f"{name}/one", np.array(1, np.float32))
    erf = graph.make_node("Erf", [node.input[0]])
    node.type, node.domain = "Sub", ""
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


def _resize(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """Hides that the new size is a constant. tf2onnx would turn it into a float32 scale, which can lose a pixel."""
    graph.insert_new_node_on_input(node, "Identity", node.input[1])
    Resize.version_11(graph, node)


def runtime(path: str, served: Served) -> Runtime:
    """Returns a function that runs the file in ONNX Runtime, on the CPU."""
    onnxruntime.disable_telemetry_events()
    with graphs.converting("tf2onnx"):
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda images: dict(zip(names, session.run(names, {"pixels": images.astype(np.float32)}), strict=True))
