"""What `predict` prints."""

from typing import Any

from shardmill.text import csv_text, printable


def as_text(results: list[dict[str, Any]]) -> str:
    """Returns a line for each file."""
    lines = []
    for result in results:
        guesses = ", ".join(f"{guess['label']} {guess['probability']:.1%}" for guess in result.get("top", []))
        is_evident = guesses and result["label"] == result["top"][0]["label"]
        answer = guesses if is_evident else result.get("label", "") + (f" ({guesses})" if guesses else "")
        answer += ". It is unlike the training data." if result.get("unfamiliar") else ""
        lines.append(printable(f"{result['path']}: {answer or 'unreadable, as ' + result['error']}") + "\n")
    return "".join(lines)


def as_csv(results: list[dict[str, Any]]) -> str:
    """Returns a row for each file. Further columns follow `error`, and `label_1` is the guess behind a "not sure"."""
    rows = []
    for result in results:
        row = {name: result.get(name, "") for name in ("path", "label", "probability", "error")}
        row |= {"label": result["number"]} if "number" in result else {}
        row |= {"label_1": result["top"][0]["label"]} if "is_sure" in result else {}
        for place, guess in enumerate(result.get("top", [])[1:], 2):
            row |= {f"{name}_{place}": value for name, value in guess.items()}
        row |= {} if result.get("unfamiliar") is None else {"unfamiliar": result["unfamiliar"]}
        rows.append(row)
    header = list(dict.fromkeys(name for row in rows for name in row))
    return csv_text([header, *([row.get(name, "") for name in header] for row in rows)])
