"""Every number that training needs, resolved once from the data's shape and size and the user's options."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
from numpy.typing import NDArray

from shardmill.images.shapes import Shape
from trainer.objectives import Objective
from trainer.objectives.single_class import Classification
from trainer.options import TrainOptions

Images = NDArray[np.uint8]  # batch x height x width x channels


class Task(NamedTuple):
    """What there is to learn from."""

    shape: Shape
    classes: int  # The number of outputs, which is 1 for a number.
    records: int
    class_sizes: tuple[int, ...] = ()  # The records of each class, if they are known.
    objective: Objective = Classification()

    def outputs(self, features: Any, **dense_settings: Any) -> Any:
        """Applies the objective's last layers to a network's features."""
        return functools.reduce(
            lambda x, layer: layer(x), self.objective.head(self.classes, **dense_settings), features
        )

    @property
    def absent(self) -> list[int]:
        """The classes that have no records to learn from."""
        return [number for number, size in enumerate(self.class_sizes) if not size]


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The resolved numbers of one run."""

    task: Task
    options: TrainOptions
    batch_size: int
    steps: int
    learning_rate: float
    augment: str
    steps_per_report: int
    keeps_loss: bool = False  # Whether the loss and the optimizer are those that a user compiled the model with.
    activation: str | None = None  # What turns the network's outputs into probabilities, if they are logits.

    @classmethod
    def resolve(
        cls,
        task: Task,
        options: TrainOptions,
        *,
        batch_size: int,
        learning_rate: float,
        augment: str = "shift",
        epochs: float = 0,
        fewest_steps: int = 1,
        steps_per_report: int | None = None,
    ) -> "Recipe":
        """Returns the recipe from a model's defaults and the user's options, which outrank them."""
        batch_size = min(options.batch_size or batch_size, task.records)
        per_epoch = task.records // batch_size
        usual = max(fewest_steps, math.ceil(epochs * per_epoch))
        steps = options.steps or (usual if options.epochs is None else options.epochs * per_epoch)
        return cls(
            task,
            options,
            batch_size,
            steps,
            options.learning_rate or learning_rate,
            (options.augment or augment) if steps else "none",
            steps_per_report or min(max(per_epoch, steps // 30, 10), 1000),
        )

    def compile(self, model: keras.Model, optimizer: Any, smoothing: float, jit: bool) -> None:
        """Compiles a model with the objective's loss and training metric. `smoothing` is the label smoothing."""
        loss = functools.partial(self.task.objective.loss, smoothing=smoothing, class_weights=self.class_weights)
        self.compile_with(model, optimizer, lambda targets, outputs: loss(targets, outputs), jit)

    def compile_with(self, model: keras.Model, optimizer: Any, loss: Callable[[Any, Any], Any], jit: bool) -> None:
        """Compiles a model with any loss, and with the objective's training metric."""
        metric = keras.metrics.MeanMetricWrapper(self.scores, self.task.objective.training_metric)
        model.compile(optimizer, loss, metrics=[metric], jit_compile=jit)

    def scores(self, targets: Any, outputs: Any) -> Any:
        """Returns each record's part in the training metric, from the network's own outputs."""
        return self.task.objective.training_scores(targets, keras.activations.get(self.activation)(outputs))

    @property
    def shift(self) -> int:
        """The largest shift in pixels. A model that sees each image many times needs more variety."""
        side = min(self.task.shape[:2])
        if self.steps > 20 * self.steps_per_epoch:
            return side // 8
        return side // (14 if self.task.records < 20_000 else 16)

    @property
    def cutout(self) -> int:
        """The side of a square that is blanked in each image. Only the wide network overfits enough to gain by it."""
        return min(self.task.shape[:2]) * 3 // 8 if self.options.preset == "wide" else 0

    @property
    def mixes(self) -> bool:
        """Whether images and their targets are blended. A user's own loss may not take blended targets."""
        return self.augment == "strong" and self.task.objective.can_mix and not self.keeps_loss

    @property
    def class_weights(self) -> NDArray[np.float32]:
        """How much a record of each class counts in the loss. Over all records the mean is 1."""
        sizes = np.array(self.task.class_sizes, np.float32)
        if not self.options.balance:
            return np.ones(self.task.classes, np.float32)
        return (sizes.sum() / np.count_nonzero(sizes) / np.maximum(sizes, 1)).astype(np.float32)

    @property
    def steps_per_epoch(self) -> int:
        return self.task.records // self.batch_size
