"""Reads datasets, and trains and evaluates models on them."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainer.input.batching import load

__all__ = ["load"]


def __getattr__(name: str) -> Any:
    """Imports on first use: `--help` does not need TensorFlow, and neither do the models on JAX."""
    if name != "load":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from trainer.input.batching import load

    return load
