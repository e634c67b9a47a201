"""What a network learns from: the pixels of a dataset, or a frozen backbone's features of them."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Self, cast

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf

from shardmill.format.manifest import Dataset
from trainer import models
from trainer.devices import Devices
from trainer.input import batching, disk_arrays, features, truths
from trainer.input.shards import SplitReader
from trainer.models import own, saved
from trainer.models.recipe import Images, Recipe
from trainer.options import TrainOptions
from trainer.progress import Progress, say
from trainer.training import augment, feeding, memory
from trainer.training.feeding import Chunk, LabelledArrays
from trainer.training.warm_start import InitRun

COLUMNS = [*features.COLUMNS, "label"]  # Of the index.
_BATCH_VALUES, _SAMPLE_BYTES, _IMAGES_SHOWN = 2_000_000, 4_000_000, 16


class Pixels:
    """Images as inputs. They are decoded once if they fit on the device, and otherwise again in each epoch."""

    backbone: keras.Model | None = None
    precision = "float32"

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self.input_bytes = math.prod(recipe.task.shape)

    @classmethod
    def of(cls, recipe: Recipe, dataset: Dataset, devices: Devices, earlier: InitRun | None = None) -> Self:
        """Returns the inputs of a run, which may go on from an earlier one."""
        return cls(recipe)

    @staticmethod
    def suited(devices: Devices, options: TrainOptions) -> Devices:
        """Returns the devices, with the precision and the replicas that the model can use."""
        if options.init or own.is_named(options.model):  # Saved layers stay float32, and not every layer can be mixed.
            return dataclasses.replace(devices, precision="float32")
        return devices

    @property
    def sample_size(self) -> int:
        """From so many inputs a model may take its first weights."""
        return max(1, _SAMPLE_BYTES // self.input_bytes)

    def network_from(self, earlier: InitRun, labels: list[str]) -> keras.Model:
        """Returns the part of an earlier run's model that takes these inputs."""
        return earlier.saved.fine_tuning(earlier.network(labels))

    def check_memory(self, model: keras.Model, devices: Devices) -> None:
        """Raises if training would not fit in this machine's memory."""
        if not devices.is_gpu:
            memory.check(model, self._recipe)

    def preview(self, sample: LabelledArrays) -> Images | None:
        """Returns a few images as the network sees them in training."""
        numbers = augment.augmentations(self._recipe, range(1))[0, : min(_IMAGES_SHOWN, len(sample.inputs))]
        images, targets = (array[: len(numbers)].astype(np.float32) for array in sample)
        return np.asarray(augment.augmented(images, targets, numbers, self._recipe)[0]).round().astype(np.uint8)

    def at(self, dataset: Dataset, rows: pa.Table, precision: str = "float32") -> LabelledArrays:
        """Returns the inputs and the targets of these rows of the index. They may be larger than memory."""
        task, size = self._recipe.task, max(1, _BATCH_VALUES // self.input_bytes)
        pixels = disk_arrays.on_disk((len(rows), *task.shape), np.uint8)
        batches = batching.images_at(dataset, rows, task.shape, dataset.manifest.options["fit"], size)
        with Progress("Reading", len(rows)) as progress:
            for number, images in enumerate(batches):
                pixels[number * size :][:size] = images
                progress.advance(len(images))
        return LabelledArrays(pixels, truths.training_targets(task.objective, dataset, rows, task.shape))

    def first(self, records: SplitReader, count: int) -> LabelledArrays:
        """Returns the first inputs of a split, which are a fair sample since a dataset is stored shuffled."""
        count, shape = min(count, records.count), self._recipe.task.shape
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


class Features(Pixels):
    """A frozen backbone's features as inputs. They are read from a file if they do not fit on the device."""

    def __init__(self, recipe: Recipe, backbone: keras.Model, precision: str) -> None:
        self._recipe, self.backbone, self.precision = recipe, backbone, precision
        self.input_bytes = 4 * math.prod(backbone.output_shape[1:])
        self._splits: dict[str, LabelledArrays] = {}

    @classmethod
    def of(cls, recipe: Recipe, dataset: Dataset, devices: Devices, earlier: InitRun | None = None) -> Self:
        if recipe.options.augment not in (None, "none"):
            say("Warning: --augment has no effect, since a frozen backbone sees each image once.")
        family = models.FAMILIES[dataset.manifest.target]
        backbone = cast(saved.BackboneAndHead, earlier.saved).backbone if earlier else family.backbone(recipe)
        return cls(recipe, backbone, features.precision_for(recipe.options, dataset, devices.is_gpu))

    @staticmethod
    def suited(devices: Devices, options: TrainOptions) -> Devices:
        """Cached features are shared between runs, and a head is too small to gain by anything."""
        return Devices(devices.name, tf.distribute.get_strategy())

    def network_from(self, earlier: InitRun, labels: list[str]) -> keras.Model:
        return earlier.network(labels)

    def check_memory(self, model: keras.Model, devices: Devices) -> None:
        """A head always fits."""

    def preview(self, sample: LabelledArrays) -> Images | None:
        return None

    def at(self, dataset: Dataset, rows: pa.Table, precision: str = "float32") -> LabelledArrays:
        task, fit = self._recipe.task, dataset.manifest.options["fit"]
        vectors = features.cached_features(self.backbone, precision, dataset, rows, fit)
        return LabelledArrays(vectors, truths.training_targets(task.objective, dataset, rows, task.shape))

    def first(self, records: SplitReader, count: int) -> LabelledArrays:
        return LabelledArrays(*(array[:count] for array in self._whole(records)))

    def _whole(self, records: SplitReader) -> LabelledArrays:
        """All of a split is computed at once, since training or evaluating will need it."""
        if records.name not in self._splits:
            # Evaluating needs the features of the saved model, which is in float32.
            precision = "float32" if records.name == "eval" else self.precision
            with records.naming_damage():
                self._splits[records.name] = self.at(records.dataset, records.rows(COLUMNS), precision)
        return self._splits[records.name]

    def feed(self, records: SplitReader, step: int) -> Iterator[Chunk]:
        recipe = self._recipe
        return feeding.from_arrays(self._whole(records), recipe, step, feeding.shuffled(recipe, step))


def kind_for(options: TrainOptions) -> type[Pixels]:
    """Returns what a model with these options learns from."""
    return Features if options.is_frozen else Pixels
