"""What one `predict` was asked to do, and its output folder."""

import dataclasses
import os
import re
import uuid
from collections.abc import Iterable
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from beam_pipeline.options import PredictOptions
from beam_pipeline.prediction import stored
from beam_pipeline.prediction.model import Model
from beam_pipeline.sources import planning
from beam_pipeline.sources.files import archives
from beam_pipeline.sources.read import saved_labels
from beam_pipeline.sources.read.reader import Reader
from beam_pipeline.sources.source import Source
from beam_pipeline.staging import shared_paths
from beam_pipeline.staging.files import Staging
from beam_pipeline.up_to_date import as_inputs
from shardmill import storage
from shardmill.errors import ShardmillError, UsageError
from shardmill.format import fields, index
from shardmill.format.manifest import MANIFEST, Column, Dataset
from shardmill.images import image_names
from shardmill.options import as_list
from shardmill.prediction.description import Description
from shardmill.storage.local import UNFINISHED_FILE
from shardmill.text import abbreviate

PREDICTIONS, SUMMARY, REPORT, IMAGES = "predictions.parquet", "summary.json", "report.html", "images"
LOCK = ".lock"
_SCRATCH = re.compile(rf"\.staging-[0-9a-f]{{32}}/.*|(.*/)?{UNFINISHED_FILE.pattern}")
_BEFORE_THE_PREDICTIONS = re.compile(rf"{SUMMARY}|{REPORT}")
_COPY = re.compile(rf"{IMAGES}/[0-9a-f]{{64}}\.(jpg|png)")  # It is never deleted, since saved labels may name it.


@dataclasses.dataclass(frozen=True)
class PredictJob:
    """It travels in the job graph. Every step gets it as its first argument."""

    source: Source
    output: str
    model: Model
    shared_paths: tuple[str, ...]  # The local paths that every worker must see.
    job_id: str = ""

    @staticmethod
    def from_inputs(
        model: str | os.PathLike[str],
        data: Any,
        output: str | os.PathLike[str],
        options: PredictOptions,
        transform: Any = None,
    ) -> "PredictJob":
        """Checks the model and the output, and looks at the input. It writes nothing."""
        checked, output = Model.at(model, options, transform), storage.normalise(output)
        check_output(output)
        labelled_digests(as_list(options.labelled))  # A wrong path fails now.
        source = planning.for_listing(as_inputs(data), output, options.for_listing())
        if not source.has_images:
            raise UsageError(f"{source.root} is a table that names no images. If a column does, give --path_column.")
        source.warnings += filter(None, map(_passed_over, source.inputs.values()))
        inputs = (one.root for one in source.inputs.values())
        paths = shared_paths.visible([checked.path, *inputs, options.image_root, *as_list(options.labelled)])
        return PredictJob(source, output, checked, paths + shared_paths.of_output(output))

    def with_new_id(self) -> "PredictJob":
        """Returns the same request as another job."""
        return dataclasses.replace(self, job_id=uuid.uuid4().hex)

    def staged(self) -> "PredictJob":
        """Returns the job with a DataFrame moved to staging, and with the output among the shared paths."""
        source = self.source.staged(self.staging)
        return dataclasses.replace(
            self, source=source, shared_paths=self.shared_paths + shared_paths.visible([self.output])
        )

    def with_source(self, source: Source) -> "PredictJob":
        """Returns the job with its source once the workers have surveyed that."""
        return dataclasses.replace(self, source=source)

    @property
    def options(self) -> PredictOptions:
        return self.model.options

    @property
    def description(self) -> Description:
        return self.model.description

    @property
    def schema(self) -> pa.Schema:
        """The columns of `predictions.parquet`, with its origin."""
        return pa.schema([*self.model.schema, *self.field_columns.values()], self.origin.as_metadata())

    @property
    def field_columns(self) -> dict[Column, pa.Field]:
        """The column that each stored field of the input gets."""
        return fields.in_predictions(self.source.columns, self.model.schema.names)

    @property
    def staging(self) -> Staging:
        return Staging(self.path(f".staging-{self.job_id}"))

    def path(self, name: str) -> str:
        """Returns the full path of a file in the output."""
        return storage.join(self.output, name)

    @property
    def origin(self) -> stored.Origin:
        """What `predictions.parquet` is to say about where it came from."""
        options, specs = self.options, [one.image_choices for one in self.source.recorded().each_input().values()]
        settings = [self.model.checksum, self.description, self.source.root, specs, options.top, options.features]
        settings += [self.source.fields] if self.source.fields else []
        return stored.Origin(
            self.job_id, xxhash.xxh3_128_hexdigest(msgspec.json.encode([*settings, options.image_root]))
        )

    def has_published(self) -> bool:
        """Whether the predictions in the output are this job's."""
        return stored.origin_of(self.path(PREDICTIONS)).job_id == self.job_id

    def no_images(self) -> ShardmillError:
        """Returns the error for an input in which nothing was found."""
        return ShardmillError(f"{self.source.root} holds no images. Check --input. Nothing was written.")

    def clear(self) -> None:
        """Deletes this job's scratch files, and what it has written of a result that is not whole."""
        store, own = storage.at(self.output), f".staging-{self.job_id}/"
        if self.has_published():  # The scratch files of killed jobs go too.
            store.delete_within(self.output, _SCRATCH.fullmatch)
        elif store.stat(self.path(PREDICTIONS)):
            store.delete_within(self.output, lambda name: name.startswith(own))
        else:
            store.delete_within(
                self.output, lambda name: name.startswith(own) or _BEFORE_THE_PREDICTIONS.fullmatch(name)
            )


