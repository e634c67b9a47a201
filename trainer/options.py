"""The options of `train`."""

import dataclasses

from shardmill import storage
from shardmill.errors import UsageError
from shardmill.options import Options, image_size, one_of, option, positive_number, switch, whole_number

PRESETS = ("quick", "standard", "long", "large", "wide")
PHOTO_BACKBONE = "hf://facebook/dinov2-small"  # Its licence is Apache 2.0.
PHOTO_REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"


@dataclasses.dataclass(frozen=True)
class TrainOptions(Options):
    """Each field is a flag of `train`. A run can be resumed only with the same values."""

    model: str = option(
        "default",
        str,
        "default (a small CNN, or photo for boxes and masks), photo, a pretrained backbone such as "
        "hf://timm/resnet18.a1_in1k, your own FILE.keras, "
        "or package.module:function. tutorial is a minimal CNN, kept as a baseline.",
    )
    freeze: bool | None = option(
        None,
        switch,
        "Run the backbone once over the images, and train only a head on its features. It is the default for photo, "
        "boxes and masks. With false, the backbone learns too.",
    )
    init: str | None = option(None, storage.normalise, "A finished run whose model to start from.")
    balance: bool = option(False, switch, "Make each class count as much as any other, however few images it has.")
    preset: str = option(
        "standard", one_of(*PRESETS), "Length and width: quick, standard, long, large, or wide for a GPU."
    )
    image_size: str | None = option(None, image_size, "Train at a side such as 128, or at WxH.")
    epochs: int | None = option(
        None, whole_number(0), "Passes over the train split. With 0, your own finished model is taken in as it is."
    )
    steps: int | None = option(None, whole_number(1), "Batches to train on, instead of --epochs.", rare=True)
    patience: int | None = option(
        None,
        whole_number(1),
        "Stop after so many epochs without a lower loss on a slice of the train split, and keep the best weights.",
    )
    batch_size: int | None = option(None, whole_number(1), "Images in a step, over all devices together.")
    learning_rate: float | None = option(None, positive_number, "The peak of the schedule.")
    augment: str | None = option(
        None,
        one_of("none", "shift", "flip", "strong"),
        "none, shift, flip, which also shifts, or strong, which also crops, rotates, changes colours and mixes "
        "images. Flips ruin digits and text.",
    )
    seed: int = option(0, whole_number(0), "Decides the first weights, the order and the augmentation.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.epochs is not None and self.steps:
            raise UsageError("--epochs and --steps both set the length of training. Give one of them.")
        training_only = ("init", "patience", "balance", "learning_rate")
        if self.epochs == 0 and (given := [name for name in training_only if getattr(self, name)]):
            raise UsageError(f"--epochs=0 trains nothing, so --{given[0]} would have no effect. Leave it out.")

    @property
    def is_frozen(self) -> bool:
        """Whether only a head is trained."""
        return bool(self.freeze) or self.model == "photo"

    @property
    def backbone(self) -> str:
        """The name by which keras-hub knows the model."""
        return PHOTO_BACKBONE if self.model == "photo" else self.model
