"""A table's column `digest`, which says which picture each row is about."""

import contextlib
import re
from collections.abc import Sequence

import pyarrow as pa

from beam_pipeline.sources import base
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.table import column_types, image_paths
from beam_pipeline.sources.table.image_column import ImageColumn
from beam_pipeline.sources.table.image_paths import PathPattern
from shardmill.errors import Rejected
from shardmill.images.options import ImageOptions
from shardmill.prediction import inputs

COLUMN = "digest"
_FORM = re.compile(r"[0-9a-f]{64}")
_ROWS_TRIED, _FEWEST_TO_TELL = 8, 3


def digest_of(image: str | bytes) -> str:
    """Returns the digest of a file or of its content, or nothing if it cannot be read."""
    with contextlib.suppress(Rejected):
        return inputs.picture_of(image, ImageOptions.pick({"size": 32})).digest
    return ""


def sample_of(first: pa.Table, image: ImageColumn | None) -> list[tuple[str, str]]:
    """Returns the path and the digest of a few rows, if the table has a column that looks like Shardmill's digests."""
    cells = zip(*(column_types.names_in(first, name) for name in (image.name if image else None, COLUMN)), strict=True)
    sample = base.sample_evenly([(image_paths.tidy(path), digest) for path, digest in cells if digest], _ROWS_TRIED)
    return sample if all(_FORM.fullmatch(digest) for _, digest in sample) else []


def are_of_another_kind(images: Tree, sample: list[tuple[str, str]], patterns: Sequence[PathPattern]) -> bool:
    """Whether none of several pictures fits its digest, as when the column holds a hash of each file's bytes."""
    files = image_paths.files(images, [path for path, _ in sample], patterns)
    found = [(file.source, digest) for file, (_, digest) in zip(files, sample, strict=True) if file]
    return len(found) >= _FEWEST_TO_TELL and not any(
        digest_of(data) == digest for name, digest in found for data in images.sampled_images([name])
    )
