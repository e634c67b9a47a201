"""`shardmill.Predictor` runs an exported ONNX or LiteRT model on images."""

import concurrent.futures
import functools
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

import loky
import msgspec
import numpy as np

from shardmill import storage
from shardmill.errors import ShardmillError, UsageError
from shardmill.images import pictures, transforms
from shardmill.options import parsed, whole_number
from shardmill.prediction import core, inputs, runtimes
from shardmill.prediction.description import Description, Outputs

_CHUNKS_PER_THREAD = 32  # Enough that the threads finish at about the same time.


class Predictor:
    """Loads an .onnx or .tflite file that `export` wrote. It may be called from several threads.

    A list of images is shared among `threads` threads, by default one for each core. `transform` is the function that
    the model's dataset was built with, if there was one, or its name as module:function.
    """

    def __init__(self, model: str | os.PathLike[str], *, threads: int | None = None, transform: Any = None) -> None:
        self._path = path = storage.normalise(model)
        runtime, data = runtimes.runtime_for(path), storage.at(path).read_if_present(path)
        if data is None:
            raise UsageError(f"There is no model at {path}. Check the path.")
        try:
            self._run: runtimes.Runtime = runtime(data)
        except ShardmillError:
            raise
        except Exception as error:  # Each runtime has errors of its own.
            raise ShardmillError(f"{path} is damaged or is no model ({error}). Export it again.") from None
        self.checksum = runtimes.checksum(data)
        self.description = self._described()
        self.transform = transforms.for_model(self.description.image_options, transform, path)
        self._thread_count = parsed("threads", threads or loky.cpu_count(), whole_number(1, 1024))
        self._pools: dict[int, concurrent.futures.Executor] = {}  # By process, since threads do not survive a fork.

    def _described(self) -> Description:
        """Reads the description in the model's metadata, or else the one beside it, and holds it against the model."""
        is_link = os.path.islink(self._path) and not os.path.exists(f"{self._path}.json")
        beside = f"{os.path.realpath(self._path) if is_link else self._path}.json"
        data, metadata = storage.at(beside).read_if_present(beside), self._run.metadata
        if "preparation" not in metadata and data is None:
            raise ShardmillError(
                f"{beside} is missing. `export` writes it beside the model, with the labels and the way to prepare an "
                "image. Copy it too, or export again."
            )
        # A file that holds its own checksum has been checked already.
        is_unchecked = runtimes.OWN_CHECKSUM not in metadata
        if is_unchecked and data and b'"model_xxh3_128"' in data and self.checksum.encode() not in data:
            raise ShardmillError(
                f"{beside} describes another model than {self._path}, or that file is damaged. Copy both files of one "
                "export again."
            )
        where = f"The description in {self._path}" if "preparation" in metadata else beside
        try:
            inside = {name: metadata[name] for name in Description.__struct_fields__ if name in metadata}
            fields = {name: json.loads(text) for name, text in inside.items()} or json.loads(data or b"")
            description = msgspec.convert(fields, Description)
            _ = description.image_options
            description.check(self._run(np.zeros(description.shape, np.float32)))
        except Exception as error:  # Each runtime has errors of its own for an input of the wrong shape.
            raise ShardmillError(f"{where} is damaged or does not fit the model ({error}). Export again.") from None
        return description

    @property
    def class_names(self) -> list[str]:
        """The name of each label, at the position that is its id."""
        return list(self.description.labels)

    def __call__(self, images: Any, *, top: int = 3, features: bool = False, fields: Any = None) -> Any:
        """Returns a dict for one image, and a list of them for a list or a batch.

        An image is a path, a file's bytes, a PIL image or a uint8 array. Its dict has the `label`, its `probability`,
        the `top` labels, `unfamiliar` and the image's `digest`, or else an `error`. Tags add `tags`, and a number
        has `number`. A detector gives `boxes` and a segmenter a `mask`, in the pixels of the upright original. With
        `features` it also has that vector. `fields` is the dict that a transform gets, or a list of them.
        """
        is_one = inputs.is_one_image(images)
        found = self.answers(core.questions([images] if is_one else list(images), fields), top, features)
        return found[0] if is_one else found

    def answers(self, asked: Sequence[core.Question], top: int, features: bool) -> list[dict[str, Any]]:
        """Does the work of a call."""
        if features and "features" not in self.description.outputs:
            raise UsageError(f"{self._path} gives no features. Export it again. A model of your own has none to give.")
        answer = functools.partial(self._answer, top=parsed("top", top, whole_number(1)), features=features)
        if len(asked) == 1:
            return [answer(asked[0])]
        # Handing a thread one image at a time would cost a small model nearly a tenth of its speed.
        size = 1 + len(asked) // (self._thread_count * _CHUNKS_PER_THREAD)
        chunks = (asked[start : start + size] for start in range(0, len(asked), size))
        pool = self._pools.setdefault(os.getpid(), concurrent.futures.ThreadPoolExecutor(self._thread_count))
        return [one for found in pool.map(lambda chunk: list(map(answer, chunk)), chunks) for one in found]

    def _answer(self, question: core.Question, top: int, features: bool) -> dict[str, Any]:
        return core.answers(self.description, self._outputs, self.transform, [question], top, features)[0]

    def _outputs(self, stored: list[pictures.Picture]) -> Iterator[Outputs]:
        (height, width, channels), fit = self.description.shape, self.description.image_options.fit
        for picture in stored:
            pixels = pictures.with_channels(pictures.fit(picture.pixels(), width, height, fit), channels)
            yield self._run(pixels.astype(np.float32))
