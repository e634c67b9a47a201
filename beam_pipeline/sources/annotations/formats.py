"""The formats of boxes and masks that are read. A new format adds its finder to the list."""

from collections.abc import Callable

from beam_pipeline.sources.annotations import box_table, coco, cvat, hub_objects, labelme, mask_table, masks, voc, yolo
from beam_pipeline.sources.annotations.reader import AnnotationSet
from beam_pipeline.sources.annotations.scope import Scope

# The targets that each can give, and its finder. It gives its first target unless the other is asked for. Where a
# download has one target in several formats, the first format is read.
FINDERS: list[tuple[tuple[str, ...], Callable[[Scope], AnnotationSet | None]]] = [
    (("mask",), masks.find),
    (("mask",), mask_table.find),
    (("boxes",), voc.find),
    (("boxes", "mask"), coco.find),
    (("boxes", "mask"), yolo.find),
    (("boxes",), box_table.find),
    (("boxes", "mask"), labelme.find),
    (("boxes", "mask"), cvat.find),
    (("boxes",), hub_objects.find),
]
