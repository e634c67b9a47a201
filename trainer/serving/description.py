"""What a program needs to know beside an exported model."""

import dataclasses
from typing import Any

from shardmill.images.options import ImageOptions
from shardmill.targets import TARGETS
from trainer.run import provenance, runs
from trainer.statistics.familiarity import Familiarity

_FILTER = "with a bilinear (triangle) filter that widens as the image shrinks, as Pillow's BILINEAR does"
_FITS = {
    "crop": "take the largest centred region with the proportions of {0}, and scale it to {0} " + _FILTER,
    "pad": "scale it to fit within {0}, rounding each side, " + _FILTER + "; centre it on black, rounding down",
    "stretch": "scale it to {0}, whatever its proportions, " + _FILTER,
}
_SCALED_DECODING = (
    "decode a JPEG with libjpeg-turbo at the fewest eighths of its size that leave it larger than it will be scaled "
    "to; a decoder that cannot do so may decode it whole, which changes the answers slightly"
)
_CHANNELS = {1: "convert it to grey, as 0.299 R + 0.587 G + 0.114 B", 3: "convert it to RGB"}


def image_options(record: runs.RunConfig) -> ImageOptions:
    """Returns how an export prepares an image. That is as in the build, but without the loss of storing a JPEG."""
    return ImageOptions(**provenance.without_local_paths(record.image_options) | {"encoding": "raw"})


def describe(run: runs.Run, has_features: bool, familiarity: Familiarity | None) -> dict[str, Any]:
    """Returns the content of the JSON file that goes with an export."""
    record, objective = run.record, run.objective()
    main, fitted = objective.output_meaning, objective.calibration.thresholds
    outputs = {objective.output_name: main} | (
        {"features": "a vector that describes the image"} if has_features else {}
    )
    if familiarity:
        outputs["similarity"] = "the cosine between the features and the nearest class mean of the training data"
        outputs["unfamiliar"] = f"whether the similarity is below {familiarity.threshold:.4f}"
    metrics = run.read_json("metrics.json") if run.has("metrics.json") else {}
    options = image_options(record)
    return {
        "target": record.target,
        "labels": record.labels,
        "input": {"shape": [None, *record.input_shape], "layout": "NHWC", "dtype": "float32", "range": [0, 255]},
        "output": main,
        "outputs": outputs,
        "preparation": {
            "fit": options.fit,
            "steps": _steps(options, *record.input_shape),
            "jpeg_quality": None,
            "build_options": dataclasses.asdict(options),
        },
        "thresholds": metrics.get("calibration", {}).get("thresholds", []),
        "tag_thresholds": fitted if record.target == "tags" else [],
        "provenance": provenance.without_local_paths(record.provenance),
    } | _decoding(record, fitted)


def _decoding(record: runs.RunConfig, thresholds: list[float]) -> dict[str, Any]:
    steps = TARGETS[record.target].decoding_steps
    return {"decoding": list(steps)} | ({"box_threshold": thresholds[0]} if thresholds else {}) if steps else {}


def _steps(options: ImageOptions, height: int, width: int, channels: int) -> list[str]:
    """Returns the build's steps, and then the trainer's. Sizes are WIDTHxHEIGHT."""
    steps = [_SCALED_DECODING] if options.size and not options.transform else []
    steps += ["turn the image upright by its EXIF orientation", "lay anything transparent over white"]
    steps += [f"of a 16-bit image, divide the values by {2 ** (options.bit_depth - 8)} and clip them at 255"]
    steps += [f"pass it through the function {options.transform}, as the build did"] if options.transform else []
    steps += [_FITS[options.fit].format(options.size)] if options.size else []
    steps += [_CHANNELS[options.channels]] if options.channels else []
    steps += [_FITS[options.fit].format(f"{width}x{height}")] if options.size != f"{width}x{height}" else []
    return [*steps, _CHANNELS[channels], "give the values from 0 to 255 as float32, with no further scaling"]
