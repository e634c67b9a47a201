"""An ONNX file, for ONNX Runtime and the many tools that read it."""

import json
from typing import Any

import numpy as np
import onnxruntime
import tensorflow as tf
import tf2onnx

from shardmill import storage
from trainer.serving import graphs
from trainer.serving.checking import Runtime
from trainer.serving.served import Served

_OPSET = 17


def write(served: Served, path: str) -> None:
    """Writes an .onnx file. The file's metadata repeats what lies beside it.

    `tf2onnx.convert` takes the same steps, but it copies the graph with all its weights dozens of times.
    """
    function = served.function.get_concrete_function()
    names = {function.inputs[0].name: "pixels"}
    outputs = dict(zip(sorted(function.structured_outputs), function.outputs, strict=True))
    names |= {outputs[name].name: name for name in served.description["outputs"]}
    entry, *exits = names
    with graphs.converting("tf2onnx"), tf.device("/CPU:0"):
        frozen = tf2onnx.tf_loader.from_function(function, [entry], exits, large_model=True)
        weights = tf2onnx.tf_utils.compress_graph_def(frozen)
        with tf.Graph().as_default() as imported:
            tf.import_graph_def(frozen, name="")
            graph = tf2onnx.tfonnx.process_tf_graph(
                imported,
                opset=_OPSET,
                custom_op_handlers={"Erfc": (_erfc, [])},
                input_names=[entry],
                output_names=exits,
                tensors_to_rename=names,
                const_node_values=weights,
            )
        converted = tf2onnx.optimizer.optimize_graph(graph, catch_errors=False).make_model("shardmill")
    for key, value in served.description.items():
        converted.metadata_props.add(key=key, value=json.dumps(value))
    storage.write(path, converted.SerializeToString())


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
