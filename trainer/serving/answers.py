"""What `predict` prints."""

import base64
import json
from typing import Any

from shardmill.images import pictures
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
        for box in result.get("boxes", []):
            corners = ", ".join(f"{side:.0f}" for side in box["box"])
            lines.append(printable(f"  {box['label']} {box['score']:.1%} at {corners}") + "\n")
    return "".join(lines)


def as_csv(results: list[dict[str, Any]]) -> str:
    """Returns a row for each file, or for each box. `label_1` is the guess behind a "not sure"."""
    rows = []
    for result in results:
        row = {name: result.get(name, "") for name in ("path", "label", "probability", "error")}
        row |= {"label": result["number"]} if "number" in result else {}
        row |= {"label_1": result["top"][0]["label"]} if "is_sure" in result and "top" in result else {}
        for place, guess in enumerate(result.get("top", [])[1:], 2):
            row |= {f"{name}_{place}": value for name, value in guess.items()}
        row |= {} if result.get("unfamiliar") is None else {"unfamiliar": result["unfamiliar"]}
        rows += [row | _box_cells(box) for box in result.get("boxes", [])] or [row]
    header = list(dict.fromkeys(name for row in rows for name in row))
    return csv_text([header, *([row.get(name, "") for name in header] for row in rows)])


def _box_cells(box: dict[str, Any]) -> dict[str, Any]:
    corners = dict(zip(("xmin", "ymin", "xmax", "ymax"), (round(side, 2) for side in box["box"]), strict=True))
    return {"label": box["label"], "probability": box["score"]} | corners


def as_json(results: list[dict[str, Any]]) -> str:
    """Returns a list of the results. A mask is given as a PNG file in base64."""
    return json.dumps(results, default=lambda ids: base64.b64encode(pictures.encode(ids[..., None], "png")).decode())
