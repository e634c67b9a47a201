"""A run's `report.html`. Every list is capped, so the page stays small with many classes."""

from collections.abc import Sequence
from typing import Any

from shardmill import pages
from trainer.run.runs import Record

MAX_CLASSES = 30
_WIDTH, _HEIGHT = 440, 160


def _curve(reports: list[dict[str, Any]], name: str) -> dict[str, Any]:
    values = [report[name] for report in reports]
    low, high, last = min(values), max(values), reports[-1]["step"]
    points = (
        f"{_WIDTH * report['step'] / last:.1f},{_HEIGHT * (high - value) / (high - low or 1):.1f}"
        for report, value in zip(reports, values, strict=True)
    )
    return {"name": name, "low": low, "high": high, "last": last, "points": " ".join(points)}


def page(record: Record, results: dict[str, Any], reports: list[dict[str, Any]], mistakes: Sequence[Any]) -> bytes:
    """The whole page."""
    used = [
        (number, label, figures)
        for number, (label, figures) in enumerate(results["per_class"].items())
        if figures["examples"] or figures["precision"] is not None
    ]
    weakest = sorted(used, key=lambda entry: entry[2]["recall"] if entry[2]["examples"] else 1)[:MAX_CLASSES]
    return pages.render(
        __package__,
        "report.html",
        title=f"Accuracy {results['accuracy']:.2%} on {results['split']}",
        record=record,
        results=results,
        curves=[_curve(reports, "loss"), _curve(reports, "accuracy")],
        classes=sorted(weakest),
        left_out=len(used) - len(weakest),
        mistakes=mistakes,
    )
