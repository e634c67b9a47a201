"""How a model learns a target and is judged on it. A new kind is a module here, and an entry in OBJECTIVES."""

from trainer.objectives.base import Objective
from trainer.objectives.detection import Detection
from trainer.objectives.number import Regression
from trainer.objectives.segmentation import Segmentation
from trainer.objectives.single_class import Classification
from trainer.objectives.tags import Tagging

__all__ = ["OBJECTIVES", "Objective"]

OBJECTIVES: dict[str, type[Objective]] = {
    "class": Classification,
    "tags": Tagging,
    "number": Regression,
    "boxes": Detection,
    "mask": Segmentation,
}
