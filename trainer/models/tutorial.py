"""The classic small network of the TFRecord tutorials, unimproved on purpose."""

import keras
from keras import layers
from keras.initializers import TruncatedNormal

from trainer.models.recipe import Images, Recipe, Task
from trainer.options import TrainOptions


def recipe(task: Task, options: TrainOptions) -> Recipe:
    """Returns a recipe of a thousand steps of a hundred images."""
    return Recipe.resolve(
        task, options, batch_size=100, learning_rate=0.05, augment="none", fewest_steps=1000, steps_per_report=100
    )


def network(recipe: Recipe, sample: Images) -> keras.Model:
    """Returns a network of one convolution and two dense layers."""
    return keras.Sequential(
        [
            keras.Input(tuple(recipe.task.shape)),
            layers.Rescaling(1 / 255),
            layers.Conv2D(32, 3, padding="same", activation="relu", kernel_initializer=TruncatedNormal(stddev=0.1)),
            layers.MaxPooling2D(2, padding="same"),
            layers.Flatten(),
            layers.Dense(100, "sigmoid", kernel_initializer=TruncatedNormal(stddev=1.0)),
            *recipe.task.objective.head(recipe.task.classes, kernel_initializer=TruncatedNormal(stddev=1.0)),
        ]
    )


def compile(model: keras.Model, recipe: Recipe, jit: bool) -> None:
    """Compiles with plain gradient descent."""
    recipe.compile(model, keras.optimizers.SGD(recipe.learning_rate), 0, jit)
