"""An evaluation in a few lines, for people."""

from typing import Any

from shardmill.text import aligned, percent, printable

_WORST_CLASSES, _BREAKDOWN_ROWS = 3, 20


def as_text(results: dict[str, Any]) -> str:
    """What `train` and `evaluate` print."""
    low, high = results["confidence_interval"]
    lines = [
        f"Accuracy: {results['accuracy']:.2%} on {results['examples']:,} {results['split']} records "
        f"(95% interval {low:.1%} to {high:.1%})"
    ]
    unseen = results["unseen"]
    if 0 < unseen["examples"] < results["examples"]:
        lines.append(
            f"Unseen:   {unseen['accuracy']:.2%} on the {unseen['examples']:,} with no copy in the training data"
        )
    flawed = [(row["recall"], label, row["examples"]) for label, row in results["per_class"].items() if row["examples"]]
    worst = [
        f"{label} {recall:.0%} of {count:,}" for recall, label, count in sorted(flawed)[:_WORST_CLASSES] if recall < 1
    ]
    lines.append(
        f"Balanced accuracy: {results['balanced_accuracy']:.2%}"
        + (f". Worst classes: {', '.join(worst)}" if worst else "")
    )
    widths = [max(map(len, pair)) for pair in zip(results["first_true"], results["first_predicted"], strict=True)]
    lines += [
        "True:      " + " ".join(map(str.ljust, results["first_true"], widths)),
        "Predicted: " + " ".join(map(str.ljust, results["first_predicted"], widths)),
    ]
    closing = [*(f"Warning: {warning}" for warning in results["warnings"]), f"Report: {results['report']}"]
    tables = [
        _confidence(results["calibration"]),
        *([_breakdown(**results["breakdown"])] if "breakdown" in results else []),
    ]
    return "\n".join([*map(printable, lines), *tables, *map(printable, closing)])


def _confidence(calibration: dict[str, Any]) -> str:
    rows, error = calibration["thresholds"], calibration["error"]
    heading = "Confidence" + (f" (calibration error {error or 0:.3f})" if error is not None else "")
    table = [
        ["at least", *(f"{row['min_confidence']:g}" for row in rows)],
        *([name, *(percent(row[name]) for row in rows)] for name in ("kept", "accuracy")),
    ]
    return f"{heading}{', not calibrated' * (not calibration['is_calibrated'])}:\n{aligned(table)}"


def _breakdown(by: str, rows: list[dict[str, Any]]) -> str:
    table = [[row["value"], row["examples"], percent(row["accuracy"])] for row in rows[:_BREAKDOWN_ROWS]]
    rest = f"\n  ({len(rows) - _BREAKDOWN_ROWS:,} more; --json lists all)" * (len(rows) > _BREAKDOWN_ROWS)
    return f"By {printable(by)}, the weakest first:\n{aligned([['', 'records', 'accuracy'], *table])}{rest}"
