"""The options of `train`."""

import dataclasses

from shardmill import storage
from shardmill.errors import UsageError
from shardmill.options import Options, image_size, one_of, option, positive_number, switch, whole_number

PRESETS = ("quick", "standard", "long", "large", "wide")
PHOTO_BACKBONE = "hf://facebook/dinov2-small"  # Its licence is Apache 2.0.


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
    epochs: int | None = option(None, whole_number(1), "Passes over the train split.")
    steps: int | None = option(None, whole_number(1), "Batches to train on, instead of --epochs.", rare=True)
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

    def resolved(self, is_dense: bool) -> "TrainOptions":
        """Returns the options as a run records them, for a target of this kind. `photo` is always frozen there."""
        model = "photo" if is_dense and self.model == "default" else self.model
        if model == "photo" and self.freeze is False:
            model = PHOTO_BACKBONE
        freeze = is_dense and model != "photo" if self.freeze is None else self.freeze
        return dataclasses.replace(self, model=model, freeze=freeze)

    @property
    def is_frozen(self) -> bool:
        """Whether only a head is trained."""
        return bool(self.freeze) or self.model == "photo"

    @property
    def backbone(self) -> str:
        """The name by which keras-hub knows the model."""
        return PHOTO_BACKBONE if self.model == "photo" else self.model
