"""What `predict` prints."""

from typing import Any

from shardmill.text import csv_text, printable


def as_text(results: list[dict[str, Any]]) -> str:
    """A line for each file."""
    lines = []
    for result in results:
        guesses = ", ".join(f"{guess['label']} {guess['probability']:.1%}" for guess in result.get("top", []))
        answer = guesses if result.get("is_sure", True) else f"{result['label']} ({guesses})"
        lines.append(printable(f"{result['path']}: {answer or 'unreadable, as ' + result['error']}") + "\n")
    return "".join(lines)


def as_csv(results: list[dict[str, Any]]) -> str:
    """A row for each file. The second label and those after it follow the `error` column."""
    top = max((len(result.get("top", [])) for result in results), default=1)
    header = ["path", "label", "probability", "error"]
    rows = [
        [
            *(result.get(name, "") for name in header),
            *(cell for guess in result.get("top", [])[1:] for cell in guess.values()),
        ]
        for result in results
    ]
    header += [f"{name}_{place}" for place in range(2, top + 1) for name in ("label", "probability")]
    return csv_text([header, *(row + [""] * (len(header) - len(row)) for row in rows)])
