"""`--patience`: stops when the validation loss no longer falls, and keeps the best weights."""

from collections.abc import Iterator
from typing import Any

import keras

from trainer.models.recipe import Recipe
from trainer.run.history import LogEntry
from trainer.training import loop
from trainer.training.feeding import LabelledArrays


def best(history: list[LogEntry]) -> LogEntry | None:
    """Returns the first report with the lowest validation loss, if any has one."""
    validated = (report for report in history if report.validation_loss is not None)
    return min(validated, key=lambda report: report.validation_loss or 0, default=None)


def stopping_early(
    model: keras.Model,
    recipe: Recipe,
    steps: loop.Steps,
    validation: LabelledArrays,
    history: list[LogEntry],
    best_weights: list[Any],
    reports: Iterator[LogEntry],
) -> Iterator[LogEntry]:
    """Passes on the loop's reports with their validation loss, and leaves the model with its best weights.

    `history` has the reports up to now. `best_weights` is kept up to date in place, for the checkpoints.
    """
    history, patience = list(history), (recipe.options.patience or 0) * recipe.steps_per_epoch

    def is_over() -> bool:
        lowest = best(history)
        return lowest is not None and history[-1].step - lowest.step >= patience

    while not is_over() and (report := next(reports, None)):
        history.append(report._replace(validation_loss=loop.measured(model, recipe, steps, validation)[0]))
        if best(history) is history[-1]:
            best_weights[:] = model.get_weights()
        yield history[-1]
    model.set_weights(best_weights)
