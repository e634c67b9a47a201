"""The pipeline that every runner shares.

It is one straight line with no side inputs or tagged outputs, which is all that Dask runs correctly.
Elements are counts, or the places of rows in staging. Neither rows nor image bytes pass through a shuffle.
"""

import os
from typing import Any

import apache_beam as beam

from beam_pipeline import ingest, listing, publish, write
from beam_pipeline.job import Job, begin, find_source
from beam_pipeline.options import BuildOptions
from beam_pipeline.plan import assign, by_hash, by_order, layout
from beam_pipeline.stages import Stages


class BuildDataset(beam.PTransform):
    """Builds a dataset inside your own pipeline.

    Takes the arguments of `build`. Apply it to the pipeline itself; it gives a collection of one element,
    the folder of the current version, once that is published. Applying it claims the next version.
    """

    def __init__(self, input: Any, output: str | os.PathLike[str], **options: Any) -> None:
        super().__init__()
        self._options = BuildOptions.from_keywords(options)
        self._source, self._output = find_source(input, output, self._options)

    def expand(self, pipeline: beam.pvalue.PBegin) -> beam.PCollection:
        return apply(pipeline, begin(self._source, self._output, self._options, holds_lock=False))


def apply(pipeline: beam.Pipeline | beam.pvalue.PBegin, job: Job) -> beam.PCollection:
    start = Stages(pipeline | "Start" >> beam.Create([(0, None)]), job)
    listed = _list(start.named("List"))
    ingested = listed.named("Ingest").decide(ingest.units).work(ingest.ingest)
    planned = _plan(ingested.named("Plan"))
    written = planned.named("Write").work(write.write)
    return written.named("Publish").finish(publish.publish)


def _list(start: Stages) -> Stages:
    """Gives staged parts of rows, with those that the last version holds marked as read."""
    listed = start.decide(listing.tasks).work(listing.scan)
    if start.job.claim.after is None:
        return listed
    return listed.decide(listing.share_out).work(listing.by_source).regroup(listing.compare)


def _plan(ingested: Stages) -> Stages:
    """Takes staged parts of read rows, and gives a task for each shard."""
    if ingested.job.options.split_by == "order":
        counted = ingested.decide(by_order.share_out).work(by_order.by_position).regroup(by_order.count)
        pictures = counted.named("Plan order").decide(assign.allot).work(by_order.deal).named("Plan")
    else:
        pictures = ingested.decide(by_hash.share_out).work(by_hash.by_picture)
    if ingested.job.options.grouped:
        counted = pictures.regroup(by_hash.by_group).regroup(by_hash.count_groups)
        dealt = counted.decide(assign.allot).work(by_hash.deal_groups).regroup(by_hash.audit_pictures)
    else:
        dealt = pictures.regroup(by_hash.count_pictures).decide(assign.allot).work(by_hash.deal_pictures)
    return dealt.regroup(layout.sort).decide(layout.cut)
