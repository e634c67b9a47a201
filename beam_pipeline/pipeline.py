"""The pipeline that every runner shares: list, ingest, plan, write, publish.

Its elements are counts, and the places of rows in staging. Neither rows nor image bytes pass through a shuffle. It is
one chain with no tagged outputs and no Flatten. Dask runs only the last leaf of a graph and ignores tags, and the local
runner stalls on a Flatten that follows side inputs.
"""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.typehints import with_input_types, with_output_types
from apache_beam.utils.shared import Shared

from beam_pipeline.engine.listing import SurveyTables, joined
from beam_pipeline.engine.transforms import Context, OnAll, OnEach, OnEachPartition, check_is_start, on_worker
from beam_pipeline.job import Job, Request
from beam_pipeline.options import BuildOptions
from beam_pipeline.staging.joins import Listed
from beam_pipeline.staging.partitions import Scattered
from beam_pipeline.steps import ingest, listing
from beam_pipeline.steps.plan import altered_copies, assignment, by_hash, by_order, near_duplicates, sharding
from beam_pipeline.steps.plan.version_plan import VersionPlan
from beam_pipeline.steps.publish import version
from beam_pipeline.steps.reconcile import corrections, limit, reuse
from beam_pipeline.steps.write import shards
from beam_pipeline.up_to_date import UpToDate, as_inputs, as_output


class BuildDataset(beam.PTransform):
    """Builds a dataset inside your own pipeline.

    Takes the arguments of `build`. Apply it to the pipeline itself; it gives a collection of one element, the folder
    of the current version, once that is published. Nothing is written until the pipeline runs.
    """

    def __init__(self, input: Any = None, output: str | os.PathLike[str] | None = None, **options: Any) -> None:
        super().__init__()
        # It never ends early, since the input may change before the pipeline runs.
        self._request = Request.from_inputs(as_inputs(input), as_output(output), BuildOptions.given(options))

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        check_is_start(begin, "BuildDataset", "WriteDataset")
        return build_pipeline(begin, self._request.with_new_id(), Shared())


class OptionalSteps(NamedTuple):
    """Which steps the graph has. Each but `splits_by_order` changes nothing in a build that does not need it."""

    splits_by_order: bool = False
    has_history: bool = True
    has_corrections: bool = True
    finds_near_duplicates: bool = True
    is_grouped: bool = True
    is_limited: bool = True
    surveys_tables: bool = True
    joins: int = 5  # A table of images needs four, and one more for each table that it joins.


def build_pipeline(
    begin: beam.Pipeline | beam.pvalue.PBegin, request: Request | UpToDate, pool: Shared
) -> beam.PCollection:
    """Adds the whole build to a pipeline, and returns a collection with the folder of the current version."""
    if isinstance(request, UpToDate):
        return begin | beam.Create([request]) | "Publish" >> beam.Map(UpToDate.confirm)
    steps = OptionalSteps(
        request.options.split_by == "order",
        request.has_history,
        bool(request.options.corrections),
        request.finds_near_duplicates,
        request.is_grouped,
        bool(request.options.limit),
        not request.source.is_surveyed,
        request.source.joins,
    )
    return add_phases(begin | beam.Create([request]).with_output_types(Request), steps, pool)


def add_phases(request: beam.PCollection, steps: OptionalSteps, pool: Shared) -> beam.PCollection:
    """Adds the five phases after a collection of one Request."""
    job, listed = request | "List" >> ListInputs(pool, steps)
    context = Context(job, pool)
    ingested = listed | "Ingest" >> IngestImages(context)
    plan = ingested | "Plan" >> PlanVersion(context, steps)
    written = plan | "Write" >> WriteShards(context)
    return written | "Publish" >> PublishVersion(context)


class ListInputs(beam.PTransform):
    """Claims the next version. Gives the job, and a row for each input, marked as read if it has not changed."""

    def __init__(self, pool: Shared, steps: OptionalSteps) -> None:
        super().__init__()
        self._pool, self._steps = pool, steps

    def expand(self, request: beam.PCollection) -> tuple[beam.PCollection, beam.PCollection]:
        job = request | beam.Map(_claim_version)
        job = job | SurveyTables(self._pool) if self._steps.surveys_tables else job
        context = Context(job, self._pool)
        listed = job | beam.FlatMap(_scan_tasks) | OnEach(listing.scan, context)
        listed = joined(listed, self._steps.joins, listing.join, context)
        if self._steps.has_history:
            by_source = listed | OnAll(reuse.make_scatter_tasks, context) | OnEach(reuse.by_source, context)
            listed = by_source | OnEachPartition(reuse.look_up, context)
        if self._steps.is_limited:
            ranked = listed | OnAll(limit.make_limit_tasks, context) | OnEach(limit.rank, context)
            listed = ranked | OnAll(limit.choose, context) | OnEach(limit.apply_limit, context)
        return job, listed


