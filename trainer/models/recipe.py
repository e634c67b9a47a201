"""Every number that training needs, settled once from the data's shape and size and the user's options."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainer.options import TrainOptions

Images = NDArray[np.uint8]  # batch x height x width x channels


class Shape(NamedTuple):
    """The shape of one image."""

    height: int
    width: int
    channels: int


class Task(NamedTuple):
    """What there is to learn from."""

    shape: Shape
    classes: int
    records: int
    absent: tuple[int, ...] = ()  # The classes that have no records to learn from.


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The settled numbers of one run."""

    task: Task
    options: TrainOptions
    batch_size: int
    steps: int
    learning_rate: float
    augment: str
    steps_per_report: int

    @classmethod
    def settle(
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
        """A model gives its own defaults, and the user's options outrank them."""
        batch_size = min(options.batch_size or batch_size, task.records)
        per_epoch = task.records // batch_size
        steps = options.steps or (options.epochs or 0) * per_epoch or max(fewest_steps, math.ceil(epochs * per_epoch))
        return cls(
            task,
            options,
            batch_size,
            steps,
            options.learning_rate or learning_rate,
            options.augment or augment,
            steps_per_report or min(max(per_epoch, steps // 30, 10), 1000),
        )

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
    def steps_per_epoch(self) -> int:
        return self.task.records // self.batch_size
