"""Reads datasets, and trains and evaluates models on them."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainer.api import audit, class_names, compare, evaluate, export, predict, train
    from trainer.input.batching import load

__all__ = ["audit", "class_names", "compare", "evaluate", "export", "load", "predict", "train"]


def __getattr__(name: str) -> Any:
    """Imports on first use: `--help` does not need TensorFlow, and neither do the models on JAX."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    importlib.import_module(f"{__name__}.startup").preload_cusolver()
    return getattr(importlib.import_module(f"{__name__}.{'input.batching' if name == 'load' else 'api'}"), name)
