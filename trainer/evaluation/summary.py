"""An evaluation in a few lines, for people."""

from typing import Any

from shardmill.text import aligned, counted, printable
from trainer.evaluation.results import Evaluation
from trainer.objectives import Objective

_SLICES_SHOWN = 20


def as_text(result: Evaluation, model: str) -> str:
    """Returns what `train` and `evaluate` print. As its tutorials do, the tutorial model shows a few answers."""
    score, everything, shown = result.score, result.with_seen, result.objective.format
    interval = " to ".join(map(shown, score.confidence_interval or []))
    lines = [
        f"{result.objective.heading}: {shown(score.value)} on {score.examples:,} {result.split} records "
        + (f"(95% interval {interval})" if interval else "(they are all one cluster, so there is no interval)")
    ]
    if seen := everything.examples - score.examples:
        lines.append(
            f"That leaves out {counted(seen, 'record')} with a copy or a group in the training data. With those it "
            f"would be {shown(everything.value)}."
        )
    lines += [cross_validation_line(result.objective, result.cross_validation)] if result.cross_validation else []
    lines += [*result.metrics.headline(), *result.metrics.first_answers() * (model == "tutorial")]
    lines += [*result.metrics.tables(), *(_slices(result, name) for name in result.slices)]
    warnings, first = [printable(f"Warning: {warning}") for warning in result.warnings], int(bool(result.failure))
    return "\n".join([*warnings[:first], *lines, *warnings[first:], printable(f"Report: {result.report}")])


def cross_validation_line(objective: Objective, found: dict[str, Any]) -> str:
    """Returns the result of `train --folds` in a sentence."""
    return (
        f"Cross-validated on {found['examples']:,} records: {objective.format(found['mean'])}, with a standard "
        f"deviation of {objective.format(found['std'])} over {len(found['scores'])} folds"
    )


def _slices(result: Evaluation, name: str) -> str:
    shown = result.objective.format
    rows = [
        [value, score.examples, shown(score.value), " to ".join(map(shown, score.confidence_interval or [])) or "-"]
        for value, score in result.slices[name].items()
    ]
    table = aligned([["", "records", result.objective.title, "95% interval"], *rows[:_SLICES_SHOWN]])
    rest = f"\n  ({len(rows) - _SLICES_SHOWN:,} more; --json lists all)" if len(rows) > _SLICES_SHOWN else ""
    return f"By {printable(name)}, the weakest first:\n{table}{rest}"
