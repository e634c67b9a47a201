"""A LiteRT file, for phones and small computers."""

import os
import tempfile
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils

from shardmill import storage
from trainer import startup
from trainer.serving import graphs
from trainer.serving.checking import Runtime
from trainer.serving.served import Served


def write(served: Served, path: str, quantize: bool = False) -> None:
    """Writes a .tflite file. Quantizing stores the weights in 8 bits. The input and the outputs stay float32."""
    with tempfile.TemporaryDirectory() as folder, graphs.converting("LiteRT's converter"):
        tf.saved_model.save(graphs.holding_weights(served.model), folder, served.function)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.optimizations = [tf.lite.Optimize.DEFAULT] if quantize else []
        model = flatbuffer_utils.convert_bytearray_to_object(converter.convert())
    # The converter orders the outputs as it likes, and callers take the probabilities from the first.
    tensors = {output.name.decode(): output.tensorIndex for output in model.signatureDefs[0].outputs}
    model.subgraphs[0].outputs = [tensors[name] for name in served.description["outputs"]]
    model.signatureDefs[0].outputs.sort(key=lambda output: model.subgraphs[0].outputs.index(output.tensorIndex))
    storage.write(path, bytes(flatbuffer_utils.convert_object_to_bytearray(model)))


def runtime(path: str, served: Served) -> Runtime:
    """Returns a function that runs the file in LiteRT's own interpreter."""
    with startup.native_log_hidden():
        signature = Interpreter(path, num_threads=os.cpu_count()).get_signature_runner()

    def predict(images: Any) -> Any:
        with startup.native_log_hidden():
            return signature(pixels=images.astype(np.float32))

    return predict
