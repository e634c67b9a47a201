"""Finds how many bits are in use in images that are saved with 16, as scans of 12 bits are."""

import contextlib

from beam_pipeline.options import Flags
from beam_pipeline.sources.source import Source
from shardmill.errors import Rejected
from shardmill.images import decoding, pictures

_MAY_BE_DEEP = (".png", ".tif", ".tiff", ".pgm", ".ppm")


def of_sample(source: Source) -> Flags:
    """Returns the option `bit_depth`, if a few images of the input show that it is below 16."""
    are_loose = source.images_are_files and not source.containers  # Sampling an archive can take a pass through it.
    is_possible = are_loose and any(one.source.lower().endswith(_MAY_BE_DEEP) for one in source.examples())
    bits = [found for found in map(_bits_in_use, source.sampled_images() if is_possible else ()) if found]
    depth = pictures.depth_for(max(bits, default=16))
    return {"bit_depth": depth} if depth < 16 else {}


def _bits_in_use(data: bytes) -> int:
    """Returns 0 for an image of 8 bits, which is not decoded."""
    with contextlib.suppress(Rejected):
        with decoding.opened(data) as image:
            is_deep = image.mode.startswith("I") or ";16" in str(image.tile[:1])
        deep = decoding.decode(data).deep if is_deep else None
        return 0 if deep is None else int(deep.max()).bit_length()
    return 0
