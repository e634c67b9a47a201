"""A run's `report.html`. Every list is capped, so the page stays small with many classes."""

import math
from collections.abc import Sequence
from typing import Any

from shardmill import pages
from trainer.evaluation.mistakes import Mistakes
from trainer.evaluation.results import Evaluation
from trainer.run.runs import RunConfig

MAX_SLICES = 50
_WIDTH, _HEIGHT = 420, 180


def ticks(low: float, high: float) -> list[float]:
    """Returns about five round numbers that span the range."""
    rough = (high - low or abs(high) or 1) / 5
    power = 10 ** math.floor(math.log10(rough))
    gap = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.floor(low / gap)
    return [number * gap for number in range(first, max(first + 1, math.ceil(high / gap - 1e-9)) + 1)]


def _chart(reports: list[dict[str, Any]], name: str) -> dict[str, Any]:
    lines = {
        line: [(report["step"], report[key]) for report in reports if report.get(key) is not None]
        for line, key in (("train", name), ("eval", f"eval_{name}"), ("validation", f"validation_{name}"))
    }
    values = [value for points in lines.values() for _, value in points]
    across, up = ticks(0, reports[-1]["step"]), ticks(min(values), max(values))

    def x(step: float) -> float:
        return round(_WIDTH * step / across[-1], 1)

    def y(value: float) -> float:
        return round(_HEIGHT * (up[-1] - value) / (up[-1] - up[0]), 1)

    return {
        "name": name.replace("_", " "),
        "across": [(x(step), f"{step:,g}") for step in across],
        "up": [
            (y(value), f"{100 * value:g}%" if name in ("accuracy", "exact_match", "pixel_accuracy") else f"{value:g}")
            for value in up
        ],
        "lines": {line: [(x(step), y(value)) for step, value in points] for line, points in lines.items() if points},
    }


def page(record: RunConfig, result: Evaluation, reports: list[dict[str, Any]], mistakes: Sequence[Mistakes]) -> bytes:
    """Returns the whole page. `reports` are those of `history.json`."""
    objective = result.objective
    options = (
        record.options
        | {name: value for name, value in record.recipe.items() if name in record.options}
        | {"image_size": "x".join(map(str, record.input_shape[1::-1]))}
    )
    # The page shows flags to repeat. A model may scale its default rate, and --epochs excludes --steps.
    options |= {"learning_rate": record.options["learning_rate"]} | (
        {"steps": None} if options["epochs"] is not None else {}
    )
    return pages.render(
        __package__,
        "report.html",
        title=f"{objective.heading} {objective.format(result.score.value)} on {result.split}",
        record=record,
        result=result,
        metrics=result.metrics,
        shown=objective.format,
        options={name: value for name, value in options.items() if value is not None and value is not False},
        charts=[_chart(reports, name) for name in ("loss", objective.training_metric) if reports],
        slices={name: list(scores.items())[:MAX_SLICES] for name, scores in result.slices.items()},
        mistakes=mistakes,
    )
