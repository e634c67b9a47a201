"""What a finished run says about its speed, and about doing better."""

from collections.abc import Iterator
from typing import Any

from shardmill.format.manifest import Manifest
from trainer.run.runs import Record

_FEW_RECORDS = 5000
_LIMITS = {
    "model": "The model is the limit. For a shorter run use a GPU, --preset=quick or a smaller --image_size.",
    "input": "The input is the limit. Build the dataset with --size at the training size, or add cores.",
}


def after_training(speed: dict[str, Any], record: Record, manifest: Manifest) -> Iterator[str]:
    """The lines that follow the score."""
    rate = speed["images_per_second"]
    yield f"Trained for {speed['seconds']:.0f} s at {rate:,.{int(rate < 10)}f} images/s on {speed['device']}."
    yield _LIMITS[speed["limit"]]
    is_colour = record.input_shape[2] == 3
    if is_colour and not record.options["augment"]:
        yield "If a mirror image keeps its label, as in most photos, --augment=flip should do better."
    if is_colour and manifest.records < _FEW_RECORDS and record.options["model"] == "default":
        yield (
            f"{manifest.records:,} photos are few to learn from. A pretrained network should do far better: "
            "--model=hf://timm/resnet18.a1_in1k, in a new --run."
        )
