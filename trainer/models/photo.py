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
    side = max(task.shape[:2])
    if not options.image_size:
        side = min(SIDE, max(LEAST_SIDE, side))
    side = max(1, round(side / _PATCH)) * _PATCH
    return frozen.recipe(task._replace(shape=Shape(side, side, 3)), options)
