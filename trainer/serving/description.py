"""What a program needs to know beside an exported model."""

from typing import Any

from trainer.run import runs


def describe(run: runs.Run) -> dict[str, Any]:
    """Returns the content of the JSON file that goes with an export."""
    record, objective = run.record, run.objective()
    height, width, channels = record.input_shape
    how = {
        "crop": "scale it to cover {} with antialiasing, and keep the middle",
        "pad": "scale it to fit within {} with antialiasing, and centre it on black",
        "stretch": "scale it to {} with antialiasing",
    }[record.image_options["fit"]]
    sizes = dict.fromkeys(filter(None, [record.image_options["size"], f"{width}x{height}"]))
    steps = ["turn the image upright by its EXIF orientation", "lay anything transparent over white"]
    steps += [
        *map(how.format, sizes),
        "convert it to grey" if 1 in (channels, record.image_options["channels"]) else "convert it to RGB",
    ]
    return {
        "target": record.target,
        "labels": record.labels,
        "tag_thresholds": objective.calibration.thresholds,
        "input": {"shape": [None, height, width, channels], "layout": "NHWC", "dtype": "float32", "range": [0, 255]},
        "output": "the probability of each of the labels" if record.labels else "the number",
        "preparation": {"fit": record.image_options["fit"], "steps": steps, "build_options": record.image_options},
    }
