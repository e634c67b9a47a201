"""How a model learns a target and is judged on it. A new kind is a module here, and an entry in OBJECTIVES."""

from trainer.objectives.base import Objective
from trainer.objectives.single_class import Classification

__all__ = ["OBJECTIVES", "Objective"]

OBJECTIVES: dict[str, type[Objective]] = {"class": Classification}
