"""A frozen backbone with 8-bit weights, in LiteRT. On a CPU that is much faster than float32."""

import concurrent.futures
import queue
from collections.abc import Callable
from typing import Any

import keras
import loky
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray

from trainer import startup


def convert(backbone: keras.Model) -> bytes:
    """Returns a .tflite file that takes one image. A fixed batch lets LiteRT hand the whole graph to XNNPACK."""
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    signature = [tf.TensorSpec([1, *backbone.input_shape[1:]])]
    function = tf.function(lambda pixels: backbone(pixels, training=False), signature, autograph=False)
    with startup.native_log_hidden():
        frozen = convert_variables_to_constants_v2(function.get_concrete_function())
        converter = tf.lite.TFLiteConverter.from_concrete_functions([frozen])
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        return converter.convert()


def runner(model: bytes) -> Callable[[Any], NDArray[np.float32]]:
    """Returns a function from a batch of images to their features. Each core takes whole images."""
    pool = concurrent.futures.ThreadPoolExecutor(loky.cpu_count())
    idle: queue.SimpleQueue[Interpreter] = queue.SimpleQueue()
    with startup.native_log_hidden():
        for _ in range(loky.cpu_count()):
            interpreter = Interpreter(model_content=model, num_threads=1)
            interpreter.allocate_tensors()
            idle.put(interpreter)

    def features(image: Any) -> NDArray[np.float32]:
        interpreter = idle.get()
        try:
            interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image[None].astype(np.float32))
            interpreter.invoke()
            return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])[0]
        finally:
            idle.put(interpreter)

    return lambda images: np.stack(list(pool.map(features, images)))
