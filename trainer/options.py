"""The options of `train`."""

import dataclasses

from shardmill.errors import UsageError
from shardmill.options import Options, image_size, one_of, option, positive_number, whole_number

PRESETS = ("quick", "standard", "long", "large", "wide")


@dataclasses.dataclass(frozen=True)
class TrainOptions(Options):
    """Each field is a flag of `train`. A run can be resumed only with the same values."""

    model: str = option(
        "default", str, "default, tutorial, or a pretrained backbone: hf://timm/resnet18.a1_in1k, a preset or a folder."
    )
    preset: str = option(
        "standard", one_of(*PRESETS), "Length and width: quick, standard, long, large, or wide for a GPU."
    )
    image_size: str | None = option(None, image_size, "Train at a side such as 128, or at WxH.")
    epochs: int | None = option(None, whole_number(1), "Passes over the train split.")
    steps: int | None = option(None, whole_number(1), "Batches to train on, instead of --epochs.")
    batch_size: int | None = option(None, whole_number(1), "Images in a step, over all devices together.")
    learning_rate: float | None = option(None, positive_number, "The peak of the schedule.")
    augment: str | None = option(
        None, one_of("none", "shift", "flip"), "none, shift, or flip, which also shifts. Flips ruin digits and text."
    )
    seed: int = option(0, whole_number(0), "Decides the first weights, the order and the augmentation.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.epochs and self.steps:
            raise UsageError("--epochs and --steps both set the length of training. Give one of them.")
