"""`WriteDataset`: stages a collection of rows as a table, and builds a dataset from that."""

import contextlib
import dataclasses
import math
import os
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsList
from apache_beam.transforms import trigger, window
from apache_beam.utils.shared import Shared

from beam_pipeline.dataset import versions
from beam_pipeline.engine.transforms import on_worker
from beam_pipeline.job import Request
from beam_pipeline.options import BuildOptions, Flags
from beam_pipeline.pipeline import OptionalSteps, add_phases
from beam_pipeline.sources.tables import in_memory
from beam_pipeline.staging import rows, shared_paths
from beam_pipeline.staging.files import Staging
from shardmill import storage
from shardmill.errors import ShardmillError, UsageError

FILE_BYTES = 32 << 20  # About this much of the collection meets on one worker.
Row = dict[str, Any]


class WriteDataset(beam.PTransform):
    """Builds the next version of the dataset in `output` from a collection of rows.

    A row is a dict or a beam.Row with the columns of an input table, and `options` are those of `build`. It gives a
    collection of one element, the folder of the current version, once that is published.
    """

    def __init__(self, output: str | os.PathLike[str], **options: Any) -> None:
        super().__init__()
        self._output, self._flags = storage.normalise(output), BuildOptions.given(options)
        if root := self._flags.get("image_root"):  # A worker has another working folder.
            self._flags["image_root"] = storage.normalise(root)
        if self._flags.get("split_by") == "order":
            raise UsageError("split_by='order' does not fit a collection, which has no order. Add a column `split`.")
        versions.current(self._output)  # A folder that holds other things is refused before the job starts.

    def expand(self, collection: beam.PCollection) -> beam.PCollection:
        if not (isinstance(collection, beam.PCollection) and collection.is_bounded):
            raise UsageError("WriteDataset needs a bounded collection of rows. For files, use BuildDataset.")
        paths = shared_paths.of_output(self._output) + shared_paths.visible([self._flags.get("image_root")])
        # A version holds all the rows, whichever windows they had.
        one_window = beam.WindowInto(
            window.GlobalWindows(), trigger.DefaultTrigger(), trigger.AccumulationMode.DISCARDING
        )
        cells = collection | one_window | beam.Map(in_memory.as_dict)
        size = cells | beam.Map(_size) | beam.CombineGlobally(sum)
        # The claim waits for the size, so that an element which is no row is refused before anything is written.
        claim = size | beam.Map(_claim, uuid.uuid4().hex, self._output, paths)
        files = cells | beam.Map(_keyed, AsList(size)) | beam.GroupByKey() | beam.Map(_stage, AsList(claim))
        request = claim | beam.Map(_request, AsList(files), self._flags, os.getcwd())
        # The rows decide which steps are needed, and they are not known yet.
        return add_phases(request, OptionalSteps(), Shared())


def _claim(_: int, build_id: str, output: str, paths: tuple[str, ...]) -> versions.Claim:
    with on_worker(paths):
        return versions.claim(output, build_id, holds_lock=False)


def _size(row: Row) -> int:
    return sum(64 + (len(cell) if isinstance(cell, str | bytes) else len(repr(cell))) for cell in row.values())


def _keyed(row: Row, total_size: list[int]) -> tuple[int, Row]:
    """A row's file follows from its content, so that the result does not depend on the runner's bundles."""
    return rows.hash_bytes(repr(row).encode()) % max(1, math.ceil(total_size[0] / FILE_BYTES)), row


def _stage(group: tuple[int, Iterable[Row]], claims: list[versions.Claim]) -> tuple[int, str]:
    with on_worker(), _released_on_refusal(claims[0]):
        return group[0], in_memory.stage(Staging(claims[0].staging), group[1])


def _request(claim: versions.Claim, files: list[tuple[int, str]], flags: Flags, folder: str) -> Request:
    with on_worker(), _released_on_refusal(claim):
        if not files:
            raise ShardmillError("The collection that was piped into WriteDataset is empty. Nothing was published.")
        staged = in_memory.StagedRows([path for _, path in sorted(files)], folder)
        request = Request.from_inputs([staged], claim.root, flags)
        if request.source.joins > OptionalSteps().joins:
            raise UsageError("The recipe joins several tables to the collection. Join them in your own pipeline.")
        return dataclasses.replace(request, build_id=claim.build_id)


@contextlib.contextmanager
def _released_on_refusal(claim: versions.Claim) -> Iterator[None]:
    try:
        yield
    except ShardmillError:
        versions.release(claim)
        raise
