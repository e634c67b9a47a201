"""`--model=photo`: a frozen DINOv2, at the size that gives the most accuracy for its time on a CPU."""

from shardmill.images.shapes import Shape
from trainer.models import frozen
from trainer.models.frozen import compile, network
from trainer.models.recipe import Recipe, Task
from trainer.options import TrainOptions

__all__ = ["compile", "network", "recipe"]

SIDE, LEAST_SIDE = 196, 112
_PATCH = 14


def recipe(task: Task, options: TrainOptions) -> Recipe:
    """Returns a frozen backbone's recipe at this model's size.

    Small images are enlarged less, as that adds only time.
    """
    longer = max(task.shape[:2])
    scale = 1 if options.image_size else min(SIDE, max(LEAST_SIDE, longer)) / longer
    height, width = (max(1, round(side * scale / _PATCH)) * _PATCH for side in task.shape[:2])
    return frozen.recipe(task._replace(shape=Shape(height, width, 3)), options)
