"""A LiteRT file, for phones and small computers."""

import os
import tempfile
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from shardmill import storage
from trainer import startup
from trainer.run.runs import Run
from trainer.serving import graphs
from trainer.serving.checking import Runtime


def write(model: keras.Model, run: Run, path: str, quantize: bool = False) -> None:
    """Writes a .tflite file. Quantizing stores the weights in 8 bits. The input and the output stay float32."""
    with tempfile.TemporaryDirectory() as folder, graphs.converting("LiteRT's converter"):
        tf.saved_model.save(graphs.holding_weights(model), folder, graphs.from_pixels(model, run))
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.optimizations = [tf.lite.Optimize.DEFAULT] if quantize else []
        converted = converter.convert()
    storage.write(path, converted)


def runtime(path: str, run: Run) -> Runtime:
    """Returns a function that runs the file in LiteRT's own interpreter."""
    name = run.objective().output_name
    with startup.native_log_hidden():
        signature = Interpreter(path, num_threads=os.cpu_count()).get_signature_runner()

    def predict(images: Any) -> Any:
        with startup.native_log_hidden():
            return signature(pixels=images.astype(np.float32))[name]

    return predict
