"""What a network learns from: the pixels of a dataset, or a frozen backbone's features of them."""

import math
from collections.abc import Iterator

import keras
import numpy as np

from shardmill.format import index
from trainer.input import batching, features, truths
from trainer.input.shards import SplitReader
from trainer.models.recipe import Recipe
from trainer.progress import Progress
from trainer.training import feeding
from trainer.training.feeding import Chunk, LabelledArrays

_BATCH_VALUES = 2_000_000


class Pixels:
    """Images as inputs. They are decoded once if they fit on the device, and otherwise again in each epoch."""

    precision = "float32"

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self.input_bytes = math.prod(recipe.task.shape)

    def first(self, records: SplitReader, count: int) -> LabelledArrays:
        """Returns the first inputs of a split, which are a fair sample since a dataset is stored shuffled."""
        count, shape = min(count, records.split.records), self._recipe.task.shape
        inputs, targets = np.empty((count, *shape), np.uint8), []
        size = max(1, _BATCH_VALUES // self.input_bytes)
        with records.naming_damage(), Progress("Reading", count) as progress:
            for number, (images, labels) in enumerate(batching.in_order(records, self._recipe, size, count)):
                inputs[number * size :][:size] = images
                targets.append(labels)
                progress.advance(len(labels))
        return LabelledArrays(inputs, np.concatenate(targets))

    def feed(self, records: SplitReader, step: int) -> Iterator[Chunk]:
        """Returns the loop's chunks, from `step` on."""
        recipe = self._recipe
        if recipe.task.records * self.input_bytes <= feeding.RESIDENT_BYTES:
            return feeding.from_arrays(
                self.first(records, recipe.task.records), recipe, step, batching.orders(recipe, step)
            )
        chunks = batching.for_training(records, recipe, step, feeding.steps_per_chunk(recipe, self.input_bytes))
        return (feeding.in_order(images, labels, recipe) for images, labels in chunks)


class Features:
    """A frozen backbone's features as inputs. They are read from a file if they do not fit on the device."""

    def __init__(self, recipe: Recipe, backbone: keras.Model, precision: str) -> None:
        self._recipe, self.backbone, self.precision = recipe, backbone, precision
        self.input_bytes = 4 * math.prod(backbone.output_shape[1:])
        self._splits: dict[str, LabelledArrays] = {}

    def first(self, records: SplitReader, count: int) -> LabelledArrays:
        """Returns the first inputs of a split."""
        return LabelledArrays(*(array[:count] for array in self._whole(records)))

    def _whole(self, records: SplitReader) -> LabelledArrays:
        """All of a split is computed at once, since training or evaluating will need it."""
        if records.name not in self._splits:
            dataset = records.dataset
            rows = index.split_rows(dataset, records.name, [*features.COLUMNS, "label"])
            with records.naming_damage():
                fit = dataset.manifest.options["fit"]
                # Evaluating needs the features of the saved model, which is in float32.
                precision = "float32" if records.name == "eval" else self.precision
                vectors = features.cached_features(self.backbone, precision, dataset, rows, fit)
                targets = truths.training_targets(self._recipe.task.objective, dataset, rows, self._recipe.task.shape)
            self._splits[records.name] = LabelledArrays(vectors, targets)
        return self._splits[records.name]

    def feed(self, records: SplitReader, step: int) -> Iterator[Chunk]:
        """Returns the loop's chunks, from `step` on."""
        recipe = self._recipe
        return feeding.from_arrays(self._whole(records), recipe, step, feeding.shuffled(recipe, step))