def _passed_over(source: Reader[Any]) -> str:
    """Returns a warning if a folder holds both loose images and archives, since only one kind is read."""
    loose = filter(image_names.has_image_extension, source.unlisted_paths()) if source.lists_every_file else ()
    names = [*loose, *filter(archives.SUFFIX.search, source.sampled_other_files())]
    warning = (
        f"{source.root} holds both loose images and archives, and these were not read: {abbreviate(names)}. "
        "Unpack the archives, or move them to a folder of their own and give that as a further input."
    )
    return warning if names else ""


def labelled_digests(paths: Iterable[str]) -> frozenset[str]:
    """Returns the digest of each image that these datasets and saved labels have a label or a decision for."""
    digests: set[str] = set()
    for path in paths:
        store = storage.at(path)
        if store.stat(storage.join(path, MANIFEST)):
            dataset = Dataset.open(path)
            for part in dataset.manifest.index if dataset.manifest.has_labels else ():
                table = index.read(dataset.path(part), ["status", "reason", "digest"])
                is_decided = pc.field("status").isin([index.PRESENT, index.DROPPED])
                # An image of a dropped class, such as "unsure", still lacks a label that can be used.
                is_decided &= pc.field("reason") != index.CLASS_DROPPED
                digests.update(table.filter(is_decided)["digest"].to_pylist())
        elif store.stat(path) or os.path.isdir(path) or any(store.children(path)):
            # A label whose image has been moved is of no use to a build, so the image is offered again.
            digests.update(one.digest for one, file in saved_labels.at(path) if file)
            digests.update(saved_labels.dropped_at(path))
        else:
            raise UsageError(f"--labelled={path} does not exist. Give saved labels, a folder of them, or a dataset.")
    return frozenset(digests)


def check_output(output: str) -> None:
    """Refuses an output that holds anything but an earlier result, or what a killed `predict` has left."""
    store = storage.at(output)
    if store.stat(output):
        raise ShardmillError(f"--output={output} is a file. Give a new or empty folder.")
    summary = store.read_if_present(storage.join(output, SUMMARY)) or b""
    has_our_summary = b'"job_id"' in summary and b'"images_per_second"' in summary
    if has_our_summary or stored.origin_of(storage.join(output, PREDICTIONS)).job_id:
        return
    was_killed = any(entry.name.startswith(".staging-") for entry in store.children(output))
    for entry in store.walk(output):
        is_left_over = _COPY.fullmatch(entry.name) or (was_killed and _BEFORE_THE_PREDICTIONS.fullmatch(entry.name))
        if not (is_left_over or _SCRATCH.fullmatch(entry.name) or entry.name in (LOCK, ".DS_Store")):
            raise ShardmillError(f"--output={output} already holds {abbreviate([entry.name])}. Give a new folder.")
