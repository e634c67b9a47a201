"""What the pipeline and the trainer agree on: the manifest, the records, image decoding and errors."""

import importlib
from typing import TYPE_CHECKING, Any

from shardmill.errors import ShardmillError, Skip, UsageError

if TYPE_CHECKING:
    from shardmill.prediction.predictor import Predictor
    from shardmill.reading import Reader

__version__ = "0.1.0"
__all__ = ["Predictor", "Reader", "ShardmillError", "Skip", "UsageError"]
_MODULES = {"Predictor": "prediction.predictor", "Reader": "reading"}


def __getattr__(name: str) -> Any:
    """Imports on first use, since `--help` needs neither NumPy nor the decoders."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
