"""Finds the training images that a model takes to be most like some others."""

import contextlib
import math
from typing import NamedTuple

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf

from shardmill.errors import ShardmillError
from shardmill.format import index
from shardmill.format.manifest import Dataset
from shardmill.targets import TARGETS
from trainer.input import batching, features, thumbnails
from trainer.models import inference, saved
from trainer.objectives.head import Array
from trainer.progress import Progress
from trainer.run import splits
from trainer.run.runs import RunConfig
from trainer.statistics.familiarity import unit

SHOWN = 3
# The search is among the first records, which are a fair sample. Features that are not cached cost by their pixels.
_MOST_SEARCHED, _MOST_VALUES = 5000, 100_000_000


class Neighbour(NamedTuple):
    """A training image, as a page shows it."""

    source: str
    label: str
    picture: str


def nearest(record: RunConfig, model: saved.EndToEnd, dataset: Dataset, rows: pa.Table) -> list[list[Neighbour]]:
    """Returns the neighbours of each of these rows of a dataset's index, by the cosine between their features.

    There are none if the model gives no features, or if its own version of the data is gone or damaged.
    """
    own, both = record.own_version(), model.with_features()
    if own and both and len(rows):
        # The scores need no training image, so they must not be lost for one.
        with contextlib.suppress(ShardmillError, OSError, tf.errors.OpError):
            return _nearest(record, model, both, own, dataset, rows)
    return [[] for _ in range(len(rows))]


def _nearest(
    record: RunConfig, model: saved.EndToEnd, both: keras.Model, own: Dataset, dataset: Dataset, rows: pa.Table
) -> list[list[Neighbour]]:
    only_features = keras.Model(both.inputs[0], both.outputs[1])  # The mirror image is not needed.
    shape, fit = record.shape, record.fit

    def vectors(of: Dataset, chosen: pa.Table, precision: str) -> Array:
        if isinstance(model, saved.Frozen):
            found = np.array(features.cached_features(model.backbone, precision, of, chosen, fit)[:])
        else:
            batches = batching.images_at(of, chosen, shape, fit, inference.batch_size(shape))
            found = np.concatenate([inference.predict_batch(only_features, images) for images in batches])
        return unit(found)

    count = _MOST_SEARCHED if isinstance(model, saved.Frozen) else min(_MOST_SEARCHED, _MOST_VALUES // math.prod(shape))
    split = splits.for_training(own.manifest)
    known = index.split_rows(own, split, [*features.COLUMNS, "source", "label", "digest"])[:count]
    with Progress("Finding the nearest training images"):
        cosines = vectors(dataset, rows, "float32") @ vectors(own, known, record.feature_precision).T
    cosines[rows["digest"].to_numpy()[:, None] == known["digest"].to_numpy()] = -np.inf  # It is not its own neighbour.
    best, describe = np.argsort(-cosines, axis=1, kind="stable")[:, :SHOWN].tolist(), TARGETS[record.target].describe
    shown = {
        place: Neighbour(
            known["source"][place].as_py(), describe(known["label"][place].as_py()), thumbnails.data_uri(own, stored)
        )
        for place, stored in thumbnails.records_at(own, known, (place for places in best for place in places))
    }
    return [[shown[place] for place in places] for places in best]
