"""An exported model as the workers of a job know it, and the rows of `predictions.parquet` that it gives."""

import dataclasses
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

import loky
import pyarrow as pa

from beam_pipeline.options import PredictOptions
from beam_pipeline.sources import base
from shardmill import storage
from shardmill.errors import Rejected, ShardmillError
from shardmill.images.transforms import Transform
from shardmill.prediction.core import Question
from shardmill.prediction.description import Description
from shardmill.prediction.predictor import Predictor
from shardmill.targets import TARGETS

Row = dict[str, Any]
_MASKS_PER_THREAD = 8
_LOADING = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Model:
    """It travels in the job graph, and each worker process loads the file once."""

    path: str
    checksum: str  # Workers load the model at different times, and all must load the same one.
    description: Description
    options: PredictOptions
    transform: Transform | None

    @staticmethod
    def at(path: str | os.PathLike[str], options: PredictOptions, transform: Any = None) -> "Model":
        """Checks a model file, and that it can give what the options ask for. `transform` may be a function."""
        predictor = Predictor(path, transform=transform or options.transform)
        if predictor.transform:
            predictor.transform.check_can_travel()
        predictor([], features=options.features)
        return Model(storage.normalise(path), predictor.checksum, predictor.description, options, predictor.transform)

    @property
    def schema(self) -> pa.Schema:
        """The columns of `predictions.parquet`."""
        target = TARGETS[self.description.target]
        return pa.schema(
            {
                "source": pa.string(),
                "digest": pa.string(),
                "predicted": target.predicted_type,
                "confidence": pa.float32(),
                "unfamiliar": pa.bool_(),
                "error": pa.string(),
                "top_labels": pa.list_(pa.string()),
                "top_probabilities": pa.list_(pa.float32()),
                **target.predicted_columns,
                **({"features": pa.list_(pa.float32())} if self.options.features else {}),
                "predicted_text": pa.string(),
                "certainty": pa.float32(),
                "size": pa.int64(),
                "stamp": pa.int64(),
            }
        )

    def rows(self, images: list[tuple[Row, base.Image, Row]]) -> Iterator[Row]:
        """Takes images, each between some cells of its row and its fields, and yields their rows."""
        with _LOADING:
            predictor = _loaded(self.path, self.checksum, repr(self.description), self.options.workers, self.transform)
        # A mask is as large as its original until it has been compressed.
        has_large_answers = TARGETS[self.description.target].predicted_columns
        at_once = (
            _MASKS_PER_THREAD * (self.options.workers or loky.cpu_count()) if has_large_answers else len(images) + 1
        )
        for chunk in base.chunks(images, at_once):
            asked = [
                Question(image, file["source"], own) for file, image, own in chunk if not isinstance(image, Rejected)
            ]
            answers = iter(predictor.answers(asked, max(2, self.options.top), self.options.features))
            for file, image, _ in chunk:
                yield file | ({"error": str(image)} if isinstance(image, Rejected) else self._cells(next(answers)))

    def _cells(self, answer: Row) -> Row:
        if "error" in answer:
            return answer
        target, best = TARGETS[self.description.target], answer.get("top", [])[: self.options.top]
        return answer | {
            "predicted": target.predicted_classes(answer),
            "confidence": answer.get("probability"),
            "top_labels": [guess["label"] for guess in best],
            "top_probabilities": [guess["probability"] for guess in best],
            **target.predicted_cells(answer),
            "predicted_text": answer["label"],
            "certainty": target.certainty(answer),
        }


@functools.lru_cache(maxsize=4)
def _loaded(path: str, checksum: str, description: str, threads: int | None, transform: Transform | None) -> Predictor:
    """All the bundles of a process share one Predictor, and with it a thread for each core.

    Beam's `Shared` would not do, as it keeps only the object that was asked for last.
    """
    predictor = Predictor(path, threads=threads, transform=transform)
    if (predictor.checksum, repr(predictor.description)) != (checksum, description):
        raise ShardmillError(f"{path} was replaced while the job ran. Nothing was published. Run it again.")
    return predictor
