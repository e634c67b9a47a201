"""The Beam pipelines. One turns images or a table into sharded TFRecords, and one runs a model over them."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from beam_pipeline.launch.build import build
    from beam_pipeline.launch.predict import predict
    from beam_pipeline.pipeline import BuildDataset
    from beam_pipeline.prediction.pipeline import Predict, PredictImages
    from beam_pipeline.tools.dataframe import read_dataframe
    from beam_pipeline.write_dataset import WriteDataset

__all__ = ["BuildDataset", "Predict", "PredictImages", "WriteDataset", "build", "predict", "read_dataframe"]
_MODULES = {
    "BuildDataset": "pipeline",
    "Predict": "prediction.pipeline",
    "PredictImages": "prediction.pipeline",
    "WriteDataset": "write_dataset",
    "build": "launch.build",
    "predict": "launch.predict",
    "read_dataframe": "tools.dataframe",
}


def __getattr__(name: str) -> Any:
    """Imports on first use: Beam takes seconds to load, and neither `--help` nor a pool worker needs it."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
