"""Which features a reader gives beside the images."""

from collections.abc import Sequence

from shardmill.errors import UsageError, suggestion
from shardmill.format.manifest import Manifest
from shardmill.text import abbreviate

MISSING = {"int64": 0, "float": float("nan"), "bytes": b""}
Wanted = str | Sequence[str] | None


def chosen(manifest: Manifest, wanted: Wanted) -> dict[str, str]:
    """Returns the feature behind each name that was asked for.

    By default that is the label, or all of a plain table.
    """
    if wanted is None:
        return {
            name: name
            for name in ((["label"] if manifest.has_labels else []) if manifest.has_images else manifest.schema)
        }
    known = {column.name: column.feature for column in manifest.columns}
    known |= {name: name for name in manifest.schema if not (manifest.has_images and name == "image")}
    names = [wanted] if isinstance(wanted, str) else wanted
    for name in names:
        if name not in known:
            raise UsageError(
                f"There is no column {name!r}, only {abbreviate(list(known), 20)}.{suggestion(name, known)}"
            )
    return {name: known[name] for name in names}


def arranged(manifest: Manifest, wanted: Wanted, images: object, values: dict[str, object]) -> object:
    """Returns a batch in the form that both readers give: one column stands alone, and a list of them makes a dict."""
    is_single = isinstance(wanted, str) or (wanted is None and manifest.has_images)
    if not values:
        return images
    beside = next(iter(values.values())) if is_single else values
    return (images, beside) if manifest.has_images else beside
