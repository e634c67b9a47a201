"""A run's `report.html`. Every list is capped, so the page stays small with many classes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from shardmill import pages
from trainer.run.runs import Record

MAX_CLASSES, MAX_BREAKDOWN = 30, 50
_WIDTH, _HEIGHT = 420, 180


class Mistake(NamedTuple):
    """A wrong prediction."""

    probability: float
    source: str
    true: str
    predicted: str
    picture: str


def ticks(low: float, high: float) -> list[float]:
    """About five round numbers that span the range."""
    rough = (high - low or abs(high) or 1) / 5
    power = 10 ** math.floor(math.log10(rough))
    gap = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.floor(low / gap)
    return [number * gap for number in range(first, max(first + 1, math.ceil(high / gap - 1e-9)) + 1)]


def _chart(reports: list[dict[str, Any]], name: str) -> dict[str, Any]:
    lines = {
        line: [(report["step"], report[key]) for report in reports if report.get(key) is not None]
        for line, key in (("train", name), ("eval", f"eval_{name}"))
    }
    values = [value for points in lines.values() for _, value in points]
    across, up = ticks(0, reports[-1]["step"]), ticks(min(values), max(values))

    def x(step: float) -> float:
        return round(_WIDTH * step / across[-1], 1)

    def y(value: float) -> float:
        return round(_HEIGHT * (up[-1] - value) / (up[-1] - up[0]), 1)

    return {
        "name": name,
        "across": [(x(step), f"{step:,g}") for step in across],
        "up": [(y(value), f"{100 * value:g}%" if name == "accuracy" else f"{value:g}") for value in up],
        "lines": {line: [(x(step), y(value)) for step, value in points] for line, points in lines.items() if points},
    }


def page(record: Record, results: dict[str, Any], reports: list[dict[str, Any]], mistakes: Sequence[Mistake]) -> bytes:
    """The whole page."""
    used = [
        (number, label, figures)
        for number, (label, figures) in enumerate(results["per_class"].items())
        if figures["examples"] or figures["precision"] is not None
    ]
    weakest = sorted(used, key=lambda entry: entry[2]["recall"] if entry[2]["examples"] else 1)[:MAX_CLASSES]
    options = record.options | record.recipe | {"image_size": "x".join(map(str, record.input_shape[1::-1]))}
    return pages.render(
        __package__,
        "report.html",
        title=f"Accuracy {results['accuracy']:.2%} on {results['split']}",
        record=record,
        results=results,
        options={name: value for name, value in options.items() if value is not None and value is not False},
        charts=[_chart(reports, "loss"), _chart(reports, "accuracy")],
        classes=sorted(weakest),
        left_out=len(used) - len(weakest),
        most_rows=MAX_BREAKDOWN,
        mistakes=mistakes,
    )