class _Phase(beam.PTransform):
    def __init__(self, context: Context) -> None:
        super().__init__()
        self._context = context


@with_input_types(Listed)
@with_output_types(ingest.ReadResult)
class IngestImages(_Phase):
    """Reads, checks and decodes each new image once, and stages it as it will be stored."""

    def expand(self, listed: beam.PCollection) -> beam.PCollection:
        return listed | OnAll(ingest.read_tasks, self._context) | OnEach(ingest.read_images, self._context)


@with_input_types(ingest.ReadResult)
@with_output_types(VersionPlan)
class PlanVersion(_Phase):
    """Gives each record a split, a shard and a place in it. The result is one plan."""

    def __init__(self, context: Context, steps: OptionalSteps) -> None:
        super().__init__(context)
        self._steps = steps

    def expand(self, ingested: beam.PCollection) -> beam.PCollection:
        context = self._context
        if self._steps.has_corrections:
            ingested = ingested | ApplyCorrections(context)
        if self._steps.splits_by_order:
            positioned = ingested | OnAll(by_order.make_scatter_tasks, context) | OnEach(by_order.by_position, context)
            counts = positioned | OnEachPartition(by_order.count_in_order, context)
            pictures = counts | OnAll(by_order.cut_in_order, context) | OnEach(by_order.assign_in_order, context)
        else:
            pictures = ingested | OnAll(by_hash.make_scatter_tasks, context) | OnEach(by_hash.by_picture, context)
        if self._steps.finds_near_duplicates:
            pictures = pictures | FindNearDuplicates(context)
        if self._steps.is_grouped:
            groups = pictures | OnEachPartition(by_hash.by_group, context)
            quotas = groups | OnEachPartition(by_hash.count_groups, context) | OnAll(assignment.set_quotas, context)
            assigned = quotas | OnEach(by_hash.assign_groups, context) | OnEachPartition(by_hash.mark_leaks, context)
        else:
            quotas = pictures | OnEachPartition(by_hash.count_pictures, context) | OnAll(assignment.set_quotas, context)
            assigned = quotas | OnEach(by_hash.assign_pictures, context)
        return assigned | OnEachPartition(sharding.sort, context) | OnAll(sharding.cut_into_shards, context)


@with_input_types(ingest.ReadResult)
@with_output_types(ingest.ReadResult)
class ApplyCorrections(_Phase):
    """Finds the image that each correction is about, and drops or relabels it."""

    def expand(self, ingested: beam.PCollection) -> beam.PCollection:
        return (
            ingested
            | OnAll(corrections.make_tasks, self._context)
            | OnEach(corrections.find_candidates, self._context)
            | OnAll(corrections.match_corrections, self._context)
            | OnEach(corrections.apply_corrections, self._context)
        )


@with_input_types(Scattered)
@with_output_types(Scattered)
class FindNearDuplicates(_Phase):
    """Takes rows that are partitioned by image, and gives them partitioned by cluster of near-duplicates."""

    def expand(self, pictures: beam.PCollection) -> beam.PCollection:
        context, collected = self._context, near_duplicates.Collected
        waiting = collected | near_duplicates.Links
        return (
            pictures
            | OnEachPartition(near_duplicates.collect, context)
            | OnAll(altered_copies.make_key_tasks, context)
            | OnEach(altered_copies.by_key, context, carried=collected)
            | OnEachPartition(altered_copies.vote, context, carried=collected)
            | OnEachPartition(altered_copies.confirm, context, carried=collected)
            | OnAll(near_duplicates.make_band_tasks, context)
            | OnEach(near_duplicates.by_band, context, carried=waiting)
            | OnEachPartition(near_duplicates.search, context, carried=waiting)
            | OnAll(near_duplicates.join, context)
            | OnEach(near_duplicates.by_duplicate_set, context)
        )


@with_input_types(VersionPlan)
@with_output_types(shards.Written)
class WriteShards(_Phase):
    """Writes each shard and each file of the index, under temporary names."""

    def expand(self, plan: beam.PCollection) -> beam.PCollection:
        return plan | beam.FlatMap(shards.write_tasks) | OnEach(shards.write, self._context, carried=VersionPlan)


@with_input_types(shards.Written)
@with_output_types(str)
class PublishVersion(_Phase):
    """Makes what was written the current version, and gives its folder."""

    def expand(self, written: beam.PCollection) -> beam.PCollection:
        return written | OnAll(version.publish, self._context)


def _claim_version(request: Request) -> Job:
    with on_worker(request.shared_paths):
        return request.start()


def _scan_tasks(job: Job) -> Iterator[listing.ScanInput | listing.ScanIndex]:
    with on_worker(job.shared_paths):
        yield from listing.scan_tasks(job)
