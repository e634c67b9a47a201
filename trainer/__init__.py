"""Reads datasets, and trains and evaluates models on them."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainer.api import class_names, evaluate, predict, train
    from trainer.input.batching import load

__all__ = ["class_names", "evaluate", "load", "predict", "train"]


def __getattr__(name: str) -> Any:
    """Imports on first use: `--help` does not need TensorFlow, and neither do the models on JAX."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{'input.batching' if name == 'load' else 'api'}"), name)
