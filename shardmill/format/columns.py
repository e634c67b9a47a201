"""Which features a reader gives beside the images."""

from collections.abc import Sequence
from typing import Any

from shardmill.errors import UsageError, suggestion
from shardmill.format.manifest import Manifest
from shardmill.images import shapes
from shardmill.images.shapes import Shape
from shardmill.targets import TARGETS
from shardmill.targets.base import Features
from shardmill.text import abbreviate

MISSING = {"int64": 0, "float": float("nan"), "bytes": b""}
Wanted = str | Sequence[str] | None


def chosen(manifest: Manifest, wanted: Wanted) -> dict[str, str]:
    """Returns the feature behind each name that was asked for. The target's `key` stands for all of the target.

    By default that is the target, or all of a plain table.
    """
    target = TARGETS[manifest.target]
    own = [target.key] if manifest.has_labels else []
    if wanted is None:
        return {name: name for name in (own if manifest.has_images else manifest.schema)}
    known = {column.name: column.feature for column in manifest.columns}
    # Stored boxes and masks would not fit an image that a reader has resized.
    hidden = {"image", "image/encoded", *target.features} if manifest.has_images else set()
    known |= {name: name for name in (*own, *(name for name in manifest.schema if name not in hidden))}
    names = [wanted] if isinstance(wanted, str) else wanted
    for name in names:
        if name not in known:
            raise UsageError(
                f"There is no column {name!r}, only {abbreviate(list(known), 20)}.{suggestion(name, known)}"
            )
    return {name: known[name] for name in names}


def is_target(manifest: Manifest, feature: str) -> bool:
    """Whether a feature that `chosen` gave is one that `target_batch` has to make."""
    return manifest.has_labels and feature == TARGETS[manifest.target].key


def target_batch(manifest: Manifest, records: list[Features], shape: Shape | None, fit: str) -> Any:
    """Returns the targets of decoded records, whose images are fitted to this shape."""
    size = (shape.width, shape.height) if shape else (0, 0)
    return TARGETS[manifest.target].batch(records, manifest.labels, size, fit)


def batch_shape(manifest: Manifest, image_size: str | None) -> Shape | None:
    """Returns the shape in which the readers give a dataset's images, if it has any."""
    largest = TARGETS[manifest.target].largest_default_side
    return shapes.for_batches(manifest.shape_range, image_size, largest) if manifest.has_images else None


def arranged(manifest: Manifest, wanted: Wanted, images: object, values: dict[str, object]) -> object:
    """Returns a batch in the form that both readers give: one column stands alone, and a list of them makes a dict."""
    is_single = isinstance(wanted, str) or (wanted is None and manifest.has_images)
    if not values:
        return images
    beside = next(iter(values.values())) if is_single else values
    return (images, beside) if manifest.has_images else beside
